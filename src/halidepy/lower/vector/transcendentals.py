"""Replace exp, log, pow, tanh, erf, sin and cos with arithmetic, since a call to libm would be one lane at a time.

    before:  tanh(x)
    after:   max(-1, min(1, c * P(c*c) / Q(c*c)))   where c = max(-9.1, min(9.1, x))

Each function reduces its argument to a short range, evaluates a polynomial there, and undoes the reduction. Nothing
branches or reads a table, and scalar and vector code get the same formula. The errors are in docs/maths.md; they hold
whether or not a multiply and an add are fused.

Coefficients are listed from the constant term up. All are minimax fits for the whole function's relative error, found
by Lawson's reweighted least squares.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from halidepy.ir import stmt as s
from halidepy.ir.build import cast, eq, lt, negate, select
from halidepy.ir.expr import Apply, Const, Expr
from halidepy.ir.ops import Op
from halidepy.ir.traverse import rewriter
from halidepy.ir.types import BF16, F16, F32, F64, I32, U32, Number
from halidepy.lower.state import Lowering

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2, to 3.1e-9
_EXP = (0.49999994, 0.16666521, 0.041668274, 0.00836868, 0.0013820099)
# (log(1 + f) - f) / f^2 for 1 + f between sqrt(1/2) and sqrt(2), to 3e-8
_LOG = (-0.4999999, 0.33333948, -0.25001785, 0.19962157, -0.1657003, 0.14916763, -0.14309868, 0.087405376)
# (log(1 + f) - f + f^2 / 2 - f^3 / 3) / f^4 on the same range, to 1.2e-9
_LOG_TAIL = (-0.25000015, 0.20000972, -0.16666985, 0.14238885, -0.12432724, 0.11786253, -0.114871845, 0.06733687)
# sin(r) / r in r^2 for |r| <= pi / 2 + 0.005, to 6.5e-9
_SIN = (1.0, -0.1666666, 0.008333067, -0.00019809559, 2.6054877e-06)
# tanh(x) / x as a ratio in x^2 for |x| <= 9.1, to 2.4e-8
_TANH_ABOVE = (1.0, 0.13377501, 0.0034912922, 2.0534126e-05, 1.3242911e-08)
_TANH_BELOW = (1.0, 0.46710822, 0.02586092, 0.00032784243, 7.7324836e-07)
# erf(x) / x as a ratio in x^2 for |x| <= 3.95, to 5.2e-8
_ERF_ABOVE = (1.1283792, 0.17639491, 0.05091844, 0.003178739, 0.0002741042, 2.1840815e-06)
_ERF_BELOW = (1.0, 0.48966053, 0.10834038, 0.013781913, 0.0010253732, 3.8928876e-05)

# Constants as sums. All parts but the last have so few bits that a whole multiple of one is exact.
_LN2_PARTS = (0.693359375, -2.1219444e-4)
_PI_PARTS = (3.140625, 0.0009670257568359375, 6.277114152908325e-07, 1.2154201e-10)

_ROUNDER = 1.5 * 2**23
"""Floats near this are one apart, so adding it rounds to an integer, and leaves that integer in the low bits."""

_MANTISSA_BITS, _EXPONENT_BIAS, _SIGN_BIT = 23, 127, 31
_SQRT_HALF_BITS = 0x3F3504F3
_EXP_RANGE = (-110.0, 89.0)  # beyond it, exp is zero or infinite


def expand_transcendentals(lowering: Lowering) -> Lowering:
    return lowering.with_body(s.map_expressions(lowering.body, rewriter(expand_transcendental)))


def expand_transcendental(node: Expr) -> Expr:
    """The arithmetic for a scalar f32 or 16-bit node of one of these functions. Any other node is returned as it is."""
    if not isinstance(node, Apply) or node.op not in _EXPANSIONS or node.type not in (F32, F16, BF16):
        return node
    return cast(node.type, _EXPANSIONS[node.op](*(cast(F32, arg) for arg in node.args)))


def _exp(x: Expr) -> Expr:
    """exp(x) = 2^n * exp(r), where x = n * ln(2) + r."""
    x = _clamp(x, *_EXP_RANGE)
    n, biased = _nearest_power_of_two(x)
    return _scaled_exp(_subtract_multiple(x, n, _LN2_PARTS), biased)


def _nearest_power_of_two(x: Expr) -> tuple[Expr, Expr]:
    """The n for which 2^n is nearest exp(x): as a float, and in the low bits of a u32, with two exponent biases."""
    return _round(x * x.like(1 / math.log(2)), 2 * _EXPONENT_BIAS)


def _scaled_exp(r: Expr, biased: Expr) -> Expr:
    # 2^n itself may be out of range when the result is not, so it is applied in two halves. That also makes the
    # multiplications overflow to infinity and underflow through the denormals by themselves.
    half = _shift_left(_shift_right(biased, 1), _MANTISSA_BITS)
    rest = _shift_left(biased, _MANTISSA_BITS) - half
    return Apply(Op.STRICT_MUL, (_polynomial(r, (1, 1, *_EXP)) * _from_bits(half), _from_bits(rest)))


def _log(x: Expr) -> Expr:
    """log(x) = n * ln(2) + log(1 + f), where x = 2^n * (1 + f)."""
    n, f = _split_exponent(x)
    log_mantissa = _polynomial(f, _LOG) * (f * f) + f
    return _with_log_limits(x, n * n.like(math.log(2)) + log_mantissa)


def _split_exponent(x: Expr) -> tuple[Expr, Expr]:
    """n and f such that x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2), for a positive and finite x."""
    normalised = _bits(x * 2**_MANTISSA_BITS) - (_MANTISSA_BITS << _MANTISSA_BITS)
    # Subtracting the bits of sqrt(1/2) borrows from the exponent exactly when the mantissa is below sqrt(2).
    shifted = select(lt(x, 2.0**-126), normalised, _bits(x)) - _SQRT_HALF_BITS
    exponent = _shift_right(Apply(Op.REINTERPRET, (shifted,), I32), _MANTISSA_BITS)
    mantissa = Apply(Op.AND, (shifted, shifted.like(2**_MANTISSA_BITS - 1))) + _SQRT_HALF_BITS
    return cast(F32, exponent), _from_bits(mantissa) - 1


def _with_log_limits(x: Expr, value: Expr) -> Expr:
    """`value` where x is positive and finite, and log(x) elsewhere."""
    not_positive = select(eq(x, 0), x.like(-math.inf), math.nan)
    return select(lt(x.like(0), x), select(lt(x, math.inf), value, x), not_positive)


def _pow(x: Expr, y: Expr) -> Expr:
    """|x|^y = exp(y * log|x|), with C's rules for signs, zeros and infinities."""
    size = Apply(Op.ABS, (x,))
    n, f = _split_exponent(size)
    # exp turns its argument's absolute error into a relative one, so the logarithm's leading terms need an f64.
    wide_f, tail = cast(F64, f), cast(F64, _polynomial(f, _LOG_TAIL))
    log_mantissa = _polynomial(wide_f, (1, -1 / 2, 1 / 3, tail)) * wide_f
    logarithm = cast(F64, _with_log_limits(size, n)) * Const(F64, math.log(2)) + log_mantissa
    product = _clamp(cast(F64, y) * logarithm, *_EXP_RANGE)
    power, biased = _nearest_power_of_two(cast(F32, product))
    r = _subtract_multiple(product, cast(F64, power), [math.log(2)])
    magnitude = select(Apply(Op.OR, (eq(y, 0), eq(size, 1))), x.like(1), _scaled_exp(cast(F32, r), biased))

    is_odd = Apply(Op.AND, (_is_whole(y), negate(_is_whole(y * y.like(0.5)))))
    sign = Apply(Op.AND, (_bits(x), Const(U32, 1 << _SIGN_BIT)))
    is_complex = Apply(Op.AND, (Apply(Op.AND, (lt(x, 0), lt(size, math.inf))), negate(_is_whole(y))))
    return select(is_complex, x.like(math.nan), select(is_odd, _flip_sign(magnitude, sign), magnitude))


