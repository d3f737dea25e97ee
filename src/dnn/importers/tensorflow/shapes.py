"""TensorFlow's operators that move elements about or compute with shapes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dnn.errors import expect
from dnn.importers.tensorflow.rules import RULES, rule
from dnn.importers.tensorflow.windows import flat_pads
from dnn.importers.translation import Emitter, TensorRef
from dnn.importers.translation.emitter import END, INTEGER, integers, to_channels_first, to_channels_last

RULES.update(
    Shape=("Shape", lambda e, x: e.shape(x)),
    Rank=("Shape", lambda e, x: TensorRef.of(x.known_rank())),
    Size=("Shape", lambda e, x: TensorRef(e.node("Size", x).name, 0, INTEGER)),
    Flatten=("Flatten", lambda e, x: e.node("Flatten", e.plain(x)).shaped(2)),
    Range=("Range", lambda e, start, limit, delta: e.node("Range", start, limit, delta).shaped(1)),
)


@rule("Reshape", "Reshape")
def reshape(e: Emitter, x: TensorRef, shape: TensorRef) -> TensorRef:
    """A size of 0 copies the input's, which OpenCV's text graphs rely on.

    As in OpenCV, what is made from a sequence or from NCHW is not taken for an NHWC image until it is used as one.
    """
    result = e.reshape(x, shape)
    return result if x.rank in (3, 4) and not x.moved else e.presented(result)


@rule("Flatten", "Squeeze")
def squeeze(e: Emitter, x: TensorRef, *, squeeze_dims: Sequence[int] = ()) -> TensorRef:
    if not squeeze_dims:
        return e.node("Squeeze", e.plain(x)).shaped(None)
    stored = sorted(x.axis(axis) for axis in squeeze_dims)
    if x.moved and (1 in stored or stored == list(range(2, x.known_rank()))):  # What remains is in the file's order.
        result = replace(e.node("Squeeze", x, stored), moved=False)
    else:
        result = e.node("Squeeze", e.plain(x), list(squeeze_dims))
    return e.presented(result.shaped(x.rank_plus(-len(stored))))


def _unsqueezed(e: Emitter, x: TensorRef, axes: Sequence[int]) -> TensorRef:
    return e.node("Unsqueeze", e.plain(x), integers(axes)).shaped(x.rank_plus(len(axes)), 1)


@rule("Reshape", "ExpandDims")
def expand_dims(e: Emitter, x: TensorRef, axes: TensorRef) -> TensorRef:
    return e.presented(_unsqueezed(e, x, axes.ints("the axis")))


@rule("Permute", "Transpose")
def transpose(e: Emitter, x: TensorRef, permutation: TensorRef) -> TensorRef:
    """Transposing between NHWC and NCHW changes only our record of the layout, so users get NCHW either way."""
    order = permutation.ints("the permutation")
    rank = len(order)
    expect(sorted(order) == list(range(rank)) and x.rank in (rank, None), f"{order} does not permute its input's axes")
    x = x.shaped(rank, x.length)
    may_be_image = rank in (4, 5) and x.array is None
    if x.moved and order == to_channels_first(rank):
        return TensorRef(x.name, rank, x.dtype)
    if may_be_image and not x.moved and order == to_channels_last(rank):
        return TensorRef(x.name, rank, x.dtype, moved=True)
    x = x.unmoved or x
    result = replace(e.node("Transpose", x, perm=[x.axis(axis) for axis in order]), moved=False)
    return e.presented(result) if order[-1:] == [rank - 1] else result


def concatenate(e: Emitter, parts: Sequence[TensorRef], axis: int) -> TensorRef:
    if all(part.rank == 1 for part in parts):
        return e.join(*parts)
    parts = e.aligned(*parts)
    return e.node("Concat", *parts, axis=parts[0].axis(axis))


@rule("Concat", "ConcatV2")
def concatenate_axis_last(e: Emitter, first: TensorRef, second: TensorRef, *others: TensorRef) -> TensorRef:
    inputs = [first, second, *others]
    return concatenate(e, inputs[:-1], *inputs[-1].ints("the axis"))


@rule("Concat", "Concat")
def concatenate_axis_first(e: Emitter, axis: TensorRef, first: TensorRef, *others: TensorRef) -> TensorRef:
    return concatenate(e, [first, *others], *axis.ints("the axis"))


@rule("Concat", "Pack")
def stack(e: Emitter, first: TensorRef, *others: TensorRef, axis: int = 0) -> TensorRef:
    return e.presented(concatenate(e, [_unsqueezed(e, part, [axis]) for part in (first, *others)], axis))


@rule("Slice", "Unpack")
def unstack(e: Emitter, x: TensorRef, *, axis: int = 0, outputs: int) -> list[TensorRef]:
    parts = split(e, TensorRef.of(axis), x, outputs=outputs)
    return [squeeze(e, part, squeeze_dims=[axis]) for part in parts]


@rule("Slice", "Split")
def split(e: Emitter, axis: TensorRef, x: TensorRef, *, outputs: int) -> list[TensorRef]:
    parts = e.nodes("Split", outputs, x, axis=x.axis(*axis.ints("the axis")), num_outputs=outputs)
    return [part.shaped(x.rank, x.length and x.length // outputs) for part in parts]


@rule("Slice", "SplitV")
def split_unevenly(e: Emitter, x: TensorRef, sizes: TensorRef, axis: TensorRef, *, outputs: int) -> list[TensorRef]:
    """One size may be -1, for what the others leave."""
    (along,) = axis.ints("the axis")
    if sizes.array is None or sizes.array.min() < 0:
        rest = e.elementwise("Sub", e.pick(e.shape(x), [along]), e.node("ReduceSum", sizes))
        sizes = e.elementwise("Where", e.elementwise("Less", sizes, 0), e.elementwise("Sub", rest, 1), sizes)
    lengths = [None] * outputs if sizes.array is None else sizes.array.tolist()
    parts = e.nodes("Split", outputs, x, sizes, axis=x.axis(along))
    return [part.shaped(x.rank, length) for part, length in zip(parts, lengths, strict=True)]


def cut(
    e: Emitter, x: TensorRef, starts: TensorRef, ends: TensorRef, axes: Sequence[int], steps: Sequence[int]
) -> TensorRef:
    """Our Slice, along the file's axes."""
    result = e.node("Slice", x, starts, ends, integers([x.axis(axis) for axis in axes]), integers(steps))
    if x.length is None or starts.array is None or ends.array is None:
        return result.shaped(x.rank)
    return result.shaped(x.rank, len(range(x.length)[starts.array[0] : ends.array[0] : steps[0]]))


