"""OpenVINO's layers over sequences: attention, and the recurrent ones with their single cells."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnn.errors import expect
from dnn.graph import Node
from dnn.importers.openvino_ir.rules import define, listed, rule
from dnn.importers.recurrent import RECURRENT, add_recurrent
from dnn.importers.tensorflow.arithmetic import batch_product
from dnn.importers.translation import Emitter, TensorRef
from dnn.importers.translation.emitter import BOOLEAN, FLOAT

_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh"}
# Where OpenVINO keeps each of ONNX's gates. Its LSTM has forget, input, cell, output.
_GATES = {"RNN": [0], "GRU": [0, 1, 2], "LSTM": [1, 3, 0, 2]}


@rule("ScaledDotProductAttention")
def attention(
    e: Emitter,
    query: TensorRef,
    key: TensorRef,
    value: TensorRef,
    mask: TensorRef | None = None,
    scale: TensorRef | None = None,
    *,
    causal: bool = False,
) -> TensorRef:
    """Any axes before the last two are the batch's. `causal` takes the place of the mask."""
    width = e.pick(e.shape(query), [-1])
    scale = scale or e.node("Reciprocal", e.node("Sqrt", e.cast(width, FLOAT)))
    scores = e.elementwise("Mul", batch_product(e, query, key, adj_y=True), scale)
    if causal:
        hidden = e.node("Expand", -np.inf, e.pick(e.shape(scores), [-2, -1]))
        scores = e.node("Add", scores, e.node("Trilu", hidden, 1))
    elif mask and mask.dtype == BOOLEAN:
        scores = e.elementwise("Where", mask, scores, TensorRef.of(-np.inf))
    elif mask and (mask.array is None or mask.array.any()):  # A file with a scale and no mask has a 0 here.
        scores = e.elementwise("Add", scores, mask)
    return e.node("MatMul", e.node("Softmax", scores, axis=-1), value)


def _run(
    e: Emitter,
    op: str,
    x: TensorRef,
    states: Sequence[TensorRef],
    lengths: TensorRef | None,
    weights: Sequence[TensorRef],
    *,
    hidden_size: int,
    activations: Sequence[str] | str,
    direction: str = "forward",
    activations_alpha: Any = (),
    activations_beta: Any = (),
    clip: float = 0,
    linear_before_reset: bool = False,
) -> list[TensorRef]:
    """ONNX's layer of the same name. None of OpenVINO's three activations has an alpha or a beta."""
    names = listed(activations)
    expect(set(names) <= _ACTIVATIONS.keys(), f"the activations {names} are not supported")
    expect(len(states) == RECURRENT[op].states, f"it needs {RECURRENT[op].states} states, not {len(states)}")
    of_input, of_state, bias = weights
    gates = len(_GATES[op])

    def reordered(x: TensorRef, parts: int, order: Sequence[int]) -> TensorRef:
        rest = e.pick(e.shape(x), range(2, x.known_rank()))
        split = e.reshape(x, e.join([0, parts, hidden_size], rest))
        return e.blob(e.reshape(e.node("Gather", split, order, axis=1), e.join([0, -1], rest)))

    # ONNX has a bias for the input and another for the state. OpenVINO has their sum, except for the last gate of a
    # GRU that resets after the product. What it lacks is taken from a part of zeros, added at the end.
    stored = gates + linear_before_reset
    bias = e.node("Pad", bias, [0, 0, 0, hidden_size])
    bias = reordered(bias, stored + 1, [*_GATES[op], *[stored] * (gates - 1), gates])
    inputs = [x, reordered(of_input, gates, _GATES[op]), reordered(of_state, gates, _GATES[op]), bias, lengths, *states]
    settings = {
        "layout": 1,
        "direction": direction,
        "activations": [_ACTIVATIONS[name] for name in names] * (2 if direction == "bidirectional" else 1),
        "clip": float(clip) or None,
        "linear_before_reset": linear_before_reset,
    }
    results = [e.builder.fresh_name(f"{e.layer_name}/{op}") for _ in range(1 + len(states))]
    add_recurrent(e.builder, Node(op, [e.name(value) if value else "" for value in inputs], results, settings))
    sequence, *last = map(TensorRef, results)
    return [e.node("Transpose", sequence, perm=[0, 2, 1, 3]), *last]


def _sequence(op: str) -> Callable[..., list[TensorRef]]:
    def apply(e: Emitter, x: TensorRef, *inputs: TensorRef, **settings: Any) -> list[TensorRef]:
        """The inputs are the states, the lengths unless all are whole, and the weights."""
        *states, lengths = inputs[:-3]
        return _run(e, op, x, states, lengths, inputs[-3:], **settings)

    return apply


def _cell(op: str) -> Callable[..., list[TensorRef]]:
    def apply(e: Emitter, *inputs: TensorRef, **settings: Any) -> list[TensorRef]:
        """A sequence of one step, in one direction."""
        x, *states = (e.node("Unsqueeze", value, [1]) for value in inputs[:-3])
        weights = [e.node("Unsqueeze", value, [0]).shaped(value.rank_plus(1)) for value in inputs[-3:]]
        return [e.node("Squeeze", state, [1]) for state in _run(e, op, x, states, None, weights, **settings)[1:]]

    return apply


define(**{f"{op}Sequence": _sequence(op) for op in _GATES}, **{f"{op}Cell": _cell(op) for op in _GATES})
