"""An automatic schedule changes no result, at any size."""

import numpy as np
import pytest
from hypothesis import given

import halidepy as hl
from tests.halidepy.auto.scheduler.examples import EXAMPLES, build, scheduled
from tests.programs.checks import reference
from tests.programs.program import programs, realize, share_of_examples

x, y = hl.vars("x y")


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES)
def test_a_schedule_for_a_large_image_is_right_for_others(example):
    (out, inputs, _), (plain, plain_inputs) = scheduled(example), build(example)
    rng = np.random.default_rng(0)
    for sizes in ([1, 1, 1], [2, 5, 3], [3, 131, 83], [5, 37, 170]):
        sizes = sizes[-out.dimensions() :]
        for ours, theirs in zip(inputs, plain_inputs):
            array = rng.integers(0, 100, sizes[::-1]).astype(ours.type()._ir.dtype)
            ours.set(array)
            theirs.set(array)
        np.testing.assert_allclose(out.realize(sizes), hl.interpret(plain, sizes), rtol=1e-5 * out.type().is_float())


def test_parity_is_right_wherever_the_output_starts():
    out, (image,), source = scheduled(next(each for each in EXAMPLES if each.__name__ == "mosaic"))
    assert ".specialize(" in source
    image.set(np.random.default_rng(0).integers(0, 999, (9, 50), np.uint16))
    for mins in ([0, 0], [1, 0], [-3, 5]):
        actual, expected = (hl.Buffer(hl.UInt(16), [45, 7]) for _ in range(2))
        actual.set_min(mins)
        expected.set_min(mins)
        out.realize(actual)
        hl.interpret(out, expected)
        np.testing.assert_array_equal(actual, expected)


def test_a_float_sum_keeps_its_order():
    image, total = hl.ImageParam(hl.Float(32), 2), hl.Func("total")
    r = hl.RDom(image)
    total[()] = hl.sum(image[r.x, r.y])
    pixels = np.random.default_rng(0).standard_normal((300, 400), np.float32)
    image.set(pixels)
    hl.autoschedule(total, [])
    assert total.realize([])[()] == np.cumsum(pixels, dtype=np.float32)[-1]


def test_what_computes_coordinates_or_is_read_anywhere_stays_inline():
    indices = hl.Buffer(np.array([5, -(10**9), 10**9], np.int32))
    ramp, where, costly, out = hl.funcs("ramp where costly out")
    ramp[x] = x * 3
    where[x] = x / 100 + x / 200 + x / 300
    costly[x] = hl.i32(hl.sin(hl.f32(x % 7)) * 100)
    taps = sum(ramp[where[x + d]] + hl.Buffer(np.arange(9, dtype=np.int32))[where[x + d]] for d in range(9))
    out[x] = taps + costly[indices[x % 3]]
    expected = [sum(4 * ((at + d) // 100 + (at + d) // 200 + (at + d) // 300) for d in range(9)) for at in range(150)]
    expected += np.int32(np.sin(np.float32(np.resize(indices, 150) % 7)) * 100)
    hl.autoschedule(out, [10**6])
    np.testing.assert_array_equal(out.realize([150]), expected)


def test_a_func_that_checks_its_values_is_evaluated_nowhere_new():
    checked, out = hl.funcs("checked out")
    checked[x, y] = hl.require(x % 2 == 0, hl.sin(hl.f32(x + y)), "odd")
    out[x, y] = sum(checked[2 * x + d, y + d] for d in range(0, 20, 2))
    hl.autoschedule(out, [1000, 1000])
    np.testing.assert_allclose(out.realize([20, 3])[0, 0], np.sin(np.arange(0, 40, 4)).sum(), atol=1e-5)


def _after_autoscheduling(execute, extent):
    """The programs are tiny, so they are told that they are large, to get tiles and threads."""

    def run(pipeline, buffers):
        for output in pipeline.outputs() if isinstance(pipeline, hl.Pipeline) else [pipeline]:
            output.set_estimates([(0, extent)] * output.dimensions())
        hl.autoschedule(pipeline)
        execute(pipeline, buffers)

    return run


@pytest.mark.slow
@share_of_examples(12)
@given(programs())
def test_random_algorithms_agree_with_the_interpreter(program):
    expected, extent = reference(program), (3, 50, 2000)[program.number % 3]
    for execute in (hl.interpret_loops, realize):
        program.assert_same(program.run(hl, _after_autoscheduling(execute, extent), scheduled=False), expected)


@pytest.mark.slow
@share_of_examples(10)
@given(programs())
def test_random_schedules_can_be_completed(program):
    program.assert_same(program.run(hl, _after_autoscheduling(hl.interpret_loops, 2000)), reference(program))


def test_an_extern_stage_is_left_alone_and_its_neighbours_are_scheduled():
    before, negated, out = hl.funcs("before negated out")
    before[x, y] = x + 10 * y
    negated.define_extern(np.negative, [before], hl.Int(32), 2)
    out[x, y] = negated[x, y] + negated[x + 1, y]
    record = negated._function.record
    source = hl.autoschedule(out, [2000, 2000])
    assert negated._function.record is record
    assert "before.compute_root()" in source
    expected = -2 * (np.arange(37) + 10 * np.arange(5)[:, None]) - 1
    np.testing.assert_array_equal(out.realize([37, 5]), expected)


def test_jit_schedules_around_an_extern_stage_and_a_numba_function():
    double = pytest.importorskip("numba").njit(lambda value: 2 * value)

    @hl.jit
    def run(image):
        doubled, negated, out = hl.funcs("doubled negated out")
        doubled[x, y] = hl.i32(hl.call(double, image[x, y]))
        negated.define_extern(np.negative, [doubled], hl.Int(32), 2)
        out[x, y] = negated[x, y] + 1
        return out

    pixels = np.arange(200, dtype=np.int32).reshape(4, 50)
    np.testing.assert_array_equal(run(pixels), 1 - 2 * pixels)


def test_adjoints_are_scheduled_although_they_start_at_the_root():
    image = hl.Buffer(np.random.default_rng(0).random((9, 40), np.float32))
    edge, (across, out) = hl.BoundaryConditions.repeat_edge(image), hl.funcs("across out")
    across[x, y] = edge[x - 1, y] * edge[x + 1, y]
    out[x, y] = across[x, y - 1] * across[x, y + 1]
    gradient = hl.propagate_adjoints(out, np.ones((9, 40), np.float32))[image]
    expected = np.asarray(hl.interpret(gradient, [40, 9]))
    assert "vectorize" in hl.autoschedule(gradient, [40, 9])
    np.testing.assert_allclose(gradient.realize([40, 9]), expected, rtol=1e-5)