def _is_whole(x: Expr) -> Expr:
    return eq(Apply(Op.TRUNC, (x,)), x)


def _tanh(x: Expr) -> Expr:
    return _sigmoid(_clamp(x, -9.1, 9.1), _TANH_ABOVE, _TANH_BELOW)


def _erf(x: Expr) -> Expr:
    return _sigmoid(_clamp(x, -3.95, 3.95), _ERF_ABOVE, _ERF_BELOW)


def _sigmoid(x: Expr, above: Sequence[float], below: Sequence[float]) -> Expr:
    """An odd function that levels off at 1. A ratio follows that shape in far fewer terms than a polynomial."""
    square = x * x
    return _clamp(Apply(Op.DIV, (x * _polynomial(square, above), _polynomial(square, below))), -1, 1)


def _sin(x: Expr) -> Expr:
    """sin(x) = (-1)^n * sin(x - n * pi)."""
    n, bits = _round(x * x.like(1 / math.pi))
    return _signed_sine(_subtract_multiple(x, n, _PI_PARTS), bits)


def _cos(x: Expr) -> Expr:
    """cos(x) = (-1)^n * sin(x - (n - 1/2) * pi). Adding pi / 2 to x first would lose its low bits."""
    n, bits = _round(x * x.like(1 / math.pi) + x.like(0.5))
    return _signed_sine(_subtract_multiple(x, n - n.like(0.5), _PI_PARTS), bits)


