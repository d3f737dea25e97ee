"""What a pipeline is given when it runs: scalars, input images, and the buffers that receive its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, SupportsFloat

from halidepy.errors import HalideError, HalideValueError, counted, user_site
from halidepy.ir import expr as ir
from halidepy.ir.function import Image, Parameter
from halidepy.ir.schedule import MemoryType
from halidepy.lang.buffer.arrays import ArraySource, as_count
from halidepy.lang.buffer.buffer import Buffer, as_buffer, as_element
from halidepy.lang.buffer.shaped import Shaped, require_dimension
from halidepy.lang.expr.expr import (
    Expr,
    ExprLike,
    IntoExpr,
    Range,
    as_coordinates,
    as_index,
    as_node,
    as_number,
    as_ranges,
    is_given,
)
from halidepy.lang.expr.promotion import convert
from halidepy.lang.expr.types import Type, as_type
from halidepy.lang.mistakes import NotAnArray, colour_hint
from halidepy.lang.names import name_or_unique, unique_name
from halidepy.lang.pickling import Records
from halidepy.lang.schedule.loops import check_choice

if TYPE_CHECKING:
    from halidepy.lang.func.func import Func
    from halidepy.lang.storing.parameter import Parameter as Handle


class Param(ExprLike):
    """A scalar whose value can change between runs without a recompile.

    The forms are `Param(type, name)`, `Param(type, name, value)` and `Param(type, value)`. Use it as an Expr, and give
    it a value before the pipeline runs.
    """

    __hash__ = object.__hash__  # `==` builds an Expr, but a Param can still be a dictionary's key

    def __init__(self, type: Type, name: Any = "", value: Any = None) -> None:
        if not isinstance(name, str):
            name, value = "", name
        self._parameter = Parameter(name or unique_name("p"), as_type(type), None)
        if value is not None:
            self.set(value)

    @property
    def _node(self) -> ir.Variable:
        return self._parameter.variable

    def name(self) -> str:
        """The name that messages show, and by which a Callable takes it."""
        return self._parameter.name

    def type(self) -> Type:
        """The type of its value."""
        return Type._of(self._parameter.type)

    def parameter(self) -> Handle:
        """For `deserialize_pipeline`, to put this in the place of a stored input."""
        return _handle(self._parameter)

    def set(self, value: SupportsFloat) -> None:
        """Give it the value that later calls of `realize` use. An integer type must hold the number exactly."""
        self._parameter.argument = as_element(self.name(), self.type(), value)

    def set_range(self, min: IntoExpr | None, max: IntoExpr | None) -> None:
        """Promise that the value lies in this range, ends included. Each run checks it."""
        self.set_min_value(min)
        self.set_max_value(max)

    def set_min_value(self, min: IntoExpr | None) -> None:
        """Promise that the value is at least `min`. Each run checks it. None takes the promise back."""
        self._parameter.record = replace(self._parameter.record, lowest=self._limit(min))

    def set_max_value(self, max: IntoExpr | None) -> None:
        """Promise that the value is at most `max`. Each run checks it. None takes the promise back."""
        self._parameter.record = replace(self._parameter.record, highest=self._limit(max))

    def set_estimate(self, value: Any) -> None:
        """A typical value, for choosing a schedule. It promises nothing."""
        _estimate(self._parameter, self._node, self._limit(value))

    def min_value(self) -> Expr:
        """The least value that it was promised to have, or an undefined Expr if there is none."""
        return Expr(self._parameter.record.lowest)

    def max_value(self) -> Expr:
        """The greatest value that it was promised to have, or an undefined Expr if there is none."""
        return Expr(self._parameter.record.highest)

    def _limit(self, value: IntoExpr | None) -> ir.Expr | None:
        if not is_given(value):
            return None
        if as_number(value) is not None:
            return ir.Const(self._parameter.type, as_element(self.name(), self.type(), value))
        return convert(self._parameter.type, _known_on_entry(f"The range of {self.name()}", as_node(value)))

    def __bool__(self) -> bool:
        """Left alone, `if flag:` would always be true."""
        raise HalideValueError(
            f"Python cannot test the Param {self.name()}, because it has no value until the pipeline runs.",
            f"Use hl.select({self.name()}, a, b) in place of `if`.",
        )

    def __repr__(self) -> str:
        return f"<halide.Param '{self.name()}' type {self.type()}>"


def _handle(parameter: Parameter | None) -> Handle:
    from halidepy.lang.storing.parameter import Parameter as Handle  # it is built on the classes here

    return Handle._of(parameter)


def _known_on_entry(what: str, node: ir.Expr) -> ir.Expr:
    if node.reads_data or not all(isinstance(variable.owner, Parameter) for variable in node.variables):
        raise HalideError(
            f"{what} must be known before the pipeline starts, but {node} is not.",
            "Build it from constants, Params and the sizes of images.",
        )
    return node


def _estimate(parameter: Parameter, variable: ir.Variable, value: ir.Expr | None) -> None:
    others = tuple(estimate for estimate in parameter.record.estimates if estimate[0] is not variable)
    parameter.record = replace(parameter.record, estimates=others if value is None else (*others, (variable, value)))


class Dimension:
    """One dimension of an input or output. Each run checks what is set here, and the compiler relies on it.

    A constraint may use constants, Params and the sizes of images, and None removes it. The methods that set one return
    the Dimension, so they chain.
    """

    def __init__(self, parameter: Parameter, dimension: int) -> None:
        require_dimension(parameter.name, parameter.dimensions or 0, dimension)
        self._parameter, self._shape = parameter, parameter.shape(dimension)

    def dim(self, dimension: int) -> Dimension:
        """Another dimension of the same image, so that one chain of calls can constrain several."""
        return Dimension(self._parameter, dimension)

    def min(self) -> Expr:
        """The first coordinate, as an Expr."""
        return Expr(self._shape.min)

    def extent(self) -> Expr:
        """How many coordinates there are, as an Expr."""
        return Expr(self._shape.extent)

    def max(self) -> Expr:
        """The last coordinate, `min + extent - 1`, as an Expr."""
        return self.min() + self.extent() - 1

    def stride(self) -> Expr:
        """How many elements apart in memory two neighbours in this dimension are, as an Expr."""
        return Expr(self._shape.stride)

    def set_min(self, min: IntoExpr | None) -> Self:
        """Require the first coordinate to be `min`."""
        return self._constrain(self._shape.min, min)

    def set_extent(self, extent: IntoExpr | None) -> Self:
        """Require the extent to be `extent`. With `dim.extent() / 8 * 8`, it must be a multiple of 8."""
        return self._constrain(self._shape.extent, extent)

    def set_stride(self, stride: IntoExpr | None) -> Self:
        """Require the stride to be `stride` elements.

        With no constraint, the JIT takes any stride. An exported function needs a stride of 1 in dimension 0, unless
        that is set to another, or to None.
        """
        if self._shape == self._parameter.shape(0):
            self._parameter.record = replace(self._parameter.record, has_any_stride=not is_given(stride))
        return self._constrain(self._shape.stride, stride)

    def set_bounds(self, min: IntoExpr | None, extent: IntoExpr | None) -> Self:
        """`set_min` and `set_extent` together."""
        return self.set_min(min).set_extent(extent)

    def set_estimate(self, min: IntoExpr | None, extent: IntoExpr | None) -> Self:
        """Typical bounds, for choosing a schedule. They promise nothing."""
        for variable, value in ((self._shape.min, min), (self._shape.extent, extent)):
            _estimate(self._parameter, variable, as_index(value) if is_given(value) else None)
        return self

    def _constrain(self, variable: ir.Variable, value: IntoExpr | None) -> Self:
        record = self._parameter.record
        constraints = [constraint for constraint in record.constraints if constraint[0] is not variable]
        if is_given(value):
            node = _known_on_entry(f"The shape of {self._parameter.name}", as_index(value))
            constraints.append((variable, node, user_site()))
        self._parameter.record = replace(record, constraints=tuple(constraints))
        return self


class OutputImageParam(Shaped[Expr]):
    """The shape of a buffer that is not known until the pipeline runs."""

    def __init__(self, parameter: Parameter | None = None) -> None:
        self._defined_as = parameter

    @property
    def _parameter(self) -> Parameter:
        if self._defined_as is None:
            raise HalideError("This image parameter is undefined.", "Make it with a type and a number of dimensions.")
        return self._defined_as

    def defined(self) -> bool:
        """Whether it has a type and a number of dimensions. One that was made with no arguments does not."""
        return self._defined_as is not None

    def name(self) -> str:
        """The name that messages show, and by which a Callable takes it."""
        return self._parameter.name

    def type(self) -> Type:
        """The type of its elements."""
        return Type._of(self._parameter.type)

    def parameter(self) -> Handle:
        """For `deserialize_pipeline`, to put this in the place of a stored input."""
        return _handle(self._defined_as)

    def dimensions(self) -> int:
        """How many coordinates it is indexed with."""
        return self._parameter.dimensions or 0

    def dim(self, dimension: int) -> Dimension:
        """One of its dimensions, whose min, extent and stride can be read or constrained. Number 0 is x."""
        return Dimension(self._parameter, dimension)

    def set_estimates(self, estimates: Sequence[Range | tuple[IntoExpr, IntoExpr]]) -> Self:
        """Tell the autoscheduler its typical bounds: a (min, extent) for each dimension. They promise nothing."""
        ranges = as_ranges(estimates)
        if len(ranges) != self.dimensions():
            raise HalideError(
                f"{self.name()} has {counted(self.dimensions(), 'dimension')},"
                f" but was given estimates for {len(ranges)}.",
                "Give one (min, extent) for each dimension.",
            )
        for dimension, estimate in enumerate(ranges):
            self.dim(dimension).set_estimate(*estimate)
        return self

    def host_alignment(self) -> int:
        """The bytes that `set_host_alignment` promised, or else the size of an element."""
        return self._parameter.record.host_alignment or self._parameter.type.bytes

    def set_host_alignment(self, alignment: int) -> Self:
        """Promise that the first element's address is a multiple of this many bytes."""
        if as_count("An alignment", alignment) < 1 or alignment & (alignment - 1):
            raise HalideError(f"An address cannot be aligned to {alignment} bytes.", "Use a power of two.")
        self._parameter.record = replace(self._parameter.record, host_alignment=alignment)
        return self

    def store_in(self, memory_type: MemoryType) -> Self:
        """Never needed: the caller's array is used where it lies, and a GPU keeps it in its ordinary memory."""
        check_choice(memory_type, MemoryType)
        return self

    def __getstate__(self) -> tuple[Records, dict[str, Any]]:
        return Records([self._defined_as]), self.__dict__

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        self.__dict__.update(state[1])

    def __repr__(self) -> str:
        kind = type(self).__name__
        if not self.defined():
            return f"<halide.{kind} {kind}()>"
        return f"<halide.{kind} '{self.name()}', dims: {self.dimensions()}, type: {self.type()}>"


