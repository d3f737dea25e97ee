"""Take two steps at a time in a loop that only scatters: its one store goes where the data says, as in a histogram.

    for r in range(n):               ->      for pair in range(n / 2):
      counts[image[r]] += 1                    unrolled for r in range(min=pair*2, extent=2): counts[image[r]] += 1
                                             for r in range(min=n/2*2, extent=n % 2): counts[image[r]] += 1

Such a loop cannot be a vector, and half of its instructions step the counter and branch.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from halidepy.ir import stmt as s
from halidepy.ir.build import integer, maximum
from halidepy.ir.expr import ZERO, fresh_variable
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import postorder
from halidepy.lower.state import Lowering

_MOST_NODES = 12
"""The most nodes that read data in the body. Beside a longer body, the cost of stepping the loop is small."""


def pair_scatters(lowering: Lowering) -> Lowering:
    return lowering if lowering.has_gpu_loops else lowering.with_body(_in_pairs(lowering.body))


def _in_pairs(block: s.Block) -> s.Block:
    return tuple(new for stmt in block for new in _rule(stmt))


def _rule(stmt: s.Stmt) -> Iterator[s.Stmt]:
    if isinstance(stmt, s.For) and _only_scatters(stmt):
        pair, steps = fresh_variable(f"{stmt.var.name}.pair"), maximum(stmt.extent, ZERO)
        both = replace(stmt, min=stmt.min + pair * 2, extent=integer(2), kind=LoopKind.UNROLLED)
        yield s.For(pair, ZERO, steps // 2, (both,), is_reduction=True)
        yield replace(stmt, min=stmt.min + steps // 2 * 2, extent=steps % 2)
    elif isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED:
        yield stmt
    else:
        yield stmt.map(s.unchanged, _in_pairs) if stmt.blocks() else stmt


def _only_scatters(loop: s.For) -> bool:
    match loop:
        case s.For(kind=LoopKind.SERIAL, is_reduction=True, body=(s.Store() as store,)) if store.index.reads_data:
            return sum(node.reads_data for node in postorder(store.expressions())) <= _MOST_NODES
    return False
