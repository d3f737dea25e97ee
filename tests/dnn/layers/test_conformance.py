"""The operator cases that ship in the onnx package: each gives the right answer or is listed as refused."""

import warnings

import numpy as np
import pytest
from onnx.backend.test.loader import load_model_tests

import dnn
from tests.dnn.onnx_models import BACKENDS, run

# Repeats of other cases, and those whose expected values come from NumPy's random generator.
LEFT_OUT = ("expanded", "bernoulli", "training_dropout")

_NAMES_BY_REASON = {
    "unsupported.*Adagrad": "adagrad adagrad_multiple",
    "unsupported.*Adam": "adam adam_multiple",
    "unsupported.*TreeEnsemble": "ai_onnx_ml_tree_ensemble_single_tree ai_onnx_ml_tree_ensemble_set_membership",
    "ambiguous for a dilated window": "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "unsupported.*DequantizePacked": (
        "dequantizepacked_q4_0 dequantizepacked_q5_1 dequantizepacked_iq4_nl_float16 dequantizepacked_mxfp4 "
        "dequantizepacked_empty"
    ),
    "unsupported.*ImageDecoder": (
        "image_decoder_decode_jpeg_rgb image_decoder_decode_jpeg_grayscale image_decoder_decode_jpeg_bgr "
        "image_decoder_decode_jpeg2k_rgb image_decoder_decode_bmp_rgb image_decoder_decode_png_rgb "
        "image_decoder_decode_tiff_rgb image_decoder_decode_webp_rgb image_decoder_decode_pnm_rgb"
    ),
    "unsupported.*Momentum": "momentum nesterov_momentum momentum_multiple",
}
REFUSED = {f"test_{name}": reason for reason, names in _NAMES_BY_REASON.items() for name in names.split()}
"""Every other case must run. Each reason is a pattern for the message."""


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The cases overflow and divide by zero on purpose.
        every = load_model_tests(kind="node")
    return [case for case in every if is_numeric(case) and not any(word in case.name for word in LEFT_OUT)]


def is_numeric(case):
    values = [value for side in case.data_sets[0] for value in side]
    return all(isinstance(v, np.ndarray | np.generic) and v.dtype.char in "?bhilqBHILQefd" for v in values)


def check(cases, backend):
    """Fails on a wrong answer, and on any exception but the refusal that is listed for the case."""
    for case in cases:
        arrays, expected = case.data_sets[0]
        inputs = {declared.name: np.asarray(x) for declared, x in zip(case.model.graph.input, arrays)}
        if case.name in REFUSED:
            with pytest.raises(dnn.error, match=REFUSED[case.name]) as refusal:
                run(case.model, inputs, backend)
            assert refusal.value.__cause__ is None, f"{case.name} failed inside the compiler"
            continue
        try:
            results = run(case.model, inputs, backend)
        except Exception as problem:
            problem.add_note(f"in {case.name}")
            raise
        for result, wanted in zip(results, map(np.asarray, expected), strict=True):
            if wanted.dtype.kind == "f":
                slack = 1e-2 if wanted.dtype == np.float16 else 1e-5
                tolerances = max(case.rtol, slack), max(case.atol, slack)
                np.testing.assert_allclose(result, wanted, *tolerances, err_msg=case.name, strict=True)
            else:
                np.testing.assert_array_equal(result, wanted, err_msg=case.name, strict=True)


@pytest.mark.slow
def test_each_listed_case_exists_and_is_refused_for_its_reason(cases):
    listed = [case for case in cases if case.name in REFUSED]
    assert {case.name for case in listed} == REFUSED.keys()
    check(listed, dnn.DNN_BACKEND_HALIDE)


@pytest.mark.slow
@BACKENDS
@pytest.mark.parametrize("part", range(4))
def test_every_case(cases, backend, part):
    check(cases[part::4], backend)
