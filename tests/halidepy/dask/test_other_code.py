"""Chunks that run on a GPU, or that call Python or numba."""

import subprocess
import sys

import numba
import numpy as np
import pytest

import halidepy as hl

da = pytest.importorskip("dask.array")
import cloudpickle  # noqa: E402

import halidepy.dask as hd  # noqa: E402

x, y, xi, yi = hl.vars("x y xi yi")
PHOTO = np.random.default_rng(0).integers(0, 256, (13, 17), np.int32)
CHUNKED = da.from_array(PHOTO, (8, 6))


@pytest.fixture
def image():
    return hl.ImageParam(hl.Int(32), 2, "image")


@pytest.mark.gpu
def test_a_kernel_runs_on_the_target_of_jit(gpu):
    @hl.jit(target=gpu)
    def difference(image):
        edged = hl.BoundaryConditions.repeat_image(image)
        return hl.lambda_func(x, y, edged[x + 1, y] - edged[x, y - 1]).gpu_tile(x, y, xi, yi, 4, 4)

    expected = np.roll(PHOTO, -1, 1) - np.roll(PHOTO, 1, 0)
    np.testing.assert_array_equal(hd.lazy(difference)(CHUNKED).compute(), expected)


@pytest.mark.gpu
def test_a_table_that_a_kernel_wrote_is_brought_home(gpu, image):
    table = hl.Buffer(np.zeros(256, np.int32))
    hl.lambda_func(x, -x).gpu_tile(x, xi, 4).realize(table, gpu)
    f = hl.lambda_func(x, y, table[hl.clamp(image[x, y], 0, 255)])
    np.testing.assert_array_equal(hd.realize(f, {image: CHUNKED}).compute(), -PHOTO)


def differences_by_python(image):
    def difference(rows, out):
        out[...] = rows[:, 2:] - rows[:, :-2]

    edged, f = hl.BoundaryConditions.mirror_image(image), hl.Func()
    f.define_extern(difference, [edged], hl.Int(32), [x, y], reads=[edged[x - 1, y], edged[x + 1, y]])
    return f


PADDED = np.pad(PHOTO, [(0, 0), (1, 1)], "symmetric")
DIFFERENCES = PADDED[:, 2:] - PADDED[:, :-2]


def test_an_extern_stage_gets_what_it_says_it_reads(image):
    np.testing.assert_array_equal(hd.realize(differences_by_python(image), {image: CHUNKED}).compute(), DIFFERENCES)


def test_an_extern_stage_gets_its_place_in_the_whole_image(image):
    def add_column(source, first, table, out):
        out[...] = source + table[first : first + out.shape[1]]

    f, table = hl.Func(), hl.Buffer(np.arange(17, dtype=np.int32))
    f.define_extern(add_column, [image, x, table], hl.Int(32), [x, y], reads=[image[x, y]])
    np.testing.assert_array_equal(hd.realize(f, {image: CHUNKED}).compute(), PHOTO + np.arange(17))


def test_an_extern_stage_that_takes_a_whole_image_is_refused(image):
    f = hl.Func()
    f.define_extern(lambda whole, out: out.fill(whole.max()), [image], hl.Int(32), [x, y])
    with pytest.raises(hl.HalideError, match="needs the whole of image for a single point"):
        hd.realize(f, {image: CHUNKED})
    assert (hd.realize(f, {image: CHUNKED.rechunk(-1)}, chunks=8).compute() == PHOTO.max()).all()


@pytest.mark.slow
def test_another_process_makes_its_own_code_for_numba_and_python(image):
    f = hl.lambda_func(x, y, hl.call(numba.njit(lambda n: n * n), differences_by_python(image)[x, y]))
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).compute().tolist())"
    pickled = cloudpickle.dumps(hd.realize(f, {image: CHUNKED}))
    result = subprocess.run([sys.executable, "-c", script], input=pickled, capture_output=True)
    assert result.stdout.decode().strip() == str((DIFFERENCES**2).tolist()), result.stderr.decode()
