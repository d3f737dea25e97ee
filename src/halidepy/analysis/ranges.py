"""Constant bounds on an integer node, given those of its operands. Quick, and blind to correlation."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TypeAlias

from halidepy.ir.expr import Apply, Broadcast, Const, Expr, Sum
from halidepy.ir.ops import Op
from halidepy.ir.types import Number, Type

Limits: TypeAlias = tuple[Number, Number]
"""(lowest, highest). An end that is not known is an infinity."""

UNLIMITED: Limits = (-math.inf, math.inf)


def limits_of_type(node: Expr) -> Limits:
    """Index arithmetic is on ordinary integers, with no limit. All else lives in a register of its type."""
    return UNLIMITED if node.type.is_index and not node.reads_data else (node.type.lowest, node.type.highest)


def within_type(limits: Limits, type_: Type) -> Limits:
    low, high = (min(max(end, type_.lowest), type_.highest) for end in limits)
    return low, high


def limits_before_wrapping(node: Expr, operands: Sequence[Limits]) -> Limits:
    """Bounds on the exact result, which may not fit the node's type."""
    if node.type.is_float:
        return UNLIMITED
    if isinstance(node, Const):
        return node.value, node.value
    if isinstance(node, Sum):
        low: Number = node.constant
        high: Number = node.constant
        for coefficient, ends in zip(node.coefficients, operands):
            low += coefficient * ends[coefficient < 0]
            high += coefficient * ends[coefficient > 0]
        return low, high
    if not isinstance(node, Apply):
        return limits_of_type(node)
    match node.op, operands:
        case Op.ADD, [(a, b), (c, d)]:
            return a + c, b + d
        case Op.SUB, [(a, b), (c, d)]:
            return a - d, b - c
        case Op.MUL, [first, second]:
            return product_of(first, second)
        case Op.DIV, [(a, b), (c, d)] if c > 0:
            return min(floor_divide(a, c), floor_divide(a, d)), max(floor_divide(b, c), floor_divide(b, d))
        case Op.DIV, [(a, b), (c, _)]:
            return (min(a, 0), max(b, 0)) if c == 0 else (-max(-a, b), max(-a, b))
        case Op.MOD, [(a, b), (c, d)]:
            return 0, min(max(-c - 1, d - 1, 0), b if a >= 0 else math.inf)
        case Op.MIN, [(a, b), (c, d)]:
            return min(a, c), min(b, d)
        case Op.MAX, [(a, b), (c, d)]:
            return max(a, c), max(b, d)
        case Op.ABSD, [first, second]:
            (a, b), (c, d) = (within_type(limits, node.args[0].type) for limits in (first, second))
            return max(a - d, c - b, 0), max(b - c, d - a)
        case Op.SELECT, [_, (a, b), (c, d)]:
            return min(a, c), max(b, d)
        case Op.CAST | Op.REINTERPRET, [first] if not node.args[0].type.is_float and node.type.kind != "bool":
            return within_type(first, node.args[0].type)
        case Op.CAST, _ if node.type.kind != "bool" and (floats := limits_of_float(node.args[0])):
            low, high = within_type(floats, node.type)
            return int(low), int(high)
        case Op.SHL, [first, (c, d)] if c >= 0 and d < node.type.bits:
            return product_of(first, (2**c, 2**d))
        case Op.SHR, [(a, b), (c, d)] if c >= 0:
            near, far = (2 ** min(amount, node.type.bits) for amount in (c, d))
            return floor_divide(a, near if a < 0 else far), floor_divide(b, far if b < 0 else near)
        case Op.SHR, [(a, b), _]:
            return min(a, 0), max(b, 0)
        case Op.NOT, [(a, b)]:
            all_ones = node.type.wrap(-1)
            return all_ones - b, all_ones - a
        case Op.AND, [(a, b), (c, d)] if a >= 0 or c >= 0:
            return 0, min(b if a >= 0 else math.inf, d if c >= 0 else math.inf)
        case Op.OR | Op.XOR, [(a, b), (c, d)] if a >= 0 and c >= 0 and b + d < math.inf:
            return max(a, c) if node.op is Op.OR else 0, min(b + d, (1 << int(max(b, d)).bit_length()) - 1)
        case Op.POPCOUNT | Op.CLZ, [(a, b)] if a >= 0:
            least, most = (int(min(end, node.type.highest)).bit_length() for end in (a, b))
            return (min(least, 1), most) if node.op is Op.POPCOUNT else (node.type.bits - most, node.type.bits - least)
        case Op.POPCOUNT | Op.CLZ | Op.CTZ, _:
            return 0, node.type.bits
    return limits_of_type(node)


def limits_of_float(node: Expr, depth: int = 6) -> Limits | None:
    """Bounds on a float that cannot be NaN, as `clamp(a, 0, 1)*255 + 0.5` cannot. They hold whether or not it fuses."""
    if isinstance(node, Broadcast):
        return limits_of_float(node.args[0], depth)
    if isinstance(node, Const):
        return None if math.isnan(node.value) else (node.value, node.value)
    if not isinstance(node, Apply) or not depth:
        return None
    if node.op in (Op.MIN, Op.MAX):  # these give their second operand if the first is NaN
        first, second = (limits_of_float(arg, depth - 1) for arg in node.args)
        (a, b), pick = first or UNLIMITED, min if node.op is Op.MIN else max
        return second and (pick(a, second[0]), pick(b, second[1]))
    if node.op not in (Op.ADD, Op.SUB, Op.MUL) or node.type.bits != 32:  # a Python float is too short to check f64
        return None
    first, second = (limits_of_float(arg, depth - 1) for arg in node.args)
    if not (first and second and all(map(math.isfinite, (*first, *second)))):
        return None
    operate = {Op.ADD: operator.add, Op.SUB: operator.sub, Op.MUL: operator.mul}[node.op]
    corners = [operate(a, b) for a in first for b in second]
    corners += [node.type.element.round(corner) for corner in corners]
    return min(corners), max(corners)


def floor_divide(value: Number, divisor: Number) -> Number:
    """By a positive divisor, where either may be infinite."""
    if math.isinf(value):
        return value
    return -(value < 0) if math.isinf(divisor) else value // divisor


def product_of(first: Limits, second: Limits) -> Limits:
    corners = [a * b if a and b else 0 for a in first for b in second]
    return min(corners), max(corners)
