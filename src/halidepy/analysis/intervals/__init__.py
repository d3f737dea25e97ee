"""Interval arithmetic with symbolic ends: the heart of bounds inference.

    with x in [a, b]:     2*x - 1             is in [2*a - 1, 2*b - 1]
                          clamp(f(x), 0, 9)   is in [0, 9], whatever f holds

`integers.py` has the rules that ordinary indices need. The other files serve one awkward kind of value each.

Every rule keeps two promises. The interval holds each value that the interpreter can give. And narrower ranges for the
variables never give a wider interval, because inputs are checked once for the whole output and not again for each tile.
That is why a rule is chosen by its operands' constant limits, which are the same for all ranges.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import TypeAlias

from halidepy.analysis.intervals import conditions, floats, integers, wrapping
from halidepy.analysis.intervals.ends import Bounds, Interval, constant_interval, is_vast
from halidepy.analysis.ranges import limits_before_wrapping, limits_of_type, within_type
from halidepy.ir.build import is_op
from halidepy.ir.expr import FALSE, TRUE, Apply, Call, Const, Effect, Expr, Variable
from halidepy.ir.ops import COMPARISONS, Op
from halidepy.ir.stmt import Span
from halidepy.ir.traverse import fold

__all__ = ["Bounds", "Interval", "Intervals", "ValueBounds"]

ValueBounds: TypeAlias = Mapping[tuple[object, int], Bounds]
"""What is known of the values in (a Func, an element of it), wherever it is called."""


class Intervals:
    """Bounds expressions while the variables in `scope` range over their intervals and all others stand still."""

    def __init__(self, scope: Mapping[Variable, Span] | Mapping[Variable, Interval], values: ValueBounds) -> None:
        self.values = values
        self.memo: dict[Expr, Bounds] = {}
        for var, ends in scope.items():
            self.bind(var, Interval(*ends))

    def bind(self, var: Variable, interval: Interval) -> None:
        self.memo[var] = _completed(var, _anything(var)._replace(interval=interval, is_exact=interval.is_point))

    def __call__(self, expr: Expr) -> Interval:
        return self.bounds(expr).interval

    def bounds(self, expr: Expr) -> Bounds:
        return fold(expr, self._node, self.memo)

    def _node(self, node: Expr, operands: list[Bounds]) -> Bounds:
        if isinstance(node, Call):
            return self.values.get((node.source, node.element)) or _anything(node)
        if isinstance(node, Effect):
            return operands[0]
        if is_op(node, Op.PACK):
            return reduce(conditions.one_of, operands)
        if node.reads_data or not all(operand.is_exact for operand in operands):
            return _completed(node, self._rule(node, operands))
        point = node.with_args(tuple(operand.ends[0] for operand in operands))
        bounds = self._rule(node, operands, is_point=True)._replace(interval=Interval(point, point), is_exact=True)
        return bounds._replace(nan=floats.is_nan(point)) if bounds.ever_nan else bounds

    def _rule(self, node: Expr, operands: list[Bounds], is_point: bool = False) -> Bounds:
        """The caller knows a point's interval already."""
        if isinstance(node, Const):
            return floats.of_constant(node) if node.type.is_float else Bounds(Interval(), (node.value, node.value))
        if isinstance(node, Apply) and node.args:
            if node.op is Op.SELECT:
                return conditions.choose(node, operands, self.bounds)
            if node.op in COMPARISONS:
                return conditions.compare(node, operands)
            if node.op in floats.OPERATORS and (node.type.is_float or node.args[0].type.is_float):
                return floats.apply_to(node, operands, self.bounds)
        if node.type.is_float:
            return _anything(node)
        if isinstance(node, Apply) and node.type.kind == "bool":
            return conditions.logic(node, operands)
        exact = limits_before_wrapping(node, [operand.limits for operand in operands])
        if isinstance(node, Apply) and wrapping.may_wrap(node, operands, exact):
            return wrapping.apply_to(node, operands)
        # Overflow of an index is the program's error, so what would overflow does not happen.
        limits = exact if node.type.is_index and not node.reads_data else within_type(exact, node.type)
        return Bounds(Interval() if is_point else integers.interval_of(node, operands, self), limits)


def _anything(node: Expr) -> Bounds:
    limits, is_float = limits_of_type(node), node.type.is_float
    return Bounds(constant_interval(node.type, limits), limits, TRUE if is_float else FALSE, is_float)


def _completed(node: Expr, bounds: Bounds) -> Bounds:
    """An end that no rule gave is the constant limit. So is a constant one that lies outside that."""
    (low, high), (lowest, highest) = bounds.interval, bounds.limits
    lacks_low = low is None or (isinstance(low, Const) and (low.value < lowest or is_vast(low)))
    lacks_high = high is None or (isinstance(high, Const) and (high.value > highest or is_vast(high)))
    if not lacks_low and not lacks_high:
        return bounds
    constant = constant_interval(node.type, bounds.limits)
    return bounds._replace(interval=Interval(constant.min if lacks_low else low, constant.max if lacks_high else high))
