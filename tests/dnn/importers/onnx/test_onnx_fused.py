"""The operators of ONNX Runtime's own domain, and some that have left the standard, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import dnn
from tests.dnn.onnx_models import BACKENDS, assert_same, forward, load, make_model, normal, run, run_onnxruntime

IMAGE, ROWS, GAIN = normal(2, 4, 5, 6), normal(2, 5, 8), normal(8)
CONV = [IMAGE, normal(3, 4, 3, 3), normal(3)]
PROJECTED = [ROWS, normal(8, 24) / 3, normal(24)]
PARTS = [normal(2, 5, 8, seed=seed) for seed in range(3)]
SEEN = np.int32([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]])
TABLES = [normal(rows, 8) for rows in (9, 7, 2)]
TOKENS = np.int32([[1, 8, 3, 0, 0], [2, 2, 5, 7, 4]])
TURNS = [function(normal(12, 8)) for function in (np.cos, np.sin)]
GROUPED = {"num_heads": 4, "kv_num_heads": 2}


def codes(*shape, dtype=np.uint8):
    """Signed ones keep to 7 bits, since without VNNI ONNX Runtime's sums saturate."""
    low, high = (0, 256) if dtype == np.uint8 else (-64, 64)
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def grid(scale, zero, dtype=np.uint8):
    return np.array(scale, np.float32), np.array(zero, dtype)


BYTES, RESULT = [codes(2, 4, 5, 6), *grid(0.0213, 120)], grid(0.0371, 101)
OTHER = [codes(4, 1, 6), *grid(0.0117, 7)]
COLUMNS = [codes(8, 24, dtype=np.int8), *grid(np.linspace(0.01, 0.02, 24), [0] * 24, np.int8)]
MATRIX = [codes(5, 8), *grid(0.02, 99)]
LSTM_WEIGHTS = [codes(2, 8, 12, dtype=np.int8), codes(2, 3, 12, dtype=np.int8), normal(2, 24), *[None] * 4]
LSTM_GRIDS = [*grid([0.01, 0.02], [0, 1], np.int8), *grid(np.full((2, 12), 0.015), np.zeros((2, 12)), np.int8)]
FEW_BITS = {"K": 40, "N": 9, "block_size": 16}


def grouped(length, room, last_keys, total):
    """The inputs of GroupQueryAttention, with heads of 16 elements and a cache of this much room."""
    parts = [normal(len(last_keys), length, heads * 16, seed=seed) for seed, heads in enumerate((4, 2, 2))]
    return [*parts, *normal(2, len(last_keys), 2, room, 16), np.int32(last_keys), np.int32([total])]


PACKED = [normal(1, 3, 128), None, None, *grouped(3, 2, [4], 5)[3:]]

