"""At the edge of an image, load a clamped vector densely instead of gathering it.

    input[clamp(ramp(x, 1, 8), 0, last)]      ->      select(the lanes that the clamp leaves alone,
                                                             input[ramp(x, 1, 8) if those lanes],
                                                             the first lane's pixel or the last's)

With 64 lanes of bytes, a row's two gathers would otherwise take longer than all the rest of it.
"""

from __future__ import annotations

from functools import partial

from halidepy.analysis.simplify import simplify
from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, as_int, eq, integer, is_op, negate, select
from halidepy.ir.expr import ZERO, Broadcast, Expr, Load, Ramp, Reduce, Sum
from halidepy.ir.ops import Op
from halidepy.ir.traverse import rebuild, rewriter
from halidepy.lower.state import Lowering
from halidepy.lower.vector.vectorize import WIDEST_SHUFFLED_STRIDE, has_masked_access
from halidepy.target import Target


def densify_clamped_loads(lowering: Lowering) -> Lowering:
    densify = partial(s.map_expressions, on_expr=rewriter(partial(_rule, lowering.target)))
    return lowering.with_body(s.outside_kernels(lowering.body, densify))


def _rule(target: Target, load: Expr) -> Expr:
    if not isinstance(load, Load) or load.type.lanes == 1 or not has_masked_access(target, {load.memory}):
        return load
    index, lanes = load.index, load.type.lanes
    base: Expr = ZERO
    clamped, scale = index, 1
    if isinstance(index, Sum) and len(index.args) == 2 and isinstance(index.args[0], Broadcast):
        base, clamped, scale = index.args[0].args[0], index.args[1], index.coefficients[1]
    ramp = _unclamped(clamped)
    stride = as_int(ramp.args[1]) if isinstance(ramp, Ramp) and ramp is not clamped else None
    if not stride or abs(stride * scale) > WIDEST_SHUFFLED_STRIDE or index.reads_data:
        return load

    mask = [load.mask] if load.mask else []
    is_inside, first = eq(clamped, ramp), _in_lane(clamped, 0)
    is_like_first = eq(clamped, Broadcast(first, lanes))

    def pixel(coordinate: Expr, users: Expr) -> Expr:
        """A lane that is masked off may have no pixel. Offset 0 always has, so it stands in."""
        offset = simplify(base + coordinate * scale)
        if mask:
            offset = select(Reduce(Op.OR, all_of([*mask, users])), offset, 0)
        return Broadcast(Load(load.memory, offset), lanes)

    dense = Ramp(simplify(base + ramp.args[0] * scale), integer(stride * scale), lanes)
    is_like_last = all_of([negate(is_inside), negate(is_like_first)])
    outside = select(is_like_first, pixel(first, is_like_first), pixel(_in_lane(clamped, lanes - 1), is_like_last))
    return select(is_inside, Load(load.memory, dense, all_of([*mask, is_inside])), outside)


def _unclamped(vector: Expr) -> Expr:
    while (is_op(vector, Op.MIN) or is_op(vector, Op.MAX)) and isinstance(vector.args[1], Broadcast):
        vector = vector.args[0]
    return vector


def _in_lane(vector: Expr, lane: int) -> Expr:
    if isinstance(vector, Ramp):
        return simplify(vector.args[0] + vector.args[1] * lane)
    if isinstance(vector, Broadcast):
        return vector.args[0]
    return rebuild(vector, (_in_lane(arg, lane) for arg in vector.args))
