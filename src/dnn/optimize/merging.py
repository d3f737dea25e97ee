"""A layer that works along one axis cannot tell the axes after that one apart, so they are made one.

    Softmax(x[8, 2000, 21, 4], axis=1)     ->     Softmax(x[8, 2000, 84], axis=1)

The generic schedule then has whole vectors, where it would have had rows of four.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from dnn.layers import TensorType
from dnn.layers.reductions import REDUCTIONS
from dnn.trace import Step

_DEFAULT_AXES = {"Gather": 0, "ArgMax": 0, "ArgMin": 0, "Softmax": -1, "LogSoftmax": -1, "LpNormalization": -1}
_AXIS_IS_AN_INPUT = {"CumSum", "CumProd", *(f"Reduce{name}" for name in REDUCTIONS)}


def with_trailing_axes_merged(step: Step) -> Step:
    """The step on merged axes, or the very same step if there are none to merge."""
    node, x = step.node, next(iter(step.inputs), None)
    contents, axes = step.contents, step.contents.get(1, np.empty(0))
    if x and node.op in _DEFAULT_AXES:
        axes = np.array(node.attributes.get("axis", _DEFAULT_AXES[node.op]) % len(x.shape))
        node = replace(node, attributes={**node.attributes, "axis": int(axes)})
    elif x and node.op in _AXIS_IS_AN_INPUT and axes.size and axes.dtype.kind == "i":
        contents = {1: (axes := np.asarray(axes % len(x.shape)))}
    else:
        return step
    count = len(x.shape) - 1 - int(axes.max())

    def merged(tensor: TensorType) -> TensorType:
        return TensorType((*tensor.shape[:-count], math.prod(tensor.shape[-count:])), tensor.dtype)

    if count < 2:
        return step
    inputs, outputs = [merged(x), *step.inputs[1:]], list(map(merged, step.outputs or ()))
    return replace(step, node=node, inputs=inputs, outputs=outputs, contents=contents, geometry=None)
