"""What is known at one place in a program, and a prover that uses it.

To prove `a <= b`, bound `a - b` from above. Its innermost atom is replaced by that atom's own bound (a loop counter
by the loop's end, a let by its value, a min by either side), terms cancel, and so on until a constant is left:

    x < 100, where x = 4*xo + xi, xi is in [0, 3] and xo is in [0, 24]
    x - 99   ->   4*xo + xi - 99   ->   4*xo - 96   ->   0

All expressions given to this module are already simplified.
"""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

from halidepy.analysis.linear import Linear
from halidepy.analysis.ranges import Limits, floor_divide, limits_before_wrapping, limits_of_type
from halidepy.ir.build import as_int, conjuncts, is_op
from halidepy.ir.expr import FALSE, TRUE, ZERO, Apply, Expr, Variable
from halidepy.ir.ops import Op
from halidepy.ir.order import order_key
from halidepy.ir.stmt import BLOCK_INDEX, THREAD_INDEX, Kernel, Span
from halidepy.ir.traverse import fold
from halidepy.ir.types import Number

_Terms: TypeAlias = frozenset[tuple[Expr, int]]

_STEPS_FOR_A_PROOF = 80
"""Each min or max doubles the search. The proofs that lowering needs are short, so a long one is given up."""


class Replacement(NamedTuple):
    """Bounds from above on `scale` times a form: the largest of `forms` if `needs_all`, otherwise any of them."""

    forms: list[Linear]
    needs_all: bool = True
    scale: int = 1


class _Binding(NamedTuple):
    span: Span | None
    limits: Limits
    depth: int


