"""Each coordinate of a call as a straight line, give or take an offset. It is bounds inference, in plain numbers.

    f[2*x + 1]                       slope 2 in x, offset 1
    f[x/2 + x%2]                     slope 1/2 in x, offset between -1/2 and 1
    f[clamp(x + g[x], 0, 99)]        slope 1 in x, offset anything that g holds, limited to [0, 99]
    f[g[x]]                          no slope, offset anything that g holds

The slopes say which part of a producer a tile needs, and whether a vector's lanes read neighbouring values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import reduce
from typing import NamedTuple

from halidepy.analysis.intervals import Interval, Intervals, ValueBounds
from halidepy.auto.scheduler.estimates import EstimatedSpan, Estimates
from halidepy.auto.scheduler.machine import MOST_CHANNELS
from halidepy.ir.build import is_op
from halidepy.ir.expr import Apply, Const, Expr, Sum, Variable
from halidepy.ir.ops import ROUNDINGS, Op
from halidepy.ir.traverse import fold, substitute
from halidepy.ir.types import I32

_LOW, _HIGH = "the first value of a loop", "the last value of a loop"


class Index(NamedTuple):
    slopes: Mapping[Variable, float]
    low: float = 0
    high: float = 0
    """The range of the offset."""
    least: float = -math.inf
    most: float = math.inf
    """What it is clamped to."""
    irregular: frozenset[Variable] = frozenset()
    """The variables along which its steps are not known when compiling, so that a vector must be gathered."""
    not_monotonic: frozenset[Variable] = frozenset()
    """Those along which it may step backwards now and then."""
    wraps_around: bool = False
    """Whether bounds inference can tell only its limits, as at a mirrored edge."""

    def span(self, spans: Mapping[Variable, EstimatedSpan]) -> EstimatedSpan:
        low, high = self.low, self.high
        for var, slope in self.slopes.items():
            first, last = spans[var]
            low += slope * (first if slope > 0 else last)
            high += slope * (last if slope > 0 else first)
        return min(max(low, self.least), self.most), max(min(high, self.most), self.least)

    @property
    def is_constant(self) -> bool:
        return not self.slopes and self.low == self.high

    @property
    def is_clamped(self) -> bool:
        return math.isfinite(self.least) or math.isfinite(self.most)

    def times(self, factor: float) -> Index:
        if not factor:
            return Index({}, irregular=self.irregular)
        low, high = sorted((self.low * factor, self.high * factor))
        least, most = sorted((self.least * factor, self.most * factor))
        slopes = {var: slope * factor for var, slope in self.slopes.items()}
        return self._replace(slopes=slopes, low=low, high=high, least=least, most=most)

    def plus(self, other: Index) -> Index:
        slopes = {var: self.slopes.get(var, 0) + other.slopes.get(var, 0) for var in (*self.slopes, *other.slopes)}
        limits = [(each.least, each.most) if each.slopes else each.span({}) for each in (self, other)]
        return Index(
            {var: slope for var, slope in slopes.items() if slope},
            self.low + other.low,
            self.high + other.high,
            limits[0][0] + limits[1][0],
            limits[0][1] + limits[1][1],
            *self._flags_with(other),
        )

    def either(self, other: Index) -> Index:
        """It covers both, which have the same slopes."""
        low, high = min(self.low, other.low), max(self.high, other.high)
        least, most = min(self.least, other.least), max(self.most, other.most)
        return Index(self.slopes, low, high, least, most, *self._flags_with(other))

    def _flags_with(self, other: Index) -> tuple[frozenset[Variable], frozenset[Variable], bool]:
        return (
            self.irregular | other.irregular,
            self.not_monotonic | other.not_monotonic,
            self.wraps_around or other.wraps_around,
        )

    def gathered(self) -> Index:
        return self._replace(irregular=self.irregular.union(self.slopes))


class Indices:
    """Describes the coordinates of one stage, whose loops have these spans."""

    def __init__(
        self, spans: Mapping[Variable, EstimatedSpan], estimates: Estimates, value_bounds: ValueBounds
    ) -> None:
        self.spans, self.estimates = spans, estimates
        # The ends are symbols, as they will be in the compiler, so the two agree on which indices have no bounds.
        self.ends: dict[Variable, Expr] = {}
        scope = {var: Interval(*map(self._symbol, (_LOW, _HIGH), (var, var), span)) for var, span in spans.items()}
        self.interval_of = Intervals(scope, value_bounds)
        self.lines: dict[Expr, Index | None] = {}

    def __call__(self, expr: Expr) -> Index:
        return fold(expr, self._line, self.lines) or self._anywhere(expr)

    def _symbol(self, name: str, var: Variable, value: float) -> Expr | None:
        if not I32.holds(value, value):
            return None
        self.ends[Variable(name, var)] = Const(I32, value)
        return Variable(name, var)

    def _anywhere(self, expr: Expr) -> Index:
        ends = (end and substitute(end, self.ends) for end in self.interval_of(expr))
        low, high = (None if end is None else self.estimates.value_of(end) for end in ends)
        loops = frozenset(expr.variables & self.spans.keys())
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        return Index({}, low, high, irregular=loops, not_monotonic=frozenset() if expr.reads_data else loops)

    def _line(self, node: Expr, operands: list[Index | None]) -> Index | None:
        """None if it has no slope."""
        if node in self.spans:
            return Index({node: 1}) if isinstance(node, Variable) else None
        if not node.reads_data and node.variables.isdisjoint(self.spans):
            value = self.estimates.value_of(node)
            return None if value is None else Index({}, value, value)
        if not any(each and each.slopes for each in operands) or not (node.type.is_index or node.type.is_float):
            return None
        args = [each or self._anywhere(arg) for each, arg in zip(operands, node.args)]
        if isinstance(node, Sum):
            constant = Index({}, node.constant, node.constant)
            return reduce(Index.plus, map(Index.times, args, node.coefficients), constant)
        return _applied(node, args, self._anywhere) if isinstance(node, Apply) else None


def _applied(node: Apply, args: list[Index], anywhere: Callable[[Expr], Index]) -> Index | None:
    match node.op, args:
        case Op.ADD | Op.STRICT_ADD, [a, b]:
            return a.plus(b)
        case Op.SUB | Op.STRICT_SUB, [a, b]:
            return a.plus(b.times(-1))
        case Op.MUL | Op.STRICT_MUL, [a, b] if a.is_constant or b.is_constant:
            return (b.times(a.low) if a.is_constant else a.times(b.low)).gathered()
        case Op.DIV, [a, b] if b.is_constant and b.low:
            quotient = a.times(1 / b.low)
            return quotient if isinstance(node.args[1], Const) and abs(b.low) <= MOST_CHANNELS else quotient.gathered()
        case Op.MOD, [a, b] if isinstance(node.args[1], Const) and 0 < b.low <= MOST_CHANNELS:
            return Index({}, 0, b.low - 1, irregular=a.irregular, not_monotonic=frozenset(a.slopes))
        case Op.MIN | Op.MAX, [a, b] if a.is_constant or b.is_constant:
            line, limit = (b, a.low) if a.is_constant else (a, b.low)
            pick = min if node.op is Op.MIN else max
            return line._replace(least=pick(line.least, limit), most=pick(line.most, limit))
        case Op.SELECT, [_, inside, _] if is_op(node.args[0], Op.LIKELY):  # a boundary condition
            low, high = anywhere(node).span({})
            return inside._replace(least=low, most=high, wraps_around=True)
        case op, [a] if op is Op.CAST or op in ROUNDINGS:
            return a.gathered()
    return None
