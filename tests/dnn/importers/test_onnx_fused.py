"""The operators of ONNX Runtime's own domain, and some that have left the standard, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import dnn
from tests.dnn.onnx_models import BACKENDS, assert_same, load, make_model, normal, run, run_onnxruntime

IMAGE, ROWS, GAIN = normal(2, 4, 5, 6), normal(2, 5, 8), normal(8)
CONV = [IMAGE, normal(3, 4, 3, 3), normal(3)]
PROJECTED = [ROWS, normal(8, 24) / 3, normal(24)]
PARTS = [normal(2, 5, 8, seed=seed) for seed in range(3)]
SEEN = np.int32([[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]])
TABLES = [normal(rows, 8) for rows in (9, 7, 2)]
TOKENS = np.int32([[1, 8, 3, 0, 0], [2, 2, 5, 7, 4]])

# The operator, its inputs, its attributes, and which of its outputs to compare.
CASES = [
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
]


def model_of(op, arrays, attributes, outputs, domain="com.microsoft", opset=21):
    """The first array and any of integers are inputs, and the rest constants."""
    named = {f"x{at}": np.ascontiguousarray(x) for at, x in enumerate(arrays) if x is not None}
    inputs = {name: x for name, x in named.items() if name == "x0" or x.dtype.kind == "i"}
    names = ["" if x is None else f"x{at}" for at, x in enumerate(arrays)]
    node = helper.make_node(op, names, [name.strip() for name in outputs], domain=domain, **attributes)
    constants = {name: x for name, x in named.items() if name not in inputs}
    model = make_model([node], inputs, outputs.replace(" ", ""), constants, opset)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, inputs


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
        ("MultiHeadAttention", [normal(2, 5, 2, 3, 4)], {"num_heads": 2}, "y"),
        ("SkipLayerNormalization", [*PARTS[:2], GAIN], {}, "yz"),
    ],
    ids=["an attribute", "packed inputs", "an output"],
)
def test_a_form_that_is_not_implemented_is_refused(case):
    with pytest.raises(dnn.error, match=f"unsupported operators: com.microsoft.{case[0]}"):
        load(model_of(*case)[0])
