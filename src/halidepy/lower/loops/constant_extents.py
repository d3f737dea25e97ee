"""Give each loop that is to be unrolled or vectorized a constant extent.

    unrolled for x in range(min(4, n)):      ->      unrolled for x in range(4):
      ...                                              if likely(x < min(4, n)): ...

The number of copies or lanes must be known at compile time. So the loop takes the most steps that it could ever need,
and tests each. If there is no such limit, the schedule is refused.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from halidepy.analysis.facts import Facts
from halidepy.errors import HalideError
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int, integer, likely, lt
from halidepy.ir.printer import loop_in_words
from halidepy.ir.schedule import LoopKind
from halidepy.lower.scopes import descend, rewrite_in_scope
from halidepy.lower.state import Lowering

LONGEST_FLATTENED_LOOP = 1024
"""Beyond this many lanes or copies, LLVM takes minutes."""
MOST_COPIES = 8192
"""The most copies of one statement that all the unrolled loops around it may make."""


def make_extents_constant(lowering: Lowering) -> Lowering:
    return lowering.with_body(rewrite_in_scope(lowering.body, Facts(), _rule))


def _rule(stmt: s.Stmt, facts: Facts) -> Iterator[s.Stmt]:
    if not isinstance(stmt, s.For) or stmt.kind not in (LoopKind.UNROLLED, LoopKind.VECTORIZED):
        yield descend(stmt, facts, _rule)
        return
    most = facts.constant_ceiling(stmt.extent)
    if most is None or most > LONGEST_FLATTENED_LOOP:
        why = (
            "its extent is not a constant" if most is None else f"its extent, {most}, is over {LONGEST_FLATTENED_LOOP}"
        )
        raise HalideError(
            f"The loop {loop_in_words(stmt.var)} cannot be {stmt.kind.value}, because {why}.",
            "Give the directive a factor, as in vectorize(x, 8), or fix the extent with bound."
            if most is None
            else "Give the directive a smaller factor, as in vectorize(x, 8).",
            stmt.site,
        )
    loop = descend(stmt, facts, _rule)
    assert isinstance(loop, s.For)
    if as_int(loop.extent) is None:
        loop = replace(loop, extent=integer(most), body=(s.If(likely(lt(loop.var, loop.extent)), loop.body),))
    if (copies := _copies((loop,))) > MOST_COPIES:
        raise HalideError(
            f"Unrolling the loop {loop_in_words(loop.var)} and those inside it would make {copies:,} copies of a "
            f"statement, and the limit is {MOST_COPIES:,}.",
            "Unroll fewer loops, or give unroll a factor.",
            stmt.site,
        )
    yield loop


def _copies(block: s.Block, is_in_vector: bool = False) -> int:
    """The most copies that unrolling makes of any statement. Of two nested vector loops, one is unrolled too."""
    most = 1
    for stmt in block:
        count, is_vector = 1, isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED
        if isinstance(stmt, s.For) and (stmt.kind is LoopKind.UNROLLED or (is_vector and is_in_vector)):
            count = as_int(stmt.extent) or 1
        most = max([most, *(count * _copies(inner, is_in_vector or is_vector) for inner in stmt.blocks())])
    return most