# The operator, its inputs, its attributes, and which of its outputs to compare.
CASES = [
    ("QLinearAdd", [*BYTES, *OTHER, *RESULT], {}, "y"),
    ("QLinearMul", [*BYTES, *OTHER, *RESULT], {}, "y"),
    ("QLinearSigmoid", [*BYTES, *grid(1 / 256, 0)], {}, "y"),
    ("QLinearLeakyRelu", [*BYTES, *RESULT], {"alpha": 0.13}, "y"),
    ("QLinearGlobalAveragePool", [*BYTES, *RESULT], {"channels_last": 1}, "y"),
    ("QLinearAveragePool", [*BYTES, *RESULT], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 0]}, "y"),
    ("QLinearSoftmax", [*BYTES, *grid(1 / 256, 0)], {"axis": 1, "opset": 13}, "y"),
    ("QLinearSoftmax", [*BYTES, *grid(1 / 256, 0)], {"axis": 2, "opset": 11}, "y"),
    ("QLinearConcat", [*RESULT, *BYTES, codes(2, 3, 5, 6), *RESULT], {"axis": 1}, "y"),
    ("QLinearWhere", [IMAGE > 0, *BYTES, *OTHER, *RESULT], {}, "y"),
    (
        "QLinearConv",
        [*BYTES, codes(3, 6, 2, 2, dtype=np.int8), *grid(0.004, 0, np.int8), *RESULT],
        {"channels_last": 1},
        "y",
    ),
    ("QGemm", [*MATRIX, *COLUMNS, np.arange(24, dtype=np.int32) * 90], {"alpha": 0.5}, "y"),
    ("QGemm", [*MATRIX, COLUMNS[0].T.copy(), *COLUMNS[1:], None, *RESULT], {"transB": 1}, "y"),
    ("MatMulIntegerToFloat", [MATRIX[0], COLUMNS[0], MATRIX[1], COLUMNS[1], MATRIX[2], None, normal(24)], {}, "y"),
    ("DynamicQuantizeMatMul", [ROWS, *COLUMNS, normal(24)], {}, "y"),
    ("DynamicQuantizeMatMul", [ROWS, codes(8, 24), *grid(0.01, 117)], {}, "y"),
    (
        "DynamicQuantizeLSTM",
        [ROWS, *LSTM_WEIGHTS, *LSTM_GRIDS],
        {"hidden_size": 3, "direction": "bidirectional"},
        "yzw",
    ),
    (
        "QAttention",
        [codes(2, 5, 8), COLUMNS[0], normal(24), MATRIX[1], COLUMNS[1], SEEN, MATRIX[2]],
        {"num_heads": 2},
        "y",
    ),
    ("MatMulNBits", [normal(3, 40), codes(9, 3, 8), normal(27)], FEW_BITS, "y"),
    ("MatMulNBits", [normal(1, 40), codes(9, 3, 8), normal(27), codes(18), None, normal(9)], FEW_BITS, "y"),
    ("MatMulNBits", [normal(3, 40), codes(9, 3, 16), normal(27), codes(27)], FEW_BITS | {"bits": 8}, "y"),
    ("FusedConv", CONV, {"activation": "Relu", "pads": [1] * 4}, "y"),
    ("FusedConv", CONV, {"activation": "Clip", "activation_params": [-1.0, 2.0]}, "y"),
    ("FusedConv", [*CONV, normal(2, 3, 3, 4)], {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]}, "y"),
    ("FusedGemm", [ROWS[0], normal(3, 8)], {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1}, "y"),
    ("FusedMatMul", [ROWS, ROWS], {"alpha": 0.5, "transB": 1}, "y"),
    ("FusedMatMul", [ROWS, normal(5, 3)], {"transA": 1}, "y"),
    ("FusedMatMul", [IMAGE, IMAGE], {"transBatchA": 1, "transBatchB": 1, "transB": 1}, "y"),
    ("Gelu", [ROWS], {}, "y"),
    ("BiasGelu", [ROWS, GAIN], {}, "y"),
    ("FastGelu", [ROWS, GAIN], {}, "y"),
    ("QuickGelu", [ROWS], {"alpha": 1.3}, "y"),
    ("SkipLayerNormalization", [*PARTS[:2], GAIN, -GAIN, 2 * GAIN], {"epsilon": 0.1}, "y  z"),
    ("SkipLayerNormalization", [*PARTS[:2], GAIN], {}, "y"),
    ("SkipSimplifiedLayerNormalization", [*PARTS[:2], GAIN, -GAIN], {"epsilon": 0.1}, "y  z"),
    ("SimplifiedLayerNormalization", [ROWS, GAIN], {"epsilon": 0.1}, "y"),
    ("EmbedLayerNormalization", [TOKENS, TOKENS % 2, *TABLES, GAIN, -GAIN, np.sort(SEEN)[:, ::-1]], {}, "yz"),
    ("EmbedLayerNormalization", [TOKENS, None, *TABLES[:2], None, GAIN, -GAIN], {}, "yz"),
    ("Attention", PROJECTED, {"num_heads": 2}, "y"),
    ("Attention", [*PROJECTED, SEEN], {"num_heads": 2, "scale": 0.3}, "y"),
    ("Attention", [*PROJECTED, np.int32([3, 5]), None, normal(2, 2, 5, 5)], {"num_heads": 2}, "y"),
    ("Attention", [*PROJECTED, None, normal(2, 2, 2, 3, 4)], {"num_heads": 2, "unidirectional": 1}, "yz"),
    ("Attention", PROJECTED, {"num_heads": 2, "qkv_hidden_sizes": [6, 6, 12]}, "y"),
    ("MultiHeadAttention", [*PARTS, normal(24), SEEN], {"num_heads": 4}, "y"),
    ("MultiHeadAttention", [ROWS, normal(2, 2, 7, 4), normal(2, 2, 7, 4, seed=1)], {"num_heads": 2}, "y"),
    (
        "MultiHeadAttention",
        [*PARTS, None, None, None, *normal(2, 2, 2, 3, 4)],
        {"num_heads": 2, "unidirectional": 1},
        "yzw",
    ),
    ("TransposeMatMul", [ROWS, ROWS], {"transB": 1}, "y"),
    ("Trilu", [ROWS, np.int64([1])], {"upper": 0}, "y"),
    ("RotaryEmbedding", [normal(2, 5, 32), TOKENS.astype(np.int64), *TURNS], {}, "y"),
    ("RotaryEmbedding", [normal(2, 3, 5, 16), np.int64([4]), *TURNS], {"interleaved": 1}, "y"),
    ("RotaryEmbedding", [normal(2, 5, 60), np.int64([4]), *TURNS], {"num_heads": 3, "rotary_embedding_dim": 16}, "y"),
    ("GroupQueryAttention", grouped(5, 0, [4, 4], 5), {**GROUPED, "local_window_size": 2}, "yzw"),
    ("GroupQueryAttention", [*grouped(1, 6, [6, 3], 7), *TURNS], {**GROUPED, "do_rotary": 1, "scale": 0.2}, "yzw"),
    ("GroupQueryAttention", grouped(3, 9, [4], 5), {**GROUPED, "softcap": 2.0, "smooth_softmax": 1}, "yzw"),
    (
        "GroupQueryAttention",
        [*PACKED, *TURNS, np.int64([[7, 1, 3]]), normal(1, 4, 3, 5), normal(4)],
        {**GROUPED, "do_rotary": 1, "rotary_interleaved": 1},
        "yzw",
    ),
]


