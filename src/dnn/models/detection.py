"""From a detector's outputs to classes, confidences and boxes."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dnn.blob import Image2BlobParams
from dnn.errors import error
from dnn.graph import Array
from dnn.models.base import Model, Path, takes_image_info
from dnn.models.yolo import yolo_rows
from dnn.net.net import Net
from dnn.nms import NMSBoxes, NMSBoxesBatched

Detections = tuple[NDArray[np.int32], NDArray[np.float32], NDArray[np.int32]]

DETECTION_LAYERS = "DetectionOutput", "Region"


def last_layer_type(net: Net) -> str:
    return net.getLayer(len(net.getLayerNames())).type


class DetectionModel(Model):
    """For nets that end in SSD's DetectionOutput or in Darknet's Region layers, and for exports of YOLOv5 and v8."""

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
        """Class ids, confidences and (x, y, width, height) boxes, in the pixels of the picture `frame`.

        Boxes of lower confidence than `confThreshold` are left out. `nmsThreshold` is the most that two boxes may
        overlap. It concerns only YOLO, and 0 keeps every box. SSD's last layer has its own. As in OpenCV, a net with an
        `im_info` input gives its boxes in the pixels of the resized picture.
        """
        kind = last_layer_type(self._net)
        outputs = self.predict(frame)
        size = np.array(self._param.size if takes_image_info(self._net) else np.shape(frame)[1::-1], np.int32)
        if kind in DETECTION_LAYERS:
            decode = _ssd_boxes if kind == "DetectionOutput" else _region_boxes
            classes, scores, corners, sides = decode(outputs, np.float32(confThreshold), size)
        elif (rows := yolo_rows(outputs, self._param.size)) is not None:
            classes, scores, corners, sides = _yolo_boxes(rows, np.float32(confThreshold), size, self._param)
        else:
            raise error(
                f"a DetectionModel needs a net that ends in DetectionOutput or Region, not in {kind}, or else one that "
                "gives YOLOv5's (1, boxes, 5 + classes) or YOLOv8's (1, 4 + classes, boxes) with scores from 0 to 1; "
                f"this gives {', '.join(str(output.shape) for output in outputs)}"
            )
        corners = corners.clip(0, size - 1)
        boxes = np.hstack([corners, sides.clip(1, size - corners)])
        kept = np.arange(len(boxes))
        if kind != "DetectionOutput" and nmsThreshold and self._across_classes:
            kept = np.array(NMSBoxes(boxes, scores, confThreshold, nmsThreshold), int)
        elif kind != "DetectionOutput" and nmsThreshold:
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


def _region_boxes(outputs: Sequence[Array], threshold: np.float32, size: Array) -> tuple[Array, Array, Array, Array]:
    """Rows are (centre x, centre y, width, height, objectness, class scores...), in fractions of the frame."""
    rows = np.vstack(outputs)
    rows = rows[rows[:, 5:].max(axis=1) >= threshold]
    centres, sides = np.hsplit(_pixels(rows[:, :4] * np.tile(size, 2).astype(np.float32)), 2)
    return rows[:, 5:].argmax(axis=1).astype(np.int32), rows[:, 5:].max(axis=1), centres - sides // 2, sides


def _yolo_boxes(
    rows: Array, threshold: np.float32, size: Array, param: Image2BlobParams
) -> tuple[Array, Array, Array, Array]:
    """Rows are as `yolo_rows` gives them. A box is cut off at the frame's edges, and dropped if nothing is left."""
    rows = rows[rows[:, 4:].max(axis=1) >= threshold]
    in_blob = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]).clip(-(2**15), 2**15)
    boxes = np.array(param.blobRectsToImageRects(in_blob, size.tolist()), np.int32).reshape(-1, 4)
    corners = boxes[:, :2].clip(0, size)
    sides = (boxes[:, :2] + boxes[:, 2:]).clip(0, size) - corners
    visible = (sides > 0).all(axis=1)
    scores = rows[visible, 4:]
    return scores.argmax(axis=1).astype(np.int32), scores.max(axis=1), corners[visible], sides[visible]
