"""Finding where a picture has text, as rectangles at any angle."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dnn.errors import expect
from dnn.graph import Array
from dnn.models.base import Model
from dnn.models.patches import enclosed_by_contours, mean_over, outline
from dnn.models.rectangles import Rectangle, RotatedRect, pushed_out, smallest_rectangle
from dnn.nms import NMSBoxesRotated

Confidences = NDArray[np.float32] | tuple[()]

_EAST_STRIDE = 4
_SAME_ZOOM = 0.01
"""If the zooms along x and y are this close, OpenCV scales a rectangle's sides and leaves its angle."""
_THINNEST_CORE = 3
_STEEPEST_TEXT = 60


class TextDetectionModel(Model, ABC):
    """What `TextDetectionModel_DB` and `TextDetectionModel_EAST` have in common."""

    def detect(self, frame: ArrayLike) -> tuple[tuple[NDArray[np.int32], ...], Confidences]:
        """Quadrangles in the frame's pixels, and their confidences.

        Each is four rows of (x, y): bottom left, top left, top right, bottom right.
        """
        quadrangles, scores = self._quadrangles(frame)
        points = (np.rint(np.column_stack([each.real, each.imag])).astype(np.int32) for each in quadrangles)
        return tuple(points), _confidences(scores)

    def detectTextRectangles(self, frame: ArrayLike) -> tuple[tuple[RotatedRect, ...], Confidences]:
        """As `detect`, but each is ((centre x, centre y), (width, height), degrees)."""
        rectangles, scores = self._rectangles(frame)
        return tuple(each.as_tuples() for each in rectangles), _confidences(scores)

    @abstractmethod
    def _quadrangles(self, frame: ArrayLike) -> tuple[list[Array], list[float]]: ...

    @abstractmethod
    def _rectangles(self, frame: ArrayLike) -> tuple[list[Rectangle], list[float]]: ...


class TextDetectionModel_EAST(TextDetectionModel):
    """For a net that gives, at every fourth pixel, a score and the rectangle of the text there."""

    _confidence = 0.5
    _overlap = 0.0

    def setConfidenceThreshold(self, confThreshold: float) -> Self:
        """The score that a rectangle must exceed."""
        self._confidence = confThreshold
        return self

    def getConfidenceThreshold(self) -> float:
        """The score that a rectangle must exceed. At first 0.5."""
        return float(np.float32(self._confidence))

    def setNMSThreshold(self, nmsThreshold: float) -> Self:
        """The most that two rectangles may overlap."""
        self._overlap = nmsThreshold
        return self

    def getNMSThreshold(self) -> float:
        """The most that two rectangles may overlap. At first 0, which lets none overlap."""
        return float(np.float32(self._overlap))

    def _quadrangles(self, frame: ArrayLike) -> tuple[list[Array], list[float]]:
        rectangles, scores = self._rectangles(frame)
        return [each.corners() for each in rectangles], scores

    def _rectangles(self, frame: ArrayLike) -> tuple[list[Rectangle], list[float]]:
        outputs = sorted(self.predict(frame), key=np.size)
        shapes = [output.shape for output in outputs]
        expect(
            len(shapes[0]) == 4 and shapes == [(1, channels, *shapes[0][2:]) for channels in (1, 5)],
            f"EAST gives scores (1, 1, height, width) and geometry (1, 5, height, width), not {shapes}",
        )
        rows, columns = np.nonzero(outputs[0][0, 0] > np.float32(self._confidence))
        scores = outputs[0][0, 0, rows, columns]
        # The distances from the pixel to the rectangle's four sides, and its angle anticlockwise.
        top, right, bottom, left, radians = outputs[1][0][:, rows, columns].astype(float)
        to_centre = (right - left + 1j * (bottom - top)) / 2 * np.exp(-1j * radians)
        centres = _EAST_STRIDE * (columns + 1j * rows) + to_centre
        found = list(map(Rectangle, centres, left + right, top + bottom, -np.degrees(radians)))
        kept = NMSBoxesRotated([each.as_tuples() for each in found], scores, self._confidence, self._overlap)
        zoom_x, zoom_y = np.divide(np.shape(frame)[1::-1], np.array(self._param.size))
        return [_zoomed(found[number], zoom_x, zoom_y) for number in kept], [scores[number] for number in kept]


