"""BFloat(16) is a type like the others."""

import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import halidepy as hl
from tests.halidepy.lang import operator_cases

BFLOAT = np.dtype(ml_dtypes.bfloat16)
EVERY_VALUE = np.arange(1 << 16, dtype=np.uint16).view(BFLOAT)
x = hl.Var("x")


def assert_same(actual, expected):
    assert np.asarray(actual).dtype == expected.dtype
    np.testing.assert_array_equal(np.asarray(actual).astype(np.float64), expected.astype(np.float64))


def all_ways(f, sizes):
    return hl.interpret(f, sizes), f.realize(sizes)


def test_rounding_goes_to_the_nearest_and_a_tie_to_the_even_one():
    ends = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    floats = (np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | ends).ravel().view(np.float32)
    f = hl.lambda_func(x, hl.bf16(hl.Buffer(floats)[x])).vectorize(x, 8)
    with np.errstate(invalid="ignore"):
        for result in all_ways(f, [len(floats)]):
            assert_same(result, floats.astype(BFLOAT))


def test_a_product_and_a_sum_are_each_rounded():
    a, b = hl.Buffer(EVERY_VALUE)[x], hl.Buffer(EVERY_VALUE[::-1].copy())[x]
    with np.errstate(all="ignore"):
        for result in all_ways(hl.lambda_func(x, a * a + b).vectorize(x, 16), [1 << 16]):
            assert_same(result, EVERY_VALUE * EVERY_VALUE + EVERY_VALUE[::-1])


def exact_operators():
    a, b = (hl.Buffer(each.astype(BFLOAT))[x] for each in operator_cases.operands("float32"))
    cases = [*operator_cases._common_cases(hl, hl.Expr(a), hl.Expr(b)), *operator_cases._float_cases(hl, a + 0, b + 0)]
    names, values = zip(*(case for case in cases if not case[0].startswith("~")))
    f = hl.Func("operators")
    f[x] = (*values, hl.bf16(hl.i64(a) * 12345), hl.bf16(hl.f64(a) / 3), hl.bf16(hl.f16(a) / 3))
    return [*names, "from i64", "from f64", "from f16"], f


def assert_like_the_interpreter(names, f, target=None):
    for name, ours, theirs in zip(names, f.realize([208], target), hl.interpret(f, [208]), strict=True):
        assert np.array_equal(*(np.asarray(each).astype(np.float64) for each in (ours, theirs)), equal_nan=True), name


@pytest.mark.parametrize("lanes", [1, 8])
def test_every_exact_operator_compiles_to_what_the_interpreter_computes(lanes):
    names, f = exact_operators()
    assert_like_the_interpreter(names, f.vectorize(x, lanes))


@pytest.mark.gpu
def test_and_on_a_gpu(gpu):
    names, f = exact_operators()
    assert_like_the_interpreter(names, f.gpu_tile(x, *hl.vars("block thread"), 16), gpu)


def test_transcendentals_are_within_one_step():
    values = np.linspace(0.1, 9, 64).astype(BFLOAT)
    for function in hl.exp, hl.log, hl.tanh, hl.atan:
        expected, actual = all_ways(hl.lambda_func(x, function(hl.Buffer(values)[x])), [64])
        assert np.abs(np.asarray(actual).view(np.int16) - np.asarray(expected).view(np.int16)).max() <= 1


def test_promotion():
    short = hl.bf16(x)
    others = (2, hl.BFloat(16)), (x, hl.BFloat(16)), (hl.f16(x), hl.Float(32)), (hl.f64(x), hl.Float(64))
    assert all((short + other).type() == type_ for other, type_ in others)
    assert hl.widening_mul(short, short).type() == hl.Float(32)
    assert not hl.Float(16).can_represent(hl.BFloat(16)) and not hl.BFloat(16).can_represent(hl.Float(16))
    assert hl.BFloat(16).can_represent(hl.UInt(8)) and hl.get_host_target().supports_type(hl.BFloat(16))


def test_params_buffers_jit_plans_and_pickles():
    values = np.array([1, 2.5, -300], BFLOAT)
    image, gain = hl.ImageParam(hl.BFloat(16), 1, "image"), hl.Param(hl.BFloat(16), "gain", 1.5)
    image.set(hl.Buffer(values))
    f, expected = hl.lambda_func(x, image[x] * gain), values * BFLOAT.type(1.5)
    for result in (*all_ways(f, [3]), hl.interpret_loops(f, [3]), pickle.loads(pickle.dumps(f)).realize([3])):
        assert_same(result, expected)
    assert_same(hl.jit(lambda a, b: hl.lambda_func(x, a[x] * b))(values, BFLOAT.type(1.5)), expected)
    plan, result = hl.Plan(), np.empty(3, BFLOAT)
    plan.add(f.compile_to_callable([image, gain]), values, 1.5, result)
    plan.run()
    assert_same(result, expected)
    assert hl.Buffer(hl.BFloat(16), [2]).type() == hl.BFloat(16) and hl.Buffer(values)[1] == 2.5


def test_its_package_is_imported_only_when_it_is_used():
    script = "import sys, halidepy as hl; hl.lambda_func(hl.Var(), 1.0).realize([2]); print('ml_dtypes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"
