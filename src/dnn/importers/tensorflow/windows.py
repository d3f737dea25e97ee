"""TensorFlow's operators on images: convolution, pooling, resizing, and trading space for depth or batch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dnn.errors import expect
from dnn.importers.tensorflow.rules import RULES, rule
from dnn.importers.translation import Emitter, TensorRef
from dnn.importers.translation.emitter import FLOAT

_CHANNELS_LAST = ("NHWC", "NDHWC")


def image(e: Emitter, x: TensorRef, data_format: str, rank: int | None = None) -> TensorRef:
    """The value with its channels second, whichever way the file has it."""
    expect(data_format in (*_CHANNELS_LAST, "NCHW", "NCDHW"), f"the data format {data_format} is not supported")
    return e.moved(x, rank or len(data_format)) if data_format in _CHANNELS_LAST else e.plain(x)


def _spatial(values: Sequence[Any], data_format: str) -> list[Any]:
    return list(values[1:-1] if data_format in _CHANNELS_LAST else values[2:])


def _window(values: Sequence[int], data_format: str) -> list[int]:
    """The spatial part of strides, dilations or a kernel's size."""
    expect(
        values[0] == values[-1 if data_format in _CHANNELS_LAST else 1] == 1,
        f"a window over the batch or the channels, {list(values)}, is not supported",
    )
    return _spatial(values, data_format)


def _padding(padding: str, explicit: Sequence[int], data_format: str) -> dict[str, Any]:
    if padding == "EXPLICIT":
        return {"pads": _spatial(explicit[::2], data_format) + _spatial(explicit[1::2], data_format)}
    return padded(padding)


def padded(padding: str) -> dict[str, Any]:
    expect(padding in ("SAME", "VALID"), f"the padding {padding} is not supported")
    return {"auto_pad": "SAME_UPPER"} if padding == "SAME" else {}


