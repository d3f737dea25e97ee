"""Elementwise arithmetic, comparison, logic and conversion."""

from __future__ import annotations

import functools
from collections.abc import Callable
from operator import add, and_, eq, ge, gt, le, lt, mul, or_, sub, xor
from typing import Any

import numpy as np

import halidepy as hl
from dnn.errors import expect
from dnn.layers.activations import clipped
from dnn.layers.indexing import common_dtype, expect_integers, expect_scalar, one_of
from dnn.layers.pointwise import elementwise, like
from dnn.layers.registry import Kind, operator
from dnn.layers.tensor import ExprLike, Tensor, cast, halide_type, literal

Binary = Callable[[ExprLike, ExprLike], ExprLike]


def maximum(a: ExprLike, b: ExprLike) -> ExprLike:
    """The larger, or NaN if either is."""
    return hl.select((a > b) | hl.is_nan(a), a, b) if a.type().is_float() else _ordered(hl.max, or_, a, b)


def minimum(a: ExprLike, b: ExprLike) -> ExprLike:
    return hl.select((a < b) | hl.is_nan(a), a, b) if a.type().is_float() else _ordered(hl.min, and_, a, b)


def _ordered(on_numbers: Binary, on_booleans: Binary, a: ExprLike, b: ExprLike) -> ExprLike:
    return (on_booleans if a.type().is_bool() else on_numbers)(a, b)


def divide(a: ExprLike, b: ExprLike) -> ExprLike:
    """ONNX rounds an integer quotient towards zero, where Halide keeps the remainder non-negative."""
    if not a.type().is_int():
        return a / b
    return hl.select((a < 0) & (a % b != 0), a / b + hl.select(b > 0, like(1, a), like(-1, a)), a / b)


def _register_binary(name: str, formula: Binary, kinds: str, result: type | None = None) -> None:
    @operator(name, Kind.ELEMENTWISE)
    def binary(a: Tensor, b: Tensor) -> Tensor:
        dtype = common_dtype(a, b)
        expect(dtype.kind in kinds, f"{name} does not apply to {dtype}")
        return elementwise(formula, a, b, dtype=result or dtype)


for _name, _formula in {"Add": add, "Sub": sub, "Mul": mul, "Div": divide}.items():
    _register_binary(_name, _formula, "iuf")
for _name, _formula in {"Less": lt, "LessOrEqual": le, "Greater": gt, "GreaterOrEqual": ge}.items():
    _register_binary(_name, _formula, "iuf", bool)
for _name, _formula in {"And": and_, "Or": or_, "Xor": xor}.items():
    _register_binary(_name, _formula, "b")
    _register_binary(f"Bitwise{_name}", _formula, "iu")
_register_binary("Equal", eq, "biuf", bool)


def _register_variadic(name: str, formula: Callable[..., ExprLike]) -> None:
    @operator(name, Kind.ELEMENTWISE)
    def variadic(first: Tensor, *rest: Tensor) -> Tensor:
        return elementwise(formula, first, *rest, cost=len(rest))


_register_variadic("Sum", lambda *terms: functools.reduce(add, terms))
_register_variadic("Mean", lambda *terms: functools.reduce(add, terms) / len(terms))
_register_variadic("Max", lambda *terms: functools.reduce(maximum, terms))
_register_variadic("Min", lambda *terms: functools.reduce(minimum, terms))


@operator("Not", Kind.ELEMENTWISE)
@operator("BitwiseNot", Kind.ELEMENTWISE)
def invert(x: Tensor) -> Tensor:
    expect(x.dtype.kind in "biu", f"cannot invert {x.dtype}")
    return elementwise(lambda a: ~a, x)


@operator("Pow", Kind.ELEMENTWISE)
def power(base: Tensor, exponent: Tensor) -> Tensor:
    def formula(a: ExprLike, b: ExprLike) -> ExprLike:
        if base.dtype.kind == "f":
            return hl.pow(a, cast(base.working, b))
        return hl.pow(hl.f64(a), hl.f64(b)) if exponent.dtype.kind == "f" else _integer_power(a, b)

    return elementwise(formula, base, exponent, dtype=base.dtype)


