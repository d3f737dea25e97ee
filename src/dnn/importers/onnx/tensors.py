"""ONNX's tensors as NumPy arrays, whether their bytes are in the model or in a file beside it."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from dnn import limits
from dnn.errors import error, expect
from dnn.graph import Array
from dnn.importers.onnx.file import OnnxFile

_DTYPES: dict[int, np.dtype[Any]] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype
    for dtype in map(np.dtype, ("bool", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))
}
_SHARED_STORE_MARKER = "blobs/.huggingface-shared-blobs"


def dtype_of(code: int) -> np.dtype[Any]:
    if code not in _DTYPES:
        names = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
        raise error(f"tensors of type {names.get(code, code)} are not supported")
    return _DTYPES[code]


class TensorReader:
    """Each array that it reads from a file is an allocation of its own, so that it can be freed by itself."""

    def __init__(self, file: OnnxFile, path: Path | None) -> None:
        """`path` is None for a model in memory."""
        self.file, self.path = file, path

    def array(self, tensor: onnx.TensorProto) -> Array:
        what = f"the tensor '{tensor.name}'"
        shape, dtype = limits.check_shape(tensor.dims[:], what), dtype_of(tensor.data_type)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return _external(tensor, self.path, shape, dtype)
        try:
            if tensor.HasField("raw_data") and not tensor.HasField("segment"):
                return self._raw(tensor.raw_data, shape, dtype)
            return onnx.numpy_helper.to_array(tensor)
        except ValueError as problem:
            raise error(f"the data of {what} does not fit its shape {shape}: {problem}") from problem

    def dense_array(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices, name = self.array(sparse.values), self.array(sparse.indices), sparse.values.name
        dense = np.zeros(limits.check_growth(sparse.dims, values.size, f"the tensor '{name}'"), values.dtype)
        try:
            if indices.ndim == 2:
                dense[tuple(indices.T)] = values
            else:
                dense.reshape(-1)[indices] = values
        except (IndexError, ValueError) as problem:
            raise error(f"the sparse tensor '{name}' has bad indices: {problem}") from problem
        return dense

    def _raw(self, raw_data: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        place = self.file.place_of(raw_data)
        stored, needed = len(place or raw_data), math.prod(shape) * dtype.itemsize
        if stored != needed:
            raise ValueError(f"it has {stored:,} bytes, and needs {needed:,}")
        if place is None:
            return np.ndarray(shape, dtype, raw_data)
        array = np.empty(shape, dtype)
        self.file.read_into(array, place)
        return array


def _external(tensor: onnx.TensorProto, model: Path | None, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, size = entries.get("location", ""), math.prod(shape) * dtype.itemsize
    what = f"the tensor '{tensor.name}' is stored in {location!r}"
    if model is None:
        raise error(f"{what}, which a model in memory cannot reach; read the model from its path")
    offset, length = entries.get("offset", "0"), entries.get("length", str(size))
    expect(isinstance(location, str) and "\0" not in location, f"{what}, which is not a file's name")
    expect(isinstance(offset, str) and offset.isdecimal() and len(offset) < 20, f"{what}, at the offset {offset!r}")
    expect(length == str(size), f"{what} with the length {length}, but its shape needs {size} bytes")
    try:
        path = _confined(model, location, what)
        expect(path.stat().st_size >= int(offset) + size, f"{what}, which is truncated or a Git LFS pointer")
        array = np.empty(shape, dtype)
        with path.open("rb") as file:
            file.seek(int(offset))
            expect(not size or file.readinto(array.data) == size, f"{what}, which was cut short while being read")
        return array
    except OSError as problem:
        raise error(f"{what}, which cannot be read: {problem.strerror}") from problem


def _confined(model: Path, location: str, what: str) -> Path:
    """The file, with links followed, provided that it belongs with the model. A model must not read just any file.

    In Hugging Face's cache, the model and its data are both links into a folder of blobs. So the data may also be
    where the model really is.
    """
    folder = model.parent.resolve()
    homes = [folder, model.resolve().parent]
    if Path(os.path.normpath(folder / location)).is_relative_to(folder):
        # Large blobs are links in turn, into a store that the whole cache shares, each in a subfolder of its own.
        homes += [cache / "blobs" for cache in folder.parents if os.path.isfile(cache / _SHARED_STORE_MARKER)]
    path = Path(os.path.realpath(folder / location))
    expect(any(map(path.is_relative_to, homes)), f"{what}, which is outside the model's folder")
    return path
