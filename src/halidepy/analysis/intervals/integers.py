"""The interval of an operator on integers that does not wrap."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from halidepy.analysis.intervals import bits
from halidepy.analysis.intervals.ends import (
    Bounds,
    Interval,
    apply,
    cast,
    end_by_end,
    greatest,
    intersection,
    least,
)
from halidepy.analysis.intervals.products import product, quotient
from halidepy.analysis.intervals.sums import interval_of_sum
from halidepy.analysis.intervals.wrapping import in_register
from halidepy.ir.expr import Apply, Expr, Sum
from halidepy.ir.ops import Op

IntervalOf = Callable[[Expr], Interval]


def interval_of(node: Expr, operands: Sequence[Bounds], inner: IntervalOf) -> Interval:
    """`inner` bounds any other expression over the same variables."""
    if isinstance(node, Sum):
        return interval_of_sum(node, operands, inner)
    if not isinstance(node, Apply):
        return Interval()
    match node.op, [operand.interval for operand in operands]:
        case Op.ADD, [a, b]:
            return end_by_end(Op.ADD, a, b)
        case Op.SUB, [a, b]:
            return end_by_end(Op.SUB, a, b.reversed())
        case Op.MUL, [Interval(Expr() as low, Expr() as high), _] if node.args[0] is node.args[1]:
            nearest = least(greatest(low, 0), high)
            return Interval(_squared(nearest), greatest(_squared(low), _squared(high)))
        case Op.MUL, _:
            return product(*operands)
        case Op.DIV, _:
            return quotient(*operands)
        case Op.MOD, [a, b]:
            remainders = Interval(node.like(0), _largest_remainder(b))
            return intersection(remainders, Interval(None, a.max)) if operands[0].limits[0] >= 0 else remainders
        case Op.MIN, [a, b]:
            return Interval(end_by_end(Op.MIN, a, b).min, intersection(a, b).max)
        case Op.MAX, [a, b]:
            return Interval(intersection(a, b).min, end_by_end(Op.MAX, a, b).max)
        case Op.ABSD, _:
            return _distance(node, *map(in_register, node.args, operands))
        case Op.CAST | Op.REINTERPRET, [a] if not node.args[0].type.is_float:
            return a.map(partial(cast, node.type))
    return bits.interval_of(node, operands)


def _squared(end: Expr) -> Expr:
    return apply(Op.MUL, end, end)


def _largest_remainder(divisor: Interval) -> Expr | None:
    """One less than the divisor's magnitude, in steps that cannot wrap."""
    low, high = divisor
    if not (low and high):
        return None
    if_positive = apply(Op.SUB, greatest(high, 1), 1)
    return greatest(if_positive, apply(Op.SUB, low.like(-1), low)) if low.type.kind == "int" else if_positive


def _distance(node: Apply, a: Interval, b: Interval) -> Interval:
    def excess(first: Expr | None, second: Expr | None) -> Expr | None:
        """How far the first lies above the second, or 0."""
        return first and second and apply(Op.ABSD, greatest(first, second), second, type_=node.type)

    gaps = [gap for gap in (excess(a.min, b.max), excess(b.min, a.max)) if gap]
    above, below = excess(a.max, b.min), excess(b.max, a.min)
    return Interval(greatest(*gaps) if gaps else None, above and below and greatest(above, below))
