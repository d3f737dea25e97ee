"""Counting, joining and taking apart the bits of a value."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce

from halidepy.errors import HalideError
from halidepy.ir.expr import Apply, Const
from halidepy.ir.ops import Op
from halidepy.lang.expr.expr import Expr, IntoExpr, as_node, as_nodes
from halidepy.lang.expr.operators import cast, reinterpret
from halidepy.lang.expr.promotion import require_integer
from halidepy.lang.expr.types import Type, UInt, as_type


def _count(op: Op, value: IntoExpr) -> Expr:
    node = as_node(value)
    require_integer(op.value, node)
    return Expr(Apply(op, (node,)))


def popcount(value: IntoExpr) -> Expr:
    """How many of an integer's bits are 1."""
    return _count(Op.POPCOUNT, value)


def count_leading_zeros(value: IntoExpr) -> Expr:
    """How many bits lie above the highest 1. For 0, that is all of them."""
    return _count(Op.CLZ, value)


def count_trailing_zeros(value: IntoExpr) -> Expr:
    """How many bits lie below the lowest 1. For 0, that is all of them."""
    return _count(Op.CTZ, value)


def _zero_extended(value: Expr, bits: int) -> Expr:
    return cast(UInt(bits), reinterpret(UInt(value.type().bits()), value))


def concat_bits(values: Sequence[IntoExpr]) -> Expr:
    """Values of one type side by side in a wider one, the first in the lowest bits."""
    parts = list(map(Expr, as_nodes(values)))
    if len({part.type() for part in parts}) != 1:
        raise HalideError("concat_bits needs one or more values of one type.", "Cast them all to the same type.")
    width = parts[0].type().bits()
    joined = parts[0].type().with_bits(width * len(parts))
    placed = [_zero_extended(part, joined.bits()) << width * i for i, part in enumerate(parts)]
    return reinterpret(joined, reduce(operator.or_, placed))


def extract_bits(type: Type, value: IntoExpr, lowest: IntoExpr) -> Expr:
    """The value's bits from `lowest` up, as another type. Bits beyond either end of the value are 0."""
    bits, source, start = as_type(type).bits, Expr(value), as_node(lowest)
    width = max(bits, source.type().bits(), 8)
    if isinstance(start, Const) and abs(start.value) >= width:
        return cast(type, 0)
    return reinterpret(type, cast(UInt(bits), _zero_extended(source, width) >> start))
