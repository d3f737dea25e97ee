"""Funcs and their inputs, as the compiler sees them.

A Call must go on naming a Func while the user schedules it, so `Function` and `Parameter` are identities. All that
is known about one is in its `record`, which is immutable: a definition or a directive swaps in a new record. The
compiler works on a `Program`, a snapshot of the records, and so never sees a change half made.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeAlias, TypeVar

from numpy.typing import NDArray

from halidepy.errors import Site
from halidepy.ir.build import is_op
from halidepy.ir.expr import Const, Expr, Variable
from halidepy.ir.numbered import Numbered
from halidepy.ir.ops import Op
from halidepy.ir.schedule import FuncSchedule, StageSchedule
from halidepy.ir.types import Number, Type

Record = TypeVar("Record")
_edit_numbers = itertools.count(1)


class Range(NamedTuple):
    min: Expr
    extent: Expr


@dataclass(eq=False)
class Domain(Numbered):
    """An RDom: the owner of its RVars. A definition copies what it needs from it."""

    name: str
    ranges: dict[Variable, Range] = field(default_factory=dict)
    """Innermost first."""
    predicates: tuple[Expr, ...] = ()


StageId: TypeAlias = "tuple[Function, int]"
"""A Func, and the number of one of its definitions. The pure one is 0."""


@dataclass(frozen=True)
class Definition:
    """One stage: `f[args] = values`, at each point of the domain that passes the predicates.

    The pure definition's args are its Vars. An update is *pure* in a dimension whose arg is that same Var.
    """

    args: tuple[Expr, ...]
    values: tuple[Expr, ...]
    schedule: StageSchedule
    site: Site
    domain: tuple[tuple[Variable, Range], ...] = ()
    """Innermost first."""
    predicates: tuple[Expr, ...] = ()

    def expressions(self) -> Iterator[Expr]:
        """All that the algorithm evaluates, without the schedule."""
        yield from (*self.args, *self.values, *self.predicates)
        for _, range_ in self.domain:
            yield from range_

    def map(self, on_expr: Callable[[Expr], Expr]) -> Definition:
        args, values, predicates = (tuple(map(on_expr, part)) for part in (self.args, self.values, self.predicates))
        return replace(self, args=args, values=values, predicates=predicates)


Wrappers: TypeAlias = "tuple[tuple[Function | None, Function], ...]"
"""From `in_` and `clone_in`: (consumer, the Func that it calls instead). None stands for every other consumer."""


@dataclass(frozen=True)
class FuncRecord:
    vars: tuple[Variable, ...] = ()
    stages: tuple[Definition, ...] = ()
    """The pure definition, then the updates. Empty until the Func is defined."""
    schedule: FuncSchedule = field(default_factory=FuncSchedule)
    wrappers: Wrappers = ()
    outputs: tuple[Parameter, ...] = ()
    """For each element of the value, the buffer that receives it when this Func is a pipeline's output."""

    @property
    def types(self) -> tuple[Type, ...]:
        return tuple(value.type for value in self.stages[0].values)

    @property
    def is_extern(self) -> bool:
        return bool(self.stages) and is_op(self.stages[0].values[0], Op.EXTERN)

    def map(self, on_expr: Callable[[Expr], Expr]) -> FuncRecord:
        return replace(self, stages=tuple(stage.map(on_expr) for stage in self.stages))

    def forgotten_updates(self) -> list[int]:
        """The stages that have had no directive, though the pure definition has."""
        is_scheduled = [stage.schedule.site is not None for stage in self.stages]
        return [index for index, each in enumerate(is_scheduled) if is_scheduled[0] and not each]

    def is_pure_in(self, dimension: int) -> bool:
        """Whether every update keeps this dimension's Var in place, so that its slices are independent."""
        return all(stage.args[dimension] is self.vars[dimension] for stage in self.stages)


