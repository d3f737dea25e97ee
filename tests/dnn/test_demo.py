import numpy as np
import onnx
from typer.testing import CliRunner

import dnn
from dnn.cli import app


def demo(*arguments):
    return CliRunner().invoke(app, ["demo", *map(str, arguments)], catch_exceptions=False)


def test_it_reads_every_digit_and_writes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = demo()
    assert result.exit_code == 0
    assert "Read 1,000 of 1,000 digits" in result.stdout and "The two results agree." in result.stdout
    fused = [line.split()[0] for line in result.stdout.splitlines() if "fused into onnx_node!match" in line]
    assert fused == ["onnx_node!offset", "onnx_node!relu"]
    assert not list(tmp_path.iterdir())


def test_the_saved_model_reads_the_picture_that_is_printed(tmp_path):
    lines = demo("-o", tmp_path / "digits.onnx").stdout.splitlines()
    onnx.checker.check_model(tmp_path / "digits.onnx", full_check=True)
    net = dnn.readNet(tmp_path / "digits.onnx")
    net.setPreferableBackend(dnn.DNN_BACKEND_REFERENCE)
    net.setInput(np.float32([[[[dot == "#" for dot in row] for row in lines[:9]]]]))
    assert net.forward().argmax(axis=1).ravel().tolist() == [int(word) for word in lines[9].split()[:10]]


def test_a_wrong_result_is_reported(monkeypatch):
    forward = dnn.Net.forward
    monkeypatch.setattr(dnn.Net, "forward", lambda net: forward(net) + 0.01 * net._options.interpret)
    result = demo()
    assert result.exit_code == 1 and "differs from the reference" in result.stderr and "agree" not in result.stdout


def test_a_file_that_cannot_be_written_is_one_line(tmp_path):
    result = demo("-o", tmp_path / "absent" / "digits.onnx")
    assert result.exit_code == 1 and "No such file" in result.output and result.output.count("\n") == 1
