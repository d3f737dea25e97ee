"""The memory plan: every tensor of a trace gets a place in one arena, shared with those never alive beside it."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnn.layers.tensor import Shape
from dnn.schedules.machine import CACHE_LINE


@dataclass(eq=False)
class Storage:
    """A run of bytes. One that lies `within` another is a part of a concatenation, written in place."""

    nbytes: int
    within: Slot | None = None


@dataclass(frozen=True)
class Slot:
    """An array that has no address yet. A reshape is another Slot on the same Storage."""

    storage: Storage
    shape: Shape
    dtype: np.dtype[Any]
    offset: int = 0

    @classmethod
    def new(cls, shape: Shape, dtype: np.dtype[Any]) -> Slot:
        return cls(Storage(math.prod(shape) * dtype.itemsize), shape, dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def reshape(self, shape: Shape) -> Slot:
        """The first elements, under another shape."""
        return replace(self, shape=shape)

    def move_into(self, place: Slot) -> bool:
        """Have this array be produced at `place`, unless it is already part of something else."""
        movable = self.storage.within is None and self.nbytes == self.storage.nbytes
        if movable:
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

    def offset(self, slot: Slot) -> int:
        storage, offset = slot.locate()
        return self.starts[storage] + offset


def plan_memory(moments: Sequence[Iterable[Slot]]) -> Arena:
    """Given what is read or written at each moment, place the largest first, each in the lowest gap that fits."""
    lives: dict[Storage, tuple[int, int]] = {}
    for moment, slots in enumerate(moments):
        for slot in slots:
            storage, _ = slot.locate()
            lives[storage] = lives.get(storage, (moment, moment))[0], moment

    timetable, starts, end = _Timetable(len(moments)), dict[Storage, int](), 0
    for storage in sorted(lives, key=lambda storage: -storage.nbytes):
        size = storage.nbytes + -storage.nbytes % CACHE_LINE
        starts[storage] = timetable.reserve(size, *lives[storage])
        end = max(end, starts[storage] + size)
    return Arena(end, starts)


class _Timetable:
    """Which bytes are taken when, in a form that costs no more for a long life than for a short one.

    The moments are the leaves of a binary tree, in which node k has the children 2k and 2k + 1. A few nodes cover any
    run of moments, and two runs meet only if a node of one is at or above a node of the other. A set of bytes is kept
    as the sorted edges of its spans.
    """

    def __init__(self, moments: int) -> None:
        self._first_leaf = 1 << moments.bit_length()
        self._throughout: defaultdict[int, list[int]] = defaultdict(list)
        self._at_some_time: defaultdict[int, list[int]] = defaultdict(list)

    def reserve(self, size: int, first: int, last: int) -> int:
        """Take the lowest bytes that are free from the moment `first` to `last`, and return where they start."""
        if not size:
            return 0
        covering, above = self._nodes(first, last)
        taken = [*(self._at_some_time[node] for node in covering), *(self._throughout[node] for node in above)]
        start = 0
        for low, high in sorted(span for edges in taken if edges for span in zip(edges[::2], edges[1::2])):
            if start + size <= low:
                break
            start = max(start, high)
        for node in covering:
            _add_span(self._throughout[node], start, start + size)
        for node in (*covering, *above):
            _add_span(self._at_some_time[node], start, start + size)
        return start

    def _nodes(self, first: int, last: int) -> tuple[list[int], set[int]]:
        """The nodes that cover exactly these moments, and those above them."""
        covering, above = [], set[int]()
        low, high = self._first_leaf + first, self._first_leaf + last + 1
        while low < high:
            covering += [low] * (low % 2) + [high - 1] * (high % 2)
            low, high = (low + 1) // 2, high // 2
        for node in covering:
            while (node := node // 2) and node not in above:
                above.add(node)
        return covering, above


def _add_span(edges: list[int], low: int, high: int) -> None:
    """An edge that falls in or against another span is not needed. Those are the ones at odd positions."""
    left, right = bisect.bisect_left(edges, low), bisect.bisect_right(edges, high)
    edges[left:right] = [low] * (1 - left % 2) + [high] * (1 - right % 2)
