import threading
from collections import Counter

import numpy as np
import pytest

import halidepy as hl
from halidepy.drawing.execution import profile
from halidepy.drawing.execution.animation import steps_of
from halidepy.interpreters.trace import stores_in
from halidepy.viz.execution import _observe, explain
from tests.halidepy.viz.blurs import blur, histogram, t, x, xi, xo, y, yi, yo
from tests.programs.program import numbered_program

W, H = 64, 48


@pytest.fixture(autouse=True)
def few_samples(monkeypatch):
    monkeypatch.setattr(profile, "_ENOUGH_SAMPLES", 1)


def blur_x_under(schedule):
    blur_x, blur_y = blur(W, H)
    schedule(blur_x, blur_y)
    return explain(blur_y, [W, H])["blur_x"]


def notes(row):
    return " ".join(row.notes)


def test_a_tiled_blur_at_full_size():
    blur_x, blur_y = blur(1920, 1080)
    blur_y.tile(x, y, xo, yo, xi, yi, 16, 32).vectorize(xi, 8).parallel(yo)
    blur_x.compute_at(blur_y, xo).vectorize(x, 16)
    report = explain(blur_y, [1920, 1080])
    first, second = report
    assert (first, second) == (report["blur_x"], report["blur_y"])
    assert (first.region, second.region) == (((0, 1919), (0, 1081)), ((0, 1919), (0, 1079)))
    assert (first.bytes, second.bytes) == (16 * 34 * 4, 1920 * 1080 * 4)
    assert (first.needed, second.needed) == (1920 * 1082, 1920 * 1080)
    assert (first.computed, second.computed) == (1920 * 34 * 34, 1920 * 34 * 32)  # the last tile is shifted up
    assert (first.vector_width, second.vector_width, first.tasks, second.tasks) == (16, 8, 34, 34)
    assert first.share + second.share == pytest.approx(1)
    assert first.notes == ()


@pytest.mark.parametrize("is_heavy_first", [True, False])
@pytest.mark.parametrize("placement", ["root", "in a parallel loop"])
def test_the_func_with_a_hundred_times_the_work_takes_most_of_the_time(is_heavy_first, placement, monkeypatch):
    monkeypatch.setattr(profile, "_ENOUGH_SAMPLES", 100)

    def churned(value, rounds):
        for _ in range(rounds):
            value = hl.sqrt(value + 1)
        return value

    first, second = hl.Func("first"), hl.Func("second")
    first[x, y] = churned(hl.f32(x + y), 100 if is_heavy_first else 1)
    second[x, y] = churned(first[x, y], 1 if is_heavy_first else 100)
    if placement == "root":
        first.compute_root()
    else:
        first.compute_at(second.parallel(y), y)
    report = explain(second, [512, 16])
    assert sum(row.share for row in report) == pytest.approx(1)
    assert report["first" if is_heavy_first else "second"].share > 0.7


def test_an_inlined_func_is_counted_once_for_each_distinct_call():
    row = blur_x_under(lambda f, g: None)
    assert (row.is_inlined, row.bytes, row.share, row.region) == (True, 0, 0, ((0, W - 1), (0, H + 1)))
    assert row.computed == 3 * W * H
    assert "Inlined into blur_y" in notes(row)


def test_a_chain_of_inlined_stencils_shares_equal_points_and_a_copy_draws_no_remark():
    copy, f, g, h = (hl.Func(name) for name in ("copy", "f", "g", "h"))
    copy[x] = hl.f32(hl.Buffer(np.ones(102, np.uint8))[x])
    f[x] = hl.sqrt(copy[x])
    g[x] = f[x] + f[x + 1]
    h[x] = g[x] * g[x + 1]
    report = explain(h, [100])
    assert [(row.computed, row.needed) for row in report] == [(300, 102), (300, 102), (200, 101), (100, 100)]
    assert report["copy"].notes == ()


def test_a_window_that_slides_and_folds():
    row = blur_x_under(lambda f, g: f.store_root().compute_at(g, y))
    assert (row.computed, row.bytes) == (row.needed, 4 * W * 4)
    assert "slides along y in the loop blur_y.y" in notes(row)
    assert "folded to 4 along y" in notes(row)


