"""A call: one halidepy pipeline, and the arrays and sizes that it is given. Equal cache keys share machine code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import halidepy as hl
from dnn.layers.indexing import replaced
from dnn.layers.tensor import Shape, halide_type
from dnn.optimize.memory import Slot
from dnn.optimize.views import Stored, View, as_slot, dense_strides
from dnn.sizes import Scope, Size, Table, as_arguments, is_fixed, maximum, same, simplified


class Strided(NamedTuple):
    """An array as a pipeline sees it. Only the extents of the innermost `compiled_in` axes are part of its code."""

    stored: Stored
    shape: Shape
    strides: Shape
    compiled_in: int
    known_stride: int | None = None
    """An axis, counted from the innermost, whose stride is compiled in even if it is not that of a dense array."""

    @classmethod
    def dense(cls, stored: Stored, compiled_in: int = 1) -> Strided:
        shape = tuple(map(simplified, stored.shape))
        return cls(stored, shape, dense_strides(shape), compiled_in)

    @classmethod
    def of(cls, view: View | None) -> Strided | None:
        """The view as such an array, or None unless one stride describes each of its axes."""
        if view is None or view.ragged is not None or any(len(dims) > 1 for dims in view.axes):
            return None
        strides = [dims[0].stride if dims else 0 for dims in view.axes]
        return cls(view.first, view.shape, (*strides[:-1], strides[-1] if view.axes[-1] else 1), 0)

    def overhanging(self, axis: int, amount: int) -> Strided:
        """The array with one axis made longer, so that it runs on into whatever comes next in memory.

        A kernel computes whole tiles, and stores only the part that exists. With tiles of 4 pixels, a row of 10 is read
        as one of 12. So the kernel needs no second, slower loop for what is left over. The backend makes the memory
        long enough.
        """
        longer = replaced(self.shape, axis % len(self.shape), self.shape[axis] + amount)
        return self._replace(stored=as_slot(self.stored), shape=longer)

    def unstretched(self) -> Strided:
        """With size 1 along the axes whose stride is zero, which is how an operand says that it is broadcast."""
        return self._replace(shape=tuple(1 if same(stride, 0) else n for n, stride in zip(self.shape, self.strides)))

    def never_empty(self) -> Strided:
        """The array with no size below 1. A read at clamped coordinates needs an element, even if it is not used."""
        is_safe = isinstance(self.stored, Slot) or is_fixed(*self.shape)
        return (self if is_safe else self.overhanging(0, 0))._replace(shape=tuple(maximum(n, 1) for n in self.shape))

    def transposed(self, *order: int) -> Strided:
        return self._replace(shape=tuple(self.shape[n] for n in order), strides=tuple(self.strides[n] for n in order))

    @property
    def constraints(self) -> tuple[tuple[int | None, int | None], ...]:
        """Each axis's extent and stride where they are compiled in, innermost first."""
        found, dense = list[tuple[int | None, int | None]](), 1
        for axis, (size, stride) in enumerate(zip(self.shape[::-1], self.strides[::-1])):
            extent = simplified(size) if axis < self.compiled_in and is_fixed(size) else None
            is_known = axis == self.known_stride or (dense and same(stride, dense))
            found.append((extent, simplified(stride) if is_known else None))
            dense *= extent or 0
        return tuple(found)


class Arguments:
    """The Params and tables that a pipeline comes to need while it is defined, beyond those that its call lists."""

    def __init__(self) -> None:
        self.params: dict[Size | Table, Any] = {}

    def size(self, size: Any) -> hl.Expr:
        size = simplified(size)
        if is_fixed(size):
            return hl.Expr(size)
        if size.is_real:
            return hl.Expr(self.table(Table(float, (size,), (), np.dtype(np.float32)))[()])
        # Shown how `n - 1` and `max(n - 1, 0)` follow from `n`, the compiler can drop a test that a clamp repeats.
        if size.function is max:
            return hl.max(*map(self.size, size.args))
        if offset := size.terms.get((), 0):
            return hl.Expr(self.size(size - offset) + offset)
        if size not in self.params:
            self.params[size] = hl.Param(hl.Int(32), f"size_{len(self.params)}")
        return hl.Expr(self.params[size])

    def table(self, table: Table) -> hl.ImageParam:
        if table not in self.params:
            self.params[table] = hl.ImageParam(halide_type(table.dtype), len(table.shape), f"table_{len(self.params)}")
            _constrain(self.params[table], _table_array(table))
        param: hl.ImageParam = self.params[table]
        return param

    def values(self) -> list[int | Strided]:
        return [_table_array(each) if isinstance(each, Table) else simplified(each) for each in self.params]


def _table_array(table: Table) -> Strided:
    return Strided.dense(Slot.new(table.shape, table.dtype, table), len(table.shape)).never_empty()


class Built(NamedTuple):
    pipeline: hl.Pipeline
    params: list[Any]
    """For the call's inputs, then its numbers, and then the `extras`."""
    extras: list[int | Strided]


@dataclass(eq=False)
class Call:
    """One run of a pipeline. It is built only if no earlier call has the same key.

    `define` takes an ImageParam for each input, weights included. It returns a scheduled Func for each output, and the
    Params that it made for `numbers`. It must not refer to the list that holds the call, since that cycle would keep a
    dropped Net's weights alive.
    """

    layer: str
    scope: Scope
    inputs: Sequence[Strided]
    outputs: Sequence[Strided]
    define: Callable[[Sequence[hl.ImageParam]], tuple[Sequence[hl.Func], Sequence[hl.Param]]]
    key: Hashable
    """The cache key: all that decides the code. The arrays' types and constraints are added to it here."""
    numbers: Sequence[int] = field(default_factory=tuple)
    when: int = 1
    parallel: int = 1
    """At sizes for which `when` is zero the call is skipped, and where `parallel` is zero it keeps to one thread."""
    is_trusted: bool = False
    """Whether its addresses depend on sizes alone. Tests check those on random graphs, so it runs with no checks."""

    def __post_init__(self) -> None:
        arrays = (*self.inputs, *self.outputs)
        self.key = self.key, tuple((each.stored.dtype, each.constraints) for each in arrays)

    def build(self) -> Built:
        with self.scope, as_arguments(arguments := Arguments()):
            named = zip(self.inputs, _names(self.inputs))
            images = [hl.ImageParam(halide_type(each.stored.dtype), len(each.shape), name) for each, name in named]
            funcs, params = self.define(images)
            buffers = [*images, *(func.output_buffer() for func in funcs)]
            for buffer, array in zip(buffers, [*self.inputs, *self.outputs], strict=True):
                _constrain(buffer, array)
            return Built(hl.Pipeline(list(funcs)), [*images, *params, *arguments.params.values()], arguments.values())


def _names(inputs: Sequence[Strided]) -> Iterator[str]:
    """For loop nests and drawings: input, weights, weights_2, input_2."""
    counts: Counter[str] = Counter()
    for array in inputs:
        counts[role := "input" if isinstance(array.stored, Slot) else "weights"] += 1
        yield role if counts[role] == 1 else f"{role}_{counts[role]}"


def _constrain(buffer: Any, array: Strided) -> None:
    for dimension, (extent, stride) in enumerate(array.constraints):
        buffer.dim(dimension).set_min(0)
        if extent is not None:
            buffer.dim(dimension).set_extent(extent)
        if stride is not None or dimension == 0:  # An innermost stride with no constraint is compiled as 1.
            buffer.dim(dimension).set_stride(buffer.dim(0).stride() if stride is None else stride)
