"""Expressions as text. They are graphs, so a long part that is used twice is given a name: t0, t1 and so on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from halidepy.ir.expr import (
    Apply,
    Broadcast,
    Call,
    Const,
    Dot,
    Effect,
    Expr,
    Load,
    Ramp,
    Reduce,
    Shuffle,
    Sum,
    Variable,
)
from halidepy.ir.ops import Op
from halidepy.ir.printer.layout import Item, Text, bracketed, chain, listed, width
from halidepy.ir.printer.names import name_of
from halidepy.ir.traverse import postorder
from halidepy.ir.types import F32, I32

_PRECEDENCE = {Op.OR: 2, Op.XOR: 3, Op.AND: 4, Op.SHL: 5, Op.SHR: 5, Op.ADD: 6, Op.SUB: 6, Op.MUL: 7, Op.DIV: 7}
_PRECEDENCE |= {Op.MOD: 7, Op.EQ: 1, Op.NE: 1, Op.LT: 1, Op.LE: 1}
_ATOM = 9
_LONGEST_REPEAT = 48
"""Without names, spelling out a graph could take exponential space."""


class Printed(NamedTuple):
    text: Text
    precedence: int = _ATOM
    """How tightly it binds."""

    def within(self, precedence: int) -> Text:
        return self.text if self.precedence >= precedence else bracketed("(", self.text, ")")


def format_expr(expr: Expr) -> str:
    """On one line."""
    printer = ExpressionPrinter()
    (text,) = printer.expressions([expr], count_uses([expr]))
    return "; ".join([*(f"{name} = {value.flat}" for name, value in printer.definitions), text.flat])


def count_uses(roots: Iterable[Expr]) -> Counter[Expr]:
    roots = list(roots)
    return Counter([*roots, *(arg for node in postorder(roots) for arg in node.args)])


class ExpressionPrinter:
    def __init__(self) -> None:
        self.variables: dict[Variable, str] = {}
        self.namesakes: Counter[str] = Counter()
        self.named: dict[Expr, Printed] = {}
        self.names_in_use = 0
        self.definitions: list[tuple[str, Text]] = []
        """The names that have been given and have yet to be written out."""

    def variable(self, var: Variable) -> str:
        """Different variables of one name are told apart by a number."""
        if var not in self.variables:
            name = name_of(var)
            self.variables[var] = f"{name}'{self.namesakes[name]}" if self.namesakes[name] else name
            self.namesakes[name] += 1
        return self.variables[var]

    def expressions(self, roots: Sequence[Expr], uses: Counter[Expr]) -> list[Text]:
        printed = dict(self.named)
        for node in postorder(roots, printed):
            printed[node] = self.node(node, [printed[arg] for arg in node.args])
            if node.args and self.deserves_name(node, width(printed[node].text.flat), uses[node], node in roots):
                self.definitions.append((name := f"t{self.names_in_use}", printed[node].text))
                self.names_in_use += 1
                printed[node] = self.named[node] = Printed(Text(name))
        return [printed[root].text for root in roots]

    def deserves_name(self, node: Expr, length: int, uses: int, is_root: bool) -> bool:
        return uses > 1 and length > _LONGEST_REPEAT

    def node(self, node: Expr, operands: list[Printed]) -> Printed:
        if isinstance(node, Sum):
            return Printed(_sum(node, operands), _PRECEDENCE[Op.ADD])
        if isinstance(node, Apply) and (level := _PRECEDENCE.get(node.op)):
            left, right = operands
            is_one_chain = left.precedence == level > 1  # a + b + c, but never a < b < c
            first = left.text.items if is_one_chain else [Item("", left.within(max(level, 2)))]
            return Printed(chain([*first, Item(f"{node.op.value} ", right.within(level + 1))]), level)
        return Printed(self.primary(node, operands))

    def primary(self, node: Expr, operands: list[Printed]) -> Text:
        args = [operand.text for operand in operands]
        match node:
            case Const():
                return Text(_constant(node))
            case Variable():
                return Text(self.variable(node))
            case Apply(Op.NOT, _):
                operand = operands[0].within(_ATOM)
                return operand._replace(flat="~" + operand.flat, opening="~" + operand.opening)
            case Apply(Op.CAST, _):
                return listed(f"{node.type}(", args, ")")
            case Apply(Op.REINTERPRET, _):
                return listed("reinterpret(", [str(node.type), *args], ")")
            case Apply():
                return listed(f"{node.op.value}(", args, ")")
            case Call():
                return listed(f"{node.source.name}(", args, f")[{node.element}]" if node.element else ")")
            case Load():
                return subscript(node.memory.name, *args)
            case Effect():
                return listed(f"{node.message.kind}(", args, ")")
            case Dot():
                total, *factors = args
                left, right = factors[: len(node.left)], factors[len(node.left) :]
                return listed("dot(", [total, listed("[", left, "]"), listed("[", right, "]")], ")")
            case Ramp():
                return listed("ramp(", [*args, str(node.type.lanes)], ")")
            case Broadcast():
                return listed(f"x{node.type.lanes}(", args, ")")
            case Shuffle():
                return listed("shuffle(", [*args, listed("[", list(map(str, node.picks)), "]")], ")")
        assert isinstance(node, Reduce)
        return listed("reduce(", [node.op.value, *args], ")")


def subscript(name: str, index: Text, mask: Text | None = None) -> Text:
    return chain([Item("", index), *([Item("if ", mask)] if mask else [])], f"{name}[", "]")


def _constant(node: Const) -> str:
    if node.type.kind == "bool":
        return str(bool(node.value))
    digits = str(node.type.dtype.type(node.value)) if node.type.is_float else str(node.value)
    return digits if node.type in (I32, F32) else f"{node.type}({digits})"


def _term(coefficient: int, operand: Printed) -> Item:
    sign = "- " if coefficient < 0 else "+ "
    if abs(coefficient) == 1:
        return Item(sign, operand.within(_PRECEDENCE[Op.MUL]))
    return Item(sign, operand.within(_ATOM), f"*{abs(coefficient)}")  # `a / 4*4` would look like a division by 16


def _sum(node: Sum, operands: list[Printed]) -> Text:
    """What is added comes before what is subtracted, and the constant comes last unless it is all that is added."""
    if node.coefficients == (1,) and operands[0].precedence == _PRECEDENCE[Op.ADD]:
        items = list(operands[0].text.items)
    else:
        items = [
            _term(coefficient, operand)
            for coefficient, operand in sorted(zip(node.coefficients, operands), key=lambda term: term[0] < 0)
        ]
        items[0] = items[0]._replace(before="-" if items[0].before == "- " else "")
    if node.constant > 0 and items[0].before == "-":
        items = [Item("", Text(str(node.constant))), items[0]._replace(before="- "), *items[1:]]
    elif node.constant:
        items.append(Item("- " if node.constant < 0 else "+ ", Text(str(abs(node.constant)))))
    return chain(items)
