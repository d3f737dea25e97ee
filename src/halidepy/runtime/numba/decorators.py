"""numba's decorators, with the types that it does not give them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numba.extending

Function = TypeVar("Function", bound=Callable[..., Any])


def njit(function: Function) -> Function:
    compiled: Function = numba.njit(function)
    return compiled


intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.extending.intrinsic
overload: Callable[[Callable[..., Any]], Callable[[Callable[..., Any]], object]] = numba.extending.overload
