"""The rules for the operators that TFLite spells differently from TensorFlow, and for MediaPipe's own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dnn.errors import expect
from dnn.importers.tensorflow import arithmetic, rules, shapes, windows
from dnn.importers.tensorflow.quantization import round_to_grid
from dnn.importers.tflite.flatbuffer import Grid
from dnn.importers.translation import Emitter, Rules, TensorRef
from dnn.importers.translation.emitter import FLOAT, INTEGER, integers

RULES = Rules(rules.RULES)
rule = RULES.rule

ACTIVATIONS = {1: "Relu", 2: "RELU_N1_TO_1", 3: "Relu6", 4: "Tanh"}
"""The rules for the functions that an operator's options can name."""

RULES.update(
    # Quantised tensors hold real values throughout, and each is rounded where it is made.
    QUANTIZE=("Quantize", lambda e, x: x),
    DEQUANTIZE=("Dequantize", lambda e, x: x),
    HARD_SWISH=("HardSwish", arithmetic.unary("HardSwish")),
    PRELU=("PReLU", arithmetic.binary("PRelu")),
    RELU_N1_TO_1=("ReLU6", arithmetic.clip(-1, 1)),
    RELU_0_TO_1=("ReLU6", arithmetic.clip(0, 1)),
    EMBEDDING_LOOKUP=("Gather", lambda e, indices, table: shapes.gather(e, table, indices)),
)


def on_grid(e: Emitter, x: TensorRef, grid: Grid | None) -> TensorRef:
    """The nearest values that a tensor can hold, if it is quantised."""
    if grid is None:
        return x
    codes = np.iinfo(grid.dtype)
    if codes.bits == 8 and x.array is None and x.dtype == FLOAT and codes.min <= grid.zero <= codes.max:
        return e.on_bytes(x, grid.scale, grid.dtype.type(grid.zero))
    return round_to_grid(e, x, grid.scale, codes.min - grid.zero, codes.max - grid.zero)


def _convolution(depthwise: bool) -> Callable[..., TensorRef]:
    def apply(
        e: Emitter,
        x: TensorRef,
        weights: TensorRef,
        bias: TensorRef | None = None,
        *,
        padding: str,
        stride_w: int,
        stride_h: int,
        dilation_w: int,
        dilation_h: int,
        channels: int,
        depth_multiplier: int = 1,
    ) -> TensorRef:
        """Weights are (out, height, width, in), or for a depthwise convolution (1, height, width, out)."""
        weights = e.node("Transpose", e.plain(weights), perm=[3, 0, 1, 2] if depthwise else [0, 3, 1, 2])
        if channels < 0:  # The file leaves them open.
            filters, each, *_ = weights.constant("the weights").shape
            channels = filters // max(depth_multiplier, 1) if depthwise else each
        group = channels // weights.array.shape[1] if weights.array is not None else channels if depthwise else 1
        window = {"strides": [stride_h, stride_w], "dilations": [dilation_h, dilation_w], **windows.padded(padding)}
        return windows.convolve(e, e.moved(x), weights, bias, group=group, **window)

    return apply


RULES.update(CONV_2D=("Convolution", _convolution(False)), DEPTHWISE_CONV_2D=("Convolution", _convolution(True)))


@rule("Deconvolution", "TRANSPOSE_CONV")
def convolution_transposed(
    e: Emitter,
    shape: TensorRef,
    weights: TensorRef,
    x: TensorRef,
    bias: TensorRef | None = None,
    *,
    padding: str,
    stride_w: int,
    stride_h: int,
) -> TensorRef:
    weights = e.node("Transpose", weights, perm=[3, 0, 1, 2])
    return windows.deconvolve(e, e.moved(x), weights, bias, e.pick(shape, [1, 2]), [stride_h, stride_w], padding)


def _along_volume(window: dict[str, int], what: str) -> list[int]:
    return [window[f"{what}_{axis}"] for axis in "dhw"]


