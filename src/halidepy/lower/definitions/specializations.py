"""What is left of a definition in each of its specializations.

    f(x) = select(is_small, a(x), b(x + 100))      ->      if is_small: f(x) = a(x)
    f.specialize(is_small)                                 else:        f(x) = b(x + 100)

So nothing is needed of `b` when `is_small` holds, and an input may then be too small for the branch that is not taken.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from halidepy.analysis.facts import Facts
from halidepy.analysis.simplify import Simplifier
from halidepy.ir.build import all_of, conjuncts, is_op, negate
from halidepy.ir.expr import FALSE, TRUE, Call, Const, Expr, Variable
from halidepy.ir.function import Definition
from halidepy.ir.ops import Op
from halidepy.ir.schedule import StageSchedule
from halidepy.ir.traverse import fold, rebuild, substituter


def cases_of(stage: Definition) -> list[tuple[Expr, Definition]]:
    """Each form of the stage, after the condition under which it runs. There are none if no case changes it."""
    cases = [(all_of(assumed), specialized(stage, assumed)) for assumed in _assumptions(stage.schedule, ())]
    return [] if all(case == stage for _, case in cases) else cases


def _assumptions(schedule: StageSchedule, assumed: tuple[Expr, ...]) -> Iterator[tuple[Expr, ...]]:
    for each in schedule.specializations:
        yield from _assumptions(each.schedule, (*assumed, each.condition))
        assumed += (negate(each.condition),)
    yield assumed


def specialized(stage: Definition, assumed: Sequence[Expr]) -> Definition:
    """Without the branches of selects that these conditions rule out."""
    if not assumed:
        return stage
    condition = Simplifier(Facts())(all_of(assumed))
    simplify = Simplifier(Facts().assuming(condition))
    pairs = (
        order for clause in conjuncts(condition) if is_op(clause, Op.EQ) for order in (clause.args, clause.args[::-1])
    )
    known = substituter(
        {a: b for a, b in pairs if isinstance(a, Variable) and isinstance(b, Const) and not a.type.is_float}
    )

    def rule(node: Expr, args: list[Expr]) -> Expr:
        if is_op(node, Op.SELECT) and (outcome := simplify(known(node.args[0]))) in (TRUE, FALSE):
            return args[1 if outcome is TRUE else 2]
        # A select within a coordinate stays, so that a call is the same node in every case that makes it.
        return node if isinstance(node, Call) else rebuild(node, args)

    memo: dict[Expr, Expr] = {}
    return replace(stage, values=tuple(fold(value, rule, memo) for value in stage.values))
