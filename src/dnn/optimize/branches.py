"""An If that a setting decides is replaced by the branch that it takes, so the whole net is still one native call.

A setting is an integer input that the condition compares with a constant, such as Silero VAD's sample rate:

    y = If(Equal(rate, 16000), wide(x), narrow(x))      becomes, for a rate of 16000,      y = wide(x)

A bool input is left to the host. It usually flips from one call to the next, as a decoder's `use_cache_branch` does,
and the host has both branches compiled at the first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dnn.graph import Array, Graph, Layer, Node
from dnn.trace.shape_arithmetic import COMPARISONS


class Switch(NamedTuple):
    """An If whose condition is `compare(setting, number)`."""

    node: Node
    setting: str
    compare: Callable[[Any, Any], Any]
    number: int

    def branch(self, inputs: Mapping[str, Array]) -> str | None:
        """The name of the branch that is taken. None if the setting is not one number, which the host will report."""
        given = inputs.get(self.setting)
        if given is None or given.size != 1:
            return None
        return "then_branch" if self.compare(given.item(), self.number) else "else_branch"


def switches(graph: Graph) -> Iterator[Switch]:
    producers = {name: node for _, node in graph.nodes() for name in node.outputs}
    settings = {given.name for given in graph.inputs if given.dtype.kind in "iu"}
    for _, node in graph.nodes():
        test = producers.get(node.inputs[0]) if node.op == "If" and _fits_its_branches(node) else None
        if test and test.op in COMPARISONS and len(test.inputs) == 2 and test.inputs[0] in settings:
            constant = graph.constants.get(test.inputs[1])
            if constant is not None and constant.shape in ((), (1,)):
                yield Switch(node, test.inputs[0], COMPARISONS[test.op], np.asarray(constant).item())


def _fits_its_branches(node: Node) -> bool:
    bodies = [node.attributes.get(name) for name in ("then_branch", "else_branch")]
    counts = len(node.inputs) - 1, len(node.outputs)
    return all(node.inputs) and all(body and (len(body.inputs), len(body.outputs)) == counts for body in bodies)


def with_branch(graph: Graph, node: Node, branch: str) -> Graph:
    """The graph with the branch's nodes in place of the If, and in its layer."""
    body: Graph = node.attributes[branch]
    outer = {"": "", **{given.name: name for given, name in zip(body.inputs, node.inputs[1:])}}

    def renamed(name: str) -> str:
        return outer.get(name, f"{node.outputs}\0{name}")

    spliced = [
        replace(each, inputs=[*map(renamed, each.inputs)], outputs=[*map(renamed, each.outputs)])
        for layer in body.sorted_layers()
        for each in layer.nodes
    ]
    spliced += [Node("Identity", [renamed(result)], [name]) for result, name in zip(body.outputs, node.outputs) if name]

    def changed(layer: Layer) -> Layer:
        return replace(layer, nodes=[new for each in layer.nodes for new in (spliced if each is node else [each])])

    constants = {**graph.constants, **{renamed(name): each for name, each in body.constants.items()}}
    return replace(graph, layers=[*map(changed, graph.layers)], constants=constants)