@rule("Slice", "Slice")
def slice_by_size(e: Emitter, x: TensorRef, begin: TensorRef, size: TensorRef) -> TensorRef:
    count = begin.axis_count() or x.known_rank()
    ends = e.elementwise("Where", e.elementwise("Less", size, 0), END, e.elementwise("Add", begin, size))
    return cut(e, x, begin, ends, range(count), [1] * count)


@rule("Slice", "StridedSlice")
def strided_slice(
    e: Emitter,
    x: TensorRef,
    begin: TensorRef,
    end: TensorRef,
    strides: TensorRef,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    clamp_start: bool = False,
) -> TensorRef:
    """NumPy's indexing. Bit i of a mask makes entry i open-ended, `...`, `None` or a single index.

    Going backwards from before the first element gives nothing, or with `clamp_start`, as in OpenVINO, that element.
    """
    steps = np.array(strides.ints("the strides"))
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    open_begin, open_end, ellipsis, new, single = (
        np.array([mask >> entry & 1 for entry in range(len(steps))], bool) for mask in masks
    )
    expect(steps.all() and ellipsis.sum() <= 1, "a stride is 0, or there are two ellipses")
    new &= ~ellipsis
    single &= ~ellipsis & ~new

    def axes(present: np.ndarray, chosen: np.ndarray) -> list[int]:
        """The axes of the chosen entries, counting the present ones: from the back for those after `...`."""
        numbers = np.cumsum(present) - 1
        return [int(axis) for axis in np.where(np.cumsum(ellipsis), numbers - present.sum(), numbers)[chosen]]

    steps[single] = 1
    last = np.where(steps > 0, END, -END)
    after = e.elementwise("Where", e.elementwise("Equal", begin, -1), END, e.elementwise("Add", begin, 1))
    end = e.elementwise("Where", single, after, e.elementwise("Where", open_end, last, end))
    begin = e.elementwise("Where", open_begin & ~single, np.where(steps > 0, 0, END), begin)
    sliced = ~new & ~ellipsis & (single | ~open_begin | ~open_end | (steps != 1))
    if sliced.any():
        entries = np.flatnonzero(sliced).tolist()
        starts, ends, along, backwards = e.pick(begin, entries), e.pick(end, entries), axes(~new, sliced), steps < 0
        if not clamp_start and backwards.any() and (begin.array is None or begin.array[backwards].min() < -1):
            is_before = e.elementwise("Less", e.elementwise("Add", starts, e.pick(e.shape(x), along)), 0)
            ends = e.elementwise("Where", e.elementwise("And", is_before, backwards[sliced]), END, ends)
        x = cut(e, x, starts, ends, along, steps[sliced].tolist())
    if single.any():
        x = squeeze(e, x, squeeze_dims=axes(~new, single))
    return e.presented(_unsqueezed(e, x, axes(~single, new))) if new.any() else x


