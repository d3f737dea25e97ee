"""Reading a model's file, from a path or from memory."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from dnn import limits
from dnn.errors import error, expect, located
from dnn.graph import Array

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | Array

_LFS_POINTER = b"version https://git-lfs."


def name_of(source: Source) -> str:
    """What messages call the file."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "<memory>"


def read_bytes(source: Source) -> bytes:
    """The file's contents, with the refusals of `opened`."""
    with opened(source) as (file, size):
        return file.read(size)


@contextmanager
def opened(source: Source) -> Iterator[tuple[io.BufferedIOBase, int]]:
    """The file, to be read in any order, and its size. Refuses one that is missing, empty, too large or in Git LFS."""
    with located(name_of(source)):
        try:
            with _seekable(source) as file:
                size = file.seek(0, os.SEEK_END)
                limits.check_file_size(size)
                expect(size, "the file is empty")
                file.seek(0)
                if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                    raise error("this is a Git LFS pointer, not the model; fetch the model with `git lfs pull`")
                file.seek(0)
                yield file, size
        except OSError as problem:
            raise error(f"cannot read the file: {problem.strerror}") from problem


def _seekable(source: Source) -> io.BufferedIOBase:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        return path.open("rb") if path.is_file() else io.BytesIO(path.read_bytes())  # A pipe cannot seek.
    view = memoryview(source)  # type: ignore[arg-type,unused-ignore]
    if view.c_contiguous and view.nbytes:
        return io.BufferedReader(_MemoryFile(view.cast("B")))
    return io.BytesIO(bytes(view))


class _MemoryFile(io.RawIOBase):
    """Reads a buffer where it lies. BytesIO would first copy any buffer but a `bytes`."""

    def __init__(self, view: memoryview) -> None:
        self.view, self.position = view, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self.position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: len(self.view)}[whence]
        return self.position

    def readinto(self, target: Any, /) -> int:
        part = self.view[self.position : self.position + len(target)]
        target[: len(part)] = part
        self.position += len(part)
        return len(part)
