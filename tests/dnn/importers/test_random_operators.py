"""One operator at a time, with random types, attributes and values, the extremes among them.

Intel IR is compared with OpenVINO. TensorFlow's operators are compared with NumPy's, which round and wrap alike.
"""

import math
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import dnn
from tests.dnn.importers import openvino_peer
from tests.dnn.importers.generated import noise
from tests.dnn.importers.openvino_ir.test_openvino_ir import built
from tests.dnn.importers.openvino_peer import interpreted
from tests.dnn.importers.tensorflow.writer import GraphDef

few = settings(max_examples=settings.default.max_examples // 10)

TENSORFLOW_TYPES = {"i4": 3, "u1": 4, "i2": 5, "i1": 6, "i8": 9, "u2": 17, "u4": 22, "f4": 1, "f2": 19}
NARROW_INTEGERS = ["u1", "i1", "u2", "i2", "i4", "u4"]


def integers(draw, dtype, most=2**32):
    """The extremes of the type, or of what is allowed, and values between them."""
    low, high = max(np.iinfo(dtype).min, -most), min(np.iinfo(dtype).max, most)
    return np.append(draw(arrays(dtype, 6, elements=st.integers(low, high))), np.array([low, high], dtype))


def tensorflow_result(op, *inputs, constants=(), **attributes):
    g, type_of = GraphDef(), lambda x: {"type": TENSORFLOW_TYPES[x.dtype.str[1:]]}
    names = [g.Placeholder(dtype=type_of(x), shape={"shape": {"dim": [{"size": x.size}]}}) for x in inputs]
    getattr(g, op)(*names, *constants, **attributes, **({} if op == "Cast" else {"T": type_of(inputs[0])}))
    return interpreted(dnn.readNetFromTensorflow(g.binary()), *inputs)[0]


def towards_zero(a, b):
    return (a - np.fmod(a, b)) // b


ON_INTEGERS = {
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": towards_zero,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Maximum": np.maximum,
    "Less": np.less,
}


@pytest.mark.parametrize("op", ON_INTEGERS)
@few
@given(st.data(), st.sampled_from(NARROW_INTEGERS))
def test_tensorflows_integers_round_and_wrap(op, data, dtype):
    a, b = integers(data.draw, dtype), integers(data.draw, dtype, most=2**30)[::-1]
    if "Div" in op or "Mod" in op:
        b = np.where((b == 0) | (b == -1), 3, b)
    assert tensorflow_result(op, a, b).tolist() == ON_INTEGERS[op](a, b).tolist()


@given(st.data(), st.sampled_from([*NARROW_INTEGERS, "i8"]), st.sampled_from(list(TENSORFLOW_TYPES)))
def test_tensorflows_casts_round_and_wrap(data, source, target):
    x = integers(data.draw, source, most=2**40)
    with np.errstate(over="ignore"):
        expected = x.astype(target)
    assert tensorflow_result("Cast", x, DstT={"type": TENSORFLOW_TYPES[target]}).tolist() == expected.tolist()


@few
@given(st.data(), st.sampled_from(NARROW_INTEGERS))
def test_a_mean_of_integers_does_not_overflow(data, dtype):
    x = integers(data.draw, dtype)
    assert tensorflow_result("Mean", x, constants=[0]) == towards_zero(x.sum(dtype=np.int64), x.size)


ON_FLOATS = {"Log1p": math.log1p, "Expm1": math.expm1, "Erfc": math.erfc, "Erf": math.erf, "Tanh": math.tanh}


@pytest.mark.parametrize("op", ON_FLOATS)
@few
@given(arrays("f4", 8, elements=st.floats(-0.875, 9, width=32, allow_subnormal=False)))
def test_small_results_keep_their_digits(op, x):
    x = np.append(x, np.float32([1e-30, -1e-8, 4, 9]))
    np.testing.assert_allclose(tensorflow_result(op, x), list(map(ON_FLOATS[op], x)), rtol=2e-5, atol=1e-37)


@few
@given(st.integers(1, 30), st.integers(1, 90))
@example(2, 82)  # 41 * float32(2 / 82) is just under 1.
@example(14, 46)
def test_tensorflows_nearest_pixel_comes_from_a_float32_product(size, resized):
    g = GraphDef()
    g.ResizeNearestNeighbor(g.input(1, 1, size, 1), [1, resized])
    (ours,) = interpreted(dnn.readNetFromTensorflow(g.binary()), np.arange(size).reshape(1, 1, 1, -1))
    expected = np.floor(np.arange(resized, dtype="f4") * (np.float32(size) / np.float32(resized)))
    assert ours.ravel().tolist() == expected.tolist()


def assert_ir_agrees(build, x):
    with tempfile.TemporaryDirectory() as folder:
        path = built(build, Path(folder), x.shape, x.dtype)
        (ours,), (theirs,) = interpreted(dnn.readNet(path), x), openvino_peer.run(path, x)
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=1e-4)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "i4", "i8"])
@few
@given(st.data(), st.sampled_from(["clamp", "add", "subtract", "multiply", "maximum", "floor", "convert"]))
def test_openvinos_integers(dtype, data, op):
    """Values stay within 2**23, since some of OpenVINO's kernels pass them through float32."""
    x, other = integers(data.draw, dtype, most=2**23), integers(data.draw, dtype, most=100)
    arguments = {
        "clamp": sorted(integers(data.draw, dtype, most=2**23)[:2].tolist()),
        "floor": [],
        "convert": [data.draw(st.sampled_from([np.int16, np.uint32, np.float32]))],
    }
    assert_ir_agrees(lambda o, a: getattr(o, op)(a, *arguments.get(op, [other[::-1].copy()])), x)


@few
@given(st.sampled_from(["constant", "edge", "reflect", "symmetric"]), st.integers(-4, 4), st.integers(-1, 5))
def test_openvinos_pads_of_either_sign(mode, before, after):
    assert_ir_agrees(lambda o, x: o.pad(x, [0, before], [0, after], mode), noise(2, 6))


@settings(max_examples=settings.default.max_examples // 5)
@given(st.data(), st.sampled_from(["explicit", "valid", "same_upper", "same_lower"]))
def test_openvinos_transposed_convolution_to_any_size(data, auto_pad):
    kernel, stride, dilation, before = (data.draw(st.integers(1, 3)) for _ in range(4))
    size = 4 * stride + (kernel - 1) * dilation + 1 + data.draw(st.integers(-2, 3))
    # OpenVINO's shortcut for a single tap between equal sizes ignores the pads, which all its other kernels apply.
    assume((kernel, stride, size) != (1, 1, 5) or before == 1 or auto_pad != "explicit")
    window = {"pads_begin": [before - 1], "pads_end": [0], "dilations": [dilation], "auto_pad": auto_pad}
    assert_ir_agrees(
        lambda o, x: o.convolution_backprop_data(x, noise(2, 3, kernel), [stride], o.constant([size]), **window),
        noise(1, 2, 5),
    )