@pytest.mark.parametrize(
    ("schedule", "reason"),
    [
        (lambda f, g: f.compute_at(g, y), "loop blur_y.y, because it is stored inside that loop. Stored outside"),
        (lambda f, g: f.compute_at(g, x), "loop blur_y.y, because it is stored inside that loop. Stored outside"),
        (lambda f, g: f.compute_at(g.parallel(y), y), "its iterations run at the same time"),
        (lambda f, g: f.store_root().compute_at(g.fuse(x, y, t), t), "moves the window along x and y at once"),
        (lambda f, g: f.compute_at(g.fuse(x, y, t), t), "Even stored outside it would not slide"),
        (
            lambda f, g: f.store_root().compute_at(g, y).split(y, yo, yi, 2, hl.TailStrategy.RoundUp),
            "may store outside the window along y",
        ),
    ],
)
def test_why_a_window_does_not_slide(schedule, reason):
    blur_x, blur_y = blur(W, H + 8)
    schedule(blur_x, blur_y)
    row = explain(blur_y, [W, H])["blur_x"]
    assert row.computed >= 3 * W * H
    assert reason in notes(row)


def test_a_table_that_is_rebuilt_for_each_row_should_be_computed_further_out():
    table, f = hl.Func("table"), hl.Func("f")
    table[x] = x * x
    f[x, y] = table[x] + y
    table.compute_at(f, y)
    assert "Every iteration of f.y computes the same region" in notes(explain(f, [8, 8])["table"])


def test_why_storage_is_not_folded():
    reach, f, g = hl.Param(hl.Int(32), "reach"), hl.Func("f"), hl.Func("g")
    reach.set(2)
    f[x, y] = x + y
    g[x, y] = f[x, y] + f[x, y + reach]
    f.store_root().compute_at(g, y)
    row = explain(g, [8, 8])["f"]
    assert (row.computed, row.bytes) == (80, 320)
    assert "not folded, because the length of its window has no constant bound" in notes(row)

    f, g = hl.Func("f"), hl.Func("g")
    f[x] = x * x
    g[x] = f[x] + f[x + 1]
    f.store_root().compute_at(g.vectorize(x, 4), x)
    assert "would turn dense vectors into gathers" in notes(explain(g, [64])["f"])


def test_gathers_and_scatters_are_reported_but_not_those_at_an_edge():
    photo = hl.Buffer(np.ones((H, W), np.uint8), name="photo")
    table, edged = hl.Buffer(np.ones(256, np.float32), name="table"), hl.BoundaryConditions.repeat_edge(photo)
    f = hl.Func("f")
    f[x, y] = table[hl.i32(photo[x, y])] + edged[x - 1, y]
    (note,) = explain(f.vectorize(x, 8), [W, H])["f"].notes
    assert "gathers from table one lane at a time, because the index comes from data" in note

    f = hl.Func("f")
    f[x, y] = photo[x, y]
    found = notes(explain(f.vectorize(y, 8), [W, H])["f"])
    assert "gathers from photo" in found
    assert "scatters its stores" in found


def test_an_update_that_the_schedule_forgot():
    f, r = hl.Func("f"), hl.RDom([(0, 5)])
    f[x, y] = 0
    f[x, y] += r * x
    row = explain(f.vectorize(x, 8).parallel(y), [W, H])["f"]
    assert (row.computed, row.updates) == (W * H, 5 * W * H)
    assert "Update 0 is not vectorized" in notes(row)
    assert "Update 0 is not parallel" in notes(row)
    assert "Not vectorized" in notes(blur_x_under(lambda f, g: f.compute_root()))


def test_a_histogram_cannot_really_be_vectorized():
    counts, r = histogram([1, 0] * 64, 2)
    assert "use rfactor" in notes(explain(counts, [2])["counts"])
    counts.update().atomic().vectorize(r, 4)
    row = explain(counts, [2])["counts"]
    assert row.vector_width == 1
    assert "one lane at a time" in notes(row)


