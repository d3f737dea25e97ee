"""A byte has only 256 values, so any function from one tensor of bytes to another is a table.

    x = Dequantize(codes)
    result = Quantize(Mul(x, Sigmoid(x)))      ->      result = Lookup(codes)

The table is worked out by the layers' own definitions, so it gives just what they do.
"""

from __future__ import annotations

import numpy as np

from dnn.graph import Array, Node
from dnn.layers import OPERATORS, Kind
from dnn.optimize.quantized.rewriter import Grid, Rewriter, evaluated
from dnn.optimize.quantized.weights import real_constant

MOST_NODES = 12
"""The most nodes that one table may replace."""


class Tables:
    def __init__(self, rewriter: Rewriter) -> None:
        self.rewriter = rewriter
        self._tables: dict[str, tuple[str, Array]] = {}
        """For the result of each Lookup, the codes that it reads and its table."""

    def add(self, real: str, grid: Grid) -> str | None:
        """The codes of a tensor, if it is such a function."""
        if (found := self._function(real)) is None:
            return None
        (codes, values, nodes), rewriter = found, self.rewriter
        values |= {"\0scale": np.array(grid.scale, np.float32), "\0zero": np.array(grid.zero, grid.dtype)}
        table = evaluated([*nodes, Node("QuantizeLinear", [real, "\0scale", "\0zero"], ["\0table"])], values)
        result = rewriter.add("Lookup", codes, table=tuple(table.tolist()), to=grid.dtype)
        self._tables[result] = codes, table
        return result

    def _function(self, real: str) -> tuple[str, dict[str, Array], list[Node]] | None:
        """The codes that it depends on, what its leaves are for each of those, and its nodes in order."""
        rewriter, sources, values, nodes = self.rewriter, set[str](), dict[str, Array](), list[Node]()

        def visit(name: str, depth: int) -> bool:
            if name in values or any(name in node.outputs for node in nodes):
                return True
            if codes := rewriter.dequantized.get(name):
                every = np.arange(256, dtype=np.uint8).view(codes.grid.dtype)
                source, table = self._tables.get(codes.tensor, (codes.tensor, every))
                values[name] = (table.astype(np.float32) - codes.grid.zero) * np.float32(codes.grid.scale)
                sources.add(source)
                return len(sources) == 1
            if (constant := real_constant(rewriter, name)) is not None:
                values[name] = constant.astype(np.float32)
                return constant.shape in ((), (1,))
            node = rewriter.makers.get(name)
            if not (node and _is_on_floats(node) and depth + len(nodes) < MOST_NODES):
                return False
            is_function = all(visit(each, depth + 1) for each in node.inputs if each)
            nodes.append(node)
            return is_function

        return (min(sources), values, nodes) if visit(real, 0) and sources else None


def _is_on_floats(node: Node) -> bool:
    is_elementwise = node.op in OPERATORS and OPERATORS[node.op].kind is Kind.ELEMENTWISE
    return is_elementwise and node.op not in ("BatchNormalization", "Cast", "CastLike", "BitCast", "Where", "Pow")
