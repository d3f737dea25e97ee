"""numba functions within expressions, and Python or numba functions as whole stages."""

import math
import pickle
import subprocess
import sys

import numba
import numpy as np
import pytest

import halidepy as hl
from halidepy import viz

x, y, xi, yi = hl.vars("x y xi yi")
PICTURE = np.random.default_rng(0).integers(1, 200, (9, 13), np.int32)


def in_all_three_ways(f, sizes):
    runs = hl.interpret, hl.interpret_loops, lambda f, sizes: hl.interpret_loops(f, sizes, after="simplify")
    results = [np.array(run(f, sizes)) for run in runs]
    for result in results:
        np.testing.assert_array_equal(result, np.array(f.realize(sizes)))
    return results[0]


@numba.njit
def common_factor(a, b):
    while b:
        a, b = b, a % b
    return a


@numba.njit
def inverse(a):
    return 1 / a


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_numba_function_in_an_expression(lanes):
    f = hl.Func()
    f[x, y] = hl.call(common_factor, hl.Buffer(PICTURE)[x, y], x + 6) + hl.call(common_factor, y, 4)
    f.vectorize(x, lanes).parallel(y)
    expected = np.gcd(PICTURE, np.arange(13) + 6) + np.gcd(np.arange(9), 4)[:, None]
    np.testing.assert_array_equal(in_all_three_ways(f, [13, 9]), expected)


def test_arguments_of_mixed_types_and_a_bool_result():
    mixed = numba.njit(lambda flag, small, wide, short: flag and math.lgamma(wide) > small + short)
    f = hl.Func()
    f[x] = hl.call(mixed, x % 2 == 0, hl.u8(x), hl.f64(x * 1.5 + 1), hl.i16(-1))
    assert f.type() == hl.Bool()
    expected = [n % 2 == 0 and math.lgamma(n * 1.5 + 1) > n - 1 for n in range(9)]
    assert in_all_three_ways(f, [9]).tolist() == expected


def test_two_functions_share_machine_code_and_keep_their_own_results():
    for function, expected in (numba.njit(lambda a: a + 1), 8), (numba.cfunc("i8(i4)")(lambda a: a * 2), 14):
        assert hl.lambda_func(x, hl.call(function, x)).realize([8])[7] == expected


def test_an_exception_is_a_fault_but_not_in_a_lane_that_is_off():
    f = hl.Func()
    f[x] = hl.call(inverse, 5 - x)
    f.vectorize(x, 4, hl.TailStrategy.GuardWithIf)
    assert in_all_three_ways(f, [5])[3] == 0.5
    for run in hl.interpret, hl.Func.realize:
        with pytest.raises(hl.HalideError, match=r"inverse\(0\) raised an exception") as caught:
            run(f, [6])
        assert caught.value.site.file == __file__


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (math.sin, "not compiled by numba"),
        (numba.njit(lambda a: (a, a)), "returns"),
        (numba.njit(lambda a: a.b), "cannot compile"),
    ],
)
def test_unsuitable_functions_are_refused(function, cause):
    with pytest.raises(hl.HalideError, match=cause):
        hl.call(function, x)


@pytest.mark.slow
def test_another_process_compiles_its_own_copy():
    f, g = hl.Func(), hl.Func()
    g.define_extern(np.negative, [hl.lambda_func(x, x * 3)], hl.Int(32), 1)
    f[x] = hl.call(numba.njit(lambda a: a * a), g[x])
    script = (
        "import pickle, sys, numpy; pickle.load(sys.stdin.buffer)(out := numpy.zeros(3, 'i8')); print(out.tolist())"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], input=pickle.dumps(f.compile_to_callable()), capture_output=True
    )
    assert result.stdout.strip() == b"[0, 9, 36]"


def sort_rows(rows, out):
    out[...] = np.sort(rows)


@numba.njit(nogil=True)
def difference(source, gain, first_row, out):
    for row in range(out.shape[0]):
        out[row] = (source[row, 2:] - source[row, :-2]) * gain + first_row + row


def test_an_extern_stage_between_two_others():
    before, ordered, after = hl.funcs("before ordered after")
    before[x, y] = hl.Buffer(PICTURE)[x, y] * 2
    ordered.define_extern(sort_rows, [before], hl.Int(32), [x, y])
    after[x, y] = ordered[12 - x, y]
    assert (ordered.is_extern(), after.is_extern(), ordered.extern_function_name()) == (True, False, "sort_rows")
    np.testing.assert_array_equal(in_all_three_ways(after, [13, 9]), np.sort(PICTURE * 2)[:, ::-1])
    assert "ordered(...) = extern(...)" in after.loop_nest()


