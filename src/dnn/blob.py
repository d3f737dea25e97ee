"""Pictures to network inputs and back, with the same pixels as OpenCV gives."""

import operator
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dnn.errors import error
from dnn.limits import check_shape

DNN_LAYOUT_UNKNOWN = 0
"""No stated order of axes. A blob cannot be made with it."""
DNN_LAYOUT_ND = 1
"""Any number of axes. A blob cannot be made with it."""
DNN_LAYOUT_NCHW = 2
"""The axes are (batch, channels, height, width). This is the default `datalayout`."""
DNN_LAYOUT_NCDHW = 3
"""The axes are (batch, channels, depth, height, width). A blob cannot be made with it."""
DNN_LAYOUT_NHWC = 4
"""The axes are (batch, height, width, channels)."""
DNN_LAYOUT_NDHWC = 5
"""The axes are (batch, depth, height, width, channels). A blob cannot be made with it."""
DNN_LAYOUT_PLANAR = 6
"""The layout of a matrix. A blob cannot be made with it."""

DNN_PMODE_NULL = 0
"""Stretch the picture to the blob's size. This is the default `paddingmode`."""
DNN_PMODE_CROP_CENTER = 1
"""Scale the picture, in proportion, until it covers the blob, and keep its centre."""
DNN_PMODE_LETTERBOX = 2
"""Scale the picture, in proportion, until it just fits in the blob, and fill the rest with `borderValue`."""

CV_8U = 0
CV_8S = 1
CV_32F = 5

Array = NDArray[Any]
Scalar = float | Sequence[float] | Array | None
Size = Sequence[int] | None

_WEIGHT_BITS = 11
"""OpenCV interpolates uint8 pixels with fixed-point weights of this precision."""


