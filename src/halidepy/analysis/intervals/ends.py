"""What interval arithmetic knows of a value, and shorthand for building the ends of intervals."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from halidepy.analysis.constants import fold_constants
from halidepy.analysis.ranges import UNLIMITED, Limits
from halidepy.ir.expr import FALSE, Apply, Const, Expr
from halidepy.ir.ops import COMPARISONS, Op
from halidepy.ir.types import BOOL, I32, I64, Number, Type

_VAST = {I32: 2**31 - 1, I64: 2**62}
"""An end so far out says nothing, and arithmetic on it would overflow."""


class Interval(NamedTuple):
    """An end that is None is unbounded. The ends have the type of the value, and read no data."""

    min: Expr | None = None
    max: Expr | None = None

    @property
    def is_point(self) -> bool:
        return self.min is not None and self.min is self.max

    def map(self, function: Callable[[Expr], Expr]) -> Interval:
        """The image under an increasing function."""
        return Interval(self.min and function(self.min), self.max and function(self.max))

    def reversed(self) -> Interval:
        return Interval(self.max, self.min)


class Bounds(NamedTuple):
    """All that is known of a node's value. Only an i32 or an i64 can lack an end: a float has the infinities."""

    interval: Interval
    limits: Limits = UNLIMITED
    """Constant bounds, which hold whatever the variables' ranges are."""
    nan: Expr = FALSE
    """The condition under which a float may be NaN. Its interval and its limits speak for its other values."""
    ever_nan: bool = False
    """As `nan`, whatever the variables' ranges are."""
    unwrapped: Bounds | None = None
    """For an integer that may have wrapped, bounds on what it would be if it had not."""
    is_exact: bool = False
    """Whether the node stands still, so that both ends are the node itself. Ends that merely coincide do not count."""

    @property
    def ends(self) -> tuple[Expr, Expr]:
        low, high = self.interval
        assert low and high
        return low, high


def constant_interval(type_: Type, limits: Limits) -> Interval:
    vast = _VAST.get(type_, math.inf)
    return Interval(*(Const(type_, end) if type_.is_float or abs(end) < vast else None for end in limits))


def is_vast(end: Expr) -> bool:
    return isinstance(end, Const) and abs(end.value) >= _VAST.get(end.type, math.inf)


def apply(op: Op, first: Expr, *others: Expr | Number, type_: Type | None = None) -> Expr:
    """A node, or its value if that is plain. An end that is constant must look so, for the rules above it to see."""
    args = (first, *map(first.like, others))
    type_ = type_ or (BOOL if op in COMPARISONS else args[-1].type)
    return fold_constants(op, args, type_) or Apply(op, args, type_)


def cast(type_: Type, end: Expr) -> Expr:
    return end if end.type is type_ else apply(Op.CAST, end, type_=type_)


def select(condition: Expr, if_true: Expr, if_false: Expr | Number) -> Expr:
    return apply(Op.SELECT, condition, if_true, if_true.like(if_false))


def least(first: Expr, *others: Expr | Number) -> Expr:
    return reduce(lambda a, b: apply(Op.MIN, a, b), others, first)


def greatest(first: Expr, *others: Expr | Number) -> Expr:
    return reduce(lambda a, b: apply(Op.MAX, a, b), others, first)


def both(*conditions: Expr) -> Expr:
    return reduce(lambda a, b: apply(Op.AND, a, b), conditions)


def either(*conditions: Expr) -> Expr:
    return reduce(lambda a, b: apply(Op.OR, a, b), conditions)


def negation(condition: Expr) -> Expr:
    return apply(Op.NOT, condition)


def end_by_end(op: Op, a: Interval, b: Interval) -> Interval:
    """The operator on the two lower ends and on the two upper ends."""
    return Interval(*(first and second and apply(op, first, second) for first, second in zip(a, b)))


def union(a: Interval, b: Interval) -> Interval:
    return Interval(a.min and b.min and least(a.min, b.min), a.max and b.max and greatest(a.max, b.max))


def intersection(a: Interval, b: Interval) -> Interval:
    low, high = a.min and b.min and greatest(a.min, b.min), a.max and b.max and least(a.max, b.max)
    return Interval(low or a.min or b.min, high or a.max or b.max)


def scaled(op: Op, interval: Interval, factor: Const) -> Interval:
    """Multiplied or divided by a constant."""
    if op is Op.MUL and factor.value == 0:
        return Interval(factor, factor)
    ordered = interval if factor.value >= 0 else interval.reversed()
    return ordered.map(lambda end: apply(op, end, factor))


def corners(combine: Callable[[Expr, Expr], Expr], a: Interval, b: Interval) -> Interval:
    """For an operator that is monotonic in each operand, in a direction that may depend on the other."""
    if not (a.min and a.max and b.min and b.max):
        return Interval()
    results = dict.fromkeys(combine(x, y) for x in (a.min, a.max) for y in (b.min, b.max))
    return Interval(least(*results), greatest(*results))