def convolve(e: Emitter, x: TensorRef, weights: TensorRef, bias: TensorRef | None, **attributes: Any) -> TensorRef:
    """A convolution, with weights in our order. It absorbs zeros that were padded on just before it."""
    if x.unpadded and "auto_pad" not in attributes:
        x, zeros = x.unpadded
        attributes["pads"] = np.add(zeros, attributes.get("pads", 0)).tolist()
    filters, each, *_ = (0, 0) if weights.array is None else weights.array.shape
    # TensorFlow states no number of groups: filters simply see fewer channels than there are.
    if x.channels > each > 0:
        attributes.setdefault("group", x.channels // each)
    return replace(e.node("Conv", x, e.blob(weights), bias and e.blob(bias), **attributes), channels=filters)


def swap_pairs(value: TensorRef) -> TensorRef:
    """The Object Detection API predicts (y, x, height, width), where DetectionOutput reads x first."""
    array = value.constant("weights with loc_pred_transposed")
    return TensorRef.of(array[np.arange(len(array)) ^ 1])


def _convolution(depthwise: bool) -> Callable[..., TensorRef]:
    def apply(
        e: Emitter,
        x: TensorRef,
        weights: TensorRef,
        bias: TensorRef | None = None,
        block: TensorRef | None = None,
        paddings: TensorRef | None = None,
        crops: TensorRef | None = None,
        *,
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
        dilations: Sequence[int] = (),
        data_format: str = "NHWC",
        loc_pred_transposed: bool = False,
    ) -> TensorRef:
        """The inputs after the weights are those of the neighbours that `rewrites` merged into this node."""
        rank = len(strides)
        x, weights = image(e, x, data_format, rank), e.plain(weights)
        attributes = _padding(padding, explicit_paddings, data_format)
        attributes["strides"] = _window(strides, data_format)
        attributes["dilations"] = _window(dilations or [1] * rank, data_format)
        if block and paddings:
            rates = block.ints("the block shape")
            attributes["dilations"] = np.multiply(attributes["dilations"], rates).tolist()
            expect(
                np.all(np.equal(attributes["strides"], 1) | np.equal(rates, 1)),
                "a strided convolution between SpaceToBatchND and BatchToSpaceND is not supported",
            )
            pads = flat_pads(e, e.elementwise("Sub", paddings, crops) if crops else paddings)
            if pads.array is not None and pads.array.min() >= 0:
                attributes["pads"] = pads.array.tolist()
            else:
                x = e.node("Pad", x, pads, None, list(range(2, rank)))
        if depthwise:
            height, width, attributes["group"], _ = weights.constant("depthwise weights").shape
            weights = e.reshape(weights, [height, width, 1, -1])
        weights = e.node("Transpose", weights, perm=[rank - 1, rank - 2, *range(rank - 2)])
        if loc_pred_transposed:
            weights, bias = swap_pairs(weights), bias and swap_pairs(bias)
        return convolve(e, x, weights, bias, **attributes)

    return apply


RULES.update(dict.fromkeys(("Conv2D", "Conv3D"), ("Convolution", _convolution(depthwise=False))))
RULES["DepthwiseConv2dNative"] = ("Convolution", _convolution(depthwise=True))


def flat_pads(e: Emitter, pairs: TensorRef) -> TensorRef:
    """From a (before, after) row for each axis to all the befores, then all the afters."""
    return e.reshape(e.node("Transpose", pairs, perm=[1, 0]), [-1])


def deconvolve(
    e: Emitter,
    x: TensorRef,
    weights: TensorRef,
    bias: TensorRef | None,
    size: TensorRef,
    strides: Sequence[int],
    padding: str,
) -> TensorRef:
    """The transpose of the convolution that takes an image of `size` to x. Weights are (in, out, height, width)."""
    expect(padding in ("SAME", "VALID"), f"the padding {padding} is not supported")
    kernel, stride = np.array(weights.constant("the weights").shape[2:]), np.array(strides)
    operands = [x, e.blob(weights), bias and e.blob(bias)]
    if size.array is not None:
        # Padding follows from the size only through a remainder, so the layer also works on other sizes.
        unused = (size.array - (1 if padding == "SAME" else kernel)) % stride
        excess = kernel - 1 - unused if padding == "SAME" else -unused
        cut = np.maximum(excess, 0)
        pads, extra = [*(cut // 2).tolist(), *(cut - cut // 2).tolist()], (cut - excess).tolist()
        return e.node("ConvTranspose", *operands, strides=list(strides), pads=pads, output_padding=extra)
    full = e.node("ConvTranspose", *operands, strides=list(strides), output_padding=(stride - 1).tolist())
    axes = list(range(2, 2 + len(strides)))
    covered = e.elementwise("Sub", e.pick(e.shape(replace(full, moved=False)), axes), stride - 1)
    start = e.elementwise("Div", e.elementwise("Max", e.elementwise("Sub", covered, size), 0), 2)
    return e.node("Slice", full, start, e.elementwise("Add", start, size), axes)


@rule("Deconvolution", "Conv2DBackpropInput")
def convolution_transposed(
    e: Emitter,
    shape: TensorRef,
    weights: TensorRef,
    x: TensorRef,
    bias: TensorRef | None = None,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int] = (),
    dilations: Sequence[int] = (),
    data_format: str = "NHWC",
) -> TensorRef:
    expect(set(dilations) <= {1}, "dilations are not supported in a transposed convolution")
    size = shape if shape.length == 2 else e.pick(shape, _spatial(range(4), data_format))
    x, weights = image(e, x, data_format), e.node("Transpose", e.plain(weights), perm=[3, 2, 0, 1])
    if padding != "EXPLICIT":
        return deconvolve(e, x, weights, bias, size, _window(strides, data_format), padding)
    before, after = np.reshape(_padding(padding, explicit_paddings, data_format)["pads"], (2, 2))
    grown = e.elementwise("Add", size, before + after)
    full = deconvolve(e, x, weights, bias, grown, _window(strides, data_format), "VALID")
    return e.node("Slice", full, before, e.elementwise("Add", size, before), [2, 3])


def _pooling(op: str) -> Callable[..., TensorRef]:
    def apply(
        e: Emitter,
        x: TensorRef,
        *,
        ksize: Sequence[int],
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
        data_format: str = "NHWC",
    ) -> TensorRef:
        return e.node(
            op,
            image(e, x, data_format, len(ksize)),
            kernel_shape=_window(ksize, data_format),
            strides=_window(strides, data_format),
            **_padding(padding, explicit_paddings, data_format),
        )

    return apply


RULES.update(dict.fromkeys(("MaxPool", "MaxPool3D"), ("Pooling", _pooling("MaxPool"))))
RULES.update(dict.fromkeys(("AvgPool", "AvgPool3D"), ("Pooling", _pooling("AveragePool"))))


def _resizing(mode: str) -> Callable[..., TensorRef]:
    def apply(
        e: Emitter,
        x: TensorRef,
        size: TensorRef,
        width_factor: TensorRef | None = None,
        *,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
    ) -> TensorRef:
        """In OpenCV's text graphs, three inputs are the image and a factor for each of its height and width."""
        mapping = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
        attributes = {"mode": mode, "coordinate_transformation_mode": mapping, "axes": [2, 3]}
        if mode == "nearest" and not width_factor:
            attributes |= {"coordinate_transformation_mode": f"tensorflow_{mapping}", "nearest_mode": "floor"}
        elif mode == "nearest":
            attributes["nearest_mode"] = "floor" if mapping == "asymmetric" else "round_prefer_ceil"
        x = e.moved(x)
        if width_factor:
            scales = [factor.constant("a factor").item() for factor in (size, width_factor)]
            return e.node("Resize", x, None, np.array(scales, FLOAT), **attributes)
        return e.node("Resize", e.cast(x, FLOAT) if mode == "linear" else x, None, None, size, **attributes)

    return apply


RULES.update(ResizeBilinear=("Resize", _resizing("linear")), ResizeNearestNeighbor=("Resize", _resizing("nearest")))


@rule("Convolution", "FusedResizeAndPadConv2D")
def resize_pad_convolve(
    e: Emitter,
    x: TensorRef,
    size: TensorRef,
    paddings: TensorRef,
    weights: TensorRef,
    *,
    mode: str,
    strides: Sequence[int],
    padding: str,
    resize_align_corners: bool = False,
) -> TensorRef:
    x = _resizing("linear")(e, x, size, align_corners=resize_align_corners)
    if paddings.constant("the paddings").any():
        x = RULES["MirrorPad"][1](e, x, paddings, mode=mode)
    return _convolution(depthwise=False)(e, x, weights, strides=strides, padding=padding)


@rule("DepthToSpace", "DepthToSpace")
def depth_to_space(e: Emitter, x: TensorRef, *, block_size: int, data_format: str = "NHWC") -> TensorRef:
    return e.node("DepthToSpace", image(e, x, data_format), blocksize=block_size)


@rule("SpaceToDepth", "SpaceToDepth")
def space_to_depth(e: Emitter, x: TensorRef, *, block_size: int, data_format: str = "NHWC") -> TensorRef:
    return e.node("SpaceToDepth", image(e, x, data_format), blocksize=block_size)


@rule("Reshape", "SpaceToBatchND")
def space_to_batch(e: Emitter, x: TensorRef, block: TensorRef, paddings: TensorRef) -> TensorRef:
    """Each position within a block becomes a picture of its own."""
    blocks, rank = block.ints("the block shape"), x.known_rank()
    count = len(blocks)
    grown = e.node("Pad", e.plain(x), flat_pads(e, paddings), None, list(range(1, count + 1)))
    sizes = e.elementwise("Div", e.shape(grown), np.array([1, *blocks] + [1] * (rank - count - 1)))
    # The axes become (batch, rows, block rows, columns, block columns, ..., the rest).
    places = [0, *(p for axis in range(count) for p in (axis + 1, rank + axis)), *range(count + 1, rank)]
    split = e.reshape(grown, e.pick(e.join(sizes, blocks), places))
    order = [places.index(place) for place in (*range(rank, rank + count), *range(rank))]
    result = e.reshape(e.node("Transpose", split, perm=order), e.join([-1], e.pick(sizes, range(1, rank))))
    return e.presented(result)


@rule("Reshape", "BatchToSpaceND")
def batch_to_space(e: Emitter, x: TensorRef, block: TensorRef, crops: TensorRef) -> TensorRef:
    blocks, rank = block.ints("the block shape"), x.known_rank()
    count = len(blocks)
    sizes = e.pick(e.shape(x), range(1, rank))
    split = e.reshape(x, e.join([*blocks, -1], sizes))
    order = [
        count,
        *(p for axis in range(count) for p in (count + 1 + axis, axis)),
        *range(2 * count + 1, count + rank),
    ]
    sizes = e.elementwise("Mul", sizes, np.array(blocks + [1] * (rank - count - 1)))
    joined = e.reshape(e.node("Transpose", split, perm=order), e.join([-1], sizes))
    ends = e.elementwise("Sub", e.pick(sizes, range(count)), e.node("Gather", crops, 1, axis=1))
    return e.presented(e.node("Slice", joined, e.node("Gather", crops, 0, axis=1), ends, list(range(1, count + 1))))
