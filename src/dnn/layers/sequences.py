"""Sequences and optionals. Both are ordinary tensors here, so they pass through If and Loop like any other.

The importer dissolves most sequences (see importers/onnx/sequences.py). One whose length depends on data is host code
over a tensor of bytes: the number of items, a table of their types, shapes and places, and their elements.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dnn import limits
from dnn.errors import expect
from dnn.graph import Array
from dnn.layers.indexing import axis_of, expect_rank, expect_scalar, replaced, reshaped
from dnn.layers.registry import Kind, host_operator, operator
from dnn.layers.tensor import Tensor, constant
from dnn.sizes import ceil_div, minimum

_COUNT = np.dtype(np.int64)
_ENTRY = np.dtype([("start", "i8"), ("type", "S8"), ("rank", "i8"), ("shape", "i8", limits.MAX_RANK)])


def _parts(sequence: Array) -> tuple[Array, Array]:
    """The table, and the bytes of the elements."""
    is_bytes = sequence.dtype == np.uint8 and sequence.ndim == 1 and sequence.size >= _COUNT.itemsize
    end = _COUNT.itemsize + _ENTRY.itemsize * int(np.frombuffer(sequence, _COUNT, 1)[0]) if is_bytes else 0
    expect(0 < end <= sequence.size, f"a sequence is needed, not a tensor of shape {sequence.shape}")
    return sequence[_COUNT.itemsize : end].view(_ENTRY), sequence[end:]


def _joined(table: Array, *elements: Array) -> Array:
    parts = [each.ravel().view(np.uint8) for each in (np.array(len(table), _COUNT), table, *elements)]
    limits.check_shape([sum(map(len, parts))], "a sequence's bytes")
    return np.concatenate(parts)


def _entry(item: Array, start: int) -> Array:
    return np.array((start, item.dtype.str, item.ndim, [*item.shape, *[0] * (limits.MAX_RANK - item.ndim)]), _ENTRY)


def _item(entry: Any, elements: Array) -> Array:
    return np.ndarray(entry["shape"][: entry["rank"]], entry["type"].decode(), elements, entry["start"])


def _items(sequence: Array) -> list[Array]:
    table, elements = _parts(sequence)
    return [_item(entry, elements) for entry in table]


def position_in(count: int, position: int, past_the_end: int = 0) -> int:
    """The position, counted from the front."""
    expect(-count <= position < count + past_the_end, f"a sequence of {count} tensors has no position {position}")
    return position + count if position < 0 else position


def _position(table: Array, position: Array, past_the_end: int = 0) -> int:
    expect(position.size == 1 and position.dtype.kind == "i", "a position in a sequence must be one integer")
    return position_in(len(table), position.item(), past_the_end)


@host_operator("SequenceConstruct")
def construct(*items: Array) -> Array:
    starts = np.cumsum([0, *(item.nbytes for item in items)])
    return _joined(np.array(list(map(_entry, items, starts)), _ENTRY), *items)


@host_operator("SequenceLength", shapes=lambda _: Tensor((), np.int64))
def length(sequence: Array) -> Array:
    return np.array(len(_parts(sequence)[0]), np.int64)


@host_operator("SequenceAt")
def at(sequence: Array, position: Array) -> Array:
    table, elements = _parts(sequence)
    return _item(table[_position(table, position)], elements).copy()


@host_operator("SequenceInsert")
def insert(sequence: Array, item: Array, position: Array | None = None) -> Array:
    table, elements = _parts(sequence)
    place = len(table) if position is None else _position(table, position, past_the_end=1)
    return _joined(np.insert(table, place, _entry(item, len(elements))), elements, item)


@host_operator("SequenceErase")
def erase(sequence: Array, position: Array | None = None) -> Array:
    table, elements = _parts(sequence)
    place = _position(table, np.array(-1) if position is None else position)
    start, size = table[place]["start"], _item(table[place], elements).nbytes
    table = np.delete(table, place)
    table["start"][table["start"] > start] -= size
    return _joined(table, elements[:start], elements[start + size :])


@host_operator("ConcatFromSequence")
def concatenate(sequence: Array, *, axis: int, new_axis: int = 0) -> Array:
    items = _items(sequence)
    expect(items, "an empty sequence cannot be concatenated")
    items = [np.expand_dims(item, axis_of(axis, item.ndim + 1)) for item in items] if new_axis else items
    kinds = {(item.dtype, item.ndim, replaced(item.shape, axis_of(axis, item.ndim))) for item in items}
    shapes = " and ".join(dict.fromkeys(str(item.shape) for item in items))
    expect(len(kinds) == 1, f"cannot concatenate {shapes} along the axis {axis}")
    return np.concatenate(items, axis)


def _part_count(size: int, split: Tensor | None) -> int:
    """`split` has each part's length, or is the one length of all but the last."""
    if split is None:
        return size
    expect_rank(split, 0, 1)
    lengths = split.ints()
    fits = sum(lengths) == size and all(each >= 0 for each in lengths) if split.rank else lengths[0] > 0
    expect(fits, f"cannot split an axis of size {size} into parts of sizes {lengths}")
    return len(lengths) if split.rank else ceil_div(size, lengths[0])


def _part(size: int, split: Tensor | None, position: int) -> tuple[int, int]:
    lengths = [1] if split is None else split.ints()
    if split is not None and split.rank:
        return sum(lengths[: int(position)]), sum(lengths[: int(position) + 1])
    return position * lengths[0], minimum((position + 1) * lengths[0], size)


def _is_squeezed(split: Tensor | None, keepdims: int) -> bool:
    """The specification ignores keepdims given any `split`. But PyTorch's unbind gives 1, and ONNX Runtime obeys."""
    return not keepdims and (split is None or (split.rank == 0 and split.ints() == [1]))


@host_operator("SplitToSequence")
def split_to_sequence(x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> Array:
    axis, lengths = axis_of(axis, x.ndim), None if split is None else constant(split)
    bounds = [_part(x.shape[axis], lengths, position) for position in range(_part_count(x.shape[axis], lengths))]
    parts = [x[(*[slice(None)] * axis, slice(*each))] for each in bounds]
    return construct(*(part.squeeze(axis) if _is_squeezed(lengths, keepdims) else part for part in parts))


@operator("PartCount")
def part_count(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    """The length of SplitToSequence's result."""
    return constant(_part_count(x.shape[axis_of(axis, x.rank)], split), np.int64)


@operator("PartBounds")
def part_bounds(
    position: Tensor, x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    """For one item of SplitToSequence's result: a Slice's starts, ends and axes, and then a Squeeze's axes."""
    expect_scalar(position)
    size = x.shape[axis_of(axis, x.rank)]
    start, end = _part(size, split, position_in(_part_count(size, split), position.ints()[0]))
    return [constant(each, np.int64) for each in ([start], [end], [axis], [axis] * _is_squeezed(split, keepdims))]


ABSENT = np.empty((0,) * limits.MAX_RANK, bool)
"""An optional with nothing in it. One that has a value is just that value."""


def _is_present(x: Tensor | None) -> bool:
    return x is not None and (x.dtype, x.rank, x.shape) != (ABSENT.dtype, ABSENT.ndim, ABSENT.shape)


@operator("OptionalHasElement")
def has_element(x: Tensor | None = None) -> Tensor:
    return constant(_is_present(x))


@operator("OptionalGetElement", Kind.RESHAPE)
def get_element(x: Tensor) -> Tensor:
    expect(_is_present(x), "the optional is empty")
    return reshaped(x, x.shape)
