"""Softmax, means and layer normalisation along the innermost axis, one row at a time while it is in cache.

The generic schedule would reduce several rows at once, with a gather for each term. Here each lane reduces its own
share of one row, and the lanes are combined at the end.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

import halidepy as hl
from dnn.kernels.algorithm import Algorithm, at_run_time
from dnn.kernels.blocked import lane
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Epilogue, Value
from dnn.kernels.machine import TASKS
from dnn.kernels.site import Site, Target
from dnn.optimize.fusion import Chain, Operand
from dnn.sizes import ceil_div, is_open, same, same_shape, typical

column, row = hl.vars("column row")

OPERATIONS = 16
"""About what one vector costs, over all the passes."""

Combine: TypeAlias = Callable[[Value, Value], hl.Expr]


def across_lanes(partial: hl.Func, combine: Combine, lanes: int, level: hl.LoopLevel) -> hl.Func:
    """Combine the lanes of a Func's first dimension. `atomic` lets that be one vector's halves, then its quarters."""
    total, rest, r = hl.Func("total"), tuple(partial.args()[1:]), hl.RDom([(0, lanes)], "r")
    total[rest] = hl.f32(0.0 if combine is operator.add else -math.inf)
    total[rest] = combine(total[rest], partial[r.x, *rest])
    total.compute_at(level).update().atomic().vectorize(r.x)
    return total


class Rows(NamedTuple):
    lanes: int
    has_tail: bool
    length: int
    rows_in_task: int

    def reduce(
        self,
        term: Callable[[hl.Expr], Value],
        combine: Combine,
        neutral: float,
        output: hl.Func,
    ) -> hl.Func:
        """The terms of a row combined, scheduled inside the output's loop over rows."""
        lanes, partial = self.lanes, hl.Func("partial")
        r = hl.RDom([(0, self.length // lanes)], "r")
        if self.has_tail:  # The vector that sticks out past the end of the row, less the lanes that do.
            last = self.length // lanes * lanes + lane
            partial[lane, row] = hl.select(last < self.length, term(last), neutral)
        else:
            partial[lane, row] = hl.f32(neutral)
        partial[lane, row] = combine(partial[lane, row], term(r.x * lanes + lane))
        partial.compute_at(output, row).vectorize(lane).update().vectorize(lane)
        return across_lanes(partial, combine, lanes, hl.LoopLevel(output, row))

    def in_vectors(self, output: hl.Func) -> hl.Func:
        tail = hl.TailStrategy.GuardWithIf if self.has_tail else hl.TailStrategy.RoundUp
        return self.in_tasks(output.vectorize(column, self.lanes, tail))

    def in_tasks(self, output: hl.Func) -> hl.Func:
        task = hl.Var("task")
        output.split(row, task, row, self.rows_in_task, hl.TailStrategy.GuardWithIf).parallel(task)
        return output.never_partition(row, task)


class Softmax(NamedTuple):
    rows: Rows

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (matrix,), rows = inputs, self.rows
        output, powers, share = hl.Func("softmax"), hl.Func("powers"), hl.Func("share")
        largest = rows.reduce(lambda at: matrix[at, row], hl.max, -math.inf, output)
        # Past the end of the row lies anything, which could make denormals, and those are slow.
        shifted = matrix[column, row] - largest[row]
        powers[column, row] = hl.exp(hl.select(column < rows.length, shifted, 0.0) if rows.has_tail else shifted)
        share[row] = 1 / rows.reduce(lambda at: powers[at, row], operator.add, 0.0, output)[row]
        output[column, row] = epilogue(powers[column, row] * share[row], (column, row))

        powers.compute_at(output, row).vectorize(column, rows.lanes, hl.TailStrategy.RoundUp)
        share.compute_at(output, row)
        return rows.in_vectors(output)


class Standardized(NamedTuple):
    rows: Rows
    epsilon: float

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (matrix,), rows = inputs, self.rows
        output, mean, centred, gain = map(hl.Func, ("standardized", "mean", "centred", "gain"))
        mean[row] = rows.reduce(lambda at: matrix[at, row], operator.add, 0.0, output)[row] / rows.length
        centred[column, row] = matrix[column, row] - mean[row]
        squares = rows.reduce(lambda at: centred[at, row] * centred[at, row], operator.add, 0.0, output)
        gain[row] = 1 / hl.sqrt(squares[row] / rows.length + self.epsilon)
        output[column, row] = epilogue(centred[column, row] * gain[row], (column, row))

        mean.compute_at(output, row)
        gain.compute_at(output, row)
        return rows.in_vectors(output)


class Average(NamedTuple):
    rows: Rows

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        """The output has one column."""
        (matrix,), rows, output = inputs, self.rows, hl.Func("average")
        total = rows.reduce(lambda at: matrix[at, row], operator.add, 0.0, output)
        output[column, row] = epilogue(total[row] / rows.length, (column, row))
        return rows.in_tasks(output)


def _first_axis(site: Site) -> int:
    axis: int = -1 if site.step.node.op == "ReduceMean" else site.step.node.attributes.get("axis", -1)
    return axis % len(site.input_shape)


def _are_rows_long(site: Site) -> bool:
    length = math.prod(site.input_shape[_first_axis(site) :])
    return is_open(length) or typical(length) >= site.machine.lanes


def is_along_rows(site: Site) -> bool:
    node, shape, axis = site.step.node, site.input_shape, _first_axis(site)
    if node.op == "Softmax" and not same(math.prod(shape[axis + 1 :]), 1):
        return False
    dtypes = [node.attributes.get("stash_type", np.float32), *(given.dtype for given in site.step.inputs if given)]
    return _are_rows_long(site) and all(dtype == np.float32 for dtype in dtypes)


def is_row_mean(site: Site) -> bool:
    return (
        bool(site.input_shape) and same_shape(site.output_shape, (*site.input_shape[:-1], 1)) and _are_rows_long(site)
    )


def _add(site: Site, chain: Chain, algorithm: Callable[[Rows], Algorithm]) -> None:
    shape, axis, lanes = site.input_shape, _first_axis(site), site.machine.lanes
    count, length = math.prod(shape[:axis]), math.prod(shape[axis:])
    rows = Rows(lanes, not same(length % lanes, 0), at_run_time(length, 0), at_run_time(ceil_div(count, TASKS)))
    matrix = Strided.dense(site.layouts.plain(site.step.node.inputs[0]).reshape((count, length)), 0)
    inputs, work = (
        [matrix.overhanging(-1, lanes) if rows.has_tail else matrix],
        count * ceil_div(length, lanes) * OPERATIONS,
    )

    def add(target: Target) -> None:
        site.calls.add(algorithm(rows), inputs, Strided.dense(target.output, 0), work, target.chain, target.operands)

    site.add_on_rows(chain, (axis, len(shape) - axis), add)


def add_softmax(site: Site) -> None:
    _add(site, site.chain(), Softmax)


def add_standardized(site: Site) -> None:
    step, chain = site.step, site.chain()
    for position, formula in (2, operator.add), (1, operator.mul):
        if given := [*step.inputs, None, None][position]:
            chain = chain.after(formula, Operand.of(step.node.inputs[position], given.shape, len(site.input_shape)))
    epsilon = step.node.attributes.get("epsilon", 1e-5)
    _add(site, chain, lambda rows: Standardized(rows, epsilon))


def add_average(site: Site) -> None:
    _add(site, site.chain(), Average)