class Facts:
    def __init__(self) -> None:
        # Shared by all scopes. A pass meets each binding before its uses, so the latest is the right one.
        self._bindings: dict[Variable, _Binding] = {}
        self._depth = 0
        self._ceilings: dict[_Terms, int] = {}
        self.truths: dict[Expr, Expr] = {}
        self._forget()

    def _forget(self) -> None:
        self._limits: dict[Expr, Limits] = {}
        self._wrapping: set[Expr] = set()
        self._highest: dict[_Terms, Number] = {}
        self._depths: dict[Expr, int] = {}
        self.simplified: dict[Expr, Expr] = {}
        """The simplifier's memo, which holds only as long as these facts do."""

    def nested(self) -> Facts:
        """For an inner block."""
        inner = object.__new__(Facts)
        inner._bindings, inner._depth = self._bindings, self._depth
        inner._ceilings, inner.truths = dict(self._ceilings), dict(self.truths)
        inner._forget()
        return inner

    def assumes_the_same_as(self, other: Facts) -> bool:
        return self._ceilings == other._ceilings and self.truths == other.truths

    def define(self, var: Variable, value: Expr) -> None:
        is_known = value.type.is_index and not value.reads_data and value.type.lanes == 1
        self._bind(var, Span(value, value) if is_known else None)

    def inside_loop(self, var: Variable, first: Expr, extent: Expr) -> Facts:
        inner = self.nested()
        if is_op(extent, Op.MAX) and extent.args[1] is ZERO:  # inside, it is not empty
            extent = extent.args[0]
        inner.assume_at_most_zero(Linear.of(extent).times(-1).shifted(1))
        inner._bind(var, Span(first, Linear.of(first).plus(Linear.of(extent)).shifted(-1).expr()))
        return inner

    def inside_kernel(self, kernel: Kernel) -> Facts:
        inner = self
        for index, count in zip((*BLOCK_INDEX, *THREAD_INDEX), (*kernel.grid, *kernel.threads)):
            inner = inner.inside_loop(index, ZERO, count)
        return inner

    def _bind(self, var: Variable, span: Span | None) -> None:
        self._depth += 1
        limits = limits_of_type(var) if span is None else (self.limits(span.min)[0], self.limits(span.max)[1])
        self._bindings[var] = _Binding(span, limits, self._depth)

    def assuming(self, condition: Expr) -> Facts:
        inner = self.nested()
        for clause in conjuncts(condition.args[0] if is_op(condition, Op.LIKELY) else condition):
            if not clause.reads_data:  # memory may change while the branch runs
                inner.truths |= {clause.args[0]: FALSE} if is_op(clause, Op.NOT) else {clause: TRUE}
                for form in self.inequalities(clause) or ():
                    inner.assume_at_most_zero(form)
        return inner

    def assume_at_most_zero(self, form: Linear) -> None:
        if form.terms:
            factor, terms = _lowest_terms(form)
            ceiling = -form.constant // factor
            self._ceilings[terms] = min(ceiling, self._ceilings.get(terms, ceiling))

    def inequalities(self, comparison: Expr) -> list[Linear] | None:
        """Forms that are all at most zero exactly when this comparison of indices holds."""
        if not isinstance(comparison, Apply) or comparison.op not in (Op.LT, Op.LE, Op.EQ):
            return None
        if not comparison.args[0].type.is_index:
            return None
        difference = self.difference(*comparison.args)
        if comparison.op is Op.EQ:
            return [difference, difference.times(-1)]
        return [difference.shifted(comparison.op is Op.LT)]

    def limits(self, expr: Expr) -> Limits:
        return self._limits.get(expr) or fold(expr, self._limits_of_node, self._limits)

    def _limits_of_node(self, node: Expr, operands: list[Limits]) -> Limits:
        binding = self._bindings.get(node) if isinstance(node, Variable) else None
        low, high = binding.limits if binding else limits_before_wrapping(node, operands)
        lowest, highest = limits_of_type(node)
        if is_op(node, Op.CAST) or is_op(node, Op.REINTERPRET):
            lowest, highest = node.type.lowest, node.type.highest
        if low < lowest or high > highest:
            self._wrapping.add(node)
            low, high = lowest, highest
        if self._ceilings:
            low = max(low, -self._ceilings.get(frozenset([(node, -1)]), math.inf))
            high = min(high, self._ceilings.get(frozenset([(node, 1)]), math.inf))
        return low, high

    def may_wrap(self, expr: Expr) -> bool:
        """Whether its last operation may not fit. That is an error for an i32, but data is never trusted."""
        self.limits(expr)
        return expr in self._wrapping

    def form(self, expr: Expr) -> Linear:
        return Linear({expr: 1}) if expr.reads_data and self.may_wrap(expr) else Linear.of(expr)

    def difference(self, a: Expr, b: Expr) -> Linear:
        return self.form(a).plus(self.form(b), -1)

    def at_most(self, a: Expr, b: Expr, margin: int = 0) -> bool:
        """Whether `a + margin <= b` can be proved, for integers of any type."""
        if a is b:
            return margin <= 0
        if not a.type.is_index:
            return self.limits(a)[1] + margin <= self.limits(b)[0]
        return self.highest(self.difference(a, b), enough=-margin) <= -margin

    def constant_ceiling(self, expr: Expr) -> int | None:
        highest = self.highest(self.form(expr))
        return None if highest == math.inf else int(highest)

    def highest(self, form: Linear, enough: Number = -math.inf) -> Number:
        """A constant that the form never exceeds. The search may stop at one that is low `enough`."""
        if (quick := self._highest_of_each_term(form)) <= enough:
            return quick
        self._steps_left = _STEPS_FOR_A_PROOF
        return self._search(form)

    def _highest_of_each_term(self, form: Linear) -> Number:
        return form.constant + sum(c * self.limits(atom)[c > 0] for atom, c in form.terms.items())

    def _search(self, form: Linear) -> Number:
        if not form.terms:
            return form.constant
        factor, terms = _lowest_terms(form)
        best = self._highest.get(terms)
        if best is None:
            reduced = Linear({atom: coefficient // factor for atom, coefficient in form.terms.items()})
            best = min(self._ceilings.get(terms, math.inf), self._highest_of_each_term(reduced))
            if self._steps_left > 0:
                self._steps_left -= 1
                best = min(best, self._after_replacing(reduced))
            if self._steps_left > 0:
                self._highest[terms] = best
        return factor * best + form.constant

    def _after_replacing(self, form: Linear) -> Number:
        atom = self.innermost(form)
        replacement = self.replace(atom, form) or self.replace_by_limit(atom, form)
        if replacement is None:
            return math.inf
        results = []
        for candidate in replacement.forms:
            results.append(self._search(candidate))
            if replacement.needs_all and results[-1] == math.inf:
                break
        return floor_divide(max(results) if replacement.needs_all else min(results), replacement.scale)

    def depth(self, expr: Expr) -> int:
        """How far in its innermost variable is bound. Parameters are at 0."""
        depth = self._depths.get(expr)
        if depth is None:
            bindings = self._bindings
            depth = self._depths[expr] = max((bindings[v].depth for v in expr.variables if v in bindings), default=0)
        return depth

    def innermost(self, form: Linear) -> Expr:
        """The atom to replace first, so that what it is made of still has the chance to cancel."""

        def priority(atom: Expr) -> tuple[int, bool, bool, object]:
            # A choice between two bounds is best left until it is known which of the other cases it must serve.
            is_choice = is_op(atom, Op.MIN if form.terms[atom] > 0 else Op.MAX)
            return self.depth(atom), not isinstance(atom, Variable), not is_choice, order_key(atom)

        return max(form.terms, key=priority) if len(form.terms) > 1 else next(iter(form.terms))

    def replace(self, atom: Expr, form: Linear) -> Replacement | None:
        """Bound the form in terms of what this atom is made of."""
        coefficient, rest = form.terms[atom], form.without(atom)
        match atom:
            case Variable() if (binding := self._bindings.get(atom)) and binding.span:
                return Replacement([rest.plus(self.form(binding.span[coefficient > 0]), coefficient)])
            case Apply(Op.MIN | Op.MAX | Op.SELECT as op, args):
                needs_all = op is Op.SELECT or (op is Op.MAX) == (coefficient > 0)
                return Replacement([rest.plus(self.form(side), coefficient) for side in args[-2:]], needs_all)
            case Apply(Op.DIV, (dividend, divisor)) if (scale := as_int(divisor) or 0) > 0:
                # a - (d - 1) <= d*(a/d) <= a
                bound = self.form(dividend).shifted(0 if coefficient > 0 else 1 - scale)
                return Replacement([Linear.weighted([(rest, scale), (bound, coefficient)])], scale=scale)
        return None

    def replace_by_limit(self, atom: Expr, form: Linear) -> Replacement | None:
        limit = form.terms[atom] * self.limits(atom)[form.terms[atom] > 0]
        return None if math.isinf(limit) else Replacement([form.without(atom).shifted(int(limit))])


def _lowest_terms(form: Linear) -> tuple[int, _Terms]:
    factor = form.common_factor
    if factor == 1:
        return 1, frozenset(form.terms.items())
    return factor, frozenset((atom, coefficient // factor) for atom, coefficient in form.terms.items())
