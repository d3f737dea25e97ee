"""IR files that OpenVINO itself writes and runs, and what the reader refuses."""

import importlib
import re

import numpy as np
import onnx
import pytest

import dnn
from tests.dnn import opencv4
from tests.dnn.importers import openvino_peer
from tests.dnn.importers.generated import noise, shared
from tests.dnn.importers.openvino_peer import interpreted

SHAPE = (2, 4, 6, 10)


def save(model, folder, compress=False):
    openvino = openvino_peer.openvino()
    model = model if isinstance(model, openvino.Model) else openvino.Core().read_model(model.SerializeToString())
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=compress)
    return folder / "model.xml"


def built(build, folder, shape=SHAPE, dtype=np.float32):
    """The IR of a function from the newest operator set and an input to an output."""
    openvino = openvino_peer.openvino()
    operators = importlib.import_module("openvino.opset13")
    x = operators.parameter(shape, dtype, name="x")
    return save(openvino.Model([build(operators, x).output(0)], [x]), folder)


def assert_like_openvino(path, x):
    net = dnn.readNet(path)
    net.setInput(x)
    for ours, theirs in zip(net.forward(net.getUnconnectedOutLayersNames()), openvino_peer.run(path, x), strict=True):
        opencv4.assert_close(ours, theirs)


