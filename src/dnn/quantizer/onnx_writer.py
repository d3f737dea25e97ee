"""A graph as an ONNX model. Most of its operators are ONNX's own, and one that is not is refused by name."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dnn.errors import error
from dnn.graph import Graph, Input, Node

OLDEST_OPSET = 21
"""Since this one, ONNX has only added operators, attributes and types. Older runtimes can read a lower number."""


def as_onnx(graph: Graph, outputs: Sequence[Input]) -> onnx.ModelProto:
    """`outputs` gives the type and the rank of each, which a file must declare."""
    opset = max((_first_opset_with(node, layer) for layer, node in _all_nodes(graph)), default=OLDEST_OPSET)
    nodes, constants = _contents(graph, "")
    proto = helper.make_graph(
        nodes, "net", list(map(_declared, graph.inputs)), list(map(_declared, outputs)), constants
    )
    opsets = [helper.make_opsetid("", opset)]
    version = helper.find_min_ir_version_for(opsets)
    return helper.make_model(proto, opset_imports=opsets, ir_version=version, producer_name="halidepy")


def _all_nodes(graph: Graph) -> Iterator[tuple[str, Node]]:
    for layer, node in graph.nodes():
        yield layer.name, node
        for body in node.attributes.values():
            if isinstance(body, Graph):
                yield from _all_nodes(body)


def _attributes(node: Node) -> dict[str, Any]:
    attributes = {name: value for name, value in node.attributes.items() if value is not None and name != "captured"}
    if node.op == "Split" and not any(node.inputs[1:]):
        attributes["num_outputs"] = len(node.outputs)
    return attributes


def _first_opset_with(node: Node, layer: str) -> int:
    for opset in range(OLDEST_OPSET, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(node.op, opset) and _attributes(node).keys() <= _schema(node.op, opset).attributes.keys():
            return opset
    raise error(f"ONNX has no operator for this {node.op}, so the net cannot be saved", layer=layer)


def _schema(op: str, opset: int | None = None) -> Any:
    return onnx.defs.get_schema(op, opset or onnx.defs.onnx_opset_version())


def _declared(given: Input) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(given.name, helper.np_dtype_to_tensor_dtype(given.dtype), given.shape)


def _contents(graph: Graph, prefix: str) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
    """No name in a body may be one of those around it, so each body's have a prefix."""
    nodes = []
    for number, (_, node) in enumerate((layer, node) for layer in graph.sorted_layers() for node in layer.nodes):
        inputs, outputs = ([name and prefix + name for name in names] for names in (node.inputs, node.outputs))
        own = len(inputs) - node.attributes.get("captured", 0)
        proto = helper.make_node(node.op, inputs[:own], outputs, f"{prefix}{node.op}_{number}")
        for name, value in _attributes(node).items():
            if isinstance(value, Graph):
                value = _body(value, f"{proto.name}/{name}/", inputs[own:])
            proto.attribute.append(_attribute(name, value, _schema(node.op).attributes[name].type))
        nodes.append(proto)
    read = {*graph.outputs, *(name for _, node in graph.nodes() for name in node.inputs)}
    constants = [(name, np.asarray(array)) for name, array in graph.constants.items() if name in read]
    return nodes, [numpy_helper.from_array(array, prefix + name) for name, array in constants]


def _body(graph: Graph, prefix: str, captured: Sequence[str]) -> onnx.GraphProto:
    """Our bodies take the outer tensors that they read as last inputs. ONNX's just name them."""
    (nodes, constants), own = _contents(graph, prefix), len(graph.inputs) - len(captured)
    first = [helper.make_node("Identity", [outer], [prefix + x.name]) for outer, x in zip(captured, graph.inputs[own:])]
    ends = [given.name for given in graph.inputs[:own]], graph.outputs
    inputs, outputs = ([helper.make_empty_tensor_value_info(prefix + name) for name in names] for names in ends)
    return helper.make_graph(first + nodes, prefix, inputs, outputs, constants)


def _attribute(name: str, value: Any, kind: Any) -> onnx.AttributeProto:
    if isinstance(value, np.dtype):
        value = helper.np_dtype_to_tensor_dtype(value)
    elif kind.name == "TENSOR":
        value = numpy_helper.from_array(np.asarray(value))
    elif kind.name.startswith(("INT", "FLOAT")):
        value = np.asarray(value, int if kind.name.startswith("INT") else float).tolist()
    return helper.make_attribute(name, value, attr_type=int(kind))
