"""Nodes of any opset, rewritten in the newest opset's vocabulary."""

from __future__ import annotations

from collections.abc import Callable, Set

import numpy as np

from dnn.errors import expect
from dnn.graph import GraphBuilder, Node
from dnn.importers.onnx.legacy import upgrade_to_opset_7
from dnn.importers.recurrent import RECURRENT, add_recurrent
from dnn.layers.reductions import REDUCTIONS
from dnn.layers.sequences import ABSENT

# Attributes that later became inputs: the opset that moved them, and their names in the inputs' order.
_MOVED_TO_INPUTS: dict[str, tuple[int, tuple[str, ...]]] = {
    "Clip": (11, ("min", "max")),
    "Pad": (11, ("pads", "value")),
    "Reshape": (5, ("shape",)),
    "Slice": (10, ("starts", "ends", "axes")),
    "Split": (13, ("split",)),
    "Squeeze": (13, ("axes",)),
    "TopK": (10, ("k",)),
    "Unsqueeze": (13, ("axes",)),
    "Upsample": (9, ("scales",)),
    **{f"Reduce{name}": (13 if name == "Sum" else 18, ("axes",)) for name in (*REDUCTIONS, "LogSumExp")},
}


def add_upgraded(builder: GraphBuilder, node: Node, opset: int, used: Set[str]) -> None:
    """Add the node to the open layer. `used` names the tensors that something reads."""
    if opset < 7 and "." not in node.op:
        upgrade_to_opset_7(builder, node, opset)
    moved_in, names = _MOVED_TO_INPUTS.get(node.op, (0, ()))
    if opset < moved_in:
        values = [node.attributes.pop(name, None) for name in names]
        node.inputs += ["" if value is None else builder.constant(value, _dtype(value)) for value in values]
    if node.op in ("Softmax", "LogSoftmax", "Hardmax") and opset < 13:
        _add_flattened(builder, node)
        return
    if node.op in RECURRENT:
        add_recurrent(builder, node)
        return
    if node.op == "BatchNormalization" and not node.attributes.pop("spatial", 1):
        _add_norm_of_each_feature(builder, node)
        return
    if node.op == "Scan" and opset < 9:
        _add_batched_scan(builder, node)
        return
    if node.op == "Dropout" and not any(node.inputs[2:]) and not used & set(node.outputs[1:]):
        node = Node("Identity", node.inputs[:1], node.outputs[:1])
    if node.op in _REWRITES:
        _REWRITES[node.op](builder, node, opset)
    builder.node_with_outputs(node.op, node.inputs, node.outputs, node.attributes)


def _dtype(value: object) -> type:
    return np.float32 if isinstance(value[0] if isinstance(value, list) and value else value, float) else np.int64


def _add_flattened(builder: GraphBuilder, node: Node) -> None:
    """Before opset 13, softmax covered all the axes from `axis` on."""
    expect(len(node.inputs) == 1, f"{node.op} takes one input")
    axis = node.attributes.get("axis", 1)
    if axis == -1:
        builder.node(node.op, *node.inputs, output=node.outputs[0])
        return
    rows = builder.node(node.op, builder.node("Flatten", *node.inputs, axis=axis))
    builder.node("Reshape", rows, builder.node("Shape", *node.inputs), output=node.outputs[0], allowzero=1)


def _add_norm_of_each_feature(builder: GraphBuilder, node: Node) -> None:
    """Without `spatial`, each pixel has statistics of its own. MXNet's exporter says so, yet gives a channel's."""
    expect(len(node.inputs) == 5 and not any(node.outputs[1:]), "with spatial=0, it takes five inputs and gives one")
    x, *parameters = node.inputs
    flat = [builder.node("Reshape", each, builder.constant([-1])) for each in parameters]
    shape = builder.node(
        "Concat", builder.constant([0]), builder.node("Shape", flat[0]), builder.constant([-1]), axis=0
    )
    node.attributes.pop("momentum", None)
    y = builder.node(node.op, builder.node("Reshape", x, shape), *flat, **node.attributes)
    builder.node("Reshape", y, builder.node("Shape", x), output=node.outputs[0])


