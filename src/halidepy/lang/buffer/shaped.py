"""The names for the first three dimensions of an image."""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from halidepy.errors import HalideAttributeError, HalideIndexError
from halidepy.lang.left_out import refuse_if_left_out

Size = TypeVar("Size", covariant=True)


class DimensionLike(Protocol[Size]):
    def min(self) -> Size: ...
    def extent(self) -> Size: ...
    def max(self) -> Size: ...


class Shaped(Generic[Size]):
    """A Buffer knows its sizes as ints. An ImageParam has Exprs for them."""

    def name(self) -> str:
        raise NotImplementedError

    def dim(self, dimension: int) -> DimensionLike[Size]:
        raise NotImplementedError

    def _extent(self, dimension: int) -> Size:
        return self.dim(dimension).extent()

    def width(self) -> Size:
        """The extent of dimension 0. A Buffer that lacks it gives 1."""
        return self._extent(0)

    def height(self) -> Size:
        """The extent of dimension 1. A Buffer that lacks it gives 1."""
        return self._extent(1)

    def channels(self) -> Size:
        """The extent of dimension 2. A Buffer that lacks it gives 1."""
        return self._extent(2)

    def left(self) -> Size:
        """The first coordinate of dimension 0."""
        return self.dim(0).min()

    def right(self) -> Size:
        """The last coordinate of dimension 0."""
        return self.dim(0).max()

    def top(self) -> Size:
        """The first coordinate of dimension 1."""
        return self.dim(1).min()

    def bottom(self) -> Size:
        """The last coordinate of dimension 1."""
        return self.dim(1).max()

    if not TYPE_CHECKING:  # a checker would take every misspelt name for an attribute

        def __getattr__(self, name):
            if name in ("shape", "dtype", "ndim"):
                raise HalideAttributeError(
                    f"{self.name()} is not a NumPy array, so it has no {name}.",
                    "Call its width(), height(), dim(i).extent(), dimensions() or type().",
                )
            refuse_if_left_out(name)
            return object.__getattribute__(self, name)


def require_dimension(name: str, dimensions: int, dimension: int) -> None:
    if dimension not in range(dimensions):
        raise HalideIndexError(f"{name} has no dimension {dimension!r}.", f"Count from 0, and stay below {dimensions}.")
