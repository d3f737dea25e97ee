"""Arithmetic on axes, shapes and indices that many layers share."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

import halidepy as hl
from dnn.errors import error, expect
from dnn.layers.tensor import ExprLike, Index, Shape, Tensor, cast, compute, literal
from dnn.sizes import current, is_open, maximum, same

Item = TypeVar("Item")


def axis_of(axis: int, rank: int) -> int:
    """The axis, counted from the front."""
    expect(-rank <= axis < rank, f"the axis {axis} does not exist in a tensor of rank {rank}")
    return int(axis) % rank


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    result = [axis_of(axis, rank) for axis in axes]
    expect(len(set(result)) == len(result), f"the axes {result} repeat")
    return result


def choose(options: Mapping[str, Item], attribute: str, value: str) -> Item:
    one_of(options, attribute, value)
    return options[value]


def one_of(options: Iterable[object], attribute: str, value: object) -> None:
    options = list(options)
    expect(value in options, f"{attribute}={value!r} is not supported; the choices are {options}")


def expect_rank(x: Tensor, *ranks: int) -> None:
    wanted = " or ".join(map(str, ranks))
    expect(x.rank in ranks, f"'{x.name}' must have {wanted} dimensions, but its shape is {x.shape}")


def expect_shape(x: Tensor | None, *shape: int) -> None:
    if x is not None:
        expect(x.shape == shape, f"'{x.name}' must have the shape {shape}, not {x.shape}")


def expect_image(x: Tensor, least_rank: int = 3) -> None:
    expect(x.rank >= least_rank, f"'{x.name}' needs at least {least_rank} dimensions, but its shape is {x.shape}")


def common_dtype(*tensors: Tensor | None) -> np.dtype[np.generic]:
    dtypes = list(dict.fromkeys(tensor.dtype for tensor in tensors if tensor is not None))
    expect(len(dtypes) == 1, f"the inputs must have one type, but they are {' and '.join(map(str, dtypes))}")
    return dtypes[0]


def broadcast_shape(*shapes: Sequence[int]) -> Shape:
    axes = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    try:
        return tuple(functools.reduce(_broadcast_size, sizes) for sizes in axes)[::-1]
    except ValueError:
        raise error(f"the shapes {' and '.join(map(str, shapes))} do not broadcast together") from None


def _broadcast_size(a: int, b: int) -> int:
    """Sizes that are equal now are taken always to be, even two of 1, unless one is declared and the other open."""
    if same(a, 1) or same(b, 1) or same(a, b):
        return b if same(a, 1) else a
    if current(a) == current(b) and (current(a) != 1 or is_open(a) == is_open(b)) and a == b:
        return a
    for one, other in sorted([(a, b), (b, a)], key=lambda pair: is_open(pair[0])):
        if current(one) == 1 and one == 1:
            return other
    raise ValueError


def expect_broadcast(x: Tensor | None, shape: Sequence[int]) -> None:
    if x is not None:
        fits = broadcast_shape(x.shape, shape) == tuple(shape)
        expect(fits, f"'{x.name}' of shape {x.shape} does not broadcast to {tuple(shape)}")


def broadcast_index(index: Sequence[ExprLike], shape: Sequence[int]) -> Index:
    """The position in `shape` that NumPy's broadcasting pairs with `index`."""
    return tuple(0 if same(size, 1) else position for size, position in zip(shape, index[len(index) - len(shape) :]))


def replaced(items: Sequence[Item], axis: int, *new: Item) -> tuple[Item, ...]:
    """The items with the one at `axis` replaced by none, one or several."""
    return (*items[:axis], *new, *items[axis + 1 :])


def inserted(items: Sequence[Item], axis: int, new: Item) -> tuple[Item, ...]:
    return (*items[:axis], new, *items[axis:])


def overwritten(items: Sequence[Item], axes: Iterable[int], new: Iterable[Item]) -> tuple[Item, ...]:
    changes = dict(zip(axes, new, strict=True))
    return tuple(changes.get(axis, item) for axis, item in enumerate(items))


