"""The weights in a .caffemodel. The file repeats the network's definition, but the .prototxt has the last word."""

import math
from typing import Any

import numpy as np

from dnn import limits
from dnn.errors import error, expect, located
from dnn.graph import Array
from dnn.importers.protos import Schema

SCHEMA = Schema(
    Net={"layer": (100, "Layer[]"), "layers": (2, "V1Layer[]")},
    Layer={"name": (1, "string"), "blobs": (7, "Blob[]")},
    V1Layer={"name": (4, "string"), "blobs": (6, "Blob[]"), "layer": (1, "V0Layer")},
    V0Layer={"name": (1, "string"), "blobs": (50, "Blob[]")},
    Shape={"dim": (1, "int64[]")},
    Blob={
        **{name: (number, "int32") for number, name in enumerate(["num", "channels", "height", "width"], 1)},
        "data": (5, "float[]"),
        "shape": (7, "Shape"),
        "double_data": (8, "double[]"),
        "raw_data_type": (10, "int32"),
        "raw_data": (12, "bytes"),
    },
)
_RAW_WIDTHS = {0: 8, 1: 4, 2: 2}  # The bytes in each of the floating-point types that NVIDIA's Caffe writes.


def read_weights(data: bytes) -> dict[str, list[list[Array]]]:
    """For each name, the blobs of every layer of that name that has any, in file order."""
    net = SCHEMA.parse_binary("Net", data, "the caffemodel")
    expect(net.layer or net.layers, "the caffemodel has no layers, or is of another format")
    weights: dict[str, list[list[Array]]] = {}
    for layer in [*net.layer, *(old.layer if old.HasField("layer") else old for old in net.layers)]:
        if layer.blobs:
            with located(layer=layer.name):
                weights.setdefault(layer.name, []).append([_array(blob) for blob in layer.blobs])
    return weights


def _array(blob: Any) -> Array:
    legacy = [blob.num, blob.channels, blob.height, blob.width]
    shape = limits.check_shape(legacy if any(legacy) else blob.shape.dim, "a blob")
    if blob.raw_data:
        width = _RAW_WIDTHS.get(blob.raw_data_type)
        if width is None:
            raise error(f"a blob has the raw data type {blob.raw_data_type}, which is not floating-point")
        values = np.frombuffer(blob.raw_data, f"<f{width}", len(blob.raw_data) // width).astype(np.float32)
    else:
        values = np.array(blob.data or blob.double_data, np.float32)
    expect(values.size == math.prod(shape), f"a blob of shape {shape} has {values.size} values")
    return values.reshape(shape + (1,) * (2 - len(shape)))  # OpenCV's matrices have at least two axes.
