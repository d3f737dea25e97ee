"""The walk over a file's nodes, which applies a rule to each and keeps the layers that the outputs need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dnn import limits
from dnn.errors import error
from dnn.graph import Graph, GraphBuilder, Input, Layer, Node
from dnn.importers.translation.emitter import INTEGER, Emitter, TensorRef, to_channels_first, working_type
from dnn.layers import Kind, Operator, check_supported

Function = TypeVar("Function", bound=Callable[..., Any])

_MAY_OVERFLOW = {"Add", "Sub", "Mul", "Pow", "Neg", "ReduceSum", "ReduceProd", "CumSum", "MatMul", "Gemm", "Einsum"}


@dataclass
class FileLayer:
    """A node in the file's vocabulary, with the name that its layer will have, and the type that it computes in."""

    name: str
    node: Node
    dtype: np.dtype[Any] | None = None


class EitherLayout(Input):
    """An input that is declared with its channels second, and that users may also give as the file has it."""


class Rules(dict[str, tuple[str, Callable[..., Any]]]):
    """For each of a format's operators, OpenCV's layer type and a function that is written as our operators are.

    It takes the Emitter, then the inputs as TensorRefs, then the attributes as keywords, so that an attribute that it
    does not name is refused. It returns a TensorRef or several.
    """

    def rule(self, layer_type: str, *ops: str) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.update(dict.fromkeys(ops, (layer_type, function)))
            return function

        return register


