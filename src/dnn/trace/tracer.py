"""Tracing: from a graph and its inputs to a straight list of steps, each with a formula for every shape.

The tracer visits the nodes in order, and calls each one's definition to learn the shapes of its outputs. A node that
depends only on constants and shapes is folded (folding.py). Every other becomes a `Step`. For x of shape (n, 3, h, w):

    a = Conv(x, weights)               a step, whose output has the shape (n, 8, h - 2, w - 2)
    s = Concat(Shape(a)[:1], [-1])     folded, to [n, -1]
    y = Reshape(a, s)                  a step, whose output has the shape (n, 8 * (h - 2) * (w - 2))

With `any_size`, n, h and w are symbols (see `dnn.sizes`). The convolution checks that its window fits, which leaves the
guards h >= 3 and w >= 3, and the trace serves every input that passes its guards.

A shape may depend on data, as NonZero's does. The trace then ends early, and the rest is traced once that much has run:

    tracer, values, trace = Tracer(graph, wanted), dict(inputs), None
    while trace is None or not trace.complete:
        trace = tracer.trace(values, after=trace)
        values |= run(trace)                         # reads trace.inputs and trace.constants, gives trace.outputs
    results = [trace.constants[name] if name in trace.constants else values[name] for name in wanted]
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dnn import limits
from dnn.errors import error, expect, located
from dnn.graph import Array, Graph, Layer, Node
from dnn.layers import Kind, Tensor, TensorType, check_supported, operator_of
from dnn.layers.tensor import ContentsNeeded, halide_type, recording
from dnn.sizes import Guess, Scope, current, is_open
from dnn.trace import shape_arithmetic
from dnn.trace.constants import Constants
from dnn.trace.folding import fold
from dnn.trace.scans import Scan, counted_body
from dnn.trace.step import Step
from dnn.trace.symbols import Symbols

EARLY_SHARE, EARLY_RESTARTS = 1 / 8, 12
"""A guard may show that a Size is a number, as the first convolution does of a picture's channels. If that happens in
this share of the nodes, tracing starts again without finishing the rest. It does that at most so many times."""

Tensors = Mapping[str, Array | TensorType]
"""The tensors that exist when a trace starts, by name."""


@dataclass
class Trace:
    """Steps that can run without another look at the data. Work on them inside `with trace.scope:`.

    `types` covers every tensor resolved so far. `constants` are those whose contents are fixed, the graph's own
    included, and `formulas` those whose elements are Sizes. `inputs` are the other tensors that must exist before the
    first step; `outputs` are those that it gives and that are wanted, or read later.
    """

    scope: Scope
    symbols: Symbols
    constants: Constants
    formulas: dict[str, Array] = field(default_factory=dict)
    types: dict[str, TensorType] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    inputs: dict[str, TensorType] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    resume: int | None = None  # The position of the first node that is left for a later trace.

    @property
    def complete(self) -> bool:
        return self.resume is None

    def contents(self, name: str) -> Array | None:
        return self.constants.get(name) if name in self.constants else self.formulas.get(name)

    def knows(self, name: str) -> bool:
        return name in self.constants or name in self.formulas


class Tracer:
    """Traces the part of a graph that the wanted tensors need. Make a new one when the graph changes."""

    def __init__(self, graph: Graph, wanted: Sequence[str], any_size: bool = False, enters_scans: bool = False) -> None:
        """With `enters_scans` a Scan's body is traced too, if it has no host code and its states keep their shapes."""
        self.graph, self.wanted, self.any_size, self.enters_scans = graph, list(wanted), any_size, enters_scans
        self.nodes = _needed_nodes(graph, wanted)
        check_supported(replace(graph, layers=[replace(layer, nodes=[node]) for layer, node in self.nodes]))
        # What follows from the constants alone is the same at every shape, and can be as large as the weights.
        self._fixed = Constants(graph.constants)
        self._declared = {given.name: given.shape for given in graph.inputs}
        self._guesses: dict[Hashable, Guess] = {}
        self._bodies: dict[int, Graph] = {}
        self._counted: dict[int, Graph] = {}
        self._body_tracers: dict[int, Tracer] = {}

    def trace(self, values: Tensors, after: Trace | None = None, symbols: Sequence[Any] = ()) -> Trace:
        """Trace from the start, or from where `after` ended, given the tensors and the symbols that exist by then.

        A TensorType in place of an array serves to find shapes; the trace ends if its contents are needed.
        """
        scope, new_symbols = after.scope.continued(symbols) if after else Scope(), Symbols(dict(self._guesses))
        with scope:
            # A late layer may show that two Sizes are equal, or that one is a number. The layers before it gain from
            # that too, so they are traced again until there is nothing more to learn.
            for count in itertools.count():
                early = len(self.nodes) * EARLY_SHARE if count < EARLY_RESTARTS else 0
                if trace := self._attempt(values, after, scope, new_symbols, early):
                    break
        assert trace
        self._guesses = new_symbols.guesses
        return trace

    def _started(self, scope: Scope, symbols: Symbols) -> Trace:
        """A trace with no steps yet, which knows the graph's constants."""
        types = {name: TensorType(each.shape, each.dtype) for name, each in self._fixed.weights.items()}
        return Trace(scope, symbols, Constants(self._fixed), types=types)

    def _attempt(
        self, values: Tensors, after: Trace | None, scope: Scope, symbols: Symbols, early: float
    ) -> Trace | None:
        """One pass over the nodes. None if it learnt that two Sizes are equal, so that another must follow."""
        trace, learnt = self._started(scope, symbols), len(scope.replacements)
        if after:
            trace.constants = Constants(self._fixed, after.constants)
            trace.types |= {name: TensorType.of(each) for name, each in after.types.items()}
            self._record(trace, after.formulas)
        for position in range((after.resume or 0) if after else 0, len(self.nodes)):
            layer, node = self.nodes[position]
            with located(self.graph.source, layer.name):
                if not self._trace_node(trace, layer, node, values):
                    trace.resume = position
                    break
            if len(scope.replacements) > learnt and position < early:
                return None
            if trace.steps and trace.steps[-1].outputs is None:
                trace.resume = position + 1
                break
        later = self.nodes[len(self.nodes) if trace.resume is None else trace.resume :]
        kept = {*self.wanted, *(name for _, node in later for name in node.inputs)} - {""}
        trace.outputs = [name for step in trace.steps for name in step.node.outputs if name in kept]
        trace.outputs += [name for name in trace.formulas if name in self.wanted and name not in values]
        return trace if len(scope.replacements) == learnt else None

    def _trace_node(self, trace: Trace, layer: Layer, node: Node, values: Tensors) -> bool:
        """Add the node to the trace, as a step or as known contents. False if it needs contents that are not known."""
        if all(name in self._fixed for name in node.outputs if name):
            return True
        for name in node.inputs:
            if name in values and not trace.knows(name):
                if name not in trace.types:
                    trace.types[name] = self._type_of(trace, name, values[name])
                trace.inputs[name] = trace.types[name]
            elif name and name not in trace.types:
                raise error(f"the input '{name}' has not been set")
        is_constant = all(name in self._fixed for name in node.inputs if name)
        if node.op == "CastLike":
            node = Node("Cast", node.inputs[:1], node.outputs, {"to": trace.types[node.inputs[1]].dtype})
        step = Step(layer, node, operator_of(node), [trace.types[name] if name else None for name in node.inputs])
        if self.any_size and node.attributes.get("captured"):
            step.node = self._with_captured(node, step)
        outputs = self._resolve(step, trace, values)
        if outputs is None:
            return False

        if self.enters_scans and node.op == "Scan":
            self._enter_scan(step, trace)
        elif self.enters_scans and node.op == "Loop":
            step = self._as_scan(step, trace, values) or step
        results = fold(step, outputs, trace.constants, trace.formulas, self.any_size)
        trace.types.update((name, type_) for name, type_ in zip(node.outputs, step.outputs or ()) if name)
        if results is None:
            trace.steps.append(step)
            return True
        self._record(trace, {name: result for name, result in zip(node.outputs, results) if name})
        if is_constant:
            self._fixed.weights.update((name, trace.constants.weights[name]) for name in node.outputs if name)
        return True

    def _type_of(self, trace: Trace, name: str, given: Array | TensorType) -> TensorType:
        expect(not halide_type(given.dtype).is_bfloat(), "tensors of type bfloat16 are not supported")
        if self.any_size:
            return trace.symbols.of_shape(trace.scope, name, given, self._declared.get(name))
        return TensorType.of(given)

    @staticmethod
    def _record(trace: Trace, contents: Mapping[str, Array]) -> None:
        """Note the contents of tensors: as constants, or as formulas if some of their elements are Sizes."""
        for name, array in contents.items():
            array = shape_arithmetic.narrowed(array, trace.types[name].dtype)
            (trace.formulas if array.dtype == object else trace.constants)[name] = array

    def _resolve(self, step: Step, trace: Trace, values: Tensors) -> list[Tensor] | None:
        """Fill in the step's outputs by calling its definition, again for each input whose contents it asks for."""
        rule = step.operator.shapes if step.kind is Kind.HOST else step.operator.function
        if rule is None or (step.operator.needs_numbers and self.any_size):
            return []
        inputs = [
            given and Tensor(given.shape, given.dtype, name=name) for name, given in zip(step.node.inputs, step.inputs)
        ]
        while True:
            try:
                with recording() as created, np.errstate(all="ignore"):
                    outputs: list[Tensor] = step.operator.call(rule, step.node, inputs)
                break
            except ContentsNeeded as need:
                if (contents := self._contents(trace, need.tensor, values)) is None:
                    return None
                need.tensor.known = step.contents[inputs.index(need.tensor)] = contents
        step.outputs = [TensorType.of(tensor) for tensor in outputs]
        step.flops = sum(tensor.flops for tensor in created)
        step.geometry = outputs[0].geometry if outputs else None
        return outputs

    def _contents(self, trace: Trace, tensor: Tensor, values: Tensors) -> Array | None:
        """The contents that a definition asked for, or None if a step has yet to compute them."""
        contents, given = trace.contents(tensor.name), values.get(tensor.name)
        if contents is not None or not isinstance(given, np.ndarray):
            return contents
        if not self.any_size:
            return given.copy()
        for size in tensor.shape:
            trace.scope.pin(size)
        self._record(trace, {tensor.name: trace.symbols.of_contents(trace.scope, tensor.name, given)})
        return trace.contents(tensor.name)

    def _as_scan(self, loop: Step, trace: Trace, values: Tensors) -> Step | None:
        """A Loop whose iterations can be counted beforehand, as a Scan over 0, 1, 2... with its body traced."""
        trips, condition, *carried = [*loop.node.inputs, "", ""][: max(len(loop.node.inputs), 2)]
        going = trace.constants.get(condition) if condition else np.array(True)
        body = counted_body(loop.node)
        if not (body and trips and all(carried) and going is not None and going.size == 1 and going.item()):
            return None
        count = self._contents(trace, Tensor(trace.types[trips].shape, trace.types[trips].dtype, name=trips), values)
        if count is None or count.size != 1 or not 0 < count.item() <= limits.MAX_ITERATIONS:
            return None
        zero, one, iterations = (f"{loop.node.outputs}\0{role}" for role in ("zero", "one", "turns"))
        for name, number in (zero, 0), (one, 1):
            trace.constants[name] = np.array(number, trace.types[trips].dtype)
            trace.types[name] = TensorType((), trace.types[trips].dtype)
        self._trace_node(trace, loop.layer, Node("Range", [zero, trips, one], [iterations]), values)
        captured = loop.node.attributes.get("captured", 0)
        carried.insert(len(carried) - captured, iterations)
        attributes = {
            "body": self._counted.setdefault(id(loop.node.attributes["body"]), body),
            "num_scan_inputs": 1,
            "captured": captured,
        }
        node = Node("Scan", carried, loop.node.outputs, attributes)
        step = Step(loop.layer, node, operator_of(node), [trace.types.get(name) for name in carried])
        self._enter_scan(step, trace)
        return step if step.geometry else None

    def _enter_scan(self, step: Step, outer: Trace) -> None:
        """Give the step its body's trace and its outputs' types, unless it must be left to the host."""
        if (scan := Scan.of(step.node)) is None:
            return
        body, types = step.node.attributes["body"], [outer.types[name] for name in step.node.inputs]
        length, *lengths = (types[each.position].shape[each.axis_in(types[each.position])] for each in scan.inputs)
        expect(all(each == length for each in lengths), "the scanned inputs differ in length")
        for each in scan.inputs:
            types[each.position] = each.row_of(types[each.position])

        tracer = self._body_tracers.get(id(body)) or Tracer(body, body.outputs, any_size=True)
        self._body_tracers[id(body)], given = tracer, {each.name: type_ for each, type_ in zip(body.inputs, types)}
        trace = tracer._started(outer.scope, outer.symbols)
        trace.types |= given
        for each, name in [*zip(body.inputs, step.node.inputs)][scan.carried + len(scan.inputs) :]:
            if outer.knows(name) and not trace.knows(each.name):
                self._record(trace, {each.name: outer.contents(name)})  # type: ignore[dict-item]
        for layer, node in tracer.nodes:
            if not tracer._trace_node(trace, layer, node, given) or (trace.steps and trace.steps[-1].kind is Kind.HOST):
                return
        results = [trace.types[name] for name in body.outputs]
        if results[: scan.carried] == types[: scan.carried]:
            trace.outputs = list(body.outputs)
            step.outputs = [
                *results[: scan.carried],
                *(each.stacked(results[each.position], length) for each in scan.outputs),
            ]
            step.geometry, step.flops = trace, length * sum(each.flops for each in trace.steps)

    def _with_captured(self, node: Node, step: Step) -> Node:
        """The node, with each body told what is known of the outer tensors that it reads: its weights, above all."""
        captured = list(zip(node.inputs, step.inputs))[::-1][: node.attributes["captured"]]

        def told(body: Graph) -> Graph:
            if id(body) not in self._bodies:
                inputs, constants = {given.name: given for given in body.inputs}, dict[str, Any](body.constants)
                for given, (name, type_) in zip(body.inputs[::-1], captured):
                    if name in self._fixed:
                        constants[given.name] = self._fixed.weights[name]
                    elif type_:
                        shape = [None if is_open(size) else current(size) for size in type_.shape]
                        inputs[given.name] = replace(given, shape=tuple(shape))
                self._bodies[id(body)] = replace(body, inputs=list(inputs.values()), constants=constants)
            return self._bodies[id(body)]

        attributes = {name: told(each) if isinstance(each, Graph) else each for name, each in node.attributes.items()}
        return replace(node, attributes=attributes)


def _needed_nodes(graph: Graph, wanted: Sequence[str]) -> list[tuple[Layer, Node]]:
    needed, nodes = set(wanted), []
    for layer in reversed(graph.sorted_layers()):
        for node in reversed(layer.nodes):
            if needed.intersection(node.outputs):
                needed.update(filter(None, node.inputs))
                nodes.append((layer, node))
    return nodes[::-1]
