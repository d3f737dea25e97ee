"""Slips in a schedule draw a warning at the user's line. Any other ScheduleWarning fails whichever test causes it."""

import inspect

import numpy as np
import pytest

import halidepy as hl

x, y, xi, yi = hl.vars("x y xi yi")


def stencil():
    f, g = hl.funcs("f g")
    f[x, y] = x + y
    g[x, y] = f[x, y] + f[x + 1, y]
    return f, g


def total():
    f, r = hl.Func("f"), hl.RDom([(0, 3)])
    f[x] = x
    f[x] += r.x
    return f


SLIPS = [
    lambda f: f.tile(x, y, xi, yi, 4, 4),
    lambda f: f.reorder(y, x),
    lambda f: f.fuse(x, y, xi),
    lambda f: f.bound(x, 0, 9),
    lambda f: f.reorder_storage(y, x),
    lambda f: f.fold_storage(y, 2),
    lambda f: f.store_in(hl.MemoryType.Heap),
    lambda f: f.async_(),
]


@pytest.mark.parametrize("slip", SLIPS)
def test_a_directive_on_an_inlined_func(slip):
    f, g = stencil()
    slip(f)
    with pytest.warns(hl.ScheduleWarning, match="f is inlined") as caught:
        assert g.realize([8, 8])[1, 2] == 7
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, slip.__code__.co_firstlineno)]
    f.compute_root()
    assert g.realize([8, 1])[1, 0] == 3


def test_an_update_that_is_left_unscheduled():
    f = total()
    line = f.vectorize(x, 4) and inspect.currentframe().f_lineno
    with pytest.warns(hl.ScheduleWarning, match=r"f.update\(0\).unscheduled\(\)") as caught:
        f.loop_nest()
    assert (caught[0].filename, caught[0].lineno) == (__file__, line)


@pytest.mark.parametrize(
    "schedule",
    [
        lambda f: f.compute_root(),
        lambda f: f.update().vectorize(x, 4),
        lambda f: f.vectorize(x, 4).update().unscheduled(),
        lambda f: f.vectorize(x, 4).update().unroll(x, 2),
        lambda f: hl.autoschedule(f, [1 << 20]),
    ],
)
def test_these_schedules_of_an_update_are_no_slips(schedule):
    f = total()
    schedule(f)
    np.testing.assert_array_equal(f.realize([8]), np.arange(3, 11))


def test_the_autoscheduler_may_inline_a_func_with_a_bound():
    f, g = stencil()
    assert "compute_inline" in hl.autoschedule(f.bound(y, 0, 8) and g, [8, 8])
    assert g.realize([8, 8])[1, 2] == 7
