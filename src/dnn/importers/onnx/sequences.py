"""Follows sequences while a graph is imported, so that what reads one can read its tensors instead.

    s = SequenceConstruct(a, b)
    t = SequenceInsert(s, c)
    y = ConcatFromSequence(t)         y = Concat(a, b, c)

    s = SplitToSequence(x, 16)
    y = SequenceAt(s, -1)             y = Slice(x, PartBounds(-1, x, 16))

A sequence is really built, by host code, only when something reads it that cannot be rewritten so, such as an If.
A short Loop that carries one is unrolled. That is also what becomes of SequenceMap, which ONNX defines as a Loop.
"""

from __future__ import annotations

import numpy as np
import onnx
from onnx.helper import make_node

from dnn.errors import expect
from dnn.graph import GraphBuilder, Layer, Node
from dnn.importers.onnx.functions import all_graphs, bind, subgraphs
from dnn.layers import OPERATORS
from dnn.layers.sequences import position_in

_MAKERS = ("SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SplitToSequence")
_READERS = ("SequenceLength", "SequenceAt", "ConcatFromSequence")
MOST_UNROLLED = 2000
"""How many nodes a Loop may become."""


class Sequences:
    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.names: set[str] = set()
        self._items: dict[str, list[str]] = {}
        self._splits: dict[str, Node] = {}
        """Those whose length follows from a tensor's shape, which is not known yet."""
        self._built: set[str] = set()

    def dissolve(self, layer: Layer, node: Node) -> bool:
        """Whether the node has been dealt with, in the open layer. If not, the sequences that it reads now exist."""
        if node.op in _MAKERS or (node.op == "Identity" and self.names.intersection(node.inputs)):
            self.names.add(node.outputs[0])
        if node.op == "SequenceEmpty":
            node.op, node.attributes = "SequenceConstruct", {}
        fits = node.op in (*_MAKERS, *_READERS, "Identity") and len(node.outputs) == 1
        if fits and not any(OPERATORS[node.op].objections(node)) and (self._make(node) or self._read(node)):
            # A layer that makes a sequence hands on its items, or the tensor that is yet to be split.
            handed_on = self._items.get(node.outputs[0], node.inputs[:1])
            layer.outputs = list(handed_on if node.outputs[0] in self.names else node.outputs)
            return True
        for name in node.inputs:
            self.build(name)
        return False

    def build(self, name: str) -> None:
        """If this is a dissolved sequence, have the open layer make it."""
        if name in self._items and name not in self._built:
            self.builder.node("SequenceConstruct", *self._items[name], output=name)
        elif name in self._splits and name not in self._built:
            self.builder.node(
                "SplitToSequence", *self._splits[name].inputs, output=name, **self._splits[name].attributes
            )
        self._built.add(name)

    def unrolled(self, loop: onnx.NodeProto) -> list[onnx.NodeProto] | None:
        """The nodes to import in its place, if it is a Loop of a few iterations that carries a dissolved sequence."""
        if loop.op_type != "Loop" or loop.domain or self._items.keys().isdisjoint(loop.input[2:]):
            return None
        (trips, condition, *state), constants = loop.input, self.builder.graph.constants
        body = next(iter(subgraphs(loop)), onnx.GraphProto())
        takes, gives = ([value.name for value in side] for side in (body.input, body.output))
        if not len(takes) - 2 == len(gives) - 1 == len(state) == len(loop.output) or body.sparse_initializer:
            return None
        is_passed_on = any((n.op_type, *n.input, *n.output) == ("Identity", takes[1], gives[0]) for n in body.node)
        goes_on = not condition or (is_passed_on and np.all(constants.get(condition, False)))
        count = constants.get(trips, np.empty(0))
        if not (goes_on and count.size == 1 and count.dtype.kind == "i"):
            return None
        if count.item() * (len(body.node) + len(body.initializer) + 2) > MOST_UNROLLED:
            return None
        if any(each.name == "seed" for graph in all_graphs(body) for node in graph.node for each in node.attribute):
            return None  # Each copy would start the same stream again.

        nodes: list[onnx.NodeProto] = []
        for iteration in range(count.item()):
            own = [*(name for node in body.node for name in node.output), *(each.name for each in body.initializer)]
            names = {name: self.builder.fresh_name(f"{name}/{iteration}") for name in own if name}
            names |= zip(takes, [self.builder.constant(iteration), self.builder.constant(True), *state])
            copy = onnx.GraphProto(
                node=[make_node("Constant", [], [each.name], value=each) for each in body.initializer]
            )
            copy.node.extend(body.node)
            bind(copy, lambda name, names=names: names.get(name, name), {})  # type: ignore[misc]
            nodes += copy.node
            state = [names.get(name, name) for name in gives[1:]]
        return [*nodes, *(make_node("Identity", [last], [name]) for last, name in zip(state, loop.output) if name)]

    def _make(self, node: Node) -> bool:
        first, second, third = [*node.inputs, "", "", ""][:3]
        items, lengths = self._items.get(first), self.builder.graph.constants.get(second)
        if node.op == "SequenceConstruct":
            expect(all(node.inputs), "an input is left out")
            items = node.inputs
        elif node.op == "Identity" and items is not None:
            pass
        elif node.op == "SplitToSequence" and lengths is not None and lengths.ndim == 1 and lengths.size:
            items = self.builder.node_with_outputs(
                "Split", node.inputs, len(lengths), {"axis": node.attributes.get("axis", 0)}
            )
        elif node.op == "SplitToSequence":
            self._splits[node.outputs[0]] = node
            return True
        elif node.op == "SequenceInsert" and items is not None and (at := self._position(items, third, 1)) is not None:
            items = [*items[:at], second, *items[at:]]
        elif node.op == "SequenceErase" and items is not None and (at := self._position(items, second)) is not None:
            items = [*items[:at], *items[at + 1 :]]
        else:
            return False
        self._items[node.outputs[0]] = items
        return True

    def _read(self, node: Node) -> bool:
        b, (sequence, position, *_), output = self.builder, [*node.inputs, ""], node.outputs[0]
        items, split = self._items.get(sequence), self._splits.get(sequence)
        if node.op == "SequenceLength" and items is not None:
            b.constant(len(items), name=output)
        elif node.op == "SequenceLength" and split:
            b.node("PartCount", *split.inputs, output=output, **split.attributes)
        elif node.op == "SequenceAt" and items is not None and (at := self._position(items, position)) is not None:
            b.node("Identity", items[at], output=output)
        elif node.op == "SequenceAt" and split:
            *bounds, squeezed = b.node_with_outputs("PartBounds", [position, *split.inputs], 4, split.attributes)
            b.node("Squeeze", b.node("Slice", split.inputs[0], *bounds), squeezed, output=output)
        elif node.op == "ConcatFromSequence" and items:
            axis = node.attributes["axis"]
            if node.attributes.get("new_axis"):
                items = [b.node("Unsqueeze", item, b.constant([axis])) for item in items]
            b.node("Concat", *items, output=output, axis=axis)
        else:
            return False
        return True

    def _position(self, items: list[str], name: str, past_the_end: int = 0) -> int | None:
        """The last, if none is named. None if it is not a constant in range: only running the node may refuse that."""
        given = self.builder.graph.constants.get(name)
        if name and (given is None or given.size != 1 or given.dtype.kind != "i"):
            return None
        position = len(items) - 1 + past_the_end if given is None else given.item()
        is_in_range = -len(items) <= position < len(items) + past_the_end
        return position_in(len(items), position, past_the_end) if is_in_range else None
