"""Which way an index moves as a variable grows."""

from __future__ import annotations

import math
from enum import Flag
from functools import reduce
from operator import or_

from halidepy.analysis.facts import Facts
from halidepy.ir.expr import Apply, Const, Expr, Sum, Variable
from halidepy.ir.ops import Op
from halidepy.ir.traverse import fold


class Trend(Flag):
    """The directions in which it may move."""

    STILL = 0
    UP = 1
    DOWN = 2
    EITHER = UP | DOWN

    def flipped(self) -> Trend:
        return {Trend.UP: Trend.DOWN, Trend.DOWN: Trend.UP}.get(self, self)


def trend(expr: Expr, var: Variable, facts: Facts) -> Trend:
    """For a simplified expression."""

    def times(moving: Trend, factor: Expr) -> Trend:
        low, high = (factor.value, factor.value) if isinstance(factor, Const) else facts.limits(factor)
        may_make_nan = factor.type.is_float and not 0 < abs(low) < math.inf
        if var in factor.variables or low < 0 < high or may_make_nan:
            return Trend.EITHER
        return moving if low >= 0 else moving.flipped()

    def rule(node: Expr, operands: list[Trend]) -> Trend:
        if var not in node.variables:
            return Trend.STILL
        if not node.type.is_float and not node.type.is_index and facts.may_wrap(node):
            return Trend.EITHER
        match node:
            case Variable():
                return Trend.UP
            case Sum():
                return reduce(or_, (each if c > 0 else each.flipped() for each, c in zip(operands, node.coefficients)))
            case Apply(Op.MIN | Op.MAX | Op.ADD, _):
                return operands[0] | operands[1]
            case Apply(Op.SELECT, _) if not operands[0]:
                return operands[1] | operands[2]
            case Apply(Op.MUL, (a, _)) if not operands[0]:
                return times(operands[1], a)
            case Apply(Op.MUL | Op.DIV, (_, b)):
                return times(operands[0], b)
            case Apply(Op.CAST, (a,)) if node.type.is_float or (a.type.is_float and node.type.kind != "bool"):
                return operands[0]
            case Apply(Op.SUB, _):
                return operands[0] | operands[1].flipped()
            case Apply(Op.FLOOR | Op.CEIL | Op.ROUND | Op.TRUNC, _):
                return operands[0]
        return Trend.EITHER

    return fold(expr, rule, {})
