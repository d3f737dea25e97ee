"""Views: a tensor as another array read in some order, so that transposing or slicing it moves nothing.

As in NumPy, a view has a start and strides. But an axis may be made of several nested *dims*, each with an extent and a
stride, so most reshapes of a view are views too, and so is an image in channel blocks:

    x, dense (6, 4)              axes [(6, 4)], [(4, 1)]
    x.T                          axes [(4, 1)], [(6, 4)]
    x.T.reshape(24)              axes [(4, 1), (6, 4)]
    x.T.reshape(2, 12)[1:]       axes [], [(2, 1), (6, 4)], from element 2

However many layers rearrange a tensor, it is copied at most once: when a kernel needs it dense.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from dnn.graph import Array
from dnn.layers.indexing import replaced
from dnn.layers.movement import Range
from dnn.layers.tensor import Shape
from dnn.optimize.memory import Slot
from dnn.sizes import ceil_div, is_fixed, is_open, same, same_shape, typical

Stored: TypeAlias = Slot | Array
"""Where a kernel finds a tensor: at an address that is chosen when the network runs, or in a constant array."""


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Dim(NamedTuple):
    extent: int
    stride: int


Dims: TypeAlias = tuple[Dim, ...]
"""Outermost first."""


class View(NamedTuple):
    """A tensor that is read from `stored`, with a list of dims for each axis. Its start and strides count elements."""

    stored: Stored
    shape: Shape
    axes: tuple[Dims, ...]
    start: int = 0
    ragged: int | None = None
    """The axis of channels in blocks, if the last block may not be full. Its dims then cover more than it has."""

    @classmethod
    def of(cls, stored: Stored) -> View:
        dims = map(Dim, stored.shape, dense_strides(stored.shape))
        return cls(stored, stored.shape, tuple(_joined([dim]) for dim in dims))

    @classmethod
    def of_blocks(cls, stored: Stored, channels: int) -> View:
        """The image that is in this array of shape (blocks, N, H, W, lanes), with its axes in their plain order."""
        blocks, batch, *plane, lanes = cls.of(stored).axes
        shape, ragged = (
            (stored.shape[1], channels, *stored.shape[2:-1]),
            None if same(channels % lanes[0].extent, 0) else 1,
        )
        return cls(stored, shape, (batch, (*blocks, *lanes), *plane), 0, ragged)

    def in_blocks(self, lanes: int) -> View | None:
        """The inverse of `of_blocks`, if each block of channels is a vector in memory."""
        (batch, channels, *plane), blocks = self.axes, ceil_div(self.shape[1], lanes)
        is_whole = same(self.shape[1] % lanes, 0) if self.ragged is None else self.ragged == 1
        if not (is_whole and channels and same(channels[-1].stride, 1)):
            return None
        if self.ragged and channels[-1].extent != lanes:
            return None
        if (split := _regrouped(channels, (blocks, lanes))) is None or len(split[1]) != 1:
            return None
        shape = blocks, self.shape[0], *self.shape[2:], lanes
        return View(self.stored, shape, (split[0], batch, *plane, split[1]), self.start)

    @property
    def first(self) -> Stored:
        """The array from the view's first element onwards."""
        if same(self.start, 0):
            return self.stored
        return replace(slot := as_slot(self.stored), offset=slot.offset + self.start * slot.dtype.itemsize)

    def as_dense(self) -> Stored | None:
        """The same elements as an array, if they lie end to end in order."""
        dims = _joined(itertools.chain(*self.axes))
        is_dense = self.ragged is None and len(dims) < 2 and all(same(dim.stride, 1) for dim in dims)
        return as_slot(self.first).reshape(self.shape) if is_dense else None

    def has_long_rows(self, lanes: int) -> bool:
        """Whether its innermost dim is at least a vector, and is dense or repeats one element."""
        extent, stride = (_joined(itertools.chain(*self.axes)) or [Dim(lanes, 1)])[-1]
        return (same(stride, 1) or same(stride, 0)) and (is_open(extent) or typical(extent) >= lanes)

    def transposed(self, order: Sequence[int]) -> View:
        shape, axes = tuple(self.shape[n] for n in order), tuple(self.axes[n] for n in order)
        return View(self.stored, shape, axes, self.start, None if self.ragged is None else order.index(self.ragged))

    def repeated(self, axis: int, count: int, is_whole: bool) -> View | None:
        """With each element repeated along an axis, or with the whole axis repeated."""
        if same(count, 1):
            return self
        dims, again = self.axes[axis], Dim(count, 0)
        if axis == self.ragged:
            return self._with_axis(axis, count, (again,)) if same(self.shape[axis], 1) else None
        return self._with_axis(axis, self.shape[axis] * count, (again, *dims) if is_whole else (*dims, again))

    def broadcast(self, shape: Shape) -> View:
        added = len(shape) - len(self.shape)
        own = zip((1,) * added + self.shape, ((),) * added + self.axes, shape, strict=True)
        axes = (_joined([Dim(full, 0)]) if same(size, 1) else dims for size, dims, full in own)
        is_ragged = self.ragged is not None and not same(self.shape[self.ragged], 1)
        return View(self.stored, shape, tuple(axes), self.start, (self.ragged or 0) + added if is_ragged else None)

    def reshaped(self, shape: Shape) -> View | None:
        """None if an axis would end in the middle of a dim."""
        front = _count_alike(self.shape, shape)
        back = _count_alike(self.shape[front:][::-1], shape[front:][::-1])
        changed = range(front, len(self.shape) - back)
        if self.ragged in changed:
            return None
        dims = _joined(dim for axis in changed for dim in self.axes[axis])
        if (middle := _regrouped(dims, shape[front : len(shape) - back])) is None:
            return None
        ragged = self.ragged
        if ragged is not None and ragged >= front:
            ragged += len(shape) - len(self.shape)
        return View(self.stored, shape, (*self.axes[:front], *middle, *self.axes[changed.stop :]), self.start, ragged)

    def sliced(self, axis: int, kept: Range) -> View | None:
        """None if it would take only a part of some inner dim more than once."""
        if same_shape(kept, (0, self.shape[axis], 1)):
            return self
        outer, *inner = self.axes[axis] or [Dim(1, 0)]
        size, stride = _extent(inner), outer.stride
        moved = self._replace(start=self.start + kept.start // size * stride)
        if not inner:
            return moved._with_axis(axis, kept.length, [Dim(kept.length, stride * kept.step)])
        if kept.step == 1 and same(kept.start % size, 0):
            is_ragged = not same(kept.length % size, 0)
            are_blocks = len(inner) == 1 and is_fixed(size) and same(inner[0].stride, 1)
            if not is_ragged or (are_blocks and self.ragged in (None, axis)):
                return moved._with_axis(
                    axis, kept.length, [Dim(ceil_div(kept.length, size), stride), *inner], is_ragged
                )
        if is_fixed(*kept, size) and kept.start // size == (kept.start + (kept.length - 1) * kept.step) // size:
            return moved._with_axis(axis, size, inner).sliced(axis, kept._replace(start=kept.start % size))
        return None

    def _with_axis(self, axis: int, size: int, dims: Iterable[Dim], is_ragged: bool = False) -> View:
        dims = tuple(dim for dim in dims if not same(dim.extent, 1)) if is_ragged else _joined(dims)
        axes, others = (*self.axes[:axis], dims, *self.axes[axis + 1 :]), None if self.ragged == axis else self.ragged
        return View(self.stored, replaced(self.shape, axis, size), axes, self.start, axis if is_ragged else others)


def as_slot(stored: Stored) -> Slot:
    """Unlike an array, a Slot may have Sizes in its shape and its offset."""
    return stored if isinstance(stored, Slot) else Slot.new(stored.shape, stored.dtype, stored)


def _extent(dims: Iterable[Dim]) -> int:
    return math.prod(dim.extent for dim in dims)


def _count_alike(a: Shape, b: Shape) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(same, a, b)))


