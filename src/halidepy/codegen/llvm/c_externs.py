"""Calling an extern stage that is written in C, as Halide does: `int stage(inputs..., halide_buffer_t *output)`.

It is called twice. The first call is a bounds query: the buffers have no memory, and it writes into each input's shape
the region that it needs. That must lie within what bounds inference has provided. The second call does the work.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from halidepy.codegen.llvm.builder import Builder, Value, constant, llvm_type
from halidepy.ir import stmt as s
from halidepy.ir.expr import Load
from halidepy.ir.signature import BUFFER_BYTES, BUFFER_FIELDS, DIMENSION_BYTES, type_word
from halidepy.ir.types import BOOL, I32, I64, U32, U64
from halidepy.lower.nest.externs import stage_asks_too_much, stage_failed

if TYPE_CHECKING:
    from halidepy.codegen.llvm.statements import Frame


def field_address(b: Builder, buffer: str, name: str) -> str:
    return b.offset(buffer, "i8", BUFFER_FIELDS[name][0])


def shape_address(b: Builder, dim: str, dimension: int, part: int) -> str:
    """Of a dimension's min, extent or stride: parts 0, 1 and 2."""
    return b.offset(dim, "i8", dimension * DIMENSION_BYTES + part * I32.bytes)


def c_parameter(value: Value) -> str:
    """C's callers extend an integer that is narrower than an int."""
    is_narrow = value.type.bits < 32 and not value.type.is_float
    extension = (" signext" if value.type.kind == "int" else " zeroext") * is_narrow
    return f"{llvm_type(value.type)}{extension} {value.name}"


def call_c_stage(frame: Frame, stmt: s.Extern) -> None:
    b, (symbol, *inputs) = frame.b, stmt.arguments
    function = b.raw(f"inttoptr {frame(symbol.corners[0])} to ptr")

    def call(has_memory: bool) -> dict[s.ArrayView, str]:
        views = [*inputs, *stmt.outputs]
        buffers = {each: _describe(frame, each, has_memory) for each in views if isinstance(each.corners[0], Load)}
        arguments = [
            f"ptr {buffers[each]}" if each in buffers else c_parameter(frame(each.corners[0])) for each in views
        ]
        status = b.value(I32, f"call i32 {function}({', '.join(arguments)})")
        with b.only_if(b.binary("icmp ne", status, 0), is_rare=True):
            fault = stage_failed(stmt)
            frame.tell_host(fault, [constant(BOOL, 1), status])
        return buffers

    if arrays := [view for view in inputs if view.extents]:
        asked = call(has_memory=False)
        for view in arrays:
            _check_covered(frame, stmt, view, b.offset(asked[view], "i8", BUFFER_BYTES))
    call(has_memory=True)
    frame.loaded.clear()


def _describe(frame: Frame, view: s.ArrayView, has_memory: bool) -> str:
    """A `halide_buffer_t`, with its dimensions right after it."""
    b, type_, rank = frame.b, view.corners[0].type, len(view.extents)
    layout = f"[{BUFFER_BYTES + rank * DIMENSION_BYTES} x i8]"
    buffer = b.alloca(layout)
    dim = b.offset(buffer, "i8", BUFFER_BYTES)
    b.do(f"store {layout} zeroinitializer, ptr {buffer}")
    first, *lasts = _addresses(frame, view.corners)
    fields = {"type": constant(U32, type_word(type_)), "dimensions": constant(I32, rank), "dim": f"ptr {dim}"}
    for name, value in (fields | ({"host": first} if has_memory else {})).items():
        b.do(f"store {value}, ptr {field_address(b, buffer, name)}")
    dense = constant(I64, 1)
    for dimension, (low, length, last) in enumerate(zip(view.mins, view.extents, lasts)):
        extent = frame.offset(length)
        steps = b.intrinsic("smax", b.binary("sub", extent, 1), constant(I64, 1))
        measured = b.binary("sdiv", b.resize(b.binary("sub", last, first), I64), b.binary("mul", steps, type_.bytes))
        stride = b.select(b.binary("icmp sgt", extent, 1), measured, dense)
        dense = b.binary("mul", stride, extent)
        for part, number in enumerate((frame.offset(low), extent, stride)):
            b.do(f"store {b.resize(number, I32)}, ptr {shape_address(b, dim, dimension, part)}")
    return buffer


def _addresses(frame: Frame, corners: Sequence[object]) -> list[Value]:
    pointers = (frame.accesses.address(each.memory, each.index) for each in corners if isinstance(each, Load))
    return [frame.b.value(U64, f"ptrtoint ptr {pointer} to i64") for pointer in pointers]


def _check_covered(frame: Frame, stmt: s.Extern, view: s.ArrayView, dim: str) -> None:
    b, corner = frame.b, view.corners[0]
    assert isinstance(corner, Load)
    for dimension, (first, extent) in enumerate(zip(view.mins, view.extents)):
        low, length = (
            b.resize(b.value(I32, f"load i32, ptr {shape_address(b, dim, dimension, p)}"), I64) for p in (0, 1)
        )
        asked = low, b.binary("add", low, b.binary("sub", length, 1))
        given = frame.offset(first), frame.offset(first + extent - 1)
        is_outside = b.binary("or", b.binary("icmp slt", asked[0], given[0]), b.binary("icmp sgt", asked[1], given[1]))
        with b.only_if(is_outside, is_rare=True):
            fault = stage_asks_too_much(stmt, stmt.arguments.index(view), dimension)
            frame.tell_host(fault, [constant(BOOL, 1), *asked, *given])
