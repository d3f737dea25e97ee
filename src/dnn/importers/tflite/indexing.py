"""TFLite's operators that read or write at positions given by data, or that give such positions."""

from dataclasses import replace

import numpy as np

from dnn.importers.tflite.operators import rule
from dnn.importers.translation import Emitter, TensorRef
from dnn.importers.translation.emitter import INTEGER, integers


def _size(e: Emitter, x: TensorRef, axis: int) -> TensorRef:
    return e.node("Gather", e.shape(x), axis).shaped(0)


@rule("GatherND", "GATHER_ND")
def gather_nd(e: Emitter, x: TensorRef, indices: TensorRef, *, rank: int | None) -> TensorRef:
    return e.presented(e.node("GatherND", e.plain(x), e.plain(indices)).shaped(rank))


@rule("ScatterND", "SCATTER_ND")
def scatter_nd(e: Emitter, indices: TensorRef, updates: TensorRef, shape: TensorRef) -> TensorRef:
    zeros = e.node("Expand", np.zeros((), updates.dtype), shape)
    return e.presented(
        e.node("ScatterND", zeros, e.plain(indices), e.plain(updates), reduction="add").shaped(shape.length)
    )


@rule("OneHot", "ONE_HOT")
def one_hot(
    e: Emitter, indices: TensorRef, depth: TensorRef, on: TensorRef, off: TensorRef, *, axis: int = 0
) -> TensorRef:
    """A negative index selects nothing, where our OneHot would count it from the end."""
    indices = e.plain(indices)
    indices = e.elementwise("Where", e.elementwise("Less", indices, 0), depth, indices)
    result = e.node("OneHot", indices, depth, e.join(e.reshape(off, [1]), e.reshape(on, [1])), axis=axis)
    return e.presented(replace(result, dtype=on.dtype).shaped(indices.rank_plus(1)))


@rule("NonZero", "WHERE")
def where(e: Emitter, condition: TensorRef) -> TensorRef:
    positions = e.node("Transpose", e.node("NonZero", e.plain(condition)), perm=[1, 0])
    return replace(positions, dtype=INTEGER).shaped(2)


@rule("ReverseSequence", "REVERSE_SEQUENCE")
def reverse_sequence(
    e: Emitter, x: TensorRef, lengths: TensorRef, *, seq_dim: int = 0, batch_dim: int = 0
) -> TensorRef:
    return e.node("ReverseSequence", x, lengths, batch_axis=x.axis(batch_dim), time_axis=x.axis(seq_dim))


@rule("NaryEltwise", "MATRIX_DIAG")
def diagonal(e: Emitter, x: TensorRef) -> TensorRef:
    places = e.node("Range", 0, _size(e, x, -1), 1)
    is_diagonal = e.node("Equal", places, e.node("Unsqueeze", places, [1])).shaped(2)
    columns = e.node("Unsqueeze", e.plain(x), [-1]).shaped(x.rank_plus(1))
    return e.presented(e.elementwise("Where", is_diagonal, columns, 0))


@rule("Shape", "BROADCAST_ARGS")
def broadcast_shapes(e: Emitter, a: TensorRef, b: TensorRef) -> TensorRef:
    blank = e.node("Expand", e.node("Expand", 0.0, a), b)
    return e.node("Shape", blank).shaped(1, a.length and b.length and max(a.length, b.length))


@rule("ScatterND", "DYNAMIC_UPDATE_SLICE")
def update_slice(e: Emitter, x: TensorRef, update: TensorRef, starts: TensorRef) -> TensorRef:
    """`x` with a box replaced, which is moved as far as it must be to fit. No shape depends on `starts`."""
    x, update, rank = e.plain(x), e.plain(update), x.known_rank()
    room = e.elementwise("Sub", e.shape(x), e.shape(update))
    starts = e.elementwise("Min", e.elementwise("Max", starts, 0), room)
    coordinates = []
    for axis in range(rank):
        places = e.node("Add", e.node("Range", 0, _size(e, update, axis), 1), e.pick(starts, [axis]))
        places = e.reshape(places, [-1] + [1] * (rank - axis))
        coordinates.append(e.node("Expand", places, e.join(e.shape(update), [1])))
    return e.presented(e.node("ScatterND", x, e.node("Concat", *coordinates, axis=-1), update).shaped(rank))


@rule("NonMaxSuppression", "NON_MAX_SUPPRESSION_V4")
def suppress(
    e: Emitter, boxes: TensorRef, scores: TensorRef, most: TensorRef, overlap: TensorRef, least: TensorRef
) -> list[TensorRef]:
    """The indices of the boxes that are kept, filled up with zeros, and their number."""
    rows = e.node(
        "NonMaxSuppression", e.reshape(boxes, [1, -1, 4]), e.reshape(scores, [1, 1, -1]), most, overlap, least
    )
    kept = replace(e.node("Gather", rows, 2, axis=1), dtype=INTEGER).shaped(1)
    count = e.shape(kept)
    filled = e.node("Pad", kept, e.join([0], e.elementwise("Sub", e.reshape(most, [1]), count)))
    return [filled, e.reshape(count, integers([]))]
