"""Each operator in the part of C that OpenCL C shares, written so that no operand makes its behaviour undefined.

Operands are names or literals, so they may be repeated. An f16 or a bfloat, which few processors compute in, is a float
that is rounded after each step. A subclass supplies the names of types and functions, and OpenCL's adds vectors.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from halidepy.ir.ops import COMPARISONS, STRICT_FORM, TRANSCENDENTALS, Op
from halidepy.ir.types import BF16, F16, F32, U16, U32, Number, Type

_SIGNS = {strict: plain.value for plain, strict in STRICT_FORM.items()}
FLOAT_FUNCTIONS = {Op.ABS: "fabs", Op.ROUND: "rint"} | {op: op.value for op in (Op.SQRT, Op.FLOOR, Op.CEIL, Op.TRUNC)}
FLOAT_FUNCTIONS |= {op: op.value for op in TRANSCENDENTALS}
SHORT_FLOATS = {F16: "half", BF16: "bfloat"}

Define = Callable[[Type, str], str]
"""Gives a value a name, and returns that."""


def unsigned(type_: Type) -> Type:
    return Type("uint", 8 * type_.bytes, type_.lanes)


def choose(test: str, a: str, b: str) -> str:
    """The test compares values of the same width as `a` and `b`, so that it suits vectors too."""
    return f"({test} ? {a} : {b})"


def float_literal(type_: Type, number: Number) -> str:
    if math.isfinite(number):
        return repr(type_.round(number)) + ("" if type_.bits == 64 else "f")
    return "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"


def by_power_of_two(op: Op, dividend: str, divisor: int, literal: Callable[[int], str]) -> str | None:
    """A shift rounds down and a mask is never negative, just as Euclidean division asks."""
    if divisor <= 0 or divisor & (divisor - 1):
        return None
    return f"{dividend} & {literal(divisor - 1)}" if op is Op.MOD else f"{dividend} >> {divisor.bit_length() - 1}"


class Operators(ABC):
    prefix = ""
    """That of the functions which convert 16-bit floats."""

    @abstractmethod
    def c_type(self, type_: Type) -> str:
        """The type in which such a value is computed."""

    @abstractmethod
    def literal(self, type_: Type, number: Number) -> str: ...

    @abstractmethod
    def same_bits(self, value: str, source: Type, to: Type) -> str:
        """Neither type is a 16-bit float."""

    @abstractmethod
    def count_bits(self, op: Op, type_: Type, value: str) -> str:
        """POPCOUNT or CLZ."""

    def float_function(self, op: Op, type_: Type) -> str:
        return FLOAT_FUNCTIONS[op]

    def convert(self, value: str, to: Type) -> str:
        """As C converts: integers wrap, and floats must be in range."""
        return f"({self.c_type(to)})({value})"

    def as_bool(self, test: str, lanes: int) -> str:
        return f"({test})"

    def as_test(self, test: str, chosen: Type) -> str:
        """A comparison, made fit to `choose` between values of this type."""
        return test

    def bits_of(self, value: str, type_: Type) -> str:
        """As an unsigned number, of a type that C does not promote to a signed one. Only those wrap."""
        widening = f"({self.c_type(U32)})" * (type_.bits < 32)
        return f"{widening}({self.c_type(unsigned(type_))}){value}"

    def from_bits(self, bits: str, type_: Type) -> str:
        return self.convert(bits, type_)

    def element_type(self, type_: Type) -> str:
        """As it is in memory, where a 16-bit float is its bits, and a bool is a byte."""
        return self.c_type(unsigned(type_) if type_ in SHORT_FLOATS or type_.kind == "bool" else type_)

    def stored(self, value: str, type_: Type) -> str:
        return f"{self.prefix}{SHORT_FLOATS[type_]}_bits({value})" if type_ in SHORT_FLOATS else value

    def loaded(self, element: str, type_: Type) -> str:
        return f"{self.prefix}{SHORT_FLOATS[type_]}_of({element})" if type_ in SHORT_FLOATS else element

    def bfloat_functions(self) -> tuple[str, str]:
        """The definitions of `bfloat_bits` and `bfloat_of`. `codegen/llvm/bfloat.py` explains the rounding."""
        short, word = self.c_type(U16), self.c_type(U32)
        rounding = f"""\
