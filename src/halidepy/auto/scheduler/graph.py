"""The pipeline as the cost model sees it: for each Func, the region that is needed, and what each stage reads."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from halidepy.analysis.races import race_free_rvars
from halidepy.auto.scheduler.estimates import EstimatedBox, EstimatedSpan, Estimates, extent_of, points_in
from halidepy.auto.scheduler.indices import Index, Indices
from halidepy.ir.build import as_int
from halidepy.ir.expr import Call, Expr, Variable
from halidepy.ir.function import Definition, FuncRecord, Function, Source
from halidepy.ir.program import Program
from halidepy.ir.schedule import ROOT
from halidepy.ir.traverse import calls_in, postorder
from halidepy.lower.definitions.clamp_indices import clamp_indices
from halidepy.lower.definitions.externs import store_what_externs_touch
from halidepy.lower.definitions.inline import inline
from halidepy.lower.definitions.wrappers import call_wrappers
from halidepy.lower.loops.partition import SHORT_REDUCTION
from halidepy.lower.state import Layouts, Lowering
from halidepy.target import Target

_SPAN_OF_UNBOUNDED = (0, 1023)


class Part(NamedTuple):
    """Values that are computed once for each step of these RVars."""

    values: tuple[Expr, ...]
    rvars: tuple[Variable, ...] = ()


class Read(NamedTuple):
    """All the calls of one source that have the same slopes."""

    source: Source
    indices: tuple[Index, ...]
    bytes: float
    """How much they load for each point of the stage."""


@dataclass(frozen=True, eq=False)
class ModelledStage:
    """One definition, with what has been inlined into it."""

    func: Function
    number: int
    args: tuple[Expr, ...]
    free: tuple[Variable, ...]
    """The loops that may run in any order. A *point* is one iteration of them all."""
    index: Indices
    parts: tuple[Part, ...]
    """Its own values, and then those of the reductions that it keeps in registers."""
    sums: tuple[Call, ...] = ()
    """Those reductions."""

    @property
    def spans(self) -> Mapping[Variable, EstimatedSpan]:
        return self.index.spans

    @property
    def ordered(self) -> tuple[Variable, ...]:
        """Its other loops."""
        return self.parts[0].rvars

    def extent(self, var: Variable) -> int:
        return math.ceil(extent_of(self.spans[var]))

    def steps(self, loops: Iterable[Variable]) -> int:
        return math.prod(map(self.extent, loops))

    @cached_property
    def points(self) -> int:
        return self.steps(self.free)

    @cached_property
    def is_scan(self) -> bool:
        """Whether its ordered loops move the place that it writes."""
        return any(not arg.variables.isdisjoint(self.ordered) for arg in self.args)

    @cached_property
    def calls(self) -> list[tuple[Call, int]]:
        """Each distinct call that reads memory, and how many times it is made for each point."""
        kept = {call.source for call in self.sums}
        each = [(calls_in(part.values), self.steps(part.rvars)) for part in self.parts]
        each.append((calls_in(self.args), self.steps(self.ordered)))
        return [(call, steps) for calls, steps in each for call in calls if call.source not in kept]

    @cached_property
    def reads(self) -> list[Read]:
        alike: dict[object, Read] = {}
        for call, steps in self.calls:
            indices = tuple(map(self.index, call.args))
            key = call.source, *(frozenset(index.slopes.items()) for index in indices)
            _, others, loaded = alike.get(key) or Read(call.source, indices, 0)
            alike[key] = Read(call.source, tuple(map(Index.either, indices, others)), loaded + steps * call.type.bytes)
        return list(alike.values())

    @cached_property
    def sources(self) -> set[Source]:
        return {call.source for call, _ in self.calls} - {self.func}


def hull(a: EstimatedBox | None, b: EstimatedBox) -> EstimatedBox:
    return b if a is None else tuple([(min(p[0], q[0]), max(p[1], q[1])) for p, q in zip(a, b)])


def box_read(read: Read, spans: Mapping[Variable, EstimatedSpan]) -> EstimatedBox:
    is_func = isinstance(read.source, Function)
    return tuple(
        [(index.least, index.most) if index.wraps_around and is_func else index.span(spans) for index in read.indices]
    )


class Graph:
    """`stages` has the Funcs that have loops of their own, producers first. Inlining takes Funcs out of it."""

    def __init__(self, program: Program, estimates: Estimates, target: Target, undecided: Iterable[Function]) -> None:
        self.estimates, self.undecided = estimates, set(undecided)
        self.outputs = program.outputs
        self.unstorable: dict[Function, tuple[float, float]] = {}
        """For each Func read at an unbounded index: how often each point is then computed, and its operations."""
        indexed: dict[Source, Function] = {}  # what a Func reads is unbounded because that Func is
        while True:
            lowering = Lowering(_with_loops(program, self.undecided), target, Layouts())
            lowering = clamp_indices(inline(store_what_externs_touch(call_wrappers(lowering))))
            self.records, self.value_bounds = lowering.program.funcs, lowering.value_bounds
            unbounded = self._find_regions() & self.undecided
            if not unbounded:
                break
            readers = self.readers()
            for func in (func for func in self.stages if func in unbounded):
                if outside := [stage for stage in readers[func] if stage.func not in unbounded]:
                    calls = sum(each.points * n for each in outside for call, n in each.calls if call.source is func)
                    cost = calls / points_in(self.regions[func]), self._operations(func, unbounded, {})
                    first = indexed.get(func, func)
                    self.unstorable[first] = max(cost, self.unstorable.get(first, cost), key=math.prod)
                    indexed |= {source: first for stage in self.stages[func] for source in stage.sources}
            self.undecided -= unbounded  # what is read at any index whatever cannot be stored
        domains = (stage.domain for record in self.records.values() for stage in record.stages)
        self.long_rvars = {
            var for domain in domains for var, (_, extent) in domain if not 0 < (as_int(extent) or 0) <= SHORT_REDUCTION
        }
        """The compiler partitions these loops themselves, and then no longer the loops around them."""
        self.innermost: dict[Function, int] = {}
        """The dimension of each Func whose neighbours are to be neighbours in memory, if it is not the first."""

    def _find_regions(self) -> set[Function]:
        """Fills `regions` and `stages`, and returns the Funcs whose regions have no end."""
        needed: dict[Source, EstimatedBox] = {
            func: self.estimates.box_of(self.records[func].outputs[0]) for func in self.outputs
        }
        stages: dict[Function, list[ModelledStage]] = {}
        unbounded = set()
        self.regions: dict[Function, EstimatedBox] = {}
        for func, record in reversed(list(self.records.items())):
            box = self._bounded(record, needed.get(func) or (_SPAN_OF_UNBOUNDED,) * len(record.vars))
            if not all(math.isfinite(high - low) for low, high in box):
                unbounded.add(func)
                box = tuple(span if math.isfinite(span[1] - span[0]) else _SPAN_OF_UNBOUNDED for span in box)
            box = tuple((math.floor(low), math.floor(high)) for low, high in box)  # `x/8` has a slope, but rounds down
            for number in reversed(range(len(record.stages))):
                stage = self._stage(func, number, box)
                stages.setdefault(func, []).insert(0, stage)
                for read in stage.reads:
                    touched = box_read(read, stage.spans)
                    if read.source is not func:
                        needed[read.source] = hull(needed.get(read.source), touched)
                    elif math.isfinite(points_in(touched)):
                        box = hull(box, touched)
            self.regions[func] = box
        self.stages = dict(reversed(stages.items()))
        return unbounded

    def _operations(self, func: Source, inlined: set[Function], memo: dict[Source, float]) -> float:
        """Roughly, for one point."""
        if isinstance(func, Function) and func in inlined and func not in memo:
            memo[func] = 0
            for stage in self.stages[func]:
                memo[func] += stage.steps(stage.ordered) * len(postorder(stage.parts[0].values))
                others = ((call.source, steps) for call, steps in stage.calls if call.source is not func)
                memo[func] += sum(steps * self._operations(source, inlined, memo) for source, steps in others)
        return memo.get(func, 0)

    def _bounded(self, record: FuncRecord, box: EstimatedBox) -> EstimatedBox:
        fixed = {
            b.dimension: self.estimates.span_of(b.min, b.extent) for b in record.schedule.bounds if b.min and b.extent
        }
        return tuple(fixed.get(dimension, span) for dimension, span in enumerate(box))

    def _stage(self, func: Function, number: int, box: EstimatedBox) -> ModelledStage:
        record = self.records[func]
        definition: Definition = record.stages[number]
        pure = {var: span for var, arg, span in zip(record.vars, definition.args, box) if arg is var}
        domain = {var: self.estimates.span_of(*range_) for var, range_ in definition.domain}
        movable = {*pure, *(race_free_rvars(func, func.record.stages[number]) if domain else ())}
        in_order = (var for arg in definition.args for var in (*pure, *domain) if var in arg.variables)
        free = tuple(var for var in dict.fromkeys(in_order) if var in movable)
        part = Part((*definition.values, *definition.predicates), tuple(var for var in domain if var not in free))
        return ModelledStage(func, number, definition.args, free, self.indices(pure | domain), (part,))

    def indices(self, spans: Mapping[Variable, EstimatedSpan]) -> Indices:
        return Indices(spans, self.estimates, self.value_bounds)

    def all_stages(self) -> Iterator[ModelledStage]:
        for stages in self.stages.values():
            yield from stages

    def readers(self) -> dict[Source, list[ModelledStage]]:
        readers = defaultdict(list)
        for stage in self.all_stages():
            for source in stage.sources:
                readers[source].append(stage)
        return readers

    def region(self, source: Source) -> EstimatedBox:
        return self.regions[source] if isinstance(source, Function) else self.estimates.box_of(source)

    def point_bytes(self, source: Source) -> int:
        return sum(t.bytes for t in self.records[source].types) if isinstance(source, Function) else source.type.bytes

    def bytes(self, source: Source) -> float:
        return points_in(self.region(source)) * self.point_bytes(source)

    def strides(self, source: Source) -> tuple[float, ...]:
        """How many elements apart its neighbours are in memory, along each dimension."""
        if not isinstance(source, Function):
            return self.estimates.strides_of(source)
        if source in self.outputs:
            return self.estimates.strides_of(self.records[source].outputs[0])
        order = [each.dimension for each in self.records[source].schedule.storage]
        order.sort(key=lambda dimension: dimension != self.innermost.get(source))
        strides, stride = {}, 1.0
        for dimension in order:
            strides[dimension] = stride
            stride *= extent_of(self.regions[source][dimension])
        return tuple(strides[dimension] for dimension in range(len(order)))

    def is_pointwise(self, func: Function) -> bool:
        """Whether each of its points can be computed without the others."""
        return all(map(self.records[func].is_pure_in, range(len(self.records[func].vars))))


def _with_loops(program: Program, funcs: set[Function]) -> Program:
    """The program with these Funcs computed at the root, so that the compiler's own pass inlines just the others."""
    rooted = {f: replace(program.funcs[f], schedule=replace(program.funcs[f].schedule, compute=ROOT)) for f in funcs}
    return replace(program, funcs={**program.funcs, **rooted})
