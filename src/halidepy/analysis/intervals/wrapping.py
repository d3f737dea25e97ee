"""The intervals of integer arithmetic that may wrap: on narrow and unsigned types, casts, and shifts to the left.

Sums, products and narrowing casts give the same low bits whether they wrap at each step or only at the end. So they
are bounded as exact integers, in 64 bits, and wrapped last:

    with a and b in [0, 255]:     u16(a) - u16(b) + 255     is exactly in [0, 510], which fits, though a - b may not

An interval that crosses the point where its type wraps spans the whole type. Whether it does may be known only at run
time, and then its ends are selects.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from halidepy.analysis.intervals.ends import (
    Bounds,
    Interval,
    apply,
    both,
    cast,
    end_by_end,
    least,
    select,
)
from halidepy.analysis.intervals.products import product, quotient
from halidepy.analysis.ranges import Limits, limits_before_wrapping, product_of, within_type
from halidepy.ir.expr import Apply, Const, Expr, Sum, Variable
from halidepy.ir.ops import Op
from halidepy.ir.types import I32, I64, U64, Type

_CASTS = (Op.CAST, Op.REINTERPRET)
_SMALL_COEFFICIENT = 16


def may_wrap(node: Apply, operands: Sequence[Bounds], exact: Limits) -> bool:
    if node.op is Op.SHL:
        if node.type.is_index and not node.reads_data:  # that is an overflow, but the ends must not have one
            return not operands[1].is_exact
        if operands[1].limits[0] < 0 or operands[1].limits[1] >= node.type.bits:
            return True
    elif node.type.is_index and node.op not in _CASTS:
        return False
    return not node.type.holds(*exact) or (_keeps_low_bits(node) and any(each.unwrapped for each in operands))


def _keeps_low_bits(node: Apply) -> bool:
    """Whether the result's bits follow from as many low bits of its operands."""
    if node.op in _CASTS:
        return node.type.bits <= node.args[0].type.bits and not node.args[0].type.is_float
    return node.op in (Op.ADD, Op.SUB, Op.MUL, Op.NOT)


def apply_to(node: Apply, operands: Sequence[Bounds]) -> Bounds:
    exact = _exactly(node, operands)
    if exact is None or not I64.holds(*exact.limits):
        return Bounds(Interval(), (node.type.lowest, node.type.highest))
    return _wrapped(node.type, exact)


def _exactly(node: Apply, operands: Sequence[Bounds]) -> Bounds | None:
    if node.args[0].type.is_float:
        return None
    is_modular = _keeps_low_bits(node) or node.op is Op.SHL
    wide = [(is_modular and each.unwrapped) or _widened(arg, each) for arg, each in zip(node.args, operands)]
    if not is_modular and node.args[0].type is U64:
        return None
    match node.op, wide:
        case Op.CAST | Op.REINTERPRET, [a]:
            return a
        case Op.ADD, [a, b]:
            limits = a.limits[0] + b.limits[0], a.limits[1] + b.limits[1]
            return Bounds(end_by_end(Op.ADD, a.interval, b.interval), limits)
        case Op.SUB, [a, b]:
            limits = a.limits[0] - b.limits[1], a.limits[1] - b.limits[0]
            return Bounds(end_by_end(Op.SUB, a.interval, b.interval.reversed()), limits)
        case Op.NOT, [a]:
            return Bounds(
                a.interval.reversed().map(lambda end: apply(Op.SUB, end.like(-1), end)),
                (-1 - a.limits[1], -1 - a.limits[0]),
            )
        case Op.MUL, [a, b]:
            return Bounds(product(a, b), product_of(a.limits, b.limits))
        case Op.DIV, [a, b]:  # only the lowest value, divided by -1, wraps
            return Bounds(quotient(a, b), limits_before_wrapping(node, [a.limits, b.limits]))
        case Op.SHL, [a, _] if operands[1].limits[0] >= 0:
            factor = _power_of_two(node, operands[1])
            return Bounds(product(a, factor), product_of(a.limits, factor.limits))
    return None


def _widened(node: Expr, bounds: Bounds) -> Bounds:
    """The value in an i64. The upper half of u64 becomes negative there, which leaves its bits as they are."""
    limits = within_type(bounds.limits, node.type)
    if I64.holds(*limits):
        return Bounds(bounds.interval.map(partial(cast, I64)), limits)
    return Bounds(_if_it_fits(apply(Op.LE, bounds.ends[1], I64.highest), I64, *bounds.ends), (I64.lowest, I64.highest))


def _if_it_fits(fits: Expr, type_: Type, low: Expr, high: Expr) -> Interval:
    return Interval(select(fits, cast(type_, low), type_.lowest), select(fits, cast(type_, high), type_.highest))


def _power_of_two(shift: Apply, amount: Bounds) -> Bounds:
    """The factor that a shift multiplies by. Any amount past the width does the same as the width."""
    width = shift.type.bits
    low, high = (2 ** min(end, width) for end in amount.limits)
    if low == high:
        return Bounds(Interval(Const(I64, low), Const(I64, low)), (low, high))
    amounts = Interval(amount.interval.min, amount.interval.max or shift.like(width))
    return Bounds(amounts.map(lambda end: Apply(Op.SHL, (Const(I64, 1), cast(I64, least(end, width))))), (low, high))


def _wrapped(type_: Type, exact: Bounds) -> Bounds:
    """Counting from the type's lowest value, each run of 2^bits integers is one *turn* round the type."""
    first, last = (int(limit - type_.lowest) >> type_.bits for limit in exact.limits)
    if first == last:
        limits = type_.wrap(int(exact.limits[0])), type_.wrap(int(exact.limits[1]))
        return Bounds(exact.interval.map(partial(cast, type_)), limits, unwrapped=exact)
    low, high = exact.interval
    interval = low and high and _if_it_fits(apply(Op.EQ, _turn(low, type_), _turn(high, type_)), type_, low, high)
    return Bounds(interval or Interval(), (type_.lowest, type_.highest), unwrapped=exact)


def _turn(end: Expr, type_: Type) -> Expr:
    """In steps that cannot overflow."""
    if type_.bits == 64:
        return apply(Op.LT, end, 0)
    half_turns = apply(Op.DIV, end, 1 << type_.bits - 1)
    return apply(Op.DIV, apply(Op.ADD, half_turns, type_.kind == "int"), 2)


def in_register(node: Expr, bounds: Bounds) -> Interval:
    """The interval of an operand whose very bits matter.

    The ends of an i32's are exact, and may lie outside the type. A hash such as `(x*73856093) ^ y` then overflows,
    which is the program's error, but one that must not lead outside a buffer.
    """
    low, high = bounds.interval
    if node.type is not I32 or not (low and high) or I32.holds(*bounds.limits) or _is_near_a_coordinate(node):
        return bounds.interval
    fits = both(apply(Op.LE, low.like(I32.lowest), low), apply(Op.LE, high, I32.highest))
    return _if_it_fits(fits, I32, low, high)


def _is_near_a_coordinate(node: Expr) -> bool:
    if isinstance(node, Sum):
        return all(
            isinstance(a, Variable) and abs(c) <= _SMALL_COEFFICIENT for a, c in zip(node.args, node.coefficients)
        )
    return isinstance(node, Variable)
