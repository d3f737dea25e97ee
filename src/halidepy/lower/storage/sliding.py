"""Sliding windows and storage folding: reuse what the last iteration computed, and keep only what is still needed.

    realize f([..], [0, 101])                 realize f([..], [0, 101]), dimension 1 folded by 4
    for y in range(100):                      for y in range(100):
      f.y.min = y                    ->         f.y.min = select(0 < y, y + 2, y)
      f.y.max = y + 2                           f.y.max = y + 2
      produce f: ...                            produce f: ...

The *window* is all that an iteration needs. The first iteration computes the whole of it, and each later one only the
rows that are new. A window has 3 rows, so 4 slots are enough, with row r in slot r % 4:

    y    window     rows computed    their slots
    0    0 to 2     0, 1, 2          0, 1, 2
    1    1 to 3     3                3
    2    2 to 4     4                0, where row 0 was

The regions of f's producers are worked out from f.y.min and f.y.max, so they shrink too. Where one window feeds
another, `warm_up.py` spreads the work of the first iteration over several.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

from halidepy.analysis.facts import Facts
from halidepy.analysis.monotonic import Trend, trend
from halidepy.analysis.simplify import Simplifier
from halidepy.errors import HalideError
from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, any_of, integer, is_op, le, lt, maximum, minimum, negate, select
from halidepy.ir.expr import TRUE, ZERO, Const, Expr, Variable
from halidepy.ir.function import Function
from halidepy.ir.message import ErrorCode, Message
from halidepy.ir.ops import Op
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import calls_in, substitute, substituter
from halidepy.ir.types import I32
from halidepy.lower.nest.splits import scheduled_stages_of
from halidepy.lower.state import Lowering, computed_in, is_needed, stage_box
from halidepy.lower.storage.warm_up import Motion, WarmUp, is_all_that_runs_in

_LARGEST_AUTOMATIC_FOLD = 1024


class Enclosing(NamedTuple):
    """One step on the path from the root to a compute level: into a loop, or into one side of a branch."""

    loop: s.For | None
    holds: Expr
    """What is true inside it. The lets in loops are substituted, so that it shows which counters it depends on."""
    is_memoized: bool = False
    """The step is into a memoized Func, whose loops are skipped when its values are in the cache."""


@dataclass
class Decisions:
    """What this pass did with one Func, and why it did no more. `viz.explain` reports it."""

    slides: dict[str, int] = field(default_factory=dict)
    """The name of each loop that slides the window, and the dimension along which it does."""
    obstacles: dict[str, str] = field(default_factory=dict)
    """The name of each other loop between the store level and the compute level, and why it slides nothing."""
    folds: dict[int, Expr] = field(default_factory=dict)
    why_unfolded: str = ""
    warm_up_steps: int = 0


def slide_windows(lowering: Lowering) -> Lowering:
    schedules = [record.schedule for record in lowering.program.funcs.values()]
    if not any(each.store not in (None, each.compute) or any(d.fold for d in each.storage) for each in schedules):
        return lowering
    return lowering.with_body(Slider(lowering).block(lowering.body, (), {}, {}))


class Slider:
    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.funcs = lowering, lowering.program.funcs
        self.simplify = Simplifier(Facts())
        self.folds: dict[Function, list[tuple[int, int] | None]] = {}
        """At each place where a Func is computed: the dimension that could be folded, and its window's extent."""
        self.decisions = {func: Decisions() for func in self.funcs}
        self.motions: dict[Function, dict[s.For, Motion]] = {}
        """At the latest place where a Func is computed: the loops that slide it."""
        self.warm_ups: dict[s.For, WarmUp] = {}

    def block(
        self, block: s.Block, path: tuple[Enclosing, ...], values: dict[Variable, Expr], stored: dict[Function, int]
    ) -> s.Block:
        """Slide the Funcs that are computed in this block, and then those further in.

        `values` has the lets in the loops around it, in terms of their counters. `before_sliding` adds this block's,
        as they were. `stored` says, for each Func, how many steps of the path are outside its storage.
        """
        before_sliding, values, stored = dict(values), dict(values), dict(stored)
        is_in_loop = any(each.loop for each in path)
        for let in block:
            if isinstance(let, s.Let) and is_in_loop:
                before_sliding[let.var] = self.expand(let.value, before_sliding)
        here = [func for func in self.funcs if func in computed_in(block)] if computed_in(block) else []
        slid: dict[Expr, Expr] = {}
        for func in here:
            slid |= self.slide(func, path, stored.get(func, len(path)), before_sliding)
        if warm_up := self.warm_up(block, here, path, stored, before_sliding):
            slid = warm_up.bounds()
        checks = [check for func in here for check in self.check_folds(func, before_sliding, warm_up)]

        result: list[s.Stmt] = []
        for stmt in block:
            if isinstance(stmt, s.Let):
                stmt = s.Let(stmt.var, slid.get(stmt.var, stmt.value))
                if is_in_loop:
                    values[stmt.var] = self.expand(stmt.value, values) if slid else before_sliding[stmt.var]
            elif isinstance(stmt, s.Realize):
                stored[stmt.func] = len(path)
            elif stmt.blocks():
                result, checks = result + checks, []
                stmt = self.descend(stmt, path, values, stored)
            result.append(stmt)
        block = tuple(self.folded(stmt) if isinstance(stmt, s.Realize) else stmt for stmt in result)
        return warm_up.switched_off(block) if warm_up else block

    def descend(
        self, stmt: s.Stmt, path: tuple[Enclosing, ...], values: dict[Variable, Expr], stored: dict[Function, int]
    ) -> s.Stmt:
        if isinstance(stmt, s.If):
            condition = stmt.condition.args[0] if is_op(stmt.condition, Op.LIKELY) else stmt.condition
            holds = self.expand(condition, values)
            then = self.block(stmt.then, (*path, Enclosing(None, holds)), values, stored)
            otherwise = self.block(stmt.otherwise, (*path, Enclosing(None, negate(holds))), values, stored)
            return s.If(stmt.condition, then, otherwise)
        if isinstance(stmt, s.For):
            path = (*path, Enclosing(stmt, lt(stmt.var, self.expand(stmt.extent, values))))
        if isinstance(stmt, s.Produce) and any(self.funcs[func].schedule.memoized for func in stmt.funcs):
            path = (*path, Enclosing(None, TRUE, is_memoized=True))
        result = stmt.map(s.unchanged, lambda inner: self.block(inner, path, values, stored))
        if isinstance(stmt, s.For) and isinstance(result, s.For) and stmt in self.warm_ups:
            return self.warm_ups.pop(stmt).started_early(result)
        return result

    def expand(self, expr: Expr, values: dict[Variable, Expr]) -> Expr:
        return self.simplify(substitute(expr, {var: values[var] for var in expr.variables if var in values}))

    def slide(
        self, func: Function, path: Sequence[Enclosing], stored_at: int, before_sliding: dict[Variable, Expr]
    ) -> dict[Expr, Expr]:
        """New values for the variables that bound the Func, so that it computes only the new part of its window.

        Put y - 1 for y in the window [y, y + 2], and the window before is [y - 1, y + 1]. The new part starts just past
        that, at y + 2, provided that there was an iteration before and that it computed the Func.
        """
        names, between = stage_box(func, self.funcs[func]), path[stored_at:]
        self.folds.setdefault(func, []).append(None)
        self.motions[func] = {}
        if not any(each.loop for each in between) or self.funcs[func].schedule.memoized:
            return {}
        decided = self.decisions[func]
        window = [span.map(lambda end: self.expand(end, before_sliding)) for span in names]
        fresh, needed = list(window), [before_sliding[is_needed(func)]]
        for position, (loop, *_) in enumerate(between):
            inside = between[position + 1 :]
            if loop is None:
                continue
            if isinstance(found := self.sliding_dimension(func, window, loop, inside), str):
                decided.obstacles[loop_name(loop)] = found
                continue
            dimension, is_forwards = self.motions[func][loop] = found
            decided.slides[loop_name(loop)] = dimension
            one_earlier = substituter({loop.var: loop.var - 1})
            conditions = [before_sliding[is_needed(func)], *(each.holds for each in inside)]
            ran_before = all_of(
                [lt(loop.min, loop.var), *(one_earlier(c) for c in conditions if loop.var in c.variables)]
            )
            (low, high), before = window[dimension], window[dimension].map(one_earlier)
            if is_forwards:
                start = select(ran_before, maximum(low, before.max + 1), low)
                fresh[dimension] = s.Span(minimum(start, high), high)
                needed.append(le(start, high))
            else:
                end = select(ran_before, minimum(high, before.min - 1), high)
                fresh[dimension] = s.Span(low, maximum(end, low))
                needed.append(le(low, end))
            # An outer loop's window must survive whole, so only the outermost slide can be folded.
            extent = self.with_overshoot(func, dimension, window[dimension].extent)
            if len(needed) == 2 and extent and extent <= _LARGEST_AUTOMATIC_FOLD:
                self.folds[func][-1] = dimension, extent
            elif len(needed) == 2 and extent:
                decided.why_unfolded = f"its window is {extent} long, which is over {_LARGEST_AUTOMATIC_FOLD}"
            elif len(needed) == 2:
                decided.why_unfolded = "the length of its window has no constant bound"
        if len(needed) == 1:
            return {}
        ends = {name: end for named, span in zip(names, fresh) for name, end in zip(named, span)}
        return ends | {is_needed(func): all_of(needed)}

    def sliding_dimension(
        self, func: Function, window: Sequence[s.Span], loop: s.For, inside: Sequence[Enclosing]
    ) -> Motion | str:
        """How this loop slides the window, or else why it does not."""
        names = [var.name for var in self.funcs[func].vars]
        depends = [span.min.variables | span.max.variables for span in window]
        moved = [dimension for dimension, variables in enumerate(depends) if loop.var in variables]
        sites = sum(isinstance(stmt, s.Produce) and func in stmt.funcs for stmt in s.walk(loop.body))
        if not moved:
            return "every iteration needs the same region"
        if len(moved) > 1:
            return f"it moves the window along {' and '.join(names[d] for d in moved)} at once"
        if sites > 1:
            return f"it is computed at {sites} places in that loop"
        if any(each.holds.reads_data for each in inside):
            return "whether it is computed depends on data"
        if any(each.is_memoized for each in inside):
            return "it is computed inside a memoized Func, which some iterations may skip"
        # Sliding relies on old values. An inner loop could overwrite them, if it moves the window along a dimension
        # that is folded, or in which stores land outside the window.
        overrun = self.overrun_dimensions(func)
        wraps = {each.dimension for each in self.funcs[func].schedule.storage if each.fold}
        inner_counters = {each.loop.var for each in inside if each.loop}
        low, high = (trend(end, loop.var, self.simplify.facts) for end in window[moved[0]])
        if moved[0] in overrun and not (low | high is Trend.UP and self.may_run_ahead(func, moved[0], loop)):
            return f"an update or a rounded-up split may store outside the window along {names[moved[0]]}"
        if also_moved := [names[d] for d in sorted({*moved, *overrun, *wraps}) if depends[d] & inner_counters]:
            return f"a loop further in also moves the window along {also_moved[0]}"
        if low | high is Trend.EITHER:
            return f"the window cannot be shown to move only one way along {names[moved[0]]}"
        return Motion(moved[0], low | high is Trend.UP)

    def warm_up(
        self,
        block: s.Block,
        here: Sequence[Function],
        path: Sequence[Enclosing],
        stored: dict[Function, int],
        before_sliding: dict[Variable, Expr],
    ) -> WarmUp | None:
        """A warm-up for the loop just around this block, if no other loop slides these Funcs and it saves storage."""
        sliding = {func: self.motions[func] for func in here if self.motions[func]}
        if len(sliding) < 2 or self.lowering.has_gpu_loops:
            return None
        position, loop = next((at, each.loop) for at, each in reversed(list(enumerate(path))) if each.loop)
        deeper = computed_in(tuple(s.walk(block))).difference(here)
        if (
            any(list(motions) != [loop] for motions in sliding.values())
            or any(stored.get(func, len(path)) <= position for func in deeper)
            or any(self.funcs[func].schedule.memoized for func in here)
            or loop.kind is not LoopKind.SERIAL
            or not is_all_that_runs_in(loop, block)
        ):
            return None
        warm_up = WarmUp(
            self.lowering, loop, block, {func: each[loop] for func, each in sliding.items()}, before_sliding
        )
        if not warm_up.is_possible([each.holds for each in path[position + 1 :]]):
            return None
        live = {
            func: rows and self.with_overshoot(func, warm_up.sliding[func].dimension, integer(rows))
            for func, rows in warm_up.plan().items()
        }
        if not any(self.stores_less(func, warm_up.sliding[func].dimension, rows) for func, rows in live.items()):
            return None
        for func, rows in live.items():
            if rows and rows <= _LARGEST_AUTOMATIC_FOLD:
                self.folds[func][-1] = warm_up.sliding[func].dimension, rows
            self.decisions[func].warm_up_steps = warm_up.steps
        self.warm_ups[loop] = warm_up
        return warm_up

    def stores_less(self, func: Function, dimension: int, rows: int | None) -> bool:
        """Whether its fold can be smaller if it holds only so many rows, and not its whole window."""
        storage, (_, whole) = self.funcs[func].schedule.storage, self.folds[func][-1] or (None, None)
        if fold := next(each.fold for each in storage if each.dimension == dimension):
            return not (whole and self.simplify(le(integer(whole), fold)) is TRUE)
        is_smaller = rows and (not whole or _power_of_two(rows) < _power_of_two(whole))
        return bool(is_smaller) and dimension != storage[0].dimension

    def overshoots(self, func: Function, dimension: int) -> list[Expr]:
        """How far each stage that rounds up may store past the end of its region."""
        record = self.funcs[func]
        excesses = (
            each.overshoots().get(record.vars[dimension]) for each in scheduled_stages_of(self.lowering, func, record)
        )
        return list(filter(None, excesses))

    def with_overshoot(self, func: Function, dimension: int, rows: Expr) -> int | None:
        most = reduce(maximum, [ZERO, *self.overshoots(func, dimension)])
        return self.simplify.facts.constant_ceiling(self.simplify(rows + most))

    def overrun_dimensions(self, func: Function) -> set[int]:
        """Those in which it may store outside its region: an update writes elsewhere, or a split rounds up."""
        record = self.funcs[func]
        return {d for d in range(len(record.vars)) if not record.is_pure_in(d) or self.overshoots(func, d)}

    def may_run_ahead(self, func: Function, dimension: int, loop: s.For) -> bool:
        """Whether a rounded-up split may store past the front of a window that moves forwards.

        What it stores there is garbage, but is overwritten when the window arrives. The danger is in what it reads:
        rounding up only the new rows may reach further than rounding up the whole window did. Other Funcs have room for
        that, but the caller's buffers may not.
        """
        production = tuple(stmt for stmt in s.walk(loop.body) if isinstance(stmt, s.Produce) and func in stmt.funcs)
        sources = {call.source for call in calls_in(s.expressions_in(production))}
        is_internal = all(isinstance(each, Function) and each not in self.lowering.program.outputs for each in sources)
        return is_internal and self.funcs[func].is_pure_in(dimension)

    def check_folds(
        self, func: Function, before_sliding: dict[Variable, Expr], warm_up: WarmUp | None
    ) -> Iterator[s.Stmt]:
        """Check at run time that each fold that the schedule asked for holds all the rows that are needed at once."""
        record, before_sliding = self.funcs[func], before_sliding if self.motions[func] else {}
        for each in record.schedule.storage:
            if each.fold and func not in self.lowering.program.outputs:
                if each.dimension in self.overrun_dimensions(func):
                    raise HalideError(
                        f"{func.name} cannot be folded in dimension {each.dimension}, which is written out of order.",
                        "Fold a dimension that every update leaves in place, and whose extent is not padded.",
                        record.stages[0].site,
                    )
                extent = self.expand(stage_box(func, record)[each.dimension].extent, before_sliding)
                if warm_up and func in warm_up.sliding and warm_up.sliding[func].dimension == each.dimension:
                    extent = warm_up.live_rows(func)
                cause = f"{{name}} is folded by {{0}} in dimension {each.dimension}, but {{1}} are needed at once."
                remedy = "Use a larger fold, or compute it further in."
                fault = Message("fault", cause, remedy, func, record.stages[0].site, ErrorCode.FOLD_FACTOR_TOO_SMALL)
                fits = any_of([negate(self.expand(is_needed(func), before_sliding)), le(extent, each.fold)])
                yield s.require(fits, fault, each.fold, extent)

    def folded(self, realize: s.Realize) -> s.Realize:
        """The storage with the schedule's folds, and with one more if the window allows it."""
        storage = self.funcs[realize.func].schedule.storage
        folds = {each.dimension: each.fold for each in storage if each.fold}
        found = self.folds.pop(realize.func)
        dimensions = {each[0] if each else None for each in found}
        # Folding the innermost dimension would turn dense vectors into gathers, and saves little where there are rows.
        dimension = dimensions.pop() if len(dimensions) == 1 else None
        decided = self.decisions[realize.func]
        if dimension is None:
            if any(found):
                decided.why_unfolded = "it does not slide the same way everywhere that it is computed"
        elif dimension == storage[0].dimension and self.is_used_in_vectors(realize.func):
            decided.why_unfolded = "folding its innermost dimension would turn dense vectors into gathers"
        else:
            extent = max(each[1] for each in found if each)
            folds.setdefault(dimension, Const(I32, _power_of_two(extent)))
        decided.folds |= folds
        return replace(realize, folds=tuple(folds.items()))

    def is_used_in_vectors(self, func: Function) -> bool:
        loops = (stmt for stmt in s.walk(self.lowering.body) if isinstance(stmt, s.For))
        bodies = [stmt for loop in loops if loop.kind is LoopKind.VECTORIZED for stmt in loop.body]
        stores = (stmt for stmt in s.walk(tuple(bodies)) if isinstance(stmt, s.Provide))
        return any(
            store.func is func or any(c.source is func for c in calls_in(store.expressions())) for store in stores
        )


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def loop_name(loop: s.For) -> str:
    owner = loop.var.owner
    return f"{owner.func.name}.{loop.var.name}" if isinstance(owner, s.StageLoop) else loop.var.name
