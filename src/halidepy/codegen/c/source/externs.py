"""Calling an extern stage from C: a bounds query, and then the work. `codegen/llvm/c_externs.py` has the convention."""

from __future__ import annotations

from typing import TYPE_CHECKING

from halidepy.codegen.c.names import c_type, in_comment
from halidepy.codegen.c.source.helpers import grouped
from halidepy.codegen.c.source.metadata import type_code
from halidepy.ir import stmt as s
from halidepy.ir.expr import Expr, Load, Variable
from halidepy.ir.foreign import Symbol
from halidepy.ir.types import F16, I32, I64
from halidepy.lower.nest.externs import stage_asks_too_much, stage_failed

if TYPE_CHECKING:
    from halidepy.codegen.c.source.statements import Statements


def call_stage(w: Statements, stmt: s.Extern) -> None:
    address, *inputs = stmt.arguments
    variable, views = address.corners[0], [*inputs, *stmt.outputs]
    assert isinstance(variable, Variable) and isinstance(variable.owner, Symbol)
    symbol = variable.owner
    firsts = [view.corners[0] for view in views]
    types = ("halide_buffer_t *" if isinstance(first, Load) else c_type(first.type) for first in firsts)
    w.externs[symbol.name] = f"int {symbol.name}({', '.join(types)});"

    def call(has_memory: bool) -> list[str]:
        arguments = [
            f"&{_describe(w, view, first, has_memory)}" if isinstance(first, Load) else _by_value(w, first)
            for view, first in zip(views, firsts)
        ]
        status = w.define(I32, "status", f"{symbol.name}({', '.join(arguments)})")
        with w.braces(f"if ({status} != 0)"):
            w.tell(stage_failed(stmt), [(I32, status)])
        return arguments

    if any(view.extents for view in inputs):
        with w.braces(f"/* ask {in_comment(symbol.name)} what it needs */"):
            for number, (view, argument) in enumerate(zip(inputs, call(has_memory=False)), 1):
                _check_covered(w, stmt, number, view, argument.removeprefix("&"))
    with w.braces(f"/* call {in_comment(symbol.name)} */"):
        call(has_memory=True)
    w.loaded.clear()


def _by_value(w: Statements, scalar: Expr) -> str:
    return f"(_Float16){grouped(w(scalar))}" if scalar.type is F16 else w.c.stored(w.narrowed(scalar), scalar.type)


def _describe(w: Statements, view: s.ArrayView, first: Load, has_memory: bool) -> str:
    """Declare a `halide_buffer_t`. Its strides are measured between the window's corners."""
    rank, dense = len(view.extents), "1"
    buffer = w.declare("halide_buffer_t", f"{first.memory.name}_view", "")
    dim = w.declare("halide_dimension_t", f"{first.memory.name}_dim", f"[{max(rank, 1)}]")
    w.line(f"hl_clear(&{buffer}, {dim}, {rank});")
    w.line(f"hl_set_type(&{buffer}, {type_code(first.type)}, {first.type.bits});")
    if has_memory:
        w.line(f"{buffer}.host = (uint8_t *)&{w.element(first)};")
    for dimension, (low, length, last) in enumerate(zip(view.mins, view.extents, view.corners[1:])):
        extent = w.define(I64, "extent", w.offset(length))
        distance = f"{grouped(w.offset(last.args[0]))} - {grouped(w.offset(first.index))}"
        stride = w.define(I64, "stride", f"{extent} > 1 ? ({distance}) / ({extent} - 1) : {dense}")
        w.line(f"hl_set_shape(&{dim}[{dimension}], {w.offset(low)}, {extent}, {stride});")
        dense = f"{stride} * {extent}"
    return buffer


def _check_covered(w: Statements, stmt: s.Extern, number: int, view: s.ArrayView, buffer: str) -> None:
    for dimension, (first, extent) in enumerate(zip(view.mins, view.extents)):
        low = w.define(I64, "asked_min", f"{buffer}.dim[{dimension}].min")
        high = w.define(I64, "asked_max", f"{low} + {buffer}.dim[{dimension}].extent - 1")
        given = grouped(w.offset(first)), grouped(w.offset(first + extent - 1))
        with w.braces(f"if ({low} < {given[0]} || {high} > {given[1]})"):
            fault = stage_asks_too_much(stmt, number, dimension)
            w.tell(fault, [(I64, each) for each in (low, high, *given)])
