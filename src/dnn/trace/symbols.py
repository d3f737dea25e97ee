"""Where a trace's Sizes begin: each axis of an input is a symbol, and so is each element that decides a shape."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dnn.graph import Array, DeclaredShape
from dnn.layers import TensorType
from dnn.sizes import Guess, Scope

LEAST_GUESS = 32
"""A first call is often a tiny one to warm up. Kernels that were tuned for it would be slow ever after."""


@dataclass
class Symbols:
    """The symbols that one trace adds to those of the traces before it, and where a call finds their values."""

    guesses: dict[Hashable, Guess]
    """Each symbol's typical value, taken from the first call. Later traces keep it, and so choose the same kernels."""
    sources: dict[tuple[str, bool], tuple[int, np.dtype[Any], int]] = field(default_factory=dict)
    """From (a tensor's name, whether its elements are the symbols or its shape) to (rank, type, number of symbols)."""

    def of_shape(
        self, scope: Scope, name: str, array: Array | TensorType, declared: DeclaredShape | None
    ) -> TensorType:
        """The tensor's type with a symbol for each axis, even a declared one, since `setInput` takes any shape."""
        rank = len(array.shape)
        self.sources[name, False] = rank, array.dtype, rank
        declared = declared if declared and len(declared) == rank else None
        shape = []
        for axis, size in enumerate(array.shape):
            is_open = not declared or declared[axis] != size
            is_batch = axis == 0 and rank > (1 if declared else 2)
            guess = Guess(max(size, LEAST_GUESS if is_open and not is_batch else 1), is_open)
            shape.append(scope.symbol((name, axis), size, self.guesses.setdefault((name, rank, axis), guess)))
        return TensorType(tuple(shape), array.dtype)

    def of_contents(self, scope: Scope, name: str, array: Array) -> Array:
        """The array with a symbol for each element."""
        self.sources[name, True] = array.ndim, array.dtype, array.size
        contents = np.empty(array.size, object)
        for position, number in enumerate(_numbers(array)):
            key = name, "element", position
            guess = Guess(max(number, LEAST_GUESS) if array.dtype.kind in "iu" and number >= 0 else number, True)
            contents[position] = scope.symbol(key, number, self.guesses.setdefault(key, guess), (-(2**64), 2**64))
        return contents.reshape(array.shape)

    def read(self, values: Mapping[str, Array]) -> tuple[Any, ...] | None:
        """The symbols' values in one call. None if a tensor has another rank or type, and so needs another trace."""
        numbers: list[Any] = []
        for (name, is_contents), (rank, dtype, count) in self.sources.items():
            array = values.get(name)
            if array is None or array.ndim != rank or array.dtype != dtype or (is_contents and array.size != count):
                return None
            numbers += _numbers(array) if is_contents else array.shape
        return tuple(numbers)


def _numbers(array: Array) -> list[Any]:
    numbers: list[Any] = (array.astype(int) if array.dtype == bool else array).ravel().tolist()
    return numbers
