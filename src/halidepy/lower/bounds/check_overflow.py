"""Refuse to run when part of an index or a region would overflow i32.

    input(x*width/scale)      ->      fail if x.max*width > 2^31 - 1

Bounds are worked out exactly, but a vector's lanes have 32 bits. A lane that wrapped and was then divided or clamped
could land outside the bounds that were checked. Sums and products need no check, as they are exact in an address.
"""

from __future__ import annotations

from collections.abc import Iterator

from halidepy.analysis.intervals import Intervals
from halidepy.analysis.linear import Linear
from halidepy.errors import Site
from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, any_of, ge, is_op, le, lt, negate
from halidepy.ir.expr import Apply, Expr
from halidepy.ir.function import Function, Parameter
from halidepy.ir.message import Message
from halidepy.ir.ops import Op
from halidepy.ir.traverse import calls_in, postorder
from halidepy.ir.types import I32
from halidepy.lower.bounds.regions import Footprints, Region

_SMALL = 16
_HARMLESS_OFFSET = 1 << 16


def check_overflow(footprints: Footprints, space: s.IterationSpace) -> Iterator[s.Stmt]:
    stage = footprints.funcs[space.func].stages[space.stage]
    indices = [*stage.args, *(arg for call in calls_in(stage.expressions()) for arg in call.args)]
    users = (node for node in postorder(indices) if isinstance(node, Apply) and node.op in (Op.DIV, Op.MIN, Op.MAX))
    operands = [each for node in users for each in node.args if each.type is I32 and _could_be_large(each)]
    interval_of = Intervals(footprints.within_predicates(stage, space.spans)[0] if operands else {}, {})
    spans = [s.Span(low, high).map(footprints.simplify) for low, high in map(interval_of, operands) if low and high]
    if spans:
        low, high = footprints.cover(spans)
        cause = "Part of an index in {name} runs from {0} to {1}, which overflows i32."
        fault = Message("fault", cause, "Work it out in i64 or in floats, and cast the result.", space.func, stage.site)
        fits = all_of([ge(low, I32.lowest), le(high, I32.highest)])
        yield s.require(any_of([negate(space.condition), fits]), fault, low, high)


def check_region(func: Function, site: Site, region: Region) -> Iterator[s.Stmt]:
    """A cast that wraps, or one from an infinity or NaN, is found at run time to span all of i32."""
    for dimension, span in enumerate(region.box):
        if any(is_op(node, Op.CAST) for node in postorder(span)):
            cause = f"{{name}} is needed from {{0}} to {{1}} in dimension {dimension}, which is too far for an i32."
            fault = Message("fault", cause, "Limit its index with hl.clamp(index, low, high).", func, site)
            inside = lt(span.min.like(I32.lowest), span.min), lt(span.max, I32.highest), le(span.extent, I32.highest)
            yield s.require(any_of([negate(region.condition), all_of(inside)]), fault, *span)


def _could_be_large(index: Expr) -> bool:
    """A stencil's `2*x + 1` is left alone, as nearly every stage has one."""
    form = Linear.of(index)
    scalars = (var for var in index.variables if isinstance(var.owner, Parameter) and var.owner.dimensions is None)
    is_scaled = any(abs(c) > _SMALL or is_op(atom, Op.MUL) for atom, c in form.terms.items())
    return (
        not index.reads_data
        and bool(form.terms)
        and (is_scaled or any(scalars) or abs(form.constant) > _HARMLESS_OFFSET)
    )
