"""The graph as it is being rewritten, and what is known of each tensor in it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dnn.graph import Array, Graph, Layer, Node
from dnn.layers import OPERATORS, Kind
from dnn.optimize.layout import BYTES
from dnn.trace import Tracer

_ON_CONSTANTS = {"QuantizeLinear", "Cast", "Identity", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Mul"}
"""What exporters leave between a constant and its DequantizeLinear."""


class Grid(NamedTuple):
    """The real numbers that a tensor of bytes stands for: `(code - zero) * scale`."""

    scale: float
    zero: int
    dtype: np.dtype[Any]

    def with_dtype(self, dtype: np.dtype[Any]) -> Grid:
        """The same real numbers."""
        return Grid(self.scale, self.zero + np.iinfo(dtype).min - np.iinfo(self.dtype).min, dtype)


class Codes(NamedTuple):
    tensor: str
    grid: Grid


def evaluated(nodes: Sequence[Node], constants: Mapping[str, Any]) -> Array:
    """The last node's result."""
    name = nodes[-1].outputs[0]
    arrays = {each: np.asarray(value) for each, value in constants.items()}
    return Tracer(Graph(constants=arrays, layers=[Layer(name, "", list(nodes))]), [name]).trace({}).constants[name]


class Rewriter:
    def __init__(self, graph: Graph, wanted: Sequence[str]) -> None:
        self.constants: dict[str, Any] = dict(graph.constants)
        self.readings = Counter([*wanted, *(name for _, node in graph.nodes() for name in node.inputs)])
        self.nodes: list[Node] = []
        """The new nodes of the layer that is being rewritten."""
        self.makers: dict[str, Node] = {}
        self.dequantized: dict[str, Codes] = {}
        """The real tensors that are exactly some codes on a grid."""
        self.stand_ins: dict[str, tuple[str, np.dtype[Any]]] = {}
        """For a file's codes, a tensor that has them too, perhaps as the other kind of byte."""
        self.code_types = {given.name: given.dtype for given in graph.inputs}
        """What is known of the types of tensors, for the nodes that have no zero point to tell it."""
        self._folded: set[str] = set()
        self._serials = itertools.count()

    def fresh_name(self) -> str:
        return f"\0quantized {next(self._serials)}"

    def constant(self, value: ArrayLike, dtype: Any = np.float32) -> str:
        self.constants[name := self.fresh_name()] = np.asarray(value, dtype)
        return name

    def add(self, op: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        return self.append(Node(op, list(inputs), [output or self.fresh_name()], attributes))

    def append(self, node: Node) -> str:
        self.nodes.append(node)
        self.makers |= dict.fromkeys(node.outputs, node)
        if node.op in _ON_CONSTANTS and all(map(self.is_constant, filter(None, node.inputs))):
            self._folded.update(node.outputs)
        return node.outputs[0]

    def made_by(self, name: str, *ops: str) -> Node | None:
        node = self.makers.get(name)
        return node if node and node.op in ops else None

    def is_constant(self, name: str) -> bool:
        return name in self.constants or name in self._folded

    def contents(self, name: str) -> Array:
        """The contents of a tensor that `is_constant`."""
        if name in self.constants:
            return np.asarray(self.constants[name])
        node = self.makers[name]
        return evaluated([node], {each: self.contents(each) for each in node.inputs if each})

    def grid_of(self, node: Node, dtype: np.dtype[Any] | None) -> Grid | None:
        """The node's grid, if it has one for the whole tensor. `dtype` is the codes' type if it has no zero point."""
        _, scale, zero = [*node.inputs, ""][:3]
        if not (self.is_constant(scale) and (not zero or self.is_constant(zero))):
            return None
        factor, offset = self.contents(scale), self.contents(zero) if zero else np.zeros((), dtype)
        is_float32 = factor.dtype == np.float32 and node.attributes.get("precision") in (None, np.float32)
        if not (is_float32 and factor.size == offset.size == 1 and offset.dtype in BYTES):
            return None
        return Grid(factor.item(), offset.item(), offset.dtype) if 1e-30 < factor.item() < 1e30 else None

    def add_dequantized(self, node: Node) -> bool:
        codes, (stand_in, dtype) = node.inputs[0], self.stand_ins.get(node.inputs[0], (node.inputs[0], None))
        grid = self.grid_of(node, self.code_types.get(codes))
        if grid is None or self.is_constant(codes) or node.attributes.get("output_dtype") not in (None, np.float32):
            return False
        self.dequantized[node.outputs[0]] = found = Codes(stand_in, grid.with_dtype(dtype or grid.dtype))
        self.dequantize(found, node.outputs[0])
        return True

    def dequantize(self, codes: Codes, output: str = "") -> str:
        numbers = self.constant(codes.grid.zero), self.constant(codes.grid.scale)
        self.dequantized[output := self.add("Dequantize", codes.tensor, *numbers, output=output)] = codes
        return output

    def add_reader(self, node: Node) -> None:
        """An elementwise node gets a Dequantize of its own, which can then join its kernel and store nothing."""
        if node.op in OPERATORS and OPERATORS[node.op].kind is Kind.ELEMENTWISE:
            own = {name: self.dequantize(self.dequantized[name]) for name in node.inputs if name in self.dequantized}
            node = replace(node, inputs=[own.get(name, name) for name in node.inputs])
        self.append(node)
