"""What `run` draws: boxes, a segmentation, or the picture that a network gives."""

import colorsys
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from dnn.blob import Image2BlobParams
from dnn.errors import error
from dnn.graph import Array


class Drawing(StrEnum):
    PICTURE = "picture"
    SEGMENTATION = "segmentation"


def find_drawable(results: Sequence[Array], wanted: Drawing | None) -> tuple[Drawing, Array] | None:
    """The first output that can be drawn, as (channels, height, width), and what it is taken for."""
    for result in results:
        # Floats of three axes are as a rule a sequence's features, so they count as a map only on request.
        if result.ndim == 3 and (result.dtype.kind != "f" or wanted):
            result = result[:, np.newaxis]
        if result.ndim != 4 or not result.size or min(result.shape[2:]) < 2:
            continue
        channels = result.shape[1]
        is_classes = channels not in (1, 3) or (channels == 1 and result.dtype.kind != "f")
        drawing = wanted or (Drawing.SEGMENTATION if is_classes else Drawing.PICTURE)
        if drawing is Drawing.SEGMENTATION or channels in (1, 3):
            return drawing, result[0]
    return None


def classes_of(planes: Array) -> Array:
    """Each pixel's class. A lone plane holds the classes themselves, or else the probability of class 1."""
    if len(planes) > 1:
        return np.asarray(planes.argmax(axis=0))
    return np.asarray(planes[0] > 0.5 if planes.dtype.kind == "f" else planes[0], np.int64)


def draw_segmentation(classes: Array, picture: Image.Image | None) -> Image.Image:
    """A colour for each class, laid over the picture if there is one."""
    numbers, places = np.unique(classes, return_inverse=True)
    colours = Image.fromarray(np.array([_colour(number) for number in numbers.tolist()], np.uint8)[places])
    return Image.blend(picture, colours.resize(picture.size, Image.Resampling.NEAREST), 0.5) if picture else colours


def as_picture(planes: Array, prepared: Image2BlobParams | None) -> Image.Image:
    """Undo the way in which the input was prepared. Without one, the least value is black and the greatest white."""
    pixels = np.moveaxis(planes, 0, 2).astype(float)
    if prepared:
        scale, mean = (np.array(each)[: len(planes)] for each in (prepared.scalefactor, prepared.mean))
        pixels = (pixels / np.where(scale, scale, 1) + mean)[:, :, :: 1 if prepared.swapRB else -1]
    elif (finite := pixels[np.isfinite(pixels)]).size:
        pixels = 255 * (pixels - finite.min()) / (np.ptp(finite) or 1)
    levels = np.rint(np.nan_to_num(pixels).clip(0, 255)).astype(np.uint8)
    return Image.fromarray(levels[:, :, 0] if len(planes) == 1 else levels)


def draw_boxes(picture: Image.Image, found: Iterable[tuple[int, str, float, Array]]) -> None:
    canvas, line = ImageDraw.Draw(picture), max(2, max(picture.size) // 300)
    for number, name, score, (x, y, width, height) in found:
        caption, corner = f"{name} {score:.2f}", (x + line, y + line)
        canvas.rectangle((x, y, x + width - 1, y + height - 1), outline=_colour(number), width=line)
        canvas.rectangle(canvas.textbbox(corner, caption, font_size=7 * line), fill=_colour(number))
        canvas.text(corner, caption, fill="black", font_size=7 * line)


def save(picture: Image.Image, path: Path) -> None:
    try:
        picture.save(path)
    except ValueError as problem:
        raise error(f"cannot write the picture: {problem}", str(path)) from problem


def _colour(number: int) -> tuple[int, ...]:
    """Steps of the golden ratio give neighbouring classes distant hues."""
    return tuple(int(255 * part) for part in colorsys.hsv_to_rgb(number * 0.618 % 1, 0.7, 1))
