"""The Models whose answer is where a score peaks: among classes, at each pixel, or over a heat map."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dnn.errors import expect
from dnn.models.base import Model


class ClassificationModel(Model):
    """For a net whose one output scores each class."""

    _softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> Self:
        """For a net that ends before its softmax."""
        self._softmax = bool(enable)
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        """Whether `classify` applies a softmax. At first it does not."""
        return self._softmax

    def classify(self, frame: ArrayLike) -> tuple[int, float]:
        """The best class and its score."""
        scores = self._only_output(frame).ravel().astype(np.float32)
        best = int(scores.argmax())
        return best, float(1 / np.exp(scores - scores[best]).sum() if self._softmax else scores[best])


class SegmentationModel(Model):
    """For a net that scores each class at each pixel."""

    def segment(self, frame: ArrayLike, mask: object = None) -> NDArray[np.uint8]:
        """Each pixel's best class, at the size of the net's first output."""
        scores = self.predict(frame)[0]
        expect(scores.ndim == 4, f"a segmentation net gives (1, classes, height, width), not {scores.shape}")
        expect(scores.shape[1] <= 256, f"a uint8 mask cannot tell {scores.shape[1]} classes apart")
        return np.asarray(scores[0].argmax(axis=0), np.uint8)


class KeypointsModel(Model):
    """For a net that gives a heat map, or the coordinates, of each point."""

    def estimate(self, frame: ArrayLike, thresh: float = 0.5) -> NDArray[np.float32] | tuple[()]:
        """An (x, y) row for each point.

        From heat maps, of which the last is the background, these are the peaks in the frame's pixels, or (-1, -1)
        for a peak that does not exceed `thresh`. A net that gives coordinates has them passed on.
        """
        output = self._only_output(frame)
        if output.ndim == 3 and output.shape[2] >= 2:
            return output[0, :, :2].astype(np.float32)
        expect(output.ndim == 4, f"a keypoint net gives heat maps or (1, points, 2), not {output.shape}")
        _, count, height, width = output.shape
        maps = output[0, :-1].reshape(count - 1, height * width)
        rows, columns = np.divmod(maps.argmax(axis=1), width)
        zoom = np.array(np.shape(frame)[1::-1], np.float32) / np.array([width, height], np.float32)
        points = np.multiply(np.column_stack([columns, rows]), zoom, dtype=np.float32)
        points[maps.max(axis=1) <= np.float32(thresh)] = -1
        return points if len(points) else ()
