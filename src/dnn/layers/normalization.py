"""Softmax, and the layers that normalise by a mean, a variance or a norm."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import halidepy as hl
from dnn.errors import expect
from dnn.layers.indexing import (
    axes_of,
    axis_of,
    converted,
    expect_broadcast,
    expect_floats,
    expect_image,
    expect_shape,
    one_of,
    replaced,
    reshaped,
)
from dnn.layers.movement import padded
from dnn.layers.pointwise import elementwise, like
from dnn.layers.reductions import REDUCTIONS, Reduction, mapped, position_of_best, reduce_axes
from dnn.layers.registry import Kind, operator
from dnn.layers.tensor import ExprLike, Index, Tensor, cast, compute, literal, lowest, total

DType = np.dtype[Any] | None


def _shifted(x: Tensor, axis: int) -> Tensor:
    """`x` less its maximum along the axis, so that exp cannot overflow."""
    expect_floats(x)
    largest = reduce_axes(x, [axis], Reduction(hl.max, lowest))  # A NaN still reaches the result, through the sum.
    return compute(x.shape, x.working, lambda i: x[i] - largest.broadcast(i), "shifted")


@operator("Softmax")
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = axis_of(axis, x.rank)
    shifted = _shifted(x, axis)
    powers = compute(x.shape, x.working, lambda i: hl.exp(shifted[i]), "powers", stored=True, cost=1)
    sums = reduce_axes(powers, [axis], REDUCTIONS["Sum"])
    return compute(x.shape, x.dtype, lambda i: powers[i] / sums.broadcast(i), "softmax", cost=1)


@operator("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = axis_of(axis, x.rank)
    shifted = _shifted(x, axis)
    logarithm = reduce_axes(mapped(shifted, hl.exp), [axis], REDUCTIONS["LogSum"])
    logarithm.stored = True
    return compute(x.shape, x.dtype, lambda i: shifted[i] - logarithm.broadcast(i), "log_softmax", cost=1)


@operator("Hardmax")
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = axis_of(axis, x.rank)
    best = position_of_best(x, axis, REDUCTIONS["Max"])
    return compute(x.shape, x.dtype, lambda i: best.broadcast(i) == i[axis], "hardmax")


def _widened(x: Tensor, stash_type: DType = None) -> Tensor:
    """`x` in the type of its statistics: at least `stash_type`."""
    expect_floats(x)
    return converted(x, np.promote_types(x.working, stash_type or x.working))


def _mean_square(x: Tensor, axes: Sequence[int]) -> Tensor:
    return reduce_axes(mapped(x, lambda value: value * value), axes, REDUCTIONS["Mean"])


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, `x` less the mean, and the variance."""
    mean = reduce_axes(x, axes, REDUCTIONS["Mean"])
    mean.stored = True
    centred = compute(x.shape, x.dtype, lambda i: x[i] - mean.broadcast(i), "centred", cost=1)
    return mean, centred, _mean_square(centred, axes)


def _inverse_root(variance: Tensor, epsilon: float) -> Tensor:
    inverse = mapped(variance, lambda value: 1 / hl.sqrt(value + like(epsilon, value)))
    inverse.stored = True
    return inverse


def _scaled(x: Tensor, factor: Tensor, scale: Tensor | None, bias: Tensor | None, dtype: np.dtype[Any]) -> Tensor:
    """x * factor * scale + bias, broadcast."""
    expect_broadcast(scale, x.shape)
    expect_broadcast(bias, x.shape)

    def element(i: Index) -> ExprLike:
        value = x[i] * factor.broadcast(i)
        value = value if scale is None else value * scale.broadcast(i)
        return value if bias is None else value + bias.broadcast(i)

    return compute(x.shape, dtype, element, "normalized", cost=3)


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    expect_shape(values, x.shape[1])
    return reshaped(values, (x.shape[1], *[1] * (x.rank - 2)))


@operator("BatchNormalization", Kind.ELEMENTWISE)
def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    expect_image(x, 2)
    expect_floats(x)

    def formula(*operands: ExprLike) -> ExprLike:
        value, gain, offset, centre, spread = (cast(x.working, operand) for operand in operands)
        return (value - centre) * (gain / hl.sqrt(spread + like(epsilon, value))) + offset

    shapes = [x.shape, *(_per_channel(values, x).shape for values in (scale, bias, mean, variance))]
    return elementwise(formula, x, scale, bias, mean, variance, dtype=x.dtype, shapes=shapes, cost=3)


