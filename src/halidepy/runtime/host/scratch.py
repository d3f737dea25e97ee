"""Scratch memory: the storage of intermediate Funcs, kept from one call to the next.

Fresh pages cost more than the arithmetic of many a stage. So the compiler numbers the allocations that can be live
at once, each worker has a slot for each number, and a slot only ever grows.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

MOST_BYTES_KEPT = 1 << 30
_ALIGNMENT = 64
_PAGE = 4096


class Scratch:
    def __init__(self, workers: int, slots: int) -> None:
        self.table = np.zeros((workers, slots, 2), np.int64)
        """The address and the capacity of each worker's slots, which compiled code reads."""
        self._blocks: dict[tuple[int, int], NDArray[np.uint8]] = {}
        self.is_too_large = False

    def grow(self, worker: int, slot: int, size: int) -> None:
        """If there is no such memory the slot is left empty, and the pipeline reports it."""
        self.table[worker, slot] = 0
        self._blocks.pop((worker, slot), None)
        capacity = size + min(size // 8, 1 << 20)  # or tiles of slightly different sizes would each ask again
        try:
            block = self._blocks[worker, slot] = np.empty(capacity + _PAGE, np.uint8)
        except MemoryError:
            return
        # Buffers that start at the same place in a page compete for cache sets, so each slot has its own.
        start = (slot * 5 * _ALIGNMENT - block.ctypes.data) % _PAGE
        self.table[worker, slot] = block.ctypes.data + start, capacity
        self.is_too_large = self.table[..., 1].sum() > MOST_BYTES_KEPT
