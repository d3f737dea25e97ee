import operator

import numpy as np
import pytest

from tests.dnn.sketch import Sketch


def convolution():
    sketch = Sketch(declares=True)
    return sketch, sketch.conv(sketch.input(1, 3, 4, 6), 3, 6, 3)


def operations(sketch, y):
    """Those of the first kernel's epilogue."""
    (*_, epilogue), _ = sketch.calls(y)[0].key
    return [operation.cache_key for operation in epilogue.chain.operations]


def test_batch_norm_and_scale_leave_only_weights_and_a_bias():
    sketch, y = convolution()
    y = sketch("Mul", sketch.weights(6, 1, 1), sketch.batch_norm(y, 6))
    y = sketch("Div", sketch("Sub", y, sketch.weights(1)), sketch.constant(3.0))
    assert operations(sketch, y) == [operator.add, "usual"]
    sketch.check(y)


def test_a_factor_along_another_axis_is_not_folded():
    sketch, y = convolution()
    y = sketch("Mul", y, sketch.weights(6))
    assert [each[0] for each in operations(sketch, y)[1:]] == ["Mul"]
    sketch.check(y)


def test_a_value_that_is_read_again_is_not_scaled():
    sketch, y = convolution()
    sketch.check(sketch("Add", sketch("Mul", y, sketch.constant(2.0)), y))


def test_division_by_zero_stays_infinite():
    sketch, y = convolution()
    y = sketch("Div", y, sketch.constant(0.0))
    (result,) = sketch.check(y).run([y], sketch.inputs)
    assert np.isinf(result).all()


@pytest.mark.parametrize("reads_gate_again", [False, True])
def test_a_value_times_its_sigmoid_is_right_everywhere(reads_gate_again):
    sketch, values = Sketch(), np.float32([-1e30, -200, *np.linspace(-20, 20, 321), 200, 1e30])
    x = sketch.input(len(values), value=values)
    gate = sketch("Sigmoid", x)
    y = sketch("Mul", gate, x)
    y = sketch("Add", y, gate) if reads_gate_again else y
    (result,) = sketch.check(y).run([y], sketch.inputs)
    expected = (values + reads_gate_again) * (1 + np.tanh(values.astype(np.float64) / 2)) / 2
    np.testing.assert_allclose(result, expected, rtol=1e-6, atol=4e-6)


def identity(count):
    return np.eye(count, dtype=np.float32)


WITHOUT_BIAS = {
    "Conv": lambda sketch, x: sketch("Conv", x, sketch.constant(identity(8).reshape(8, 8, 1, 1))),
    "depthwise": lambda sketch, x: sketch("Conv", x, sketch.constant(np.ones((8, 1, 1, 1), np.float32)), group=8),
    "ConvTranspose": lambda sketch, x: sketch("ConvTranspose", x, sketch.constant(identity(8).reshape(8, 8, 1, 1))),
    "MatMul": lambda sketch, x: sketch("MatMul", x, sketch.constant(identity(5))),
    "MatMul of tensors": lambda sketch, x: sketch("MatMul", x, sketch.input(value=np.tile(identity(5), (1, 8, 1, 1)))),
    "MaxPool": lambda sketch, x: sketch("MaxPool", WITHOUT_BIAS["depthwise"](sketch, x), kernel_shape=[1, 1]),
}
"""Layers that leave their input as it is."""


@pytest.mark.parametrize("layer", WITHOUT_BIAS)
def test_a_value_times_its_sigmoid_straight_after_a_kernel(layer):
    sketch = Sketch()
    x = sketch.input(1, 8, 3, 5)
    same = WITHOUT_BIAS[layer](sketch, x)
    y = sketch("Mul", same, sketch("Sigmoid", same))
    (result,) = sketch.check(y).run([y], sketch.inputs)
    np.testing.assert_allclose(result, sketch.inputs[x] / (1 + np.exp(-sketch.inputs[x])), atol=1e-6)


@pytest.mark.slow
def test_weights_that_two_layers_cut_into_different_groups_are_packed_for_each():
    sketch = Sketch()
    weights = sketch.weights(6, 2, 1, 1)
    sketch.check(*(sketch("Conv", sketch.input(1, 2 * group, 3, 3), weights, group=group) for group in (1, 2, 3)))


def test_a_lone_batch_norm_reads_a_scale_and_a_shift():
    sketch = Sketch()
    y = sketch.batch_norm(sketch.input(2, 5, 3, 3), 5)
    assert operations(sketch, y) == ["multiply-add"]
    sketch.check(y)
