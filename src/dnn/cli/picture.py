"""A picture's file as the 8-bit RGB that networks are trained on."""

from pathlib import Path

import numpy as np
from PIL import Image

from dnn.errors import error
from dnn.graph import Array
from halidepy import imageio


def read_picture(path: Path) -> Image.Image:
    """Upright, and without any transparency."""
    pixels = _eight_bits(imageio.imread(path), path)
    return Image.fromarray(np.moveaxis(pixels, 0, 2) if pixels.ndim == 3 else pixels).convert("RGB")


def _eight_bits(pixels: Array, path: Path) -> Array:
    """Pillow would clip to 0..255. Which value is white depends on the type, and some types leave it open."""
    if pixels.dtype == np.uint16:
        return (pixels >> 8).astype(np.uint8)  # As cv2.imread does.
    least, greatest = pixels.min(), pixels.max()
    if pixels.dtype.kind == "f" and least >= 0 and greatest <= 1:
        return np.asarray(np.rint(pixels * 255), np.uint8)
    if least >= 0 and greatest <= 255 and not (pixels % 1).any() and pixels.dtype != np.int8:
        return pixels.astype(np.uint8)
    raise error(
        f"its samples are {pixels.dtype} from {least:g} to {greatest:g}, so which value is white is not known:"
        " save it as uint8, as uint16, or as floats from 0 to 1",
        str(path),
    )