def model_of(op, arrays, attributes, outputs, domain="com.microsoft", opset=21):
    """The first array and any of integers are inputs, and the rest constants."""
    named = {f"x{at}": np.asarray(x, order="C") for at, x in enumerate(arrays) if x is not None}
    inputs = {name: x for name, x in named.items() if name == "x0" or x.dtype.kind == "i"}
    names = ["" if x is None else f"x{at}" for at, x in enumerate(arrays)]
    node = helper.make_node(op, names, [name.strip() for name in outputs], domain=domain, **attributes)
    constants = {name: x for name, x in named.items() if name not in inputs}
    model = make_model([node], inputs, outputs.replace(" ", ""), constants, opset)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, inputs


@pytest.mark.slow
@BACKENDS
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_agrees_with_onnx_runtime(case, backend):
    model, inputs = model_of(*case, domain="" if case[0].startswith("Simplified") else "com.microsoft")
    assert_same(run(model, inputs, backend), run_onnxruntime(model, inputs))


@pytest.mark.parametrize(
    ("op", "arrays", "attributes", "expected"),
    [
        (
            "ImageScaler",
            [IMAGE],
            {"scale": 2.0, "bias": [1.0, 2.0, 3.0, 4.0]},
            2 * IMAGE + np.arange(1, 5)[:, None, None],
        ),
        ("Affine", [IMAGE], {"alpha": 3.0, "beta": -1.0}, 3 * IMAGE - 1),
        ("LayerNormalization", [ROWS, GAIN], {}, (ROWS - ROWS.mean(-1)[..., None]) / ROWS.std(-1)[..., None] * GAIN),
    ],
    ids=["ImageScaler", "Affine", "LayerNormalization"],
)
def test_forms_from_outside_the_standard(op, arrays, attributes, expected):
    model, inputs = model_of(op, arrays, attributes, "y", domain="", opset=9)
    assert_same(run(model, inputs), [expected.astype(np.float32)])


