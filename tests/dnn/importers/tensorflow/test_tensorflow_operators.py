"""Each of TensorFlow's operators in a small graph that OpenVINO also runs."""

import math

import numpy as np
import pytest

import dnn
from tests.dnn.importers.generated import noise
from tests.dnn.importers.openvino_peer import assert_nhwc_file_agrees, interpreted, nchw
from tests.dnn.importers.tensorflow.writer import GraphDef

SHAPE = (2, 6, 10, 4)
POOL = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 3, 1]}


def size_of(g, x, start, stop):
    return g.StridedSlice(g.Shape(x), [start], [stop], [1])


def deconvolution(g, x, shape, kernel, stride, padding, **attributes):
    weights = noise(kernel, kernel, 3, 4)
    return g.Conv2DBackpropInput(shape, weights, x, strides=[1, stride, stride, 1], padding=padding, **attributes)


def dilated(g, x, paddings):
    batched = g.conv(g.SpaceToBatchND(x, [2, 3], paddings), noise(3, 3, 4, 5), padding="VALID")
    return g.BatchToSpaceND(batched, [2, 3], [[0, 0], [0, 2]])


def unary(op):
    return lambda g, x: getattr(g, op)(g.AddV2(g.Abs(x), 0.5) if op in ("Log", "Sqrt", "Rsqrt", "Log1p") else x)


def binary(op):
    return lambda g, x: getattr(g, op)(g.Exp(x), noise(10, 1) + 3)


def resize(op, size, **attributes):
    return lambda g, x: getattr(g, op)(x, size or g.Mul(size_of(g, x, 1, 3), 2), **attributes)


