"""A drawn graph, with its inputs, its options, and the reference backend's value for every tensor."""

from dataclasses import dataclass, replace

import numpy as np
from onnx import helper, parser

from dnn.backends.reference import run_graph
from dnn.backends.runner import Options
from dnn.graph import Graph, Input, Layer, Node
from tests.dnn.onnx_models import make_model

OPSET = 26
_SPELT_OUT = {
    "Log1p": "{y}_one = Constant<value_float = 1.0>() {y}_sum = Add({x}, {y}_one) {y} = Log({y}_sum)",
    "Expm1": "{y}_one = Constant<value_float = 1.0>() {y}_power = Exp({x}) {y} = Sub({y}_power, {y}_one)",
    "Erfc": "{y}_one = Constant<value_float = 1.0>() {y}_erf = Erf({x}) {y} = Sub({y}_one, {y}_erf)",
    "Swish": "{y}_alpha = Constant<value_float = {alpha}>() {y}_scaled = Mul({x}, {y}_alpha) "
    "{y}_gate = Sigmoid({y}_scaled) {y} = Mul({x}, {y}_gate)",
}


def evaluate(node, values):
    """One node's outputs, by the reference backend."""
    names = list(dict.fromkeys(filter(None, node.inputs)))
    inputs = [Input(name, dtype=values[name].dtype) for name in names]
    graph = Graph(inputs=inputs, layers=[_layer(node)], outputs=node.outputs)
    return dict(zip(node.outputs, run_graph(graph, [values[name] for name in names])))


def _layer(node):
    return Layer(node.outputs[0], node.op, [node], outputs=node.outputs)


@dataclass(frozen=True, repr=False)
class Case:
    """Each node is a layer, named after its first output. What is neither computed nor constant is an input."""

    number: int
    nodes: tuple[Node, ...]
    values: dict[str, np.ndarray]
    constant_names: frozenset[str]
    also_wanted: frozenset[str]
    """The outputs that a node reads too. Every tensor that none reads is an output."""
    options: Options
    is_portable: bool
    """False if ONNX leaves the result open, so that ONNX Runtime need not agree."""

    @property
    def _read(self):
        return dict.fromkeys(name for node in self.nodes for name in node.inputs if name)

    @property
    def _computed(self):
        return [name for node in self.nodes for name in node.outputs]

    @property
    def inputs(self):
        others = {*self._computed, *self.constant_names}
        return {name: self.values[name] for name in self._read if name not in others}

    @property
    def constants(self):
        return {name: self.values[name] for name in self._read if name in self.constant_names}

    @property
    def outputs(self):
        return [name for name in self._computed if name in self.also_wanted or name not in self._read]

    def without(self, position):
        """Less one node, whose outputs become inputs."""
        return replace(self, nodes=self.nodes[:position] + self.nodes[position + 1 :])

    def graph(self):
        """Tiles are fitted more closely to shapes that are declared, as a third of the graphs' are."""
        inputs = [Input(name, None if self.number % 3 else x.shape, x.dtype) for name, x in self.inputs.items()]
        return Graph(None, inputs, self.constants, list(map(_layer, self.nodes)), self.outputs)

    def onnx_model(self):
        nodes = [proto for node in self.nodes for proto in _onnx_nodes(node)]
        return make_model(nodes, self.inputs, self.outputs, self.constants, OPSET)

    def __repr__(self):
        def operand(name):
            return f"{name}{list(self.values[name].shape)}" if name else "None"

        options = self.options
        lines = [f"graph {self.number}: {options.machine}, fusion={options.fusion}, winograd={options.winograd}"]
        for node in self.nodes:
            arguments = [*map(operand, node.inputs), *(f"{name}={value}" for name, value in node.attributes.items())]
            choice = options.scheduler.kernels.get(node.outputs[0])
            lines.append(f"  {', '.join(node.outputs)} = {node.op}({', '.join(arguments)})  {choice or ''}".rstrip())
        return "\n".join([*lines, f"  return {', '.join(map(operand, self.outputs))}"])


def _onnx_nodes(node):
    """ONNX has type codes for our dtypes. What it or ONNX Runtime lacks is spelt out."""
    if node.op in _SPELT_OUT:
        body = _SPELT_OUT[node.op].format(x=node.inputs[0], y=node.outputs[0], **node.attributes)
        return parser.parse_graph(f"part () => () {{ {body} }}").node
    attributes = {
        name: helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value
        for name, value in node.attributes.items()
    }
    return [helper.make_node(node.op, node.inputs, node.outputs, **attributes)]
