"""Parses an ONNX file but leaves its large tensors' bytes behind, to be read straight into arrays.

Given the whole file, protobuf would hold a second copy of the weights, and the arrays would be a third. So we walk
the wire format down to the large tensors, and give protobuf the rest, with a ticket in place of each one's data:

    graph { initializer { name: "w"  dims: 1000000  raw_data: <4 MB> } }
    graph { initializer { name: "w"  dims: 1000000  raw_data: <a ticket of 16 bytes> } }

The walk refuses nothing. If it meets anything irregular, protobuf gets the whole file, and is the judge of it.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from dnn.errors import error, expect
from dnn.graph import Array

LARGE_BYTES = 8192  # A smaller field is left to protobuf, without a look inside.
_MAX_FIELDS = 500_000  # Python walks slowly, and a file may spend a field on every number.
_MAX_DEPTH = 100  # As in protobuf.

# A field opens with a tag: its number, and in the low three bits one of these wire types.
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED64: 8, _FIXED32: 4}
_LONGEST_VARINT, _LONGEST_TAG_OR_SIZE = 10, 5


class _Irregular(Exception):
    """The file is damaged, or is not worth walking."""


class _Field(NamedTuple):
    number: int
    start: int
    contents: range  # Where the value lies, after the tag and any size.


class OnnxFile:
    def __init__(self, file: io.BufferedIOBase, size: int) -> None:
        self._file, self._size = file, size
        self._left_behind: dict[bytes, range] = {}
        self._fields_walked = 0

    def parse(self) -> ModelProto:
        try:
            data = self._lightened(ModelProto.DESCRIPTOR, range(self._size), 0)
        except _Irregular:
            data = self._read(0, self._size)
        try:
            return ModelProto.FromString(data)
        except DecodeError as problem:
            raise error(f"the file is truncated, or is not an ONNX model ({problem})") from problem

    def place_of(self, raw_data: bytes) -> range | None:
        """Where a tensor's bytes lie, if its `raw_data` is a ticket."""
        return self._left_behind.get(raw_data)

    def read_into(self, array: Array, place: range) -> None:
        self._file.seek(place.start)
        expect(self._file.readinto(array.data) == len(place), "the file was cut short while it was being read")

    def _lightened(self, message: Any, place: range, depth: int) -> bytes:
        """The message that lies there, with tickets for its large tensors. `message` is its type's descriptor."""
        if depth > _MAX_DEPTH:
            raise _Irregular
        parts, copied = [], place.start
        for field in [field for field in self._fields(place) if len(field.contents) >= LARGE_BYTES]:
            declared = message.fields_by_number.get(field.number)
            if declared is not None and declared.message_type is not None:
                replacement = _encoded(field.number, self._lightened(declared.message_type, field.contents, depth + 1))
            elif message is TensorProto.DESCRIPTOR and self._is_raw_data(field, place):
                ticket = os.urandom(16)  # So that no small tensor's data is mistaken for one.
                self._left_behind[ticket] = field.contents
                replacement = _encoded(TensorProto.RAW_DATA_FIELD_NUMBER, ticket)
            else:
                continue
            parts += [self._read(copied, field.start), replacement]
            copied = field.contents.stop
        return b"".join([*parts, self._read(copied, place.stop)])

    def _is_raw_data(self, field: _Field, tensor: range) -> bool:
        """A packed `float_data` has the same bytes as `raw_data`, so it counts if it is all that a float tensor has."""
        if field.number != TensorProto.FLOAT_DATA_FIELD_NUMBER:
            return field.number == TensorProto.RAW_DATA_FIELD_NUMBER
        try:
            rest = TensorProto.FromString(
                self._read(tensor.start, field.start) + self._read(field.contents.stop, tensor.stop)
            )
        except DecodeError:
            raise _Irregular from None
        if rest.float_data or rest.HasField("raw_data"):
            raise _Irregular
        return rest.data_type == TensorProto.FLOAT and len(field.contents) % 4 == 0

    def _fields(self, message: range) -> Iterator[_Field]:
        start = message.start
        while start < message.stop:
            head = self._read(start, start + _LONGEST_TAG_OR_SIZE + _LONGEST_VARINT)
            tag, used = _varint(head, 0, _LONGEST_TAG_OR_SIZE)
            number, wire_type = divmod(tag, 8)
            if wire_type == _SIZED:
                size, used = _varint(head, used, _LONGEST_TAG_OR_SIZE)
            elif wire_type == _VARINT:
                size = _varint(head, used, _LONGEST_VARINT)[1] - used
            elif wire_type in _FIXED_BYTES:
                size = _FIXED_BYTES[wire_type]
            else:
                raise _Irregular
            contents = range(start + used, start + used + size)
            self._fields_walked += 1
            if contents.stop > message.stop or self._fields_walked > _MAX_FIELDS:
                raise _Irregular
            yield _Field(number, start, contents)
            start = contents.stop

    def _read(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        return self._file.read(stop - start)


def _varint(data: bytes, start: int, longest: int) -> tuple[int, int]:
    """A number, and where it ends. It has seven bits in each byte, lowest first; a high bit says that more follow."""
    value = 0
    for count, byte in enumerate(data[start : start + longest]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise _Irregular


def _encoded(number: int, contents: bytes) -> bytes:
    """A field that holds bytes or a message."""
    head = bytearray()
    for value in (number * 8 + _SIZED, len(contents)):
        while value >= 0x80:
            head.append(value & 0x7F | 0x80)
            value >>= 7
        head.append(value)
    return bytes(head) + contents
