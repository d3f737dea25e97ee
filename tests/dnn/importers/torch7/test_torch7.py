import numpy as np
import pytest

import dnn
from tests.dnn import opencv4
from tests.dnn.importers.generated import assert_like_opencv, noise, shared
from tests.dnn.importers.torch7.writer import Closure, Object, View, dumps, nn

X = noise(2, 3, 8, 6)


def window(size, stride=1, pad=0):
    return {"kW": size, "kH": size, "dW": stride, "dH": stride, "padW": pad, "padH": pad}


def conv(filters, size=3, pad=1, kind="SpatialConvolution", weight=None, **more):
    weight = noise(filters, 3, size, size) if weight is None else weight
    return nn(kind, nOutputPlane=filters, weight=weight, bias=noise(filters), **(window(size, 1, pad) | more))


def batch_norm(**fields):
    return nn("SpatialBatchNormalization", eps=0.01, running_mean=noise(3), train=True, **fields)


def unpooled():
    indices = np.ones(1, np.float32)
    pool = nn("SpatialMaxPooling", **window(2, 2), ceil_mode=False, indices=indices)
    return [pool, conv(3), nn("SpatialMaxUnpooling", indices=indices, pooling=pool)]


def saved(tmp_path, value, binary=True):
    path = tmp_path / "net.t7"
    path.write_bytes(dumps(value, binary))
    return path


def forward(tmp_path, *modules):
    net = dnn.readNetFromTorch(saved(tmp_path, nn("Sequential", *modules)))
    net.setInput(X)
    return net.forward()


SIDES = {"pad_l": 1, "pad_r": 2, "pad_t": 3, "pad_b": 0}
NETWORKS = {
    "convolution": [conv(4, dW=2, padH=0), nn("ReLU", threshold=0), nn("Tanh"), nn("Sigmoid")],
    "matrix weights": [conv(2, kind="SpatialConvolutionMM", weight=noise(2, 27).astype(np.float64))],
    "dilated": [conv(2, kind="SpatialDilatedConvolution", dilationW=2, dilationH=1)],
    "full": [conv(2, kind="SpatialFullConvolution", weight=noise(3, 2, 3, 3), dW=2, dH=2, adjW=1, adjH=0)],
    "max pooling": [nn("SpatialMaxPooling", **window(3, 2), ceil_mode=True)],
    "average pooling": [
        nn("SpatialAveragePooling", **window(3, 2, 1), ceil_mode=False, count_include_pad=True),
        nn("SpatialAveragePooling", **window(2, 1, 1), ceil_mode=True, count_include_pad=False),
    ],
    "norm pooling": [
        nn(
            "SpatialLPPooling",
            nn("Square"),
            nn("SpatialAveragePooling", **window(2), ceil_mode=False),
            nn("MulConstant", constant_scalar=4),
            nn("Sqrt"),
            nn("Power", pow=1.5),
        )
    ],
    "unpooling": unpooled(),
    "batch norm": [batch_norm(running_var=noise(3) ** 2, weight=noise(3, seed=1), bias=noise(3, seed=2))],
    "old batch norm": [batch_norm(running_std=np.float32([1, 2, 3]))],
    "instance norm": [nn("InstanceNormalization", eps=1e-5, nOutput=3, weight=noise(3), bias=noise(3, seed=1))],
    "lrn": [nn("SpatialCrossMapLRN", size=3, alpha=0.5, beta=0.75, k=2)],
    "linear": [
        nn("View", size=(144,)),
        nn("Linear", weight=noise(5, 144), bias=noise(5)),
        nn("Normalize", p=2, eps=1e-10),
    ],
    "reshape": [nn("Reshape", size=(-1,), batchMode=True), nn("Normalize", p=1), nn("Reshape", size=(12, 12))],
    "softmax": [nn("SoftMax")],
    "log softmax": [nn("LogSoftMax")],
    "prelu": [nn("PReLU", nOutputPlane=3, weight=noise(3)), nn("PReLU", nOutputPlane=0, weight=noise(1))],
    "dropout": [nn("Dropout", p=0.5, v2=True), nn("SpatialDropout", p=0.25), nn("Identity")],
    "padding": [nn("Padding", dim=1, pad=2, nInputDim=3, value=0.5, index=1), nn("Padding", dim=3, pad=-1)],
    "spatial padding": [nn("SpatialReflectionPadding", **SIDES), nn("SpatialZeroPadding", **SIDES)],
    "upsampling": [nn("SpatialUpSamplingNearest", scale_factor=2), nn("ShaveImage", size=3)],
    "concat": [nn("Concat", conv(2), nn("Sequential", conv(1), nn("ReLU")), dimension=2), nn("Tanh")],
    "depth concat": [nn("Inception", nn("DepthConcat", conv(2), conv(1, 4, 0), dimension=2), transfer=nn("ReLU"))],
    "residual": [nn("ConcatTable", conv(3), nn("Identity")), nn("CAddTable"), nn("ReLU")],
    "join": [nn("ConcatTable", conv(3), nn("Tanh")), nn("JoinTable", dimension=4)],
    "parallel": [nn("Parallel", nn("Tanh"), nn("ReLU"), nn("Sigmoid"), inputDimension=2, outputDimension=3)],
}


