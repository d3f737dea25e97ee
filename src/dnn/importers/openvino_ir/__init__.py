"""Intel's IR, versions 10 and 11: the .xml and .bin that OpenVINO writes. Tensors keep the file's layout."""

from dataclasses import replace
from typing import Any

import numpy as np

from dnn.errors import error, expect, located
from dnn.graph import Graph, Node
from dnn.importers.files import Source, name_of, read_bytes
from dnn.importers.openvino_ir import arithmetic, saturation, sequences, shapes, windows  # noqa: F401 (their rules)
from dnn.importers.openvino_ir.document import Port, Record, attribute_value, constant, element_type, parse
from dnn.importers.openvino_ir.rules import RULES
from dnn.importers.translation import FileLayer, TensorRef, Translator
from dnn.importers.translation.pixels import input_type, readers_of_tensors


def read(model: Source | None, config: Source | None) -> Graph:
    """The graph that `config`, the .xml, describes, with the weights in `model`, the .bin."""
    if config is None:
        raise error("an IR model needs its .xml file too", None if model is None else name_of(model))
    with located(name_of(config)):
        records = parse(read_bytes(config))
    # A network with no constants has an empty .bin.
    has_weights = model is not None and any(record.type == "Const" for record in records)
    weights = read_bytes(model) if model is not None and has_weights else None
    source = " and ".join(name_of(file) for file in (config, model) if file is not None)
    with located(source):
        graph = _Translator(records).run(records, weights)
    graph.source = source
    return graph


def _converts_to_floats(node: Node) -> bool:
    return node.op == "Convert" and node.attributes.get("destination_type") in ("f16", "bf16", "f32", "f64")


class _Translator(Translator):
    def __init__(self, records: list[Record]) -> None:
        super().__init__("OpenVINO", RULES, channels_last=False)
        self.ports: dict[str, Port] = {port.tensor: port for record in records for port in record.outputs}
        self.makers = {port.tensor: record for record in records for port in record.outputs}

    def run(self, records: list[Record], weights: bytes | None) -> Graph:
        outputs = [name for record in records if record.type == "Result" for name in record.inputs]
        expect(outputs, "the network has no Result")
        used = {name for record in records for name in record.inputs}
        file_layers = []
        for record in records:
            with located(layer=record.name):
                for name in record.inputs:
                    expect(name in self.ports, f"an edge comes from {name}, a layer and port that do not exist")
                expect(record.outputs or record.type == "Result", "it has no output")
                if record.type == "Const":
                    self.values[record.outputs[0].tensor] = TensorRef.of(constant(record.data, weights))
                elif record.type not in ("Parameter", "Result"):
                    file_layers.append(self._file_layer(record, used))
        readers = readers_of_tensors(file_layer.node for file_layer in file_layers)
        for record in records:
            if record.type == "Parameter":
                with located(layer=record.name):
                    self.values[record.outputs[0].tensor] = self._declare_input(record, readers)
        graph = self.translate(file_layers, list(dict.fromkeys(outputs)))
        graph.aliases = {name: tensor for key, tensor in graph.aliases.items() for name in self.ports[key].names}
        return graph

    def _file_layer(self, record: Record, used: set[str]) -> FileLayer:
        read, written = record.inputs, [port.tensor for port in record.outputs]
        if record.type == "MaxPool" and written[-1] not in used:  # Indices cost time, and are rarely read.
            written = written[:1]
        elif record.type == "BatchNormInference" and 0 < record.opset < 5:  # The data came after the scale and shift.
            read = [*read[2:3], *read[:2], *read[3:]]
        elif record.type in ("RNNSequence", "GRUSequence", "LSTMSequence") and len(read) > 5:
            # Lengths are compulsory, but watching for a sequence's end costs time in every step.
            read = [*read[:-4], "" if self._are_whole(read[-4], read[0]) else read[-4], *read[-3:]]
        return FileLayer(
            record.name, Node(record.type, read, written, self._attributes(record)), record.outputs[0].dtype
        )

    def _are_whole(self, lengths: str, x: str) -> bool:
        """Whether each of the lengths is x's own, either as a constant or as read from its shape."""

        def operands(name: str, op: str) -> list[str]:
            return self.makers[name].inputs if name in self.makers and self.makers[name].type == op else []

        def is_all(name: str, number: int) -> bool:
            return name in self.values and bool(np.all(self.values[name].array == number))

        match operands(next(iter(operands(lengths, "Broadcast")), ""), "Gather"):
            case [shape, index, _]:
                return operands(shape, "ShapeOf") == [x] and is_all(index, 1)
        return any(is_all(lengths, length) for length in self.ports[x].shape[1:2])

    def _declare_input(self, record: Record, readers: dict[str, list[Node]]) -> TensorRef:
        port, dtype = record.outputs[0], element_type(record.data.get("element_type", ""))
        name = record.name if record.name in port.names or not port.names else port.names[0]
        shape = None if record.data.get("shape") == "..." else port.shape
        return self.add_input(name, shape, input_type(port.tensor, dtype, readers, _converts_to_floats))

    def _attributes(self, record: Record) -> dict[str, Any]:
        attributes = {key.replace("-", "_"): attribute_value(text) for key, text in record.data.items()}
        attributes.pop("index_element_type", None)  # All indices are int64.
        if attributes.get("auto_broadcast") in ("numpy", "none"):
            del attributes["auto_broadcast"]
        declared = [self.ports[name].shape for name in record.inputs]
        if record.type == "Einsum":
            attributes["equation"] = record.data.get("equation")
        elif record.type in ("Interpolate", "GatherND"):
            attributes["opset"] = record.opset
        elif record.type == "Squeeze" and declared:
            attributes["sizes"] = declared[0]
        elif record.type in ("PReLU", "PRelu") and declared:
            attributes["channels"] = declared[0][1] if len(declared[0]) > 1 else 0
        elif record.type == "DetectionOutput" and record.opset >= 8:
            sizes = [shape[-1] for shape in declared if shape]
            expect(len(sizes) >= 3 and min(sizes) > 0, "the numbers of scores and priors must be static")
            attributes["num_classes"] = 4 * sizes[1] // sizes[2]
        return attributes

    def postprocessed(self, name: str, value: TensorRef, file_layer: FileLayer) -> TensorRef:
        """The file declares every shape, so rules need not work them out. No size at all may mean an unknown rank."""
        shape = self.ports[name].shape
        if value.array is not None or not shape:
            return value if value.rank is None else value.shaped(0)
        return replace(value, rank=len(shape), length=shape[0] if len(shape) == 1 and shape[0] >= 0 else None)