@pytest.mark.parametrize(
    "case",
    [
        ("Attention", PROJECTED, {"num_heads": 2, "do_rotary": 1}, "y"),
        ("RotaryEmbedding", [ROWS, np.int64([0]), *TURNS], {"is_packed_batching": 1}, "y"),
        ("SkipLayerNormalization", [*PARTS[:2], GAIN], {}, "yz"),
    ],
    ids=["an attribute", "a value", "an output"],
)
def test_a_form_that_is_not_implemented_is_refused(case):
    with pytest.raises(dnn.error, match=f"unsupported operators: com.microsoft.{case[0]}"):
        load(model_of(*case)[0])


def test_an_attribute_of_the_wrong_type_is_named():
    with pytest.raises(dnn.error, match="the attribute 'num_heads' must be int, not 'two'"):
        load(model_of("RotaryEmbedding", [ROWS, np.int64([0]), *TURNS], {"num_heads": "two"}, "y")[0])


def by_onnx_runtime(op, *arrays, domain="", **attributes):
    return run_onnxruntime(*model_of(op, arrays, attributes, "y", domain))[0]


def test_operators_that_onnx_runtime_has_only_on_gpus_agree_with_their_parts():
    def check(op, arrays, expected, **attributes):
        assert_same(run(*model_of(op, arrays, attributes, "yz"[: len(expected)])), expected)

    last, gains, skip = IMAGE.transpose(0, 2, 3, 1), [GAIN[:4], GAIN[4:]], normal(2, 4)
    normed = by_onnx_runtime("GroupNormalization", IMAGE, *gains, num_groups=2)
    check("GroupNorm", [IMAGE, *gains], [normed / (1 + np.exp(-normed))], groups=2, activation=1, channels_last=0)
    before, after = last - skip[:, None, None] - GAIN[:4], normed.transpose(0, 2, 3, 1)
    check("SkipGroupNorm", [before, *gains, skip, GAIN[:4]], [after, last], groups=2, activation=0)
    convolved = by_onnx_runtime("Conv", *CONV, strides=[2, 1]).transpose(0, 2, 3, 1)
    check("NhwcConv", [last, CONV[1].transpose(0, 2, 3, 1), CONV[2]], [convolved], strides=[2, 1])
    check("BiasAdd", [ROWS, GAIN, PARTS[1]], [ROWS + GAIN + PARTS[1]])
    value, gate = np.split(ROWS + GAIN, 2, -1)
    check("BiasSplitGelu", [ROWS, GAIN], [value * by_onnx_runtime("Gelu", gate)])
    check("GemmFastGelu", PROJECTED, [by_onnx_runtime("Gelu", ROWS @ PROJECTED[1] + PROJECTED[2], approximate="tanh")])
    attended = by_onnx_runtime("MultiHeadAttention", *PARTS, domain="com.microsoft", num_heads=2)
    packed = np.stack([part.reshape(2, 5, 2, 4) for part in PARTS], 3)
    check("MultiHeadAttention", [packed], [attended], num_heads=2)
    check("MultiHeadAttention", [PARTS[0], packed[:, :, :, 1:]], [attended], num_heads=2)


@BACKENDS
@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (("RotaryEmbedding", [normal(1, 5, 16), np.int64([8]), *TURNS], {}), "position 12 is outside a table of 12"),
        (("GroupQueryAttention", grouped(1, 2, [5], 6), GROUPED), "the cache has no 5 rows"),
    ],
    ids=["table", "cache"],
)
def test_a_position_out_of_range_is_refused(case, cause, backend):
    with pytest.raises(dnn.error, match=cause):
        run(*model_of(*case, "y"), backend)


def test_a_custom_layer_gets_a_fused_nodes_inputs_in_the_files_order():
    class Second:
        def __init__(self, params, blobs): ...
        def getMemoryShapes(self, inputs):
            return [inputs[1]]

        def forward(self, inputs):
            return [inputs[1]]

    inputs = {"x": ROWS, "skip": PARTS[1], "gain": GAIN, "offset": -GAIN, "bias": 2 * GAIN}
    model = make_model([helper.make_node("SkipLayerNormalization", inputs, ["y"], domain="com.microsoft")], inputs)
    dnn.registerLayer("SkipLayerNormalization", Second)
    try:
        net = load(model)
        net.setInputsNames(list("abcde"))
        assert_same(forward(net, dict(zip("abcde", inputs.values()))), [PARTS[1]])
    finally:
        dnn.unregisterLayer("SkipLayerNormalization")
