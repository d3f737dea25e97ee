"""A user's script, run in a module of its own beside a second module, `config`, which it can import."""

import sys
import types
from contextlib import contextmanager
from unittest import mock

import numpy as np

import halidepy as hl

ONES = np.ones(4, np.float32)

CONFIG = """
GAIN = 2
def gain(): return GAIN
"""

PRELUDE = """
import collections, contextvars, copy, dataclasses, enum, functools, logging, math, operator, os, threading, types
import numpy as np, halidepy as hl, config
x = hl.Var("x")
class Plain:
    def __init__(self, **attributes): self.__dict__.update(attributes)
def times(image, value): return hl.lambda_func(x, image[x] * value).compute_root()
"""


@contextmanager
def script(source):
    """Gives the script's globals."""
    modules = {name: types.ModuleType(name) for name in ("config", "script")}
    with mock.patch.dict("os.environ"):
        sys.modules.update(modules)
        try:
            exec(CONFIG, vars(modules["config"]))
            exec(PRELUDE + source, vars(modules["script"]))
            yield vars(modules["script"])
        finally:
            for name in modules:
                del sys.modules[name]


def counting(function):
    """The function under `hl.jit`, and a list that grows at each of its traces, which the function cannot see."""
    jitted, traces = hl.jit(function), []
    build = jitted._build
    jitted._build = lambda call: traces.append(None) or build(call)
    return jitted, traces
