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
