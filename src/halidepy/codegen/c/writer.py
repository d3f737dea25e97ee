"""What C and OpenCL C have in common above the operators: lines, braces, and writing each shared node once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from halidepy.ir import stmt as s
from halidepy.ir.expr import Effect, Expr, Load


class Writer(ABC):
    """The body of one function."""

    def __init__(self, one_indent: str) -> None:
        self.lines: list[str] = []
        self.indent = self._one_indent = one_indent
        self.pointers: dict[s.Memory, str] = {}
        self.known: dict[Expr, str] = {}
        self.loaded: dict[Expr, str] = {}
        """The nodes that read data, which hold only until the next store."""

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
        pending = [root]
        while pending:
            node = pending[-1]
            if node in self.known or node in self.loaded:
                pending.pop()
            elif missing := [arg for arg in self.needed_by(node) if arg not in self.known and arg not in self.loaded]:
                pending += reversed(missing)
            else:
                text = self.kept(node, self.node(pending.pop()))
                (self.loaded if node.reads_data else self.known)[node] = text
        return self.known.get(root) or self.loaded[root]

    def needed_by(self, node: Expr) -> tuple[Expr, ...]:
        if isinstance(node, Load):  # it takes its index apart itself
            return tuple(arg for arg in node.args if arg.reads_data)
        return node.args[:2] if isinstance(node, Effect) else node.args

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
