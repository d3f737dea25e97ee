"""Callable: a compiled pipeline that takes its inputs as arguments, so that threads can share it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from halidepy.errors import HalideError, counted
from halidepy.ir import function as ir
from halidepy.lang.buffer.buffer import as_element
from halidepy.lang.expr.types import Type
from halidepy.lang.pickling import Records
from halidepy.lang.run.argument import listed_inputs
from halidepy.lang.run.binding import as_image, current_argument

if TYPE_CHECKING:
    from halidepy.ir.program import Program
    from halidepy.runtime.jit.compiled import Compiled
    from halidepy.target import Target


class Callable:
    """Call it with the inputs in the order given to `compile_to_callable` and then the outputs, or by their names.

    `@njit` code can call it too, by position, and needs no GIL for that.
    """

    def __init__(self, compiled: Compiled, inputs: Sequence[Any]) -> None:
        program = compiled.program
        self._compiled = compiled
        listed = listed_inputs(program, inputs, "Add it to the list given to compile_to_callable.")
        self._parameters = listed + program.output_buffers
        position_of = {parameter: position for position, parameter in enumerate(self._parameters)}
        self._sources = [(parameter, position_of.get(parameter)) for parameter in program.parameters]

    def __call__(self, *values: Any, **named: Any) -> None:
        """Run the pipeline on these inputs, and write into the output arrays that follow them."""
        self._compiled.run(self._arguments(values, named))

    @cached_property
    def _numba_type_(self) -> Any:
        """numba asks for this of any object that it does not know. To it, a Callable is an `@njit` function."""
        from numba import typeof

        from halidepy.runtime.numba.calls import dispatcher_for

        positions = {parameter: position for parameter, position in self._sources if position is not None}
        self._dispatcher = dispatcher_for(self._compiled, positions, len(self._parameters), self)
        return typeof(self._dispatcher)

    def _in_order(self, values: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        names = [parameter.name for parameter in self._parameters]
        if len(values) > len(names) or sorted(named) != sorted(names[len(values) :]):
            by_name = f" by position, and {', '.join(named)} by name" if named else ""
            raise HalideError(
                f"The pipeline takes {counted(len(names), 'argument')}, but was given {len(values)}{by_name}.",
                f"Pass its inputs and then arrays for its outputs: {', '.join(names)}.",
            )
        return [*values, *(named[name] for name in names[len(values) :])]

    def _arguments(self, values: Sequence[Any], named: dict[str, Any]) -> list[ir.Argument]:
        if named or len(values) != len(self._parameters):
            values = self._in_order(values, named)
        return [
            current_argument(parameter)
            if position is None
            else as_element(parameter.name, Type._of(parameter.type), values[position])
            if parameter.dimensions is None
            else as_image(values[position])
            for parameter, position in self._sources
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        """Machine code belongs to one process. Another finds it in the disk cache, or compiles it again."""
        program = self._compiled.program
        inputs = self._parameters[: -len(program.output_buffers)]
        records = Records([*program.funcs, *program.funcs.values(), *program.requirements, *inputs])
        return _restore, (records, program, self._compiled.target, inputs)


def _restore(records: None, program: Program, target: Target, inputs: list[ir.Parameter]) -> Callable:
    from halidepy.runtime.jit.compiled import Compiled

    return Callable(Compiled(program, target), inputs)
