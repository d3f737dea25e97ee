"""Layers that users write. A registered class takes the place of every layer of its type, built-in or not.

    class Square:
        def __init__(self, params, blobs): ...
        def getMemoryShapes(self, inputs):      # shapes to shapes
            return [inputs[0]]
        def forward(self, inputs):              # arrays to arrays, as in OpenCV
            return [inputs[0] ** 2]

With `define(self, inputs, shapes)` in place of `forward`, it maps Funcs to Funcs, and is compiled like any other.
"""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dnn.errors import error, expect, located
from dnn.graph import Array, Graph, Node
from dnn.layers import Tensor, host_operator, operator, wrap
from dnn.net import names

registered: dict[str, type] = {}


def registerLayer(type: str, class_: type) -> None:
    """Have nets build their layers of this type as `class_(params, blobs)`."""
    runs = hasattr(class_, "forward") or hasattr(class_, "define")
    expect(hasattr(class_, "getMemoryShapes") and runs, "a layer class needs getMemoryShapes, and forward or define")
    registered[type] = class_


def unregisterLayer(type: str) -> None:
    """Undo `registerLayer` for this type of layer. Nets that already have the class keep it."""
    registered.pop(type, None)


def substitute(graph: Graph, classes: Mapping[str, type]) -> Graph:
    """The graph with each layer of these types replaced by one node that holds an instance of its class."""
    layers = []
    for layer in graph.layers:
        if layer.type in classes:
            with located(graph.source, layer.name):
                blobs = tuple(graph.constants[name].copy() for name in layer.blobs)
                instance = classes[layer.type](dict(layer.params), blobs)
            op = "CustomFuncs" if hasattr(instance, "define") else "Custom"
            node = Node(
                op,
                names.data_inputs(graph, layer),
                list(layer.outputs),
                {"instance": instance, "lock": threading.Lock()},
            )
            layer = replace(layer, nodes=[node])
        layers.append(layer)
    return replace(graph, layers=layers)


def _numbers(tensor: Tensor | Array) -> tuple[int, ...]:
    """A user's class gets plain ints, never Sizes."""
    return tuple(map(int, tensor.shape))


def _shapes(*inputs: Tensor | Array, instance: Any, lock: Any = None) -> list[Tensor]:
    shapes = instance.getMemoryShapes([_numbers(tensor) for tensor in inputs])
    if not all(np.ndim(shape) == 1 for shape in shapes):
        raise error(f"getMemoryShapes must return a list of shapes, not {shapes!r}")
    return [Tensor(shape, np.float32) for shape in shapes]


@host_operator("Custom", shapes=_shapes, needs_numbers=True)
def _run_on_host(*inputs: Array, instance: Any, lock: threading.Lock) -> list[Array]:
    # Classes written for OpenCV note what they need in getMemoryShapes, so no other thread may come between the two.
    with lock:
        promised = [tensor.shape for tensor in _shapes(*inputs, instance=instance)]
        results = [np.array(result, np.float32) for result in instance.forward(tuple(array.copy() for array in inputs))]
    given = [result.shape for result in results]
    expect(given == promised, f"forward gave the shapes {given}, but getMemoryShapes promised {promised}")
    return results


@operator("CustomFuncs")
def _define_as_funcs(*inputs: Tensor, instance: Any, lock: threading.Lock) -> list[Tensor]:
    promised = _shapes(*inputs, instance=instance)
    funcs: list[Any] = []

    def defined(port: int) -> Any:
        if not funcs:
            funcs.extend(instance.define([tensor.func for tensor in inputs], list(map(_numbers, inputs))))
        ranks, wanted = [func.dimensions() for func in funcs], [tensor.rank for tensor in promised]
        expect(ranks == wanted, f"define gave Funcs of {ranks} dimensions, but getMemoryShapes promised {wanted}")
        return funcs[port]

    return [
        Tensor(tensor.shape, np.float32, lambda own, port=port: wrap(defined(port), own.shape, own.dtype).func)  # type: ignore[misc]
        for port, tensor in enumerate(promised)
    ]
