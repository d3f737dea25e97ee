"""Linear quantisation: real = (integer - zero point) * scale."""

from __future__ import annotations

from typing import Any

import numpy as np

import halidepy as hl
from dnn.errors import expect
from dnn.graph import Array
from dnn.layers.convolution import conv
from dnn.layers.indexing import axis_of, converted, expect_floats, expect_integers, expect_shape, replaced, reshaped
from dnn.layers.matrix import product
from dnn.layers.pointwise import elementwise
from dnn.layers.registry import Kind, operator
from dnn.layers.tensor import ExprLike, Index, Tensor, cast, compute, constant, highest, lowest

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

    def formula(value: ExprLike, offset: ExprLike) -> ExprLike:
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


def unpacked_zero_points(zeros: Array, shape: tuple[int, ...], bits: int) -> Array:
    """MatMulNBits's, with one for each scale. Bytes hold several, the first in the lowest bits."""
    if zeros.dtype != np.uint8:
        return zeros.reshape(shape)
    codes = zeros.reshape(shape[0], -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return codes.reshape(shape[0], -1)[:, : shape[1]]


@operator("MatMulNBits")
def few_bits_matmul(
    a: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> Tensor:
    """ONNX Runtime's product with quantised weights. Each run of `block_size` in a column has a scale of its own."""
    expect(bits in (2, 4, 8), f"weights of {bits} bits are not supported")
    expect(block_size >= 16 and block_size % 8 == 0 and min(K, N) > 0, f"the block size cannot be {block_size}")
    runs, in_byte = -(-K // block_size), 8 // bits
    expect(codes.dtype == np.uint8 and codes.size * in_byte == N * runs * block_size, "the weights have the wrong size")
    expect(scales.size == N * runs, f"there must be {N * runs} scales, not {scales.size}")
    is_packed = zeros is not None and zeros.dtype == np.uint8
    count = N * (-(-runs // in_byte) if is_packed else runs)
    expect(zeros is None or zeros.size == count, f"there must be {count} zero points")
    codes, scales = reshaped(codes, (N, codes.size // N)), reshaped(scales, (N, runs))
    offsets = zeros and reshaped(zeros, (N, count // N))

    def field(packed: Tensor, column: ExprLike, at: ExprLike) -> ExprLike:
        return hl.f32(packed[column, at // in_byte] >> hl.u8(at % in_byte * bits) & (1 << bits) - 1)

    def weight(i: Index) -> ExprLike:
        (k, column), run = i, i[0] // block_size
        zero = 1 << bits - 1 if offsets is None else field(offsets, column, run) if is_packed else offsets[column, run]
        return (field(codes, column, k) - zero) * scales[column, run]

    return converted(product(a, compute((K, N), a.dtype, weight)), a.dtype)


# What `dnn.optimize.quantized` rewrites the operators above into. Being elementwise, these fuse into other kernels.

_ROUNDER = 1.5 * 2**23
"""Floats near this are one apart, so adding it rounds to the nearest integer, and leaves that in the low bits."""


def rescaled(value: ExprLike, scale: ExprLike, shift: ExprLike) -> ExprLike:
    return hl.f32(value) * scale + shift


def _as_byte(real: ExprLike, low: ExprLike, high: ExprLike, dtype: np.dtype[Any]) -> ExprLike:
    return cast(dtype, hl.reinterpret(hl.Int(32), hl.min(hl.max(real, low), high) + _ROUNDER))


@operator("Rescale", Kind.ELEMENTWISE)
def rescale(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return elementwise(rescaled, x, scale, shift, dtype=np.float32)


@operator("Saturate", Kind.ELEMENTWISE)
def saturate(x: Tensor, low: Tensor, high: Tensor, *, to: np.dtype[Any]) -> Tensor:
    """The nearest byte within the limits."""
    return elementwise(lambda real, least, most: _as_byte(real, least, most, to), x, low, high, dtype=to)


@operator("Quantize", Kind.ELEMENTWISE)
def quantize_whole(x: Tensor, scale: Tensor, zero: Tensor, *, to: np.dtype[Any]) -> Tensor:
    """QuantizeLinear, to the bit, with one scale for the whole tensor."""

    def formula(value: ExprLike, factor: ExprLike, offset: ExprLike) -> ExprLike:
        return _as_byte(hl.round(hl.f32(value) / factor) + offset, lowest(to), highest(to), to)

    return elementwise(formula, x, scale, zero, dtype=to)


@operator("Dequantize", Kind.ELEMENTWISE)
def dequantize_whole(x: Tensor, zero: Tensor, scale: Tensor) -> Tensor:
    """Likewise."""
    return elementwise(lambda code, offset, factor: (hl.f32(code) - offset) * factor, x, zero, scale, dtype=np.float32)


@operator("Widen", Kind.ELEMENTWISE)
def widen(x: Tensor) -> Tensor:
    """Bytes as floats, for a layer whose kernel can convert them as it reads them."""
    return elementwise(hl.f32, x, dtype=np.float32)


def looked_up(code: ExprLike, table: hl.Buffer | hl.ImageParam) -> ExprLike:
    return table[hl.i32(hl.u8(code))]


@operator("Lookup", Kind.ELEMENTWISE)
def look_up(x: Tensor, *, table: tuple[int, ...], to: np.dtype[Any]) -> Tensor:
    """The table is in the order of the bytes' bits, as if they were unsigned."""
    return elementwise(lambda code: looked_up(code, hl.Buffer(np.array(table, to))), x, dtype=to)
