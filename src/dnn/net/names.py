"""How users point at layers and tensors: by id, by name, or by a pin such as "slice.1"."""

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np

from dnn.errors import error
from dnn.graph import Graph, Layer

INPUT_LAYER = "_input"
INPUT_TYPE = "__NetInputLayer__"


class Directory:
    """A graph's names, so that no look-up has to search it. Whatever edits the graph must keep this up to date."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.ids = {layer.name: number for number, layer in reversed(list(enumerate(all_layers(graph))))}
        self.types = {layer.type for layer in graph.layers}
        self.tensors = tensor_names(graph)

    def append(self, layer: Layer) -> None:
        self.graph.layers.append(layer)
        self.ids[layer.name] = len(self.graph.layers)
        self.types.add(layer.type)

    def new_tensor(self, hint: str) -> str:
        """Take the hint as a tensor's name, with a number if it is not free."""
        name, number = hint, 0
        while not name or name in self.tensors:
            name = f"{hint}#{(number := number + 1)}"
        self.tensors.add(name)
        return name

    def layer(self, key: int | str) -> Layer:
        number = self.ids.get(key, -1) if isinstance(key, str) else key
        if isinstance(number, int | np.integer) and 0 <= number <= len(self.graph.layers):
            return self.graph.layers[number - 1] if number else _input_layer(self.graph)
        if isinstance(key, str):
            raise error(f"there is no layer '{key}'{_suggestion(key, self.ids)}", self.graph.source)
        raise error(f"there is no layer {key}; the ids are integers up to {len(self.graph.layers)}", self.graph.source)

    def pin(self, pin: str) -> tuple[Layer, int] | None:
        """The layer and the port that "name" or "name.port" means. A name that itself has a dot comes first."""
        name, _, port = pin.rpartition(".")
        if pin in self.ids:
            return self.layer(pin), 0
        return (self.layer(name), int(port)) if port.isdecimal() and name in self.ids else None

    def outputs(self, name: str) -> list[str]:
        """What a name means to `forward`: all of a layer's outputs, or one tensor. No name means the last layer."""
        graph = self.graph
        if not isinstance(name, str):
            raise error(f"an output is asked for by its name, not by {name!r}", graph.source)
        if not name:
            found = graph.layers[-1].outputs if graph.layers else graph.outputs[-1:]
        elif name in self.ids:
            found = self.layer(name).outputs
        elif name in graph.aliases:
            found = [graph.aliases[name]]
        elif name in self.tensors:
            found = [name]
        elif pin := self.pin(name):
            found = pin[0].outputs[pin[1] : pin[1] + 1]
        else:
            found = []
        if found:
            return found
        hint = _suggestion(name, self.ids.keys() - {name})
        raise error(f"there is no layer or tensor '{name}'{hint}" if name else "the net is empty", graph.source)

    def results(self, names: Iterable[str] | None) -> dict[str, str]:
        """The tensor that each of `Net.run`'s results is. Without names, they are the model's own outputs."""
        if names is None and self.graph.outputs:
            return {name: name for name in self.graph.outputs}
        if names is None:
            names = [self.layer(number).name for number in output_layer_ids(self.graph)]
        return {name: self.outputs(name)[0] for name in as_list(names)}


def _suggestion(name: str, known: Iterable[str]) -> str:
    """Users know an ONNX layer by the name in its file, which is the part after the "!"."""
    by_own_name = {each.partition("!")[2] or each: each for each in sorted(known)}
    close = difflib.get_close_matches(name.partition("!")[2] or name, by_own_name, 1)
    return f"; did you mean '{by_own_name[close[0]]}'?" if close else "; getLayerNames lists the layers"


def as_list(names: Iterable[str]) -> list[str]:
    """A lone string would otherwise be taken letter by letter."""
    if isinstance(names, str):
        raise error(f"a list of names is needed, such as {[names]}")
    return list(names)


def asked_for(first: Any) -> list[str]:
    """The names in `forward`'s first argument. It has none if it is OpenCV's `outputBlobs`, which is ignored."""
    if first is None or isinstance(first, str):
        return []
    if isinstance(first, np.ndarray) and first.dtype.kind not in "UO":
        raise error("forward takes the names of outputs, not an array: an input goes to setInput, before it")
    listed = list(first) if isinstance(first, Iterable) else [first]
    return [] if all(isinstance(each, np.ndarray) for each in listed) else listed


def all_layers(graph: Graph) -> list[Layer]:
    """The layers by id."""
    return [_input_layer(graph), *graph.layers]


def _input_layer(graph: Graph) -> Layer:
    """OpenCV's layer 0 stands for all the inputs."""
    return Layer(INPUT_LAYER, INPUT_TYPE, outputs=[given.name for given in graph.inputs])


def tensor_names(graph: Graph) -> set[str]:
    written = (name for _, node in graph.nodes() for name in node.outputs)
    return {*graph.constants, *(given.name for given in graph.inputs), *written}


def data_inputs(graph: Graph, layer: Layer) -> list[str]:
    """What the layer reads, its weights aside. A layer of one node may read the same tensor twice."""
    read = layer.nodes[0].inputs if len(layer.nodes) == 1 else layer.inputs
    return [name for name in read if name and name not in graph.constants]


def output_layer_ids(graph: Graph) -> list[int]:
    """The layers that give the graph's outputs. Where one layer hands on another's tensor, the later counts."""
    givers = {name: number for number, layer in enumerate(all_layers(graph)) for name in layer.outputs}
    return list(dict.fromkeys(givers[name] for name in graph.outputs if name in givers)) or [len(graph.layers)]
