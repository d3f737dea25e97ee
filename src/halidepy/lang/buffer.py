"""Buffer: a NumPy array placed in space.

NumPy lists axes outermost first and Halide innermost first, so they are reversed on the way in and on the way out:
an array of shape (height, width) is a Buffer indexed [x, y].
"""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from halidepy.errors import HalideError
from halidepy.ir.expr import Call
from halidepy.ir.function import Image, Parameter
from halidepy.ir.types import I32, TYPE_OF_DTYPE, Number
from halidepy.lang import arrays, pictures
from halidepy.lang.expr import Expr, HalideValueError, Value, as_coordinates, as_number
from halidepy.lang.names import unique_name
from halidepy.lang.promotion import is_exact
from halidepy.lang.residence import Resident
from halidepy.lang.shaped import Shaped
from halidepy.lang.types import Type, as_type
from halidepy.runtime.gpu import mirrors

if TYPE_CHECKING:
    import PIL.Image


class HalideIndexError(HalideError, IndexError):
    """A HalideError in a place where programs written for Halide expect an IndexError."""


class BufferDimension:
    def __init__(self, min: int, extent: int, stride: int) -> None:
        self._min, self._extent, self._stride = min, extent, stride

    def min(self) -> int:
        return self._min

    def extent(self) -> int:
        return self._extent

    def max(self) -> int:
        return self._min + self._extent - 1

    def stride(self) -> int:
        """In elements."""
        return self._stride