def _joined(dims: Iterable[Dim]) -> Dims:
    """The dims, with two neighbours made one wherever the inner ends just where the outer's next element starts."""
    result: list[Dim] = []
    for extent, stride in dims:
        if result and same(result[-1].stride, extent * stride):
            result[-1] = Dim(result[-1].extent * extent, stride)
        elif not same(extent, 1):
            result.append(Dim(extent, stride))
    return tuple(dim for dim in result if not same(dim.extent, 1))  # A product may be known when its factors are not.


def _divides(divisor: int, number: int) -> bool:
    return same(number // divisor * divisor, number)


def _regrouped(dims: Dims, shape: Shape) -> tuple[Dims, ...] | None:
    """The dims dealt out among axes that have as many elements in all, from the innermost outwards."""
    left, axes = list(dims), list[Dims]()
    for axis, size in reversed(list(enumerate(shape))):
        taken: list[Dim] = []
        if len(left) > 1 and all(same(each, 1) for each in shape[:axis]):
            taken, left, size = left, [], 1
        while not same(size, 1):
            extent, stride = left.pop() if left else (1, 0)
            if not left or _divides(size, extent):  # The outermost dim must be just long enough for all that remains.
                left += [] if left and same(extent, size) else [Dim(extent // size, stride * size)]
                extent = size
            elif not _divides(extent, size):
                return None
            taken, size = [Dim(extent, stride), *taken], 1 if extent is size else size // extent
        axes.insert(0, tuple(taken))
    return tuple(axes)


class Loop(NamedTuple):
    """A loop over several views at once, with its stride in each."""

    extent: int
    strides: Shape


def loops_over(views: Sequence[View]) -> list[Loop] | None:
    """The fewest loops that walk several views of one shape together, in the last view's order in memory.

    None if their dims do not nest in each other. No axis may be ragged.
    """
    loops: list[Loop] = []
    for axes in zip(*(view.axes for view in views), strict=True):
        if (own := _loops_along(axes)) is None:
            return None
        loops += own
    joined: list[Loop] = []
    for loop in sorted(loops, key=lambda loop: -typical(loop.strides[-1])):
        if joined and same_shape(joined[-1].strides, [loop.extent * stride for stride in loop.strides]):
            loop = Loop(joined.pop().extent * loop.extent, loop.strides)
        joined.append(loop)
    return joined


def _loops_along(axes: Sequence[Dims]) -> list[Loop] | None:
    """The loops along one axis. The view with the most dims decides them, and the others must split to match."""
    extents = tuple(dim.extent for dim in max(axes, key=len))
    split = [_regrouped(dims, extents) or () for dims in axes]
    if not all(len(each) == len(extents) and all(len(dims) == 1 for dims in each) for each in split):
        return None
    return [Loop(extent, tuple(each[position][0].stride for each in split)) for position, extent in enumerate(extents)]


def in_exact_parts(source: View, target: View) -> list[tuple[View, View]] | None:
    """A copy as one or two copies with no ragged axis: the whole blocks, and then the channels that are left over."""
    ragged = [view for view in (source, target) if view.ragged is not None]
    if not ragged:
        return [(source, target)]
    axis = ragged[0].ragged
    assert axis is not None
    lanes, size = ragged[0].axes[axis][-1].extent, source.shape[axis]
    parts: list[list[View]] = [[], []]
    for view in source, target:
        dims = view.axes[axis]
        if view.ragged is None and len(dims) < 2:
            inner = dims[0].stride if dims else 0
            outer = lanes * inner
        elif view.ragged == axis and len(dims) <= 2 and same(dims[-1].extent, lanes):
            outer, inner = dims[0].stride, dims[-1].stride
        else:
            return None
        whole, rest = size // lanes, size % lanes
        parts[0].append(view._with_axis(axis, whole * lanes, [Dim(whole, outer), Dim(lanes, inner)]))
        parts[1].append(view._replace(start=view.start + whole * outer)._with_axis(axis, rest, [Dim(rest, inner)]))
    return [(start, end) for start, end in parts if not same(start.shape[axis], 0)]
