"""Awkward expressions as text, for bounds inference: every operator and type, with wrapping, infinities and NaN.

Where `values.py` avoids the corners of arithmetic, this seeks them. It only keeps clear of overflowing an i32 or i64.
"""

from tests.programs.graph import within
from tests.programs.values import COORDINATE, INTEGERS, Value, bits_of, halide_type

FLOATS = ["f32", "f64", "f16", "bf16"]
_LARGEST = {"i32": 1 << 30, "i64": 1 << 62}

_ON_INTEGERS = [
    *("({a} + {b})", "({a} - {b})", "({a} * {b})", "({a} * {a})", "({a} / {b})", "({a} % {b})", "(-{a})"),
    *("({a} + {n})", "({n} - {a})", "({a} * {n})", "({a} / {n})", "({a} % {n})"),
    *("({a} - {a} / {n} * {n})", "({a} - {a} / {b} * {b})", "hl.min({a}, {b})", "hl.max({a}, {b})"),
    *("({a} - hl.min({a}, {b}))", "(hl.clamp({a}, 1, {n}) - {a})", "(({a} + {n}) / 2 - {a} / 3)"),
    *("hl.clamp({a}, 1, {n})", "{t}(hl.abs({a}))", "{t}(hl.absd({a}, {b}))"),
    *("({a} & {b})", "({a} | {b})", "({a} ^ {b})", "(~{a})", "({a} & {n})", "({a} | {n})", "({a} ^ {n})"),
    *("({a} & ~{t}({n}))", "({a} >> {s})", "({a} << {s})", "({a} >> ({b} & 7))", "({a} << ({b} & 7))"),
    *("{t}(hl.popcount({a}))", "{t}(hl.count_leading_zeros({a}))", "{t}(hl.count_trailing_zeros({a}))"),
]
_ON_NARROW_INTEGERS = [
    *("({a} << ({b} + 0))", "({a} >> ({b} + 0))", "hl.saturating_add({a}, {b})", "hl.saturating_sub({a}, {b})"),
    *("hl.halving_add({a}, {b})", "hl.rounding_shift_right({a}, {s})", "{t}(hl.widening_sub({a}, {b}) / 2)"),
    *("{t}(({a} << {top}) >> {top})", "hl.lerp({a}, {b}, hl.u8({n}))"),
]
_ON_FLOATS = [
    *("({a} + {b})", "({a} - {b})", "({a} * {b})", "({a} * {a})", "({a} / {b})", "({a} % {b})", "(-{a})"),
    *("({a} + {n})", "({a} - {n})", "({a} * {n})", "({a} / {n})", "({a} % {n})", "({n} / {a})"),
    *("hl.min({a}, {b})", "hl.max({a}, {b})", "hl.clamp({a}, 0, {n})", "hl.min({t}({n}), {a})", "hl.abs({a})"),
    *(f"hl.{name}({{a}})" for name in ("sqrt", "sqrt", "floor", "ceil", "round", "trunc")),
]
_APPROXIMATE = [
    *(f"hl.{name}({{a}})" for name in ("exp", "log", "exp", "log", "sin", "cos", "tan", "tanh", "erf", "asin", "acos")),
    *(f"hl.{name}({{a}})" for name in ("atan", "sinh", "cosh", "asinh", "acosh", "atanh")),
    *("hl.pow({a}, {b})", "hl.atan2({a}, {b})"),
]
_SELECTS = [
    *("hl.select({c}, {a}, {b})", "hl.select({a} < {b}, {a}, {b})", "hl.select({a} >= {n}, {t}({n}), {a})"),
    *("hl.select(({a} > 0) & ({a} <= {b}), {a}, {t}({n}))", "hl.select({a} < {n}, {n} - {a}, {a} - {n})"),
    *("hl.select({a} == {b}, {a}, {t}({n}))", "hl.select({a} != {a}, {b}, {a})"),
    *("hl.select({a} > {n}, {b}, hl.select({a} < 1, {t}(1), {a}))", "hl.select({a} * 2 + 1 < {b}, {a}, {t}({n}))"),
]
_CONDITIONS = [
    *("({a} < {b})", "({a} <= {b})", "({a} == {b})", "({a} != {b})", "({a} > 3)", "~({a} >= 2)"),
    *("(({a} < 5) & ({b} > 0))", "(({a} < 1) | ({b} == 2))", "hl.cast(hl.Bool(), {a})", "hl.likely({a} < {b})"),
]


