"""Typed expressions as text. None overflows an i32 or i64, makes a NaN, or does what Halide leaves undefined.

Operands are joined by operators that lose nothing (+, -, ^, odd multiples), and lossy ones (min, /, select) only add
terms beside those. So one wrong load anywhere is likely to change the output.
"""

from typing import NamedTuple

import ml_dtypes
import numpy as np

INTEGERS = ["i32", "u8", "u16", "i16", "u32", "i8", "i64", "u64"]
FLOATS = ["f32", "f64"]
_KINDS = {"i": "Int", "u": "UInt", "f": "Float", "b": "BFloat"}
COORDINATE = 1 << 14  # more than any Var reaches, even when overcomputed

_FLOAT_RANGE = "-65536, 65536"  # every float is clamped to this on its way to an integer

# The largest operand of a sum, leaving room for a few hundred of them.
_SUMMAND = {"i32": 1 << 21, "i64": 1 << 52}


class Value(NamedTuple):
    text: str
    type: str
    magnitude: int = 0  # a bound on the absolute value of an i32 or i64


def bits_of(type_):
    return 1 if type_ == "bool" else int(type_.lstrip("iubf"))


def dtype(type_):
    if type_ == "bf16":
        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(bool if type_ == "bool" else f"{type_[0]}{int(type_[1:]) // 8}")


def array_type(type_):
    """As text. Halide's bindings know 64-bit integers only as C's long long."""
    return {"i64": "np.longlong", "u64": "np.ulonglong"}.get(type_, f"np.{dtype(type_)}")


def halide_type(type_):
    if type_ == "bool":
        return "hl.Bool()"
    return f"hl.{_KINDS[type_[0]]}({bits_of(type_)})"


def random_array(type_, shape, positive):
    """The text that draws an input's contents from `rng`, and their magnitude."""
    if type_ in FLOATS:
        return f"rng.uniform({0.5 if positive else -4}, 4, {shape}).astype({array_type(type_)})", 0
    if type_ == "bool":
        return f"rng.random({shape}) < 0.5", 0
    if type_ in _SUMMAND:
        magnitude = _SUMMAND[type_] >> 8
        return f"rng.integers({-magnitude}, {magnitude}, {shape}).astype({array_type(type_)})", magnitude
    return f"rng.integers(0, 1 << 64, {shape}, np.uint64).astype({array_type(type_)})", 0


def tamed(value, limit=None):
    """The value, or its remainder if it could be larger than `limit`."""
    if value.type in _SUMMAND and value.magnitude > (limit or _SUMMAND[value.type]):
        return Value(f"({value.text} % 1021 - 500)", value.type, 520)
    return value


def converted(value, type_):
    text, source = value.text, value.type
    if source == type_:
        return value
    if source in FLOATS and type_ not in FLOATS:
        # Without the ^, Halide would merge this cast with a narrowing one, into a cast that is out of range.
        return converted(Value(f"(hl.i32(hl.clamp({text}, {_FLOAT_RANGE}) * 16) ^ 1)", "i32", 1 + (1 << 20)), type_)
    if type_ == "bool":
        return Value(f"({text} % 3 == 1)", type_)
    magnitude = 1 if source == "bool" else value.magnitude if source in _SUMMAND else 1 << int(source[1:])
    if source in INTEGERS and magnitude > (1 << 16 if type_ in FLOATS else _SUMMAND.get(type_, magnitude)):
        text, magnitude = f"{text} % 4093", 4093
    return Value(f"hl.{type_}({text})", type_, magnitude)


