"""Arithmetic and questions on Sizes, nearly all with no guard. To a type checker a Size is an int."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from dnn.sizes.size import Size, active_scope


def simplified(size: Any) -> Any:
    """The simplest formula that the trace has found to equal this. It may be a plain number."""
    return active_scope.get().simplified(size) if isinstance(size, Size) else size


def is_fixed(*sizes: object) -> bool:
    """Whether these are the same in every call."""
    return not any(isinstance(simplified(size), Size) for size in sizes)


def same(a: object, b: object) -> bool:
    """Whether the two are known to be equal in every call."""
    a, b = simplified(a), simplified(b)
    return a is b or (isinstance(a, int | float) and isinstance(b, int | float) and a == b)


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def key_of(sizes: Sequence[Any]) -> Hashable:
    """Equal for sizes that are the `same`. Unlike the sizes themselves, it can be compared with no guard."""
    return tuple(f"size_{each.number}" if isinstance(each, Size) else each for each in map(simplified, sizes))


def is_within(size: int, least: float = -math.inf, most: float = math.inf) -> bool:
    """Whether it is known to lie in this range in every call."""
    size = simplified(size)
    low, high = active_scope.get().bounds_of(size) if isinstance(size, Size) else (size, size)
    return least <= low and high <= most


def current(size: Any) -> Any:
    """Its value for the input in hand. Nothing that the trace keeps may depend on this."""
    return active_scope.get().values[size.number] if isinstance(size, Size) else size


def typical(size: int) -> int:
    """What to tune for, which is at least 1. It may decide how fast a kernel is, but never what it computes."""
    size = simplified(size)
    return max(1, active_scope.get().guesses[size.number].typical if isinstance(size, Size) else size)


def is_open(size: int) -> bool:
    """Whether it is likely to change from call to call. A size that the model declares is not, though it may."""
    size = simplified(size)
    return isinstance(size, Size) and active_scope.get().guesses[size.number].is_open


def assumed(size: int, most: int) -> int:
    """The size as a plain number, if the model declares it and it is at most `most`. That adds a guard."""
    value = typical(size)
    return value if not is_open(size) and current(size) == value <= most and value <= size <= value else size


def derived(function: Callable[..., Any], *args: Any, bounds: tuple[int, int] | None = None) -> Any:
    """A Size for `function(*args)`, which is called again for each new input. The function must give a number.

    Pass a module's own function and no lambda, since two calls are known to be equal by their function's identity.
    """
    return active_scope.get().call(function, args, bounds) if _has_size(args) else function(*args)


def minimum(a: Any, b: Any) -> Any:
    return active_scope.get().apply(min, a, b) if _has_size((a, b)) else min(a, b)


def maximum(a: Any, b: Any) -> Any:
    return active_scope.get().apply(max, a, b) if _has_size((a, b)) else max(a, b)


def select(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition is not zero."""
    if is_fixed(condition) or same(a, b):
        return a if same(a, b) or simplified(condition) else b
    return derived(_select, condition, a, b)


def ceil_div(numerator: int, denominator: int) -> int:
    """For a positive denominator."""
    return (numerator + (denominator - 1)) // denominator


def _select(condition: Any, a: Any, b: Any) -> Any:
    return a if condition else b


def _has_size(values: Sequence[Any]) -> bool:
    return any(isinstance(value, Size) for value in values)