@operator("BatchNormalizationTraining")
def batch_norm_training(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
) -> list[Tensor]:
    """ONNX's BatchNormalization with training_mode set: it uses the batch's own statistics, and blends them in."""
    expect_image(x, 2)
    mean, centred, variance = _moments(_widened(x), replaced(range(x.rank), 1))
    y = _scaled(centred, _inverse_root(variance, epsilon), _per_channel(scale, x), _per_channel(bias, x), x.dtype)

    def blended(old: Tensor, new: Tensor) -> Tensor:
        new = reshaped(new, old.shape)
        return compute(old.shape, old.dtype, lambda i: old[i] * momentum + new[i] * (1 - momentum), cost=3)

    return [y, blended(running_mean, mean), blended(running_variance, variance)]


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    expect_image(x)
    _, centred, variance = _moments(_widened(x), range(2, x.rank))
    return _scaled(centred, _inverse_root(variance, epsilon), _per_channel(scale, x), _per_channel(bias, x), x.dtype)


@operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: DType = None
) -> Tensor:
    """The scale and the bias have a value for each channel or, as before opset 21, for each group."""
    expect_image(x, 2)
    channels = x.shape[1]
    expect(num_groups > 0 and channels % num_groups == 0, f"{channels} channels do not make {num_groups} groups")
    grouped = reshaped(_widened(x, stash_type), replaced(x.shape, 1, num_groups, channels // num_groups))
    _, centred, variance = _moments(grouped, range(2, grouped.rank))
    expect(scale.size in (num_groups, channels), f"{scale.size} scales do not suit {channels} channels")
    shape = (num_groups, 1 if scale.size == num_groups else channels // num_groups, *[1] * (x.rank - 2))
    y = _scaled(centred, _inverse_root(variance, epsilon), reshaped(scale, shape), reshaped(bias, shape), x.dtype)
    return reshaped(y, x.shape)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = None,
) -> list[Tensor]:
    mean, centred, variance = _moments(_widened(x, stash_type), range(axis_of(axis, x.rank), x.rank))
    inverse = _inverse_root(variance, epsilon)
    statistics = [converted(statistic, stash_type or np.float32) for statistic in (mean, inverse)]
    return [_scaled(centred, inverse, scale, bias, x.dtype), *statistics]


@operator("RMSNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DType = None) -> Tensor:
    wide = _widened(x, stash_type)
    mean_square = _mean_square(wide, range(axis_of(axis, x.rank), x.rank))
    return _scaled(wide, _inverse_root(mean_square, epsilon), scale, None, scale.dtype)


@operator("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    _, centred, variance = _moments(_widened(x), axes_of(axes, x.rank))
    factor = mapped(variance, lambda value: 1 / (hl.sqrt(value) + like(epsilon, value)))
    factor.stored = True
    return _scaled(centred, factor, None, None, x.dtype)


@operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    one_of((1, 2), "p", p)
    norm = reduce_axes(_widened(x), [axis_of(axis, x.rank)], REDUCTIONS[f"L{p}"])
    norm.stored = True

    def element(i: Index) -> ExprLike:
        return hl.select(norm.broadcast(i) == 0, literal(0, x.working), x[i] / norm.broadcast(i))

    return compute(x.shape, x.dtype, element, "normalized", cost=1)


@operator("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    expect_image(x, 2)
    expect_floats(x)
    expect(size > 0, f"the size must be positive, not {size}")
    before = replaced([0] * x.rank, 1, (size - 1) // 2)
    squares = padded(mapped(x, lambda value: value * value), before, replaced(x.shape, 1, x.shape[1] + size - 1))
    squares.name = "padded_sq"
    sums = total(x.shape, x.working, [size], lambda i, r: squares[replaced(i, 1, i[1] + r[0])], "window_sum")

    def element(i: Index) -> ExprLike:
        return x[i] * hl.pow(sums[i] * literal(alpha / size, x.working) + bias, literal(-beta, x.working))

    return compute(x.shape, x.dtype, element, "lrn", cost=4)
