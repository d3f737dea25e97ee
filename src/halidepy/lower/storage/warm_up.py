"""Warming up a chain of sliding windows: start the loop early, and let each window fill a step at a time.

Say `out` reads three rows of `b`, which reads three of `a`. Left alone, the first iteration computes all that it needs
at once: 3 rows of `b`, and so 5 of `a`. Every later one needs only 3 of each. The longer the chain, the more its first
stage must hold for that one iteration. So the loop starts early, with its consumer switched off:

      y    row of a    row of b    row of out
     -4       -2
     -3       -1
     -2        0          -1
     -1        1           0
      0        2           1           0
      1        3           2           1

Iteration y computes the last row of each window: y + 2 of `a`, and y + 1 of `b`. A row that comes before all that
iteration 0 needs is skipped, so `b` waits until y is -2. Everything else in the loop sees the counter as `max(y, 0)`,
and so stays within its bounds.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from halidepy.analysis.facts import Facts
from halidepy.analysis.monotonic import Trend, trend
from halidepy.analysis.simplify import Simplifier
from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, conjuncts, integer, le, lt, maximum, minimum, select
from halidepy.ir.expr import ZERO, Expr, Variable, fresh_variable
from halidepy.ir.function import Function
from halidepy.ir.program import sources_of
from halidepy.ir.traverse import substitute, substituter
from halidepy.lower.state import Lowering, computed_in, is_needed, stage_box

_MOST_STEPS_FOR_EACH_ROW, _ROWS_OF_AN_UNKNOWN_WINDOW = 4, 16


class Motion(NamedTuple):
    """Which way a loop moves a Func's window."""

    dimension: int
    is_forwards: bool

    def forwards(self, span: s.Span) -> s.Span:
        """Negate a window that moves backwards, so that one rule serves both ways. Doing it twice undoes it."""
        return span if self.is_forwards else s.Span(ZERO - span.max, ZERO - span.min)


