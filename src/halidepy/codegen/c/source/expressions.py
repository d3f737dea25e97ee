"""Expressions to C. They nest as a person would write them, and only a part that is long or shared gets a name.

Index arithmetic is held in 64 bits, for the reasons that `codegen/llvm/expressions.py` gives.
"""

from __future__ import annotations

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import reduce

from halidepy.analysis.ranges import limits_of_float
from halidepy.codegen.c.names import identifier
from halidepy.codegen.c.operators import FLOAT_FUNCTIONS
from halidepy.codegen.c.source.helpers import Helpers, grouped, names_in
from halidepy.codegen.c.writer import Writer
from halidepy.codegen.llvm.expressions import EXACT_IN_64_BITS, is_index
from halidepy.errors import CompilerBug
from halidepy.ir.build import as_int
from halidepy.ir.expr import Apply, Const, Effect, Expr, Load, Sum, Variable
from halidepy.ir.ops import Op
from halidepy.ir.printer import name_of
from halidepy.ir.traverse import postorder
from halidepy.ir.types import I32, I64, Type

_LONGEST_NESTED, _LONGEST_REPEATED = 80, 20
_OPPOSITES = {Op.EQ: Op.NE, Op.NE: Op.EQ, Op.LT: Op.LE, Op.LE: Op.LT}
_IN_USE = {name + ending for name in FLOAT_FUNCTIONS.values() for ending in ("", "f")}
_IN_USE |= {"user_context", "memcpy", "math_errhandling", "i386"}
_MAY_BE_IN_USE = re.compile(r"hl_|halide|[A-Z]([A-Z0-9]{2}|[A-Z0-9]?_)")
"""Our own names, and those that look like the C library's macros."""


def held_type(node: Expr) -> Type:
    return I64 if is_index(node) else node.type


def _without_not(node: Apply) -> Expr | None:
    """Every check is a negation, which is easier to read once it is turned round. Not so for floats, given NaN."""
    match node.args[0] if node.op is Op.NOT else None:
        case Apply(Op.NOT, (twice_negated,)):
            return twice_negated
        case Apply(op, (a, b)) if op in _OPPOSITES and not a.type.is_float:
            return Apply(_OPPOSITES[op], (a, b) if op in (Op.EQ, Op.NE) else (b, a))
    return None


