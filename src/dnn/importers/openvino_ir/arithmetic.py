"""OpenVINO's elementwise operators, reductions, normalisations and matrix products."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dnn.errors import expect
from dnn.importers.openvino_ir.document import element_type
from dnn.importers.openvino_ir.rules import define, listed, rule
from dnn.importers.tensorflow import arithmetic as shared
from dnn.importers.tensorflow.arithmetic import binary, reduce_over, rounding, unary
from dnn.importers.translation import Emitter, TensorRef
from dnn.importers.translation.emitter import FLOAT, INTEGER

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Mish Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
_RENAMED = {
    "HSwish": "HardSwish",
    "IsNaN": "IsNaN",
    "LogicalNot": "Not",
    "Negative": "Neg",
    "ReLU": "Relu",
    "Relu": "Relu",
    "SoftPlus": "Softplus",
    "SoftSign": "Softsign",
}
_BINARY = {
    **{op: op for op in ("Add", "Equal", "Less", "Greater")},
    "Subtract": "Sub",
    "Multiply": "Mul",
    "Power": "Pow",
    "Maximum": "Max",
    "Minimum": "Min",
    "LessEqual": "LessOrEqual",
    "GreaterEqual": "GreaterOrEqual",
    "LogicalAnd": "And",
    "LogicalOr": "Or",
    "LogicalXor": "Xor",
}


def _number(value: TensorRef, what: str) -> float:
    return float(value.constant(what).item())


define(**{op: unary(op) for op in _SAME_NAME.split()}, **{theirs: unary(ours) for theirs, ours in _RENAMED.items()})
define(**{theirs: binary(ours) for theirs, ours in _BINARY.items()})
define(
    Identity=lambda e, x: x,
    Floor=rounding("Floor"),
    Ceiling=rounding("Ceil"),
    ConvertLike=lambda e, x, like: e.converted(x, like.dtype),
    Elu=lambda e, x, *, alpha: e.node("Elu", x, alpha=float(alpha)),
    Selu=lambda e, x, alpha, gamma: e.node("Selu", x, alpha=_number(alpha, "alpha"), gamma=_number(gamma, "lambda")),
    HSigmoid=unary("HardSigmoid", alpha=1 / 6, beta=0.5),
    HardSigmoid=lambda e, x, a, b: e.node("HardSigmoid", x, alpha=_number(a, "alpha"), beta=_number(b, "beta")),
    NotEqual=shared.not_equal,
    SquaredDifference=shared.squared_difference,
    Select=shared.where,
    LogSoftmax=lambda e, x, *, axis=1: e.node("LogSoftmax", x, axis=axis),
    Einsum=shared.einsum,
)


@rule("Divide")
def divide(e: Emitter, a: TensorRef, b: TensorRef, *, m_pythondiv: bool = True) -> TensorRef:
    return shared.floor_divide(e, a, b) if m_pythondiv and a.dtype != FLOAT else binary("Div")(e, a, b)


@rule("FloorMod")
def floor_modulo(e: Emitter, a: TensorRef, b: TensorRef) -> TensorRef:
    """On floats OpenVINO's remainders follow from the rounded quotient, so 1 mod 0.1 is 0 and not nearly 0.1."""
    if a.dtype != FLOAT:
        return binary("Mod")(e, a, b)
    return e.elementwise("Sub", a, e.elementwise("Mul", shared.floor_divide(e, a, b), b))


@rule("Mod")
def modulo(e: Emitter, a: TensorRef, b: TensorRef) -> TensorRef:
    if a.dtype != FLOAT:
        return binary("Mod", fmod=1)(e, a, b)
    return e.elementwise("Mul", e.node("Sign", a), floor_modulo(e, e.node("Abs", a), e.node("Abs", b)))


@rule("Convert")
def convert(e: Emitter, x: TensorRef, *, destination_type: str) -> TensorRef:
    """OpenVINO computes a network of narrower floats in float32 too, and then does not round at a Convert."""
    dtype = element_type(destination_type)
    return e.cast(x, dtype) if dtype.kind == "f" else e.converted(x, dtype)


@rule("Clamp")
def clamp(e: Emitter, x: TensorRef, *, min: float, max: float) -> TensorRef:
    if x.dtype == FLOAT:
        return shared.clip(min, max)(e, x)
    least, most = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    low, high = (sorted([least, limit, most])[1] for limit in (min, max))
    return shared.clip(math.ceil(low), math.floor(high))(e, x)


