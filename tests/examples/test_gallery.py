"""Each application gives the interpreter's result under its schedule, and does what it says."""

import subprocess
import sys

import gallery
import numpy as np
import pytest
from PIL import Image
from skimage import data

import halidepy as hl
from tools import gallery_pages
from tools.lessons import ROOT

each_application = pytest.mark.parametrize("name", gallery.NAMES)
slow = pytest.mark.slow


def photo(width, height):
    return np.asarray(Image.fromarray(data.coffee()).resize((width, height)))


def run(name, picture):
    func, inputs, output = gallery.bound(gallery.load(name), picture)
    func.realize(hl.Buffer(output))
    return func, inputs, output


def error(a, b):
    return np.sqrt(np.mean((np.asarray(a, float) - b) ** 2))


@slow
@pytest.mark.parametrize("name", sorted(set(gallery.NAMES) - {"fft"}))
def test_it_gives_the_interpreters_result(name):
    func, _, output = run(name, photo(88, 56))
    expected = np.empty_like(output)
    hl.interpret(func, hl.Buffer(expected))
    errors = np.abs(output.astype(float) - expected)
    if output.dtype.kind == "f":  # a fused multiply-add can tip a rare choice of depth or of motion
        assert np.mean(errors <= 1e-4 * np.abs(expected).max()) > 0.999
    else:
        assert errors.max() <= (name == "burst")  # it rounds floats


@pytest.mark.parametrize("length", [16, 64])
def test_the_fft_is_numpys_and_the_interpreters(length):
    spectrum, (image,) = gallery.load("fft").build(length)
    image.set(hl.Buffer(pixels := np.random.default_rng(0).random((length, length), np.float32)))
    for result in spectrum.realize([length, length, 2]), hl.interpret(spectrum, [length, length, 2]):
        real, imaginary = np.asarray(result)
        np.testing.assert_allclose(real + 1j * imaginary, np.fft.fft2(pixels), atol=1e-3)


@slow
def test_the_maximum_filter_is_a_dilation_by_a_disc():
    ndimage = pytest.importorskip("scipy.ndimage")
    _, (image,), output = run("maximum_filter", photo(300, 100))
    radius = gallery.load("maximum_filter").RADIUS
    disc = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) < radius + 0.5
    np.testing.assert_array_equal(output[0], ndimage.maximum_filter(image[0], footprint=disc, mode="nearest"))


@slow
@pytest.mark.parametrize(("name", "gain"), [("burst", 1.4), ("non_local_means", 2), ("interpolation", 3)])
def test_a_restoration_comes_closer_to_the_photo(name, gain):
    clean = photo(600, 400)
    before, after = gallery.load(name).pictures(*run(name, clean)[1:])
    truth = (clean if after.ndim == 3 else clean.mean(2)) / 255
    assert gain * error(after, truth) < error(before, truth)


@slow
@pytest.mark.parametrize("name", ["camera", "jpeg"])
def test_a_round_trip_keeps_the_photo(name):
    clean = photo(1200, 800)
    assert 0.5 < error(np.moveaxis(run(name, clean)[2], 0, 2), clean) < 8


@slow
def test_guided_upsampling_carries_the_filter_over():
    _, (picture, _, small), output = run("guided_upsampling", photo(1200, 800))
    step = gallery.load("guided_upsampling").SHRINK
    samples = np.s_[:, step // 2 :: step, step // 2 :: step]
    assert 5 * error(output[samples], small.clip(0, 1)) < error(picture[samples], small.clip(0, 1))


@slow
def test_optical_flow_finds_the_motion():
    flow = run("optical_flow", photo(600, 400))[2]
    np.testing.assert_allclose(np.median(flow[:, 150:250, 250:350], (1, 2)), [4, 3], atol=0.3)
    np.testing.assert_allclose(np.median(flow[:, 50:350, 20:120], (1, 2)), [-3, 0], atol=0.3)


@slow
def test_depth_of_field_blurs_some_depths_and_keeps_others():
    _, (left, _), output = run("depth_of_field", np.random.default_rng(0).integers(0, 256, (256, 256, 3), np.uint8))
    sharpness = output[:, :, 64:].std((0, 2)) / left.std()
    assert sharpness.min() < 0.5 < 0.9 < sharpness.max()


@slow
def test_the_command_writes_a_picture_or_says_why_not(tmp_path):
    Image.fromarray(data.camera()).save(tmp_path / "grey.png")

    def command(source):
        words = [sys.executable, "-m", "gallery", "fft", tmp_path / source, tmp_path / "result.png"]
        return subprocess.run(words, cwd=ROOT / "examples", capture_output=True, text=True)

    assert command("grey.png").returncode == 0
    assert Image.open(tmp_path / "result.png").size == (2048, 1024)
    assert "absent.png" in command("absent.png").stderr.splitlines()[-1]


@each_application
def test_its_page_is_up_to_date(name):
    assert (gallery_pages.PAGES / f"{name}.md").read_text("utf-8").startswith(gallery_pages.page(name)), "make gallery"
    assert (gallery_pages.PAGES / f"{name}.jpg").exists()


def test_the_index_lists_them_all():
    assert len(gallery.NAMES) >= 10
    assert (gallery_pages.PAGES / "index.md").read_text("utf-8") == gallery_pages.index()
