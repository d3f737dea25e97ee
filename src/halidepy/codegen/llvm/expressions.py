"""Expressions to instructions, each shared node once.

Scalar i32 arithmetic that reads no data is *index arithmetic*: coordinates, bounds and offsets. It is held in 64 bits.
No program that is free of overflow can tell, addresses need no extension, and an image may exceed 2^31 bytes. A GPU is
slow at that width, so a kernel keeps to 32 bits.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from halidepy.analysis.ranges import limits_of_float
from halidepy.codegen.llvm import operators
from halidepy.codegen.llvm.builder import Builder, Value, constant, constants
from halidepy.codegen.walk import ExpressionWalk
from halidepy.ir.build import as_int
from halidepy.ir.expr import Apply, Broadcast, Const, Dot, Effect, Expr, Load, Ramp, Reduce, Shuffle, Sum, Variable
from halidepy.ir.ops import COMPARISONS, Op
from halidepy.ir.types import I32, I64, Type

EXACT_IN_64_BITS = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.MIN, Op.MAX, Op.SELECT} | COMPARISONS)


def is_index(node: Expr) -> bool:
    return node.type is I32 and not node.reads_data


class Expressions(ExpressionWalk[Value]):
    def __init__(self, builder: Builder, may_fuse: bool, index_type: Type = I64) -> None:
        super().__init__()
        self.b, self.may_fuse, self.index_type = builder, may_fuse, index_type
        self.addresses: dict[object, str] = {}

    @abstractmethod
    def load(self, node: Load) -> Value: ...

    @abstractmethod
    def dot(self, node: Dot) -> Value: ...

    @abstractmethod
    def send(self, node: Effect) -> None: ...

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed in a loop or a branch cannot be used after it."""
        memos: list[dict[Any, Any]] = [self.known, self.loaded, self.addresses]
        sizes = list(map(len, memos))
        yield
        for memo, size in zip(memos, sizes):
            while len(memo) > size:
                memo.popitem()

    def bind(self, var: Variable, value: Value) -> None:
        self.known[var] = self.b.resize(value, self.index_type) if is_index(var) else value

    def __call__(self, expr: Expr) -> Value:
        """The value in its own type."""
        value = self.held(expr)
        return value if value.type is expr.type else self.b.resize(value, expr.type)

    def held(self, root: Expr) -> Value:
        """The value as it is held: in 64 bits if it is an index."""
        return self.walk(root)

    def needed_by(self, node: Expr) -> tuple[Expr, ...]:
        # A dot product's factors are loaded together, in another order.
        return node.args[:1] if isinstance(node, Dot) else super().needed_by(node)

    def emit(self, node: Expr) -> Value:
        value = self.node(node)
        return self.b.resize(value, self.index_type) if is_index(node) else value

    def node(self, node: Expr) -> Value:
        b = self.b
        match node:
            case Const():
                return constant(self.index_type if node.type is I32 else node.type, node.value)
            case Apply():
                return self.apply(node)
            case Sum():
                values = map(self.held if is_index(node) else self, node.args)
                return self.weighted(zip(values, node.coefficients), node.constant, "nsw" if is_index(node) else "")
            case Load():
                return self.load(node)
            case Dot():
                return self.dot(node)
            case Broadcast():
                return b.broadcast(self(node.args[0]), node.type.lanes)
            case Ramp():
                return self.ramp(node.type.lanes, *map(self, node.args))
            case Shuffle():
                return b.shuffle([self(arg) for arg in node.args], node.picks)
            case Reduce():
                return operators.reduce(b, node.op, self(node.args[0]))
        assert isinstance(node, Effect), f"{node} is not defined"
        self.send(node)
        return self(node.args[0])

    def apply(self, node: Apply) -> Value:
        if node.op is Op.CAST:
            return operators.cast(self.b, self.held(node.args[0]), node.type, limits_of_float(node.args[0]))
        if node.op is Op.REINTERPRET:
            return self.b.convert("bitcast", self(node.args[0]), node.type)
        is_wide = node.op in EXACT_IN_64_BITS and all(map(is_index, node.args[-2:])) and not node.reads_data
        operands = [self.held(arg) if is_wide else self(arg) for arg in node.args]
        if node.op in (Op.DIV, Op.MOD) and (divisor := as_int(_scalar(node.args[1])) or 0) > 0:
            return operators.divide_by_constant(self.b, node.op, operands[0], divisor)
        # Floats that read no data are never fused, so that an index made from them matches its inferred bounds.
        return operators.apply(self.b, node.op, operands, self.may_fuse and node.reads_data)

    def weighted(self, terms: Iterable[tuple[Value, int]], offset: int, flags: str = "") -> Value:
        total = None
        for value, weight in terms:
            term = value if weight == 1 else self.b.binary(f"mul {flags}", value, weight)
            total = term if total is None else self.b.binary(f"add {flags}", total, term)
        assert total is not None
        return self.b.binary(f"add {flags}", total, offset) if offset else total

    def ramp(self, lanes: int, base: Value, stride: Value) -> Value:
        steps = self.b.binary("mul", self.b.broadcast(stride, lanes), constants(stride.type, range(lanes)))
        return self.b.binary("add", self.b.broadcast(base, lanes), steps)

    def offset(self, index: Expr) -> Value:
        """An offset into memory, exact in 64 bits even where coordinates come from data or fill a vector."""
        wide = self.index_type.with_lanes(index.type.lanes)
        match index:
            case _ if is_index(index):
                return self.held(index)
            case Sum():
                return self.weighted(zip(map(self.offset, index.args), index.coefficients), index.constant)
            case Ramp():
                return self.ramp(wide.lanes, *map(self.offset, index.args))
            case Broadcast():
                return self.b.broadcast(self.offset(index.args[0]), wide.lanes)
            case Apply(Op.MUL, factors):
                return self.b.binary("mul", *map(self.offset, factors))
        return self.b.resize(self(index), wide)


def _scalar(node: Expr) -> Expr:
    return node.args[0] if isinstance(node, Broadcast) else node