@rule("Round")
def round_(e: Emitter, x: TensorRef, *, mode: str = "half_to_even") -> TensorRef:
    expect(mode in ("half_to_even", "half_away_from_zero"), f"the mode {mode} is not supported")
    if mode == "half_to_even" or x.dtype != FLOAT:
        return rounding("Round")(e, x)
    return e.node("Mul", e.node("Sign", x), e.node("Floor", e.elementwise("Add", e.node("Abs", x), 0.5)))


@rule("Swish")
def swish(e: Emitter, x: TensorRef, beta: TensorRef | None = None) -> TensorRef:
    return e.node("Mul", x, e.node("Sigmoid", e.elementwise("Mul", x, beta) if beta else x))


@rule("Gelu")
def gelu(e: Emitter, x: TensorRef, *, approximation_mode: str = "erf") -> TensorRef:
    return e.node("Gelu", x, approximate={"erf": "none", "tanh": "tanh"}[approximation_mode])


@rule("PReLU", "PRelu")
def prelu(e: Emitter, x: TensorRef, slope: TensorRef, *, channels: int) -> TensorRef:
    """A vector of slopes lies along the channels if its length allows, and otherwise broadcasts as usual.

    Where the number of channels is dynamic, the vector is taken to fit it.
    """
    if slope.rank == 1 and (slope.length == channels or channels < 0):
        slope = e.reshape(slope, [-1] + [1] * (x.known_rank() - 2))
    return binary("PRelu")(e, x, slope)


def _grid_of_bytes(ends: list[TensorRef], levels: int, rank: int | None) -> tuple[float, np.uint8] | None:
    """The scale and the zero point, if the ends are the same going in and out, and zero is one of the levels."""
    arrays = [end.array for end in ends if end.array is not None and end.array.size == 1]
    if levels not in (255, 256) or len(arrays) < 4 or any(array.ndim > (rank or 0) for array in arrays):
        return None
    low, high, *outer = (float(array.item()) for array in arrays)
    if [low, high] != outer or not (low <= 0 <= high and 0 < high - low < 1e30):
        return None
    step = (high - low) / (levels - 1)
    return (step, np.uint8(round(-low / step))) if abs(low / step - round(low / step)) < 1e-3 else None


@rule("FakeQuantize")
def fake_quantize(
    e: Emitter, x: TensorRef, low: TensorRef, high: TensorRef, out_low: TensorRef, out_high: TensorRef, *, levels: int
) -> TensorRef:
    """Outside the range, which may be empty or reversed, the result is one end of the output's range."""
    if x.array is None and (grid := _grid_of_bytes([low, high, out_low, out_high], levels, x.rank)):
        return e.on_bytes(x if levels == 256 else e.elementwise("Min", x, high), *grid)
    fraction = e.elementwise("Div", e.elementwise("Sub", x, low), e.elementwise("Sub", high, low))
    level = e.node("Round", e.elementwise("Mul", fraction, levels - 1))
    step = e.elementwise("Div", e.elementwise("Sub", out_high, out_low), levels - 1)
    inside = e.elementwise("Add", e.elementwise("Mul", level, step), out_low)
    is_above = e.elementwise("Greater", x, e.elementwise("Max", low, high))
    is_below = e.elementwise("LessOrEqual", x, e.elementwise("Min", low, high))
    return e.elementwise("Where", is_below, out_low, e.elementwise("Where", is_above, out_high, inside))


def _reduction(op: str) -> Callable[..., TensorRef]:
    def apply(e: Emitter, x: TensorRef, axes: TensorRef, *, keep_dims: bool = False) -> TensorRef:
        if op in ("ReduceL1", "ReduceL2") and not axes.ints("the axes"):
            return e.node("Abs", x)  # The norm of each element on its own.
        return reduce_over(e, op, x, axes.ints("the axes"), keep_dims)

    return apply


define(**{f"Reduce{op}": _reduction(f"Reduce{op}") for op in ("Mean", "Sum", "Max", "Min", "Prod", "L1", "L2")})
define(ReduceLogicalOr=_reduction("ReduceMax"), ReduceLogicalAnd=_reduction("ReduceMin"))


