"""The Model classes beside OpenCV's, on small generated networks and on trained ones."""

import copy
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

import dnn
from dnn.models.yolo import yolo_rows
from tests.dnn import opencv4
from tests.dnn.importers.generated import caffemodel, noise, shared
from tests.dnn.importers.tensorflow.test_tensorflow import detector
from tests.dnn.importers.tensorflow.writer import GraphDef
from tests.dnn.onnx_models import make_model

FRAME = np.random.default_rng(0).integers(0, 256, (45, 70, 3), np.uint8)
PARAMS = ("setInputParams", 1 / 128, (24, 20), (120, 110, 100), True)


def use(library, kind, files, calls):
    """Make a model and call its methods in turn. `library` is cv2 or our package."""
    model = getattr(getattr(library, "dnn", library), kind)(*map(str, files))
    return [getattr(model, name)(*arguments) for name, *arguments in calls][-1]


def both(kind, files, *calls):
    interpret = "setPreferableBackend", dnn.DNN_BACKEND_REFERENCE  # Quicker than compiling, for one run.
    return use(dnn, kind, files, [interpret, *calls]), opencv4.call(use, kind, files, calls)


def network(folder, finish=lambda g, x: x):
    g = GraphDef()
    finish(g, g.conv(g.input(1, 20, 24, 3), noise(3, 3, 3, 6) / 5, 2, data_format="NHWC"))
    (folder / "net.pb").write_bytes(g.binary())
    return [folder / "net.pb"]


def assert_same_detections(ours, theirs):
    assert len(theirs[0]) > 1
    np.testing.assert_array_equal(ours[0], theirs[0], strict=True)
    np.testing.assert_allclose(ours[1], theirs[1], atol=1e-4, strict=True)
    np.testing.assert_allclose(ours[2], theirs[2], atol=1, strict=True)


@pytest.mark.parametrize(
    "calls",
    [
        [PARAMS],
        [("setInputScale", 0.5), ("setInputMean", (1, 2, 3)), ("setInputCrop", True)],
        [("setInputSize", 24, 20), ("setInputScale", (0.1, 0.2, 0.3)), ("setInputSwapRB", True)],
    ],
)
def test_predict(calls, tmp_path):
    (ours,), (theirs,) = both("Model", network(tmp_path), ("setInputSize", (24, 20)), *calls, ("predict", FRAME))
    opencv4.assert_close(ours, theirs)


@pytest.mark.parametrize("softmax", [False, True])
def test_classify(softmax, tmp_path):
    calls = PARAMS, ("setEnableSoftmaxPostProcessing", softmax), ("classify", FRAME)
    ours, theirs = both("ClassificationModel", network(tmp_path), *calls)
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert list(map(type, ours)) == [int, float]


def test_segment(tmp_path):
    np.testing.assert_array_equal(
        *both("SegmentationModel", network(tmp_path), PARAMS, ("segment", FRAME)), strict=True
    )


def test_keypoints_from_heat_maps(tmp_path):
    ours, theirs = both("KeypointsModel", network(tmp_path), PARAMS, ("estimate", FRAME, 1.0))
    assert 0 < (theirs == -1).sum() < theirs.size
    np.testing.assert_array_equal(ours, theirs, strict=True)


def test_keypoints_as_coordinates(tmp_path):
    files = network(tmp_path, lambda g, x: g.Reshape(x, [1, -1, 2]))
    opencv4.assert_close(*both("KeypointsModel", files, PARAMS, ("estimate", FRAME)))


def test_detect_with_ssd(tmp_path):
    files = [tmp_path / "ssd.pb", tmp_path / "ssd.pbtxt"]
    for path, content in zip(files, detector()):
        path.write_bytes(content)
    assert_same_detections(*both("DetectionModel", files, PARAMS, ("detect", FRAME, 0.3)))
    assert both("DetectionModel", files, PARAMS, ("detect", FRAME, 1.1)) == (((), (), ()),) * 2


@pytest.mark.slow
@pytest.mark.parametrize(("overlap", "across"), [(0, False), (0.4, False), (0.2, True)])
def test_detect_with_yolo(overlap, across):
    files = [shared(f"darknet/yolo-fastest-1.1.{suffix}") for suffix in ("cfg", "weights")]
    frame = np.array(Image.open(shared("images/dog.jpg")))
    calls = ("setInputParams", 1 / 255, (160, 160)), ("setNmsAcrossClasses", across), ("detect", frame, 0.25, overlap)
    assert_same_detections(*both("DetectionModel", files, *calls))


