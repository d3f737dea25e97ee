"""The intervals of floats.

Rounding never reverses an order, so the ends are worked out by the very operations that the values are. What needs care
is NaN, which lies in no interval. `min` and `max` can turn it back into a number, and a cast into its type's lowest:

    with v in [-100, 155]:     sqrt(v)                    is in [0, 12.4], or NaN
                               clamp(sqrt(v), 0, 255)     is in [0, 255], since NaN becomes the upper limit

So each interval comes with the condition under which the value may be NaN. An end is NaN only if the value surely is.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from halidepy.analysis.intervals.ends import (
    Bounds,
    Interval,
    apply,
    both,
    cast,
    corners,
    either,
    greatest,
    least,
    scaled,
    select,
)
from halidepy.analysis.ranges import UNLIMITED, within_type
from halidepy.ir.build import is_op
from halidepy.ir.expr import FALSE, TRUE, Apply, Const, Expr
from halidepy.ir.ops import ROUNDINGS, STRICT_FORM, TRANSCENDENTALS, Op

_PLAIN_FORM = {strict: plain for plain, strict in STRICT_FORM.items()}
OPERATORS = {*STRICT_FORM, *_PLAIN_FORM, *ROUNDINGS, *TRANSCENDENTALS}
OPERATORS |= {Op.CAST, Op.DIV, Op.MIN, Op.MAX, Op.NEG, Op.ABS, Op.SQRT}

_LARGEST = 1.7976931348623157e308
_HALF_TURN = 3.15
"""More than pi in every type."""
_FUNCTIONS = {  # those with a fixed interval: the operands that do not give NaN, and the results
    Op.SIN: ((-_LARGEST, _LARGEST), (-1, 1)),
    Op.COS: ((-_LARGEST, _LARGEST), (-1, 1)),
    Op.TAN: ((-_LARGEST, _LARGEST), UNLIMITED),
    Op.TANH: (UNLIMITED, (-1, 1)),
    Op.ERF: (UNLIMITED, (-1, 1)),
    Op.ASIN: ((-1, 1), (-_HALF_TURN / 2, _HALF_TURN / 2)),
    Op.ACOS: ((-1, 1), (0, _HALF_TURN)),
    Op.ATAN: (UNLIMITED, (-_HALF_TURN / 2, _HALF_TURN / 2)),
    Op.ATAN2: (UNLIMITED, (-_HALF_TURN, _HALF_TURN)),
    Op.SINH: (UNLIMITED, UNLIMITED),
    Op.COSH: (UNLIMITED, (0, math.inf)),
    Op.ASINH: (UNLIMITED, UNLIMITED),
    Op.ACOSH: ((1, math.inf), (0, math.inf)),
    Op.ATANH: ((-1, 1), UNLIMITED),
}
_ERROR_IN_ULPS = 4
"""How far `exp`, `log` and `%` can be from the truth, twice over, since both the end and the value may be out."""


class Floats(NamedTuple):
    low: Expr
    high: Expr
    nan: Expr = FALSE

    @property
    def has_zero(self) -> Expr:
        return both(apply(Op.LE, self.low, 0), apply(Op.LE, self.high.like(0), self.high))

    @property
    def has_infinity(self) -> Expr:
        return either(_is(self.low, -math.inf), _is(self.high, math.inf))

    def magnitudes(self) -> Floats:
        low, high = self.low, self.high
        return Floats(greatest(low, apply(Op.NEG, high), 0), greatest(apply(Op.NEG, low), high), self.nan)


def of_constant(node: Const) -> Bounds:
    return (
        Bounds(Interval(), UNLIMITED, TRUE, True) if math.isnan(node.value) else Bounds(Interval(), (node.value,) * 2)
    )


def is_nan(value: Expr) -> Expr:
    return apply(Op.NE, value, value)


def _is(end: Expr, value: float) -> Expr:
    return apply(Op.EQ, end, value)


def apply_to(node: Apply, operands: Sequence[Bounds], inner: Callable[[Expr], Bounds]) -> Bounds:
    """The rule runs twice. On the operands' constant limits, it gives the result's, and whether NaN can ever arise."""
    args, rule = node.args, _rule
    if not args[0].reads_data and None in operands[0].interval:  # a coordinate that has no bounds gains none here
        return Bounds(Interval(), UNLIMITED)
    if remainder := as_remainder(node):
        args, operands, rule = remainder, list(map(inner, remainder)), _remainder
    constants = [Floats(*_limits_as_ends(arg, b), TRUE if b.ever_nan else FALSE) for arg, b in zip(args, operands)]
    low, high, nan = rule(node, constants, True)
    assert isinstance(low, Const) and isinstance(high, Const)
    limits = UNLIMITED if math.isnan(low.value) or math.isnan(high.value) else (low.value, high.value)
    ends = [Floats(b.interval.min or c.low, b.interval.max or c.high, b.nan) for b, c in zip(operands, constants)]
    found = rule(node, ends, nan is TRUE)
    return Bounds(Interval(found.low, found.high), limits, found.nan if nan is TRUE else FALSE, nan is TRUE)


def _limits_as_ends(node: Expr, bounds: Bounds) -> tuple[Expr, Expr]:
    low, high = within_type(bounds.limits, node.type)
    return Const(node.type, low), Const(node.type, high)


def _rule(node: Apply, operands: Sequence[Floats], may_be_nan: bool) -> Floats:
    a, b, op = operands[0], operands[-1], _PLAIN_FORM.get(node.op, node.op)
    match op:
        case Op.CAST if node.type.kind == "bool":
            return Floats(FALSE, TRUE)
        case Op.CAST if not node.type.is_float:
            return Floats(select(a.nan, node.like(node.type.lowest), cast(node.type, a.low)), cast(node.type, a.high))
        case Op.CAST:
            return Floats(cast(node.type, a.low), cast(node.type, a.high), a.nan)
        case Op.ADD | Op.SUB:
            return _sum(op, a, b, may_be_nan)
        case Op.MUL if node.args[0] is node.args[1]:
            low, high, nan = a.magnitudes()
            return Floats(apply(op, low, low), apply(op, high, high), nan)
        case Op.MUL | Op.DIV:
            return _product(op, a, b, may_be_nan)
        case Op.MIN:  # it gives its second operand if either is NaN
            return Floats(least(a.low, b.low), select(a.nan, b.high, least(a.high, b.high)), b.nan)
        case Op.MAX:
            return Floats(select(a.nan, b.low, greatest(a.low, b.low)), greatest(a.high, b.high), b.nan)
        case Op.NEG:
            return Floats(apply(op, a.high), apply(op, a.low), a.nan)
        case Op.ABS:
            return a.magnitudes()
        case Op.FLOOR | Op.CEIL | Op.ROUND | Op.TRUNC:
            return Floats(apply(op, a.low), apply(op, a.high), a.nan)
        case Op.EXP:
            return Floats(_approximately(op, a.low, least), _approximately(op, a.high, greatest), a.nan)
        case Op.SQRT | Op.LOG:
            low, high, nan = greatest(a.low, 0), greatest(a.high, 0), either(a.nan, apply(Op.LT, a.low, 0))
            if op is Op.SQRT:
                return Floats(apply(op, low), apply(op, high), nan)
            return Floats(_approximately(op, low, least), _approximately(op, high, greatest), nan)
        case Op.POW:  # -0 to a negative odd power is -inf, and a negative base to a fraction is NaN
            is_positive = either(_exceeds(a.low, 0), both(apply(Op.LE, a.low.like(0), a.low), _exceeds(b.low, 0)))
            nan = either(a.nan, b.nan, apply(Op.LT, a.low, 0))
            return Floats(select(is_positive, node.like(0), -math.inf), node.like(math.inf), nan)
    (first, last), (lowest, highest) = _FUNCTIONS[op]
    strays = a.has_infinity if last == _LARGEST else either(apply(Op.LT, a.low, first), _exceeds(a.high, last))
    return Floats(node.like(lowest), node.like(highest), either(a.nan, b.nan, strays))


def _exceeds(end: Expr, value: float) -> Expr:
    return apply(Op.LT, end.like(value), end)


def _sum(op: Op, a: Floats, b: Floats, may_be_nan: bool) -> Floats:
    """Only infinities of opposite signs make NaN."""
    lowers, raises = (b.low, b.high) if op is Op.ADD else (b.high, b.low)
    low, high, down = apply(op, a.low, lowers), apply(op, a.high, raises), -math.inf if op is Op.ADD else math.inf
    if not may_be_nan:
        return Floats(low, high)
    cancels = either(both(_is(a.high, math.inf), _is(lowers, down)), both(_is(a.low, -math.inf), _is(raises, -down)))
    low = low.like(-math.inf) if TRUE in (_is(a.low, -math.inf), _is(lowers, down)) else greatest(low, -math.inf)
    high = high.like(math.inf) if TRUE in (_is(a.high, math.inf), _is(raises, -down)) else least(high, math.inf)
    return Floats(low, high, either(a.nan, b.nan, cancels))


def _product(op: Op, a: Floats, b: Floats, may_be_nan: bool) -> Floats:
    """0 * inf, 0 / 0 and inf / inf are NaN. Near such a corner, the other three bound all but 0."""
    for value, factor in [(a, b), (b, a)] if op is Op.MUL else [(a, b)]:
        if factor.low is factor.high and isinstance(factor.low, Const) and 0 < abs(factor.low.value) < math.inf:
            ends = Bounds(scaled(op, Interval(value.low, value.high), factor.low)).ends
            return Floats(*ends, either(a.nan, b.nan))

    def corner(x: Expr, y: Expr) -> Expr:
        result = apply(op, x, y)
        return select(is_nan(result), x.like(0), result) if may_be_nan else result

    low, high = Bounds(corners(corner, Interval(a.low, a.high), Interval(b.low, b.high))).ends
    if op is Op.MUL:
        makes_nan = either(both(a.has_zero, b.has_infinity), both(a.has_infinity, b.has_zero))
    else:
        makes_nan = either(both(a.has_zero, b.has_zero), both(a.has_infinity, b.has_infinity))
        low, high = select(b.has_zero, low.like(-math.inf), low), select(b.has_zero, high.like(math.inf), high)
    return Floats(low, high, either(a.nan, b.nan, makes_nan))


def _approximately(op: Op, end: Expr, outermost: Callable[..., Expr]) -> Expr:
    """The value at an end, moved outwards unless it is sure to bound those within.

    The polynomials are monotonic except, by an ulp, for `exp` below 0 and for `log` beyond 9 either way. A constant end
    is worked out exactly, and so is sure only for exp(0).
    """
    value: Expr = Apply(op, (end,))
    if isinstance(end, Const):
        with np.errstate(all="ignore"):
            value = end.like(float((np.exp if op is Op.EXP else np.log)(end.value)))
    moved = outermost(*(apply(Op.MUL, value, 1 + sign * _rounding_error(end)) for sign in (-1, 1)))
    if isinstance(end, Const):
        return value if op is Op.EXP and end.value == 0 else moved
    is_sure = apply(Op.LE, end.like(0), end) if op is Op.EXP else apply(Op.LT, apply(Op.ABS, value), 9)
    return select(is_sure, value, moved)


def _rounding_error(value: Expr) -> float:
    return _ERROR_IN_ULPS * (2.0**-7 if value.type.kind == "bfloat" else float(np.finfo(value.type.dtype).eps))


def as_remainder(node: Expr) -> tuple[Expr, ...] | None:
    """The operands of `a % b`, which for floats is written `a - b*floor(a/b)`."""
    match node:
        case Apply(Op.SUB | Op.STRICT_SUB, (a, Apply(Op.MUL | Op.STRICT_MUL, (b, whole)))) if is_op(whole, Op.FLOOR):
            return (a, b) if is_op(whole.args[0], Op.DIV) and whole.args[0].args == (a, b) else None
    return None


def _remainder(node: Apply, operands: Sequence[Floats], may_be_nan: bool) -> Floats:
    """It lies between 0 and the divisor, but for the rounding of a quotient that may be far larger."""
    a, b = operands
    dividend, divisor = node.args[0], node.args[1].args[0]
    largest, (nearest, furthest, _) = a.magnitudes().high, b.magnitudes()
    error = apply(Op.MUL, apply(Op.ADD, largest, furthest), _rounding_error(node))
    is_whole = is_op(dividend, Op.CAST) and not dividend.args[0].type.is_float
    if is_whole and isinstance(divisor, Const) and divisor.value >= 1 and math.frexp(divisor.value)[0] == 0.5:
        error = node.like(0)  # dividing by a power of two rounds nothing
    reach = apply(Op.MUL, apply(Op.ADD, greatest(apply(Op.DIV, largest, nearest), largest), furthest), 2)
    is_finite, infinity = apply(Op.LT, reach, math.inf), node.like(math.inf)
    bounded = partial(select, both(is_finite, _exceeds(nearest, 0)))
    low, high = apply(Op.SUB, least(b.low, 0), error), apply(Op.ADD, greatest(b.high, 0), error)
    return Floats(bounded(low, -math.inf), bounded(high, infinity), either(a.nan, b.nan, bounded(FALSE, TRUE)))
