"""What a function for C does before its pipeline runs: check the buffers, or answer a bounds query.

    fail if input is null                       1. for each buffer, `descriptor_checks` in turn
    fail if input.dimensions != 2
    if input.host is null:                      2. if any buffer `is_query`, fill in the shapes that are asked for
      input.dim[0] = (output.min.0 - 1, ...)
      return
    fail if input.type != uint8                 3. `buffer_checks`
    fail if input.stride.0 != 1

The JIT makes the same checks in Python, once for each set of shapes. Those that depend on the algorithm, such as that
an input is large enough, are in the pipeline's own body.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, any_of, cast, eq, ge, integer, le, maximum, negate, select
from halidepy.ir.expr import ONE, ZERO, Const, Expr, Variable
from halidepy.ir.function import Parameter, ParameterRecord
from halidepy.ir.message import ErrorCode, Message, literal
from halidepy.ir.program import Program
from halidepy.ir.signature import DEVICE_IS_DIRTY, Signature, field_of, type_word
from halidepy.ir.traverse import substituter
from halidepy.ir.types import I32, I64
from halidepy.lower.bounds.constraints import violation
from halidepy.lower.state import Layouts


class Query(NamedTuple):
    lets: Sequence[s.Let]
    shapes: Mapping[Variable, Expr]
    """What each min, extent and stride of each buffer should be."""


def c_layouts(program: Program) -> Layouts:
    dense = Layouts.dense(program).strides
    free = {each.shape(0).stride for each, record in program.parameters.items() if record.has_any_stride}
    return Layouts(tuple(pair for pair in dense if pair[0] not in free))


def is_query(buffer: Parameter) -> Expr:
    return all_of(eq(field_of(buffer, name), 0) for name in ("host", "device"))


def refusal_of_query(signature: Signature, query: Query) -> s.Block:
    """Nothing, unless the answer depends on data, which a query need not have."""
    if not any(each.reads_data for each in (*query.shapes.values(), *s.expressions_in(tuple(query.lets)))):
        return ()
    cause = "This pipeline cannot answer a bounds query, because its bounds depend on what a buffer holds."
    fault = Message("fault", cause, code=ErrorCode.UNIMPLEMENTED)
    return (s.require(negate(any_of(map(is_query, signature.buffers))), fault),)


def _require(condition: Expr, buffer: Parameter, code: ErrorCode, cause: str, *values: Expr) -> s.Stmt:
    return s.require(condition, Message("fault", cause, subject=buffer, code=code), *values)


def descriptor_checks(buffer: Parameter) -> tuple[s.Block, s.Block]:
    """Those to make before the fields of a `halide_buffer_t` are read, and those before its `dim` is."""
    null, rank = ErrorCode.BUFFER_ARGUMENT_IS_NULL, field_of(buffer, "dimensions")
    cause = f"{{name}} must have {buffer.dimensions} dimensions, but it has {{0}}."
    second = [_require(eq(rank, buffer.dimensions or 0), buffer, ErrorCode.BAD_DIMENSIONS, cause, rank)]
    if buffer.dimensions:
        second.append(_require(negate(eq(field_of(buffer, "dim"), 0)), buffer, null, "{name}'s dim is null."))
    return (_require(negate(eq(field_of(buffer, "address"), 0)), buffer, null, "{name} is null."),), tuple(second)


def buffer_checks(signature: Signature, tuples: Sequence[Sequence[Parameter]] = ()) -> Iterator[s.Stmt]:
    """The buffers of each of the `tuples` receive one Func, and so must have one shape."""
    for buffer in signature.buffers:
        yield from _contents(buffer, signature.record(buffer))
        yield from _shape(buffer, signature.record(buffer))
    for first, *others in tuples:
        cause = f"{{name}} must have the same bounds as {literal(first.name)}."
        for buffer in others:
            pairs = zip(first.variables(), buffer.variables())
            same = all_of(eq(a, b) for position, (a, b) in enumerate(pairs) if position % 3 < 2)
            yield _require(same, buffer, ErrorCode.CONSTRAINT_VIOLATED, cause)


def _contents(buffer: Parameter, record: ParameterRecord) -> Iterator[s.Stmt]:
    word, host, flags = (field_of(buffer, name) for name in ("type", "host", "flags"))
    wanted = type_word(buffer.type)
    cause = (
        f"{{name}} must hold {buffer.type}, which is type code {wanted % 256} with {buffer.type.bits} bits, but it has"
        " type code {0} with {1} bits, in {2} lanes."
    )
    yield _require(eq(word, wanted), buffer, ErrorCode.BAD_TYPE, cause, word % 256, word // 256 % 256, word // 65536)
    cause = "{name} has changes on a device. Copy them to the host first."
    yield _require(eq(flags // DEVICE_IS_DIRTY % 2, 0), buffer, ErrorCode.DEVICE_DIRTY_WITH_NO_DEVICE_SUPPORT, cause)
    yield _require(negate(eq(host, 0)), buffer, ErrorCode.HOST_IS_NULL, "{name}'s host pointer is null.")
    if (alignment := max(record.host_alignment, buffer.type.bytes)) > 1:
        cause = f"{{name}}'s host pointer is not a multiple of {alignment}."
        yield _require(eq(host % alignment, 0), buffer, ErrorCode.UNALIGNED_HOST_PTR, cause)


def _shape(buffer: Parameter, record: ParameterRecord) -> Iterator[s.Stmt]:
    constants = {var: value for var, value in _constraints(buffer, record).items() if isinstance(value, Const)}
    for dimension in range(buffer.dimensions or 0):
        first, extent, stride = shape = buffer.shape(dimension)
        cause = f"{{name}}'s {extent.name} is {{0}}."
        yield _require(ge(extent, 0), buffer, ErrorCode.BUFFER_EXTENTS_NEGATIVE, cause, extent)
        cause = f"{{name}} has coordinates beyond i32 in dimension {dimension}."
        yield _require(
            le(cast(I64, first) + cast(I64, extent), I32.highest), buffer, ErrorCode.BUFFER_EXTENTS_TOO_LARGE, cause
        )
        for var in filter(constants.__contains__, shape):
            # Along a dimension of one element, any stride will do.
            holds = any_of([eq(var, constants[var]), *([le(extent, 1)] if var is stride else [])])
            yield s.require(holds, violation(buffer, var, None, is_output=False), var, constants[var])


def _constraints(buffer: Parameter, record: ParameterRecord) -> dict[Variable, Expr]:
    dense: dict[Variable, Expr] = (
        {buffer.shape(0).stride: ONE} if buffer.dimensions and not record.has_any_stride else {}
    )
    return dense | {var: value for var, value, _ in record.constraints}


def bounds_query(signature: Signature, lets: Sequence[s.Let], touched: Mapping[Parameter, s.Box]) -> Query:
    """A buffer is to cover what is `touched` of it, meet its constraints, and otherwise be dense."""
    constraints = {each: _constraints(each, signature.record(each)) for each in signature.buffers}
    # The pipeline will compute the outputs as they are once they meet their constraints.
    constrained = substituter({var: value for each in signature.outputs for var, value in constraints[each].items()})
    needed: dict[Variable, Expr] = {}
    for buffer in signature.buffers:
        for dimension, span in enumerate(touched.get(buffer, ())):
            shape, span = buffer.shape(dimension), span.map(constrained)
            needed |= {shape.min: span.min, shape.extent: maximum(span.extent, ZERO)}

    # A constraint may name the shape of a buffer that is itself being asked about, or one that is constrained too.
    shapes = needed
    for _ in range(3):
        latest = substituter(
            {v: select(is_query(b), shapes[v], v) for b in constraints for v in b.variables() if v in shapes}
        )
        shapes = {}
        for buffer, own in constraints.items():
            shapes |= _proposed(buffer, needed, {var: latest(value) for var, value in own.items()})
    return Query([s.Let(let.var, constrained(let.value)) for let in lets], shapes)


def _proposed(
    buffer: Parameter, needed: Mapping[Variable, Expr], asked: Mapping[Variable, Expr]
) -> dict[Variable, Expr]:
    """A range whose min is moved still reaches as far."""
    shapes: dict[Variable, Expr] = {}
    dense: Expr = integer(1)
    for first, extent, stride in map(buffer.shape, range(buffer.dimensions or 0)):
        low, length = needed.get(first, first), needed.get(extent, extent)
        shapes[first] = asked.get(first, low)
        shapes[extent] = asked.get(extent, maximum(low + length - asked[first], ZERO) if first in asked else length)
        shapes[stride] = asked.get(stride, dense)
        dense = shapes[stride] * shapes[extent]
    return shapes
