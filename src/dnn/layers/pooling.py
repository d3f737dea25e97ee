"""Pooling, with any number of spatial axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import add

import numpy as np

import halidepy as hl
from dnn.errors import expect
from dnn.layers.convolution import Ints
from dnn.layers.gather import scatter
from dnn.layers.indexing import (
    all_of,
    data_index,
    expect_floats,
    expect_image,
    expect_integers,
    expect_shape,
    flat_index,
    reshaped,
    within,
)
from dnn.layers.reductions import REDUCTIONS, lp_norm, reduce_axes
from dnn.layers.registry import operator
from dnn.layers.tensor import ExprLike, Index, Tensor, cast, compute, fold, literal, lowest
from dnn.layers.window import Window, sliding_window, transposed_window
from dnn.sizes import same


def _pool(
    x: Tensor, window: Window, fill: float, combine: Callable[[ExprLike, ExprLike], ExprLike], name: str
) -> Tensor:
    """Fold each window from `fill`, which also pads the input."""
    source = window.pad(x, fill)

    def update(so_far: ExprLike, i: Index, tap: Index) -> ExprLike:
        return combine(so_far, source[(*i[:2], *window.offsets(i[2:], tap))])

    return fold((*x.shape[:2], *window.output), x.working, window.kernel, fill, update, name)


def larger_number(so_far: ExprLike, value: ExprLike) -> ExprLike:
    """The update of a running maximum that passes over NaN. The other order would forget all before a NaN."""
    return hl.max(value, so_far)


def first_tap_inside(window: Window, position: Sequence[ExprLike]) -> Index:
    """The first tap of the window at this output position that is past the padding at the start."""
    axes = zip(position, window.strides, window.dilations, window.before, window.kernel)
    return tuple(
        0 if same(before, 0) else hl.clamp((before - o * stride + dilation - 1) // dilation, 0, taps - 1)
        for o, stride, dilation, before, taps in axes
    )


def unless_all_nan(largest: ExprLike, first: ExprLike) -> ExprLike:
    """A maximum that never left -inf gives way to the window's first element, so a window of NaNs gives NaN.

    That is one test for each window, where telling NaN from a number at each tap would triple the work.
    """
    return hl.select(largest == -math.inf, first, largest)


def _maxima(x: Tensor, window: Window) -> Tensor:
    largest = _pool(x, window, lowest(x.dtype), larger_number, "max_pool")
    if x.dtype.kind != "f":
        return largest
    source = window.pad(x, -math.inf)

    def element(i: Index) -> ExprLike:
        return unless_all_nan(largest[i], source[(*i[:2], *window.offsets(i[2:], first_tap_inside(window, i[2:])))])

    return compute(largest.shape, x.dtype, element, "maxima")


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: int = 0,
    strides: Ints = None,
    outputs: int,
) -> list[Tensor]:
    expect_image(x)
    window = sliding_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    largest = _maxima(x, window)
    largest.geometry = window
    return [largest] if outputs == 1 else [largest, _positions_of(largest, x, window, storage_order)]


def _positions_of(largest: Tensor, x: Tensor, window: Window, column_major: int) -> Tensor:
    """The flat index in `x` of each window's first maximum. Taps are visited backwards, so that the first wins."""
    source, order = window.pad(x, lowest(x.dtype)), slice(None, None, -1 if column_major else 1)

    def update(so_far: ExprLike, i: Index, r: Index) -> ExprLike:
        tap = [size - 1 - k for size, k in zip(window.kernel, r)]
        position = window.positions(i[2:], tap)
        value = source[(*i[:2], *window.offsets(i[2:], tap))]
        is_largest = (value == largest[i]) | hl.is_nan(largest[i]) if x.dtype.kind == "f" else value == largest[i]
        found = all_of(map(within, position, window.input)) & is_largest
        flat = flat_index((*i[:2], *position[order]), (*x.shape[:2], *window.input[order]))
        return hl.select(found, hl.i64(flat), so_far)

    return fold(largest.shape, np.int64, window.kernel, 0, update, "argmax_pool")


def taps_inside(window: Window, position: Sequence[ExprLike], count_padding: bool) -> ExprLike:
    """How many taps of the window at this output position an average divides by."""
    count: ExprLike = 1
    for axis, o in enumerate(position):
        low, high = 0, window.input[axis]
        if count_padding:
            low, high = -window.before[axis], high + window.after[axis]
        start, dilation = o * window.strides[axis] - window.before[axis], window.dilations[axis]
        first = hl.max((low - start + dilation - 1) // dilation, 0)
        last = hl.min((high - 1 - start) // dilation, window.kernel[axis] - 1)
        count = count * (last - first + 1)
    return hl.max(count, 1)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    expect_image(x)
    expect_floats(x)
    window = sliding_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if count_include_pad and max(window.dilations) > 1:
        # Whether taps past the padding count is left open by the specification, and implementations differ.
        whole = sliding_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
        cause = "count_include_pad is ambiguous for a dilated window that ceil_mode cuts short"
        expect(whole.output == window.output, cause)
    sums = _pool(x, window, 0, add, "window_sum")

    def element(i: Index) -> ExprLike:
        return sums[i] / cast(x.working, taps_inside(window, i[2:], bool(count_include_pad)))

    result = compute(sums.shape, x.dtype, element, "average_pool", cost=1)
    result.geometry = window
    return result


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    expect_image(x)
    window = sliding_window(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    result = lp_norm(x, p, lambda powers: _pool(powers, window, 0, add, "window_sum"))
    result.geometry = window
    return result


def _spatial_axes(x: Tensor) -> range:
    expect_image(x, 2)
    return range(2, x.rank)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return reduce_axes(x, _spatial_axes(x), REDUCTIONS["Mean"])


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce_axes(x, _spatial_axes(x), REDUCTIONS["Max"])


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return lp_norm(x, p, lambda powers: reduce_axes(powers, _spatial_axes(x), REDUCTIONS["Sum"]))


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Put each value back at its flat index, among zeros."""
    expect_image(x)
    expect_integers(indices)
    expect_shape(indices, *x.shape)
    window = transposed_window(x.shape[2:], kernel_shape, strides, pads=pads)
    shape = (*x.shape[:2], *window.output) if output_shape is None else output_shape.ints()
    expect(len(shape) == x.rank, f"the output shape {shape} does not suit an input of shape {x.shape}")
    zeros = compute([math.prod(shape)], x.dtype, lambda _: literal(0, x.dtype))
    return reshaped(scatter(zeros, x, lambda r: (data_index(indices[r], zeros.size),)), shape)
