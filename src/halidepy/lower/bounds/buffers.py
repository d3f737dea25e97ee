"""The checks that the caller's buffers hold the regions that bounds inference has found."""

from __future__ import annotations

from collections.abc import Iterator

from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, any_of, le, negate
from halidepy.ir.expr import Expr
from halidepy.ir.function import Function, Parameter
from halidepy.ir.message import ErrorCode, Message
from halidepy.ir.program import Program
from halidepy.lower.bounds.regions import Region


def box_of(buffer: Parameter) -> s.Box:
    shapes = map(buffer.shape, range(buffer.dimensions or 0))
    return tuple(s.Span(shape.min, shape.min + shape.extent - 1) for shape in shapes)


def check_input(buffer: Parameter, read: Region) -> Iterator[s.Stmt]:
    for dimension, (needed, held) in enumerate(zip(read.box, box_of(buffer))):
        cause = f"{{name}} is read from {{2}} to {{3}} in dimension {dimension}, but it only runs from {{0}} to {{1}}."
        remedy = "Pass a larger input, ask for a smaller output, or add a boundary condition."
        fault = Message("fault", cause, remedy, buffer, code=ErrorCode.ACCESS_OUT_OF_BOUNDS)
        yield require_inside(needed, held, read.condition, fault)


def check_output(program: Program, func: Function, touched: Region) -> Iterator[s.Stmt]:
    buffer = program.funcs[func].outputs[0]
    for dimension, (needed, held) in enumerate(zip(touched.box, box_of(buffer))):
        cause = f"{{name}} is computed from {{2}} to {{3}} in dimension {dimension}, but its buffer has {{0}} to {{1}}."
        remedy = "Pass a buffer that covers that, or pass sizes and let realize allocate one."
        fault = Message("mismatch", cause, remedy, buffer, code=ErrorCode.ACCESS_OUT_OF_BOUNDS)
        yield require_inside(needed, held, touched.condition, fault)


def require_inside(inner: s.Span, outer: s.Span, condition: Expr, fault: Message) -> s.Stmt:
    inside = all_of([le(outer.min, inner.min), le(inner.max, outer.max)])
    return s.require(any_of([negate(condition), inside]), fault, *outer, *inner)
