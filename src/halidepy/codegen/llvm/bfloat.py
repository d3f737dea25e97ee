"""bfloat16, which is computed in f32 and rounded after each step. It is an f32's upper half, so shifts convert it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from halidepy.codegen.llvm.builder import Builder, Value
from halidepy.ir.types import BF16, F32, U32

_QUIET = 0x0040_0000
"""The top bit of a NaN's fraction. Without it, one whose other bits are all in the lower half would become infinite."""


def widened(b: Builder, value: Value) -> Value:
    bits = b.binary("shl", b.convert("zext", value, U32.with_lanes(value.type.lanes)), 16)
    return b.convert("bitcast", bits, F32.with_lanes(value.type.lanes))


def rounded(b: Builder, value: Value) -> Value:
    """Adding just under half of the last place rounds a tie down. The last bit that is kept tips an odd one up."""
    bits = b.convert("bitcast", value, U32.with_lanes(value.type.lanes))
    is_odd = b.binary("and", b.binary("lshr", bits, 16), 1)
    nearest = b.binary("add", b.binary("add", bits, 0x7FFF), is_odd)
    bits = b.select(b.binary("fcmp uno", value, value), b.binary("or", bits, _QUIET), nearest)
    return b.convert("trunc", b.binary("lshr", bits, 16), BF16.with_lanes(value.type.lanes))


def computed(b: Builder, in_f32: Callable[[Sequence[Value]], Value], operands: Sequence[Value]) -> Value:
    result = in_f32([widened(b, operand) for operand in operands])
    return rounded(b, result) if result.type.is_float else result
