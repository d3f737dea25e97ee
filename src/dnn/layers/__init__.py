"""Each operator, defined once: `registry` says how one is written, and `tensor` what it is written with.

Importing a family's module registers its operators.
"""

from dnn.layers import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    control,
    convolution,
    erfc,
    features,
    gather,
    host,
    matrix,
    movement,
    normalization,
    opencv_shapes,
    pooling,
    quantization,
    random,
    rcnn,
    reductions,
    resize,
    sampling,
    sequences,
    shapes,
    signal,
    ssd,
    unpool,
    yolo,
)
from dnn.layers.registry import OPERATORS, Kind, Operator, check_supported, host_operator, operator, operator_of
from dnn.layers.tensor import Tensor, TensorType, compute, constant, fold, total, wrap

__all__ = [
    "OPERATORS",
    "Kind",
    "Operator",
    "Tensor",
    "TensorType",
    "check_supported",
    "compute",
    "constant",
    "fold",
    "host_operator",
    "operator",
    "operator_of",
    "total",
    "wrap",
]
