"""An If that an integer input decides is compiled with the layers around it."""

import numpy as np
import pytest
from onnx import parser

import dnn
from tests.dnn.onnx_models import normal

MODEL = """
<ir_version: 9, opset_import: ["" : 19]>
graph (float[n] x, int64 rate) => (float[n] y, float[n] z) <int64 wide = {16000}> {
    before = Relu(x)
    is_chosen = COMPARISON(rate, wide)
    chosen, z = If(is_chosen) <
        then_branch = one () => (float[n] a, float[n] b) <float k = {2.0}> { a = Mul(before, k)  b = Neg(x) },
        else_branch = other () => (float[n] a, float[n] b) <float k = {5.0}> { a = Add(x, k)  b = Identity(a) }>
    y = Add(chosen, before)
}"""


@pytest.mark.parametrize("comparison", ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
def test_each_setting_takes_its_own_branch(comparison):
    model = parser.parse_model(MODEL.replace("COMPARISON", comparison)).SerializeToString()
    net, reference = dnn.readNetFromONNX(model), dnn.readNetFromONNX(model)
    reference.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
    for length, rate in enumerate([16000, 8000, 44100, 16000], 1):
        inputs = {"x": normal(length), "rate": np.array(rate)}
        results = net.run(inputs)
        for name, expected in reference.run(inputs).items():
            np.testing.assert_allclose(results[name], expected, atol=1e-6, strict=True)
