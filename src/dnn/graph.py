"""The one graph that every importer produces.

A `Node` applies one operator to named tensors. The operators are ONNX's at its newest opset, plus the few in
`dnn.layers` that ONNX lacks. Nodes are grouped into `Layer`s, which are what a user of the Net sees: Caffe's Scale
is one layer with two blobs, and two nodes. Every tensor has one name and is written once.

    builder = GraphBuilder("tiny.caffemodel")
    data = builder.input("data", (1, 3, None, None))
    with builder.layer("scale1", "Scale"):
        scaled = builder.node("Mul", data, builder.blob(gain.reshape(3, 1, 1)))
        result = builder.node("Add", scaled, builder.blob(bias.reshape(3, 1, 1)))
    graph = builder.finish([result])

All of it is plain data, so it pickles.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dnn import limits
from dnn.errors import error, located

Array = NDArray[Any]
DeclaredShape = tuple[int | str | None, ...]


class Shaped:
    """Gives NumPy's `size` and `nbytes` to a class that stands in for an array."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass
class Input:
    """A tensor that the user supplies. A size may be a symbol or None, and the shape may be unknown altogether."""

    name: str
    shape: DeclaredShape | None = None
    dtype: np.dtype[Any] = field(default_factory=lambda: np.dtype(np.float32))


@dataclass
class Node:
    """One operator applied to tensors. An optional input or output that is left out has the name "".

    Attributes are plain Python: numbers, str, lists of those, NumPy arrays, NumPy dtypes (where ONNX has a type
    code, as in Cast's `to`), Graphs (the bodies of If, Loop and Scan), and a seeded RandomKey's NumPy Generator.
    """

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass
class Layer:
    """Nodes, in the order in which they run, under OpenCV's name and type for them.

    `blobs` names the constants that getParam and setParam reach, in OpenCV's order. `outputs` names the tensors
    that `forward(name)` gives. `params` keeps the file's own settings, for a custom layer that replaces this one.
    `input_places` has the place in the file's own list of each tensor that the nodes read, in order of first use.
    """

    name: str
    type: str
    nodes: list[Node] = field(default_factory=list)
    blobs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    input_places: tuple[int, ...] = ()

    @property
    def inputs(self) -> list[str]:
        """The tensors read from outside the layer, constants included: in the file's order, or that of first use."""
        own = {name for node in self.nodes for name in node.outputs}
        read = [name for node in self.nodes for name in node.inputs] + self.outputs
        names = list(dict.fromkeys(name for name in read if name and name not in own))
        is_recorded = len(self.input_places) == len(names)  # It is not once other nodes have taken the layer over.
        return [name for _, name in sorted(zip(self.input_places, names))] if is_recorded else names

    def order_inputs(self, listed: Sequence[str]) -> None:
        """Have `inputs` follow this list. Places are kept rather than names, since tensors can be renamed."""
        self.input_places = ()
        if self.inputs != [name for name in listed if name]:
            places = {name: place for place, name in enumerate(dict.fromkeys([*listed, *self.inputs]))}
            self.input_places = tuple(places[name] for name in self.inputs)


@dataclass
class Graph:
    """A network. `source` names its file in messages; `aliases` maps further names, for users, to tensors."""

    source: str | None = None
    inputs: list[Input] = field(default_factory=list)
    constants: dict[str, Array] = field(default_factory=dict)
    layers: list[Layer] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    # What a loop's body declares of its outputs, which is all that is known if it never runs.
    output_types: list[Input] = field(default_factory=list)
    # From `Net.quantize`: the scale and the zero point of each input and output, as int8.
    grids: dict[str, tuple[float, int]] | None = None

    def nodes(self) -> Iterator[tuple[Layer, Node]]:
        return ((layer, node) for layer in self.layers for node in layer.nodes)

    def sorted_layers(self) -> list[Layer]:
        """The layers with each after those it reads, otherwise in their own order. Refuses cycles and loose ends."""
        producers = self._producers()
        waiting: list[set[int]] = []
        readers: list[list[int]] = [[] for _ in self.layers]
        for position, layer in enumerate(self.layers):
            for name in layer.inputs:
                if name not in producers:
                    raise error(f"it reads '{name}', which nothing produces", self.source, layer.name)
            waiting.append({producers[name] for name in layer.inputs} - {_GIVEN})
            for producer in waiting[-1]:
                readers[producer].append(position)

        ready = [position for position, needs in enumerate(waiting) if not needs]
        order = []
        while ready:
            position = heapq.heappop(ready)
            order.append(self.layers[position])
            for reader in readers[position]:
                waiting[reader].remove(position)
                if not waiting[reader]:
                    heapq.heappush(ready, reader)
        if len(order) < len(self.layers):
            raise self._cycle(waiting)
        for name in self.outputs:
            if name not in producers:
                raise error(f"nothing produces the output '{name}'", self.source)
        return order

    def _producers(self) -> dict[str, int]:
        producers = dict.fromkeys([*self.constants, *(given.name for given in self.inputs)], _GIVEN)
        for position, layer in enumerate(self.layers):
            for node in layer.nodes:
                for name in filter(None, node.outputs):
                    if name in producers:
                        raise error(f"the tensor '{name}' is written twice", self.source, layer.name)
                    if name in node.inputs:
                        raise error(f"it is in a cycle: it reads its own output '{name}'", self.source, layer.name)
                    producers[name] = position
        return producers

    def _cycle(self, waiting: Sequence[set[int]]) -> error:
        """Every layer still waiting waits for another, so following them must come round."""
        position = next(position for position, needs in enumerate(waiting) if needs)
        path: dict[int, int] = {}
        while position not in path:
            path[position] = len(path)
            position = min(waiting[position])
        names = [self.layers[member].name for member in [*list(path)[path[position] :], position]]
        return error(f"it is in a cycle: {' -> '.join(reversed(names))}", self.source, names[0])


