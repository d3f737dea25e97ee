"""The loop interpreter's memory: it knows which elements were never written, and who touched the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from halidepy.errors import CompilerBug
from halidepy.interpreters.arithmetic import Array
from halidepy.ir.function import Image
from halidepy.ir.types import Type


class Lanes(NamedTuple):
    """A value, as an array with one element for each lane."""

    numbers: Array
    garbage: Array
    """Where it was made from memory that nothing had written. That is only a fault if it reaches an output."""


@dataclass
class Storage:
    """A flat array, and the way from coordinates into it."""

    name: str
    elements: Array
    is_garbage: Array
    exists: Array | None = None
    """In a caller's strided buffer, which elements are really part of it."""
    origin: int = 0
    """Where offset 0 is."""
    box: Sequence[range] = ()
    strides: Sequence[int] = ()
    folds: dict[int, int] = field(default_factory=dict)

    @staticmethod
    def allocate(name: str, type_: Type, size: int) -> Storage:
        noise = np.full(size * type_.bytes, 1 if type_.kind == "bool" else 0xA5, np.uint8)
        return Storage(name, noise.view(type_.dtype), np.ones(size, bool))

    @staticmethod
    def realize(name: str, type_: Type, box: Sequence[range], folds: dict[int, int]) -> Storage:
        strides = np.cumprod([1, *(folds.get(dimension, len(side)) for dimension, side in enumerate(box))]).tolist()
        storage = Storage.allocate(name, type_, strides.pop())
        storage.box, storage.strides, storage.folds = box, strides, folds
        return storage

    @staticmethod
    def around(name: str, image: Image) -> Storage:
        """A view of all the memory that the image spans."""
        array, strides = image.array, image.strides
        offsets = sum(np.ix_(*(np.arange(n) * stride for n, stride in zip(array.shape, strides))), np.zeros((), int))
        low, high = (int(offsets.min()), int(offsets.max())) if array.size else (0, -1)
        first = np.flip(array[None], tuple(axis + 1 for axis, stride in enumerate(strides) if stride < 0))
        elements = np.lib.stride_tricks.as_strided(first, [high - low + 1], [array.itemsize])
        exists = np.zeros(len(elements), bool)
        exists[offsets - low] = True
        box = [range(start, start + extent) for start, extent in zip(image.mins, array.shape)]
        return Storage(name, elements, np.zeros(len(elements), bool), exists, -low, box, strides)

    def offset_of(self, site: Sequence[int]) -> Array:
        if not all(coordinate in side for coordinate, side in zip(site, self.box)):
            raise CompilerBug(
                f"{self.name}{tuple(site)} is outside {[(side.start, side.stop - 1) for side in self.box]}"
            )
        steps = (
            x % self.folds[d] if d in self.folds else x - side.start for d, (x, side) in enumerate(zip(site, self.box))
        )
        return np.array([sum(step * stride for step, stride in zip(steps, self.strides))])

    def positions(self, offsets: Array) -> Array:
        positions = offsets + self.origin
        listed = positions.tolist()  # for a few lanes, quicker than NumPy
        is_inside = not listed or (min(listed) >= 0 and max(listed) < len(self.elements))
        if not is_inside or (self.exists is not None and not self.exists[positions].all()):
            raise CompilerBug(f"{self.name}{offsets.tolist()} is out of bounds")
        return positions


class RaceDetector:
    """Watches one parallel loop. Iterations may write the same value to one place, as shifted tails do."""

    def __init__(
        self, loop: str, shared: Sequence[Storage], complaint: str = "iterations {} and {} of {} race on {}"
    ) -> None:
        self.loop, self.iteration, self.complaint = loop, 0, complaint
        self.readers: dict[int, dict[int, set[int]]] = {id(storage): {} for storage in shared}
        self.writers: dict[int, dict[int, set[int]]] = {id(storage): {} for storage in shared}
        self._shared = shared  # so that no later storage takes one of these ids

    def read(self, storage: Storage, positions: Array) -> None:
        if id(storage) in self.readers:
            for position in positions.tolist():
                self._check(storage, position, self.writers)
                self.readers[id(storage)].setdefault(position, set()).add(self.iteration)

    def write(self, storage: Storage, positions: Array, numbers: Array) -> None:
        if id(storage) in self.writers:
            for position, number in zip(positions.tolist(), numbers):
                self._check(storage, position, self.readers)
                if storage.elements[position].tobytes() != number.tobytes():
                    self._check(storage, position, self.writers)
                self.writers[id(storage)].setdefault(position, set()).add(self.iteration)

    def forget(self, storage: Storage) -> None:
        """All accesses so far come before all later ones."""
        self.readers[id(storage)].clear()
        self.writers[id(storage)].clear()

    def _check(self, storage: Storage, position: int, earlier: dict[int, dict[int, set[int]]]) -> None:
        if others := earlier[id(storage)].get(position, set()) - {self.iteration}:
            raise CompilerBug(self.complaint.format(min(others), self.iteration, self.loop, storage.name))
