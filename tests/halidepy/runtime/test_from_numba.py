"""Pipelines called from `@njit` code."""

import ctypes
import sys
import threading
import time

import numba
import numpy as np
import pytest

import halidepy as hl
from halidepy.runtime.numba import calls as from_numba

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pipeline():
    """out = (each pixel + its right neighbour) * gain + offsets[shift]"""
    x, y = hl.vars("x y")
    image, gain, shift = hl.ImageParam(hl.Float(32), 2, "image"), hl.Param(hl.Float(32)), hl.Param(hl.UInt(8), "shift")
    pairs, out = hl.funcs("pairs out")
    pairs[x, y] = image[x, y] + image[x + 1, y]
    out[x, y] = pairs[x, y] * gain + hl.Buffer(np.arange(256, dtype=np.float32))[shift]
    pairs.compute_root()
    out.vectorize(x, 4).parallel(y)
    return out.compile_to_callable([image, gain, shift])


@pytest.fixture(scope="module")
def caller(pipeline):
    return numba.njit(nogil=True)(lambda image, gain, shift, out: pipeline(image, gain, shift, out))


@pytest.fixture
def through_python(pipeline, monkeypatch):
    calls, run = [], pipeline._compiled.run
    monkeypatch.setattr(pipeline._compiled, "run", lambda arguments: (calls.append(1), run(arguments)))
    return calls


IMAGE = np.arange(88, dtype=np.float32).reshape(8, 11)


def expected(image, gain, shift):
    return (image[..., :-1] + image[..., 1:]) * gain + shift


@pytest.mark.parametrize(("image", "is_native"), [(IMAGE, True), (IMAGE[::-2, 1:], True), (IMAGE[:, ::2], False)])
def test_any_layout_is_right_and_dense_rows_need_no_python(caller, through_python, image, is_native):
    out = np.zeros_like(image[:, 1:], order="C")
    caller(image, 0.5, 200, out)
    np.testing.assert_array_equal(out, expected(image, 0.5, 200))
    assert through_python == ([] if is_native else [1])


def test_it_runs_while_another_thread_holds_the_gil(pipeline):
    @numba.njit(nogil=True)
    def repeat(image, out, progress):
        while progress[1] == 0 and progress[0] < 10**7:
            pipeline(image, 2, 3, out)
            progress[0] += 1

    out, progress = np.zeros((8, 10), np.float32), np.zeros(2, np.int64)
    worker = threading.Thread(target=repeat, args=(IMAGE, out, progress))
    worker.start()
    while progress[0] == 0 and worker.is_alive():
        time.sleep(0.01)
    snapshots = np.zeros(2, np.int64)
    holding_the_gil = numba.njit(lambda progress, seen: _wait_for_progress(progress, seen))
    holding_the_gil(progress, snapshots)
    progress[1] = 1
    worker.join()
    assert snapshots[1] >= snapshots[0] + 10
    np.testing.assert_array_equal(out, expected(IMAGE, 2, 3))


_sleep, _TEN_MS = (ctypes.windll.kernel32.Sleep, 10) if sys.platform == "win32" else (ctypes.CDLL(None).usleep, 10_000)
_sleep.argtypes, _sleep.restype = [ctypes.c_uint], ctypes.c_int


@numba.njit
def _wait_for_progress(progress, seen):
    seen[0] = progress[0]
    for _ in range(3000):
        _sleep(_TEN_MS)
        seen[1] = progress[0]
        if seen[1] >= seen[0] + 10:
            break


def test_in_a_parallel_loop_and_as_an_argument(pipeline):
    @numba.njit(parallel=True)
    def each(run, images, outs):
        for index in numba.prange(len(images)):
            run(images[index], 1.5, index, outs[index])

    images, outs = np.stack([IMAGE * n for n in range(6)]), np.zeros((6, 8, 10), np.float32)
    each(pipeline, images, outs)
    np.testing.assert_array_equal(outs, expected(images, 1.5, np.arange(6)[:, None, None]))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda a: (a, 1.0, 0, a.copy()), "image is read from 0 to 11 in dimension 0"),
        (lambda a: (a, 1.0, 0, a.reshape(-1)[:80].reshape(8, 10)), "shares memory with image"),
        (lambda a: (a, 1.0, 256, a[:, 1:].copy()), "shift has the type uint8, so it cannot hold 256"),
        (lambda a: (a.astype(np.float64), 1.0, 0, a), "image holds f32, but its buffer holds f64"),
        (lambda a: (a, 1.0, 0.5, a), "shift has the type u8, but is given float64"),
    ],
)
def test_faults_are_the_usual_errors_and_leave_it_usable(caller, arguments, cause):
    for _ in range(2):
        with pytest.raises(hl.HalideError, match=cause):
            caller(*arguments(IMAGE.copy()))
    assert all(each.states.all() for each in from_numba._callers)
    caller(IMAGE, 1.0, 0, out := np.zeros((8, 10), np.float32))
    np.testing.assert_array_equal(out, expected(IMAGE, 1, 0))


def test_constant_constraints_and_the_shapes_of_a_tuple_are_checked():
    x, f = hl.Var(), hl.Func("f")
    f[x] = x, -x
    f.output_buffers()[0].dim(0).set_extent(4)
    run = f.compile_to_callable()
    caller = numba.njit(lambda a, b: run(a, b))
    caller(a := np.zeros(4, np.int32), b := np.zeros(4, np.int32))
    assert (a.tolist(), b.tolist()) == ([0, 1, 2, 3], [0, -1, -2, -3])
    with pytest.raises(hl.HalideError, match="differ in shape"):
        caller(a, b[:3])
    with pytest.raises(hl.HalideError, match="extent"):
        caller(a[:3], b[:3])
