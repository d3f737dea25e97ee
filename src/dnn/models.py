"""A Net together with what comes before and after it: picture in; class, boxes, mask or points out."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dnn.blob import DNN_PMODE_CROP_CENTER, DNN_PMODE_NULL, Image2BlobParams, Scalar, Size, blobFromImageWithParams
from dnn.errors import error, expect
from dnn.graph import Array, Input
from dnn.net.names import as_list
from dnn.net.net import Net
from dnn.net.reading import readNet
from dnn.nms import NMSBoxes, NMSBoxesBatched

Path = str | os.PathLike[str]
Detections = tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.int32]]

DETECTION_LAYERS = "DetectionOutput", "Region"
IMAGE_INFO = "im_info"
"""Faster R-CNN's and R-FCN's second input: the blob's height and width, and a scale for the least size of a box."""
_IMAGE_SCALE = 1.6
"""OpenCV passes this whatever the picture's size."""


def last_layer_type(net: Net) -> str:
    return net.getLayer(len(net.getLayerNames())).type


def callers_inputs(net: Net) -> list[Input]:
    """The inputs that a Model does not fill in by itself. The first takes the picture."""
    return [given for given in net.getInputs() if given.name != IMAGE_INFO]


def takes_image_info(net: Net) -> bool:
    return any(given.name == IMAGE_INFO for given in net.getInputs())


class Model:
    """Made from a Net, or from the files that `readNet` takes. The input's size starts as the declared one.

    Threads may share a Model, and Models may share a Net: each call gets the answer for its own picture.
    """

    def __init__(self, model: Net | Path = "", config: Path = "", *, network: Net | None = None) -> None:
        self._net = network or (model if isinstance(model, Net) else readNet(model, config))
        self._output_names = list(self._net.getUnconnectedOutLayersNames())
        self._param = Image2BlobParams()
        for given in callers_inputs(self._net)[:1]:
            match given.shape:
                case (_, _, int(height), int(width)):
                    self._param.size = (width, height)

    def setInputParams(
        self, scale: float = 1.0, size: Size = None, mean: Scalar = None, swapRB: bool = False, crop: bool = False
    ) -> None:
        """Set all that `blobFromImage` takes. Without a size, the one already set stays."""
        self.setInputScale(scale).setInputMean(mean).setInputSwapRB(swapRB).setInputCrop(crop)
        if size is not None:
            self.setInputSize(size)

    def setInputSize(self, size: Size | int = None, height: int | None = None, *, width: int | None = None) -> Self:
        """Takes `(width, height)`, or the two as separate arguments."""
        pair: Any = size if height is None else (size if width is None else width, height)
        self._param.size = Image2BlobParams(size=pair).size
        return self

    def setInputMean(self, mean: Scalar) -> Self:
        """What is subtracted from each channel before scaling."""
        self._param.mean = mean
        return self

    def setInputScale(self, scale: Scalar) -> Self:
        """One factor for all channels, or one for each."""
        factors = np.ravel(np.asarray(scale, float))
        self._param.scalefactor = factors if factors[1:].any() else factors[:1].repeat(4)
        return self

    def setInputCrop(self, crop: bool) -> Self:
        """Whether to crop a picture's centre, instead of stretching it."""
        self._param.paddingmode = DNN_PMODE_CROP_CENTER if crop else DNN_PMODE_NULL
        return self

    def setInputSwapRB(self, swapRB: bool) -> Self:
        """Whether to exchange the first and the third channel."""
        self._param.swapRB = swapRB
        return self

    def setOutputNames(self, outNames: Sequence[str]) -> Self:
        """The outputs to compute, in place of the net's own."""
        self._output_names = as_list(outNames)
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        """As `Net.setPreferableBackend`."""
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        """As `Net.setPreferableTarget`."""
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        """As `Net.enableWinograd`."""
        self._net.enableWinograd(useWinograd)
        return self

    def predict(self, frame: ArrayLike, outs: object = None) -> tuple[Array, ...]:
        """The net's outputs for a picture."""
        expect(np.any(self._param.size), "the model declares no input size: call setInputSize")
        blob = blobFromImageWithParams(frame, self._param)
        with self._net._lock:  # No other thread may set its own picture between these calls.
            self._net.setInput(blob, next((given.name for given in callers_inputs(self._net)), ""))
            if takes_image_info(self._net):
                self._net.setInput(np.array([[*blob.shape[2:], _IMAGE_SCALE]], np.float32), IMAGE_INFO)
            return self._net.forward(self._output_names)

    def _only_output(self, frame: ArrayLike) -> Array:
        outputs = self.predict(frame)
        expect(len(outputs) == 1, f"the net has {len(outputs)} outputs: choose one with setOutputNames")
        return outputs[0]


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


