"""Forms from old model zoos. Where ONNX Runtime no longer runs one, NumPy says what it means."""

import numpy as np
import pytest

from tests.dnn.onnx_models import assert_same, normal, one_node, run, run_onnxruntime

X, CHANNELS = normal(2, 3, 4, 3), normal(3)
FEATURES = [np.abs(normal(3, 4, 3, seed=seed)) for seed in range(4)]
BY_CHANNEL = CHANNELS[:, None, None]

BY_ONNX_RUNTIME = [
    ("BatchNormalization", FEATURES, {"spatial": 0, "momentum": 0.5}),
    ("Crop", [], {"border": [1, 0, 0, 2]}),
    ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 1]}),
    ("DynamicSlice", [[1], [3], [2]], {}),
    ("MaxRoiPool", [np.float32([[1, 0, 1, 4, 7], [0, 2, 2, 3, 3]])], {"pooled_shape": [2, 2], "spatial_scale": 0.5}),
    ("MeanVarianceNormalization", [], {}),
    ("MeanVarianceNormalization", [], {"across_channels": 1, "normalize_variance": 0}),
    ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
    ("Scale", [], {"scale": 3.0}),
    ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
    ("ThresholdedRelu", [], {"alpha": 0.3}),
]
BY_NUMPY = [
    ("Add", [CHANNELS], {"broadcast": 1, "axis": 1, "consumed_inputs": [0, 0]}, X + BY_CHANNEL),
    ("Mul", [CHANNELS], {"broadcast": 1}, X * CHANNELS),
    ("Less", [X[:, :, 0, 0]], {"broadcast": 1, "axis": 0}, X[:, :, :1, :1] > X),
    ("PRelu", [CHANNELS], {}, np.where(X < 0, X * BY_CHANNEL, X)),
    ("PRelu", [CHANNELS[:1]], {}, np.where(X < 0, X * CHANNELS[0], X)),
    (
        "BatchNormalization",
        [CHANNELS, -CHANNELS, 0 * CHANNELS, np.full(3, 4, np.float32)],
        {"is_test": 1, "spatial": 0, "epsilon": 0.0},
        (X / 2 - 1) * BY_CHANNEL,
    ),
    ("Cast", [], {"to": "INT32"}, X.astype(np.int32)),
    ("Concat", [X], {}, np.concatenate([X, X], 1)),
    ("ConstantFill", [], {"value": 2.0, "extra_shape": [2]}, np.full((*X.shape, 2), 2, np.float32)),
    ("Dropout", [], {"is_test": 1, "ratio": 0.5}, X),
    ("Pad", [], {"paddings": [0, 0, 1, 0, 0, 0, 0, 2]}, np.pad(X, [(0, 0), (0, 0), (1, 0), (0, 2)])),
    ("Reshape", [], {"shape": [0, -1]}, X.reshape(2, -1)),
    ("Tile", [np.float32(2), np.float32(1)], {}, np.tile(X, (1, 2, 1, 1))),
    ("Upsample", [], {"height_scale": 2.0, "width_scale": 3.0}, X.repeat(2, 2).repeat(3, 3)),
]


@pytest.mark.parametrize(("op", "constants", "attributes"), BY_ONNX_RUNTIME, ids=[case[0] for case in BY_ONNX_RUNTIME])
def test_opset_7(op, constants, attributes):
    model = one_node(op, X, *constants, opset=7, **attributes)
    assert_same(run(model, {"x": X}), run_onnxruntime(model, {"x": X}))


@pytest.mark.parametrize(("op", "constants", "attributes", "expected"), BY_NUMPY, ids=[case[0] for case in BY_NUMPY])
def test_opset_1(op, constants, attributes, expected):
    assert_same(run(one_node(op, X, *constants, opset=1, **attributes), {"x": X}), [expected])
