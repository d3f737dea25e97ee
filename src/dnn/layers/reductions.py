"""Reductions over axes, and running totals along one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import add, mul
from typing import Any

import numpy as np

import halidepy as hl
from dnn import sizes
from dnn.errors import expect
from dnn.layers.arithmetic import Binary, divide, maximum, minimum
from dnn.layers.indexing import (
    axes_of,
    axis_of,
    converted,
    expect_floats,
    expect_scalar,
    overwritten,
    replaced,
    reshaped,
)
from dnn.layers.movement import Range, padded, sliced
from dnn.layers.pointwise import like
from dnn.layers.registry import operator
from dnn.layers.tensor import (
    ExprLike,
    Index,
    Tensor,
    cast,
    compute,
    fold,
    highest,
    literal,
    lowest,
    reduction_domain,
    variables,
)


@dataclass(frozen=True)
class Reduction:
    """From `identity(dtype)`, `update` takes in each element. `finalize` is then given the result and their count."""

    update: Binary
    identity: Callable[[np.dtype[Any]], float] = lambda _: 0
    finalize: Callable[[ExprLike, ExprLike], ExprLike] | None = None


def _real(value: ExprLike) -> ExprLike:
    return value if value.type().is_float() else hl.f64(value)


def _add_square(so_far: ExprLike, value: ExprLike) -> ExprLike:
    return so_far + value * value


REDUCTIONS = {
    "Sum": Reduction(add),
    "Mean": Reduction(add, finalize=lambda result, count: divide(result, like(count, result))),
    "Prod": Reduction(mul, lambda _: 1),
    "Max": Reduction(maximum, lowest),
    "Min": Reduction(minimum, highest),
    "L1": Reduction(lambda so_far, value: so_far + hl.cast(so_far.type(), hl.abs(value))),
    "L2": Reduction(_add_square, finalize=lambda result, _: hl.sqrt(_real(result))),
    "SumSquare": Reduction(_add_square),
    "LogSum": Reduction(add, finalize=lambda result, _: hl.log(_real(result))),
}


def reduce_axes(x: Tensor, axes: Iterable[int], reduction: Reduction) -> Tensor:
    """Reduce the axes to size 1."""
    axes = sorted(axes)
    extents, finalize = [x.shape[axis] for axis in axes], reduction.finalize
    folded = fold(
        overwritten(x.shape, axes, [1] * len(axes)),
        x.working,
        extents,
        reduction.identity(x.working),
        lambda so_far, i, r: reduction.update(so_far, x[overwritten(i, axes, r)]),
        "reduction",
    )
    if finalize is None:
        return converted(folded, x.dtype)
    return compute(folded.shape, x.dtype, lambda i: finalize(folded[i], math.prod(extents)), "reduced", cost=1)


def mapped(x: Tensor, formula: Callable[[ExprLike], ExprLike]) -> Tensor:
    """The formula of each element, in the working type."""
    return compute(x.shape, x.working, lambda i: formula(x[i]), cost=1)


def lp_norm(x: Tensor, p: int, add_up: Callable[[Tensor], Tensor]) -> Tensor:
    """The p-th root of whatever sums `add_up` takes of |x| to the power p."""
    expect_floats(x)
    expect(p > 0, f"p must be positive, not {p}")
    sums = add_up(mapped(x, lambda value: hl.pow(hl.abs(value), p)))
    return converted(mapped(sums, hl.sqrt if p == 2 else lambda value: hl.pow(value, like(1 / p, value))), x.dtype)


def _log_sum_exp(x: Tensor, axes: Iterable[int]) -> Tensor:
    """Subtracts the maximum first, so that exp cannot overflow."""
    real = converted(x, x.working if x.dtype.kind == "f" else np.float64)
    largest = reduce_axes(real, axes, REDUCTIONS["Max"])
    shift = mapped(largest, lambda value: hl.select(hl.is_finite(value), value, like(0, value)))
    powers = compute(x.shape, real.dtype, lambda i: hl.exp(real[i] - shift.broadcast(i)), cost=2)
    logarithm = reduce_axes(powers, axes, REDUCTIONS["LogSum"])
    return compute(shift.shape, x.dtype, lambda i: logarithm[i] + shift[i], "log_sum_exp", cost=1)


def _without(x: Tensor, axes: list[int], keepdims: int) -> Tensor:
    return x if keepdims else reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def _register(name: str, reduction: Reduction | None) -> None:
    @operator(f"Reduce{name}")
    def reduce(x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        expect(x.dtype != bool or name in ("Max", "Min"), f"Reduce{name} does not apply to booleans")
        chosen = axes_of(axes.ints(), x.rank) if axes is not None and axes.size else []
        if not chosen and not noop_with_empty_axes:
            chosen = list(range(x.rank))
        return _without(reduce_axes(x, chosen, reduction) if reduction else _log_sum_exp(x, chosen), chosen, keepdims)


for _name, _reduction in {**REDUCTIONS, "LogSumExp": None}.items():
    _register(_name, _reduction)


def position_of_best(x: Tensor, axis: int, reduction: Reduction, last: bool = False) -> Tensor:
    """The first or last position along the axis that holds the reduction's result. NaN counts as the best."""
    size = x.shape[axis]
    expect(size, "an empty axis has no largest or smallest element")
    best = reduce_axes(x, [axis], reduction)

    def update(so_far: ExprLike, i: Index, r: Index) -> ExprLike:
        position = r[0] if last else size - 1 - r[0]
        value = x[replaced(i, axis, position)]
        found = (value == best[i]) | hl.is_nan(value) if x.dtype.kind == "f" else value == best[i]
        return hl.select(found, position, so_far)

    return fold(best.shape, np.int32, [size], 0, update, "position")


