"""Several stores in one update."""

from __future__ import annotations

from collections.abc import Sequence

from halidepy.errors import HalideError
from halidepy.ir.expr import Apply
from halidepy.ir.ops import Op
from halidepy.lang.expr.expr import Expr, IntoExpr, as_node


def scatter(*entries: IntoExpr | Sequence[IntoExpr]) -> Expr:
    """Make an update store once for each entry, after all its loads: `f[scatter(0, 1)] = f[gather(1, 0)]` swaps."""
    listed = entries[0] if len(entries) == 1 and isinstance(entries[0], list | tuple) else entries
    nodes = tuple(map(as_node, listed))
    if len({node.type for node in nodes}) != 1:
        raise HalideError("scatter and gather need entries, all of one type.", "Cast them to the same type.")
    return Expr(nodes[0] if len(nodes) == 1 else Apply(Op.PACK, nodes))


gather = scatter
"""The same, by the name that reads better on the right-hand side."""
