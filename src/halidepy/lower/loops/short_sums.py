"""Unroll a short reduction that has no schedule, such as an `hl.sum` over a filter's taps, inside a vector loop.

    vectorized for x in range(8):             vectorized for x in range(8):
      for r in range(3):               ->       unrolled for r in range(3):
        sum[0] += f[x + r]                        sum[0] += f[x + r]

No directive can name the loop of an inline reduction, and counting its steps costs as much as taking them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import postorder
from halidepy.lower.loops.partition import SHORT_REDUCTION
from halidepy.lower.state import Lowering

_MOST_NODES = 200
"""The most nodes that read data, in all the copies together."""


def unroll_short_sums(lowering: Lowering) -> Lowering:
    funcs = lowering.program.funcs

    def is_unscheduled(loop: s.For) -> bool:
        owner = loop.var.owner
        return isinstance(owner, s.StageLoop) and funcs[owner.func].stages[owner.stage].schedule.site is None

    def unrolled(stmt: s.Stmt) -> Iterator[s.Stmt]:
        if isinstance(stmt, s.For) and stmt.is_reduction and is_unscheduled(stmt):
            loops = [each for each in s.walk((stmt,)) if isinstance(each, s.For)]
            copies = sum(node.reads_data for node in postorder(s.expressions_in(stmt.body)))
            for loop in loops:
                copies *= as_int(loop.extent) or _MOST_NODES + 1
            is_innermost = all(loop.kind is LoopKind.UNROLLED for loop in loops[1:])
            if is_innermost and copies <= _MOST_NODES and (as_int(stmt.extent) or 0) <= SHORT_REDUCTION:
                stmt = replace(stmt, kind=LoopKind.UNROLLED)
        yield stmt

    def rule(stmt: s.Stmt) -> Iterator[s.Stmt]:
        # A body with a branch is a tail, which is not worth more code.
        is_vector = isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED
        if is_vector and not any(isinstance(each, s.If) for each in s.walk((stmt,))):
            stmt = stmt.map(s.unchanged, lambda body: s.map_statements(body, unrolled))
        yield stmt

    return lowering if lowering.has_gpu_loops else lowering.with_body(s.map_statements(lowering.body, rule))
