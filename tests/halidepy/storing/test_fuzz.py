"""The fuzzer, in a process of its own, since it caps that process's memory."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("options", "success"),
    [
        ("--count=100 --until=read", "read"),
        pytest.param("--seed=1000 --count=150 --until=interpret", "ran", marks=pytest.mark.slow),
        pytest.param("--seed=2000 --count=150 --until=realize", "ran", marks=pytest.mark.slow),
    ],
)
def test_damaged_files_raise_only_our_error(options, success):
    command = [sys.executable, "-m", "tests.halidepy.storing.fuzz", *options.split()]
    result = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    # Damage that is always fatal, or never, would test little.
    assert "refused" in result.stdout and success in result.stdout
