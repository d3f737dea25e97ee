"""What bounds inference asks of each Func for one call, as plain numbers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from functools import cached_property
from itertools import takewhile
from typing import TypeAlias

from halidepy.analysis.evaluate import evaluate
from halidepy.analysis.intervals import Intervals
from halidepy.drawing.execution.observed import Observed
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import FALSE, Call, Const, Expr, Variable
from halidepy.ir.function import FuncRecord, Function, Source, StageId
from halidepy.ir.schedule import Fuse, LoopKind, Rename
from halidepy.lower.bounds.inference import infer_at_root
from halidepy.lower.definitions.inline import Expander

Region: TypeAlias = tuple[tuple[int, int], ...]
"""The first and last coordinate in each dimension."""


def size_of(region: Iterable[tuple[int, int]] | None) -> int:
    return 0 if region is None else math.prod(max(high - low + 1, 0) for low, high in region)


def hull(regions: Iterable[Region]) -> Region:
    return tuple((min(low for low, _ in spans), max(high for _, high in spans)) for spans in zip(*regions))


class Demand:
    """A region is None if nothing needs the Func, or if it cannot be known without running."""

    def __init__(self, observed: Observed) -> None:
        self.lowering = observed.after("undef")
        self.written = observed.before("inline").program.funcs
        self.inlined = {
            func: record for func, record in self.written.items() if func not in self.lowering.program.funcs
        }
        self.root = infer_at_root(self.lowering, self.lowering.body)
        self.values: dict[Variable, Expr] = {
            var: Const(var.type, number)
            for parameter, argument in observed.bound.items()
            for var, number in parameter.describe(argument).items()
        }
        for let in self.root.lets:
            if isinstance(let, s.Let):
                self.values[let.var] = self.evaluate(let.value)
        self.regions = {func: self.numbers(*region) for func, region in self.root.storage.items()}
        """Of the Funcs that are stored."""

    def evaluate(self, expr: Expr) -> Expr:
        return evaluate(expr, self.values)

    def numbers(self, box: Iterable[tuple[Expr | None, Expr | None]], condition: Expr) -> Region | None:
        ends = [[as_int(end and self.evaluate(end)) for end in span] for span in box]
        region = tuple((low, high) for low, high in ends if low is not None and high is not None)
        return region if len(region) == len(ends) and self.evaluate(condition) is not FALSE else None

    def swept(self) -> int:
        """How many points all the stages' loops cover, if nothing is computed twice."""
        return sum(size_of(self.numbers(self.spans_of(each).values(), each.condition)) for each in self.root.spaces)

    def spans_of(self, space: s.IterationSpace) -> dict[Variable, s.Span]:
        stage = self.lowering.program.funcs[space.func].stages[space.stage]
        return self.root.footprints.within_predicates(stage, space.spans)[0]

    @cached_property
    def inlined_calls(self) -> dict[StageId, list[Call]]:
        """The calls that inlining expands in each stage. Those at equal coordinates are one, as in the machine code."""
        calls, inlined = {}, dict[Source, FuncRecord](self.inlined.items())
        for func in self.lowering.program.funcs:
            for index, stage in enumerate(self.written[func].stages):
                expand = Expander(inlined)
                stage.map(expand)
                calls[func, index] = list({(call.source, call.args): call for call in expand.bodies}.values())
        return calls

    def copies(self) -> dict[Function, dict[StageId, Fraction]]:
        """For each inlined Func, how many of its points go into one point of each stage."""
        copies: dict[Source, dict[StageId, Fraction]] = {func: defaultdict(Fraction) for func in self.inlined}
        for stage, calls in self.inlined_calls.items():
            unrolled = self._unrolled(stage)
            for call in calls:
                sharers = math.prod(count for var, count in unrolled if var not in call.variables)
                copies[call.source][stage] += Fraction(1, sharers)
        return {func: dict(copies[func]) for func in self.inlined}

    def _unrolled(self, stage: StageId) -> list[tuple[Variable, int]]:
        """The Vars whose loops are unrolled into one body, with the number of copies. These share equal calls."""
        record = self.written[stage[0]]
        schedule = record.stages[stage[1]].schedule
        parts = {var: (var, size_of([span])) for var, span in zip(record.vars, self.regions.get(stage[0]) or ())}
        for reshape in schedule.reshapes:
            if isinstance(reshape, Fuse):
                parts = {var: part for var, part in parts.items() if var not in (reshape.inner, reshape.outer)}
            elif not (part := parts.pop(reshape.old, None)):
                continue
            elif isinstance(reshape, Rename):
                parts[reshape.new] = part
            elif factor := as_int(self.evaluate(reshape.factor)):
                var, extent = part
                parts |= {reshape.inner: (var, min(factor, extent)), reshape.outer: (var, -(-extent // factor))}
        body = takewhile(lambda loop: loop.kind in (LoopKind.UNROLLED, LoopKind.VECTORIZED), schedule.loops)
        found = (parts[loop.var] for loop in body if loop.kind is LoopKind.UNROLLED and loop.var in parts)
        return [(var, count) for var, count in found if count]

    def inlined_regions(self) -> dict[Function, Region | None]:
        parts: defaultdict[Source, list[Region | None]] = defaultdict(list)
        for space in self.root.spaces:
            if self.evaluate(space.condition) is not FALSE:
                interval_of = Intervals(self.spans_of(space), self.lowering.value_bounds)
                for call in self.inlined_calls[space.func, space.stage]:
                    parts[call.source].append(self.numbers(map(interval_of, call.args), space.condition))
        known = {func: [part for part in parts[func] if part is not None] for func in self.inlined}
        return {func: hull(each) if each and each == parts[func] else None for func, each in known.items()}
