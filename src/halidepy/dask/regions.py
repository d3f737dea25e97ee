"""The box of each input that each chunk of the output reads.

Bounds inference runs once, and gives each end of each box as a formula in the output's bounds. The formulas are then
evaluated for all the chunks together, with a NumPy array in the place of each variable.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from halidepy.analysis.intervals import Interval, Intervals
from halidepy.dask.crops import CroppedProgram, ImageBox
from halidepy.dask.folds import Fold, Folded, narrowest
from halidepy.dask.pieces import moving_parts, values_taken
from halidepy.errors import HalideError
from halidepy.interpreters.arithmetic import apply
from halidepy.ir import stmt as s
from halidepy.ir.expr import FALSE, Apply, Const, Expr, Sum, Variable
from halidepy.ir.function import Parameter
from halidepy.ir.ops import TRANSCENDENTALS
from halidepy.ir.program import Program
from halidepy.ir.traverse import fold, postorder
from halidepy.lower.bounds.inference import Inference, infer_at_root
from halidepy.lower.bounds.overcompute import Reach
from halidepy.lower.bounds.regions import Region
from halidepy.lower.passes import lower
from halidepy.target import Target

Boxes: TypeAlias = NDArray[np.int64]
"""Indexed [chunk, dimension, end], where the ends are the first and the last coordinate."""


class Reads(NamedTuple):
    boxes: dict[Parameter, Boxes]
    """An input that a chunk does not read has its first pixel there."""
    scalars: dict[Parameter, list[int]]
    """For each chunk, the ranges that its folds are confined to."""


class ChunkEvaluator:
    """Expressions' values for many chunks at once. Index arithmetic is in 64 bits, as in machine code."""

    def __init__(self, known: Mapping[Variable, ArrayLike]) -> None:
        self.memo: dict[Expr, NDArray[Any]] = {var: _typed(var, value) for var, value in known.items()}

    def __call__(self, expr: Expr) -> NDArray[Any]:
        with np.errstate(all="ignore"):
            return fold(expr, self._node, self.memo)

    @staticmethod
    def _node(node: Expr, operands: list[NDArray[Any]]) -> NDArray[Any]:
        if isinstance(node, Const):
            return _typed(node, node.value)
        if isinstance(node, Sum):
            return _typed(node, node.constant + sum(map(np.multiply, node.coefficients, operands)))
        if isinstance(node, Apply):
            return _typed(node, apply(node.op, node.type, operands))
        raise HalideError(f"What a chunk reads depends on {node}.", "Build bounds from Params and images' sizes.")


def _typed(node: Expr, value: ArrayLike) -> NDArray[Any]:
    return np.asarray(value, np.int64 if node.type.is_index else node.type.dtype)


