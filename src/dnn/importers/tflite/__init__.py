"""TFLite's FlatBuffer models.

Quantised networks are computed in float32. Weights are dequantised as they are read, and each quantised result is
rounded to its grid, so a layer matches its integer kernel but for an occasional step. Inputs and outputs keep the
file's integer codes.
"""

import struct
from dataclasses import replace
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from dnn.errors import error, expect, located
from dnn.graph import Array, Graph, GraphBuilder, Node
from dnn.importers.files import Source, name_of, read_bytes
from dnn.importers.tensorflow.inputs import first_use, takes_floats
from dnn.importers.tensorflow.quantization import round_to_grid
from dnn.importers.tflite.builtins import CUSTOM, builtin
from dnn.importers.tflite.flatbuffer import Grid, Table, Tensor, read_tensor
from dnn.importers.tflite.operators import RULES
from dnn.importers.translation import Step, Translator, Value
from dnn.importers.translation.emitter import FLOAT
from dnn.importers.translation.pixels import input_type, readers_of_tensors

_ACTIVATIONS = {1: "Relu", 2: "RELU_N1_TO_1", 3: "Relu6", 4: "Tanh"}
_POST_PROCESS = "TFLite_Detection_PostProcess"
# MediaPipe's operators store a C struct of ints as their options, and this many of them matter.
_STRUCT_FIELDS = ("padding", "stride_w", "stride_h", "filter_w", "filter_h", "activation")
_MEDIAPIPE = {"Convolution2DTransposeBias": 3, "MaxPoolingWithArgmax2D": 6, "MaxUnpooling2D": 6}
# These give back some of their input's elements, which need no rounding if the grid stays the same.
_COPYING = ("RESHAPE", "MAX_POOL_2D", "Pad", "Squeeze", "Transpose", "Slice", "StridedSlice", "Split")


def read(model: Source, config: None = None) -> Graph:
    with located(name_of(model)):
        data = read_bytes(model)
        expect(data[4:8] == b"TFL3", "this is not a TFLite model")
        try:
            tensors, steps, inputs, outputs = _parse(Table(data, 0))
        except (struct.error, ArithmeticError, LookupError, TypeError, ValueError) as problem:
            # The FlatBuffers package has no verifier: a bad offset shows only when it is followed.
            raise error(f"the file is truncated or damaged: {problem}") from problem
        graph = _Translator(tensors, outputs).run(steps, inputs)
    graph.source = name_of(model)
    return graph


def _parse(model: Table) -> tuple[dict[str, Tensor], list[Step], list[str], list[str]]:
    """The first subgraph's tensors, steps, inputs and outputs. The others are bodies of control flow."""
    codes, subgraph, buffers = model.tables(1), model.tables(2)[0], model.tables(4)
    listed = [read_tensor(tensor, buffers) for tensor in subgraph.tables(0)]
    names = GraphBuilder()
    for number, tensor in enumerate(listed):
        tensor.name = names.fresh_name(tensor.name or str(number))

    steps = []
    for operator in subgraph.tables(3):
        inputs = [listed[number] if number >= 0 else None for number in operator.vector(1)]
        outputs = [listed[number] for number in operator.vector(2)]
        op, attributes = _operation(codes[operator.scalar(0)], operator)
        activation = attributes.pop("activation", 0)
        attributes |= _implied_attributes(op, [tensor for tensor in inputs if tensor], outputs[0])
        written = [tensor.name for tensor in (outputs[:1] if op == _POST_PROCESS else outputs)]
        node, name = Node(op, [tensor.name if tensor else "" for tensor in inputs], written, attributes), written[0]
        steps.append(Step(name, node, outputs[0].dtype))
        if activation:  # OpenCV makes it a layer of its own, with this name.
            node.outputs = [names.fresh_name(f"{name}/linear"), *written[1:]]
            function = _ACTIVATIONS.get(activation, f"activation number {activation}")
            steps.append(Step(f"{name}/activ", Node(function, node.outputs[:1], [name])))
        if op == _POST_PROCESS:
            outputs[0].shape = (1, 1, attributes["max_detections"], 7)
            for tensor in outputs[1:]:
                tensor.name = name
    graph_inputs, graph_outputs = ([listed[number].name for number in subgraph.vector(field)] for field in (1, 2))
    return {tensor.name: tensor for tensor in reversed(listed)}, steps, graph_inputs, list(dict.fromkeys(graph_outputs))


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
    return {"DstT": output.dtype} if op == "Cast" else {}


class _Translator(Translator):
    def __init__(self, tensors: dict[str, Tensor], outputs: list[str]) -> None:
        super().__init__("TFLite", RULES, channels_last=True)
        self.tensors = tensors
        self.outputs = outputs

    def run(self, steps: list[Step], inputs: list[str]) -> Graph:
        self.values.update((name, Value.of(t.array)) for name, t in self.tensors.items() if t.array is not None)
        readers = readers_of_tensors(step.node for step in steps)
        for name in inputs:
            self.values[name] = self._declare_input(self.tensors[name], readers)

        # An output's codes come from a step of their own, since later operators may still read its real values.
        outputs = []
        for name in self.outputs:
            if grid := self.tensors[name].grid:
                steps = [replace(step, name=f"{name}/real") if step.name == name else step for step in steps]
                steps.append(Step(name, Node("CODES", [name], [f"{name}/codes"], {"grid": grid})))
            outputs.append(f"{name}/codes" if grid else name)
        written = {name: place for place, step in enumerate(steps) for name in step.node.outputs}
        # Programs unpack results in the order of OpenCV's getUnconnectedOutLayers, which is that of the layers.
        return self.translate(steps, sorted(outputs, key=lambda name: written.get(name, -1)))

    def _constant(self, name: str) -> Array | None:
        return self.tensors[name].array if name in self.tensors else None

    def _declare_input(self, tensor: Tensor, readers: dict[str, list[Node]]) -> Value:
        """Where the file gives no rank, how the input is used may tell it."""
        name, use = tensor.name, first_use(tensor.name, readers, self._constant)
        shape = tensor.shape if tensor.has_rank else use and (-1,) * use[1]
        moved = shape is not None and len(shape) == 4 and (use is None or use[0])
        if tensor.grid is None:
            dtype = input_type(name, tensor.dtype, readers, lambda node: takes_floats(node, self._constant))
            return self.add_input(name, shape, dtype, moved)
        codes = self.add_input(name, shape, FLOAT, moved)
        with self.builder.layer(f"{name}/dequantize", "Dequantize"):
            return self.elementwise("Mul", self.elementwise("Sub", codes, tensor.grid.zero), tensor.grid.step)

    def finished(self, name: str, value: Value, step: Step) -> Value:
        if name not in self.tensors:
            return value
        shape, grid = self.tensors[name].shape, self.tensors[name].grid
        if self.tensors[name].has_rank and (value.rank is None or value.rank == len(shape) == 1):
            value = value.shaped(len(shape), value.length or (shape[0] if shape and shape[0] >= 0 else None))
        source = self.tensors.get(step.node.inputs[-1 if step.node.op == "Split" else 0]) if step.node.inputs else None
        if grid is None or (step.node.op in _COPYING and source and source.grid == grid):
            return value
        codes = np.iinfo(grid.dtype)
        return round_to_grid(self, value, grid.step, codes.min - grid.zero, codes.max - grid.zero)


@RULES.rule("Quantize", "CODES")
def _codes(e: Translator, x: Value, *, grid: Grid) -> Value:
    return e.cast(e.elementwise("Add", e.node("Round", e.elementwise("Div", x, grid.step)), grid.zero), grid.dtype)
