"""Whole TensorFlow networks beside OpenCV, and what the reader refuses."""

import math

import numpy as np
import pytest

import dnn
from dnn.importers import tensorflow
from dnn.importers.tensorflow.schema import SCHEMA
from tests.dnn import opencv4
from tests.dnn.importers import openvino_peer
from tests.dnn.importers.generated import noise, shared
from tests.dnn.importers.openvino_peer import interpreted, nchw
from tests.dnn.importers.tensorflow.writer import GraphDef


def weights(*shape):
    return noise(*shape) / math.sqrt(math.prod(shape[:-1]))


def classifier():
    """The parts of MobileNet and Inception."""
    g = GraphDef()
    x = g.Sub(g.Mul(g.input(-1, 12, 16, 3), 2.0), 0.5)
    x = g.conv(x, g.Identity(weights(3, 3, 3, 8)), 2, name="stem")
    x = g.Relu6(g.FusedBatchNorm(x, *noise(3, 8), noise(8) ** 2, epsilon=0.01, is_training=False))
    x = g.LRN(x, depth_radius=2, alpha=0.3, beta=0.6, bias=1.5)
    deep = g.BiasAdd(g.conv(x, weights(3, 3, 8, 1), op="DepthwiseConv2dNative", name="deep"), noise(8), name="biased")
    pooled = g.AvgPool(x, ksize=[1, 3, 3, 1], strides=[1, 1, 1, 1], padding="SAME")
    x = g.ConcatV2(g.Relu(g.AddV2(deep, x)), pooled, 3, name="mixed")
    x = g.Reshape(g.MaxPool(x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID"), [-1, 192])
    g.Softmax(g.BiasAdd(g.MatMul(x, weights(192, 5), name="logits"), noise(5)), name="scores")
    return g


def assert_outputs_like_opencv(*files, x, outputs=None):
    theirs = opencv4.run_net("readNetFromTensorflow", *files, inputs=x, outputs=outputs)
    net = dnn.readNetFromTensorflow(*files)
    net.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
    ours = opencv4.observe(net, x, outputs)
    assert list(ours.outputs) == list(theirs.outputs)
    for name, expected in theirs.outputs.items():
        opencv4.assert_close(ours.outputs[name], expected)
    return ours, theirs


def assert_detections_like_opencv(model, config, x):
    def rows(blob):
        found = blob.reshape(-1, 7)
        return found[found[:, 2] > 0]

    theirs = rows(opencv4.run_net("readNetFromTensorflow", model, config, inputs=x).outputs["detection_out"])
    ours = rows(*interpreted(dnn.readNetFromTensorflow(model, config), x))
    assert len(ours) == len(theirs) > 3
    # Rows of nearly equal score may change places.
    assert np.abs(ours[:, None] - theirs).max(axis=2).min(axis=0).max() < 1e-4


def test_a_classifier_has_opencvs_layer_names_and_outputs():
    names = ["stem", "deep", "mixed", "logits", "scores"]
    ours, theirs = assert_outputs_like_opencv(classifier().binary(), x=noise(2, 3, 12, 16), outputs=names)
    assert ours.names == [name for name in theirs.names if not name.endswith("/nhwc")]


def test_several_outputs_come_in_opencvs_order():
    g = GraphDef()
    x = g.conv(g.input(1, 6, 8, 3), weights(3, 3, 3, 5))
    for head in (g.Relu(g.Abs(x)), g.BiasAdd(g.conv(x, weights(1, 1, 5, 2)), noise(2)), g.Tanh(x)):
        g.Identity(head)
    assert_outputs_like_opencv(g.binary(), x=noise(1, 3, 6, 8))


@pytest.mark.parametrize("between", [None, [1, -1], [1, -1, 5]])
def test_a_reshape_to_four_axes_comes_in_opencvs_layout(between):
    g = GraphDef()
    x = g.conv(g.input(1, 6, 8, 3), weights(3, 3, 3, 5), data_format="NHWC")
    g.Reshape(g.Reshape(x, between) if between else x, [1, 4, 12, 5])
    (theirs,) = opencv4.run_net("readNetFromTensorflow", g.binary(), inputs=noise(1, 3, 6, 8)).outputs.values()
    opencv4.assert_close(*interpreted(dnn.readNetFromTensorflow(g.binary()), noise(1, 3, 6, 8)), theirs)


def test_a_final_identity_leaves_its_name_but_no_layer():
    g = GraphDef()
    g.Identity(g.Relu(g.input(1, 4), name="last"), name="output")
    net = dnn.readNetFromTensorflow(g.binary())
    assert net.getUnconnectedOutLayersNames() == net.getLayerNames() == ("last",)
    np.testing.assert_array_equal(*interpreted(net, noise(1, 4)), net.forward("output"))


def test_convolutions_have_no_transposes_between_them():
    graph = tensorflow.read(classifier().binary())
    assert [layer.type for layer, node in graph.nodes() if node.op == "Transpose"] == ["Reshape"]


def test_weights_are_blobs_in_opencvs_order():
    net = dnn.readNetFromTensorflow(classifier().binary())
    np.testing.assert_array_equal(net.getParam("stem", 0), weights(3, 3, 3, 8).transpose(3, 2, 0, 1))
    np.testing.assert_array_equal(net.getParam("logits", 0), weights(192, 5).T)
    np.testing.assert_array_equal(net.getParam("deep", 1), noise(8))


def test_a_merged_node_can_still_be_asked_for():
    net = dnn.readNetFromTensorflow(classifier().binary())
    interpreted(net, noise(1, 3, 12, 16))
    assert all(np.array_equal(net.forward(name), net.forward("deep")) for name in ("biased", "biased:0"))


def test_espcn_agrees_with_openvino():
    path, x = shared("tf/ESPCN_x2.pb"), np.abs(noise(1, 20, 24, 1)) / 3
    net = dnn.readNet(path)
    net.setInput(nchw(x))
    opencv4.assert_close(net.forward(), openvino_peer.run(path, x)[0])


def test_a_graph_in_nchw_is_left_as_it_is():
    g, nchw_format = GraphDef(), {"data_format": "NCHW"}
    x = g.Conv2D(g.input(1, 3, 6, 8), weights(3, 3, 3, 4), strides=[1, 1, 2, 2], padding="SAME", **nchw_format)
    g.Relu(g.BiasAdd(x, noise(4), **nchw_format))
    assert_outputs_like_opencv(g.binary(), x=noise(1, 3, 6, 8))


def test_style_transfers_layers_agree_with_opencv():
    g = GraphDef()
    x = g.conv(
        g.MirrorPad(g.input(1, 8, 8, 3), [[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT"), weights(3, 3, 3, 4), 2
    )
    x = g.FusedBatchNorm(x, *noise(2, 4), np.zeros(0), np.zeros(0), is_training=True, epsilon=1e-9)
    x = g.Conv2DBackpropInput([1, 10, 10, 2], weights(3, 3, 2, 4), x, strides=[1, 2, 2, 1], padding="SAME")
    window = {"strides": [1, 1, 1, 1], "padding": "SAME", "mode": "REFLECT", "resize_align_corners": False}
    g.Tanh(g.FusedResizeAndPadConv2D(g.BiasAdd(x, noise(2)), [15, 20], [[0, 0]] * 4, weights(3, 3, 2, 3), **window))
    assert_outputs_like_opencv(g.binary(), x=noise(1, 3, 8, 8))


def test_quantised_weights_agree_with_opencv():
    g = GraphDef()
    codes = np.random.default_rng(0).integers(0, 256, (3, 3, 3, 4), np.uint8)
    g.conv(g.input(1, 5, 5, 3), g.Dequantize(codes, -0.37, 0.81, mode="MIN_FIRST", T=np.uint8))
    assert_outputs_like_opencv(g.binary(), x=noise(1, 3, 5, 5))


@pytest.mark.parametrize("flag", ["Placeholder", "PlaceholderWithDefault"])
def test_the_training_branch_is_dropped(flag):
    g = GraphDef()
    training = g.Placeholder(dtype=np.bool) if flag == "Placeholder" else g.PlaceholderWithDefault(False)
    switch = g.Switch(g.input(1, 4), training)
    g.Merge(g.Mul(f"{switch}:1", g.RandomUniform([4])), g.Neg(switch), name="y")
    net = dnn.readNetFromTensorflow(g.binary())
    assert [given.name for given in net.getInputs()] == ["x"]
    np.testing.assert_array_equal(interpreted(net, noise(1, 4))[0], -noise(1, 4))


def test_assertions_and_their_strings_are_left_out():
    g = GraphDef()
    x = g.input(1, 4)
    check = g.Assert(g.All(g.Greater(x, 0.0), [0, 1]), g.Const(value=STRING))
    g.Neg(x, f"^{check}", name="y")
    assert dnn.readNetFromTensorflow(g.binary()).getLayerNames() == ("y",)


def test_a_short_list_of_elements_is_filled_with_its_last():
    g = GraphDef()
    listed = {"dtype": 1, "tensor_shape": {"dim": [{"size": 4}]}, "float_val": [1, 2]}
    g.Add(g.input(1, 4), g.Const(value={"tensor": listed}))
    assert interpreted(dnn.readNetFromTensorflow(g.binary()), np.zeros((1, 4)))[0].tolist() == [[1, 2, 2, 2]]


def test_unsigned_constants_in_a_text_graph():
    g = GraphDef()
    listed = {"dtype": "DT_UINT32", "tensor_shape": {"dim": [{"size": 2}]}, "uint32_val": [1, 2**31]}
    g.Add(g.input(1, 2), g.Cast(g.Const(value={"tensor": listed}), DstT=np.float32))
    assert interpreted(dnn.readNetFromTensorflow("", g.text()), np.zeros((1, 2)))[0].tolist() == [[1, 2**31]]


def detector(second_stage=False):
    """A frozen graph of weights, and the text graph that OpenCV's scripts write for the Object Detection API."""
    frozen, g = GraphDef(), GraphDef()

    def stored(value):
        return frozen.constant(value)

    def head(features, channels, **attributes):
        return g.BiasAdd(g.conv(features, stored(weights(3, 3, 8, channels)), **attributes), stored(noise(channels)))

    image = g.Placeholder(name="image_tensor", dtype={"type": 4})
    frozen.nodes = [{"name": f"unused_{n}", "op": "NoOp"} for n in range(100)]  # Keeps the two sets of names apart.
    x = g.Sub(g.Mul(image, stored(2.0)), stored(1.0))
    x = g.conv(x, stored(weights(3, 3, 3, 8)), 2)
    fine = g.Relu6(g.FusedBatchNorm(x, *map(stored, noise(3, 8)), stored(noise(8) ** 2 + 1), epsilon=0.001))
    offsets, scores, priors = [], [], []
    for features in (fine, head(fine, 8, stride=2)):
        offsets.append(g.Flatten(head(features, 8, loc_pred_transposed=True)))
        scores.append(g.Flatten(head(features, 6)))
        sizes = {
            "width": np.array([6.0, 12.0]),
            "height": np.array([9.0, 5.0]),
            "variance": np.array([0.1, 0.1, 0.2, 0.2]),
        }
        priors.append(g.PriorBox(features, image, flip=False, clip=False, **sizes))
    offsets, scores, priors = (g.ConcatV2(*parts, [-1]) for parts in (offsets, scores, priors))
    scores = g.Flatten(g.Sigmoid(g.Reshape(scores, [0, -1, 3])))
    common = {"num_classes": 3, "share_location": True, "background_label_id": 0, "code_type": "CENTER_SIZE"}
    common |= {"nms_threshold": 0.6, "keep_top_k": 20, "top_k": 100, "confidence_threshold": 0.01}
    boxes = g.DetectionOutput(
        offsets, scores, priors, name="proposals" if second_stage else "detection_out", clip=True, **common
    )
    if second_stage:
        pooled = g.Flatten(g.Mean(g.CropAndResize(fine, boxes, [3, 4]), [1, 2], keep_dims=True))
        scores = g.Softmax(g.BiasAdd(g.MatMul(pooled, stored(weights(8, 3))), stored(noise(3))))
        offsets = g.MatMul(pooled, stored(weights(8, 4)), loc_pred_transposed=True)
        offsets = g.Mul(g.Reshape(offsets, [1, -1, 4]), np.array([0.1, 0.1, 0.2, 0.2]), axis=2)
        priors = g.Reshape(g.Slice(boxes, [0, 0, 0, 3], [-1, -1, -1, 4]), [1, 1, -1])
        inputs = g.Flatten(offsets), g.Reshape(scores, [1, -1]), priors
        g.DetectionOutput(*inputs, name="detection_out", variance_encoded_in_target=True, **common)
    return frozen.binary(), g.text()


@pytest.mark.parametrize("second_stage", [False, True], ids=["SSD", "Faster R-CNN"])
def test_the_object_detection_apis_text_graphs_agree_with_opencv(second_stage):
    assert_detections_like_opencv(*detector(second_stage), np.abs(noise(1, 3, 20, 24)))


@pytest.mark.slow
def test_opencvs_face_detector_with_generated_weights():
    config = shared("tf/opencv_face_detector.pbtxt").read_bytes()
    listed = SCHEMA.parse_text("GraphDef", config, "").node
    frozen, channels = GraphDef(), {"data": 3}
    fixed = {
        "reduction_indices": [3],
        "axis": [-1],
        "block_shape": [2, 2],
        "paddings": [[2, 2]] * 2,
        "crops": [[0, 0]] * 2,
    }
    known = {node.name for node in listed}
    for number, node in enumerate(listed):
        width = channels[node.name] = channels.get(node.input[0].removesuffix(":0"), 0) if node.input else 3
        if node.op == "Conv2D":
            priors = 6 if node.name.startswith(("fc7", "conv6", "conv7")) else 4
            channels[node.name] = 4 * priors if "loc" in node.name else 2 * priors if "conf" in node.name else 8
        for name in {name for name in node.input if name.removesuffix(":0") not in known}:
            known.add(name)
            kind = name.rpartition("/")[2]
            if kind == "weights":
                side = 7 if name.startswith("conv1_h") else 1 if "expand" in name else 3
                value = noise(side, side, width, channels[node.name], seed=number) / math.sqrt(side * side * width)
            else:
                value = fixed.get(kind) or (kind in ("std", "gamma", "mul")) + noise(width, seed=number) / 10
            frozen.constant(value, name)
    assert_detections_like_opencv(frozen.binary(), config, noise(1, 3, 96, 96))


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: b"# Caf\xe9 net\n\n" + text.replace(b"\n", b"  # note\n").replace(b": ", b" :\t"),
    ],
    ids=["Windows", "comments and spaces"],
)
def test_a_text_graph_as_people_save_it(resave):
    g, x = classifier(), noise(1, 3, 12, 16)
    results = [interpreted(dnn.readNetFromTensorflow(g.binary(), text), x) for text in ("", resave(g.text()))]
    np.testing.assert_array_equal(*results)


def test_a_custom_layer_gets_the_attributes_and_constants():
    class Offset:
        def __init__(self, params, blobs):
            self.amount = params["gain"] * blobs[0]

        def getMemoryShapes(self, inputs):
            return inputs

        def forward(self, inputs):
            return [inputs[0] + self.amount]

    g = GraphDef()
    g.Neg(g.Offset(g.input(1, 2), [1.0, 2.0], gain=3))
    dnn.registerLayer("Offset", Offset)
    try:
        assert interpreted(dnn.readNetFromTensorflow(g.binary()), np.zeros((1, 2)))[0].tolist() == [[-3, -6]]
    finally:
        dnn.unregisterLayer("Offset")


STRING = {"tensor": {"dtype": 7}}
HUGE = {"tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": 10**6}] * 2}}}
FILLED = {"tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": 2**30}]}, "float_val": [1, 2]}}
SHORT = {"tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": 9}]}, "tensor_content": b"1234"}}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: g.Where(g.Relu(g.Bucketize(x), leak=1)), "Bucketize.*Relu with the attribute 'leak'.*Where"),
        (lambda g, x: g.Add(x, g.Relu("a", name="b"), name="a"), "layer '[ab]'.*cycle"),
        (lambda g, x: g.Neg(g.Merge(x, g.NextIteration("m"), name="m")), "unsupported operators.*NextIteration"),
        (lambda g, x: g.Add(x, "lost", name="a"), "layer 'a': it reads 'lost', which is missing"),
        (lambda g, x: g.Add(x, g.Const(value=HUGE, name="c")), "layer 'c'.*too large"),
        (lambda g, x: g.Add(x, g.Const(value=SHORT, name="c")), "layer 'c'.*4 bytes"),
        (lambda g, x: g.Add(x, g.Const(value=STRING)), "Const with the type STRING"),
        (lambda g, x: g.Split(3, x, num_split=10**9), "too many"),
        (lambda g, x: g.Neg(g.Relu(x, name="a"), name="a"), "layer 'a': two nodes"),
        (lambda g, x: g.conv(x, noise(1, 1, 3, 3), padding="FULL", name="c"), "layer 'c': the padding FULL"),
        (lambda g, x: g.conv(x, noise(3, 3), name="c"), "layer 'c'.*do not fit together"),
        (
            lambda g, x: g.MaxPool(x, ksize=[1, 1, 1, 3], strides=[1] * 4, padding="VALID"),
            "over the batch or the channels",
        ),
        (lambda g, x: g.Mean(x, 7, name="m"), "layer 'm'.*no axis 7"),
        (lambda g, x: g.Add(x, g.Const(value=FILLED, name="c")), "layer 'c'.*made from only 2 values"),
        (lambda g, x: g.Add(x, g.Fill([2**30], 1.0, name="c")), "layer 'c'.*made from only 1 values"),
        (lambda g, x: g.Add(x, g.Tile([1.0], [2**30], name="c")), "layer 'c'.*made from only 2 values"),
        (lambda g, x: g.CropAndResize(x, x, [2**15, 2**14], name="c"), "layer 'c': a crop's grid"),
        (lambda g, x: g.Slice(x, g.input(2**30, name="at"), [1], name="s"), "layer 's'.*the limit is 12"),
        (lambda g, x: g.AddN(*(g.Neg(x) + ":60000" for _ in range(2))), "too many"),
        (lambda g, x: g.LeakyRelu(x, alpha="half", name="r"), "layer 'r': its alpha cannot be 'half'"),
        (lambda g, x: g.Neg(1.0), "no node computes anything"),
    ],
)
def test_refusals_name_the_file_the_layer_and_the_cause(build, message, tmp_path):
    g = GraphDef()
    build(g, g.input(1, 4, 4, 3))
    (tmp_path / "bad.pb").write_bytes(g.binary())
    with pytest.raises(dnn.error, match=f"bad.pb: .*{message}"):
        dnn.readNet(tmp_path / "bad.pb")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.pb", classifier().binary()[:-9], "truncated"),
        ("saved_model.pb", b"\x08\x01\x12\x00", "SavedModel"),
        ("labels.pbtxt", b"item { id: 1 name: 'cat' }", "not a frozen TensorFlow graph"),
        ("deep.pbtxt", b"node { " + b"a { " * 5000, "deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_not_graphs(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(dnn.error, match=f"{name}: .*{message}"):
        dnn.readNet(tmp_path / name)
