"""Net's methods. Most run on the interpreter, which needs no compiling; `backend` runs a test on both."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnn
from dnn.net import devices
from tests.dnn import opencv4

PROTOTXT = b"""
input: "data" input_shape { dim: 1 dim: 3 dim: 6 dim: 6 }
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param { num_output: 4 kernel_size: 3 } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "halves" type: "Slice" bottom: "conv" top: "low" top: "high" slice_param { slice_point: 1 } }
layer { name: "first" type: "TanH" bottom: "low" top: "out1" }
layer { name: "second" type: "Sigmoid" bottom: "high" top: "out2" }
"""
rng = np.random.default_rng(0)
WEIGHTS, BIAS, X = (rng.standard_normal(shape, np.float32) for shape in ((4, 3, 3, 3), (4,), (1, 3, 6, 6)))


def convolved(x, weights=WEIGHTS, bias=BIAS):
    patches = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    return np.einsum("ncyxij,mcij->nmyx", patches, weights) + bias[:, None, None]


def assert_close(ours, expected):
    np.testing.assert_allclose(ours, expected, atol=1e-5, rtol=1e-5, strict=True)


@pytest.fixture
def net():
    net = dnn.readNetFromCaffe(PROTOTXT)
    net.getLayer("conv").blobs = [WEIGHTS, BIAS]
    net.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
    net.setInput(X)
    return net


@pytest.fixture(params=[dnn.DNN_BACKEND_REFERENCE, dnn.DNN_BACKEND_OPENCV], ids=["interpreted", "compiled"])
def backend(net, request):
    net.setPreferableBackend(request.param)


def test_answers_have_opencvs_types_and_values(net):
    def answers(cv2, prototxt, weights, bias, x, net=None):
        if net is None:
            net = cv2.dnn.readNetFromCaffe(np.frombuffer(prototxt, np.uint8))
            net.getLayer("conv").blobs = [weights, bias]
        net.setInput(x)
        return [
            (net.empty(), net.getLayerNames(), net.getLayerTypes(), net.getLayersCount("ReLU")),
            (net.getLayerId("relu"), net.getLayerId("_input"), net.getLayerId("nothing")),
            (net.getLayer(0).name, net.getLayer(0).type, net.getLayer(layerName="conv").type, net.getLayer(2).blobs),
            [net.getLayer(number).outputNameToIndex(name) for number in (0, 1) for name in ("data", "im_info")],
            (net.getUnconnectedOutLayers(), net.getUnconnectedOutLayersNames(), net.getParam("conv")),
            (net.getLayersShapes(x.shape), net.getLayersShapes(netInputShapes=[(2, 3, 7, 9)])),
            (net.getFLOPS(1, x.shape), net.getFLOPS(layerId=1, netInputShape=x.shape)),
            (net.getMemoryConsumption(x.shape)[1], net.getMemoryConsumption(2, [x.shape])),
            (net.forward(), net.forward("first"), net.forward(outputName="relu"), net.forward(["second", "first"])),
            (net.forward(None, "first"), net.forward(outBlobNames=("first",)), net.forward([])),
            net.forwardAndRetrieve(["first", "second"]),
            (net.setInput(x, "data", 0.5, (1, 2)), net.forward()),
        ]

    def compare(ours, theirs):
        assert type(ours) is type(theirs)
        if isinstance(theirs, tuple | list):
            for pair in zip(ours, theirs, strict=True):
                compare(*pair)
        elif isinstance(theirs, np.ndarray):
            assert_close(ours, theirs)
        else:
            assert ours == theirs

    arguments = PROTOTXT, WEIGHTS, BIAS, X
    compare(answers(None, *arguments, net), opencv4.call(answers, *arguments))


def test_layer_0_tells_which_inputs_there_are(net):
    assert [net.getLayer(0).outputNameToIndex(name) for name in ("data", "im_info")] == [0, -1]


def test_measures_follow_each_edit(net):
    before = net.getFLOPS()
    net.addLayerToPrev("more", "TanH")
    assert net.getFLOPS() == before + 48


def test_forward_takes_layers_tensors_and_pins(net, backend):
    before, after, high, pin = net.forward(["conv", "relu", "high", "halves.1"])
    assert_close(before, convolved(X))
    assert_close(after, np.maximum(before, 0))
    assert_close(high, after[:, 1:])
    assert_close(pin, high)
    for low, high in net.forward(None, "halves"), net.forwardAndRetrieve(["halves"])[0]:
        assert_close(np.concatenate([low, high], 1), after)


def test_inputs_and_outputs_are_copies(net, backend):
    x = X.copy()
    net.setInput(x)
    x[...] = 0
    first = net.forward("conv")
    net.forward("data")[...] = net.getParam("conv")[...] = 0
    net.forward("conv")[...] = 0
    assert_close(first, convolved(X))
    assert_close(net.forward("conv"), first)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64])
def test_set_input_converts_scales_and_subtracts(net, dtype):
    x = np.arange(108, dtype=dtype).reshape(1, 6, 6, 3).transpose(0, 3, 1, 2)
    net.setInput(x, scalefactor=0.5, mean=(10, 20, 30))
    assert_close(net.forward("data"), ((x - np.array([10, 20, 30]).reshape(3, 1, 1)) / 2).astype(np.float32))


def test_nothing_is_stale_after_a_new_shape_or_new_weights(net, backend):
    larger = rng.standard_normal((2, 3, 7, 5), np.float32)
    for x in X, larger, X:
        net.setInput(x)
        assert_close(net.forward("conv"), convolved(x))
    net.setParam("conv", 0, 2 * WEIGHTS)
    net.setParam(1, 1, BIAS.reshape(4, 1) + 1)
    assert_close(net.forward("conv"), convolved(X, 2 * WEIGHTS, BIAS + 1))


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda net: net.forward("nothing"), "no layer or tensor 'nothing'"),
        (lambda net: net.forward("halves.2"), "no layer or tensor 'halves.2'"),
        (lambda net: net.setInput(X, "image"), "no input 'image'; the net has 'data'"),
        (lambda net: net.setInput(None), "must be an array of numbers"),
        (lambda net: (net.setInput(X[:, :2]), net.forward()), "layer 'conv': it takes 3 channels"),
        (lambda net: net.getLayer(99), "no layer 99"),
        (lambda net: net.getLayer("nothing"), "no layer 'nothing'"),
        (lambda net: net.getParam("relu"), "layer 'relu': it has 0 blobs"),
        (lambda net: net.setParam("conv", 0, WEIGHTS[:2]), r"layer 'conv': a blob of shape \(4, 3, 3, 3\)"),
        (lambda net: net.getFLOPS((1, 3, 1 << 20, 1 << 20)), "too large"),
        (lambda net: net.setPreferableBackend(77), "not one of the DNN_BACKEND_"),
        (lambda net: net.addLayer("conv", "ReLU"), "already a layer 'conv'"),
    ],
)
def test_an_error_leaves_the_net_usable(net, backend, misuse, message):
    with pytest.raises(dnn.error, match=message):
        misuse(net)
    net.setInput(X)
    assert_close(net.forward("conv"), convolved(X))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net: net.forward("Relu"), "did you mean 'relu'"),
        (lambda net: net.getLayer("xyz"), "no layer 'xyz'; getLayerNames lists"),
        (lambda net: (net.addLayer("onnx_node!Mul_7", "ReLU"), net.getLayer("Mul_7")), "mean 'onnx_node!Mul_7'"),
        (lambda net: net.getLayer(1.5), "the ids are integers up to 5"),
        (lambda net: net.forward(X), "an input goes to setInput"),
        (lambda net: net.forward([4, 5]), "by its name, not by 4"),
        (lambda net: net.forward([["first"]]), r"by its name, not by \['first'\]"),
        (lambda net: net.forwardAndRetrieve("first"), r"such as \['first'\]"),
        (lambda net: net.setInputsNames("image"), r"such as \['image'\]"),
        (lambda net: net.setInput("data", X), "name is a string, not of the type ndarray"),
        (lambda net: net.setInput(None), "not None"),
        (lambda net: net.setInput([[1, 2], [3]]), "its parts differ in shape"),
        (lambda net: net.setInput(X, "", (1, 2, 3)), "scalefactor is one number"),
        (lambda net: net.setParam("conv", 0, "weights.npy"), "a blob must be an array of numbers"),
        (lambda net: net.getFLOPS(X), "must be a list of integers"),
        (lambda net: net.setInputShape("data", (None, 3, 6, 6)), "must be a list of integers"),
        (lambda net: net.setProgressCallback(True), "must be a function"),
        (lambda net: (net.setInput(X[0].T), net.forward()), r"takes 4 dimensions.*\(1, 3, 6, 6\); blobFromImage"),
        (lambda net: (net.setInput(X[..., :2]), net.forward()), r"shape \(1, 3, 6, 2\), and .* \(1, 3, 6, 6\)$"),
        (lambda _: dnn.Net("model.onnx"), "readNet reads one"),
        (lambda _: dnn.blobFromImage("dog.jpg"), "read 'dog.jpg' first"),
        (lambda _: dnn.blobFromImage((True, X[0].T)), "parts of different shapes"),
        (lambda _: dnn.blobFromImage(X[0].T, (300, 300)), "comes before the size"),
        (lambda _: dnn.blobFromImage(X[0].T, mean="imagenet"), "a number for each channel"),
        (lambda _: dnn.blobFromImages(None), "the picture is None"),
        (lambda _: dnn.NMSBoxes([[0, 0, 1, 1]], ["dog"], 0.5, 0.4), "each score must be one number"),
    ],
)
def test_a_common_mistake_is_explained(net, mistake, message):
    with pytest.raises(dnn.error, match=message):
        mistake(net)


def test_forward_without_input_weights_or_layers():
    bare = dnn.readNetFromCaffe(PROTOTXT)
    with pytest.raises(dnn.error, match="'data' has not been set"):
        bare.forward()
    bare.setInput(X)
    with pytest.raises(dnn.error, match="layer 'conv': it has no weights"):
        bare.forward()
    with pytest.raises(dnn.error, match="the net is empty"):
        dnn.Net().forward()


def test_shapes_and_flops_need_no_run(net):
    inputs, outputs = net.getLayerShapes((1, 3, 6, 6), 3)
    assert [shape.tolist() for shape in (*inputs, *outputs)] == [[1, 4, 4, 4], [1, 1, 4, 4], [1, 3, 4, 4]]
    assert net.getFLOPS(1, (1, 3, 6, 6)) == 64 * (2 * 27 + 1)
    assert net.getMemoryConsumption(1, (1, 3, 6, 6)) == (WEIGHTS.nbytes + BIAS.nbytes, 4 * 64)
    net.setInputShape("data", (2, 3, 6, 6))
    assert net.getFLOPS() == 2 * net.getFLOPS((1, 3, 6, 6))


def test_the_profile_shows_fused_layers_as_zero(net):
    assert net.getPerfProfile()[0] == 0
    net.setPreferableBackend(dnn.DNN_BACKEND_HALIDE)
    for fusion in True, False:
        net.enableFusion(fusion)
        net.forward("relu")
        total, ticks = net.getPerfProfile()
        assert (ticks > 0).tolist() == [True, not fusion, False, False, False]
        assert total == ticks.sum() and ticks.dtype == np.float64


def test_progress_is_reported_only_while_compiling(net):
    calls = []
    net.setPreferableBackend(dnn.DNN_BACKEND_DEFAULT)
    net.setProgressCallback(lambda *counts: calls.append(counts))
    net.forward("relu")
    net.forward("relu")
    assert calls == [(1, 2), (2, 2)]


def test_a_missing_device_warns_once_and_runs(net, monkeypatch):
    monkeypatch.setattr(devices, "_warned", set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            net.setPreferableBackend(dnn.DNN_BACKEND_VKCOM)
            net.setPreferableTarget(dnn.DNN_TARGET_VULKAN)
    assert [str(each.message).split()[0] for each in caught] == ["DNN_BACKEND_VKCOM", "DNN_TARGET_VULKAN"]
    assert caught[0].filename == __file__
    assert_close(net.forward("conv"), convolved(X))
    assert dnn.getAvailableTargets(dnn.DNN_BACKEND_HALIDE)[0] == dnn.DNN_TARGET_CPU
    assert dnn.getAvailableTargets(dnn.DNN_BACKEND_VKCOM) == ()


def test_a_layer_tells_the_target_that_its_net_runs_on(net, monkeypatch):
    layer = net.getLayer("conv")
    assert layer.preferableTarget == dnn.DNN_TARGET_CPU
    monkeypatch.setattr(devices, "_warned", set())
    monkeypatch.setattr(devices, "_why_absent", lambda target: "" if target == dnn.DNN_TARGET_VULKAN else None)
    for name in "CPU_FP16", "CPU_BF16", "OPENCL", "OPENCL_FP16", "CUDA", "CUDA_FP16":
        net.setPreferableTarget(target := getattr(dnn, f"DNN_TARGET_{name}"))
        assert layer.preferableTarget == net.getLayer("relu").preferableTarget == target
    with pytest.warns(RuntimeWarning, match="not available"):
        net.setPreferableTarget(dnn.DNN_TARGET_VULKAN)
    assert layer.preferableTarget == dnn.DNN_TARGET_CPU


def test_a_layer_opens_under_the_module_name_that_releases_stored(net):
    stored = pickle.dumps(net.getLayer("conv"), protocol=0)
    assert b"dnn.net.layer\nLayer" in stored
    layer = pickle.loads(stored.replace(b"dnn.net.layer\nLayer", b"dnn.net.net\nLayer"))
    np.testing.assert_array_equal(layer.blobs[0], WEIGHTS)


def test_a_net_pickles_after_running(net, backend):
    expected = net.forward("conv")
    assert_close(pickle.loads(pickle.dumps(net)).forward("conv"), expected)


def test_threads_may_share_a_net(net, backend):
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(net.forward, ["conv"] * 16):
            assert_close(result, convolved(X))


def test_forward_async_uses_the_input_of_its_call(net, backend):
    first = net.forwardAsync("conv")
    net.setInput(2 * X)
    second = net.forwardAsync("conv")
    net.setInput(X[:, :1])
    failing = net.forwardAsync("conv")
    ready, result = second.get(-1)
    assert ready and first.wait_for(-1) and first.valid() and not second.valid()
    assert_close(result, convolved(2 * X))
    assert_close(first.get(), convolved(X))
    with pytest.raises(dnn.error, match="already been fetched"):
        first.get()
    with pytest.raises(dnn.error, match="3 channels"):
        failing.get()


def test_dump_shows_layers_and_shapes_and_keeps_names_as_text(net, tmp_path):
    net.addLayerToPrev('<b>"a:b\\n&lt;ü</b>', "ReLU")
    net.dumpToFile(tmp_path / "net.dot")
    text = (tmp_path / "net.dot").read_text("utf-8")
    assert text == net.dump() and text.startswith("digraph")
    assert 'layer1 -> layer2 [label="1 x 4 x 4 x 4"]' in text
    assert r'label="<b>\"a:b\\n&amp;lt;ü</b>\nReLU"' in text
    with pytest.raises(dnn.error, match="cannot write"):
        net.dumpToFile(tmp_path / "absent" / "net.dot")
