"""Wrapping a numba function of numbers in the one native signature that `ir/foreign.py` describes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numba.np.numpy_support import as_dtype

from halidepy.errors import HalideError
from halidepy.ir.types import TYPE_OF_DTYPE
from halidepy.runtime.numba.decorators import intrinsic


@intrinsic
def _read(typing_context: Any, pointer: Any) -> Any:
    """`pointer[0]`, which numba gets wrong for a tuple that holds a bool."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.unpack_value(builder, pointer.dtype, arguments[0])

    return pointer.dtype(pointer), emit


def compile_wrapper(function: Any, dtypes: Sequence[np.dtype[Any]]) -> tuple[Any, np.dtype[Any]]:
    """The `cfunc`, and the type of its result."""
    name = getattr(function, "__name__", repr(function))
    if not numba.extending.is_jitted(function) and not hasattr(function, "native_name"):
        raise HalideError(f"{name} is not compiled by numba.", "Decorate it with @numba.njit.")
    operands = numba.types.Tuple([numba.from_dtype(dtype) for dtype in dtypes])

    spread = numba.njit(lambda values: function(*values))
    try:
        spread.compile((operands,))
    except numba.core.errors.NumbaError as error:
        raise HalideError(f"numba cannot compile {name} for {operands.types}.", "Its own message is above.") from error
    result = spread.nopython_signatures[0].return_type
    if not isinstance(result, numba.types.Number | numba.types.Boolean) or as_dtype(result) not in TYPE_OF_DTYPE:
        raise HalideError(f"{name} returns {result}.", "Return one real number or bool.")

    def wrapper(values: Any, place: Any) -> int:
        try:
            place[0] = spread(_read(values))
        except Exception:  # the only class that numba can catch. The 1 becomes a HalideError that gives the arguments.
            place[0] = 0
            return 1
        return 0

    stored = numba.uint8 if result == numba.boolean else result
    signature = numba.uint8(numba.types.CPointer(operands), numba.types.CPointer(stored))
    return numba.cfunc(signature)(wrapper), as_dtype(result)
