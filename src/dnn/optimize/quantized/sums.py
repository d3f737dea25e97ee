"""Convolutions and products of dequantised tensors become sums of integers, which are scaled once at the end."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dnn.graph import Node
from dnn.optimize.layout import BYTES
from dnn.optimize.quantized.rewriter import Rewriter
from dnn.optimize.quantized.weights import quantized_constant, real_constant, recovered, transposed

MOST_TERMS = 2**31 // (255 * 255)
"""A longer sum of products of bytes could overflow 32 bits, so its layer stays in floats."""


def add_integer_sums(rewriter: Rewriter, node: Node) -> bool:
    """Only a scale for each output channel, or one for all, can be taken out of the sum."""
    if node.op not in ("Conv", "Gemm", "MatMul") or node.attributes.get("transA") or len(node.inputs) < 2:
        return False
    if (x := rewriter.dequantized.get(node.inputs[0])) is None:
        return False
    name, is_conv, is_transposed = node.inputs[1], node.op == "Conv", node.attributes.get("transB")
    weights = quantized_constant(rewriter, name) or recovered(rewriter, name, 0 if is_conv or is_transposed else 1)
    bias = real_constant(rewriter, [*node.inputs, ""][2])
    if weights is None or bias is None or weights.zero.dtype not in BYTES:
        return False
    weights = transposed(rewriter, weights) if is_transposed else weights
    if not (len(weights.shape) > 2 if is_conv else len(weights.shape) == 2):
        return False
    axis = 0 if is_conv else 1
    outputs, is_per_output = weights.shape[axis], all(each.size == each.shape[axis] for each in weights[1:3])
    if not is_per_output or np.prod(weights.shape) // outputs > MOST_TERMS:
        return False
    if is_conv and bias.shape not in ((), (outputs,)):
        return False

    zeros = rewriter.constant(x.grid.zero, x.grid.dtype), rewriter.constant(weights.zero.ravel(), weights.zero.dtype)
    op, attributes = ("ConvInteger", node.attributes) if is_conv else ("MatMulInteger", {})
    sums = rewriter.add(op, x.tensor, weights.codes, *zeros, **attributes)
    scale = np.broadcast_to(weights.scale.ravel() * np.float64(x.grid.scale), outputs) * node.attributes.get("alpha", 1)
    shift = bias * node.attributes.get("beta", 1) + np.zeros(outputs)
    if is_conv:
        scale, shift = (each.reshape(-1, *[1] * (len(weights.shape) - 2)) for each in (scale, shift))
    rewriter.add("Rescale", sums, rewriter.constant(scale), rewriter.constant(shift), output=node.outputs[0])
    return True


def spelt_out(rewriter: Rewriter, node: Node) -> Iterator[Node]:
    """QLinearConv and QLinearMatMul as float layers between Dequantize and Quantize nodes. Others are as they were."""
    if node.op not in ("QLinearConv", "QLinearMatMul") or not _has_constant_grids(rewriter, node):
        yield node
        return
    is_conv, (x, weights, result) = node.op == "QLinearConv", (rewriter.fresh_name() for _ in range(3))
    yield Node("DequantizeLinear", node.inputs[:3], [x])
    yield Node("DequantizeLinear", node.inputs[3:6], [weights], {"axis": 0 if is_conv else -1})
    biases = [rewriter.contents(name) for name in node.inputs[8:] if name]
    scale = rewriter.contents(node.inputs[1]).astype(np.float64).ravel() * rewriter.contents(node.inputs[4]).ravel()
    inputs = [x, weights, *(rewriter.constant(bias * scale) for bias in biases)]
    yield Node("Conv" if is_conv else "MatMul", inputs, [result], node.attributes)
    yield Node("QuantizeLinear", [result, *node.inputs[6:8]], node.outputs)


def _has_constant_grids(rewriter: Rewriter, node: Node) -> bool:
    if len(node.inputs) < 8 or not all(map(rewriter.is_constant, node.inputs[1:8])):
        return False
    counts = {rewriter.contents(name).size for name in (node.inputs[4], *node.inputs[8:]) if rewriter.is_constant(name)}
    grids = (rewriter.grid_of(Node("", node.inputs[first : first + 3], []), None) for first in (0, 5))
    return all(grids) and all(map(rewriter.is_constant, filter(None, node.inputs[8:]))) and len(counts - {1}) < 2
