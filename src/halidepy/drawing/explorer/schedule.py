"""A program's schedule, written out as directives.

    out.tile(x, y, x, y, xi, yi, 256, 32).vectorize(xi, 16).parallel(y)
    across.compute_at(out, x).vectorize(x, 16)
    # Inlined: repeat_edge

The compiler keeps what the directives did, and not the directives themselves. So these have the same effect as the
user's, but may be spelt in another way.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from enum import Enum

from halidepy.drawing.labels import printable
from halidepy.ir.expr import Expr, Variable
from halidepy.ir.function import Definition, FuncRecord, Function, Parameter
from halidepy.ir.printer import format_expr
from halidepy.ir.program import Program
from halidepy.ir.schedule import (
    Bound,
    Fuse,
    Level,
    LoopAlignStrategy,
    LoopKind,
    MemoryType,
    Partition,
    Reshape,
    Split,
    StageSchedule,
    TailStrategy,
)

_LONGEST_LINE = 100
_DIRECTIVES = {
    LoopKind.SERIAL: "serial",
    LoopKind.PARALLEL: "parallel",
    LoopKind.VECTORIZED: "vectorize",
    LoopKind.UNROLLED: "unroll",
    LoopKind.GPU_BLOCK: "gpu_blocks",
    LoopKind.GPU_THREAD: "gpu_threads",
}


def format_directives(program: Program) -> str:
    """Consumers come first, since a producer's directives name their loops."""
    lines: list[str] = []
    inlined = []
    for func, record in reversed(list(program.funcs.items())):
        own = list(_of_func(func, record))
        lines += own
        if not own and func in program.outputs:
            lines.append(f"# {func.name} has no directives, so it has one serial loop for each dimension.")
        elif record.schedule.compute is None and func not in program.outputs and not record.is_extern:
            inlined.append(func.name)
    if inlined:
        names = printable(", ".join(reversed(inlined)))
        lines += textwrap.wrap(names, _LONGEST_LINE, initial_indent="# Inlined: ", subsequent_indent="#   ")
    for sources in program.funcs, program.parameters:
        for source, each in sources.items():
            for caller, wrapper in each.wrappers:
                who = caller.name if caller else "Every other Func"
                lines.append(f"# {who} calls {wrapper.name} in place of {source.name}.")
    return "".join(printable(line) + "\n" for line in lines)


def _of_func(func: Function, record: FuncRecord) -> Iterator[str]:
    for number, stage in enumerate(record.stages):
        subject = f"{func.name}.update({number - 1})" if number else func.name
        yield from _of_stage(subject, stage, record, stage.schedule, [] if number else list(_placement(record)))


def _of_stage(
    subject: str, stage: Definition, record: FuncRecord, schedule: StageSchedule, calls: list[str]
) -> Iterator[str]:
    # A specialization starts as a copy of its stage's schedule. Each is written in full, so it must come first.
    for case in schedule.specializations:
        special = subject + _call("specialize", case.condition)
        yield from list(_of_stage(special, stage, record, case.schedule, [])) or [special]
    if schedule.failure is not None:
        yield subject + _call("specialize_fail", repr(schedule.failure))
    pure = [var for var, arg in zip(record.vars, stage.args) if arg is var]
    line = subject
    for call in [*calls, *_Loops([*dict(stage.domain), *pure], schedule).directives()]:
        if line != subject and len(line + call) > _LONGEST_LINE:
            yield line
            line = subject
        line += call
    if line != subject:
        yield line


def _placement(record: FuncRecord) -> Iterator[str]:
    """The directives that say where a Func is computed and how it is stored."""
    schedule = record.schedule
    levels = [
        (schedule.hoist, "hoist_storage", "hoist_storage_root"),
        (schedule.store, "store_at", "store_root"),
        (schedule.compute, "compute_at", "compute_root"),
    ]
    for level, at, at_root in levels:
        if level:
            yield _call(at, level.func, level.var) if level.func else _call(at_root)
    for bound in schedule.bounds:
        yield _bound(record.vars[bound.dimension], bound)
    order = [record.vars[each.dimension] for each in schedule.storage]
    if order != list(record.vars):
        yield _call("reorder_storage", *order)
    for var, each in zip(order, schedule.storage):
        sizes = {"align_storage": each.alignment, "bound_storage": each.extent, "fold_storage": each.fold}
        yield from (_call(name, var, size) for name, size in sizes.items() if size is not None)
    if schedule.memory_type is not MemoryType.Auto:
        yield _call("store_in", schedule.memory_type)
    if schedule.ring_buffer is not None:
        yield _call("ring_buffer", schedule.ring_buffer)
    switches = {
        "memoize": schedule.memoized,
        "async_": schedule.is_async,
        "trace_loads": schedule.trace_loads,
        "trace_stores": schedule.trace_stores,
        "trace_realizations": schedule.trace_realizations,
    }
    yield from (_call(name) for name, is_on in switches.items() if is_on)


def _bound(var: Variable, bound: Bound) -> str:
    if bound.modulus is not None:
        return _call("align_extent" if bound.remainder is None else "align_bounds", var, bound.modulus, bound.remainder)
    return _call("bound_extent" if bound.min is None else "bound", var, bound.min, bound.extent)


