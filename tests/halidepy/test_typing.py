"""A user's script type-checks and completes in an editor."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("user_script.py")
pytestmark = pytest.mark.slow


def test_the_script_runs():
    assert runpy.run_path(str(SCRIPT))["inverted"].min() == 255


def test_the_script_passes_mypy_strict_and_its_mistakes_do_not(tmp_path):
    pytest.importorskip("mypy")
    # Away from the checkout, mypy finds the packages as installed, which needs their py.typed files.
    (tmp_path / SCRIPT.name).write_bytes(SCRIPT.read_bytes())
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", SCRIPT.name]
    checked = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("hl.", "Func"),
        ("hl.BoundaryConditions.", "repeat_edge"),
        ("pipeline.", "compute_root"),
        ("pipeline.vectorize(x, 8).", "parallel"),
        ("pipeline.update().", "rfactor"),
        ("pipeline.realize([4]).", "to_pillow"),
        ("hl.Buffer(photo).dim(0).", "extent"),
        ("hl.sqrt(x).", "type"),
        ("invert.", "trace"),
        ("dnn.readNet('model.onnx').", "setInput"),
    ],
)
def test_an_editor_completes(typed, offered):
    jedi = pytest.importorskip("jedi")
    script = jedi.Script(SCRIPT.read_text("utf-8") + typed, environment=jedi.InterpreterEnvironment())
    assert offered in [completion.name for completion in script.complete()]
