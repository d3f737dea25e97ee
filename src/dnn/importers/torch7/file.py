"""Torch7's serialisation of Lua values, binary or ASCII, read as plain data.

Each value is a type code and its contents. Tables and objects also carry a number, and appear in full only the first
time. Functions are Lua bytecode, which is skipped and never run.
"""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dnn import limits
from dnn.errors import error, expect
from dnn.graph import Array

_NIL, _NUMBER, _STRING, _TABLE, _OBJECT, _BOOLEAN, _FUNCTION, _OLD_CLOSURE, _CLOSURE = range(9)
_MAX_DEPTH = 4 * limits.MAX_NESTING  # A container's child lies in a table in the container's table.
_MAX_REPEATS = 64  # Views may repeat stored values, but not to more than this many for each byte of the file.
_ELEMENTS = {"Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8"}
_ELEMENTS |= {"Half": "<f2", "Float": "<f4", "Double": "<f8", "": "<f4"}
_ARRAY_CLASS = re.compile(rf"torch\.(?:Cuda)?({'|'.join(_ELEMENTS)})(Tensor|Storage)")
_WORD = re.compile(rb"\s*(\S+)(?:\r?\n| )?")


@dataclass(eq=False)
class TorchObject:
    """An instance of a Lua class other than a tensor or a storage, which are NumPy arrays. Tables are dictionaries."""

    class_name: str
    fields: dict[Any, Any] = field(default_factory=dict)


def load(data: bytes, binary: bool = True) -> Any:
    """The file's first value."""
    if binary and data[:1].isdigit():
        raise error("this Torch file is in ASCII; pass isBinary=False")
    return _Reader(data, binary).value(depth=0)


class _Reader:
    def __init__(self, data: bytes, binary: bool) -> None:
        self._data = data
        self._binary = binary
        self._position = 0
        self._elements_left = _MAX_REPEATS * len(data)
        self._seen: dict[int, Any] = {}

    def value(self, depth: int) -> Any:
        expect(depth <= _MAX_DEPTH, f"its values are nested too deeply; the limit is {_MAX_DEPTH} levels")
        kind = self._integer()
        if kind == _NIL:
            return None
        if kind == _NUMBER:
            return float(self._array("<f8", 1)[0])
        if kind == _STRING:
            return self._string()
        if kind == _BOOLEAN:
            return self._integer() != 0
        if kind == _FUNCTION:
            return self._skip_function(depth)
        if kind not in (_TABLE, _OBJECT, _OLD_CLOSURE, _CLOSURE):
            raise error(
                f"this is not a Torch7 file, or is damaged: no type has the code {kind} (byte {self._position})"
            )
        number = self._integer()
        if number not in self._seen:
            self._seen[number] = None
            if kind == _TABLE:
                self._table(number, depth)
            elif kind == _OBJECT:
                self._object(number, depth)
            else:
                self._skip_function(depth)
        return self._seen[number]

    def _skip_function(self, depth: int) -> Any:
        self._string()
        self.value(depth + 1)  # Its upvalues.

    def _table(self, number: int, depth: int) -> None:
        table = self._seen[number] = {}  # Entered first, since its contents may refer back to it.
        for _ in range(self._integer()):
            key, value = self.value(depth + 1), self.value(depth + 1)
            if isinstance(key, str | float):
                table[key] = value

    def _object(self, number: int, depth: int) -> None:
        name = self._string()
        if name.startswith("V "):  # The class's version, which the oldest files lack.
            name = self._string()
        if not (array_class := _ARRAY_CLASS.fullmatch(name)):
            instance = self._seen[number] = TorchObject(name)
            instance.fields = self.value(depth + 1)
            expect(isinstance(instance.fields, dict), f"the class {name} is saved in a form of its own")
        elif array_class[2] == "Storage":
            self._seen[number] = self._array(_ELEMENTS[array_class[1]], self._integer("<i8"))
        else:
            self._seen[number] = self._tensor(_ELEMENTS[array_class[1]], depth)

    def _tensor(self, dtype: str, depth: int) -> Array:
        """A view of its storage, so that a declared size costs no memory."""
        rank = self._integer()
        shape = limits.check_shape(self._array("<i8", rank))
        strides, offset = self._array("<i8", rank).tolist(), self._integer("<i8") - 1
        storage = self.value(depth + 1)
        if storage is None or not rank or not all(shape):
            return np.empty(0, dtype)
        last = offset + sum(stride * (size - 1) for size, stride in zip(shape, strides))
        inside = isinstance(storage, np.ndarray) and storage.ndim == 1 and min(offset, *strides) >= 0
        expect(inside and last < storage.size, f"a tensor of shape {shape} does not lie inside its storage")
        self._elements_left -= math.prod(shape)
        expect(self._elements_left >= 0, f"a tensor of shape {shape} is absurd for a file of this size")
        steps = [stride * storage.strides[0] if size > 1 else 0 for size, stride in zip(shape, strides)]
        return np.lib.stride_tricks.as_strided(storage[offset:], shape, steps, writeable=False)

    def _integer(self, dtype: str = "<i4") -> int:
        return int(self._array(dtype, 1)[0])

    def _string(self) -> str:
        return self._array("u1", self._integer()).tobytes().decode(errors="replace")

    def _array(self, dtype: DTypeLike, count: int) -> Array:
        """Even in ASCII, bytes are written as they are."""
        dtype = np.dtype(dtype)
        raw = self._binary or dtype.itemsize == 1
        end = self._position + count * (dtype.itemsize if raw else 1)
        if count < 0 or end > len(self._data):
            raise self._truncated()
        if raw:
            array = np.frombuffer(self._data, dtype, count, self._position)
            self._position = end
            return array
        try:
            return np.array([self._word() for _ in range(count)], bytes).astype(dtype)
        except (ValueError, OverflowError):
            raise error(
                f"this is not a Torch7 file in ASCII: a number is needed before byte {self._position}"
            ) from None

    def _word(self) -> bytes:
        if not (word := _WORD.match(self._data, self._position)):
            raise self._truncated()
        self._position = word.end()
        return word[1][:64]

    def _truncated(self) -> error:
        return error(f"the file is truncated or damaged: the value at byte {self._position:,} runs past its end")
