"""TFLite models beside OpenCV and OpenVINO, and what the reader refuses."""

import contextlib
import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

import dnn
from tests.dnn import opencv4
from tests.dnn.importers.generated import noise, shared
from tests.dnn.importers.openvino_peer import assert_nhwc_file_agrees, interpreted, nchw
from tests.dnn.importers.tflite.writer import Model, ints

SHAPE = (1, 6, 10, 4)
SAME, VALID = NONE, RELU = np.int8(0), np.int8(1)
RELU6, TRUE = np.int8(3), np.int8(1)


def conv(m, x, weights, bias, shape, activation=NONE, **fields):
    return m.add(3, [x, weights, bias], shape, (1, {0: SAME, 1: 1, 2: 1, 3: activation}), **fields)


CASES = {
    "convolution": lambda m, x: m.add(3, [x, noise(5, 2, 3, 4), noise(5)], (1, 3, 4, 5), (1, {1: 3, 2: 2, 3: RELU6})),
    "dilated": lambda m, x: m.add(
        3, [x, noise(5, 2, 3, 4), noise(5)], (1, 3, 6, 5), (1, {0: VALID, 1: 1, 2: 1, 4: 2, 5: 3})
    ),
    "grouped": lambda m, x: conv(m, x, noise(6, 3, 3, 2), noise(6), (1, 6, 10, 6)),
    "depthwise": lambda m, x: m.add(
        4, [x, noise(1, 3, 3, 8), noise(8)], (1, 6, 5, 8), (2, {1: 2, 2: 1, 3: 2, 4: RELU})
    ),
    "transposed": lambda m, x: m.add(
        67, [ints(1, 12, 20, 3), noise(3, 4, 4, 4), x], (1, 12, 20, 3), (49, {1: 2, 2: 2})
    ),
    "half weights": lambda m, x: conv(m, x, m.add(6, [noise(4, 1, 1, 4).astype("f2")], (4, 1, 1, 4)), noise(4), SHAPE),
    "int8 weights": lambda m, x: conv(
        m, x, m.constant((20 * noise(4, 1, 1, 4)).astype("i1"), ([0.1, 0.2, 0.3, 0.4], [0] * 4, 0)), noise(4), SHAPE
    ),
    "average pool": lambda m, x: m.add(1, [x], (1, 3, 4, 4), (5, {1: 3, 2: 2, 3: 2, 4: 3})),
    "max pool": lambda m, x: m.add(17, [x], (1, 2, 3, 4), (5, {0: VALID, 1: 3, 2: 2, 3: 2, 4: 3, 5: RELU})),
    "fully connected": lambda m, x: m.add(9, [x, noise(3, 240), noise(3)], (1, 3), (8, {0: RELU})),
    "fully connected, kept": lambda m, x: m.add(9, [x, noise(3, 4), noise(3)], (1, 6, 10, 3), (8, {2: TRUE})),
    "add": lambda m, x: m.add(0, [x, noise(4)], SHAPE, (11, {0: RELU})),
    "sub": lambda m, x: m.add(41, [noise(10, 1), x], SHAPE, (28, {})),
    "mul": lambda m, x: m.add(18, [x, m.add(40, [x, ints(1, 2)], (1, 1, 1, 4), (27, {0: TRUE}))], SHAPE, (21, {})),
    "prelu": lambda m, x: m.add(54, [x, noise(1, 1, 4)], SHAPE),
    "leaky relu": lambda m, x: m.add(98, [x], SHAPE, (75, {0: 0.3})),
    "hard swish": lambda m, x: m.add(117, [x], SHAPE),
    "logistic": lambda m, x: m.add(14, [x], SHAPE),
    "gelu": lambda m, x: m.add(150, [x], SHAPE, (116, {0: TRUE})),
    "softmax": lambda m, x: m.add(25, [x], SHAPE, (9, {0: 0.5})),
    "normalize": lambda m, x: m.add(11, [x], SHAPE, (12, {})),
    "concatenation": lambda m, x: m.add(2, [x, noise(1, 6, 10, 1)], (1, 6, 10, 5), (10, {0: 3})),
    "reshape": lambda m, x: m.add(22, [x], (1, 30, 8), (17, {0: ints(1, -1, 8)})),
    "pad": lambda m, x: m.add(34, [x, ints([0, 0], [1, 0], [0, 2], [0, 3])], (1, 7, 12, 7)),
    "mirror": lambda m, x: m.add(100, [x, ints([0, 0], [1, 0], [0, 2], [0, 0])], (1, 7, 12, 4), (77, {0: TRUE})),
    "bilinear": lambda m, x: m.add(23, [x, ints(12, 20)], (1, 12, 20, 4), (15, {3: TRUE})),
    "nearest": lambda m, x: m.add(97, [x, ints(12, 20)], (1, 12, 20, 4), (74, {})),
    "depth to space": lambda m, x: m.add(5, [x], (1, 12, 20, 1), (94, {0: 2})),
    "split": lambda m, x: m.add(
        41, m.add(49, [ints(3).reshape(()), x], (1, 6, 10, 2), (35, {0: 2}), results=2), (1, 6, 10, 2), (28, {})
    ),
    "slice": lambda m, x: m.add(
        45, [x, ints(0, 1, 0, 0), ints(0, 5, 0, 3), ints(1, 2, 1, 1)], (1, 2, 10, 3), (32, {1: 5})
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_operator_agrees_with_openvino(case, tmp_path):
    model = Model()
    (tmp_path / "model.tflite").write_bytes(model.finish(CASES[case](model, model.input(*SHAPE))))
    assert_nhwc_file_agrees(tmp_path / "model.tflite", noise(*SHAPE))


def assert_like_opencv(file, x):
    theirs = opencv4.run_net("readNetFromTFLite", file, inputs=x)
    ours = opencv4.observe(dnn.readNetFromTFLite(file), x)
    assert ours.names == [name for name in theirs.names if not name.endswith("/permute")]
    assert list(ours.outputs) == list(theirs.outputs)
    for name, expected in theirs.outputs.items():
        opencv4.assert_close(ours.outputs[name], expected)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "side"), [("face_detection_short_range", 128), ("face_landmark", 192)])
