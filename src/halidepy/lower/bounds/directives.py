"""What `bound`, `align_bounds` and `bound_extent` do to a Func's region.

with [3, 9] needed:      f.bound(x, 0, 16)         [0, 15], and a check that this holds [3, 9]
                         f.align_bounds(x, 4)      [0, 11]
                         f.bound_extent(x, 8)      [3, 9] still, and a check that it fits. The loop runs to 10.
"""

from __future__ import annotations

from collections.abc import Iterator

from halidepy.ir import stmt as s
from halidepy.ir.build import any_of, le, negate
from halidepy.ir.function import FuncRecord, Function
from halidepy.ir.message import ErrorCode, Message
from halidepy.ir.schedule import Bound
from halidepy.lower.bounds.buffers import require_inside
from halidepy.lower.bounds.regions import Region


def apply_bound(func: Function, bound: Bound, region: Region, simplify: s.OnExpr) -> tuple[Region, list[s.Stmt]]:
    checks = []
    needed = span = region.box[bound.dimension]
    if bound.modulus and bound.remainder:
        low, high = ((end - bound.remainder) // bound.modulus * bound.modulus + bound.remainder for end in needed)
        span = s.Span(low, high + bound.modulus - 1)
    elif bound.min:
        span = s.Span(bound.min, bound.min + bound.extent - 1 if bound.extent else needed.max)
        cause = f"{{name}} is bounded to [{{0}}, {{1}}] in dimension {bound.dimension}, but [{{2}}, {{3}}] is needed."
        fault = Message(
            "fault",
            cause,
            "Widen the bound, or ask for less.",
            func,
            bound.site,
            code=ErrorCode.EXPLICIT_BOUNDS_TOO_SMALL,
        )
        checks.append(require_inside(needed, span, region.condition, fault))
    box = (span.map(simplify) if d == bound.dimension else old for d, old in enumerate(region.box))
    return region._replace(box=tuple(box)), checks


def check_extents(func: Function, record: FuncRecord, stage: int, region: Region) -> Iterator[s.Stmt]:
    """`bound_extent` fixes the loops of every stage, and later updates may need more of an earlier one."""
    for bound in record.schedule.bounds:
        dimension, is_last = bound.dimension, stage == len(record.stages) - 1
        has_loop = record.stages[stage].args[dimension] is record.vars[dimension]
        if bound.extent and not bound.min and (is_last or (has_loop and not record.is_pure_in(dimension))):
            extent = region.box[dimension].extent
            cause = f"{{name}}'s extent in dimension {dimension} is bounded to {{0}}, but {{1}} is needed."
            fault = Message(
                "fault",
                cause,
                "Raise the bound, or compute it further in.",
                func,
                bound.site,
                code=ErrorCode.EXPLICIT_BOUNDS_TOO_SMALL,
            )
            yield s.require(any_of([negate(region.condition), le(extent, bound.extent)]), fault, bound.extent, extent)
