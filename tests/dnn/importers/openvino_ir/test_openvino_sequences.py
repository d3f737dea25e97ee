"""Attention and the recurrent layers in IR files, beside OpenVINO."""

import importlib

import numpy as np
import pytest

import dnn
from tests.dnn import opencv4
from tests.dnn.importers import openvino_peer
from tests.dnn.importers.generated import noise


def saved(build, shape, folder):
    openvino, operators = openvino_peer.openvino(), importlib.import_module("openvino.opset13")
    given, path = operators.parameter(shape, np.float32), folder / "model.xml"
    openvino.save_model(openvino.Model(build(operators, given).outputs(), [given]), path, compress_to_fp16=False)
    return path


def assert_like_openvino(build, x, folder, shape=None):
    path = saved(build, shape or x.shape, folder)
    for ours, theirs in zip(openvino_peer.interpreted(dnn.readNet(path), x), openvino_peer.run(path, x), strict=True):
        opencv4.assert_close(ours, theirs)


@pytest.mark.parametrize("batch", [(2,), pytest.param((2, 3), marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True},
        {"attention_mask": noise(4, 5)},
        {"attention_mask": np.arange(20).reshape(4, 5) % 3 > 0},
        {"attention_mask": np.float32(0), "scale": np.float32(0.7)},
    ],
    ids=["plain", "causal", "added mask", "boolean mask", "scale"],
)
def test_attention(batch, options, tmp_path):
    def build(ops, x):
        key, value = ops.constant(noise(*batch, 5, 6)), ops.constant(noise(*batch, 5, 3))
        given = {name: each if name == "causal" else ops.constant(each) for name, each in options.items()}
        return ops.scaled_dot_product_attention(x, key, value, **given)

    assert_like_openvino(build, noise(*batch, 4, 6), tmp_path, [*batch, -1, 6])


def recurrent(ops, kind, x, directions, *after_states, **options):
    """A cell has no axis for the directions."""
    gates, is_linear = {"rnn": 1, "gru": 3, "lstm": 4}[kind.split("_")[0]], options.get("linear_before_reset", 0)
    state = noise(2, *directions, 4)
    states = [state, state[::-1].copy()][: 1 + (gates == 4)]
    weights = [noise(*directions, *shape) / 2 for shape in [(4 * gates, 3), (4 * gates, 4), (4 * (gates + is_linear),)]]
    if kind == "rnn_cell":
        options = {"activations": ["tanh"], "activations_alpha": [], "activations_beta": []}
    return getattr(ops, kind)(x, *map(ops.constant, [*states, *after_states, *weights]), 4, **options)


@pytest.mark.parametrize(
    ("kind", "direction", "lengths", "options"),
    [
        ("lstm", "bidirectional", [5, 5], {}),
        ("lstm", "reverse", [5, 2], {}),
        ("lstm", "forward", [5, 5], {"clip": 0.5, "activations": ["sigmoid", "relu", "tanh"]}),
        ("gru", "bidirectional", [3, 5], {"linear_before_reset": True}),
        ("gru", "forward", [5, 5], {}),
        ("rnn", "reverse", [5, 5], {}),
    ],
)
def test_sequences(kind, direction, lengths, options, tmp_path):
    def build(ops, x):
        directions = [2 if direction == "bidirectional" else 1]
        return recurrent(ops, f"{kind}_sequence", x, directions, np.int32(lengths), direction=direction, **options)

    assert_like_openvino(build, noise(2, 5, 3), tmp_path)


@pytest.mark.parametrize("axis", [1, 2], ids=["whole", "cut short"])
def test_lengths_that_are_read_from_the_shape(axis, tmp_path):
    """OpenVINO runs to the end whichever axis they are read from, so it is given them as constants."""

    def lstm(ops, x, lengths):
        states, weights = [ops.constant(noise(2, 1, 4))] * 2, [noise(1, 16, 3), noise(1, 16, 4), noise(1, 16)]
        return ops.lstm_sequence(x, *states, lengths, *map(ops.constant, weights), 4, "reverse")

    def build(ops, x):
        return lstm(ops, x, ops.broadcast(ops.gather(ops.shape_of(x), [axis], 0), [2]))

    x = noise(2, 5, 3)
    ours = openvino_peer.interpreted(dnn.readNet(saved(build, [2, -1, 3], tmp_path)), x)
    constant = saved(lambda ops, given: lstm(ops, given, np.int32([x.shape[axis]] * 2)), x.shape, tmp_path)
    opencv4.assert_close(ours[0], openvino_peer.run(constant, x)[0])


@pytest.mark.parametrize("kind", ["lstm_cell", "gru_cell", "rnn_cell"])
def test_cells(kind, tmp_path):
    assert_like_openvino(lambda ops, x: recurrent(ops, kind, x, []), noise(2, 3), tmp_path)
