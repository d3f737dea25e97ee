"""Layers added by hand, and changes to a layer's blobs.

OpenCV lets a layer be added first and get its inputs and weights later, in any order. So such a layer holds one
placeholder node, and `expand` turns it into real ones each time the network is about to be traced.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dnn.errors import error, expect, located
from dnn.graph import Graph, GraphBuilder, Input, Layer, Node
from dnn.importers.opencv_layers import add_layer
from dnn.net import inputs, names
from dnn.net.names import Directory

PLACEHOLDER = "layer to be built"
MOST_PORTS = 1024
"""Naming a port makes all those before it, so a slip must not make millions."""


def add(directory: Directory, name: str, type_: str, params: Mapping[str, Any]) -> None:
    expect(name not in directory.ids, f"there is already a layer '{name}'")
    settings, output = dict(params), directory.new_tensor(name)
    directory.append(Layer(name, type_, [Node(PLACEHOLDER, [], [output])], outputs=[output], params=settings))
    directory.graph.outputs.append(output)


def connect(directory: Directory, source: str, target: str) -> None:
    """Feed the pin `source`, or the input of that name, to the pin `target`."""
    pin = directory.pin(target)
    if pin is None or not _is_placeholder(pin[0]):
        raise error(f"'{target}' is not an input of a layer that addLayer made")
    layer, port = pin
    read = layer.nodes[0].inputs
    expect(port < MOST_PORTS, f"'{target}' names an input past the limit of {MOST_PORTS} for a layer")
    tensor = _tensor_at(directory, source)
    read.extend([""] * (port + 1 - len(read)))
    read[port] = tensor
    if tensor in directory.graph.outputs:
        directory.graph.outputs.remove(tensor)


def _tensor_at(directory: Directory, source: str) -> str:
    """A layer's outputs, and the inputs of a net that has not named its own, come into being as they are connected."""
    if pin := directory.pin(source):
        layer, port = pin
        for missing in range(len(layer.outputs), port + 1):
            expect(port < MOST_PORTS, f"'{source}' names an output past the limit of {MOST_PORTS} for a layer")
            if layer.name == names.INPUT_LAYER:
                directory.graph.inputs.append(Input(directory.new_tensor(f"{layer.name}.{missing}")))
            elif _is_placeholder(layer):
                layer.outputs.append(directory.new_tensor(f"{layer.name}.{missing}"))
                layer.nodes[0].outputs.append(layer.outputs[-1])
    return directory.outputs(source)[0]


def name_inputs(directory: Directory, new_names: Sequence[str]) -> dict[str, str]:
    """Name the inputs in order, adding any that are missing. Returns each old name's new one."""
    graph = directory.graph
    taken = directory.tensors - {given.name for given in graph.inputs[: len(new_names)]}
    for name in new_names:
        expect(name and name not in taken, f"the name '{name}' is not free")
        taken.add(name)
    renamed = {given.name: name for given, name in zip(graph.inputs, new_names)}
    graph.inputs = [replace(given, name=renamed.get(given.name, given.name)) for given in graph.inputs]
    graph.inputs += [Input(name) for name in new_names[len(graph.inputs) :]]
    for tensors in (graph.outputs, *(node.inputs for _, node in graph.nodes()), *(of.outputs for of in graph.layers)):
        tensors[:] = [renamed.get(name, name) for name in tensors]
    graph.aliases = {alias: renamed.get(name, name) for alias, name in graph.aliases.items()}
    directory.tensors = taken
    return renamed


def set_blob(graph: Graph, layer: Layer, number: int, blob: ArrayLike) -> None:
    name = blob_name(graph, layer, number)
    graph.constants[name] = _fitted(graph, layer, name, blob)


def blob_name(graph: Graph, layer: Layer, number: int) -> str:
    if not 0 <= number < len(layer.blobs):
        raise error(f"it has {len(layer.blobs)} blobs, so none with the number {number}", graph.source, layer.name)
    return layer.blobs[number]


def set_blobs(directory: Directory, layer: Layer, blobs: Sequence[ArrayLike]) -> None:
    """A layer that came with weights takes as many again. One that came without is built anew around these."""
    graph = directory.graph
    with located(graph.source, layer.name):
        expect(layer.name != names.INPUT_LAYER, "the input layer takes no blobs")
        if layer.blobs and not _is_placeholder(layer):
            expect(len(blobs) == len(layer.blobs), f"it has {len(layer.blobs)} blobs, not {len(blobs)}")
            graph.constants.update({name: _fitted(graph, layer, name, blob) for name, blob in zip(layer.blobs, blobs)})
            return
        arrays = [np.array(inputs.numbers(blob, "a blob"), np.float32) for blob in blobs]
    inner = {name for node in layer.nodes for name in node.outputs} - set(layer.outputs)
    directory.tensors -= inner | set(layer.blobs)
    layer.nodes = [Node(PLACEHOLDER, names.data_inputs(graph, layer), list(layer.outputs))]
    for name in layer.blobs:
        del graph.constants[name]
    layer.blobs = []
    for array in arrays:
        layer.blobs.append(directory.new_tensor(f"{layer.name}/blob"))
        graph.constants[layer.blobs[-1]] = array


def _fitted(graph: Graph, layer: Layer, name: str, blob: ArrayLike) -> Any:
    """A copy in the old blob's type. Axes of size 1 may differ, since OpenCV gives a bias as a column."""
    old = graph.constants[name]
    new = np.array(inputs.numbers(blob, "a blob"), old.dtype, order="C")
    if new.squeeze().shape != tuple(size for size in old.shape if size != 1):
        raise error(f"a blob of shape {old.shape} cannot be replaced by one of {new.shape}", graph.source, layer.name)
    return new.reshape(old.shape)


def expand(graph: Graph) -> Graph:
    """The graph with real nodes in place of the placeholders."""
    builder = GraphBuilder(graph.source, names.tensor_names(graph))
    for layer in graph.layers:
        if _is_placeholder(layer):
            read, blobs = layer.nodes[0].inputs, [np.asarray(graph.constants[name]) for name in layer.blobs]
            if not read or not all(read):
                port = [*read, ""].index("")
                raise error(f"its input {port} is not connected", graph.source, layer.name)
            add_layer(builder, layer.name, layer.type, layer.params, blobs, read, layer.outputs)
        else:
            builder.graph.layers.append(layer)
    return replace(graph, layers=builder.graph.layers, constants=graph.constants | builder.graph.constants)


def _is_placeholder(layer: Layer) -> bool:
    return any(node.op == PLACEHOLDER for node in layer.nodes)