class Translator(Emitter):
    """Builds a Graph from FileLayers. `values` holds the file's tensors, by the file's names."""

    def __init__(self, format_name: str, rules: Rules, channels_last: bool) -> None:
        super().__init__(GraphBuilder(), channels_last)
        self.values: dict[str, TensorRef] = {}
        self._format_name = format_name
        self._rules = rules
        self._operators = {op: Operator(op, Kind.GENERAL, partial(rule, self)) for op, (_, rule) in rules.items()}
        self._layer_names = GraphBuilder(reserved=["_input"])

    def add_input(self, name: str, shape: Sequence[int] | None, dtype: DTypeLike, moved: bool = False) -> TensorRef:
        """Declare an input, in which a negative size is unknown."""
        dtype = working_type(dtype)
        sizes = None if shape is None else [None if size < 0 else size for size in shape]
        if moved and sizes:
            sizes = [sizes[axis] for axis in to_channels_first(len(sizes))]
        rank = None if sizes is None else len(sizes)
        return TensorRef(self.builder.input(name, sizes, dtype), rank, dtype, moved, length=sizes[0] if sizes else None)

    def postprocessed(self, name: str, value: TensorRef, file_layer: FileLayer) -> TensorRef:
        """A format may override this to adjust the tensor `name`. The layer that made it is still open."""
        return value

    def translate(self, file_layers: Sequence[FileLayer], outputs: Sequence[str]) -> Graph:
        """The graph that computes `outputs`. The file's own names for its tensors become aliases."""
        limits.check_node_count(len(file_layers))
        unsupported = [
            (what, file_layer.name) for file_layer in file_layers for what in self._objections(file_layer.node)
        ]
        try:
            wanted = set(outputs)
            for file_layer in self._sorted(file_layers, outputs):
                self._translate(file_layer, is_output=not wanted.isdisjoint(file_layer.node.outputs))
        except error:
            # A loop, or a guess about what an unknown operator gives, is a symptom. Report the cause.
            check_supported(Graph(), unsupported)
            raise
        computed = {name: file_layer for file_layer in file_layers for name in file_layer.node.outputs}
        for name in outputs:
            if name not in computed:
                self._translate(FileLayer(f"{name}/output", Node("Identity", [name], [name])), is_output=True)
            elif computed[name].node.outputs[0] not in wanted:
                # `forward` gives a layer's first result, which here is not the model's output.
                layer_name = self._layer_names.fresh_name(f"{computed[name].name}/output")
                with self.builder.layer(layer_name, "Identity"):
                    self.values[name] = self.node("Identity", self.values[name])

        graph = self.builder.graph
        graph.outputs = list(dict.fromkeys(self.values[name].name for name in outputs))
        _remove_unused(graph)
        made = {name for _, node in graph.nodes() for name in node.outputs}
        graph.aliases = {name: value.name for name, value in self.values.items() if value.name in made}
        return self.builder.finish(graph.outputs)

    def _objections(self, node: Node) -> list[str]:
        found = self._operators[node.op].objections(node) if node.op in self._operators else [node.op]
        return [f"{self._format_name} {objection}" for objection in found]

    def _sorted(self, file_layers: Sequence[FileLayer], outputs: Sequence[str]) -> list[FileLayer]:
        layers = [Layer(file_layer.name, file_layer.node.op, [file_layer.node]) for file_layer in file_layers]
        foreign = Graph(inputs=[Input(name) for name in self.values], layers=layers, outputs=list(outputs))
        owner_of = {id(file_layer.node): file_layer for file_layer in file_layers}
        return [owner_of[id(layer.nodes[0])] for layer in foreign.sorted_layers()]

    def _translate(self, file_layer: FileLayer, is_output: bool) -> None:
        node, self.layer_name = file_layer.node, file_layer.name
        inputs = [self.values[name] if name else None for name in node.inputs]
        objections = self._objections(node)
        layer_type = node.op if objections else self._rules[node.op][0]
        with self.builder.layer(file_layer.name, layer_type, node.attributes) as layer:
            if objections:
                results = self._placeholder_layer(objections[0], inputs, len(node.outputs))
            else:
                results = self._apply(node, inputs)
            results = [self._wrapped(value, file_layer, layer) for value in results]
            results = [self.postprocessed(name, value, file_layer) for name, value in zip(node.outputs, results)]
            made = {name for own in layer.nodes for name in own.outputs}
            for port, value in enumerate(results):
                # An Identity leaves no layer, as in OpenCV. Other nodes that change nothing do, and so must an
                # output that is a constant or an input.
                given = value.array is not None or any(value.name == each.name for each in self.builder.graph.inputs)
                if (is_output and given) or (node.op != "Identity" and value.array is None and value.name not in made):
                    results[port] = replace(value, name=self.builder.node("Identity", self.name(value)), array=None)
            layer.outputs = [value.name for value in results if value.array is None]
        if layer.nodes:
            layer.name = self._layer_names.fresh_name(file_layer.name)
        self.values.update(zip(node.outputs, results))

    def _wrapped(self, value: TensorRef, file_layer: FileLayer, layer: Layer) -> TensorRef:
        """32-bit integers are held in 64 bits, but their arithmetic must still wrap round at 32."""
        may_overflow = value.array is not None or any(node.op in _MAY_OVERFLOW for node in layer.nodes)
        if file_layer.dtype in (np.int32, np.uint32) and value.dtype == INTEGER and may_overflow:
            return self.narrowed(value, file_layer.dtype)
        return value

    def _apply(self, node: Node, inputs: list[TensorRef | None]) -> list[TensorRef]:
        operator = self._operators[node.op]
        try:
            return operator.call(operator.function, node, inputs)
        except (ArithmeticError, LookupError, TypeError, ValueError) as problem:
            # Rules take a file's attributes and constants as they come, with whatever types and lengths it gives.
            raise error(f"the inputs or attributes of this {node.op} do not fit together: {problem}") from problem

    def _placeholder_layer(self, objection: str, inputs: list[TensorRef | None], count: int) -> list[TensorRef]:
        """A layer that only a custom layer can run. As in OpenCV, its constant inputs are its blobs."""
        given = [self.blob(value) for value in inputs if value]
        tensors = [value for value in given if value.array is None]
        names = self.builder.node_with_outputs(objection, [value.name for value in tensors], count)
        like = tensors[0] if tensors else TensorRef()
        return [TensorRef(name, like.rank, like.dtype, like.moved) for name in names]


def _remove_unused(graph: Graph) -> None:
    """Drop the layers that folded into constants or into their readers, and the constants that only they used."""
    needed, layers = set(graph.outputs), []
    for layer in reversed(graph.layers):
        if any(name in needed for node in layer.nodes for name in node.outputs):
            needed.update(layer.inputs, layer.blobs)
            layers.append(layer)
    graph.layers = layers[::-1]
    graph.constants = {name: array for name, array in graph.constants.items() if name in needed}