def flat_index(index: Sequence[ExprLike], shape: Sequence[int]) -> ExprLike:
    """The element's number in row-major order."""
    flat = 0
    for position, size in zip(index, shape, strict=True):
        flat = flat * size + position
    return flat


def split_index(flat: ExprLike, shape: Sequence[int]) -> Index:
    """The inverse of `flat_index`."""
    index = []
    for size in reversed(shape[1:]):
        index.append(flat % size)
        flat = flat // size
    return (flat, *reversed(index)) if shape else ()


class Reshaping(NamedTuple):
    """The geometry of a result that is another tensor under a new shape. A backend may compute that one instead."""

    source: Tensor


def reshaped(x: Tensor, shape: Sequence[int]) -> Tensor:
    """`x` under another shape. Only axes that really merge or split cost a division."""
    expect(math.prod(shape) == x.size, f"cannot reshape {x.shape} to {tuple(shape)}")

    def element(index: Index) -> ExprLike:
        source: list[ExprLike] = []
        start = 0
        for end in range(1, len(shape) + 1):
            # Close a group of axes wherever both shapes have covered the same number of elements.
            covered, otherwise = math.prod(shape[:end]), x.rank if end == len(shape) else None
            ends = (n for n in range(len(source), x.rank + 1) if same(math.prod(x.shape[:n]), covered))
            source_end = next(ends, otherwise)
            if source_end is not None:
                source += split_index(flat_index(index[start:end], shape[start:end]), x.shape[len(source) : source_end])
                start = end
        return x[[*source, *[0] * (x.rank - len(source))]]

    return compute(shape, x.dtype, element, "reshaped")


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    shape = [x.shape[axis] for axis in order]
    return compute(shape, x.dtype, lambda i: x[overwritten(i, order, i)], "transposed")


def converted(x: Tensor, dtype: DTypeLike) -> Tensor:
    return x if x.dtype == dtype else compute(x.shape, dtype, lambda i: x[i], "converted")


def scalar(x: Tensor) -> ExprLike:
    """The one element of a tensor of any rank."""
    return x[(0,) * x.rank]


def expect_scalar(*tensors: Tensor | None) -> None:
    for x in tensors:
        if x is not None:
            expect(x.size == 1, f"'{x.name}' must hold one value, but its shape is {x.shape}")


def all_of(conditions: Iterable[ExprLike]) -> ExprLike:
    return functools.reduce(operator.and_, conditions, literal(True, bool))


def within(position: ExprLike, size: int) -> ExprLike:
    return (position >= 0) & (position < size)


def clamped(position: ExprLike, size: int) -> ExprLike:
    return hl.clamp(cast(np.int32, position), 0, maximum(size - 1, 0))


def read_or(x: Tensor, index: Sequence[ExprLike], axes: Iterable[int], fill: ExprLike) -> ExprLike:
    """`x[index]`, or `fill` where one of these axes is out of range. Nothing is read outside `x`."""
    axes = list(axes)
    if not axes:
        return x[index]
    inside = all_of(within(index[axis], x.shape[axis]) for axis in axes)
    safe = overwritten(index, axes, [clamped(index[axis], x.shape[axis]) for axis in axes])
    return hl.select(inside, x[safe], cast(x.working, fill))


def data_index(position: ExprLike, size: int) -> ExprLike:
    """An index that comes from data and may count from the end. One that is out of range stops the run."""
    position = cast(np.int64, position)
    valid = (position >= -size) & (position < size)
    safe = cast(np.int32, hl.clamp(position, -size, size))
    safe = hl.require(valid, safe, "the index", position, "is outside an axis of size", size)
    return clamped(hl.select(safe < 0, safe + size, safe), size)


def expect_integers(x: Tensor) -> None:
    expect(x.dtype.kind in "iu", f"'{x.name}' must hold integers, not {x.dtype}")


def expect_floats(x: Tensor) -> None:
    expect(x.dtype.kind == "f", f"'{x.name}' must hold floats, not {x.dtype}")
