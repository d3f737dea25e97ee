"""Write out each iteration of an unrolled loop.

    unrolled for c in range(2):      ->      f[x*2] = 0
      f[x*2 + c] = c                         f[x*2 + 1] = 1

Each copy is made as a loop of one iteration, and the simplifier, which runs next, fills in its counter.

Where one vectorized loop is inside another, only one can become a vector, and the shorter is unrolled. But if one is a
short loop over an RVar and the other is over a pure Var, the RVar's is unrolled: its copies can become a dot product.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeGuard

from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import ONE
from halidepy.ir.schedule import LoopKind
from halidepy.lower.state import Lowering

MOST_UNROLLED_PREFETCHES = 16
MOST_TERMS, FEWEST_LANES = 8, 4
"""A dot product adds at most so many terms in each lane, and has at least so many lanes."""


def unroll(lowering: Lowering) -> Lowering:
    return lowering.with_body(s.map_statements(s.map_statements(lowering.body, _one_vector_loop_deep), _unrolled))


def _unrolled(stmt: s.Stmt) -> Iterator[s.Stmt]:
    if isinstance(stmt, s.For) and (stmt.kind is LoopKind.UNROLLED or _is_a_few_prefetches(stmt)):
        yield from (replace(stmt, min=stmt.min + index, extent=ONE) for index in range(_length(stmt)))
    else:
        yield stmt


def _is_a_few_prefetches(loop: s.For) -> bool:
    """No schedule can name this loop, and it would cost more than the prefetches do."""
    is_short = len(loop.body) * (as_int(loop.extent) or math.inf) <= MOST_UNROLLED_PREFETCHES
    return is_short and all(isinstance(stmt, s.Prefetch) for stmt in loop.body)


def _one_vector_loop_deep(stmt: s.Stmt) -> Iterator[s.Stmt]:
    only = stmt.body[0] if isinstance(stmt, s.For) and len(stmt.body) == 1 else None
    if only and _is_vector_loop(stmt) and _is_vector_loop(only) and _are_terms_and_lanes(stmt, only):
        stmt = replace(only, body=(replace(stmt, body=only.body),))  # The order of two vector loops means nothing.
    if _is_vector_loop(stmt) and (inner := [each for each in s.walk(stmt.body) if _is_vector_loop(each)]):
        if any(_length(each) >= _length(stmt) and not _are_terms_and_lanes(each, stmt) for each in inner):
            stmt = replace(stmt, kind=LoopKind.UNROLLED)
        else:
            stmt = replace(stmt, body=s.map_statements(stmt.body, _as_unrolled))
    yield stmt


def _are_terms_and_lanes(terms: s.For, lanes: s.For) -> bool:
    is_short = terms.is_reduction and _length(terms) <= MOST_TERMS and terms.var not in lanes.min.variables
    return is_short and not lanes.is_reduction and _length(lanes) >= FEWEST_LANES


def _as_unrolled(stmt: s.Stmt) -> Iterator[s.Stmt]:
    yield replace(stmt, kind=LoopKind.UNROLLED) if _is_vector_loop(stmt) else stmt


def _is_vector_loop(stmt: s.Stmt) -> TypeGuard[s.For]:
    return isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED


def _length(loop: s.For) -> int:
    length = as_int(loop.extent)
    assert length is not None
    return length
