"""The epilogue: the elementwise layers that a kernel applies to each value before it stores it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import halidepy as hl
from dnn.kernels.call import Strided
from dnn.layers.tensor import Shape
from dnn.optimize.fusion import Chain
from dnn.optimize.views import Stored
from dnn.sizes import same

Element: TypeAlias = hl.Expr | hl.FuncRef
"""One element of a tensor, as a kernel computes it."""


@dataclass(frozen=True)
class Epilogue:
    """A chain, with its operands laid out as the output is. Equal epilogues compile to the same code."""

    chain: Chain = field(default=Chain("head"), compare=False)
    cache_key: Hashable = ()
    broadcasts: tuple[tuple[bool, ...] | None, ...] = ()
    """For each operand, the axes along which it is read at 0, innermost first. Then None for each table."""
    params: Sequence[hl.ImageParam] = field(default=(), compare=False)
    stored: hl.Type | None = None
    """The type to cast the result to, if any."""

    @classmethod
    def of(
        cls, chain: Chain, operands: Sequence[Stored | Strided], output: Strided, tile_axes: int
    ) -> tuple[Epilogue, list[Strided]]:
        """The epilogue, and the arrays that it reads.

        Along the innermost `tile_axes`, whether an operand is broadcast is compiled in. Along the other axes,
        broadcasting is a stride of zero at run time. So one kernel reads a bias whatever the batch and the height.
        """
        arrays, flags = [], []
        for operand, given in zip(chain.operands, operands, strict=True):
            array = given if isinstance(given, Strided) else Strided.dense(given)
            compiled_in, axes = (0, 1) if operand is chain.loose else (output.compiled_in, tile_axes)
            axes = len(array.shape) if same(math.prod(array.shape), 1) and operand is not chain.loose else axes
            arrays.append(_stretched(array._replace(compiled_in=compiled_in), output.shape, axes))
            flags.append(tuple(axis < axes and same(size, 1) for axis, size in enumerate(array.shape[::-1])))
        tables = list(map(Strided.dense, chain.tables))
        return cls(chain, chain.cache_key, (*flags, *[None] * len(tables))), [*arrays, *tables]

    def reading(self, params: Sequence[hl.ImageParam]) -> Epilogue:
        """The epilogue with an ImageParam for each of its arrays, ready to be called."""
        return replace(self, params=params)

    @property
    def is_costly(self) -> bool:
        """Whether it is too much code to repeat for each value of a register tile, as an exponential is."""
        return any(operation.is_costly for operation in self.chain.operations)

    def __call__(self, head: Element | None, coordinates: Sequence[Any]) -> hl.Expr:
        """The value to store, given the one that the kernel computed. The output's coordinates come innermost first."""
        elements = [
            param
            if flags is None
            else widened(param[tuple(0 if is_broadcast else at for is_broadcast, at in zip(flags, coordinates))])
            for param, flags in zip(self.params, self.broadcasts, strict=True)
        ]
        # A kernel hands over a call to its Func, which is not yet an Expr and has no `type()` for a formula to ask.
        result = self.chain.evaluate(None if head is None else hl.Expr(head), elements)
        return result if self.stored is None else hl.cast(self.stored, result)


def widened(value: Element) -> hl.Expr:
    """A 16-bit float as float32. That type is only for storage, and arithmetic is done in 32 bits."""
    type_ = hl.Expr(value).type()
    return hl.f32(value) if type_.is_float() and type_.bits() == 16 else hl.Expr(value)


def _stretched(array: Strided, shape: Shape, tile_axes: int) -> Strided:
    is_stretched = [same(size, 1) and axis < len(array.shape) - tile_axes for axis, size in enumerate(array.shape)]
    return array._replace(
        shape=tuple(full if stretch else size for stretch, size, full in zip(is_stretched, array.shape, shape)),
        strides=tuple(0 if stretch else stride for stretch, stride in zip(is_stretched, array.strides)),
    )