UNARY = "Abs Elu Erf Exp Floor Log Log1p Neg Relu Relu6 Rsqrt Selu Sigmoid Softplus Sqrt Square Tanh Softmax LogSoftmax"
BINARY = "Add AddV2 Sub Mul RealDiv Maximum Minimum Pow SquaredDifference FloorDiv FloorMod Greater LessEqual NotEqual"
CASES = {
    **{op: unary(op) for op in UNARY.split()},
    **{op: binary(op) for op in BINARY.split()},
    "uneven SAME": lambda g, x: g.conv(x, noise(2, 3, 4, 5), 2),
    "explicit": lambda g, x: g.conv(x, noise(3, 3, 4, 5), 1, "EXPLICIT", explicit_paddings=[0, 0, 1, 2, 0, 1, 0, 0]),
    "padded first": lambda g, x: g.conv(g.Pad(x, [[0, 0], [0, 1], [2, 1], [0, 0]]), noise(3, 3, 4, 5), 2, "VALID"),
    "depthwise": lambda g, x: g.conv(x, noise(3, 3, 4, 2), op="DepthwiseConv2dNative", dilations=[1, 2, 2, 1]),
    "grouped": lambda g, x: g.conv(g.Relu(g.conv(x, noise(1, 1, 4, 6))), noise(3, 3, 2, 9)),
    "dilated": lambda g, x: dilated(g, x, [[2, 2], [3, 5]]),
    "deconvolution, even": lambda g, x: deconvolution(g, x, [2, 12, 20, 3], 3, 2, "SAME"),
    "deconvolution, odd": lambda g, x: deconvolution(g, x, [2, 11, 19, 3], 4, 2, "SAME"),
    "deconvolution, VALID": lambda g, x: deconvolution(g, x, [2, 13, 21, 3], 3, 2, "VALID"),
    "deconvolution, computed": lambda g, x: deconvolution(
        g, x, g.ConcatV2(g.Mul(size_of(g, x, 0, 3), [1, 2, 2]), [3], 0), 5, 2, "SAME"
    ),
    "MaxPool": lambda g, x: g.MaxPool(x, padding="SAME", **POOL),
    "AvgPool": lambda g, x: g.AvgPool(x, padding="SAME", **POOL),
    **{
        f"{op}, {name}": resize(op, size, **flags)
        for op in ("ResizeBilinear", "ResizeNearestNeighbor")
        for name, size, flags in [
            ("plain", [13, 7], {}),
            ("corners", [12, 8], {"align_corners": True}),
            ("centres", None, {"half_pixel_centers": True}),
        ]
    },
    "DepthToSpace": lambda g, x: g.DepthToSpace(x, block_size=2),
    "SpaceToDepth": lambda g, x: g.SpaceToDepth(x, block_size=2),
    "SpaceToBatchND": lambda g, x: g.SpaceToBatchND(x, [2, 3], [[1, 1], [0, 2]]),
    "BatchToSpaceND": lambda g, x: g.BatchToSpaceND(x, [1, 2], [[1, 0], [2, 3]]),
    "batch norm": lambda g, x: g.FusedBatchNormV3(x, *noise(3, 4), noise(4) ** 2, epsilon=0.01, is_training=False),
    "LeakyRelu": lambda g, x: g.LeakyRelu(x, alpha=0.3),
    "ClipByValue": lambda g, x: g.ClipByValue(x, -0.5, 0.25),
    "AddN": lambda g, x: g.AddN(x, g.Relu(x), x),
    "SelectV2": lambda g, x: g.SelectV2(g.Less(x, 0.0), noise(4), x),
    "fake quantisation": lambda g, x: g.FakeQuantWithMinMaxVars(x, -0.7, 1.1, num_bits=8, narrow_range=False),
    "Mean of pixels": lambda g, x: g.Mean(x, [1, 2]),
    "Sum of channels": lambda g, x: g.Sum(x, -1),
    "Max of rows": lambda g, x: g.Max(x, 1),
    "Min, kept": lambda g, x: g.Min(x, [1, 3], keep_dims=True),
    "ArgMax": lambda g, x: g.ArgMax(x, 3),
    "Cumsum": lambda g, x: g.Cumsum(x, 2, exclusive=True),
    "MatMul": lambda g, x: g.BiasAdd(g.MatMul(g.Reshape(x, [2, -1]), noise(240, 3)), noise(3)),
    "BatchMatMul": lambda g, x: g.BatchMatMulV2(x, x, adj_x=True),
    "Einsum": lambda g, x: g.Einsum(x, noise(4, 3), equation="nhwc,cd->nhwd"),
    "Pad": lambda g, x: g.PadV2(x, [[0, 0], [1, 2], [3, 0], [0, 1]], 2.0),
    "reflect": lambda g, x: g.MirrorPad(x, [[0, 0], [1, 2], [3, 0], [0, 0]], mode="REFLECT"),
    "symmetric": lambda g, x: g.MirrorPad(x, [[0, 0], [1, 2], [3, 0], [0, 0]], mode="SYMMETRIC"),
    "ConcatV2": lambda g, x: g.ConcatV2(x, noise(2, 6, 10, 1), -1),
    "Pack": lambda g, x: g.Pack(g.Sum(x, 1), g.Max(x, 1), axis=2),
    "Unpack": lambda g, x: g.Neg(g.Unpack(x, axis=3, num=4) + ":2"),
    "Split": lambda g, x: g.Neg(g.Split(3, x, num_split=2) + ":1"),
    "SplitV": lambda g, x: g.Neg(g.SplitV(x, [2, -1], 1, num_split=2) + ":1"),
    "Slice": lambda g, x: g.Slice(x, [0, 1, 2, 1], [-1, 4, -1, 2]),
    "Transpose": lambda g, x: g.Transpose(x, [0, 2, 1, 3]),
    "through NCHW": lambda g, x: g.Transpose(g.Softmax(g.Transpose(x, [0, 3, 1, 2])), [0, 2, 3, 1]),
    "computed Reshape": lambda g, x: g.conv(
        g.Reshape(x, g.ConcatV2(size_of(g, x, 0, 2), [-1, 8], 0)), noise(1, 1, 8, 3)
    ),
    "Squeeze": lambda g, x: g.Squeeze(g.Mean(x, [1, 2], keep_dims=True), squeeze_dims=[1, 2]),
    "ExpandDims": lambda g, x: g.Add(x, g.ExpandDims(g.Sum(x, 3), -1)),
    "Tile": lambda g, x: g.Tile(x, [1, 2, 1, 3]),
    "GatherV2": lambda g, x: g.GatherV2(x, [2, 0, 3], 3),
    "ReverseV2": lambda g, x: g.ReverseV2(x, [3]),
    "Fill": lambda g, x: g.Add(x, g.Fill(g.Shape(x), 2.0)),
    "half weights": lambda g, x: g.conv(x, g.Cast(noise(1, 1, 4, 3).astype(np.float16), DstT=np.float32)),
}


@pytest.mark.parametrize("case", CASES)
def test_operator_agrees_with_openvino(case, tmp_path):
    graph = GraphDef()
    CASES[case](graph, graph.input(*SHAPE))
    (tmp_path / "model.pb").write_bytes(graph.binary())
    assert_nhwc_file_agrees(tmp_path / "model.pb", noise(*SHAPE))


