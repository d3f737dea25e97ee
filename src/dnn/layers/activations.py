"""Functions of one value: mathematics and activations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import halidepy as hl
from dnn.errors import expect
from dnn.layers.indexing import choose, expect_broadcast, expect_floats
from dnn.layers.pointwise import elementwise, like
from dnn.layers.registry import Kind, operator
from dnn.layers.tensor import ExprLike, Tensor


def sigmoid(x: ExprLike) -> ExprLike:
    return 1 / (1 + hl.exp(-x))


def log1p(x: ExprLike) -> ExprLike:
    """log(1 + x), scaled to undo the rounding of the sum."""
    rounded = hl.strict_float(1 + x)
    return hl.select((rounded == 1) | (x == math.inf), x, hl.log(rounded) * (x / hl.strict_float(rounded - 1)))


def expm1(x: ExprLike) -> ExprLike:
    """exp(x) - 1. Near zero the subtraction would cancel, and tanh does not."""
    half = hl.tanh(x * 0.5)
    return hl.select(hl.abs(x) < 0.5, 2 * half / (1 - half), hl.exp(x) - 1)


def clipped(x: ExprLike, low: ExprLike = None, high: ExprLike = None) -> ExprLike:
    """`x` within whichever limits are given. NaN stays NaN, since `max` and `min` then give their second operand."""
    x = x if low is None else hl.max(low, x)
    return x if high is None else hl.min(high, x)


def softplus(x: ExprLike) -> ExprLike:
    return hl.max(x, 0) + log1p(hl.exp(-hl.abs(x)))


def mish(x: ExprLike) -> ExprLike:
    """x tanh(softplus(x)), which is a ratio of polynomials in exp(x). Past 20 the ratio is 1."""
    grown = hl.exp(hl.min(x, 20))
    numerator = grown * (grown + 2)
    return x * (numerator / (numerator + 2))


def hard_sigmoid(x: ExprLike, *, alpha: float = 0.2, beta: float = 0.5) -> ExprLike:
    return clipped(x * like(alpha, x) + like(beta, x), 0, 1)


def swish(x: ExprLike, *, alpha: float = 1.0) -> ExprLike:
    """x sigmoid(alpha x). As a gate it needs no relative accuracy near zero, and tanh takes half the time of exp."""
    half = x * like(0.5, x)
    return half + half * hl.tanh(half * like(alpha, x))


def leaky_relu(x: ExprLike, *, alpha: float = 0.01) -> ExprLike:
    return hl.select(x < 0, x * like(alpha, x), x)


def thresholded_relu(x: ExprLike, *, alpha: float = 1.0) -> ExprLike:
    return hl.select(x > like(alpha, x), x, like(0, x))


def elu(x: ExprLike, *, alpha: float = 1.0) -> ExprLike:
    return hl.select(x < 0, like(alpha, x) * (hl.exp(x) - 1), x)


def celu(x: ExprLike, *, alpha: float = 1.0) -> ExprLike:
    return like(alpha, x) * elu(x / like(alpha, x))


def selu(x: ExprLike, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> ExprLike:
    return like(gamma, x) * elu(x, alpha=alpha)


def shrink(x: ExprLike, *, bias: float = 0.0, lambd: float = 0.5) -> ExprLike:
    return hl.select(x < -lambd, x + bias, x > lambd, x - bias, like(0, x + bias))


def _halide_function(name: str) -> Callable[[ExprLike], ExprLike]:
    return lambda x: getattr(hl, name.lower())(x)


_HALIDE_FUNCTIONS = (
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Exp", "Log", "Sqrt", "Erf", "Floor", "Ceil", "Round"),
)

# A formula's keyword parameters are the operator's attributes.
ON_FLOATS: dict[str, Callable[..., ExprLike]] = {
    **{name: _halide_function(name) for name in _HALIDE_FUNCTIONS},
    "Reciprocal": lambda x: 1 / x,
    "Log1p": log1p,
    "Expm1": expm1,
    "Sigmoid": sigmoid,
    "Softplus": softplus,
    "Softsign": lambda x: x / (1 + hl.abs(x)),
    "Mish": mish,
    "Swish": swish,
    "HardSigmoid": hard_sigmoid,
    "HardSwish": lambda x: x * hard_sigmoid(x, alpha=1 / 6),
    "LeakyRelu": leaky_relu,
    "ThresholdedRelu": thresholded_relu,
    "Elu": elu,
    "Selu": selu,
    "Celu": celu,
}
ON_NUMBERS: dict[str, Callable[..., ExprLike]] = {
    "Abs": lambda x: hl.abs(x),
    "Neg": lambda x: -x,
    "Sign": lambda x: hl.select(x > 0, like(1, x), x < 0, -like(1, x), x),
    "Relu": lambda x: clipped(x, low=0),
    "Shrink": shrink,
}


def _register(name: str, formula: Callable[..., ExprLike], kinds: str) -> None:
    @operator(name, Kind.ELEMENTWISE, attributes_of=formula)
    def unary(x: Tensor, **attributes: Any) -> Tensor:
        expect(x.dtype.kind in kinds, f"{name} does not apply to {x.dtype}")
        return elementwise(lambda a: formula(a, **attributes), x)


for _name, _formula in ON_FLOATS.items():
    _register(_name, _formula, "f")
for _name, _formula in ON_NUMBERS.items():
    _register(_name, _formula, "iuf")


_GELU_GATES: dict[str, Callable[[ExprLike], ExprLike]] = {
    "none": lambda x: hl.erf(x * like(math.sqrt(0.5), x)),
    "tanh": lambda x: hl.tanh(like(math.sqrt(2 / math.pi), x) * (x + like(0.044715, x) * x * x * x)),
}


@operator("Gelu", Kind.ELEMENTWISE)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    expect_floats(x)
    gate = choose(_GELU_GATES, "approximate", approximate)
    return elementwise(lambda a: a * 0.5 * (1 + gate(a)), x)


@operator("PRelu", Kind.ELEMENTWISE)
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    expect_broadcast(slope, x.shape)
    return elementwise(lambda a, gain: hl.select(a < 0, a * gain, a), x, slope, cost=3)
