"""The applications of `examples/gallery`, in the form of `pipelines.py`. Their one import is changed for Halide."""

import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np

FOLDER = Path(__file__).parents[1] / "examples" / "gallery"
ROUNDS = {"burst", "camera"}
"""These cast floats to integers, so a rare result may be off by one."""
CHOOSES = {"depth_of_field", "optical_flow"}
"""These compare or divide by floats that are nearly alike, so a rare result may be anything."""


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
        (func, params), (arrays, output) = application["build"](), application["sample"](scene(*application["SIZE"]))
        return func, list(zip(params, arrays)), output

    build.__name__ = path.stem
    vars(build).update({mark: True for mark, names in (("rounds", ROUNDS), ("chooses", CHOOSES)) if path.stem in names})
    return build


PIPELINES = [builder_of(path) for path in sorted(FOLDER.glob("[a-z]*.py"))]
