"""The layers' definitions agree with ONNX Runtime, and the compiled backend with the definitions."""

import pytest
from hypothesis import given, settings

import dnn
from tests.dnn.layers.chains import chains
from tests.dnn.onnx_models import assert_same, run, run_onnxruntime


@pytest.mark.slow
@given(chains())
def test_the_reference_agrees_with_onnx_runtime(chain):
    assert_same(run(chain.model, chain.inputs), run_onnxruntime(chain.model, chain.inputs))


@pytest.mark.slow
@pytest.mark.parametrize("fusion", [True, False])
@settings(max_examples=settings.default.max_examples // 6)
@given(chain=chains())
def test_the_compiled_backend_agrees_with_the_reference(chain, fusion):
    assert_same(run(chain.model, chain.inputs, dnn.DNN_BACKEND_HALIDE, fusion), run(chain.model, chain.inputs))
