"""Linear quantisation: real = (integer - zero point) * scale."""

from __future__ import annotations

from typing import Any

import numpy as np

import halidepy as hl
from dnn.errors import expect
from dnn.layers.convolution import conv
from dnn.layers.indexing import axis_of, expect_floats, expect_integers, expect_shape, replaced, reshaped
from dnn.layers.matrix import product
from dnn.layers.pointwise import elementwise
from dnn.layers.registry import operator
from dnn.layers.tensor import Tensor, Value, cast, compute, constant, highest, lowest

DType = np.dtype[Any] | None


def _spread(values: Tensor | None, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, one in all, for each position along the axis or for each block, made to broadcast."""
    if values is None:
        return constant(np.int32(0))
    if values.size == 1:
        return reshaped(values, ())
    axis = axis_of(axis, x.rank)
    if block_size > 0:
        expect_shape(values, *replaced(x.shape, axis, -(-x.shape[axis] // block_size)))
        return compute(x.shape, values.dtype, lambda i: values[replaced(i, axis, i[axis] // block_size)])
    expect_shape(values, x.shape[axis])
    return reshaped(values, (values.size, *[1] * (x.rank - axis - 1)))


def _centred(x: Tensor, zero: Tensor | None, axis: int, block_size: int = 0) -> Tensor:
    expect_integers(x)
    return elementwise(lambda a, b: hl.i32(a) - hl.i32(b), x, _spread(zero, x, axis, block_size), dtype=np.int32)


def _rounded(real: Tensor, zero: Tensor, dtype: np.dtype[Any]) -> Tensor:
    expect(dtype.kind in "iu" and dtype.itemsize <= 2, f"cannot quantise to {dtype}")

    def formula(value: Value, offset: Value) -> Value:
        # NaN gives the lowest value, as in ONNX Runtime. `clamp` would give the highest.
        return hl.min(hl.max(hl.round(hl.f32(value)) + hl.f32(offset), lowest(dtype)), highest(dtype))

    return elementwise(formula, real, zero, dtype=dtype)


@operator("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType = None,
    precision: DType = None,
) -> Tensor:
    real = precision or (scale.dtype if scale.dtype.kind == "f" else np.dtype(np.float32))
    divisor = _spread(scale, x, axis, block_size)
    ratio = elementwise(lambda a, b: cast(real, a) / cast(real, b), x, divisor, dtype=real)
    dtype = output_dtype or (np.dtype(np.uint8) if zero is None else zero.dtype)
    return _rounded(ratio, _spread(zero, x, axis, block_size), dtype)


@operator("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType = None,
) -> Tensor:
    expect_floats(scale)
    operands = _centred(x, zero, axis, block_size), _spread(scale, x, axis, block_size)
    return elementwise(lambda a, b: a * b, *operands, dtype=output_dtype or scale.dtype)


@operator("MatMulInteger")
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return product(_centred(a, a_zero, -2), _centred(b, b_zero, -1))


def _requantized(sums: Tensor, first: Tensor, second: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    """Sums of products of integers at the first two scales, quantised at the third."""
    scales = first, second, reshaped(scale, ())
    real = elementwise(lambda total, a, b, c: hl.f32(total) * (a * b / c), sums, *scales, dtype=np.float32)
    return _rounded(real, reshaped(zero, ()), zero.dtype)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    sums = integer_matmul(a, b, a_zero, b_zero)
    return _requantized(sums, _spread(a_scale, a, -2), _spread(b_scale, b, -1), scale, zero)


@operator("ConvInteger", attributes_of=conv)
def integer_conv(
    x: Tensor, weights: Tensor, x_zero: Tensor | None = None, weights_zero: Tensor | None = None, **attributes: Any
) -> Tensor:
    return conv(_centred(x, x_zero, 1), _centred(weights, weights_zero, 0), **attributes)


@operator("QLinearConv", attributes_of=conv)
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    weights_scale: Tensor,
    weights_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    sums = conv(_centred(x, x_zero, 1), _centred(weights, weights_zero, 0), bias, **attributes)
    return _requantized(sums, reshaped(x_scale, ()), _spread(weights_scale, sums, 1), scale, zero)
