import functools
import pickle

import numpy as np
import pytest

import halidepy as hl

x, y = hl.Var("x"), hl.Var("y")
IMAGE = np.arange(23 * 37, dtype=np.float32).reshape(23, 37)


@hl.jit
def brighten(image, gain=2.0):
    f = hl.Func("f")
    f[x, y] = image[x, y] * hl.cast(image.type(), gain)
    return f.vectorize(x, 8).parallel(y)


def test_it_traces_once_for_each_signature():
    traced = []

    @hl.jit
    def add(image, amount, *, mode="plain"):
        traced.append((str(image.type()), image.dimensions(), str(amount.type()), mode))
        f = hl.Func()
        f[hl._] = image[hl._] + amount
        return f

    for image, amount in [(IMAGE, 1.0), (IMAGE[:5], 2.0), (IMAGE, 3), (IMAGE[0], 1.0), (IMAGE.astype(np.int32), 1)]:
        np.testing.assert_array_equal(add(image, amount), image + amount)
    add(amount=5.0, image=IMAGE)
    add(IMAGE, 1.0, mode="other")
    assert len(traced) == len(set(traced)) == 5


@pytest.mark.parametrize(
    "view",
    [
        IMAGE.T,
        IMAGE[::-1, ::-1],
        IMAGE[::3, 1::2],
        IMAGE[:, ::9],
        IMAGE[:, :1],
        IMAGE[:0],
        np.broadcast_to(IMAGE[:, :1], (23, 20)),
        IMAGE.astype(">f4"),
        np.ones((3, 20), "u1, f4")["f1"],
    ],
    ids=["transposed", "reversed", "stepped", "sparse", "column", "empty", "broadcast", "big-endian", "unaligned"],
)
def test_any_strides_work(view):
    np.testing.assert_array_equal(brighten(view), view * 2)


@pytest.mark.parametrize("window", [np.s_[:23, :37], np.s_[:46:2, 73::-2], np.s_[:23, :185:5]], ids=str)
def test_out_is_filled_and_nothing_around_it(window):
    canvas, expected = np.zeros((50, 200), np.float32), np.zeros((50, 200), np.float32)
    out = canvas[window]
    assert brighten(IMAGE, 3.0, out=out) is out
    expected[window] = IMAGE * 3
    np.testing.assert_array_equal(canvas, expected)


def test_a_result_of_another_rank_needs_out():
    @hl.jit
    def row_ranges(image):
        r, f = hl.RDom([(0, image.width())]), hl.Func()
        f[y] = (hl.minimum(image[r.x, y]), hl.maximum(image[r.x, y]))
        return f

    with pytest.raises(hl.HalideError, match="out="):
        row_ranges(IMAGE)
    low, high = row_ranges(IMAGE, out=(np.empty(23, np.float32), np.empty(23, np.float32)))
    np.testing.assert_array_equal([low, high], [IMAGE[:, 0], IMAGE[:, -1]])


def test_bad_arguments_and_results():
    with pytest.raises(hl.HalideError, match="gain is a list"):
        brighten(IMAGE, [1])
    with pytest.raises(hl.HalideError, match="must return a Func"):
        hl.jit(lambda image: 3)(IMAGE)


def test_a_param_of_the_callers_own_is_passed_as_it_is():
    gain = hl.Param(hl.Float(32), "gain")
    for value in (2, 3):
        gain.set(value)
        np.testing.assert_array_equal(brighten(IMAGE, gain), IMAGE * value)


def test_it_pickles_by_name():
    assert pickle.loads(pickle.dumps(brighten)) is brighten