class DetectionModel(Model):
    """For nets that end in SSD's DetectionOutput or in YOLO's Region layers."""

    _across_classes = False

    def __init__(self, model: Net | Path = "", config: Path = "", *, network: Net | None = None) -> None:
        super().__init__(model, config, network=network)
        # `detect` suppresses overlaps itself, across all of YOLO's scales, so it reads each before the layer does.
        before = {
            layer.name: node.inputs[0] for layer, node in self._net._graph.nodes() if node.op == "SuppressRegions"
        }
        self._output_names = [before.get(name, name) for name in self._output_names]

    def setNmsAcrossClasses(self, value: bool) -> Self:
        """Whether a box also suppresses those of other classes."""
        self._across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        """Whether a box suppresses those of other classes. At first it does not."""
        return self._across_classes

    def detect(
        self, frame: ArrayLike, confThreshold: float = 0.5, nmsThreshold: float = 0.0
    ) -> Detections | tuple[tuple[()], tuple[()], tuple[()]]:
        """Class ids, confidences and (x, y, width, height) boxes in the frame's pixels.

        `nmsThreshold` concerns only YOLO, and 0 keeps every box. SSD's last layer has its own. As in OpenCV, a net
        with an `im_info` input gives its boxes in the pixels of the resized picture.
        """
        kind = last_layer_type(self._net)
        if kind not in DETECTION_LAYERS:
            raise error(f"a DetectionModel needs a net that ends in DetectionOutput or Region, not in {kind}")
        outputs = self.predict(frame)
        size = np.array(self._param.size if takes_image_info(self._net) else np.shape(frame)[1::-1], np.int32)
        decode = _ssd_boxes if kind == "DetectionOutput" else _yolo_boxes
        classes, scores, corners, sides = decode(outputs, np.float32(confThreshold), size)
        corners = corners.clip(0, size - 1)
        boxes = np.hstack([corners, sides.clip(1, size - corners)])
        kept = np.arange(len(boxes))
        if kind == "Region" and nmsThreshold and self._across_classes:
            kept = np.array(NMSBoxes(boxes, scores, confThreshold, nmsThreshold), int)
        elif kind == "Region" and nmsThreshold:
            kept = np.array(NMSBoxesBatched(boxes, scores, classes, confThreshold, nmsThreshold), int)
            kept = kept[np.argsort(classes[kept], kind="stable")]
        return (classes[kept], scores[kept], boxes[kept]) if len(kept) else ((), (), ())


def _pixels(values: Array) -> NDArray[np.int32]:
    return np.nan_to_num(values).clip(-(2**29), 2**29).astype(np.int32)


def _ssd_boxes(outputs: Sequence[Array], threshold: np.float32, size: Array) -> tuple[Array, Array, Array, Array]:
    """Rows are (image, class, score, left, top, right, bottom). A box of under 3 pixels is taken as fractions."""
    rows = np.vstack([output.reshape(-1, 7) for output in outputs])
    rows = rows[rows[:, 2] >= threshold]
    edges = _pixels(rows[:, 3:])
    fractional = (edges[:, 2:] - edges[:, :2] < 2).any(axis=1, keepdims=True)
    edges = np.where(fractional, _pixels(rows[:, 3:] * np.tile(size, 2).astype(np.float32)), edges)
    return rows[:, 1].astype(np.int32), rows[:, 2], edges[:, :2], edges[:, 2:] - edges[:, :2] + 1


def _yolo_boxes(outputs: Sequence[Array], threshold: np.float32, size: Array) -> tuple[Array, Array, Array, Array]:
    """Rows are (centre x, centre y, width, height, objectness, class scores...), in fractions of the frame."""
    rows = np.vstack(outputs)
    rows = rows[rows[:, 5:].max(axis=1) >= threshold]
    centres, sides = np.hsplit(_pixels(rows[:, :4] * np.tile(size, 2).astype(np.float32)), 2)
    return rows[:, 5:].argmax(axis=1).astype(np.int32), rows[:, 5:].max(axis=1), centres - sides // 2, sides
