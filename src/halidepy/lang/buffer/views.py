"""A Buffer's dimensions, and other views of the same memory.

Each method that changes the Buffer has a twin that returns a new one: `crop` and `cropped`, `slice` and `sliced`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from halidepy.errors import HalideError, HalideIndexError, HalideValueError, counted
from halidepy.lang.buffer import arrays
from halidepy.lang.buffer.memory import PlacedArray
from halidepy.lang.buffer.shaped import Shaped, require_dimension
from halidepy.lang.keywords import also_takes


class BufferDimension:
    """What `Buffer.dim` returns."""

    def __init__(self, min: int, extent: int, stride: int) -> None:
        self._min, self._extent, self._stride = min, extent, stride

    def min(self) -> int:
        """The first coordinate."""
        return self._min

    def extent(self) -> int:
        """How many coordinates there are."""
        return self._extent

    def max(self) -> int:
        """The last coordinate, `min + extent - 1`."""
        return self._min + self._extent - 1

    def stride(self) -> int:
        """How many elements apart in memory two neighbours in this dimension are."""
        return self._stride


class Viewable(PlacedArray, Shaped[int]):
    def dim(self, dimension: int) -> BufferDimension:
        """The min, extent and stride of one dimension. They are numbered from 0, which is x."""
        array, mins = self._image
        require_dimension(self.name(), array.ndim, dimension)
        return BufferDimension(mins[dimension], array.shape[dimension], array.strides[dimension] // array.itemsize)

    def _extent(self, dimension: int) -> int:
        return self._image.array.shape[dimension] if dimension < self.dimensions() else 1

    def _wrong_count(self, values: Sequence[object]) -> HalideError:
        return HalideValueError(
            f"{self.name()} has {counted(self.dimensions(), 'dimension')}, but was given values for {len(values)}.",
            "Give one for each dimension.",
        )

    def set_min(self, mins: Sequence[int]) -> None:
        """Make the first few dimensions start at these coordinates. The elements stay where they are in memory."""
        (array, old), mins = self._image, arrays.as_integers("A Buffer's mins", mins)
        if len(mins) > array.ndim:
            raise self._wrong_count(mins)
        self._place(array, [*mins, *old[len(mins) :]])

    @also_takes(delta="dimension")
    def translate(self, dimension: int | Sequence[int], dx: int | None = None) -> None:
        """Add `dx` to the coordinates of one dimension or, given a list of distances, to those of the first few."""
        if dx is None:
            for each, distance in enumerate(arrays.as_integers("The distances", dimension)):
                self.translate(each, distance)
            return
        (axis,) = arrays.as_integers("The dimension", [dimension])
        self.set_min([*self._image.mins[:axis], self.dim(axis).min() + dx])

    @also_takes(rect="dimension")
    def crop(
        self, dimension: int | Sequence[tuple[int, int]], min: int | None = None, extent: int | None = None
    ) -> None:
        """Keep a range of one dimension, or of each of the first few by a list of (min, extent).

        The elements that are kept keep their coordinates, and nothing is copied.
        """
        if isinstance(dimension, Sequence):
            for each, span in enumerate(dimension):
                self.crop(each, *arrays.as_integers("Each range of a crop", span))
            return
        low, size = arrays.as_integers("A crop's min and extent", [min, extent])
        array, mins = self._image
        span_now = self.dim(dimension)
        start = low - span_now.min()
        if not 0 <= start <= start + size <= span_now.extent():
            raise HalideIndexError(
                f"{size} elements from {low} do not lie within dimension {dimension} of {self.name()},"
                f" which runs from {span_now.min()} to {span_now.max()}.",
                "Crop to a range that the Buffer has.",
            )
        kept = array[(slice(None),) * dimension + (slice(start, start + size),)]
        self._place(kept, [*mins[:dimension], low, *mins[dimension + 1 :]])

    def slice(self, dimension: int, pos: int | None = None) -> None:
        """Drop a dimension, keeping the elements at `pos` in it (by default, its min)."""
        array, mins = self.cropped(dimension, self.dim(dimension).min() if pos is None else pos, 1)._image
        self._place(array.squeeze(dimension), mins[:dimension] + mins[dimension + 1 :])

    def embed(self, dimension: int, pos: int = 0) -> None:
        """Insert a dimension whose only coordinate is `pos`."""
        array, mins = self._image
        require_dimension(self.name(), array.ndim + 1, dimension)
        self._place(np.expand_dims(array, dimension), [*mins[:dimension], pos, *mins[dimension:]])

    def add_dimension(self) -> None:
        """Add a last dimension, whose only coordinate is 0."""
        self.embed(self.dimensions())

    @also_takes(order="d1")
    def transpose(self, d1: int | Sequence[int], d2: int | None = None) -> None:
        """Swap two dimensions, or move each to the place that a list gives for it."""
        array, mins = self._image
        if d2 is None:
            places = arrays.as_integers("The order of dimensions", d1)
            arrays.require_permutation(places, array.ndim)
            order = [places.index(place) for place in range(array.ndim)]
        else:
            a, b = arrays.as_integers("The dimensions to swap", [d1, d2])
            for dimension in (a, b):
                require_dimension(self.name(), array.ndim, dimension)
            order = [{a: b, b: a}.get(dimension, dimension) for dimension in range(array.ndim)]
        self._place(array.transpose(order), [mins[dimension] for dimension in order])

    def _changed(self, change: Callable[..., None], *args: object) -> Self:
        result = self._of(self._image)
        change(result, *args)
        return result

    @also_takes(delta="dimension")
    def translated(self, dimension: int | Sequence[int], dx: int | None = None) -> Self:
        """As `translate`, but it returns a new Buffer over the same memory and leaves this one alone."""
        return self._changed(Viewable.translate, dimension, dx)

    @also_takes(rect="dimension")
    def cropped(
        self, dimension: int | Sequence[tuple[int, int]], min: int | None = None, extent: int | None = None
    ) -> Self:
        """As `crop`, but it returns a new Buffer over the same memory and leaves this one alone."""
        return self._changed(Viewable.crop, dimension, min, extent)

    def sliced(self, dimension: int, pos: int | None = None) -> Self:
        """As `slice`, but it returns a new Buffer over the same memory and leaves this one alone."""
        return self._changed(Viewable.slice, dimension, pos)

    def embedded(self, dimension: int, pos: int = 0) -> Self:
        """As `embed`, but it returns a new Buffer over the same memory and leaves this one alone."""
        return self._changed(Viewable.embed, dimension, pos)

    @also_takes(order="d1")
    def transposed(self, d1: int | Sequence[int], d2: int | None = None) -> Self:
        """As `transpose`, but it returns a new Buffer over the same memory and leaves this one alone."""
        return self._changed(Viewable.transpose, d1, d2)

    def reverse_axes(self) -> Self:
        """A new Buffer over the same memory, with its dimensions in the opposite order."""
        return self.transposed(range(self.dimensions())[::-1])
