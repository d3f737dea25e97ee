"""Tracing: from a graph and its inputs' shapes to a straight list of steps, each with every shape known.

Nodes that depend only on constants and shapes are evaluated here and leave no step. Where a layer needs the contents
of an input (Reshape's shape, say), the trace records them as a guard. Where it needs contents that a step has yet to
compute, or follows host code whose output size depends on data, the trace ends early, and the rest is traced once
that much has run:

    tracer, values, trace = Tracer(graph, wanted), dict(inputs), None
    while trace is None or not trace.complete:
        trace = tracer.trace(values, after=trace)    # or an earlier one from here, if it `matches(values)`
        values |= run(trace)                         # reads trace.inputs and trace.constants, gives trace.outputs
    results = [trace.constants[name] if name in trace.constants else values[name] for name in wanted]
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

import halidepy as hl
from dnn.errors import error, located
from dnn.graph import Array, Graph, Layer, Node
from dnn.layers import Kind, Operator, Tensor, TensorType, check_supported, constant, operator_of, wrap
from dnn.layers.registry import Body
from dnn.layers.tensor import ValueNeeded, halide_type, recording

MAX_FOLDED_GROWTH = 2**24

# Runs the body of an If, Loop or Scan on its inputs, in order, and gives its outputs.
BodyRunner = Callable[[Graph, Sequence[Array]], list[Array]]


@dataclass
class Definition:
    """A step's algorithm, unscheduled.

    `outputs` has a Tensor for each of the node's outputs. `stages` has every Tensor that must not be inlined
    (reductions, mostly), producers first; an output may be among them. `tensors` has them all, inlined or not.
    """

    outputs: list[Tensor]
    stages: list[Tensor]
    tensors: list[Tensor]


@dataclass
class Step:
    """A node at known shapes.

    `inputs` has None where an optional input is left out. `outputs` is None for host code whose output size depends
    on data. `values` has the contents of the inputs, by position, that the definition asks for. `geometry` is the
    first output's: a `Window` for convolution and pooling, a `Pointwise` for an elementwise layer.
    """

    layer: Layer
    node: Node
    operator: Operator
    inputs: list[TensorType | None]
    outputs: list[TensorType] | None = None
    values: dict[int, Array] = field(default_factory=dict)
    flops: int = 0
    geometry: object = None

    @property
    def kind(self) -> Kind:
        return self.operator.kind

    def define(self, sources: Sequence[hl.Func | hl.ImageParam | hl.Buffer | None]) -> Definition:
        """Build the Funcs, over one source for each input, indexed by its plain coordinates, innermost first.

        The source may be None for an input that is left out, empty or in `values`. Sources are read only inside
        their shapes, provided that the outputs are computed only inside theirs.
        """
        inputs: list[Tensor | None] = []
        for position, (source, given) in enumerate(zip(sources, self.inputs, strict=True)):
            if position in self.values:
                inputs.append(constant(self.values[position]))
            elif given is None:
                inputs.append(None)
            elif source is None:
                inputs.append(Tensor(given.shape, given.dtype))
            else:
                inputs.append(wrap(source, given.shape, given.dtype))
        with recording() as created:
            outputs = self.operator.call(self.operator.function, self.node, inputs)
        return Definition(outputs, [tensor for tensor in created if tensor.stored and tensor.size], created)

    def run_host(self, arrays: Sequence[Array | None], run_body: BodyRunner) -> list[Array]:
        """Run host code. The bodies of control flow go to `run_body`."""
        attributes = {
            name: Body(value, partial(run_body, value)) if isinstance(value, Graph) else value
            for name, value in self.node.attributes.items()
        }
        # Infinities and NaNs pass without a warning, as they do through compiled code.
        with located(layer=self.layer.name), np.errstate(all="ignore"):
            results = self.operator.call(self.operator.function, replace(self.node, attributes=attributes), arrays)
        return [np.asarray(result, order="C") for result in results]

    def interpret(self, arrays: Sequence[Array | None]) -> list[Array]:
        """Run the step through Halide's reference interpreter. It must not be host code."""
        sources = [
            None if array is None or not array.size else hl.Buffer(np.asarray(array, order="C")) for array in arrays
        ]
        results = []
        for tensor in self.define(sources).outputs:
            result = np.empty(tensor.shape, tensor.dtype)
            if result.size:
                with checked(self.layer.name):
                    hl.interpret(tensor.func, hl.Buffer(result))
            results.append(result)
        return results


@dataclass
class Trace:
    """Steps that can run without another look at the data.

    `types` covers every tensor resolved so far, and `constants` those whose contents are fixed, the graph's own
    included. `inputs` are the other tensors that must exist before the first step; `outputs` are those that the steps
    compute and that are wanted, or read later. The trace holds only while `guards` have these contents.
    """

    steps: list[Step] = field(default_factory=list)
    types: dict[str, TensorType] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    inputs: dict[str, TensorType] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    guards: dict[str, Array] = field(default_factory=dict)
    resume: int | None = None  # The position of the first node that is left for a later trace.

    @property
    def complete(self) -> bool:
        return self.resume is None

    def matches(self, values: Mapping[str, Array]) -> bool:
        return all(TensorType.of(values[name]) == type_ for name, type_ in self.inputs.items()) and all(
            np.array_equal(values[name], guard) for name, guard in self.guards.items()
        )


