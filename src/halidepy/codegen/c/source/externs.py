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
from halidepy.lower.definitions.externs import stage_asks_too_much, stage_failed

if TYPE_CHECKING:
    from halidepy.codegen.c.source.statements import Statements


def call_stage(w: Statements, stmt: s.Extern) -> None:
    address, *inputs = stmt.arguments
    variable, windows = address.corners[0], [*inputs, *stmt.outputs]
    assert isinstance(variable, Variable) and isinstance(variable.owner, Symbol)
    symbol = variable.owner
    firsts = [window.corners[0] for window in windows]
    types = ("halide_buffer_t *" if isinstance(first, Load) else c_type(first.type) for first in firsts)
    w.externs[symbol.name] = f"int {symbol.name}({', '.join(types)});"

    def call(has_memory: bool) -> list[str]:
        arguments = [
            f"&{_describe(w, window, first, has_memory)}" if isinstance(first, Load) else _by_value(w, first)
            for window, first in zip(windows, firsts)
        ]
        status = w.define(I32, "status", f"{symbol.name}({', '.join(arguments)})")
        with w.braces(f"if ({status} != 0)"):
            w.tell(stage_failed(stmt), [(I32, status)])
        return arguments

    if any(window.extents for window in inputs):
        with w.braces(f"/* ask {in_comment(symbol.name)} what it needs */"):
            for number, (window, argument) in enumerate(zip(inputs, call(has_memory=False)), 1):
                _check_covered(w, stmt, number, window, argument.removeprefix("&"))
    with w.braces(f"/* call {in_comment(symbol.name)} */"):
        call(has_memory=True)
    w.loaded.clear()


def _by_value(w: Statements, scalar: Expr) -> str:
    return f"(_Float16){grouped(w(scalar))}" if scalar.type is F16 else w.c.stored(w.narrowed(scalar), scalar.type)


def _describe(w: Statements, window: s.Window, first: Load, has_memory: bool) -> str:
    """Declare a `halide_buffer_t`. Its strides are measured between the window's corners."""
    rank, dense = len(window.extents), "1"
    buffer = w.declare("halide_buffer_t", f"{first.memory.name}_window", "")
    dim = w.declare("halide_dimension_t", f"{first.memory.name}_dim", f"[{max(rank, 1)}]")
    w.line(f"hl_clear(&{buffer}, {dim}, {rank});")
    w.line(f"hl_set_type(&{buffer}, {type_code(first.type)}, {first.type.bits});")
    if has_memory:
        w.line(f"{buffer}.host = (uint8_t *)&{w.element(first)};")
    for dimension, (low, length, last) in enumerate(zip(window.mins, window.extents, window.corners[1:])):
        extent = w.define(I64, "extent", w.offset(length))
        distance = f"{grouped(w.offset(last.args[0]))} - {grouped(w.offset(first.index))}"
        stride = w.define(I64, "stride", f"{extent} > 1 ? ({distance}) / ({extent} - 1) : {dense}")
        w.line(f"hl_set_shape(&{dim}[{dimension}], {w.offset(low)}, {extent}, {stride});")
        dense = f"{stride} * {extent}"
    return buffer


def _check_covered(w: Statements, stmt: s.Extern, number: int, window: s.Window, buffer: str) -> None:
    for dimension, (first, extent) in enumerate(zip(window.mins, window.extents)):
        low = w.define(I64, "asked_min", f"{buffer}.dim[{dimension}].min")
        high = w.define(I64, "asked_max", f"{low} + {buffer}.dim[{dimension}].extent - 1")
        given = grouped(w.offset(first)), grouped(w.offset(first + extent - 1))
        with w.braces(f"if ({low} < {given[0]} || {high} > {given[1]})"):
            fault = stage_asks_too_much(stmt, number, dimension)
            w.tell(fault, [(I64, each) for each in (low, high, *given)])
