"""A pickle names the module of each class in it. These are the modules that releases had, and their successors."""

import importlib
import sys

MOVED = {
    "dnn.backends.halide_forms": "dnn.backends.options",
    "dnn.schedules": "dnn.kernels",
    "dnn.schedules.machine": "dnn.kernels.machine",
    "dnn.schedules.scheduler_file": "dnn.scheduler_file",
}

sys.modules.update({old: importlib.import_module(new) for old, new in MOVED.items()})
