import functools
import math

import numpy as np
import pytest

import halidepy as hl
from halidepy.ir.expr import Apply, Variable
from halidepy.ir.ops import TRANSCENDENTALS, Op
from halidepy.ir.traverse import postorder
from halidepy.ir.types import F16, F32, F64
from halidepy.lower.vector.transcendentals import expand_transcendental

EXACT = {
    "exp": np.exp,
    "log": np.log,
    "pow": np.power,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
    "sin": np.sin,
    "cos": np.cos,
}
MOST_ULPS = {"exp": 1.5, "log": 1.5, "pow": 4, "tanh": 7, "erf": 8, "sin": 3.5, "cos": 3.5}  # as in docs/maths.md
TRIGONOMETRIC_RANGE = 25_000

COUNT = 50_000
RNG = np.random.default_rng(0)
ANY_FLOAT = RNG.integers(0, 2**32, COUNT, np.uint32).view(np.float32)
LIMITS = [0.0, 1e-45, 1e-39, 1.1754944e-38, 0.5, 1, 2, 2.5, 3, 2**24 - 1, 1e10, 3.4028235e38, np.inf, np.nan]
SPECIAL = np.float32([sign * value for value in LIMITS for sign in (1, -1)])

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, about infinities and NaN


def between(low, high):
    return RNG.uniform(low, high, COUNT).astype(np.float32)


@pytest.fixture(params=["host", "without fused multiply-add"])
def target(request):
    host = hl.get_host_target()
    return host if request.param == "host" else hl.Target(host.os, host.arch, host.bits)


@functools.cache
def compiled(name, arity, type_, lanes, target):
    x, f = hl.Var("x"), hl.Func(name)
    inputs = [hl.ImageParam(type_, 1, f"operand{at}") for at in range(arity)]
    f[x] = getattr(hl, name)(*(image[x] for image in inputs))
    if lanes > 1:
        f.vectorize(x, lanes)
    return f.compile_to_callable(inputs, target)


def compute(name, target, *operands, lanes=8):
    result = np.empty_like(operands[0])
    compiled(name, len(operands), hl.Float(8 * result.itemsize), lanes, target)(*operands, result)
    return result


def assert_accurate(name, target, *operands):
    """Within the stated error, exact wherever the answer is a zero, an infinity or NaN, and the same in a vector."""
    actual = compute(name, target, *operands)
    exact = EXACT[name](*(operand.astype(np.float64) for operand in operands))
    rounded = exact.astype(np.float32)
    is_limit = ~np.isfinite(rounded) | (exact == 0)
    np.testing.assert_array_equal(actual[is_limit], rounded[is_limit])
    np.testing.assert_array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0]))
    ulps = np.abs(actual - exact) / np.spacing(np.minimum(np.abs(rounded), np.float32(3e38)))
    assert ulps[~is_limit].max() <= MOST_ULPS[name]
    np.testing.assert_array_equal(compute(name, target, *operands, lanes=1), actual)


@pytest.mark.parametrize(
    ("name", "low", "high"), [("exp", -105, 90), ("log", 0.5, 3), ("tanh", -10, 10), ("erf", -4.5, 4.5)]
)
def test_accurate_on_every_kind_of_float(name, low, high, target):
    assert_accurate(name, target, np.concatenate([between(low, high), ANY_FLOAT, SPECIAL]))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_are_accurate_in_their_range_even_near_zeros(name, target):
    quarter_turns = np.arange(-TRIGONOMETRIC_RANGE, TRIGONOMETRIC_RANGE) * np.pi / 2
    x = np.concatenate([between(-4, 4), between(-3e4, 3e4), quarter_turns.astype(np.float32), ANY_FLOAT, SPECIAL])
    assert_accurate(name, target, x[~np.isfinite(x) | (np.abs(x) <= TRIGONOMETRIC_RANGE)])


@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
def test_never_leaves_minus_one_to_one(name, target):
    x = np.concatenate([ANY_FLOAT, between(-10, 10), SPECIAL])
    assert np.abs(compute(name, target, x[np.isfinite(x)])).max() <= 1


def test_pow_is_accurate_up_to_overflow_and_follows_c_at_the_limits(target):
    base = between(0.5, 2)
    cases = [
        (between(0, 10), between(-8, 8)),
        (base, between(-100, 88) / np.log(base)),
        (ANY_FLOAT, between(-1.2, 1.2)),
        (between(-9, 9), between(-30, 30).round()),
        [grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL)],
    ]
    assert_accurate("pow", target, *map(np.concatenate, zip(*cases)))


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [("exp", 0, 1), ("log", 1, 0), ("cos", 0, 1), ("tanh", 20, 1), ("tanh", -np.inf, -1), ("erf", 5, 1)],
)
def test_landmarks_are_exact(name, x, expected, target):
    assert compute(name, target, np.float32([x])) == [expected]


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sin", "cos"])
def test_float16_is_within_one_step(name):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[np.abs(x) <= TRIGONOMETRIC_RANGE]
    expected = EXACT[name](x.astype(np.float64)).astype(np.float16)
    np.testing.assert_allclose(compute(name, hl.get_host_target(), x), expected, rtol=2**-10, atol=2**-24)


@pytest.mark.parametrize("type_", [F16, F32], ids=str)
@pytest.mark.parametrize("name", EXACT)
def test_expansion_keeps_the_type_and_leaves_no_transcendental(name, type_):
    x = Variable("x", None, type_)
    expanded = expand_transcendental(Apply(Op(name), (x, x) if name == "pow" else (x,)))
    assert expanded.type is type_
    assert not {node.op for node in postorder([expanded]) if isinstance(node, Apply)} & TRANSCENDENTALS


def test_other_nodes_are_unchanged():
    single, double = Variable("x", None, F32), Variable("x", None, F64)
    for node in (single, Apply(Op.SQRT, (single,)), Apply(Op.ATAN, (single,)), Apply(Op.EXP, (double,))):
        assert expand_transcendental(node) is node


@pytest.mark.slow
@pytest.mark.parametrize(("name", "first", "last"), [("exp", 0.0, np.inf), ("log", 1e-4, 1e4)])
def test_exp_and_log_never_fall_where_bounds_inference_counts_on_that(name, first, last):
    at, base, f = hl.Var(), hl.Param(hl.UInt(32)), hl.Func()
    f[at] = getattr(hl, name)(hl.reinterpret(hl.Float(32), base + hl.u32(at)))
    f.vectorize(at, 16)
    start, stop = np.array([first, last], np.float32).view(np.uint32).tolist()
    for bits in range(start, stop, 1 << 22):
        base.set(bits)
        values = np.asarray(f.realize([min(1 << 22, stop - bits) + 1]))
        assert (values[1:] >= values[:-1]).all()
