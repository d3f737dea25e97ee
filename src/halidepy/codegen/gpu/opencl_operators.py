"""The OpenCL C for each operator, on scalars and on vectors. Operands are names or literals, so they may be repeated.

A bool is a uchar that is 0 or 1. An f16 or a bfloat, which few devices compute in, is a float that is rounded after
each step.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from halidepy.ir.ops import COMPARISONS, STRICT_FORM, TRANSCENDENTALS, Op
from halidepy.ir.types import BF16, F16, F32, Number, Type

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}
_SIGNS = {strict: plain.value for plain, strict in STRICT_FORM.items()}
_FLOAT_FUNCTIONS = {Op.ABS: "fabs", Op.ROUND: "rint"} | {op: op.value for op in (Op.SQRT, Op.FLOOR, Op.CEIL, Op.TRUNC)}
_FLOAT_FUNCTIONS |= {op: op.value for op in TRANSCENDENTALS}

HALF_FUNCTIONS = """\
static ushort half_bits(float value) { ushort bits; vstore_half(value, 0, (half *)&bits); return bits; }
static float half_of(ushort bits) { return vload_half(0, (half *)&bits); }
"""
BFLOAT_FUNCTIONS = """\
static ushort bfloat_bits(float value) {
  uint bits = as_uint(value);
  return (value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}
static float bfloat_of(ushort bits) { return as_float((uint)bits << 16); }
"""
SHORT_FLOATS = {F16: "half", BF16: "bfloat"}
HALF_OF_DOUBLE = """\
static ushort half_bits_of_double(double value) { ushort bits; vstore_half(value, 0, (half *)&bits); return bits; }
"""


def stored(value: str, type_: Type) -> str:
    """As it is in memory, where a 16-bit float is its bits."""
    return f"{SHORT_FLOATS[type_]}_bits({value})" if type_ in SHORT_FLOATS else value


def loaded(element: str, type_: Type) -> str:
    return f"{SHORT_FLOATS[type_]}_of({element})" if type_ in SHORT_FLOATS else element


def c_type(type_: Type) -> str:
    if type_.is_float:
        element = "double" if type_.bits == 64 else "float"
    else:
        element = ("" if type_.kind == "int" else "u") + _INTEGERS[8 * type_.bytes]
    return element + (str(type_.lanes) if type_.lanes > 1 else "")


def literal(type_: Type, number: Number) -> str:
    """The same number in every lane."""
    if not type_.is_float:
        number = type_.wrap(int(number))
        suffix = ("L" if type_.bits == 64 else "") + ("U" if type_.kind == "uint" and type_.bits >= 32 else "")
        text = f"{number + 1}{suffix} - 1" if number == type_.lowest < 0 else f"{number}{suffix}"
    elif math.isfinite(number):
        text = repr(type_.round(number)) + ("" if type_.bits == 64 else "f")
    else:
        text = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
    if type_.lanes > 1:
        return f"(({c_type(type_)})(({c_type(type_.element)})({text})))"
    is_plain = c_type(type_) in ("int", "float") and text[0] != "-"
    return text if is_plain else f"(({c_type(type_)})({text}))"


def convert(value: str, to: Type) -> str:
    """As C converts: integers wrap, and floats must be in range."""
    return f"convert_{c_type(to)}({value})" if to.lanes > 1 else f"({c_type(to)})({value})"


def choose(test: str, a: str, b: str) -> str:
    """The test compares values of the same width as `a` and `b`, so that it suits vectors too."""
    return f"({test} ? {a} : {b})"


def as_bool(test: str, lanes: int) -> str:
    """A comparison of vectors gives -1 for true."""
    return f"(convert_uchar{lanes}({test}) & (uchar)1)" if lanes > 1 else f"({test})"


def apply(op: Op, type_: Type, operands: Sequence[str]) -> str:
    """`type_` is that of the last operand. Casts are not handled here."""
    a, b = operands[0], operands[-1]
    if op in COMPARISONS:
        return as_bool(f"{a} {op.value} {b}", type_.lanes)
    if op is Op.LIKELY:
        return a
    if op is Op.SELECT:
        mask = Type("int", max(8 * type_.bytes, 8), type_.lanes)
        return choose(f"{convert(a, mask)} != {literal(mask, 0)}" if type_.lanes > 1 else a, operands[1], b)
    if op in (Op.MIN, Op.MAX):
        return choose(f"{a} {'<' if op is Op.MIN else '>'} {b}", a, b)
    if type_.is_float:
        exact = _float(op, operands)
        return loaded(stored(exact, type_), type_)
    result = _integer(op, type_, a, b)
    return f"({result}) & {literal(type_, 1)}" if type_.kind == "bool" else result


def _float(op: Op, operands: Sequence[str]) -> str:
    if op in _FLOAT_FUNCTIONS:
        return f"{_FLOAT_FUNCTIONS[op]}({', '.join(operands)})"
    return f"-{operands[0]}" if op is Op.NEG else f"{operands[0]} {_SIGNS.get(op, op.value)} {operands[1]}"


def unsigned(type_: Type) -> Type:
    return Type("uint", 8 * type_.bytes, type_.lanes)


def _bits_of(value: str, type_: Type) -> str:
    """As an unsigned number, of a type that C does not promote to a signed one. Only those wrap."""
    if type_.lanes > 1:
        return f"as_{c_type(unsigned(type_))}({value})"
    return f"({c_type(unsigned(type_))}){value}" if type_.bits >= 32 else f"(uint)({c_type(unsigned(type_))}){value}"


def _from_bits(bits: str, type_: Type) -> str:
    return f"as_{c_type(type_)}({bits})" if type_.lanes > 1 else f"({c_type(type_)})({bits})"


def _integer(op: Op, type_: Type, a: str, b: str) -> str:
    match op:
        case Op.NOT:
            return f"~{a}"
        case Op.AND | Op.OR | Op.XOR:
            return f"{a} {op.value} {b}"
        case Op.ADD | Op.SUB | Op.MUL:
            return _from_bits(f"{_bits_of(a, type_)} {op.value} {_bits_of(b, type_)}", type_)
        case Op.SHL | Op.SHR:
            return _shift(op, type_, a, b)
        case Op.ABSD:
            high, low = (_bits_of(f"{pick}({a}, {b})", type_) for pick in ("max", "min"))
            return _from_bits(f"{high} - {low}", unsigned(type_))
        case Op.POPCOUNT | Op.CLZ:
            return f"{'clz' if op is Op.CLZ else 'popcount'}({a})"
        case Op.CTZ:
            below = _integer(Op.SUB, type_, a, literal(type_, 1))
            return f"popcount(({c_type(type_)})(~{a} & {below}))"
    raise AssertionError(f"{op} is expanded before it gets here")


def _shift(op: Op, type_: Type, value: str, amount: str) -> str:
    """OpenCL takes the amount modulo the width."""
    is_short = f"{_bits_of(amount, type_)} < {literal(unsigned(type_), type_.bits)}"
    if op is Op.SHR and type_.kind == "int":
        return f"{value} >> {choose(is_short, amount, literal(type_, type_.bits - 1))}"
    shifted = _from_bits(f"{_bits_of(value, type_)} {op.value} {_bits_of(amount, type_)}", type_)
    return choose(is_short, shifted, literal(type_, 0))


def divide_magnitudes(op: Op, type_: Type, a: str, b: str) -> str:
    """Both are read as unsigned, and `b` is not 0."""
    return _from_bits(f"{_bits_of(a, type_)} {op.value} {_bits_of(b, type_)}", type_)


def reinterpret(value: str, source: Type, to: Type) -> str:
    return loaded(f"as_{'ushort' if to in SHORT_FLOATS else c_type(to)}({stored(value, source)})", to)


def cast(value: str, source: Type, to: Type, is_in_range: bool) -> str:
    if to.kind == "bool":
        return as_bool(f"{value} != {literal(source, 0)}", to.lanes)
    if to is BF16:
        return loaded(stored(convert(value, F32), to), to)
    if to is F16:
        return f"half_of({'half_bits_of_double' if source.bits == 64 and source.is_float else 'half_bits'}({value}))"
    if to.is_float or not source.is_float or is_in_range:
        return convert(value, to)
    # The saturating conversion would make 0 of NaN.
    source = F32 if source in SHORT_FLOATS else source
    lowest, highest = literal(source, to.lowest), literal(source, to.highest)
    above = choose(f"{value} > {lowest}", value, lowest)
    if source.round(to.highest) == to.highest:
        return convert(choose(f"{value} >= {highest}", highest, above), to)
    is_high = f"{value} >= {literal(source, to.highest + 1)}"
    is_high = convert(is_high, Type("int", to.bits, to.lanes)) if to.lanes > 1 else is_high
    return choose(is_high, literal(to, to.highest), convert(above, to))
