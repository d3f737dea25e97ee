"""Linear interpolation. A float weight runs from 0 to 1, and an unsigned one over the whole of its type."""

from __future__ import annotations

from halidepy.errors import HalideError
from halidepy.lang.expr.expr import Expr, IntoExpr
from halidepy.lang.expr.operators import cast, f64, of_one_type, select
from halidepy.lang.expr.types import Type, UInt
from halidepy.lang.library.fixed_point import widening_mul


def lerp(zero_value: IntoExpr, one_value: IntoExpr, weight: IntoExpr) -> Expr:
    """Interpolate linearly: the result is `zero_value` at a weight of 0, and `one_value` at the full weight.

    A float weight runs from 0 to 1, and an unsigned one over the whole of its type. The result has the two values'
    type. Integers round to the nearest.
    """
    a, b = map(Expr, of_one_type("lerp", [zero_value, one_value]))
    type_, w = a.type(), Expr(weight)
    if w.type().is_int():
        raise HalideError(
            f"The weight of lerp cannot have the type {w.type()}.", "Cast it to a float or unsigned type."
        )
    if type_.is_float():
        w = cast(type_, _fraction(w, type_))
        return a * (1 - w) + b * w
    if type_.is_bool():
        return Expr(select(w > (0.5 if w.type().is_float() else w.type().max() / 2), b, a))
    if type_.bits() == 64:
        raise HalideError("lerp does not work on 64-bit integers.", "Cast the values to f64 or to 32 bits.")
    unsigned = UInt(type_.bits())
    if type_ == unsigned:
        return _blend(a, b, _fixed_point(w, unsigned))
    # Flipping the top bit maps signed values to unsigned ones in the same order.
    top = cast(unsigned, type_.min())
    return cast(type_, _blend(cast(unsigned, a) ^ top, cast(unsigned, b) ^ top, _fixed_point(w, unsigned)) ^ top)


def _fraction(weight: Expr, type_: Type) -> Expr:
    if weight.type().is_float():
        return weight
    working = type_.with_bits(min(64, max(type_.bits(), 2 * weight.type().bits())))
    return cast(working, weight) / cast(working, weight.type().max())


def _fixed_point(weight: Expr, type_: Type) -> Expr:
    """The weight as an unsigned integer whose largest value stands for 1."""
    if weight.type().is_float():
        scaled = f64(weight) * type_.max() if type_.bits() >= weight.type().bits() else weight * type_.max()
        return cast(type_, scaled)
    have, want = weight._node.type.highest, type_._ir.highest  # each is 2**n - 1, so one divides the other
    if have > want:
        return cast(type_, weight / cast(weight.type(), have // want))
    return cast(type_, weight) * cast(type_, want // have)


def _blend(a: Expr, b: Expr, weight: Expr) -> Expr:
    bits = a.type().bits()
    total = widening_mul(a, ~weight) + widening_mul(b, weight)
    total += cast(total.type(), 1 << bits - 1)
    return cast(a.type(), (total + (total >> bits)) >> bits)  # divides by 2**bits - 1
