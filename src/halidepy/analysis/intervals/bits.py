"""The intervals of shifts and bitwise operators.

with x in [5, 10]:     x ^ 1     is in [4, 11], since only the lowest bit can change
                       x ^ y     is in [0, 15], if y is too
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial, reduce

from halidepy.analysis.intervals.ends import (
    Bounds,
    Interval,
    apply,
    both,
    constant_interval,
    corners,
    either,
    greatest,
    intersection,
    least,
    scaled,
    select,
)
from halidepy.analysis.intervals.wrapping import in_register
from halidepy.analysis.ranges import limits_before_wrapping, within_type
from halidepy.ir.build import as_int
from halidepy.ir.expr import Apply, Const, Expr
from halidepy.ir.ops import Op


def interval_of(node: Apply, operands: Sequence[Bounds]) -> Interval:
    if node.op is Op.NOT:
        return operands[0].interval.reversed().map(lambda end: apply(Op.SUB, node.like(node.type.wrap(-1)), end))
    if node.op in (Op.SHL, Op.SHR):
        return _shifted(node, *operands)
    if node.op is Op.AND and (masks := [each.interval.max for each in operands if each.limits[0] >= 0]):
        return reduce(intersection, (Interval(node.like(0), high) for high in masks))
    if node.op not in (Op.AND, Op.OR, Op.XOR):
        return Interval()
    a, b = map(in_register, node.args, operands)
    limits = within_type(limits_before_wrapping(node, [each.limits for each in operands]), node.type)
    masked = [each for each in map(partial(_low_bits, node), (a, b), operands[::-1]) if each.min and each.max]
    found = reduce(intersection, masked or [_any_bits(node.op, a, b)])
    return intersection(found, constant_interval(node.type, limits))


def _shifted(node: Apply, value: Bounds, amount: Bounds) -> Interval:
    a, b = value.interval, amount.interval
    if node.type.is_index and amount.is_exact and 0 <= (count := as_int(b.min) or -1) < node.type.bits - 1:
        return scaled(Op.MUL if node.op is Op.SHL else Op.DIV, a, Const(node.type, 1 << count))
    if amount.is_exact:
        return a.map(lambda end: apply(node.op, end, amount.ends[0]))
    if amount.limits[0] >= 0:
        return corners(partial(apply, node.op), a, Interval(b.min, b.max or node.like(node.type.bits)))
    return Interval()


def _low_bits(node: Apply, value: Interval, other: Bounds) -> Interval:
    """Where the other operand can change only the bits of a mask."""
    low, high = other.limits
    if not math.isfinite(low - high):
        return Interval()
    changed = node.type.wrap(~int(low)) if node.op is Op.AND else int(high)
    if changed < 0 or (high >= 0 if node.op is Op.AND else low < 0):
        return Interval()
    mask = (1 << changed.bit_length()) - 1
    if node.op is not Op.XOR and low == high and changed == mask:  # it rounds down or up
        return value.map(lambda end: apply(node.op, end, low))
    cleared = value.min and apply(Op.AND, value.min, node.type.wrap(~mask))
    filled = value.max and apply(Op.OR, value.max, mask)
    return Interval(value.min if node.op is Op.OR else cleared, value.max if node.op is Op.AND else filled)


def _any_bits(op: Op, a: Interval, b: Interval) -> Interval:
    """No result needs more bits than its operands do."""
    if not (a.min and a.max and b.min and b.max):
        return Interval()
    is_signed = a.min.type.kind == "int"
    complements = [apply(Op.XOR, low, -1) for low in (a.min, b.min)] if is_signed else []
    top = _filled(greatest(a.max, b.max, *complements))
    bottom = apply(Op.XOR, top, -1) if is_signed else top.like(0)
    a_may_be_negative, b_may_be_negative = (apply(Op.LT, low, 0) for low in (a.min, b.min))
    if op is Op.AND:
        highest = greatest(a.max, b.max)
        high = least(select(a_may_be_negative, highest, a.max), select(b_may_be_negative, highest, b.max))
        return Interval(select(both(a_may_be_negative, b_may_be_negative), bottom, 0), high)
    may_be_negative = either(a_may_be_negative, b_may_be_negative)
    if op is Op.OR:
        return Interval(select(may_be_negative, least(a.min, b.min), greatest(a.min, b.min)), top)
    return Interval(select(may_be_negative, bottom, 0), top)


def _filled(value: Expr) -> Expr:
    """A value of 0 or more, with every bit below its highest set."""
    unused = apply(Op.SUB, apply(Op.CLZ, value), value.type.kind == "int")
    return apply(Op.SHR, value.like(value.type.highest), unused)
