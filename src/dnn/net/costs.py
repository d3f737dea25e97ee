"""Each layer's shapes, arithmetic and memory at given input shapes, found by tracing and without running anything."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dnn import limits
from dnn.errors import error, expect
from dnn.graph import Array, Graph
from dnn.layers import TensorType
from dnn.net import names
from dnn.trace import Tracer

Arrays = tuple[Array, ...]
Shapes = Sequence[int] | Sequence[Sequence[int]] | np.ndarray[Any, Any]


class LayerCost(NamedTuple):
    inputs: list[TensorType | None]
    outputs: list[TensorType | None]
    """None where a size depends on the data."""
    flops: int
    weight_bytes: int

    @property
    def blob_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.outputs if tensor)


def measure(graph: Graph, inputs: dict[str, TensorType]) -> list[LayerCost]:
    """The layers by id."""
    layers = names.all_layers(graph)
    trace = Tracer(graph, [name for layer in layers for name in layer.outputs]).trace(inputs)
    types = trace.types | inputs
    flops: Counter[str] = Counter()
    for step in trace.steps:
        flops[step.layer.name] += step.flops
    return [
        LayerCost(
            [types.get(name) for name in (names.data_inputs(graph, layer) if number else layer.outputs)],
            [types.get(name) for name in layer.outputs],
            flops[layer.name],
            sum(graph.constants[name].nbytes for name in layer.blobs),
        )
        for number, layer in enumerate(layers)
    ]


def as_arrays(tensors: Sequence[TensorType | None]) -> Arrays:
    """Shapes as OpenCV gives them. One that depends on the data is `[-1]`."""
    return tuple(np.array(tensor.shape if tensor else [-1], np.int32) for tensor in tensors)


def checked_shape(shape: Any, name: str) -> tuple[int, ...]:
    """An input's shape, as the user gave it."""
    is_shape = np.iterable(shape) and all(isinstance(size, int | np.integer) for size in shape)
    expect(is_shape, f"the shape of the input '{name}' must be a list of integers, such as (1, 3, 224, 224)")
    return limits.check_shape(shape, f"the input '{name}'")


def input_types(graph: Graph, shapes: Shapes) -> dict[str, TensorType]:
    """`shapes` is one shape, or one for each input; inputs left over take their declared shapes."""
    listed: list[Any] = [shapes] if len(shapes) and np.ndim(shapes[0]) == 0 else list(shapes)
    expect(len(listed) <= len(graph.inputs), f"{len(listed)} shapes were given for {len(graph.inputs)} inputs")
    for given in graph.inputs[len(listed) :]:
        if given.shape is None or not all(isinstance(size, int) for size in given.shape):
            raise error(f"the input '{given.name}' has no fixed shape, so give one")
        listed.append(given.shape)
    return {
        given.name: TensorType(checked_shape(shape, given.name), given.dtype)
        for given, shape in zip(graph.inputs, listed)
    }
