"""TensorFlow's frozen graphs. A text graph, if given, replaces the structure, and the .pb then supplies weights."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from dnn import limits
from dnn.errors import error, expect, located
from dnn.graph import Array, Graph, Node
from dnn.importers.files import Source, name_of, read_bytes
from dnn.importers.params import Unsupported
from dnn.importers.tensorflow import arithmetic, detection, quantization, shapes, windows  # noqa: F401 (their rules)
from dnn.importers.tensorflow.inputs import first_use, takes_floats
from dnn.importers.tensorflow.rewrites import (
    Nodes,
    ancestors,
    choose_branches,
    execution_order,
    merge_into_convolutions,
    origin,
    producer,
    reachable,
    readers_of,
)
from dnn.importers.tensorflow.rules import RULES
from dnn.importers.tensorflow.schema import SCHEMA, attribute_value, has_elements, integer_type
from dnn.importers.translation import FileLayer, TensorRef, Translator
from dnn.importers.translation.pixels import input_type, readers_of_tensors

_PASS_THROUGH = (
    "Identity",
    "PlaceholderWithDefault",
    "StopGradient",
    "Snapshot",
    "CheckNumerics",
    "EnsureShape",
    "Dropout",
)
_NO_RESULT = ("NoOp", "Assert")
# Attributes that repeat what the inputs and outputs show, or that concern only training and devices.
_IRRELEVANT = {
    "N",
    "T",
    "use_cudnn_on_gpu",
    "exponential_avg_factor",
    "validate_indices",
    "grad_a",
    "grad_b",
    "grad_x",
    "grad_y",
}


def read(model: Source | None, config: Source | None = None) -> Graph:
    """The graph in a .pb, in a .pbtxt that holds its own constants, or in a .pbtxt with the weights of a .pb."""
    source = " and ".join(name_of(file) for file in (model, config) if file is not None)
    binary, text = _definitions(model, is_text=False), _definitions(config, is_text=True)
    with located(source):
        nodes, controls = _nodes(text or binary, binary)
        types = {name: integer_type(definition) for name, definition in (binary | text).items()}
        graph = _translate(nodes, controls, types)
    graph.source = source
    return graph


def _definitions(file: Source | None, is_text: bool) -> dict[str, Any]:
    if file is None:
        return {}
    with located(name_of(file)):
        parse = SCHEMA.parse_text if is_text else SCHEMA.parse_binary
        try:
            listed = parse("GraphDef", read_bytes(file), "the file").node
            expect(listed and all(node.op for node in listed), "this is not a frozen TensorFlow graph")
        except error:
            expect(not name_of(file).endswith("saved_model.pb"), "this is a SavedModel: freeze it into one graph first")
            raise
        limits.check_node_count(len(listed))
        definitions = {node.name: node for node in listed}
        for node in listed:
            if definitions[node.name] != node:
                raise error("two nodes have this name", layer=node.name)
    return definitions


def _nodes(structure: dict[str, Any], binary: dict[str, Any]) -> tuple[Nodes, dict[str, list[str]]]:
    """The nodes of `structure` with what they need from `binary`, and each one's control inputs."""
    nodes, controls, tensor_count = {}, {}, 0
    waiting = list(structure)
    for name in waiting:
        if name not in nodes:
            definition = structure[name] if name in structure else binary[name]
            # Text graphs often keep a constant's node, without its elements.
            if definition.op == "Const" and not any(has_elements(entry.value.tensor) for entry in definition.attr):
                definition = binary.get(name, definition)
            nodes[name] = _node(definition)
            tensor_count += len(nodes[name].outputs)
            limits.check_node_count(tensor_count)
            controls[name] = [tensor for tensor in definition.input if tensor.startswith("^")]
            waiting += [producer(tensor) for tensor in nodes[name].inputs if producer(tensor) in binary]
    for name, node in nodes.items():
        for tensor in node.inputs:
            if producer(tensor) not in nodes:
                raise error(
                    f"it reads '{producer(tensor)}', which is missing: do the files belong together?", layer=name
                )
            # A node does not state its number of outputs, so it has as many as are read.
            outputs = nodes[producer(tensor)].outputs
            ports = range(len(outputs), int(tensor.rpartition(":")[2]) + 1)
            tensor_count += len(ports)
            limits.check_node_count(tensor_count)
            outputs += [f"{producer(tensor)}:{port}" for port in ports]
    return nodes, controls


