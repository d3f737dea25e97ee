"""Static libraries. An archive is an index of symbols, and then the object files that define them."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import NamedTuple

from halidepy.target import TargetOS

_MAGIC = b"!<arch>\n"
_APPLE_NAME_BYTES = 20
"""Apple's linker wants each object on a multiple of 8 bytes, which a header and a name of this length make."""


class Member(NamedTuple):
    name: str
    """Of at most 15 characters."""
    code: bytes
    symbols: Sequence[str]


def archive(members: Sequence[Member], system: TargetOS) -> bytes:
    """In the format of BSD for macOS, and of System V, which Windows' linker also reads, for the rest."""
    entry, index = (_bsd_entry, _bsd_index) if system is TargetOS.OSX else (_system_v_entry, _system_v_index)
    entries = [entry(member.name, member.code) for member in members]

    def symbols(start: int) -> list[tuple[bytes, int]]:
        offsets = itertools.accumulate(map(len, entries), initial=start)
        return [(name.encode() + b"\0", offset) for member, offset in zip(members, offsets) for name in member.symbols]

    return b"".join([_MAGIC, index(symbols(len(_MAGIC) + len(index(symbols(0))))), *entries])


def _header(name: str, size: int) -> bytes:
    """The date and the owner are zero, so that the same pipeline always gives the same bytes."""
    return f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{size:<10}`\n".encode()


def _system_v_entry(name: str, data: bytes) -> bytes:
    return b"".join([_header(f"{name}/", len(data)), data, b"\n" * (len(data) % 2)])


def _system_v_index(symbols: Sequence[tuple[bytes, int]]) -> bytes:
    names, offsets = zip(*symbols)
    return _system_v_entry("", struct.pack(f">{1 + len(offsets)}I", len(offsets), *offsets) + b"".join(names))


def _bsd_entry(name: str, data: bytes) -> bytes:
    contents = b"".join([name.encode().ljust(_APPLE_NAME_BYTES, b"\0"), data, b"\0" * (-len(data) % 8)])
    return _header(f"#1/{_APPLE_NAME_BYTES}", len(contents)) + contents


def _bsd_index(symbols: Sequence[tuple[bytes, int]]) -> bytes:
    names = [b"_" + name for name, _ in symbols]
    starts = itertools.accumulate(map(len, names), initial=0)
    table = b"".join(struct.pack("<II", start, offset) for start, (_, offset) in zip(starts, symbols))
    text = b"".join(names)
    text += b"\0" * (-len(text) % 8)
    return _bsd_entry("__.SYMDEF", struct.pack("<I", len(table)) + table + struct.pack("<I", len(text)) + text)
