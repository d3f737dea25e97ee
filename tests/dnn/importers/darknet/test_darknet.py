import struct

import numpy as np
import pytest
from PIL import Image

import dnn
from tests.dnn import opencv4
from tests.dnn.importers.generated import assert_like_opencv, darknet_file, darknet_weights, noise, shared


def cfg(layers):
    """A cfg for 8x12 images of 4 channels, from sections and keys that are separated by spaces."""
    return "\n".join(f"[net] width=12 height=8 channels=4 momentum=.9 {layers}".split()).encode()


def conv(filters, more="activation=linear"):
    return f"[convolutional] filters={filters} size=3 pad=1 {more} "


X = noise(1, 4, 8, 12)
TINY = cfg(conv(2, "batch_normalize=1 activation=leaky") + "[maxpool] size=2 stride=2 pad=1 antialiasing=0 " + conv(3))


def forward(config, weights, image=X):
    net = dnn.readNetFromDarknet(config, weights)
    net.setInput(image)
    return net.forward()


def yolo_fastest():
    photo = np.asarray(Image.open(shared("images/dog.jpg")))
    files = shared("darknet/yolo-fastest-1.1.cfg"), shared("darknet/yolo-fastest-1.1.weights")
    return files, dnn.blobFromImage(photo, 1 / 255, (320, 320))


@pytest.mark.slow
def test_yolo_fastest_gives_opencvs_outputs():
    files, blob = yolo_fastest()
    assert_like_opencv("readNetFromDarknet", *files, inputs=blob, compiled=True)


