"""OpenVINO's operators that move elements about or compute with shapes."""

from collections.abc import Sequence
from typing import Any

from dnn.errors import expect
from dnn.importers.openvino_ir.document import element_type
from dnn.importers.openvino_ir.rules import define, listed, rule
from dnn.importers.tensorflow import shapes as shared
from dnn.importers.tensorflow import windows
from dnn.importers.translation import Emitter, TensorRef
from dnn.importers.translation.emitter import END, integers

define(
    ShapeOf=lambda e, x, *, output_type="i64": e.shape(x),
    Concat=lambda e, *parts, axis: shared.concatenate(e, parts, axis),
    Unsqueeze=shared.expand_dims,
    Split=lambda e, x, axis, *, num_splits, outputs: shared.split(e, axis, x, outputs=outputs),
    VariadicSplit=lambda e, x, axis, sizes, *, outputs: shared.split_unevenly(e, x, sizes, axis, outputs=outputs),
    Gather=shared.gather,
    GatherElements=lambda e, x, indices, *, axis: e.node("GatherElements", x, indices, axis=axis),
)


@rule("Squeeze")
def squeeze(
    e: Emitter, x: TensorRef, axes: TensorRef | None = None, *, sizes: Sequence[int], allow_axis_skip: bool = False
) -> TensorRef:
    """A named axis stays if its declared size is not 1. A dynamic one must turn out to be 1, or the run stops."""
    named = sorted({x.axis(axis) for axis in axes.ints("the axes")}) if axes else []
    removed = [axis for axis in named if not sizes or sizes[axis] in (1, -1)]
    return x if named and not removed else shared.squeeze(e, x, squeeze_dims=removed)


@rule("GatherND")
def gather_nd(e: Emitter, x: TensorRef, indices: TensorRef, *, opset: int, batch_dims: int = 0) -> TensorRef:
    """Before opset 8 the batch's axes were merged into one."""
    result = e.node("GatherND", x, indices, batch_dims=batch_dims)
    if opset >= 8 or batch_dims < 2:
        return result
    return e.reshape(result, e.join([-1], e.node("Slice", e.node("Shape", result), [batch_dims], [END], [0])))


@rule("ScatterNDUpdate")
def scatter_nd(
    e: Emitter, x: TensorRef, indices: TensorRef, updates: TensorRef, *, reduction: str = "none"
) -> TensorRef:
    combining = {"none": "none", "sum": "add", "sub": "add", "prod": "mul", "min": "min", "max": "max"}[reduction]
    return e.node(
        "ScatterND", x, indices, e.node("Neg", updates) if reduction == "sub" else updates, reduction=combining
    )


@rule("Reshape")
def reshape(e: Emitter, x: TensorRef, shape: TensorRef, *, special_zero: bool) -> TensorRef:
    may_be_empty = not special_zero and shape.array is not None and not shape.array.all()
    shape = shape if shape.rank == 1 else e.reshape(shape, [1])
    return e.node("Reshape", x, shape, allowzero=1) if may_be_empty and x.array is None else e.reshape(x, shape)


@rule("Transpose")
def transpose(e: Emitter, x: TensorRef, order: TensorRef) -> TensorRef:
    return e.node("Transpose", x, perm=order.ints("the order") or list(range(x.known_rank()))[::-1])


@rule("Slice")
def slice_(
    e: Emitter, x: TensorRef, start: TensorRef, stop: TensorRef, step: TensorRef, axes: TensorRef | None = None
) -> TensorRef:
    steps = step.ints("the steps")
    return shared.cut(e, x, start, stop, axes.ints("the axes") if axes else range(len(steps)), steps)


@rule("StridedSlice")
def strided_slice(
    e: Emitter,
    x: TensorRef,
    begin: TensorRef,
    end: TensorRef,
    strides: TensorRef | None = None,
    **masks: Sequence[int] | int,
) -> TensorRef:
    bits = {name: sum(bit << place for place, bit in enumerate(listed(mask))) for name, mask in masks.items()}
    strides = strides or integers([1] * begin.axis_count())
    return shared.strided_slice(e, x, begin, end, strides, **bits, clamp_start=True)


