"""What a pass changed, in terms of the IR: the loops, statements and nodes that were not there before it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, TypeVar

from halidepy.ir import stmt as s
from halidepy.ir.expr import Effect, Expr
from halidepy.ir.function import Function
from halidepy.ir.message import Message
from halidepy.ir.traverse import postorder
from halidepy.lower.state import Lowering

Kind = TypeVar("Kind", bound=s.Stmt)


class Placed(NamedTuple):
    """A statement, with the innermost production and loop around it."""

    stmt: s.Stmt
    funcs: tuple[Function, ...]
    loop: s.For | None


class Contents:
    """The program on one side of a pass."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.funcs = lowering, lowering.program.funcs

    @cached_property
    def placed(self) -> list[Placed]:
        return list(_placed(self.lowering.body, (), None))

    @cached_property
    def nodes(self) -> list[Expr]:
        """A node that is shared is listed once, as it is computed once."""
        return postorder(s.expressions_in(self.lowering.body))

    @cached_property
    def messages(self) -> list[Message]:
        return [node.message for node in self.nodes if isinstance(node, Effect)]

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [each.stmt for each in self.placed if isinstance(each.stmt, kind)]


class Difference:
    def __init__(self, before: Lowering, after: Lowering) -> None:
        self.before, self.after = Contents(before), Contents(after)

    @cached_property
    def new(self) -> list[Placed]:
        """The statements that the pass added or rewrote. Nodes are interned, so that is seen from their identity."""
        old = {_own_parts(each.stmt) for each in self.before.placed}
        return [each for each in self.after.placed if _own_parts(each.stmt) not in old]

    def added(self, kind: type[Kind]) -> list[Kind]:
        return [each.stmt for each in self.new if isinstance(each.stmt, kind)]

    @cached_property
    def new_messages(self) -> list[Message]:
        return list((Counter(self.after.messages) - Counter(self.before.messages)).elements())

    @property
    def rewritten_funcs(self) -> list[Function]:
        """Those in whose productions anything is new."""
        return list(dict.fromkeys(func for each in self.new for func in each.funcs))


def _placed(block: s.Block, funcs: tuple[Function, ...], loop: s.For | None) -> Iterator[Placed]:
    for stmt in block:
        yield Placed(stmt, funcs, loop)
        inner_funcs = stmt.funcs if isinstance(stmt, s.Produce) else funcs
        for inner in stmt.blocks():
            yield from _placed(inner, inner_funcs, stmt if isinstance(stmt, s.For) else loop)


def _own_parts(stmt: s.Stmt) -> tuple[object, ...]:
    """All that tells a statement from another, apart from the statements inside it."""
    subjects = (getattr(stmt, field, None) for field in ("var", "kind", "func", "funcs", "memory"))
    return type(stmt), *subjects, stmt.expressions()