@pytest.mark.parametrize(
    ("schedule", "tasks", "remark"),
    [
        (lambda f: f.split(y, yo, yi, 64).parallel(yo), 1, "blur_x.yo has only one task"),
        (lambda f: f.parallel(y).parallel(x), H + 2, "blur_x.x runs serially, because it is inside blur_x.y"),
    ],
)
def test_parallel_loops_that_do_little_good(schedule, tasks, remark):
    row = blur_x_under(lambda f, g: schedule(f.compute_root()))
    assert row.tasks == tasks
    assert remark in notes(row)


def test_counts_follow_the_data_where_they_depend_on_it():
    data, f, r = hl.Buffer(np.arange(100, dtype=np.int32)), hl.Func("f"), hl.RDom([(0, 100)])
    r.where(data[r] % 10 == 0)
    f[x] = 0
    f[x] += r
    assert explain(f, [3])["f"].updates == 30


def test_each_lane_of_a_vector_has_its_own_accumulator():
    total, f, r = hl.Func("total"), hl.Func("f"), hl.RDom([(0, 5)])
    total[x] = 0
    total[x] += r * x
    f[x] = total[x]
    row = explain(f.vectorize(x, 8), [64])["total"]
    assert (row.bytes, row.vector_width) == (8 * 4, 8)


def test_a_memoized_func_is_really_computed_and_nothing_prints(capsys):
    f, g = hl.Func("f"), hl.Func("g")
    f[x] = hl.print(x)
    g[x] = f[x] + 1
    f.compute_root().memoize()
    row = explain(g, [4])["f"]
    assert (row.computed, capsys.readouterr().out) == (4, "")
    assert "memoized" in notes(row)


def test_faults_are_raised_and_leave_no_thread_behind():
    _, blur_y = blur(4, 4)
    with pytest.raises(hl.HalideError, match="photo is read from"):
        explain(blur_y, [100, 100])
    assert not any("profiler" in thread.name for thread in threading.enumerate())
    with pytest.raises(hl.HalideError, match="cannot run code for"):
        explain(
            blur_y, [4, 4], target=hl.Target("arm-64-linux" if "x86" in str(hl.get_host_target()) else "x86-64-linux")
        )


def test_text_and_html_keep_names_as_text():
    f, g = hl.Func("<b>f</b>\n\x1b[2J"), hl.Func("g&")
    f[x] = x * x
    g[x] = f[x] + f[x + 1]
    report = explain(g, [100])
    heading, _, first, second, *_ = str(report).splitlines()
    assert heading.split() == ["Func", "region", "memory", "computed", "needed", "ratio", "vector", "tasks", "time"]
    assert first.startswith(r"<b>f</b>\n\x1b[2J")
    assert second.split() == ["g&", "[0,", "99]", "400", "B", "100", "100", "1.00", "1", "1", "100%"]
    assert "<b>f" not in report._repr_html_()
    assert "Inlined into g&amp;" in report._repr_html_()
    assert "g&" in report
    with pytest.raises(hl.HalideError, match="No Func in this pipeline is called 'h'"):
        report["h"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [*range(11), 51])
def test_the_machine_code_counts_what_the_interpreter_traces(number):
    def compare(pipeline, buffers):
        traced = Counter(
            (each.func.name, each.stage > 0) for each in stores_in(_observe(steps_of, pipeline, buffers, None))
        )
        rows = [row for row in explain(pipeline, buffers) if not row.is_inlined]
        assert traced == Counter(
            {(r.name, False): r.computed for r in rows} | {(r.name, True): r.updates for r in rows}
        )

    numbered_program(number).run(hl, compare)


@pytest.mark.parametrize(
    ("directive", "schedule"),
    [
        ("async_", lambda f, g: f.compute_at(g, y).async_()),
        ("hoist_storage", lambda f, g: f.compute_at(g, y).hoist_storage_root()),
        ("ring_buffer", lambda f, g: f.compute_at(g, y).hoist_storage_root().ring_buffer(2)),
    ],
)
def test_a_directive_that_changes_nothing_is_named(directive, schedule):
    assert f"{directive} changes nothing" in notes(blur_x_under(schedule))
