"""The complementary error function. 1 - erf(x) has no correct digit left by x = 4, so it needs its own formula."""

import functools
import math

import numpy as np

import halidepy as hl
from dnn.layers.indexing import expect_floats
from dnn.layers.pointwise import elementwise, like
from dnn.layers.registry import Kind, operator
from dnn.layers.tensor import ExprLike, Tensor

_UNDERFLOW = 11
"""Past this, erfc is too small for float32."""


@functools.cache
def _coefficients() -> list[float]:
    """For x >= 0, erfc(x) exp(x²) is nearly a polynomial in t = 2 / (2 + x). This is the fit, highest power first."""
    x = np.linspace(0, _UNDERFLOW, 500)
    scaled = np.array([math.erfc(each) * math.exp(each * each) for each in x])
    return list(np.polyfit(2 / (2 + x), scaled, 10, w=1 / scaled))


@operator("Erfc", Kind.ELEMENTWISE)
def erfc(x: Tensor) -> Tensor:
    def formula(a: ExprLike) -> ExprLike:
        t = 2 / (2 + hl.abs(a))
        scaled = functools.reduce(lambda so_far, term: so_far * t + term, [like(c, a) for c in _coefficients()])
        tail = hl.abs(scaled) * hl.exp(-a * a)
        return hl.select(a < 0, 2 - tail, tail)

    expect_floats(x)
    return elementwise(formula, x, cost=25)