@pytest.mark.parametrize("name", NETWORKS)
def test_modules_are_like_opencvs(tmp_path, name):
    images = X[:1] if name == "unpooling" else X  # OpenCV fails on a batch there.
    assert_like_opencv("readNetFromTorch", saved(tmp_path, nn("Sequential", *NETWORKS[name])), inputs=images)


def test_ascii_and_training_statistics_are_like_opencvs(tmp_path):
    path = saved(tmp_path, nn("Sequential", conv(3), *NETWORKS["batch norm"]), binary=False)
    seen = assert_like_opencv("readNetFromTorch", path, False, False, inputs=X)
    assert seen.names == ["l1_Convolution", "l2_MVN", "l3_BatchNorm"]


def test_a_checkpoint_keeps_its_network_in_a_table(tmp_path):
    checkpoint = {"opt": {"rate": 0.1, "name": "style"}, "model": nn("Sequential", conv(2)), "losses": [3, 2]}
    assert_like_opencv("readNetFromTorch", saved(tmp_path, checkpoint), inputs=X)


def test_tables_flow_between_containers(tmp_path):
    inner = nn("ConcatTable", nn("Abs"), nn("AddConstant", constant_scalar=1))
    each = nn("ParallelTable", nn("CMulTable"), nn("LeakyReLU", negval=0.5))
    both = nn("ConcatTable", nn("CMaxTable"), nn("SelectTable", index=-1))
    result = forward(
        tmp_path, nn("ConcatTable", inner, nn("Identity")), each, both, nn("JoinTable", dimension=1, nInputDims=3)
    )
    leaky = np.maximum(X, X / 2)
    opencv4.assert_close(result, np.concatenate([np.maximum(abs(X) * (X + 1), leaky), leaky], 1), 1e-6)


@pytest.mark.slow
def test_unpooling_restores_an_odd_size_under_overlapping_windows(tmp_path):
    pool = nn("SpatialMaxPooling", **window(3, 2, 1))
    result = forward(tmp_path, pool, nn("SpatialMaxUnpooling", pooling=pool))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(X, [(0, 0)] * 2 + [(1, 1)] * 2, "edge"), (3, 3), (2, 3))
    np.testing.assert_array_equal(result, X * np.isin(X, windows[:, :, ::2, ::2].max((4, 5))))


def test_functions_are_skipped_and_cudnn_modules_are_read(tmp_path):
    result = forward(tmp_path, Object("cudnn.ReLU", hook=Closure("os.exit(1)"), inplace=True))
    np.testing.assert_array_equal(result, np.maximum(X, 0))


@pytest.mark.parametrize("binary", [True, False])
def test_read_torch_blob_follows_strides_and_offset(tmp_path, binary):
    blob = dnn.readTorchBlob(saved(tmp_path, View(np.arange(9.0), (2, 3), (1, 3), 1), binary), binary)
    assert (blob.dtype, blob.tolist()) == (np.float32, [[1, 4, 7], [2, 5, 8]])


@pytest.mark.parametrize("name", ["floattensor", "doubletensor"])
def test_read_torch_blob_on_files_from_torch(name):
    def theirs(cv2, path):
        return cv2.dnn.readTorchBlob(path)

    path = str(shared(f"torch/{name}.t7"))
    np.testing.assert_array_equal(dnn.readTorchBlob(path), opencv4.call(theirs, path), strict=True)


def test_every_truncation_is_refused():
    data = dumps(nn("Sequential", conv(1, 1, 0)))
    for length in range(1, len(data)):
        with pytest.raises(dnn.error, match="truncated"):
            dnn.readNetFromTorch(data[:length])


def nested(depth, copies=1):
    return nn("Sequential", *[nested(depth - 1, copies)] * copies) if depth else nn("Sequential", modules=[])


def cycle():
    loop = nn("Sequential", nn("ReLU"))
    loop.fields["modules"].append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (cycle(), "cycle"),
        (nested(60), "nested too deeply"),
        (nested(8, 100), "too many nodes"),
        (noise(3), "must hold one network, but holds 0"),
        (conv(2, weight=View(noise(9), (2, 3, 3, 3), (27, 9, 3, 1))), "does not lie inside its storage"),
        (conv(2, weight=View(noise(9), (2**15, 2**15), (0, 0))), "absurd"),
        (conv(2, weight=noise(2, 3, 5, 5)), "layer 'l1_Convolution': the weights do not fit"),
        (nn("Linear"), "layer 'l1_Linear': the Linear has no tensor 'weight'"),
        (nn("CAddTable"), "needs a table"),
        (nn("SpatialMaxUnpooling"), "its pooling is not among"),
        (nn("Sequential", nn("LSTM"), nn("Threshold"), nn("Padding", index=2)), "LSTM.*nn.Threshold.*index 2"),
    ],
)
def test_a_bad_file_is_named(tmp_path, value, message):
    with pytest.raises(dnn.error, match=f"net.t7: .*{message}"):
        dnn.readNetFromTorch(saved(tmp_path, value))


def test_ascii_read_as_binary_says_so(tmp_path):
    with pytest.raises(dnn.error, match="isBinary=False"):
        dnn.readNetFromTorch(saved(tmp_path, nn("ReLU"), binary=False))
