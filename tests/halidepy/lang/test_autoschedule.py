"""The ways in to the autoscheduler: `hl.autoschedule`, `@hl.jit`, and Halide's spelling."""

import numpy as np
import pytest

import halidepy as hl
from halidepy.lang.auto.autoschedule import _Race

x, y, c = hl.vars("x y c")
PIXELS = np.random.default_rng(0).integers(0, 200, (21, 70)).astype(np.float32)


def blur(image):
    edge = hl.BoundaryConditions.repeat_edge(image)
    across, out = hl.funcs("across out")
    across[x, y] = edge[x - 1, y] + edge[x, y] + edge[x + 1, y]
    out[x, y] = across[x, y - 1] + across[x, y] + across[x, y + 1]
    return out


def blurred(pixels):
    return np.lib.stride_tricks.sliding_window_view(np.pad(pixels, 1, "edge"), (3, 3)).sum(axis=(2, 3))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((), {}, "does not know how large out is in x"),
        (([10],), {}, "2 dimensions, but 1 sizes"),
        (([10, -1],), {}, "cannot have the sizes"),
        ((np.zeros(3, np.float32),), {}, "2 dimensions, but 1 sizes"),
        (([10, 10],), {"threads": 0}, "cannot be 0 threads"),
        (([10, 10],), {"seconds": -1}, "time budget"),
        (([10, 10],), {"seconds": 1}, "not bound"),
    ],
)
def test_bad_arguments_change_nothing(arguments, options, message):
    out = blur(hl.ImageParam(hl.Float(32), 2))
    nest = out.loop_nest()
    with pytest.raises(hl.HalideError, match=message):
        hl.autoschedule(out, *arguments, **options)
    assert out.loop_nest() == nest


@pytest.mark.parametrize("sizes", [[0, 0], [1, 1], [2**31 - 1, 2**31 - 1]])
def test_extreme_estimates_give_a_right_schedule(sizes):
    out = blur(hl.Buffer(PIXELS))
    hl.autoschedule(out, sizes)
    np.testing.assert_array_equal(hl.interpret_loops(out, [9, 4]), blurred(PIXELS)[:4, :9])


def test_with_a_budget_it_keeps_the_quickest(monkeypatch):
    timed = []

    def third_is_quickest(race, program):
        timed.append(program)
        return 1 if len(timed) == 3 else 2

    monkeypatch.setattr(_Race, "_time", third_is_quickest)
    out, fresh = (blur(hl.Buffer(PIXELS)) for _ in range(2))
    source = hl.autoschedule(out, [2000, 2000], seconds=1000, progress=False)
    assert len(timed) > 3
    assert out._program() == timed[2]
    exec(f"{source}\nschedule(fresh)", {"hl": hl, "fresh": fresh})
    assert fresh.loop_nest() == out.loop_nest()


def test_it_really_measures_and_shows_its_progress(capsys):
    out = blur(hl.Buffer(PIXELS))
    assert "vectorize" in hl.autoschedule(out, [70, 21], seconds=1e-3)
    assert "Best of 1" in capsys.readouterr().err
    np.testing.assert_array_equal(out.realize([70, 21]), blurred(PIXELS))


def test_jit_plans_for_a_real_image_after_a_tiny_one():
    jitted = hl.jit(blur)
    nest = jitted.trace(PIXELS[:2, :2]).loop_nest()
    assert "vectorized" in nest
    assert "parallel" in nest
    for pixels in (PIXELS[:2, :2], PIXELS):
        np.testing.assert_array_equal(jitted(pixels), blurred(pixels))


def test_jit_keeps_a_schedule_that_the_function_gives():
    trace = hl.jit(lambda image: blur(image).compute_root()).trace(PIXELS)
    assert "vectorized" not in trace.loop_nest()
    np.testing.assert_array_equal(trace.realize([70, 21]), blurred(PIXELS))


def test_jit_does_not_touch_funcs_from_elsewhere():
    weights = hl.Buffer(np.ones((600, 600), np.float32))
    shared, k = blur(hl.Buffer(PIXELS)), hl.RDom([(0, 600)])
    records = shared._function.record, weights._parameter.record

    @hl.jit
    def use(image):
        out = hl.Func("use")
        out[x, y] = shared[x, y - 1] + shared[x, y + 1] + hl.sum(image[k % 3, y] * weights[x, k])
        return out

    expected = hl.interpret(use.trace(PIXELS), [70, 21])
    np.testing.assert_array_equal(use(PIXELS), expected)
    assert shared._function.record is records[0]
    assert weights._parameter.record is records[1]


def test_jit_traces_once_and_takes_any_number_of_channels():
    traces = []

    @hl.jit
    def tint(image):
        traces.append(image)
        out = hl.Func("out")
        out[c, x, y] = hl.select(c == 0, image[c, x, y] / 2, image[c, x, y])
        return out

    for channels in (3, 4, 7, 3):
        photo = np.random.default_rng(0).integers(0, 256, (6, 70, channels), np.uint8)
        expected = np.dstack([photo[..., :1] // 2, photo[..., 1:]])
        np.testing.assert_array_equal(tint(photo), expected)
    np.testing.assert_array_equal(tint(photo, out=np.zeros((6, 70, 2), np.uint8)), expected[..., :2])
    assert len(traces) == 1


@pytest.mark.parametrize("name", ["Mullapudi2016", "Adams2019", "Li2018"])
def test_halides_spelling(name):
    hl.load_plugin(f"/anywhere/libautoschedule_{name.lower()}.so")
    image = hl.ImageParam(hl.Float(32), 2).set_estimates([(0, 2000), (0, 2000)])
    out, target = blur(image).set_estimates([(0, 2000), (0, 2000)]), hl.get_host_target()
    results = hl.Pipeline(out).apply_autoscheduler(target, hl.AutoschedulerParams(name, {"parallelism": "8"}))
    assert (results.target, results.autoscheduler_params.name) == (target, name)
    assert ".parallel(" in results.schedule_source
    assert "parallel" in out.loop_nest()


def test_other_plugins_and_names_are_refused():
    with pytest.raises(hl.HalideError, match="autoschedule_adams2019"):
        hl.load_plugin("autoschedule_anderson2021")
    with pytest.raises(hl.HalideError, match="Mullapudi2016"):
        hl.Pipeline(blur(hl.Buffer(PIXELS))).apply_autoscheduler(hl.Target(), hl.AutoschedulerParams("Anderson2021"))


@hl.generator("autoscheduled_blur")
class Blur:
    image = hl.InputBuffer(hl.Float(32), 2)
    output = hl.OutputBuffer(hl.Float(32), 2)

    def generate(self):
        self.output[x, y] = blur(self.image)[x, y]
        if self.using_autoscheduler():
            self.output.set_estimates([(0, 2000), (0, 2000)])


def test_a_generator_is_scheduled_by_its_context_or_its_parameters():
    params = hl.AutoschedulerParams("Adams2019", {"parallelism": "4"})
    with hl.GeneratorContext(hl.get_host_target(), params) as context:
        by_context = Blur()
    by_params = Blur(generator_params={"autoscheduler": "Adams2019", "autoscheduler.parallelism": "4"})
    assert context.autoscheduler_params() == by_context.autoscheduler() == by_params.autoscheduler() == params
    assert not Blur().using_autoscheduler()
    result = np.empty_like(PIXELS)
    by_params.compile_to_callable()(PIXELS, result)
    assert "parallel" in by_params.output.loop_nest()
    np.testing.assert_array_equal(result, blurred(PIXELS))