class Awkward:
    """Draws expressions over these leaves. With `is_exact`, the JIT must match the interpreter to the bit."""

    def __init__(self, dice, leaves, is_exact=True):
        self.dice, self.leaves, self.is_exact = dice, leaves, is_exact
        self.short_float = dice.aside().pick(["f16", "bf16"])

    def some_type(self):
        return self.dice.pick(
            ["f32", "f32", "f64", self.short_float] if self.dice.chance(30) else [*INTEGERS, "i32", "i32", "u8"]
        )

    def value(self, type_, depth):
        dice = self.dice
        if depth == 0:
            return self.cast(self.constant() if dice.chance(15) else dice.pick(self.leaves), type_)
        if dice.chance(25):
            return self.cast(self.value(self.some_type(), depth - 1), type_)
        a, b = self.value(type_, depth - 1), self.value(type_, dice.integer(0, depth - 1))
        if dice.chance(15):
            form = dice.pick(_SELECTS)
        elif type_ in FLOATS:
            form = dice.pick(_APPROXIMATE if not self.is_exact and dice.chance(25) else _ON_FLOATS)
        else:
            form = dice.pick(_ON_INTEGERS + (_ON_NARROW_INTEGERS if type_ not in (*_LARGEST, "u64") else []))
        is_product = "*" in form or "<<" in form
        if type_ in _LARGEST:
            a, b = (
                _small(each, round(_LARGEST[type_] ** 0.45 if is_product else _LARGEST[type_] / 4)) for each in (a, b)
            )
        fields = {"t": f"hl.{type_}", "n": dice.pick([1, 2, 3, 4, 7, 9, 100]), "s": dice.integer(1, 6)}
        fields |= {"top": bits_of(type_) - 4, "c": self.condition(depth - 1) if "{c}" in form else ""}
        size = max(a.magnitude, b.magnitude, 128)
        return Value(form.format(a=a.text, b=b.text, **fields), type_, size * size if is_product else 2 * size)

    def condition(self, depth):
        type_ = self.some_type()
        return self.dice.pick(_CONDITIONS).format(a=self.value(type_, depth).text, b=self.value(type_, 0).text)

    def constant(self):
        if self.dice.chance(30):
            return Value(
                f"hl.f32(float('{self.dice.pick(['0', '-0.0', '0.5', '-2.5', '3e38', 'inf', '-inf', 'nan'])}'))", "f32"
            )
        number = self.dice.pick([0, 1, -1, 5, -7, 127, 128, 255, 256, 65535, 2**31 - 1, -(2**31)])
        return Value(f"hl.i32({number})", "i32", abs(number))

    def cast(self, value, type_):
        if value.type == type_:
            return Value(f"hl.Expr({value.text})", type_, value.magnitude)
        if bits_of(value.type) == bits_of(type_) and self.dice.chance(15):
            return Value(f"hl.reinterpret({halide_type(type_)}, {value.text})", type_, 1 << bits_of(type_))
        if value.type in FLOATS and type_ not in FLOATS:
            return Value(f"hl.{type_}({value.text})", type_, 1 << bits_of(type_))
        bits = bits_of(value.type)
        return Value(f"hl.{type_}({value.text})", type_, value.magnitude if value.type in _LARGEST else 1 << bits)

    def index(self, low, high):
        """A coordinate within a small range, which it reaches in one of the ways that programs do."""
        value = self.value(self.some_type(), self.dice.integer(1, 3))
        whole = self.cast(value, "i32").text
        options = [
            (f"hl.clamp({whole}, {low}, {high})", low, high),
            (f"hl.min(hl.max({whole}, {low}), {high})", low, high),
            (f"hl.i32(hl.clamp(hl.f32({value.text}), {low}, {high}))", low, high),
            (f"hl.select(({whole} >= {low}) & ({whole} < {high}), {whole}, {high})", low, high),
            (f"hl.i32(hl.clamp(hl.sqrt(hl.f32(hl.u8({value.text}) % 8) - 3), 0, 5))", 0, 5),
            (f"hl.clamp(hl.i32(hl.sqrt(hl.f32(hl.i8({value.text}) / 16))), -2, 5)", -2, 5),
            (f"hl.i32(hl.u8({value.text}) / 32)", 0, 7),
            (f"(hl.i32(hl.u32({value.text}) << 29) >> 29)", -4, 3),
            (f"hl.i32(hl.min(hl.abs({whole}), hl.u32(6)))", 0, 6),
        ]
        text, first, last = self.dice.pick(options)
        return within(f"hl.strict_float({text})", first, last)


def coordinate(name):
    return Value(name, "i32", COORDINATE)


def _small(value, limit):
    if value.magnitude <= limit:
        return value
    return Value(f"hl.clamp({value.text}, {-limit}, {limit})", value.type, limit)
