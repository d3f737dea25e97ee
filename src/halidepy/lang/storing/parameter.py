"""Parameter: a Param or an ImageParam by one interface, for connecting a stored pipeline to its caller."""

from __future__ import annotations

from typing import SupportsFloat

from halidepy.errors import HalideError
from halidepy.ir import function as ir
from halidepy.ir.expr import Const, Variable
from halidepy.ir.schedule import MemoryType
from halidepy.ir.types import Number
from halidepy.lang.buffer.arrays import ArraySource, as_count
from halidepy.lang.buffer.buffer import Buffer
from halidepy.lang.expr.expr import Expr, IntoExpr
from halidepy.lang.expr.types import Type, as_type
from halidepy.lang.func.parameters import Dimension, ImageParam, Param
from halidepy.lang.keywords import also_takes
from halidepy.lang.left_out import ExplainsWhatIsLeftOut
from halidepy.lang.names import name_or_unique


class Parameter(ExplainsWhatIsLeftOut):
    """What `parameter()` gives. A change made through it is a change to that Param or ImageParam.

    `Parameter(type, is_buffer, dimensions, name)` makes a new one, and `Parameter()` is undefined.
    """

    @also_takes(p="type")
    def __init__(
        self, type: Type | Parameter | None = None, is_buffer: bool = False, dimensions: int = 0, name: str = ""
    ) -> None:
        self._defined_as: ir.Parameter | None = None
        if isinstance(type, Parameter):
            self._defined_as = type._defined_as
        elif type is not None:
            if as_count("A Parameter's number of dimensions", dimensions) and not is_buffer:
                raise HalideError("A scalar Parameter has no dimensions.", "Pass 0, or make it a buffer.")
            self._defined_as = ir.Parameter(name_or_unique(name, "p"), as_type(type), dimensions if is_buffer else None)

    @staticmethod
    def _of(parameter: ir.Parameter | None) -> Parameter:
        handle = Parameter()
        handle._defined_as = parameter
        return handle

    @property
    def _parameter(self) -> ir.Parameter:
        if self._defined_as is None:
            raise HalideError("This Parameter is undefined.", "Take one from a Param or an ImageParam.")
        return self._defined_as

    def _scalar(self) -> Param:
        if self.is_buffer():
            raise HalideError(f"The Parameter {self.name()} is a buffer, not a scalar.", "Use its methods for buffers.")
        param = Param.__new__(Param)
        param._parameter = self._parameter
        return param

    def _image(self) -> ImageParam:
        if not self.is_buffer():
            raise HalideError(f"The Parameter {self.name()} is a scalar, not a buffer.", "Use its methods for scalars.")
        image = ImageParam()
        image._defined_as = self._parameter
        return image

    def _dim(self, dim: int) -> Dimension:
        return self._image().dim(dim)

    def _constraint(self, variable: Variable) -> Expr:
        return Expr(next((value for each, value, _ in self._parameter.record.constraints if each is variable), None))

    def _estimate(self, variable: Variable) -> Expr:
        return Expr(dict(self._parameter.record.estimates).get(variable))

    def defined(self) -> bool:
        """Whether it stands for an input. `Parameter()` does not."""
        return self._defined_as is not None

    def same_as(self, other: Parameter) -> bool:
        """Whether the two stand for the very same input. Equal names are not enough."""
        return self._defined_as is other._defined_as

    def name(self) -> str:
        """The name of the Param or ImageParam."""
        return self._parameter.name

    def type(self) -> Type:
        """The type of a scalar, or of a buffer's elements."""
        return Type._of(self._parameter.type)

    def is_buffer(self) -> bool:
        """Whether it is a buffer. The methods for buffers raise on a scalar, and the other way round."""
        return self._parameter.dimensions is not None

    def dimensions(self) -> int:
        """How many dimensions a buffer has. A scalar has 0."""
        return self._parameter.dimensions or 0

    def __repr__(self) -> str:
        return f"<halide.Parameter {self.name()!r}>" if self.defined() else "<undefined halide.Parameter>"

    # A scalar.

    def scalar(self) -> Number:
        """A scalar's present value, as a Python number. It raises if there is none."""
        value = self._scalar()._parameter.argument
        if not isinstance(value, int | float):
            raise HalideError(f"The Parameter {self.name()} has no value.", "Call set_scalar first.")
        return value

    def scalar_expr(self) -> Expr:
        """Its present value, as a constant."""
        return Expr(Const(self._parameter.type, self.scalar()))

    def set_scalar(self, value: SupportsFloat, *, value_type: Type | None = None) -> None:
        """Give a scalar its value, as `Param.set` does. `value_type`, if given, must be its own type."""
        if value_type is not None and value_type != self.type():
            raise HalideError(f"{self.name()} has the type {self.type()}, not {value_type}.", "Leave value_type out.")
        self._scalar().set(value)

    def min_value(self) -> Expr:
        """The least value that a scalar was promised to have, or an undefined Expr."""
        return self._scalar().min_value()

    def max_value(self) -> Expr:
        """The greatest value that a scalar was promised to have, or an undefined Expr."""
        return self._scalar().max_value()

    def estimate(self) -> Expr:
        """A scalar's typical value, or an undefined Expr if none was given."""
        return self._estimate(self._scalar()._node)

    def set_min_value(self, expr: IntoExpr | None) -> None:
        """Promise that a scalar is at least `expr`. Each run checks it. None takes the promise back."""
        self._scalar().set_min_value(expr)

    def set_max_value(self, expr: IntoExpr | None) -> None:
        """Promise that a scalar is at most `expr`. Each run checks it. None takes the promise back."""
        self._scalar().set_max_value(expr)

    def set_estimate(self, expr: IntoExpr | None) -> None:
        """Give a scalar's typical value, for choosing a schedule. It promises nothing."""
        self._scalar().set_estimate(expr)

    # A buffer.

    def buffer(self) -> Buffer:
        """The Buffer that is bound to it, or an undefined one if there is none."""
        return self._image().get()

    def set_buffer(self, buffer: ArraySource) -> None:
        """Bind a Buffer, or an array with its axes reversed, as `ImageParam.set` does."""
        self._image().set(buffer)

    def host_alignment(self) -> int:
        """The bytes that `set_host_alignment` promised, or else the size of an element."""
        return self._image().host_alignment()

    def set_host_alignment(self, bytes: int) -> None:
        """Promise that the address of a buffer's first element is a multiple of this many bytes."""
        self._image().set_host_alignment(bytes)

    def store_in(self, memory_type: MemoryType) -> None:
        """Never needed, as for an ImageParam."""
        self._image().store_in(memory_type)

    def min_constraint(self, dim: int) -> Expr:
        """The first coordinate that dimension `dim` must have, or an undefined Expr if it is free."""
        return self._constraint(self._dim(dim)._shape.min)

    def extent_constraint(self, dim: int) -> Expr:
        """The extent that dimension `dim` must have, or an undefined Expr if it is free."""
        return self._constraint(self._dim(dim)._shape.extent)

    def stride_constraint(self, dim: int) -> Expr:
        """The stride that dimension `dim` must have, or an undefined Expr if none was set."""
        return self._constraint(self._dim(dim)._shape.stride)

    def min_constraint_estimate(self, dim: int) -> Expr:
        """The typical first coordinate of dimension `dim`, or an undefined Expr if none was given."""
        return self._estimate(self._dim(dim)._shape.min)

    def extent_constraint_estimate(self, dim: int) -> Expr:
        """The typical extent of dimension `dim`, or an undefined Expr if none was given."""
        return self._estimate(self._dim(dim)._shape.extent)

    def set_min_constraint(self, dim: int, expr: IntoExpr | None) -> None:
        """Require dimension `dim` to start at `expr`, as `Dimension.set_min` does."""
        self._dim(dim).set_min(expr)

    def set_extent_constraint(self, dim: int, expr: IntoExpr | None) -> None:
        """Require dimension `dim` to have the extent `expr`, as `Dimension.set_extent` does."""
        self._dim(dim).set_extent(expr)

    def set_stride_constraint(self, dim: int, expr: IntoExpr | None) -> None:
        """Require dimension `dim` to have the stride `expr`, as `Dimension.set_stride` does."""
        self._dim(dim).set_stride(expr)

    def set_min_constraint_estimate(self, dim: int, expr: IntoExpr | None) -> None:
        """Give the typical first coordinate of dimension `dim`, for choosing a schedule."""
        self._dim(dim).set_estimate(expr, self.extent_constraint_estimate(dim))

    def set_extent_constraint_estimate(self, dim: int, expr: IntoExpr | None) -> None:
        """Give the typical extent of dimension `dim`, for choosing a schedule."""
        self._dim(dim).set_estimate(self.min_constraint_estimate(dim), expr)
