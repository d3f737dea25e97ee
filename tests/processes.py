"""Running a script in a process of its own, with a small parallel pipeline and its check already defined."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

PRELUDE = """
import os, sys, warnings
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import halidepy as hl

def blur(name="blur", gain=1):
    x, y, f, g = hl.Var(name + "x"), hl.Var(), hl.Func(), hl.Func(name)
    f[x, y] = x * gain + y
    g[x, y] = f[x, y] + f[x, y + 1]
    f.compute_at(g, y).vectorize(x, 8)
    return g.vectorize(x, 8).parallel(y)

def is_right(g, width=203, gain=1):
    y, x = np.ogrid[:97, :width]
    return np.array_equal(g.realize([width, 97]), 2 * (x * gain + y) + 1)
"""


def start(script, **environment):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=Path(__file__).parents[1], env=os.environ | environment, text=True, **pipes)


def finish(process):
    """What it wrote to its standard output and its standard error. It must succeed."""
    try:
        output, errors = process.communicate(timeout=900)
    finally:
        process.kill()
    if "No threading layer could be loaded" in errors:
        pytest.skip("numba lacks this threading layer here")
    assert process.returncode == 0, output + errors
    return output, errors


def run(script, **environment):
    return finish(start(script, **environment))
