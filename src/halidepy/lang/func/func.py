"""Func: one stage of a pipeline, defined at every point of an infinite grid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from halidepy.errors import HalideError, counted
from halidepy.ir import types as ir_types
from halidepy.ir.foreign import extern_call
from halidepy.ir.function import Definition, Function
from halidepy.lang.buffer.arrays import as_count
from halidepy.lang.definition import declare_outputs, defined_record
from halidepy.lang.expr.expr import Expr, ExprLike, Tuple, Var, _, as_node
from halidepy.lang.expr.rdom import RVar
from halidepy.lang.expr.types import Type, as_type
from halidepy.lang.func.foreign import NameMangling, define_extern
from halidepy.lang.func.parameters import OutputImageParam
from halidepy.lang.func.references import FuncRef, assign
from halidepy.lang.keywords import also_takes
from halidepy.lang.mistakes import NotAnArray
from halidepy.lang.names import as_name, name_or_unique, unique_name
from halidepy.lang.pickling import Records
from halidepy.lang.run.runnable import Runnable
from halidepy.lang.schedule.placement import PlacementDirectives
from halidepy.lang.schedule.stage import LoopDirectives, Stage
from halidepy.target import DeviceAPI

Element = TypeVar("Element")


class Func(LoopDirectives, PlacementDirectives, Runnable, NotAnArray):
    """A function from integer coordinates to values: one stage of a pipeline.

    `f[x, y] = value` defines it, later assignments update it, and `realize` computes it. There are three ways to make
    one:

    - `Func(name)` has no definition yet.
    - `Func(types, dimensions, name)` has none either, and its definition must have those types and so many dimensions.
    - `Func(source)` is defined as an image or an expression, over implicit Vars.
    """

    @also_takes(required_type="source", required_types="source")
    def __init__(self, source: Any = None, required_dimensions: int | None = None, name: str = "") -> None:
        if isinstance(source, Function | Func):
            self._function = source if isinstance(source, Function) else source._function
            return
        self._function = Function(name_or_unique(source if isinstance(source, str) else name, "f"))
        if required_dimensions is not None:
            types = _as_types(source)
            declare_outputs(self._function, types, as_count("A Func's number of dimensions", required_dimensions))
        elif hasattr(source, "dim"):
            self[_] = source[_]
        elif not isinstance(source, str | None):
            self[_] = source

    def __getitem__(self, index: Any) -> FuncRef:
        return FuncRef(self._function, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        assign(self._function, index, value)

    def _outputs(self) -> tuple[Function, ...]:
        return (self._function,)

    def _update(self, idx: int) -> Definition:
        count = self.num_update_definitions()
        if idx not in range(count):
            raise HalideError(
                f"{self.name()} has {counted(count, 'update')}, so none is number {idx!r}.",
                "Count updates from 0, and schedule the pure definition on the Func itself.",
            )
        return self._function.record.stages[idx + 1]

    def _only(self, elements: Sequence[Element], plural: str) -> Element:
        if len(elements) != 1:
            raise HalideError(f"{self.name()} has {len(elements)} values.", f"Call {plural}() to get them all.")
        return elements[0]

    def name(self) -> str:
        """The name that messages and loop nests show. Two Funcs may have the same one."""
        return self._function.name

    def defined(self) -> bool:
        """Whether it has been given its first definition."""
        return bool(self._function.record.stages)

    def is_extern(self) -> bool:
        """Whether it was defined by `define_extern`."""
        return self._function.record.is_extern

    @also_takes(function_name="function", type="types", dimensionality="arguments")
    def define_extern(
        self,
        function: Callable[..., object] | str,
        params: Sequence[Any],
        types: Type | Sequence[Type],
        arguments: int | Sequence[Var],
        mangling: NameMangling = NameMangling.Default,
        device_api: DeviceAPI = DeviceAPI.Host,
        *,
        reads: Sequence[Any] = (),
    ) -> None:
        """Have `function(*params, *outputs)` fill this Func's arrays. `arguments` are its Vars, or how many it has.

        A Func among the params is given as an array over the same region as the output, an image whole, and a Var as
        the output's first coordinate. For another region, list the furthest points that one point needs in `reads`.
        A string names a function in C, which is given a `halide_buffer_t *` for each array, as in Halide.

        `types` is the type of its value, or a list for a Tuple. `mangling` cannot be C++'s, and `device_api` must be
        the host.
        """
        if mangling is NameMangling.CPlusPlus or device_api is not DeviceAPI.Host:
            cause = f"The extern stage {self.name()} has a C++ name, or runs on a device."
            raise HalideError(cause, 'Declare it extern "C", and let it take buffers on the host.')
        vars_ = map(Var.implicit, range(arguments)) if isinstance(arguments, int) else arguments
        define_extern(self._function, function, params, _as_types(types), list(map(as_node, vars_)), reads)

    def extern_function_name(self) -> str:
        """The name of the function given to `define_extern`, or "" for an ordinary Func."""
        return extern_call(self._function.record)[0].name if self.is_extern() else ""

    def args(self) -> list[Var]:
        """The Vars on the left of the pure definition, in order."""
        return [Var(variable.name) for variable in self._function.record.vars]

    def values(self) -> tuple[Expr, ...]:
        """The right-hand side of the pure definition: one Expr for each element of a Tuple."""
        return tuple(map(Expr, defined_record(self._function).stages[0].values))

    def value(self) -> Expr:
        """The right-hand side of the pure definition. For a Tuple it raises: use `values`."""
        return self._only(self.values(), "values")

    def output_buffers(self) -> list[OutputImageParam]:
        """The buffers that receive this Func when it is a pipeline's output, for constraining their shapes."""
        return list(map(OutputImageParam, self._function.record.outputs or defined_record(self._function).outputs))

    def output_buffer(self) -> OutputImageParam:
        """The buffer that receives this Func when it is a pipeline's output. For a Tuple, use `output_buffers`.

        Use it to constrain the output's shape, as in `f.output_buffer().dim(0).set_min(0)`.
        """
        return self._only(self.output_buffers(), "output_buffers")

    def types(self) -> list[Type]:
        """The type of each of its values. It must be defined, or have been made with its types."""
        return [buffer.type() for buffer in self.output_buffers()]

    def type(self) -> Type:
        """The type of its value. For a Tuple it raises: use `types`."""
        return self._only(self.types(), "types")

    def outputs(self) -> int:
        """How many values it has at each point: 1, or the size of its Tuple."""
        return len(self.output_buffers())

    def dimensions(self) -> int:
        """How many coordinates it is indexed with."""
        return self.output_buffers()[0].dimensions()

    def num_update_definitions(self) -> int:
        """How many definitions follow the pure one."""
        return len(self._function.record.stages[1:])

    def has_update_definition(self) -> bool:
        """Whether any definition follows the pure one."""
        return self.num_update_definitions() > 0

    def update(self, idx: int = 0) -> Stage:
        """The Stage that schedules update number `idx`, counting from 0.

        Loop directives on the Func itself apply only to its pure definition.
        """
        self._update(idx)
        return Stage(self._function, idx + 1)

    def update_args(self, idx: int = 0) -> list[Expr]:
        """The coordinates on the left of update number `idx`."""
        return list(map(Expr, self._update(idx).args))

    def update_values(self, idx: int = 0) -> tuple[Expr, ...]:
        """The right-hand side of update number `idx`: one Expr for each element of a Tuple."""
        return tuple(map(Expr, self._update(idx).values))

    def update_value(self, idx: int = 0) -> Expr:
        """The right-hand side of update number `idx`. For a Tuple it raises: use `update_values`."""
        return self._only(self.update_values(idx), "update_values")

    def rvars(self, idx: int = 0) -> list[RVar]:
        """The RVars that update number `idx` runs over, innermost first."""
        return [RVar(variable) for variable in dict(self._update(idx).domain)]

    @also_takes(fs="f")
    def in_(self, f: Func | Sequence[Func] | None = None) -> Func:
        """A Func that copies this one, and that the given consumers (by default, all) read in its place.

        `f` is one consumer or a list of them. Schedule the copy like any Func, for example to load a tile before it is
        used. Asking again with the same consumers gives the same copy.
        """
        from halidepy.lang.func.wrappers import wrap  # it makes Funcs, so it imports this module

        return wrap(self._function, f)

    @also_takes(fs="f")
    def clone_in(self, f: Func | Sequence[Func]) -> Func:
        """A Func that computes the same values afresh, and that the given consumers read in this one's place.

        `f` is one consumer or a list of them. The clone starts with this Func's schedule.
        """
        from halidepy.lang.func.wrappers import clone

        return clone(self._function, f)

    def __getstate__(self) -> tuple[Records, Function]:
        return Records([self._function]), self._function

    def __setstate__(self, state: tuple[None, Function]) -> None:
        self._function = state[1]

    def __repr__(self) -> str:
        return f"<halide.Func '{self.name()}'>"


def _as_types(types: object) -> list[ir_types.Type]:
    return [as_type(each) for each in (types if isinstance(types, tuple | list) else [types])]


def lambda_func(*args: ExprLike | Tuple | float) -> Func:
    """An unnamed Func: `lambda_func(x, y, x + y)`. With no Vars, it is over the value's implicit Vars."""
    func = Func(unique_name("lambda"))
    func[args[:-1] or _] = args[-1] if args else ()
    return func


def vars(names: str) -> tuple[Var, ...]:
    """A Var for each word of `names`: `x, y = hl.vars("x y")`."""
    return tuple(map(Var, as_name(names).split()))


def funcs(names: str) -> tuple[Func, ...]:
    """A new Func for each word of `names`: `f, g = hl.funcs("f g")`."""
    return tuple(map(Func, as_name(names).split()))
