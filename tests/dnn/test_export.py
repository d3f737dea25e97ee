"""A network as a library for C."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import Phase, given, settings
from onnx.helper import make_node
from typer.testing import CliRunner

import dnn
from dnn.blob import CV_32F
from dnn.cli import app
from dnn.net.net import Net
from halidepy.ir.message import ErrorCode
from tests.dnn.graphs.checks import compare
from tests.dnn.graphs.generator import graphs, numbered_graph
from tests.dnn.onnx_models import load, make_model
from tests.exported import CBuffer, Linked, needs_cc, run

pytestmark = needs_cc
rng = np.random.default_rng(0)
X = rng.standard_normal((1, 3, 20, 24), np.float32)


def weights(*shape):
    return rng.standard_normal(shape, np.float32) / 4


def convolutions(*more_nodes, outputs=("y",)):
    nodes = [
        make_node("Conv", ["x", "w1"], ["first"], "conv1", pads=[1] * 4),
        make_node("Relu", ["first"], ["active"], "relu"),
        make_node("Conv", ["active", "w2"], ["y"], "conv2"),
    ]
    return make_model(
        [*nodes, *more_nodes], {"x": X}, outputs, {"w1": weights(32, 3, 3, 3), "w2": weights(40, 32, 3, 3)}
    )


def call_exported(net, inputs, like, outputs=None):
    """`like` has arrays of the outputs' shapes and types. The second call meets what the first has left behind."""
    with tempfile.TemporaryDirectory() as folder:
        net.export("network", folder, [each.shape for each in inputs], outputs)
        library = Linked(Path(folder, "network.a"))
    results = [np.empty_like(each, order="C") for each in like]
    for values in [np.full_like(each, np.nan if each.dtype.kind == "f" else 0) for each in inputs], inputs:
        assert library("network", *(np.array(each, order="C") for each in values), *results) == 0, library.errors
    library.close()
    return results


def assert_as_in_python(net, *inputs, outputs=None):
    expected = list(net.run({given.name: x for given, x in zip(net.getInputs(), inputs)}, outputs).values())
    for ours, wanted in zip(call_exported(net, inputs, expected, outputs), expected, strict=True):
        np.testing.assert_allclose(ours, wanted, rtol=1e-5, atol=1e-5)


def check_case(case):
    """Returns whether it could be exported."""
    net = Net(case.graph())
    net._options = case.options
    try:
        results = call_exported(net, list(case.inputs.values()), [case.values[name] for name in case.outputs])
    except dnn.error as problem:
        assert "need Python" in str(problem) or "decide a shape" in str(problem)
        return False
    compare(case, results)
    return True