def yolo(folder, version, classes=3, unit=1):
    """On a blob of 64x64 it finds five boxes. The last is the surer the more there is in the first channel."""
    cells = sum((64 // stride) ** 2 for stride in (8, 16, 32))
    rows, by_colour = np.zeros((2, cells * (3 if version == 5 else 1), 4 + classes), np.float32)
    rows[:, :4] = 32, 32, 8, 8
    rows[[3, 9, 10, 15, 20], :7] = [
        [16, 16, 16, 8, 0.1, 0.875, 0],
        [17, 16, 16, 8, 0, 0.75, 0],  # overlaps the first
        [16, 17, 16, 8, 0.625, 0, 0],  # does too, but is of another class
        [4, 60, 16, 16, 0, 0, 0.5625],  # crosses two edges
        [48, 32, 8, 8, 0, 0, 0],
    ]
    rows[:, :4] /= unit
    by_colour[20, 6] = 1
    if version == 5:
        rows[:, 4:] /= 0.875
        rows, by_colour = np.insert(rows, 4, 0.875, axis=1), np.insert(by_colour, 4, 0, axis=1)
    else:
        rows, by_colour = rows.T, by_colour.T
    nodes = [
        helper.make_node("Slice", ["x", "starts", "ends"], ["corner"]),
        helper.make_node("Reshape", ["corner", "flat"], ["pixel"]),
        helper.make_node("Min", ["pixel", "one"], ["level"]),
        helper.make_node("Mul", ["by_colour", "level"], ["extra"]),
        helper.make_node("Add", ["rows", "extra"], ["y"]),
    ]
    constants = {"starts": [0] * 4, "ends": [1] * 4, "flat": [1], "one": np.float32([1])}
    model = make_model(nodes, {}, constants=constants | {"rows": rows[None], "by_colour": by_colour[None]})
    model.graph.input.append(helper.make_tensor_value_info("x", 1, [1, 3, 64, 64]))
    onnx.save(model, folder / "yolo.onnx")
    return folder / "yolo.onnx"


@pytest.mark.parametrize("version", [5, 8])
@pytest.mark.parametrize(("classes", "unit"), [(3, 1), (3, 64), (300, 1)], ids=["pixels", "fractions", "many classes"])
def test_detect_with_an_export_of_yolo(version, classes, unit, tmp_path):
    model = dnn.DetectionModel(yolo(tmp_path, version, classes=classes, unit=unit))
    model.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
    frame = np.zeros((128, 256, 3), np.uint8)
    boxes = np.int32([[32, 26, 64, 16], [32, 24, 64, 16], [0, 104, 48, 24]])
    expected = np.int32([0, 1, 2]), np.float32([0.625, 0.875, 0.5625]), boxes
    assert_same_detections(model.detect(frame, 0.5, 0.4), expected)
    assert len(model.detect(frame)[0]) == 4
    assert model.setNmsAcrossClasses(True).detect(frame, 0.5, 0.4)[0].tolist() == [1, 2]
    assert model.setInputCrop(True).detect(frame, 0.8)[2].tolist() == [[80, 24, 32, 16]]
    assert model.detect(frame, 0.9) == ((), (), ())


@pytest.mark.parametrize(
    "table",
    [np.full((40, 97), 1 / 97), noise(197, 192), np.tile([10, 10, 50, 50, 0.9, 17], (300, 1)), np.ones((84, 4))],
    ids=["probabilities", "features", "a column of classes", "no scores"],
)
def test_other_tables_are_not_taken_for_yolos(table):
    assert yolo_rows([table[None]], (64, 64)) is None


def test_the_size_starts_as_declared_and_setters_chain(tmp_path):
    model = dnn.Model(dnn.readNet(*network(tmp_path)))
    assert model.setInputSwapRB(True).setInputMean(3).predict(FRAME)[0].shape == (1, 6, 10, 12)


def sized_detector(folder):
    """Like Faster R-CNN, it reads `im_info`, and gives its one box in the blob's pixels."""
    fields = "num_classes: 2 share_location: true background_label_id: 0 code_type: CENTER_SIZE keep_top_k: 1"
    text = """
        input: "data" input_shape { dim: 1 dim: 3 dim: 20 dim: 24 }
        input: "im_info" input_shape { dim: 1 dim: 3 }
        layer { name: "mean" type: "Pooling" bottom: "data" top: "mean"
                pooling_param { pool: AVE global_pooling: true } }
        layer { name: "flat" type: "Flatten" bottom: "mean" top: "flat" }
        layer { name: "both" type: "Concat" bottom: "flat" bottom: "im_info" top: "both" }"""
    # The box's right edge lies beyond the blob's, and its bottom is half of the height in `im_info`.
    biases = {"offsets": [0, 0, 0, 0], "scores": [0.1, 0.9], "corners": [2, 3, 40, 0, 1, 1, 1, 1]}
    weights = {name: [np.zeros((len(bias), 6)), bias] for name, bias in biases.items()}
    weights["corners"][0][3, 3] = 0.5
    for name, bias in biases.items():
        text += f"""
        layer {{ name: "{name}" type: "InnerProduct" bottom: "both" top: "{name}"
                 inner_product_param {{ num_output: {len(bias)} }} }}"""
    text += f"""
        layer {{ name: "priors" type: "Reshape" bottom: "corners" top: "priors"
                 reshape_param {{ shape {{ dim: 1 dim: 2 dim: 4 }} }} }}
        layer {{ name: "out" type: "DetectionOutput" bottom: "offsets" bottom: "scores" bottom: "priors" top: "out"
                 detection_output_param {{ {fields} nms_param {{ nms_threshold: 0.3 }} }} }}"""
    (folder / "sized.prototxt").write_text(text)
    (folder / "sized.caffemodel").write_bytes(caffemodel(weights))
    return [folder / "sized.caffemodel", folder / "sized.prototxt"]


def test_im_info_is_filled_in(tmp_path):
    calls = ("setInputSize", (30, 16)), ("setOutputNames", ["both"]), ("predict", FRAME)
    (ours,), (theirs,) = both("Model", sized_detector(tmp_path), *calls)
    np.testing.assert_allclose(ours[0, 3:], [16, 30, 1.6])
    opencv4.assert_close(ours, theirs)


def test_with_im_info_boxes_are_in_the_resized_picture(tmp_path):
    ours, theirs = both("DetectionModel", sized_detector(tmp_path), PARAMS, ("detect", FRAME))
    assert ours[2].tolist() == theirs[2].tolist() == [[2, 3, 22, 8]]


class SlowNet(dnn.Net):
    """It gives other threads time to come between setting an input and the forward."""

    def setInput(self, *arguments):
        super().setInput(*arguments)
        time.sleep(0.02)


METHODS = {
    "Model": "predict",
    "ClassificationModel": "classify",
    "SegmentationModel": "segment",
    "KeypointsModel": "estimate",
    "DetectionModel": "detect",
}
SHARINGS = {
    "the model": lambda model, net: model,
    "the net": lambda model, net: type(model)(net),
    "a copy": lambda model, net: copy.copy(model),
    "a copy of the net": lambda model, net: type(model)(copy.copy(net)),
    "a pickle": lambda model, net: pickle.loads(pickle.dumps(model)),
}


@pytest.mark.parametrize(
    ("kind", "sharing"), [*((kind, "the model") for kind in METHODS), *(("Model", how) for how in list(SHARINGS)[1:])]
)
def test_each_thread_gets_the_answer_for_its_own_picture(kind, sharing, tmp_path):
    read = dnn.readNetFromTensorflow(*detector()) if kind == "DetectionModel" else dnn.readNet(*network(tmp_path))
    net = SlowNet(read._graph)
    net.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
    first = getattr(dnn, kind)(net)
    models, frames = [first, SHARINGS[sharing](first, net)], [FRAME, 255 - FRAME]
    for model in models:
        model.setInputParams(*PARAMS[1:])

    def answer(model, frame):
        return pickle.dumps(getattr(model, METHODS[kind])(frame))

    alone = list(map(answer, models, frames))
    assert alone[0] != alone[1]
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(answer, models, frames)) == alone


def test_refusals(tmp_path):
    with pytest.raises(dnn.error, match="DetectionOutput or Region, not in Convolution"):
        dnn.DetectionModel(*network(tmp_path)).detect(FRAME)
    with pytest.raises(dnn.error, match="call setInputSize"):
        dnn.Model(dnn.readNetFromTensorflow(*detector())).predict(FRAME)
    with pytest.raises(dnn.error, match="2 outputs: choose one"):
        dnn.ClassificationModel(*network(tmp_path, lambda g, x: (g.Relu(x), g.Neg(x)))).classify(FRAME)
