"""A TFLite file's subgraphs as lists of layers. The first is the network, and may call others as branches and loops."""

import struct
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from dnn import limits
from dnn.errors import expect
from dnn.graph import Array, GraphBuilder, Node
from dnn.importers.tflite.builtins import CUSTOM, builtin
from dnn.importers.tflite.flatbuffer import Table, Tensor, read_tensor
from dnn.importers.tflite.fourier import in_real_parts
from dnn.importers.tflite.operators import ACTIVATIONS, RULES
from dnn.importers.translation import FileLayer

_POST_PROCESS = "TFLite_Detection_PostProcess"
# MediaPipe's operators store a C struct of ints as their options, and this many of them matter.
_STRUCT_FIELDS = ("padding", "stride_w", "stride_h", "filter_w", "filter_h", "activation")
_MEDIAPIPE = {"Convolution2DTransposeBias": 3, "MaxPoolingWithArgmax2D": 6, "MaxUnpooling2D": 6}
# Which inputs are a recurrent operator's states.
_STATES = {
    "UNIDIRECTIONAL_SEQUENCE_RNN": slice(4, 5),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": slice(18, 20),
    "BIDIRECTIONAL_SEQUENCE_LSTM": slice(35, 39),
}


@dataclass
class Subgraph:
    tensors: dict[str, Tensor]
    file_layers: list[FileLayer]
    inputs: list[str]
    outputs: list[str]

    def giving(self, outputs: list[str]) -> "Subgraph":
        """The part that computes these tensors. A file lists its layers in the order in which they run."""
        needed, file_layers = set(outputs), []
        for file_layer in reversed(self.file_layers):
            if not needed.isdisjoint(file_layer.node.outputs):
                needed.update(file_layer.node.inputs)
                file_layers.append(file_layer)
        return Subgraph(self.tensors, file_layers[::-1], self.inputs, outputs)


@dataclass
class ModelFile:
    """`layers_translated` counts a subgraph once for each call, since a few nested calls can stand for very many."""

    subgraphs: dict[int, Subgraph]
    layers_translated: int = 0


def parse(model: Table) -> ModelFile:
    """The first subgraph and those that it reaches. Any others are further entry points, which we do not offer."""
    codes, tables, buffers = model.tables(1), model.tables(2), model.tables(4)
    subgraphs: dict[int, Subgraph] = {}
    waiting, count = [0], 0
    for number in waiting:
        if number not in subgraphs:
            expect(0 <= number < len(tables), f"the file is truncated or damaged: it has no subgraph {number}")
            subgraphs[number] = _subgraph(tables[number], codes, buffers)
            nodes = [file_layer.node for file_layer in subgraphs[number].file_layers]
            limits.check_node_count(count := count + len(nodes))
            waiting += [each for node in nodes if node.op in ("IF", "WHILE") for each in node.attributes.values()]
    return ModelFile(subgraphs)


def _subgraph(subgraph: Table, codes: list[Table], buffers: list[Table]) -> Subgraph:
    listed = [read_tensor(tensor, buffers) for tensor in subgraph.tables(0)]
    names = GraphBuilder()
    for number, tensor in enumerate(listed):
        tensor.name = names.fresh_name(tensor.name or str(number))

    operators, file_layers, tensors = subgraph.tables(3), [], list(listed)
    graph_inputs = [listed[number].name for number in subgraph.vector(1)]
    variables = _Variables(
        listed, [*subgraph.vector(2), *(n for each in operators for n in each.vector(1))], graph_inputs
    )
    for operator in operators:
        inputs = [listed[number] if number >= 0 else None for number in operator.vector(1)]
        outputs = [listed[number] for number in operator.vector(2)]
        op, attributes = _operation(codes[operator.scalar(0)], operator)
        expect(outputs, f"{op} has no outputs: operators that keep a state between runs are not supported")
        if op in _STATES:
            attributes["grids"] = [state and state.grid for state in inputs[_STATES[op]]]
            inputs[_STATES[op]] = [None if variables.is_zero(state) else state for state in inputs[_STATES[op]]]
            outputs += variables.updated(operator.vector(1)[_STATES[op]], names)
            tensors += outputs
        activation = attributes.pop("activation", 0)
        attributes |= _implied_attributes(op, [tensor for tensor in inputs if tensor], outputs[0])
        written = [tensor.name for tensor in (outputs[:1] if op == _POST_PROCESS else outputs)]
        node, name = Node(op, [tensor.name if tensor else "" for tensor in inputs], written, attributes), written[0]
        file_layers.append(FileLayer(name, node, outputs[0].dtype))
        if activation:  # OpenCV makes it a layer of its own, with this name.
            node.outputs = [names.fresh_name(f"{name}/linear"), *written[1:]]
            function = ACTIVATIONS.get(activation, f"activation number {activation}")
            file_layers.append(FileLayer(f"{name}/activ", Node(function, node.outputs[:1], [name])))
        if op == _POST_PROCESS:
            outputs[0].shape = (1, 1, attributes["max_detections"], 7)
            for tensor in outputs[1:]:
                tensor.name = name
    graph_outputs = [listed[number].name for number in subgraph.vector(2)]
    named = {tensor.name: tensor for tensor in reversed(tensors)}
    return Subgraph(named, in_real_parts(file_layers, named, graph_inputs + graph_outputs), graph_inputs, graph_outputs)


