"""Linear forms: index arithmetic as a weighted sum of atoms, plus a constant.

An atom is anything that is not itself a sum: a variable, a min, a division, a load. In this form `(x + 3) - x` and
`2*(x + 1) - (x + x)` cancel with no rewrite rule to say so.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from halidepy.ir.expr import Const, Expr, Sum
from halidepy.ir.order import in_order
from halidepy.ir.types import I32, Type


class Linear(NamedTuple):
    terms: dict[Expr, int]
    """Each atom's coefficient, which is never 0."""
    constant: int = 0

    @staticmethod
    def of(expr: Expr) -> Linear:
        """The form of a simplified integer expression."""
        if isinstance(expr, Sum):
            return Linear(dict(zip(expr.args, expr.coefficients)), expr.constant)
        if isinstance(expr, Const):
            return Linear({}, int(expr.value))
        return Linear({expr: 1})

    @staticmethod
    def weighted(parts: Iterable[tuple[Linear, int]], constant: int = 0) -> Linear:
        terms: dict[Expr, int] = {}
        for form, weight in parts:
            constant += weight * form.constant
            for atom, coefficient in form.terms.items():
                if total := terms.get(atom, 0) + weight * coefficient:
                    terms[atom] = total
                else:
                    terms.pop(atom, None)
        return Linear(terms, constant)

    def plus(self, other: Linear, weight: int = 1) -> Linear:
        return Linear.weighted([(self, 1), (other, weight)])

    def times(self, factor: int) -> Linear:
        return Linear.weighted([(self, factor)])

    def shifted(self, offset: int) -> Linear:
        return Linear(self.terms, self.constant + offset)

    def without(self, atom: Expr) -> Linear:
        return Linear({other: c for other, c in self.terms.items() if other is not atom}, self.constant)

    def divmod(self, divisor: int) -> tuple[Linear, Linear]:
        """(q, r) with `self == q*divisor + r`, where q takes every term that divides exactly."""
        quotient = {atom: c // divisor for atom, c in self.terms.items() if c % divisor == 0}
        remainder = {atom: c for atom, c in self.terms.items() if c % divisor}
        return Linear(quotient, self.constant // divisor), Linear(remainder, self.constant % divisor)

    @property
    def common_factor(self) -> int:
        return math.gcd(*self.terms.values())

    def expr(self, type_: Type = I32) -> Expr:
        if not self.terms:
            return Const(type_, self.constant)
        atoms = tuple(in_order(self.terms) if len(self.terms) > 1 else self.terms)
        coefficients = tuple([self.terms[atom] for atom in atoms])
        return atoms[0] if coefficients == (1,) and not self.constant else Sum(atoms, coefficients, self.constant)


def constant_difference(a: Expr, b: Expr) -> int | None:
    """`a - b`, if that is a constant. Both are simplified."""
    first, second = Linear.of(a), Linear.of(b)
    return first.constant - second.constant if first.terms == second.terms else None
