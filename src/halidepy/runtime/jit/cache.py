"""The disk cache of machine code. It is only ever a shortcut: an entry that cannot be read or written is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

import llvmlite
import platformdirs

MOST_BYTES = 256 << 20
_CHECKSUM_BYTES = 32
_SUFFIX = ".halidepy"
_WRITES_BETWEEN_TRIMS = 16


def folder() -> Path:
    return Path(os.environ.get("HALIDEPY_CACHE_DIR") or platformdirs.user_cache_dir("halidepy"))


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr((_compiler_identity(), *parts)).encode()).hexdigest()


@cache
def _compiler_identity() -> str:
    """Any change to the compiler's source, or to LLVM, makes every old entry a miss."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256(llvmlite.__version__.encode())
    for part in ("target", "ir", "interpreters", "analysis", "lower", "codegen", "runtime"):
        for folder_name, _, names in sorted(os.walk(package / part)):
            for name in sorted(name for name in names if name.endswith((".py", ".ll"))):
                digest.update(Path(folder_name, name).read_bytes())
    return digest.hexdigest()


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def read(key: str) -> bytes | None:
    path = folder() / (key + _SUFFIX)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    if stored[:_CHECKSUM_BYTES] != _checksum(key, stored[_CHECKSUM_BYTES:]):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # the least recently used go first
    return stored[_CHECKSUM_BYTES:]


def write(key: str, contents: bytes) -> None:
    with contextlib.suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        # Under its final name, an entry is always whole. What a killed process leaves is trimmed like any other.
        with tempfile.NamedTemporaryFile(dir=folder(), suffix=_SUFFIX, delete=False) as file:
            file.write(_checksum(key, contents) + contents)
        os.replace(file.name, folder() / (key + _SUFFIX))
        if int(key, 16) % _WRITES_BETWEEN_TRIMS == 0:  # listing a full cache takes as long as a small compile
            trim()


def trim() -> None:
    """Other processes may be renaming and removing entries meanwhile, or on Windows holding them open."""
    entries, total = [], 0
    for path in folder().glob("*" + _SUFFIX):
        with contextlib.suppress(OSError):
            entries.append((path.stat(), path))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()
