"""Non-maximum suppression: of boxes that overlap, keep the one with the best score."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dnn.errors import error

SOFT_NMSMETHOD_SOFTNMS_LINEAR = SoftNMSMethod_SOFTNMS_LINEAR = 1
"""The `method` of `softNMSBoxes` that multiplies a score by `1 - overlap`."""
SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN = SoftNMSMethod_SOFTNMS_GAUSSIAN = 2
"""The `method` of `softNMSBoxes` that multiplies a score by `exp(-overlap² / sigma)`."""

Array = NDArray[Any]
Indices = NDArray[np.int32] | tuple[()]
RotatedRect = tuple[Sequence[float], Sequence[float], float]


def NMSBoxes(
    bboxes: ArrayLike, scores: ArrayLike, score_threshold: float, nms_threshold: float, eta: float = 1.0, top_k: int = 0
) -> Indices:
    """The indices of the (x, y, width, height) boxes to keep, by falling score; `()` if there are none.

    Only the `top_k` best of the boxes that score above `score_threshold` take part. A box is dropped if its
    intersection over union with a kept one exceeds `nms_threshold`, which `eta` multiplies after each kept box
    while it is above 0.5.
    """
    boxes = _boxes(bboxes)
    order = _candidates(_scores(scores, len(boxes)), score_threshold, top_k)
    return _suppress(order, lambda best, rest: _overlaps(boxes[best], boxes[rest]), nms_threshold, eta)


def NMSBoxesBatched(
    bboxes: ArrayLike,
    scores: ArrayLike,
    class_ids: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    eta: float = 1.0,
    top_k: int = 0,
) -> Indices:
    """`NMSBoxes` in which boxes of different classes never suppress each other."""
    boxes, classes = _boxes(bboxes), np.ravel(class_ids)
    if len(classes) != len(boxes):
        raise error(f"there are {len(boxes)} boxes but {len(classes)} class ids")

    def overlaps(best: int, rest: Array) -> Array:
        return np.where(classes[rest] == classes[best], _overlaps(boxes[best], boxes[rest]), np.float32(0))

    return _suppress(_candidates(_scores(scores, len(boxes)), score_threshold, top_k), overlaps, nms_threshold, eta)


def NMSBoxesRotated(
    bboxes: Sequence[RotatedRect],
    scores: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    eta: float = 1.0,
    top_k: int = 0,
) -> Indices:
    """`NMSBoxes` for ((centre x, centre y), (width, height), degrees). A box inside another overlaps it fully."""
    try:
        fields = [(box.center, box.size, box.angle) if hasattr(box, "center") else box for box in bboxes]  # type: ignore[attr-defined]
        boxes = np.array([(x, y, w, h, angle) for (x, y), (w, h), angle in fields], np.float64).reshape(-1, 5)
    except (TypeError, ValueError):
        raise error("each rotated box must be ((centre x, centre y), (width, height), angle)") from None
    centres = boxes[:, 0] + 1j * boxes[:, 1]
    half_sizes = np.abs(boxes[:, 2:4]) / 2
    unturned = half_sizes[:, :1] * [-1, 1, 1, -1] + 1j * half_sizes[:, 1:] * [-1, -1, 1, 1]
    corners = centres[:, None] + unturned * np.exp(1j * np.radians(boxes[:, 4:]))
    polygons: list[list[complex]] = corners.tolist()
    radii, areas = np.abs(unturned[:, 0]), 4 * half_sizes.prod(axis=1)

    def overlaps(best: int, rest: Array) -> Array:
        result = np.zeros(len(rest), np.float32)
        for place in np.flatnonzero(np.abs(centres[rest] - centres[best]) < radii[rest] + radii[best]):
            other = rest[place]
            smaller = min(areas[best], areas[other])
            if smaller > 0:
                common = _common_area(polygons[best], polygons[other])
                result[place] = 1 if common >= smaller * (1 - 1e-9) else common / (areas[best] + areas[other] - common)
        return result

    return _suppress(_candidates(_scores(scores, len(boxes)), score_threshold, top_k), overlaps, nms_threshold, eta)


def softNMSBoxes(
    bboxes: ArrayLike,
    scores: ArrayLike,
    score_threshold: float,
    nms_threshold: float,
    top_k: int = 0,
    sigma: float = 0.5,
    method: int = SoftNMSMethod_SOFTNMS_GAUSSIAN,
) -> tuple[NDArray[np.float32] | tuple[()], Indices]:
    """Lower the scores of overlapping boxes instead of dropping them, giving (new scores, indices).

    The linear method multiplies by `1 - overlap` above `nms_threshold`, the Gaussian by `exp(-overlap² / sigma)`.

    A box is dropped once its score is below `score_threshold`. At most `top_k` are kept, unless that is 0.
    """
    boxes = _boxes(bboxes)
    current = _scores(scores, len(boxes)).copy()
    if method not in (SoftNMSMethod_SOFTNMS_LINEAR, SoftNMSMethod_SOFTNMS_GAUSSIAN):
        raise error(f"method must be SoftNMSMethod_SOFTNMS_LINEAR or SoftNMSMethod_SOFTNMS_GAUSSIAN, not {method}")
    if min(score_threshold, nms_threshold, top_k) < 0 or (sigma <= 0 and method == SoftNMSMethod_SOFTNMS_GAUSSIAN):
        raise error("the thresholds and top_k must not be negative, and sigma must be positive")
    kept: list[int] = []
    rest = np.flatnonzero(current >= np.float32(score_threshold))
    while len(rest) and len(kept) < (top_k or len(boxes)):
        best = rest[current[rest].argmax()]
        kept.append(best)
        rest = rest[rest != best]
        overlap = _overlaps(boxes[best], boxes[rest])
        if method == SoftNMSMethod_SOFTNMS_LINEAR:
            current[rest] *= np.where(overlap > np.float32(nms_threshold), 1 - overlap, 1)
        else:
            current[rest] *= np.exp(-overlap * overlap / np.float32(sigma))
        rest = rest[current[rest] >= np.float32(score_threshold)]
    return (current[kept], np.array(kept, np.int32)) if kept else ((), ())


def _boxes(bboxes: ArrayLike) -> Array:
    try:
        boxes = np.asarray(bboxes, np.float64)
    except (TypeError, ValueError):
        raise error("each box must be four numbers: x, y, width and height") from None
    if boxes.size and boxes.shape[-1:] != (4,):
        raise error(f"each box must be four numbers: x, y, width and height, but the boxes have shape {boxes.shape}")
    return boxes.reshape(-1, 4)


def _scores(scores: ArrayLike, count: int) -> Array:
    try:
        values = np.asarray(scores, np.float32).ravel()
    except (TypeError, ValueError):
        raise error("each score must be one number") from None
    if len(values) != count:
        raise error(f"there are {count} boxes but {len(values)} scores")
    return values


def _candidates(scores: Array, threshold: float, top_k: int) -> Array:
    if threshold < 0:
        raise error(f"score_threshold must not be negative, but is {threshold}")
    passing = np.flatnonzero(scores > np.float32(threshold))
    order = passing[np.argsort(-scores[passing], kind="stable")]
    return order[:top_k] if top_k > 0 else order


def kept_greedily(order: Array, survive: Callable[[int, Array], Array]) -> Iterator[int]:
    """Keep the best box, drop those that it suppresses, and repeat. ONNX's NonMaxSuppression layer uses this too.

    `order` has the boxes' indices, best first. `survive(best, rest)` gives a bool for each of the rest.
    """
    while len(order):
        best, rest = order[0], order[1:]
        yield best
        order = rest[survive(best, rest)]


def _suppress(order: Array, overlaps: Callable[[int, Array], Array], nms_threshold: float, eta: float) -> Indices:
    if nms_threshold < 0 or eta <= 0:
        raise error(f"nms_threshold must not be negative and eta must be positive, but they are {nms_threshold}, {eta}")
    threshold = np.float32(nms_threshold)
    # The threshold may fall later, so each survivor remembers its largest overlap with a kept box.
    largest = np.zeros(len(order), np.float32)

    def survive(best: int, rest: Array) -> Array:
        nonlocal threshold, largest
        if eta < 1 and threshold > 0.5:
            threshold *= np.float32(eta)
        largest = np.maximum(largest[1:], overlaps(best, rest))
        survives = largest <= threshold
        largest = largest[survives]
        return survives

    kept = list(kept_greedily(order, survive))
    return np.array(kept, np.int32) if kept else ()


def _overlaps(box: Array, others: Array) -> Array:
    """Intersection over union, rounded as OpenCV rounds it. Two empty boxes count as the same box."""
    x, y, width, height = box
    xs, ys, widths, heights = others.T
    across = np.minimum(x + width, xs + widths) - np.maximum(x, xs)
    down = np.minimum(y + height, ys + heights) - np.maximum(y, ys)
    common = np.maximum(across, 0) * np.maximum(down, 0)
    total = width * height + widths * heights
    ratio = np.divide(common, total - common, out=np.ones(len(others)), where=total > np.finfo(np.float64).eps)
    return np.asarray(1 - (1 - ratio).astype(np.float32))


def _common_area(polygon: list[complex], clipper: list[complex]) -> float:
    """The area shared by two convex anticlockwise polygons: cut one along each edge of the other."""

    def edges(points: list[complex]) -> list[tuple[complex, complex]]:
        return list(zip(points, points[1:] + points[:1]))

    def cross(a: complex, b: complex) -> float:
        return (a.conjugate() * b).imag

    for start, end in edges(clipper):
        cut = []
        for here, there in edges(polygon):
            depth, next_depth = cross(end - start, here - start), cross(end - start, there - start)
            if depth >= 0:
                cut.append(here)
            if depth * next_depth < 0:
                cut.append(here + (there - here) * depth / (depth - next_depth))
        polygon = cut
    return sum(cross(here - clipper[0], there - clipper[0]) for here, there in edges(polygon)) / 2
