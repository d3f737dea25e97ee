"""An extern stage has no loops. It is handed whole arrays: its own region, and the regions that it reads.

f(x) = extern(sort, window(g(x - 1), g(x + 1)))    ->    f[f.x.min : f.x.max] = sort(g[f.x.min - 1 : f.x.max + 1])
"""

from __future__ import annotations

from dataclasses import replace

from halidepy.errors import HalideError
from halidepy.ir import stmt as s
from halidepy.ir.build import is_op
from halidepy.ir.expr import Call
from halidepy.ir.foreign import Symbol, extern_call
from halidepy.ir.function import Function
from halidepy.ir.message import ErrorCode, Message
from halidepy.ir.ops import Op
from halidepy.ir.program import sources_of
from halidepy.ir.schedule import ROOT, Loop, StageSchedule
from halidepy.ir.traverse import substitute
from halidepy.lower.bounds.regions import Footprints, Region
from halidepy.lower.state import Lowering, stage_box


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


def extern_statement(lowering: Lowering, func: Function) -> s.Extern:
    record, footprints = lowering.program.funcs[func], Footprints(lowering)
    box = stage_box(func, record)
    reads, _ = footprints.of(footprints.whole_stage(func, 0, Region(box)))
    first_point = {var: span.min for var, span in zip(record.vars, box)}
    routine, arguments = extern_call(record)
    is_in_c = isinstance(routine, Symbol)
    parts = [s.Window((), (routine.variable,))] if is_in_c else []
    for argument in arguments:
        if is_op(argument, Op.WINDOW) and isinstance(call := argument.args[0], Call):
            parts.append(_window(call, reads[call.source].box, is_in_c))
        else:
            parts.append(s.Window((), (substitute(argument, first_point),)))
    outputs = (Call(type_, func, record.vars, element) for element, type_ in enumerate(record.types))
    return s.Extern(func, tuple(parts), tuple(_window(call, box, is_in_c) for call in outputs), is_in_c)


def _window(call: Call, box: s.Box, has_mins: bool) -> s.Window:
    first = tuple(span.min for span in box)
    corners = [first, *((*first[:d], span.max, *first[d + 1 :]) for d, span in enumerate(box))]
    return s.Window(tuple(span.extent for span in box), tuple(map(call.with_args, corners)), first * has_mins)


def stage_failed(stmt: s.Extern) -> Message:
    """For a stage in C. Its value is the status."""
    return Message("fault", "The extern stage {name} returned {0}.", subject=stmt.func)


def stage_asks_too_much(stmt: s.Extern, number: int, dimension: int) -> Message:
    """Its values are the ends of what a stage in C has asked for, and then of what it is given."""
    cause = (
        f"The extern stage {{name}} asks for {{0}} to {{1}} in dimension {dimension} of its input number {number}, "
        "but is given {2} to {3}."
    )
    remedy = "List the furthest points that it needs in define_extern's reads, or pass a larger image."
    return Message("fault", cause, remedy, stmt.func, code=ErrorCode.ACCESS_OUT_OF_BOUNDS)
