"""Vector loads at a clamped ramp, where nothing has proved at compile time that the clamp is idle.

    input[clamp(ramp(x + shift, 1, 8), 0, last)]

A shift that comes from data leaves this in the steady state, where nearly every vector lies inside. So the first and
last lanes are tested, and it is a dense load unless one of them is clamped.
"""

from __future__ import annotations

from typing import NamedTuple

from halidepy.codegen.llvm.builder import Builder, Value, constant, llvm_type
from halidepy.codegen.llvm.expressions import Expressions
from halidepy.ir.build import as_int
from halidepy.ir.expr import ZERO, Apply, Broadcast, Expr, Ramp, Sum
from halidepy.ir.ops import Op


class ClampedRamp(NamedTuple):
    """The index `base + scale*clamp(ramp)`."""

    base: Expr
    scale: int
    ramp: Ramp
    limits: tuple[tuple[Op, Expr], ...]
    """Each min or max, innermost first, with its scalar operand."""

    @staticmethod
    def of(index: Expr) -> ClampedRamp | None:
        base: Expr = ZERO
        scale, limits = 1, []
        if isinstance(index, Sum) and len(index.args) == 2 and isinstance(index.args[0], Broadcast):
            base, scale, index = index.args[0].args[0], index.coefficients[1], index.args[1]
        while isinstance(index, Apply) and index.op in (Op.MIN, Op.MAX):
            inner, limit = sorted(index.args, key=lambda arg: isinstance(arg, Broadcast))
            if not isinstance(limit, Broadcast):
                return None
            limits.append((index.op, limit.args[0]))
            index = inner
        if limits and isinstance(index, Ramp) and as_int(index.args[1]):
            return ClampedRamp(base, scale, index, tuple(reversed(limits)))
        return None

    @property
    def step(self) -> int:
        return as_int(self.ramp.args[1]) or 0

    def ends(self, values: Expressions) -> tuple[list[Value], list[Value]]:
        """The first and the last lane, before the clamp and after it. In 64 bits, data cannot make them wrap."""
        b, start = values.b, values.offset(self.ramp.args[0])
        ends = clamped = [start, b.binary("add", start, self.step * (self.ramp.type.lanes - 1))]
        for op, limit in self.limits:
            clamped = [b.intrinsic(f"s{op.value}", end, values.offset(limit)) for end in clamped]
        return ends, clamped


def at_the_edge(b: Builder, first: Value, last: Value, address: str, before: Value, count: Value, lanes: int) -> Value:
    """`before` copies of the first element, `count` elements from the address, and then copies of the last.

    It is put together in memory, in a few instructions however many lanes there are.
    """
    element, type_ = llvm_type(first.type), first.type.with_lanes(lanes)
    row = b.temporary(f"[{2 * lanes} x {element}]")
    before = b.intrinsic("smin", b.intrinsic("smax", before, constant(before.type, 0)), constant(count.type, lanes - 1))
    b.do(f"store {b.broadcast(first, lanes)}, ptr {row}, align 1")
    b.do(f"store {b.broadcast(last, lanes)}, ptr {b.offset(row, element, b.binary('add', before, count))}, align 1")
    size = b.binary("mul", count, type_.bytes)
    b.call("void", "llvm.memcpy.p0.p0.i64", f"ptr {b.offset(row, element, before)}", f"ptr {address}", size, "i1 false")
    return b.value(type_, f"load {llvm_type(type_)}, ptr {row}, align 1")