static {short} {self.prefix}bfloat_bits(float value) {{
    {word} bits = {self.same_bits("value", F32, U32)};
    return ({short})((value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}}
"""
        widened = self.same_bits(f"({word})bits << 16", U32, F32)
        return rounding, f"static float {self.prefix}bfloat_of({short} bits) {{ return {widened}; }}\n"

    def apply(self, op: Op, type_: Type, operands: Sequence[str]) -> str:
        """`type_` is that of the last operand. Casts, selects and integer division are not handled here."""
        a, b = operands[0], operands[-1]
        if op in COMPARISONS:
            return self.as_bool(f"{a} {op.value} {b}", type_.lanes)
        if op is Op.LIKELY:
            return a
        if op in (Op.MIN, Op.MAX):
            return choose(f"{a} {'<' if op is Op.MIN else '>'} {b}", a, b)
        if type_.is_float:
            return self.loaded(self.stored(self._float(op, type_, operands), type_), type_)
        return self._integer(op, type_, a, b)

    def _float(self, op: Op, type_: Type, operands: Sequence[str]) -> str:
        if op in FLOAT_FUNCTIONS:
            return f"{self.float_function(op, type_)}({', '.join(operands)})"
        return f"-{operands[0]}" if op is Op.NEG else f"{operands[0]} {_SIGNS.get(op, op.value)} {operands[1]}"

    def _integer(self, op: Op, type_: Type, a: str, b: str) -> str:
        match op:
            case Op.NOT:
                return f"~{a}"
            case Op.AND | Op.OR | Op.XOR:
                return f"{a} {op.value} {b}"
            case Op.ADD | Op.SUB | Op.MUL:
                return self._as_unsigned(op, type_, a, b)
            case Op.SHL | Op.SHR:
                return self._shift(op, type_, a, b)
            case Op.ABSD:
                high, low = (self.bits_of(choose(f"{a} {sign} {b}", a, b), type_) for sign in "><")
                return self.from_bits(f"{high} - {low}", unsigned(type_))
            case Op.POPCOUNT | Op.CLZ:
                return self.count_bits(op, type_, a)
            case Op.CTZ:
                below = self._integer(Op.SUB, type_, a, self.literal(type_, 1))
                return self.count_bits(Op.POPCOUNT, type_, f"({self.c_type(type_)})(~{a} & {below})")
        raise AssertionError(f"{op} is expanded before it gets here")

    def _as_unsigned(self, op: Op, type_: Type, a: str, b: str) -> str:
        return self.from_bits(f"{self.bits_of(a, type_)} {op.value} {self.bits_of(b, type_)}", type_)

    def _shift(self, op: Op, type_: Type, value: str, amount: str) -> str:
        """C leaves a shift past the width undefined, and OpenCL takes the amount modulo the width."""
        is_short = f"{self.bits_of(amount, type_)} < {self.literal(unsigned(type_), type_.bits)}"
        if op is Op.SHR and type_.kind == "int":
            return f"{value} >> {choose(is_short, amount, self.literal(type_, type_.bits - 1))}"
        return choose(is_short, self._as_unsigned(op, type_, value, amount), self.literal(type_, 0))

    def divide(self, op: Op, type_: Type, a: str, b: str, is_positive: bool, define: Define) -> str:
        """Euclidean division, on magnitudes: rounding down, a/d is ~(~a/d) for a negative a."""
        zero, one = self.literal(type_, 0), self.literal(type_, 1)

        def step(op: Op, *operands: str) -> str:
            return define(type_, self.apply(op, type_, operands))

        magnitude = b
        if not is_positive:
            positive = choose(f"{b} < {zero}", step(Op.SUB, zero, b), b) if type_.kind == "int" else b
            magnitude = define(type_, choose(f"{b} == {zero}", one, positive))
        if type_.kind == "int":
            sign = define(type_, f"{a} >> {type_.bits - 1}")
            floor = step(Op.XOR, self._as_unsigned(Op.DIV, type_, step(Op.XOR, a, sign), magnitude), sign)
        else:
            floor = define(type_, self._as_unsigned(Op.DIV, type_, a, magnitude))
        if op is Op.MOD:
            return step(Op.SUB, a, step(Op.MUL, floor, magnitude))
        if is_positive:
            return floor
        quotient = choose(f"{b} < {zero}", step(Op.SUB, zero, floor), floor) if type_.kind == "int" else floor
        return choose(f"{b} == {zero}", zero, quotient)

    def reinterpret(self, value: str, source: Type, to: Type) -> str:
        before, after = (U16 if type_ in SHORT_FLOATS else type_ for type_ in (source, to))
        return self.loaded(self.same_bits(self.stored(value, source), before, after), to)

    def cast(self, value: str, source: Type, to: Type, is_in_range: bool) -> str:
        if to.kind == "bool":
            return self.as_bool(f"{value} != {self.literal(source, 0)}", to.lanes)
        if to is BF16:
            return self.loaded(self.stored(self.convert(value, F32), to), to)
        if to is F16:
            is_double = source.bits == 64 and source.is_float
            return self.loaded(f"{self.prefix}half_bits{'_of_double' * is_double}({value})", to)
        if to.is_float or not source.is_float or is_in_range:
            return self.convert(value, to)
        # OpenCL's saturating conversion would make 0 of NaN, and C has none.
        source = F32 if source in SHORT_FLOATS else source
        lowest, highest = self.literal(source, to.lowest), self.literal(source, to.highest)
        above = choose(f"{value} > {lowest}", value, lowest)
        if source.round(to.highest) == to.highest:
            return self.convert(choose(f"{value} >= {highest}", highest, above), to)
        is_high = self.as_test(f"{value} >= {self.literal(source, to.highest + 1)}", to)
        return choose(is_high, self.literal(to, to.highest), self.convert(above, to))
