"""Host code: the operators whose output size depends on data, or that sort."""

from __future__ import annotations

import itertools

import numpy as np

from dnn.errors import expect
from dnn.graph import Array
from dnn.layers.indexing import axis_of, expect_scalar, replaced
from dnn.layers.registry import host_operator
from dnn.layers.tensor import Tensor
from dnn.nms import kept_greedily


@host_operator("NonZero")
def non_zero(x: Array) -> Array:
    return np.argwhere(x).T.astype(np.int64)


@host_operator("Compress")
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    x, axis = (x.ravel(), 0) if axis is None else (x, axis_of(axis, x.ndim))
    fits = condition.ndim == 1 and not condition[x.shape[axis] :].any()
    expect(fits, f"a condition of shape {condition.shape} does not suit an axis of size {x.shape[axis]}")
    return np.compress(condition, x, axis)


@host_operator("Unique")
def unique(x: Array, *, axis: int | None = None, sorted: int = 1) -> list[Array]:
    along = None if axis is None else axis_of(axis, x.ndim)
    values, first, inverse, counts = np.unique(x, True, True, True, along)
    order = np.arange(len(first)) if sorted else np.argsort(first)
    indices = [first[order], np.argsort(order)[inverse.ravel()], counts[order]]
    return [values.take(order, along or 0), *(array.astype(np.int64) for array in indices)]


def _top_k_shapes(x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Tensor]:
    expect_scalar(k)
    axis, (count,) = axis_of(axis, x.rank), k.ints()
    expect(0 <= count <= x.shape[axis], f"cannot take {count} elements from an axis of size {x.shape[axis]}")
    shape = replaced(x.shape, axis, count)
    return [Tensor(shape, x.dtype), Tensor(shape, np.int64)]


@host_operator("TopK", _top_k_shapes)
def top_k(x: Array, k: Array, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array]:
    """Among equals the lower index comes first. The result is always sorted, which `sorted=0` permits.

    NaN counts as larger than any number. NumPy sorts it last, which is the wrong end when the keys are negated.
    """
    rows = np.moveaxis(x, axis, -1)
    places = _contenders(rows, k.item(), largest)
    kept = np.take_along_axis(rows, places, -1)
    keys = [kept] if not largest else [-kept, ~np.isnan(kept)] if x.dtype.kind == "f" else [~kept]
    order = np.moveaxis(np.take_along_axis(places, np.lexsort(keys)[..., : k.item()], -1), -1, axis)
    return [np.take_along_axis(x, order, axis), order.astype(np.int64)]


def _contenders(rows: Array, count: int, largest: int) -> Array:
    """In order, positions of each row among which its best `count` are. Sorting whole rows takes far longer.

    If a row is cut into `count` or more pieces, at least so many of its elements match the best of the piece that comes
    `count`th. Nothing worse than that needs sorting.
    """
    length, pieces = rows.shape[-1], 16 * count
    if not (rows.size and 0 < 4 * pieces <= length):
        return np.broadcast_to(np.arange(length), rows.shape)
    interleaved = rows[..., : length - length % pieces].reshape(*rows.shape[:-1], -1, pieces)
    bests = np.sort(interleaved.max(-2) if largest else interleaved.min(-2))
    is_worse = rows < bests[..., -count, None] if largest else rows > bests[..., count - 1, None]
    row, column = np.divmod(np.flatnonzero(~is_worse), length)
    rank = np.arange(len(row)) - np.searchsorted(row, row)
    # A row with fewer contenders than another is filled up with one of its positions that is known to be worse.
    places: Array = is_worse.argmax(-1).reshape(-1, 1).repeat(rank.max() + 1, 1)
    places[row, rank] = column
    return places.reshape(*rows.shape[:-1], -1)


@host_operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> Array:
    """Rows of (batch, class, box)."""
    fits = scores.ndim == 3 and boxes.shape == (scores.shape[0], scores.shape[2], 4)
    expect(fits, f"the boxes {boxes.shape} and the scores {scores.shape} do not match")
    settings = [most, iou_threshold, score_threshold]
    expect(all(x is None or x.size == 1 for x in settings), "the limit and the thresholds must be single values")
    limit, overlap, least = (default if x is None else x.ravel()[0] for x, default in zip(settings, (0, 0, -np.inf)))
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    selected = []
    for batch, label in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[batch, label], kind="stable")
        candidates = order[scores[batch, label, order] > least]
        selected += [(batch, label, box) for box in _suppress(low[batch], high[batch], candidates, overlap, int(limit))]
    return np.array(selected, np.int64).reshape(-1, 3)


def _suppress(low: Array, high: Array, candidates: Array, overlap: float, limit: int) -> list[int]:
    """The overlap is not `dnn.nms`'s. ONNX rounds it otherwise, and OpenCV takes two empty boxes for the same box."""
    areas = (high - low).prod(axis=1)

    def survive(best: int, rest: Array) -> Array:
        shared = (np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])).clip(0).prod(axis=1)
        with np.errstate(invalid="ignore"):  # Two empty boxes give NaN, and do not suppress each other.
            return np.asarray(~(shared / (areas[best] + areas[rest] - shared) > overlap))

    return list(itertools.islice(kept_greedily(candidates, survive), min(max(limit, 0), len(candidates))))
