"""Elementwise layers: a formula on single values, and broadcasting around it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import halidepy as hl
from dnn.layers.indexing import broadcast_index, broadcast_shape, common_dtype
from dnn.layers.tensor import ExprLike, Index, Shape, Tensor, cast, compute
from dnn.sizes import is_fixed, same


@dataclass(frozen=True)
class Pointwise:
    """The geometry of every ELEMENTWISE layer, which lets a backend apply it in any layout.

    `shapes` has, for each of the node's inputs, the shape under which it broadcasts: its own, but for axes of size 1
    (batch norm's (C,) is (C, 1, 1)). It has None for an input that is left out.
    """

    formula: Callable[..., ExprLike]
    shapes: tuple[Shape | None, ...]
    dtypes: tuple[np.dtype[Any] | None, ...]
    result: np.dtype[Any]

    def __call__(self, *elements: ExprLike | None) -> ExprLike:
        """The output's element, from one element of each input."""
        operands = [None if dtype is None else cast(dtype, element) for dtype, element in zip(self.dtypes, elements)]
        return cast(self.result, self.formula(*operands))


def elementwise(
    formula: Callable[..., ExprLike],
    *inputs: Tensor | None,
    dtype: DTypeLike | None = None,
    shapes: Sequence[Shape] | None = None,
    cost: int = 1,
) -> Tensor:
    """Apply the formula to the broadcast inputs. Without a `dtype` they must have one type, which the result takes."""
    point = Pointwise(
        formula,
        tuple(shapes or [None if x is None else x.shape for x in inputs]),
        tuple(None if x is None else x.working for x in inputs),
        common_dtype(*inputs) if dtype is None else np.dtype(dtype),
    )

    def element(index: Index) -> ExprLike:
        return point(*(_read(x, shape, index) for x, shape in zip(inputs, point.shapes)))

    shape = broadcast_shape(*(shape for shape in point.shapes if shape is not None))
    result = compute(shape, point.result, element, "pointwise", cost=cost)
    result.geometry = point
    return result


def _read(x: Tensor | None, shape: Shape | None, index: Index) -> ExprLike | None:
    if x is None or shape is None:
        return None
    moving = iter([position for position, size in zip(broadcast_index(index, shape), shape) if not same(size, 1)])
    return x[[0 if same(size, 1) else next(moving) for size in x.shape]]


def like(number: float, other: ExprLike) -> ExprLike:
    """A constant of the same type as an Expr."""
    return hl.cast(
        other.type(), number if isinstance(number, hl.Expr) or not is_fixed(number) else hl.f64(float(number))
    )
