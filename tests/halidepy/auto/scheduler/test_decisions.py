"""What it chooses for each kind of pipeline, and what it leaves alone."""

import re

import numpy as np
import pytest

import halidepy as hl
from halidepy.auto.scheduler import grouping as search
from halidepy.auto.scheduler import groups
from tests.halidepy.auto.scheduler import examples
from tests.halidepy.auto.scheduler.examples import EXAMPLES, build, scheduled

x, y, xi = hl.vars("x y xi")


def lines_of(name, source):
    return "".join(line for line in source.splitlines() if line.strip().startswith(f"{name}."))


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_large_image_gets_vectors_and_threads(example):
    nest = scheduled(example)[0].loop_nest()
    assert "vectorized" in nest
    assert "parallel" in nest


def test_a_small_image_gets_no_threads():
    out, _ = build(examples.table)
    assert "parallel" not in hl.autoschedule(out, [32, 8])


def test_stencils_slide_in_a_few_rows_and_boundaries_are_inlined():
    out, _, source = scheduled(examples.stencils, count=6)
    assert "repeat_edge" not in source
    assert source.count(".store_at(") == 5
    assert out.compile_to_lowered_stmt(after="sliding").count("folded") == 5


def test_what_slides_under_upsampling_really_does():
    out, _, source = scheduled(examples.pyramid)
    assert out.compile_to_lowered_stmt(after="sliding").count("folded") == source.count(".store_at(") > 0


def test_pointwise_stages_are_inlined_even_when_they_fork():
    image = hl.ImageParam(hl.Float(32), 2)
    costly, left, right, out = hl.funcs("costly left right out")
    costly[x, y] = hl.exp(image[x, y])
    left[x, y], right[x, y] = costly[x, y] + 1, costly[x, y] * 2
    out[x, y] = left[x, y] * right[x, y]
    hl.autoschedule(out, [2000, 2000])
    assert out.loop_nest().count("produce") == 1


def test_a_costly_table_is_computed_once():
    assert "compute_root" in lines_of("curve", scheduled(examples.table)[2])


def test_a_product_sums_a_tile_of_rows_in_registers():
    lines = lines_of("out_sums", scheduled(examples.product)[2])
    assert "compute_at(out, x)" in lines
    assert "reorder(x, y, k_x).vectorize(x, 8).unroll(x).unroll(y)" in lines


def test_a_histogram_is_counted_in_bands():
    assert ".parallel(band)" in lines_of("counts_partial", scheduled(examples.equalize)[2])


def test_a_whole_image_sum_has_lanes_and_bands():
    assert re.search(
        r"sum\.update\(0\).*rfactor\(\[\(\w+, lane\), \(\w+, band\)\]\)", scheduled(examples.statistics)[2]
    )


def test_a_scan_runs_a_row_at_a_time_in_vectors():
    assert "reorder(x, down_x).vectorize(x, 8).parallel(xo)" in lines_of("out", scheduled(examples.integral)[2])


def test_interleaved_channels_are_unrolled_and_vectors_run_along_rows():
    lines = lines_of("out", scheduled(examples.interleaved_blur)[2])
    assert all(part in lines for part in ("split(c, c, ci, 3)", "vectorize(xi", "unroll(ci)"))


def test_the_vectors_follow_the_layout_of_the_buffers():
    image, out = hl.ImageParam(hl.Float(32), 2), hl.Func("out")
    out[x, y] = image[x, y] + 1
    image.set(np.zeros((500, 600), np.float32, order="F"))
    assert ".vectorize(y" in hl.autoschedule(out, np.zeros((500, 600), np.float32, order="F"))


def test_what_the_user_scheduled_is_left_alone():
    out, _ = build(examples.stencils, count=6)
    pipeline = hl.Pipeline(out)
    stages = [pipeline.get_func(number) for number in range(1, 7)]
    stages[1].compute_at(stages[3], y)  # so stage 2 must stay inside that loop too
    stages[3].compute_root().vectorize(x, 4)
    before = [stage._function.record for stage in stages]
    hl.autoschedule(out, [2000, 2000])
    assert [stage._function.record is record for stage, record in zip(stages, before)] == [0, 1, 1, 1, 0, 0]
    assert "parallel" in out.loop_nest()


def test_a_second_call_changes_nothing():
    out, _, _ = scheduled(examples.stencils)
    nest = out.loop_nest()
    assert hl.autoschedule(out, [50, 50]).endswith("pass\n")
    assert out.loop_nest() == nest


@pytest.mark.slow
def test_the_search_grows_in_step_with_the_pipeline(monkeypatch):
    prices = []
    monkeypatch.setattr(search, "price", lambda *args: prices.append(1 + len(args[2])) or groups.price(*args))
    totals = []
    for count in (20, 60):
        scheduled(examples.stencils, count=count)
        totals.append(sum(prices) - sum(totals))
    assert totals[1] < 5 * totals[0]


def reading_a_costly_table(index):
    image, table, r = hl.ImageParam(hl.Float(32), 2), hl.Func("table"), hl.RDom([(0, 256)])
    image.set(np.zeros((256, 256), np.float32))
    table[x] = hl.sum(hl.sqrt(hl.f32(x + r)))
    return hl.lambda_func(x, y, table[index(image[x, y])])


def test_a_table_whose_size_comes_from_a_float_param_is_stored():
    bins = hl.i32(1.0 / hl.Param(hl.Float(32), "sigma", 0.125))
    out = reading_a_costly_table(lambda value: hl.i32(hl.clamp(value, 0.0, 1.0) * bins))
    assert "compute_root" in lines_of("table", hl.autoschedule(out, [256, 256]))


def test_a_costly_table_at_an_unbounded_index_is_warned_of():
    with pytest.warns(hl.ScheduleWarning, match=r"table is read at an unbounded index.*hl\.clamp"):
        hl.autoschedule(reading_a_costly_table(hl.i32), [256, 256])


def test_a_long_float_sum_is_warned_of():
    total, r = hl.Func("total"), hl.RDom([(0, 1 << 23)])
    total[()] = 0.0
    total[()] += hl.sqrt(hl.f32(r))
    with pytest.warns(hl.ScheduleWarning, match=r"total adds up floats in order.*rfactor"):
        hl.autoschedule(total, [])