class Regions:
    """`known` has the value of every variable of the parameters, but for the outputs' and the folds' own."""

    def __init__(
        self,
        cropped: CroppedProgram,
        images: Mapping[Parameter, ImageBox],
        chunked: Collection[Parameter],
        known: Mapping[Variable, ArrayLike],
        target: Target,
    ) -> None:
        program = cropped.program
        self.known = {**known, **{scalar.variable: extent for scalar, extent in cropped.scalars.items()}}
        self.inputs = {each: images[each] for each in program.inputs if each in images}
        folded = Folded(program, chunked, cropped.wholes, target)
        self.program, self.folds = folded.program, folded.folds
        self.fold_lets: list[s.Stmt] = []
        self.fold_spans: dict[Fold, tuple[s.Span, list[Interval]]] = {}
        try:
            self._infer_folds(folded.apart, target)
        except HalideError:  # only its fold bounds some index that comes from data, which may then read anywhere
            self.program, self.folds, self.fold_lets = program, [], []
        lowering = lower(self.program, target, until="undef")
        root = infer_at_root(lowering, lowering.body)
        self.needed = self._demands(root)
        reach = Reach(lowering, lowering.body, root)
        self.touched, self.lets = self._demands(reach), [*root.lets, *reach.lets]

    def _infer_folds(self, apart: Program, target: Target) -> None:
        if self.folds:
            lowering = lower(apart, target, until="clamp_indices")
            root = infer_at_root(lowering, ())
            spans = {space.func: space.spans for space in root.spaces if space.stage == 0}
            for each in self.folds:
                loose = list(map(Intervals(spans[each.func], {}), each.indices))
                self.fold_spans[each] = spans[each.func][each.var], loose
            self.fold_lets = root.lets

    def _demands(self, inference: Inference) -> dict[Parameter, Region]:
        return {each: inference.footprints.hull(found) for each in self.inputs if (found := inference.demands[each])}

    def needs(self, outputs: Boxes) -> Reads:
        """What the algorithm reads. It must be within the images."""
        reads = self._reads(outputs, self.needed, may_wrap=False)
        for each in self.folds:
            if isinstance(each.source, Parameter):  # wrapping round would hide an index that is out of bounds
                first, last = reads.boxes[each.source][:, each.dimension].T
                np.minimum(first, reads.scalars[each.low], out=first)
                np.maximum(last, reads.scalars[each.high], out=last)
        return reads

    def crops_for(self, outputs: Boxes) -> Reads:
        """What the machine code reads. It may pass an image's edge, to wrap round or for a `RoundUp`."""
        reads = self._reads(outputs, self.touched, may_wrap=True)
        ends = [end for region in self.touched.values() for span in region.box for end in span]
        formulas = postorder([*ends, *(let.value for let in self.lets if isinstance(let, s.Let))])
        if any(isinstance(node, Apply) and node.op in TRANSCENDENTALS for node in formulas):
            for buffer, boxes in reads.boxes.items():  # machine code may round a sine the other way
                mins, sizes = self.inputs[buffer]
                boxes[..., 0] -= boxes[..., 0] > mins
                boxes[..., 1] += boxes[..., 1] < np.add(mins, sizes) - 1
        return reads

    def _reads(self, outputs: Boxes, regions: Mapping[Parameter, Region], may_wrap: bool) -> Reads:
        known, count = dict(self.known), len(outputs)
        for buffer in self.program.output_buffers:
            for dimension, (first, last) in enumerate(outputs.transpose(1, 2, 0)):
                known |= dict(zip(buffer.shape(dimension), (first, last - first + 1, 1)))
        scalars = self._confine_folds(ChunkEvaluator(known), count, may_wrap)
        values = ChunkEvaluator(known | {scalar.variable: ends for scalar, ends in scalars.items()})
        for let in self.lets:
            if isinstance(let, s.Let):
                values.memo[let.var] = values(let.value)
        boxes = {}
        for buffer, (mins, _) in self.inputs.items():
            boxes[buffer] = np.tile(np.array(mins, np.int64)[:, None], (count, 1, 2))
            box, condition = regions.get(buffer, Region((), FALSE))
            for dimension, span in enumerate(box):
                for side, end in enumerate(span):
                    boxes[buffer][:, dimension, side] = np.where(values(condition), values(end), mins[dimension])
        return Reads(boxes, scalars)

    def _confine_folds(self, values: ChunkEvaluator, count: int, may_wrap: bool) -> dict[Parameter, list[int]]:
        """Consumers come first among the lets, so a fold's own span is known before anything asks for its range."""
        scalars: dict[Parameter, list[int]] = {}

        def settle(folds: Iterable[Fold]) -> None:
            for each in folds:
                if each.low not in scalars:
                    for scalar, ends in zip((each.low, each.high), zip(*self._ranges(each, values, count, may_wrap))):
                        scalars[scalar], values.memo[scalar.variable] = list(ends), np.array(ends, np.int64)

        for let in self.fold_lets:
            if isinstance(let, s.Let):
                used = let.value.variables
                settle(each for each in self.folds if each.low.variable in used or each.high.variable in used)
                values.memo[let.var] = values(let.value)
        settle(self.folds)
        return scalars

    def _ranges(self, each: Fold, values: ChunkEvaluator, count: int, may_wrap: bool) -> list[tuple[int, int]]:
        span, loose = self.fold_spans[each]
        operands = (arg for node in moving_parts(each.indices, each.var) for arg in node.args)
        still = {arg: int(values(arg)) for arg in operands if each.var not in arg.variables}
        period = int(values(each.period)) if each.period and may_wrap else None

        @functools.cache  # a row of chunks shares its rows, and a column its columns
        def range_of(first: int, last: int, lowest: int, highest: int) -> tuple[int, int]:
            ranges = values_taken(each.indices, each.var, first, max(first, last), still) or [(lowest, highest)]
            if period:
                return narrowest(ranges, period, (first + last) // 2)
            return min(low for low, _ in ranges), max(high for _, high in ranges)

        lowest = functools.reduce(np.minimum, [values(low) if low else -(2**30) for low, _ in loose])
        highest = functools.reduce(np.maximum, [values(high) if high else 2**30 for _, high in loose])
        columns = (np.broadcast_to(column, count).tolist() for column in (*map(values, span), lowest, highest))
        return list(map(range_of, *columns))