class Amplifier:
    BIAS = 1

    def __init__(self, gain):
        self.gain = gain

    @hl.jit
    def method(self, image, bias=0):
        return hl.lambda_func(x, y, image[x, y] * self.gain + bias).compute_root()

    @hl.jit
    def oddly_named(this, image):
        return hl.lambda_func(x, y, image[x, y] * this.gain).compute_root()

    @classmethod
    @hl.jit
    def class_outside(cls, image):
        return hl.lambda_func(x, y, image[x, y] + cls.BIAS).compute_root()

    @hl.jit
    @classmethod
    def class_inside(cls, image):
        return hl.lambda_func(x, y, image[x, y] + cls.BIAS).compute_root()

    @hl.jit
    @staticmethod
    def static_inside(image, bias=1):
        return hl.lambda_func(x, y, image[x, y] + bias).compute_root()

    static_outside = staticmethod(brighten)
    merely_kept = brighten


def amplified(self, image):
    return hl.lambda_func(x, y, image[x, y] * self.gain).compute_root()


class Loud(Amplifier):
    BIAS = 7

    def __array__(self):
        raise AssertionError("self is not an image")


def test_methods():
    two, three = Amplifier(2), Loud(3)
    for each in (two, three, two):
        np.testing.assert_array_equal(each.method(IMAGE, bias=1), IMAGE * each.gain + 1)
        np.testing.assert_array_equal(each.oddly_named(IMAGE), IMAGE * each.gain)
        np.testing.assert_array_equal(np.asarray(each.method.trace(IMAGE).realize([37, 23])), IMAGE * each.gain)
        for owner in (each, type(each)):
            np.testing.assert_array_equal(owner.class_outside(IMAGE), IMAGE + each.BIAS)
            np.testing.assert_array_equal(owner.class_inside(IMAGE), IMAGE + each.BIAS)
            np.testing.assert_array_equal(owner.static_inside(IMAGE), IMAGE + 1)
            np.testing.assert_array_equal(owner.static_outside(IMAGE), IMAGE * 2)
            np.testing.assert_array_equal(owner.merely_kept(IMAGE), IMAGE * 2)
    np.testing.assert_array_equal(Amplifier.method(two, IMAGE), IMAGE * 2)


def weighted_sum(*images, **weights):
    total = sum(image[x, y] * weight for image, weight in zip(images, weights.values()))
    return hl.lambda_func(x, y, total).compute_root()


def test_starred_parameters():
    mixed = hl.jit(weighted_sum)
    np.testing.assert_array_equal(mixed(IMAGE, images=2), IMAGE * 2)
    np.testing.assert_array_equal(mixed(IMAGE, IMAGE + 1, a=2, self=3), IMAGE * 5 + 3)
    np.testing.assert_array_equal(mixed(IMAGE, IMAGE + 1, self=2, a=4.0), IMAGE * 6 + 4)
    assert [each.name for each in mixed.trace(IMAGE, a=2).infer_arguments()] == ["images0", "a"]


def test_numbers_in_star_args_are_constants():
    powered = hl.jit(lambda image, *taps: hl.lambda_func(x, y, sum(image[x, y] for _ in range(*taps))).compute_root())
    for taps in [(2,), (3,), (1, 3)]:
        np.testing.assert_array_equal(powered(IMAGE, *taps), IMAGE * len(range(*taps)))


def test_partial_on_either_side():
    inside = functools.partial(weighted_sum, a=3)
    jitted = hl.jit(inside)
    np.testing.assert_array_equal(jitted(IMAGE), IMAGE * 3)
    inside.keywords["a"] = 4
    np.testing.assert_array_equal(jitted(IMAGE), IMAGE * 4)
    np.testing.assert_array_equal(functools.partial(brighten, gain=5.0)(IMAGE), IMAGE * 5)
    with pytest.raises(hl.HalideError, match="weighted_sum was given no array"):
        jitted()


@pytest.mark.parametrize(
    "function",
    [
        Amplifier(3).method,
        Amplifier(3).oddly_named,
        hl.jit(functools.partial(weighted_sum, a=3)),
        hl.jit(amplified).__get__(Amplifier(3)),
    ],
)
def test_methods_and_partials_pickle_after_a_call(function):
    np.testing.assert_array_equal(function(IMAGE), IMAGE * 3)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(function))(IMAGE), IMAGE * 3)
