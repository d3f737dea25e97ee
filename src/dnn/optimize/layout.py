"""Layouts: an image is kept plain, in channel blocks, or both, and converted when a reader first needs the other.

A *block* is as many channels as a vector has lanes. An NCHW image in blocks is an array of shape
(blocks, N, H, W, lanes). Here are channels a to f of pixels 0 and 1 as they lie in memory, with 4 lanes:

    plain         a0 a1   b0 b1   c0 c1   d0 d1   e0 e1   f0 f1
    in blocks     a0 b0 c0 d0   a1 b1 c1 d1   e0 f0 .. ..   e1 f1 .. ..

A pixel's block of channels is one vector whatever the width, the stride or the padding. With the blocks outermost, each
part of a concatenation of channels is one run of memory at any batch size. Lanes past the last channel hold anything at
all, and no result depends on them. A signal and a volume are stored likewise, with one axis fewer or more.

Convolutions write blocks, and the layers that treat each channel alone keep them. So a typical network converts nothing
until its classifier or its detection heads. A tensor that only rearranges another is a view of that one, in neither
layout until it is needed.

Blocks may be stored in another type than their tensor has: floats in 16 bits, for a target that asks for that, and
bytes in 16 bits where the processor multiplies only those. A plain tensor always has its own type.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from dnn.graph import Array
from dnn.layers import TensorType
from dnn.layers.tensor import Shape, table_of
from dnn.optimize.fusion import Operand
from dnn.optimize.memory import Slot, aligned_empty
from dnn.optimize.views import Loop, Stored, View, as_slot, in_exact_parts, loops_over
from dnn.sizes import ceil_div, is_fixed, key_of, same
from dnn.trace import Constants, Trace

BYTES = np.dtype(np.uint8), np.dtype(np.int8)
IN_BLOCKS = np.float32, np.float16, np.int32, *BYTES


def can_be_blocked(tensor: TensorType) -> bool:
    return len(tensor.shape) in (3, 4, 5) and tensor.dtype in IN_BLOCKS and not tensor.is_empty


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
        blocks[whole, :rest], blocks[whole, rest:] = array[whole * lanes :], np.zeros((), array.dtype)
    return result


def out_of_blocks(packed: Array, count: int) -> Array:
    """The inverse of `in_blocks`, for a first axis of this size."""
    return np.moveaxis(packed, -1, 1).reshape(-1, *packed.shape[1:-1])[:count]


class Layouts:
    """Where each tensor is stored, and in which layouts. Asking for a layout that it lacks adds a copy to the program.

    `copy(source, target, loops)` must add that kernel. `storage` maps a tensor's type to the type that its blocks are
    stored in, where the two differ.
    """

    def __init__(
        self,
        trace: Trace,
        constants: Constants,
        lanes: int,
        copy: Callable[[Stored, Stored, list[Loop]], None],
        storage: Mapping[np.dtype[Any], np.dtype[Any]],
    ) -> None:
        self._storage = storage
        self.types, self._constants, self._lanes, self._copy = trace.types, constants, lanes, copy
        self._plain: dict[str, Stored] = {
            name: Slot.new(each.shape, each.dtype, name) for name, each in trace.inputs.items()
        }
        for name, contents in trace.formulas.items():
            table = table_of(contents, trace.types[name].dtype)
            self._plain.setdefault(name, Slot.new(table.shape, table.dtype, table))
        self._blocked: dict[tuple[str, Hashable], Stored] = {}
        self._views: dict[str, View] = {}
        self._converted: dict[tuple[str, np.dtype[Any]], Slot] = {}
        self.before_convolutions: set[str] = set()
        """The tensors that some convolution's input is computed from."""
        for step in reversed(trace.steps):
            if step.node.op in ("Conv", "ConvTranspose") or not self.before_convolutions.isdisjoint(step.node.outputs):
                self.before_convolutions.update(step.node.inputs)

    def stored_as(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """The type in which the blocks of such a tensor are stored."""
        return self._storage.get(dtype, dtype)

    def create(self, name: str, blocked: bool = False) -> Slot:
        """The place for a tensor that is about to be written."""
        shape, dtype = self.types[name].shape, self.types[name].dtype
        if blocked:
            slot = Slot.new(blocked_shape(shape, self._lanes), self.stored_as(dtype))
            return as_slot(self._blocked.setdefault(self._own(name), slot))
        return as_slot(self._plain.setdefault(name, Slot.new(shape, dtype)))

    def bind(self, name: str, view: View) -> None:
        """Say where a tensor already is."""
        if (dense := view.as_dense()) is not None and dense.dtype == self.types[name].dtype:
            self._plain[name] = dense
        else:
            self._views[name] = view

    def reshape(self, name: str, source: str) -> None:
        """Make `name` the same elements as `source`, under its own shape."""
        shape = self.types[name].shape
        if source in self._constants and is_fixed(*shape):
            self._constants[name] = self._constants[source].reshape(shape)
        elif source in self._plain and not self.is_blocked(source):
            self._plain[name] = reshaped(self._plain[source], shape)
        else:
            self.bind(name, self.view(source).reshaped(shape) or View.of(reshaped(self.plain(source), shape)))

    def view(self, name: str, blocked: bool = False) -> View:
        """The tensor wherever it is. If it is both plain and in blocks, `blocked` says which is wanted."""
        if name in self._constants:
            return View.of(self.plain(name))
        is_plain, in_blocks = name in self._plain, self._blocked.get(self._own(name))
        if in_blocks is not None and (blocked or not is_plain):
            return View.of_blocks(in_blocks, self.types[name].shape[1])
        return View.of(self.plain(name)) if is_plain else self._views[name]

    def view_in_own_type(self, name: str) -> View:
        """Like `view`, but never of blocks that are stored in another type."""
        view = self.view(name)
        is_own = name in self._constants or view.stored.dtype == self.types[name].dtype
        return view if is_own else View.of(self.plain(name))

    def shape_of(self, name: str) -> Shape:
        return self._constants.weights[name].shape if name in self._constants else self.types[name].shape

    def is_blocked(self, name: str) -> bool:
        """Whether the tensor is in blocks already, or is a view that has each block of channels in one vector."""
        if name not in self.types or not can_be_blocked(self.types[name]):
            return False
        return self._own(name) in self._blocked or (
            name in self._views and self._views[name].in_blocks(self._lanes) is not None
        )

    def plain(self, name: str, dtype: np.dtype[Any] | None = None) -> Stored:
        """The tensor as a dense array, cast to `dtype` if that is given."""
        if dtype is not None and dtype != self.types[name].dtype:
            if (key := (name, dtype)) not in self._converted:
                self._converted[key] = Slot.new(self.types[name].shape, dtype)
                self.copy(self.view(name), View.of(self._converted[key]))
            return self._converted[key]
        if name in self._constants:
            return self._constants.weights[name].packed("plain", lambda array: np.asarray(array, order="C"))
        if name not in self._plain:
            source = self.view(name)
            is_copied = self.copy(source, View.of(self.create(name)))
            assert is_copied, "a dense axis can be split into any dims"
        return self._plain[name]

    def blocked(self, name: str, shape: Shape | None = None) -> Stored:
        """The tensor in blocks, as an image of its own shape or of the one given."""
        shape = shape or self.types[name].shape
        if name in self._constants:
            return in_blocks(self._constants[name].reshape(shape).swapaxes(0, 1), self._lanes)
        if (key := (name, key_of(shape))) not in self._blocked:
            source = self.view(name, blocked=True).reshaped(shape) or View.of(self.plain(name).reshape(shape))
            vectors = source.in_blocks(self._lanes)
            dtype = self.stored_as(self.types[name].dtype)
            is_ready = source.stored.dtype == dtype or self.is_blocked(name)
            if vectors is None or not is_ready or (target := vectors.as_dense()) is None:
                target = Slot.new(blocked_shape(shape, self._lanes), dtype)
                image = View.of_blocks(target, shape[1])
                if not (self.copy(vectors, View.of(target)) if vectors else self.copy(source, image)):
                    self.copy(View.of(self.plain(name).reshape(shape)), image)
            self._blocked[key] = target
        return self._blocked[key]

    def in_layout(self, name: str, blocked: bool) -> View:
        """A view that has the shape of the plain or the blocked array, made with no copy if it can be."""
        view = self.view(name, blocked)
        return (view.in_blocks(self._lanes) or View.of(self.blocked(name))) if blocked else view

    def copy(self, source: View, target: View) -> bool:
        """Add a copy, and say whether that was possible. It needs dims that nest, as a dense view's always do."""
        parts = in_exact_parts(source, target)
        nests = list(map(loops_over, parts or ()))
        if parts is None or None in nests:
            return False
        for (start, end), loops in zip(parts, nests):
            self._copy(start.first, end.first, loops or [])
        return True

    def operand(self, operand: Operand, result: Shape, blocked: bool) -> Stored:
        """The operand as an array that broadcasts against a result of this shape and layout."""
        if not blocked:
            return self.plain(operand.name).reshape(operand.shape)
        batch, channels, *plane = operand.shape
        if same(channels, 1) and not (same(result[1], 1) and self.is_blocked(operand.name)):
            return self.plain(operand.name).reshape((1, batch, *plane, 1))
        return self.blocked(operand.name, operand.shape)

    def operand_in_place(self, operand: Operand, result: Shape, blocked: bool) -> View:
        """Like `operand`, but not copied if its rows can be read as vectors where they are."""
        view = self._views[operand.name].reshaped(operand.shape) if operand.name in self._views else None
        if view and blocked:
            view = view.in_blocks(self._lanes) if same(operand.shape[1], result[1]) else None
        if view and view.ragged is None and view.has_long_rows(self._lanes):
            return view
        return View.of(self.operand(operand, result, blocked))

    def _own(self, name: str) -> tuple[str, Hashable]:
        return name, key_of(self.types[name].shape)


def reshaped(stored: Stored, shape: Shape) -> Stored:
    """`stored.reshape(shape)`, by way of a Slot if the shape has Sizes in it, which NumPy would not take."""
    return (stored if is_fixed(*shape) else as_slot(stored)).reshape(shape)


def merge_axes(shape: Shape, result: Shape, counts: Sequence[int]) -> Shape | None:
    """A shape that broadcasts against `result`, after runs of `counts` axes have each been made one axis.

    With a result of (2, 8, 5, 5) and counts of (1, 1, 2), the shape (1, 8, 1, 1) becomes (1, 8, 1). The shape (1, 1, 5,
    1) gives None, since it is broadcast along only a part of the last run. A run of no axes adds an axis of size 1.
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
