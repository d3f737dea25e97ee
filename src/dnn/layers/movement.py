"""Layers that copy elements to other positions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn import limits
from dnn.errors import expect
from dnn.layers.indexing import (
    axes_of,
    axis_of,
    broadcast_shape,
    choose,
    clamped,
    common_dtype,
    expect_image,
    expect_rank,
    expect_scalar,
    expect_shape,
    one_of,
    overwritten,
    read_or,
    replaced,
    reshaped,
    scalar,
    transposed,
    within,
)
from dnn.layers.registry import Kind, operator
from dnn.layers.tensor import ExprLike, Index, Tensor, compute, literal
from dnn.sizes import ceil_div, derived, is_within, maximum, minimum, same, same_shape


@operator("Transpose", Kind.MOVEMENT)
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    order = list(range(x.rank))[::-1] if perm is None else axes_of(perm, x.rank)
    expect(len(order) == x.rank, f"{order} is not an order of the axes of {x.shape}")
    return transposed(x, order)


@operator("Concat", Kind.MOVEMENT)
def concat(first: Tensor, *rest: Tensor, axis: int) -> Tensor:
    axis, parts = axis_of(axis, first.rank), [first, *rest]
    fits = all(part.rank == first.rank and replaced(part.shape, axis) == replaced(first.shape, axis) for part in rest)
    shapes = " and ".join(map(str, dict.fromkeys(part.shape for part in parts)))
    expect(fits, f"cannot concatenate {shapes} along the axis {axis}")
    parts = [part for part in parts if not same(part.shape[axis], 0)] or [first]
    starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]

    def element(i: Index, low: int = 0, high: int = len(parts)) -> ExprLike:
        if high - low == 1:
            return parts[low][replaced(i, axis, clamped(i[axis] - starts[low], parts[low].shape[axis]))]
        middle = (low + high) // 2
        return hl.select(i[axis] < starts[middle], element(i, low, middle), element(i, middle, high))

    return compute(replaced(first.shape, axis, starts[-1]), common_dtype(first, *rest), element, "concat")


class Range(NamedTuple):
    """Python's `range`, for numbers that may be Sizes."""

    start: int
    length: int
    step: int = 1

    @classmethod
    def of_slice(cls, size: int, start: int, end: int, step: int = 1) -> Range:
        """Going backwards from before the first element, ONNX starts at that element, where Python gives nothing."""
        start, end = maximum(_from_the_front(start, size), 0), _from_the_front(end, size)
        if step > 0:
            start, end = minimum(start, size), minimum(maximum(end, 0), size)
        else:
            start, end = minimum(start, size - 1), minimum(maximum(end, -1), size - 1)
        length = maximum(ceil_div(end - start if step > 0 else start - end, abs(step)), 0)
        return cls(start, length, step if abs(step) <= limits.MAX_ELEMENTS and not is_within(length, most=1) else 1)


class Slicing(NamedTuple):
    """The geometry of a Slice."""

    ranges: dict[int, Range]


def _from_the_front(position: int, size: int) -> int:
    if is_within(position, least=0) or is_within(position, most=-1):
        return position + size if position < 0 else position
    wrapped: int = derived(_from_the_front, position, size)
    return wrapped


def sliced(x: Tensor, ranges: dict[int, Range]) -> Tensor:
    """The elements whose position along each of these axes is in its range."""

    def element(i: Index) -> ExprLike:
        return x[overwritten(i, ranges, [kept.start + i[axis] * kept.step for axis, kept in ranges.items()])]

    return compute(overwritten(x.shape, ranges, [kept.length for kept in ranges.values()]), x.dtype, element, "slice")


