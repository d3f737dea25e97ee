"""What only old model zoos have: the forms of opsets 1 to 6, and the experimental operators that ONNX later dropped."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import onnx

from dnn.errors import expect
from dnn.graph import GraphBuilder, Node
from dnn.importers.onnx.attention import scaled
from dnn.importers.onnx.tensors import dtype_of

# Hints to a runtime, and switches for what is now always so. Old exporters left is_test unset, meaning inference too.
_WITHOUT_EFFECT = ("consumed_inputs", "is_test", "output_sequence")


def upgrade_to_opset_7(b: GraphBuilder, node: Node, opset: int) -> None:
    """Rewrite the node in place. What its inputs need first is added to the open layer."""
    op, inputs, attributes = node.op, node.inputs, node.attributes
    for name in _WITHOUT_EFFECT:
        attributes.pop(name, None)
    is_broadcast = attributes.pop("broadcast", 0)
    if op in ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor"):
        axis = attributes.pop("axis", None)
        if is_broadcast and axis is not None and len(inputs) == 2:
            inputs[1] = b.node("Unsqueeze", inputs[1], b.node("TrailingAxes", *inputs, axis=axis))
    elif op == "PRelu" and len(inputs) == 2:
        inputs[1] = b.node("Reshape", inputs[1], b.node("AlignedShape", *inputs, axis=1))
    elif op == "Cast" and isinstance(to := attributes.get("to"), str):
        expect(to in onnx.TensorProto.DataType.keys(), f"there is no type '{to}'")  # noqa: SIM118 (not a dict)
        attributes["to"] = dtype_of(onnx.TensorProto.DataType.Value(to))
    elif op == "Concat":
        attributes.setdefault("axis", 1)
    elif op == "Pad" and "paddings" in attributes:
        attributes["pads"] = attributes.pop("paddings")
    elif op == "Upsample":
        attributes["scales"] = [1.0, 1.0, attributes.pop("height_scale", 1.0), attributes.pop("width_scale", 1.0)]
    elif op == "Tile" and opset < 6 and len(inputs) == 3:
        count, axis = (b.node("Cast", each, to=np.dtype(np.int64)) for each in inputs[1:])
        rank = b.node("Size", b.node("Shape", inputs[0]))
        is_tiled = b.node("Equal", b.node("Range", b.constant(0), rank, b.constant(1)), b.node("Mod", axis, rank))
        inputs[1:] = [b.node("Where", is_tiled, count, b.constant(1))]


def _affine(b: GraphBuilder, x: str, *, alpha: float = 1.0, beta: float = 0.0) -> list[str]:
    return [b.node("Add", scaled(b, x, alpha), b.node("CastLike", b.constant(beta), x))]


def _image_scaler(b: GraphBuilder, x: str, *, scale: float = 1.0, bias: Sequence[float] = (0.0,)) -> list[str]:
    offsets = b.node("CastLike", b.constant([[[each]] for each in bias]), x)
    return [b.node("Add", scaled(b, x, scale), offsets)]


def _stretched(op: str) -> Callable[..., list[str]]:
    """alpha * op(beta * x)."""
    return lambda b, x, *, alpha=1.0, beta=1.0: [b.node("Identity", scaled(b, b.node(op, scaled(b, x, beta)), alpha))]


def _crop(b: GraphBuilder, x: str, *, border: Sequence[int], scale: Sequence[int] = ()) -> list[str]:
    """`scale` is the height and width to keep. Without it, the right and bottom borders count too."""
    expect(
        len(border) == 4 and len(scale) in (0, 2) and min(border) >= 0, "it needs four borders, and two sizes or none"
    )
    left, top, right, bottom = border
    if scale:
        return [b.node("Slice", x, *map(b.constant, ([top, left], [top + scale[0], left + scale[1]], [2, 3])))]
    return [b.node("Pad", x, b.constant([0, 0, -top, -left, 0, 0, -bottom, -right]))]


def _mean_variance_norm(b: GraphBuilder, x: str, *, across_channels: int = 0, normalize_variance: int = 1) -> list[str]:
    """Over the whole batch, as in ONNX Runtime and in the standard operator that followed it."""
    axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    if normalize_variance:
        return [b.node("MeanVarianceNormalization", x, axes=axes)]
    return [b.node("Sub", x, b.node("ReduceMean", x, b.constant(axes)))]


def _constant_fill(
    b: GraphBuilder,
    x: str = "",
    *,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: int = 0,
    value: float = 0.0,
    dtype: int = onnx.TensorProto.FLOAT,
) -> list[str]:
    sizes = b.constant(shape, np.int64) if not x else x if input_as_shape else b.node("Shape", x)
    sizes = b.node("Concat", b.node("Cast", sizes, to=np.dtype(np.int64)), b.constant(extra_shape, np.int64), axis=0)
    return [b.node("ConstantOfShape", sizes, value=np.array([value]).astype(dtype_of(dtype)))]


# As in fused.py, each takes its node's inputs and attributes, and gives its outputs.
EXPERIMENTAL: dict[str, Callable[..., list[str]]] = {
    "Affine": _affine,
    "ConstantFill": _constant_fill,
    "Crop": _crop,
    "DynamicSlice": lambda b, x, starts, ends, axes="": [b.node("Slice", x, starts, ends, axes)],
    "ImageScaler": _image_scaler,
    "MeanVarianceNormalization": _mean_variance_norm,
    "ParametricSoftplus": _stretched("Softplus"),
    "Scale": lambda b, x, *, scale=1.0: [b.node("Identity", scaled(b, x, scale))],
    "ScaledTanh": _stretched("Tanh"),
    "ThresholdedRelu": lambda b, x, *, alpha=1.0: [b.node("ThresholdedRelu", x, alpha=alpha)],
}
