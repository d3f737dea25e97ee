import io

import numpy as np
import pytest
from PIL import Image

import halidepy as hl
from halidepy import imageio
from tests.tiff_writer import grey_tiff

RANDOM = np.random.default_rng(0)
PLANAR = RANDOM.integers(0, 256, (3, 6, 7), np.uint8)
INTERLEAVED = np.moveaxis(PLANAR, 0, 2).copy()


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("rgb.png", PLANAR),
        ("grey.png", PLANAR[0]),
        ("grey_alpha.png", PLANAR[:2]),
        ("tiny.png", PLANAR[:, :2, :3].copy()),
        ("deep.png", RANDOM.integers(0, 65536, (5, 6), np.uint16)),
        ("deep.pgm", RANDOM.integers(0, 65536, (5, 6), np.uint16)),
        ("deep.tiff", RANDOM.integers(0, 65536, (5, 6), np.uint16)),
        ("float.pfm", RANDOM.random((5, 6), np.float32)),
        ("float.tiff", RANDOM.random((5, 6), np.float32)),
    ],
)
def test_round_trip(tmp_path, name, array):
    imageio.imwrite(tmp_path / name, hl.Buffer(array))
    result = imageio.imread(tmp_path / name)
    np.testing.assert_array_equal(result, array, strict=True)
    assert result.flags.writeable
    assert result.flags.c_contiguous


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("dtype", ["u1", "i1", "<u2", ">u2", "<i2", ">i2", "<u4", "<i4", ">i4", "<f4", ">f4"])
def test_a_grey_tiff_keeps_its_type_and_values(dtype, compressed):
    native = np.dtype(dtype).newbyteorder("=")
    limits = np.finfo(native) if native.kind == "f" else np.iinfo(native)
    samples = np.array([[limits.min, 1], [60, limits.max]], native)
    file = io.BytesIO(grey_tiff(samples.astype(dtype), compressed=compressed))
    if compressed and dtype in (">i2", ">i4", ">f4"):
        with pytest.raises(OSError, match="compressed big-endian"):
            imageio.imread(file)
    else:
        np.testing.assert_array_equal(imageio.imread(file), samples, strict=True)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("<u2", 65535), ("<f4", 1)])
def test_a_tiff_in_which_zero_is_white(dtype, white):
    file = io.BytesIO(grey_tiff(np.array([[0, white]], dtype), white_is_zero=True))
    assert imageio.imread(file).tolist() == [[white, 0]]


def test_twelve_bits_are_scaled_to_sixteen():
    file = io.BytesIO(grey_tiff(np.zeros((1, 2), "<u2"), bits=12, data=bytes.fromhex("fff800")))
    assert imageio.imread(file).tolist() == [[0xFFF0, 0x8000]]


def test_both_layouts_write_the_same_picture(tmp_path):
    for array in (PLANAR, INTERLEAVED):
        imageio.imwrite(tmp_path / "picture", array, "png")
        with Image.open(tmp_path / "picture") as image:
            np.testing.assert_array_equal(image, INTERLEAVED)


def test_layouts_convert():
    assert (imageio.is_interleaved(INTERLEAVED), imageio.is_interleaved(PLANAR)) == (True, False)
    for array in (PLANAR, INTERLEAVED):
        np.testing.assert_array_equal(imageio.copy_to_planar(array), PLANAR)
        np.testing.assert_array_equal(imageio.copy_to_interleaved(array), INTERLEAVED)


@pytest.mark.parametrize(("mode", "name"), [("P", "palette.png"), ("CMYK", "print.tiff")])
def test_other_colour_models_become_rgb(tmp_path, mode, name):
    image = Image.fromarray(INTERLEAVED).convert(mode)
    image.save(tmp_path / name)
    np.testing.assert_array_equal(imageio.imread(tmp_path / name), np.transpose(image.convert("RGB"), (2, 0, 1)))


def test_a_palettes_transparency_becomes_alpha(tmp_path):
    Image.fromarray(np.uint8([[0, 1]])).convert("P").save(tmp_path / "icon.png", transparency=0)
    assert imageio.imread(tmp_path / "icon.png")[3].tolist() == [[0, 255]]


def test_a_photo_taken_sideways_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # orientation: turn clockwise to view
    Image.fromarray(INTERLEAVED).save(tmp_path / "phone.png", exif=exif)
    np.testing.assert_array_equal(imageio.imread(tmp_path / "phone.png"), np.rot90(PLANAR, -1, (1, 2)))


@pytest.mark.parametrize("array", [PLANAR.astype(np.float32), np.zeros((6, 6, 6), np.uint8), np.zeros(3, np.uint8)])
def test_what_no_file_can_hold_is_refused(tmp_path, array):
    with pytest.raises(hl.HalideError, match="cannot be written as an image"):
        imageio.imwrite(tmp_path / "bad.png", array)
