"""What the conformance cases leave out: old opsets, edge values, refusals, and the list of host code."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import dnn
from dnn.layers import OPERATORS, Kind
from tests.dnn.onnx_models import (
    BACKENDS,
    assert_same,
    forward,
    load,
    make_model,
    normal,
    one_node,
    run,
    run_onnxruntime,
)

IMAGE = normal(2, 4, 7, 6)
INTEGERS = np.array([[-7], [7], [-8], [0], [1]])
SEQUENCE = normal(5, 3, 4)
LENGTHS = np.array([5, 2, 3], np.int32)
DILATED = {"kernel_shape": [2, 2], "dilations": [2, 2], "strides": [2, 2]}
ROIS = np.array([[0, 0, 5, 6], [-9, -4, 30, 40], [2, 3, 2.5, 3.2]], np.float32)


def floats(*values):
    return np.array(values, np.float32)


def recurrent(gates, directions=2):
    width = 2 * gates
    return normal(directions, width, 4), normal(directions, width, 2), normal(directions, 2 * width), LENGTHS


def case(op, x, *constants, **attributes):
    label = "-".join([op, *(f"{name}={value}" for name, value in attributes.items())])
    return pytest.param(one_node(op, x, *constants, **attributes), x, id=label)


CASES = [
    case("Softmax", IMAGE, opset=11),
    case("LogSoftmax", IMAGE, opset=9, axis=2),
    case("Clip", IMAGE, opset=7, min=-0.5),
    case("Pad", IMAGE, opset=9, pads=[0, 0, 1, -2, 0, 1, 0, 3], value=2.0),
    case("Pad", IMAGE, [0, 0, -1, 2, 0, 0, 3, -2], mode="edge"),
    case("Slice", IMAGE, opset=9, starts=[1, -3], ends=[100, -1], axes=[1, 3]),
    case("Slice", IMAGE, [-100], [-(2**63)], [2], [-1]),
    case("Split", IMAGE, opset=11, axis=2, split=[3, 4], outputs=("y", "z")),
    case("Unsqueeze", IMAGE, opset=11, axes=[0, -1]),
    case("ReduceMean", IMAGE, opset=13, axes=[2, 3], keepdims=0),
    case("TopK", IMAGE, opset=9, k=2, outputs=("y", "z")),
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", IMAGE, floats(1, 1, 2, 3), opset=9, mode="linear"),
    case("Resize", IMAGE, floats(1, 1, 0.6, 0.7), opset=10),
    case("Resize", IMAGE, None, None, [2, 4, 10, 9], nearest_mode="floor", coordinate_transformation_mode="asymmetric"),
    case("Resize", IMAGE, None, floats(1, 1, 1.2, 1.1), mode="cubic"),
    case("Dropout", IMAGE, opset=10, ratio=0.3),
    case("Conv", IMAGE, normal(3, 4, 2, 4), auto_pad="SAME_LOWER", strides=[2, 3]),
    case("ConvTranspose", IMAGE, normal(4, 3, 3, 4), auto_pad="SAME_UPPER", strides=[2, 3], group=2),
    case("MaxPool", IMAGE, kernel_shape=[3, 2], pads=[1, 0, 1, 1], strides=[2, 2], outputs=("y", "z")),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2], ceil_mode=1, count_include_pad=1),
    case("AveragePool", IMAGE, **DILATED, pads=[1, 0, 0, 1], ceil_mode=1),
    case("GroupNormalization", IMAGE, normal(4), normal(4) + 1, num_groups=2),
    case("LRN", IMAGE, size=3, alpha=0.5),
    case("GridSample", IMAGE, normal(2, 3, 5, 2), opset=16, mode="bilinear", padding_mode="reflection"),
    case("GridSample", IMAGE, normal(2, 3, 5, 2), mode="nearest", padding_mode="reflection", align_corners=1),
    case("RoiAlign", IMAGE, ROIS, [0, 1, 1], output_height=2, output_width=3),
    case("RoiAlign", IMAGE, ROIS, [0, 1, 1], opset=10, output_height=2, output_width=2, sampling_ratio=2),
    case("Div", INTEGERS, [2, -2, 3, -1]),
    case("Mod", INTEGERS, [2, -2, 3, -3]),
    case("Mod", INTEGERS, [2, -2, 3, -3], fmod=1),
    case("Pow", INTEGERS, [0, 1, 2, 13]),
    case("Pow", IMAGE, floats(2, 3, 0, 1, -1, -2)),
    case("Cast", floats(-1.7, 0, 0.2, 2.9), to=9),
    case("Einsum", IMAGE, normal(6, 7), equation="...ij,ji"),
    case("RNN", SEQUENCE, *recurrent(1, 1), hidden_size=2, direction="reverse", outputs=("y", "z")),
    case("GRU", SEQUENCE, *recurrent(3), hidden_size=2, direction="bidirectional", linear_before_reset=1),
    case("LSTM", SEQUENCE, *recurrent(4), hidden_size=2, direction="bidirectional", clip=0.8, outputs=("y", "h", "c")),
]


@pytest.mark.slow
@BACKENDS
@pytest.mark.parametrize(("model", "x"), CASES)
def test_agrees_with_onnx_runtime(model, x, backend):
    assert_same(run(model, {"x": x}, backend), run_onnxruntime(model, {"x": x}))


@pytest.mark.parametrize(
    ("op", "constants", "attributes", "cause"),
    [
        ("Conv", [normal(3, 5, 1, 1)], {}, r"takes 5 channels, but its input's shape is \(2, 4, 7, 6\)"),
        ("Conv", [normal(3, 4, 9, 1)], {}, "does not fit"),
        ("Conv", [normal(3, 4, 1, 1)], {"strides": [0, 1]}, "strides"),
        ("Conv", [normal(3, 4, 1, 1)], {"auto_pad": "SAME"}, "auto_pad='SAME' is not supported"),
        ("Add", [normal(5)], {}, "do not broadcast"),
        ("Add", [1], {}, "float32 and int64"),
        ("MatMul", [normal(5, 2)], {}, "cannot multiply"),
        ("Reshape", [[5, -1]], {}, "cannot reshape"),
        ("Concat", [normal(2, 4)], {"axis": 1}, "cannot concatenate"),
        ("Softmax", [], {"axis": 4}, "the axis 4 does not exist"),
        ("Expand", [[10**5, 10**5, 1, 1, 1, 1]], {}, "too large"),
        ("Resize", [None, floats(1, 1, 1e6, 1e6)], {}, "too large"),
        ("AveragePool", [], {**DILATED, "ceil_mode": 1, "count_include_pad": 1}, "ambiguous"),
    ],
)
def test_a_node_that_cannot_work_is_refused_by_name(op, constants, attributes, cause):
    with pytest.raises(dnn.error, match=f"layer 'onnx_node!node': .*{cause}"):
        run(one_node(op, IMAGE, *constants, **attributes), {"x": IMAGE})


@BACKENDS
@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND", "ScatterElements"])
def test_an_index_outside_the_table_raises_and_leaves_the_net_usable(op, backend):
    good = {"x": np.array([[-3], [2]])}
    operands = ["table", "x", "updates"][: 3 if "Scatter" in op else 2]
    constants = {"table": normal(3, 1), "updates": normal(2, 1)}
    model = make_model([helper.make_node(op, operands, ["y"], name="lookup")], good, constants=constants)
    net = load(model, backend)
    for index in (3, -4, 2**32):
        with pytest.raises(dnn.error, match=f"lookup.*the index {index} is outside an axis of size 3"):
            forward(net, {"x": np.array([[0], [index]])})
    assert_same(forward(net, good), run_onnxruntime(model, good))


@BACKENDS
def test_a_scatters_bad_index_is_not_hidden_by_a_later_update(backend):
    x = normal(1)
    with pytest.raises(dnn.error, match="the index 1 is outside an axis of size 1"):
        run(one_node("ScatterElements", x, [1, 0], normal(2)), {"x": x}, backend)


@BACKENDS
def test_determinants_pivot_and_may_be_zero(backend):
    x = normal(3, 3, 3)
    x[0, 0, 0] = x[1, :, 1] = 0
    assert_same(run(one_node("Det", x), {"x": x}, backend), [np.linalg.det(x)])


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams_are_weighted_as_by_onnx_runtime(mode):
    x = np.int64([[1, 2, 1, 1, 2, 3], [3, 1, 3, 2, 2, 1]])
    pool = {"pool_int64s": [1, 3, 1, 2, 3, 2, 1, 1, 2], "ngram_counts": [0, 2, 6], "ngram_indexes": [2, 0, 1, 4, 3]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2}
    model = one_node("TfIdfVectorizer", x, mode=mode, weights=[0.5, 2.0, 3.0, 5.0, 7.0], **pool, **lengths)
    assert_same(run(model, {"x": x}), run_onnxruntime(model, {"x": x}))


def test_only_layers_that_sort_branch_or_size_their_output_by_data_are_host_code():
    assert {name for name, operator in OPERATORS.items() if operator.kind is Kind.HOST} == {
        *("Compress", "NonMaxSuppression", "NonZero", "TopK", "Unique"),
        *("If", "Loop", "Scan"),
        *("DetectionOutput", "RegionPool", "SuppressRegions"),
        *("SequenceAt", "SequenceConstruct", "SequenceErase", "SequenceInsert", "SequenceLength"),
        *("ConcatFromSequence", "SplitToSequence"),
        "RandomKey",  # Differs from one forward to the next, as no Func can.
        "AbsentWeights",  # Only refuses to run.
        "Custom",  # The user's own NumPy code.
    }


def test_the_manual_lists_every_operator():
    manual = (Path(__file__).parents[3] / "docs" / "dnn-layers.md").read_text()
    assert {name.removeprefix("ai.onnx.ml.") for name in OPERATORS} <= set(re.findall(r"\w+", manual))