class _Loops:
    """Follows a stage's loops through the directives as it writes them, to see which are still to be written."""

    def __init__(self, order: list[Variable], schedule: StageSchedule) -> None:
        self.order, self.schedule = order, schedule
        self.wanted = {loop.var: loop.kind for loop in schedule.loops}
        self.kinds = dict.fromkeys(order, LoopKind.SERIAL)
        self.unnamed: set[Variable] = set()
        """The inner halves that directives such as `vectorize(x, 8)` make."""

    def directives(self) -> Iterator[str]:
        schedule = self.schedule
        if schedule.atomic:
            yield _call("atomic")
        if schedule.allow_races:
            yield _call("allow_race_conditions")
        pending = list(schedule.reshapes)
        while pending:
            if tile := self.tile(pending[:2]):
                yield tile
                del pending[:2]
            else:
                yield self.reshape(pending.pop(0))
        order = [var for var in self.order if var in self.wanted]
        if order != list(self.wanted):
            in_place = {var for var, now in zip(self.wanted, order) if var is now}
            yield _call("reorder", *(var for var in self.wanted if var not in self.unnamed & in_place))
        for loop in schedule.loops:
            if loop.kind is not self.kinds.get(loop.var, LoopKind.SERIAL):
                yield _call(_DIRECTIVES[loop.kind], loop.var)
        for policy, name in (Partition.Never, "never_partition"), (Partition.Always, "always_partition"):
            if marked := [loop.var for loop in schedule.loops if loop.partition is policy]:
                yield _call(f"{name}_all") if len(marked) == len(schedule.loops) else _call(name, *marked)
        for each in schedule.prefetches:
            yield _call("prefetch", each.source, each.at, each.ahead, each.offset)
        if fusion := schedule.compute_with:
            alignments = ", ".join(f"({var.name}, {_spell(strategy)})" for var, strategy in fusion.alignments)
            alignment = f"[{alignments}]" if alignments else fusion.default_alignment
            yield _call("compute_with", _stage_of(fusion.level), fusion.level.var, alignment)

    def tile(self, pair: Sequence[Reshape]) -> str | None:
        """Two splits on one line of the user's program, unless their loops are in another order than a tile's."""
        match pair:
            case [Split() as x, Split() as y] if (x.site, x.tail) == (y.site, y.tail):
                loops = [x.inner, y.inner, x.outer, y.outer]
                are_apart = y.old not in (x.inner, x.outer) and not _is_unnamed(x) and not _is_unnamed(y)
                remaining = [var for var in loops if var in self.wanted]
                if not are_apart or remaining != [var for var in self.wanted if var in loops]:
                    return None
                for split in x, y:
                    self.replace([split.old], [split.inner, split.outer])
                tiled = iter(loops)
                self.order = [next(tiled) if var in loops else var for var in self.order]
                outers = [] if (x.outer, y.outer) == (x.old, y.old) else [x.outer, y.outer]
                return _call("tile", x.old, y.old, *outers, x.inner, y.inner, x.factor, y.factor, x.tail)
        return None

    def reshape(self, reshape: Reshape) -> str:
        if isinstance(reshape, Fuse):
            self.replace([reshape.inner, reshape.outer], [reshape.fused])
            return _call("fuse", reshape.inner, reshape.outer, reshape.fused)
        if not isinstance(reshape, Split):
            self.replace([reshape.old], [reshape.new])
            return _call("rename", reshape.old, reshape.new)
        self.replace([reshape.old], [reshape.inner, reshape.outer])
        if _is_unnamed(reshape) and reshape.inner in self.wanted:
            is_parallel = self.wanted[reshape.inner] not in (LoopKind.VECTORIZED, LoopKind.UNROLLED)
            kind = LoopKind.PARALLEL if is_parallel else self.wanted[reshape.inner]
            self.kinds[reshape.outer if is_parallel else reshape.inner] = kind
            self.unnamed.add(reshape.inner)
            return _call(_DIRECTIVES[kind], reshape.old, reshape.factor, reshape.tail)
        return _call("split", reshape.old, reshape.outer, reshape.inner, reshape.factor, reshape.tail)

    def replace(self, old: Sequence[Variable], new: Sequence[Variable]) -> None:
        """The new loops take the place and the kind of the first old one."""
        self.kinds |= dict.fromkeys(new, self.kinds.get(old[0], LoopKind.SERIAL))
        kept = [var for var in self.order if var not in old[1:]]
        self.order = [each for var in kept for each in (new if var is old[0] else [var])]


def _is_unnamed(split: Split) -> bool:
    """Whether the user gave the inner half no name, so that it has the one that `vectorize(x, 8)` makes up."""
    return split.outer is split.old and bool(re.fullmatch(rf"{re.escape(split.old.name)}\.i\d*", split.inner.name))


def _stage_of(level: Level) -> str:
    return _spell(level.func) + (f".update({level.stage - 1})" if level.stage else "")


def _call(directive: str, *args: object) -> str:
    """Arguments that have their default values are left out."""
    given = (arg for arg in args if arg not in (None, TailStrategy.Auto, LoopAlignStrategy.Auto))
    return f".{directive}({', '.join(map(_spell, given))})"


def _spell(value: object) -> str:
    match value:
        case Function() | Parameter():
            return value.name
        case Expr():
            return format_expr(value)
        case Enum():
            return f"hl.{type(value).__name__}.{value.name}"
    return str(value)
