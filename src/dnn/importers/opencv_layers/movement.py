"""Layers that reshape, cut, join, pad or resize."""

from typing import Any

from dnn.errors import expect
from dnn.importers.opencv_layers.rules import Draft, rule
from dnn.importers.params import Unsupported

_TO_THE_END = 2**31 - 1


@rule("Identity", "Silence")
def identity(layer: Draft, x: str, *others: str) -> list[str]:
    return [x, *others]


@rule("Split")
def split(layer: Draft, x: str) -> list[str]:
    """Copies. Caffe's name for cutting into parts is Slice."""
    return [layer.node("Identity", x) for _ in range(layer.params.count("top_count", max(layer.outputs, 1)))]


@rule("Const")
def const(layer: Draft) -> str:
    expect(len(layer.blobs) == 1, f"it needs one blob, but has {len(layer.blobs)}")
    return layer.blob(0, layer.blobs[0].shape)


@rule("Reshape")
def reshape(layer: Draft, x: str, *others: str) -> list[str]:
    params = layer.params
    mask: dict[str, Any] = {
        "dims": params.integers("dim", []),
        "axis": params.integer("axis", 0),
        "count": params.integer("num_axes", -1),
    }
    return [layer.node("Reshape", each, layer.node("MaskedShape", each, **mask)) for each in (x, *others)]


@rule("Flatten")
def flatten(layer: Draft, x: str) -> str:
    first, last = layer.params.integer("axis", 1), layer.params.integer("end_axis", -1)
    return layer.node("Reshape", x, layer.node("FlattenedShape", x, first=first, last=last))


@rule("Permute")
def permute(layer: Draft, x: str) -> str:
    order = layer.params.integers("order", [])
    return layer.node("Transpose", x, perm=order) if order else x


@rule("ShuffleChannel")
def shuffle_channel(layer: Draft, x: str) -> str:
    grouped = layer.node("Reshape", x, layer.node("GroupedShape", x, groups=layer.params.count("group", 1)))
    return layer.node("Reshape", layer.node("Transpose", grouped, perm=[0, 2, 1, 3]), layer.node("Shape", x))


@rule("Reorg")
def reorg(layer: Draft, x: str) -> str:
    """Darknet's reorg has SpaceToDepth's shape, but treats the channels as if stacked into one tall plane."""
    stride = layer.params.count("reorg_stride", layer.params.count("stride", 2))  # OpenCV's name, or Caffe's.
    tall, deep = layer.node_with_outputs("ReorgShapes", [x], 2, {"stride": stride})
    return layer.node("Reshape", layer.node("Transpose", layer.node("Reshape", x, tall), perm=[0, 2, 4, 1, 3]), deep)


@rule("SpaceToDepth")
def space_to_depth(layer: Draft, x: str) -> str:
    return layer.node("SpaceToDepth", x, blocksize=layer.params.count("blocksize"))


@rule("Concat")
def concat(layer: Draft, x: str, *others: str) -> str:
    axis = layer.params.integer("axis", layer.params.integer("concat_dim", 1))
    parts = [x, *others]
    if layer.params.flag("padding"):
        parts = [layer.node("Pad", part, layer.node("CentringPads", part, *parts, axis=axis)) for part in parts]
    return layer.node("Concat", *parts, axis=axis)


@rule("Slice")
def slice_(layer: Draft, x: str) -> list[str]:
    """Parts along one axis, cut at slice_point or equally; or one box, from begin to end or of a size."""
    params = layer.params

    def cut(begin: list[int], end: list[int], axes: list[int], steps: list[int]) -> str:
        return layer.node("Slice", x, *map(layer.ints, (begin, end, axes, steps)))

    axis = params.integer("axis", params.integer("slice_dim", 1))
    if "begin" in params:
        begin = params.integers("begin")
        sizes = params.integers("size", [-1] * len(begin))
        end = params.integers("end", [at + size if size > 0 else _TO_THE_END for at, size in zip(begin, sizes)])
        return [cut(begin, end, list(range(len(begin))), params.integers("steps", [1] * len(begin)))]
    if points := params.integers("slice_point", []):
        expect(all(a < b for a, b in zip([0, *points], points)), f"slice_point must be positive and rise, not {points}")
        return [cut([begin], [end], [axis], [1]) for begin, end in zip([0, *points], [*points, _TO_THE_END])]
    parts = params.count("num_split", max(layer.outputs, 1))
    sizes_of_parts = layer.node("EqualParts", x, axis=axis, parts=parts)
    return layer.node_with_outputs("Split", [x, sizes_of_parts], parts, {"axis": axis})


@rule("Crop")
def crop(layer: Draft, x: str, like: str) -> str:
    place = {"axis": layer.params.integer("axis", 2), "offsets": layer.params.integers("offset", [0])}
    return layer.node("Slice", x, *layer.node_with_outputs("CropBounds", [x, like], 2, place))


@rule("Padding")
def padding(layer: Draft, x: str) -> str:
    """paddings has (before, after) for each leading axis. With input_dims, a batch axis may come in front of those."""
    params = layer.params
    pairs, rank = params.integers("paddings"), params.integer("input_dims", -1)
    expect(len(pairs) % 2 == 0, f"paddings must have two values for each axis, not {len(pairs)} in all")
    axes = [axis - max(rank, 0) for axis in range(len(pairs) // 2)]
    mode = params.choice("type", {mode: mode for mode in ("constant", "reflect", "edge")}, "constant")
    value = layer.floats(params.number("value", 0))
    return layer.node("Pad", x, layer.ints(pairs[::2] + pairs[1::2]), value, layer.ints(axes), mode=mode)


@rule("Resize", "Upsample", "Interp")
def resize(layer: Draft, x: str, like: str = "") -> str:
    """To a width and height, to a second input's, or by whole factors. Interp's factors multiply the gaps."""
    params, interp = layer.params, layer.type == "interp"
    params.only("pad_beg", 0)
    params.only("pad_end", 0)
    if like:
        size = layer.node("Shape", like, start=2)
    elif "width" in params or "height" in params:
        size = layer.ints([params.count("height"), params.count("width")])
    else:
        zoom = params.count("zoom_factor", params.count("scale", 1))
        factors = layer.ints([params.count(f"zoom_factor_{axis}", zoom) for axis in "yx"])
        ends, shrink = layer.ints(int(interp)), layer.ints(params.count("shrink_factor", 1))
        steps = layer.node("Div", layer.node("Sub", layer.node("Shape", x, start=2), ends), shrink)
        size = layer.node("Add", layer.node("Mul", steps, factors), ends)

    modes = {"nearest": "nearest", "bilinear": "linear", "opencv_linear": "linear"}
    default = "bilinear" if interp else "nearest"
    mode = params.choice("interpolation", modes, default)
    corners = params.flag("align_corners", interp)
    centres = params.flag("half_pixel_centers") or params.word("interpolation", default) == "opencv_linear"
    if corners and centres:
        raise Unsupported("both align_corners and half_pixel_centers")
    coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    rounding = "round_prefer_ceil" if corners or centres else "floor"
    shape = layer.node("Concat", layer.node("Shape", x, end=2), size, axis=0)
    return layer.node(
        "Resize", x, "", "", shape, mode=mode, coordinate_transformation_mode=coordinates, nearest_mode=rounding
    )
