"""YOLO's last step: from a grid of raw predictions to rows of (x, y, width, height, objectness, class scores...)."""

import math

import numpy as np

import halidepy as hl
from dnn.errors import expect
from dnn.graph import Array
from dnn.layers.indexing import Reshaping, reshaped
from dnn.layers.registry import host_operator, operator
from dnn.layers.tensor import ExprLike, Index, Tensor, compute, fold, lowest, total
from dnn.nms import NMSBoxes

_SCORES = 5  # Where a row's class scores start.


@operator("DecodeRegion")
def decode_region(
    grid: Tensor,
    anchors: Tensor,
    image_shape: Tensor | None = None,
    *,
    classes: int,
    softmax: bool,
    squashed: bool,
    scale_x_y: float,
    threshold: float,
) -> Tensor:
    """One row for each cell of the NHWC grid and each anchor, with a batch axis only for several images.

    Boxes are fractions of the image, and scores not above `threshold` become 0. `squashed` is Darknet's new_coords:
    the layer before has applied the logistic function, and sizes grow as squares instead of exponentials.
    """
    count, fields = anchors.shape[0], _SCORES + classes
    fits = grid.rank == 4 and grid.shape[3] == count * fields
    expect(fits, f"{count} anchors and {classes} classes need {count * fields} channels, but the grid is {grid.shape}")
    images, height, width, _ = grid.shape
    units = image_shape.ints()[2:] if image_shape else [height, width]
    expect(len(units) == 2, "the image must have 4 axes")
    rows = (images, height * width * count)

    def raw(row: Index, field: ExprLike) -> ExprLike:
        image, cell = row[0], row[-1] // count
        return grid[image, cell // width, cell % width, row[-1] % count * fields + field]

    def unit(row: Index, field: ExprLike) -> ExprLike:
        return raw(row, field) if squashed else 1 / (1 + hl.exp(-raw(row, field)))

    def box(i: Index) -> ExprLike:
        row, field = i[:-1], i[-1]
        cell, across = row[-1] // count, field % 2 == 0
        inside = (unit(row, field) - 0.5) * scale_x_y + 0.5
        centre = hl.select(across, (cell % width + inside) / width, (cell // width + inside) / height)
        growth = 4 * raw(row, field) * raw(row, field) if squashed else hl.exp(raw(row, field))
        size = growth * anchors[row[-1] % count, field % 2] / hl.select(across, units[1], units[0])
        return hl.select(field < 2, centre, field < 4, size, unit(row, field))

    boxes = compute((*rows, _SCORES), grid.dtype, box, "boxes", stored=True, cost=10)
    if softmax := softmax and not squashed:
        lowest_score = lowest(grid.dtype)
        top = fold(rows, grid.dtype, [classes], lowest_score, lambda m, i, r: hl.max(m, raw(i, _SCORES + r[0])), "top")
        mass = total(rows, grid.dtype, [classes], lambda i, r: hl.exp(raw(i, _SCORES + r[0]) - top[i]), "mass")

    def element(i: Index) -> ExprLike:
        row, field = i[:-1], i[-1]
        share = hl.exp(raw(row, field) - top[row]) / mass[row] if softmax else unit(row, field)
        score = boxes[(*row, _SCORES - 1)] * share
        return hl.select(field < _SCORES, boxes[(*row, hl.min(field, _SCORES - 1))], score > threshold, score, 0.0)

    detections = compute((*rows, fields), grid.dtype, element, "detections", cost=5)
    # Asked with no `==`, one image stays a Size, and so shares its kernel with several.
    result = reshaped(detections, (math.prod(rows), fields) if 0 < images < 2 else detections.shape)
    result.geometry = Reshaping(detections)
    return result


@host_operator("SuppressRegions", shapes=lambda rows, nms_threshold: Tensor(rows.shape, rows.dtype))
def suppress_regions(rows: Array, *, nms_threshold: float) -> Array:
    """Zero each score whose box overlaps a better one of the same class."""
    result = rows.copy()
    for image in result.reshape(-1, *rows.shape[-2:]):
        boxes = np.hstack([image[:, :2] - image[:, 2:4] / 2, image[:, 2:4]]).astype(np.float64)
        for label in np.flatnonzero(np.count_nonzero(image[:, _SCORES:], axis=0) > 1):
            scores = image[:, _SCORES + label]
            kept = np.zeros(len(scores), bool)
            kept[list(NMSBoxes(boxes, scores, 0, nms_threshold))] = True
            scores[~kept] = 0
    return result
