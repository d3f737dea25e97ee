"""Statements as a listing. No line is longer than 120 columns, unless names and indents leave no room."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from halidepy.ir import stmt as s
from halidepy.ir.build import as_int, is_op
from halidepy.ir.expr import Effect, Expr
from halidepy.ir.ops import Op
from halidepy.ir.printer.expressions import ExpressionPrinter, Printed, count_uses, subscript
from halidepy.ir.printer.layout import WIDTH, Item, Text, bracketed, chain, lay_out, listed
from halidepy.ir.printer.shorthand import shorthand
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import rewriter

_SHORTEST_NAMED, _LEAST_SAVING = 28, 40
"""A name costs the reader a look upwards, so it must stand for this many characters, and save this many in all."""
_LONGEST_UNNAMED = 2 * WIDTH
"""A longer part is named even if it is used only once, since brackets that nest deeply cannot be followed."""
_STEADY = "  # steady state"


def format_block(block: s.Block) -> str:
    printer = _Printer()
    printer.block(s.map_expressions(block, rewriter(shorthand)))
    return "".join(line + "\n" for line in printer.lines)


def _shown(stmt: s.Stmt) -> Sequence[Expr]:
    """A check shows its condition, and not the values for its message. An array shows its first element alone."""
    if isinstance(stmt, s.Extern):
        return [expr for view in (*stmt.arguments, *stmt.outputs) for expr in (view.corners[0], *view.extents)]
    return stmt.effect.args[1:2] if isinstance(stmt, s.Evaluate) and _is_check(stmt) else stmt.expressions()


def _is_check(stmt: s.Evaluate) -> bool:
    return isinstance(stmt.effect, Effect) and stmt.effect.message.is_fatal


class _Printer(ExpressionPrinter):
    """A name for an expression holds to the end of its block, as a let does."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.indent = ""

    def line(self, *pieces: Text | str) -> None:
        self.lines += lay_out(self.indent, pieces)

    def block(self, block: s.Block) -> None:
        outer = self.named, self.names_in_use
        self.named = dict(self.named)
        uses = count_uses(expr for stmt in s.walk(block) for expr in _shown(stmt))
        for stmt in block:
            self.statement(stmt, self.parts(_shown(stmt), uses))
        self.named, self.names_in_use = outer

    def parts(self, roots: Sequence[Expr], uses_in_block: Counter[Expr]) -> list[Text]:
        """The expressions of one statement, after lines that define the names that they need."""
        # What reads memory may have another value by the next statement, so it is named only for this one.
        uses = Counter({node: n if node.reads_data else uses_in_block[node] for node, n in count_uses(roots).items()})
        texts = self.expressions(roots, uses)
        for name, value in self.definitions:
            self.line(f"{name} = ", value)
        self.definitions.clear()
        self.named = {node: name for node, name in self.named.items() if not node.reads_data}
        return texts

    def deserves_name(self, node: Expr, length: int, uses: int, is_root: bool) -> bool:
        is_repeated = length >= _SHORTEST_NAMED and (uses - 1) * length >= _LEAST_SAVING
        return is_repeated or (length > _LONGEST_UNNAMED and not is_root)

    def node(self, node: Expr, operands: list[Printed]) -> Printed:
        if is_op(node, Op.MAX) and is_op(node.args[0], Op.MIN) and operands[0].text.items:
            (value, high), low = (item.text for item in operands[0].text.items), operands[1].text
            return Printed(listed("clamp(", [value, low, high], ")"))
        return super().node(node, operands)

    def nested(self, block: s.Block, *heading: Text | str, comment: str = "") -> None:
        self.line(*heading, ":" + comment)
        self.indent += "  "
        self.block(block)
        self.indent = self.indent[:-2]

    def bind(self, stmt: s.Let | s.For) -> str:
        """The variable's name. If it had another value until now, so had the names that were made from it."""
        self.named = {node: name for node, name in self.named.items() if stmt.var not in node.variables}
        return self.variable(stmt.var)

    def statement(self, stmt: s.Stmt, parts: list[Text]) -> None:
        match stmt:
            case s.Let():
                self.line(f"{self.bind(stmt)} = ", parts[0])
            case s.For():
                kind = "for" if stmt.kind is LoopKind.SERIAL else f"{stmt.kind.value} for"
                keywords = Item("min=", parts[0], ","), Item("extent=", parts[1])
                span = listed("range(", parts[1:], ")") if as_int(stmt.min) == 0 else chain(keywords, "range(", ")")
                self.nested(stmt.body, f"{kind} {self.bind(stmt)} in ", span, comment=_STEADY * stmt.is_steady)
            case s.If():
                self.nested(stmt.then, "if ", parts[0], comment=_STEADY * stmt.is_steady)
                if stmt.otherwise:
                    self.nested(stmt.otherwise, "else")
            case s.Produce():
                self.nested(stmt.body, "produce ", listed("", [func.name for func in stmt.funcs], ""))
            case s.Atomic():
                self.nested(stmt.body, "atomic")
            case s.Cached():
                self.nested(stmt.body, f"unless {stmt.func.name} is cached for ", listed("(", parts, ")"))
            case s.Realize():
                ends = 2 * len(stmt.box)
                box = [listed("[", span, "]") for span in zip(parts[:ends:2], parts[1:ends:2])]
                folds = ((f", dimension {d} folded by ", n) for (d, _), n in zip(stmt.folds, parts[ends:]))
                self.line("realize ", listed(f"{stmt.func.name}(", box, ")"), *(x for fold in folds for x in fold))
            case s.Provide():
                site, values = parts[: len(stmt.args)], parts[len(stmt.args) :]
                value = values[0] if len(values) == 1 else listed("", values, "")
                self.line(listed(f"{stmt.func.name}(", site, ")"), " = ", value)
            case s.Allocate():
                self.line("allocate ", _array(stmt.memory, parts[0]), f" in {stmt.place.name.lower()}")
            case s.Free():
                self.line(f"free {stmt.memory.name}")
            case s.Store():
                self.line(subscript(stmt.memory.name, *parts[::2]), " = ", parts[1])
            case s.Evaluate():
                self.line("fail if " * _is_check(stmt), parts[0])
            case s.Mark():
                self.line(f"mark {stmt.number}")
            case s.Prefetch():
                self.line("prefetch ", parts[0])
            case s.Kernel():
                self.kernel(stmt, parts)
            case s.Extern():
                text_of = dict(zip(_shown(stmt), parts))
                views = [_view(each, text_of) for each in (*stmt.arguments, *stmt.outputs)]
                self.line("extern ", listed(f"{stmt.func.name}(", views, ")"))
            case s.Barrier():
                self.line("barrier")
            case s.Fetch():
                self.line(f"fetch {stmt.memory.name} to {'write' if stmt.will_write else 'read'} on the host")

    def kernel(self, kernel: s.Kernel, parts: list[Text]) -> None:
        grid, threads = listed("(", parts[:3], ")"), listed("(", parts[3:6], ")")
        rest: list[Text | str] = [" blocks of ", threads, " threads"]
        for (memory, _), size in zip(kernel.shared, parts[6:]):
            rest += ", sharing ", _array(memory, size)
        if len(lay_out(self.indent, ["kernel of ", grid, *rest, ":"])) > 1:  # the grid is usually the longest part
            self.line("grid = ", grid)
            grid = Text("grid")
        self.nested(kernel.body, "kernel of ", grid, *rest)


def _array(memory: s.Memory, size: Text) -> Text:
    size = bracketed("(", size, ")") if size.items and not size.opening else size
    return chain([Item(f"{memory.type} * ", size)], f"{memory.name}[", "]")


def _view(view: s.ArrayView, text_of: dict[Expr, Text]) -> Text:
    first, extents = text_of[view.corners[0]], [text_of[extent] for extent in view.extents]
    return chain([Item("", listed("(", extents, ")")), Item("elements from ", first)]) if extents else first
