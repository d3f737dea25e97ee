"""RNN, GRU and LSTM, as one matrix product over the whole sequence and a Scan whose body is the cell."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnn.errors import expect
from dnn.graph import Graph, GraphBuilder, Node
from dnn.importers.dynamic_quantization import dynamic_product
from dnn.layers.indexing import choose

# Each activation's parameters, which it takes in turn from activation_alpha and activation_beta.
ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), ()),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
Activation = tuple[str, dict[str, Any]]


class _Cell:
    """Builds one time step. `drive` is the input's share of the gates, and `states` the previous step's."""

    def __init__(
        self,
        kind: _Kind,
        activations: Sequence[Activation],
        attributes: dict[str, Any],
        may_end: bool,
        has_peepholes: bool,
        is_quantized: bool,
    ) -> None:
        self.kind, self.activations, self.attributes = kind, activations, attributes
        self.builder = GraphBuilder()
        self.node = self.builder.node
        self.states = [self.builder.input(f"state{n}") for n in range(kind.states)]
        self.drive = self.builder.input("drive")
        self.running = self.builder.input("running") if may_end else ""
        self.weights, self.bias = map(self.builder.input, ("weights", "bias"))
        self.peepholes = self.builder.input("peepholes") if has_peepholes else ""
        self.grid = [self.builder.input(name) for name in ("scale", "zero") if is_quantized]

    def graph(self, layer: str) -> Graph:
        """A sequence that has ended keeps its states, and gives zeros."""
        with self.builder.layer(layer, "Cell"):
            new = self.kind.step(self)
            if self.running:
                zero = self.node("CastLike", self.builder.constant(0), new[0])
                results = [self.node("Where", self.running, *pair) for pair in (*zip(new, self.states), (new[0], zero))]
            else:
                results = [*new, self.node("Identity", new[0])]
        return self.builder.finish(results)

    def split(self, x: str, parts: int, axis: int = -1) -> list[str]:
        return self.builder.node_with_outputs("Split", [x], parts, {"axis": axis})

    def feedback(self, state: str, weights: str, bias: str) -> str:
        if self.grid:
            return self.node("Add", dynamic_product(self.builder, state, (weights, *self.grid)), bias)
        return self.node("Gemm", state, weights, bias, transB=1)

    def gate(self, activation: int, *terms: str) -> str:
        x = self.node("Sum", *terms)
        if (clip := self.attributes.get("clip")) is not None:
            x = self.node("Clip", x, self.builder.constant(-clip), self.builder.constant(clip))
        return self.activate(activation, x)

    def activate(self, activation: int, x: str) -> str:
        op, parameters = self.activations[activation]
        return self.node(op, x, **parameters)

    def complement(self, x: str) -> str:
        return self.node("Sub", self.node("CastLike", self.builder.constant(1), x), x)

    def mix(self, first_gate: str, first: str, second_gate: str, second: str) -> str:
        return self.node("Add", self.node("Mul", first_gate, first), self.node("Mul", second_gate, second))


def _rnn(cell: _Cell) -> list[str]:
    return [cell.gate(0, cell.drive, cell.feedback(cell.states[0], cell.weights, cell.bias))]


def _gru(cell: _Cell) -> list[str]:
    (hidden,) = cell.states
    drives, weights, biases = cell.split(cell.drive, 3), cell.split(cell.weights, 3, 0), cell.split(cell.bias, 3)
    update, reset = (cell.gate(0, drives[n], cell.feedback(hidden, weights[n], biases[n])) for n in (0, 1))
    if cell.attributes.get("linear_before_reset"):
        recalled = cell.node("Mul", reset, cell.feedback(hidden, weights[2], biases[2]))
    else:
        recalled = cell.feedback(cell.node("Mul", reset, hidden), weights[2], biases[2])
    return [cell.mix(cell.complement(update), cell.gate(1, drives[2], recalled), update, hidden)]


def _lstm(cell: _Cell) -> list[str]:
    hidden, memory = cell.states
    sums = cell.split(cell.node("Add", cell.drive, cell.feedback(hidden, cell.weights, cell.bias)), 4)
    peepholes = cell.split(cell.peepholes, 3) if cell.peepholes else []

    def gate(n: int, seen: str) -> str:
        return cell.gate(0, sums[n], *([cell.node("Mul", peepholes[n], seen)] if peepholes else []))

    admit = gate(0, memory)
    keep = cell.complement(admit) if cell.attributes.get("input_forget") else gate(2, memory)
    memory = cell.mix(keep, memory, admit, cell.gate(1, sums[3]))
    return [cell.node("Mul", gate(1, memory), cell.activate(2, memory)), memory]


@dataclass(frozen=True)
class _Kind:
    step: Callable[[_Cell], list[str]]
    gates: int
    states: int
    activations: tuple[str, ...]


RECURRENT = {
    "RNN": _Kind(_rnn, 1, 1, ("Tanh",)),
    "GRU": _Kind(_gru, 3, 1, ("Sigmoid", "Tanh")),
    "LSTM": _Kind(_lstm, 4, 2, ("Sigmoid", "Tanh", "Tanh")),
}


def _activations(names: Sequence[str], attributes: dict[str, Any]) -> Iterator[Activation]:
    values = {name: list(attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    for op in names:
        yield op, {name: values[name].pop(0) for name in choose(ACTIVATIONS, "activation", op) if values[name]}


def add_recurrent(builder: GraphBuilder, node: Node, grids: Sequence[str] = ()) -> None:
    """`grids` are the scale and the zero point of each of the two weights, if those are quantised and transposed."""
    kind, attributes, add, constant = RECURRENT[node.op], node.attributes, builder.node, builder.constant
    x, input_weights, state_weights, biases, lengths, *initial, peepholes = [*node.inputs, *[""] * 8][:8]
    directions = choose(_DIRECTIONS, "direction", attributes.get("direction", "forward"))
    activations = list(_activations(attributes.get("activations") or kind.activations * len(directions), attributes))
    expect(len(activations) >= len(kind.activations) * len(directions), "there are too few activations")
    batch_first = attributes.get("layout", 0)
    if batch_first:
        x, *initial = (name and add("Transpose", name, perm=[1, 0, 2]) for name in (x, *initial))
    steps, batch, width = (
        add("Shape", t, start=n, end=n + 1) for t, n in ((x, 0), (x, 1), (state_weights, 1 if grids else 2))
    )
    zero = add("CastLike", constant(0), x)
    may_end = bool(lengths)
    lengths = add("Cast", lengths, to=np.dtype(np.int64)) if lengths else add("Expand", steps, batch)
    times = add("Unsqueeze", add("Range", constant(0), steps, constant(1)), constant([1, 2]))
    running = add("Less", times, add("Unsqueeze", lengths, constant([1])))

    def zeros(multiple: int, *leading: str) -> str:
        return add("Expand", zero, add("Concat", *leading, add("Mul", width, constant(multiple)), axis=0))

    def one_direction(number: int, backwards: bool) -> list[str]:
        def own(tensor: str) -> str:
            return tensor and add("Gather", tensor, constant(number))

        def ordered(sequence: str) -> str:
            return add("ReverseSequence", sequence, lengths) if backwards and may_end else sequence

        input_bias, state_bias = builder.node_with_outputs("Split", [own(biases) or zeros(2 * kind.gates)], 2)
        if grids:
            drive = dynamic_product(builder, x, list(map(own, (input_weights, *grids[:2]))))
        else:
            drive = add("MatMul", x, add("Transpose", own(input_weights)))
        drive = add("Add", drive, input_bias)
        states = [own(state) or zeros(1, batch) for state in initial[: kind.states]]
        captured = [own(state_weights), state_bias, *filter(None, [own(peepholes)]), *map(own, grids[2:])]
        functions = activations[number * len(kind.activations) :]
        body = _Cell(kind, functions, attributes, may_end, bool(peepholes), bool(grids)).graph(node.op)
        settings = {"body": body, "num_scan_inputs": 1 + may_end, "captured": len(captured)}
        if backwards and not may_end:
            settings |= {"scan_input_directions": [1], "scan_output_directions": [1]}
        inputs = [*states, ordered(drive), *[running] * may_end, *captured]
        *last, sequence = builder.node_with_outputs("Scan", inputs, kind.states + 1, settings)
        return [ordered(sequence), *last]

    results = zip(*(one_direction(number, backwards) for number, backwards in enumerate(directions)))
    for position, (name, parts) in enumerate(zip(node.outputs, results)):
        if name:
            axis = 0 if position else 1
            joined = add("Concat", *(add("Unsqueeze", part, constant([axis])) for part in parts), axis=axis)
            if batch_first:
                joined = add("Transpose", joined, perm=[1, 0, 2] if position else [2, 0, 1, 3])
            add("Identity", joined, output=name)
