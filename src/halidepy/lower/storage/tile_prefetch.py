"""While a tile reads one of its rows from an input, ask for a later row.

    for y in range(32):                      for y in range(32):
      for x in range(16):             ->       for x in range(16):
        vectorized for i in range(16):           prefetch image(x*16, y + 2)
          f(...) = image(x*16 + i, y)            vectorized for i in range(16): ...

A processor fetches ahead by itself once it has seen a few cache lines read in order. A tile's row is over by then, and
the next is far away, so each row would begin by waiting for memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeGuard

from halidepy.analysis.facts import Facts
from halidepy.analysis.linear import Linear
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import Call, Variable
from halidepy.ir.function import Parameter
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import calls_in, substitute
from halidepy.lower.scopes import Rule, descend, rewrite_in_scope
from halidepy.lower.state import Lowering

_ROWS_AHEAD = 2
_SHORTEST_ROW, _LONGEST_ROW = 256, 1024
"""In bytes. The processor follows longer rows by itself, and takes shorter ones for a stride."""


def prefetch_tiles(lowering: Lowering) -> Lowering:
    if lowering.has_gpu_loops or any(isinstance(stmt, s.Prefetch) for stmt in s.walk(lowering.body)):
        return lowering  # a schedule that prefetches knows better
    return lowering.with_body(rewrite_in_scope(lowering.body, Facts(), _within(None)))


def _within(down: Variable | None) -> Rule:
    """A rule for the statements inside a loop. `down` is that loop's counter, if it could step from row to row."""

    def rule(stmt: s.Stmt, facts: Facts) -> Iterator[s.Stmt]:
        if not isinstance(stmt, s.For):
            yield descend(stmt, facts, rule)
        elif stmt.kind is not LoopKind.SERIAL or stmt.is_reduction:
            yield descend(stmt, facts, _within(None))
        elif down and stmt.body and _is_an_innermost_vector(lanes := stmt.body[-1]):
            length = (facts.constant_ceiling(stmt.extent) or 0) * (as_int(lanes.extent) or 0)
            fetches = (
                s.Prefetch(substitute(call, {down: down + _ROWS_AHEAD, lanes.var: lanes.min}))
                for call in _leading_reads(lanes, down)
                if _SHORTEST_ROW <= length * call.type.bytes <= _LONGEST_ROW
            )
            yield replace(stmt, body=(*stmt.body[:-1], *fetches, lanes))
        else:
            yield descend(stmt, facts, _within(stmt.var))

    return rule


def _is_an_innermost_vector(stmt: s.Stmt) -> TypeGuard[s.For]:
    is_vector = isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED
    return is_vector and sum(isinstance(each, s.For) for each in s.walk((stmt,))) == 1


def _leading_reads(lanes: s.For, down: Variable) -> list[Call]:
    """For each plane of an input, the dense read that is furthest down. The rows above it were read earlier."""
    inner = {stmt.var for stmt in s.walk(lanes.body) if isinstance(stmt, s.Let)}
    leading: dict[object, tuple[int, Call]] = {}
    for call in calls_in(s.expressions_in(lanes.body)):
        if not isinstance(call.source, Parameter) or len(call.args) < 2 or not inner.isdisjoint(call.variables):
            continue
        column, row = map(Linear.of, call.args[:2])
        is_dense = column.terms.get(lanes.var) == 1 and row.terms.get(down) == 1
        if is_dense and not any(arg.reads_data for arg in call.args):
            plane = call.source, call.args[2:]
            if plane not in leading or leading[plane][0] < row.constant:
                leading[plane] = row.constant, call
    return [call for _, call in leading.values()]