class WarmUp:
    """The warm-up of the Funcs that are computed in one block, directly inside the loop that slides them.

    `before_sliding` has the values of the block's lets before sliding, in terms of the loop's counter.
    """

    def __init__(
        self,
        lowering: Lowering,
        loop: s.For,
        block: s.Block,
        sliding: Mapping[Function, Motion],
        before_sliding: Mapping[Variable, Expr],
    ) -> None:
        self.funcs, self.loop, self.sliding, self.before_sliding = lowering.program.funcs, loop, sliding, before_sliding
        self.lets = {stmt.var: stmt.value for stmt in block if isinstance(stmt, s.Let)}
        self.simplify, self.counter = Simplifier(Facts()), fresh_variable(loop.var.name)
        """The counter of the loop that starts early, and so is negative during the warm-up."""
        inside, self.here = computed_in(tuple(s.walk(block))), computed_in(block)
        sources = {func: set(sources_of(record)) - {func} for func, record in self.funcs.items() if func in inside}
        self.early: set[object] = set(sliding)
        """The Funcs that run during the warm-up: those that slide, and all that they need."""
        for func in reversed(sources):
            self.early |= sources[func] if func in self.early else set()
        readers: set[Function] = set()
        for func in sources:
            readers |= {func} if any(each in readers or each in sliding for each in sources[func]) else set()
        self.is_chain = not readers.isdisjoint(sliding)
        between = (func for func in sources if func in readers and func in self.here and func in self.early)
        self.motions = {**{func: self._motion(func) for func in between}, **sliding}
        """How each window of the chain moves. A Func between two that slide is in it, even if it keeps no rows."""
        self.steps = 0
        """How many iterations early the loop starts. `plan` sets it."""

    def is_possible(self, conditions: Sequence[Expr]) -> bool:
        """Whether one window feeds another, and each moves one way.

        The warm-up serves later iterations. So a condition on reaching the block must not start false and become true.
        One that starts true and becomes false, as a tail's guard does, is harmless.
        """
        needs = [*conditions, *(self.before_sliding[is_needed(func)] for func in self.motions)]
        clauses = (clause for each in needs for clause in conjuncts(each) if self.loop.var in clause.variables)
        return self.is_chain and all(self.motions.values()) and all(map(self._only_stops_holding, clauses))

    def _only_stops_holding(self, clause: Expr) -> bool:
        forms = self.simplify.facts.inequalities(clause) or ()
        return len(forms) == 1 and trend(forms[0].expr(), self.loop.var, self.simplify.facts) is Trend.UP

    def _motion(self, func: Function) -> Motion | None:
        window = [span.map(self._unslid) for span in stage_box(func, self.funcs[func])]
        moved = [d for d, span in enumerate(window) if any(self.loop.var in end.variables for end in span)]
        if len(moved) != 1 or not self.funcs[func].is_pure_in(moved[0]):
            return None
        low, high = (trend(end, self.loop.var, self.simplify.facts) for end in window[moved[0]])
        return None if low | high is Trend.EITHER else Motion(moved[0], low | high is Trend.UP)

    def _unslid(self, expr: Expr) -> Expr:
        return self.simplify(
            substitute(expr, {var: self.before_sliding[var] for var in expr.variables if var in self.before_sliding})
        )

    def _windows(self) -> Iterator[tuple[Function, Motion, s.Span, s.Span]]:
        """Each Func of the chain, its motion, its min and max variables in that dimension, and its window there."""
        for func, motion in self.motions.items():
            assert motion
            names = stage_box(func, self.funcs[func])[motion.dimension]
            yield func, motion, names, motion.forwards(names.map(self._unslid)).map(self.simplify)

    def _at(self, end: Expr, step: Expr) -> Expr:
        return substitute(end, {self.loop.var: step})

    def _ceiling(self, expr: Expr) -> int | None:
        return self.simplify.facts.constant_ceiling(self.simplify(expr))

    def plan(self) -> dict[Function, int | None]:
        """Choose how early to start. Returns how many rows of each sliding Func are then live at once, if known.

        The start moves back until the first iteration computes no more rows than any other. Starting at 0, the first
        computes rows -2 to 2 of `a`. Starting at -1 it computes -2 to 1, and so on, until at -4 it computes only -2.
        """
        now, first_rows, steady = self.loop.var, dict[Function, s.Span](), dict[Expr, Expr]()
        for func, motion, names, (low, high) in self._windows():
            if func in self.sliding:
                first_rows[func] = s.Span(self._at(low, ZERO), high)
                fresh = s.Span(minimum(self._at(high, now - 1) + 1, high), high)
                steady |= zip(names, motion.forwards(fresh).map(self.simplify))
                stride = self._ceiling(fresh.extent) or 1
                most = _MOST_STEPS_FOR_EACH_ROW * (self._ceiling(high - low + 1) or _ROWS_OF_AN_UNKNOWN_WINDOW)
                while self.steps < most and not 0 < (self._rows_at_first(first_rows[func]) or 0) <= stride:
                    self.steps += 1

        values, read = dict(self.before_sliding), dict[Expr, Expr]()
        for var, value in self.lets.items():
            read[var] = self.simplify(substitute(value, {v: values[v] for v in value.variables if v in values}))
            values[var] = steady.get(var, read[var])
        live: dict[Function, int | None] = {}
        for func, motion, names, window in self._windows():
            if func in self.sliding:
                oldest = (motion.forwards(names.map(each.__getitem__)).min for each in (read, steady))
                rows = [self._ceiling(window.max - each + 1) for each in oldest]
                rows.append(self._rows_at_first(first_rows[func]))
                live[func] = None if None in rows else max(filter(None, rows))
        return live

    def _rows_at_first(self, rows: s.Span) -> int | None:
        count = self._ceiling(self._at(rows.max, integer(-self.steps)) - rows.min + 1)
        return None if count is None else max(count, 1)

    def bounds(self) -> dict[Expr, Expr]:
        """New values for the lets that say what to compute."""
        has_begun, values = le(ZERO, self.counter), dict[Expr, Expr]()
        values |= {is_needed(f): all_of([self.lets[is_needed(f)], has_begun]) for f in self.here - self.early}
        for func, motion, names, (low, high) in self._windows():
            edge = self._at(high, self.counter)
            if func in self.sliding:
                beyond = maximum(low, self._at(high, self.counter - 1) + 1)
                start = select(lt(integer(-self.steps), self.counter), beyond, low)
            else:
                start = self._read(motion, names).min
            last = maximum(edge, low)
            values |= zip(names, motion.forwards(s.Span(minimum(start, last), last)))
            values[is_needed(func)] = all_of([self.lets[is_needed(func)], le(start, edge)])
        return values

    def _read(self, motion: Motion, names: s.Span) -> s.Span:
        """What the consumers read, which shrinks as they do."""
        return motion.forwards(names.map(lambda name: substitute(name, self.lets)))

    def live_rows(self, func: Function) -> Expr:
        """How many rows there are from the oldest that this iteration reads or writes to the newest."""
        motion = self.sliding[func]
        names = stage_box(func, self.funcs[func])[motion.dimension]
        written = motion.forwards(names)
        return written.max - minimum(self._read(motion, names).min, written.min) + 1

    def switched_off(self, block: s.Block) -> s.Block:
        """The consumer, which follows the last of the producers, waits for the warm-up to end."""
        end = max(position for position, stmt in enumerate(block) if isinstance(stmt, s.Produce)) + 1
        return *block[:end], s.If(le(ZERO, self.counter), block[end:])

    def started_early(self, loop: s.For) -> s.For:
        """The loop from `-steps`. Its old counter becomes `max(y, 0)`, and `self.counter` becomes the real one."""
        held = fresh_variable(loop.var.name)
        body = s.map_expressions(loop.body, substituter({loop.var: held, self.counter: loop.var}))
        body = (s.Let(held, maximum(loop.var, 0)), *body)
        return replace(loop, min=integer(-self.steps), extent=loop.extent + self.steps, body=body)


def is_all_that_runs_in(loop: s.For, block: s.Block) -> bool:
    """Whether the loop's body is this block, under conditions at most."""
    body = loop.body
    while body is not block:
        work = [stmt for stmt in body if not isinstance(stmt, s.Let | s.Iteration)]
        if len(work) != 1 or not isinstance(work[0], s.If) or work[0].otherwise:
            return False
        body = work[0].then
    return True