class Image2BlobParams:
    """How a picture becomes a blob: fitted to `size`, then `(pixel - mean) * scalefactor` for each channel.

    As in OpenCV, a lone number stands for `(number, 0, 0, 0)`. `mean` and `scalefactor` are in the blob's channel
    order, and `borderValue` in the picture's.
    """

    def __init__(
        self,
        scalefactor: Scalar = (1.0, 1.0, 1.0, 1.0),
        size: Size = None,
        mean: Scalar = None,
        swapRB: bool = False,
        ddepth: int = CV_32F,
        datalayout: int = DNN_LAYOUT_NCHW,
        mode: int = DNN_PMODE_NULL,
        borderValue: Scalar = None,
    ) -> None:
        self.scalefactor: Scalar = _four_channels(scalefactor)
        """What each channel is multiplied by, after `mean` is subtracted."""
        self.size: Size = _width_and_height(size)
        """The blob's (width, height). With (0, 0), it is the first picture's."""
        self.mean: Scalar = _four_channels(mean)
        """What is subtracted from each channel."""
        self.swapRB = swapRB
        """Whether to exchange the first and the third channel, which turns BGR into RGB."""
        self.ddepth = ddepth
        """The blob's type: OpenCV's `CV_32F` (5) or `CV_8U` (0). The latter allows no mean and no scale."""
        self.datalayout = datalayout
        """`DNN_LAYOUT_NCHW` or `DNN_LAYOUT_NHWC`."""
        self.paddingmode = mode
        """How a picture is fitted to `size`: one of the `DNN_PMODE_` constants. The constructor calls it `mode`."""
        self.borderValue: Scalar = _four_channels(borderValue)
        """The colour of a letterbox's bars, before `mean` and `scalefactor` are applied."""

    def blobRectToImageRect(self, rBlob: Sequence[int], size: Size) -> tuple[int, ...]:
        """Map (x, y, width, height) in the blob back to the picture of `size` that it was made from."""
        return tuple(np.ravel(self.blobRectsToImageRects([rBlob], size)).tolist())

    def blobRectsToImageRects(self, rBlob: ArrayLike, size: Size) -> NDArray[np.int32] | tuple[()]:
        """`blobRectToImageRect` for many rectangles, as the rows of an array."""
        rectangles = np.asarray(rBlob, np.float32).reshape(-1, 4)
        if not len(rectangles):
            return ()
        picture = np.array(_width_and_height(size), np.float32)
        if not picture.all():
            raise error("the picture's size must not be empty")
        blob = np.array(_width_and_height(self.size), np.float32)
        if not blob.any():
            blob = picture
        if _padding_mode(self) == DNN_PMODE_NULL:
            return np.asarray(rectangles * np.tile(picture, 2) / np.tile(blob, 2), np.int32)
        if self.paddingmode == DNN_PMODE_CROP_CENTER:
            factor = max(blob / picture)
            corners = (rectangles[:, :2] + 0.5 * (picture * factor - blob).astype(np.float64)) / factor
        else:
            factor = min(blob / picture)
            corners = (rectangles[:, :2] - (blob - np.trunc(picture * factor)) // 2) / factor
        return np.hstack([corners, rectangles[:, 2:] / factor]).astype(np.int32)


def blobFromImage(
    image: ArrayLike,
    scalefactor: float = 1.0,
    size: Size = None,
    mean: Scalar = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> Array:
    """Turn a picture into a network's input, of shape (1, channels, height, width).

    `image` is an array of (height, width, channels), or (height, width) if it is grey. The steps are, in order:

    - Resize it to `size`, which is (width, height). With `crop`, it keeps its proportions and loses its edges.
    - With `swapRB`, exchange the first and the third channel, which turns BGR into RGB.
    - Subtract `mean`, which has a number for each channel. A lone number applies only to the first.
    - Multiply by `scalefactor`.

    `ddepth` is OpenCV's `CV_32F` (5) for float32, or `CV_8U` (0) for uint8, which allows no mean and no scale.
    """
    return blobFromImages([image], scalefactor, size, mean, swapRB, crop, ddepth)


def blobFromImages(
    images: Sequence[ArrayLike] | Array,
    scalefactor: float = 1.0,
    size: Size = None,
    mean: Scalar = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> Array:
    """`blobFromImage` for a batch. Without a size, all pictures take the first one's."""
    if np.ndim(scalefactor):
        raise error(f"scalefactor, which comes before the size, is one number, not {scalefactor!r}")
    mode = DNN_PMODE_CROP_CENTER if crop else DNN_PMODE_NULL
    param = Image2BlobParams((scalefactor,) * 4, size, mean, swapRB, ddepth, DNN_LAYOUT_NCHW, mode)
    return blobFromImagesWithParams(images, param)


def blobFromImageWithParams(image: ArrayLike, param: Image2BlobParams | None = None) -> Array:
    """`blobFromImage` with a scale for each channel, letterboxing and the choice of NHWC."""
    return blobFromImagesWithParams([image], param)


def blobFromImagesWithParams(images: Sequence[ArrayLike] | Array, param: Image2BlobParams | None = None) -> Array:
    """`blobFromImageWithParams` for a batch."""
    param = param or Image2BlobParams()
    pictures = [_picture(image) for image in ([None] if images is None else images)]
    if not pictures:
        raise error("a blob needs at least one picture")
    channels = pictures[0].shape[2]
    if any(picture.shape[2] != channels for picture in pictures):
        raise error("the pictures of a blob must have the same number of channels")
    if param.datalayout not in (DNN_LAYOUT_NCHW, DNN_LAYOUT_NHWC):
        raise error(f"datalayout must be DNN_LAYOUT_NCHW or DNN_LAYOUT_NHWC, not {param.datalayout}")
    if param.ddepth not in (CV_8U, CV_32F):
        raise error(f"ddepth must be CV_32F or CV_8U, not {param.ddepth}")
    mean, scale = (np.array(_four_channels(value)[:channels], np.float32) for value in (param.mean, param.scalefactor))
    adjusted = mean.any() or (scale != 1).any()
    if param.ddepth == CV_8U and adjusted:
        raise error("a CV_8U blob can be neither scaled nor have a mean subtracted")

    width, height = _width_and_height(param.size)
    if not width:
        height, width = pictures[0].shape[:2]
    check_shape((len(pictures), channels, height, width), "the blob")
    blob = np.empty((len(pictures), channels, height, width), np.uint8 if param.ddepth == CV_8U else np.float32)
    order = [2, 1, 0, 3][:channels] if param.swapRB and channels >= 3 else range(channels)
    for planes, picture in zip(blob, pictures):
        fitted = _fit(picture, width, height, param)
        for plane, channel in zip(planes, order):
            plane[...] = fitted[:, :, channel]
    if adjusted:
        blob -= mean[:, None, None]
        blob *= scale[:, None, None]
    return blob if param.datalayout == DNN_LAYOUT_NCHW else np.ascontiguousarray(blob.transpose(0, 2, 3, 1))


def imagesFromBlob(blob_: ArrayLike, images_: object = None) -> tuple[Array, ...]:
    """Split an NCHW blob into (height, width, channels) pictures, or (height, width) for one channel."""
    blob = np.asarray(blob_)
    if blob.ndim != 4:
        raise error(f"a blob of pictures has four dimensions, but this one has shape {blob.shape}")
    return tuple((planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)).copy() for planes in blob)


def _four_channels(value: Scalar) -> tuple[float, ...]:
    try:
        numbers = np.ravel(np.asarray(() if value is None else value, np.float64)).tolist()
    except (TypeError, ValueError):
        raise error(f"expected a number for each channel, but got {value!r}") from None
    if len(numbers) > 4:
        raise error(f"expected at most four values, one for each channel, but got {len(numbers)}")
    return (*numbers, 0.0, 0.0, 0.0, 0.0)[:4]


def _width_and_height(size: Size) -> tuple[int, int]:
    try:
        width, height = map(operator.index, (0, 0) if size is None or not len(size) else size)
    except (TypeError, ValueError):
        raise error(f"a size is two integers, (width, height), not {size!r}") from None
    if min(width, height) <= 0 and (width, height) != (0, 0):
        raise error(f"a size must be positive, not {(width, height)}")
    return width, height


def _padding_mode(param: Image2BlobParams) -> int:
    if param.paddingmode not in (DNN_PMODE_NULL, DNN_PMODE_CROP_CENTER, DNN_PMODE_LETTERBOX):
        raise error(f"paddingmode must be one of the DNN_PMODE constants, not {param.paddingmode}")
    return param.paddingmode


def _picture(image: ArrayLike | None) -> Array:
    if image is None:
        raise error("the picture is None: was its file found and read?")
    if isinstance(image, str | os.PathLike):
        raise error(f"a picture is an array, not the name of a file: read '{image}' first, as cv2.imread does")
    try:
        picture = np.asarray(image)
    except ValueError:
        raise error("a picture is one array, but this has parts of different shapes") from None
    if picture.ndim == 2:
        picture = picture[:, :, None]
    if picture.ndim != 3 or not picture.size or picture.shape[2] > 4 or picture.dtype.kind not in "uif":
        raise error(
            "a picture is an array of numbers, (height, width) or (height, width, 1 to 4 channels), "
            f"not {picture.dtype} of shape {np.shape(image)}"
        )
    return picture


def _fit(picture: Array, width: int, height: int, param: Image2BlobParams) -> Array:
    """Bring a picture to a size by stretching, by cropping its centre, or by letterboxing."""
    rows, columns, channels = picture.shape
    mode = _padding_mode(param)
    if (columns, rows) == (width, height):
        return picture
    if mode == DNN_PMODE_NULL:
        return _stretch(picture, width, height)
    # OpenCV finds the factor in single precision, which decides how some sizes round.
    factors = np.float32(width) / np.float32(columns), np.float32(height) / np.float32(rows)
    if mode == DNN_PMODE_CROP_CENTER:
        factor = float(max(factors))
        full_width, full_height = round(columns * factor), round(rows * factor)
        if (full_width, full_height) == (columns, rows):
            factor = 1.0
        x, y = np.arange(width) + (full_width - width) // 2, np.arange(height) + (full_height - height) // 2
        return _interpolate(picture, (x + 0.5) * (1 / factor) - 0.5, (y + 0.5) * (1 / factor) - 0.5)
    inner_width, inner_height = (max(1, int(np.float32(side) * min(factors))) for side in (columns, rows))
    left, top = (width - inner_width) // 2, (height - inner_height) // 2
    boxed = np.empty((height, width, channels), picture.dtype)
    boxed[...] = _saturate(np.array(_four_channels(param.borderValue)[:channels]), picture.dtype)
    boxed[top : top + inner_height, left : left + inner_width] = _stretch(picture, inner_width, inner_height)
    return boxed


def _stretch(picture: Array, width: int, height: int) -> Array:
    rows, columns = picture.shape[:2]
    x = (np.arange(width) + 0.5) * (1 / (width / columns)) - 0.5
    y = (np.arange(height) + 0.5) * (1 / (height / rows)) - 0.5
    return _interpolate(picture, x, y)


def _interpolate(picture: Array, x: Array, y: Array) -> Array:
    """Sample a picture bilinearly on the grid of positions `x` by `y`, touching only the pixels that count."""
    rows, columns, channels = picture.shape
    x, y = x.astype(np.float32).clip(0, columns - 1), y.astype(np.float32)
    left, top = np.floor(x), np.floor(y)
    # A row's channels are treated as further columns, so that NumPy's inner loops are long.
    across, down = np.repeat(x - left, channels), (y - top)[:, None]
    lefts, rights = (
        (column.astype(np.intp)[:, None] * channels + np.arange(channels)).ravel()
        for column in (left, np.minimum(left + 1, columns - 1))
    )
    used, places = np.unique(np.clip([top, top + 1], 0, rows - 1).astype(np.intp).ravel(), return_inverse=True)
    above, below = places.reshape(2, -1)
    lines = (picture if len(used) == rows else picture[used]).reshape(len(used), -1)

    if picture.dtype != np.uint8:
        lines = lines.take(lefts, axis=1) * (1 - across) + lines.take(rights, axis=1) * across
        result = lines[above] * (1 - down) + lines[below] * down
        return _saturate(result, picture.dtype).reshape(len(y), len(x), channels)

    # The shifts drop low bits at the same points as OpenCV's 16-bit vector code, so that every pixel agrees.
    wide = lines.take(lefts, axis=1) * _fixed_point(1 - across)
    wide += lines.take(rights, axis=1) * _fixed_point(across)
    wide >>= 4
    upper, lower = wide[above], wide[below]
    for part, weight in ((upper, 1 - down), (lower, down)):
        part *= _fixed_point(weight)
        part >>= 16
    upper += lower
    upper += 2
    upper >>= 2
    return np.asarray(upper, np.uint8).reshape(len(y), len(x), channels)


def _fixed_point(weights: Array) -> Array:
    return np.asarray(np.rint(weights * (1 << _WEIGHT_BITS)), np.int32)


def _saturate(values: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind != "f":
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype, copy=False)
