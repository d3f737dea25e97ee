"""Getting NumPy arrays for Buffers: allocating them, or viewing the user's without a copy."""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from halidepy.errors import HalideError
from halidepy.ir.types import I32, TYPE_OF_DTYPE, Type
from halidepy.lang.buffer import pictures
from halidepy.lang.mistakes import NotAnArray

ALIGNMENT = 64
"""A cache line, and the widest vector."""

_PROTOCOLS = ("__dlpack__", "__array__", "__array_interface__", "__array_struct__")


class _HasArray(Protocol):
    def __array__(self) -> Any: ...


class _HasInterface(Protocol):
    @property
    def __array_interface__(self) -> Any: ...


class _HasDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


class _HasBuffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


ArraySource: TypeAlias = _HasArray | _HasInterface | _HasDLPack | _HasBuffer
"""What can stand for a Buffer: an array of any library, a Pillow image, or Python's own bytes and arrays."""


def as_integers(what: str, values: Any) -> list[int]:
    try:
        return [operator.index(value) for value in values]
    except TypeError:
        raise HalideError(f"{what} must be a list of integers, not {values!r}.", "Write them as in [8, 6].") from None


def as_count(what: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise HalideError(f"{what} cannot be {value!r}.", "Give one whole number, 0 or more.")
    return int(value)


def require_permutation(order: Sequence[int], dimensions: int) -> None:
    if sorted(order) != list(range(dimensions)):
        raise HalideError(
            f"{list(order)} is not an order of {dimensions} dimensions.", "List each dimension's number exactly once."
        )


def allocate(
    type_: Type, sizes: Sequence[int], storage_order: Sequence[int] | None = None, is_zeroed: bool = True
) -> NDArray[Any]:
    """An aligned array with its axes in Halide's order. `storage_order` lists them innermost first."""
    if not all(0 <= size <= I32.highest for size in sizes):
        raise HalideError(f"A Buffer cannot have the sizes {list(sizes)}.", "Keep each between 0 and 2**31 - 1.")
    order = range(len(sizes)) if storage_order is None else storage_order
    require_permutation(order, len(sizes))
    strides, size_in_bytes = [0] * len(sizes), type_.bytes
    for dimension in order:
        strides[dimension] = size_in_bytes
        size_in_bytes *= sizes[dimension]
    try:
        memory = (np.zeros if is_zeroed else np.empty)(size_in_bytes + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise HalideError(
            f"There is not enough memory for a Buffer of {math.prod(sizes)} elements of {type_}.", "Use smaller sizes."
        ) from None
    return np.ndarray(sizes, type_.dtype, memory, -memory.ctypes.data % ALIGNMENT, strides)


def is_array_like(value: object) -> bool:
    """Whether it offers its elements by one of NumPy's protocols or by DLPack. A NumPy scalar is a number instead."""
    return not isinstance(value, np.generic | type | NotAnArray) and any(hasattr(value, name) for name in _PROTOCOLS)


def as_numpy(source: Any) -> NDArray[Any]:
    """The elements of an array of any library, with the axes as they are. A Pillow image is (channel, y, x).

    They are shared if the library allows. A copy is read-only, so that it cannot be mistaken for an output.
    """
    if isinstance(source, np.ndarray):
        return np.asarray(source)
    if pictures.is_pillow(source):
        return _read_only(pictures.from_pillow(source))
    if hasattr(source, "__dlpack__"):
        try:
            return _from_dlpack(source)
        except (BufferError, RuntimeError) as error:
            raise HalideError(
                f"This {type(source).__name__} cannot lend its memory: {str(error).rstrip('.')}.",
                "Pass one that is on the CPU, has a type that NumPy has, and records no gradient.",
            ) from error
    if hasattr(source, "__array__") and _would_copy(source):
        return _read_only(np.asarray(source))
    if any(hasattr(source, name) for name in _PROTOCOLS):
        return np.asarray(source)
    try:
        return np.asarray(memoryview(source))
    except TypeError:
        is_path = isinstance(source, str | os.PathLike)
        raise HalideError(
            f"A value of the Python type {type(source).__name__} cannot be used as a Buffer.",
            "Read the file first, with halidepy.imageio.imread."
            if is_path
            else "Pass a NumPy array, such as np.array(values, np.float32).",
        ) from None


def _from_dlpack(source: Any) -> NDArray[Any]:
    """Before version 1.0, DLPack could not say that memory is read-only, so libraries lent only what may be written.

    NumPy marks all of that read-only to be safe. We do so only if the owner says so in some other way.
    """
    lender = _Lender(source)
    array = np.from_dlpack(lender)
    if array.flags.writeable or not lender.is_unversioned or _says_it_is_read_only(source):
        return array
    return np.asarray(_Writable(array))


class _Lender:
    """It passes NumPy's request on, and notes which kind of capsule comes back."""

    def __init__(self, source: Any) -> None:
        self.source, self.is_unversioned = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        self.is_unversioned = '"dltensor"' in repr(capsule)  # from 1.0 on, its name is "dltensor_versioned"
        return capsule


class _Writable:
    def __init__(self, array: NDArray[Any]) -> None:
        self.owner = array
        self.__array_interface__ = array.__array_interface__ | {"data": (array.ctypes.data, False)}


def _says_it_is_read_only(source: Any) -> bool:
    """JAX and TensorFlow lend arrays that must never change. Those give NumPy a read-only array, or else a copy."""
    if not any(hasattr(source, name) for name in _PROTOCOLS[1:]):
        return False
    try:
        array = np.asarray(source)
    except (TypeError, RuntimeError):  # it insists on an explicit conversion
        return False
    return not array.flags.writeable or (array.size > 0 and not np.may_share_memory(array, np.from_dlpack(source)))


def _would_copy(source: Any) -> bool:
    if hasattr(source, "__dask_graph__"):  # it would compute itself twice to answer
        return True
    try:
        source.__array__(copy=False)
    except ValueError:
        return True
    except TypeError:  # it predates that question
        pass
    return False


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    array = array.view()
    array.flags.writeable = False
    return array


def view(source: Any) -> NDArray[Any]:
    """As `as_numpy`, for elements that machine code can read."""
    array = as_numpy(source)
    if array.dtype not in TYPE_OF_DTYPE:
        raise HalideError(
            f"A Buffer cannot hold elements of the NumPy type {array.dtype}.",
            "Convert the array with astype to bools, integers or floats in this machine's byte order.",
        )
    if not array.flags.aligned:
        raise HalideError("The array's elements are not aligned to their own size.", "Pass a copy of the array.")
    return array


def shape_alone(type_: Type, sizes: Sequence[int]) -> NDArray[Any]:
    """A read-only array that takes no memory: every element is one zero."""
    if any(size < 0 for size in sizes):
        raise HalideError(f"A Buffer cannot have the sizes {list(sizes)}.", "Give sizes of 0 or more.")
    return np.lib.stride_tricks.as_strided(np.zeros(1, type_.dtype), sizes, [0] * len(sizes), writeable=False)