def small_network():
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20]>
        small (float[N, 4, 6, 10] picture) => (float[N, 5] scores) <int64[3] rows = {0, 8, -1}> {
            a = Conv <pads = [1, 1, 1, 1]> (picture, w, b)
            c = HardSwish(a)
            d = Conv <group = 8, strides = [2, 2]> (c, depthwise)
            e = MaxPool <kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1> (d)
            f = Reshape(e, rows)
            g = Transpose <perm = [0, 2, 1]> (f)
            h = LayerNormalization(g, b, b)
            i = Gelu(h)
            j = Flatten(i)
            k = Gemm <transB = 1> (j, dense)
            scores = Softmax(k)
        }""")
    weights = {"w": noise(8, 4, 3, 3), "b": noise(8), "depthwise": noise(8, 1, 3, 3), "dense": noise(5, 16) / 4}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


@pytest.mark.parametrize("compress", [False, True], ids=["float32", "float16"])
def test_a_small_network_with_an_open_batch_size(compress, tmp_path):
    assert_like_openvino(save(small_network(), tmp_path, compress), noise(*SHAPE))


def test_inputs_and_tensors_keep_their_names(tmp_path):
    path = save(small_network(), tmp_path)
    net = dnn.readNet("openvino", path.with_suffix(".bin").read_bytes(), path.read_bytes())
    assert [(given.name, given.shape) for given in net.getInputs()] == [("picture", (None, 4, 6, 10))]
    (scores,) = interpreted(net, noise(*SHAPE))
    np.testing.assert_array_equal(net.forward("scores"), scores)
    assert net.forward("e").shape == (2, 8, 1, 2)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("ultraface_rfb320", (240, 320)), ("yunet_n_320_320", (320, 320))])
def test_trained_detectors_in_half_precision(name, size, tmp_path):
    path, x = save(onnx.load(shared(f"onnx/{name}.onnx")), tmp_path, compress=True), noise(1, 3, *size)
    net = dnn.readNet(path)
    net.setInput(x)
    names = [output.any_name for output in openvino_peer.openvino().Core().read_model(path).outputs]
    for ours, theirs in zip(net.forward(names), openvino_peer.run(path, x), strict=True):
        opencv4.assert_close(ours, theirs)


def f32(*values):
    return np.array(values, np.float32).squeeze()


def opset(number):
    return importlib.import_module(f"openvino.opset{number}")


def priors_without_a_step(o, x):
    return o.prior_box(o.constant([2, 3]), o.constant([16, 30]), {"min_size": [4.0], "offset": 0.2, "step": 0.0})


def scattered(reduction):
    return lambda o, x: opset(15).scatter_nd_update(x, np.array([[1, 2], [0, -1]]), noise(2, 6, 10), reduction)


def transposed(o, x, size=None, **attributes):
    return o.convolution_backprop_data(x, noise(4, 3, 3, 4), [2, 2], size and o.constant(size), **attributes)


def detections(o, x):
    grid, picture = o.constant([3, 5]), o.constant([30, 50])
    common = {"variance": [0.1, 0.1, 0.2, 0.2], "offset": 0.5, "clip": False, "step": 10.0}
    first = o.prior_box(grid, picture, {"min_size": [9.0], "aspect_ratio": [2.0], "flip": False, **common})
    second = o.prior_box_clustered(grid, picture, {"width": [6.0, 20.0], "height": [14.0, 8.0], **common})
    priors = o.unsqueeze(o.concat([first, second], 1), 0)
    offsets, scores = (o.reshape(part, [1, -1], False) for part in o.split(x, 0, 2).outputs())
    settings = {"keep_top_k": [8], "top_k": 50, "nms_threshold": 0.45, "normalized": True, "clip_after_nms": True}
    settings |= {"code_type": "caffe.PriorBoxParameter.CENTER_SIZE", "confidence_threshold": 0.1}
    return o.detection_output(offsets, o.sigmoid(scores), priors, settings)


UNARY = "abs ceiling erf exp floor hsigmoid hswish mish negative relu sigmoid sign softplus softsign swish tanh"
BINARY = "add subtract multiply divide maximum minimum squared_difference floor_mod mod less not_equal"
CASES = {
    **{op: lambda o, x, op=op: getattr(o, op)(x) for op in UNARY.split()},
    **{op: lambda o, x, op=op: getattr(o, op)(x, noise(6, 1)) for op in BINARY.split()},
    "clamp": lambda o, x: o.clamp(x, -0.5, 1),
    "elu": lambda o, x: o.elu(x, 0.7),
    "gelu": lambda o, x: o.gelu(x, "tanh"),
    "round": lambda o, x: o.round(o.divide(o.floor(o.multiply(x, f32(4))), f32(2)), "half_away_from_zero"),
    "prelu": lambda o, x: o.prelu(x, noise(4)),
    "select": lambda o, x: o.select(o.greater(x, f32(0)), x, noise(10)),
    "fake quantize": lambda o, x: o.fake_quantize(x, f32(-1), f32(1.5), *np.sort(noise(2, 1, 4, 1, 1), axis=0), 16),
    "convolution": lambda o, x: o.convolution(x, noise(3, 4, 2, 3), [2, 1], [0, 0], [0, 0], [1, 2], "same_lower"),
    "groups": lambda o, x: o.group_convolution(x, noise(2, 3, 2, 3, 3), [1, 1], [1, 0], [2, 1], [1, 1]),
    "transposed": lambda o, x: transposed(o, x, pads_begin=[1, 0], pads_end=[0, 2], output_padding=[1, 0]),
    "transposed, upper": lambda o, x: transposed(o, x, [12, 19], auto_pad="same_upper"),
    "transposed, lower": lambda o, x: transposed(o, x, [12, 19], auto_pad="same_lower"),
    "transposed groups": lambda o, x: o.group_convolution_backprop_data(x, noise(2, 2, 3, 2, 2), [2, 2]),
    "average pool": lambda o, x: o.avg_pool(x, [2, 2], [1, 1], [1, 1], [3, 3], False, "floor"),
    "average pool, ceil": lambda o, x: o.avg_pool(x, [2, 2], [0, 0], [0, 0], [3, 3], True, "ceil"),
    "average pool, ceil, padded": lambda o, x: o.avg_pool(x, [2, 2], [1, 1], [1, 1], [3, 3], False, "ceil"),
    "average pool, ceil, unpadded": lambda o, x: o.avg_pool(x, [2, 2], [0, 0], [0, 0], [3, 3], False, "ceil"),
    "average pool past the data": lambda o, x: o.avg_pool(x, [3, 3], [1, 1], [1, 1], [2, 2], False, "ceil"),
    "max pool, ceil_torch": lambda o, x: opset(14).max_pool(x, [4, 4], [1, 1], [1, 1], [1, 1], [2, 2], "ceil_torch"),
    "max pool": lambda o, x: o.max_pool(x, [2, 2], [1, 1], [0, 0], [0, 0], [3, 3], "floor", "same_upper"),
    "nearest": lambda o, x: o.interpolate(x, f32(2, 3), "nearest", "scales", axes=np.array([2, 3])),
    "linear": lambda o, x: o.interpolate(x, np.array([2, 4, 9, 7]), "linear_onnx", "sizes"),
    "cubic": lambda o, x: o.interpolate(x, np.array([9, 17]), "cubic", "sizes", axes=np.array([2, 3])),
    "depth to space": lambda o, x: o.depth_to_space(o.tile(x, [2, 1, 1]), "depth_first", 2),
    "space to depth": lambda o, x: o.space_to_depth(x, "blocks_first", 2),
    "space to batch": lambda o, x: o.space_to_batch(x, [1, 1, 2, 3], [0, 0, 1, 0], [0, 0, 1, 2]),
    "batch to space": lambda o, x: o.batch_to_space(x, [1, 1, 2, 1], [0, 0, 1, 0], [0, 0, 1, 2]),
    "shuffle": lambda o, x: o.shuffle_channels(x, 1, 2),
    "batch norm": lambda o, x: o.batch_norm_inference(x, *noise(3, 4), noise(4) ** 2, 0.01),
    "mvn": lambda o, x: o.mvn(x, o.constant([0, 2, 3]), True, 0.01, "outside_sqrt"),
    "group norm": lambda o, x: o.group_normalization(x, *noise(2, 4), 2, 0.01),
    "normalize": lambda o, x: o.normalize_l2(x, [1], 0.01, "add"),
    "lrn": lambda o, x: o.lrn(x, [1], 0.3, 0.6, 2.0, 3),
    "reduce": lambda o, x: o.reduce_l2(o.reduce_max(x, [-1], True), [1], False),
    "top k": lambda o, x: o.add(o.topk(x, 3, 2, "min", "value").output(0), f32(1)),
    "matmul": lambda o, x: o.matmul(x, noise(3, 6), True, True),
    "pad": lambda o, x: o.pad(x, [0, 1, 0, 2], [0, 0, 3, -1], "constant", f32(2)),
    "symmetric": lambda o, x: o.pad(x, [0, 0, 2, 1], [0, 0, 0, 3], "symmetric"),
    "slice": lambda o, x: o.slice(x, [8, 1], [-20, 3], [-2, 1], [3, 1]),
    "strided slice": lambda o, x: o.strided_slice(
        x, [0, 1, 2], [0, 2, 5], [1, 1, 2], [1, 0, 0], [1, 0, 0], [], [0, 1, 0]
    ),
    "broadcast": lambda o, x: o.add(x, o.broadcast(noise(4), o.shape_of(x), [1], "explicit")),
    "gather": lambda o, x: o.gather(x, [[1, -1]], 2),
    "batch norm of opset 1": lambda o, x: opset(1).batch_norm_inference(x, *noise(3, 4), noise(4) ** 2, 0.1),
    "squeeze a longer axis": lambda o, x: o.squeeze(o.reduce_max(x, [0], True), [0, 1, 0]),
    "squeeze nothing": lambda o, x: opset(15).squeeze(o.reduce_max(x, [0], True), [1]),
    **{f"scatter, {how}": scattered(how) for how in (None, "sum", "sub", "prod", "min", "max")},
    "gather, merged batch": lambda o, x: opset(6).gather_nd(x, np.arange(8).reshape(2, 4, 1, 1) % 6, 2),
    "norm over no axes": lambda o, x: o.reduce_l2(x, np.array([], np.int64)),
    "mvn over no axes": lambda o, x: o.mvn(x, o.constant(np.array([], np.int64)), True, 0.01, "inside_sqrt"),
    "lrn of an even size": lambda o, x: o.lrn(x, [1], 0.5, 0.75, 1.0, 4),
    "fake quantize, a tie": lambda o, x: o.fake_quantize(o.relu(x), f32(-1), f32(1), f32(-3), f32(5), 256),
    "mod of a multiple": lambda o, x: o.mod(o.floor(x), f32(0.1)),
    "priors without a step": priors_without_a_step,
}


@pytest.mark.parametrize("case", CASES)
def test_operator_agrees_with_openvino(case, tmp_path):
    path, x = built(CASES[case], tmp_path), noise(*SHAPE)
    (ours,), (theirs,) = interpreted(dnn.readNet(path), x), openvino_peer.run(path, x)
    opencv4.assert_close(ours.astype(float), theirs.astype(float))


@pytest.mark.parametrize(("low", "high", "expected"), [(0, 0, [-3, -3, 5, 5]), (1, -1, [-3, 1, -1, 5])])
def test_fake_quantize_with_an_empty_or_reversed_range(low, high, expected, tmp_path):
    """These are the specification's values. OpenVINO's own kernel divides by zero."""
    path = built(lambda o, x: o.fake_quantize(x, f32(low), f32(high), f32(-3), f32(5), 5), tmp_path, (4,))
    assert interpreted(dnn.readNet(path), f32(-2, 0, 0.5, 2))[0].tolist() == expected


@pytest.mark.parametrize(("low", "high", "levels"), [(-1.28, 1.27, 256), (0, 2.55, 256), (-1.27, 1.27, 255)])
def test_fake_quantize_lets_a_convolution_use_the_integer_kernels(low, high, levels, tmp_path):
    def network(o, x):
        peaks = np.abs(filters := noise(8, 4, 3, 3)).max((1, 2, 3), keepdims=True)
        weights = o.fake_quantize(o.constant(filters), -peaks, peaks, -peaks, peaks, 255)
        x = o.fake_quantize(x, *[f32(low), f32(high)] * 2, levels)
        return o.convolution(x, weights, [1, 1], [1, 1], [1, 1], [1, 1])

    net, x = dnn.readNet(built(network, tmp_path, (1, 4, 6, 6))), noise(1, 4, 6, 6)
    net.setInput(x)
    compiled, kernels = net.forward(), net._runner.last_traces()[0].program.kernels
    assert list(kernels.values()) == ["integer convolution"]
    opencv4.assert_close(compiled, interpreted(net, x)[0])
    path = built(lambda o, x: o.fake_quantize(x, *[f32(low), f32(high)] * 2, levels), tmp_path, x.shape)
    opencv4.assert_close(interpreted(dnn.readNet(path), x)[0], openvino_peer.run(path, x)[0])


def test_slopes_lie_along_a_dynamic_number_of_channels(tmp_path):
    path, x = built(lambda o, x: o.prelu(x, noise(4)), tmp_path, (1, -1, 4)), noise(1, 4, 4)
    opencv4.assert_close(interpreted(dnn.readNet(path), x)[0], openvino_peer.run(path, x)[0])


def test_bytes_that_only_become_floats_may_be_given_as_floats(tmp_path):
    path = built(lambda o, x: o.convert(o.transpose(x, [1, 0]), np.float32), tmp_path, (1, 2), np.uint8)
    assert interpreted(dnn.readNet(path), [[-0.5, 300]])[0].tolist() == [[-0.5], [300]]
    path = built(lambda o, x: o.convert(o.add(x, x), np.float32), tmp_path, (1, 2), np.uint8)
    with pytest.raises(dnn.error, match="takes uint8, which cannot hold these values"):
        interpreted(dnn.readNet(path), [[-0.5, 300]])


def test_ssds_layers_find_openvinos_boxes(tmp_path):
    path, x = built(detections, tmp_path), noise(*SHAPE)
    ours, theirs = (blobs[0][0, 0] for blobs in (interpreted(dnn.readNet(path), x), openvino_peer.run(path, x)))
    assert theirs[:, 2].all()
    opencv4.assert_close(ours[ours[:, 2].argsort()], theirs[theirs[:, 2].argsort()])


@pytest.mark.parametrize("kind", ["bf16", "i4", "u4", "i8"])
def test_packed_weights(kind, tmp_path):
    values = [1, 7, 2, 5, 0] if kind == "u4" else [1, -8, 7, -2, 0]
    packed = getattr(openvino_peer.openvino().Type, kind)
    path = built(lambda o, x: o.add(x, o.convert(o.constant(values, packed), np.float32)), tmp_path, (1, 5))
    assert interpreted(dnn.readNet(path), np.zeros((1, 5)))[0].tolist() == [values]


XML = b"""<?xml version="1.0"?>
<net name="small" version="11">
  <layers>
    <layer id="0" name="x" type="Parameter" version="opset1">
      <data shape="1,1,2,3" element_type="f32"/>
      <output><port id="0" names="x"><dim>1</dim><dim>1</dim><dim>2</dim><dim>3</dim></port></output>
    </layer>
    <layer id="1" name="taps" type="Const" version="opset1">
      <data element_type="f16" shape="1, 1, 1, 2" offset="0" size="4"/>
      <output><port id="0"><dim>1</dim><dim>1</dim><dim>1</dim><dim>2</dim></port></output>
    </layer>
    <layer id="2" name="conv" type="Convolution" version="opset1">
      <data strides="1, 1" dilations="1, 1" pads_begin="0, 1" pads_end="0, 0" auto_pad="explicit"/>
      <input><port id="0"/><port id="1"/></input>
      <output><port id="2" names="y"><dim>1</dim><dim>1</dim><dim>2</dim><dim>3</dim></port></output>
    </layer>
    <layer id="3" name="result" type="Result" version="opset1"><input><port id="0"/></input></layer>
  </layers>
  <edges>
    <edge from-layer="0" from-port="0" to-layer="2" to-port="0"/>
    <edge from-layer="1" from-port="0" to-layer="2" to-port="1"/>
    <edge from-layer="2" from-port="2" to-layer="3" to-port="0"/>
  </edges>
