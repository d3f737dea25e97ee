"""Layers that can work on the codes themselves, so that dequantising is put off, and often never needed.

A layer that only picks or moves values gives the same ones before and after, since a grid keeps their order:

    MaxPool(Dequantize(codes))      ->      Dequantize(MaxPool(codes))

And a mean of real values is the real value of the codes' mean.
"""

from __future__ import annotations

from dataclasses import replace

from dnn.graph import Node
from dnn.optimize.quantized.rewriter import Codes, Rewriter

_SELECTING = {
    *("MaxPool", "GlobalMaxPool", "Concat", "Split", "Slice", "Gather", "Transpose", "DepthToSpace", "SpaceToDepth"),
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile"),
}


def add_on_codes(rewriter: Rewriter, node: Node) -> bool:
    data = node.inputs if node.op == "Concat" else node.inputs[:1]
    if not data or any(name not in rewriter.dequantized for name in data):
        return False
    tensors, grids = zip(*(rewriter.dequantized[name] for name in data))
    is_resize = node.op == "Resize" and "tf_crop_and_resize" not in node.attributes.values()
    mode, others = node.attributes.get("mode", "nearest") if is_resize else None, node.inputs[len(data) :]
    if node.op == "GlobalAveragePool" or mode == "linear":
        mean, (scale, zero, _) = rewriter.fresh_name(), grids[0]
        rewriter.append(replace(node, inputs=[rewriter.add("Widen", tensors[0]), *others], outputs=[mean]))
        rewriter.add(
            "Rescale", mean, rewriter.constant(scale), rewriter.constant(-zero * scale), output=node.outputs[0]
        )
        return True
    gives_indices = node.op == "MaxPool" and len(node.outputs) > 1
    if not (node.op in _SELECTING or mode == "nearest") or gives_indices or len(set(grids)) > 1:
        return False
    results = [rewriter.fresh_name() for _ in node.outputs]
    rewriter.append(replace(node, inputs=[*tensors, *others], outputs=results))
    for codes, real in zip(results, node.outputs):
        rewriter.dequantize(Codes(codes, grids[0]), real)
    return True
