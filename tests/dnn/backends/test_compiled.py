"""The compiled backend as a whole, and what the Runner keeps between runs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnn
from dnn.backends import runner as runner_module
from dnn.backends.runner import Options, Runner
from tests.dnn.sketch import Sketch, compiling, machines


@st.composite
def networks(draw):
    """A sketch in which each layer reads any earlier images, all of one height and width, and some of its tensors."""
    sketch, batch, size = Sketch(), draw(st.integers(1, 2)), draw(st.sampled_from([1, 5]))
    widths = st.sampled_from([1, 3, 8, 16])
    channels = {sketch.input(batch, count, size, size): count for count in [draw(widths)]}
    for _ in range(draw(st.integers(2, 7))):
        x, other = (draw(st.sampled_from(list(channels)[::-1])) for _ in range(2))
        count = channels[x]
        match draw(
            st.sampled_from(["conv", "conv", "norm", "tanh", "binary", "gate", "join", "pool", "view", "softmax"])
        ):
            case "conv":
                count = draw(widths)
                y = sketch.conv(x, channels[x], count, draw(st.sampled_from([1, 3])))
            case "norm":
                y = sketch.batch_norm(x, count)
            case "tanh":
                y = sketch("Tanh", x)
            case "binary":
                y = sketch(draw(st.sampled_from(["Add", "Mul"])), x, other if channels[other] in (1, count) else x)
            case "gate":
                y = sketch("Mul", x, sketch("Sigmoid", sketch("GlobalAveragePool", x)))
            case "join":
                y, count = sketch("Concat", x, other, axis=1), count + channels[other]
            case "pool":
                y = sketch("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
            case "view":
                y = sketch("Reshape", sketch("Flatten", x), sketch.constant([batch, count, size, size]))
            case "softmax":
                y = sketch("Softmax", x, axis=1)
        channels[y] = count
    return sketch, [y, *draw(st.lists(st.sampled_from(list(channels)), max_size=2))]


@compiling(0.06)
@given(networks(), st.booleans(), machines)
def test_random_networks_agree_with_the_interpreter(network, fusion, machine):
    sketch, wanted = network
    sketch.check(*wanted, fusion=fusion, machine=machine, tolerance=1e-4)


@pytest.mark.slow
def test_only_kernels_that_compute_the_same_are_traced_once():
    sketch = Sketch()
    x, other = sketch.input(1, 3, 4, 4), sketch.input(1, 4, 1, 1)
    wanted = [
        *(sketch("LeakyRelu", sketch.conv(x, 3, 4), alpha=alpha) for alpha in (0.1, 0.1, 0.5)),
        sketch("Sub", sketch.conv(x, 3, 4), other),
        sketch("Sub", other, sketch.conv(x, 3, 4)),
    ]
    keys = [kernel.key for kernel in sketch.calls(*wanted) if len(kernel.inputs) > 1]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3, 4]
    sketch.check(*wanted)


def test_generic_kernels_are_shared_only_if_their_attributes_and_constants_agree():
    sketch = Sketch()
    x = sketch.input(3, 3, 3)
    wanted = [
        *(sketch("Trilu", x, upper=upper) for upper in (0, 0, 1)),
        *(sketch("ReduceSum", x, sketch.constant([axis]), keepdims=0) for axis in (0, 0, 1)),
        *(sketch("Elu", x, alpha=alpha) for alpha in (0.1, 0.1, 0.5)),
    ]
    keys = [kernel.key for kernel in sketch.calls(*wanted)]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3, 3, 5, 6, 6, 8]
    sketch.check(*wanted)


def test_scalars_empty_tensors_and_other_types():
    sketch = Sketch()
    joined = sketch("Concat", sketch("Relu", sketch.input(0, 3)), sketch.input(2, 3), axis=0)
    halves = sketch("Cast", joined, to=np.dtype(np.float16))
    sketch.check(
        sketch("Neg", sketch.input()), sketch("Less", halves, sketch("Abs", halves)), sketch("Abs", sketch.input(0))
    )


def test_sizes_that_depend_on_data_are_traced_after_the_host_step():
    sketch = Sketch()
    x = sketch.input(6)
    found = sketch("Neg", sketch("NonZero", sketch("Relu", x)))
    runner = sketch.check(found)
    for values, expected in ([0, 1, 0, 1, 1, 0], [-1, -3, -4]), ([1, 0, 0, 0, 0, 0], [0]), ([0] * 6, []):
        assert runner.run([found], {x: np.array(values, np.float32)})[0].tolist() == [expected]


def test_a_shape_given_as_an_input_may_change():
    sketch = Sketch()
    x, shape = sketch.input(6), sketch.input(value=[2, 3])
    y = sketch("Reshape", x, shape)
    runner = sketch.check(y)
    assert runner.run([y], {**sketch.inputs, shape: np.array([3, 2])})[0].shape == (3, 2)


def test_a_bad_index_names_its_layer_and_the_plan_survives():
    sketch = Sketch()
    indices = sketch.input(value=[1, 2])
    y = sketch("Gather", sketch("Relu", sketch.input(3, 4)), indices)
    runner = sketch.check(y)
    with pytest.raises(dnn.error, match="layer 'Gather1'"):
        runner.run([y], {**sketch.inputs, indices: np.array([1, 3])})
    assert runner.run([y], sketch.inputs)[0].shape == (2, 4)


def test_traces_are_reused_bounded_and_share_packed_weights(monkeypatch):
    monkeypatch.setattr(runner_module, "MAX_PLANS", 2)
    sketch = Sketch()
    x = sketch.input(2, 3)
    y = sketch("MatMul", x, sketch.weights(3, 4))
    runner = Runner(sketch.graph(y), Options())

    def compiled_for(*shape):
        runner.run([y], {x: sketch.random(shape)})
        return runner.last_traces()[0]

    first, second = compiled_for(2, 3), compiled_for(1, 2, 3)
    assert compiled_for(9, 3) is first is not second
    third = compiled_for(1, 1, 2, 3)
    assert compiled_for(5, 5, 3) is second and compiled_for(2, 3) is not first
    assert second.program.actions[0].inputs[1].stored is third.program.actions[0].inputs[1].stored
