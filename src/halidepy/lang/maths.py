"""Functions of floats. An integer argument becomes f32, and a second argument takes the first one's type."""

from __future__ import annotations

import math
from collections.abc import Callable

from halidepy.ir.expr import Apply, Const
from halidepy.ir.ops import Op
from halidepy.lang.expr import Expr, Value, as_node
from halidepy.lang.operators import abs
from halidepy.lang.promotion import convert, require_float, to_float


def _of_one_float(op: Op) -> Callable[[Value], Expr]:
    return lambda value: Expr(Apply(op, (to_float(as_node(value)),)))


floor, ceil, round, trunc = map(_of_one_float, (Op.FLOOR, Op.CEIL, Op.ROUND, Op.TRUNC))
sqrt, exp, log, erf = map(_of_one_float, (Op.SQRT, Op.EXP, Op.LOG, Op.ERF))
sin, cos, tan = map(_of_one_float, (Op.SIN, Op.COS, Op.TAN))
asin, acos, atan = map(_of_one_float, (Op.ASIN, Op.ACOS, Op.ATAN))
sinh, cosh, tanh = map(_of_one_float, (Op.SINH, Op.COSH, Op.TANH))
asinh, acosh, atanh = map(_of_one_float, (Op.ASINH, Op.ACOSH, Op.ATANH))


def atan2(y: Value, x: Value) -> Expr:
    rise = to_float(as_node(y))
    return Expr(Apply(Op.ATAN2, (rise, convert(rise.type, as_node(x)))))


def pow(base: Value, exponent: Value) -> Expr:
    """A constant integer exponent multiplies out, in the base's own type."""
    return Expr(base) ** exponent


def hypot(x: Value, y: Value) -> Expr:
    return sqrt(Expr(x) * Expr(x) + Expr(y) * Expr(y))


def fract(value: Value) -> Expr:
    """The part after the point, with the value's sign."""
    return Expr(value) - trunc(value)


# Halide's own are rougher and quicker than its exact ones. Ours are already vector polynomials.
fast_exp, fast_log, fast_pow, fast_sin, fast_cos = exp, log, pow, sin, cos


def fast_inverse(value: Value) -> Expr:
    return 1 / Expr(to_float(as_node(value)))


def fast_inverse_sqrt(value: Value) -> Expr:
    return 1 / sqrt(value)


def _float(what: str, value: Value) -> Expr:
    require_float(what, as_node(value))
    return Expr(value)


def is_nan(value: Value) -> Expr:
    x = _float("is_nan", value)
    return x != x


def is_inf(value: Value) -> Expr:
    x = _float("is_inf", value)
    return abs(x) == Const(x._node.type, math.inf)


def is_finite(value: Value) -> Expr:
    x = _float("is_finite", value)
    return abs(x) < Const(x._node.type, math.inf)
