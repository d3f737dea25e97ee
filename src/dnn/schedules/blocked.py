"""Images whose channels are stored in blocks of one vector, and the windows that slide over them.

An NCHW image becomes an array of shape (N, blocks, H, W, lanes), which a Func indexes as `[lane, x, y, block, n]`.
A pixel's block of channels is then one aligned vector whatever the width, the stride or the padding. Lanes past the
last channel hold anything at all, and no result depends on them. A plain image is the case of one lane.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

import halidepy as hl
from dnn.schedules.machine import CACHE_LINE, ceil_div

lane, x, y, block, n = (hl.Var(name) for name in ("lane", "x", "y", "block", "n"))

Value: TypeAlias = hl.Expr | hl.FuncRef


class Finish(Protocol):
    """The elementwise layers fused after a kernel."""

    @property
    def is_costly(self) -> bool:
        """Whether it is too much code to repeat for each value of a register tile, as an exponential is."""

    def __call__(self, head: Value, coordinates: Sequence[hl.Var]) -> hl.Expr:
        """The value to store, given the kernel's at these coordinates of the output, innermost first."""


class Unfinished:
    """No layers, for a kernel whose values go on to another."""

    is_costly = False

    def __call__(self, head: Value, coordinates: Sequence[hl.Var]) -> hl.Expr:
        return hl.f32(head)


class Axis(NamedTuple):
    """How a window slides along the rows or the columns of an image."""

    size: int
    outputs: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    """The padding at the start. That at the end is whatever the last window needs."""

    def span(self, outputs: int) -> int:
        """How many positions this many neighbouring windows cover."""
        return (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.span(self.outputs) - self.before > self.size

    @property
    def is_pointwise(self) -> bool:
        return self == Axis(self.size, self.size)

    def position(self, output: hl.Var, tap: hl.RVar | hl.Expr | int) -> hl.Expr:
        return output * self.stride + tap * self.dilation - self.before


def blocked_shape(shape: Sequence[int], lanes: int) -> tuple[int, ...]:
    batch, channels, height, width = shape
    return batch, ceil_div(channels, lanes), height, width, lanes


def in_blocks(array: NDArray[Any], lanes: int, axis: int) -> NDArray[Any]:
    """Cut an axis into blocks, filling the last with zeros, and make the lanes a new last axis."""
    if missing := -array.shape[axis] % lanes:
        array = np.pad(array, [(0, missing if index == axis else 0) for index in range(array.ndim)])
    split = array.reshape(*array.shape[:axis], -1, lanes, *array.shape[axis + 1 :])
    moved = np.moveaxis(split, axis + 1, -1)
    result = aligned_empty(moved.shape, array.dtype)
    result[...] = moved
    return result


def aligned_empty(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """NumPy aligns to 16 bytes, and a vector that straddles two cache lines takes two loads."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(nbytes + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def padded(image: hl.ImageParam | hl.Func, rows: Axis, columns: Axis, fill: float) -> hl.Func:
    """The image with `fill` all around it."""
    column, row = hl.clamp(x, 0, columns.size - 1), hl.clamp(y, 0, rows.size - 1)
    inside = (x >= 0) & (x < columns.size) & (y >= 0) & (y < rows.size)
    result = hl.Func("padded")
    result[lane, x, y, block, n] = hl.select(inside, image[lane, column, row, block, n], fill)
    return result
