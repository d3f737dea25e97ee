"""The layers that OpenCV's text graphs put in place of the Object Detection API's loops."""

from typing import Any

import numpy as np

from dnn import limits
from dnn.importers.tensorflow.arithmetic import binary
from dnn.importers.tensorflow.rules import rule
from dnn.importers.translation import Emitter, TensorRef


@rule("PriorBox", "PriorBox")
def prior_box(e: Emitter, features: TensorRef, picture: TensorRef, **params: Any) -> TensorRef:
    return e.opencv_layer("PriorBox", params, features, picture).shaped(3)


@rule("DetectionOutput", "DetectionOutput")
def detection_output(e: Emitter, offsets: TensorRef, scores: TensorRef, priors: TensorRef, **params: Any) -> TensorRef:
    return e.opencv_layer("DetectionOutput", params, *map(e.plain, (offsets, scores, priors))).shaped(4)


@rule("NaryEltwise", "Mul")
def multiply(e: Emitter, a: TensorRef, b: TensorRef, *, axis: int | None = None) -> TensorRef:
    """With `axis`, which only text graphs have, b is a vector along that axis of a as it is stored."""
    if axis is None:
        return binary("Mul")(e, a, b)
    return e.node("Mul", a, e.blob(e.reshape(b, [-1] + [1] * (a.known_rank() - axis - 1))))


@rule("CropAndResize", "CropAndResize")
def crop_and_resize(e: Emitter, features: TensorRef, detections: TensorRef, size: TensorRef) -> TensorRef:
    """A picture for each row of a DetectionOutput. All are sampled at once, as one tall picture."""
    height, width = size.ints("the size")
    limits.check_growth([height, width, 2], 0, "a crop's grid")
    corners = e.node("Slice", e.reshape(detections, [-1, 1, 1, 7]), [3], [7], [3])
    near, far = e.nodes("Split", 2, e.elementwise("Sub", e.elementwise("Mul", corners, 2), 1), axis=3, num_outputs=2)
    fractions = np.stack(np.meshgrid(np.linspace(0, 1, width), np.linspace(0, 1, height)), axis=-1)
    grid = e.elementwise("Add", near, e.elementwise("Mul", e.elementwise("Sub", far, near), fractions))
    grid = e.reshape(grid, [1, -1, width, 2])
    tall = e.node("GridSample", e.moved(features), grid, align_corners=1, padding_mode="border")
    crops = e.node("Transpose", e.node("Reshape", tall, [0, 0, -1, height, width]), perm=[0, 2, 1, 3, 4])
    return e.node("Squeeze", crops, [0])
