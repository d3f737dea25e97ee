"""A TFLite file's tables, read by field number, and its tensors as arrays."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from flatbuffers import number_types, table

from dnn import limits
from dnn.errors import error, expect
from dnn.graph import Array

_SCALARS = {
    "byte": number_types.Int8Flags,
    "bool": number_types.BoolFlags,
    "int": number_types.Int32Flags,
    "long": number_types.Uint64Flags,
    "float": number_types.Float32Flags,
}
_TYPES = {0: "<f4", 1: "<f2", 2: "<i4", 3: "u1", 4: "<i8", 6: "?", 7: "<i2", 9: "i1", 10: "<f8", 15: "<u4", 16: "<u2"}
_TYPES[8] = "<c8"  # Only between a Fourier transform and what makes real numbers of it.
_UNSUPPORTED_TYPES = {
    5: "STRING",
    12: "UINT64",
    13: "RESOURCE",
    14: "VARIANT",
    17: "INT4",
    18: "BFLOAT16",
}


class Table:
    """One table. A field that is absent reads as 0, empty or None."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self.data = data
        self._table = table.Table(data, table.Table(data, 0).Indirect(pointer))

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))

    def scalar(self, field: int, kind: str = "int", default: float = 0) -> Any:
        return self._table.GetSlot(4 + 2 * field, default, _SCALARS[kind])

    def vector(self, field: int, dtype: str = "<i4") -> Array:
        if not (offset := self._offset(field)):
            return np.empty(0, dtype)
        return np.frombuffer(self.data, dtype, self._table.VectorLen(offset), self._table.Vector(offset))

    def string(self, field: int) -> str:
        return self.vector(field, "u1").tobytes().decode(errors="replace")

    def table(self, field: int) -> Table | None:
        offset = self._offset(field)
        return Table(self.data, self._table.Pos + offset) if offset else None

    def tables(self, field: int) -> list[Table]:
        count = len(self.vector(field))
        limits.check_node_count(count)
        return [Table(self.data, self._table.Vector(self._offset(field)) + 4 * place) for place in range(count)]


@dataclass(frozen=True)
class Grid:
    """A quantised tensor's integers stand for `(integer - zero) * scale`."""

    scale: float
    zero: int
    dtype: np.dtype[Any]


@dataclass
class Tensor:
    """`array` is a constant's real values. A computed tensor has a `grid` if it is quantised.

    A size of -1 depends on the input. An empty shape is a scalar's if the tensor `has_rank`, and otherwise unknown.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    array: Array | None = None
    grid: Grid | None = None
    has_rank: bool = True
    is_variable: bool = False


def element_type(number: int) -> np.dtype[Any]:
    if number not in _TYPES:
        raise error(f"tensors of TFLite's type {_UNSUPPORTED_TYPES.get(number, number)} are not supported")
    return np.dtype(_TYPES[number])


def read_tensor(tensor: Table, buffers: list[Table]) -> Tensor:
    name, dtype = tensor.string(3), element_type(tensor.scalar(1, "byte"))
    shape = limits.check_shape(tensor.vector(0), f"the tensor '{name}'")
    expect(not tensor.scalar(10), f"the tensor '{name}' is in an external file, which is not supported")
    buffer = buffers[tensor.scalar(2)]
    stored = buffer.vector(0, "u1")
    if buffer.scalar(1, "long") > 1:  # Large models keep their weights after the FlatBuffer.
        stored = np.frombuffer(buffer.data, "u1", buffer.scalar(2, "long"), buffer.scalar(1, "long"))
    quantization = tensor.table(4)
    if quantization and quantization.scalar(4, "byte"):  # Its `details` then take the place of the scales.
        raise error(f"the tensor '{name}' is quantised in blocks or in a custom way, which is not supported")
    scales = quantization.vector(2, "<f4") if quantization and dtype.kind in "iu" else np.empty(0)
    zeros = quantization.vector(3, "<i8") if quantization else np.empty(0)
    zeros = zeros if len(zeros) else np.zeros(1, np.int64)

    if not len(stored) and 0 not in shape:
        quantised = len(scales) and scales[0] > 0
        expect(len(scales) <= 1, f"the tensor '{name}' has a scale for each channel, which only weights may")
        grid = Grid(float(scales[0]), int(zeros[0]), dtype) if quantised else None
        # Where `shape_signature` has -1, `shape` holds a 1 that means nothing.
        signature = tensor.vector(7).tolist() or shape
        expect(len(signature) == len(shape), f"the tensor '{name}' has two shapes of different ranks")
        shape = tuple(-1 if stated < 0 else size for stated, size in zip(signature, shape))
        has_rank, is_variable = bool(shape or tensor.scalar(8, "bool")), bool(tensor.scalar(5, "bool"))
        return Tensor(name, shape, dtype, grid=grid, has_rank=has_rank, is_variable=is_variable)
    if sparsity := tensor.table(6):
        array = _densify(stored.view(dtype), shape, sparsity)
    else:
        fits = len(stored) == math.prod(shape) * dtype.itemsize
        expect(fits, f"the tensor '{name}' of shape {shape} has {len(stored)} bytes of data")
        array = stored.view(dtype).reshape(shape)
    if quantization and scales.any():
        # Some converters gave a depthwise bias the axis of its weights, which a vector does not have.
        along = [-1] + [1] * len(shape[quantization.scalar(6) :][1:]) if len(scales) > 1 else []
        zero = zeros.reshape(along) if len(zeros) > 1 else zeros[0]
        array = np.asarray((array.astype(np.float32) - zero.astype(np.float32)) * scales.reshape(along))
    return Tensor(name, shape, dtype, array)


def _densify(elements: Array, shape: tuple[int, ...], sparsity: Table) -> Array:
    """Sparse weights are a tree with a level for each axis, then for each axis within a block.

    A dense level has all its children. A sparse one lists them, with the offset at which each parent's list starts.
    """
    order, blocked = sparsity.vector(0).tolist(), sparsity.vector(1).tolist()
    levels = sparsity.tables(2)
    limits.check_growth(shape, elements.size, "a sparse tensor")
    paths = np.zeros((1, 0), np.int64)
    for level in levels:
        if level.scalar(0, "byte"):
            starts, children = (_index_vector(level, field) for field in (2, 4))
            counts = np.diff(starts)
            expect(counts.min() >= 0 and counts.sum() == len(children), "a sparse tensor's lists do not fit together")
        else:
            expect(len(paths) * level.scalar(1) <= math.prod(shape), "a sparse tensor is larger than its shape")
            counts, children = level.scalar(1), np.tile(np.arange(level.scalar(1)), len(paths))
        paths = np.column_stack([np.repeat(paths, counts, axis=0), children])
    places = [paths[:, order.index(axis)] for axis in range(len(shape))]
    for within, axis in enumerate(blocked, start=len(shape)):
        places[axis] = places[axis] * levels[order.index(within)].scalar(1) + paths[:, order.index(within)]
    dense = np.zeros(shape, elements.dtype)
    dense[tuple(places)] = elements
    return dense


def _index_vector(level: Table, field: int) -> Array:
    holder = level.table(field + 1)
    if holder is None:
        raise error("a sparse tensor lacks its indices")
    return holder.vector(0, {1: "<i4", 2: "<u2", 3: "u1"}[level.scalar(field, "byte")]).astype(np.int64)
