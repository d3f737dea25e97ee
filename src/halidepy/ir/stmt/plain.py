"""Statements: what lowering makes of a plain pipeline.

    Block = (Stmt, ...)
    Stmt  = Let(var, value)                     holds to the end of its block
          | For(var, min, extent, kind, body)
          | If(condition, then, otherwise)
          | Produce(funcs, body)                marks the loops that compute a Func
          | Realize(func, box)                  storage for a Func, to the end of its block
          | Provide(func, args, values)         f(x, y) = values
          | Evaluate(effect)                    a check or a print
          | Iteration(spaces)                   a note for bounds inference
       -- flattening replaces Realize and Provide with
          | Allocate(memory, size)              to the end of its block, or until
          | Free(memory)
          | Store(memory, index, value, mask)

Lets and allocations do not nest what follows them, so a pipeline of a thousand stages is wide but not deep.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from halidepy.errors import Site
from halidepy.ir.build import negate
from halidepy.ir.expr import ZERO, Effect, Expr, Variable
from halidepy.ir.function import Function, Parameter, Source
from halidepy.ir.message import Message
from halidepy.ir.numbered import Numbered
from halidepy.ir.schedule import LoopKind, MemoryType, Partition
from halidepy.ir.types import Type

Block: TypeAlias = "tuple[Stmt, ...]"
OnExpr: TypeAlias = Callable[[Expr], Expr]
OnBlock: TypeAlias = Callable[[Block], Block]


class Span(NamedTuple):
    """A range with both ends included."""

    min: Expr
    max: Expr

    @property
    def extent(self) -> Expr:
        return self.max - self.min + 1

    def map(self, on_expr: OnExpr) -> Span:
        return Span(on_expr(self.min), on_expr(self.max))


Box: TypeAlias = tuple[Span, ...]


@dataclass(frozen=True)
class StageLoop:
    """The owner of a loop's counter: which of the user's loops it is."""

    func: Function
    stage: int
    var: Variable


@dataclass(frozen=True, eq=False)
class Memory(Numbered):
    """A flat array: one element of a Func's value, or an input image."""

    name: str
    type: Type
    source: Source
    parameter: Parameter | None = None
    """The caller's buffer, if it is one."""


class Stmt:
    """Subclasses list their parts through `map`, from which every generic traversal follows."""

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        """The same statement over rewritten parts."""
        return self

    def expressions(self) -> tuple[Expr, ...]:
        return ()

    def blocks(self) -> tuple[Block, ...]:
        return ()


@dataclass(frozen=True, eq=False)
class Let(Stmt):
    var: Variable
    value: Expr

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        return Let(self.var, on_expr(self.value))

    def expressions(self) -> tuple[Expr, ...]:
        return (self.value,)


class HasBody(Stmt):
    body: Block

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(frozen=True, eq=False)
class For(HasBody):
    var: Variable
    min: Expr
    extent: Expr
    body: Block
    kind: LoopKind = LoopKind.SERIAL
    is_reduction: bool = False
    partition: Partition = Partition.Auto
    site: Site | None = None
    is_steady: bool = False
    """Whether it is the steady state that partitioning cut from a loop. Only a listing asks."""

    @property
    def max(self) -> Expr:
        return self.min + self.extent - 1

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        return replace(self, min=on_expr(self.min), extent=on_expr(self.extent), body=on_block(self.body))

    def expressions(self) -> tuple[Expr, ...]:
        return self.min, self.extent


@dataclass(frozen=True, eq=False)
class If(Stmt):
    condition: Expr
    then: Block
    otherwise: Block = ()
    is_steady: bool = False
    """Whether `then` is a steady state."""

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        return If(on_expr(self.condition), on_block(self.then), on_block(self.otherwise), self.is_steady)

    def expressions(self) -> tuple[Expr, ...]:
        return (self.condition,)

    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


@dataclass(frozen=True, eq=False)
class Produce(HasBody):
    funcs: tuple[Function, ...]
    """One, unless `compute_with` ties several together."""
    body: Block

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        return Produce(self.funcs, on_block(self.body))