class Expressions(Writer):
    def __init__(self, helpers: Helpers, taken: Iterable[str]) -> None:
        super().__init__("    ")
        self.c = helpers
        self.visible = {*_IN_USE, *taken}
        """No name hides another, though two scopes side by side may use the same."""
        self._declared: dict[int, str] = {}
        """The lines that only give a value a name, and so can go if nothing uses it."""
        self._uses: Counter[Expr] = Counter()

    @abstractmethod
    def send(self, node: Effect) -> None: ...

    def name(self, words: str) -> str:
        stem = identifier(words)
        name = stem = f"my_{stem}" if _MAY_BE_IN_USE.match(stem) else stem
        number = 1
        while name in self.visible:
            name = f"{stem}_{(number := number + 1)}"
        self.visible.add(name)
        return name

    def declare(self, type_text: str, words: str, ending: str) -> str:
        name = self.name(words)
        self.droppable(name, f"{type_text}{' ' * (type_text[-1] != '*')}{name}{ending};")
        return name

    def droppable(self, name: str, declaration: str) -> None:
        self._declared[len(self.lines)] = name
        self.line(declaration)

    def define(self, type_: Type, words: str, value: str) -> str:
        return self.declare(f"const {self.c.c_type(type_)}", words, f" = {value}")

    def bind(self, var: Variable, value: str) -> None:
        self.known[var] = self.define(held_type(var), name_of(var), value)

    def text(self) -> str:
        """Without the declarations that nothing uses, of which a C compiler would warn."""
        wanted, lines = set[str](), []
        for number, line in reversed(list(enumerate(self.lines))):
            name = self._declared.get(number)
            if name is None or name in wanted:
                wanted |= names_in(line)
                if counter := re.match(r" *for \(int64_t (\w+)", line):
                    name = counter[1]
                wanted -= {name}
                lines.append(line + "\n")
        return "".join(reversed(lines))

    @contextmanager
    def braces(self, heading: str) -> Iterator[None]:
        visible = set(self.visible)
        with super().braces(heading):
            yield
        self.visible = visible

    def count_uses(self, roots: Iterable[Expr]) -> None:
        self._uses = Counter(arg for node in postorder(roots) for arg in node.args)

    def needed_by(self, node: Expr) -> tuple[Expr, ...]:
        opposite = _without_not(node) if isinstance(node, Apply) else None
        return (opposite,) if opposite else super().needed_by(node)

    def kept(self, node: Expr, text: str) -> str:
        longest = _LONGEST_REPEATED if self._uses[node] > 1 else _LONGEST_NESTED
        if len(text) <= longest or text.isidentifier() or isinstance(node, Const):
            return text
        return self.define(held_type(node), "t", text)

    def narrowed(self, expr: Expr) -> str:
        """The value in its own type, where calling the writer gives it as it is held."""
        return self.c.convert(self(expr), I32) if is_index(expr) and not isinstance(expr, Const) else self(expr)

    def node(self, node: Expr) -> str:
        match node:
            case Const():
                return self.c.literal(node.type, node.value)
            case Apply():
                return self.apply(node)
            case Sum():
                return self.weighted(node) if is_index(node) else self.wrapping_sum(node)
            case Load():
                element = self.element(node)
                return f"{element} != 0" if node.type.kind == "bool" else self.c.loaded(element, node.type)
            case Effect():
                self.send(node)
                return self.narrowed(node.args[0])
        raise CompilerBug(f"{node} cannot be written in C")

    def apply(self, node: Apply) -> str:
        first, last = node.args[0], node.args[-1]
        if opposite := _without_not(node):
            return self(opposite)
        if node.op in EXACT_IN_64_BITS and all(map(is_index, node.args[-2:])) and not node.reads_data:
            operands = list(map(self, node.args))
            if all(isinstance(arg, Const) for arg in node.args[-2:]):  # C would go on to compute in an int
                operands[-2] = self.c.convert(operands[-2], I64)
            if node.op in (Op.ADD, Op.SUB, Op.MUL):
                return f" {node.op.value} ".join(map(grouped, operands))
            return self.c.operation(node.op, I64, operands, as_int(last))
        if node.op is Op.CAST:
            limits = limits_of_float(first)
            is_in_range = limits is not None and node.type.holds(*limits)
            text = self.c.conversion(self(first), first.type, node.type, is_in_range)
        elif node.op is Op.REINTERPRET:
            text = self.c.reinterpret(self.narrowed(first), first.type, node.type)
        else:
            text = self.c.operation(node.op, last.type, list(map(self.narrowed, node.args)), as_int(last))
        return self.c.convert(text, I64) if is_index(node) else text

    def weighted(self, node: Sum) -> str:
        """In 64 bits."""
        terms = [(self.factor(arg, weight), weight) for arg, weight in zip(node.args, node.coefficients)]
        terms.sort(key=lambda term: term[1] < 0)
        terms += [(str(abs(node.constant)), node.constant)] if node.constant else []
        text = "".join(f" {'-' if sign < 0 else '+'} {term}" for term, sign in terms)
        return text[3:] if terms[0][1] >= 0 else "-" + text[3:]

    def factor(self, node: Expr, weight: int) -> str:
        text = self.c.convert(self(node), I64) if isinstance(node, Const) else grouped(self.offset(node))
        return text if abs(weight) == 1 else f"{abs(weight)} * {text}"

    def wrapping_sum(self, node: Sum) -> str:
        def combine(op: Op, a: str, b: str) -> str:
            text = self.c.operation(op, node.type, [a, b])
            return text if len(text) <= _LONGEST_NESTED else self.define(node.type, "t", text)

        terms = [
            self.narrowed(arg)
            if weight == 1
            else combine(Op.MUL, self.narrowed(arg), self.c.literal(node.type, weight))
            for arg, weight in zip(node.args, node.coefficients)
        ]
        terms += [self.c.literal(node.type, node.constant)] if node.constant else []
        return reduce(lambda a, b: combine(Op.ADD, a, b), terms)

    def offset(self, index: Expr) -> str:
        """An offset into memory, exact in 64 bits even where coordinates come from data."""
        match index:
            case _ if is_index(index):
                return self(index)
            case Sum():
                return self.weighted(index)
            case Apply(Op.MUL, factors):
                return " * ".join(grouped(self.offset(factor)) for factor in factors)
        return self.c.convert(self(index), I64)

    def element(self, load: Load) -> str:
        return f"{self.pointers[load.memory]}[{self.offset(load.index)}]"
