"""The outside of a file: a header, the table, the Buffers' elements, and a checksum of all three."""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Sequence

from halidepy.errors import HalideError
from halidepy.lang.storing.limits import MAX_TABLE_BYTES, require, require_at_most

MAGIC = b"\x89HLPY\r\n\x1a"
"""As in PNG's, the odd bytes show at once if the file has been passed on as text."""
VERSION = 1
HEADER = struct.Struct("<8sIQQ")
"""The magic, the version, and the sizes of the table and of the elements."""
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_HALIDES_START = re.compile(rb".\0{3,9}.\0.\0\x04\0\x08\0\x0c\0", re.DOTALL)
"""Halide's FlatBuffer has no magic. It starts with a small offset, some padding, and the offsets of its fields."""


def seal(table: bytes, elements: Sequence[bytes | memoryview]) -> bytes:
    parts = [HEADER.pack(MAGIC, VERSION, len(table), sum(map(len, elements))), table, *elements]
    checksum = hashlib.sha256()
    for part in parts:
        checksum.update(part)
    return b"".join([*parts, checksum.digest()])


def check_header(start: bytes, size: int, name: str) -> int:
    """Gives the table's size. It needs only a file's first bytes and its size, so a wrong file is never read whole."""
    if _HALIDES_START.match(start):
        raise HalideError(
            f"{name} was written by Halide itself, whose format halidepy does not read.",
            "Build the pipeline with halidepy, and store it again.",
        )
    if not MAGIC.startswith(start[: len(MAGIC)]):
        raise HalideError(f"{name} is not a stored pipeline.", "Pass what hl.serialize_pipeline wrote.")
    require(len(start) >= HEADER.size, "it is truncated within its header")
    _, version, table_bytes, element_bytes = HEADER.unpack_from(start)
    if not 1 <= version <= VERSION:
        raise HalideError(
            f"{name} is in version {version} of the format, and this halidepy reads up to version {VERSION}.",
            "Upgrade halidepy.",
        )
    expected = HEADER.size + table_bytes + element_bytes + _CHECKSUM_BYTES
    fault = "it is truncated" if size < expected else "it is too long"
    require(size == expected, f"{fault}, with {size:,} bytes where its header says {expected:,}")
    require_at_most(table_bytes, MAX_TABLE_BYTES, "bytes in its table")
    return int(table_bytes)


def unseal(data: bytes, name: str) -> tuple[bytes, memoryview]:
    """The table and the elements."""
    end = HEADER.size + check_header(data[: HEADER.size], len(data), name)
    sealed = memoryview(data)[:-_CHECKSUM_BYTES]
    require(hashlib.sha256(sealed).digest() == data[-_CHECKSUM_BYTES:], "it is damaged, as its checksum shows")
    return data[HEADER.size : end], sealed[end:]
