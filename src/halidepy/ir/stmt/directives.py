"""The statements that serve one directive or one feature each.

Stmt += Atomic(body)                        as if no other iteration ran at the same time
      | Cached(key, body)                   skipped if an earlier run's result can be recalled
      | Prefetch(target)
      | Extern(func, arguments, outputs)    a stage that other code computes
      | Mark(number)                        tells the profiler what this thread is working on now
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from halidepy.ir.expr import Expr
from halidepy.ir.function import Function
from halidepy.ir.stmt.plain import Block, HasBody, Memory, OnBlock, OnExpr, Stmt


@dataclass(frozen=True, eq=False)
class Atomic(HasBody):
    body: Block
    across_threads: bool
    """False when only the lanes of a vector can collide."""

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        return Atomic(on_block(self.body), self.across_threads)


@dataclass(frozen=True, eq=False)
class Cached(HasBody):
    """The body fills the Func's storage, whose contents depend on nothing but the key."""

    func: Function
    key: tuple[Expr, ...]
    body: Block
    memories: tuple[Memory, ...] = ()
    """That storage, once it has been flattened."""

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        return replace(self, key=tuple(map(on_expr, self.key)), body=on_block(self.body))

    def expressions(self) -> tuple[Expr, ...]:
        return self.key


@dataclass(frozen=True, eq=False)
class Prefetch(Stmt):
    """The target is a Call or a Load. It is not performed, and may lie outside its buffer."""

    target: Expr

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        return Prefetch(on_expr(self.target))

    def expressions(self) -> tuple[Expr, ...]:
        return (self.target,)


class ArrayView(NamedTuple):
    """An array within some storage, or a scalar if it has no extents.

    `corners` are Calls or Loads: its first element, and then the last along each dimension, which give the strides.
    """

    extents: tuple[Expr, ...]
    corners: tuple[Expr, ...]
    mins: tuple[Expr, ...] = ()
    """Its first coordinates, which only a stage in C is told."""


@dataclass(frozen=True, eq=False)
class Extern(Stmt):
    func: Function
    arguments: tuple[ArrayView, ...]
    outputs: tuple[ArrayView, ...]
    is_in_c: bool = False
    """If so, the first argument is the function's address."""

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        def mapped(views: tuple[ArrayView, ...]) -> tuple[ArrayView, ...]:
            return tuple(ArrayView(*(tuple(map(on_expr, part)) for part in view)) for view in views)

        return Extern(self.func, mapped(self.arguments), mapped(self.outputs), self.is_in_c)

    def expressions(self) -> tuple[Expr, ...]:
        return tuple(expr for view in (*self.arguments, *self.outputs) for part in view for expr in part)


@dataclass(frozen=True, eq=False)
class Mark(Stmt):
    """The number goes where another thread can read it at any moment."""

    number: int
