"""TensorFlow's elementwise operators, reductions, normalisations and matrix products."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from dnn.errors import expect
from dnn.importers.tensorflow.rules import RULES, rule
from dnn.importers.tensorflow.windows import image, swap_pairs
from dnn.importers.translation import Emitter, TensorRef
from dnn.importers.translation.emitter import FLOAT, INTEGER


def unary(op: str, **attributes: Any) -> Callable[[Emitter, TensorRef], TensorRef]:
    return lambda e, x: e.node(op, x, **attributes)


def binary(op: str, **attributes: Any) -> Callable[[Emitter, TensorRef, TensorRef], TensorRef]:
    def apply(e: Emitter, a: TensorRef, b: TensorRef) -> TensorRef:
        if (a.array is None) != (b.array is None):
            a, b = (e.blob(value) if value.dtype == FLOAT else value for value in e.aligned(a, b))
        return e.elementwise(op, a, b, **attributes)

    return apply


def clip(low: float, high: float) -> Callable[[Emitter, TensorRef], TensorRef]:
    return lambda e, x: e.node("Clip", x, np.array(low, x.dtype), np.array(high, x.dtype))


def rounding(op: str) -> Callable[[Emitter, TensorRef], TensorRef]:
    return lambda e, x: e.node(op, x) if x.dtype == FLOAT else x


_SAME_NAME = "Exp Expm1 Log Sqrt Sigmoid Softplus Softsign Erf Sign Reciprocal"
_SAME_NAME += " Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh"
RULES.update({op: (op, unary(op)) for op in _SAME_NAME.split()})
RULES.update({op: (op, rounding(op)) for op in ("Floor", "Ceil", "Round")})
RULES.update(
    Abs=("AbsVal", unary("Abs")),
    Elu=("ELU", unary("Elu")),
    Erfc=("Erf", unary("Erfc")),
    Identity=("Identity", lambda e, x: x),
    IdentityN=("Identity", lambda e, *values: values),
    Inv=("Reciprocal", unary("Reciprocal")),
    Log1p=("Log", unary("Log1p")),
    LogicalNot=("Not", unary("Not")),
    Neg=("Power", unary("Neg")),
    Relu=("ReLU", unary("Relu")),
    Relu6=("ReLU6", clip(0, 6)),
    Rsqrt=("Power", lambda e, x: e.node("Reciprocal", e.node("Sqrt", x))),
    Selu=("Selu", unary("Selu")),
    Square=("Power", lambda e, x: e.node("Mul", x, x)),
    Tanh=("TanH", unary("Tanh")),
)
_BINARY = {
    **{op: op for op in ("Add", "Sub", "Div", "Pow", "Less", "Greater")},
    "AddV2": "Add",
    "RealDiv": "Div",
    "Maximum": "Max",
    "Minimum": "Min",
    "LessEqual": "LessOrEqual",
    "GreaterEqual": "GreaterOrEqual",
    "LogicalAnd": "And",
    "LogicalOr": "Or",
}
RULES.update({theirs: ("NaryEltwise", binary(ours)) for theirs, ours in _BINARY.items()})


@rule("NaryEltwise", "Equal")
def equal(e: Emitter, a: TensorRef, b: TensorRef, *, incompatible_shape_error: bool = True) -> TensorRef:
    expect(incompatible_shape_error, "incompatible_shape_error=false is not supported")
    return e.elementwise("Equal", a, b)


@rule("NaryEltwise", "NotEqual")
def not_equal(e: Emitter, a: TensorRef, b: TensorRef, *, incompatible_shape_error: bool = True) -> TensorRef:
    return e.node("Not", equal(e, a, b, incompatible_shape_error=incompatible_shape_error))


@rule("NaryEltwise", "AddN")
def add_all(e: Emitter, first: TensorRef, *others: TensorRef) -> TensorRef:
    return reduce(partial(e.elementwise, "Add"), others, first)


@rule("NaryEltwise", "SquaredDifference")
def squared_difference(e: Emitter, a: TensorRef, b: TensorRef) -> TensorRef:
    difference = e.elementwise("Sub", a, b)
    return e.node("Mul", difference, difference)


@rule("NaryEltwise", "FloorDiv")
def floor_divide(e: Emitter, a: TensorRef, b: TensorRef) -> TensorRef:
    if a.dtype == FLOAT:
        return e.node("Floor", e.elementwise("Div", a, b))
    # Div rounds towards zero. That is down exactly when the two kinds of remainder agree.
    quotient = e.elementwise("Div", a, b)
    is_floor = e.elementwise("Equal", e.elementwise("Mod", a, b), e.elementwise("Mod", a, b, fmod=1))
    return e.elementwise("Where", is_floor, quotient, e.elementwise("Sub", quotient, 1))


@rule("NaryEltwise", "FloorMod")
def floor_modulo(e: Emitter, a: TensorRef, b: TensorRef) -> TensorRef:
    return e.elementwise("Mod", a, b)


@rule("NaryEltwise", "SelectV2")
def where(e: Emitter, condition: TensorRef, a: TensorRef, b: TensorRef) -> TensorRef:
    return e.elementwise("Where", condition, a, b)


@rule("NaryEltwise", "Select")
def select(e: Emitter, condition: TensorRef, a: TensorRef, b: TensorRef) -> TensorRef:
    """The older form, in which a vector of conditions chooses along the first axis."""
    if condition.rank == 1 and a.known_rank() > 1:
        condition = e.reshape(condition, [-1] + [1] * (a.known_rank() - 1))
    return where(e, condition, a, b)


@rule("Shift", "BiasAdd", "BiasAddV1")
def bias_add(e: Emitter, x: TensorRef, bias: TensorRef, *, data_format: str = "NHWC") -> TensorRef:
    if data_format == "NCHW":
        x, bias = e.plain(x), e.reshape(bias, [-1] + [1] * ((x.rank or 4) - 2))
    return binary("Add")(e, x, bias)


@rule("ReLU", "LeakyRelu")
def leaky_relu(e: Emitter, x: TensorRef, *, alpha: float = 0.2) -> TensorRef:
    return e.node("LeakyRelu", x, alpha=alpha)


@rule("ReLU6", "ClipByValue")
def clip_by_value(e: Emitter, x: TensorRef, low: TensorRef, high: TensorRef) -> TensorRef:
    if low.rank == high.rank == 0:
        return e.node("Clip", x, low, e.node("Max", high, low))  # Where the limits cross, TensorFlow gives the low one.
    return e.elementwise("Max", e.elementwise("Min", x, high), low)


@rule("Identity", "Cast")
def cast(e: Emitter, x: TensorRef, *, DstT: np.dtype[Any], Truncate: bool = False) -> TensorRef:
    expect(not Truncate or DstT != np.float16, "a truncating cast to float16 is not supported")
    return e.converted(x, DstT)


def reduce_over(e: Emitter, op: str, x: TensorRef, axes: Sequence[int], keep: bool) -> TensorRef:
    if not axes:
        return x
    if op in ("ReduceMean", "ReduceL2") and x.dtype not in (FLOAT, INTEGER):  # The sum outgrows the result's type.
        return e.cast(reduce_over(e, op, e.cast(x, INTEGER), axes, keep), x.dtype)
    stored = sorted({x.axis(axis) for axis in axes})
    spatial = list(range(2, x.rank or 0))
    # Dropping axes of a moved value leaves the rest in the file's order only if no channels or no pixels remain.
    if x.moved and not keep and 1 not in stored and not set(spatial) <= set(stored):
        return reduce_over(e, op, e.plain(x), axes, keep)
    if op == "ReduceMean" and stored == spatial and x.rank == 4 and x.dtype == FLOAT:
        result = e.node("GlobalAveragePool", x)
        result = result if keep else e.node("Flatten", result)
    elif op in ("ArgMax", "ArgMin"):
        result = e.node(op, x, axis=stored[0], keepdims=int(keep))
    else:
        result = e.node(op, x, stored, keepdims=int(keep))
    return result.shaped(x.rank, 1) if keep else replace(result, moved=False).shaped(x.rank_plus(-len(stored)))


def reduction(op: str) -> Callable[..., TensorRef]:
    def apply(
        e: Emitter, x: TensorRef, axes: TensorRef, *, keep_dims: bool = False, keepdims: bool = False
    ) -> TensorRef:
        return reduce_over(e, op, x, axes.ints("the axes"), keep_dims or keepdims)

    return apply


RULES.update({op: ("Pooling", reduction(f"Reduce{op}")) for op in ("Mean", "Sum", "Max", "Min", "Prod")})
RULES.update(Any=("Pooling", reduction("ReduceMax")), All=("Pooling", reduction("ReduceMin")))
RULES.update(ArgMax=("Arg", reduction("ArgMax")), ArgMin=("Arg", reduction("ArgMin")))


@rule("CumSum", "Cumsum")
def cumulative_sum(
    e: Emitter, x: TensorRef, axis: TensorRef, *, exclusive: bool = False, reverse: bool = False
) -> TensorRef:
    return e.node("CumSum", x, x.axis(*axis.ints("the axis")), exclusive=int(exclusive), reverse=int(reverse))


@rule("Softmax", "Softmax")
def softmax(e: Emitter, x: TensorRef, *, axis: int | None = None) -> TensorRef:
    """Only OpenCV's text graphs have `axis`, and it counts the axes as they are stored."""
    return e.node("Softmax", x, axis=x.axis(-1) if axis is None else axis)