@pytest.mark.parametrize(
    "schedule",
    [
        lambda edge, slope, out: None,
        lambda edge, slope, out: slope.compute_at(out.parallel(y), y),
        lambda edge, slope, out: (edge.compute_at(out.tile(x, y, xi, yi, 4, 2), x), slope.compute_at(out, x)),
        lambda edge, slope, out: slope.compute_at(out.vectorize(y, 2).reorder(x, y), x).reorder_storage(y, x),
        lambda edge, slope, out: hl.autoschedule(out, [1000, 1000]),
    ],
)
def test_it_is_given_just_the_regions_that_the_schedule_needs(schedule):
    edge, slope, out = hl.funcs("edge slope out")
    edge[x, y] = hl.BoundaryConditions.repeat_edge(hl.Buffer(PICTURE))[x, y]
    slope.define_extern(
        difference,
        [edge, hl.Param(hl.Int(32), "gain", 3), y],
        hl.Int(32),
        [x, y],
        reads=[edge[x - 1, y], edge[x + 1, y]],
    )
    out[x, y] = slope[x, y] + 1
    schedule(edge, slope, out)
    padded = np.pad(PICTURE, [(0, 0), (1, 1)], "edge")
    np.testing.assert_array_equal(
        in_all_three_ways(out, [13, 9]), (padded[:, 2:] - padded[:, :-2]) * 3 + np.arange(9)[:, None] + 1
    )


def test_an_image_comes_whole_and_an_output_may_be_a_tuple():
    def extremes(image, lowest, highest):
        assert not image.flags.writeable
        lowest[...], highest[...] = image.min(1), image.max(1) / 2

    image, f = hl.ImageParam(hl.Int(32), 2), hl.Func()
    f.define_extern(extremes, [image], [hl.Int(32), hl.Float(32)], 1)
    outputs = np.zeros(18, np.int32)[::-2], np.zeros(9, np.float32)
    f.compile_to_callable([image])(PICTURE, *outputs)
    np.testing.assert_array_equal(outputs, [PICTURE.min(1), PICTURE.max(1) / 2])
    assert len(f.infer_arguments()) == 1


def test_the_pictures_show_an_extern_stage():
    negated = hl.Func("negated")
    negated.define_extern(np.negative, [hl.lambda_func(x, y, x + y)], hl.Int(32), [x, y])
    assert viz.explain(negated, [30, 20])["negated"].computed == 600
    assert viz.animate(negated, [3, 2]).steps == 6 + 1


def test_its_exception_reaches_the_caller():
    f = hl.Func()
    f.define_extern(lambda out: {}["missing"], [], hl.Int(32), 1)
    with pytest.raises(KeyError, match="missing"):
        f.realize([3])


@pytest.mark.gpu
def test_between_two_kernels(gpu):
    before, ordered, after = hl.funcs("before ordered after")
    before[x, y] = hl.Buffer(PICTURE)[x, y] * 2
    ordered.define_extern(sort_rows, [before], hl.Int(32), [x, y])
    after[x, y] = ordered[x, y] + 1
    for func in before, after:
        func.compute_root().gpu(y, x)
    np.testing.assert_array_equal(after.realize([13, 9], gpu), np.sort(PICTURE * 2) + 1)
    ordered.compute_at(after, y)
    with pytest.raises(hl.HalideError, match="cannot call Python"):
        after.realize([13, 9], gpu)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda g, f, out: f.vectorize(x, 4), "no loops to schedule"),
        (lambda g, f, out: f.compute_at(out, x).store_root(), "cannot slide or fold"),
        (lambda g, f, out: g.compute_at(out, x), "but f uses it outside that loop"),
        (lambda g, f, out: hl.Func().define_extern("a sort", [], hl.Int(32), 1), "not a function"),
        (lambda g, f, out: hl.Func().define_extern(sort_rows, [g], hl.Int(32), 2), "Say which points"),
        (lambda g, f, out: hl.Func().define_extern(sort_rows, [g], hl.Int(32), [x], reads=[f[x]]), "not a point"),
        (lambda g, f, out: hl.propagate_adjoints(hl.lambda_func(out[0])), "extern"),
    ],
)
def test_mistakes_are_named(mistake, cause):
    g, f, out = hl.funcs("g f out")
    g[x] = hl.f32(x)
    f.define_extern(sort_rows, [g], hl.Float(32), [x])
    out[x] = f[x]
    with pytest.raises(hl.HalideError, match=cause):
        mistake(g, f, out)
        out.realize([4])
