"""Fourier transforms, against NumPy's."""

import math

import numpy as np
import pytest

import dnn
from dnn.importers.onnx import read_onnx
from dnn.sizes import Replay
from dnn.trace import Tracer
from tests.dnn.onnx_models import BACKENDS, assert_same, forward, load, normal, one_node, run, run_onnxruntime


def as_parts(spectrum, dtype=np.float32):
    return np.stack([spectrum.real, spectrum.imag], -1).astype(dtype)


@pytest.mark.parametrize("length", [1, 2, 61, 67, 134, 400, 512, 1009, 1331])
@pytest.mark.parametrize("inverse", [0, 1])
def test_any_length_cuts_or_pads_its_signal(length, inverse):
    x = normal(2, 450, 3, 2).astype(np.float64)
    expected = (np.fft.ifft if inverse else np.fft.fft)(x @ [1, 1j], length, 1)
    assert_same(run(one_node("DFT", x, length, 1, inverse=inverse), {"x": x}), [as_parts(expected, x.dtype)], 1e-12)


@BACKENDS
@pytest.mark.parametrize("length", [120, pytest.param(1009, marks=pytest.mark.slow)])
def test_a_real_signal_there_and_back(length, backend):
    x = normal(5, length, 1)
    (spectrum,) = run(one_node("DFT", x, length, onesided=1), {"x": x}, backend)
    assert_same([spectrum], [as_parts(np.fft.rfft(x[..., 0]))], 1e-5)
    assert_same(run(one_node("DFT", spectrum, length, onesided=1, inverse=1), {"x": spectrum}, backend), [x], 1e-5)


@pytest.mark.slow
def test_a_length_that_changes_is_compiled_again_only_when_it_has_doubled():
    net = load(one_node("DFT", normal(1, 1, 2)), dnn.DNN_BACKEND_HALIDE)
    for shape in (2, 70), (3, 128), (1, 97), (2, 5), (2, 64), (1, 1), (0, 9):
        x = normal(*shape, 2)
        assert_same(forward(net, {"x": x}), [as_parts(np.fft.fft(x @ [1, 1j]))], 1e-5)
    tracer = Tracer(read_onnx(one_node("DFT", x).SerializeToString()), ["y"], any_size=True)
    replay = Replay(tracer.trace({"x": normal(2, 70, 2)}).scope, [])
    assert [replay([2, length, 2]) is not None for length in (64, 65, 128, 129)] == [False, True, True, False]


@pytest.mark.slow
@BACKENDS
def test_frames_of_speech(backend):
    x = normal(2, 1000, 1)
    model = one_node("STFT", x, 160, np.hanning(400).astype(np.float32))
    net = load(model, backend)
    for inputs in {"x": x}, {"x": x[:1, :777]}:
        assert_same(forward(net, inputs), run_onnxruntime(model, inputs))


def test_a_real_signal_may_lack_its_last_axis():
    x = normal(2, 50)
    model = one_node("STFT", x, 5, None, 20)
    assert_same(run(model, {"x": x}), run_onnxruntime(model, {"x": x}))


@pytest.mark.parametrize(("length", "factor"), [(400, 25), (1024, 25), (65536, 25), (1009, 100), (65537, 200)])
def test_the_work_is_n_log_n(length, factor):
    x = np.zeros((1, length, 2), np.float32)
    (step,) = Tracer(read_onnx(one_node("DFT", x).SerializeToString()), ["y"]).trace({"x": x}).steps
    assert step.flops < factor * length * math.log2(length)
