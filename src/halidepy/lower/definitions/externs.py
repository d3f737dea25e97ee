"""Give storage to each extern stage and to the Funcs that it reads.

    g(x) = input(x) + 1        ->      the same, with g.compute_root()
    f = extern(sort, g)                           and f.compute_root()

An extern stage is handed whole arrays, so neither can be inlined. A Func that already has a compute level keeps it.
"""

from __future__ import annotations

from dataclasses import replace

from halidepy.errors import HalideError
from halidepy.ir.function import Function
from halidepy.ir.program import sources_of
from halidepy.ir.schedule import ROOT, Loop, StageSchedule
from halidepy.lower.state import Lowering


def store_what_externs_touch(lowering: Lowering) -> Lowering:
    """Each must be a plain array in memory: not inlined, and not a circular buffer."""
    records = dict(lowering.program.funcs)
    for extern, definition in lowering.program.funcs.items():
        if not definition.is_extern:
            continue
        stage = definition.stages[0]
        if len(definition.stages) > 1 or stage.schedule != StageSchedule(tuple(map(Loop, definition.vars))):
            cause = f"{extern.name} is extern, so it has no loops to schedule, and can have no updates."
            raise HalideError(cause, "Use compute_at, or schedule a Func that copies it.", stage.site)
        for func in (extern, *(source for source in sources_of(definition) if isinstance(source, Function))):
            schedule = records[func].schedule
            if schedule.store not in (None, schedule.compute) or any(each.fold for each in schedule.storage):
                cause = f"The extern stage {extern.name} takes {func.name} as one array, so that cannot slide or fold."
                raise HalideError(cause, f"Store {func.name} where it is computed.", stage.site)
            if schedule.compute is None:
                records[func] = replace(records[func], schedule=replace(schedule, compute=ROOT))
    return lowering.with_funcs(records) if records != lowering.program.funcs else lowering
