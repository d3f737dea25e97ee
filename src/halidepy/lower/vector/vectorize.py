"""Replace each vectorized loop by one pass over vectors.

    vectorized for xi in range(8):            mask = ramp(x, 1, 8) < x8(n)
      if x + xi < n:                   ->     if reduce(|, mask):
        g[x + xi] = f[x + xi] * gain            g[ramp(x, 1, 8) if mask] = f[ramp(x, 1, 8) if mask] * x8(gain)

The counter becomes a ramp, and whatever depends on it becomes a vector. All else stays scalar, to be broadcast where
it meets one. A branch that the lanes may disagree about becomes a mask on the loads and stores under it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

from halidepy.analysis.facts import Facts
from halidepy.analysis.linear import Linear, constant_difference
from halidepy.analysis.simplify import Simplifier
from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, as_int, integer, is_op, lt, negate, select
from halidepy.ir.expr import (
    ONE,
    ZERO,
    Broadcast,
    Const,
    Effect,
    Expr,
    Load,
    Ramp,
    Reduce,
    Shuffle,
    Sum,
    Variable,
    fresh_variable,
)
from halidepy.ir.ops import Op
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import fold, postorder, rebuild, rewriter, substitute
from halidepy.lower.state import Lowering
from halidepy.lower.storage.lifetimes import memories_in
from halidepy.lower.vector.lane_reductions import as_lane_reduction, needs_one_lane_at_a_time
from halidepy.target import Target, TargetFeature

WIDEST_SHUFFLED_STRIDE = 4
"""Up to this stride, dense accesses and a shuffle beat a gather."""
_WIDEST_SHUFFLE = 4096
"""Lanes that are further apart than this are gathered. LLVM aborts on a vector of 65,536."""


def vectorize(lowering: Lowering) -> Lowering:
    def rewrite(block: s.Block, target: Target | None) -> s.Block:
        result: list[s.Stmt] = []
        for stmt in block:
            if stmt.blocks():
                stmt = stmt.map(s.unchanged, partial(rewrite, target=None if isinstance(stmt, s.Kernel) else target))
            if isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED:
                result += _vectorized(stmt, target)
            else:
                result.append(stmt)
        return tuple(result)

    return lowering.with_body(rewrite(lowering.body, lowering.target))


def _vectorized(loop: s.For, target: Target | None) -> s.Block:
    """In a kernel there is no target, and no access is masked."""
    lanes, one_at_a_time = as_int(loop.extent), replace(loop, kind=LoopKind.SERIAL)
    assert lanes is not None
    if needs_one_lane_at_a_time(loop):
        return (one_at_a_time,)
    widener = _Widener(loop.var, lanes)
    body = widener.prepare(loop.body, {})
    guards, inner = [], body
    while (
        len(inner) == 1
        and isinstance(guard := inner[0], s.If)
        and not guard.otherwise
        and not guard.condition.reads_data
    ):
        guards.append(guard.condition)
        inner = guard.then
    stores = (stmt for stmt in s.walk(body) if isinstance(stmt, s.Store))
    has_gaps = any(abs(Linear.of(store.index).terms.get(loop.var, 0)) > 1 for store in stores)
    if guards and not (target and has_masked_access(target, memories_in(body), has_gaps)):
        # LLVM would test each lane of each access. Shifted tails are nearly always whole, so test once.
        is_whole = Reduce(Op.AND, widener.vector(all_of(guards)))
        return (s.If(is_whole, widener.block(inner), (one_at_a_time,)),)
    return widener.block(body)


def has_masked_access(target: Target, memories: set[s.Memory], has_gaps: bool = False) -> bool:
    """`has_gaps` says that a store skips elements."""
    if target._vector_bytes() == 64:
        return True
    return (
        not has_gaps and target.has_feature(TargetFeature.AVX2) and all(memory.type.bytes >= 4 for memory in memories)
    )


def _interleaved(parts: Sequence[Expr]) -> Expr:
    count = parts[0].type.lanes
    return Shuffle(tuple(parts), tuple(which * count + lane for lane in range(count) for which in range(len(parts))))


class _Widener:
    def __init__(self, lane: Variable, lanes: int) -> None:
        self.lane, self.lanes = lane, lanes
        self.simplify = Simplifier(Facts())
        self.vectors: dict[Expr, Expr] = {lane: Ramp(ZERO, ONE, lanes)}
        """The variables that differ between lanes."""
        self.private: set[s.Memory] = set()
        self.mask: Expr | None = None
        self.widened = dict(self.vectors)
        self.patterns: dict[Expr, tuple[Expr, list[int]] | None] = {}

    def prepare(self, block: s.Block, values: dict[Variable, Expr]) -> s.Block:
        """Make each dependence on the lane show in the index that has it, and give each lane its own allocations."""
        values, result = dict(values), list[s.Stmt]()

        def own_slot(node: Expr) -> Expr:
            if isinstance(node, Load) and node.memory in self.private:
                return Load(node.memory, node.index * self.lanes + self.lane)
            return node

        def spelt_out(expr: Expr) -> Expr:
            if not self.private and values.keys().isdisjoint(expr.variables):
                return expr
            return self.simplify(rewriter(own_slot)(substitute(expr, values)))

        for stmt in block:
            if isinstance(stmt, s.For) and self.lane in spelt_out(stmt.min).variables:
                counter = fresh_variable(stmt.var.name)
                values[stmt.var] = spelt_out(stmt.min) + counter
                stmt = replace(stmt, var=counter, min=ZERO)
            stmt = stmt.map(spelt_out, lambda inner: self.prepare(inner, values))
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
            index = self.shuffled_index(node.index)
            is_settled = index and not (self.mask and isinstance(index, Shuffle))  # a lane's mask cannot be shared
            upsampled = None if is_settled else self.upsampled(node)
            return upsampled or Load(node.memory, index or args[0], self.mask)
        if isinstance(node, Sum):
            return self.sum(node, args)
        if is_op(node, Op.LIKELY):
            return args[0]
        if is_op(node, Op.SELECT) and not self.mask and (by_phase := self.deinterleaved(node)):
            return by_phase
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
        return self.shuffled_index(index) or self.vector(index)

    def shuffled_index(self, index: Expr) -> Expr | None:
        """An index such as `base + xi/2`, whose lanes are fixed distances apart, as a shuffle of a dense one."""
        form = Linear.of(index)
        varying = Linear({atom: c for atom, c in form.terms.items() if self.varies(atom)})
        part = varying.expr()
        if (
            part.reads_data
            or set(varying.terms) <= {self.lane}
            or not self.vectors.keys() & part.variables <= {self.lane}
        ):
            return None
        if part not in self.patterns:
            self.patterns[part] = self.pattern(part)
        if (pattern := self.patterns[part]) is None:
            return None
        first, offsets = pattern
        base = form.plus(varying, -1).plus(Linear.of(first)).shifted(min(offsets)).expr()
        if len(steps := {b - a for a, b in pairwise(offsets)}) == 1:
            return Ramp(self.simplify(base - min(offsets)), integer(steps.pop()), self.lanes)
        if max(offsets) - min(offsets) >= _WIDEST_SHUFFLE:
            return None
        return Shuffle((Ramp(base, ONE, max(offsets) - min(offsets) + 1),), tuple(o - min(offsets) for o in offsets))

    def deinterleaved(self, choice: Expr) -> Expr | None:
        """`select(lane % 2 == 0, a, b)` computes `a` for the even lanes and `b` for the odd, and interleaves them."""
        condition = choice.args[0]
        periods = (as_int(node.args[1]) for node in postorder([condition]) if is_op(node, Op.MOD))
        period = next(periods, None) if condition.variables == {self.lane} and not condition.reads_data else None
        if not period or self.lanes % period or self.lanes < 4 * period or not choice.reads_data:
            return None
        if not self.vectors.keys() & choice.variables <= {self.lane}:
            return None
        phases = [{self.lane: self.lane * period + phase} for phase in range(period)]
        if not all(isinstance(self.simplify(substitute(condition, phase)), Const) for phase in phases):
            return None
        # A load that is dense now would become strided, which may cost more than the unused lanes do.
        nodes = [node for node in postorder([choice]) if node.reads_data and self.lane in node.variables]
        dense = sum(isinstance(node, Load) and self.lane in Linear.of(node.index).terms for node in nodes)
        if 4 * dense > len(nodes) or any(isinstance(node, Effect) for node in nodes):
            return None
        narrower = _Widener(self.lane, self.lanes // period)
        return _interleaved([narrower.vector(self.simplify(substitute(choice, phase))) for phase in phases])

    def upsampled(self, load: Load) -> Expr | None:
        """A load at `(x + lane)/2`, for an unknown x: the even lanes are one dense load, and the odd lanes another."""
        form = Linear.of(load.index)
        varying = [atom for atom in form.terms if self.varies(atom) and atom is not self.lane]
        divisors = [as_int(atom.args[1]) or 0 for atom in varying if is_op(atom, Op.DIV) or is_op(atom, Op.MOD)]
        is_regular = len(divisors) == len(varying) and self.vectors.keys() & load.index.variables <= {self.lane}
        if not (is_regular and divisors and min(divisors) > 0) or any(atom.reads_data for atom in varying):
            return None

        def at(lane: Expr) -> Expr:
            return self.simplify(substitute(load.index, {self.lane: lane}))

        period = math.lcm(*divisors)
        if period >= self.lanes:
            # The quotient steps up at most once, so each lane has what the first has or what the last has.
            dividend = Linear.of(varying[0].args[0])
            is_step = len(varying) == 1 and is_op(varying[0], Op.DIV) and self.lane not in form.terms
            if (
                self.mask
                or not is_step
                or dividend.terms.get(self.lane) != 1
                or self.varies(dividend.without(self.lane).expr())
            ):
                return None
            first, last = (self.broadcast(Load(load.memory, at(integer(end)))) for end in (0, self.lanes - 1))
            before_step = integer(period) - self.simplify(dividend.without(self.lane).expr() % period)
            return select(lt(self.vectors[self.lane], self.broadcast(before_step)), first, last)

        count, parts = self.lanes // period, list[Expr]()
        for phase in range(period if self.lanes % period == 0 else 0):
            part = Linear.of(at(self.lane * period + phase))
            base, stride = part.without(self.lane).expr(), part.terms.get(self.lane)
            if self.varies(base) or not stride:
                return None
            mask = self.mask and Shuffle((self.mask,), tuple(range(phase, self.lanes, period)))
            parts.append(Load(load.memory, Ramp(base, integer(stride), count), mask))
        return _interleaved(parts) if parts else None

    def pattern(self, part: Expr) -> tuple[Expr, list[int]] | None:
        """The first lane's value and each lane's distance from it, if those are constants."""
        first, offsets = self.simplify(substitute(part, {self.lane: ZERO})), [0]
        for lane in range(1, self.lanes):
            offset = constant_difference(self.simplify(substitute(part, {self.lane: integer(lane)})), first)
            if offset is None:
                return None
            offsets.append(offset)
        return first, offsets
