"""For the target feature Profile: say what each thread is working on, and how much memory each Func takes.

                                   tell Python to start sampling
    produce g:                     mark g
      for y in ...:                for y in ...:
        allocate f[n]        ->      allocate f[n]; bytes[f] = max(bytes[f], 4*n)
        produce f: ...               mark f; ...; mark g
        g[...] = ...                 g[...] = ...
                                   tell Python each Func's mark and bytes

A mark stores a number that stands for the Func, and `runtime/host/profiler.py` samples those from another thread. So
even a Func that is computed one vector at a time is hardly slowed. Reading a clock there would take longer than the
work.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from halidepy.ir import stmt as s
from halidepy.ir.build import as_int, cast, integer, maximum
from halidepy.ir.expr import TRUE, ZERO, Const, Effect, Expr, Load
from halidepy.ir.function import Function
from halidepy.ir.message import Message
from halidepy.ir.schedule import LoopKind, MemoryType
from halidepy.ir.types import I64
from halidepy.lower.state import Lowering
from halidepy.target import Target, TargetFeature

IDLE = 0
START, ROW, END = "start", "row", "end"
"""The texts of the messages."""

Group = tuple[Function, ...]
"""The Funcs that share a mark: one alone, those that `compute_with` ties together, or those in one kernel."""


def is_profiled(target: Target) -> bool:
    return target.features_any_of([TargetFeature.Profile, TargetFeature.ProfileByTimer])


def profile(lowering: Lowering) -> Lowering:
    if not is_profiled(lowering.target):
        return lowering
    marker, output = Marker(), lowering.program.outputs[0]
    body = marker.pipeline(lowering)
    slots = {func: integer(slot) for slot, func in enumerate(lowering.program.funcs)}
    largest, known = s.Memory("bytes", I64, output), dict.fromkeys(slots, 0)

    def with_its_size(stmt: s.Stmt) -> Iterator[s.Stmt]:
        yield stmt
        if isinstance(stmt, s.Allocate) and isinstance(func := stmt.memory.source, Function):
            point_bytes = sum(type_.bytes for type_ in lowering.program.funcs[func].types)
            if size := as_int(stmt.size):
                known[func] = max(known[func], size * point_bytes)
            else:
                most = maximum(Load(largest, slots[func]), cast(I64, stmt.size) * point_bytes)
                yield s.Atomic((s.Store(largest, slots[func], most),), across_threads=True)

    body = s.outside_kernels(body, lambda block: s.map_statements(block, with_its_size))
    failure = Message("fault", "There is no memory for the profile of {name}.", "Leave Profile out.", output)
    start = [s.Allocate(largest, integer(len(slots)), MemoryType.Stack, failure), _tell(START, output)]
    start += (s.Store(largest, slot, Const(I64, known[func])) for func, slot in slots.items())
    rows = [
        _tell(ROW, func, Const(I64, number), Load(largest, slots[func]))
        for func in slots
        for group, number in marker.numbers.items()
        if func in group
    ]
    return lowering.with_body((*start, *body, *rows, _tell(END, output), s.Free(largest)))


def _tell(text: str, func: Function, *values: Expr) -> s.Stmt:
    return s.Evaluate(Effect(Message("profile", text, subject=func), (ZERO, TRUE, *values)))


class Marker:
    def __init__(self) -> None:
        self.numbers: dict[Group, int] = {}

    def pipeline(self, lowering: Lowering) -> s.Block:
        outside = lowering.program.outputs[:1]  # the checks of the arguments count towards the output
        return self.mark(outside), *self.marked(lowering.body, outside), s.Mark(IDLE)

    def mark(self, group: Group) -> s.Stmt:
        return s.Mark(self.numbers.setdefault(group, len(self.numbers) + 1))

    def marked(self, block: s.Block, current: Group) -> Iterator[s.Stmt]:
        for stmt in block:
            if isinstance(stmt, s.Produce):
                body = (self.mark(stmt.funcs), *self.marked(stmt.body, stmt.funcs), self.mark(current))
                yield replace(stmt, body=body)
            elif isinstance(stmt, s.For) and stmt.kind is LoopKind.PARALLEL:
                task = (self.mark(current), *self.marked(stmt.body, current), s.Mark(IDLE))
                yield from (replace(stmt, body=task), self.mark(current))
            elif isinstance(stmt, s.Kernel):
                inside = (func for each in s.walk(stmt.body) if isinstance(each, s.Produce) for func in each.funcs)
                yield from (self.mark(tuple(dict.fromkeys([*current, *inside]))), stmt, self.mark(current))
            elif isinstance(stmt, s.If | s.For | s.Cached):
                yield stmt.map(s.unchanged, lambda inner: tuple(self.marked(inner, current)))
            else:
                yield stmt
