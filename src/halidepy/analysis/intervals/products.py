"""The intervals of products and quotients of integers, whose direction depends on their operands' signs."""

from __future__ import annotations

from functools import partial

from halidepy.analysis.intervals.ends import (
    Bounds,
    Interval,
    apply,
    corners,
    end_by_end,
    greatest,
    least,
    scaled,
    select,
    union,
)
from halidepy.ir.expr import FALSE, Const
from halidepy.ir.ops import Op


def product(a: Bounds, b: Bounds) -> Interval:
    for value, factor in (a.interval, b.interval), (b.interval, a.interval):
        if factor.is_point and isinstance(factor.min, Const):
            return scaled(Op.MUL, value, factor.min)
    if a.limits[0] >= 0 and b.limits[0] >= 0:
        return end_by_end(Op.MUL, a.interval, b.interval)
    return corners(partial(apply, Op.MUL), a.interval, b.interval)


def quotient(dividend: Bounds, divisor: Bounds) -> Interval:
    a, b = dividend.interval, divisor.interval
    if divisor.is_exact and isinstance(b.min, Const):
        return scaled(Op.DIV, a, b.min)
    ordinary = corners(partial(apply, Op.DIV), a, b)
    if divisor.is_exact or (ordinary.min and not divisor.limits[0] <= 0 <= divisor.limits[1]):
        return ordinary
    if not (a.min and a.max):
        return Interval()
    # No quotient is further from 0 than its dividend, and only a negative divisor changes the sign.
    worst = Interval(least(a.min, 0), greatest(a.max, 0))
    if divisor.limits[0] < 0:
        is_never_negative = apply(Op.LE, b.min.like(0), b.min) if b.min else FALSE
        either_sign = union(a, scaled(Op.MUL, a, Const(a.min.type, -1)))
        worst = Interval(*(x and y and select(is_never_negative, x, y) for x, y in zip(worst, either_sign)))
    if not (b.min and b.max and ordinary.min and ordinary.max and worst.min and worst.max):
        return worst
    misses_zero = apply(Op.OR, apply(Op.LT, b.min.like(0), b.min), apply(Op.LT, b.max, 0))
    return Interval(select(misses_zero, ordinary.min, worst.min), select(misses_zero, ordinary.max, worst.max))
