"""ONNX Runtime's quantised operators, spelt out as `fused.py` describes.

Most are a float layer between DequantizeLinear and QuantizeLinear nodes, which `dnn.optimize.quantized` then rewrites.
The *dynamic* ones quantise their input by its own range, each time that they run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from dnn.graph import GraphBuilder, Node
from dnn.importers.dynamic_quantization import dynamic_product, integer_product
from dnn.importers.onnx import attention
from dnn.importers.recurrent import add_recurrent

Spell = Callable[..., list[str]]


def _real(b: GraphBuilder, codes: str, scale: str, zero: str = "", **axis: Any) -> str:
    return b.node("DequantizeLinear", codes, scale, zero, **axis)


def _codes(b: GraphBuilder, real: str, like: str, scale: str, zero: str = "") -> str:
    """With no zero point, they have the type of the tensor `like`."""
    return b.node("QuantizeLinear", real, scale, zero or b.node("CastLike", b.constant(0), like))


def _unary(op: str, b: GraphBuilder, x: str, scale: str, zero: str, *result: str, **attributes: Any) -> list[str]:
    real, is_channels_last = _real(b, x, scale, zero), attributes.pop("channels_last", 0)
    if is_channels_last and len(attributes.get("kernel_shape", (1, 1))) != 2:
        raise NotImplementedError("channels last, in anything but an image")
    real = b.node("Transpose", real, perm=[0, 3, 1, 2]) if is_channels_last else real
    real = b.node(op, real, **attributes)
    return [_codes(b, b.node("Transpose", real, perm=[0, 2, 3, 1]) if is_channels_last else real, x, *result)]


def _softmax(b: GraphBuilder, x: str, *grids: str, axis: int = -1, opset: int = 13) -> list[str]:
    if opset >= 13:
        return _unary("Softmax", b, x, *grids, axis=axis)
    flat = _unary("Softmax", b, b.node("Flatten", x, axis=axis), *grids, axis=-1)
    return [b.node("Reshape", flat[0], b.node("Shape", x))]


def _binary(op: str, b: GraphBuilder, *inputs: str) -> list[str]:
    return [_codes(b, b.node(op, _real(b, *inputs[:3]), _real(b, *inputs[3:6])), inputs[0], *inputs[6:])]


def _where(b: GraphBuilder, condition: str, *inputs: str) -> list[str]:
    chosen = b.node("Where", condition, _real(b, *inputs[:3]), _real(b, *inputs[3:6]))
    return [_codes(b, chosen, inputs[0], *inputs[6:])]


def _concat(b: GraphBuilder, scale: str, zero: str, *inputs: str, axis: int) -> list[str]:
    parts = [_real(b, *inputs[first : first + 3]) for first in range(0, len(inputs), 3)]
    return [b.node("QuantizeLinear", b.node("Concat", *parts, axis=axis), scale, zero)]


def _conv(b: GraphBuilder, x: str, *inputs: str, channels_last: int = 0, **attributes: Any) -> list[str]:
    x = b.node("Transpose", x, perm=[0, 3, 1, 2]) if channels_last else x
    result = b.node("QLinearConv", x, *inputs, **attributes)
    return [b.node("Transpose", result, perm=[0, 2, 3, 1]) if channels_last else result]


def _gemm(b: GraphBuilder, *inputs: str, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> list[str]:
    """Without a scale for its result, that is a float."""
    left, right, (bias, *result) = inputs[:3], inputs[3:6], inputs[6:] or [""]
    operands = _real(b, *left), _real(b, *right, axis=0 if transB else 1)
    bias = bias and _real(b, bias, b.node("Mul", left[1], right[1]), axis=-1)
    real = b.node("Gemm", *operands, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return [_codes(b, real, left[0], *result) if any(result) else real]


def _biased(b: GraphBuilder, x: str, bias: str) -> list[str]:
    return [b.node("Add", x, bias) if bias else x]


def _integer_to_float(
    b: GraphBuilder, x: str, weights: str, scale: str, step: str, zero: str = "", offset: str = "", bias: str = ""
) -> list[str]:
    return _biased(b, integer_product(b, (x, scale, zero), (weights, step, offset)), bias)


def _dynamic_matmul(b: GraphBuilder, x: str, weights: str, scale: str, zero: str = "", bias: str = "") -> list[str]:
    return _biased(b, dynamic_product(b, x, (weights, scale, zero)), bias)


def _attention(
    b: GraphBuilder,
    x: str,
    weights: str,
    bias: str,
    scale_of_x: str,
    scale_of_weights: str,
    mask: str = "",
    zero_of_x: str = "",
    zero_of_weights: str = "",
    past: str = "",
    **settings: float,
) -> list[str]:
    projected = integer_product(b, (x, scale_of_x, zero_of_x), (weights, scale_of_weights, zero_of_weights))
    return attention.of_projections(b, b.node("Add", projected, bias), mask, past, "", (), settings)


def _lstm(b: GraphBuilder, *inputs: str, hidden_size: int, activations: Sequence[str] = (), **others: Any) -> list[str]:
    if len(inputs) != 12:
        raise NotImplementedError("weights without scales and zero points")
    outputs = [b.fresh_name("LSTM") for _ in range(3)]
    attributes = {"hidden_size": hidden_size, "activations": activations, **others}
    add_recurrent(b, Node("LSTM", list(inputs[:8]), outputs, attributes), inputs[8:])
    return outputs


def _few_bits_matmul(
    b: GraphBuilder,
    x: str,
    codes: str,
    scales: str,
    zeros: str = "",
    groups: str = "",
    bias: str = "",
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> list[str]:
    """`accuracy_level` only allows the input to be rounded too, which it is not."""
    if groups:
        raise NotImplementedError("runs of weights that are not neighbours")
    return _biased(b, b.node("MatMulNBits", x, codes, scales, zeros, K=K, N=N, block_size=block_size, bits=bits), bias)


_UNARY = "AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid"
QUANTIZED: dict[str, Spell] = {
    "DequantizeLinear": lambda b, *inputs, axis=1: [_real(b, *inputs, axis=axis)],
    "DynamicQuantizeLSTM": _lstm,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    "MatMulIntegerToFloat": _integer_to_float,
    "MatMulNBits": _few_bits_matmul,
    "QAttention": _attention,
    "QGemm": _gemm,
    "QLinearConcat": _concat,
    "QLinearConv": _conv,
    "QLinearSoftmax": _softmax,
    "QLinearWhere": _where,
    "QuantizeLinear": lambda b, *inputs, axis=1: [b.node("QuantizeLinear", *inputs, axis=axis)],
    **{f"QLinear{op}": functools.partial(_unary, op) for op in _UNARY},
    **{f"QLinear{op}": functools.partial(_binary, op) for op in ("Add", "Mul")},
}