def _integer_power(base: ExprLike, exponent: ExprLike) -> ExprLike:
    """Square and multiply, in unsigned arithmetic so that it wraps. Only 0 and ±1 have 64th powers that fit."""
    result, square = hl.u64(1), hl.u64(base)
    for bit in range(6):
        result = hl.select((exponent >> bit) & 1 == 1, result * square, result)
        square = square * square
    unit = hl.abs(hl.i64(base)) == 1
    return hl.select(unit | ((exponent >= 0) & (exponent < 64)), result, hl.u64(0))


@operator("Mod", Kind.ELEMENTWISE)
def modulo(dividend: Tensor, divisor: Tensor, *, fmod: int = 0) -> Tensor:
    """The remainder takes the dividend's sign with `fmod`, and otherwise the divisor's."""

    def on_integers(a: ExprLike, b: ExprLike) -> ExprLike:
        remainder = a % b
        moved = hl.select(b < 0, remainder + b, remainder - b)
        return hl.select((remainder != 0) & ((a if fmod else b) < 0), moved, remainder)

    def on_floats(a: ExprLike, b: ExprLike) -> ExprLike:
        a, b = hl.f64(a), hl.f64(b)
        remainder = hl.select(hl.is_inf(b) & hl.is_finite(a), a, a - hl.trunc(a / b) * b)
        if fmod:
            return remainder
        return hl.select((remainder != 0) & ((remainder < 0) != (b < 0)), remainder + b, remainder)

    return elementwise(on_floats if dividend.dtype.kind == "f" else on_integers, dividend, divisor)


@operator("BitShift", Kind.ELEMENTWISE)
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    """An amount that is negative or past the width shifts every bit out."""
    one_of(("LEFT", "RIGHT"), "direction", direction)
    expect_integers(x)
    bits, unsigned = 8 * x.dtype.itemsize, f"u{x.dtype.itemsize}"

    def formula(a: ExprLike, count: ExprLike) -> ExprLike:
        count = cast(unsigned, count)
        safe = hl.min(count, literal(bits - 1, unsigned))
        if direction == "RIGHT" and x.dtype.kind == "i":
            return a >> cast(x.dtype, safe)
        shifted = cast(unsigned, a) << safe if direction == "LEFT" else a >> safe
        return hl.select(count < bits, cast(unsigned, shifted), literal(0, unsigned))

    return elementwise(formula, x, amount)


@operator("Where", Kind.ELEMENTWISE)
def where(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    expect(condition.dtype == bool, f"the condition must be boolean, not {condition.dtype}")
    return elementwise(hl.select, condition, a, b, dtype=common_dtype(a, b))


@operator("Clip", Kind.ELEMENTWISE)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    def formula(a: ExprLike, least: ExprLike = None, most: ExprLike = None) -> ExprLike:
        return clipped(a, *(None if limit is None else cast(x.working, limit) for limit in (least, most)))

    expect_scalar(low, high)
    return elementwise(formula, x, low, high, dtype=x.dtype)


@operator("Cast", Kind.ELEMENTWISE)
def convert(x: Tensor, *, to: np.dtype[Any]) -> Tensor:
    halide_type(to)
    return elementwise(lambda a: a != 0 if np.dtype(to) == bool and x.dtype != bool else a, x, dtype=to, cost=0)


@operator("CastLike")
def convert_like(x: Tensor, target: Tensor) -> Tensor:
    """The tracer turns this into a Cast once it knows the type, so that nothing waits for `target`'s contents."""
    return convert(x, to=target.dtype)


@operator("BitCast", Kind.ELEMENTWISE)
def bit_cast(x: Tensor, *, to: np.dtype[Any]) -> Tensor:
    expect(x.dtype.itemsize == np.dtype(to).itemsize, f"{x.dtype} and {to} differ in width")

    def formula(a: ExprLike) -> ExprLike:
        bits = cast(np.uint8 if x.dtype == bool else x.dtype, a)
        return bits != 0 if np.dtype(to) == bool else hl.reinterpret(halide_type(to), bits)

    return elementwise(formula, x, dtype=to, cost=0)


@operator("IsNaN", Kind.ELEMENTWISE)
def is_nan(x: Tensor) -> Tensor:
    return elementwise(hl.is_nan, x, dtype=bool)


@operator("IsInf", Kind.ELEMENTWISE)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    def formula(a: ExprLike) -> ExprLike:
        return hl.is_inf(a) & hl.select(a < 0, literal(detect_negative, bool), literal(detect_positive, bool))

    return elementwise(formula, x, dtype=bool)
