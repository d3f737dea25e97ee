"""The two ends of a single-shot detector: a fixed set of prior boxes, and the choice among their corrected forms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import halidepy as hl
from dnn.errors import expect
from dnn.graph import Array
from dnn.layers.registry import host_operator, operator
from dnn.layers.tensor import ExprLike, Index, Tensor, compute, constant
from dnn.nms import NMSBoxes
from dnn.sizes import minimum


@operator("PriorBox")
def prior_box(
    grid_shape: Tensor,
    image_shape: Tensor,
    *,
    priors: list[list[float]],
    steps: list[float],
    normalized: bool,
    variances: Sequence[float] = (1, 1, 1, 1),
    image_size: Sequence[int] = (0, 0),
    clip: bool = False,
) -> Tensor:
    """Shape (1, 2, 4 x boxes): the corners of each prior in each cell of the grid, and below them their variances.

    A prior is (x, y) within its cell and (width, height) in pixels. `steps` and `image_size` are (across, down), with
    0 for what follows from the shapes.
    """
    expect(grid_shape.size == image_shape.size == 4, "both inputs must have 4 axes")
    expect(priors, "it has no sizes")
    cells = grid_shape.ints()[:1:-1]
    pixels = [given or actual for given, actual in zip(image_size, image_shape.ints()[:1:-1])]
    strides = constant([step or side / count for step, side, count in zip(steps, pixels, cells)], np.float32)
    sides, table, spread = (constant(values, np.float32) for values in (pixels, priors, variances))

    def element(i: Index) -> ExprLike:
        corner, prior, cell = i[2] % 4, i[2] // 4 % len(priors), i[2] // (4 * len(priors))
        axis, far = corner % 2, corner >= 2
        centre = (hl.select(axis == 0, cell % cells[0], cell // cells[0]) + table[prior, axis]) * strides[axis]
        edge = centre + hl.select(far, 0.5, -0.5) * table[prior, 2 + axis]
        edge = edge / sides[axis] if normalized else edge - hl.select(far, 1.0, 0.0)
        return hl.select(i[1] == 0, hl.clamp(edge, 0.0, 1.0) if clip else edge, spread[corner])

    return compute((1, 2, cells[0] * cells[1] * len(priors) * 4), np.float32, element, "priors")


def _most(priors: int, classes: int, top_k: int, keep_top_k: int) -> int:
    """How many detections an image can have."""
    return keep_top_k if keep_top_k > 0 else classes * (minimum(priors, top_k) if top_k > 0 else priors)


def _detections_shape(
    offsets: Tensor, scores: Tensor, priors: Tensor, image_size: Tensor | None = None, **settings: Any
) -> Tensor:
    """The rows are padded with zeros, so their number does not depend on the data."""
    expect(len(priors.shape) >= 3 and offsets.shape, f"the priors must have 3 axes, not the shape {priors.shape}")
    images, count, classes = offsets.shape[0], priors.shape[2] // 4, settings["classes"]
    expect(priors.size >= (8 if settings["use_variance"] else 4) * count, "the priors have no variances")
    expect(image_size is None or image_size.shape == (2,), "the image must have a height and a width")
    boxes = images * count * (1 if settings["shared"] else classes)
    expect(offsets.size == 4 * boxes, f"{count} priors need {4 * boxes} offsets, but there are {offsets.size}")
    expect(
        scores.size == images * count * classes, f"{count} priors and {classes} classes do not fit {scores.size} scores"
    )
    return Tensor((1, 1, images * _most(count, classes, settings["top_k"], settings["keep_top_k"]), 7), np.float32)


@host_operator("DetectionOutput", shapes=_detections_shape)
def detection_output(
    offsets: Array,
    scores: Array,
    priors: Array,
    image_size: Array | None = None,
    *,
    classes: int,
    background: int,
    shared: bool,
    use_variance: bool,
    normalized: bool,
    clip: bool,
    nms_threshold: float,
    top_k: int,
    keep_top_k: int,
    score_threshold: float = -math.inf,
    eta: float = 1,
    centred: bool = True,
    transposed: bool = False,
    by_class: bool = False,
) -> Array:
    """Rows of (image, class, score, left, top, right, bottom): by image, by class if `by_class`, and by score."""
    images, count = len(offsets), priors.shape[2] // 4
    scores, priors = scores.reshape(images, count, classes), priors.reshape(-1, count, 4)
    offsets = offsets.reshape(images, count, -1, 4)[..., [1, 0, 3, 2] if transposed else slice(None)]
    pixel = np.float32(not normalized)  # In pixels, a box includes its far edge.
    limit = np.float32(1) if normalized or image_size is None else np.tile(np.trunc(image_size[::-1]) - 1, 2)

    def detect(image: int, label: int) -> Array:
        column = scores[image, :, label]
        best = np.flatnonzero(column > np.float32(score_threshold))
        best = best[np.argsort(-column[best], kind="stable")][: top_k if top_k > 0 else None]
        moves = offsets[image, best, 0 if shared else label] * (priors[1, best] if use_variance else 1)
        boxes = _moved_and_grown(priors[0, best], moves, pixel) if centred else priors[0, best] + moves
        boxes = np.clip(boxes, 0, limit) if clip else boxes
        rows = np.column_stack([np.full((len(best), 2), [image, label]), column[best], boxes])
        return rows[_survivors(boxes, pixel, nms_threshold, eta)]

    found = [np.empty((0, 7))]
    for image in range(images):
        labels = np.flatnonzero((scores[image] > np.float32(score_threshold)).any(axis=0)).tolist()
        rows = np.vstack([found[0], *(detect(image, label) for label in labels if label != background)])
        best = np.argsort(-rows[:, 2], kind="stable")[: keep_top_k if keep_top_k > 0 else None]
        found.append(rows[np.sort(best) if by_class else best])
    result = np.zeros((1, 1, images * _most(count, classes, top_k, keep_top_k), 7), np.float32)
    result[0, 0, : sum(map(len, found))] = np.vstack(found)
    return result


def _moved_and_grown(priors: Array, moves: Array, pixel: np.float32) -> Array:
    size = priors[:, 2:] - priors[:, :2] + pixel
    centre = priors[:, :2] + size * 0.5 + moves[:, :2] * size
    with np.errstate(over="ignore"):
        half = np.exp(moves[:, 2:]) * size * 0.5
    return np.hstack([centre - half, centre + half])


def _survivors(boxes: Array, pixel: np.float32, nms_threshold: float, eta: float) -> Array:
    """Which of the boxes, given best first, are not suppressed. An empty box overlaps nothing, so it survives."""
    sizes = boxes[:, 2:] - boxes[:, :2] + pixel
    solid = (sizes > 0).all(axis=1)
    ranks = np.arange(len(boxes), 0, -1) * solid
    survives: Array = ~solid
    survives[list(NMSBoxes(np.hstack([boxes[:, :2], sizes]), ranks, 0, nms_threshold, eta))] = True
    return survives
