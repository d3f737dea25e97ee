"""Check that each Func is computed around all its uses, and stored around where it is computed.

h(x) = f(x) + g(x)          produce g: for x: produce f: ...
g(x) = 2*f(x)         ->    produce h: for x: ... f(x) ...      refused: f is gone by now
f.compute_at(g, x)
"""

from __future__ import annotations

from collections.abc import Mapping

from halidepy.errors import HalideError, Site
from halidepy.ir import stmt as s
from halidepy.ir.function import Function
from halidepy.ir.program import Program
from halidepy.ir.schedule import OUTERMOST, ROOT, Level, LoopKind
from halidepy.ir.traverse import calls_in
from halidepy.lower.state import Lowering


def check_levels(lowering: Lowering) -> Lowering:
    program = lowering.program
    for func in program.outputs:
        schedule = program.funcs[func].schedule
        for level in (schedule.compute, schedule.store):
            if level not in (None, ROOT):
                cause = f"{func.name} is an output, so it cannot be computed or stored at {_describe(level)}."
                raise HalideError(cause, "Remove that directive.", _site(level))
    _check(program, lowering.body, set(), dict.fromkeys(program.outputs, 0), ())
    _check_hoisting(program, lowering.body, frozenset())
    return lowering


def _check(
    program: Program, block: s.Block, computed: set[Function], stored: Mapping[Function, int], loops: tuple[s.For, ...]
) -> None:
    """`stored` gives the number of loops around each Func's storage."""
    computed, stored = set(computed), dict(stored)
    for stmt in block:
        for call in calls_in(stmt.expressions()):
            if isinstance(call.source, Function) and call.source not in computed:
                raise _not_computed(program, call.source, stmt)
        if isinstance(stmt, s.Realize):
            stored[stmt.func] = len(loops)
        elif isinstance(stmt, s.Produce):
            for func in stmt.funcs:
                _check_storage(program, func, loops[stored[func] :] if func in stored else None)
            computed.update(stmt.funcs)
        for inner in stmt.blocks():
            _check(program, inner, computed, stored, (*loops, stmt) if isinstance(stmt, s.For) else loops)


def _not_computed(program: Program, func: Function, user: s.Stmt) -> HalideError:
    level = program.funcs[func].schedule.compute
    consumer = user.func.name if isinstance(user, s.Provide | s.Extern) else "a where clause"
    cause = f"{func.name} is computed at {_describe(level)}, but {consumer} uses it outside that loop."
    if level and level.func not in program.funcs:
        cause = f"{func.name} is computed at {_describe(level)}, but {level.func} is inlined or not in this pipeline."
    elif level and level.func and level.var is not OUTERMOST:
        stages = program.funcs[level.func].stages
        if not any(loop.var is level.var for stage in stages for loop in stage.schedule.loops):
            cause = f"{func.name} is computed at {_describe(level)}, but {level.func} has no such loop."
    remedy = f"Compute it at a loop that encloses all its uses, or with {func.name}.compute_root()."
    return HalideError(cause, remedy, _site(level))


def _check_storage(program: Program, func: Function, between: tuple[s.For, ...] | None) -> None:
    schedule = program.funcs[func].schedule
    where = f"{func.name} is stored at {_describe(schedule.store)} and computed at {_describe(schedule.compute)}"
    site = _site(schedule.store)
    if between is None:
        raise HalideError(f"{where}, which is not inside that.", "Store it at or outside where it is computed.", site)
    for loop in between:
        if loop.kind.is_threaded or loop.kind is LoopKind.VECTORIZED:
            cause = f"{where}, so the iterations of the {loop.kind.value} loop {loop.var.name} would race to write it."
            raise HalideError(cause, "Store it at or inside that loop.", site)


def _check_hoisting(program: Program, block: s.Block, within: frozenset[Function]) -> None:
    """`hoist_storage` asks for what always happens: each thread keeps its scratch memory between iterations."""
    for stmt in block:
        level = program.funcs[stmt.func].schedule.hoist if isinstance(stmt, s.Realize) else None
        if isinstance(stmt, s.Realize) and level and level.func and level.func not in within:
            cause = f"{stmt.func.name}'s storage is hoisted to {_describe(level)}, which is not around it."
            raise HalideError(cause, "Hoist it to a level at or outside its store level.", level.site)
        for inner in stmt.blocks():
            _check_hoisting(program, inner, within.union(stmt.funcs) if isinstance(stmt, s.Produce) else within)


def _site(level: Level | None) -> Site | None:
    return level.site if level else None


def _describe(level: Level | None) -> str:
    if level is None:
        return "each point that uses it"
    return f"{level.func.name}.{level.var.name}" if level.func and level.var else "the root"
