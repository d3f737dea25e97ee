"""Which Funcs are the autoscheduler's to schedule. The rest stay exactly as they are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from halidepy.ir.build import is_op
from halidepy.ir.expr import Call, Effect, Expr, Variable
from halidepy.ir.function import Definition, FuncRecord, Function, Parameter, Source
from halidepy.ir.ops import Op
from halidepy.ir.program import Program, schedules_of, sources_of
from halidepy.ir.schedule import ROOT, FuncSchedule, Loop, LoopKind, StageSchedule, StorageDimension
from halidepy.ir.traverse import calls_in, fold, postorder
from halidepy.lower.definitions.wrappers import call_wrappers
from halidepy.lower.state import Layouts, Lowering
from halidepy.target import Target


def is_scheduled(record: FuncRecord) -> bool:
    """Bounds, estimates and tracing say what to compute or report, not how, so they do not count.

    Nor does the root as a default. The level that a user's `compute_root` gives is another object, which has its line.
    """
    own = replace(record.schedule, compute=None) if record.schedule.compute is ROOT else record.schedule
    notes = ("bounds", "estimates", "trace_loads", "trace_stores", "trace_realizations", "trace_tags")
    storage = tuple(map(StorageDimension, range(len(record.vars))))
    if own != FuncSchedule(storage, **{name: getattr(own, name) for name in notes}):
        return True
    return any(stage.schedule != plain_loops(record, stage) for stage in record.stages)


def plain_loops(record: FuncRecord, stage: Definition) -> StageSchedule:
    reductions = (Loop(var, is_reduction=True) for var, _ in stage.domain)
    return StageSchedule((*reductions, *(Loop(var) for var, arg in zip(record.vars, stage.args) if arg is var)))


def named_by(record: FuncRecord) -> Iterator[Source]:
    """The other Funcs and images that its schedule mentions."""
    levels = [record.schedule.compute, record.schedule.store, record.schedule.hoist]
    for schedule in (each for stage in record.stages for each in schedules_of(stage.schedule)):
        levels.append(schedule.compute_with.level if schedule.compute_with else None)
        yield from (prefetch.source for prefetch in schedule.prefetches)
    yield from (level.func for level in levels if level and level.func)


def undecided_funcs(program: Program, target: Target) -> set[Function]:
    funcs = call_wrappers(Lowering(program, target, Layouts())).program.funcs
    sources: dict[Source, list[Source]] = {func: sources_of(record) for func, record in funcs.items()}
    taken: set[Source] = {func for func, record in funcs.items() if is_scheduled(record) or record.is_extern}
    for func in [func for func in funcs if func in taken]:
        # To give loops to a Func between this one and the place where it is computed would move a use out of there.
        named = set(named_by(funcs[func]))
        taken |= named | _consumers(func, sources) & _producers(named, sources)
    # What has no place is computed inside its consumers' innermost loops, and vectors and threads do not nest there.
    nested: set[Source] = set()
    for func, record in funcs.items():
        if not nested.isdisjoint(sources[func]):
            taken.add(func)
        is_busy = _has_vectors_or_threads(record) or not nested.isdisjoint(sources[func])
        if is_busy and record.schedule.compute is None and func not in program.outputs:
            nested.add(func)
    inlined = _must_be_inlined(Program(program.outputs, funcs, program.parameters)) - set(program.outputs)
    return {func for func in funcs if func not in taken and func not in inlined}


def _is_inline(record: FuncRecord) -> bool:
    return len(record.stages) == 1 and record.schedule.compute is None and not record.is_extern


def _has_vectors_or_threads(record: FuncRecord) -> bool:
    loops = (loop for stage in record.stages for each in schedules_of(stage.schedule) for loop in each.loops)
    return any(loop.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED) for loop in loops)


def _consumers(func: Function, sources: dict[Source, list[Source]]) -> set[Source]:
    found: set[Source] = {func}
    for consumer, called in sources.items():
        if not found.isdisjoint(called):
            found.add(consumer)
    return found


def _producers(funcs: set[Source], sources: dict[Source, list[Source]]) -> set[Source]:
    found = set(funcs)
    for consumer, called in reversed(sources.items()):
        if consumer in found:
            found.update(called)
    return found


def _must_be_inlined(program: Program) -> set[Function]:
    """Storing these would change what happens.

    One that prints, checks or skips a store would do so at other points. One that computes coordinates, as `g` does in
    `f[g[x]]`, would hide from bounds inference how they follow from `x`.
    """
    pure = {func: record for func, record in program.funcs.items() if _is_inline(record)}
    effects: set[Source] = set()
    coordinates: set[Source] = set()

    def follows_vars(node: Expr, operands: list[bool]) -> bool:
        if isinstance(node, Variable):
            return not isinstance(node.owner, Parameter)
        if isinstance(node, Call):
            return node.source in coordinates
        return any(operands[1:] if is_op(node, Op.SELECT) else operands)

    memo: dict[Expr, bool] = {}
    for func, record in pure.items():
        values = record.stages[0].values
        for node in postorder(values):
            is_effect = isinstance(node, Effect) and not is_op(node.args[0], Op.CALL)  # that may be called anywhere
            if is_effect or is_op(node, Op.UNDEF) or (isinstance(node, Call) and node.source in effects):
                effects.add(func)
        if any(fold(value, follows_vars, memo) for value in values):
            coordinates.add(func)
    return {func for func in pure if func in effects} | _in_unclamped_indices(program, coordinates)


def _in_unclamped_indices(program: Program, coordinates: set[Source]) -> set[Function]:
    """Those of these Funcs whose values reach an index without a clamp on the way."""
    found: set[Function] = set()
    for func, record in reversed(list(program.funcs.items())):
        for stage in record.stages:
            pending = [*stage.args, *(arg for call in calls_in(stage.expressions()) for arg in call.args)]
            pending += stage.values if func in found else ()
            seen: set[Expr] = set()
            while pending:
                node = pending.pop()
                if node in seen or not node.reads_data or _is_clamp(node):
                    continue
                seen.add(node)
                if not isinstance(node, Call):
                    pending += node.args
                elif isinstance(node.source, Function) and node.source in coordinates:
                    found.add(node.source)
    return found


def _is_clamp(node: Expr) -> bool:
    """Of a float, whose range is the user's own. An integer's clamp may be wider than the input that it indexes."""
    is_pair = any(is_op(node, a) and is_op(node.args[0], b) for a, b in ((Op.MIN, Op.MAX), (Op.MAX, Op.MIN)))
    return is_pair and node.type.is_float and not (node.args[1].reads_data or node.args[0].args[1].reads_data)
