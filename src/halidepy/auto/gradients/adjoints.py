"""Adding up everything that flows back to one Func or input, as a Func that is defined everywhere.

What can be gathered with no loop goes in the pure definition, and the rest becomes updates:

    g(x) = f(x) * f(x + 1) + sum(f(x + r))      d_f(x)  = select(x in g's box, d_g(x) * f(x + 1), 0)
                                                        + select(x - 1 in g's box, d_g(x - 1) * f(x - 1), 0)
                                                d_f(x) += d_sum(x - r), where x - r is in sum's box

Each solved coordinate is also clamped to its box, so that no input is read anywhere that the pipeline did not read it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from halidepy.analysis.simplify import Simplifier, simplify
from halidepy.auto.gradients.accesses import facts_about, solve
from halidepy.auto.gradients.edges import Part, parts
from halidepy.auto.gradients.records import IterationDomain, add_update, new_func, read
from halidepy.errors import Site
from halidepy.ir.build import all_of, clamp, conjuncts, eq, is_op, le, likely, select
from halidepy.ir.expr import FALSE, TRUE, Const, Expr, Variable, fresh_variable
from halidepy.ir.function import Function, Parameter
from halidepy.ir.ops import Op
from halidepy.ir.stmt import Span
from halidepy.ir.traverse import substituter
from halidepy.ir.types import Type

_Terms: TypeAlias = dict[int, Expr]
"""What to add to each element."""


class _Update(NamedTuple):
    """Terms that agree in all of this share one update."""

    args: tuple[Expr, ...]
    spans: tuple[tuple[Variable, Span], ...]
    predicates: tuple[Expr, ...]
    condition: Expr
    site: Site


class Adjoint:
    def __init__(self, vars_: Sequence[Variable], types: Sequence[Type]) -> None:
        self.vars, self.types = vars_, types
        # A consumer's Vars may be these same Vars, so they go by other names until the consumer's are gone.
        self.point = [fresh_variable(var.name) for var in vars_]
        self.pure: _Terms = {}
        self.updates: dict[_Update, _Terms] = {}

    def add_everywhere(self, values: Sequence[Expr]) -> None:
        """Add values that are written in terms of the Func's own Vars."""
        _accumulate(self.pure, {element: value for element, value in enumerate(values) if value.type.is_float})

    def add(self, indices: Sequence[Expr], terms: _Terms, steps: IterationDomain, site: Site) -> None:
        """At each step, add the terms at these indices."""
        for part in parts(indices, steps):
            self._add_part(indices, part, terms, steps, site)

    def _add_part(self, indices: Sequence[Expr], part: Part, terms: _Terms, steps: IterationDomain, site: Site) -> None:
        if simplify(all_of([steps.condition, *(le(*span) for span in part.spans.values())])) is FALSE:
            return
        solution = solve(dict(enumerate(part.indices)), self.point, part.spans)
        tidy = Simplifier(facts_about(solution.free))
        exact = substituter(solution.values)
        safe = substituter({var: _inside(var, value, steps.spans[var]) for var, value in solution.values.items()})

        args = [self.point[d] if d in solution.dimensions else safe(index) for d, index in enumerate(indices)]
        tests = [tidy(each) for each in (*solution.conditions, *map(exact, part.conditions))]
        wheres = [safe(each) if each.reads_data else exact(each) for each in steps.predicates]
        terms = {element: safe(term) for element, term in terms.items()}
        if tidy(all_of(tests)) is FALSE:
            return
        # A select reads both of its sides, so it cannot stand in for a condition that decides what may be read.
        if solution.free or wheres or part.is_edge or _may_be_empty(steps) or any(arg.reads_data for arg in args):
            predicates = tuple(conjuncts(all_of([*tests, *wheres])))
            update = _Update(tuple(args), tuple(solution.free.items()), predicates, steps.condition, site)
            _accumulate(self.updates.setdefault(update, {}), terms)
        else:
            tests += (eq(coordinate, arg) for coordinate, arg in zip(self.point, args) if coordinate is not arg)
            test, rename = _expecting_inside([steps.condition, *tests]), self._renamer()
            _accumulate(self.pure, {e: rename(t if test is TRUE else select(test, t, 0)) for e, t in terms.items()})

    def _renamer(self, others: Mapping[Variable, Expr] | None = None) -> Callable[[Expr], Expr]:
        return substituter({**dict(zip(self.point, self.vars)), **(others or {})})

    def finish(self, name: str, site: Site) -> Function:
        values = [self.pure.get(element, Const(type_, 0)) for element, type_ in enumerate(self.types)]
        func = new_func(name, self.vars, values, site)
        for update, terms in self.updates.items():
            spans = {fresh_variable(var.name): span for var, span in update.spans}
            rename = self._renamer(dict(zip(dict(update.spans), spans)))
            args = list(map(rename, update.args))
            values = [old + rename(terms[e]) if e in terms else old for e, old in enumerate(read(func, args))]
            steps = IterationDomain(spans, tuple(map(rename, update.predicates)), update.condition)
            add_update(func, args, values, steps, update.site)
        return func


def _accumulate(total: _Terms, terms: _Terms) -> None:
    for element, term in terms.items():
        total[element] = total[element] + term if element in total else term


def _inside(var: Variable, value: Expr, span: Span) -> Expr:
    return var if value is var else simplify(clamp(value, *span))


def _may_be_empty(steps: IterationDomain) -> bool:
    """An RDom of a Param's size is often empty on purpose. One over an image is taken to have something in it."""
    owners = (var.owner for var in steps.condition.variables)
    return steps.condition.reads_data or any(isinstance(each, Parameter) and each.dimensions is None for each in owners)


def _expecting_inside(tests: Sequence[Expr]) -> Expr:
    """Loops get a middle part in which the range tests are known to pass, and so are their clamps."""
    clauses = conjuncts(all_of(tests))
    ranges = all_of(clause for clause in clauses if not is_op(clause, Op.EQ))
    return all_of([ranges if ranges is TRUE else likely(ranges), *(each for each in clauses if is_op(each, Op.EQ))])