_GIVEN = -1  # The producer of inputs and constants.


class GraphBuilder:
    """Builds a Graph for an importer. Tensors are passed around by name."""

    def __init__(self, source: str | None = None, reserved: Iterable[str] = ()) -> None:
        """Generated names avoid `reserved`: the names that the file gives to tensors yet to come."""
        self.graph = Graph(source)
        self._taken = set(reserved)
        self._suffixes: dict[str, int] = {}
        self._layer: Layer | None = None
        self._node_count = 0

    def fresh_name(self, hint: str) -> str:
        """The hint itself if no tensor has that name, otherwise the hint with a number."""
        name = hint
        while name in self._taken or not name:
            self._suffixes[hint] = self._suffixes.get(hint, 0) + 1
            name = f"{hint}#{self._suffixes[hint]}"
        self._taken.add(name)
        return name

    def input(self, name: str, shape: Sequence[int | str | None] | None = None, dtype: DTypeLike = np.float32) -> str:
        if shape is not None:
            with located(self.graph.source):
                limits.check_shape([size if isinstance(size, int) else 1 for size in shape], f"the input '{name}'")
        self._taken.add(name)
        self.graph.inputs.append(Input(name, None if shape is None else tuple(shape), np.dtype(dtype)))
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None) -> str:
        """Add a constant. Without a dtype, Python's floats become float32 and its ints int64."""
        array = np.asarray(value, dtype)
        if dtype is None and array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        name = name or self.fresh_name(f"{self._layer.name if self._layer else ''}/constant")
        limits.check_shape(array.shape, f"the constant '{name}'")
        self._taken.add(name)
        self.graph.constants[name] = array
        return name

    def blob(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """Add a constant that is also the open layer's next blob."""
        name = self.constant(value, dtype)
        self._open_layer().blobs.append(name)
        return name

    @contextmanager
    def layer(self, name: str, type: str, params: Mapping[str, Any] | None = None) -> Iterator[Layer]:
        """Open a layer, which takes the nodes and blobs added inside and is named in any `error` raised there.

        Its outputs are its last node's, unless they are set on the Layer that this yields.
        """
        self._layer = layer = Layer(name, type, params=dict(params or {}))
        try:
            with located(self.graph.source, name):
                yield layer
        finally:
            self._layer = None
        if layer.nodes and not layer.outputs:
            layer.outputs = [output for output in layer.nodes[-1].outputs if output]
        self.graph.layers.append(layer)

    def node(self, op: str, /, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Add a node with one output to the open layer, and return the output's name: `output`, or a fresh one."""
        return self.node_with_outputs(op, inputs, [output] if output else 1, attributes)[0]

    def node_with_outputs(
        self, op: str, inputs: Sequence[str], outputs: Sequence[str] | int, attributes: Mapping[str, Any] | None = None
    ) -> list[str]:
        """Add a node, given its outputs' names or their number, and return their names."""
        layer = self._open_layer()
        self._node_count += 1
        limits.check_node_count(self._node_count)
        if isinstance(outputs, int):
            limits.check_node_count(outputs)
            outputs = [self.fresh_name(f"{layer.name}/{op}") for _ in range(outputs)]
        self._taken.update(outputs)
        layer.nodes.append(Node(op, list(inputs), list(outputs), dict(attributes or {})))
        return list(outputs)

    def finish(self, outputs: Sequence[str] | None = None) -> Graph:
        """Sort and check the graph. By default its outputs are the layers' outputs that no layer reads."""
        graph = self.graph
        if outputs is None:
            read = {name for layer in graph.layers for name in layer.inputs}
            outputs = [name for layer in graph.layers for name in layer.outputs if name not in read]
        graph.outputs = list(outputs)
        graph.layers = graph.sorted_layers()
        return graph

    def _open_layer(self) -> Layer:
        if self._layer is None:
            raise RuntimeError("nodes and blobs are added inside `with builder.layer(...)`")
        return self._layer
