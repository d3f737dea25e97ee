"""The random operators. No two engines draw the same numbers, so their distributions are what is checked."""

import math
import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper

import dnn
from tests.dnn.onnx_models import BACKENDS, assert_same, forward, load, make_model, one_node, run, run_onnxruntime

X = np.zeros((100, 200), np.float32)


def drawn(op, x, *constants, backend, **attributes):
    """The outputs, which must have ONNX Runtime's shapes and types."""
    model = one_node(op, x, *constants, seed=7 if op == "Dropout" else 7.0, **attributes)
    results, expected = run(model, {"x": x}, backend), run_onnxruntime(model, {"x": x})
    assert [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in expected]
    return results


def assert_uniform(fractions):
    """Kolmogorov and Smirnov's test, and no correlation between neighbours."""
    flat = fractions.ravel()
    assert np.abs(np.sort(flat) - np.linspace(0, 1, flat.size)).max() < 2 / math.sqrt(flat.size)
    for step in 1, fractions.shape[-1]:
        assert abs(np.corrcoef(flat[step:], flat[:-step])[0, 1]) < 4 / math.sqrt(flat.size)


@BACKENDS
@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.DOUBLE])
def test_uniform_and_normal(backend, dtype):
    (y,) = drawn("RandomUniformLike", X, backend=backend, low=-1.0, high=3.0, dtype=dtype)
    assert_uniform((y + 1) / 4)
    (y,) = drawn("RandomNormalLike", X, backend=backend, mean=2.0, scale=3.0, dtype=dtype)
    assert_uniform((1 + np.vectorize(math.erf)((y - 2) / 3 / math.sqrt(2))) / 2)


@BACKENDS
def test_bernoulli_and_multinomial(backend):
    chances = np.float32([0, 0.1, 0.6, 1])
    (y,) = drawn("Bernoulli", np.tile(chances, (5000, 1)), backend=backend)
    np.testing.assert_allclose(y.mean(0), chances, rtol=0.15)
    (y,) = drawn("Multinomial", np.float32([[0, -np.inf, 1], [502, 501, 500]]), backend=backend, sample_size=5000)
    for row, weights in zip(y, np.array([[1, 0, np.e], [np.e**2, np.e, 1]])):
        np.testing.assert_allclose(np.bincount(row) / 5000, weights / weights.sum(), rtol=0.15)


@BACKENDS
def test_dropout_in_training_mode(backend):
    y, mask = drawn("Dropout", X + 3, np.float32(0.25), True, backend=backend, outputs=("y", "mask"))
    assert_same([y], [mask * np.float32(4)])
    assert mask.mean() == pytest.approx(0.75, abs=0.02)


def noise(op, **attributes):
    """Nothing but constants lead to it, so a careless tracer would fold it."""
    if op.endswith("Like"):
        nodes = [helper.make_node(op, ["c"], ["noise"], **attributes)]
    else:
        nodes = [helper.make_node(op, [], ["noise"], shape=[2, 9], **attributes)]
    return make_model([*nodes, helper.make_node("Neg", ["noise"], ["y"])], {}, constants={"c": X[:2, :9]})


@pytest.mark.parametrize("op", ["RandomUniform", "RandomNormal", "RandomNormalLike"])
def test_a_seed_gives_one_stream_on_both_backends_and_each_forward_goes_on_with_it(op):
    def stream(backend, seed):
        net = load(noise(op, seed=seed), backend)
        return [forward(net, {})[0] for _ in range(3)]

    first = stream(dnn.DNN_BACKEND_HALIDE, 1.5)
    assert_same(stream(dnn.DNN_BACKEND_REFERENCE, 1.5), first)
    assert len(np.unique([first, stream(dnn.DNN_BACKEND_HALIDE, -1.5)])) == 2 * 3 * 18


def test_a_copy_goes_on_with_a_seeded_stream_and_never_repeats_an_unseeded_one():
    for attributes in {"seed": 0.0}, {}:
        net = load(noise("RandomNormal", **attributes), dnn.DNN_BACKEND_HALIDE)
        net.forward()
        copy = pickle.loads(pickle.dumps(net))
        assert np.array_equal(net.forward(), copy.forward()) == bool(attributes)


def test_only_floats_are_drawn():
    x = X.astype(np.int32)
    with pytest.raises(dnn.error, match="draws floats, not int32"):
        run(one_node("RandomNormalLike", x), {"x": x})