class Arithmetic:
    """Draws expressions whose result is defined to the last bit."""

    types = (*INTEGERS, "f32", "f32", "f64", "bool")
    is_exact = True

    def __init__(self, draft):
        self.draft, self.dice = draft, draft.dice

    def finished(self, value):
        """The text of a whole right-hand side."""
        return f"hl.strict_float({value.text})" if self.is_exact and self._may_round(value) else value.text

    @staticmethod
    def _may_round(value):
        return value.type in FLOATS or _FLOAT_RANGE in value.text

    def coordinates(self, names):
        """A value that differs from point to point."""
        text = " + ".join(f"{name} * {scale}" for name, scale in zip(names, (7, 11, 17, 19, 23)))
        return Value(f"({text})", "i32", 77 * COORDINATE)

    def mix(self, operands, type_, names):
        """One value of this type that depends on every operand, and perhaps on the variables."""
        dice = self.dice
        terms = [converted(operand, type_) for operand in operands]
        if names and (not terms or dice.chance(25)):
            terms.append(converted(self.coordinates(names), type_))
        if not terms or (type_ != "bool" and dice.chance(12)):
            terms.append(self._param(type_))
        if dice.chance(45):
            terms.append(self._lossy(dice.pick(terms), dice.pick(terms)))
        if len(terms) > 1 and names and dice.chance(20):
            self.draft.features.add("select")
            a, b = terms.pop(), terms.pop()
            # Given two bare calls, Halide's select returns a Python tuple.
            text = f"hl.select({self.condition(names)}, hl.cast({halide_type(type_)}, {a.text}), {b.text})"
            terms.append(Value(text, type_, max(a.magnitude, b.magnitude)))
        total = terms[0]
        for term in terms[1:]:
            total = self.joined(total, term)
        return tamed(total)

    def condition(self, names):
        name, other = self.dice.pick(names), self.dice.pick(names)
        edge = self.dice.integer(0, 6)
        parities = [f"{name} % 2 == 0", f"{name} % 2 == 1", f"({name} + {other} / 2) % 3 != 0"]
        plain = self.dice.pick([*parities, f"{name} < {edge}", f"{name} + {other} >= {edge}", f"{name} != {edge}"])
        if not self.draft.corners.chance(30):
            return plain
        self.draft.switches.append(f"{self.draft.param(self.draft.corners.integer(0, 3))} > 1")
        return self.draft.switches[-1]

    def joined(self, a, b):
        if a.type == "bool":
            return Value(f"({a.text} != {b.text})", "bool")
        a, b = tamed(a), tamed(b)
        if a.type in FLOATS:
            operator, scale = self.dice.pick("+-"), self.dice.pick([0.75, 1.5, 0.4375])
        else:
            operator, scale = self.dice.pick("++-^"), self.dice.pick([3, 1, 5, 7])
        scaled = f"{b.text} * {scale}" if scale != 1 else b.text
        return Value(f"({a.text} {operator} {scaled})", a.type, 2 * (a.magnitude + 7 * b.magnitude))

    def _param(self, type_):
        self.draft.features.add("Param")
        if type_ == "bool":
            return Value(f"({self.draft.param(self.dice.integer(0, 3))} > 1)", type_)
        value = self.dice.integer(1, 99)
        value = value / 8 if type_ in FLOATS else value
        name = self.draft.param(value, halide_type(type_))
        self.draft.gains[name] = value
        return Value(f"hl.{type_}({name})", type_, 100)

    def _lossy(self, a, b):
        type_ = a.type
        if type_ == "bool":
            forms = ["({a} & ~{b})", "({a} | {b})"] if a != b else ["({a} & ~{a})"]
        elif type_ in FLOATS:
            forms = _FLOAT_FORMS
        else:
            a, b = tamed(a, 1 << 14), tamed(b, 1 << 14)
            forms = _INTEGER_FORMS + (_NARROW_FORMS if type_[1:] in ("8", "16") else [])
            forms += ["{t}(hl.abs({a}))"] * (type_[0] == "i")
        form = self.dice.pick(forms)
        fields = {"t": f"hl.{type_}", "n": self.dice.pick([2, 3, 7, 8, 10]), "s": self.dice.integer(1, 5)}
        if type_ in INTEGERS:
            fields["wide"] = f"hl.{type_[0]}{2 * int(type_[1:])}"
        magnitude = (max(a.magnitude, b.magnitude) + 64) * (max(b.magnitude, 64) if "*" in form or "<<" in form else 2)
        return Value(form.format(a=a.text, b=b.text, **fields), type_, magnitude)


_INTEGER_FORMS = [
    "hl.min({a}, {b} / 2)",
    "hl.max({a}, {b} ^ 21)",
    "hl.clamp({a}, {n}, 100)",
    "({a} * {b})",
    "({a} / {n})",
    "({a} % {n})",
    "({a} / ({b} % 5))",
    "({a} % ({b} / 4))",
    "({a} >> {s})",
    "({a} << {s})",
    "({a} >> ({b} & 3))",
    "({a} & ({b} >> 1))",
    "(~{a} | {n})",
    "{t}(hl.absd({a}, {b} / 2))",
    "{t}(hl.popcount({a}))",
    "{t}(hl.count_leading_zeros({a} | 1))",
    "hl.select({a} % 4 < {b} % 3, {a}, {b} / 2)",
    "hl.mux({a} % 3, [{a}, {b} / 2, {t}({n})])",
]
# The idioms of fixed-point code, which compilers match to single instructions.
_NARROW_FORMS = [
    "{t}(({wide}({a}) + {wide}({b}) + 1) >> 1)",
    "{t}(({wide}({a}) * {wide}({b})) >> 8)",
    "{t}(hl.clamp({wide}({a}) + {wide}({b}), 0, 127))",
]
_FLOAT_FORMS = [
    "hl.min({a}, {b} * 0.5)",
    "hl.max({a}, -{b})",
    "({a} * hl.clamp({b}, -2, 2))",
    "({a} / (hl.abs({b}) + 1))",
    "({a} / {n})",
    "hl.sqrt(hl.abs({a}))",
    "hl.floor({a})",
    "hl.ceil({a})",
    "hl.round({a})",
    "hl.trunc({a})",
    "hl.select({a} < {b} * 0.5, {a}, {b} + 1)",
]


class PositiveArithmetic(Arithmetic):
    """Draws default floats. All are positive and nothing cancels, so a rounding adds only its own relative error."""

    types = ("f32", "f32", "f32", "f64")
    is_exact = False

    def coordinates(self, names):
        return Value(f"({super().coordinates(names).text} % 13 + 1)", "i32", 13)

    def joined(self, a, b):
        return Value(f"({a.text} + {b.text} * {self.dice.pick([0.75, 1.5, 0.4375])})", a.type)

    def _lossy(self, a, b):
        forms = ["hl.min({}, {} * 0.5)", "({} * hl.min({}, 2))", "({} / ({} + 1))", "(hl.sqrt({}) + {} / 3)"]
        return Value(self.dice.pick(forms).format(a.text, b.text), a.type)
