"""Memory for arrays that are made at every call, and are often dropped before the next: inputs and results.

The system clears each fresh page when it is first touched, which can take as long as a small network does.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from dnn.graph import Array

CACHE_LINE = 64
SMALLEST = 1 << 16
"""The allocator itself recycles fewer bytes than this."""
ROOM_TO_GROW = 4
"""Pages that are never touched cost nothing."""
MOST_SLACK = 16
"""An array that is kept pins all the memory that it lies in, so that may be only so many times its size."""


@dataclass
class _Piece:
    memory: Array
    touched: int

    @property
    def is_free(self) -> bool:
        """Every view refers to the memory itself. With none left, only this piece and the call's argument do."""
        return sys.getrefcount(self.memory) == 2


class Recycler:
    """It is for one thread at a time."""

    def __init__(self) -> None:
        self._pieces: dict[Hashable, list[_Piece]] = {}

    def take(self, purpose: Hashable, nbytes: int) -> Array:
        """Aligned bytes that no living array shares. Two pieces may take turns, as a loop holds its last result."""
        pieces = self._pieces.setdefault(purpose, [])
        piece = next((each for each in pieces if each.is_free and nbytes + CACHE_LINE <= len(each.memory)), None)
        if nbytes < SMALLEST or (piece and piece.touched > MOST_SLACK * nbytes):
            return np.empty(nbytes, np.uint8)
        if piece is None:
            piece = _Piece(np.empty(ROOM_TO_GROW * nbytes, np.uint8), 0)
            pieces[:] = [piece, *[each for each in pieces if not each.is_free][:1]]
        piece.touched, start = max(piece.touched, nbytes), -piece.memory.ctypes.data % CACHE_LINE
        return piece.memory[start : start + nbytes]

    def copy(self, purpose: Hashable, array: Array) -> Array:
        result: Array = np.ndarray(array.shape, array.dtype, self.take(purpose, array.nbytes))
        result[...] = array
        return result


def continued(array: Array, nbytes: int) -> Array | None:
    """So many bytes from the array's first, if it lies in some memory that goes on so far, as a Recycler's does."""
    memory = array.base
    if not (isinstance(memory, np.ndarray) and memory.dtype == np.uint8 and memory.strides == (1,)):
        return None
    start = array.ctypes.data - memory.ctypes.data
    fits = array.flags.c_contiguous and array.flags.aligned and start + nbytes <= len(memory)
    return memory[start : start + nbytes] if fits else None
