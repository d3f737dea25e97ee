"""ONNX models, from opset 1 to the newest. Layers take the names and types that OpenCV gives them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from dnn import limits
from dnn.errors import error, expect, located
from dnn.graph import Array, Graph, GraphBuilder, Input, Node
from dnn.importers.files import Source, name_of, opened
from dnn.importers.onnx.file import OnnxFile
from dnn.importers.onnx.functions import all_graphs, expand_functions, opsets_of, schema_of, subgraphs
from dnn.importers.onnx.fused import add_spelt_out
from dnn.importers.onnx.opsets import add_upgraded
from dnn.importers.onnx.sequences import Sequences
from dnn.importers.onnx.tensors import TensorReader, dtype_of

OLDEST_OPSET = 1

# Where OpenCV's type for a layer is not the operator's name.
_OPENCV_TYPES = {
    "AbsVal": "Abs",
    "Arg": "ArgMax ArgMin",
    "BatchNorm": "BatchNormalization",
    "Convolution": "Conv",
    "Deconvolution": "ConvTranspose",
    "ELU": "Elu",
    "NaryEltwise": "Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum "
    "Where Xor",
    "Padding": "Pad",
    "Permute": "Transpose",
    "Pooling": "AveragePool GlobalAveragePool GlobalMaxPool MaxPool",
    "PReLU": "PRelu",
    "Reduce": "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare",
    "ReLU": "LeakyRelu Relu",
    "ReLU6": "Clip",
    "Reshape": "Squeeze Unsqueeze",
    "Resize": "Upsample",
    "Slice": "Split",
    "Softmax": "LogSoftmax",
    "TanH": "Tanh",
}
_LAYER_TYPES = {op: type_ for type_, ops in _OPENCV_TYPES.items() for op in ops.split()}
# Which inputs are a layer's blobs, in OpenCV's order, where it is not simply those that are float constants.
_BLOB_ORDER = {"BatchNormalization": (3, 4, 1, 2)}
_TYPE_ATTRIBUTES = {"dtype", "output_datatype", "output_dtype", "precision", "stash_type", "to"}


def read(model: Source, config: None = None) -> Graph:
    """With the outputs in the order of OpenCV's getUnconnectedOutLayers, by which programs unpack results."""
    graph = read_onnx(model)
    graph.outputs.sort()
    return graph


def read_onnx(source: Source) -> Graph:
    """Import a model from a path or from memory. Operators that we lack stay in the graph, for `check_supported`."""
    with opened(source) as (stream, size):
        file = OnnxFile(stream, size)
        model = file.parse()
        # protobuf gives bytes for a string that it cannot decode.
        expect(bytes not in map(type, _names(model)), "the file is damaged: a name is not UTF-8")
        opsets = opsets_of(model)
        expect(model.HasField("graph") and opsets, "the file is truncated, or is not an ONNX model")
        newest = onnx.defs.onnx_opset_version()
        version = opsets.get("", newest)
        expect(OLDEST_OPSET <= version <= newest, f"opset {version} is not between {OLDEST_OPSET} and {newest}")
        expect(model.graph.output, "the model has no outputs")
        expand_functions(model)
        path = Path(source) if isinstance(source, str | os.PathLike) else None
        return _Importer(name_of(source), TensorReader(file, path), opsets_of(model)).model_graph(model.graph)