def test_mediapipes_trained_models_agree_with_opencv(name, side):
    assert_like_opencv(shared(f"tflite/{name}.tflite"), np.tanh(noise(1, 3, side, side)))


@pytest.mark.slow
def test_mediapipes_own_operators_agree_with_opencv():
    m, window = Model(), struct.pack("<10i", 1, 2, 2, 2, 2, 0, 0, 0, 0, 0)
    pooled, indices = m.add("MaxPoolingWithArgmax2D", [m.input(*SHAPE)], (1, 3, 5, 4), window, results=2)
    mixed = conv(m, pooled, noise(4, 1, 1, 4), noise(4), (1, 3, 5, 4), RELU6)
    x = m.add("MaxUnpooling2D", [mixed, indices], SHAPE, window)
    x = m.add("Convolution2DTransposeBias", [x, noise(2, 2, 2, 4), noise(2)], (1, 12, 20, 2), window[:12])
    assert_like_opencv(m.finish(x), noise(1, 4, 6, 10))


def detector(**notes):
    options = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"use_regular_nms": False, "nms_score_threshold": 0.25, "nms_iou_threshold": 0.5}
    options |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
    builder = flexbuffers.Builder()  # OpenCV reads the map at fixed offsets, which hold for just these keys.
    with builder.Map():
        for key, value in (options | notes).items():
            builder.Key(key)
            builder.Float(value, 4) if isinstance(value, float) else builder.Add(value)
    m = Model()
    x = m.input(*SHAPE)
    offsets = m.add(22, [m.add(19, [x], SHAPE)], (1, 60, 4), (17, {0: ints(1, 60, 4)}))
    scores = m.add(22, [conv(m, x, noise(3, 1, 1, 4), noise(3), (1, 6, 10, 3))], (1, 60, 3), (17, {0: ints(1, 60, 3)}))
    inputs = [offsets, m.add(14, [scores], (1, 60, 3)), np.abs(noise(60, 4)) / 3]
    return m.finish(*m.add("TFLite_Detection_PostProcess", inputs, (), bytes(builder.Finish()), results=4))


@pytest.mark.parametrize("notes", [{}, {"_output_quantized": True, "_output_types": [1, 1, 1, 1]}])
def test_detection_post_processing_agrees_with_opencv(notes):
    (theirs,) = opencv4.run_net("readNetFromTFLite", detector(), inputs=noise(1, 4, 6, 10)).outputs.values()
    assert theirs[..., 2].all()
    opencv4.assert_close(interpreted(dnn.readNetFromTFLite(detector(**notes)), noise(1, 4, 6, 10))[0], theirs)