@pytest.mark.slow
def test_yolo_fastest_finds_the_dog_the_bicycle_and_the_car():
    files, blob = yolo_fastest()
    rows = np.vstack(list(opencv4.observe(dnn.readNet(*files), blob).outputs.values()))
    classes = shared("darknet/coco.names").read_text().splitlines()
    for name, centre in {"dog": (0.3, 0.65), "bicycle": (0.5, 0.5), "car": (0.75, 0.22)}.items():
        best = rows[rows[:, 5 + classes.index(name)].argmax()]
        assert best[5 + classes.index(name)] > 0.25
        np.testing.assert_allclose(best[:2], centre, atol=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov2", "yolov3-tiny", "yolov4-tiny", "yolov4"])
def test_bare_definition_with_generated_weights_is_like_opencvs(name):
    config, image = shared(f"darknet/{name}.cfg").read_bytes(), noise(1, 3, 64, 96) / 4
    assert_like_opencv("readNetFromDarknet", config, darknet_weights(config, image), inputs=image, compiled=True)


ANCHORS = "classes=2 num=3 anchors=2,3,4.5,2,6,7 jitter=.3"


SECTIONS = [
    "".join(conv(4, f"activation={name}") for name in ["leaky", "mish", "swish", "logistic", "relu", "tanh"]),
    conv(6, "batch_normalize=1 groups=2 stride=2 activation=leaky") + "[convolutional] filters=2 size=3 padding=2",
    conv(4) + "[maxpool] size=2 stride=1 [maxpool] size=5 stride=1 [maxpool] size=3 stride=2 padding=0",
    conv(5) + "[dropout] probability=.2 [avgpool] [softmax] groups=1 [cost] type=sse",
    conv(2) + "[connected] output=7 activation=leaky [connected] output=3 activation=linear",
    conv(6) + conv(2) + "[route] layers=0 groups=3 group_id=1 [route] layers=-1,1,-3 [upsample] stride=2",
    conv(4) + conv(4) + "[shortcut] from=-2 activation=leaky [shortcut] from=0 alpha=.5 [sam] from=1",
    conv(6) + conv(2) + conv(4) + "[shortcut] from=0 [shortcut] from=1",
    conv(4) + "[avgpool] [convolutional] filters=4 size=1 activation=logistic [scale_channels] from=0",
    conv(8) + "[reorg] stride=2",
    conv(2) + "[crop] crop_height=4 crop_width=7 flip=1",
    conv(21) + f"[region] {ANCHORS} softmax=1 coords=4 thresh=.3",
    conv(14) + f"[yolo] {ANCHORS} mask=2,0 scale_x_y=1.1",
    conv(14) + f"[yolo] {ANCHORS} mask=1,2 nms_threshold=.3",
    conv(7, "activation=logistic") + f"[yolo] {ANCHORS} mask=1 new_coords=1 scale_x_y=2",
]


@pytest.mark.parametrize("images", [1, 2])
@pytest.mark.parametrize("layers", SECTIONS, ids=range(15))
def test_sections_are_like_opencvs(layers, images):
    image = noise(1 if "scale_channels" in layers else images, 4, 8, 12)  # OpenCV fails on a batch there.
    assert_like_opencv("readNetFromDarknet", cfg(layers), darknet_weights(cfg(layers), image), inputs=image)


def test_reorg3d_puts_each_place_in_a_block_in_channels_of_its_own():
    config = cfg("[reorg3d] stride=2 [convolutional] filters=16 size=1 activation=linear")
    expected = np.concatenate([X[..., row::2, column::2] for row in (0, 1) for column in (0, 1)], axis=1)
    opencv4.assert_close(forward(config, darknet_file(np.zeros(16), np.eye(16))), expected)


def test_a_connected_layers_batch_norm_follows_its_weights():
    """That is how Darknet writes it. OpenCV expects a convolution's order."""
    matrix = noise(2, X.size)
    weights = darknet_file([1, 2], matrix, [3, 4], [5, 6], [4, 16])
    expected = (X.reshape(1, -1) @ matrix.T - [5, 6]) / [2, 4] * [3, 4] + [1, 2]
    opencv4.assert_close(forward(cfg("[connected] output=2 batch_normalize=1"), weights), expected)


@pytest.mark.slow
def test_cross_batch_norm_is_batch_norm_and_keys_for_training_change_nothing():
    config = TINY.replace(b"batch_normalize=1", b"cbn=1") + b"\n[upsample]\nscale=1.0\n[cost]\nscale=5"
    weights = darknet_weights(TINY, X)
    np.testing.assert_array_equal(forward(config, weights), forward(TINY, weights))


@pytest.mark.filterwarnings("error")
def test_numbers_too_large_for_float32_become_infinite_without_a_warning():
    net = dnn.readNetFromDarknet(cfg(conv(7) + "[yolo] classes=2 num=1 anchors=1e300,2"))
    assert net.getParam("yolo_1").tolist() == [[np.inf, 2]]


def test_dilation_and_separate_strides():
    taps = np.zeros((1, 4, 3, 3))
    taps[0, 0, 2, 2] = 1
    result = forward(cfg(conv(1, "dilation=2 stride_x=2")), darknet_file([0], taps))
    np.testing.assert_allclose(result, np.pad(X[:, :1, 2:, 2:], [(0, 0), (0, 0), (0, 2), (0, 2)])[..., ::2], atol=1e-6)


def test_a_route_takes_its_group_from_every_layer():
    result = forward(cfg("[dropout] [route] layers=0,0 groups=2 group_id=1"), darknet_file())
    np.testing.assert_array_equal(result, X[:, [2, 3, 2, 3]])


def test_the_old_header_is_four_bytes_shorter():
    weights = darknet_weights(TINY, X)
    np.testing.assert_array_equal(forward(TINY, struct.pack("<4i", 0, 1, 0, 9) + weights[20:]), forward(TINY, weights))


def test_text_as_people_save_it():
    text = b"\xef\xbb\xbf; r\xe9seau\r\n" + TINY.replace(b"activation", b"Activation").replace(b"=", b" =\t").replace(
        b"\n", b"  # \xe7\xbd\x91\r\n\r\n "
    )
    weights = darknet_weights(TINY, X)
    np.testing.assert_array_equal(forward(text, weights), forward(TINY, weights))


def test_a_definition_without_weights_has_names_and_shapes():
    net = dnn.readNetFromDarknet(TINY)
    assert net.getLayerNames() == ("conv_0", "bn_0", "leaky_1", "pool_1", "conv_2")
    assert tuple(net.getLayersShapes([X.shape])[2][-1][0]) == (1, 3, 4, 6)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-4], "layer 'conv_2': the weights file is truncated.*has 564 bytes.*calls for 568"),
        (lambda data: data[:30], "layer 'conv_0': the weights file is truncated"),
        (lambda data: data + b"\0", "the weights file is too long"),
        (lambda data: data[:9], "the weights file has only 9 bytes"),
        (lambda data: b"<!DOCTYPE html>" + data, "this is not a Darknet weights file"),
    ],
)
def test_bad_weights_are_named(tmp_path, damage, message):
    (tmp_path / "n.cfg").write_bytes(TINY)
    (tmp_path / "n.weights").write_bytes(damage(darknet_weights(TINY, X)))
    with pytest.raises(dnn.error, match=f"n.weights: {message}"):
        dnn.readNetFromDarknet(tmp_path / "n.cfg", tmp_path / "n.weights")


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("", r"must have \[net\] and then its layers"),
        ("[dropout] oops", "line 7 is neither"),
        ("[dropout] [route] layers=1", r"\[route\] on line 7.*must name earlier sections"),
        ("[convolutional] size=3", r"\[convolutional\] on line 6.*filters is missing"),
        (conv("many"), "filters must be a whole number.*'many'"),
        (conv(2000000000), "too large"),
        (conv(6, "groups=3"), "4 channels cannot be divided into 3 groups"),
        (conv(255) + f"[yolo] {ANCHORS} mask=0,1", "need filters=14 before, not 255"),
        (conv(7) + f"[yolo] {ANCHORS} mask=3", "outside the 3 anchors"),
        (conv(4, "xnor=1 activation=plse") + "[lstm] output=9", "xnor=1.*conv_0.*plse.*plse_1.*lstm.*lstm_1"),
        ("[maxpool] maxpool_zero_nonmax=1", "maxpool_zero_nonmax=1"),
        ("[softmax] groups=2 [upsample] stride=2 scale=3", "groups=2.*scale=3"),
    ],
)
def test_a_bad_cfg_is_named(tmp_path, layers, message):
    (tmp_path / "n.cfg").write_bytes(cfg(layers))
    (tmp_path / "n.weights").write_bytes(darknet_file([0]))
    with pytest.raises(dnn.error, match=f"n.cfg: .*{message}"):
        dnn.readNetFromDarknet(tmp_path / "n.cfg", tmp_path / "n.weights")
