"""OpenVINO's convolutions, pooling and resizing, and SSD's layers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from dnn.errors import expect
from dnn.importers.openvino_ir.rules import define, listed, rule
from dnn.importers.translation import Emitter, TensorRef
from dnn.importers.translation.emitter import FLOAT, INTEGER

Ints: TypeAlias = Sequence[int] | int


def _padding(auto_pad: str, pads_begin: Ints, pads_end: Ints) -> dict[str, Any]:
    if auto_pad in ("same_upper", "same_lower"):
        return {"auto_pad": auto_pad.upper()}
    expect(auto_pad in ("explicit", "notset", "valid"), f"auto_pad={auto_pad} is not supported")
    pads = listed(pads_begin) + listed(pads_end)
    return {"pads": pads} if any(pads) and auto_pad != "valid" else {}


def _ungrouped(e: Emitter, weights: TensorRef, grouped: bool) -> tuple[TensorRef, int]:
    """Grouped weights have an axis for the groups, which ours merge with the next."""
    if not grouped:
        return e.blob(weights), 1
    groups, _, *rest = weights.constant("the weights of a grouped convolution").shape
    return e.blob(e.reshape(weights, [-1, *rest])), groups


def _convolution(grouped: bool) -> Callable[..., TensorRef]:
    def apply(
        e: Emitter,
        x: TensorRef,
        weights: TensorRef,
        *,
        strides: Ints,
        dilations: Ints,
        pads_begin: Ints = (),
        pads_end: Ints = (),
        auto_pad: str = "explicit",
        output_padding: Ints = (),
    ) -> TensorRef:
        expect(not any(listed(output_padding)), "only a transposed convolution has output_padding")
        weights, group = _ungrouped(e, weights, grouped)
        padding = _padding(auto_pad, pads_begin, pads_end)
        return e.node("Conv", x, weights, group=group, strides=listed(strides), dilations=listed(dilations), **padding)

    return apply


def _transposed(grouped: bool) -> Callable[..., TensorRef]:
    def apply(
        e: Emitter,
        x: TensorRef,
        weights: TensorRef,
        size: TensorRef | None = None,
        *,
        strides: Ints,
        dilations: Ints,
        pads_begin: Ints = (),
        pads_end: Ints = (),
        auto_pad: str = "explicit",
        output_padding: Ints = (),
    ) -> TensorRef:
        """Automatic padding needs `size`, and is none without it. Here same_upper cuts more from the start."""
        weights, group = _ungrouped(e, weights, grouped)
        stride, padding = listed(strides), _padding(auto_pad, pads_begin, pads_end)
        extra = listed(output_padding) or [0] * len(stride)
        window = {"group": group, "strides": stride, "dilations": listed(dilations)}
        if size is None:
            pads = padding.get("pads", [0] * 2 * len(stride))
            return e.node("ConvTranspose", x, weights, **window, pads=pads, output_padding=extra)
        spare, axes = np.array(stride) - 1, list(range(2, 2 + len(stride)))
        full = e.node("ConvTranspose", x, weights, **window, output_padding=spare.tolist())
        start = TensorRef.of(padding.get("pads", [0] * len(stride))[: len(stride)])
        if "auto_pad" in padding:
            excess = e.elementwise("Sub", e.elementwise("Sub", e.pick(e.shape(full), axes), spare - extra), size)
            excess = e.elementwise("Add", e.elementwise("Max", excess, 0), int(auto_pad == "same_upper"))
            start = e.elementwise("Div", excess, 2)
        # Negative pads crop. A size that reaches past the last tap is filled up with zeros.
        after = e.elementwise("Sub", e.elementwise("Add", start, size), e.pick(e.shape(full), axes))
        return e.node("Pad", full, e.join(e.node("Neg", start), after), None, axes)

    return apply


define(Convolution=_convolution(grouped=False), GroupConvolution=_convolution(grouped=True))
define(ConvolutionBackpropData=_transposed(grouped=False), GroupConvolutionBackpropData=_transposed(grouped=True))


def _pool_window(
    *,
    kernel: Ints,
    strides: Ints,
    dilations: Ints = (),
    pads_begin: Ints = (),
    pads_end: Ints = (),
    rounding_type: str = "floor",
    auto_pad: str = "explicit",
) -> dict[str, Any]:
    """Rounding up becomes more padding at the end, since it differs from ONNX's ceil_mode in two ways.

    An average that counts padding divides by the whole kernel, and only ceil_torch drops a window past the data.
    """
    expect(rounding_type in ("floor", "ceil", "ceil_torch"), f"rounding_type={rounding_type} is not supported")
    sizes, padding = listed(kernel), _padding(auto_pad, pads_begin, pads_end)
    gaps = listed(dilations) or [1] * len(sizes)
    if rounding_type != "floor" and "auto_pad" not in padding:
        before, after = np.reshape(padding.get("pads", [0] * 2 * len(sizes)), (2, -1))
        after = after + listed(strides) - 1
        if rounding_type == "ceil_torch":
            after = np.minimum(after, np.subtract(sizes, 1) * gaps)
        padding = {"pads": before.tolist() + after.tolist()}
    return {"kernel_shape": sizes, "strides": listed(strides), "dilations": gaps, **padding}


@rule("MaxPool")
def max_pool(e: Emitter, x: TensorRef, *, outputs: int, axis: int = 0, **window: Any) -> list[TensorRef]:
    expect(outputs == 1 or axis == 0, f"indices counted from axis {axis} are not supported")
    values, *indices = e.nodes("MaxPool", outputs, x, **_pool_window(**window))
    return [values, *(replace(value, dtype=INTEGER) for value in indices)]


@rule("AvgPool")
def average_pool(e: Emitter, x: TensorRef, *, exclude_pad: bool, **window: Any) -> TensorRef:
    """Where no padding is declared, OpenVINO does not count what rounding up adds either."""
    declared = _padding(window.get("auto_pad", "explicit"), window.get("pads_begin", ()), window.get("pads_end", ()))
    return e.node("AveragePool", x, count_include_pad=int(bool(declared) and not exclude_pad), **_pool_window(**window))


@rule("AdaptiveAvgPool")
def adaptive_average_pool(e: Emitter, x: TensorRef, size: TensorRef) -> TensorRef:
    expect(set(size.ints("the size")) == {1}, "only adaptive pooling to a single pixel is supported")
    return e.node("GlobalAveragePool", x)


@rule("Interpolate")
def interpolate(
    e: Emitter,
    x: TensorRef,
    *operands: TensorRef,
    opset: int,
    mode: str,
    shape_calculation_mode: str = "sizes",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    antialias: bool = False,
    pads_begin: Ints = (),
    pads_end: Ints = (),
    cube_coeff: float = -0.75,
    axes: Ints = (),
    align_corners: bool = True,
) -> TensorRef:
    """Opset 1 has the sizes as its input, opset 4 the sizes, scales and axes, and opset 11 only the one that counts."""
    expect(not any(listed(pads_begin) + listed(pads_end)), "padding before interpolation is not supported")
    by_scale = {"sizes": False, "scales": True}[shape_calculation_mode]
    if opset < 4:
        mapping = "align_corners" if align_corners and mode != "nearest" else "asymmetric"
        target, along, nearest_mode = operands[0], listed(axes), "floor"
    else:
        target, *rest = operands if opset >= 11 else (operands[by_scale], *operands[2:])
        along, mapping = rest[0].ints("the axes") if rest else [], coordinate_transformation_mode
    modes = {"nearest": "nearest", "linear": "linear", "linear_onnx": "linear", "cubic": "cubic"}
    expect(mode in modes, f"the mode {mode} is not supported")
    expect(not antialias or mode != "linear", "antialiasing is not supported")
    attributes: dict[str, Any] = {"mode": modes[mode], "coordinate_transformation_mode": mapping}
    attributes |= {"nearest_mode": nearest_mode, "cubic_coeff_a": cube_coeff}
    attributes |= {"axes": along} if along else {}
    return e.node("Resize", x, None, *([target] if by_scale else [None, target]), **attributes)


def _blocks(op: str) -> Callable[..., TensorRef]:
    def apply(e: Emitter, x: TensorRef, *, mode: str, block_size: int = 1) -> TensorRef:
        order = {"blocks_first": "DCR", "depth_first": "CRD"}[mode]
        return e.node(op, x, blocksize=block_size, **({"mode": order} if order == "CRD" else {}))

    return apply


define(DepthToSpace=_blocks("DepthToSpace"), SpaceToDepth=_blocks("SpaceToDepth"))


def _priors(e: Emitter, grid: TensorRef, picture: TensorRef, params: dict[str, Any]) -> TensorRef:
    """OpenVINO passes the two sizes, where OpenCV's layer takes tensors and looks only at their shapes."""
    blanks = [e.node("Expand", np.zeros((), FLOAT), e.join([1, 1], size)) for size in (grid, picture)]
    params = {key: value for key, value in params.items() if value != []}
    return e.reshape(e.opencv_layer("PriorBox", params, *blanks), [2, -1])


