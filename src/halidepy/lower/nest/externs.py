"""An extern stage has no loops. It is handed whole arrays: its own region, and the regions that it reads.

f(x) = extern(sort, window(g(x - 1), g(x + 1)))    ->    f[f.x.min : f.x.max] = sort(g[f.x.min - 1 : f.x.max + 1])
"""

from __future__ import annotations

from halidepy.ir import stmt as s
from halidepy.ir.build import is_op
from halidepy.ir.expr import Call
from halidepy.ir.foreign import Symbol, extern_call
from halidepy.ir.function import Function
from halidepy.ir.message import ErrorCode, Message
from halidepy.ir.ops import Op
from halidepy.ir.traverse import calls_in, substitute
from halidepy.lower.bounds.regions import Footprints, Region
from halidepy.lower.nest.loop_nest import Nest
from halidepy.lower.nest.splits import ScheduledStage
from halidepy.lower.state import Lowering, stage_box


def extern_nest(lowering: Lowering, func: Function) -> Nest:
    stage = ScheduledStage(lowering, func, 0, lowering.program.funcs[func].stages[0].schedule)
    note, call = s.Iteration((stage.space(fixed=()),), is_whole_stage=True), _extern_statement(lowering, func)
    return Nest((note, call), frozenset(each.source for each in calls_in(call.expressions())))


def _extern_statement(lowering: Lowering, func: Function) -> s.Extern:
    record, footprints = lowering.program.funcs[func], Footprints(lowering)
    box = stage_box(func, record)
    reads, _ = footprints.of(footprints.whole_stage(func, 0, Region(box)))
    first_point = {var: span.min for var, span in zip(record.vars, box)}
    routine, arguments = extern_call(record)
    is_in_c = isinstance(routine, Symbol)
    parts = [s.ArrayView((), (routine.variable,))] if is_in_c else []
    for argument in arguments:
        if is_op(argument, Op.WINDOW) and isinstance(call := argument.args[0], Call):
            parts.append(_view(call, reads[call.source].box, is_in_c))
        else:
            parts.append(s.ArrayView((), (substitute(argument, first_point),)))
    outputs = (Call(type_, func, record.vars, element) for element, type_ in enumerate(record.types))
    return s.Extern(func, tuple(parts), tuple(_view(call, box, is_in_c) for call in outputs), is_in_c)


def _view(call: Call, box: s.Box, has_mins: bool) -> s.ArrayView:
    first = tuple(span.min for span in box)
    corners = [first, *((*first[:d], span.max, *first[d + 1 :]) for d, span in enumerate(box))]
    return s.ArrayView(tuple(span.extent for span in box), tuple(map(call.with_args, corners)), first * has_mins)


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
