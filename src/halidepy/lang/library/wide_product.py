"""Fixed-point multiplication of 64-bit integers, whose 128-bit product has to be kept as two halves."""

from __future__ import annotations

from halidepy.ir.ops import Op
from halidepy.lang.expr.expr import Expr
from halidepy.lang.expr.infix import shift_one_way
from halidepy.lang.expr.operators import cast, select, u32, u64


def _high_half(a: Expr, b: Expr) -> Expr:
    """Long multiplication with 32-bit digits. The result has the operands' type."""
    (a0, a1), (b0, b1) = ((u64(u32(each)), u64(each) >> 32) for each in (a, b))
    first = a1 * b0 + (a0 * b0 >> 32)
    second = a0 * b1 + u32(first)
    high = a1 * b1 + (first >> 32) + (second >> 32)
    if a.type().is_int():  # read as unsigned, a negative operand is too large by 2**64
        high = high - u64(select(a < 0, b, 0)) - u64(select(b < 0, a, 0))
    return cast(a.type(), high)


def _shift(op: Op, value: Expr, distance: Expr) -> Expr:
    return Expr(shift_one_way(op, value._node, distance._node))


def _bits_from(high: Expr, low: Expr, start: Expr) -> Expr:
    straddling = _shift(Op.SHR, low, start) | _shift(Op.SHL, u64(high), 64 - start)
    return cast(high.type(), select(start < 64, straddling, u64(_shift(Op.SHR, high, start - 64))))


def shifted_product(a: Expr, b: Expr, distance: Expr, rounding: bool) -> Expr:
    """`a * b >> distance`, saturated to the operands' type."""
    type_, distance = a.type(), u64(distance)
    high, low = _high_half(a, b), u64(a) * u64(b)
    result = _bits_from(high, low, distance)
    fits = _shift(Op.SHR, high, distance) == (result >> 63 if type_.is_int() else 0)
    if rounding:
        result += select((distance == 0) | (result == type_.max()), 0, _bits_from(high, low, distance - 1) & 1)
    return Expr(select(fits, result, high < 0, type_.min(), type_.max()))