@pytest.mark.parametrize(
    "index",
    [
        np.s_[:, 1:-1, ::-2],
        np.s_[..., -1],
        np.s_[1, None],
        np.s_[:, None, ..., 2, 3:0:-1],
        np.s_[-1, 2:, 0],
        np.s_[0, -7::-1],
        np.s_[0, -6::-1],
    ],
)
def test_strided_slice_is_numpys_indexing(index):
    def mask(test):
        return sum(bool(test(entry)) << place for place, entry in enumerate(index))

    spans = [x if isinstance(x, slice) else slice(x, 0) if isinstance(x, int) else slice(0, 0) for x in index]
    graph = GraphDef()
    graph.StridedSlice(
        graph.input(*SHAPE),
        *np.transpose([(span.start or 0, span.stop or 0, span.step or 1) for span in spans]),
        begin_mask=mask(lambda entry: isinstance(entry, slice) and entry.start is None),
        end_mask=mask(lambda entry: isinstance(entry, slice) and entry.stop is None),
        ellipsis_mask=mask(lambda entry: entry is ...),
        new_axis_mask=mask(lambda entry: entry is None),
        shrink_axis_mask=mask(lambda entry: isinstance(entry, int)),
    )
    (result,) = interpreted(dnn.readNetFromTensorflow(graph.binary()), nchw(noise(*SHAPE)))
    np.testing.assert_array_equal(result, nchw(noise(*SHAPE)[index]))


# Where OpenVINO is no guide, these are the results of TensorFlow 2.21.
EDGES = {
    "ties round up": (lambda g, x: g.FakeQuantWithMinMaxArgs(x, min=-128.0, max=127.0), [-1.5, 0.5, 2.5], [-1, 1, 3]),
    "the zero point is a tie": (lambda g, x: g.FakeQuantWithMinMaxVars(x, -6.0, 6.0), [-7, 7], [-6.0235295, 5.9764705]),
    "an empty range": (lambda g, x: g.FakeQuantWithMinMaxVars(x, 0.0, 0.0), [-1, 2], [0, 0]),
    "the least code is a tie": (
        lambda g, x: g.Add(x, g.Dequantize(np.uint8([0, 100]), -2.5, 252.5, mode="MIN_FIRST")),
        [0, 0],
        [-3, 97],
    ),
    "limits that cross": (lambda g, x: g.ClipByValue(x, 50.0, 2.0), [0, 100], [50, 50]),
    "an exact remainder": (lambda g, x: g.FloorMod(x, 0.1), [1, -1], [0.099999987, 1.4901161e-08]),
    "a float that wraps": (lambda g, x: g.Cast(x, DstT=np.uint8), [-1.7, 300], [255, 44]),
    "half precision": (lambda g, x: g.Cast(x, DstT=np.float16), [2049, 70000], [2048, np.inf]),
    "another length than declared": (lambda g, x: g.Shape(x), [0] * 5, [5]),
}


@pytest.mark.parametrize("case", EDGES)
def test_edges(case):
    (build, x, expected), graph = EDGES[case], GraphDef()
    build(graph, graph.input(2))
    np.testing.assert_allclose(interpreted(dnn.readNetFromTensorflow(graph.binary()), x)[0], expected, rtol=1e-6)


def test_compiled_fake_quantisation_rounds_near_ties_as_the_interpreter_does():
    graph, x = GraphDef(), np.arange(-260, 260) * (6 / 255)
    graph.FakeQuantWithMinMaxArgs(graph.input(-1))
    net = dnn.readNetFromTensorflow(graph.binary())
    net.setInput(x)
    np.testing.assert_array_equal(net.forward(), interpreted(net, x)[0])


def test_the_compiled_erfc_keeps_its_digits():
    graph, x = GraphDef(), np.linspace(-4, 9, 53, dtype=np.float32)
    graph.Erfc(graph.input(-1))
    net = dnn.readNetFromTensorflow(graph.binary())
    net.setInput([*x, np.inf, -np.inf, np.nan])
    np.testing.assert_allclose(net.forward(), [*map(math.erfc, x), 0, 2, np.nan], rtol=2e-5)


@pytest.mark.parametrize(
    "first", [lambda g, x: g.Cast(g.ReverseV2(x, [0]), DstT=np.float32), lambda g, x: g.Mul(x, 1.0)]
)
def test_bytes_that_only_become_floats_may_be_given_as_floats(first):
    graph = GraphDef()
    graph.Neg(first(graph, graph.Placeholder(dtype=np.uint8, shape={"shape": {"dim": [{"size": 1}]}})))
    assert interpreted(dnn.readNetFromTensorflow(graph.binary()), [-0.5])[0].tolist() == [0.5]