class TextDetectionModel_DB(TextDetectionModel):
    """For a net that gives each pixel's probability of lying in the core of a line, as DB and PP-OCR do."""

    _pixel_threshold = 0.3
    _polygon_threshold = 0.5
    _unclip_ratio = 2.0
    _most_candidates = 0

    def setBinaryThreshold(self, binaryThreshold: float) -> Self:
        """The probability above which a pixel belongs to a core."""
        self._pixel_threshold = binaryThreshold
        return self

    def getBinaryThreshold(self) -> float:
        """The probability above which a pixel belongs to a core. At first 0.3."""
        return float(np.float32(self._pixel_threshold))

    def setPolygonThreshold(self, polygonThreshold: float) -> Self:
        """The least mean probability within a core's contour. That mean is its confidence."""
        self._polygon_threshold = polygonThreshold
        return self

    def getPolygonThreshold(self) -> float:
        """The least mean probability within a core's contour. At first 0.5."""
        return float(np.float32(self._polygon_threshold))

    def setUnclipRatio(self, unclipRatio: float) -> Self:
        """A core's rectangle grows on each side by this times its area over its perimeter."""
        self._unclip_ratio = unclipRatio
        return self

    def getUnclipRatio(self) -> float:
        """The factor by which `setUnclipRatio` grows a core's rectangle. At first 2."""
        return float(self._unclip_ratio)

    def setMaxCandidates(self, maxCandidates: int) -> Self:
        """How many contours to consider, from the bottom of the picture up."""
        self._most_candidates = maxCandidates
        return self

    def getMaxCandidates(self) -> int:
        """How many contours are considered. At first 0, which means all."""
        return self._most_candidates

    def _rectangles(self, frame: ArrayLike) -> tuple[list[Rectangle], list[float]]:
        quadrangles, scores = self._quadrangles(frame)
        return [_lying(smallest_rectangle(each)) for each in quadrangles], scores

    def _quadrangles(self, frame: ArrayLike) -> tuple[list[Array], list[float]]:
        output = self._only_output(frame)
        is_one_map = output.ndim >= 2 and set(output.shape[:-2]) <= {1}
        expect(is_one_map, f"DB gives one map, as (height, width) or (1, 1, height, width), not {output.shape}")
        probability = output.reshape(output.shape[-2:])
        zoom = np.divide(np.shape(frame)[1::-1], probability.shape[::-1], dtype=np.float32)
        cores = enclosed_by_contours(probability > np.float32(self._pixel_threshold))
        quadrangles, scores = [], []
        for core in cores[: self._most_candidates] if self._most_candidates > 0 else cores:
            score = mean_over(core, probability)
            if np.float32(score) < np.float32(self._polygon_threshold):
                continue
            # Here and below, points fall on whole pixels where OpenCV's do.
            box = smallest_rectangle(np.trunc(outline(core).astype(np.float32) * zoom) @ [1, 1j])
            if min(box.height / zoom[0], box.width / zoom[1]) < _THINNEST_CORE:
                continue
            # The net learnt to leave out a margin, which keeps neighbouring lines apart.
            margin = self._unclip_ratio * box.width * box.height / (2 * (box.width + box.height))
            if (grown := pushed_out(_lying(box).corners().round(), margin)) is not None:
                quadrangles.append(grown)
                scores.append(score)
        return quadrangles, scores


def _confidences(scores: list[float]) -> Confidences:
    return np.array(scores, np.float32) if scores else ()


def _zoomed(box: Rectangle, zoom_x: float, zoom_y: float) -> Rectangle:
    """Unequal zooms make a parallelogram of it. The rectangle round that is described from the same side."""
    if abs(zoom_x - zoom_y) <= _SAME_ZOOM:
        centre = complex(box.centre.real * zoom_x, box.centre.imag * zoom_y)
        return Rectangle(centre, box.width * zoom_x, box.height * zoom_y, box.degrees)
    corners = box.corners()
    around = smallest_rectangle(corners.real * zoom_x + 1j * corners.imag * zoom_y)
    return around.turned(round((box.degrees - around.degrees) / 90))


def _lying(box: Rectangle) -> Rectangle:
    """Of a result of `smallest_rectangle`. Text is taken to run along the longer side, unless that is too steep."""
    return box.turned(1) if box.width < box.height or box.degrees <= -_STEEPEST_TEXT else box
