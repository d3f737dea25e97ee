"""Layers that interpolate an image at positions given by data."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from operator import add, mul

import halidepy as hl
from dnn.errors import expect
from dnn.layers.convolution import Ints, check_operands, convolve
from dnn.layers.indexing import (
    all_of,
    choose,
    clamped,
    common_dtype,
    data_index,
    expect_floats,
    expect_image,
    expect_rank,
    expect_shape,
    flat_index,
    one_of,
    read_or,
    split_index,
)
from dnn.layers.movement import reflected
from dnn.layers.pointwise import like
from dnn.layers.pooling import larger_number
from dnn.layers.registry import operator
from dnn.layers.resize import cubic_far, cubic_near
from dnn.layers.tensor import ExprLike, Index, Tensor, compute, fold
from dnn.layers.window import sliding_window

# The integer positions that a real one draws on, each with its weight.
Taps = list[tuple[ExprLike, ExprLike]]


def _whole(position: ExprLike) -> ExprLike:
    """A whole number as an index. Far outside any image it saturates, so that adding to it cannot overflow."""
    return hl.i32(hl.select(hl.abs(position) < 1e9, position, position > 0, like(1e9, position), like(-1e9, position)))


def _nearest_taps(position: ExprLike) -> Taps:
    return [(_whole(hl.round(position)), 1)]


def _linear_taps(position: ExprLike) -> Taps:
    base = hl.floor(position)
    return [(_whole(base), 1 - (position - base)), (_whole(base) + 1, position - base)]


def _cubic_taps(position: ExprLike) -> Taps:
    base, taps = hl.floor(position), []
    for offset in (-1, 0, 1, 2):
        distance = hl.abs(position - base - offset)
        taps.append((_whole(base) + offset, (cubic_near if offset in (0, 1) else cubic_far)(distance, -0.75)))
    return taps


def _blend(taps: Sequence[Taps], read: Callable[[Index], ExprLike], combine: Callable[..., ExprLike] = add) -> ExprLike:
    """Combine the weighted elements at every choice of one tap for each axis."""
    terms = []
    for choice in itertools.product(*taps):
        positions, weights = zip(*choice)
        terms.append(functools.reduce(mul, weights, read(positions)))
    return functools.reduce(combine, terms)


def _mirrored(position: ExprLike, size: int, align_corners: int) -> ExprLike:
    """Mirror about the centres of the outermost pixels, or about their outer edges."""
    return reflected(position, size) if align_corners else hl.min(position % (2 * size), (-1 - position) % (2 * size))


@operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    expect_image(x)
    expect_floats(grid)
    taps_at = choose({"nearest": _nearest_taps, "linear": _linear_taps, "cubic": _cubic_taps}, "mode", mode)
    one_of(("zeros", "border", "reflection"), "padding_mode", padding_mode)
    sizes = x.shape[2:]
    expect(len(sizes) <= 3, "only images of up to three spatial axes can be sampled")
    expect_rank(grid, x.rank)
    expect_shape(grid, x.shape[0], *grid.shape[1:-1], len(sizes))

    def taps_along(unit: ExprLike, size: int) -> Taps:
        taps = taps_at((unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2)
        if padding_mode == "reflection":
            taps = [(_mirrored(position, size, align_corners), weight) for position, weight in taps]
        return taps if padding_mode == "zeros" else [(clamped(position, size), weight) for position, weight in taps]

    def element(i: Index) -> ExprLike:
        n, c, *position = i
        taps = [taps_along(grid[(n, *position, len(sizes) - 1 - axis)], size) for axis, size in enumerate(sizes)]
        return _blend(taps, lambda at: read_or(x, (n, c, *at), range(2, x.rank), 0))

    return compute((*x.shape[:2], *grid.shape[1:-1]), x.dtype, element, "sampled", cost=3 * 2 ** len(sizes))


@operator("DeformConv")
def deformable_conv(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    offset_group: int = 1,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    check_operands(x, weights, bias, kernel_shape, group)
    expect_floats(x)
    common_dtype(x, offsets, mask)
    window = sliding_window(x.shape[2:], weights.shape[2:], strides, dilations, pads, groups=group)
    (batch, channels), axes = x.shape[:2], x.rank - 2
    expect(offset_group > 0 and channels % offset_group == 0, f"{channels} channels do not make {offset_group} groups")
    expect_shape(offsets, batch, offset_group * window.taps * axes, *window.output)
    expect_shape(mask, batch, offset_group * window.taps, *window.output)

    def sample(i: Index) -> ExprLike:
        n, c, tap, *position = i
        entry = c // (channels // offset_group) * window.taps + tap
        undeformed = window.positions(position, split_index(tap, window.kernel))
        taps = [_linear_taps(undeformed[axis] + offsets[(n, entry * axes + axis, *position)]) for axis in range(axes)]
        value = _blend(taps, lambda at: read_or(x, (n, c, *at), range(2, x.rank), 0))
        return value if mask is None else value * mask[(n, entry, *position)]

    samples = compute((batch, channels, window.taps, *window.output), x.working, sample, "samples", stored=True)
    return convolve(x, weights, bias, window, lambda n, c, o, tap: samples[(n, c, flat_index(tap, window.kernel), *o)])


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """Each bin of a region is sampled on a grid: `sampling_ratio` points a side, or about one for each pixel."""
    expect_rank(x, 4)
    expect_floats(x)
    common_dtype(x, rois)
    expect_shape(rois, batch_indices.size, 4)
    expect_rank(batch_indices, 1)
    shift = choose({"half_pixel": 0.5, "output_half_pixel": 0}, "the coordinate mode", coordinate_transformation_mode)
    combine = choose({"avg": add, "max": larger_number}, "mode", mode)
    bins, sizes = (output_height, output_width), x.shape[2:]
    expect(min(bins) > 0 and sampling_ratio >= 0, "the output's size and the sampling ratio must be positive")
    # Samples are then over half a pixel apart, so only so many of a bin's can fall on the image.
    reach = [sampling_ratio or 2 * size + 4 for size in sizes]

    def grid(i: Index, axis: int) -> tuple[ExprLike, ExprLike, ExprLike]:
        """A bin's start, its size and its number of samples along one axis."""
        start, end = (rois[i[0], corner + 1 - axis] * spatial_scale - shift for corner in (0, 2))
        step = (end - start if shift else hl.max(end - start, 1)) / bins[axis]
        return start + i[2 + axis] * step, step, like(sampling_ratio, step) if sampling_ratio else hl.ceil(step)

    def update(so_far: ExprLike, i: Index, r: Index) -> ExprLike:
        taps, counted, on_image = [], [], []
        for axis, size in enumerate(sizes):
            start, step, count = grid(i, axis)
            skipped = 0 if sampling_ratio else hl.max(hl.floor((-1 - start) * count / step) - 1, 0)
            position = start + (skipped + r[axis] + 0.5) * step / count
            counted.append(skipped + r[axis] < count)
            on_image.append((position >= -1) & (position <= size))
            inside = hl.clamp(position, like(0, position), like(size - 1, position))
            taps.append([(clamped(at, size), weight) for at, weight in _linear_taps(inside)])
        n = data_index(batch_indices[i[0]], x.shape[0])
        value = hl.select(all_of(on_image), _blend(taps, lambda at: x[(n, i[1], *at)], combine), like(0, so_far))
        # A maximum starts from the first sample, or a bin of NaNs would be left at -inf.
        combined = hl.select((r[0] == 0) & (r[1] == 0), value, combine(so_far, value))
        return hl.select(all_of(counted), combined, so_far)

    shape = (rois.shape[0], x.shape[1], *bins)
    folded = fold(shape, x.working, reach, 0, update, "bins", cost=12)

    def element(i: Index) -> ExprLike:
        count = hl.max(grid(i, 0)[2], 0) * hl.max(grid(i, 1)[2], 0)
        return hl.select(count > 0, folded[i] / count if mode == "avg" else folded[i], like(0, count))

    return compute(shape, x.dtype, element, "roi_align")
