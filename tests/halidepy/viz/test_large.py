"""Pipelines of a real size: long chains, interleaved colour, and tiles meant for a photo."""

from itertools import pairwise

import pytest

import halidepy as hl
from halidepy import viz
from halidepy.drawing.execution import animation
from halidepy.drawing.execution.grids import arrange
from halidepy.viz.execution import _observe
from tests.halidepy.viz.blurs import c, x, y


def chain(count, step):
    stages = [hl.lambda_func(x, y, x + y)]
    for _ in range(count):
        stages.append(hl.lambda_func(x, y, step(stages[-1])))
    return stages


def test_funcs_nested_too_deeply_are_refused():
    stages = chain(45, lambda f: f[x, y] + 1)
    for producer, consumer in pairwise(stages):
        producer.compute_at(consumer, y)
    with pytest.raises(hl.HalideError, match="over 40 Funcs, each computed inside the next"):
        viz.loop_nest(stages[-1])


@pytest.mark.slow
def test_too_many_inlined_calls_are_refused():
    stages = chain(40, lambda f: f[x - 1, y] + f[x + 1, y] + f[x, y - 1] + f[x, y + 1])
    with pytest.raises(hl.HalideError, match="Over 10,000 calls are inlined"):
        viz.loop_nest(stages[-1])


@pytest.mark.parametrize(("count", "is_direct"), [(5, True), (30, False)])
def test_a_very_long_arrow_starts_from_a_tag(count, is_direct):
    stages = chain(count, lambda f: f[x, y] + 1)
    source = viz.pipeline(hl.lambda_func(x, y, stages[0][x, y] + stages[-1][x, y])).source
    tails = [line.split()[0] for line in source.splitlines() if " -> " in line]
    assert len(tails) == count + 2 and len(set(tails)) == len(tails) - is_direct


def test_interleaved_channels_are_a_sheet_each():
    f = hl.lambda_func(c, x, y, c + x + y)
    subjects = _observe(lambda run: animation._subjects(run, animation.steps_of(run)), f, [3, 8, 6], None)
    (grid,) = arrange(subjects)[0]
    assert (grid.columns, grid.rows, len(grid.sheets)) == (8, 6, 3)


def test_a_tile_far_larger_than_the_picture_is_animated():
    f, xi, yi = hl.lambda_func(x, y, x + y), *hl.vars("xi yi")
    f.tile(x, y, xi, yi, 1024, 512, hl.TailStrategy.GuardWithIf).vectorize(xi, 4)
    assert viz.animate(f, [8, 3]).steps == 6


def test_a_large_func_on_one_thread_is_pointed_out():
    f = hl.lambda_func(x, y, x + y).vectorize(x, 8)

    def notes(side):
        return " ".join(viz.explain(f, [side, side])[f.name()].notes)

    assert "one thread" not in notes(64) and "Try parallel(y)" in notes(1024)
    f.parallel(y)
    assert "one thread" not in notes(1024)