class _Variables:
    """A recurrent operator updates its states in place, where a graph writes each tensor once.

    That shows only if something else reads them, as when the converter takes one for any other tensor of zeros. Then
    the operator gives its last states as further results, which take the variables' places in `listed`.
    """

    def __init__(self, listed: list[Tensor], read: list[int], inputs: list[str]) -> None:
        self.listed = listed
        self.shared = {n for n, count in Counter(read).items() if n >= 0 and count > 1 and listed[n].is_variable}
        self.zeros = {tensor.name for tensor in listed if tensor.is_variable and tensor.name not in inputs}
        for tensor in (listed[number] for number in self.shared if listed[number].name in self.zeros):
            tensor.array = np.zeros(limits.check_growth(np.abs(tensor.shape).tolist(), 0), np.float32)

    def is_zero(self, state: Tensor | None) -> bool:
        """Such a state is left out, so that it takes the batch size of the sequence."""
        return state is None or state.name in self.zeros

    def updated(self, numbers: Array, names: GraphBuilder) -> list[Tensor]:
        if self.shared.isdisjoint(numbers):
            return []
        new = [replace(old := self.listed[n], name=names.fresh_name(old.name), array=None) for n in numbers]
        for number, tensor in zip(numbers, new):
            if number in self.shared:
                self.listed[number] = tensor
        return new


def _operation(code: Table, operator: Table) -> tuple[str, dict[str, Any]]:
    # The number outgrew its first field, a byte, and old files have only that.
    number = max(code.scalar(0, "byte"), code.scalar(3))
    if number != CUSTOM:
        return builtin(number, operator.table(4))
    op, options = code.string(1), operator.vector(5, "u1").tobytes()
    if op in _MEDIAPIPE:
        attributes = dict(zip(_STRUCT_FIELDS, struct.unpack_from(f"<{_MEDIAPIPE[op]}i", options)))
        return op, {**attributes, "padding": "SAME" if attributes["padding"] == 1 else "VALID"}
    if op == _POST_PROCESS:
        # OpenCV always suppresses class by class, so the choice between TFLite's two methods has no part.
        unused = ("num_classes", "max_classes_per_detection", "detections_per_class", "use_regular_nms")
        # Names that begin with "_" are notes for the converter, such as `_output_quantized`.
        given = dict(flexbuffers.Loads(options)).items()
        return op, {key: value for key, value in given if key not in unused and not str(key).startswith("_")}
    return (f"custom {op}" if op in RULES else op), {}


def _implied_attributes(op: str, inputs: list[Tensor], output: Tensor) -> dict[str, Any]:
    """What an operator takes from its tensors' declarations and not from its options."""
    if op in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return {"channels": inputs[0].shape[3] if inputs[0].has_rank else -1}
    if op == "RESHAPE":
        return {"single": len(inputs[0].shape) > 1 and inputs[0].shape[0] == 1}
    if op == _POST_PROCESS:
        expect(inputs[1].shape[-1] > 0, f"{op} needs a fixed number of classes")
        return {"classes": inputs[1].shape[-1]}
    if op == "Convolution2DTransposeBias":
        expect(min(output.shape[1:3]) > 0, f"{op} needs a fixed height and width")
        return {"shape": output.shape}
    if op == "GATHER_ND":
        return {"rank": len(output.shape) if output.has_rank else None}
    return {"DstT": output.dtype} if op == "Cast" else {}
