"""Dynamic quantisation: a product whose weights are bytes, and whose input is made bytes each time by its own range."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from dnn.graph import GraphBuilder


def integer_product(b: GraphBuilder, left: Sequence[str], right: Sequence[str]) -> str:
    """In floats. Each operand is its codes, its scale and its zero point."""
    sums = b.node("MatMulInteger", left[0], right[0], left[2], right[2])
    return b.node("Mul", b.node("Cast", sums, to=np.dtype(np.float32)), b.node("Mul", left[1], right[1]))


def dynamic_product(b: GraphBuilder, x: str, weights: Sequence[str]) -> str:
    """The range is widened to hold zero. A tensor of nothing but zeros may have any scale."""
    nothing = b.constant(0.0)
    low, high = (b.node(op, b.node(f"Reduce{op}", x, keepdims=0), nothing) for op in ("Min", "Max"))
    scale = b.node("Div", b.node("Sub", high, low), b.constant(255.0))
    scale = b.node("Max", scale, b.constant(np.finfo(np.float32).tiny))
    zero = b.node("QuantizeLinear", b.node("Neg", low), scale)
    return integer_product(b, (b.node("QuantizeLinear", x, scale, zero), scale, zero), weights)
