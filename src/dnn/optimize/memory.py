"""The memory plan: tensors that are never alive together share their bytes, in one array that is called the arena.

A tensor is alive from the call that writes it until the last call that reads it. The arena is cut into *shelves*, each
of which holds one tensor at a time:

    call             bytes     shelf 0     shelf 1
    a = f(x)         256       a
    b = g(a)         128       a           b
    c = h(b)         192       c           b            `a` is dead, so `c` takes its shelf
    y = b + c                  c           b            an output has memory of its own

A shelf is as long as the longest tensor on it. So here shelf 1 starts at byte 256, and the arena takes 384 bytes
instead of 576. Which tensor goes on which shelf is decided once, for typical sizes. The lengths, and so the offsets,
are formulas of the input's sizes, which makes the one plan right for all of them.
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
    """Where its contents come from: the input of this name, a table or a constant. None if a kernel writes them."""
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
    """The plan: the arena's length, and where each Storage starts in it."""

    nbytes: int
    starts: dict[Storage, int]


def plan_memory(moments: Sequence[Iterable[Storage]]) -> Arena:
    """Place the Storages, given those that each call uses, in the order of the calls.

    Each goes on the shortest free shelf that is long enough, or else on the longest free one, or else on a new one.
    """
    lifetimes: dict[Storage, tuple[int, int]] = {}
    for moment, storages in enumerate(moments):
        for storage in storages:
            lifetimes[storage] = lifetimes.get(storage, (moment, moment))[0], moment

    shelves: list[list[Storage]] = []
    free: list[tuple[int, int]] = []  # Each one's typical length, and its number, in order.
    freed_after: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    now = 0
    for storage, (first, last) in lifetimes.items():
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
    """The sum as a single addition. As a polynomial, each offset would list every shelf before it again."""
    total: int = derived(operator.add, a, b, bounds=(0, 2**62))
    return total