class Shape(NamedTuple):
    """The variables that describe one dimension of a buffer. The stride counts elements."""

    min: Variable
    extent: Variable
    stride: Variable


@dataclass(frozen=True)
class ParameterRecord:
    constraints: tuple[tuple[Variable, Expr, Site], ...] = ()
    """(one of the Shape variables, the value that it must have, the line that said so)."""
    lowest: Expr | None = None
    highest: Expr | None = None
    """A scalar's declared range."""
    estimates: tuple[tuple[Variable, Expr], ...] = ()
    """Typical values of the same variables, or of a scalar."""
    host_alignment: int = 0
    wrappers: Wrappers = ()
    trace_loads: bool = False
    has_any_stride: bool = False
    """Whether `dim(0).set_stride(None)` lets a caller in C pass another stride than 1. The JIT takes any."""


class _Recorded(Numbered, Generic[Record]):
    edits: ClassVar[int] = 0
    """Takes a new value whenever any record is replaced. While it stands still, every snapshot is still current."""

    _record: Record

    @property
    def record(self) -> Record:
        return self._record

    @record.setter
    def record(self, record: Record) -> None:
        self._record = record
        _Recorded.edits = next(_edit_numbers)


def edit_count() -> int:
    return _Recorded.edits


class Function(_Recorded[FuncRecord]):
    def __init__(self, name: str) -> None:
        self.name = name
        self.record = FuncRecord()
        self.frozen = False
        """Whether another Func or a compiled pipeline has used it, after which it takes no more updates."""

    def __repr__(self) -> str:
        return self.name


class Image(NamedTuple):
    """An array placed in space. The array's axes are in Halide's order, so `array[x, y]` is at `(x, y) + mins`."""

    array: NDArray[Any]
    mins: tuple[int, ...]

    @property
    def strides(self) -> tuple[int, ...]:
        """In elements. NumPy leaves the stride of an axis of length 1 arbitrary, so it is given a dense array's."""
        array, strides, dense = self.array, [], 1
        for stride, extent in zip(array.strides, array.shape):
            strides.append(stride // array.itemsize if extent > 1 and array.size else dense)
            dense = abs(strides[-1]) * max(extent, 1)
        return tuple(strides)


Argument: TypeAlias = Image | Number


class Parameter(_Recorded[ParameterRecord]):
    """Something that a pipeline is given when it runs: a scalar (`dimensions` is None) or a buffer."""

    def __init__(self, name: str, type_: Type, dimensions: int | None) -> None:
        self.name, self.type, self.dimensions = name, type_, dimensions
        self.record = ParameterRecord()
        self.argument: Argument | None = None
        """What it is bound to now. This is read at each run and never compiled in."""

    def __repr__(self) -> str:
        return self.name

    @property
    def variable(self) -> Variable:
        """A scalar's value."""
        return Variable("value", self, self.type)

    def shape(self, dimension: int) -> Shape:
        return Shape(*(Variable(f"{part}.{dimension}", self) for part in Shape._fields))

    def variables(self) -> list[Variable]:
        """All that describes the argument, in the order in which it is passed."""
        if self.dimensions is None:
            return [self.variable]
        return [variable for dimension in range(self.dimensions) for variable in self.shape(dimension)]

    def describe(self, argument: Argument) -> dict[Variable, Number]:
        """The values that an argument gives those variables."""
        if not isinstance(argument, Image):
            return {self.variable: argument}
        shapes = zip(argument.mins, argument.array.shape, argument.strides)
        values: dict[Variable, Number] = dict(zip(self.variables(), (number for shape in shapes for number in shape)))
        # Along a dimension of one element any stride will do, so it is whichever a constraint asks for.
        free = {self.shape(d).stride for d, extent in enumerate(argument.array.shape) if extent <= 1}
        asked = {var: each.value for var, each, _ in self.record.constraints if var in free and isinstance(each, Const)}
        return values | asked


Source: TypeAlias = Function | Parameter
"""What a Call reads."""
