"""What a Buffer is underneath: an array, with the coordinates at which it starts, and the Parameters that follow it."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, Self

from numpy.typing import NDArray

from halidepy.errors import HalideError
from halidepy.ir.function import Image, Parameter
from halidepy.ir.types import I32, TYPE_OF_DTYPE
from halidepy.lang.expr.types import Type
from halidepy.lang.names import as_name, unique_name
from halidepy.runtime.gpu import device_buffers


class PlacedArray:
    def __init__(self) -> None:
        self._held: Image | None = None
        self._name = ""
        self._called_as: Parameter | None = None
        self._bound: weakref.WeakSet[Parameter] | None = None

    def _hold(self, array: NDArray[Any], mins: Sequence[int]) -> None:
        self._held = Image(array, tuple(mins))
        device_buffers.of_buffers[id(array)] = array

    @classmethod
    def _of(cls, image: Image, name: str = "") -> Self:
        buffer = cls()
        buffer._name = name
        buffer._place(*image)
        return buffer

    def name(self) -> str:
        """The name that messages show. If it was given none, one is made up."""
        self._name = self._name or unique_name("b")
        return self._name

    def set_name(self, name: str) -> None:
        """Change the name that messages show."""
        self._name = as_name(name)
        if self._called_as is not None:
            self._called_as.name = self.name()

    def defined(self) -> bool:
        """Whether it has a type and a shape. `Buffer()` does not."""
        return self._held is not None

    def type(self) -> Type:
        """The type of its elements."""
        return Type._of(TYPE_OF_DTYPE[self._image.array.dtype])

    def dimensions(self) -> int:
        """How many coordinates it is indexed with."""
        return self._image.array.ndim

    # What the compiler sees.

    @property
    def _image(self) -> Image:
        if self._held is None:
            raise HalideError("This Buffer is undefined.", "Make it from an array, or from a type and sizes.")
        return self._held

    @property
    def _has_memory(self) -> bool:
        array = self._image.array
        return array.flags.writeable or any(array.strides)

    @property
    def _parameter(self) -> Parameter:
        """What Funcs that read this Buffer call. Most Buffers are never called, so it is made on demand."""
        if self._called_as is None or self._called_as.dimensions != self.dimensions():
            self._called_as = Parameter(self.name(), self.type()._ir, self.dimensions())
            self._bind(self._called_as)
        return self._called_as

    def _bind(self, parameter: Parameter) -> None:
        """Make this the parameter's argument. It sees later crops and moves too."""
        parameter.argument = self._image
        self._bound = self._bound or weakref.WeakSet()
        self._bound.add(parameter)

    def _place(self, array: NDArray[Any], mins: Sequence[int]) -> None:
        if not all(I32.holds(low, low + extent - 1) for low, extent in zip(mins, array.shape)):
            raise HalideError(f"A Buffer that starts at {list(mins)} has coordinates beyond i32.", "Use smaller mins.")
        old = self._held
        self._hold(array, mins)
        for parameter in self._bound or ():
            if parameter.argument is old and parameter.dimensions == array.ndim:
                parameter.argument = self._held
