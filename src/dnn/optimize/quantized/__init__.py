"""Quantised models, rewritten so that their arithmetic is on integers and their tensors stay narrow.

A quantised tensor holds *codes*: bytes that stand for the real numbers `(code - zero) * scale`. Those are its *grid*.
A file says what a quantised layer means by putting a float layer between Dequantize and Quantize nodes:

    x = DequantizeLinear(codes, sx, zx)          sums = ConvInteger(codes, weights, zx, zw)
    w = DequantizeLinear(weights, sw, zw)        scaled = Rescale(sums, sx*sw/sy, bias/sy + zy)
    y = Relu(Conv(x, w, bias))              ->   result = Saturate(scaled, zy, 255)
    result = QuantizeLinear(y, sy, zy)

That works because the scales can be taken out of the sum. The right side is then one kernel and its epilogue. Every
tensor of the file can still be asked for by name; the tracer drops the nodes that nothing needs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dnn.graph import Graph, Node
from dnn.optimize.quantized.on_codes import add_on_codes
from dnn.optimize.quantized.requantizing import Requantizer
from dnn.optimize.quantized.rewriter import Rewriter
from dnn.optimize.quantized.sums import add_integer_sums, spelt_out

_QUANTIZED = {"QuantizeLinear", "DequantizeLinear", "QLinearConv", "QLinearMatMul"}


def with_integer_layers(graph: Graph, wanted: Sequence[str], prefers_signed: bool) -> Graph:
    """`prefers_signed` says which kind of byte the processor multiplies weights by."""
    if not any(node.op in _QUANTIZED for _, node in graph.nodes()):
        return graph
    rewriter = Rewriter(graph, wanted)
    requantizer, layers = Requantizer(rewriter, prefers_signed), []
    for layer in graph.sorted_layers():
        rewriter.nodes = []
        for node in (each for whole in layer.nodes for each in spelt_out(rewriter, whole)):
            _add(rewriter, requantizer, node)
        layers.append(replace(layer, nodes=rewriter.nodes))
    return replace(graph, layers=layers, constants=rewriter.constants)


def _add(rewriter: Rewriter, requantizer: Requantizer, node: Node) -> None:
    if node.op == "DequantizeLinear" and rewriter.add_dequantized(node):
        return
    if node.op == "QuantizeLinear" and requantizer.add(node):
        return
    if not (add_integer_sums(rewriter, node) or add_on_codes(rewriter, node)):
        rewriter.add_reader(node)
