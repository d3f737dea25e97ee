"""Shape arithmetic for OpenCV's layer types, whose meaning depends on ranks and sizes that a file does not state.

Each operator looks only at its inputs' shapes and gives numbers, so it folds away at trace time and leaves an
ordinary Reshape, Slice or Pad for the backend.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from dnn.errors import error, expect
from dnn.graph import Array
from dnn.layers.registry import host_operator, operator
from dnn.layers.tensor import Tensor, constant
from dnn.sizes import maximum


def _ints(values: Iterable[int]) -> Tensor:
    return constant(list(values), np.int64)


def _axis(x: Tensor, axis: int) -> int:
    expect(-x.rank <= axis < x.rank, f"an input of shape {x.shape} has no axis {axis}")
    return axis % x.rank


def _axes(x: Tensor, first: int, last: int) -> range:
    axes = range(_axis(x, first), _axis(x, last) + 1)
    expect(axes, f"axis {first} comes after axis {last} in an input of shape {x.shape}")
    return axes


@operator("AxisRange")
def axis_range(x: Tensor, *, first: int, last: int) -> Tensor:
    return _ints(_axes(x, first, last))


@operator("FlattenedShape")
def flattened_shape(x: Tensor, *, first: int, last: int) -> Tensor:
    axes = _axes(x, first, last)
    return _ints([*x.shape[: axes.start], math.prod(x.shape[axis] for axis in axes), *x.shape[axes.stop :]])


@operator("AlignedShape")
def aligned_shape(x: Tensor, values: Tensor, *, axis: int) -> Tensor:
    """The shape in which `values` covers a run of the axes of `x` that starts at `axis`, and broadcasts over the rest.

    Values with the rank of `x` that broadcast as they are, such as a factor for each image and channel, keep theirs.
    """
    if values.rank == x.rank > 1 and all(size in (1, full) for size, full in zip(values.shape, x.shape)):
        return _ints(values.shape)
    start = _axis(x, axis)
    for stop in range(start, x.rank + 1):
        if math.prod(x.shape[start:stop]) == values.size:
            return _ints([*x.shape[start:stop], *[1] * (x.rank - stop)])
    raise error(f"{values.size} weights do not fit an input of shape {x.shape} at axis {axis}")


@operator("MaskedShape")
def masked_shape(x: Tensor, *, dims: list[int], axis: int, count: int) -> Tensor:
    """The shape of `x` with `count` axes from `axis` (-1: all the rest) replaced by `dims`, where 0 keeps a size.

    If `dims` are all positive, the replaced axes start wherever their elements come to the right number. That is
    how a Torch model reshapes an image and a batch of them alike.
    """
    start = axis if axis == x.rank else _axis(x, axis)
    stop = x.rank if count == -1 else start + count
    expect(start <= stop <= x.rank, f"an input of shape {x.shape} has no {count} axes from axis {axis}")
    if dims and min(dims) > 0:
        starts = [*range(start, stop), *reversed(range(start))]
        start = next((at for at in starts if math.prod(x.shape[at:stop]) == math.prod(dims)), start)
    return _ints([*x.shape[:start], *dims, *x.shape[stop:]])


@operator("GroupedShape")
def grouped_shape(x: Tensor, *, groups: int) -> Tensor:
    """(images, groups, channels in a group, pixels)."""
    channels = x.shape[_axis(x, 1)]
    expect(channels % groups == 0, f"{channels} channels cannot be divided into {groups} groups")
    return _ints([x.shape[0], groups, channels // groups, math.prod(x.shape[2:])])


@operator("ReorgShapes")
def reorg_shapes(x: Tensor, *, stride: int) -> list[Tensor]:
    """The shape in which Darknet's reorg sees its input, and the shape of its result."""
    expect(x.rank == 4, f"the input must have 4 axes, not the shape {x.shape}")
    images, channels, height, width = x.shape
    divides = not (height % stride or width % stride or channels * height % stride**2)
    expect(divides, f"the stride {stride} does not divide an input of shape {x.shape}")
    return [
        _ints([images, channels * height // stride**2, stride, width, stride]),
        _ints([images, channels * stride**2, height // stride, width // stride]),
    ]


@operator("EqualParts")
def equal_parts(x: Tensor, *, axis: int, parts: int) -> Tensor:
    size = x.shape[_axis(x, axis)]
    expect(size % parts == 0, f"axis {axis} of an input of shape {x.shape} cannot be cut into {parts} equal parts")
    return _ints([size // parts] * parts)


@operator("CropBounds")
def crop_bounds(x: Tensor, like: Tensor, *, axis: int, offsets: list[int]) -> list[Tensor]:
    """The starts and ends that give `x` the sizes of `like` from `axis` on."""
    axis = _axis(x, axis)
    expect(len(offsets) in (1, x.rank - axis), f"offset must have 1 or {x.rank - axis} values, not {len(offsets)}")
    starts = [0] * axis + offsets * ((x.rank - axis) // len(offsets))
    ends = [start + size for start, size in zip(starts, x.shape[:axis] + like.shape[axis:])]
    inside = like.rank == x.rank and min(starts) >= 0 and all(end <= size for end, size in zip(ends, x.shape))
    expect(inside, f"the shape {like.shape} at offset {offsets} does not lie inside an input of shape {x.shape}")
    return [_ints(starts), _ints(ends)]


@operator("CentringPads")
def centring_pads(x: Tensor, *parts: Tensor, axis: int) -> Tensor:
    """The pads that centre `x` in the largest of `parts` along every axis but one."""
    expect(all(part.rank == x.rank for part in parts), f"the inputs differ in rank: {[part.shape for part in parts]}")
    extra = [functools.reduce(maximum, sizes) - own for own, *sizes in zip(x.shape, *(part.shape for part in parts))]
    extra[_axis(x, axis)] = 0
    return _ints([*(each // 2 for each in extra), *(each - each // 2 for each in extra)])


def _absent_shape(x: Tensor, *, shape: list[int], first: int, last: int, groups: int) -> Tensor:
    rest = math.prod(x.shape[axis] for axis in _axes(x, first, last)) // groups
    return Tensor([rest if size == -1 else size for size in shape], np.float32)


@host_operator("AbsentWeights", shapes=_absent_shape)
def absent_weights(x: Array, **shape_rule: Any) -> Array:
    """Stands for weights that were not given, so that a bare definition still has shapes."""
    raise error("it has no weights: load a weights file that has them, or set the layer's blobs")