class Buffer(Shaped[int], Resident):
    """`Buffer(array, name="", reverse_axes=True)` shares the memory of an array from NumPy, or from any library
    that has DLPack. A Pillow image is copied, and indexed [x, y, channel].

    `Buffer(type, sizes, [storage_order], name="")` allocates zeroes, and `Buffer()` is undefined.
    """

    __iter__ = None  # or Python would iterate by indexing from 0, wherever the Buffer starts

    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, buffer: arrays.ArraySource, name: str = "", reverse_axes: bool = True) -> None: ...
    @overload
    def __init__(self, type: Type, sizes: Sequence[int], name: str = "") -> None: ...
    @overload
    def __init__(self, type: Type, sizes: Sequence[int], storage_order: Sequence[int], name: str = "") -> None: ...

    def __init__(self, *args: Any, **options: Any) -> None:
        self._held: Image | None = None
        self._name = ""
        self._called_as: Parameter | None = None
        self._bound: weakref.WeakSet[Parameter] | None = None
        if "type" in options or (args and isinstance(args[0], Type)):
            self._allocate(*args, **options)
        elif args or options:
            self._share(*args, **options)

    def _allocate(
        self, type: Type, sizes: Sequence[int], storage_order: Sequence[int] | str | None = None, name: str = ""
    ) -> None:
        order, name = (None, storage_order) if isinstance(storage_order, str) else (storage_order, name)
        array = arrays.allocate(as_type(type), arrays.as_integers("A Buffer's sizes", sizes), order)
        self._hold(array, (0,) * array.ndim)
        self._name = name

    def _share(self, buffer: Any, name: str = "", reverse_axes: bool = True) -> None:
        array = arrays.view(buffer)
        # Even unreversed it is a new view, so that reshaping the user's array in place cannot reshape this.
        self._hold(array.T if reverse_axes else array.view(), (0,) * array.ndim)
        self._name = name

    def _hold(self, array: NDArray[Any], mins: Sequence[int]) -> None:
        self._held = Image(array, tuple(mins))
        mirrors.of_buffers[id(array)] = array

    @staticmethod
    def _of(image: Image, name: str = "") -> Buffer:
        buffer = Buffer()
        buffer._name = name
        buffer._place(*image)
        return buffer

    @staticmethod
    def make_scalar(type: Type, name: str = "") -> Buffer:
        return Buffer(type, [], name)

    @staticmethod
    def make_interleaved(type: Type, width: int, height: int, channels: int, name: str = "") -> Buffer:
        return Buffer(type, [width, height, channels], [2, 0, 1], name)

    @staticmethod
    def make_with_shape_of(src: arrays.ArraySource, name: str = "") -> Buffer:
        """New memory with the same type, bounds and order of dimensions in memory."""
        array, mins = as_buffer(src)._image
        order = sorted(range(array.ndim), key=lambda dimension: abs(array.strides[dimension]))
        return Buffer._of(Image(arrays.allocate(TYPE_OF_DTYPE[array.dtype], array.shape, order), mins), name)

    def allocate(self) -> None:
        """Swap this Buffer's memory for new, zeroed memory."""
        self._place(*Buffer.make_with_shape_of(self)._image)

    # What the compiler sees.

    @property
    def _image(self) -> Image:
        if self._held is None:
            raise HalideError("This Buffer is undefined.", "Make it from an array, or from a type and sizes.")
        return self._held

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

    def __getstate__(self) -> tuple[dict[str, Any], list[Parameter]]:
        if self.defined():
            self.copy_to_host()
        return self.__dict__ | {"_bound": None}, list(self._bound or ())

    def __setstate__(self, state: tuple[dict[str, Any], list[Parameter]]) -> None:
        self.__dict__.update(state[0], _bound=weakref.WeakSet(state[1]))

    # Description.

    def name(self) -> str:
        self._name = self._name or unique_name("b")
        return self._name

    def set_name(self, name: str) -> None:
        self._name = name
        if self._called_as is not None:
            self._called_as.name = self.name()

    def defined(self) -> bool:
        return self._held is not None

    def same_as(self, other: Buffer) -> bool:
        return self is other

    def type(self) -> Type:
        return Type._of(TYPE_OF_DTYPE[self._image.array.dtype])

    def dimensions(self) -> int:
        return self._image.array.ndim

    def dim(self, dimension: int) -> BufferDimension:
        array, mins = self._image
        require_dimension(self.name(), array.ndim, dimension)
        return BufferDimension(mins[dimension], array.shape[dimension], array.strides[dimension] // array.itemsize)

    def _extent(self, dimension: int) -> int:
        return self._image.array.shape[dimension] if dimension < self.dimensions() else 1

    def number_of_elements(self) -> int:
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

    def _repr_png_(self) -> bytes | None:
        """What Jupyter shows. For a Buffer that is no image it is None, and Jupyter shows the text instead."""
        return pictures.preview(np.asarray(self)) if self.defined() else None

    # Elements.

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._current().T, dtype, copy=copy)

    def __buffer__(self, flags: int) -> memoryview:
        return self._current().T.data

    def __dlpack__(self, **options: Any) -> Any:
        """For any library's `from_dlpack`. The axes are in NumPy's order, and the mins are left behind."""
        array = self._current().T
        if any(stride < 0 for stride in array.strides):  # PyTorch would end the process
            if options.get("copy") is False:
                raise BufferError(f"{self.name()} runs backwards in memory, so it can be exported only as a copy.")
            array = array.copy()
        return array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._image.array.__dlpack_device__()

    def to_pillow(self) -> PIL.Image.Image:
        """An image with the same values, from a grey, planar or interleaved Buffer of a type that Pillow has."""
        return pictures.to_pillow(np.asarray(self))

    @overload
    def __getitem__(self, index: int | Sequence[int]) -> Any: ...
    @overload
    def __getitem__(self, index: Value | Sequence[Value]) -> Expr: ...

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

    def contains(self, coords: Sequence[int]) -> bool:
        if len(coords) > self.dimensions():
            raise self._wrong_count(coords)
        return all(self.dim(i).min() <= at <= self.dim(i).max() for i, at in enumerate(coords))

    def fill(self, value: Any) -> None:
        self._writable()[...] = self._element(value)

    def all_equal(self, value: Any) -> bool:
        return bool(np.all(self._current() == self._element(value)))

    def for_each_element(self, f: Callable[[list[int]], object]) -> None:
        """Call `f` with each position, the first dimension changing fastest."""
        array, mins = self._image
        spans = [range(low, low + extent) for low, extent in zip(mins, array.shape)]
        for position in itertools.product(*reversed(spans)):
            f(list(reversed(position)))

    def copy(self) -> Buffer:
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
            raise HalideIndexError(
                f"The position {list(position)} is out of bounds for {self!r}.",
                "Keep each coordinate between its dimension's min and max.",
            )
        return offsets

    def _wrong_count(self, values: Sequence[object]) -> HalideError:
        return HalideValueError(
            f"{self.name()} has {self.dimensions()} dimensions, but was given values for {len(values)}.",
            "Give one for each dimension.",
        )

    def _element(self, value: object) -> Number:
        return as_element(self.name(), self.type(), value)

    def _writable(self) -> NDArray[Any]:
        if not self._image.array.flags.writeable:
            raise HalideError(f"{self.name()} shares a read-only array.", "Write to a copy of it.")
        return self._current(will_write=True)

    # Other views of the same memory. Each method that changes this Buffer has a twin that returns a new one.

    def set_min(self, mins: Sequence[int]) -> None:
        array, old = self._image
        if len(mins) > array.ndim:
            raise self._wrong_count(mins)
        self._place(array, [*arrays.as_integers("A Buffer's mins", mins), *old[len(mins) :]])

    def translate(self, dimension: int | Sequence[int], dx: int | None = None) -> None:
        """Move along one dimension, or along each of the first few by a list of distances."""
        if dx is None:
            for each, distance in enumerate(arrays.as_integers("The distances", dimension)):
                self.translate(each, distance)
            return
        (axis,) = arrays.as_integers("The dimension", [dimension])
        self.set_min([*self._image.mins[:axis], self.dim(axis).min() + dx])

    def crop(
        self, dimension: int | Sequence[tuple[int, int]], min: int | None = None, extent: int | None = None
    ) -> None:
        """Keep a range of one dimension, or of each of the first few by a list of (min, extent)."""
        if isinstance(dimension, Sequence):
            for each, span in enumerate(dimension):
                self.crop(each, *span)
            return
        low, size = arrays.as_integers("A crop's min and extent", [min, extent])
        array, mins = self._image
        span_now = self.dim(dimension)
        start = low - span_now.min()
        if not 0 <= start <= start + size <= span_now.extent():
            raise HalideIndexError(
                f"{size} elements from {low} do not lie within dimension {dimension} of {self!r}.",
                "Crop to a range that the Buffer has.",
            )
        kept = array[(slice(None),) * dimension + (slice(start, start + size),)]
        self._place(kept, [*mins[:dimension], low, *mins[dimension + 1 :]])

    def slice(self, dimension: int, pos: int | None = None) -> None:
        """Drop a dimension, keeping the elements at `pos` in it (by default, its min)."""
        array, mins = self.cropped(dimension, self.dim(dimension).min() if pos is None else pos, 1)._image
        self._place(array.squeeze(dimension), mins[:dimension] + mins[dimension + 1 :])

    def embed(self, dimension: int, pos: int = 0) -> None:
        """Insert a dimension whose only coordinate is `pos`."""
        array, mins = self._image
        require_dimension(self.name(), array.ndim + 1, dimension)
        self._place(np.expand_dims(array, dimension), [*mins[:dimension], pos, *mins[dimension:]])

    def add_dimension(self) -> None:
        self.embed(self.dimensions())

    def transpose(self, d1: int | Sequence[int], d2: int | None = None) -> None:
        """Swap two dimensions, or move each to the place that a list gives for it."""
        array, mins = self._image
        if d2 is None:
            places = arrays.as_integers("The order of dimensions", d1)
            arrays.require_permutation(places, array.ndim)
            order = [places.index(place) for place in range(array.ndim)]
        else:
            a, b = arrays.as_integers("The dimensions to swap", [d1, d2])
            for dimension in (a, b):
                require_dimension(self.name(), array.ndim, dimension)
            order = [{a: b, b: a}.get(dimension, dimension) for dimension in range(array.ndim)]
        self._place(array.transpose(order), [mins[dimension] for dimension in order])

    def _changed(self, change: Callable[..., None], *args: object) -> Buffer:
        result = Buffer._of(self._image)
        change(result, *args)
        return result

    def translated(self, dimension: int | Sequence[int], dx: int | None = None) -> Buffer:
        return self._changed(Buffer.translate, dimension, dx)

    def cropped(
        self, dimension: int | Sequence[tuple[int, int]], min: int | None = None, extent: int | None = None
    ) -> Buffer:
        return self._changed(Buffer.crop, dimension, min, extent)

    def sliced(self, dimension: int, pos: int | None = None) -> Buffer:
        return self._changed(Buffer.slice, dimension, pos)

    def embedded(self, dimension: int, pos: int = 0) -> Buffer:
        return self._changed(Buffer.embed, dimension, pos)

    def transposed(self, d1: int | Sequence[int], d2: int | None = None) -> Buffer:
        return self._changed(Buffer.transpose, d1, d2)

    def reverse_axes(self) -> Buffer:
        return self.transposed(range(self.dimensions())[::-1])


def as_buffer(value: Any) -> Buffer:
    """A Buffer itself, or an array as one with its axes reversed."""
    if isinstance(value, Buffer):
        return value
    buffer = Buffer(value)
    del mirrors.of_buffers[id(buffer._image.array)]  # its owner has no Buffer with which to say that it has changed
    return buffer


def as_element(name: str, type_: Type, value: object) -> Number:
    """A number to store. It is rounded to a float type, but must fit an integer type exactly."""
    number = as_number(value)
    if number is not None and type_.is_float():
        return type_._ir.round(number)
    if number is None or not is_exact(type_._ir, number):
        raise HalideError(f"{name} has the type {type_}, so it cannot hold {value!r}.", "Pass a number of that type.")
    return bool(number) if type_.is_bool() else int(number)


def require_dimension(name: str, dimensions: int, dimension: int) -> None:
    if not 0 <= dimension < dimensions:
        raise HalideIndexError(f"{name} has no dimension {dimension}.", f"Count from 0, and stay below {dimensions}.")


def _as_position(index: object) -> list[int] | None:
    numbers = [as_number(value) for value in (index if isinstance(index, tuple | list) else [index])]
    integers = [number for number in numbers if isinstance(number, int)]
    return integers if len(integers) == len(numbers) else None
