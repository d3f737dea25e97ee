"""Which inputs are NHWC images, so that users, who give NCHW, need their axes moved, and which are used as floats."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from dnn.graph import Array, Node
from dnn.importers.translation.emitter import to_channels_last

_TAKE_IMAGES = (
    "Conv",
    "Depthwise",
    "Fused",
    "Resize",
    "MaxPool",
    "AvgPool",
    "LRN",
    "SpaceTo",
    "DepthTo",
    "PriorBox",
    "CONV_2D",
    "CONV_3D",
    "L2_POOL",
    "DEPTHWISE",
    "MAX_POOL",
    "AVERAGE_POOL",
    "TRANSPOSE_CONV",
)
_RESHAPE = ("Reshape", "Shape", "Flatten", "Squeeze", "ExpandDims", "MatMul", "RESHAPE", "FULLY_CONNECTED")
_KEEP_INTEGERS = ("MaxPool", "MAX_POOL", "ResizeNearest", "SpaceTo", "DepthTo", "Dequantize")


def first_use(
    tensor: str, readers: Mapping[str, Iterable[Node]], constant: Callable[[str], Array | None]
) -> tuple[bool, int] | None:
    """Whether the nearest reader that treats the tensor as an image takes its channels to be last, and the rank."""
    waiting, seen = deque([tensor]), {tensor}
    while waiting:
        for node in readers.get(waiting.popleft(), ()):
            if node.op.startswith(_TAKE_IMAGES):
                return "NC" not in str(node.attributes.get("data_format")), 5 if "3D" in node.op else 4
            if node.op == "Transpose" and (order := constant(node.inputs[-1])) is not None and order.size in (4, 5):
                return order.tolist() != to_channels_last(order.size), order.size
            if node.op not in _RESHAPE:
                waiting += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
    return None


def takes_floats(node: Node, constant: Callable[[str], Array | None]) -> bool:
    """Whether a node makes floats of its input. Text graphs leave out the Cast, and apply float weights to bytes."""
    if node.op == "Cast":
        return isinstance(target := node.attributes.get("DstT"), np.dtype) and target.kind == "f"
    has_floats = any(array is not None and array.dtype.kind == "f" for array in map(constant, node.inputs))
    return not node.op.startswith(_KEEP_INTEGERS) and (has_floats or node.op.startswith(_TAKE_IMAGES))