def _node(definition: Any) -> Node:
    op = definition.op
    inputs = [x if re.search(r":\d{1,9}$", x) else f"{x}:0" for x in definition.input if not x.startswith("^")]
    if op in _PASS_THROUGH:
        return Node("Identity", inputs, [f"{definition.name}:0"])
    with located(layer=definition.name):
        try:
            attributes = {entry.key: attribute_value(entry.value) for entry in definition.attr if _matters(entry, op)}
        except Unsupported as what:  # Refused only if an output needs it: strings mostly feed assertions.
            op, attributes = f"{op} with {what}", {}
        expect(op != "Const" or isinstance(attributes.get("value"), np.ndarray), "this constant has no value")
        count = attributes.pop("num_split", 1) if op != "Unpack" else attributes.pop("num", 1)
        expect(isinstance(count, int) and count > 0, "its number of outputs must be positive")
        limits.check_node_count(count)
    return Node(op, inputs, [f"{definition.name}:{port}" for port in range(count)], attributes)


def _matters(attribute: Any, op: str) -> bool:
    if attribute.value.HasField("type"):
        return attribute.key == "DstT" or op == "Placeholder"
    return not attribute.key.startswith("_") and attribute.key not in _IRRELEVANT


def _translate(nodes: Nodes, controls: dict[str, list[str]], types: dict[str, np.dtype[Any] | None]) -> Graph:
    readers = readers_of(nodes)
    for name in [name for name, node in nodes.items() if node.op in _NO_RESULT]:
        del nodes[name]
    ends = [name for name in nodes if not readers[name]]
    choose_branches(nodes, controls)
    merge_into_convolutions(nodes)
    placeholders = [name for name, node in nodes.items() if node.op == "Placeholder" and not _is_flag(nodes, name)]
    variable = reachable(placeholders, readers_of(nodes))
    ends = [name for name in ends if name in variable and name not in placeholders]
    # With no end, every node is read by another, and translating them all shows the cycle.
    needed = ancestors(nodes, ends) if ends else set(nodes)

    tensor_readers = readers_of_tensors(nodes.values())

    def constant(tensor: str) -> Array | None:
        node = nodes.get(origin(nodes, tensor))
        return node.attributes["value"] if node and node.op == "Const" else None

    channels_last = not any("NC" in str(node.attributes.get("data_format")) for node in nodes.values())
    translator, file_layers = Translator("TensorFlow", RULES, channels_last), []
    for name, node in nodes.items():
        if name not in needed:
            continue
        with located(layer=name):
            if node.op == "Const":
                translator.values[node.outputs[0]] = TensorRef.of(node.attributes["value"])
            elif node.op == "Placeholder":
                translator.values[node.outputs[0]] = _declare_input(translator, name, node, tensor_readers, constant)
            else:
                file_layers.append(FileLayer(name, node, types[name]))
    places = execution_order(nodes)
    file_layers.sort(key=lambda file_layer: places[file_layer.name])
    ends.sort(key=places.__getitem__)
    graph = translator.translate(file_layers, [tensor for name in ends for tensor in nodes[name].outputs])
    expect(ends, "no node computes anything from a Placeholder")
    graph.aliases |= {producer(name): tensor for name, tensor in graph.aliases.items() if name.endswith(":0")}
    return graph


def _is_flag(nodes: Nodes, name: str) -> bool:
    """A boolean input that is not an array of them: the switch between training and inference."""
    attributes = nodes[name].attributes
    return attributes.get("dtype") == np.dtype(bool) and not attributes.get("shape")


def _declare_input(
    translator: Translator,
    name: str,
    node: Node,
    readers: Mapping[str, list[Node]],
    constant: Callable[[str], Array | None],
) -> TensorRef:
    """Old graphs and text graphs leave the shape out, or empty. How the input is used then tells its rank."""
    shape, dtype = node.attributes.get("shape") or None, node.attributes.get("dtype", np.dtype(np.float32))
    expect(isinstance(shape, list | None) and isinstance(dtype, np.dtype), "its shape or dtype is of the wrong kind")
    use = first_use(node.outputs[0], readers, constant)
    dtype = input_type(node.outputs[0], dtype, readers, lambda reader: takes_floats(reader, constant))
    if shape is None and use:
        shape = [-1] * use[1]
    moved = shape is not None and len(shape) in (4, 5) and (use[0] if use else translator.channels_last)
    return translator.add_input(name, shape, dtype, moved)