@rule("Slice", "ReverseV2")
def reverse(e: Emitter, x: TensorRef, axes: TensorRef) -> TensorRef:
    along = axes.ints("the axes")
    return cut(e, x, integers([END] * len(along)), integers([-END] * len(along)), along, [-1] * len(along))


@rule("Padding", "Pad", "PadV2")
def pad(e: Emitter, x: TensorRef, paddings: TensorRef, value: TensorRef | None = None) -> TensorRef:
    pads = _stored_pads(e, x, paddings)
    result = e.node("Pad", x, pads, value and e.reshape(value, integers([]))).shaped(x.rank)
    if x.moved and pads.array is not None and value is None:
        before, after = pads.array.reshape(2, -1).tolist()
        if before[:2] == after[:2] == [0, 0] and min(before + after) == 0:
            return replace(result, unpadded=(x, before[2:] + after[2:]))
    return result


@rule("Padding", "MirrorPad")
def mirror_pad(e: Emitter, x: TensorRef, paddings: TensorRef, *, mode: str) -> TensorRef:
    expect(mode in ("REFLECT", "SYMMETRIC"), f"the mode {mode} is not supported")
    if mode == "REFLECT":
        return e.node("Pad", x, _stored_pads(e, x, paddings), mode="reflect").shaped(x.rank)
    for axis, (before, after) in enumerate(paddings.constant("symmetric paddings").tolist()):
        spans = [(before - 1, -END)] * (before > 0), [(-1, -1 - after)] * (after > 0)
        front, back = ([cut(e, x, integers([a]), integers([b]), [axis], [-1]) for a, b in span] for span in spans)
        x = concatenate(e, [*front, x, *back], axis) if front or back else x
    return x


def _stored_pads(e: Emitter, x: TensorRef, paddings: TensorRef) -> TensorRef:
    if x.moved:
        paddings = e.node("Gather", paddings, to_channels_first(x.known_rank()), axis=0)
    return flat_pads(e, paddings)


@rule("Tile", "Tile")
def tile(e: Emitter, x: TensorRef, repeats: TensorRef) -> TensorRef:
    repeats = e.pick(repeats, to_channels_first(x.known_rank())) if x.moved else repeats
    return e.node("Tile", x, repeats).shaped(x.rank)


@rule("Expand", "BroadcastTo")
def broadcast_to(e: Emitter, x: TensorRef, shape: TensorRef) -> TensorRef:
    return e.presented(e.node("Expand", e.plain(x), shape).shaped(shape.length))


@rule("Expand", "Fill")
def fill(e: Emitter, shape: TensorRef, value: TensorRef) -> TensorRef:
    return broadcast_to(e, value, shape)


RULES.update(
    ZerosLike=("Expand", lambda e, x: fill(e, e.shape(x), TensorRef.of(np.zeros((), x.dtype)))),
    OnesLike=("Expand", lambda e, x: fill(e, e.shape(x), TensorRef.of(np.ones((), x.dtype)))),
)


@rule("Gather", "Gather", "GatherV2")
def gather(
    e: Emitter, x: TensorRef, indices: TensorRef, axis: TensorRef | None = None, *, batch_dims: int = 0
) -> TensorRef:
    (along,) = axis.ints("the axis") if axis else [0]
    if batch_dims := batch_dims + (indices.known_rank() if batch_dims < 0 else 0):
        expect(along % x.known_rank() == batch_dims, "batch_dims is supported only just before the axis")
        result = e.node("GatherND", e.plain(x), _unsqueezed(e, indices, [-1]), batch_dims=batch_dims)
        return e.presented(result.shaped(indices.rank_plus(x.known_rank() - batch_dims - 1)))
    x, indices = x if indices.rank == 1 else e.plain(x), e.plain(indices)
    result = e.node("Gather", x, indices, axis=x.axis(along))
    return e.presented(result.shaped(None if indices.rank is None else x.rank_plus(indices.rank - 1), indices.length))


@rule("TopK", "TopKV2")
def top_k(e: Emitter, x: TensorRef, k: TensorRef, *, sorted: bool = True) -> list[TensorRef]:
    """Sorted order also serves when any order is allowed."""
    values, indices = (part.shaped(x.rank) for part in e.nodes("TopK", 2, x, e.reshape(k, [1]), axis=x.axis(-1)))
    return [values, replace(indices, dtype=INTEGER)]
