"""Objects that know the order in which they were made, for the things that have only an identity to be sorted by."""

from __future__ import annotations

import itertools
from typing import Any, Self

_serials = itertools.count(1)


def next_serial() -> int:
    return next(_serials)


class Numbered:
    """The numbers depend on all that the process has made, but the order of one program's own objects does not."""

    __slots__ = ("serial",)
    serial: int

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        object.__setattr__(self, "serial", next_serial())
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A copy, or one from another process, keeps the number that it was given here."""
        return self.__dict__