def _add_batched_scan(builder: GraphBuilder, node: Node) -> None:
    """At opset 8 every input and output has a batch axis first. That is a Scan over the batch, around today's Scan."""
    expect(not any(node.inputs[:1]), "a Scan of opset 8 with sequence lengths is not supported")
    captured = node.attributes.get("captured", 0)
    node.attributes["scan_input_directions"] = node.attributes.pop("directions", [])
    inner = GraphBuilder(builder.graph.source)
    inputs = [inner.input(f"input{n}") for n in range(len(node.inputs) - 1)]
    with inner.layer(node.outputs[0], "Scan"):
        outputs = inner.node_with_outputs("Scan", inputs, len(node.outputs), node.attributes)
    inner.graph.output_types = node.attributes["body"].output_types if "body" in node.attributes else []
    attributes = {"body": inner.finish(outputs), "num_scan_inputs": len(inputs) - captured, "captured": captured}
    builder.node_with_outputs("Scan", node.inputs[1:], node.outputs, attributes)


def _batch_norm(builder: GraphBuilder, node: Node, opset: int) -> None:
    if node.attributes.pop("training_mode", 0):
        node.op = "BatchNormalizationTraining"
    else:
        node.attributes.pop("momentum", None)  # It only blends the running statistics, in training.


def _cast(builder: GraphBuilder, node: Node, opset: int) -> None:
    """These attributes apply only to 8-bit floats, which are refused."""
    node.attributes.pop("saturate", None)
    node.attributes.pop("round_mode", None)


def _dft(builder: GraphBuilder, node: Node, opset: int) -> None:
    if opset < 20:
        node.inputs = [*[*node.inputs, "", ""][:2], builder.constant(node.attributes.pop("axis", 1))]


def _dropout(builder: GraphBuilder, node: Node, opset: int) -> None:
    node.attributes.pop("ratio", None)  # Before opset 12 there was no training mode for it to affect.
    if any(node.inputs[2:]) and np.any(builder.graph.constants.get(node.inputs[2], True)):
        node.op = "DropoutTraining"
        _random(builder, node, opset)


def _grid_sample(builder: GraphBuilder, node: Node, opset: int) -> None:
    if node.attributes.get("mode") in ("bilinear", "bicubic"):
        node.attributes["mode"] = node.attributes["mode"].removeprefix("bi")


def _max_roi_pool(builder: GraphBuilder, node: Node, opset: int) -> None:
    bins, scale = node.attributes.get("pooled_shape", ()), node.attributes.get("spatial_scale", 1.0)
    expect(len(bins) == 2 and min(bins) > 0, f"pooled_shape must be two positive sizes, not {bins}")
    node.op, node.attributes = "RegionPool", {"bins": bins, "scale": scale, "position_sensitive": False}


def _optional(builder: GraphBuilder, node: Node, opset: int) -> None:
    node.op, node.attributes = "Identity", {}
    node.inputs = node.inputs if any(node.inputs) else [builder.constant(ABSENT)]


def _random(builder: GraphBuilder, node: Node, opset: int) -> None:
    """A seed may be any float, so its bits are what start the stream."""
    seed = node.attributes.pop("seed", None)
    stream = None if seed is None else np.random.default_rng(np.float64(seed).view(np.uint64))
    node.inputs.insert(0, builder.node("RandomKey", stream=stream))


def _resize(builder: GraphBuilder, node: Node, opset: int) -> None:
    if node.op == "Upsample" or opset < 11:
        node.op = "Resize"
        node.inputs.insert(1, "")
        _grid_sample(builder, node, opset)
        node.attributes.update(coordinate_transformation_mode="asymmetric", nearest_mode="simple")


def _roi_align(builder: GraphBuilder, node: Node, opset: int) -> None:
    if opset < 16:
        node.attributes["coordinate_transformation_mode"] = "output_half_pixel"


def _scatter(builder: GraphBuilder, node: Node, opset: int) -> None:
    node.op = "ScatterElements"


_REWRITES: dict[str, Callable[[GraphBuilder, Node, int], None]] = {
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "CastLike": _cast,
    "DFT": _dft,
    "Dropout": _dropout,
    "GridSample": _grid_sample,
    "MaxRoiPool": _max_roi_pool,
    "Optional": _optional,
    "QuantizeLinear": _cast,
    "Resize": _resize,
    "RoiAlign": _roi_align,
    "Scatter": _scatter,
    "Upsample": _resize,
    **dict.fromkeys(("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), _random),
    **dict.fromkeys(("Bernoulli", "Multinomial"), _random),
}