@dataclass(frozen=True, eq=False)
class Realize(Stmt):
    func: Function
    box: Box
    folds: tuple[tuple[int, Expr], ...] = ()
    """(dimension, n): only n coordinates of it are stored, and the others wrap around onto them."""

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        folds = tuple((dimension, on_expr(fold)) for dimension, fold in self.folds)
        return Realize(self.func, tuple(span.map(on_expr) for span in self.box), folds)

    def expressions(self) -> tuple[Expr, ...]:
        return (*(end for span in self.box for end in span), *(fold for _, fold in self.folds))


@dataclass(frozen=True, eq=False)
class Provide(Stmt):
    """All the values are evaluated before any is stored."""

    func: Function
    args: tuple[Expr, ...]
    values: tuple[Expr, ...]

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        return Provide(self.func, tuple(map(on_expr, self.args)), tuple(map(on_expr, self.values)))

    def expressions(self) -> tuple[Expr, ...]:
        return self.args + self.values


@dataclass(frozen=True, eq=False)
class Evaluate(Stmt):
    effect: Expr

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        return Evaluate(on_expr(self.effect))

    def expressions(self) -> tuple[Expr, ...]:
        return (self.effect,)


@dataclass(frozen=True, eq=False)
class IterationSpace:
    """The values that one stage's Vars and RVars take within some block, if the condition holds."""

    func: Function
    stage: int
    spans: Mapping[Variable, Span]
    condition: Expr
    overcomputes: bool = False
    """Whether they may run past what is needed, as under `TailStrategy.RoundUp`."""


@dataclass(frozen=True, eq=False)
class Iteration(Stmt):
    """Says what the rest of its block covers of the stages whose loops it is in."""

    spaces: tuple[IterationSpace, ...]
    is_whole_stage: bool


@dataclass(frozen=True, eq=False)
class Allocate(Stmt):
    memory: Memory
    size: Expr
    """In elements."""
    place: MemoryType
    failure: Message
    """Sent, with the size in bytes, if there is no such memory to be had."""

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        return replace(self, size=on_expr(self.size))

    def expressions(self) -> tuple[Expr, ...]:
        return (self.size,)


@dataclass(frozen=True, eq=False)
class Free(Stmt):
    memory: Memory


@dataclass(frozen=True, eq=False)
class Store(Stmt):
    """The lanes of a vector are stored in order, so the last wins where they collide."""

    memory: Memory
    index: Expr
    value: Expr
    mask: Expr | None = None

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        return Store(self.memory, on_expr(self.index), on_expr(self.value), self.mask and on_expr(self.mask))

    def expressions(self) -> tuple[Expr, ...]:
        return (self.index, self.value) if self.mask is None else (self.index, self.value, self.mask)


def require(condition: Expr, fault: Message, *values: Expr) -> Stmt:
    """Stop the pipeline with this fault unless the condition holds."""
    return Evaluate(Effect(fault, (ZERO, negate(condition), *values)))


def walk(block: Block) -> Iterator[Stmt]:
    """Every statement, outer ones first, in program order."""
    pending = list(reversed(block))
    while pending:
        stmt = pending.pop()
        yield stmt
        for inner in reversed(stmt.blocks()):
            pending += reversed(inner)


def expressions_in(block: Block) -> Iterator[Expr]:
    return (expr for stmt in walk(block) for expr in stmt.expressions())


def unchanged(expr: Expr) -> Expr:
    return expr


def map_expressions(block: Block, on_expr: OnExpr) -> Block:
    return tuple(stmt.map(on_expr, lambda inner: map_expressions(inner, on_expr)) for stmt in block)


def map_blocks(block: Block, rule: OnBlock) -> Block:
    """Rewrite every block, inner ones first."""
    return rule(tuple(s.map(unchanged, lambda inner: map_blocks(inner, rule)) if s.blocks() else s for s in block))


def map_statements(block: Block, rule: Callable[[Stmt], Iterable[Stmt]]) -> Block:
    """Replace every statement with any number of others, inner ones first."""
    return map_blocks(block, lambda inner: tuple(new for stmt in inner for new in rule(stmt)))
