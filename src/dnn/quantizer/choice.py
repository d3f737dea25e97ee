"""Which tensors are quantised: those that weights multiply, and those that can then stay bytes on the way to them."""

from __future__ import annotations

import numpy as np

from dnn.graph import Graph, Node

_KEEPING_THE_GRID = {"MaxPool", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Identity"}
_JOINING = {"Add", "Sum", "Concat"}
_SMOOTHING = {"AveragePool", "GlobalAveragePool", "Resize"}


def output_axis(graph: Graph, node: Node) -> int | None:
    """That of the node's weights, if they are to be quantised."""
    weights = graph.constants.get(node.inputs[1]) if node.op in ("Conv", "Gemm", "MatMul") else None
    if weights is None or weights.dtype != np.float32 or node.inputs[0] in graph.constants or not weights.size:
        return None
    if node.op == "Conv":
        return 0
    return 1 - node.attributes.get("transB", 0) if len(weights.shape) == 2 else None


def chosen_tensors(graph: Graph) -> dict[str, str]:
    """Each tensor, and the one whose range gives it its grid: itself, or an earlier one that it is picked from."""
    makers = {name: node for _, node in graph.nodes() for name in node.outputs}
    pending = [node.inputs[0] for _, node in graph.nodes() if output_axis(graph, node) is not None]
    picked_from: dict[str, str] = {}
    while pending:
        if (name := pending.pop()) in picked_from or name in graph.constants:
            continue
        node = makers.get(name)
        picked_from[name] = node.inputs[0] if node and node.op in _KEEPING_THE_GRID else name
        node = makers.get(node.inputs[0]) if node and node.op in ("Relu", "Clip") else node
        if node and node.op in _KEEPING_THE_GRID | _SMOOTHING:
            pending.append(node.inputs[0])
        elif node and node.op in _JOINING and graph.constants.keys().isdisjoint(node.inputs):
            pending += node.inputs

    def first(name: str) -> str:
        while picked_from[name] != name and picked_from[name] in picked_from:
            name = picked_from[name]
        return name

    return {name: first(name) for name in picked_from}
