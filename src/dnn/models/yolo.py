"""Exports of YOLOv5 and YOLOv8 end in ordinary layers, so only their output's shape and values tell what they are."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from dnn.blob import Size
from dnn.graph import Array

_STRIDES = 4, 8, 16, 32, 64
_V5_BOXES_IN_A_CELL = 3
_LARGEST_FRACTION = 2
"""A box may reach beyond the picture. In pixels, some box of the many is always larger than this."""
_LARGEST_SCORE = 1.001
"""A quantised sigmoid may round upwards."""


def yolo_rows(outputs: Sequence[Array], blob_size: Size) -> Array | None:
    """Rows of (centre x, centre y, width, height, class scores...) in the blob's pixels, or None if this is no YOLO.

    YOLOv5 gives (1, boxes, 5 + classes), with a fifth number that scales the scores. YOLOv8 gives (1, 4 + classes,
    boxes). The boxes' axis is the one whose length suits the grids on a blob of this size, or else the longer.
    """
    tables = [output[0] for output in outputs if output.ndim == 3 and len(output) == 1 and output.size]
    if len(tables) != 1 or blob_size is None:  # Some exports also give each grid's raw values, with more axes.
        return None
    table, cells = tables[0].astype(np.float32), _cell_counts(*blob_size)
    suits_v5, suits_v8 = len(table) / _V5_BOXES_IN_A_CELL in cells, table.shape[1] in cells
    is_v5 = suits_v5 if suits_v5 != suits_v8 else len(table) > table.shape[1]
    boxes, scores = np.hsplit(table if is_v5 else table.T, [4])
    if scores.shape[1] < (2 if is_v5 else 1):
        return None
    if not (scores.min() >= 0 and scores.max() <= _LARGEST_SCORE and boxes[:, 2:].min() >= 0):
        return None
    if boxes.max() <= _LARGEST_FRACTION:  # As exported for TFLite. But any table of probabilities looks like this too.
        if not (suits_v5 or suits_v8):
            return None
        boxes = boxes * np.tile(blob_size, 2).astype(np.float32)
    return np.hstack([boxes, scores[:, 1:] * scores[:, :1] if is_v5 else scores])


def _cell_counts(width: int, height: int) -> set[int]:
    """How many cells two or more grids of successive strides can have together."""
    cells = [-(-width // stride) * -(-height // stride) for stride in _STRIDES]
    return {sum(cells[first : last + 1]) for first, last in combinations(range(len(cells)), 2)}
