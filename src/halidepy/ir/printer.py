"""Expressions and statements as text, in a syntax close to Python's."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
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
from halidepy.ir.function import Function, Parameter
from halidepy.ir.ops import Op
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import postorder
from halidepy.ir.types import F32, I32

_PRECEDENCE = {Op.OR: 2, Op.XOR: 3, Op.AND: 4, Op.SHL: 5, Op.SHR: 5, Op.ADD: 6, Op.SUB: 6, Op.MUL: 7, Op.DIV: 7}
_PRECEDENCE |= {Op.MOD: 7, Op.EQ: 1, Op.NE: 1, Op.LT: 1, Op.LE: 1}
_ATOM = 9
_LONGEST_REPEAT = 48
"""A shared node whose text is longer than this is given a name. Spelling out a graph can take exponential space."""
_SERIAL = re.compile("[$][0-9]+")
"""The end of a generated name, whose length depends on how many the process has made."""


def format_expr(expr: Expr) -> str:
    printer = _Printer()
    (text,) = printer.expressions([expr])
    return "; ".join([*printer.lines, text])


def format_block(block: s.Block) -> str:
    printer = _Printer()
    printer.block(block)
    return "".join(line + "\n" for line in printer.lines)


def name_of(var: Variable) -> str:
    owner = var.owner
    if isinstance(owner, s.StageLoop):
        return f"{owner.func.name}.s{owner.stage}.{var.name}"
    if isinstance(owner, Parameter) and owner.dimensions is None:
        return owner.name
    return f"{owner.name}.{var.name}" if isinstance(owner, Function | Parameter) else var.name


def loop_in_words(var: Variable) -> str:
    """As an error names it: "x of f", or "r.x of f.update(0)"."""
    if not isinstance(owner := var.owner, s.StageLoop):
        return var.name
    return f"{var.name} of {owner.func.name}" + (f".update({owner.stage - 1})" if owner.stage else "")


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.indent = ""
        self.temporaries: Iterator[int] = itertools.count()
        self.names: dict[Variable, str] = {}
        self.namesakes: Counter[str] = Counter()

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def name(self, var: Variable) -> str:
        """Different variables of one name are told apart by a number."""
        if var not in self.names:
            name = name_of(var)
            self.names[var] = f"{name}'{self.namesakes[name]}" if self.namesakes[name] else name
            self.namesakes[name] += 1
        return self.names[var]

    def block(self, block: s.Block) -> None:
        for stmt in block:
            self.statement(stmt)

    def nested(self, heading: str, block: s.Block) -> None:
        self.line(heading + ":")
        self.indent += "  "
        self.block(block)
        self.indent = self.indent[:-2]

    def statement(self, stmt: s.Stmt) -> None:
        if isinstance(stmt, s.Evaluate) and isinstance(stmt.effect, Effect) and stmt.effect.message.is_fatal:
            (condition,) = self.expressions([stmt.effect.args[1]])
            self.line(f"fail if {condition}")
            return
        parts = self.expressions(stmt.expressions())
        match stmt:
            case s.Let():
                self.line(f"{self.name(stmt.var)} = {parts[0]}")
            case s.For():
                kind = "for" if stmt.kind is LoopKind.SERIAL else f"{stmt.kind.value} for"
                span = parts[1] if as_int(stmt.min) == 0 else f"min={parts[0]}, extent={parts[1]}"
                self.nested(f"{kind} {self.name(stmt.var)} in range({span})", stmt.body)
            case s.If():
                self.nested(f"if {parts[0]}", stmt.then)
                if stmt.otherwise:
                    self.nested("else", stmt.otherwise)
            case s.Produce():
                self.nested(f"produce {', '.join(func.name for func in stmt.funcs)}", stmt.body)
            case s.Atomic():
                self.nested("atomic", stmt.body)
            case s.Cached():
                self.nested(f"unless {stmt.func.name} is cached for ({', '.join(parts)})", stmt.body)
            case s.Realize():
                ends = 2 * len(stmt.box)
                box = ", ".join(f"[{low}, {high}]" for low, high in zip(parts[:ends:2], parts[1:ends:2]))
                folds = "".join(f", dimension {d} folded by {n}" for (d, _), n in zip(stmt.folds, parts[ends:]))
                self.line(f"realize {stmt.func.name}({box}){folds}")
            case s.Provide():
                rank = len(stmt.args)
                self.line(f"{stmt.func.name}({', '.join(parts[:rank])}) = {', '.join(parts[rank:])}")
            case s.Allocate():
                self.line(f"allocate {stmt.memory.name}[{stmt.memory.type} * {parts[0]}] in {stmt.place.name.lower()}")
            case s.Free():
                self.line(f"free {stmt.memory.name}")
            case s.Store():
                self.line(f"{stmt.memory.name}[{' if '.join(parts[::2])}] = {parts[1]}")
            case s.Evaluate():
                self.line(parts[0])
            case s.Mark():
                self.line(f"mark {stmt.number}")
            case s.Prefetch():
                self.line(f"prefetch {parts[0]}")
            case s.Kernel():
                shared = "".join(f", sharing {m.name}[{m.type} * {n}]" for (m, _), n in zip(stmt.shared, parts[6:]))
                self.nested(
                    f"kernel of ({', '.join(parts[:3])}) blocks of ({', '.join(parts[3:6])}) threads{shared}", stmt.body
                )
            case s.Extern():
                views = [self.view(each) for each in (*stmt.arguments, *stmt.outputs)]
                self.line(f"extern {stmt.func.name}({', '.join(views)})")
            case s.Barrier():
                self.line("barrier")
            case s.Fetch():
                self.line(f"fetch {stmt.memory.name} to {'write' if stmt.will_write else 'read'} on the host")

    def view(self, view: s.ArrayView) -> str:
        first, *extents = self.expressions([view.corners[0], *view.extents])
        return f"({', '.join(extents)}) elements from {first}" if extents else first

    def expressions(self, roots: Sequence[Expr]) -> list[str]:
        order = postorder(roots)
        uses = Counter([*roots, *(arg for node in order for arg in node.args)])
        texts: dict[Expr, tuple[str, int]] = {}
        for node in order:
            texts[node] = self.node(node, [texts[arg] for arg in node.args])
            if uses[node] > 1 and node.args and len(_SERIAL.sub("", texts[node][0])) > _LONGEST_REPEAT:
                name = f"t{next(self.temporaries)}"
                self.line(f"{name} = {texts[node][0]}")
                texts[node] = name, _ATOM
        return [texts[root][0] for root in roots]

    def node(self, node: Expr, operands: list[tuple[str, int]]) -> tuple[str, int]:
        """A node's text, and how tightly it binds."""
        if isinstance(node, Sum):
            return _sum(node, operands), _PRECEDENCE[Op.ADD]
        if isinstance(node, Apply) and (level := _PRECEDENCE.get(node.op)):
            return f"{_within(operands[0], max(level, 2))} {node.op.value} {_within(operands[1], level + 1)}", level
        return self.primary(node, operands), _ATOM

    def primary(self, node: Expr, operands: list[tuple[str, int]]) -> str:
        args = ", ".join(text for text, _ in operands)
        match node:
            case Const():
                return _constant(node)
            case Variable():
                return self.name(node)
            case Apply(Op.NOT, _):
                return f"~{_within(operands[0], _ATOM)}"
            case Apply(Op.CAST, _):
                return f"{node.type}({args})"
            case Apply(Op.REINTERPRET, _):
                return f"reinterpret({node.type}, {args})"
            case Apply():
                return f"{node.op.value}({args})"
            case Call():
                return f"{node.source.name}({args})" + (f"[{node.element}]" if node.element else "")
            case Load():
                return f"{node.memory.name}[{' if '.join(text for text, _ in operands)}]"
            case Effect():
                return f"{node.message.kind}({args})"
            case Dot():
                total, *texts = (text for text, _ in operands)
                return f"dot({total}, [{', '.join(texts[: len(node.left)])}], [{', '.join(texts[len(node.left) :])}])"
            case Ramp():
                return f"ramp({args}, {node.type.lanes})"
            case Broadcast():
                return f"x{node.type.lanes}({args})"
            case Shuffle():
                return f"shuffle({args}, {list(node.picks)})"
        assert isinstance(node, Reduce)
        return f"reduce({node.op.value}, {args})"


def _within(operand: tuple[str, int], level: int) -> str:
    return operand[0] if operand[1] >= level else f"({operand[0]})"


def _constant(node: Const) -> str:
    if node.type.kind == "bool":
        return str(bool(node.value))
    digits = str(node.type.dtype.type(node.value)) if node.type.is_float else str(node.value)
    return digits if node.type in (I32, F32) else f"{node.type}({digits})"


def _sum(node: Sum, operands: list[tuple[str, int]]) -> str:
    terms = [
        (c, _within(operand, _PRECEDENCE[Op.MUL]) + ("" if abs(c) == 1 else f"*{abs(c)}"))
        for c, operand in zip(node.coefficients, operands)
    ]
    terms.sort(key=lambda term: term[0] < 0)
    if node.constant:
        terms.append((node.constant, str(abs(node.constant))))
    text = "".join(f" {'-' if c < 0 else '+'} {term}" for c, term in terms)
    return text[3:] if terms[0][0] > 0 else "-" + text[3:]
