"""Functions of floats. An integer argument becomes f32, and a second argument takes the first one's type."""

from __future__ import annotations

import math

from halidepy.ir.expr import Apply, Const
from halidepy.ir.ops import Op
from halidepy.lang.expr.expr import Expr, IntoExpr, as_node
from halidepy.lang.expr.operators import abs
from halidepy.lang.expr.promotion import convert, require_float, to_float


def _apply(op: Op, value: IntoExpr) -> Expr:
    return Expr(Apply(op, (to_float(as_node(value)),)))


def floor(value: IntoExpr) -> Expr:
    """The nearest whole number at or below, as a float."""
    return _apply(Op.FLOOR, value)


def ceil(value: IntoExpr) -> Expr:
    """The nearest whole number at or above, as a float."""
    return _apply(Op.CEIL, value)


def round(value: IntoExpr) -> Expr:
    """The nearest whole number, as a float. Halves go to the even one."""
    return _apply(Op.ROUND, value)


def trunc(value: IntoExpr) -> Expr:
    """The nearest whole number towards zero, as a float."""
    return _apply(Op.TRUNC, value)


def sqrt(value: IntoExpr) -> Expr:
    """The square root."""
    return _apply(Op.SQRT, value)


def exp(value: IntoExpr) -> Expr:
    """e to this power."""
    return _apply(Op.EXP, value)


def log(value: IntoExpr) -> Expr:
    """The natural logarithm."""
    return _apply(Op.LOG, value)


def erf(value: IntoExpr) -> Expr:
    """The Gauss error function."""
    return _apply(Op.ERF, value)


def sin(value: IntoExpr) -> Expr:
    """The sine of an angle in radians."""
    return _apply(Op.SIN, value)


def cos(value: IntoExpr) -> Expr:
    """The cosine of an angle in radians."""
    return _apply(Op.COS, value)


def tan(value: IntoExpr) -> Expr:
    """The tangent of an angle in radians."""
    return _apply(Op.TAN, value)


def asin(value: IntoExpr) -> Expr:
    """The angle, from -π/2 to π/2, that has this sine."""
    return _apply(Op.ASIN, value)


def acos(value: IntoExpr) -> Expr:
    """The angle, from 0 to π, that has this cosine."""
    return _apply(Op.ACOS, value)


def atan(value: IntoExpr) -> Expr:
    """The angle, from -π/2 to π/2, that has this tangent."""
    return _apply(Op.ATAN, value)


def sinh(value: IntoExpr) -> Expr:
    """The hyperbolic sine."""
    return _apply(Op.SINH, value)


def cosh(value: IntoExpr) -> Expr:
    """The hyperbolic cosine."""
    return _apply(Op.COSH, value)


def tanh(value: IntoExpr) -> Expr:
    """The hyperbolic tangent."""
    return _apply(Op.TANH, value)


def asinh(value: IntoExpr) -> Expr:
    """The inverse of `sinh`."""
    return _apply(Op.ASINH, value)


def acosh(value: IntoExpr) -> Expr:
    """The inverse of `cosh`."""
    return _apply(Op.ACOSH, value)


def atanh(value: IntoExpr) -> Expr:
    """The inverse of `tanh`."""
    return _apply(Op.ATANH, value)


def atan2(y: IntoExpr, x: IntoExpr) -> Expr:
    """The angle of the point (x, y), from -π to π."""
    rise = to_float(as_node(y))
    return Expr(Apply(Op.ATAN2, (rise, convert(rise.type, as_node(x)))))


def pow(base: IntoExpr, exponent: IntoExpr) -> Expr:
    """`base ** exponent`. A constant integer exponent multiplies out, in the base's own type."""
    return Expr(base) ** exponent


def hypot(x: IntoExpr, y: IntoExpr) -> Expr:
    """`sqrt(x * x + y * y)`."""
    return sqrt(Expr(x) * Expr(x) + Expr(y) * Expr(y))


def fract(value: IntoExpr) -> Expr:
    """The part after the point, with the value's sign."""
    return Expr(value) - trunc(value)


# Halide's own are rougher and quicker than its exact ones. Ours are already vector polynomials.
fast_exp = exp
"""The same as `exp`."""
fast_log = log
"""The same as `log`."""
fast_pow = pow
"""The same as `pow`."""
fast_sin = sin
"""The same as `sin`."""
fast_cos = cos
"""The same as `cos`."""


def fast_inverse(value: IntoExpr) -> Expr:
    """`1 / value`, as a float."""
    return 1 / Expr(to_float(as_node(value)))


def fast_inverse_sqrt(value: IntoExpr) -> Expr:
    """`1 / sqrt(value)`."""
    return 1 / sqrt(value)


def _float(what: str, value: IntoExpr) -> Expr:
    require_float(what, as_node(value))
    return Expr(value)


def is_nan(value: IntoExpr) -> Expr:
    """Whether a float is NaN."""
    x = _float("is_nan", value)
    return x != x


def is_inf(value: IntoExpr) -> Expr:
    """Whether a float is infinite, of either sign."""
    x = _float("is_inf", value)
    return abs(x) == Const(x._node.type, math.inf)


def is_finite(value: IntoExpr) -> Expr:
    """Whether a float is neither infinite nor NaN."""
    x = _float("is_finite", value)
    return abs(x) < Const(x._node.type, math.inf)
