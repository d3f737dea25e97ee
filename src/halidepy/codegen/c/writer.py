"""What C and OpenCL C have in common above the operators: lines, braces, and writing each shared node once."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from halidepy.codegen.walk import ExpressionWalk
from halidepy.ir import stmt as s
from halidepy.ir.expr import Expr


class Writer(ExpressionWalk[str]):
    """The body of one function."""

    def __init__(self, one_indent: str) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.indent = self._one_indent = one_indent
        self.pointers: dict[s.Memory, str] = {}

    @abstractmethod
    def statement(self, stmt: s.Stmt) -> None: ...

    @abstractmethod
    def node(self, node: Expr) -> str:
        """Its text, once that of each node in `needed_by` is known."""

    @abstractmethod
    def kept(self, node: Expr, text: str) -> str:
        """What is to stand for the node from now on: that text, or the name of a new constant."""

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    @contextmanager
    def braces(self, heading: str) -> Iterator[None]:
        self.line(f"{heading} {{".lstrip())
        known, loaded, indent = dict(self.known), dict(self.loaded), self.indent
        self.indent += self._one_indent
        yield
        self.known, self.indent = known, indent
        self.loaded = {node: name for node, name in self.loaded.items() if loaded.get(node) == name}
        self.line("}")

    def __call__(self, root: Expr) -> str:
        return self.walk(root)

    def emit(self, node: Expr) -> str:
        return self.kept(node, self.node(node))

    def block(self, block: s.Block) -> None:
        self.loaded.clear()
        for stmt in block:
            self.statement(stmt)
        self.loaded.clear()

    def branch(self, stmt: s.If) -> None:
        with self.braces(f"if ({self(stmt.condition)})"):
            self.block(stmt.then)
        if stmt.otherwise:
            with self.braces("else"):
                self.block(stmt.otherwise)
