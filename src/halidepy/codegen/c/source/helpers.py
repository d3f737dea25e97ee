"""The operators in plain C, and the small functions that they call.

Where C's own operator means what Halide's does, it is used. Any other becomes a call, such as `hl_div_i32(a, b)`, to a
function whose body comes from `c/operators.py`. A value narrower than an int may be left promoted to one.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from halidepy.codegen.c.names import c_type
from halidepy.codegen.c.operators import FLOAT_FUNCTIONS, SHORT_FLOATS, Operators, by_power_of_two, float_literal
from halidepy.ir.ops import COMPARISONS, Op
from halidepy.ir.types import F64, U8, Number, Type

_LOGICAL = {Op.AND: "&&", Op.MUL: "&&", Op.OR: "||", Op.XOR: "!=", Op.ADD: "!=", Op.SUB: "!="}
_NOT_A_NAME = re.compile(r'"(?:\\.|[^"\\])*"|/\*.*?\*/|(?:\.|->)\w+|\b\d\w*', re.DOTALL)


def names_in(code: str) -> set[str]:
    """Leaving out strings, comments and the members of structures."""
    return set(re.findall(r"\w+", _NOT_A_NAME.sub(" ", code)))


def grouped(text: str) -> str:
    """In parentheses, unless it can be an operand as it is. Every binary operator has spaces around it."""
    depth = 0
    for letter in text:
        depth += (letter in "([") - (letter in ")]")
        if depth == 0 and letter == " ":
            return f"({text})"
    return f"({text})" if text[0] in "-!" else text


class Helpers(Operators):
    prefix = "hl_"

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        """Each comes after those that it uses."""
        by_hand = Path(__file__).with_name("helpers.h").read_text("utf-8").split("\n\n")[1:]
        for definition in (*by_hand, *self.bfloat_functions()):
            self.definitions[re.findall(r"\bhl_\w+", definition)[0]] = definition.rstrip() + "\n"

    def needed_by(self, code: str) -> list[str]:
        """The definitions without which it would not compile."""
        wanted, found = names_in(code), []
        for name, definition in reversed(self.definitions.items()):
            if name in wanted:
                wanted |= names_in(definition)
                found.append(definition)
        return found[::-1]

    def c_type(self, type_: Type) -> str:
        return "float" if type_ in SHORT_FLOATS else c_type(type_)

    def literal(self, type_: Type, number: Number) -> str:
        if type_.is_float:
            text = float_literal(type_, number)
            return f"(double){text}" if type_ is F64 and text[-1].isalpha() else text
        number = type_.wrap(int(number))
        if type_.kind == "bool":
            return "true" if number else "false"
        if number == type_.lowest < 0:  # C would read it as the negation of a number that is too large
            return f"INT{type_.bits}_MIN"
        if type_.bits == 64:
            return f"{type_.kind.upper()}64_C({number})"
        return f"{number}u" if type_.kind == "uint" and type_.bits == 32 else str(number)

    def convert(self, value: str, to: Type) -> str:
        return f"({self.c_type(to)}){grouped(value)}"

    def as_bool(self, test: str, lanes: int) -> str:
        return test

    def float_function(self, op: Op, type_: Type) -> str:
        return FLOAT_FUNCTIONS[op] + ("" if type_ is F64 else "f")

    def same_bits(self, value: str, source: Type, to: Type) -> str:
        if not (source.is_float or to.is_float) or source is to:
            return self.convert(value, to)
        steps = [f"{self.c_type(to)} result;", "memcpy(&result, &a, sizeof result);"]
        return self._call(f"{source}_as_{to}", source, to, [value], lambda: [*steps, "return result;"])

    def count_bits(self, op: Op, type_: Type, value: str) -> str:
        bits = self.bits_of(value, type_)
        return f"hl_popcount({bits})" if op is Op.POPCOUNT else f"{type_.bits} - hl_bit_length({bits})"

    def _call(self, what: str, takes: Type, gives: Type, operands: Sequence[str], body: Callable[[], list[str]]) -> str:
        """The function's parameters are `a` and `b`."""
        if (name := self.prefix + what) not in self.definitions:
            parameters = ", ".join(f"{self.c_type(takes)} {letter}" for letter in "ab"[: len(operands)])
            lines = "".join(f"    {line}\n" for line in body())
            self.definitions[name] = f"static inline {self.c_type(gives)} {name}({parameters}) {{\n{lines}}}\n"
        return f"{name}({', '.join(operands)})"

    def operation(self, op: Op, type_: Type, operands: Sequence[str], constant: int | None = None) -> str:
        """Each operand appears once, so it may be any expression. `constant` is the last one's value, if known."""
        if op is Op.LIKELY:
            return operands[0]
        if text := self._with_own_operator(op, type_, list(map(grouped, operands)), constant):
            return text
        if type_.kind == "bool":
            return f"({grouped(self.operation(op, U8, operands))} & 1) != 0"
        gives = Type("uint", type_.bits) if op is Op.ABSD else type_
        return self._call(f"{op.name.lower()}_{type_}", type_, gives, operands, partial(self._body, op, type_))

    def _with_own_operator(self, op: Op, type_: Type, operands: Sequence[str], constant: int | None) -> str | None:
        a, b = operands[0], operands[-1]
        if op is Op.SELECT:
            return f"{a} ? {operands[1]} : {b}"
        if op in COMPARISONS or (type_.is_float and op not in (Op.MIN, Op.MAX)):
            return self.apply(op, type_, operands)
        if type_.kind == "bool":
            return f"!{a}" if op is Op.NOT else f"{a} {_LOGICAL[op]} {b}" if op in _LOGICAL else None
        plain, is_unsigned = f"{a} {op.value} {b}", type_.kind == "uint"
        match op:
            case Op.AND | Op.OR | Op.XOR:
                return plain
            case Op.ADD | Op.SUB | Op.MUL if type_.bits >= 32:
                return plain if is_unsigned else None
            case Op.ADD | Op.SUB | Op.MUL:  # of narrow operands, only two u16 can overflow an int
                is_safe = op is not Op.MUL or type_.highest * (constant or type_.highest) < 2**31
                return self.convert(plain, type_) if is_safe else None
            case Op.DIV | Op.MOD if constant and constant > 0:
                return plain if is_unsigned else by_power_of_two(op, a, constant, partial(self.literal, type_))
            case Op.SHR if constant is not None and 0 <= constant < type_.bits:
                return f"{a} >> {constant}"
            case Op.SHL if constant is not None and 0 <= constant < type_.bits and is_unsigned:
                return f"{a} << {constant}" if type_.bits >= 32 else self.convert(f"{a} << {constant}", type_)
        return None

    def _body(self, op: Op, type_: Type) -> list[str]:
        steps: list[str] = []

        def define(type_: Type, value: str) -> str:
            steps.append(f"const {self.c_type(type_)} step{len(steps)} = {value};")
            return f"step{len(steps) - 1}"

        if op in (Op.DIV, Op.MOD):
            result = self.divide(op, type_, "a", "b", False, define)
            return [
                "/* Euclidean: the remainder is never negative. Dividing by 0 gives 0. */",
                *steps,
                f"return {result};",
            ]
        return [f"return {self.apply(op, type_, ['a', 'b'])};"]

    def conversion(self, value: str, source: Type, to: Type, is_in_range: bool) -> str:
        """A cast of any expression."""
        if not source.is_float or to.is_float or to.kind == "bool" or is_in_range:
            return self.cast(grouped(value), source, to, is_in_range)
        return self._call(
            f"{source}_to_{to}", source, to, [value], lambda: [f"return {self.cast('a', source, to, False)};"]
        )
