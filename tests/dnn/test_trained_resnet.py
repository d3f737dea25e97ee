"""The whole path on real weights: timm's ResNet-18, from Hugging Face, looks at photographs."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from skimage import data

import dnn
from benchmarks.networks import resnet18

pytestmark = pytest.mark.slow

# ImageNet's classes: tabby, tiger cat and Egyptian cat; espresso and cup.
CATS, COFFEE = {281, 282, 285}, {967, 968}


@pytest.fixture(scope="module")
def net():
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    return dnn.readNetFromONNX(resnet18(weights).SerializeToString())


def scores(net, photo, backend, size=224):
    blob = dnn.blobFromImage(photo, 1 / 255, (size, size), (123.675, 116.28, 103.53), crop=True)
    net.setPreferableBackend(backend)
    net.setInput(blob / np.reshape([0.229, 0.224, 0.225], (3, 1, 1)))
    return net.forward()


@pytest.mark.parametrize(("photo", "classes"), [(data.chelsea, CATS), (data.coffee, COFFEE)])
def test_photographs_are_classified(net, photo, classes):
    assert scores(net, photo(), dnn.DNN_BACKEND_HALIDE).argmax() in classes


def test_the_interpreter_agrees_on_a_small_picture(net):
    compiled, interpreted = (
        scores(net, data.chelsea(), each, 48) for each in (dnn.DNN_BACKEND_HALIDE, dnn.DNN_BACKEND_REFERENCE)
    )
    np.testing.assert_allclose(compiled, interpreted, rtol=0, atol=1e-4 * np.ptp(interpreted))


def test_quantised_it_stays_about_as_near_as_onnx_runtimes_quantiser_keeps_it(monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    (_, ours), (_, theirs) = importlib.import_module("narrow_types").agreements(count=4).values()
    assert ours < 1.2 * theirs < 0.5
