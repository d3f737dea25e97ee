"""What OpenCL C adds to C's operators: its own names, and vectors. A bool is a uchar that is 0 or 1."""

from __future__ import annotations

from collections.abc import Sequence

from halidepy.codegen.c.operators import Operators, choose, float_literal, unsigned
from halidepy.ir.ops import COMPARISONS, Op
from halidepy.ir.types import Number, Type

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long"}

HALF_FUNCTIONS = """\
static ushort half_bits(float value) { ushort bits; vstore_half(value, 0, (half *)&bits); return bits; }
static float half_of(ushort bits) { return vload_half(0, (half *)&bits); }
"""
HALF_OF_DOUBLE = """\
static ushort half_bits_of_double(double value) { ushort bits; vstore_half(value, 0, (half *)&bits); return bits; }
"""


class OpenCLOperators(Operators):
    def c_type(self, type_: Type) -> str:
        if type_.is_float:
            element = "double" if type_.bits == 64 else "float"
        else:
            element = ("" if type_.kind == "int" else "u") + _INTEGERS[8 * type_.bytes]
        return element + (str(type_.lanes) if type_.lanes > 1 else "")

    def literal(self, type_: Type, number: Number) -> str:
        """The same number in every lane."""
        if type_.is_float:
            text = float_literal(type_, number)
        else:
            number = type_.wrap(int(number))
            suffix = ("L" if type_.bits == 64 else "") + ("U" if type_.kind == "uint" and type_.bits >= 32 else "")
            text = f"{number + 1}{suffix} - 1" if number == type_.lowest < 0 else f"{number}{suffix}"
        if type_.lanes > 1:
            return f"(({self.c_type(type_)})(({self.c_type(type_.element)})({text})))"
        is_plain = self.c_type(type_) in ("int", "float") and text[0] != "-"
        return text if is_plain else f"(({self.c_type(type_)})({text}))"

    def same_bits(self, value: str, source: Type, to: Type) -> str:
        return f"as_{self.c_type(to)}({value})"

    def count_bits(self, op: Op, type_: Type, value: str) -> str:
        return f"{'clz' if op is Op.CLZ else 'popcount'}({value})"

    def convert(self, value: str, to: Type) -> str:
        return f"convert_{self.c_type(to)}({value})" if to.lanes > 1 else super().convert(value, to)

    def as_bool(self, test: str, lanes: int) -> str:
        """A comparison of vectors gives -1 for true."""
        return f"(convert_uchar{lanes}({test}) & (uchar)1)" if lanes > 1 else super().as_bool(test, lanes)

    def as_test(self, test: str, chosen: Type) -> str:
        return self.convert(test, Type("int", chosen.bits, chosen.lanes)) if chosen.lanes > 1 else test

    def bits_of(self, value: str, type_: Type) -> str:
        return self.same_bits(value, type_, unsigned(type_)) if type_.lanes > 1 else super().bits_of(value, type_)

    def from_bits(self, bits: str, type_: Type) -> str:
        return self.same_bits(bits, unsigned(type_), type_) if type_.lanes > 1 else super().from_bits(bits, type_)

    def apply(self, op: Op, type_: Type, operands: Sequence[str]) -> str:
        if op is Op.SELECT:
            test, mask = operands[0], Type("int", 8 * type_.bytes, type_.lanes)
            if type_.lanes > 1:
                test = f"{self.convert(test, mask)} != {self.literal(mask, 0)}"
            return choose(test, *operands[1:])
        result = super().apply(op, type_, operands)
        may_overflow = type_.kind == "bool" and op not in (*COMPARISONS, Op.LIKELY, Op.MIN, Op.MAX)
        return f"({result}) & {self.literal(type_, 1)}" if may_overflow else result


OPENCL = OpenCLOperators()