class ImageParam(OutputImageParam, NotAnArray):
    """An input image that can change between runs without a recompile.

    `ImageParam(type, dimensions, name)` takes the type of its elements and how many dimensions it has. Index it in
    definitions, and `set` it before the pipeline runs.
    """

    def __init__(self, type: Type | None = None, dimensions: int = 0, name: str = "") -> None:
        rank = as_count("An ImageParam's number of dimensions", dimensions)
        super().__init__(None if type is None else Parameter(name_or_unique(name, "p"), as_type(type), rank))
        self._buffer = Buffer()

    def set(self, buffer: ArraySource) -> None:
        """Bind the image that later calls of `realize` read: a Buffer, or an array with its axes reversed."""
        buffer = as_buffer(buffer)
        if not buffer.defined():
            self._parameter.argument = None
        elif (buffer.type(), buffer.dimensions()) == (self.type(), self.dimensions()):
            buffer._bind(self._parameter)
        else:
            raise HalideError(
                f"{self.name()} takes {counted(self.dimensions(), 'dimension')} of {self.type()}, "
                f"but was given {buffer.dimensions()} of {buffer.type()}.",
                f"Convert the array with .astype(np.{self._parameter.type.dtype}), or declare the ImageParam to match."
                if buffer.dimensions() == self.dimensions()
                else f"Declare the ImageParam to match.{colour_hint(buffer.dimensions(), self.dimensions())}",
            )
        self._buffer = buffer

    def get(self) -> Buffer:
        """The Buffer that is bound to it, or an undefined one if there is none."""
        image = self._parameter.argument
        if image is not self._buffer._held:  # infer_input_bounds or a Parameter has bound it since
            self.set(Buffer._of(image, self.name()) if isinstance(image, Image) else Buffer())
        return self._buffer

    def reset(self) -> None:
        """Unbind its Buffer."""
        self.set(Buffer())

    def __getitem__(self, index: Any) -> Expr:
        coordinates = as_coordinates(self.name(), self.dimensions(), index)
        return Expr(ir.Call(self._parameter.type, self._parameter, coordinates))

    def in_(self, f: Func | Sequence[Func] | None = None) -> Func:
        """A Func that copies this image, which the given consumers (by default, all) read in its place."""
        from halidepy.lang.func.wrappers import wrap  # Funcs read images, so that module imports this one

        return wrap(self._parameter, f)

    def trace_loads(self) -> None:
        """Print the coordinates and the value of each read of this image, as the pipeline runs."""
        self._parameter.record = replace(self._parameter.record, trace_loads=True)
