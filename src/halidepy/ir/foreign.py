"""Code that is not halidepy's, within a pipeline: a scalar function in an expression, or a whole stage.

Either is reached through a `Routine`, a parameter that is bound once and for all. So, like a Buffer's contents, it is
no part of the machine code or of its key in the cache.

    call(routine, a, b)                           the routine's value is the address of native code
    f(x) = extern(routine, window(g(x - 1), g(x + 1)), gain)

An extern stage is a definition that is never evaluated. Its calls only tell bounds inference what the stage reads.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from halidepy.errors import HalideError
from halidepy.ir.expr import Expr, Variable
from halidepy.ir.function import FuncRecord, Parameter
from halidepy.ir.types import U64


class Routine(Parameter):
    def __init__(self, function: Callable[..., object], value: int) -> None:
        super().__init__(getattr(function, "__name__", "routine"), U64, None)
        self.function, self.argument = function, value


class Symbol(Routine):
    """An extern stage in C. Ahead of time the linker finds it. The JIT looks among the libraries already loaded."""

    def __init__(self, name: str) -> None:
        super().__init__(self._refuse, 0)
        self.name = name

    def address(self) -> int:
        try:
            return ctypes.cast(ctypes.CDLL(None)[self.name], ctypes.c_void_p).value or 0
        except AttributeError:
            remedy = "Load its library with ctypes.CDLL(path, ctypes.RTLD_GLOBAL), or pass a Python function."
            raise HalideError(f"No library in this process has the extern stage {self.name}.", remedy) from None

    def _refuse(self, *arrays: object) -> None:
        raise HalideError(f"The extern stage {self.name} is in C, so it cannot be interpreted.", "Call realize.")

    def __reduce__(self) -> tuple[Any, ...]:
        return Symbol, (self.name,)


def extern_call(record: FuncRecord) -> tuple[Routine, tuple[Expr, ...]]:
    """An extern stage's routine, and its arguments: windows and scalars."""
    variable, *arguments = record.stages[0].values[0].args
    assert isinstance(variable, Variable) and isinstance(variable.owner, Routine)
    return variable.owner, tuple(arguments)


def call_extern(routine: Routine, arguments: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]]) -> None:
    """The arrays come with their axes in Halide's order. A scalar has none."""
    inputs = [each.T.view() for each in arguments]
    for each in inputs:
        each.flags.writeable = False
    routine.function(*(each if each.ndim else each[()] for each in inputs), *(each.T for each in outputs))


def record_type(dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any]:
    """A scalar function is `u8 function(ptr operands, ptr result)`, and gives 1 if it raised. This is `operands`."""
    return np.dtype([(f"operand{position}", dtype) for position, dtype in enumerate(dtypes)], align=True)
