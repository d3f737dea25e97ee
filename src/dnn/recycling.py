"""Memory for arrays that are made at every call, and are often dropped before the next: inputs and results.

The system clears each fresh page when it is first touched, which can take as long as a small network does.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable

import numpy as np

from dnn.graph import Array

CACHE_LINE = 64
SMALLEST = 1 << 16
"""The allocator itself recycles fewer bytes than this."""
ROOM_TO_GROW = 3
"""Pages that are never touched cost nothing."""
MOST_SLACK = 16
"""An array that is kept pins all the memory that it lies in, so that may be only so many times its size."""


class Recycler:
    """It is for one thread at a time."""

    def __init__(self) -> None:
        self._latest: dict[Hashable, list[Array]] = {}

    def take(self, purpose: Hashable, nbytes: int) -> Array:
        """Aligned bytes that no living array shares. Two pieces take turns, as a loop still holds its last result."""
        if nbytes < SMALLEST:
            return np.empty(nbytes, np.uint8)
        pieces = self._latest.setdefault(purpose, [])
        for position in range(len(pieces)):
            # Every view refers to the piece itself. With none left, only the list and this argument do.
            if (
                sys.getrefcount(pieces[position]) == 2
                and nbytes <= len(pieces[position]) - CACHE_LINE <= MOST_SLACK * nbytes
            ):
                piece = pieces[position]
                break
        else:
            piece = np.empty(ROOM_TO_GROW * nbytes, np.uint8)
            pieces[:] = [piece, *sorted(pieces, key=len)[-1:]]
        start = -piece.ctypes.data % CACHE_LINE
        return piece[start : start + nbytes]

    def copy(self, purpose: Hashable, array: Array) -> Array:
        result: Array = np.ndarray(array.shape, array.dtype, self.take(purpose, array.nbytes))
        result[...] = array
        return result
