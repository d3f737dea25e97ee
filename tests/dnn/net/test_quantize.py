"""`Net.quantize`, and the command that saves its result."""

import pickle

import numpy as np
import onnx
import pytest
from PIL import Image
from typer.testing import CliRunner

import dnn
from dnn.cli import app
from dnn.graph import Input
from dnn.quantizer.onnx_writer import as_onnx
from tests.dnn.onnx_models import assert_same, load, normal, one_node, run_onnxruntime
from tests.dnn.sketch import Sketch

CV_8S, CV_32F = 1, 5
SAMPLES = normal(6, 3, 12, 12)


def network():
    g = Sketch(declares=True)
    x = g("MaxPool", g("Relu", g.batch_norm(g.conv(g.input(1, 3, 12, 12), 3, 16, 3), 16)), kernel_shape=[2, 2])
    x = g("Relu", g("Add", x, g.conv(x, 16, 16)))
    return g.graph(g("Gemm", g("Flatten", g("GlobalAveragePool", x)), g.weights(16, 10), g.weights(10)))


def result_of(net, blob):
    net.setInput(blob)
    return net.forward()


def assert_near(actual, expected):
    assert np.linalg.norm(actual - expected) < 0.03 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.parametrize("per_channel", [True, False])
def test_it_runs_on_integer_kernels_and_stays_near_the_float_net(per_channel):
    net = dnn.Net(network())
    small = net.quantize([SAMPLES], CV_32F, CV_32F, perChannel=per_channel)
    assert_near(result_of(small, SAMPLES), result_of(net, SAMPLES))
    kernels = set(small._runner.last_traces()[0].program.kernels.values())
    assert kernels == {"integer convolution", "pooling of bytes", "global pooling", "integer product"}
    assert set(net.getLayerNames()) < set(small.getLayerNames())
    assert small.getParam("Conv0").dtype == np.int8 and net.getParam("Conv0").dtype == np.float32


def test_bytes_go_in_and_out_as_the_details_say():
    net = dnn.Net(network())
    small = pickle.loads(pickle.dumps(net.quantize([SAMPLES], CV_8S, CV_8S)))
    (scale,), (zero,) = details = small.getInputDetails()
    assert [each.dtype for each in details] == [np.float32, np.int32]
    assert scale == pytest.approx(np.ptp(SAMPLES) / 255) and zero == round(-SAMPLES.min() / scale) - 128
    codes = result_of(small, (np.rint(SAMPLES / scale) + zero).clip(-128, 127).astype(np.int8))
    (scale,), (zero,) = small.getOutputDetails()
    assert codes.dtype == np.int8
    assert_near((codes.astype(int) - zero) * scale, result_of(net, SAMPLES))


def test_mistakes_are_named():
    net = dnn.Net(network())
    for attempt, cause in [
        (net.getInputDetails, "did not come from quantize"),
        (lambda: net.quantize([SAMPLES], 0, CV_32F), "must be CV_32F"),
        (lambda: net.quantize([], CV_32F, CV_32F), "one blob for each input"),
        (lambda: net.quantize([SAMPLES * np.nan], CV_32F, CV_32F), "not finite"),
        (lambda: net.quantize([SAMPLES], CV_32F, CV_32F).quantize([SAMPLES], CV_32F, CV_32F), "quantised already"),
        (lambda: load(one_node("Relu", SAMPLES)).quantize([SAMPLES], CV_32F, CV_32F), "no convolution or product"),
    ]:
        with pytest.raises(dnn.error, match=cause):
            attempt()


def test_a_graph_with_a_body_is_saved_as_it_runs():
    x = normal(5, 2, 3)
    model = one_node("LSTM", x, normal(1, 16, 3), normal(1, 16, 4), hidden_size=4)
    saved = as_onnx(load(model)._graph, [Input("y", (None,) * 4)])
    assert_same(run_onnxruntime(saved, {"x": x}), run_onnxruntime(model, {"x": x}))


def test_an_operator_that_onnx_lacks_is_refused_by_name():
    g = Sketch()
    with pytest.raises(dnn.error, match=r"Erfc0.*no operator for this Erfc"):
        as_onnx(g.graph(g("Erfc", g.input(2))), [])


def test_the_command_calibrates_on_a_folder_and_writes_a_file_that_others_can_run(tmp_path):
    graph, rng = network(), np.random.default_rng(0)
    onnx.save(as_onnx(graph, [Input(graph.outputs[0], (1, 10))]), tmp_path / "net.onnx")
    pictures = rng.integers(0, 256, (4, 12, 12, 3), np.uint8)
    (folder := tmp_path / "photos" / "cats").mkdir(parents=True)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{number}.PNG")
    (folder / "._0.png").write_bytes(b"a note of macOS's")
    (folder / "labels.txt").write_text("cat")

    def command(*arguments):
        return CliRunner().invoke(app, ["quantize", str(tmp_path / "net.onnx"), *map(str, arguments)])

    result = command(folder.parent, "-o", saved := tmp_path / "int8.onnx", "--scale", "1/64", "--mean", "128", "--rgb")
    assert result.exit_code == 0 and "4 pictures" in result.output
    onnx.checker.check_model(saved, full_check=True)
    blob = dnn.blobFromImage(pictures[0], 1 / 64, mean=(128, 128, 128))
    for scores in result_of(dnn.readNet(saved), blob), run_onnxruntime(saved, {"x0": blob})[0]:
        assert_near(scores, result_of(dnn.Net(graph), blob))
    (empty := tmp_path / "empty").mkdir()
    assert "no pictures" in command(empty).output and "not a folder" in command(saved).output


@pytest.mark.slow
def test_opencvs_layers_are_quantised_and_saved_too():
    net = dnn.Net()
    for name, type_, params, blob in [
        ("conv", "Convolution", {"kernel_size": 3, "num_output": 8}, normal(8, 3, 3, 3)),
        ("prelu", "PReLU", {}, normal(8)),
        ("scores", "InnerProduct", {"num_output": 5}, normal(1, 1, 5, 800)),
    ]:
        net.getLayer(net.addLayerToPrev(name, type_, CV_32F, params)).blobs = [blob]
    small = net.quantize([SAMPLES], CV_32F, CV_32F)
    assert [small.getParam(name).dtype for name in ("conv", "scores")] == [np.int8] * 2
    saved = as_onnx(small._graph, [Input("scores", (None, 5))])
    for scores in result_of(small, SAMPLES), run_onnxruntime(saved, {small.getInputs()[0].name: SAMPLES})[0]:
        assert_near(scores, result_of(net, SAMPLES))
