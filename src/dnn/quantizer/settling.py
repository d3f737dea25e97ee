"""Before a graph is quantised, the weights that it works out from its constants become constants themselves."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from dnn.graph import Array, Graph, Layer
from dnn.trace import Tracer

_ON_RANKS = {"AlignedShape", "AxisRange"}
"""OpenCV's layers need these until their input's rank is known. ONNX has no such operators."""


def simplified(graph: Graph, sample: Mapping[str, Array]) -> Graph:
    wanted = {node.inputs[1] for _, node in graph.nodes() if node.op in ("Conv", "Gemm", "MatMul")}
    wanted |= {node.outputs[0] for _, node in graph.nodes() if node.op in _ON_RANKS}
    known = Tracer(graph, graph.outputs, any_size=True).trace(sample).constants
    folded = {name: known[name] for name in wanted - graph.constants.keys() if name in known}

    def without_them(layer: Layer) -> Layer:
        dropped = [node for node in layer.nodes if len(node.outputs) == 1 and node.outputs[0] in folded]
        made_into = {node.inputs[0]: node.outputs[0] for node in dropped if node.op not in _ON_RANKS}
        constants.update((node.outputs[0], folded[node.outputs[0]]) for node in dropped)
        nodes = [node for node in layer.nodes if not any(node is each for each in dropped)]
        return replace(layer, nodes=nodes, blobs=[made_into.get(name, name) for name in layer.blobs])

    constants = dict(graph.constants)
    return replace(graph, layers=list(map(without_them, graph.layers)), constants=constants)