@rule("PriorBoxClustered")
def clustered_priors(e: Emitter, grid: TensorRef, picture: TensorRef, *, step: float = 0, **params: Any) -> TensorRef:
    steps = {key: params.get(key) or step for key in ("step_w", "step_h")}
    return _priors(e, grid, picture, params | steps)


@rule("PriorBox")
def priors(
    e: Emitter,
    grid: TensorRef,
    picture: TensorRef,
    *,
    scale_all_sizes: bool = True,
    min_max_aspect_ratios_order: bool = True,
    **params: Any,
) -> TensorRef:
    expect(scale_all_sizes and min_max_aspect_ratios_order, "only Caffe's sizes and order of priors are supported")
    centred = {} if params.get("step") else {"offset": 0.5}  # Without a step, OpenVINO ignores the offset.
    return _priors(e, grid, picture, {"flip": False, "clip": False} | params | centred)


@rule("DetectionOutput")
def detection_output(
    e: Emitter,
    offsets: TensorRef,
    scores: TensorRef,
    priors: TensorRef,
    *,
    code_type: str = "corner",
    normalized: bool = False,
    clip_before_nms: bool = False,
    clip_after_nms: bool = False,
    decrease_label_id: bool = False,
    input_height: int = 1,
    input_width: int = 1,
    objectness_score: float = 0,
    **params: Any,
) -> TensorRef:
    """The picture's size concerns only priors in pixels, and objectness only a form with five inputs."""
    expect(normalized and not decrease_label_id, "only normalised priors and Caffe's labels are supported")
    params |= {"code_type": code_type.rpartition(".")[2], "clip": clip_before_nms}
    rows = e.opencv_layer("DetectionOutput", params, offsets, scores, priors)
    if not clip_after_nms:
        return rows
    is_corner = np.arange(7) >= 3
    return e.elementwise("Where", is_corner, e.node("Clip", rows, np.float32(0), np.float32(1)), rows)