@rule("Softmax", "LogSoftmax")
def log_softmax(e: Emitter, x: TensorRef) -> TensorRef:
    return e.node("LogSoftmax", x, axis=x.axis(-1))


@rule("Normalize", "L2Normalize")
def l2_normalize(e: Emitter, x: TensorRef, axes: TensorRef, epsilon: float = 1e-10) -> TensorRef:
    squares = reduce_over(e, "ReduceSumSquare", x, axes.ints("the axes"), keep=True)
    return e.elementwise("Div", x, e.node("Sqrt", e.elementwise("Add", squares, epsilon)))


@rule("LRN", "LRN")
def local_response(
    e: Emitter, x: TensorRef, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> TensorRef:
    size = 2 * depth_radius + 1
    return e.node("LRN", e.moved(x), size=size, bias=bias, alpha=alpha * size, beta=beta)


@rule("BatchNorm", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(
    e: Emitter,
    x: TensorRef,
    scale: TensorRef,
    offset: TensorRef,
    mean: TensorRef,
    variance: TensorRef,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = False,
) -> TensorRef:
    """In training mode each picture is normalised by its own statistics, as in OpenCV. Style transfer uses that."""
    x = image(e, x, data_format)

    def given(value: TensorRef) -> bool:
        return value.array is None or value.array.size > 0

    channels = next((value.length for value in (scale, offset, mean) if value.length), 0)
    scale = scale if given(scale) else e.node("Expand", 1.0, [channels])
    offset = offset if given(offset) else e.node("Expand", 0.0, [channels])
    if is_training or not given(mean):
        return e.node("InstanceNormalization", x, e.blob(scale), e.blob(offset), epsilon=epsilon)
    mean, variance, scale, offset = (e.blob(e.reshape(value, [-1])) for value in (mean, variance, scale, offset))
    return e.node("BatchNormalization", x, scale, offset, mean, variance, epsilon=epsilon)


@rule("InnerProduct", "MatMul")
def matrix_product(
    e: Emitter,
    a: TensorRef,
    b: TensorRef,
    bias: TensorRef | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    loc_pred_transposed: bool = False,
) -> TensorRef:
    """The weights are stored a row for each output, as OpenCV's InnerProduct has them."""
    a, b = e.plain(a), e.plain(b)
    if a.rank not in (2, None):  # Text graphs leave out the Reshape before a classifier.
        a = e.node("Flatten", a)
    if b.array is not None and not transpose_b:
        b, transpose_b = TensorRef.of(b.array.T), True
    if loc_pred_transposed:
        b, bias = swap_pairs(b), bias and swap_pairs(bias)
    operands = [a, e.blob(b), bias and e.blob(bias)]
    return e.node("Gemm", *operands, transA=int(transpose_a), transB=int(transpose_b)).shaped(2)


@rule("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_product(e: Emitter, a: TensorRef, b: TensorRef, *, adj_x: bool = False, adj_y: bool = False) -> TensorRef:
    def oriented(x: TensorRef, transposed: bool) -> TensorRef:
        if not transposed or x.rank == 1:
            return e.plain(x)
        *batch, rows, columns = range(x.known_rank())
        return e.node("Transpose", e.plain(x), perm=[*batch, columns, rows])

    product = e.node("MatMul", oriented(a, adj_x), e.blob(oriented(b, adj_y)))
    return e.presented(product.shaped(a.rank and b.rank and max(a.rank, b.rank)))


@rule("Einsum", "Einsum")
def einsum(e: Emitter, first: TensorRef, *others: TensorRef, equation: str) -> TensorRef:
    _, arrow, letters = equation.replace(" ", "").partition("->")
    result = e.node("Einsum", *map(e.plain, (first, *others)), equation=equation)
    return e.presented(result.shaped(len(letters) if arrow and "." not in letters else None))
