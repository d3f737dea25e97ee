"""TFLite's recurrent layers, as one matrix product over the sequence and a Scan whose body is the cell.

ONNX's cells will not do. These clip their memory, which Keras's converter always asks for, and may round their
states to a grid, normalise their gates and project their results.
"""

from collections.abc import Callable, Sequence
from typing import Any

from dnn.errors import error, expect
from dnn.graph import GraphBuilder
from dnn.importers.tensorflow.arithmetic import clip
from dnn.importers.tflite.flatbuffer import Grid
from dnn.importers.tflite.operators import ACTIVATIONS, RULES, on_grid, rule
from dnn.importers.translation import Emitter, TensorRef

Inputs = Sequence[TensorRef | None]
Grids = Sequence[Grid | None]
Cell = Callable[..., list[TensorRef]]
"""From an emitter, the input's share of the gates and the states, to the next states. The first is the result."""


def _activate(e: Emitter, function: int, x: TensorRef) -> TensorRef:
    expect(not function or function in ACTIVATIONS, f"activation number {function} is not supported")
    return RULES[ACTIVATIONS[function]][1](e, x) if function else x


def _weights(*parts: TensorRef | None) -> list[TensorRef]:
    """Those that are there, as constants that a cell's own graph can hold."""
    return [TensorRef.of(part.constant("a recurrent layer's weights")) for part in parts if part]


def _scan(
    e: Emitter, cell: Cell, drive: TensorRef, states: Inputs, widths: Sequence[int], time_major: bool, backwards: bool
) -> list[TensorRef]:
    """The cell's results over the sequence, and then its last states. A state that is left out starts from zeros."""
    inner = Emitter(GraphBuilder(), channels_last=False)
    *before, row = (TensorRef(inner.builder.input(f"input{number}"), 2) for number in range(len(widths) + 1))
    with inner.builder.layer(e.layer_name, "Cell"):
        after = cell(inner, row, *before)
        body = [value.name for value in (*after, inner.node("Identity", after[0]))]
    batch, along, direction = e.pick(e.shape(drive), [int(time_major)]), [int(not time_major)], [int(backwards)]
    initial = [e.node("Expand", state or 0.0, e.join(batch, [width])) for state, width in zip(states, widths)]
    settings = {"scan_input_axes": along, "scan_input_directions": direction}
    settings |= {"scan_output_axes": along, "scan_output_directions": direction}
    inputs = [e.name(value) for value in (*initial, drive)]
    attributes = {"body": inner.builder.finish(body), "num_scan_inputs": 1, **settings}
    *last, sequence = e.builder.node_with_outputs("Scan", inputs, len(body), attributes)
    return [TensorRef(sequence, 3), *(TensorRef(name, 2) for name in last)]


def _drive(e: Emitter, x: TensorRef, weights: TensorRef) -> TensorRef:
    expect(x.rank in (3, None), f"it needs a tensor of 3 dimensions, not {x.rank}")
    return e.node("MatMul", x, e.blob(e.node("Transpose", weights, perm=[1, 0]))).shaped(3)


@rule("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(
    e: Emitter,
    x: TensorRef,
    of_input: TensorRef,
    of_state: TensorRef,
    bias: TensorRef,
    state: TensorRef | None = None,
    *,
    grids: Grids,
    time_major: bool = False,
    function: int = 0,
) -> list[TensorRef]:
    def cell(c: Emitter, drive: TensorRef, hidden: TensorRef) -> list[TensorRef]:
        total = c.node("Add", drive, c.node("Gemm", hidden, *_weights(of_state, bias), transB=1))
        return [on_grid(c, _activate(c, function, total), grids[0])]

    width = len(of_state.constant("a recurrent layer's weights"))
    return _scan(e, cell, _drive(e, x, of_input), [state], [width], time_major, backwards=False)


def _lstm(
    e: Emitter,
    x: TensorRef,
    weights: Inputs,
    states: Inputs,
    norms: Inputs,
    grids: Grids,
    backwards: bool,
    *,
    time_major: bool = False,
    function: int = 0,
    cell_clip: float = 0,
    projection_clip: float = 0,
) -> list[TensorRef]:
    """The gates are input, forget, cell and output. Without the first, a cell admits as much as it forgets."""
    of_input, of_state, biases = (_weights(*weights[start : start + 4]) for start in (0, 4, 11))
    peepholes, projection = [*weights[8:10], None, weights[10]], _weights(*weights[15:17])
    count = len(biases)
    if not (len(of_input) == len(of_state) == count == 3 + bool(weights[0])):
        raise error("each gate needs its two matrices and its bias, and only the input gate may be left out")
    feedback = e.node("Concat", *of_state, axis=0)

    def cell(c: Emitter, drive: TensorRef, hidden: TensorRef, memory: TensorRef) -> list[TensorRef]:
        sums = c.nodes("Split", count, c.node("Add", drive, c.node("Gemm", hidden, feedback, transB=1)), axis=1)

        def gate(number: int, seen: TensorRef) -> TensorRef:
            total, bias = sums[number - 4], biases[number - 4]  # From the end, since the first may be missing.
            if peepholes[number]:
                total = c.node("Add", total, c.node("Mul", seen, *_weights(peepholes[number])))
            if norms[number]:
                return c.node("LayerNormalization", total, *_weights(norms[number]), bias, epsilon=1e-8)
            return c.node("Add", total, bias)

        keep = c.node("Sigmoid", gate(1, memory))
        admit = c.node("Sigmoid", gate(0, memory)) if count == 4 else c.elementwise("Sub", 1, keep)
        news = c.node("Mul", admit, _activate(c, function, gate(2, memory)))
        memory = c.node("Add", c.node("Mul", keep, memory), news)
        memory = on_grid(c, clip(-cell_clip, cell_clip)(c, memory) if cell_clip > 0 else memory, grids[1])
        hidden = c.node("Mul", c.node("Sigmoid", gate(3, memory)), _activate(c, function, memory))
        if projection:
            hidden = c.node("Gemm", hidden, *projection, transB=1)
            hidden = clip(-projection_clip, projection_clip)(c, hidden) if projection_clip > 0 else hidden
        return [on_grid(c, hidden, grids[0]), memory]

    drive = _drive(e, x, e.node("Concat", *of_input, axis=0))
    return _scan(e, cell, drive, states, of_state[0].constant("the weights").shape[::-1], time_major, backwards)


@rule("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(e: Emitter, x: TensorRef, *others: TensorRef | None, grids: Grids, **options: Any) -> list[TensorRef]:
    given = [*others, *[None] * 23]
    return _lstm(e, x, given[:17], given[17:19], given[19:23], grids, False, **options)


@rule("LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    e: Emitter, x: TensorRef, *others: TensorRef | None, grids: Grids, merge_outputs: bool = False, **options: Any
) -> list[TensorRef]:
    """After the weights and the states of each direction may come a second input, for the backward one."""
    given, no_norms = [*others, *[None] * 39], [None] * 4
    expect(not any(given[39:]), "weights for an auxiliary input are not supported")
    ahead, *states = _lstm(e, x, given[:17], given[34:36], no_norms, grids[:2], False, **options)
    back, *back_states = _lstm(e, given[38] or x, given[17:34], given[36:38], no_norms, grids[2:], True, **options)
    sequences = [e.node("Concat", ahead, back, axis=2)] if merge_outputs else [ahead, back]
    return sequences + states + back_states
