"""Build the loops that the schedule describes, with each producer's inside its consumer's.

    g(x, y) = f(x, y) + f(x, y + 1)      ->      for y:
    f.compute_at(g, y)                             for two rows: for x: f(x, row) = ...
                                                   for x: g(x, y) = f(x, y) + f(x, y + 1)

`loop_nest.py` does that for a plain program. Each method here takes over from one of its methods, for one directive.
"""

from __future__ import annotations

from halidepy.ir import stmt as s
from halidepy.ir.function import Function
from halidepy.lower.nest.compute_with import Groups
from halidepy.lower.nest.externs import extern_nest
from halidepy.lower.nest.fused_lanes import check_fused_loops
from halidepy.lower.nest.loop_nest import Cursor, Funcs, Nest, NestBuilder
from halidepy.lower.nest.shared_loops import SharedLoops
from halidepy.lower.nest.specialize import specialize
from halidepy.lower.state import Lowering


def build_loops(lowering: Lowering) -> Lowering:
    groups = Groups(lowering.program)
    lowering = groups.in_order(lowering)
    return lowering.with_body(_Builder(lowering, groups).pipeline())


class _Builder(NestBuilder):
    def __init__(self, lowering: Lowering, groups: Groups) -> None:
        super().__init__(lowering)
        self.groups = groups

    def produce(self, func: Function, ready: Funcs) -> Nest:
        if self.groups.shares_loops(func):
            return SharedLoops(self, self.groups).produce(func, ready)
        return super().produce(func, ready)

    def stage(self, func: Function, index: int, ready: Funcs) -> Nest:
        schedule = self.funcs[func].stages[index].schedule
        if self.funcs[func].is_extern:
            return extern_nest(self.lowering, func)
        if schedule.specializations or schedule.failure is not None:
            return specialize(self.lowering, [(func, index)], lambda cursors: self.all_loops(cursors[0], ready))
        return super().stage(func, index, ready)

    def all_loops(self, cursor: Cursor, ready: Funcs) -> Nest:
        return super().all_loops(cursor, ready).after(*check_fused_loops(cursor.stage))

    def store(self, cursor: Cursor) -> Nest:
        nest = super().store(cursor)
        if not cursor.stage.schedule.atomic:
            return nest
        is_threaded = any(loop.is_reduction and loop.kind.is_threaded for loop, _ in cursor.stage.loops)
        return nest._replace(block=(s.Atomic(nest.block, is_threaded),))