@pytest.mark.slow
@settings(max_examples=settings.default.max_examples // 6, phases=[Phase.reuse, Phase.generate])
@given(graphs)
def test_a_random_graph_gives_the_references_results(case):
    check_case(case)


@pytest.mark.slow
def test_most_random_graphs_can_be_exported():
    assert sum(check_case(numbered_graph(number)) for number in range(2000, 2040)) > 30


@pytest.mark.slow
def test_float_and_int8():
    net = load(convolutions(), dnn.DNN_BACKEND_HALIDE)
    assert_as_in_python(net, X)
    assert_as_in_python(net.quantize([X], CV_32F, CV_32F), X)


def test_a_recurrent_layer_loops_in_c():
    x, constants = weights(7, 2, 5), {"w": weights(1, 24, 5), "r": weights(1, 24, 6)}
    model = make_model([make_node("LSTM", ["x", "w", "r"], ["y", "h"], hidden_size=6)], {"x": x}, ["y", "h"], constants)
    assert_as_in_python(load(model, dnn.DNN_BACKEND_HALIDE), x)


def test_outputs_that_no_kernel_computes():
    nodes = [
        make_node("Identity", ["x"], ["same"]),
        make_node("Shape", ["x"], ["shape"]),
        make_node("Neg", ["c"], ["fixed"]),
        make_node("Flatten", ["x"], ["flat"]),
    ]
    model = make_model(nodes, {"unused": X[0, 0], "x": X}, ["same", "shape", "fixed", "flat"], {"c": weights(3)})
    assert_as_in_python(load(model, dnn.DNN_BACKEND_HALIDE), X[0, 0], X)


@pytest.mark.slow
def test_host_layers_are_named_with_the_tensors_before_them(tmp_path):
    tail = make_node("NonZero", ["y"], ["places"], "search"), make_node("Neg", ["places"], ["z"], "negate")
    net = load(convolutions(*tail, outputs=["z", "active"]), dnn.DNN_BACKEND_HALIDE)
    with pytest.raises(dnn.error, match=r"cannot be exported: '.*search'. The last tensors .* are: y,active"):
        net.export("network", tmp_path, [X.shape])
    assert list(tmp_path.iterdir()) == []
    assert_as_in_python(net, X, outputs=["y", "active"])


def test_an_input_that_decides_a_shape_is_refused(tmp_path):
    model = make_model([make_node("Expand", ["x", "size"], ["y"])], {"x": X[0, 0, :1], "size": np.int64([4, 24])})
    with pytest.raises(dnn.error, match="'size' decide a shape"):
        load(model).export("network", tmp_path, [(1, 24), (2,)])


def export_command(folder, words, status=0):
    onnx.save(convolutions(), folder / "model.onnx")
    result = CliRunner().invoke(app, ["export", str(folder / "model.onnx"), "-o", str(folder / "out"), *words.split()])
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


@pytest.mark.slow
def test_the_command_writes_a_header_that_states_each_shape(tmp_path):
    export_command(tmp_path, "--name features --shape 1x3x20x24")
    header = (tmp_path / "out/features.h").read_text()
    assert "int features(halide_buffer_t *x, halide_buffer_t *y);" in header
    assert "x: input, f32, extents {24, 20, 3, 1}" in header and "y: output, f32, extents {22, 18, 40, 1}" in header

    library, result = Linked(tmp_path / "out/features.a"), CBuffer.query(np.uint8, 0, 0, 0, 0)
    assert library("features", X, result) == 0
    assert result.shape[:, 1:3].tolist() == [[22, 1], [18, 22], [40, 396], [1, 15840]]
    assert library("features", X[:, :, :9], np.empty((1, 40, 18, 22), np.float32)) == ErrorCode.CONSTRAINT_VIOLATED
    assert "x's extent.1 is 9" in library.errors[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--name f", "give one with --shape"),
        ("--name my-net --shape 1x3x8x8", "cannot be the name"),
        ("--name f --shape 1x3x8x8 --target wasm-32-wasmrt", "cannot be made for wasm-32"),
        ("--name f --shape 1x3x8x8 --target arm", "is not a target"),
        ("--name f --shape 1x3x8x8 --outputs nothing", "nothing"),
    ],
)
def test_a_wrong_command_is_one_line(tmp_path, words, message):
    assert message in export_command(tmp_path, words, status=1)


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")), reason="needs QEMU")
@pytest.mark.parametrize("target", ["arm-64-linux", "arm-64-linux-arm_dot_prod"])
def test_int8_on_arm(tmp_path, target):
    net = load(convolutions(), dnn.DNN_BACKEND_HALIDE).quantize([X], CV_32F, CV_32F)
    net.export("network", tmp_path, [X.shape], target=target)
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "network.h"
        static float x[1440], y[15840];
        int main(void) {
            halide_dimension_t shapes[2][4];
            halide_buffer_t in = {.dimensions = 4, .dim = shapes[0]}, out = {.dimensions = 4, .dim = shapes[1]};
            if (network(&in, &out) || !fread(x, sizeof x, 1, fopen("x", "rb"))) return 1;
            in.host = (uint8_t *)x, out.host = (uint8_t *)y;
            return network(&in, &out) || !fwrite(y, sizeof y, 1, fopen("y", "wb"));
        }""")
    X.tofile(tmp_path / "x")
    run("aarch64-linux-gnu-gcc", "-static", "main.c", "network.a", cwd=tmp_path)
    run("qemu-aarch64", "a.out", cwd=tmp_path)
    (expected,) = net.run({"x": X}).values()
    errors = np.abs(np.fromfile(tmp_path / "y", np.float32) - expected.ravel())
    assert errors.max() < 0.1 and errors.mean() < 1e-3  # a rare value between the layers may round the other way
