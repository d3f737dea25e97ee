"""Regions, and the region of each producer that a stage touches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from halidepy.analysis.facts import Facts
from halidepy.analysis.intervals import Intervals
from halidepy.analysis.linear import Linear
from halidepy.analysis.simplify import IndexSimplifier, Simplifier
from halidepy.analysis.solve import Limit, limits_from, narrowed
from halidepy.errors import HalideError
from halidepy.ir.build import all_of, any_of, conjuncts, le, lt, select
from halidepy.ir.expr import ONE, TRUE, ZERO, Expr, Variable
from halidepy.ir.function import Definition, Function, Source
from halidepy.ir.ops import Op
from halidepy.ir.stmt import Box, IterationSpace, Span
from halidepy.ir.traverse import calls_in
from halidepy.lower.definitions.specializations import cases_of
from halidepy.lower.state import Lowering

_ENDS_IN_A_CHAIN = 10


class Region(NamedTuple):
    """A box, or nothing at all if the condition is false. When it is true, the box is not empty."""

    box: Box
    condition: Expr = TRUE


class Footprints:
    def __init__(self, lowering: Lowering) -> None:
        self.funcs, self.value_bounds = lowering.program.funcs, lowering.value_bounds
        self.simplify, self.simplify_index = Simplifier(Facts()), IndexSimplifier(Facts())

    def whole_stage(self, func: Function, index: int, region: Region) -> IterationSpace:
        """The iteration space that computes a region with one stage."""
        record = self.funcs[func]
        stage = record.stages[index]
        spans = {var: span for var, arg, span in zip(record.vars, stage.args, region.box) if arg is var}
        spans |= {var: Span(first, first + extent - 1) for var, (first, extent) in stage.domain}
        return IterationSpace(
            func, index, spans, all_of([region.condition, *(lt(ZERO, extent) for _, (_, extent) in stage.domain)])
        )

    def of(self, space: IterationSpace, with_inputs: bool = True) -> tuple[dict[Source, Region], Region]:
        """What an iteration space reads of each Func and, if that is wanted, of each input, and what it writes."""
        stage = self.funcs[space.func].stages[space.stage]
        spans, conditions = self.within_predicates(stage, space.spans)
        condition = self.simplify(all_of([space.condition, *conditions]))
        interval_of = Intervals(spans, self.value_bounds)

        def span_of(source: Source, dimension: int, index: Expr) -> Span:
            low, high = interval_of(self.simplify_index(index))
            if low is None or high is None:
                raise HalideError(
                    f"{space.func.name} uses {source.name} at an unbounded index in dimension {dimension}.",
                    "Limit an index that comes from data with hl.clamp(index, low, high).",
                    stage.site,
                )
            return Span(self.simplify(low), self.simplify(high))

        def region_of(source: Source, sites: Sequence[tuple[Expr, ...]], case: Expr) -> Region:
            dimensions = enumerate(map(dict.fromkeys, zip(*sites)))
            box = tuple(self.cover(span_of(source, d, index) for index in each) for d, each in dimensions)
            return Region(box, condition if case is TRUE else self.simplify(all_of([condition, case])))

        reads = {}
        for source, cases in _reads_of(stage).items():
            if not (with_inputs or isinstance(source, Function)):
                continue
            regions = [region_of(source, sites, case) for case, sites in cases.items()]
            reads[source] = regions[0] if len(regions) == 1 else self.hull(regions)
        return reads, region_of(space.func, [stage.args], TRUE)

    def within_predicates(
        self, stage: Definition, spans: Mapping[Variable, Span]
    ) -> tuple[dict[Variable, Span], list[Expr]]:
        """The spans cut down by the stage's where clauses, and the conditions for anything to be left of them."""
        spans = {var: span.map(self.simplify) for var, span in spans.items()}
        # An RVar of one value stands still over the whole stage, so it must in each tile too, however it is split.
        spans |= {var: Span(first, first) for var, (first, extent) in stage.domain if self.simplify(extent) is ONE}
        nonempty = []
        for clause in (c for each in stage.predicates if not each.reads_data for c in conjuncts(self.simplify(each))):
            if spans.keys().isdisjoint(clause.variables):
                nonempty.append(clause)
            for var in [var for var in spans if var in clause.variables]:
                limits = self.over_all_others(limits_from(clause, var, self.simplify.facts) or (), spans)
                span = narrowed(spans[var], limits).map(self.simplify)
                if span != spans[var]:
                    nonempty.append(le(span.min, span.max))
                    if spans[var].min is not spans[var].max:
                        spans[var] = span
        return spans, nonempty

    def over_all_others(self, limits: Iterable[Limit], spans: Mapping[Variable, Span]) -> Iterator[Limit]:
        for value, is_upper in limits:
            if loosest := Intervals(spans, self.value_bounds)(value)[is_upper]:
                yield Limit(loosest, is_upper)

    def cover(self, spans: Iterable[Span]) -> Span:
        lows, highs = zip(*spans)
        return Span(self.extreme(Op.MIN, lows), self.extreme(Op.MAX, highs))

    def extreme(self, op: Op, ends: Iterable[Expr]) -> Expr:
        """The taps of a stencil differ only by constants, so few ends are left to be compared at run time."""
        alike: dict[object, list[Linear]] = {}
        for form in map(Linear.of, ends):
            alike.setdefault(frozenset(form.terms.items()), []).append(form)
        pick = min if op is Op.MIN else max
        best = [pick(forms, key=lambda form: form.constant).expr() for forms in alike.values()]
        # Each step of a chain tries a proof against all the ends before it, so many ends are taken in short chains.
        while len(best) > 1:
            chains = (best[start : start + _ENDS_IN_A_CHAIN] for start in range(0, len(best), _ENDS_IN_A_CHAIN))
            best = [reduce(lambda a, b: self.simplify.extreme(op, a, b), chain) for chain in chains]
        return best[0]

    def hull(self, regions: Iterable[Region]) -> Region:
        """The smallest region that holds them all."""
        by_condition: dict[Expr, list[Box]] = {}
        for box, condition in regions:
            by_condition.setdefault(condition, []).append(box)
        alike = (Region(tuple(map(self.cover, zip(*boxes))), condition) for condition, boxes in by_condition.items())
        return reduce(self.either, alike)

    def either(self, a: Region, b: Region) -> Region:
        box = []
        for spans in zip(a.box, b.box):
            ends = zip(*spans, self.cover(spans))
            box.append(Span(*(select(a.condition, select(b.condition, both, x), y) for x, y, both in ends)))
        return Region(tuple(span.map(self.simplify) for span in box), self.simplify(any_of([a.condition, b.condition])))


def _reads_of(stage: Definition) -> dict[Source, dict[Expr, list[tuple[Expr, ...]]]]:
    """The coordinates at which each source is read, under each condition. One may be read under none at all."""
    cases = [(condition, set(calls_in(case.expressions()))) for condition, case in cases_of(stage)]
    reads: dict[Source, dict[Expr, list[tuple[Expr, ...]]]] = {}
    for call in calls_in(stage.expressions()):
        conditions = [condition for condition, calls in cases if call in calls]
        condition = TRUE if len(conditions) == len(cases) else any_of(conditions)
        reads.setdefault(call.source, {}).setdefault(condition, []).append(call.args)
    return reads