class Tracer:
    """Traces the part of a graph that the wanted tensors need. Make a new one when the graph changes."""

    def __init__(self, graph: Graph, wanted: Sequence[str]) -> None:
        self.graph = graph
        self.wanted = list(wanted)
        self.nodes = _needed_nodes(graph, wanted)
        check_supported(replace(graph, layers=[replace(layer, nodes=[node]) for layer, node in self.nodes]))
        # What follows from the constants alone is the same at every shape, and can be as large as the weights.
        self._fixed = dict(graph.constants)

    def trace(self, values: Mapping[str, Array | TensorType], after: Trace | None = None) -> Trace:
        """Trace from the start, or from where `after` ended, given the tensors that exist by then.

        A TensorType in place of an array serves to find shapes; the trace ends if its contents are needed.
        """
        trace = Trace(constants={**self._fixed, **(after.constants if after else {})})
        trace.types = {name: TensorType.of(array) for name, array in trace.constants.items()}
        trace.types = {**(after.types if after else {}), **trace.types}
        for position in range((after.resume or 0) if after else 0, len(self.nodes)):
            layer, node = self.nodes[position]
            with located(self.graph.source, layer.name):
                if not self._trace_node(trace, layer, node, values):
                    trace.resume = position
                    break
            if trace.steps and trace.steps[-1].outputs is None:
                trace.resume = position + 1
                break
        later = self.nodes[len(self.nodes) if trace.resume is None else trace.resume :]
        kept = {*self.wanted, *(name for _, node in later for name in node.inputs)} - {""}
        trace.outputs = [name for step in trace.steps for name in step.node.outputs if name in kept]
        return trace

    def _trace_node(self, trace: Trace, layer: Layer, node: Node, values: Mapping[str, Array | TensorType]) -> bool:
        """Add the node to the trace, as a step or as constants. False if it needs contents that are not known."""
        if all(name in self._fixed for name in node.outputs if name):
            return True
        for name in node.inputs:
            if name in values and name not in trace.constants:
                trace.inputs[name] = trace.types[name] = TensorType.of(values[name])
                halide_type(values[name].dtype)
            elif name and name not in trace.types:
                raise error(f"the input '{name}' has not been set")
        fixed = all(name in self._fixed for name in node.inputs if name)
        if node.op == "CastLike":
            node = Node("Cast", node.inputs[:1], node.outputs, {"to": trace.types[node.inputs[1]].dtype})
        step = Step(layer, node, operator_of(node), [trace.types[name] if name else None for name in node.inputs])
        outputs = _resolve(step, trace, values)
        if outputs is None:
            return False

        results = None
        if outputs and all(tensor.known is not None for tensor in outputs):
            results = [tensor.value for tensor in outputs]
        elif all(name in trace.constants for name in node.inputs if name) and _is_worth_folding(step):
            arrays = [trace.constants.get(name) for name in node.inputs]
            if step.kind is Kind.RESHAPE and len(outputs) == 1:
                results = [trace.constants[node.inputs[0]].reshape(outputs[0].shape)]
            else:
                results = step.interpret(arrays)
        if results is None:
            trace.steps.append(step)
            trace.types.update((name, type_) for name, type_ in zip(node.outputs, step.outputs or ()) if name)
            return True
        folded = {name: result for name, result in zip(node.outputs, results) if name}
        trace.constants.update(folded)
        trace.types.update((name, TensorType.of(result)) for name, result in folded.items())
        if fixed:
            self._fixed.update(folded)
        return True


def _is_worth_folding(step: Step) -> bool:
    """Asking for shapes must not fill memory, so a result far larger than its inputs is computed when the net runs."""
    if step.kind is Kind.HOST:
        return False
    read, written = (sum(each.size for each in side or () if each) for side in (step.inputs, step.outputs))
    return written <= read + MAX_FOLDED_GROWTH


def _resolve(step: Step, trace: Trace, values: Mapping[str, Array | TensorType]) -> list[Tensor] | None:
    """Fill in the step's outputs by calling its definition, again for each input whose contents it asks for."""
    rule = step.operator.shapes if step.kind is Kind.HOST else step.operator.function
    if rule is None:
        return []
    inputs = [
        given and Tensor(given.shape, given.dtype, name=name) for name, given in zip(step.node.inputs, step.inputs)
    ]
    while True:
        try:
            with recording() as created, np.errstate(all="ignore"):
                outputs: list[Tensor] = step.operator.call(rule, step.node, inputs)
            break
        except ValueNeeded as need:
            name = need.tensor.name
            contents = trace.constants.get(name, values.get(name))
            if contents is None or isinstance(contents, TensorType):
                return None
            if name not in trace.constants:
                contents = trace.guards[name] = contents.copy()
            need.tensor.known = step.values[inputs.index(need.tensor)] = contents
    step.outputs = [TensorType.of(tensor) for tensor in outputs]
    step.flops = sum(tensor.flops for tensor in created)
    step.geometry = outputs[0].geometry if outputs else None
    return outputs


def _needed_nodes(graph: Graph, wanted: Sequence[str]) -> list[tuple[Layer, Node]]:
    needed, nodes = set(wanted), []
    for layer in reversed(graph.sorted_layers()):
        for node in reversed(layer.nodes):
            if needed.intersection(node.outputs):
                needed.update(filter(None, node.inputs))
                nodes.append((layer, node))
    return nodes[::-1]


@contextmanager
def checked(layer: str | None = None) -> Iterator[None]:
    """Turn a pipeline's failure at run time, such as an index outside a Gather's table, into a `dnn.error`."""
    try:
        yield
    except hl.HalideError as problem:
        raise error(str(problem), layer=layer) from problem
