"""The layers that only rearrange their input, each as a rule: given a view of the input, it views each output."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from dnn.layers.indexing import axes_of, axis_of
from dnn.layers.movement import Range, Slicing
from dnn.layers.resize import Repeating
from dnn.layers.tensor import Shape
from dnn.optimize.views import View
from dnn.sizes import same
from dnn.trace import Constants, Step

Views: TypeAlias = Sequence[View | None]
"""A view for each output, or None for one that strides cannot describe."""
Rule: TypeAlias = Callable[[Step, View, Constants], Views]


def _transpose(step: Step, x: View, _: Constants) -> Views:
    rank = len(x.shape)
    return [x.transposed(axes_of(step.node.attributes.get("perm") or range(rank)[::-1], rank))]


def _slice(step: Step, x: View | None, _: Constants) -> Views:
    assert isinstance(step.geometry, Slicing)
    for axis, kept in step.geometry.ranges.items():
        x = x.sliced(axis, kept) if x and kept.step > 0 else None  # A stride cannot be negative.
    return [x]


def _split(step: Step, x: View, _: Constants) -> Views:
    axis = axis_of(step.node.attributes.get("axis", 0), len(x.shape))
    lengths = [output.shape[axis] for output in step.outputs or ()]
    return [x.sliced(axis, Range(*part)) for part in zip([0, *itertools.accumulate(lengths)], lengths)]


def _gather(step: Step, x: View, constants: Constants) -> Views:
    """With one constant index, as in Python's `x[:, 0]`. One that is out of range is left to the layer to refuse."""
    axis, index = axis_of(step.node.attributes.get("axis", 0), len(x.shape)), constants.get(step.node.inputs[1])
    if index is None or index.size != 1:
        return [None]
    position = index.item() + (x.shape[axis] if index.item() < 0 else 0)
    row = x.sliced(axis, Range(position, 1)) if 0 <= position < x.shape[axis] else None
    return [row and row.reshaped(_shape(step))]


def _pad(step: Step, x: View, _: Constants) -> Views:
    """Exporters leave many a Pad by no elements."""
    return [x if all(same(amount, 0) for amount in step.contents[1].ravel().tolist()) else None]


def _expand(step: Step, x: View, _: Constants) -> Views:
    return [x.broadcast(_shape(step))]


def _tile(step: Step, x: View | None, _: Constants) -> Views:
    for axis, count in enumerate(step.contents[1].tolist()):
        x = x and x.repeated(axis, count, is_whole=True)
    return [x]


def _resize(step: Step, x: View | None, _: Constants) -> Views:
    if not isinstance(step.geometry, Repeating):
        return [None]
    for axis, count in step.geometry.counts.items():
        x = x and x.repeated(axis, count, is_whole=False)
    return [x]


def _depth_to_space(step: Step, x: View, _: Constants) -> Views:
    (batch, _depth, height, width), side, channels = x.shape, step.node.attributes["blocksize"], _shape(step)[1]
    if step.node.attributes.get("mode") == "CRD":
        return _shuffled(step, x, (batch, channels, side, side, height, width), (0, 1, 4, 2, 5, 3))
    return _shuffled(step, x, (batch, side, side, channels, height, width), (0, 3, 4, 1, 5, 2))


def _space_to_depth(step: Step, x: View, _: Constants) -> Views:
    side, (height, width) = step.node.attributes["blocksize"], _shape(step)[2:]
    order = (0, 1, 3, 5, 2, 4) if step.node.attributes.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return _shuffled(step, x, (*x.shape[:2], height, side, width, side), order)


def _shuffled(step: Step, x: View, finer: Shape, order: Sequence[int]) -> Views:
    cells = x.reshaped(finer)
    return [cells and cells.transposed(order).reshaped(_shape(step))]


def _shape(step: Step) -> Shape:
    assert step.outputs
    return step.outputs[0].shape


RULES: dict[str, Rule] = {
    "Transpose": _transpose,
    "Slice": _slice,
    "Split": _split,
    "Gather": _gather,
    "Pad": _pad,
    "Expand": _expand,
    "Tile": _tile,
    "Resize": _resize,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
}