@rule("CumSum")
def cumulative_sum(
    e: Emitter, x: TensorRef, axis: TensorRef | None = None, *, exclusive: bool = False, reverse: bool = False
) -> TensorRef:
    return shared.cumulative_sum(e, x, axis or TensorRef.of(0), exclusive=exclusive, reverse=reverse)


@rule("SoftMax", "Softmax")
def softmax(e: Emitter, x: TensorRef, *, axis: int = 1) -> TensorRef:
    return e.node("Softmax", x, axis=axis)


@rule("TopK")
def top_k(
    e: Emitter, x: TensorRef, k: TensorRef, *, axis: int, mode: str, sort: str, stable: bool = False
) -> list[TensorRef]:
    """Ours is always stable, and always sorts by value."""
    expect(sort in ("value", "none"), f"sort={sort} is not supported")
    values, indices = e.nodes("TopK", 2, x, e.reshape(k, [1]), axis=axis, largest={"min": 0, "max": 1}[mode])
    return [values, replace(indices, dtype=INTEGER)]


@rule("MatMul")
def matrix_product(
    e: Emitter, a: TensorRef, b: TensorRef, *, transpose_a: bool = False, transpose_b: bool = False
) -> TensorRef:
    if a.rank == b.rank == 2:
        return shared.matrix_product(e, a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return shared.batch_product(e, a, b, adj_x=transpose_a, adj_y=transpose_b)


@rule("BatchNormInference")
def batch_norm(
    e: Emitter,
    x: TensorRef,
    scale: TensorRef,
    shift: TensorRef,
    mean: TensorRef,
    variance: TensorRef,
    *,
    epsilon: float,
) -> TensorRef:
    return e.node("BatchNormalization", x, *map(e.blob, (scale, shift, mean, variance)), epsilon=float(epsilon))


@rule("MVN")
def mean_variance(
    e: Emitter,
    x: TensorRef,
    axes: TensorRef | None = None,
    *,
    eps: float,
    normalize_variance: bool,
    eps_mode: str = "inside_sqrt",
    across_channels: bool = False,
    reduction_axes: list[int] | int | None = None,
) -> TensorRef:
    """Before opset 6 the axes were attributes."""
    rank = x.known_rank()
    named = axes.ints("the axes") if axes else listed(reduction_axes or [*range(1 if across_channels else 2, rank)])
    over = sorted(x.axis(axis) for axis in named)
    inside = {"inside_sqrt": True, "outside_sqrt": False}[eps_mode]
    if normalize_variance and inside and over and over == list(range(over[0], rank)):
        return e.node("LayerNormalization", x, np.ones(1, FLOAT), axis=over[0], epsilon=float(eps))
    centred = e.node("Sub", x, reduce_over(e, "ReduceMean", x, over, keep=True))
    if not normalize_variance:
        return centred
    variance = reduce_over(e, "ReduceMean", e.node("Mul", centred, centred), over, keep=True)
    if inside:
        return e.node("Div", centred, e.node("Sqrt", e.elementwise("Add", variance, eps)))
    return e.node("Div", centred, e.elementwise("Add", e.node("Sqrt", variance), eps))


@rule("GroupNormalization")
def group_norm(
    e: Emitter, x: TensorRef, scale: TensorRef, bias: TensorRef, *, num_groups: int, epsilon: float
) -> TensorRef:
    return e.node("GroupNormalization", x, e.blob(scale), e.blob(bias), num_groups=num_groups, epsilon=float(epsilon))


@rule("NormalizeL2")
def normalize(e: Emitter, x: TensorRef, axes: TensorRef, *, eps: float, eps_mode: str) -> TensorRef:
    expect(axes.ints("the axes"), "an empty list of axes is not supported")
    squares = reduce_over(e, "ReduceSumSquare", x, axes.ints("the axes"), keep=True)
    return e.node("Div", x, e.node("Sqrt", e.elementwise({"add": "Add", "max": "Max"}[eps_mode], squares, eps)))


@rule("LRN")
def local_response(
    e: Emitter, x: TensorRef, axes: TensorRef, *, alpha: float, beta: float, bias: float, size: int
) -> TensorRef:
    expect(axes.ints("the axes") == [1], "only LRN across channels is supported")
    window = size - 1 + size % 2  # It is centred, so an even size loses a channel, though it still divides alpha.
    return e.node("LRN", x, alpha=alpha * window / size, beta=float(beta), bias=float(bias), size=window)