def test_a_quantised_network_takes_and_gives_codes(tmp_path):
    m, rng = Model(), np.random.default_rng(0)
    x = m.input(*SHAPE, dtype="uint8", grid=(1 / 128, 128, 0))
    weights = m.constant(rng.integers(0, 256, (4, 3, 3, 4), np.uint8), (0.004, 120, 0))
    bias = m.constant(ints(500, -900, 0, 4000), (0.004 / 128, 0, 0))
    y = conv(m, x, weights, bias, SHAPE, RELU6, dtype="uint8", grid=(3 / 255, 0, 0))
    y = m.add(0, [x, y], SHAPE, (11, {}), dtype="uint8", grid=(0.02, 50, 0), name="y")
    (tmp_path / "model.tflite").write_bytes(m.finish(y))
    codes = rng.integers(0, 256, SHAPE, np.uint8)
    assert_nhwc_file_agrees(tmp_path / "model.tflite", codes, tolerance=1.5 / 255)
    net = dnn.readNet(tmp_path / "model.tflite")
    assert net.getUnconnectedOutLayersNames() == ("y",)
    assert interpreted(net, codes.transpose(0, 3, 1, 2))[0].dtype == np.uint8


@pytest.mark.parametrize(("dtype", "zero"), [("uint8", 120), ("int8", 0)])
def test_a_quantised_network_runs_on_the_integer_kernels(dtype, zero):
    m, rng, limits = Model(), np.random.default_rng(0), np.iinfo(dtype)
    y = m.input(*SHAPE, dtype=dtype, grid=(1 / 128, limits.min + 128, 0))
    for _ in range(2):
        weights = m.constant(rng.integers(limits.min, limits.max, (4, 3, 3, 4), dtype), (0.002, zero, 0))
        bias = m.constant(ints(500, -900, 0, 4000), (0.002 / 128, 0, 0))
        y = conv(m, y, weights, bias, SHAPE, RELU6, dtype=dtype, grid=(1 / 128, limits.min, 0))
    net, codes = dnn.readNetFromTFLite(np.frombuffer(m.finish(y), np.uint8)), rng.integers(0, 128, SHAPE, dtype)
    net.setInput(codes := codes.transpose(0, 3, 1, 2))
    compiled, kernels = net.forward(), net._runner.last_traces()[0].program.kernels
    assert list(kernels.values())[-1] == "integer convolution"
    assert np.abs(compiled.astype(int) - interpreted(net, codes)[0]).max() <= 1


def sparse_weights(m):
    """Rows are dense, and list the pairs of columns that they have."""
    rows = {0: np.int8(1), 2: np.int8(1), 3: {0: ints(0, 1, 1, 3)}, 4: np.int8(3), 5: {0: np.array([1, 0, 1], "u1")}}
    sparsity = {0: ints(0, 1, 2), 1: ints(1), 2: [{1: 3}, rows, {1: 2}]}
    return m.add(124, [m.tensor((3, 4), data=np.arange(1, 7, dtype="f4"), sparsity=sparsity)], (3, 4))


def test_sparse_weights_in_blocks():
    m = Model()
    y = m.add(9, [m.input(1, 4), sparse_weights(m), -1], (1, 3), (8, {}), name="y")
    assert dnn.readNetFromTFLite(m.finish(y)).getParam("y").tolist() == [[0, 0, 1, 2], [0, 0, 0, 0], [3, 4, 5, 6]]


def test_a_batch_passes_through_a_reshape_to_one_picture():
    m = Model()
    net = dnn.readNetFromTFLite(m.finish(m.add(22, [m.input(*SHAPE), ints(1, 240)], (1, 240))))
    x = noise(3, 4, 6, 10)
    np.testing.assert_array_equal(interpreted(net, x)[0], x.transpose(0, 2, 3, 1).reshape(3, 240))


def flat(m, x):
    return m.add(22, [x, ints(-1)], (-1,))


