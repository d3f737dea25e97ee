"""The intervals of conditions, and of the selects that they steer.

A bool's interval says whether it is always true (its lower end) and whether it ever is (its upper end). A branch of a
select counts only where it is taken, so the condition narrows it:

    with x in [0, 9]:     select(x + 2 < 9, x + 2, 9)     is in [2, 9], not [2, 11]
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

from halidepy.analysis.facts import Facts
from halidepy.analysis.intervals.ends import (
    Bounds,
    Interval,
    apply,
    both,
    either,
    end_by_end,
    greatest,
    intersection,
    least,
    negation,
    select,
    union,
)
from halidepy.analysis.intervals.wrapping import in_register
from halidepy.analysis.simplify import varies
from halidepy.ir.build import is_op
from halidepy.ir.expr import FALSE, TRUE, Apply, Expr
from halidepy.ir.ops import Op

BoundsOf = Callable[[Expr], Bounds]
_DEEPEST_NEST = 2
"""A clamp takes two selects. Following more would make a long `mux` slow to bound."""


def _truth(always: Expr, ever: Expr) -> Bounds:
    return Bounds(Interval(always, ever), (0, 1))


def compare(node: Apply, operands: Sequence[Bounds]) -> Bounds:
    a, b = map(in_register, node.args, operands)
    are_numbers = negation(either(*(operand.nan for operand in operands)))

    def test(op: Op, first: Expr | None, second: Expr | None, unknown: Expr) -> Expr:
        return apply(op, first, second) if first and second and first.type.kind != "bool" else unknown

    if node.op in (Op.LT, Op.LE):
        return _truth(both(are_numbers, test(node.op, a.max, b.min, FALSE)), test(node.op, a.min, b.max, TRUE))
    always = both(are_numbers, test(Op.LE, a.max, b.min, FALSE), test(Op.LE, b.max, a.min, FALSE))
    ever = both(test(Op.LE, a.min, b.max, TRUE), test(Op.LE, b.min, a.max, TRUE))
    if node.args[0] is node.args[1]:
        always = are_numbers
    return _truth(always, ever) if node.op is Op.EQ else _truth(negation(ever), negation(always))


def logic(node: Apply, operands: Sequence[Bounds]) -> Bounds:
    match node.op, [operand.interval for operand in operands]:
        case Op.LIKELY, [a]:
            return Bounds(a, (0, 1))
        case Op.NOT, [a]:
            return Bounds(a.reversed().map(negation), (0, 1))
        case Op.AND | Op.OR, [a, b]:
            return Bounds(end_by_end(node.op, a, b), (0, 1))
    return _truth(FALSE, TRUE)


def one_of(a: Bounds, b: Bounds) -> Bounds:
    limits = min(a.limits[0], b.limits[0]), max(a.limits[1], b.limits[1])
    second = b.interval
    if second.min and second.min.type.kind == "bool":
        return _truth(both(a.ends[0], b.ends[0]), either(a.ends[1], b.ends[1]))
    if b.nan is not FALSE:  # an end that is NaN would hide the other's
        second = Interval(greatest(b.ends[0], -math.inf), least(b.ends[1], math.inf))
    return Bounds(union(a.interval, second), limits, either(a.nan, b.nan), a.ever_nan or b.ever_nan)


def choose(node: Apply, operands: Sequence[Bounds], inner: BoundsOf) -> Bounds:
    condition, (always, ever) = node.args[0], operands[0].ends
    a, b = (_where([(condition, holds)], node.args[at], inner) for holds, at in ((True, 1), (False, 2)))
    merged = one_of(a, b)

    def pick(first: Expr | None, second: Expr | None, whichever: Expr | None) -> Expr | None:
        if not (first and second and whichever):
            return None
        return select(always, first, second if always is ever else select(ever, whichever, second))

    interval = Interval(*map(pick, a.interval, b.interval, merged.interval))
    return merged._replace(interval=interval, nan=pick(a.nan, b.nan, merged.nan) or FALSE)


def _where(outcomes: Sequence[tuple[Expr, bool]], branch: Expr, inner: BoundsOf) -> Bounds:
    """The branch's bounds where each of these conditions has that outcome."""
    bounds = inner(branch)
    if is_op(branch, Op.SELECT) and len(outcomes) < _DEEPEST_NEST and branch.type.kind != "bool":
        test, *sides = branch.args
        nested = one_of(*(_where([*outcomes, (test, at == 0)], side, inner) for at, side in enumerate(sides)))
        nan = both(bounds.nan, nested.nan)
        bounds = nested._replace(interval=intersection(bounds.interval, nested.interval), nan=nan)
    for comparison, is_true in _comparisons(outcomes) if varies(branch) else ():
        for limit, is_upper in _limits_on(branch, comparison, is_true):
            other = inner(limit)
            if other.ever_nan and not is_true:  # that makes the comparison false, whatever the branch is
                continue
            (low, high), (lowest, highest) = other.interval, bounds.limits
            narrowed = intersection(bounds.interval, Interval(None, high) if is_upper else Interval(low, None))
            if is_upper:
                limits = lowest, max(lowest, min(highest, other.limits[1]))
            else:
                limits = min(highest, max(lowest, other.limits[0])), highest
            bounds = bounds._replace(interval=narrowed, limits=limits)
        if branch in comparison.args and is_true == (comparison.op is not Op.NE):
            bounds = bounds._replace(nan=FALSE, ever_nan=False)
    return bounds


def _comparisons(outcomes: Sequence[tuple[Expr, bool]]) -> Iterator[tuple[Apply, bool]]:
    """Those whose outcome follows from the conditions', each with that outcome."""
    pending = list(outcomes)
    while pending:
        match pending.pop():
            case Apply(Op.LIKELY | Op.NOT as op, (operand,)), outcome:
                pending.append((operand, outcome == (op is Op.LIKELY)))
            case Apply(Op.AND | Op.OR as op, operands), outcome if outcome == (op is Op.AND):
                pending += ((operand, outcome) for operand in operands)
            case Apply(Op.LT | Op.LE | Op.EQ | Op.NE) as comparison, outcome:
                yield comparison, outcome


def _limits_on(branch: Expr, comparison: Apply, is_true: bool) -> Iterator[tuple[Expr, bool]]:
    """Expressions that bound the branch, each with whether it does so from above."""
    a, b = comparison.args
    if a.type is not branch.type or a.type.kind == "bool" or a is b:
        return
    if comparison.op in (Op.EQ, Op.NE):
        orders = [(a, b), (b, a)] if is_true == (comparison.op is Op.EQ) else []
    else:
        orders = [(a, b) if is_true else (b, a)]
    is_strict = comparison.op is (Op.LT if is_true else Op.LE)
    for smaller, larger in orders:
        if not branch.type.is_index:
            yield from [(larger, True)] * (branch is smaller) + [(smaller, False)] * (branch is larger)
            continue
        # With `slack <= 0`, a branch of `k*slack + rest` is at most `rest` if k is positive, and otherwise at least.
        facts = Facts()
        slack, form = facts.difference(smaller, larger).shifted(is_strict), facts.form(branch)
        for atom, coefficient in form.terms.items():
            if atom in slack.terms and varies(atom):
                times, scale = Fraction(coefficient, slack.terms[atom]).as_integer_ratio()
                rest = form.times(scale).plus(slack, -times).shifted(0 if times > 0 else scale - 1).expr(branch.type)
                if scale == 1 or not rest.reads_data:  # data that is scaled up may overflow
                    yield rest if scale == 1 else rest // scale, times > 0
                break