@rule("Convolution", "CONV_3D")
def convolution_3d(
    e: Emitter, x: TensorRef, weights: TensorRef, bias: TensorRef | None = None, *, padding: str, **window: int
) -> TensorRef:
    """Weights are (depth, height, width, in, out)."""
    weights = e.node("Transpose", e.plain(weights), perm=[4, 3, 0, 1, 2])
    steps = {"strides": _along_volume(window, "stride"), "dilations": _along_volume(window, "dilation")}
    return windows.convolve(e, e.moved(x, 5), weights, bias, **steps, **windows.padded(padding))


@rule("Deconvolution", "CONV_3D_TRANSPOSE")
def convolution_3d_transposed(
    e: Emitter,
    shape: TensorRef,
    weights: TensorRef,
    x: TensorRef,
    bias: TensorRef | None = None,
    *,
    padding: str,
    **window: int,
) -> TensorRef:
    """Weights are (depth, height, width, out, in)."""
    expect(_along_volume(window, "dilation") == [1] * 3, "dilations are not supported in a transposed convolution")
    weights, size = e.node("Transpose", e.plain(weights), perm=[4, 3, 0, 1, 2]), e.pick(shape, [1, 2, 3])
    return windows.deconvolve(e, e.moved(x, 5), weights, bias, size, _along_volume(window, "stride"), padding)


@rule("Deconvolution", "Convolution2DTransposeBias")
def mediapipe_transposed(
    e: Emitter, x: TensorRef, weights: TensorRef, bias: TensorRef, *, shape: Sequence[int], **window: Any
) -> TensorRef:
    return convolution_transposed(e, integers(shape), weights, x, bias, **window)


def _pool_window(padding: str, stride_w: int, stride_h: int, filter_w: int, filter_h: int) -> dict[str, Any]:
    return {"kernel_shape": [filter_h, filter_w], "strides": [stride_h, stride_w], **windows.padded(padding)}


RULES.update(
    MAX_POOL_2D=("Pooling", lambda e, x, **window: e.node("MaxPool", e.moved(x), **_pool_window(**window))),
    AVERAGE_POOL_2D=("Pooling", lambda e, x, **window: e.node("AveragePool", e.moved(x), **_pool_window(**window))),
)


@rule("Pooling", "L2_POOL_2D")
def root_mean_square_pool(e: Emitter, x: TensorRef, **window: Any) -> TensorRef:
    return e.node("Sqrt", e.node("AveragePool", e.moved(e.node("Mul", x, x)), **_pool_window(**window)))


@rule("Pooling", "MaxPoolingWithArgmax2D")
def mediapipe_pool(e: Emitter, x: TensorRef, **window: Any) -> list[TensorRef]:
    """The indices are ours, not MediaPipe's. They serve only the unpooling that follows."""
    values, indices = e.nodes("MaxPool", 2, e.moved(x), **_pool_window(**window))
    return [values, replace(indices, dtype=INTEGER)]


@rule("MaxUnpool", "MaxUnpooling2D")
def mediapipe_unpool(e: Emitter, x: TensorRef, indices: TensorRef, **window: Any) -> TensorRef:
    attributes = _pool_window(**window)
    expect(attributes["kernel_shape"] == attributes["strides"], "unpooling of overlapping windows is not supported")
    attributes.pop("auto_pad", None)  # Windows that tile the picture need no padding.
    return e.node("MaxUnpool", e.moved(x), e.moved(indices), **attributes)


@rule("Gemm", "FULLY_CONNECTED")
def fully_connected(
    e: Emitter, x: TensorRef, weights: TensorRef, bias: TensorRef | None = None, *, keep_num_dims: bool = False
) -> TensorRef:
    if keep_num_dims and x.rank != 2:
        product = arithmetic.batch_product(e, x, weights, adj_y=True)
        return e.elementwise("Add", product, bias) if bias else product
    rows = e.reshape(x, e.join([-1], e.pick(e.shape(weights), [1])))
    return arithmetic.matrix_product(e, rows, weights, bias, transpose_b=True)


@rule("Concat", "CONCATENATION")
def concatenation(e: Emitter, first: TensorRef, *others: TensorRef, axis: int = 0) -> TensorRef:
    return shapes.concatenate(e, [first, *others], axis)


