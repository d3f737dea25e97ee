import numpy as np
import pytest
from PIL import Image

import dnn
from dnn.importers.caffe.caffemodel import SCHEMA
from tests.dnn.importers.generated import assert_like_opencv, caffe_weights, caffemodel, noise, shared

TINY = """
name: "tiny"
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: 1 dim: 2 dim: 4 dim: 4 } } }
layer {
  name: "conv" type: "Convolution" bottom: "data" top: "features"
  param { lr_mult: 1 }
  convolution_param { num_output: 3 kernel_size: 1 weight_filler { type: "xavier" } }
}
layer { name: "step" type: "ReLU" bottom: "features" top: "features" }
layer { name: "step" type: "Power" bottom: "features" top: "features" power_param { shift: 1 } }
"""
X, FILTERS, BIAS = noise(1, 2, 4, 4), noise(3, 2, 1, 1), noise(3)
WEIGHTS = caffemodel({"conv": [FILTERS, BIAS]})
CONVOLVED = np.einsum("oc,nchw->nohw", FILTERS[..., 0, 0], X) + BIAS[:, None, None]


def forward(prototxt, weights=WEIGHTS, name=""):
    net = dnn.readNetFromCaffe(prototxt.encode() if isinstance(prototxt, str) else prototxt, weights)
    net.setInput(X)
    return net.forward(name)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size"), [("mtcnn_det1", (37, 51)), ("mtcnn_det2", (24, 24)), ("ultraface_slim320", (320, 240))]
)
def test_trained_model_gives_opencvs_outputs(name, size):
    photo = np.asarray(Image.open(shared("images/dog.jpg")))
    files = shared(f"caffe/{name}.prototxt"), shared(f"caffe/{name}.caffemodel")
    assert_like_opencv(
        "readNetFromCaffe", *files, inputs=dnn.blobFromImage(photo, 1 / 128, size, (127.5,) * 3), compiled=True
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "side", "before_softmax"),
    [
        ("age_v1layers", 99, "fc8"),
        ("alexnet", 67, "fc8"),
        ("googlenet", 224, "loss3/classifier"),
        ("mobilenet_ssd", 96, "mbox_conf"),
        ("res10_ssd", 300, "mbox_conf"),
        ("resnet50", 224, "fc1000"),
        ("squeezenet_v1.1", 67, "pool10"),
    ],
)
def test_bare_definition_with_generated_weights_is_like_opencvs(name, side, before_softmax):
    prototxt, image = shared(f"caffe/{name}.prototxt").read_bytes(), noise(1, 3, side, side) / 8
    weights = caffemodel(caffe_weights(prototxt, image), old_syntax=name == "age_v1layers")
    last = "detection_out" if "ssd" in name else "prob"
    assert_like_opencv(
        "readNetFromCaffe", prototxt, weights, inputs=image, outputs=[before_softmax, last], compiled=True
    )


def test_in_place_layers_and_repeated_names():
    seen = assert_like_opencv("readNetFromCaffe", TINY.encode(), WEIGHTS, inputs=X)
    assert seen.names == ["features", "step", "step_1"]


def test_a_layers_name_gives_its_own_result_even_if_the_next_works_in_place():
    np.testing.assert_allclose(forward(TINY, name="conv"), CONVOLVED, atol=1e-5)
    np.testing.assert_allclose(forward(TINY, name="step"), np.maximum(CONVOLVED, 0), atol=1e-5)


def test_old_syntax():
    prototxt = b"""
        input: "data" input_dim: 1 input_dim: 2 input_dim: 4 input_dim: 4
        layers { name: "conv" type: CONVOLUTION bottom: "data" top: "conv" blobs_lr: 1
                 convolution_param { num_output: 3 kernel_size: 1 } }
        layers { name: "tanh" type: TANH bottom: "conv" top: "conv" }
        layers { name: "fc" type: INNER_PRODUCT bottom: "conv" top: "fc" inner_product_param { num_output: 5 } }
    """
    weights = caffemodel({"conv": [FILTERS, BIAS], "fc": [noise(5, 48), noise(5)]}, old_syntax=True)
    seen = assert_like_opencv("readNetFromCaffe", prototxt, weights, inputs=X)
    assert seen.types == ["Convolution", "TanH", "InnerProduct"]


@pytest.mark.parametrize(
    "stored", [lambda a: {"double_data": a}, lambda a: {"raw_data_type": 2, "raw_data": a.astype("<f2").tobytes()}]
)
def test_weights_in_other_precisions(stored):
    blobs = [{"shape": {"dim": array.shape}, **stored(array.ravel())} for array in (FILTERS, BIAS)]
    weights = SCHEMA.new("Net", layer=[{"name": "conv", "blobs": blobs}]).SerializeToString()
    np.testing.assert_allclose(forward(TINY, weights, "conv"), CONVOLVED, atol=1e-2)