def _register_arg(name: str) -> None:
    @operator(f"Arg{name}")
    def arg(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = axis_of(axis, x.rank)
        positions = position_of_best(x, axis, REDUCTIONS[name], bool(select_last_index))
        return _without(converted(positions, np.int64), [axis], keepdims)


_register_arg("Max")
_register_arg("Min")


def running(x: Tensor, axis: int, update: Binary) -> Tensor:
    """Each element folded with all before it along the axis."""

    def define(tensor: Tensor) -> hl.Func:
        func, i = hl.Func(tensor.name), variables(x.rank)
        func[i[::-1]] = x[i]
        if not sizes.is_within(x.shape[axis], most=1):
            _, (r,) = reduction_domain([x.shape[axis] - 1])
            here, previous = replaced(i, axis, r + 1)[::-1], replaced(i, axis, r)[::-1]
            func[here] = cast(tensor.dtype, update(*(cast(tensor.dtype, func[at]) for at in (previous, here))))
        return func

    return Tensor(x.shape, x.working, define, name="running", stored=True, flops=x.size)


def _register_cumulative(name: str, update: Binary, identity: int) -> None:
    @operator(name)
    def cumulative(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        expect_scalar(axis)
        along = axis_of(axis.ints()[0], x.rank)
        order = {along: Range(x.shape[along] - 1, x.shape[along], -1) if reverse else Range(0, x.shape[along])}
        terms = padded(sliced(x, order), replaced([0] * x.rank, along, int(bool(exclusive))), x.shape, identity)
        return converted(sliced(running(terms, along, update), order), x.dtype)


_register_cumulative("CumSum", add, 0)
_register_cumulative("CumProd", mul, 1)


@operator("LogCumSumExp")
def log_cumulative_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    def log_add_exp(a: ExprLike, b: ExprLike) -> ExprLike:
        distance = hl.select(a == b, literal(0, x.working), hl.abs(a - b))  # Equal infinities have no difference.
        return maximum(a, b) + hl.log(1 + hl.exp(-distance))

    expect_floats(x)
    return reshaped(converted(running(x, axis_of(axis, x.rank), log_add_exp), x.dtype), x.shape)
