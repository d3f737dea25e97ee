"""The walk that every emitter makes over an expression: operands first, and each shared node once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from halidepy.ir.expr import Effect, Expr, Load

Emitted = TypeVar("Emitted")


class ExpressionWalk(ABC, Generic[Emitted]):
    def __init__(self) -> None:
        self.known: dict[Expr, Emitted] = {}
        self.loaded: dict[Expr, Emitted] = {}
        """The nodes that read data, which hold only until the next store."""

    @abstractmethod
    def emit(self, node: Expr) -> Emitted:
        """It is called once each node in `needed_by` has been emitted."""

    def needed_by(self, node: Expr) -> tuple[Expr, ...]:
        if isinstance(node, Load):  # it takes its index apart itself
            return tuple(arg for arg in node.args if arg.reads_data)
        return node.args[:2] if isinstance(node, Effect) else node.args  # a message's values wait until it is sent

    def walk(self, root: Expr) -> Emitted:
        pending = [root]
        while pending:
            node = pending[-1]
            if node in self.known or node in self.loaded:
                pending.pop()
            elif missing := [arg for arg in self.needed_by(node) if arg not in self.known and arg not in self.loaded]:
                pending += reversed(missing)
            else:
                emitted = self.emit(pending.pop())
                (self.loaded if node.reads_data else self.known)[node] = emitted
        return self.known.get(root) or self.loaded[root]
