"""Layers that change only a shape, and those that make a tensor from one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import halidepy as hl
from dnn.errors import expect
from dnn.graph import Array
from dnn.layers.indexing import axes_of, axis_of, common_dtype, expect_rank, expect_scalar, reshaped, scalar
from dnn.layers.registry import Kind, operator
from dnn.layers.tensor import ExprLike, Index, Tensor, cast, compute, constant, literal
from dnn.sizes import ceil_div, current, derived, is_fixed, maximum, same


@operator("Identity", Kind.RESHAPE)
def identity(x: Tensor) -> Tensor:
    return reshaped(x, x.shape)


@operator("Reshape", Kind.RESHAPE)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = asked = shape.ints()
    refusal = f"cannot reshape {x.shape} to {tuple(asked)}"
    if not allowzero:
        expect(0 not in sizes[x.rank :], refusal)
        sizes = [size if same(size, own) else size or own for size, own in zip(sizes, [*x.shape, *sizes[x.rank :]])]
    if -1 in sizes:
        others = -math.prod(sizes)
        expect(sizes.count(-1) == 1 and others > 0 and x.size % others == 0, refusal)
        sizes = [x.size // others if size == -1 else size for size in sizes]
    return reshaped(x, sizes)


@operator("TrailingAxes")
def trailing_axes(x: Tensor, operand: Tensor, *, axis: int) -> Tensor:
    """The axes that Unsqueeze must add to the operand for its first to broadcast against this axis of `x`."""
    count = x.rank - axis_of(axis, x.rank) - operand.rank
    expect(count >= 0, f"{operand.shape} does not fit into {x.shape} from the axis {axis}")
    return constant(range(-count, 0), np.int64)


@operator("Flatten", Kind.RESHAPE)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    expect(-x.rank <= axis <= x.rank, f"cannot flatten {x.shape} at the axis {axis}")
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", Kind.RESHAPE)
def squeeze(x: Tensor, axes: Tensor | None = None) -> Tensor:
    removed = [axis for axis, size in enumerate(x.shape) if size == 1] if axes is None else axes_of(axes.ints(), x.rank)
    expect(all(x.shape[axis] == 1 for axis in removed), f"cannot squeeze the axes {removed} of {x.shape}")
    return reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in removed])


@operator("Unsqueeze", Kind.RESHAPE)
def unsqueeze(x: Tensor, axes: Tensor) -> Tensor:
    rank, sizes = x.rank + len(axes.ints()), iter(x.shape)
    added = axes_of(axes.ints(), rank)
    return reshaped(x, [1 if axis in added else next(sizes) for axis in range(rank)])


@operator("Dropout")
def dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None, *, seed: int = 0
) -> list[Tensor]:
    """At inference nothing is dropped, so the ratio and the seed have no effect."""
    expect(training_mode is None or not any(training_mode.ints()), "in training mode, Dropout is DropoutTraining")
    return [identity(x), compute(x.shape, bool, lambda _: True, "mask")]


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], np.int64)


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return constant(x.size, np.int64)


@operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    fill = np.zeros(1, np.float32) if value is None else np.asarray(value)
    expect(fill.size == 1, "the value must have one element")
    return compute(shape.ints(), fill.dtype, lambda _: fill.item(), "filled")


@operator("Range")
def arange(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: np.dtype[Any] | None = None) -> Tensor:
    expect_scalar(start, limit, delta)
    dtype = common_dtype(start, limit, delta)
    (first,), (last,), (step,) = (x.numbers() for x in (start, limit, delta))
    is_finite = step and math.isfinite((current(last) - current(first)) / current(step))
    expect(is_finite, f"no range runs from {first} to {last} by {step}")
    wide = np.promote_types(start.working, stash_type or dtype) if dtype.kind == "f" else np.int64
    if dtype.kind == "f":
        length = derived(math.ceil, (last - first) / step)
    else:
        length = ceil_div(last - first, step) if step > 0 else ceil_div(first - last, -step)

    def number(x: Tensor, value: float) -> ExprLike:
        return literal(value, wide) if is_fixed(value) else cast(wide, scalar(x))

    def element(i: Index) -> ExprLike:
        return cast(wide, i[0]) * number(delta, step) + number(start, first)

    return compute([maximum(length, 0)], dtype, element, "range")


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: np.dtype[Any] | None = None, k: int = 0) -> Tensor:
    expect_rank(x, 2)
    return compute(x.shape, x.dtype if dtype is None else dtype, lambda i: hl.i64(i[1] - i[0]) == hl.i64(k), "eye")
