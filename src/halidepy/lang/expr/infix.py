"""What Python's operators mean, in terms of the primitives."""

from __future__ import annotations

from collections.abc import Callable

from halidepy.errors import HalideError
from halidepy.ir.expr import FALSE, Apply, Const, Expr
from halidepy.ir.ops import Op
from halidepy.ir.types import BOOL
from halidepy.lang.expr.promotion import convert, convert_losslessly, promote, require_integer, to_float, unsigned

# A bool is a one-bit unsigned integer, so its arithmetic is logic.
_ON_BOOLS = {Op.ADD: Op.XOR, Op.SUB: Op.XOR, Op.MUL: Op.AND, Op.DIV: Op.AND, Op.MIN: Op.AND, Op.MAX: Op.OR}
_ORDER_ON_BOOLS = {Op.LT: Op.AND, Op.LE: Op.OR}


def binary(op: Op, a: Expr, b: Expr) -> Expr:
    """Arithmetic or a comparison, in the operands' common type."""
    a, b = promote(a, b)
    if a.type is not BOOL:
        return Apply(op, (a, b))
    if op in _ORDER_ON_BOOLS:
        return Apply(_ORDER_ON_BOOLS[op], (Apply(Op.NOT, (a,)), b))
    return FALSE if op is Op.MOD else Apply(_ON_BOOLS.get(op, op), (a, b))


def negate(a: Expr) -> Expr:
    return Apply(Op.NEG, (a,)) if a.type.is_float else binary(Op.SUB, Const(a.type, 0), a)


def floor_divide(a: Expr, b: Expr) -> Expr:
    quotient = binary(Op.DIV, a, b)
    return Apply(Op.FLOOR, (quotient,)) if quotient.type.is_float else quotient


def modulo(a: Expr, b: Expr) -> Expr:
    a, b = promote(a, b)
    if a.type.is_float:
        return Apply(Op.SUB, (a, Apply(Op.MUL, (b, floor_divide(a, b)))))
    return binary(Op.MOD, a, b)


def power(base: Expr, exponent: Expr) -> Expr:
    if isinstance(exponent, Const) and exponent.type.kind == "int":
        return _integer_power(base, int(exponent.value))
    base = to_float(base)
    return Apply(Op.POW, (base, convert(base.type, exponent)))


def _integer_power(base: Expr, exponent: int) -> Expr:
    one = Const(base.type, 1)
    if exponent < 0:
        return binary(Op.DIV, one, _integer_power(base, -exponent))
    if exponent < 2:
        return base if exponent else one
    root = _integer_power(base, exponent // 2)
    square = binary(Op.MUL, root, root)
    return binary(Op.MUL, square, base) if exponent % 2 else square


def invert(a: Expr) -> Expr:
    if a.type is not BOOL:
        require_integer("The operator ~", a)
    return Apply(Op.NOT, (a,))


def bitwise(op: Op, a: Expr, b: Expr) -> Expr:
    require_integer(f"The operator {op.value}", *(operand for operand in (a, b) if operand.type is not BOOL))
    if (a.type.kind == "int") != (b.type.kind == "int"):
        raise HalideError(
            f"The operator {op.value} cannot mix {a.type} with {b.type}, since only one of them is signed.",
            "Cast one operand to the other's type.",
        )
    return Apply(op, promote(a, b))


def shift_one_way(op: Op, value: Expr, distance: Expr) -> Expr:
    return Apply(op, (value, convert(value.type, distance)))


def shift(op: Op, value: Expr, amount: Expr, one_way: Callable[[Op, Expr, Expr], Expr] = shift_one_way) -> Expr:
    """A negative amount goes the other way. Unless it is a constant, it must be no wider than the value."""
    reverse = Op.SHR if op is Op.SHL else Op.SHL
    if isinstance(amount, Const):
        if abs(amount.value) >= value.type.bits:
            raise HalideError(
                f"A shift by {amount.value} moves every bit out of a value of type {value.type}.",
                f"Shift by less than {value.type.bits}, or cast the value to a wider type first.",
            )
        return one_way(op if amount.value >= 0 else reverse, value, Const(value.type, abs(amount.value)))
    if convert_losslessly(unsigned(value.type), amount) is not None:
        return one_way(op, value, amount)
    # One of the two distances is 0. Limiting the second keeps its negation from overflowing.
    zero, furthest = Const(amount.type, 0), Const(amount.type, -value.type.bits)
    backwards = negate(Apply(Op.MAX, (Apply(Op.MIN, (amount, zero)), furthest)))
    return one_way(reverse, one_way(op, value, Apply(Op.MAX, (amount, zero))), backwards)
