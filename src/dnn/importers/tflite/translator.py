"""One of a TFLite file's subgraphs as a Graph: the network that users feed, or the body of a branch or a loop."""

from collections.abc import Mapping
from dataclasses import replace

from dnn import limits
from dnn.graph import Array, Graph, Input, Node
from dnn.importers.tensorflow.inputs import first_use, takes_floats
from dnn.importers.tflite.flatbuffer import Grid, Tensor
from dnn.importers.tflite.operators import RULES, on_grid
from dnn.importers.tflite.subgraphs import ModelFile, Subgraph
from dnn.importers.translation import EitherLayout, FileLayer, TensorRef, Translator
from dnn.importers.translation.emitter import FLOAT
from dnn.importers.translation.pixels import input_type, readers_of_tensors
from dnn.layers import OPERATORS, Kind

# These give back some of their input's elements, which need no rounding if the grid stays the same.
_COPYING = ("RESHAPE", "MAX_POOL_2D", "Pad", "Squeeze", "Transpose", "Slice", "StridedSlice", "Split")


class SubgraphTranslator(Translator):
    def __init__(self, file: ModelFile, subgraph: Subgraph, depth: int = 0) -> None:
        super().__init__("TFLite", RULES, channels_last=True)
        file.layers_translated += len(subgraph.file_layers)
        limits.check_node_count(file.layers_translated)
        limits.check_nesting(depth)
        self.file, self.subgraph, self.depth, self.tensors = file, subgraph, depth, subgraph.tensors
        self._either_layout: dict[str, Input] = {}
        self.values.update((name, TensorRef.of(t.array)) for name, t in self.tensors.items() if t.array is not None)

    def body(self, subgraph: Subgraph, operands: Mapping[str, TensorRef], known: Mapping[str, TensorRef]) -> Graph:
        """A subgraph that this one calls. It takes inputs like the `operands`, and the constants `known` are built in.

        What goes in and comes out is in the file's layout, and holds real values where it is quantised.
        """
        inner = SubgraphTranslator(self.file, subgraph, self.depth + 1)
        inner.values.update(known)
        for name, value in operands.items():
            inner.values[name] = TensorRef(inner.builder.input(name, dtype=value.dtype), value.rank, value.dtype)
        results = [f"{name}/result {place}" for place, name in enumerate(subgraph.outputs)]
        ends = [FileLayer(result, Node("RESULT", [name], [result])) for name, result in zip(subgraph.outputs, results)]
        return inner.translate(subgraph.file_layers + ends, results)

    def network(self) -> Graph:
        file_layers = list(self.subgraph.file_layers)
        readers = readers_of_tensors(file_layer.node for file_layer in file_layers)
        for name in self.subgraph.inputs:
            self.values[name] = self._declare_input(self.tensors[name], readers)

        # An output's codes come from a layer of their own, since later operators may still read its real values.
        outputs = []
        for name in dict.fromkeys(self.subgraph.outputs):
            if grid := self.tensors[name].grid:
                file_layers = [
                    replace(file_layer, name=f"{name}/real") if file_layer.name == name else file_layer
                    for file_layer in file_layers
                ]
                file_layers.append(FileLayer(name, Node("CODES", [name], [f"{name}/codes"], {"grid": grid})))
            outputs.append(f"{name}/codes" if grid else name)
        written = {name: place for place, file_layer in enumerate(file_layers) for name in file_layer.node.outputs}
        # Programs unpack results in the order of OpenCV's getUnconnectedOutLayers, which is that of the layers.
        graph = self.translate(file_layers, sorted(outputs, key=lambda name: written.get(name, -1)))
        if not _ignores_layout(graph):
            graph.inputs = [self._either_layout.get(given.name, given) for given in graph.inputs]
        return graph

    def _constant(self, name: str) -> Array | None:
        return self.tensors[name].array if name in self.tensors else None

    def _declare_input(self, tensor: Tensor, readers: dict[str, list[Node]]) -> TensorRef:
        """Where the file gives no rank, how the input is used may tell it."""
        name, use = tensor.name, first_use(tensor.name, readers, self._constant)
        shape = tensor.shape if tensor.has_rank else use and (-1,) * use[1]
        is_volume = use == (True, 5) and any(
            file_layer.node.op.startswith("CONV_3D") for file_layer in self.subgraph.file_layers
        )
        moved = shape is not None and len(shape) == 4 + is_volume and (use is None or use[0])
        dtype = input_type(name, tensor.dtype, readers, lambda node: takes_floats(node, self._constant))
        codes = self.add_input(name, shape, FLOAT if tensor.grid else dtype, moved)
        # A picture with as many rows as channels has the file's shape too when it is NCHW, at another size.
        if moved and shape and (use is None or shape[1] not in (-1, shape[-1])):
            self._either_layout[name] = EitherLayout(**vars(self.builder.graph.inputs[-1]))
        if tensor.grid is None:
            return codes
        with self.builder.layer(f"{name}/dequantize", "Dequantize"):
            return self.elementwise("Mul", self.elementwise("Sub", codes, tensor.grid.zero), tensor.grid.scale)

    def postprocessed(self, name: str, value: TensorRef, file_layer: FileLayer) -> TensorRef:
        if name not in self.tensors:
            return value
        shape, grid = self.tensors[name].shape, self.tensors[name].grid
        if self.tensors[name].has_rank and (value.rank is None or value.rank == len(shape) == 1):
            value = value.shaped(len(shape), value.length or (shape[0] if shape and shape[0] >= 0 else None))
        source = (
            self.tensors.get(file_layer.node.inputs[-1 if file_layer.node.op == "Split" else 0])
            if file_layer.node.inputs
            else None
        )
        return (
            value if file_layer.node.op in _COPYING and source and source.grid == grid else on_grid(self, value, grid)
        )


def _ignores_layout(graph: Graph) -> bool:
    """Such a network takes any shape as it comes, and gives the same back."""
    ops = {node.op for _, node in graph.nodes()} - {"QuantizeLinear", "DequantizeLinear"}
    are_elementwise = all(op in OPERATORS and OPERATORS[op].kind is Kind.ELEMENTWISE for op in ops)
    return are_elementwise and all(array.size == 1 for array in graph.constants.values())


@RULES.rule("Identity", "RESULT")
def _result(e: Translator, x: TensorRef) -> TensorRef:
    return e.plain(x)


@RULES.rule("Quantize", "CODES")
def _codes(e: Translator, x: TensorRef, *, grid: Grid) -> TensorRef:
    return e.cast(e.elementwise("Add", e.node("Round", e.elementwise("Div", x, grid.scale)), grid.zero), grid.dtype)
