"""The memory plan: tensors that are never alive together share a shelf, and the shelves lie end to end in one arena.

Which tensor goes on which shelf is settled once, for typical sizes. A shelf is as long as the longest thing on it, so
every offset is a formula of the input's sizes, and the one plan is right for all of them.
"""

from __future__ import annotations

import bisect
import functools
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dnn.graph import Array, Shaped
from dnn.layers.tensor import Shape
from dnn.recycling import CACHE_LINE
from dnn.sizes import Table, ceil_div, derived, maximum, same, typical


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """NumPy aligns to 16 bytes, and a vector that straddles two cache lines takes two loads."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(nbytes + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


@dataclass(eq=False)
class Storage:
    """A run of bytes. One that lies `within` another is a part of a concatenation, written in place."""

    nbytes: int
    source: str | Table | Array | None = None
    """What holds it, unless a kernel writes it: the input of this name, a table or a constant."""
    within: Slot | None = None


@dataclass(frozen=True, eq=False)
class Slot(Shaped):
    """An array that has no address yet. A reshape is another Slot on the same Storage."""

    storage: Storage
    shape: Shape
    dtype: np.dtype[Any]
    offset: int = 0

    @classmethod
    def new(cls, shape: Shape, dtype: np.dtype[Any], source: str | Table | Array | None = None) -> Slot:
        return cls(Storage(math.prod(shape) * dtype.itemsize, source), shape, dtype)

    @property
    def is_movable(self) -> bool:
        """Whether a kernel writes it, and it is neither a part of something else nor only the start of its Storage."""
        storage = self.storage
        return storage.within is None and storage.source is None and same(self.nbytes, storage.nbytes)

    def reshape(self, shape: Shape) -> Slot:
        """The first elements, under another shape."""
        return replace(self, shape=shape)

    def move_into(self, place: Slot) -> bool:
        """Have this array be produced at `place`, unless it is already part of something else."""
        if movable := self.is_movable:
            self.storage.within = place
        return movable

    def locate(self) -> tuple[Storage, int]:
        """The outermost Storage, and the offset in it."""
        parts, whole = [], self.storage
        while whole.within:
            parts.append((whole, whole.within))
            whole = whole.within.storage
        # Each part is pointed straight at the whole, so that concatenations of concatenations are climbed only once.
        offset = 0
        for part, place in reversed(parts):
            offset += place.offset
            part.within = Slot(whole, place.shape, place.dtype, offset)
        return whole, offset + self.offset


@dataclass(frozen=True)
class Arena:
    nbytes: int
    starts: dict[Storage, int]


def plan_memory(moments: Sequence[Iterable[Storage]]) -> Arena:
    """Given what is in use at each moment, put each on the free shelf that it fits best, or else on the longest."""
    lives: dict[Storage, tuple[int, int]] = {}
    for moment, storages in enumerate(moments):
        for storage in storages:
            lives[storage] = lives.get(storage, (moment, moment))[0], moment

    shelves: list[list[Storage]] = []
    free: list[tuple[int, int]] = []  # Each one's typical length, and its number, in order.
    freed_after: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    now = 0
    for storage, (first, last) in lives.items():
        for moment in range(now, first):
            for shelf in freed_after.pop(moment, ()):
                bisect.insort(free, shelf)
        now, needed = first, typical(storage.nbytes)
        if not free:
            free.append((0, len(shelves)))
            shelves.append([])
        length, number = free.pop(min(bisect.bisect_left(free, (needed, 0)), len(free) - 1))
        shelves[number].append(storage)
        freed_after[last].append((max(length, needed), number))

    starts, end = dict[Storage, int](), 0
    for storages in shelves:
        starts |= dict.fromkeys(storages, end)
        longest = functools.reduce(maximum, dict.fromkeys(storage.nbytes for storage in storages))
        end = _summed(end, ceil_div(longest, CACHE_LINE) * CACHE_LINE)
    return Arena(end, starts)


def _summed(a: int, b: int) -> int:
    """As one addition. `a + b` would list every shelf so far again, in each offset's formula."""
    total: int = derived(operator.add, a, b, bounds=(0, 2**62))
    return total
