"""Which integer inputs are pictures, which users give as the floats that `blobFromImage` makes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from dnn.graph import Node
from dnn.importers.translation.emitter import FLOAT

_MOVING = {
    *("Identity", "Transpose", "Reshape", "RESHAPE", "Squeeze", "Unsqueeze", "ExpandDims"),
    *("Slice", "StridedSlice", "ReverseV2", "Gather", "GatherV2", "GATHER", "Unpack"),
}
_MEASURING = {"Shape", "ShapeOf", "Size", "Rank"}


def input_type(
    tensor: str, dtype: np.dtype[Any], readers: Mapping[str, Iterable[Node]], takes_floats: Callable[[Node], bool]
) -> np.dtype[Any]:
    """Float for bytes that the network only moves about before it makes floats of them, and otherwise the file's type.

    Arithmetic on the bytes themselves rounds and wraps, which it would not do on floats.
    """
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        return dtype
    waiting, seen = [tensor], {tensor}
    for name in waiting:
        for node in readers.get(name, ()):
            if node.op in _MOVING and node.inputs[0] == name:
                waiting += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
            elif node.op not in _MEASURING and not takes_floats(node):
                return dtype
    return FLOAT


def readers_of_tensors(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    readers: dict[str, list[Node]] = {}
    for node in nodes:
        for tensor in node.inputs:
            readers.setdefault(tensor, []).append(node)
    return readers