</net>
"""
BIN = np.array([10, 1], "<f2").tobytes()


def test_a_file_that_needs_no_openvino_to_write():
    (result,) = interpreted(dnn.readNetFromModelOptimizer(XML, BIN), np.arange(6).reshape(1, 1, 2, 3))
    assert result.tolist() == [[[[0, 1, 12], [3, 34, 45]]]]


def test_a_constant_may_start_at_any_byte():
    xml = XML.replace(b'"f16"', b'"f32"').replace(b'offset="0" size="4"', b'offset="2" size="8"')
    net = dnn.readNetFromModelOptimizer(xml, bytes(2) + np.array([10, 1], "<f4").tobytes())
    assert interpreted(net, np.arange(6).reshape(1, 1, 2, 3))[0].tolist() == [[[[0, 1, 12], [3, 34, 45]]]]


@pytest.mark.parametrize("strides", [b"1.5, 1", b"nan, 1", b"one, 1"])
def test_an_attribute_of_the_wrong_kind_is_refused_on_reading(strides):
    with pytest.raises(dnn.error, match="layer 'conv': its strides cannot be"):
        dnn.readNetFromModelOptimizer(XML.replace(b'strides="1, 1"', b'strides="%s"' % strides), BIN)


@pytest.fixture
def files(tmp_path):
    path = built(lambda o, x: o.relu(o.add(x, noise(10), name="sum"), name="out"), tmp_path)
    return path, path.with_suffix(".bin")


def test_xml_as_people_save_it(files):
    expected = interpreted(dnn.readNet(*files), noise(*SHAPE))
    text = files[0].read_text().replace("<layers>", "<layers><!-- é -->").replace("<dim>", "<dim> ")
    files[0].write_text(text, encoding="utf-8-sig", newline="\r\n")
    np.testing.assert_array_equal(interpreted(dnn.readNet(*files), noise(*SHAPE)), expected)


ENTITIES = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ("</edges>.*", "", "not well-formed XML"),
        ("<net ([^>]*)>", rf"<!DOCTYPE net [{ENTITIES}]><net \1>&e9;", "DOCTYPE"),
        ("<layers>", "<a>" * 5000, "nested too deeply"),
        ('version="11"', 'version="7"', "IR version 7"),
        ('type="(Add|ReLU)"', r'type="Odd\1"', "OddAdd .layer 'sum'.*OddReLU .layer 'out'"),
        ('auto_broadcast="numpy"', 'auto_broadcast="pdpd"', "Add with the attribute 'auto_broadcast'"),
        ('from-layer="0" from-port="0"', 'from-layer="3" from-port="1"', "layer '(sum|out)'.*cycle"),
        ('from-layer="0"', 'from-layer="99"', "layer 'sum'.*do not exist"),
        ('<edge from-layer="0"[^>]*>', "", "layer 'sum': no edge"),
        ('shape="10"', 'shape="1000000, 1000000"', "too large"),
        ('shape="10"', 'shape="11"', "44 bytes, not 40"),
        ('offset="0"', 'offset="8"', "model.bin.*truncated, or another model's"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals_name_the_file_and_the_cause(pattern, replacement, message, files):
    files[0].write_text(re.sub(pattern, replacement, files[0].read_text(), flags=re.DOTALL))
    with pytest.raises(dnn.error, match=f"model.xml.*{message}"):
        dnn.readNet(*files)


def test_the_bin_is_found_beside_a_link_to_the_xml(files, tmp_path):
    expected = interpreted(dnn.readNet(*files), noise(*SHAPE))
    (tmp_path / "blobs").mkdir()
    for path, digest in zip(files, ["aa11", "bb22"]):
        path.symlink_to(path.rename(tmp_path / "blobs" / digest))
    np.testing.assert_array_equal(interpreted(dnn.readNet(files[0]), noise(*SHAPE)), expected)


def test_each_file_needs_the_other(files):
    with pytest.raises(dnn.error, match=r"model.bin: .*needs its .xml"):
        dnn.readNet(files[1])
    with pytest.raises(dnn.error, match=r"the .bin file, which was not given"):
        dnn.readNetFromModelOptimizer(files[0].read_bytes())