@rule("Reshape", "RESHAPE")
def reshape(
    e: Emitter, x: TensorRef, shape: TensorRef | None = None, *, new_shape: Sequence[int] = (), single: bool
) -> TensorRef:
    """Converters often fix the batch size at 1. Where the input's is fixed as a `single` one too, we copy it."""
    shape = shape if shape and shape.rank == 1 else integers(new_shape)
    if single and shape.array is not None and len(shape.array) > 1 and shape.array[0] == 1:
        shape = integers([0, *shape.array[1:]])
    return e.presented(e.reshape(x, shape)) if x.moved else e.reshape(x, shape)


@rule("Identity", "Cast")
def cast(e: Emitter, x: TensorRef, *, DstT: np.dtype[Any]) -> TensorRef:
    """Unlike TensorFlow's, it gives the nearest integer to a float that is out of range."""
    return e.narrowed(x, DstT)


@rule("Gather", "GATHER")
def gather(e: Emitter, x: TensorRef, indices: TensorRef, *, axis: int = 0, batch_dims: int = 0) -> TensorRef:
    return shapes.gather(e, x, indices, TensorRef.of(axis), batch_dims=batch_dims)


@rule("Softmax", "SOFTMAX")
def softmax(e: Emitter, x: TensorRef, *, beta: float = 1.0) -> TensorRef:
    return arithmetic.softmax(e, x if beta == 1 else e.elementwise("Mul", x, beta))


@rule("Normalize", "L2_NORMALIZATION")
def l2_normalization(e: Emitter, x: TensorRef) -> TensorRef:
    norm = arithmetic.reduce_over(e, "ReduceL2", x, [-1], keep=True)
    return e.elementwise("Div", x, e.elementwise("Max", norm, 1e-6))


@rule("Gelu", "GELU")
def gelu(e: Emitter, x: TensorRef, *, approximate: bool = False) -> TensorRef:
    return e.node("Gelu", x, approximate="tanh" if approximate else "none")


@rule("NaryEltwise", "ATAN2")
def angle(e: Emitter, y: TensorRef, x: TensorRef) -> TensorRef:
    """A reciprocal tells the sign even of a zero, which decides between pi and -pi."""

    def is_negative(value: TensorRef) -> TensorRef:
        return e.elementwise("Less", e.elementwise("Add", value, e.node("Reciprocal", value)), 0)

    slope = e.elementwise("Where", e.elementwise("Equal", y, 0), y, e.elementwise("Div", y, x))
    half_turn = e.elementwise("Where", is_negative(y), TensorRef.of(-np.pi), TensorRef.of(np.pi))
    return e.elementwise(
        "Add", e.node("Atan", slope), e.elementwise("Where", is_negative(x), half_turn, TensorRef.of(0.0))
    )


@rule("DetectionOutput", "TFLite_Detection_PostProcess")
def detections(
    e: Emitter,
    offsets: TensorRef,
    scores: TensorRef,
    anchors: TensorRef,
    *,
    classes: int,
    max_detections: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    x_scale: float,
    y_scale: float,
    w_scale: float,
    h_scale: float,
) -> TensorRef:
    """As in OpenCV, one (1, 1, detections, 7) blob takes the place of the four outputs, and every score is a class."""
    y, x, height, width = anchors.constant("the anchors").reshape(-1, 4).T
    corners = np.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], axis=1)
    variances = np.broadcast_to([1 / x_scale, 1 / y_scale, 1 / w_scale, 1 / h_scale], corners.shape)
    params = {
        "num_classes": classes,
        "background_label_id": -1,
        "code_type": "CENTER_SIZE",
        "loc_pred_transposed": True,
        "confidence_threshold": nms_score_threshold,
        "nms_threshold": nms_iou_threshold,
        "top_k": max_detections,
        "keep_top_k": max_detections,
    }
    priors = TensorRef.of(np.reshape([corners, variances], (1, 2, -1)))
    return e.opencv_layer("DetectionOutput", params, e.plain(offsets), e.plain(scores), priors).shaped(4)
