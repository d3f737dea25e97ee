"""The canonical order of expressions, which makes `x + y` and `y + x` one Sum.

Variables come in the order in which their owners were made, so a buffer's shape precedes a loop's counter, and an outer
let an inner one. Any other node follows the last of its variables, and the nodes that it is made of.

The order in which the nodes themselves were made would not do. They are interned, so `y` may be left over from another
program while `x` is new, and then one program would lower in two ways.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from operator import attrgetter

from halidepy.ir.expr import Apply, Call, Const, Effect, Expr, Load, Rank, Reduce, Shuffle, Sum, Variable

_rank_and_height = attrgetter("latest", "height")


@dataclass(slots=True)
class _ByStructure:
    """It decides between nodes of one rank and height, by the first place at which they differ."""

    node: Expr

    def __lt__(self, other: _ByStructure) -> bool:
        a, b = self.node, other.node
        while (first := _label(a)) == (second := _label(b)):
            differing = next(((x, y) for x, y in zip(a.args, b.args) if x is not y), None)
            if differing is None:
                return False
            a, b = differing
        return first < second


def order_key(node: Expr) -> tuple[Rank, int, _ByStructure]:
    return node.latest, node.height, _ByStructure(node)


def in_order(nodes: Collection[Expr]) -> list[Expr]:
    """Ties are rare, and breaking them is slow."""
    by_place = {_rank_and_height(node): node for node in nodes}
    return sorted(nodes, key=order_key) if len(by_place) < len(nodes) else [by_place[at] for at in sorted(by_place)]


def _label(node: Expr) -> tuple[object, ...]:
    """All of a node but its operands."""
    detail: object = None
    match node:
        case Variable():
            detail = node.rank
        case Const():
            detail = node.value.hex() if isinstance(node.value, float) else node.value
        case Apply() | Reduce():
            detail = node.op.name
        case Sum():
            detail = node.coefficients, node.constant
        case Call():
            detail = node.source.serial, node.element
        case Load():
            detail = node.memory.serial
        case Effect():
            detail = node.message.serial
        case Shuffle():
            detail = node.picks
    return len(node.args), type(node).__name__, repr(node.type), detail
