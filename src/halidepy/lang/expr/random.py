"""Random numbers, as a hash of where they are used, so that no schedule can change them.

Until it is part of a definition, a random expression does not know its coordinates. It holds a placeholder, which
`bind_randomness` replaces.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from halidepy.errors import HalideError
from halidepy.ir import expr as ir
from halidepy.ir.traverse import substitute
from halidepy.ir.types import I32, U32
from halidepy.lang.expr.expr import Expr, IntoExpr, as_node, is_given
from halidepy.lang.expr.operators import f32, i32, u32
from halidepy.lang.expr.types import represents

_POSITION = ir.fresh_variable("random_position", U32)
_calls = itertools.count()


def _absorb(state: Expr, word: IntoExpr) -> Expr:
    """One round of a multiply-xorshift hash. It permutes u32, and each input bit flips about half of the output."""
    state = (state ^ u32(word)) + u32(0x9E3779B9)
    state = (state ^ (state >> 16)) * u32(0x21F0AAAD)
    state = (state ^ (state >> 15)) * u32(0x735A2D97)
    return state ^ (state >> 15)


def random_uint(seed: IntoExpr | None = None) -> Expr:
    """A random u32, which depends on the point of the Func that uses it, and not on the schedule.

    Each call gives a stream of its own. A seed, which may be a Param, changes the stream from run to run.
    """
    stream = _absorb(u32(0), u32(next(_calls)))
    if is_given(seed):
        node = as_node(seed)
        if not represents(I32, node.type) and node.type is not U32:
            raise HalideError(f"A random seed cannot have the type {node.type}.", "Cast it with i32 or u32.")
        stream = _absorb(stream, node)
    return _absorb(stream, _POSITION)


def random_int(seed: IntoExpr | None = None) -> Expr:
    """As `random_uint`, over the whole range of i32."""
    return i32(random_uint(seed))


def random_float(seed: IntoExpr | None = None) -> Expr:
    """As `random_uint`, but an f32 that is uniform in [0, 1)."""
    return f32(i32(random_uint(seed) >> 8)) * 2.0**-24


def bind_randomness(node: ir.Expr, variables: Iterable[ir.Expr]) -> ir.Expr:
    """Make the random numbers in `node` depend on a definition's Vars and RVars, which are given innermost first."""
    if _POSITION not in node.variables:
        return node
    position = u32(0)
    for variable in reversed(list(variables)):  # outer rounds are then invariant in inner loops
        position = _absorb(position, variable)
    return substitute(node, {_POSITION: position._node})