def test_training_layers_are_left_out():
    loss = 'layer { name: "loss" type: "HingeLoss" bottom: "features" bottom: "label" include { phase: TRAIN } }'
    assert dnn.readNetFromCaffe((TINY + loss).encode()).getLayerNames() == ("features", "step", "step_1")


def test_text_as_people_save_it():
    text = b"\xef\xbb\xbf# r\xe9seau \xe7\xbd\x91\r\n" + TINY.replace("\n", " # note\r\n\t").encode()
    np.testing.assert_array_equal(forward(text), forward(TINY))


def test_a_definition_without_weights_has_shapes_and_takes_blobs_later():
    net = dnn.readNetFromCaffe(TINY.encode())
    assert [tuple(shapes[0]) for shapes in net.getLayersShapes([X.shape])[2][1:]] == [(1, 3, 4, 4)] * 3
    net.setInput(X)
    with pytest.raises(dnn.error, match=r"layer 'features'.*no weights"):
        net.forward()
    net.getLayer("features").blobs = [FILTERS, BIAS]
    np.testing.assert_allclose(net.forward("conv"), CONVOLVED, atol=1e-5)


def test_an_unknown_layer_reaches_a_custom_class_with_its_parameters_and_blobs():
    class Gain:
        def __init__(self, params, blobs):
            self.gain = params["gain"] * blobs[0].item()

        def getMemoryShapes(self, inputs):
            return inputs

        def forward(self, inputs):
            return [inputs[0] * self.gain]

    prototxt = 'input: "x" layer { name: "g" type: "Gain" bottom: "x" top: "y" gain_param { gain: 1.5 } }'
    dnn.registerLayer("Gain", Gain)
    try:
        np.testing.assert_allclose(forward(prototxt, caffemodel({"g": [[2]]})), 3 * X)
    finally:
        dnn.unregisterLayer("Gain")


def test_all_that_is_unsupported_is_listed_at_once():
    prototxt = TINY.replace('"ReLU"', '"Python"').replace("shift: 1", "twist: 1").replace('"Convolution"', '"Gather"')
    with pytest.raises(dnn.error, match=r"type Gather.*'conv'.*type Python.*'step'.*parameter twist.*'step_1'"):
        forward(prototxt)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('bottom: "data"', 'bottom: "features"', "layer 'conv': it reads the blob 'features', which no earlier"),
        ('top: "features"\n', 'top: "features" top: "more"\n', "layer 'conv': it has 1 bottoms but 2 tops"),
        ('"ReLU" bottom: "features"', '"ReLU" bottom: "data"', "layer 'step': it writes the blob 'features'"),
        ("dim: 4 dim: 4", "dim: 400000 dim: 400000", "input 'data'.*too large"),
        ("num_output: 3", "num_output: 4", r"layer 'features': the weights do not fit.*\(3, 2, 1, 1\)"),
        ("kernel_size: 1", "kernel_size: 3", "layer 'features': the weights do not fit"),
        ('type: "ReLU"', "type: 3", "layer 'step': type must be text"),
        ("shift: 1 } }", "shift: 1 }", "ends before a closing"),
        (TINY, "# nothing", "no layers"),
    ],
)
def test_a_bad_prototxt_is_named(tmp_path, old, new, message):
    (tmp_path / "réseau.prototxt").write_text(TINY.replace(old, new))
    (tmp_path / "w.caffemodel").write_bytes(WEIGHTS)
    with pytest.raises(dnn.error, match=f"réseau.prototxt.*: .*{message}"):
        dnn.readNetFromCaffe(tmp_path / "réseau.prototxt", tmp_path / "w.caffemodel")


def _with_blob(**blob):
    return SCHEMA.new("Net", layer=[{"name": "conv", "blobs": [blob]}]).SerializeToString()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (WEIGHTS[:-3], "truncated"),
        (TINY.encode(), "of another format"),
        (caffemodel({"conv": [FILTERS]}), "layer 'conv': .*bias_term calls for 2 blobs, not 1"),
        (caffemodel({"other": [FILTERS]}), "for another network"),
        (_with_blob(shape={"dim": [2**20, 2**20]}), "layer 'conv': .*too large"),
        (_with_blob(shape={"dim": [2**30]}, data=[1]), "layer 'conv': .* has 1 values"),
    ],
    ids=range(6),
)
def test_a_bad_caffemodel_is_named(tmp_path, weights, message):
    (tmp_path / "n.prototxt").write_text(TINY)
    (tmp_path / "w.caffemodel").write_bytes(weights)
    with pytest.raises(dnn.error, match=f"w.caffemodel: .*{message}"):
        dnn.readNetFromCaffe(tmp_path / "n.prototxt", tmp_path / "w.caffemodel")
