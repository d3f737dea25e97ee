"""Reading and writing image files as planar arrays, (channel, y, x), which a Buffer indexes as [x, y, channel]."""

from __future__ import annotations

import os
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import ExifTags, Image, ImageOps
from PIL.TiffImagePlugin import TiffImageFile

from halidepy.errors import HalideError, HalideValueError
from halidepy.lang.buffer.arrays import ArraySource, as_numpy, is_array_like
from halidepy.lang.buffer.pictures import MOST_CHANNELS, from_pillow, to_pillow

__all__ = ["copy_to_interleaved", "copy_to_planar", "imread", "imwrite", "is_interleaved"]

File: TypeAlias = str | os.PathLike[str] | IO[bytes]
"""A path, or a file that is open in binary mode."""

# Pillow would clip such values to 8 bits for some other formats, and say nothing.
_FORMATS_OF_DEEP_MODES = {"I;16": ("PNG", "TIFF", "PPM", "JPEG2000"), "F": ("TIFF", "PPM")}
_TIFF_SAMPLE_KINDS = {1: "u", 2: "i", 3: "f"}
_WHITE_IS_ZERO = 0


def is_interleaved(im: ArrayLike) -> bool:
    """Whether it looks like (y, x, channel): three axes, the last of them dense and at most four long."""
    array = np.asarray(im)
    return array.ndim == 3 and array.strides[2] == array.itemsize and 1 <= array.shape[2] <= MOST_CHANNELS


def copy_to_interleaved(im: ArrayLike) -> NDArray[Any]:
    """A planar image as (y, x, channel). Any other is returned as it is."""
    array = np.asarray(im)
    return np.moveaxis(array, 0, 2).copy() if array.ndim == 3 and not is_interleaved(array) else array


def copy_to_planar(im: ArrayLike) -> NDArray[Any]:
    """An interleaved image as (channel, y, x). Any other is returned as it is."""
    array = np.asarray(im)
    return np.moveaxis(array, 2, 0).copy() if is_interleaved(array) else array


def imread(uri: File, format: str | None = None) -> NDArray[Any]:
    """Read a picture as a viewer shows it: upright, and with any palette looked up.

    `uri` is a path or an open file. `format`, such as "png", refuses any other kind of file. A colour picture is
    (channel, y, x), with 8 bits a channel. A grey one is (y, x), and has the type of the file's samples.
    """
    try:
        with Image.open(uri, formats=[_pillow_format(format)] if format else None) as file:
            picture = ImageOps.exif_transpose(file)
    except (SyntaxError, ValueError) as problem:  # Some of Pillow's decoders raise these, and the rest OSError.
        raise OSError(f"cannot decode the image file: {problem}") from problem
    pixels = from_pillow(picture.convert("LA") if picture.mode == "La" else picture)
    return np.array(_as_the_file_means(pixels, file) if pixels.ndim == 2 else pixels, order="C")


def _as_the_file_means(grey: NDArray[Any], file: Image.Image) -> NDArray[Any]:
    """Pillow has only a few types, and holds the others' samples in whichever of them is wide enough."""
    if file.format in ("PPM", "PNG") and file.mode == "I":
        return grey.astype(np.uint16)
    if not isinstance(file, TiffImageFile) or file.mode == "1":
        return grey
    if file.mode in ("I", "F") and file.tag_v2.prefix == b"MM" and file.info["compression"] != "raw":
        raise OSError("Pillow swaps the bytes of a compressed big-endian TIFF of this type: save it uncompressed")
    bits = file.tag_v2.get(ExifTags.Base.BitsPerSample, (8,))[0]
    kind = _TIFF_SAMPLE_KINDS[file.tag_v2.get(ExifTags.Base.SampleFormat, (1,))[0]]
    if bits == 12:
        return np.asarray(grey << 4)
    if bits > 8 and file.tag_v2.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO:
        grey = 1 - grey if kind == "f" else ~grey  # Pillow inverts only up to 8 bits.
    return grey.astype(f"{kind}{max(bits // 8, 1)}")


def imwrite(uri: File, im: ArrayLike | ArraySource, format: str | None = None, **options: Any) -> None:
    """Write the grey, planar or interleaved image `im` to `uri`, which is a path or an open file.

    Without a `format`, such as "png", the name's extension gives it. The options are Pillow's, such as `quality=90`.
    """
    if isinstance(im, str | os.PathLike):
        raise HalideError(f"{im} is a file's name, not an image.", "Pass the name first, and then the image.")
    array = as_numpy(im) if is_array_like(im) else np.asarray(im)
    picture = to_pillow(array)
    name = os.fspath(uri) if isinstance(uri, str | os.PathLike) else str(getattr(uri, "name", ""))
    format = _pillow_format(format or os.path.splitext(name)[1])
    if format not in Image.SAVE:
        raise HalideValueError(
            f"There is no writer for the format {format}." if format else "The file's name does not give a format.",
            'End the name with an extension such as .png, or pass format="png".',
        )
    if format not in (allowed := _FORMATS_OF_DEEP_MODES.get(picture.mode, [format])):
        raise HalideError(
            f"A {format} file cannot hold {array.dtype}.",
            f"Scale the values to 0..255 and cast them to uint8, or write one of {', '.join(allowed)}.",
        )
    picture.save(uri, format, **options)


def _pillow_format(name: str) -> str:
    """From a name or an extension, such as "jpg"."""
    return Image.registered_extensions().get("." + name.lower().lstrip("."), name.upper())
