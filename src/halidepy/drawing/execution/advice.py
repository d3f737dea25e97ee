"""Turning findings into rows, with notes on what did not happen and why."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile

from halidepy.auto.scheduler.machine import MOST_CHANNELS
from halidepy.drawing.execution.demand import size_of
from halidepy.drawing.execution.explanation import Explanation, Row
from halidepy.drawing.execution.findings import Findings
from halidepy.drawing.execution.observed import Observed
from halidepy.drawing.execution.windows import Prospect
from halidepy.drawing.labels import listed
from halidepy.errors import counted
from halidepy.ir import stmt as s
from halidepy.ir.expr import Apply, Call, Expr
from halidepy.ir.function import Definition, FuncRecord, Function
from halidepy.ir.ops import Op
from halidepy.ir.program import schedules_of
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import postorder
from halidepy.lower.storage.sliding import loop_name
from halidepy.runtime.host import threads

_WASTEFUL = 1.5
"""Less recomputation than this is the ordinary price of tiles."""
_FREE = (Op.CAST, Op.REINTERPRET, Op.LIKELY)
_WORTH_VECTORIZING, _WORTH_THREADS = 64, 1 << 20
_FEWEST_STORES_IN_A_LAUNCH = 4096


def explain(observed: Observed) -> Explanation:
    found = Findings(observed)
    return Explanation(tuple(_row(found, func) for func in found.records))


def _row(found: Findings, func: Function) -> Row:
    is_inlined = func in found.copies
    topics = (_on_updates, _on_windows, _on_recomputing, _on_vectors, _on_one_thread, _on_threads, _on_timing)
    notes = _on_inlining(found, func) if is_inlined else (note for topic in topics for note in topic(found, func))
    return Row(
        name=func.name,
        region=found.regions[func],
        bytes=found.bytes(func),
        computed=found.computed(func),
        needed=found.needed(func),
        updates=found.updates(func),
        vector_width=found.vector_width(func),
        tasks=found.tasks(func),
        share=found.shares.get(func, 0.0),
        is_inlined=is_inlined,
        notes=tuple(dict.fromkeys([*notes, *_on_idle_directives(found.records[func])])),
    )


def _ratio(found: Findings, func: Function) -> float:
    return found.computed(func) / found.needed(func) if found.needed(func) else 0


def _on_inlining(found: Findings, func: Function) -> Iterator[str]:
    if _ratio(found, func) >= _WASTEFUL and any(map(_does_arithmetic, found.records[func].stages[0].values)):
        hosts = listed(dict.fromkeys(host.name for host, _ in found.stages(func)))
        yield (
            f"Inlined into {hosts}, so each point is computed {_ratio(found, func):,.1f} times. "
            "If that costs more than storing it, use compute_at or compute_root."
        )


def _does_arithmetic(value: Expr) -> bool:
    """A cast or a boundary condition costs no more than the load that would replace it. An index into a table does."""
    calls = {node for node in postorder([value]) if isinstance(node, Call) and not any(a.reads_data for a in node.args)}
    return any(isinstance(node, Apply) and node.op not in _FREE for node in postorder([value], calls))


def _on_updates(found: Findings, func: Function) -> Iterator[str]:
    if updates := found.updates(func):
        yield f"Besides its pure definition, its updates are evaluated {updates:,} times."


def _on_windows(found: Findings, func: Function) -> Iterator[str]:
    decided, ratio = found.windows.decisions[func], _ratio(found, func)
    names = [var.name for var in found.records[func].vars]
    for loop, dimension in decided.slides.items():
        yield f"Its window slides along {names[dimension]} in the loop {loop}."
    if decided.warm_up_steps:
        yield f"That loop starts {counted(decided.warm_up_steps, 'iteration')} early, to fill a chain of windows."
    for loop, obstacle in decided.obstacles.items():
        if loop not in decided.slides and (ratio >= _WASTEFUL or not decided.slides):
            yield f"No sliding window in the loop {loop}, because {obstacle}."
    for dimension, fold in decided.folds.items():
        yield f"Its storage is folded to {found.demand.evaluate(fold)} along {names[dimension]}."
    if not decided.folds and decided.why_unfolded:
        yield f"Its storage is not folded, because {decided.why_unfolded}."
    elif not decided.folds and decided.obstacles:
        yield "Its storage is not folded, because its window does not slide."


def _on_recomputing(found: Findings, func: Function) -> Iterator[str]:
    ratio, schedule = _ratio(found, func), found.records[func].schedule
    prospects, decided = found.windows.prospects[func], found.windows.decisions[func]
    if ratio < _WASTEFUL:
        return
    waste = f"Each point is computed {ratio:,.1f} times"
    if schedule.compute is None and func not in found.observed.program.outputs:
        yield f"{waste}: having updates and no place, it is computed for each use. Use compute_at or compute_root."
    elif prospects:
        yield f"{waste}. {_why_not_reused(found, func, prospects)}"
    elif decided.obstacles:
        yield f"{waste}."
    else:
        yield f"{waste}, because its splits overlap or overshoot at this size. Use smaller factors, or GuardWithIf."


def _why_not_reused(found: Findings, func: Function, prospects: Sequence[Prospect]) -> str:
    """The prospects are the loops around its storage, from the inside out."""
    if invariant := list(takewhile(lambda each: each.is_invariant, prospects)):
        return f"Every iteration of {loop_name(invariant[-1].loop)} computes the same region: compute it further out."
    reachable = takewhile(lambda each: not each.is_concurrent, prospects)
    best = next((each for each in reachable if isinstance(each.verdict, int)), prospects[0])
    start = f"No sliding window in the loop {loop_name(best.loop)}, because"
    if best.is_concurrent:
        return (
            f"{start} its iterations run at the same time. "
            "Split it, store at the outer part, and compute at a serial inner part."
        )
    if isinstance(best.verdict, str):
        return f"{start} it is stored inside that loop. Even stored outside it would not slide, as {best.verdict}."
    return (
        f"{start} it is stored inside that loop. Stored outside, with store_at or store_root, "
        f"it would slide along {found.records[func].vars[best.verdict].name}."
    )


def _on_vectors(found: Findings, func: Function) -> Iterator[str]:
    record, vectors = found.records[func], found.vectors
    if record.is_extern:
        return
    busy = [index for _, index in found.stages(func) if found.tally.stores[func, index] >= _WORTH_VECTORIZING]
    busy = [i for i in busy if all(each.loop.kind is LoopKind.PARALLEL for each in found.tally.loops[func, i])]
    asked = {
        index
        for index, stage in enumerate(record.stages)
        if any(loop.kind is LoopKind.VECTORIZED for each in schedules_of(stage.schedule) for loop in each.loops)
    }
    if func in vectors.lane_by_lane:
        yield "A vectorized loop runs one lane at a time, because its lanes may update the same point."
    is_scalar = not asked and found.vector_width(func) == 1
    for index in busy:
        if is_scalar and not _only_reduces(record.stages[index]):
            yield f"Not vectorized, because its schedule does not ask for that.{_example(found, func)}"
        elif is_scalar or (0 in asked and index not in asked):
            yield _left_out(func, record, index, "vectorized")
    for access, reason in vectors.scattered.items():
        if access.func is func:
            what = "scatters its stores" if access.is_store else f"gathers from {access.source.name}"
            yield f"Its vector loop {what} one lane at a time, because {reason}."


def _example(found: Findings, func: Function) -> str:
    record, region = found.records[func], found.regions[func]
    if len(record.stages) > 1 or not region:
        return ""
    lanes = found.observed.target._vector_bytes() // max(type_.bytes for type_ in record.types)
    order = [(record.vars[each.dimension].name, region[each.dimension]) for each in record.schedule.storage]
    channels = ""
    if len(order) > 1 and size_of([order[0][1]]) <= MOST_CHANNELS:
        name, (first, last) = order.pop(0)
        channels = f"bound({name}, {first}, {last - first + 1}).unroll({name})."
    name, span = order[0]
    return f" Try {channels}vectorize({name}, {lanes})." if size_of([span]) >= lanes else ""


def _on_one_thread(found: Findings, func: Function) -> Iterator[str]:
    """Said only of a Func at the root, since the place for a parallel loop is as far out as can be."""
    record, region = found.records[func], found.regions[func]
    level = record.schedule.compute
    is_at_root = func in found.observed.program.outputs or (level is not None and level.func is None)
    has_threads = any(found.tally.loops[stage] for stage in found.stages(func))
    if is_at_root and region and not has_threads and not record.is_extern and found.computed(func) >= _WORTH_THREADS:
        sides = {var: size_of([span]) for var, span in zip(record.vars, region)}
        long = [loop.var for loop in record.stages[0].schedule.loops if sides.get(loop.var, 0) > MOST_CHANNELS]
        example = f" Try parallel({long[-1].name})." if len(long) > 1 and len(record.stages) == 1 else ""
        yield f"It runs on one thread, because none of its loops is parallel.{example}"


def _on_threads(found: Findings, func: Function) -> Iterator[str]:
    for stage in found.stages(func):
        shared, stores = found.shared_loop(stage), found.tally.stores[stage]
        if shared is None:
            if stage[1] and (func, 0) in found.tally.loops and found.shared_loop((func, 0)):
                yield _left_out(func, found.records[func], stage[1], "parallel")
            continue
        loops = found.parallel_loops(stage)
        for inner in loops[loops.index(shared) + 1 :]:
            if _owns(func, inner.loop):
                yield (
                    f"The parallel loop {loop_name(inner.loop)} runs serially, because it is inside "
                    f"{loop_name(shared.loop)}, which is parallel too."
                )
        if not _owns(func, shared.loop):
            continue
        name, count = loop_name(shared.loop), threads.pool().size
        if shared.extent < max(count, 2):
            tasks = "one task" if shared.extent == 1 else f"{shared.extent} tasks for {count} threads"
            yield f"The parallel loop {name} has only {tasks}. Split by less, or fuse it with another loop."
        elif shared.starts > 1 and stores < shared.starts * _FEWEST_STORES_IN_A_LAUNCH:
            yield (
                f"The parallel loop {name} is started {shared.starts:,} times, for only {stores // shared.starts:,} "
                "points each time. Make a loop further out parallel instead."
            )


def _only_reduces(stage: Definition) -> bool:
    return bool(stage.domain) and all(loop.is_reduction for loop in stage.schedule.loops)


def _left_out(func: Function, record: FuncRecord, stage: int, kind: str) -> str:
    start = f"Update {stage - 1} is not {kind}, because"
    if _only_reduces(record.stages[stage]):
        return f"{start} its only loops are over an RDom, which runs in order. If any order will do, use rfactor."
    return f"{start} it has a schedule of its own. Give the directive to {func.name}.update({stage - 1}) too."


def _owns(func: Function, loop: s.For) -> bool:
    return not isinstance(loop.var.owner, s.StageLoop) or loop.var.owner.func is func


def _on_idle_directives(record: FuncRecord) -> Iterator[str]:
    if record.schedule.is_async:
        yield "async_ changes nothing: it and its consumer take turns. To use more threads, use parallel."
    if record.schedule.ring_buffer:
        yield "ring_buffer changes nothing: it never runs ahead of its consumer, so one copy of its storage serves."
    if record.schedule.hoist:
        yield "hoist_storage changes nothing: its memory is already kept between iterations and calls."


def _on_timing(found: Findings, func: Function) -> Iterator[str]:
    if partners := found.partners.get(func):
        names = listed(each.name for each in partners)
        yield f"It shares its loops with {names}, so their time is divided in proportion to their points."
    if found.records[func].schedule.memoized:
        yield "It is memoized. These figures are for a run that has to compute it."
