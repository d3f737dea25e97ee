"""Layers that copy elements to other positions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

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
)
from dnn.layers.registry import Kind, operator
from dnn.layers.tensor import Index, Tensor, Value, compute, literal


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
    parts = [part for part in parts if part.shape[axis]] or [first]
    starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]

    def element(i: Index, low: int = 0, high: int = len(parts)) -> Value:
        if high - low == 1:
            return parts[low][replaced(i, axis, clamped(i[axis] - starts[low], parts[low].shape[axis]))]
        middle = (low + high) // 2
        return hl.select(i[axis] < starts[middle], element(i, low, middle), element(i, middle, high))

    return compute(replaced(first.shape, axis, starts[-1]), common_dtype(first, *rest), element, "concat")


def sliced(x: Tensor, ranges: dict[int, range]) -> Tensor:
    """The elements whose position along each of these axes is in its range."""

    def element(i: Index) -> Value:
        positions = [kept.start + i[axis] * (kept.step if len(kept) > 1 else 1) for axis, kept in ranges.items()]
        return x[overwritten(i, ranges, positions)]

    return compute(overwritten(x.shape, ranges, map(len, ranges.values())), x.dtype, element, "slice")


@operator("Split", Kind.MOVEMENT)
def split(
    x: Tensor, sizes: Tensor | None = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    length = x.shape[axis]
    expect(num_outputs in (None, outputs), f"num_outputs is {num_outputs}, but there are {outputs} outputs")
    chunk = -(-length // outputs)
    lengths = [max(min(chunk, length - n * chunk), 0) for n in range(outputs)] if sizes is None else sizes.ints()
    fits = sum(lengths) == length and len(lengths) == outputs and min(lengths) >= 0
    expect(fits, f"cannot split an axis of size {length} into {outputs} parts of sizes {lengths}")
    edges = itertools.pairwise([0, *itertools.accumulate(lengths)])
    return [sliced(x, {axis: range(start, end)}) for start, end in edges]


@operator("Slice", Kind.MOVEMENT)
def slice_(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None) -> Tensor:
    expect(all(t is None or t.size == starts.size for t in (ends, axes, steps)), "the slice's lists differ in length")
    chosen = axes_of(range(starts.size) if axes is None else axes.ints(), x.rank)
    strides = [1] * starts.size if steps is None else steps.ints()
    expect(all(strides), "a slice's step cannot be 0")
    ranges = {}
    for axis, start, end, step in zip(chosen, starts.ints(), ends.ints(), strides):
        # Going backwards from before the first element, ONNX starts at that element, where Python gives nothing.
        ranges[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return sliced(x, ranges)


def reflected(position: Value, size: int) -> Value:
    period = max(2 * size - 2, 1)
    return clamped(hl.min(position % period, period - position % period), size)


_PAD_MODES: dict[str, Callable[[Value, int], Value]] = {
    "edge": clamped,
    "reflect": reflected,
    "wrap": lambda position, size: position % size,
}


def padded(x: Tensor, before: Sequence[int], shape: Sequence[int], fill: Callable[[], Value] | float = 0) -> Tensor:
    """`x`, moved by `before` along each axis, in a tensor of this shape that holds `fill` elsewhere."""
    if not any(before) and tuple(shape) == x.shape:
        return x
    grown = [axis for axis in range(x.rank) if before[axis] > 0 or shape[axis] - before[axis] > x.shape[axis]]

    def element(i: Index) -> Value:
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
    x = sliced(x, {n: range(max(-before[n], 0), max(x.shape[n] + min(after[n], 0), 0)) for n in chosen})
    grown, source = [axis for axis in chosen if shape[axis] > x.shape[axis]], _PAD_MODES[mode]
    expect(all(x.shape[axis] for axis in grown), f"an empty axis cannot be padded in the mode '{mode}'")

    def element(i: Index) -> Value:
        return x[overwritten(i, grown, [source(i[axis] - max(before[axis], 0), x.shape[axis]) for axis in grown])]

    return compute(shape, x.dtype, element, "pad")


@operator("Expand", Kind.MOVEMENT)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return compute(broadcast_shape(x.shape, shape.ints()), x.dtype, x.broadcast, "expand")


@operator("Tile", Kind.MOVEMENT)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    expect_shape(repeats, x.rank)
    counts = repeats.ints()
    shape = [size * count for size, count in zip(x.shape, counts)]
    return compute(shape, x.dtype, lambda i: x[[p if k == 1 else p % n for p, n, k in zip(i, x.shape, counts)]], "tile")


@operator("DepthToSpace", Kind.MOVEMENT)
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    expect_rank(x, 4)
    batch, depth, height, width = x.shape
    expect(blocksize > 0 and depth % blocksize**2 == 0, f"{depth} channels do not make blocks of size {blocksize}")
    channels = depth // blocksize**2
    channel_step, cell_step = choose({"DCR": (1, channels), "CRD": (blocksize**2, 1)}, "mode", mode)

    def element(i: Index) -> Value:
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

    def element(i: Index) -> Value:
        diagonal, limit = hl.i64(i[-1] - i[-2]), literal(0, np.int64) if k is None else scalar(k)
        return hl.select(diagonal >= limit if upper else diagonal <= limit, x[i], literal(0, x.working))

    return compute(x.shape, x.dtype, element, "triangle")


@operator("ReverseSequence", Kind.MOVEMENT)
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    batch_axis, time_axis = axes_of([batch_axis, time_axis], x.rank)
    expect_shape(lengths, x.shape[batch_axis])
    steps = x.shape[time_axis]

    def element(i: Index) -> Value:
        time, length = i[time_axis], sequence_length(lengths[i[batch_axis]], steps)
        return x[replaced(i, time_axis, clamped(hl.select(time < length, length - 1 - time, time), steps))]

    return compute(x.shape, x.dtype, element, "reversed")


def sequence_length(length: Value, steps: int) -> Value:
    """A length that comes from data. One that is out of range stops the run."""
    valid = (length >= 0) & (length <= steps)
    safe = hl.i32(hl.clamp(length, 0, steps))
    return hl.require(valid, safe, "the sequence length", length, f"is not between 0 and {steps}")
