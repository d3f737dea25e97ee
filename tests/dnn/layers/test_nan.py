"""NaN through the layers that compare: it must neither turn into a plausible number nor displace a real one."""

import re

import numpy as np
import pytest

import halidepy as hl
from dnn.backends.runner import Options, Runner
from dnn.kernels.machine import Machine
from dnn.layers.activations import ON_FLOATS, ON_NUMBERS
from tests.dnn.onnx_models import BACKENDS, one_node, run
from tests.dnn.sketch import Sketch

NAN, INF = np.nan, np.inf
VALUES = np.float32([NAN, -INF, -4, 0.5, 7, INF])
CLIPPING = {
    "Relu": ("Relu", [], [NAN, 0, 0, 0.5, 7, INF]),
    "Relu6": ("Clip", [0.0, 6.0], [NAN, 0, 0, 0.5, 6, 6]),
    "lower limit": ("Clip", [-1.0], [NAN, -1, -1, 0.5, 7, INF]),
    "upper limit": ("Clip", [None, 1.0], [NAN, -INF, -4, 0.5, 1, 1]),
    "HardSigmoid": ("HardSigmoid", [], [NAN, 0, 0, 0.6, 1, 1]),
}


def results(model, x, backend):
    return [result.ravel() for result in run(model, {"x": x}, backend)]


@BACKENDS
@pytest.mark.parametrize(("op", "limits", "expected"), CLIPPING.values(), ids=CLIPPING)
def test_clipping_keeps_nan(op, limits, expected, backend):
    model = one_node(op, VALUES, *(None if limit is None else np.float32(limit) for limit in limits))
    np.testing.assert_allclose(results(model, VALUES, backend)[0], expected, rtol=1e-6)


@pytest.mark.parametrize(("op", "limits", "expected"), CLIPPING.values(), ids=CLIPPING)
def test_clipping_keeps_nan_in_an_epilogue(op, limits, expected):
    sketch = Sketch()
    y = sketch("Conv", sketch.input(value=VALUES.reshape(1, 1, 1, -1)), sketch.constant([[[[1.0]]]]))
    y = sketch(op, y, *("" if limit is None else sketch.constant(limit) for limit in limits))
    (result,) = sketch.check(y).run([y], sketch.inputs)
    np.testing.assert_allclose(result.ravel(), expected, rtol=1e-6)


def test_only_the_activations_that_give_zero_unless_a_test_passes_lose_nan():
    sketch, ops = Sketch(), [*ON_FLOATS, *ON_NUMBERS, "Gelu"]
    x = sketch.input(value=np.float32([NAN]))
    outputs = [sketch(op, x) for op in ops]
    values = Runner(sketch.graph(*outputs), Options(interpret=True)).run(outputs, sketch.inputs)
    assert {op: y.item() for op, y in zip(ops, values) if not np.isnan(y)} == {"ThresholdedRelu": 0, "Shrink": 0}


@pytest.mark.parametrize("target", ["x86-64-linux-avx512-avx512_skylake", "x86-64-linux-avx-avx2-fma"])
def test_keeping_nan_takes_no_instruction_of_its_own(target, tmp_path):
    sketch, target = Sketch(), hl.Target(target)
    y = sketch("Clip", sketch.conv(sketch.input(1, 16, 4, 12), 16, 32), sketch.constant(0.0), sketch.constant(6.0))
    pipeline, params, _ = sketch.calls(y, machine=Machine.of(target))[1].build()
    pipeline.compile_to_assembly(str(tmp_path / "kernel.s"), params, "kernel", target)
    assert set(re.findall(r"v(max|min|cmp|blend)\w*ps", (tmp_path / "kernel.s").read_text())) == {"max", "min"}


WINDOWS = np.float32([[NAN, 9, 1, 2], [9, NAN, 1, 2], [1, 2, 9, NAN], [NAN] * 4, [-INF] * 4]).reshape(1, 5, 2, 2)


@BACKENDS
def test_max_pool_passes_over_nan_unless_there_is_nothing_else(backend):
    maxima, positions = results(one_node("MaxPool", WINDOWS, kernel_shape=[2, 2], outputs="yz"), WINDOWS, backend)
    np.testing.assert_array_equal(maxima, [9, 9, 9, NAN, -INF])
    np.testing.assert_array_equal(positions, [1, 4, 10, 12, 16])


@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [2, 2]},
        {"kernel_shape": [3, 3], "pads": [1] * 4},
        {"kernel_shape": [2, 2], "pads": [1] * 4, "dilations": [2, 2]},
    ],
    ids=["plain", "padded", "dilated"],
)
def test_the_fast_max_pool_does_the_same_at_the_border(window):
    sketch = Sketch()
    blocked = sketch("Conv", sketch.input(value=WINDOWS), sketch.constant(np.ones((5, 1, 1, 1), np.float32)), group=5)
    y = sketch("MaxPool", blocked, **window)
    (result,) = sketch.check(y).run([y], sketch.inputs)
    np.testing.assert_array_equal(np.fmax.reduce(result.reshape(5, -1), axis=1), [9, 9, 9, NAN, -INF])
    assert np.isnan(result[0, 3]).all() and (result[0, 4] == -INF).all()


@BACKENDS
def test_the_maximum_over_a_region_is_not_displaced_by_a_later_nan(backend):
    whole = np.float32([[0.5, 0.5, 1.5, 1.5]])  # Its one sample is at the centre, where each pixel weighs a quarter.
    model = one_node("RoiAlign", WINDOWS, whole, [0], mode="max", sampling_ratio=1)
    np.testing.assert_array_equal(results(model, WINDOWS, backend)[0], [NAN, 2.25, 2.25, NAN, -INF])


@pytest.mark.parametrize(("largest", "order"), [(1, [0, 5, 4, 3, 2, 1]), (0, [1, 2, 3, 4, 5, 0])])
def test_top_k_ranks_nan_above_infinity(largest, order):
    model = one_node("TopK", VALUES, [6], largest=largest, outputs="yz")
    np.testing.assert_array_equal(run(model, {"x": VALUES})[1], order)


@BACKENDS
def test_nan_is_quantised_to_the_lowest_value(backend):
    model = one_node("QuantizeLinear", VALUES, np.float32(0.5), np.int8(3))
    np.testing.assert_array_equal(results(model, VALUES, backend)[0], [-128, -128, -5, 4, 17, 127])
