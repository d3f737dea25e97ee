"""Convolution and its transpose, with any number of spatial axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import halidepy as hl
from dnn.errors import expect
from dnn.layers.indexing import (
    all_of,
    clamped,
    common_dtype,
    converted,
    expect_image,
    expect_rank,
    expect_shape,
    flat_index,
    within,
)
from dnn.layers.registry import operator
from dnn.layers.tensor import ExprLike, Index, Tensor, fold, literal, total
from dnn.layers.window import Window, sliding_window, transposed_window

Ints = Sequence[int] | None


def check_operands(x: Tensor, weights: Tensor, bias: Tensor | None, kernel_shape: Ints, group: int) -> None:
    """Weights that are an input may change from call to call, but another shape of them is another network."""
    expect_image(x)
    weights.shape = tuple(map(int, weights.shape))
    expect(x.rank == weights.rank, f"it takes {weights.rank} dimensions, but its input's shape is {x.shape}")
    common_dtype(x, weights, bias)
    expect(group > 0 and weights.shape[0] % group == 0, f"the weights {weights.shape} do not make {group} groups")
    matches = not kernel_shape or tuple(kernel_shape) == weights.shape[2:]
    expect(matches, f"kernel_shape={kernel_shape} does not match the weights {weights.shape}")


def _expect_channels(x: Tensor, channels: int) -> None:
    expect(
        x.shape[1] == channels,
        f"it takes {channels} channel{'s' * (channels != 1)}, but its input's shape is {x.shape}",
    )


def _accumulate(
    x: Tensor, bias: Tensor | None, window: Window, filters: int, term: Callable[[Index, Index], ExprLike]
) -> Tensor:
    """The bias plus the sum of `term` over a group's input channels and the window's taps."""
    expect_shape(bias, filters)
    sums = fold(
        (x.shape[0], filters, *window.output),
        x.working,
        (x.shape[1] // window.groups, *window.kernel),
        0 if bias is None else lambda i: bias[i[1]],
        lambda so_far, i, r: so_far + term(i, r),
        "convolution",
        cost=2,
    )
    sums.flops += sums.size
    result = converted(sums, x.dtype)
    result.geometry = window
    return result


def convolve(x: Tensor, weights: Tensor, bias: Tensor | None, window: Window, read: Callable[..., ExprLike]) -> Tensor:
    """`read(n, channel, position, tap)` is the input under one tap of one output's window."""
    filters, depth = weights.shape[:2]
    _expect_channels(x, depth * window.groups)

    def term(i: Index, r: Index) -> ExprLike:
        (n, c, *position), (channel, *tap) = i, r
        first_channel = c // (filters // window.groups) * depth if window.groups > 1 else 0
        return read(n, first_channel + channel, position, tap) * weights[(c, *r)]

    return _accumulate(x, bias, window, filters, term)


@operator("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    check_operands(x, weights, bias, kernel_shape, group)
    window = sliding_window(x.shape[2:], weights.shape[2:], strides, dilations, pads, auto_pad, groups=group)
    source = window.pad(x, 0)
    return convolve(x, weights, bias, window, lambda n, c, o, tap: source[(n, c, *window.offsets(o, tap))])


def _origin(window: Window, position: Sequence[ExprLike], tap: Sequence[ExprLike]) -> tuple[Index, ExprLike]:
    """The input position whose tap lands on this output position, and whether there is one."""
    distances = [p + before - k * d for p, before, k, d in zip(position, window.before, tap, window.dilations)]
    axes = list(zip(distances, window.strides, window.input))
    exists = all_of((distance % stride == 0) & within(distance // stride, size) for distance, stride, size in axes)
    return tuple(clamped(distance // stride, size) for distance, stride, size in axes), exists


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    check_operands(x, weights, bias, kernel_shape, group)
    _expect_channels(x, weights.shape[0])
    window = transposed_window(
        x.shape[2:], weights.shape[2:], strides, dilations, pads, auto_pad, output_padding, output_shape, group
    )
    depth, width = weights.shape[0] // group, weights.shape[1]

    def term(i: Index, r: Index) -> ExprLike:
        (n, c, *position), (channel, *tap) = i, r
        channel, column = (c // width * depth + channel, c % width) if group > 1 else (channel, c)
        origin, exists = _origin(window, position, tap)
        return hl.select(exists, x[(n, channel, *origin)], literal(0, x.working)) * weights[(channel, column, *tap)]

    return _accumulate(x, bias, window, width * group, term)


@operator("Col2Im")
def columns_to_image(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    *,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Tensor:
    """Add each column's patch back to where a sliding window would have taken it from."""
    expect_rank(x, 3)
    expect(image_shape.size, "the image must have at least one axis")
    forward = sliding_window(tuple(image_shape.ints()), block_shape.ints(), strides, dilations, pads)
    fits = x.shape[1] % forward.taps == 0 and x.shape[2] == math.prod(forward.output)
    expect(fits, f"{x.shape} does not hold the {forward.kernel} blocks of an image of size {forward.input}")
    window = replace(forward, input=forward.output, output=forward.input)

    def term(i: Index, tap: Index) -> ExprLike:
        n, c, *position = i
        origin, exists = _origin(window, position, tap)
        value = x[n, c * window.taps + flat_index(tap, window.kernel), flat_index(origin, window.input)]
        return hl.select(exists, value, literal(0, x.working))

    shape = (x.shape[0], x.shape[1] // window.taps, *window.output)
    return converted(total(shape, x.working, window.kernel, term, "image"), x.dtype)
