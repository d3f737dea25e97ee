"""What can be said of a scheduler file as soon as it is set: how its entries find their layers, and which are wrong."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from dnn.errors import expect, located
from dnn.graph import Graph, Layer
from dnn.kernels.plain import HELPERS
from dnn.layers import Kind, operator_of
from dnn.scheduler_file.apply import WITHOUT_LOOPS, consumers, directives_of
from dnn.scheduler_file.nest import rehearse
from dnn.scheduler_file.parse import Directive, SchedulerFile, in_entry

TUNABLE = ("Conv", "Gemm", "MatMul")
"""The operators whose fast kernels have choices."""


def check(file: SchedulerFile, graph: Graph) -> None:
    """Refuse all that is wrong whatever the input's shape, and warn of entries that can have no effect."""
    layers = {layer.name: layer for layer in graph.layers}
    owners = {f"{layer.name}_{HELPERS[node.op]}": layer for layer, node in graph.nodes() if node.op in HELPERS}
    idle: list[tuple[int, str]] = []
    # Helpers come last, so that a fault in a layer's entry is not laid at the door of its helper.
    for name, (line, directives) in sorted(file.functions.items(), key=lambda entry: entry[0] in owners):
        with located(file.path), in_entry(name):
            if name in owners:
                consumer = _check_consumer(graph, owners[name], directives)
                rehearse(directives_of(file, consumer), directives)
            elif name not in layers:
                idle.append((line, f"'{name}' matches no layer"))
            else:
                rehearse(directives)
                if all(operator_of(node).kind in WITHOUT_LOOPS for node in layers[name].nodes):
                    idle.append((line, f"the layer '{name}' has no loops to schedule"))
    for name, line in file.kernel_lines.items():
        if name not in layers or not any(node.op in TUNABLE for node in layers[name].nodes):
            idle.append((line, f"'{name}' matches no layer that has a convolution or a matrix product"))
    for line, cause in idle:
        warnings.warn(f"{file.path}: line {line}: {cause}", stacklevel=3)


def _check_consumer(graph: Graph, owner: Layer, directives: Sequence[Directive]) -> str:
    """The one layer that a helper's directives name, which must be its own or one that can be fused into that."""
    fused, tensors = {owner.name}, set(owner.outputs)
    for layer in graph.sorted_layers():
        is_elementwise = all(operator_of(node).kind is Kind.ELEMENTWISE for node in layer.nodes)
        if is_elementwise and tensors.intersection(layer.inputs):
            fused.add(layer.name)
            tensors.update(layer.outputs)
    named = consumers(directives)
    for name, line in named.items():
        expect(name in fused, f"line {line}: '{name}' is not a layer in the fused group of '{owner.name}'")
        expect(name == next(iter(named)), f"line {line}: a helper is computed and stored in the same function")
    return next(iter(named), owner.name)
