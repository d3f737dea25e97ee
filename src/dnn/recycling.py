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
SMALLEST_PAGE = 4096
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
    """So many bytes from the array's first, if they can be read. Those past its end may hold anything.

    A Recycler's memory goes on a long way. Any other can be read to the end of its last page, since that is the unit
    in which a system protects memory.
    """
    if not (array.flags.c_contiguous and array.flags.aligned):
        return None
    memory, address = array.base, array.ctypes.data
    if isinstance(memory, np.ndarray) and memory.dtype == np.uint8 and memory.strides == (1,):
        start = address - memory.ctypes.data
        if start + nbytes <= len(memory):
            return memory[start : start + nbytes]
    if array.nbytes < SMALLEST or nbytes > array.nbytes + -(address + array.nbytes) % SMALLEST_PAGE:
        return None
    return np.lib.stride_tricks.as_strided(array.reshape(-1).view(np.uint8), (nbytes,), (1,))