def _signed_sine(r: Expr, half_turns: Expr) -> Expr:
    # The clamp also covers arguments so large that the reduction fails.
    return _flip_sign(_clamp(r * _polynomial(r * r, _SIN), -1, 1), _shift_left(half_turns, _SIGN_BIT))


def _polynomial(x: Expr, coefficients: Sequence[Expr | Number]) -> Expr:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + x.like(coefficient)
    return total


def _round(x: Expr, bias: int = 0) -> tuple[Expr, Expr]:
    """The nearest integer: as a float and, plus `bias`, in the low bits of a u32. A saturating cast would cost more."""
    rounder = x.like(_ROUNDER + bias)
    shifted = x + rounder
    return Apply(Op.STRICT_SUB, (shifted, rounder)), _bits(shifted)


def _subtract_multiple(x: Expr, n: Expr, parts: Sequence[float]) -> Expr:
    """x - n * sum(parts), accurate although nearly all of x cancels (Cody and Waite's method)."""
    for part in parts:
        x = n * n.like(-part) + x
    return x


def _clamp(x: Expr, low: float, high: float) -> Expr:
    """x is the second operand both times, so a NaN comes through."""
    return Apply(Op.MAX, (x.like(low), Apply(Op.MIN, (x.like(high), x))))


def _bits(x: Expr) -> Expr:
    return Apply(Op.REINTERPRET, (x,), U32)


def _from_bits(bits: Expr) -> Expr:
    return Apply(Op.REINTERPRET, (bits,), F32)


def _flip_sign(x: Expr, sign_bit: Expr) -> Expr:
    return _from_bits(Apply(Op.XOR, (_bits(x), sign_bit)))


def _shift_left(bits: Expr, amount: int) -> Expr:
    return Apply(Op.SHL, (bits, bits.like(amount)))


def _shift_right(bits: Expr, amount: int) -> Expr:
    return Apply(Op.SHR, (bits, bits.like(amount)))


_EXPANSIONS: dict[Op, Callable[..., Expr]] = {
    Op.EXP: _exp,
    Op.LOG: _log,
    Op.POW: _pow,
    Op.TANH: _tanh,
    Op.ERF: _erf,
    Op.SIN: _sin,
    Op.COS: _cos,
}
