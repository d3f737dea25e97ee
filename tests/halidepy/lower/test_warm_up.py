"""Chains of sliding windows."""

import random

import numpy as np
import pytest

import halidepy as hl

x, y, strip = hl.vars("x y strip")


def chain(length, step=1):
    """Each stage reads three rows of the one before. The last is the output."""
    stages = [hl.lambda_func(x, y, x + y * y)]
    for number in range(length):
        before, stage = stages[-1], hl.Func(f"stage_{number}")
        at = step * y if number == length - 1 else y
        stage[x, y] = before[x, at - 1] + 2 * before[x, at] + 3 * before[x, at + 1]
        stages.append(stage)
    return stages


def assert_right(func, sizes):
    expected = np.asarray(hl.interpret(func, sizes))
    np.testing.assert_array_equal(hl.interpret_loops(func, sizes), expected)
    np.testing.assert_array_equal(func.realize(sizes), expected)


@pytest.mark.parametrize("step", [1, -1], ids=["forwards", "backwards"])
@pytest.mark.parametrize("fold", [3, 4])
def test_every_stage_of_a_chain_fits_the_rows_that_its_consumer_reads(step, fold):
    *producers, output = chain(5, step)
    output.split(y, strip, y, 8).parallel(strip)
    for each in producers:
        each.store_at(output, strip).compute_at(output, y).fold_storage(y, fold)
    for height in 1, 8, 21:
        assert_right(output, [3, height])


def test_a_fold_that_is_too_small_is_still_refused():
    *producers, output = chain(3)
    for each in producers:
        each.store_root().compute_at(output, y).fold_storage(y, 2)
    with pytest.raises(hl.HalideError, match="fold"):
        output.realize([3, 10])


def test_the_warm_up_computes_each_point_once_and_none_that_is_not_needed(capsys):
    *producers, output = chain(3)
    for each in producers:
        each.store_root().compute_at(output, y)
    producers[0].trace_stores()
    output.realize([1, 10])
    written = [line for line in capsys.readouterr().out.splitlines() if line.startswith("Store")]
    assert len(written) == len(set(written)) == 10 + 2 * 3


def random_graph(dice):
    """Stages that read earlier ones at several rows, at the same scale or at twice or half of it."""
    rows = np.random.default_rng(0).integers(0, 100, (40, 16), np.uint32)
    stages = [hl.lambda_func(x, y, hl.BoundaryConditions.repeat_edge(hl.Buffer(rows))[x, y])]
    for number in range(dice.randrange(2, 6)):
        at, stage = dice.choice([y, y, y, y, 2 * y, y / 2, -y]), hl.Func(f"stage_{number}")
        sources = [stages[-1]] * dice.randrange(1, 4) + dice.choices(stages, k=dice.randrange(2))
        reads = (source[x + dice.randrange(2), at + dice.randrange(-2, 3)] for source in sources)
        stage[x, y] = sum(weight * read for weight, read in enumerate(reads, 1))
        if dice.random() < 0.15:
            stage[x, y] += stages[-1][x, y + 1]
            stage.update().unscheduled()
        stages.append(stage)
    return stages


@pytest.mark.parametrize("seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 80))])
def test_a_random_chain_gives_the_interpreters_result(seed):
    dice, tails, pair = random.Random(seed), hl.TailStrategy, hl.Var("pair")
    *producers, output = random_graph(dice)
    output = hl.lambda_func(x, y, output[x, y])
    if dice.random() < 0.3:
        output.split(y, y, pair, 2, dice.choice([tails.GuardWithIf, tails.ShiftInwards])).unroll(pair)
    output.split(y, strip, y, dice.choice([3, 8]), dice.choice([tails.GuardWithIf, tails.ShiftInwards]))
    for each in producers:
        if dice.random() < 0.9:
            each.compute_at(output, y)
            if dice.random() < 0.85:
                each.store_at(output, strip)
            if dice.random() < 0.25:
                each.split(y, y, pair, 2, dice.choice([tails.RoundUp, tails.GuardWithIf, tails.ShiftInwards]))
            if dice.random() < 0.15:
                each.align_bounds(y, 2)
    for height in 1, 7, 19:
        assert_right(output, [2, height])
