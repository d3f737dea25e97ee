"""OpenVINO computes on bytes in a wider type, and stores the nearest byte. Only its constant folding wraps round."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dnn.importers.openvino_ir import arithmetic, windows  # noqa: F401 (their rules)
from dnn.importers.openvino_ir.rules import RULES, define
from dnn.importers.tensorflow.arithmetic import clip
from dnn.importers.translation import Emitter, TensorRef
from dnn.importers.translation.emitter import INTEGER


def _saturating(function: Callable[..., TensorRef]) -> Callable[..., TensorRef]:
    @functools.wraps(function)
    def apply(e: Emitter, *inputs: TensorRef, **attributes: Any) -> TensorRef:
        dtype = inputs[0].dtype
        if dtype not in (np.int8, np.uint8) or all(value.array is not None for value in inputs):
            return function(e, *inputs, **attributes)
        wide = function(e, *(e.cast(value, INTEGER) for value in inputs), **attributes)
        return e.cast(clip(np.iinfo(dtype).min, np.iinfo(dtype).max)(e, wide), dtype)

    return apply


_GROWING = "Add Subtract Multiply Power SquaredDifference MatMul ReduceSum ReduceProd ReduceL1 ReduceL2"
_GROWING += " Abs Negative Convolution GroupConvolution"
define(**{op: _saturating(RULES[op][1]) for op in _GROWING.split()})
