"""Networks on a GPU give the CPU's results, and keep their weights and intermediates there."""

import warnings

import numpy as np
import pytest

import dnn
import halidepy as hl
from benchmarks.networks import resnet18
from dnn.net import devices as targets
from halidepy.runtime.gpu import devices
from tests.dnn.importers.generated import caffe_weights, caffemodel, noise, shared
from tests.dnn.sketch import Sketch

pytestmark = pytest.mark.gpu


def target_of(gpu):
    return dnn.DNN_TARGET_CUDA if gpu.has_feature(hl.TargetFeature.CUDA) else dnn.DNN_TARGET_OPENCL


def assert_like_the_cpu(net, gpu, names, scheduler=""):
    expected = net.forward(names)
    with warnings.catch_warnings(action="error"):
        net.setPreferableTarget(target_of(gpu))
        net.setHalideScheduler(scheduler)
    for ours, theirs in zip(net.forward(names), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())


@pytest.fixture
def net():
    g = Sketch()
    image = g("Relu", g.conv(g.input(2, 5, 9, 11), 5, 6, 3))
    image = g("MaxPool", g("Concat", image, g("CumSum", image, g.constant(np.int64(3))), axis=1), kernel_shape=[3, 3])
    g("Softmax", g("Gemm", g("Flatten", image), g.weights(756, 7), alpha=0.01))
    net = dnn.Net(g.graph())
    net.setInput(g.inputs["x0"])
    return net


@pytest.mark.slow
def test_only_the_input_and_the_output_are_copied(gpu, net, monkeypatch):
    assert target_of(gpu) in dnn.getAvailableTargets(dnn.DNN_BACKEND_HALIDE)
    assert_like_the_cpu(net, gpu, net.getUnconnectedOutLayersNames())
    assert "gpu_thread" in net.getLoopNest("Conv0")
    device, sizes = devices.device_for(gpu._gpu_api()), []
    for direction in "upload", "download":
        monkeypatch.setattr(device, direction, lambda allocation, address, size: sizes.append(size))
    net.forward(net.getUnconnectedOutLayersNames())
    assert sizes == [2 * 5 * 9 * 11 * 4, 2 * 7 * 4]


@pytest.mark.slow
def test_a_layer_in_python_between_kernels(gpu):
    g = Sketch()
    x = g.input(3, 8)
    g("Neg", g("Cast", g("NonZero", g("Relu", g("Relu", x))), to=np.dtype(np.float32)))
    net = dnn.Net(g.graph())
    net.setInput(g.inputs[x])
    assert_like_the_cpu(net, gpu, net.getUnconnectedOutLayersNames())


def test_gpu_directives_need_a_gpu_target(net, tmp_path):
    (tmp_path / "s.yml").write_text("scheduling:\n  Relu1:\n    gpu_blocks: y\n    gpu_threads: x\n")
    net.setHalideScheduler(tmp_path / "s.yml")
    with pytest.raises(dnn.error, match="line 3: gpu_blocks is for a GPU; call setPreferableTarget"):
        net.forward()
    (tmp_path / "s.yml").write_text("scheduling:\n  Relu1:\n    gpu_threads: x\n")
    with pytest.raises(dnn.error, match=r"line 3: .* is not inside a loop over GPU blocks"):
        net.setHalideScheduler(tmp_path / "s.yml")


def test_without_the_device_it_warns_why_and_runs_on_the_cpu(net, monkeypatch):
    monkeypatch.setattr(targets, "_warned", set())
    monkeypatch.setattr(devices, "_opened_before_fork", {hl.DeviceAPI.OpenCL})
    with pytest.warns(RuntimeWarning, match="DNN_TARGET_OPENCL is not available.* This process was forked"):
        net.setPreferableTarget(dnn.DNN_TARGET_OPENCL)
    assert "gpu_thread" not in net.getLoopNest("Conv0")


# The imitation would take hours over these.
on_real_devices = pytest.mark.parametrize("gpu", ["opencl", "cuda"], indirect=True)


@pytest.mark.slow
@on_real_devices
def test_resnet18(gpu):
    net = dnn.readNetFromONNX(resnet18().SerializeToString())
    net.setInput(noise(1, 3, 224, 224))
    assert_like_the_cpu(net, gpu, net.getUnconnectedOutLayersNames())


@pytest.mark.slow
@on_real_devices
def test_yolo_fastest(gpu):
    net = dnn.readNet(shared("darknet/yolo-fastest-1.1.cfg"), shared("darknet/yolo-fastest-1.1.weights"))
    net.setInput(np.abs(noise(1, 3, 320, 320)) % 1)
    assert_like_the_cpu(net, gpu, net.getUnconnectedOutLayersNames())


@pytest.mark.slow
@on_real_devices
def test_opencvs_scheduler_file_for_alexnet(gpu):
    prototxt, image = shared("caffe/alexnet.prototxt").read_bytes(), noise(1, 3, 99, 99) / 8
    net = dnn.readNetFromCaffe(prototxt, caffemodel(caffe_weights(prototxt, image)))
    net.setInput(image)
    assert_like_the_cpu(net, gpu, ["fc8", "prob"], shared("halide/halide_scheduler_opencl_alexnet.yml"))
    assert all(loop in net.getLoopNest("relu3") for loop in ("gpu_block co", "gpu_thread xi", "vectorized civ"))
