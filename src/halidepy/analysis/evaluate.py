"""Working out bounds before a pipeline runs, for the sizes and scalars that it will be given."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from halidepy.analysis.facts import Facts
from halidepy.analysis.simplify import Simplifier
from halidepy.interpreters import arithmetic
from halidepy.ir.expr import Const, Expr, Variable
from halidepy.ir.ops import TRANSCENDENTALS, Op
from halidepy.ir.traverse import substitute
from halidepy.ir.types import Type


class _Evaluator(Simplifier):
    """The simplifier itself leaves `exp(1.0)` alone, or unrolling a loop would change its last bit."""

    def apply(self, op: Op, args: tuple[Expr, ...], type_: Type) -> Expr:
        numbers = [np.array(arg.value) for arg in args if isinstance(arg, Const)]
        if op in TRANSCENDENTALS and len(numbers) == len(args):
            with np.errstate(all="ignore"):
                return Const(type_, arithmetic.apply(op, type_, numbers).item())
        return super().apply(op, args, type_)


def evaluate(expr: Expr, values: Mapping[Variable, Expr]) -> Expr:
    """It is a Const if every variable has a constant value."""
    return _Evaluator(Facts())(substitute(expr, {var: values[var] for var in expr.variables if var in values}))
