"""Shorten a loop whose whole body is under a condition on its counter.

    for yi in range(32):                      for yi in range(min(32, height - yo*32)):
      if yo*32 + yi < height:        ->         ...
        ...

The condition is solved for the counter. Any clause of it that cannot be solved stays in the loop as a test.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from halidepy.analysis.facts import Facts
from halidepy.analysis.solve import limits_from, narrowed
from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, conjuncts, is_op, likely
from halidepy.ir.ops import Op
from halidepy.ir.schedule import LoopKind
from halidepy.lower.state import Lowering


def trim_loops(lowering: Lowering) -> Lowering:
    facts = Facts()

    def rule(stmt: s.Stmt) -> Iterator[s.Stmt]:
        if isinstance(stmt, s.For) and stmt.kind in (LoopKind.SERIAL, LoopKind.PARALLEL):
            stmt = _trimmed(stmt, facts)
        yield stmt

    return lowering.with_body(s.map_statements(lowering.body, rule))


def _trimmed(loop: s.For, facts: Facts) -> s.For:
    *lets, guard = loop.body
    names = {let.var for let in lets if isinstance(let, s.Let)}
    if len(names) < len(lets) or not isinstance(guard, s.If) or guard.otherwise:
        return loop
    is_likely = is_op(guard.condition, Op.LIKELY)
    span, remaining = s.Span(loop.min, loop.max), []
    for clause in conjuncts(guard.condition.args[0] if is_likely else guard.condition):
        if names.isdisjoint(clause.variables) and (limits := limits_from(clause, loop.var, facts)):
            span = narrowed(span, limits)
        else:
            remaining.append(clause)
    if span == (loop.min, loop.max):
        return loop
    loop = replace(loop, min=span.min, extent=span.extent)
    if remaining:
        return replace(loop, body=(*lets, s.If((likely if is_likely else s.unchanged)(all_of(remaining)), guard.then)))
    return _trimmed(replace(loop, body=(*lets, *guard.then)), facts)
