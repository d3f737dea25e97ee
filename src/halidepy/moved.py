"""A pickle names the module of each class in it. These are the modules that releases had, and their successors."""

import importlib
import sys
from functools import partial

MOVED = {
    "halidepy.lang.argument": "halidepy.lang.run.argument",
    "halidepy.lang.buffer": "halidepy.lang.buffer.buffer",
    "halidepy.lang.callable": "halidepy.lang.run.callable",
    "halidepy.lang.derivative": "halidepy.lang.auto.derivative",
    "halidepy.lang.expr": "halidepy.lang.expr.expr",
    "halidepy.lang.foreign": "halidepy.lang.func.foreign",
    "halidepy.lang.func": "halidepy.lang.func.func",
    "halidepy.lang.levels": "halidepy.lang.schedule.levels",
    "halidepy.lang.parameters": "halidepy.lang.func.parameters",
    "halidepy.lang.pipeline": "halidepy.lang.func.pipeline",
    "halidepy.lang.rdom": "halidepy.lang.expr.rdom",
    "halidepy.lang.references": "halidepy.lang.func.references",
    "halidepy.lang.stage": "halidepy.lang.schedule.stage",
    "halidepy.lang.types": "halidepy.lang.expr.types",
}

for old, new in MOVED.items():
    successor = importlib.import_module(new)
    # An old name may now be a package's, which then passes on what it is asked for.
    if (holder := sys.modules.setdefault(old, successor)) is not successor:
        vars(holder)["__getattr__"] = partial(getattr, successor)