@rule("Pad")
def pad(
    e: Emitter, x: TensorRef, before: TensorRef, after: TensorRef, value: TensorRef | None = None, *, pad_mode: str
) -> TensorRef:
    """Negative pads crop last, so what they remove is still mirrored. Our Pad would crop first."""
    pads = e.join(before, after)
    if pad_mode == "constant":
        return e.node("Pad", x, pads, value)
    growth, crops = e.elementwise("Max", pads, 0), e.elementwise("Min", pads, 0)
    if pad_mode == "symmetric":
        x = shared.mirror_pad(
            e, x, TensorRef.of(growth.constant("symmetric padding").reshape(2, -1).T), mode="SYMMETRIC"
        )
    else:
        x = e.node("Pad", x, growth, mode=pad_mode)
    return e.node("Pad", x, crops) if crops.array is None or crops.array.any() else x


@rule("Broadcast")
def broadcast(
    e: Emitter, x: TensorRef, shape: TensorRef, axes: TensorRef | None = None, *, mode: str = "numpy"
) -> TensorRef:
    expect(mode in ("numpy", "bidirectional", "explicit"), f"the mode {mode} is not supported")
    if mode == "explicit" and axes:
        x = e.node("Unsqueeze", x, integers(sorted(set(range(shape.axis_count())) - set(axes.ints("the axes")))))
    return e.node("Expand", x, shape)


@rule("Tile")
def tile(e: Emitter, x: TensorRef, repeats: TensorRef) -> TensorRef:
    """The shorter of the shape and the repeats gains leading ones."""
    missing = x.known_rank() - (repeats.axis_count() or x.known_rank())
    x = e.node("Unsqueeze", x, list(range(-missing))) if missing < 0 else x
    return e.node("Tile", x, e.join([1] * missing, repeats) if missing > 0 else repeats)


@rule("Range")
def range_(e: Emitter, start: TensorRef, stop: TensorRef, step: TensorRef, *, output_type: str = "") -> TensorRef:
    dtype = element_type(output_type) if output_type else start.dtype
    return e.node("Range", *(e.cast(value, dtype) for value in (start, stop, step)))


@rule("ReverseSequence")
def reverse_sequence(
    e: Emitter, x: TensorRef, lengths: TensorRef, *, batch_axis: int = 0, seq_axis: int = 1
) -> TensorRef:
    return e.node("ReverseSequence", x, lengths, batch_axis=x.axis(batch_axis), time_axis=x.axis(seq_axis))


@rule("ShuffleChannels")
def shuffle_channels(e: Emitter, x: TensorRef, *, axis: int = 1, group: int = 1) -> TensorRef:
    axis, sizes = x.axis(axis), e.shape(x)
    split = e.reshape(
        x, e.join(e.pick(sizes, range(axis)), [group], e.elementwise("Div", e.pick(sizes, [axis]), group), [-1])
    )
    return e.reshape(e.node("Transpose", split, perm=[*range(axis), axis + 1, axis, axis + 2]), sizes)


def _with_batch_axis(function: Any) -> Any:
    """OpenVINO's blocks and margins also have an entry for the batch."""

    def apply(e: Emitter, x: TensorRef, block: TensorRef, before: TensorRef, after: TensorRef) -> Any:
        expect(block.ints("the block shape")[0] == 1, "a block cannot span the batch")
        others = range(1, x.known_rank())
        margins = e.reshape(e.join(e.pick(before, others), e.pick(after, others)), [2, -1])
        return function(e, x, e.pick(block, others), e.node("Transpose", margins, perm=[1, 0]))

    return apply


define(SpaceToBatch=_with_batch_axis(windows.space_to_batch), BatchToSpace=_with_batch_axis(windows.batch_to_space))
