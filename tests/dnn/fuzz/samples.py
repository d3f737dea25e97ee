"""The sound files that get damaged, which are mostly the cases of the importers' own tests."""

import importlib.util
import struct
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from flatbuffers import flexbuffers

import dnn
from dnn.importers.caffe import caffemodel as caffe_schema
from dnn.importers.tensorflow import schema as tensorflow_schema
from tests.dnn.fuzz import mutations
from tests.dnn.importers import test_opencv_layers
from tests.dnn.importers.caffe import test_caffe
from tests.dnn.importers.darknet import test_darknet
from tests.dnn.importers.generated import caffe_weights, caffemodel, darknet_weights, noise
from tests.dnn.importers.openvino_ir import test_openvino_ir
from tests.dnn.importers.tensorflow import test_tensorflow, test_tensorflow_operators
from tests.dnn.importers.tensorflow.writer import GraphDef
from tests.dnn.importers.tflite import test_tflite
from tests.dnn.importers.tflite.writer import Model, ints, write
from tests.dnn.importers.torch7 import test_torch7
from tests.dnn.importers.torch7 import writer as torch7_writer
from tests.dnn.sketch import Sketch


@dataclass
class File:
    """`mutate` damages `contents` in the format's own terms, and `write` turns them into bytes."""

    name: str
    contents: Any
    mutate: Callable = mutations.raw
    write: Callable = bytes


@dataclass
class Sample:
    """`read` takes the files' paths. `shapes` are the inputs', where the files may leave them open."""

    files: list[File]
    shapes: list = ()
    read: Callable = dnn.readNet


def _text(name, data):
    return File(name, data, mutations.text)


def _message(name, message):
    return File(name, message, mutations.message, lambda message: message.SerializeToString())


_ONNX_FEATURES = """
    <ir_version: 10, opset_import: ["" : 18, "local" : 1]>
    g (float[3, 1, 2] x) => (y, z) <float[1, 4, 2] w = {1, 2, 3, 4, 5, 6, 7, 8}, float[1, 4, 1] r = {1, 2, 3, 4}> {
        n = Constant <value_int = 2> ()
        a = LSTM <hidden_size = 1> (x, w, r)
        b = local.Twice <slope = 0.5> (a)
        y, z = Loop (n, , b) <body = step (int64 i, bool go, float[] sum) => (bool again, float[] next, float[] row) {
            again = Identity(go)
            next = Add(sum, b)
            row = MeanVarianceNormalization(next)
        }>
    }
    <domain: "local", opset_import: ["" : 18]>
    Twice <slope> (p) => (q) { t = LeakyRelu <alpha: float = @slope> (p) q = Add(t, t) }
"""


def _onnx(thorough):
    for model in test_openvino_ir.small_network(), onnx.parser.parse_model(_ONNX_FEATURES):
        yield partial(Sample, [_message("m.onnx", model)])
    if thorough:
        from onnx.backend.test.loader import load_model_tests

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The cases overflow and divide by zero on purpose.
            cases = load_model_tests(kind="node")
        for case in cases:
            inputs = case.data_sets[0][0]
            if "expanded" not in case.name and all(isinstance(x, np.ndarray | np.generic) for x in inputs):
                yield partial(_onnx_case, case.model, inputs)


def _onnx_case(original, inputs):
    """All inputs but the first become constants, so that their values get damaged too."""
    model = onnx.ModelProto.FromString(original.SerializeToString())
    for declared, array in list(zip(model.graph.input, inputs))[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), declared.name))
    del model.graph.input[1:]
    for output in model.graph.output:
        output.ClearField("type")
    return Sample([_message("m.onnx", model)])


def _caffe(thorough):
    def sample(prototxt, weights, shapes=()):
        message = caffe_schema.SCHEMA.parse_binary("Net", weights, "")
        return Sample([_text("m.prototxt", prototxt), _message("m.caffemodel", message)], shapes)

    def layer(type, block, settings, shapes):
        prototxt, names = test_opencv_layers.one_layer(type, block, settings, len(shapes))
        weights = caffe_weights(prototxt, {name: noise(*shape) for name, shape in zip(names, shapes)})
        return sample(prototxt, caffemodel({"unused": [], **weights}), shapes)

    detection = "num_classes: 3 keep_top_k: 9 background_label_id: 0 nms_param { nms_threshold: 0.4 top_k: 15 eta: 1 }"
    more = [("DetectionOutput", "detection_output", detection, [(1, 40), (1, 30), (1, 2, 40)])] * 3
    more += [("Slice", "slice", "begin: [0, 1] size: [1, 2] steps: [1, 1]", [(2, 4)])]
    more += [("Padding", "my", "paddings: [0, 1, 2, 0] input_dims: 2 value: 1", [(1, 2, 4)])]
    yield from (partial(layer, *case) for case in [*test_opencv_layers.LAYERS, *more])
    yield from [partial(sample, test_caffe.TINY.encode(), test_caffe.WEIGHTS)] * 8
    regions = [(1, 18, 7, 9), (1, 12, 7, 9), (1, 24, 7, 9), (1, 3)]
    yield from [partial(Sample, [_text("m.prototxt", test_opencv_layers.FASTER_RCNN)], regions)] * 4


def _darknet(thorough):
    def sample(layers):
        cfg = test_darknet.cfg(layers)
        return Sample([_text("m.cfg", cfg), File("m.weights", darknet_weights(cfg, test_darknet.X))])

    return [partial(sample, layers) for layers in test_darknet.SECTIONS]


