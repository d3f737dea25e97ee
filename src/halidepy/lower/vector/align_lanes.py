"""Where a select tells even lanes from odd, copy the vector loop: once for an even start, and once for an odd one.

    vectorized for xi in range(8):                       if base % 2 == 0:
      g[..] = select((base + xi) % 2 == 0, a, b)   ->      vectorized for xi: g[..] = select(xi % 2 == 0, a, b)
                                                         else:
                                                           vectorized for xi: g[..] = select((xi + 1) % 2 == 0, a, b)

Which lanes take which side is then known at compile time, and the vectorizer computes each side for those alone.
The same goes for `% 3` and `% 4`. Each remainder that the start can have is a *phase*, and gets a copy.
"""

from __future__ import annotations

from collections.abc import Iterator

from halidepy.analysis.facts import Facts
from halidepy.analysis.linear import Linear
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int, eq, is_op
from halidepy.ir.expr import Expr, Variable, fresh_variable
from halidepy.ir.ops import Op
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import postorder, rewriter
from halidepy.lower.simplify import simplify_block
from halidepy.lower.state import Lowering

_MOST_PHASES = 4


def align_lanes(lowering: Lowering) -> Lowering:
    return lowering.with_body(s.map_statements(lowering.body, _rule))


def _rule(stmt: s.Stmt) -> Iterator[s.Stmt]:
    # A body of plain stores is a steady state. Anything else is an edge, which is not worth more code.
    if (
        isinstance(stmt, s.For)
        and stmt.kind is LoopKind.VECTORIZED
        and all(isinstance(each, s.Store) for each in stmt.body)
    ):
        choices = (
            node for node in postorder(s.expressions_in(stmt.body)) if is_op(node, Op.SELECT) and node.reads_data
        )
        tests = postorder(choice.args[0] for choice in choices if not choice.args[0].reads_data)
        phases = (_phase_of(node, stmt.var) for node in tests)
        if found := next(filter(None, phases), None):
            yield from _for_each_phase(stmt, *found)
            return
    yield stmt


def _phase_of(node: Expr, lane: Variable) -> tuple[Expr, int] | None:
    """(base, d) if the node is `(base + lanes + constant) / d`, or that `% d`, for a small d and an unknown base."""
    if not (is_op(node, Op.DIV) or is_op(node, Op.MOD)) or node.reads_data or not node.type.is_index:
        return None
    dividend, divisor = Linear.of(node.args[0]), as_int(node.args[1]) or 0
    base = Linear(dividend.without(lane).terms).expr()
    if lane in dividend.terms and 1 < divisor <= _MOST_PHASES and base.variables and lane not in base.variables:
        return base, divisor
    return None


def _for_each_phase(loop: s.For, base: Expr, divisor: int) -> Iterator[s.Stmt]:
    quotient = fresh_variable("base")

    def in_phase(phase: int) -> s.Block:
        def rule(node: Expr) -> Expr:
            if _phase_of(node, loop.var) != (base, divisor):
                return node
            return node.with_args((node.args[0] - base + quotient * divisor + phase, node.args[1]))

        return simplify_block(s.map_expressions((loop,), rewriter(rule)), Facts())

    branches = in_phase(divisor - 1)
    for phase in reversed(range(divisor - 1)):
        branches = (s.If(eq(base % divisor, phase), in_phase(phase), branches),)
    yield from (s.Let(quotient, base // divisor), *branches)
