"""What vectorizing does with an atomic update, whose lanes may all go to one place.

    vectorized for r in range(8):             ->      atomic: total[0] = total[0] + reduce(+, f[ramp(0, 1, 8)])
      atomic: total[0] = total[0] + f[r]

The lanes are combined first, and the result is stored once. Where only some lanes may collide, as in a histogram, the
loop runs one lane at a time instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from halidepy.analysis.linear import Linear
from halidepy.ir import stmt as s
from halidepy.ir.expr import Apply, Const, Expr, Load, Sum, Variable
from halidepy.ir.ops import Op
from halidepy.ir.traverse import postorder


class Accumulation(NamedTuple):
    """A store of `old op operand` to where `old` was loaded from."""

    old: Load
    op: Op
    operand: Expr

    @property
    def identity(self) -> Expr:
        type_ = self.old.type
        all_ones = type_.highest if type_.kind != "int" else -1
        identities = {Op.ADD: -0.0, Op.MUL: 1, Op.MIN: type_.highest, Op.MAX: type_.lowest, Op.AND: all_ones}
        return Const(type_, identities.get(self.op, 0))

    def store(self, operand: Expr) -> s.Store:
        return s.Store(self.old.memory, self.old.index, Apply(self.op, (self.old, operand)))


def as_accumulation(block: s.Block) -> Accumulation | None:
    if len(block) != 1 or not isinstance(store := block[0], s.Store):
        return None
    old, found = Load(store.memory, store.index), None
    match store.value:
        case Sum() if Linear.of(store.value).terms.get(old) == 1:
            found = Accumulation(old, Op.ADD, Linear.of(store.value).without(old).expr(old.type))
        case Apply(Op.ADD | Op.MUL | Op.MIN | Op.MAX | Op.AND | Op.OR | Op.XOR as op, (a, b)) if old in (a, b):
            found = Accumulation(old, op, b if a is old else a)
        case Apply(Op.SUB, (a, b)) if a is old:
            found = Accumulation(old, Op.ADD, Apply(Op.NEG, (b,)) if b.type.is_float else b.like(0) - b)
    if found and any(isinstance(n, Load) and n.memory is store.memory for n in postorder([found.operand, old.index])):
        return None
    return found


def as_lane_reduction(atomic: s.Atomic, lane: Variable) -> Accumulation | None:
    found = as_accumulation(atomic.body)
    return found if found and lane not in found.old.variables else None


def needs_one_lane_at_a_time(loop: s.For) -> bool:
    """Whether the lanes could collide in some way that no vector instruction sorts out, as in a histogram."""
    allocated = {stmt.memory for stmt in s.walk(loop.body) if isinstance(stmt, s.Allocate)}
    for stmt in s.walk(loop.body):
        if isinstance(stmt, s.Cached | s.Extern):
            return True
        if not isinstance(stmt, s.Atomic):
            continue
        stores = [each for each in s.walk(stmt.body) if isinstance(each, s.Store)]
        if all(store.memory in allocated for store in stores) or not loop.is_reduction:
            if stmt.across_threads:
                return True
        elif not (found := as_accumulation(stmt.body)) or _may_vary(found.old.index, loop, allocated):
            return True
    return False


def _may_vary(index: Expr, loop: s.For, allocated: set[s.Memory]) -> bool:
    """Each lane has its own copy of what is allocated in the loop, so a load from that varies at any index."""
    varying = {loop.var}

    def varies(*roots: Expr) -> bool:
        return any(n in varying or (isinstance(n, Load) and n.memory in allocated) for n in postorder(roots))

    for stmt in s.walk(loop.body):
        if isinstance(stmt, s.Let | s.For) and varies(*stmt.expressions()):
            varying.add(stmt.var)
    return varies(index)


def needing_a_lock(body: s.Block, is_one_instruction: Callable[[Accumulation], object]) -> set[s.Memory]:
    """A lock does not keep out an atomic instruction. So if one update of an array needs the lock, all take it."""
    atomics = (stmt for stmt in s.walk(body) if isinstance(stmt, s.Atomic) and stmt.across_threads)
    updates = {atomic: as_accumulation(atomic.body) for atomic in atomics}
    locked = tuple(atomic for atomic, found in updates.items() if not (found and is_one_instruction(found)))
    return {stmt.memory for stmt in s.walk(locked) if isinstance(stmt, s.Store)}
