"""Give bounds to an index that would have them, were it not for NaN.

    lut(i32(max(0.0, min(1.0, v)) * 255))      ->      lut(i32(max(0.0, min(1.0, max(v, -inf))) * 255))

Written this way round, a clamp lets NaN through, and the cast makes it the lowest i32. Bounds inference would have to
refuse the program, though with ordinary data there is nothing wrong with it. So each NaN is turned into a number where
it arises, and `clamp_indices` reports a fault if that changes the index. A NaN that the index itself absorbs, as
`clamp` does, is left alone.
"""

from __future__ import annotations

from collections.abc import Mapping

from halidepy.analysis.intervals import Bounds, Interval, Intervals
from halidepy.analysis.intervals.floats import as_remainder
from halidepy.ir.build import clamp, is_op, maximum, minimum
from halidepy.ir.expr import FALSE, TRUE, Apply, Call, Const, Effect, Expr, Sum
from halidepy.ir.ops import Op
from halidepy.ir.traverse import fold, postorder, rebuild

_ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL, Op.STRICT_ADD, Op.STRICT_SUB, Op.STRICT_MUL)
_PARTIAL = (Op.SQRT, Op.LOG)


class WithoutNan:
    def __init__(self, intervals: Intervals, bounds_if_no_nan: Mapping[tuple[object, int], Interval]) -> None:
        """`bounds_if_no_nan` has the bounds, when there is no NaN, of the Funcs whose values are used as indices."""
        self.bounds, self.bounds_if_no_nan = intervals.bounds, bounds_if_no_nan
        self.memo: dict[Expr, Expr] = {}

    def __call__(self, index: Expr) -> Expr:
        return fold(index, self._node, self.memo)

    def _node(self, node: Expr, guarded: list[Expr]) -> Expr:
        if node.type.is_float:
            return node if self.bounds(node).nan is FALSE else self._float(node, guarded)
        if not node.type.is_index:  # it makes an ordinary value of NaN
            return node
        match node:
            case Call():
                low, high = self.bounds_if_no_nan.get((node.source, node.element), Interval())
                below = minimum(node, high) if high else node
                return maximum(below, low) if low else below
            case Apply(op, _) if op is Op.MAX or _tests_a_branch(node):  # it may be the clamp that absorbs NaN
                result = rebuild(node, guarded)
                return result if _count_ends(self.bounds(result)) > _count_ends(self.bounds(node)) else node
            case Apply(Op.DIV | Op.SHL | Op.SHR, _) | Effect():
                return rebuild(node, [guarded[0], *node.args[1:]])
            case Apply(Op.ADD | Op.SUB | Op.MUL | Op.MIN | Op.SELECT | Op.CAST | Op.PACK, _) | Sum():
                return rebuild(node, guarded)
        return node

    def _float(self, node: Expr, guarded: list[Expr]) -> Expr:
        if node.reads_data and (remainder := as_remainder(node)):  # it has no bounds if the dividend has none
            return clamp(node, minimum(remainder[1], 0), maximum(remainder[1], 0))
        op = node.op if isinstance(node, Apply) else None
        if op in (Op.MIN, Op.MAX):
            node = rebuild(node, [node.args[0], guarded[1]])
        elif (op and not _tests_a_branch(node)) or isinstance(node, Effect):
            node = rebuild(node, guarded if op else [guarded[0], *node.args[1:]])
        bounds = self.bounds(node)
        if bounds.nan is FALSE:
            return node
        # Any other NaN comes from a parameter that is not finite. Bounds inference allows for that at run time.
        may_come_from_data = bounds.nan is TRUE or (op not in _ARITHMETIC and _depends_on_data(node))
        if op in _PARTIAL or (node.reads_data and may_come_from_data):
            return maximum(node, bounds.ends[0] if node.reads_data else Const(node.type, bounds.limits[0]))
        return node


def _tests_a_branch(node: Expr) -> bool:
    """Whether it is like `select(v < 1, v, 1)`. That has a bound only while both `v` stay the same node."""
    if not is_op(node, Op.SELECT):
        return False
    branches = {each for side in node.args[1:] for each in (side.args[1:] if is_op(side, Op.SELECT) else [side])}
    return any(each.args and each in branches for each in postorder(node.args[:1]))


def _depends_on_data(node: Expr) -> bool:
    """Whether it is its data that can take the operator outside its domain."""
    return isinstance(node, Apply) and node.op in (Op.DIV, Op.POW, Op.ASIN, Op.ACOS) and node.args[-1].reads_data


def _count_ends(bounds: Bounds) -> int:
    return sum(end is not None for end in bounds.interval)
