"""Layers that slide a window: convolution, pooling and local response normalisation."""

from typing import Any

from dnn.errors import expect
from dnn.importers.opencv_layers.rules import Draft, rule
from dnn.importers.params import Params, Unsupported


def _per_axis(params: Params, name: str, stem: str, rank: int, default: int | None, least: int = 1) -> list[int]:
    """A setting given as `stem_h` and `stem_w`, or under `name`: once, or once for each axis."""
    values = params.integers(name, [] if default is None else [default])
    if f"{stem}_h" in params or f"{stem}_w" in params:
        values = [params.integer(f"{stem}_{axis}", values[0] if values else None) for axis in "hw"]
    expect(values, f"the parameter {name} is missing")
    expect(min(values) >= least, f"{name} must be at least {least}, not {min(values)}")
    return values * rank if len(values) == 1 else values


def _window(params: Params, rank: int = 2) -> dict[str, Any]:
    """The attributes that ONNX's convolutions and poolings share."""
    kernel = _per_axis(params, "kernel_size", "kernel", rank, None)
    rank = len(kernel)
    pads = _per_axis(params, "pad", "pad", rank, 0, least=0)
    if any(f"pad_{side}" in params for side in "tlbr"):
        pads = [params.integer(f"pad_{side}") for side in "tlbr"]
    window = {"kernel_shape": kernel, "strides": _per_axis(params, "stride", "stride", rank, 1)}
    auto_pad = params.choice("pad_mode", {"": None, "same": "SAME_UPPER", "valid": "VALID"}, "")
    return {**window, "auto_pad": auto_pad} if auto_pad else {**window, "pads": pads * 2 if len(pads) == rank else pads}


@rule("Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution")
def convolution(layer: Draft, x: str) -> str:
    params = layer.params
    params.only("axis", 1)
    params.ignore("force_nd_im2col", "use_winograd")
    window = _window(params, 3 if layer.blobs and layer.blobs[0].ndim == 5 else 2)
    kernel = window["kernel_shape"]
    window["dilations"] = _per_axis(params, "dilation", "dilation", len(kernel), 1)
    filters = params.count("num_output")
    groups = params.count("group", filters if "depthwise" in layer.type else 1)
    expect(filters % groups == 0, f"{filters} filters cannot be divided into {groups} groups")
    if layer.type == "deconvolution":
        if window.get("auto_pad") == "SAME_UPPER":
            raise Unsupported("pad_mode 'same'")
        window["output_padding"] = _per_axis(params, "adj", "adj", len(kernel), 0, least=0)
        op, weights = "ConvTranspose", layer.weights(0, [-1, filters // groups, *kernel], x)
    else:
        op, weights = "Conv", layer.weights(0, [filters, -1, *kernel], x, groups=groups)
    return layer.node(op, x, weights, layer.bias(filters, x), group=groups, **window)


@rule("Pooling")
def pooling(layer: Draft, x: str) -> list[str]:
    params = layer.params
    kind = params.choice("pool", {"max": "Max", "0": "Max", "ave": "Average", "1": "Average"}, "max")
    rounds_up = params.flag("ceil_mode", params.choice("round_mode", {"ceil": True, "floor": False}, "ceil"))
    counts_padding = params.flag("ave_pool_padded_area", True)
    if params.flag("global_pooling"):
        params.only("pad", 0)
        params.only("stride", 1)
        return [layer.node(f"Global{kind}Pool", x)]
    window = _window(params)
    window["ceil_mode"] = int(rounds_up and "auto_pad" not in window)
    if kind == "Average":
        return [layer.node("AveragePool", x, count_include_pad=int(counts_padding), **window)]
    if layer.outputs < 2:
        return [layer.node("MaxPool", x, **window)]
    # ONNX numbers the whole tensor's elements. OpenCV numbers each plane's, in floats.
    largest, places = layer.node_with_outputs("MaxPool", [x], 2, window)
    plane = layer.node("ReduceProd", layer.node("Shape", x, start=2))
    return [largest, layer.node("CastLike", layer.node("Mod", places, plane), layer.floats(0))]


@rule("MaxUnpool")
def max_unpool(layer: Draft, x: str, places: str, like: str = "") -> str:
    def pair(stem: str, default: int | None) -> list[int]:
        return [layer.params.integer(f"pool_{stem}_{axis}", default) for axis in "hw"]

    shape = like and layer.node("Shape", like)
    return layer.node(
        "Unpool", x, places, shape, kernel=pair("k", None), strides=pair("stride", 1), pads=pair("pad", 0)
    )


@rule("LRN")
def local_response_normalisation(layer: Draft, x: str) -> str:
    params = layer.params
    across = params.choice("norm_region", {"across_channels": True, "within_channel": False}, "across_channels")
    size = params.count("local_size", 5)
    expect(size % 2, f"local_size must be odd, not {size}")
    alpha = params.number("alpha", 1) * (1 if params.flag("norm_by_size", True) else size if across else size**2)
    beta, k = params.number("beta", 0.75), params.number("k", 1)
    bias = params.number("bias", k if across else 1)  # Caffe uses k only across channels.
    if across:
        return layer.node("LRN", x, size=size, alpha=alpha, beta=beta, bias=bias)
    squares = layer.node("Mul", x, x)
    mean = layer.node("AveragePool", squares, kernel_shape=[size] * 2, pads=[size // 2] * 4, count_include_pad=1)
    return layer.node("Mul", x, layer.node("Pow", layer.affine(mean, alpha, bias), layer.floats(-beta)))
