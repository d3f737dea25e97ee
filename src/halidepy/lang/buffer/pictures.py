"""Arrays as pictures: exactly, to and from Pillow, or scaled for the eye, for Jupyter."""

from __future__ import annotations

import io
import sys
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from halidepy.errors import HalideError

if TYPE_CHECKING:
    import PIL.Image

MOST_CHANNELS = 4
_MODES_OF_PLAIN_SAMPLES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "I;16L", "F")
_SMALLEST_SIDE, _LARGEST_SIDE = 128, 2048
"""A shown picture's longer side. Small ones are enlarged so that each element is a visible square."""


def channels_last(array: NDArray[Any]) -> NDArray[Any]:
    """A planar or interleaved array as (y, x, channel), and one of a single channel as (y, x)."""
    # A tiny image may fit both layouts. Planar wins, as that is what imread and realize give.
    if array.ndim == 3 and array.shape[0] <= MOST_CHANNELS:
        array = np.moveaxis(array, 0, 2)
    return array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array


def is_pillow(value: object) -> TypeGuard[PIL.Image.Image]:
    """There can be none before Pillow is imported, so this need not import it."""
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


def from_pillow(image: PIL.Image.Image) -> NDArray[Any]:
    """A copy of its pixels, with any palette looked up: (channel, y, x), still interleaved in memory, or (y, x)."""
    if image.mode not in _MODES_OF_PLAIN_SAMPLES:
        image = image.convert("L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB")
    array = np.asarray(image)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return np.moveaxis(array, 2, 0) if array.ndim == 3 else array


def to_pillow(array: NDArray[Any]) -> PIL.Image.Image:
    """A grey, planar or interleaved array as an image with the same values."""
    import PIL.Image

    pixels = channels_last(array)
    grey = pixels.ndim == 2 and pixels.dtype in (bool, np.uint8, np.uint16, np.float32)
    if not grey and not (pixels.ndim == 3 and pixels.shape[2] <= MOST_CHANNELS and pixels.dtype == np.uint8):
        raise HalideError(
            f"An array of {array.dtype} with the shape {array.shape} cannot be written as an image.",
            "Cast it to uint8, as with hl.u8_sat, and give it one to four channels. One channel may also be bool,"
            " uint16 or float32.",
        )
    return PIL.Image.fromarray(pixels)


def preview(array: NDArray[Any]) -> bytes | None:
    """A PNG of a grey, RGB or RGBA array of any type, or None if it has the shape of none of those."""
    import PIL.Image

    pixels = channels_last(array)
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        return None
    side = max(pixels.shape[:2])
    step, zoom = -(-side // _LARGEST_SIDE), -(-_SMALLEST_SIDE // side)
    pixels = pixels[::step, ::step]
    if pixels.ndim == 3 and pixels.shape[2] == 4:  # opacity has a range of its own
        shown = np.dstack([_as_brightness(pixels[..., :3]), _as_brightness(pixels[..., 3])])
    else:
        shown = _as_brightness(pixels)
    file = io.BytesIO()
    PIL.Image.fromarray(shown.repeat(zoom, 0).repeat(zoom, 1)).save(file, "PNG")
    return file.getvalue()


def _as_brightness(values: NDArray[Any]) -> NDArray[np.uint8]:
    """uint8 is shown as it is, and floats from 0 to 1 as fractions of white. Any other range is stretched to fit."""
    if values.dtype == np.uint8:
        return values
    halves = values.astype(np.float64) / 2  # so that the distance between any two is finite
    finite = np.isfinite(halves)
    black, white = halves.min(initial=0, where=finite), halves.max(initial=0, where=finite)
    if black == white or (values.dtype.kind not in "biu" and black == 0):
        white = max(white, 1 / 2)
    fractions = (np.nan_to_num(halves, nan=black, neginf=black, posinf=white) - black) / (white - black)
    shown: NDArray[np.uint8] = np.rint(fractions * 255).astype(np.uint8)
    return shown
