"""Replace each vectorized loop by one pass over vectors.

    vectorized for xi in range(8):            mask = ramp(x, 1, 8) < x8(n)
      if x + xi < n:                   ->     if reduce(|, mask):
        g[x + xi] = f[x + xi] * gain            g[ramp(x, 1, 8) if mask] = f[ramp(x, 1, 8) if mask] * x8(gain)

The counter becomes a ramp, and whatever depends on it becomes a vector. All else stays scalar, to be broadcast where
it meets one. A branch that the lanes may disagree about becomes a mask on the loads and stores under it.
If the target has no masked loads and stores, a vector with a lane past the end runs as a scalar loop instead.

`widen.py` does that, and this file finds the loops and deals with their tails.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from halidepy.analysis.linear import Linear
from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, as_int
from halidepy.ir.expr import (
    Reduce,
)
from halidepy.ir.ops import Op
from halidepy.ir.schedule import LoopKind
from halidepy.lower.state import Lowering
from halidepy.lower.storage.lifetimes import memories_in
from halidepy.lower.vector.access_patterns import PatternWidener
from halidepy.lower.vector.lane_reductions import needs_one_lane_at_a_time
from halidepy.target import Target, TargetFeature

WIDEST_SHUFFLED_STRIDE = 4
"""Up to this stride, dense accesses and a shuffle beat a gather."""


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
    """`target` is None inside a GPU kernel, where loads and stores cannot be masked."""
    lanes, one_at_a_time = as_int(loop.extent), replace(loop, kind=LoopKind.SERIAL)
    assert lanes is not None
    if needs_one_lane_at_a_time(loop):
        return (one_at_a_time,)
    widener = PatternWidener(loop.var, lanes)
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
        # LLVM would imitate the masks with a test for each lane of each access. But nearly always every lane is on.
        is_whole = Reduce(Op.AND, widener.vector(all_of(guards)))
        return (s.If(is_whole, widener.block(inner), (one_at_a_time,)),)
    return widener.block(body)


def has_masked_access(target: Target, memories: set[s.Memory], has_gaps: bool = False) -> bool:
    """Whether the target has masked loads and stores for these arrays. `has_gaps` says that a store skips elements."""
    if target._vector_bytes() == 64:
        return True
    return (
        not has_gaps and target.has_feature(TargetFeature.AVX2) and all(memory.type.bytes >= 4 for memory in memories)
    )
