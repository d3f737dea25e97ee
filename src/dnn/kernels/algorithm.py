"""What a fast kernel is compiled from, and the list of calls that a trace is lowered to.

An algorithm is a NamedTuple with a `define` method. The method knows nothing but the fields, so they are the cache key
of its machine code. A field that is marked `at_run_time` is left out of the key, and reaches `define` as a Param:

    class Scale(NamedTuple):
        lanes: int
        rows_in_task: int

    Scale(8, at_run_time(ceil_div(rows, TASKS)))     # the same code for any number of rows, in any layer
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias, cast

import halidepy as hl
from dnn.kernels.call import Call, Strided
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.machine import PARALLEL_WORK, Machine
from dnn.kernels.sharing import Sharing
from dnn.layers.tensor import halide_type
from dnn.optimize.fusion import Chain
from dnn.optimize.memory import Slot
from dnn.optimize.views import Stored
from dnn.sizes import Scope, is_fixed, simplified
from dnn.trace import Step


class Algorithm(Protocol):
    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        """The scheduled Func that computes the output."""


@dataclass(frozen=True, eq=False)
class _AtRunTime:
    value: int
    least: int | None


def at_run_time(value: int, least: int | None = 1) -> int:
    """Mark a field as an argument. Knowing its `least` value, the compiler can drop tests for empty loops and zeros."""
    return cast(int, _AtRunTime(value, least))


def _replacing(part: Any, replacement: Callable[[_AtRunTime, str], Any], name: str = "") -> Any:
    """A copy of an algorithm, in which each `at_run_time` field at any depth is `replacement(field, its name)`."""
    if isinstance(part, _AtRunTime):
        return replacement(part, name)
    if hasattr(part, "_fields"):
        names = (f"{name}_{field}".lstrip("_") for field in part._fields)
        return type(part)(*(_replacing(each, replacement, own) for each, own in zip(part, names)))
    assert is_fixed(part), f"{name} changes with the input, so it cannot be compiled in"
    return simplified(part)


@dataclass
class HostCall:
    """Python between two kernels. A result has no slot if it is unused or its size depends on data."""

    step: Step
    inputs: Sequence[Stored | None]
    outputs: Sequence[Slot | None]


@dataclass
class LoopMark:
    """Marks the start of a loop over calls or, if it has `iterations`, the end. `kept` stays alive in between."""

    kept: Sequence[Slot]
    iterations: int | None = None


Action: TypeAlias = Call | HostCall | LoopMark


class Calls:
    """A program's calls, in order. The backend decides later where their tensors lie."""

    def __init__(self, machine: Machine, scope: Scope, flops: int) -> None:
        self.machine, self.scope = machine, scope
        self.sharing = Sharing(flops / (2 * machine.multiply_adds * machine.lanes))
        self.added: list[Action] = []
        self.layer = ""
        """The layer whose time the next calls count as."""

    def add(
        self,
        algorithm: Algorithm,
        inputs: Sequence[Strided],
        output: Strided,
        work: int,
        chain: Chain = Epilogue().chain,  # noqa: B008 (it is immutable)
        operands: Sequence[Stored | Strided] = (),
        tile_axes: int = 1,
        when: int = 1,
    ) -> None:
        """Add a call of the algorithm, with `chain` over `operands` as its epilogue.

        `work` counts vector operations, and decides whether to use threads. `tile_axes` is as for `Epilogue.of`. The
        call is skipped at sizes for which `when` is 0 or the output is empty.
        """
        epilogue, arrays = Epilogue.of(chain, operands, output, tile_axes)
        epilogue = replace(epilogue, stored=halide_type(output.stored.dtype))
        numbers, count = list[int](), len(inputs)

        def note(number: _AtRunTime, _: str) -> object:
            numbers.append(number.value)
            return _AtRunTime, number.least

        def define(images: Sequence[hl.ImageParam]) -> tuple[list[hl.Func], list[hl.Param]]:
            params: list[hl.Param] = []

            def as_param(number: _AtRunTime, name: str) -> hl.Expr:
                params.append(hl.Param(hl.Int(32), name))
                return hl.Expr(params[-1]) if number.least is None else hl.max(params[-1], number.least)

            return [_replacing(algorithm, as_param).define(images[:count], epilogue.reading(images[count:]))], params

        key = type(algorithm), _replacing(algorithm, note), epilogue
        when, parallel = when * math.prod(output.shape), work // PARALLEL_WORK
        self.added.append(
            Call(
                self.layer,
                self.scope,
                [*inputs, *arrays],
                [output],
                define,
                key,
                numbers,
                when,
                parallel,
                is_trusted=True,
            )
        )
