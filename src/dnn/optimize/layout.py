"""Layouts: a float image is kept plain, in channel blocks, or both, and converted when a reader first needs the other.

An NCHW image in blocks is an array of shape (blocks, N, H, W, lanes). A pixel's block of channels is then one vector
whatever the width, the stride or the padding. With the blocks outermost, each part of a concatenation of channels is
one run of memory at any batch size. Lanes past the last channel hold anything at all, and no result depends on them.
A signal and a volume are stored likewise, with one axis fewer or more.

Convolutions write blocks, and pooling, concatenation and elementwise steps keep them. So a typical network converts
nothing until its classifier or its detection heads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from dnn.graph import Array
from dnn.layers import TensorType
from dnn.layers.tensor import Shape, table_of
from dnn.optimize.fusion import Operand
from dnn.optimize.memory import Slot, aligned_empty
from dnn.sizes import ceil_div, is_fixed, key_of, same, same_shape
from dnn.trace import Constants, Trace

Stored: TypeAlias = Slot | Array
"""Where a kernel finds a tensor: at a place that is settled when the network runs, or in a constant array."""


def can_be_blocked(tensor: TensorType) -> bool:
    return len(tensor.shape) in (3, 4, 5) and tensor.dtype == np.float32 and not tensor.is_empty


def blocked_shape(shape: Sequence[int], lanes: int) -> Shape:
    batch, channels, *plane = shape
    return ceil_div(channels, lanes), batch, *plane, lanes


def in_blocks(array: Array, lanes: int) -> Array:
    """Cut the first axis into blocks, filling the last with zeros, and make the lanes a new last axis."""
    whole, rest = divmod(len(array), lanes)
    result = aligned_empty((whole + bool(rest), *array.shape[1:], lanes), array.dtype)
    blocks = np.moveaxis(result, -1, 1)
    blocks[:whole] = array[: whole * lanes].reshape(whole, lanes, *array.shape[1:])
    if rest:
        blocks[whole, :rest], blocks[whole, rest:] = array[whole * lanes :], 0
    return result


def out_of_blocks(packed: Array, count: int) -> Array:
    """The inverse of `in_blocks`, for a first axis of this size."""
    return np.moveaxis(packed, -1, 1).reshape(-1, *packed.shape[1:-1])[:count]


class Layouts:
    """Where each tensor is. `convert(source, target)` must add a kernel that copies one layout to the other."""

    def __init__(self, trace: Trace, constants: Constants, lanes: int, convert: Callable[[Slot, Slot], None]) -> None:
        self.types, self._constants, self._lanes, self._convert = trace.types, constants, lanes, convert
        self._plain = {name: Slot.new(each.shape, each.dtype, name) for name, each in trace.inputs.items()}
        for name, contents in trace.formulas.items():
            table = table_of(contents, trace.types[name].dtype)
            self._plain.setdefault(name, Slot.new(table.shape, table.dtype, table))
        self._blocked: dict[tuple[str, Hashable], Slot] = {}

    def create(self, name: str, blocked: bool = False) -> Slot:
        """The place for a tensor that is about to be written."""
        shape, dtype = self.types[name].shape, self.types[name].dtype
        if blocked:
            return self._blocked.setdefault(self._own(name), Slot.new(blocked_shape(shape, self._lanes), dtype))
        return self._plain.setdefault(name, Slot.new(shape, dtype))

    def bind(self, name: str, stored: Slot) -> None:
        """Say where an input is, for the body of a loop."""
        self._plain[name] = stored

    def view(self, name: str, source: str) -> None:
        """Make `name` the same elements as `source`, under its own shape."""
        shape = self.types[name].shape
        if same_shape(shape, self.types[source].shape) and self.is_blocked(source):
            self._blocked[self._own(name)] = self._blocked[self._own(source)]
        elif source in self._constants and is_fixed(*shape):
            self._constants[name] = self._constants[source].reshape(shape)
        else:
            self._plain[name] = reshaped(self.plain(source), shape)  # type: ignore[assignment]

    def is_blocked(self, name: str) -> bool:
        return name in self.types and self._own(name) in self._blocked

    def plain(self, name: str) -> Stored:
        if name in self._constants:
            return self._constants.weights[name].packed("plain", lambda array: np.asarray(array, order="C"))
        if name not in self._plain:
            self._convert(self._blocked[self._own(name)], self.create(name))
        return self._plain[name]

    def blocked(self, name: str, shape: Shape | None = None) -> Stored:
        """The tensor in blocks, as an image of its own shape or of the one given."""
        shape = shape or self.types[name].shape
        if name in self._constants:
            return in_blocks(self._constants[name].reshape(shape).swapaxes(0, 1), self._lanes)
        if (key := (name, key_of(shape))) not in self._blocked:
            source = self.plain(name)
            assert isinstance(source, Slot)
            self._blocked[key] = Slot.new(blocked_shape(shape, self._lanes), source.dtype)
            self._convert(source.reshape(shape), self._blocked[key])
        return self._blocked[key]

    def operand(self, operand: Operand, result: Shape, blocked: bool) -> Stored:
        """The operand as an array that broadcasts against a result of this shape and layout."""
        if not blocked:
            return self.plain(operand.name).reshape(operand.shape)
        batch, channels, *plane = operand.shape
        if same(channels, 1) and not (same(result[1], 1) and self.is_blocked(operand.name)):
            return self.plain(operand.name).reshape((1, batch, *plane, 1))
        return self.blocked(operand.name, operand.shape)

    def _own(self, name: str) -> tuple[str, Hashable]:
        return name, key_of(self.types[name].shape)


def reshaped(stored: Stored, shape: Shape) -> Stored:
    """NumPy cannot give a constant a shape that has Sizes in it."""
    if isinstance(stored, Slot) or is_fixed(*shape):
        return stored.reshape(shape)
    return Slot.new(shape, stored.dtype, stored)


def merge_axes(shape: Shape, result: Shape, counts: Sequence[int]) -> Shape | None:
    """A shape that broadcasts against `result`, after runs of `counts` axes have each been made one axis.

    None if it spans only some axes of a run. A run of no axes adds an axis of size 1.
    """
    merged, start = [], 0
    for count in counts:
        own, whole = shape[start : start + count], result[start : start + count]
        if len({same(size, 1) for size, full in zip(own, whole) if not same(full, 1)}) > 1:
            return None
        merged.append(math.prod(own))
        start += count
    return tuple(merged)


def longest_runs(result: Shape, operands: Sequence[Shape]) -> list[int]:
    """The `counts` for `merge_axes` that leave the fewest axes, and so the longest loops."""
    counts: list[int] = []
    for end in range(1, len(result) + 1):
        longer = [*counts[:-1], counts[-1] + 1] if counts else [1]
        fits = all(merge_axes(shape[:end], result[:end], longer) for shape in operands)
        counts = longer if fits else [*counts, 1]
    return counts
