"""Transposing a square of vectors in registers.

To transpose a matrix, swap its upper right quarter with its lower left, and then transpose each quarter likewise. Each
round is one shuffle for each row, so 16 x 16 elements take 64 instructions, where a load for each would take 256:

    a b c d        a b i j        a e i m
    e f g h   ->   e f m n   ->   b f j n
    i j k l        c d k l        c g k o
    m n o p        g h o p        d h l p
"""

from __future__ import annotations

from collections.abc import Sequence

import halidepy as hl
from dnn.kernels.loops import unroll_tile

lane, vector = hl.vars("lane vector")


def transposed(element: hl.Expr | hl.FuncRef, outer: Sequence[hl.Var], lanes: int, level: hl.LoopLevel) -> hl.Func:
    """`element` is in terms of `lane`, `vector` and the outer Vars. So is the result, with those two swapped.

    The first two outer Vars count squares across and down. One square is computed at this level.
    """
    squares = [hl.Func("square")]
    squares[0][lane, vector, *outer] = element
    for side in (lanes >> shift for shift in range(1, lanes.bit_length())):
        before, after = squares[-1], hl.Func(f"swapped_{side}")
        opposite = (at // (2 * side) * (2 * side) + (at + side) % (2 * side) for at in (lane, vector))
        stays = lane // side % 2 == vector // side % 2
        after[lane, vector, *outer] = hl.select(stays, before[lane, vector, *outer], before[*opposite, *outer])
        squares.append(after)
    for square in squares:
        unroll_tile(square.compute_at(level).bound(lane, 0, lanes).bound(vector, 0, lanes), lane, vector)
        square.bound_extent(outer[0], 1).bound_extent(outer[1], 1)
    return squares[-1]
