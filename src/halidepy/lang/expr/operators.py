"""Casts, choices and ranges: the operators that most pipelines use."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from functools import reduce
from typing import Any, overload

from halidepy.errors import HalideError
from halidepy.ir import expr as ir
from halidepy.ir.ops import STRICT_FORM, Op
from halidepy.ir.traverse import rewriter
from halidepy.ir.types import BOOL, F64
from halidepy.lang.expr import infix
from halidepy.lang.expr.expr import (
    Expr,
    IntoExpr,
    IntoExprs,
    Tuple,
    as_condition,
    as_node,
    as_nodes,
    as_number,
    as_sequence,
)
from halidepy.lang.expr.promotion import (
    convert,
    convert_losslessly,
    is_int_literal,
    literal,
    literal_for,
    promote,
    require_integer,
    unsigned,
)
from halidepy.lang.expr.types import BFloat, Float, Int, Type, UInt, as_type


def cast(type: Type, value: IntoExpr) -> Expr:
    """Convert a value to another type.

    A float becomes an integer by truncating and saturating. An integer becomes a narrower one by wrapping.
    """
    target, number = as_type(type), as_number(value)
    return Expr(convert(target, as_node(value) if number is None else literal_for(target, number)))


def i8(value: IntoExpr) -> Expr:
    """`cast(Int(8), value)`."""
    return cast(Int(8), value)


def i16(value: IntoExpr) -> Expr:
    """`cast(Int(16), value)`."""
    return cast(Int(16), value)


def i32(value: IntoExpr) -> Expr:
    """`cast(Int(32), value)`."""
    return cast(Int(32), value)


def i64(value: IntoExpr) -> Expr:
    """`cast(Int(64), value)`."""
    return cast(Int(64), value)


def u8(value: IntoExpr) -> Expr:
    """`cast(UInt(8), value)`."""
    return cast(UInt(8), value)


def u16(value: IntoExpr) -> Expr:
    """`cast(UInt(16), value)`."""
    return cast(UInt(16), value)


def u32(value: IntoExpr) -> Expr:
    """`cast(UInt(32), value)`."""
    return cast(UInt(32), value)


def u64(value: IntoExpr) -> Expr:
    """`cast(UInt(64), value)`."""
    return cast(UInt(64), value)


def bf16(value: IntoExpr) -> Expr:
    """`cast(BFloat(16), value)`."""
    return cast(BFloat(16), value)


def f16(value: IntoExpr) -> Expr:
    """`cast(Float(16), value)`."""
    return cast(Float(16), value)


def f32(value: IntoExpr) -> Expr:
    """`cast(Float(32), value)`."""
    return cast(Float(32), value)


def f64(value: IntoExpr) -> Expr:
    """`cast(Float(64), value)`. This is the one place where a Python float is not rounded to f32 first."""
    number = as_number(value)
    return cast(Float(64), value) if number is None else Expr(ir.Const(F64, number))


def reinterpret(type: Type, value: IntoExpr) -> Expr:
    """The same bits as another type."""
    target, node = as_type(type), as_node(value)
    if target.bits != node.type.bits:
        raise HalideError(
            f"The bits of {node.type} cannot be read as {target}, which has another width.",
            "Cast the value to a type of the same width first.",
        )
    return Expr(node if target is node.type else ir.Apply(Op.REINTERPRET, (node,), target))


def _extreme(op: Op, values: Sequence[IntoExpr]) -> Expr:
    if len(values) < 2:
        raise HalideError(
            f"{op.value} needs at least two values.", f"Pass more, or use hl.{op.value}imum to reduce over an RDom."
        )
    return Expr(reduce(lambda rest, node: infix.binary(op, node, rest), map(as_node, reversed(values))))


def min(*values: IntoExpr) -> Expr:
    """The least of two or more values. As in Halide, a Python int is i32 here, so `min(a_u8, 3)` is i32."""
    return _extreme(Op.MIN, values)


def max(*values: IntoExpr) -> Expr:
    """The greatest of two or more values. As in Halide, a Python int is i32 here, so `max(a_u8, 3)` is i32."""
    return _extreme(Op.MAX, values)


def clamp(value: IntoExpr, low: IntoExpr, high: IntoExpr) -> Expr:
    """The value, limited to the range from `low` to `high`, ends included.

    The result has the value's type, which must hold both ends. NaN becomes `high`.
    """
    node = as_node(value)

    def end(limit: IntoExpr) -> ir.Expr:
        converted = convert_losslessly(node.type, as_node(limit))
        if converted is None:
            raise HalideError(
                f"A value of type {node.type} cannot be clamped to {as_node(limit)}, which may not fit that type.",
                "Cast the limit to the value's type, or the value to the limit's.",
            )
        return converted

    return max(min(node, end(high)), end(low))


def unsafe_promise_clamped(value: IntoExpr, low: IntoExpr, high: IntoExpr) -> Expr:
    """The same as `clamp`. Halide only trusts that the value is in range, so there it can read out of bounds."""
    return clamp(value, low, high)


def abs(value: IntoExpr) -> Expr:
    """The magnitude. That of an integer is unsigned, so that the most negative one has one too."""
    node = as_node(value)
    if node.type.is_float:
        return Expr(ir.Apply(Op.ABS, (node,)))
    if node.type.kind != "int":
        return Expr(node)
    return absd(node, ir.Const(node.type, 0))


def absd(a: IntoExpr, b: IntoExpr) -> Expr:
    """The distance between two values. For integers it is unsigned, and never overflows."""
    x, y = promote(as_node(a), as_node(b))
    if x.type.is_float or x.type is BOOL:
        return abs(infix.binary(Op.SUB, x, y))
    return Expr(ir.Apply(Op.ABSD, (x, y), unsigned(x.type)))


def logical_not(value: IntoExpr) -> Expr:
    """`~value`, for a bool."""
    return Expr(value).logical_not()


class _Likely(Expr):
    """A branch that `select` should expect to take. Any other use sees only the value."""

    __slots__ = ()


def likely(value: IntoExpr) -> Expr:
    """Mark a condition, or a branch of a select, as the usual case, for which loops get a version of their own."""
    node = as_node(value)
    return Expr(_expect(node)) if node.type is BOOL else _Likely(node)


def likely_if_innermost(value: IntoExpr) -> Expr:
    """The same as `likely`."""
    return likely(value)


def _expect(condition: ir.Expr) -> ir.Expr:
    return ir.Apply(Op.LIKELY, (condition,))


@overload
def select(*args: IntoExpr) -> Expr: ...
@overload
def select(*args: IntoExprs) -> Any: ...


def select(*args: IntoExprs) -> Any:
    """`select(condition, value, [condition, value, ...] otherwise)`: the value after the first true condition.

    Tuples of values give a tuple, and may be chosen between by tuples of conditions.
    """
    if len(args) < 3 or len(args) % 2 == 0:
        raise HalideError(
            f"select cannot take {len(args)} arguments.", "Pass pairs of a condition and a value, then one last value."
        )
    conditions, values = args[:-1:2], [*args[1::2], args[-1]]
    if not any(map(_is_tuple, values)):
        return _select_one(conditions, values)
    columns = _columns("select", values)
    tests = [_elements(each) if _is_tuple(each) else [each] * len(columns) for each in conditions]
    if any(len(test) != len(columns) for test in tests):
        raise HalideError("select's Tuples of conditions and of values differ in size.", "Give them all one size.")
    return tuple(_select_one([test[i] for test in tests], column) for i, column in enumerate(columns))


def _select_one(conditions: Sequence[object], values: Sequence[object]) -> Expr:
    *choices, result = of_one_type("select", values)
    rest_is_likely = isinstance(values[-1], _Likely)
    for condition, value, choice in reversed(list(zip(conditions, values, choices))):
        number = as_number(condition)
        test = literal(bool(number)) if isinstance(number, int) else as_condition("A condition of select", condition)
        if isinstance(value, _Likely):
            result, rest_is_likely = ir.Apply(Op.SELECT, (_expect(test), choice, result)), True
        elif rest_is_likely:
            result = ir.Apply(Op.SELECT, (_expect(infix.invert(test)), result, choice))
        else:
            result = ir.Apply(Op.SELECT, (test, choice, result))
    return Expr(result)


@overload
def mux(index: IntoExpr, values: Sequence[IntoExpr]) -> Expr: ...
@overload
def mux(index: IntoExpr, values: IntoExprs | Sequence[IntoExprs]) -> Any: ...


def mux(index: IntoExpr, values: IntoExprs | Sequence[IntoExprs]) -> Any:
    """`values[index]`, and the last of them for any index outside the list."""
    position, choices = as_node(index), _elements(values)
    require_integer("The index of mux", *([] if position.type is BOOL else [position]))
    if not choices:
        raise HalideError("mux has no values to choose from.", "Pass at least one.")
    reachable = builtins.min(len(choices) - 1, int(position.type.highest) + 1)
    conditions = [Expr(position) == i for i in range(reachable)]
    if any(map(_is_tuple, choices)):
        return Tuple([_select_one(conditions, column) for column in _columns("mux", choices)])
    return _select_one(conditions, of_one_type("mux", choices))


def _is_tuple(value: object) -> bool:
    return as_sequence(value) is not None


def _elements(values: object) -> Sequence[object]:
    return as_nodes(values) if (several := as_sequence(values)) is None else several


def _columns(what: str, tuples: Sequence[object]) -> list[tuple[object, ...]]:
    rows = [_elements(each) for each in tuples]
    if len(set(map(len, rows))) > 1:
        raise HalideError(f"The values of {what} are Tuples of different sizes.", "Give them all one size.")
    return list(zip(*rows))


def of_one_type(what: str, values: Sequence[object]) -> list[ir.Expr]:
    """Only i32 constants are converted to match the rest."""
    nodes = [as_node(value) for value in values]
    types = list(dict.fromkeys(node.type for node in nodes if not is_int_literal(node)))
    if len(types) > 1:
        raise HalideError(f"The values of {what} have the types {types[0]} and {types[1]}.", "Cast them to one type.")
    return [convert(types[0], node) for node in nodes] if types else nodes


def strict_float(value: IntoExpr) -> Expr:
    """Round each float operation in this expression on its own, never as part of a fused multiply-add."""

    def strict(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Apply) and node.type.is_float and node.op in STRICT_FORM:
            return ir.Apply(STRICT_FORM[node.op], node.args)
        return node

    return Expr(rewriter(strict)(as_node(value)))


def undef(type: Type) -> Expr:
    """A value whose store does not happen, which leaves what was in the buffer."""
    return Expr(ir.Apply(Op.UNDEF, (), as_type(type)))


def memoize_tag(result: IntoExpr, *keys: IntoExpr) -> Expr:
    """Just `result`. Halide needs the keys to stand in for input buffers, but our cache compares their contents."""
    as_nodes(keys)
    return Expr(result)