OPEN_SIZES = {
    "one row for the batch": (lambda m, x: m.add(22, [x, ints(1, -1)], (1, -1)), lambda x: x.reshape(1, -1)),
    "a vector's length": (lambda m, x: m.add(77, [flat(m, x)], (1,), dtype="int32"), lambda x: [x.size]),
    "zeros as long": (lambda m, x: m.add(93, [flat(m, x)], (-1,)), lambda x: np.zeros(x.size)),
    "an unknown rank": (
        lambda m, x: m.add(77, [m.add(43, [x], ())], (-1,), dtype="int32"),
        lambda x: x.squeeze().shape,
    ),
    "depthwise": (
        lambda m, x: m.add(4, [x, np.ones((1, 1, 1, 8), "f4"), -1], (-1, -1, -1, 8), (2, {1: 1, 2: 1, 3: 2})),
        lambda x: nchw(x.repeat(2, axis=3)),
    ),
}


@pytest.mark.parametrize("case", OPEN_SIZES)
def test_sizes_that_the_signature_leaves_open(case):
    m, (build, expected) = Model(), OPEN_SIZES[case]
    net = dnn.readNetFromTFLite(m.finish(build(m, m.input(-1, -1, -1, -1))))
    assert net.getInputs()[0].shape == (None,) * 4
    for x in noise(3, 2, 5, 4), noise(1, 6, 2, 4):
        np.testing.assert_array_equal(interpreted(net, nchw(x))[0], expected(x))


def test_forward_gives_the_models_output_though_it_is_an_operators_second():
    m = Model()
    _, second = m.add(49, [ints(0).reshape(()), m.input(4)], (2,), (35, {0: 2}), results=2)
    net = dnn.readNetFromTFLite(m.finish(second))
    assert [result.tolist() for result in interpreted(net, [1, 2, 3, 4])] == [net.forward().tolist()] == [[3, 4]]


def test_a_cast_saturates():
    m = Model()
    net = dnn.readNetFromTFLite(m.finish(m.add(53, [m.input(3)], (3,), dtype="uint8")))
    assert interpreted(net, [-1.7, 100.5, 300])[0].tolist() == [0, 100, 255]


def with_fields(m, fields):
    number = m.constant(np.ones(4, np.int8))
    m.tensors[number] |= fields
    return number


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda m, x: m.add("Warp", [m.add(999, [m.add(16, [x], ())], ())], ()), "LSTM.*builtin number 999.*Warp"),
        (lambda m, x: m.add(9, [x, noise(3, 4)], (), (8, {1: TRUE})), "FULLY_CONNECTED with the attribute 'shuffled'"),
        (lambda m, x: m.add(0, [x, x], SHAPE, (11, {0: np.int8(5)})), "activation number 5"),
        (lambda m, x: m.add(19, [m.add(0, [x, 2], SHAPE)], SHAPE), "cycle"),
        (lambda m, x: m.add(19, [x], (10**6, 10**6), name="big"), "'big'.*too large"),
        (lambda m, x: m.add(0, [x, m.tensor((9,), data=noise(2))], SHAPE), "8 bytes of data"),
        (lambda m, x: m.add(0, [x, with_fields(m, {4: {4: np.int8(2), 5: {}}})], SHAPE), "quantised in blocks"),
        (lambda m, x: m.add(0, [x, with_fields(m, {1: np.int8(17)})], SHAPE), "type INT4"),
        (lambda m, x: m.add(0, [x, with_fields(m, {0: ints(2**30), 6: {}})], SHAPE), "made from only 4 values"),
        (lambda m, x: m.add(19, [77], SHAPE), "damaged"),
    ],
)
def test_refusals_name_the_file_and_the_cause(build, message, tmp_path):
    m = Model()
    (tmp_path / "bad.tflite").write_bytes(m.finish(build(m, m.input(*SHAPE))))
    with pytest.raises(dnn.error, match=f"bad.tflite: .*{message}"):
        dnn.readNet(tmp_path / "bad.tflite")


def test_a_damaged_file_raises_only_our_error():
    m, rng = Model(), np.random.default_rng(0)
    whole = m.finish(CASES["mul"](m, conv(m, m.input(*SHAPE), noise(4, 1, 1, 4), noise(4), SHAPE, RELU)))
    for length in range(1, len(whole) - 16, 13):
        with pytest.raises(dnn.error, match=r"truncated|not a TFLite"):
            dnn.readNetFromTFLite(whole[:length])
    for place in range(0, len(whole), 3):
        with contextlib.suppress(dnn.error):
            dnn.readNetFromTFLite(whole[:place] + rng.bytes(1) + whole[place + 1 :])
