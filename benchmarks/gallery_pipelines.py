"""The applications of `examples/gallery`, in the form of `pipelines.py`. Their one import is changed for Halide."""

import runpy
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

FOLDER = Path(__file__).parents[1] / "examples" / "gallery"
ROUNDS = {"burst", "camera"}
CHOOSES = {"depth_of_field", "optical_flow"}
"""See `measure.is_right`."""


def scene(width, height):
    """It has detail at every scale, as a photo has."""
    rng, total = np.random.default_rng(0), np.zeros((height, width, 3), np.float32)
    for cell in 2, 7, 23, 97:
        coarse = rng.random((height // cell + 1, width // cell + 1, 3), np.float32)
        total += coarse.repeat(cell, 0).repeat(cell, 1)[:height, :width]
    return (total * 63.75).astype(np.uint8)


def builder_of(path):
    def build(hl, rng):
        with mock.patch.dict(sys.modules, halidepy=hl):
            application = runpy.run_path(str(path))
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Halide's, that 0.1 is rounded to f32
            func, params = application["build"]()
        arrays, output = application["sample"](scene(*application["SIZE"]))
        return func, list(zip(params, arrays)), output

    build.__name__ = path.stem
    vars(build).update({mark: True for mark, names in (("rounds", ROUNDS), ("chooses", CHOOSES)) if path.stem in names})
    return build


PIPELINES = [builder_of(path) for path in sorted(FOLDER.glob("[a-z]*.py"))]
