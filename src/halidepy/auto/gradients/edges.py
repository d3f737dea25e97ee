"""Taking an access through a boundary condition apart, into the inside and the edges.

    f(clamp(x, 0, 9))      ->      f(x)   where 0 <= x <= 9
                                   f(9)   where x > 9
                                   f(0)   where x < 0

The inside can then be solved for x, which leaves only the thin edges to be scattered.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from halidepy.analysis.facts import Facts
from halidepy.analysis.intervals import Intervals
from halidepy.analysis.simplify import Simplifier
from halidepy.analysis.solve import Limit, limits_from, narrowed
from halidepy.auto.gradients.accesses import Solution, facts_about
from halidepy.auto.gradients.records import IterationDomain
from halidepy.ir.build import all_of, conjuncts, is_op, le
from halidepy.ir.expr import FALSE, Apply, Expr, Variable, fresh_variable
from halidepy.ir.ops import Op
from halidepy.ir.stmt import Span
from halidepy.ir.traverse import postorder

_MOST_EDGES_IN_A_DIMENSION = 4


class Part(NamedTuple):
    """Some of the steps, and the simpler form that the indices take there."""

    conditions: tuple[Expr, ...]
    indices: tuple[Expr, ...]
    spans: Mapping[Variable, Span]
    """A box around them, which for an edge is thin."""
    is_edge: bool


def parts(indices: Sequence[Expr], steps: IterationDomain) -> Iterator[Part]:
    """Each step is in exactly one of them. The inside is first."""
    facts = facts_about(steps.spans)
    inside = [condition for index in indices for condition in _conditions_for_inside(index, steps, facts)]

    def part(conditions: Sequence[Expr], spans: Mapping[Variable, Span], is_edge: bool) -> Part:
        simplify = Simplifier(facts.assuming(all_of(conditions)))
        return Part(tuple(conditions), tuple(i if i.reads_data else simplify(i) for i in indices), spans, is_edge)

    yield part(inside, steps.spans, is_edge=False)
    for count, condition in enumerate(inside):
        outside = Simplifier(facts).negate(condition)
        if Simplifier(facts.assuming(all_of(inside[:count])))(outside) is not FALSE:
            yield part([*inside[:count], outside], _where(outside, steps.spans), is_edge=True)


def _where(condition: Expr, spans: Mapping[Variable, Span]) -> Mapping[Variable, Span]:
    """The spans, with the one that matters most cut down to where the condition can hold."""
    facts = Facts()
    forms = facts.inequalities(condition)
    var = Solution(spans).widest(forms[0].terms) if forms else None
    if var is None:
        return spans
    limits = (
        Limit(loosest, is_upper)
        for value, is_upper in limits_from(condition, var, facts) or ()
        if (loosest := Intervals(spans, {})(value)[is_upper])
    )
    return {**spans, var: narrowed(spans[var], limits).map(Simplifier(facts))}


def _conditions_for_inside(index: Expr, steps: IterationDomain, facts: Facts) -> list[Expr]:
    """What must hold for the index to be solvable. Nothing, if it is already or would not be even then."""
    conditions: list[Expr] = []
    while not index.reads_data and len(conditions) <= _MOST_EDGES_IN_A_DIMENSION:
        simpler = Simplifier(facts.assuming(all_of(conditions)))(index)
        if Solution(steps.spans).solving(0, simpler, fresh_variable("u")):
            return conditions
        condition = _usual_case(simpler, steps)
        if condition is None or condition in conditions:
            break
        conditions.append(condition)
    return []


def _usual_case(index: Expr, steps: IterationDomain) -> Expr | None:
    def moves(node: Expr) -> bool:
        return not node.variables.isdisjoint(steps.spans)

    nodes = postorder([index])
    for node in nodes:
        if is_op(node, Op.LIKELY) and (clauses := list(filter(moves, conjuncts(node.args[0])))):
            return clauses[0]
    for node in nodes:
        if isinstance(node, Apply) and node.op in (Op.MIN, Op.MAX) and node.type.is_index:
            limit, value = sorted(node.args, key=moves)
            if moves(value) and not moves(limit):
                return le(value, limit) if node.op is Op.MIN else le(limit, value)
    return None
