"""QuantizeLinear, done as cheaply as it can be.

Values that are on its grid already need no work. A concatenation is quantised part by part, by the kernels that make
the parts. Otherwise the division by the scale joins the multiplications before it, and a rectifier joins the clamp.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dnn.graph import Array, Node
from dnn.optimize.quantized.rewriter import Grid, Rewriter
from dnn.optimize.quantized.tables import Tables

DEEPEST = 8
"""Through how many additions it looks for a multiplication to join."""


class Requantizer:
    def __init__(self, rewriter: Rewriter, prefers_signed: bool) -> None:
        self.rewriter, self.preferred = rewriter, np.dtype(np.int8 if prefers_signed else np.uint8)
        self.tables = Tables(rewriter)
        self._codes: dict[tuple[str, Grid], str] = {}

    def add(self, node: Node) -> bool:
        """Later layers read codes of the preferred kind. Those of the file's kind are made only if they are needed."""
        rewriter, (real, *_), (result,) = self.rewriter, node.inputs, node.outputs
        grid = rewriter.grid_of(node, node.attributes.get("output_dtype") or np.dtype(np.uint8))
        if grid is None or rewriter.is_constant(real) or node.attributes.get("output_dtype") not in (None, grid.dtype):
            return False
        codes = self.codes(real, grid.with_dtype(self.preferred))
        rewriter.stand_ins[result], rewriter.code_types[result] = (codes, self.preferred), grid.dtype
        if grid.dtype == self.preferred:
            rewriter.add("Identity", codes, output=result)
        else:
            moved = self._rescaled(codes, 1, grid.zero - grid.with_dtype(self.preferred).zero)
            rewriter.add("Saturate", moved, *self._limits(grid), to=grid.dtype, output=result)
        return True

    def codes(self, real: str, grid: Grid) -> str:
        rewriter = self.rewriter
        if (known := rewriter.dequantized.get(real)) and known.grid == grid:
            return known.tensor
        if (real, grid) not in self._codes:
            joining = rewriter.made_by(real, "Concat")
            if joining and any(name in rewriter.dequantized for name in joining.inputs):
                parts = [self._codes_of_part(name, grid) for name in joining.inputs]
                self._codes[real, grid] = rewriter.add("Concat", *parts, **joining.attributes)
            else:
                self._codes[real, grid] = self._rounded(real, grid)
        return self._codes[real, grid]

    def _codes_of_part(self, real: str, grid: Grid) -> str:
        known = self.rewriter.dequantized.get(real)
        return known.tensor if known and known.grid == grid else self._rounded(real, grid)

    def _rounded(self, real: str, grid: Grid) -> str:
        rewriter, (inner, low, high) = self.rewriter, self._unrectified(real)
        if not self._is_scaled(inner, DEEPEST):
            numbers = rewriter.constant(grid.scale), rewriter.constant(grid.zero)
            return self.tables.add(real, grid) or rewriter.add("Quantize", real, *numbers, to=grid.dtype)
        scaled = self._scaled(inner, np.float64(1 / grid.scale), np.float64(grid.zero))
        return rewriter.add("Saturate", scaled, *self._limits(grid, low, high), to=grid.dtype)

    def _limits(self, grid: Grid, *reals: float) -> list[str]:
        """The codes of a lowest and a highest real value."""
        whole = np.iinfo(grid.dtype)
        with np.errstate(over="ignore"):
            codes = np.rint(np.array(reals or (-np.inf, np.inf), np.float32) / np.float32(grid.scale)) + grid.zero
        return [self.rewriter.constant(code) for code in codes.clip(whole.min, whole.max)]

    def _unrectified(self, real: str) -> tuple[str, float, float]:
        """The tensor before a Relu or a Clip, with the limits of that."""
        rewriter, node = self.rewriter, self._made_only_for_one(real, "Relu", "Clip")
        if node and node.op == "Relu":
            return node.inputs[0], 0.0, np.inf
        names = [*node.inputs, "", ""][1:3] if node else []
        if node and all(rewriter.is_constant(name) and rewriter.contents(name).size == 1 for name in names if name):
            low, high = (rewriter.contents(name).item() if name else end for name, end in zip(names, (-np.inf, np.inf)))
            if low <= high:
                return node.inputs[0], low, high
        return real, -np.inf, np.inf

    def _made_only_for_one(self, name: str, *ops: str) -> Node | None:
        """With a second reader the node stays, and a copy of it would make its input be stored."""
        return self.rewriter.made_by(name, *ops) if self.rewriter.readings[name] <= 1 else None

    def _is_scaled(self, real: str, depth: int) -> bool:
        """Whether it ends with a multiplication by constants, or is a sum of tensors that do."""
        if real in self.rewriter.dequantized or self._made_only_for_one(real, "Rescale"):
            return True
        node = self._made_only_for_one(real, "Add")
        return node is not None and depth > 0 and all(self._is_scaled(name, depth - 1) for name in node.inputs)

    def _scaled(self, real: str, scale: Any, shift: Any) -> str:
        """`real * scale + shift`, with no more arithmetic than `real` took."""
        rewriter, node = self.rewriter, self.rewriter.makers[real]
        if codes := rewriter.dequantized.get(real):
            factor = codes.grid.scale * scale
            return self._rescaled(codes.tensor, factor, shift - codes.grid.zero * factor)
        if node.op == "Add":
            return rewriter.add(
                "Add", self._scaled(node.inputs[0], scale, shift), self._scaled(node.inputs[1], scale, 0)
            )
        return self._rescaled(node.inputs[0], *(self._affine(node, scale, shift)))

    def _affine(self, rescale: Node, scale: Any, shift: Any) -> tuple[Array, Array]:
        first_scale, first_shift = (self.rewriter.contents(name).astype(np.float64) for name in rescale.inputs[1:])
        return first_scale * scale, first_shift * scale + shift

    def _rescaled(self, tensor: str, scale: Any, shift: Any) -> str:
        return self.rewriter.add("Rescale", tensor, self.rewriter.constant(scale), self.rewriter.constant(shift))
