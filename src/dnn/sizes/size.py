"""`Size`: a number that stands for a formula. Its operators hand the work to the Scope that is being traced in."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

import halidepy as hl

if TYPE_CHECKING:
    from dnn.sizes.scope import Scope

Terms = Mapping[tuple[int, ...], int]
"""A polynomial. Each product of Sizes, given by their numbers, has a coefficient: `3*a*b + 1` is {(0, 1): 3, (): 1}."""

active_scope: ContextVar[Scope] = ContextVar("active_scope")


@dataclass(frozen=True, eq=False)
class Table:
    """An array that follows from sizes alone, such as a Resize's weights. NumPy makes it anew for each size."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class KernelArguments(Protocol):
    """How the kernel that is being defined is to be given what it reads at run time."""

    def size(self, size: Size) -> hl.Expr: ...
    def table(self, table: Table) -> hl.ImageParam: ...


kernel_arguments: ContextVar[KernelArguments] = ContextVar("kernel_arguments")


@contextmanager
def as_arguments(arguments: KernelArguments) -> Iterator[None]:
    token = kernel_arguments.set(arguments)
    try:
        yield
    finally:
        kernel_arguments.reset(token)


def _binary(function: Callable[[Any, Any], Any], method: str, swapped: bool = False) -> Callable[[Size, Any], Any]:
    def apply(self: Size, other: Any) -> Any:
        if isinstance(other, np.generic):
            other = other.item()
        if not isinstance(other, Size | int | float):  # An Expr, or a Var, which the result is then too.
            if isinstance(other, np.ndarray) or not hasattr(other, "__radd__"):
                return NotImplemented
            return function(other, self._halide_expr_()) if swapped else function(self._halide_expr_(), other)
        return getattr(active_scope.get(), method)(function, *((other, self) if swapped else (self, other)))

    return apply


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Callable[[Size, Any], Any], Callable[[Size, Any], Any]]:
    return _binary(function, "apply"), _binary(function, "apply", swapped=True)


class Size:
    """One of three things: a symbol, a polynomial in earlier Sizes, or a call of some function on them.

    A Scope makes each formula only once, so two Sizes with one formula are one object.
    """

    __slots__ = ("args", "function", "is_real", "number", "symbol", "terms")

    def __init__(self, number: int) -> None:
        self.number = number
        """Its place in its Scope, which is after every Size that it depends on."""
        self.terms: Terms = {(number,): 1}
        self.symbol: int | None = None
        """If it is a symbol, how many were made before it."""
        self.function: Callable[..., Any] | None = None
        self.args: tuple[Any, ...] = ()
        self.is_real = False
        """Exporters do some of their arithmetic on shapes in floats."""

    @property
    def is_polynomial(self) -> bool:
        return (self.number,) not in self.terms

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)

    __lt__, __le__, __gt__, __ge__ = (
        _binary(each, "compare") for each in (operator.lt, operator.le, operator.gt, operator.ge)
    )
    __eq__: Any = _binary(operator.eq, "compare")
    __ne__: Any = _binary(operator.ne, "compare")
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return active_scope.get().apply(max, self, -self)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        """Code that needs a real int gets one, and its trace then holds for no other."""
        return int(active_scope.get().pin(self))

    def __float__(self) -> float:
        return float(active_scope.get().pin(self))

    def _halide_expr_(self) -> hl.Expr:
        return kernel_arguments.get().size(self)

    def __repr__(self) -> str:
        """Messages show the value for the input in hand."""
        scope = active_scope.get(None)
        return repr(scope.values[self.number]) if scope else f"size_{self.number}"