class _Importer:
    def __init__(self, source: str, tensors: TensorReader, opsets: Mapping[str, int]) -> None:
        self.source = source
        self.tensors = tensors
        self.opsets = opsets

    def model_graph(self, proto: onnx.GraphProto) -> Graph:
        for value in (*proto.input, *proto.output):
            expect(not _is_sequence(value), f"'{value.name}' is a sequence; a net takes and gives only tensors")
        builder = self._build(proto, {}, 0)
        for name in dict.fromkeys(output.name for output in proto.output):
            with builder.layer(name, "Identity") as layer:
                layer.outputs = [name]
        return builder.finish([output.name for output in proto.output])

    def _build(self, proto: onnx.GraphProto, outer_constants: Mapping[str, Array], depth: int) -> GraphBuilder:
        limits.check_nesting(depth)
        limits.check_node_count(len(proto.node))
        used = set(_names_read(proto))
        builder = GraphBuilder(self.source, [*used, *(name for node in proto.node for name in node.output[:])])
        for name in _captured(proto) if outer_constants else ():
            if name in outer_constants:
                builder.constant(outer_constants[name], name=name)
        for tensor in proto.initializer:
            builder.constant(self.tensors.array(tensor), name=tensor.name)
        for sparse in proto.sparse_initializer:
            builder.constant(self.tensors.dense_array(sparse), name=sparse.values.name)
        for value in proto.input:
            if value.name not in builder.graph.constants:
                declared = _declared(value)
                builder.input(declared.name, declared.shape, declared.dtype)

        layer_names = GraphBuilder(reserved=[output.name for output in proto.output])
        sequences, pending = Sequences(builder), proto.node[::-1]
        while pending:
            node = pending.pop()
            if (iterations := sequences.unrolled(node)) is not None:
                used.update(_names_read(onnx.GraphProto(node=iterations)))
                pending += iterations[::-1]
                limits.check_node_count(len(builder.graph.constants))  # Each iteration adds some, and loops may nest.
                continue
            expect(node.output, f"the {node.op_type} node '{node.name}' has no outputs")
            name = f"onnx_node!{node.name}" if node.name else f"onnx_node_output_0!{node.output[0]}"
            with located(layer=name):
                self._add_node(sequences, layer_names.fresh_name(name), node, used, depth)
        for output in proto.output:
            if output.name in sequences.names:
                expect(depth, f"'{output.name}' is a sequence; a net takes and gives only tensors")
                name = layer_names.fresh_name(f"onnx_sequence!{output.name}")
                with builder.layer(name, "SequenceConstruct") as layer:
                    sequences.build(output.name)
                    layer.outputs = [output.name]
        return builder

    def _add_node(self, sequences: Sequences, name: str, proto: onnx.NodeProto, used: set[str], depth: int) -> None:
        builder = sequences.builder
        constants = builder.graph.constants
        schema = schema_of(proto, self.opsets)
        standard = schema is not None and not schema.domain
        op = proto.op_type if standard else f"{proto.domain or 'ai.onnx'}.{proto.op_type}"
        node = Node(op, proto.input[:], proto.output[:], self._attributes(proto, schema))
        if op == "Constant":
            builder.constant(_constant_value(node.attributes), name=node.outputs[0])
            return
        self._add_bodies(node, constants, depth)
        with builder.layer(name, _LAYER_TYPES.get(op, proto.op_type), node.attributes) as layer:
            weights = [node.inputs[n] for n in _BLOB_ORDER.get(op, range(len(node.inputs))) if n < len(node.inputs)]
            layer.blobs = [name for name in weights if name in constants and constants[name].dtype.kind == "f"]
            layer.outputs = [name for name in node.outputs if name and (name in used or op != "Dropout")]
            if not (sequences.dissolve(layer, node) or add_spelt_out(builder, layer, node, used)):
                add_upgraded(builder, node, self.opsets.get("", 0), used)

    def _attributes(self, proto: onnx.NodeProto, schema: onnx.defs.OpSchema | None) -> dict[str, Any]:
        attributes = {}
        for attribute in proto.attribute[:]:
            if schema is not None:
                declared: Any = schema.attributes.get(attribute.name)
                if declared is None:
                    raise error(f"{proto.op_type} has no attribute '{attribute.name}'")
                if attribute.type != int(declared.type):
                    raise error(f"the attribute '{attribute.name}' must be {declared.type.name}")
            expect(attribute.type and not attribute.ref_attr_name, f"the attribute '{attribute.name}' has no value")
            value = self._plain(onnx.helper.get_attribute_value(attribute))
            if schema is not None and attribute.name in _TYPE_ATTRIBUTES and isinstance(value, int):
                value = dtype_of(value) if value or declared.required else None
            attributes[attribute.name] = value
        return attributes

    def _plain(self, value: object) -> object:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, list):
            return [self._plain(item) for item in value]
        if isinstance(value, onnx.TensorProto):
            return self.tensors.array(value)
        if isinstance(value, onnx.SparseTensorProto):
            return self.tensors.dense_array(value)
        return value

    def _add_bodies(self, node: Node, constants: Mapping[str, Array], depth: int) -> None:
        """Import graph attributes. The outer tensors that they read become last inputs, of theirs and of the node."""
        protos = {name: value for name, value in node.attributes.items() if isinstance(value, onnx.GraphProto)}
        read = dict.fromkeys(name for proto in protos.values() for name in _captured(proto))
        captured = [name for name in read if name not in constants]
        for attribute, proto in protos.items():
            builder, own = self._build(proto, constants, depth + 1), set(_captured(proto))
            for name in captured:
                builder.input(name if name in own else builder.fresh_name("unused"))
            builder.graph.output_types = [_declared(output) for output in proto.output]
            node.attributes[attribute] = builder.finish([output.name for output in proto.output])
        if protos:
            node.inputs += captured
            node.attributes["captured"] = len(captured)


def _contents(value: onnx.ValueInfoProto) -> onnx.TypeProto:
    """An optional that has a value is just that value."""
    return value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type


def _is_sequence(value: onnx.ValueInfoProto) -> bool:
    return _contents(value).HasField("sequence_type")


def _declared(value: onnx.ValueInfoProto) -> Input:
    if _is_sequence(value):
        return Input(value.name, (None,), np.dtype(np.uint8))  # See layers/sequences.py.
    type_ = _contents(value)
    kind = type_.WhichOneof("value")
    expect(kind in (None, "tensor_type"), f"'{value.name}' has {kind}; only tensors are supported")
    tensor = type_.tensor_type
    shape = [size.dim_value if size.dim_value > 0 else size.dim_param or None for size in tensor.shape.dim]
    return Input(value.name, tuple(shape) if tensor.HasField("shape") else None, dtype_of(tensor.elem_type or 1))


def _constant_value(attributes: Mapping[str, Any]) -> Array:
    expect(len(attributes) == 1, "a Constant must have exactly one value")
    ((name, value),) = attributes.items()
    expect("string" not in name, "tensors of strings are not supported")
    return np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)


def _names(model: onnx.ModelProto) -> Iterator[str]:
    yield from opsets_of(model)
    for root in (model.graph, *(onnx.GraphProto(node=function.node) for function in model.functions)):
        for graph in all_graphs(root):
            yield from (value.name for values in (graph.input, graph.output, graph.initializer) for value in values)
            for node in graph.node:
                yield from (node.name, node.op_type, node.domain, *node.input[:], *node.output[:])
                yield from (attribute.name for attribute in node.attribute[:])


def _names_read(proto: onnx.GraphProto) -> Iterator[str]:
    for node in proto.node:
        yield from node.input[:]
        for body in subgraphs(node):
            yield from _captured(body)
    yield from (output.name for output in proto.output)


def _captured(proto: onnx.GraphProto) -> list[str]:
    """The tensors that a graph reads from the graphs around it."""
    own = {"", *(value.name for value in proto.input), *(tensor.name for tensor in proto.initializer)}
    own.update(name for node in proto.node for name in node.output[:])
    own.update(sparse.values.name for sparse in proto.sparse_initializer)
    return [name for name in dict.fromkeys(_names_read(proto)) if name not in own]
