"""Random tensors. Each element is a hash of its position and a key, so they can be computed in any order.

A Func gives the same result for the same inputs, so the key is the one thing that the host supplies, anew for each
forward. Host code never runs while tracing, which is why nothing that follows from a key is taken for a constant.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import halidepy as hl
from dnn.errors import expect
from dnn.graph import Array
from dnn.layers.indexing import converted, expect_floats, expect_rank, expect_scalar, flat_index, scalar
from dnn.layers.reductions import REDUCTIONS, position_of_best
from dnn.layers.registry import host_operator, operator
from dnn.layers.tensor import ExprLike, Index, Tensor, cast, compute, literal

DType = np.dtype[Any] | None


@host_operator("RandomKey", shapes=lambda **_: Tensor([1], np.uint64))
def random_key(*, stream: np.random.Generator | None = None) -> Array:
    """Without a seed there is no stream to keep, so copies of a Net do not repeat each other's numbers."""
    return np.asarray((stream or np.random.default_rng()).bit_generator.random_raw(1))


def _fraction(key: Tensor, index: Index, shape: Sequence[int], dtype: np.dtype[Any]) -> ExprLike:
    """Uniform between 0 and 1, and never either. The hash is SplitMix64's."""
    bits = scalar(key) + cast(np.uint64, flat_index(index, shape)) * hl.u64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> shift)) * hl.u64(factor)
    kept = np.finfo(dtype).nmant
    whole = cast(np.int32 if kept < 31 else np.int64, (bits ^ (bits >> 31)) >> (64 - kept))
    return (cast(np.promote_types(dtype, np.float32), whole) + 0.5) * 2.0**-kept


def _uniform(key: Tensor, shape: Sequence[int], dtype: np.dtype[Any], *, low: float = 0.0, high: float = 1.0) -> Tensor:
    return compute(shape, dtype, lambda i: low + _fraction(key, i, shape, dtype) * (high - low), "uniform", cost=12)


def _normal(
    key: Tensor, shape: Sequence[int], dtype: np.dtype[Any], *, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    working = np.promote_types(dtype, np.float32)

    def element(i: Index) -> ExprLike:
        """By Box and Muller's method, from a random distance and a random direction in the plane."""
        far, turn = (_fraction(key, (which, *i), (2, *shape), working) for which in range(2))
        return mean + scale * hl.sqrt(-2 * hl.log(far)) * hl.cos(turn * literal(2 * math.pi, working))

    return compute(shape, dtype, element, "normal", cost=60)


def _register(name: str, draw: Callable[..., Tensor]) -> None:
    @operator(name)
    def shaped(key: Tensor, *, shape: Sequence[int], dtype: DType = None, **parameters: float) -> Tensor:
        dtype = np.dtype(dtype or np.float32)
        expect(dtype.kind == "f", f"{name} draws floats, not {dtype}")
        return draw(key, shape, dtype, **parameters)

    @operator(f"{name}Like")
    def like(key: Tensor, x: Tensor, *, dtype: DType = None, **parameters: float) -> Tensor:
        return shaped(key, shape=x.shape, dtype=dtype or x.dtype, **parameters)


_register("RandomUniform", _uniform)
_register("RandomNormal", _normal)


@operator("Bernoulli")
def bernoulli(key: Tensor, x: Tensor, *, dtype: DType = None) -> Tensor:
    expect_floats(x)
    return compute(x.shape, dtype or x.dtype, lambda i: _fraction(key, i, x.shape, x.working) < x[i], "drawn", cost=12)


@operator("Multinomial")
def multinomial(key: Tensor, x: Tensor, *, dtype: DType = None, sample_size: int = 1) -> Tensor:
    """`x` has logarithms of weights. With Gumbel noise added, each is the largest in proportion to its weight."""
    expect_floats(x)
    expect_rank(x, 2)
    shape = x.shape[0], sample_size, x.shape[1]

    def element(i: Index) -> ExprLike:
        return x[i[0], i[2]] - hl.log(-hl.log(_fraction(key, i, shape, x.working)))

    best = position_of_best(compute(shape, x.working, element, "noisy", stored=True, cost=50), 2, REDUCTIONS["Max"])
    return compute(shape[:2], dtype or np.int32, lambda i: best[(*i, 0)], "classes")


@operator("DropoutTraining")
def dropout(key: Tensor, x: Tensor, ratio: Tensor | None, training_mode: Tensor) -> list[Tensor]:
    """ONNX's Dropout, where it may be in training mode."""
    expect_floats(x)
    expect_scalar(ratio, training_mode)

    def share() -> ExprLike:
        return cast(x.working, scalar(converted(training_mode, x.working)) * (0.5 if ratio is None else scalar(ratio)))

    kept = compute(x.shape, bool, lambda i: _fraction(key, i, x.shape, x.working) > share(), "mask", cost=12)
    return [compute(x.shape, x.dtype, lambda i: hl.select(kept[i], x[i] / (1 - share()), 0), "kept", cost=2), kept]
