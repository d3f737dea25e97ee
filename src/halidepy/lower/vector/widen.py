"""Turn the body of one vectorized loop into statements on vectors.

Each node is widened after its operands. With the counter xi as the lane, in `f[x + 2*xi] * gain`:

    xi                      ramp(0, 1, 8)
    x + 2*xi                ramp(x, 2, 8)             a sum of ramps and scalars is still a ramp
    f[x + 2*xi]             f[ramp(x, 2, 8)]
    gain                    gain                      it does not depend on the lane
    f[x + 2*xi] * gain      f[ramp(x, 2, 8)] * x8(gain)

Keeping an index a ramp is the point: one with a stride of 1 is a single load, and any other vector must be gathered.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from halidepy.analysis.facts import Facts
from halidepy.analysis.linear import Linear
from halidepy.analysis.simplify import Simplifier
from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, as_int, is_op, lt, negate, select
from halidepy.ir.expr import (
    ONE,
    ZERO,
    Broadcast,
    Effect,
    Expr,
    Load,
    Ramp,
    Reduce,
    Sum,
    Variable,
    fresh_variable,
)
from halidepy.ir.ops import Op
from halidepy.ir.traverse import fold, rebuild, rewriter, substitute
from halidepy.lower.vector.lane_reductions import as_lane_reduction


class Widener:
    def __init__(self, lane: Variable, lanes: int) -> None:
        self.lane, self.lanes = lane, lanes
        self.simplify = Simplifier(Facts())
        self.vectors: dict[Expr, Expr] = {lane: Ramp(ZERO, ONE, lanes)}
        """The variables that differ between lanes."""
        self.private: set[s.Memory] = set()
        """What is allocated inside the loop. The lanes' copies of each element lie side by side."""
        self.mask: Expr | None = None
        """The lanes that are on, under the branches around the current statement."""
        self.widened = dict(self.vectors)

    def prepare(self, block: s.Block, values: dict[Variable, Expr]) -> s.Block:
        """Substitute the lets that depend on the lane, so that each index shows how it does.

        Also give each lane its own copy of what is allocated in the loop: with 8 lanes, `f[i]` becomes `f[i*8 + lane]`.
        """
        values, result = dict(values), list[s.Stmt]()

        def own_slot(node: Expr) -> Expr:
            if isinstance(node, Load) and node.memory in self.private:
                return Load(node.memory, node.index * self.lanes + self.lane)
            return node

        def substituted(expr: Expr) -> Expr:
            if not self.private and values.keys().isdisjoint(expr.variables):
                return expr
            return self.simplify(rewriter(own_slot)(substitute(expr, values)))

        for stmt in block:
            if isinstance(stmt, s.For) and self.lane in substituted(stmt.min).variables:
                counter = fresh_variable(stmt.var.name)
                values[stmt.var] = substituted(stmt.min) + counter
                stmt = replace(stmt, var=counter, min=ZERO)
            stmt = stmt.map(substituted, lambda inner: self.prepare(inner, values))
            if isinstance(stmt, s.Let) and self.lane in stmt.value.variables and not stmt.value.reads_data:
                values[stmt.var] = stmt.value
                continue
            if isinstance(stmt, s.Allocate):
                self.private.add(stmt.memory)
                stmt = replace(stmt, size=self.simplify(stmt.size * self.lanes))
            elif isinstance(stmt, s.Store) and stmt.memory in self.private:
                stmt = replace(stmt, index=self.simplify(stmt.index * self.lanes + self.lane))
            result.append(stmt)
        return tuple(result)

    def block(self, block: s.Block) -> s.Block:
        return tuple(new for stmt in block for new in self.statement(stmt))

    def statement(self, stmt: s.Stmt) -> Iterator[s.Stmt]:
        match stmt:
            case s.Let() if self.varies(stmt.value):
                var = fresh_variable(stmt.var.name, stmt.var.type.with_lanes(self.lanes))
                yield s.Let(var, self.widen(stmt.value))
                self.vectors[stmt.var] = self.widened[stmt.var] = var
            case s.Store() if self.varies(stmt.index) or self.varies(stmt.value):
                yield s.Store(stmt.memory, self.index(stmt.index), self.vector(stmt.value), self.mask)
            case s.If() if self.varies(stmt.condition):
                condition = fresh_variable("mask", self.widen(stmt.condition).type)
                yield s.Let(condition, self.widen(stmt.condition))
                yield from self.masked(condition, stmt.then)
                yield from self.masked(negate(condition), stmt.otherwise)
            case s.For() if self.varies(stmt.extent):
                body = self.masked(self.widen(lt(stmt.var, stmt.min + stmt.extent)), stmt.body)
                yield replace(stmt, extent=self.across_lanes(Op.MAX, stmt.extent, ZERO), body=body)
            case s.Allocate() if self.varies(stmt.size):
                yield replace(stmt, size=self.across_lanes(Op.MAX, stmt.size, ONE))
            case s.Atomic() if reduction := as_lane_reduction(stmt, self.lane):
                total = self.across_lanes(reduction.op, reduction.operand, reduction.identity)
                yield replace(stmt, body=(reduction.store(total),))
            case s.Prefetch():
                yield s.Prefetch(substitute(stmt.target, {self.lane: ZERO}))
            case _:
                yield stmt.map(self.widen, self.block)

    def masked(self, condition: Expr, block: s.Block) -> s.Block:
        """Scalar loads in the block have no mask, so it is skipped when no lane is on."""
        if not block:
            return ()
        outer = self.mask, self.widened
        self.mask, self.widened = all_of(filter(None, [self.mask, condition])), dict(self.vectors)
        guarded = s.If(Reduce(Op.OR, self.mask), self.block(block))
        self.mask, self.widened = outer
        return (guarded,)

    def across_lanes(self, op: Op, expr: Expr, identity: Expr) -> Expr:
        vector = self.vector(expr)
        return Reduce(op, select(self.mask, vector, Broadcast(identity, self.lanes)) if self.mask else vector)

    def varies(self, expr: Expr) -> bool:
        return not self.vectors.keys().isdisjoint(expr.variables)

    def widen(self, expr: Expr) -> Expr:
        """A vector if it varies between lanes, and otherwise itself."""
        return fold(expr, self.node, self.widened) if self.varies(expr) else expr

    def vector(self, expr: Expr) -> Expr:
        return self.broadcast(self.widen(expr))

    def broadcast(self, value: Expr) -> Expr:
        return value if value.type.lanes > 1 else Broadcast(value, self.lanes)

    def node(self, node: Expr, args: list[Expr]) -> Expr:
        if all(arg.type.lanes == 1 for arg in args):
            return node
        if isinstance(node, Load):
            return Load(node.memory, args[0], self.mask)
        if isinstance(node, Sum):
            return self.sum(node, args)
        if is_op(node, Op.LIKELY):
            return args[0]
        if is_op(node, Op.MUL) and node.type.is_index:
            ramp, factor = sorted(args, key=lambda arg: -arg.type.lanes)
            if isinstance(ramp, Ramp) and factor.type.lanes == 1:
                return rebuild(ramp, (self.simplify(part * factor) for part in ramp.args))
        vectors = [self.broadcast(arg) for arg in args]
        if isinstance(node, Effect) and self.mask:
            vectors[1] = all_of([self.mask, vectors[1]])
        return rebuild(node, vectors)

    def sum(self, node: Sum, args: list[Expr]) -> Expr:
        """Scalars and ramps add up to one ramp, which is what makes a load dense."""
        base, stride, others = Linear({}, node.constant), Linear({}), dict[Expr, int]()
        for arg, coefficient in zip(args, node.coefficients):
            if isinstance(arg, Ramp):
                base, stride = (
                    base.plus(Linear.of(arg.args[0]), coefficient),
                    stride.plus(Linear.of(arg.args[1]), coefficient),
                )
            elif arg.type.lanes == 1:
                base = base.plus(Linear.of(arg), coefficient)
            else:
                others[arg] = others.get(arg, 0) + coefficient
        first, step = base.expr(node.type), stride.expr(node.type)
        regular = Broadcast(first, self.lanes) if as_int(step) == 0 else Ramp(first, step, self.lanes)
        return Sum((regular, *others), (1, *others.values()), 0) if others else regular

    def index(self, index: Expr) -> Expr:
        return self.vector(index)
