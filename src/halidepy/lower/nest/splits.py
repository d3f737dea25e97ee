"""How a stage's splits and fuses turn its Vars into loop counters.

    f.split(x, xo, xi, 4)      for xo in range((extent + 3)/4):
                                 base = min(xo*4, max(extent - 4, 0))      the last tile is shifted inwards
                                 for xi in range(4):
                                   if xi < extent:                         for an image smaller than one tile
                                     x = f.x.min + base + xi

Every variable here counts from 0 to its extent. The result is read both ways: as lets that give the Vars from the
counters, and as spans that give the Vars' ranges while only the outer counters are fixed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from enum import Enum, auto
from typing import NamedTuple

from halidepy.ir.build import all_of, as_int, integer, le, likely, lt, maximum, minimum
from halidepy.ir.expr import ONE, ZERO, Expr, Variable, fresh_variable
from halidepy.ir.function import Definition, FuncRecord, Function
from halidepy.ir.program import schedules_of
from halidepy.ir.schedule import ONCE, Fuse, Loop, Rename, Split, StageSchedule, TailStrategy
from halidepy.ir.stmt import Box, IterationSpace, Let, Provide, Span, StageLoop
from halidepy.ir.traverse import substituter
from halidepy.lower.state import Lowering, stage_box


class _Tail(Enum):
    """What to do when the factor does not divide the extent. For 10 points split by 4, the three tiles are:

    SHIFT       0 1 2 3    4 5 6 7    6 7 8 9
    GUARD       0 1 2 3    4 5 6 7    8 9
    ROUND_UP    0 1 2 3    4 5 6 7    8 9 10 11
    """

    SHIFT = auto()
    """Move the last tile back until it fits. Every tile is whole, so a vector needs no mask, and nothing outside the
    region is touched. But 6 and 7 are computed twice, which is harmless only if doing so gives the same value."""
    GUARD = auto()
    """Skip the points past the end. Each point is visited once, so this is always right. It costs a test at each, until
    loop partitioning leaves that to the last tile alone."""
    ROUND_UP = auto()
    """Compute the points past the end too. This is the simplest code, but there must be memory for 10 and 11, and for
    all that they read. overcompute.py sees to that."""


class LoopSplit(NamedTuple):
    old: Variable
    outer: Variable
    inner: Variable
    factor: Expr
    tail: _Tail


class ScheduledStage:
    """One stage of a Func under one of its schedules."""

    def __init__(self, lowering: Lowering, func: Function, index: int, schedule: StageSchedule) -> None:
        self.func, self.index, self.schedule = func, index, schedule
        self.record = lowering.program.funcs[func]
        self.definition = self.record.stages[index]
        # Computing a point twice is harmless, except in an update or when the output overwrites the input.
        self._in_place = bool(lowering.layouts.in_place) and func in lowering.program.outputs

        self.extents: dict[Variable, Expr] = {}
        self.reshapes: list[LoopSplit | Fuse] = []
        """The schedule's splits and fuses, on counters instead of Vars."""
        self._origins: dict[Variable, tuple[Variable, Expr]] = {}
        """For each Var and RVar: the variable that counts it from 0, and its min."""
        self._exact: set[Variable] = set()
        """The variables that must not run past their extents."""
        self._padding: dict[Variable, Expr] = {}

        self._to_come = list(schedule.reshapes)
        current = self._start(stage_box(func, self.record, index))
        if any(loop.var is ONCE for loop in schedule.loops):
            current[ONCE] = self._variable(ONCE, ONE)
        while self._to_come:
            self._reshape(self._to_come.pop(0), current)
        self.loops: list[tuple[Loop, Variable]] = [(loop, current[loop.var]) for loop in reversed(schedule.loops)]
        """Outermost first, each with its counter."""

    def _variable(self, var: Variable, extent: Expr) -> Variable:
        for reshape in self._to_come:  # a counter goes by the name that its loop ends up with
            if isinstance(reshape, Rename) and reshape.old is var:
                var = reshape.new
            elif var in ((reshape.inner, reshape.outer) if isinstance(reshape, Fuse) else (reshape.old,)):
                break
        counter = Variable(var.name, StageLoop(self.func, self.index, var))
        self.extents[counter] = extent
        return counter

    def _start(self, box: Box) -> dict[Variable, Variable]:
        folded = {each.dimension for each in self.record.schedule.storage if each.fold is not None}
        for dimension, (var, arg, span) in enumerate(zip(self.record.vars, self.definition.args, box)):
            if arg is var:
                extent, padding = self._stretched(dimension, span.extent)
                counter = self._variable(var, extent)
                self._origins[var] = counter, span.min
                if padding:
                    self._padding[counter] = padding
                if dimension in folded or self._in_place:
                    self._exact.add(counter)
        for var, range_ in self.definition.domain:
            self._origins[var] = self._variable(var, range_.extent), range_.min
            self._exact.add(self._origins[var][0])
        return {var: counter for var, (counter, _) in self._origins.items()}

    def _stretched(self, dimension: int, extent: Expr) -> tuple[Expr, Expr | None]:
        """The extent after `bound_extent` and `align_extent`, and the most that they can have added to it."""
        padding = None
        for bound in self.record.schedule.bounds:
            if bound.dimension == dimension and bound.min is None and bound.remainder is None:
                unit = bound.extent or bound.modulus
                assert unit is not None
                extent = bound.extent or (extent + unit - 1) // unit * unit
                padding = unit - 1 + (padding or 0)
        return extent, padding

    def _reshape(self, reshape: Split | Fuse | Rename, current: dict[Variable, Variable]) -> None:
        if isinstance(reshape, Rename):
            current[reshape.new] = current.pop(reshape.old)
        elif isinstance(reshape, Fuse):
            inner, outer = current.pop(reshape.inner), current.pop(reshape.outer)
            fused = current[reshape.fused] = self._variable(reshape.fused, self.extents[inner] * self.extents[outer])
            self.reshapes.append(Fuse(inner, outer, fused))
            if self._exact & {inner, outer}:
                self._exact.add(fused)
        else:
            old, factor = current.pop(reshape.old), reshape.factor
            outer = current[reshape.outer] = self._variable(reshape.outer, (self.extents[old] + factor - 1) // factor)
            inner = current[reshape.inner] = self._variable(reshape.inner, factor)
            tail = self._tail(reshape.tail, old)
            self.reshapes.append(LoopSplit(old, outer, inner, factor, tail))
            if tail is not _Tail.ROUND_UP:
                self._exact |= {outer, inner}

    def _tail(self, asked: TailStrategy, old: Variable) -> _Tail:
        """The strategy that was asked for if it is safe here, and otherwise the nearest that is.

        Rounding up is unsafe for an exact variable. Past the end of an RVar lie terms that are not in the sum. Past the
        end of a tile lies the next tile, and past the end of a folded dimension lie rows that are still needed.

        Shifting is unsafe in an update, where `f[x] += 1` would add twice, and where the output overwrites the input.
        """
        if asked is TailStrategy.RoundUp and old not in self._exact:
            return _Tail.ROUND_UP
        may_shift = asked in (TailStrategy.Auto, TailStrategy.ShiftInwards, TailStrategy.RoundUp)
        return _Tail.SHIFT if may_shift and self.index == 0 and not self._in_place else _Tail.GUARD

    def _base(self, split: LoopSplit, outer: Expr) -> Expr:
        """Where a tile starts."""
        start, last_start = outer * split.factor, self.extents[split.old] - split.factor
        last_start = maximum(last_start, 0) if (known := as_int(last_start)) is None else integer(max(known, 0))
        return minimum(start, last_start) if split.tail is _Tail.SHIFT else start

    def min_of(self, counter: Variable) -> Expr:
        """The coordinate at which a loop starts, if it runs over a whole Var."""
        return next((start for own, start in self._origins.values() if own is counter), ZERO)

    def body(self, definition: Definition) -> tuple[list[Let], list[Expr], Provide]:
        """The lets that lead from the counters to the Vars, the conditions for computing a point, and its store."""
        lets, guards = [], []
        for reshape in reversed(self.reshapes):
            if isinstance(reshape, Fuse):
                width = self.extents[reshape.inner]
                lets += [Let(reshape.inner, reshape.fused % width), Let(reshape.outer, reshape.fused // width)]
                continue
            base = fresh_variable(f"{self.func.name}.s{self.index}.{reshape.old.name}.base")
            lets += [Let(base, self._base(reshape, reshape.outer)), Let(reshape.old, base + reshape.inner)]
            if reshape.tail is not _Tail.ROUND_UP:
                guards.append(
                    lt(reshape.inner if reshape.tail is _Tail.SHIFT else reshape.old, self.extents[reshape.old])
                )
        place = substituter({var: start + counter for var, (counter, start) in self._origins.items()})
        stage = definition.map(place)
        conditions = [each if each.reads_data else likely(each) for each in (*guards, *stage.predicates)]
        return lets, conditions, Provide(self.func, stage.args, stage.values)

    def space(self, fixed: Collection[Variable], conditions: Collection[Expr] = ()) -> IterationSpace:
        """The Vars' ranges while the `fixed` counters stand still and the others run.

        It undoes the splits, last first. With x split by 4 and guarded, and xo fixed:

            xo is in [xo, xo] and xi in [0, 3], so x is in [xo*4, min(xo*4 + 3, extent - 1)]

        With neither fixed, x is *whole*: it is simply in [0, extent - 1], and its splits need no thought.
        """
        still, whole = set(fixed), {counter for _, counter in self.loops if counter not in fixed}
        spans = {var: Span(ZERO, extent - 1) for var, extent in self.extents.items()}
        spans |= {counter: Span(counter, counter) for counter in fixed if counter in spans}
        nonempty = list(conditions)
        for reshape in reversed(self.reshapes):
            if isinstance(reshape, Fuse):
                if reshape.fused in whole:
                    whole |= {reshape.inner, reshape.outer}
                    continue
                fused, width = spans[reshape.fused], self.extents[reshape.inner]
                spans[reshape.outer] = Span(fused.min // width, fused.max // width)
                if reshape.fused in still:
                    spans[reshape.inner] = Span(reshape.inner, reshape.inner)
                    still |= {reshape.inner, reshape.outer}
                else:
                    whole.add(reshape.inner)
            elif reshape.outer in still and reshape.inner in still:  # so its let has been written
                spans[reshape.old] = Span(reshape.old, reshape.old)
                still.add(reshape.old)
            elif reshape.outer in whole and reshape.inner in whole and reshape.tail is not _Tail.ROUND_UP:
                whole.add(reshape.old)
            else:
                spans[reshape.old] = span = self._tiles(reshape, spans[reshape.outer], spans[reshape.inner])
                if reshape.inner not in whole and reshape.tail is not _Tail.ROUND_UP:
                    first = spans[reshape.inner].min if reshape.tail is _Tail.SHIFT else span.min
                    nonempty.append(le(first, self.extents[reshape.old] - 1))
        placed = {
            var: Span(start + spans[counter].min, start + spans[counter].max)
            for var, (counter, start) in self._origins.items()
        }
        return IterationSpace(self.func, self.index, placed, all_of(nonempty), bool(self.overshoots()))

    def _tiles(self, split: LoopSplit, outer: Span, inner: Span) -> Span:
        last = self.extents[split.old] - 1
        end = self._base(split, outer.max) + (minimum(inner.max, last) if split.tail is _Tail.SHIFT else inner.max)
        return Span(self._base(split, outer.min) + inner.min, minimum(end, last) if split.tail is _Tail.GUARD else end)

    def overshoots(self) -> dict[Variable, Expr]:
        """For each Var that may run past the end of what is needed, the most by which it can."""
        excess: dict[Variable, Expr] = {}
        for reshape in reversed(self.reshapes):
            if isinstance(reshape, Fuse):
                if reshape.fused in excess:
                    excess[reshape.outer] = excess[reshape.fused]
            elif reshape.tail is _Tail.ROUND_UP:
                excess[reshape.old] = (
                    (excess.get(reshape.outer, ZERO) + 1) * reshape.factor - 1 + excess.get(reshape.inner, ZERO)
                )
        return {
            var: excess.get(counter, ZERO) + self._padding.get(counter, ZERO)
            for var, (counter, _) in self._origins.items()
            if counter in excess or counter in self._padding
        }


def scheduled_stages_of(lowering: Lowering, func: Function, record: FuncRecord) -> Iterator[ScheduledStage]:
    """Every way in which any of the Func's stages may be run."""
    for index, stage in enumerate(record.stages):
        for schedule in schedules_of(stage.schedule):
            yield ScheduledStage(lowering, func, index, schedule)