@operator("Split", Kind.MOVEMENT)
def split(
    x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    length = x.shape[axis]
    expect(num_outputs in (None, outputs), f"num_outputs is {num_outputs}, but there are {outputs} outputs")
    if sizes is None:
        edges = [minimum(n * ceil_div(length, outputs), length) for n in range(outputs)]
        lengths = [end - start for start, end in itertools.pairwise([*edges, length])]
    else:
        lengths = sizes.ints()
    fits = sum(lengths) == length and len(lengths) == outputs and all(each >= 0 for each in lengths)
    expect(fits, f"cannot split an axis of size {length} into {outputs} parts of sizes {lengths}")
    return [sliced(x, {axis: Range(*part)}) for part in zip([0, *itertools.accumulate(lengths)], lengths)]


@operator("Slice", Kind.MOVEMENT)
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    expect(all(t is None or t.size == starts.size for t in (ends, axes, steps)), "the slice's lists differ in length")
    chosen = axes_of(range(starts.size) if axes is None else axes.ints(), x.rank)
    strides = [1] * starts.size if steps is None else list(map(int, steps.ints()))
    expect(all(strides), "a slice's step cannot be 0")
    slices = zip(chosen, starts.ints(), ends.ints(), strides)
    ranges = {axis: Range.of_slice(x.shape[axis], start, end, step) for axis, start, end, step in slices}
    result = sliced(x, ranges)
    result.geometry = Slicing(ranges)
    return result


def reflected(position: ExprLike, size: int) -> ExprLike:
    period = maximum(2 * size - 2, 1)
    return clamped(hl.min(position % period, period - position % period), size)


_PAD_MODES: dict[str, Callable[[ExprLike, int], ExprLike]] = {
    "edge": clamped,
    "reflect": reflected,
    "wrap": lambda position, size: position % size,
}


def padded(x: Tensor, before: Sequence[int], shape: Sequence[int], fill: Callable[[], ExprLike] | float = 0) -> Tensor:
    """`x`, moved by `before` along each axis, in a tensor of this shape that holds `fill` elsewhere."""
    if all(same(each, 0) for each in before) and same_shape(shape, x.shape):
        return x
    amounts = [(first, size - first - own) for first, size, own in zip(before, shape, x.shape)]
    grown = [axis for axis, ends in enumerate(amounts) if not all(is_within(each, most=0) for each in ends)]

    def element(i: Index) -> ExprLike:
        source = [position - offset for position, offset in zip(i, before)]
        return read_or(x, source, grown, fill() if callable(fill) else fill)

    return compute(shape, x.dtype, element, "constant_exterior")


@operator("Pad", Kind.MOVEMENT)
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    one_of(["constant", *_PAD_MODES], "mode", mode)
    chosen, amounts = axes_of(range(x.rank) if axes is None else axes.ints(), x.rank), pads.ints()
    expect(len(amounts) == 2 * len(chosen), f"{len(chosen)} axes need {2 * len(chosen)} pads, not {len(amounts)}")
    before = overwritten([0] * x.rank, chosen, amounts[: len(chosen)])
    after = overwritten([0] * x.rank, chosen, amounts[len(chosen) :])
    shape = limits.check_shape((sum(sizes) for sizes in zip(before, x.shape, after)), "the padded tensor")
    expect(all(abs(amount) <= limits.MAX_ELEMENTS for amount in amounts), f"the pads {amounts} are out of range")
    if mode == "constant":
        value = value if value is not None and value.size else None
        expect_scalar(value)
        return reshaped(padded(x, before, shape, 0 if value is None else lambda: scalar(value)), shape)

    # Negative pads crop first, so that what they remove is not mirrored or repeated.
    starts = {axis: maximum(-before[axis], 0) for axis in chosen}
    x = sliced(x, {n: Range(at, maximum(x.shape[n] + minimum(after[n], 0) - at, 0)) for n, at in starts.items()})
    grown, source = [axis for axis in chosen if not is_within(shape[axis] - x.shape[axis], most=0)], _PAD_MODES[mode]
    fits = all(minimum(shape[axis], 1) <= x.shape[axis] for axis in grown)
    expect(fits, f"an empty axis cannot be padded in the mode '{mode}'")

    def origin(position: ExprLike, size: int) -> ExprLike:
        """The test spares all but the border a division."""
        return clamped(hl.select(within(position, size), hl.likely(position), source(position, size)), size)

    def element(i: Index) -> ExprLike:
        return x[overwritten(i, grown, [origin(i[axis] - maximum(before[axis], 0), x.shape[axis]) for axis in grown])]

    return compute(shape, x.dtype, element, "pad")


@operator("Expand", Kind.MOVEMENT)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return compute(broadcast_shape(x.shape, shape.ints()), x.dtype, x.broadcast, "expand")


@operator("Tile", Kind.MOVEMENT)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    expect_shape(repeats, x.rank)
    counts = repeats.ints()
    shape = [size * count for size, count in zip(x.shape, counts)]

    def element(i: Index) -> ExprLike:
        return x[[position if same(count, 1) else position % size for position, size, count in zip(i, x.shape, counts)]]

    return compute(shape, x.dtype, element, "tile")


@operator("DepthToSpace", Kind.MOVEMENT)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    expect_rank(x, 4)
    batch, depth, height, width = x.shape
    expect(blocksize > 0 and depth % blocksize**2 == 0, f"{depth} channels do not make blocks of size {blocksize}")
    channels = depth // blocksize**2
    channel_step, cell_step = choose({"DCR": (1, channels), "CRD": (blocksize**2, 1)}, "mode", mode)

    def element(i: Index) -> ExprLike:
        n, c, row, column = i
        cell = row % blocksize * blocksize + column % blocksize
        return x[n, c * channel_step + cell * cell_step, row // blocksize, column // blocksize]

    return compute((batch, channels, height * blocksize, width * blocksize), x.dtype, element, "depth_to_space")


@operator("SpaceToDepth", Kind.MOVEMENT)
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    expect_rank(x, 4)
    batch, channels, height, width = x.shape
    expect(blocksize > 0 and not height % blocksize + width % blocksize, f"{x.shape} has no blocks of size {blocksize}")
    height, width = height // blocksize, width // blocksize
    order = choose({"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}, "mode", mode)
    blocks = reshaped(x, (batch, channels, height, blocksize, width, blocksize))
    return reshaped(transposed(blocks, order), (batch, channels * blocksize**2, height, width))


@operator("Trilu", Kind.MOVEMENT)
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    expect_image(x, 2)
    expect_scalar(k)

    def element(i: Index) -> ExprLike:
        diagonal, limit = hl.i64(i[-1] - i[-2]), literal(0, np.int64) if k is None else scalar(k)
        return hl.select(diagonal >= limit if upper else diagonal <= limit, x[i], literal(0, x.working))

    return compute(x.shape, x.dtype, element, "triangle")


@operator("ReverseSequence", Kind.MOVEMENT)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    batch_axis, time_axis = axes_of([batch_axis, time_axis], x.rank)
    expect_shape(lengths, x.shape[batch_axis])
    steps = x.shape[time_axis]

    def element(i: Index) -> ExprLike:
        time, length = i[time_axis], sequence_length(lengths[i[batch_axis]], steps)
        return x[replaced(i, time_axis, clamped(hl.select(time < length, length - 1 - time, time), steps))]

    return compute(x.shape, x.dtype, element, "reversed")


def sequence_length(length: ExprLike, steps: int) -> ExprLike:
    """A length that comes from data. One that is out of range stops the run."""
    valid = (length >= 0) & (length <= steps)
    safe = hl.i32(hl.clamp(length, 0, steps))
    return hl.require(valid, safe, "the sequence length", length, "is not between 0 and", steps)
