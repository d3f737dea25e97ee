"""The fuzzer, in a process of its own, since it caps that process's memory."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.dnn.fuzz.samples import FORMATS


@pytest.mark.parametrize(("seed", "count"), [(0, 160), pytest.param(1000, 1600, marks=pytest.mark.slow)])
def test_damaged_files_raise_only_our_error(seed, count):
    command = [sys.executable, "-m", "tests.dnn.fuzz", "--quick", f"--seed={seed}", f"--count={count}"]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    # Damage that is always fatal, or never, would test little.
    outcomes = dict(line.split(": ") for line in result.stdout.splitlines())
    assert outcomes.keys() == FORMATS.keys()
    assert all("refused" in counts and ("ran" in counts or "read" in counts) for counts in outcomes.values())
