"""What else a process has made changes neither a pipeline's code nor the work of calling it."""

import re

import numpy as np
import pytest

import halidepy as hl
from halidepy.runtime.jit.compiled import Compiled
from tests.processes import finish, start

x = hl.Var("x")

_LISTINGS = """
    import hashlib, random, re
    from halidepy.codegen.llvm.module import Module
    from halidepy.ir.printer import format_block
    from halidepy.lower.passes import lower
    from tests.programs.program import numbered_program

    def show(pipeline, buffers):
        lowering = lower(pipeline._program(), hl.get_host_target())
        kept.append(lowering)
        listing = re.sub(r"[$][0-9]+", "$", format_block(lowering.body))  # generated names count up
        print(number, hashlib.sha256((listing + Module(lowering).text()).encode()).hexdigest())

    numbers, kept = list(range({count})), []
    if {has_history}:
        kept += [hl.Var(name) + shift for shift in range(-9, 9) for name in ("z", "y", "x")]
        kept += [hl.Func() for _ in range(95)] + [bytearray(random.randrange(999)) for _ in range(9999)]
        numbers.reverse()
    for number in numbers:
        numbered_program(number).run(hl, show)
        if not {has_history}:
            kept.clear()
"""


def listings(count):
    """A digest of each random program's statements and LLVM IR, in two processes with different pasts."""
    scripts = (_LISTINGS.format(count=count, has_history=each) for each in (False, True))
    children = [start(script, PYTHONHASHSEED=str(seed)) for seed, script in enumerate(scripts)]
    return [sorted(finish(child)[0].splitlines()) for child in children]


@pytest.mark.slow
def test_lowering_is_deterministic():
    first, second = listings(16)
    assert first == second and len(first) == 16


def test_the_order_of_a_sums_terms_does_not_depend_on_which_node_is_older():
    def listing(*older):
        kept, image, f = [hl.Var(name) / 3 for name in older], hl.ImageParam(hl.Int(32), 1, "image"), hl.Func("f")
        a, b = hl.vars("first second")
        f[a, b] = image[a / 3 + b / 3]
        return kept and re.sub(r"\s+", " ", f.compile_to_lowered_stmt(after="loops"))

    assert listing("first", "second") == listing("second", "first")


def test_only_a_change_to_its_own_funcs_makes_a_pipeline_take_a_new_snapshot(monkeypatch):
    snapshots, make = [], Compiled.__init__
    monkeypatch.setattr(Compiled, "__init__", lambda *given: snapshots.append(1) or make(*given))
    image = hl.ImageParam(hl.Int(32), 1)
    image.set(hl.Buffer(np.arange(8, dtype=np.int32)))
    f = hl.lambda_func(x, image[x])
    g = hl.lambda_func(x, f[x] + 1)
    changes = [
        (lambda: None, 1),
        (lambda: hl.lambda_func(x, g[x]).vectorize(x, 4), 1),
        (lambda: hl.ImageParam(hl.Int(32), 1).dim(0).set_min(0), 1),
        (f.compute_root, 2),
        (lambda: image.dim(0).set_min(0), 3),
        (lambda: f.in_(g), 4),
        (hl.Func, 4),
    ]
    for change, count in changes:
        change()
        assert g.realize([8])[7] == 8 and len(snapshots) == count
