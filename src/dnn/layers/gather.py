"""Layers that read or write at positions given by data. An index out of range stops the run."""

from __future__ import annotations

from collections.abc import Callable
from operator import add, mul

import numpy as np

import halidepy as hl
from dnn import sizes
from dnn.errors import expect
from dnn.layers.arithmetic import Binary, maximum, minimum
from dnn.layers.indexing import (
    axis_of,
    choose,
    clamped,
    common_dtype,
    converted,
    data_index,
    expect_image,
    expect_integers,
    expect_rank,
    expect_scalar,
    expect_shape,
    inserted,
    one_of,
    replaced,
    reshaped,
)
from dnn.layers.registry import operator
from dnn.layers.tensor import ExprLike, Index, Shape, Tensor, cast, compute, is_empty, reduction_domain, variables


def _checked(indices: Tensor, size: int) -> Tensor:
    """The indices, made non-negative and checked once each rather than once for every element they fetch."""
    expect_integers(indices)
    return compute(indices.shape, np.int32, lambda i: data_index(indices[i], size), "index", stored=True)


@operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = axis_of(axis, x.rank)
    size, end = x.shape[axis], axis + indices.rank
    expect(sizes.minimum(indices.size, 1) <= size, "every index is outside an axis of size 0")
    positions = _checked(indices, size)

    def element(i: Index) -> ExprLike:
        return x[(*i[:axis], clamped(positions[i[axis:end]], size), *i[end:])]

    return compute(replaced(x.shape, axis, *indices.shape), x.dtype, element, "gather")


def _along_axis(x: Tensor, indices: Tensor, axis: int) -> Callable[[Index], Index]:
    """Maps a position in `indices` to the position in `x` that it names."""
    axis = axis_of(axis, x.rank)
    expect_integers(indices)
    expect_rank(indices, x.rank)
    fits = all(used <= size for used, size in zip(replaced(indices.shape, axis), replaced(x.shape, axis)))
    expect(fits, f"the indices {indices.shape} are larger than the data {x.shape}")
    return lambda i: replaced(i, axis, data_index(indices[i], x.shape[axis]))


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    source = _along_axis(x, indices, axis)
    return compute(indices.shape, x.dtype, lambda i: x[source(i)], "gather")


def _by_tuples(x: Tensor, indices: Tensor, batch: int = 0) -> tuple[Shape, Callable[[Index], Index]]:
    """The shape of the slices that the last axis of `indices` names, and the map from it to positions in `x`."""
    expect_integers(indices)
    expect_image(indices, 1)
    outer, depth = indices.rank - 1, int(indices.shape[-1])
    fits = 0 <= batch <= outer and batch + depth <= x.rank and x.shape[:batch] == indices.shape[:batch]
    expect(fits, f"the indices {indices.shape} do not suit the data {x.shape}")

    def position(i: Index) -> Index:
        named = [data_index(indices[(*i[:outer], k)], x.shape[batch + k]) for k in range(depth)]
        return (*i[:batch], *named, *i[outer:])

    return (*indices.shape[:outer], *x.shape[batch + depth :]), position


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    shape, source = _by_tuples(x, indices, batch_dims)
    return compute(shape, x.dtype, lambda i: x[source(i)], "gather")


_COMBINERS: dict[str, Binary] = {
    # The interpreter reports a bad index only through the values that it spoils, so the old one must be looked at.
    "none": lambda old, new: hl.select(old == 0, new, new),
    "add": add,
    "mul": mul,
    "max": maximum,
    "min": minimum,
}


def scatter(x: Tensor, updates: Tensor, target: Callable[[Index], Index], reduction: str = "none") -> Tensor:
    """`x`, with each of the updates in turn combined into the element at `target(its position)`."""
    if reduction == "mean":
        return _scatter_mean(x, updates, target)
    combine = choose(_COMBINERS, "reduction", reduction)
    expect(sizes.minimum(updates.size, 1) <= x.size, "there is nowhere to put the updates: the data is empty")

    def define(tensor: Tensor) -> hl.Func:
        func, i = hl.Func(tensor.name), variables(x.rank)
        func[i[::-1]] = x[i]
        if not is_empty(updates.shape):
            _, r = reduction_domain(updates.shape)
            at = target(r)[::-1]
            func[at] = cast(x.working, combine(cast(x.working, func[at]), updates[r]))
        return func

    scattered = Tensor(x.shape, x.working, define, name="scattered", stored=True, flops=updates.size)
    return reshaped(converted(scattered, common_dtype(x, updates)), x.shape)


def _scatter_mean(x: Tensor, updates: Tensor, target: Callable[[Index], Index]) -> Tensor:
    """The sums are taken in the widest type, so that they do not overflow. Integers round down."""
    wide = np.dtype(np.float64 if x.dtype.kind == "f" else np.int64)
    sums = scatter(converted(x, wide), converted(updates, wide), target, "add")
    counts = scatter(compute(x.shape, wide, lambda _: 1), compute(updates.shape, wide, lambda _: 1), target, "add")
    return compute(x.shape, common_dtype(x, updates), lambda i: sums[i] / counts[i], "mean")


@operator("ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    expect_shape(updates, *indices.shape)
    return scatter(x, updates, _along_axis(x, indices, axis), reduction)


@operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    shape, target = _by_tuples(x, indices)
    expect_shape(updates, *shape)
    return scatter(x, updates, target, reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    """Write each batch entry's update into its cache, from its own start along the axis."""
    one_of(("linear", "circular"), "mode", mode)
    axis = axis_of(axis, cache.rank)
    expect(axis > 0, "the axis cannot be the batch's")
    expect_rank(update, cache.rank)
    expect_shape(update, *replaced(cache.shape, axis, update.shape[axis]))
    expect_shape(starts, cache.shape[0])
    size = cache.shape[axis]

    def target(r: Index) -> Index:
        position = r[axis] if starts is None else starts[r[0]] + r[axis]
        return replaced(r, axis, data_index(position % size if mode == "circular" else position, size))

    return scatter(cache, update, target)


def _whole_part(number: float) -> int:
    return int(np.nan_to_num(number))


@operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    expect_scalar(depth)
    expect_shape(values, 2)
    axis, classes = axis_of(axis, indices.rank + 1), depth.numbers()[0]
    if depth.dtype.kind == "f":
        classes = sizes.derived(_whole_part, classes)

    def element(i: Index) -> ExprLike:
        chosen = hl.i64(indices[replaced(i, axis)])
        return hl.select((chosen == i[axis]) | (chosen == i[axis] - classes), values[1], values[0])

    return compute(inserted(indices.shape, axis, classes), values.dtype, element, "one_hot")