def _tensorflow(thorough):
    def frozen(data):
        return _message("m.pb", tensorflow_schema.SCHEMA.parse_binary("GraphDef", data, ""))

    def operator(build, as_text):
        graph = GraphDef()
        build(graph, graph.input(*test_tensorflow_operators.SHAPE))
        return Sample([_text("m.pbtxt", graph.text()) if as_text else frozen(graph.binary())])

    def detector():
        weights, text = test_tensorflow.detector(second_stage=True)
        return Sample([_text("m.pbtxt", text), frozen(weights)], [(1, 3, 10, 12)])

    for build in test_tensorflow_operators.CASES.values():
        yield from (partial(operator, build, as_text) for as_text in (False, False, True))
    yield from [detector, lambda: Sample([frozen(test_tensorflow.classifier().binary())])] * 10


def _tflite(thorough):
    def sample(build, **input_fields):
        m = Model()
        outputs = np.ravel(build(m, m.input(*test_tflite.SHAPE, **input_fields)))
        return Sample([File("m.tflite", m.table(*outputs), mutations.tree, write)])

    def quantised(m, x):
        weights = m.constant(np.ones((4, 1, 1, 4), np.int8), ([0.1] * 4, [0] * 4, 0))
        bias = m.constant(ints(1, 2, 3, 4), (0.1, 0, 0))
        return test_tflite.conv(m, x, weights, bias, test_tflite.SHAPE, dtype="int8", grid=(0.1, 3, 0))

    def mediapipe(m, x):
        window = struct.pack("<6i", 1, 2, 2, 2, 2, 0)
        x = m.add(
            "MaxUnpooling2D", m.add("MaxPoolingWithArgmax2D", [x], (1, 3, 5, 4), window, 2), (1, 6, 10, 4), window
        )
        return m.add("Convolution2DTransposeBias", [x, noise(2, 2, 2, 4), noise(2)], (1, 12, 20, 2), window)

    def detections(m, x):
        options = {"max_detections": 10, "nms_score_threshold": 0.25, "nms_iou_threshold": 0.5}
        options = flexbuffers.Dumps(options | {f"{axis}_scale": 5.0 for axis in "xywh"})
        rows = m.add(22, [x, ints(1, 60, 4)], (1, 60, 4))
        return m.add("TFLite_Detection_PostProcess", [rows, rows, noise(60, 4)], (), bytes(options), results=4)

    def sparse(m, x):
        return m.add(9, [x, test_tflite.sparse_weights(m), -1], (60, 3), (8, {}))

    yield from (partial(sample, build) for build in [*test_tflite.CASES.values(), *[mediapipe, detections, sparse] * 2])
    yield from [partial(sample, quantised, dtype="int8", grid=(0.5, 1, 0))] * 3


def _torch(thorough):
    def sample(value, binary, read):
        file = File("m.t7", value, mutations.tree, partial(torch7_writer.dumps, binary=binary))
        return Sample([file], [test_torch7.X.shape], partial(read, isBinary=binary))

    for binary in True, False:
        for modules in test_torch7.NETWORKS.values():
            yield partial(sample, torch7_writer.nn("Sequential", *modules), binary, dnn.readNetFromTorch)
        yield from [partial(sample, {"blob": noise(2, 3).astype(float)}, binary, dnn.readTorchBlob)] * 3


def _intel_ir(thorough):
    def sample(xml, weights):
        return Sample([_text("m.xml", xml), File("m.bin", weights)])

    def written_by_openvino(build):
        with tempfile.TemporaryDirectory() as folder:
            path = test_openvino_ir.built(build, Path(folder))
            return sample(path.read_bytes(), path.with_suffix(".bin").read_bytes())

    yield partial(sample, test_openvino_ir.XML, test_openvino_ir.BIN)
    if thorough and importlib.util.find_spec("openvino"):
        for build in *test_openvino_ir.CASES.values(), *[test_openvino_ir.detections] * 4:
            yield partial(written_by_openvino, build)


_SCHEDULES = b"""%YAML:1.0
halidepy: 1
patterns:
  strips:
    split: { y: rows, c: 4 }
    vectorize: { x: 4 }
    reorder: [xv, ci, x, co, yi, yo]
    unroll: ci
    parallel: yo
scheduling:
  Relu1:
    pattern: strips
    params: { rows: 2 }
  Conv0_constant_exterior:
    compute_at: { Relu1: yo }
  LRN2:
    fuse: { src: [x, y], dst: t }
    split: { t: 8 }
  LRN2_padded_sq:
    store_at: { LRN2: n }
    compute_at: { LRN2: c }
kernels:
  Conv3: { tile: [2, 3], winograd: 0 }
"""


def _scheduler(thorough):
    def read(path):
        g = Sketch()
        g.conv(g("LRN", g("Relu", g.conv(g.input(1, 3, 5, 6), 3, 6, 3)), size=3), 6, 4, 3)
        net = dnn.Net(g.graph())
        net.setInput(g.inputs["x0"])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r".*line \d+: .*(matches no layer|no loops to schedule)")
            net.setHalideScheduler(path)
        for layer in "Relu1", "LRN2", "Conv3":  # The interpreter never looks at a schedule.
            net.getLoopNest(layer)

    yield partial(Sample, [_text("m.yml", _SCHEDULES)], read=read)


FORMATS = {
    "onnx": _onnx,
    "caffe": _caffe,
    "darknet": _darknet,
    "tensorflow": _tensorflow,
    "tflite": _tflite,
    "torch": _torch,
    "ir": _intel_ir,
    "scheduler": _scheduler,
}
"""For each, functions that make a Sample. `thorough` adds those that take seconds to load."""


def from_paths(paths):
    """A model of the user's own, in one file or two."""
    is_text = {".prototxt", ".cfg", ".pbtxt", ".xml"}.__contains__
    return Sample([(_text if is_text(path.suffix) else File)(path.name, path.read_bytes()) for path in paths])
