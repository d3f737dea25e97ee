import shutil
import sys
from pathlib import Path

import pytest

from tests.exported import run

SOURCE = Path(__file__).parents[2] / "examples" / "without_python"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_it_builds_and_runs_with_no_python(tmp_path):
    run("cmake", "-S", SOURCE, "-B", tmp_path, f"-DPython_EXECUTABLE={sys.executable}", "-DCMAKE_C_FLAGS=-Wall -Werror")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "without_python", env={}).splitlines() == [
        "an edge of 80 to 160 is now 40 to 200",
        "the stripes are upright",
        "refused: picture must have 4 dimensions, but it has 2.",
    ]
