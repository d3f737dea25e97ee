"""Buffer: a NumPy array placed in space.

NumPy lists axes outermost first and Halide innermost first, so they are reversed on the way in and on the way out:
an array of shape (height, width) is a Buffer indexed [x, y].
"""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from halidepy.errors import HalideError, HalideIndexError, HalideTypeError, counted
from halidepy.ir.expr import Call
from halidepy.ir.function import Image, Parameter
from halidepy.ir.types import TYPE_OF_DTYPE, Number
from halidepy.lang.buffer import arrays
from halidepy.lang.buffer.protocols import ArrayProtocols
from halidepy.lang.buffer.views import Viewable
from halidepy.lang.expr.expr import Expr, IntoExpr, as_coordinates, as_number
from halidepy.lang.expr.promotion import is_exact
from halidepy.lang.expr.types import Type, as_type
from halidepy.lang.mistakes import ReadByIndex
from halidepy.lang.names import as_name
from halidepy.runtime.gpu import device_buffers


class Buffer(Viewable, ArrayProtocols, ReadByIndex):
    """An array of one type, whose coordinates in each dimension start at a min of its own.

    `Buffer(array, name="", reverse_axes=True)` shares the memory of an array from NumPy, or from any library that has
    DLPack. With its axes reversed, an array of shape (height, width) is indexed [x, y]. A Pillow image is copied, and
    indexed [x, y, channel].

    `Buffer(type, sizes, [storage_order], name="")` allocates zeroes. `storage_order` lists the dimensions as they lie
    in memory, innermost first. `Buffer()` is undefined.

    Indexing with ints gives an element. Indexing with Vars or Exprs gives an Expr, for use in a Func.
    """

    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, buffer: arrays.ArraySource, name: str = "", reverse_axes: bool = True) -> None: ...
    @overload
    def __init__(self, type: Type, sizes: Sequence[int], name: str = "") -> None: ...
    @overload
    def __init__(self, type: Type, sizes: Sequence[int], storage_order: Sequence[int], name: str = "") -> None: ...

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__()
        if "type" in options or (args and isinstance(args[0], Type | type | np.dtype)):
            self._allocate(*args, **options)
        elif args or options:
            self._share(*args, **options)

    def _allocate(
        self, type: Type, sizes: Sequence[int], storage_order: Sequence[int] | str | None = None, name: str = ""
    ) -> None:
        element, extents = as_type(type), arrays.as_integers("A Buffer's sizes", sizes)
        order, name = (None, storage_order) if isinstance(storage_order, str) else (storage_order, name)
        array = arrays.allocate(element, extents, order if order is None else arrays.as_integers("The order", order))
        self._hold(array, (0,) * array.ndim)
        self._name = as_name(name)

    def _share(self, buffer: Any, name: str = "", reverse_axes: bool = True) -> None:
        array = arrays.view(buffer)
        # Even unreversed it is a new view, so that reshaping the user's array in place cannot reshape this.
        self._hold(array.T if reverse_axes else array.view(), (0,) * array.ndim)
        self._name = as_name(name)

    @staticmethod
    def make_scalar(type: Type, name: str = "") -> Buffer:
        """A new Buffer of no dimensions. Its one element is `buffer[()]`, and starts at zero."""
        return Buffer(type, [], name)

    @staticmethod
    def make_interleaved(type: Type, width: int, height: int, channels: int, name: str = "") -> Buffer:
        """A new, zeroed Buffer that is indexed [x, y, channel], with each pixel's channels side by side in memory."""
        return Buffer(type, [width, height, channels], [2, 0, 1], name)

    @staticmethod
    def make_with_shape_of(src: arrays.ArraySource, name: str = "") -> Buffer:
        """New memory with the same type, bounds and order of dimensions in memory."""
        array, mins = as_buffer(src)._image
        order = sorted(range(array.ndim), key=lambda dimension: abs(array.strides[dimension]))
        return Buffer._of(Image(arrays.allocate(TYPE_OF_DTYPE[array.dtype], array.shape, order), mins), name)

    @staticmethod
    def make_bounds_query(type: Type, sizes: Sequence[int], name: str = "") -> Buffer:
        """A shape with no memory. Given it as an output, `infer_input_bounds` makes it fit its constraints too."""
        array = arrays.shape_alone(as_type(type), arrays.as_integers("A Buffer's sizes", sizes))
        return Buffer._of(Image(array, (0,) * array.ndim), name)

    def deallocate(self) -> None:
        """Let go of this Buffer's memory, and keep its shape. Until `allocate` is called, it cannot be written."""
        array, mins = self._image
        self._place(arrays.shape_alone(TYPE_OF_DTYPE[array.dtype], array.shape), mins)

    def allocate(self) -> None:
        """Swap this Buffer's memory for new, zeroed memory."""
        self._place(*Buffer.make_with_shape_of(self)._image)

    def __getstate__(self) -> tuple[dict[str, Any], list[Parameter]]:
        if self.defined():
            self.copy_to_host()
        return self.__dict__ | {"_bound": None}, list(self._bound or ())

    def __setstate__(self, state: tuple[dict[str, Any], list[Parameter]]) -> None:
        self.__dict__.update(state[0], _bound=weakref.WeakSet(state[1]))

    # Description.

    def same_as(self, other: Buffer) -> bool:
        """Whether the two are the very same Buffer. Sharing memory is not enough."""
        return self is other

    def number_of_elements(self) -> int:
        """The product of its extents."""
        return self._image.array.size

    def size_in_bytes(self) -> int:
        """From the lowest address to the highest, gaps included."""
        low, high = np.lib.array_utils.byte_bounds(self._image.array)
        return high - low

    def __repr__(self) -> str:
        if not self.defined():
            return "<undefined halide.Buffer>"
        spans = ",".join(f"[{d.min()},{d.extent()},{d.stride()}]" for d in map(self.dim, range(self.dimensions())))
        return f"<halide.Buffer of type {self.type()} shape:[{spans}]>"

    # Elements.

    @overload
    def __getitem__(self, index: int | Sequence[int]) -> Any: ...
    @overload
    def __getitem__(self, index: IntoExpr | Sequence[IntoExpr]) -> Expr: ...

    def __getitem__(self, index: Any) -> Any:
        """An element if every coordinate is an int, and otherwise an Expr that reads one."""
        position = _as_position(index)
        if position is not None:
            return self._current()[self._offsets(position)].item()
        parameter = self._parameter
        return Expr(Call(parameter.type, parameter, as_coordinates(self.name(), self.dimensions(), index)))

    def __setitem__(self, index: Any, value: Any) -> None:
        position = _as_position(index)
        if position is None:
            raise HalideError("A Buffer's elements can be set only at int coordinates.", "Define a Func instead.")
        self._writable()[self._offsets(position)] = self._element(value)

    def __iter__(self) -> Iterator[Any]:
        """The elements of a Buffer of one dimension."""
        if self.dimensions() != 1:
            raise HalideTypeError(
                f"{self.name()} has {counted(self.dimensions(), 'dimension')}, so it cannot be unpacked or iterated.",
                "Use numpy.asarray(buffer) for its rows. Only a Func with several values gives several Buffers.",
            )
        elements: list[Any] = self._current().tolist()
        return iter(elements)

    def contains(self, coords: Sequence[int]) -> bool:
        """Whether the position `coords` lies within its bounds. A shorter list tests only the first dimensions."""
        coords = arrays.as_integers("A position", coords)
        if len(coords) > self.dimensions():
            raise self._wrong_count(coords)
        return all(self.dim(i).min() <= at <= self.dim(i).max() for i, at in enumerate(coords))

    def fill(self, value: Any) -> None:
        """Set every element to `value`. An integer type must hold it exactly."""
        self._writable()[...] = self._element(value)

    def all_equal(self, value: Any) -> bool:
        """Whether every element equals `value`, which for a float type is first rounded to that type."""
        return bool(np.all(self._current() == self._element(value)))

    def for_each_element(self, f: Callable[[list[int]], object]) -> None:
        """Call `f` with each position, the first dimension changing fastest."""
        array, mins = self._image
        spans = [range(low, low + extent) for low, extent in zip(mins, array.shape)]
        for position in itertools.product(*reversed(spans)):
            f(list(reversed(position)))

    def copy(self) -> Buffer:
        """A Buffer with new memory, and the same elements, bounds and order of dimensions in memory."""
        result = Buffer.make_with_shape_of(self)
        result._image.array[...] = self._current()
        return result

    def copy_from(self, src: arrays.ArraySource) -> None:
        """Copy the elements at the positions that both Buffers have."""
        src = as_buffer(src)
        if (src.type(), src.dimensions()) != (self.type(), self.dimensions()):
            raise HalideError(f"{src!r} cannot be copied to {self!r}.", "Give both one type and number of dimensions.")
        shared = []
        for dimension in range(self.dimensions()):
            ours, theirs = self.dim(dimension), src.dim(dimension)
            low, high = max(ours.min(), theirs.min()), min(ours.max(), theirs.max())
            if low > high:
                return
            shared.append((low, high - low + 1))
        self.cropped(shared)._writable()[...] = src.cropped(shared)._current()

    def _offsets(self, position: Sequence[int]) -> tuple[int, ...]:
        array, mins = self._image
        if len(position) != array.ndim:
            raise self._wrong_count(position)
        offsets = tuple(map(operator.sub, position, mins))
        if not all(0 <= offset < extent for offset, extent in zip(offsets, array.shape)):
            last = [low + extent - 1 for low, extent in zip(mins, array.shape)]
            raise HalideIndexError(
                f"The position {list(position)} is out of bounds: {self.name()} runs from {list(mins)} to {last}.",
                "Keep each coordinate in its range. The first is x, and a negative one does not count from the end.",
            )
        return offsets

    def _element(self, value: object) -> Number:
        return as_element(self.name(), self.type(), value)

    def _writable(self) -> NDArray[Any]:
        if not self._has_memory:
            raise HalideError(f"{self.name()} has no memory of its own.", "Call allocate(), or write to a copy of it.")
        if not self._image.array.flags.writeable:
            raise HalideError(f"{self.name()} shares a read-only array.", "Write to a copy of it.")
        return self._current(will_write=True)


def as_buffer(value: Any) -> Buffer:
    """A Buffer itself, or an array as one with its axes reversed."""
    if isinstance(value, Buffer):
        return value
    buffer = Buffer(value)
    del device_buffers.of_buffers[
        id(buffer._image.array)
    ]  # its owner has no Buffer with which to say that it has changed
    return buffer


def as_element(name: str, type_: Type, value: object) -> Number:
    """A number to store. It is rounded to a float type, but must fit an integer type exactly."""
    number = as_number(value)
    if number is not None and type_.is_float():
        return type_._ir.round(number)
    if number is None or not is_exact(type_._ir, number):
        raise HalideError(f"{name} has the type {type_}, so it cannot hold {value!r}.", "Pass a number of that type.")
    return bool(number) if type_.is_bool() else int(number)


def _as_position(index: object) -> list[int] | None:
    numbers = [as_number(value) for value in (index if isinstance(index, tuple | list) else [index])]
    integers = [number for number in numbers if isinstance(number, int)]
    return integers if len(integers) == len(numbers) else None
