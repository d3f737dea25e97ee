"""Softmax, reductions and normalisations along the innermost axes, one row at a time while it is in cache.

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
from dnn.kernels.epilogue import Element, Epilogue
from dnn.kernels.machine import TASKS
from dnn.kernels.site import Destination, Site
from dnn.layers.indexing import axes_of
from dnn.layers.reductions import REDUCTIONS
from dnn.layers.tensor import Shape
from dnn.optimize.fusion import Chain, Operand
from dnn.optimize.layout import reshaped
from dnn.sizes import ceil_div, is_open, maximum, same, typical

column, row = hl.vars("column row")

OPERATIONS = 16
"""About what one vector costs, over all the passes."""
CHAINS = 4
"""Each update of a reduction waits for the one before, so a long row is shared among so many vectors."""

Combine: TypeAlias = Callable[[Element, Element], hl.Expr]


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
        term: Callable[[hl.Expr], Element],
        combine: Combine,
        neutral: float,
        output: hl.Func,
    ) -> hl.Func:
        """The terms of a row combined, scheduled inside the output's loop over rows."""
        lanes, partial = self.lanes, hl.Func("partial")
        whole = hl.max(self.length - 1, 0) // lanes if self.has_tail else self.length // lanes
        r = hl.RDom([(0, whole)], "r")
        if self.has_tail:  # The last vector, less the lanes that stick out past the end of the row.
            last = whole * lanes + lane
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
    is_logarithmic: bool

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (matrix,), rows = inputs, self.rows
        output, powers, share = hl.Func("softmax"), hl.Func("powers"), hl.Func("share")
        largest = rows.reduce(lambda at: matrix[at, row], hl.max, -math.inf, output)
        # Past the end of the row lies anything, which could make denormals, and those are slow.
        shifted = matrix[column, row] - largest[row]
        powers[column, row] = hl.exp(hl.select(column < rows.length, shifted, 0.0) if rows.has_tail else shifted)
        total = rows.reduce(lambda at: powers[at, row], operator.add, 0.0, output)[row]
        share[row] = hl.log(total) if self.is_logarithmic else 1 / total
        value = shifted - share[row] if self.is_logarithmic else powers[column, row] * share[row]
        output[column, row] = epilogue(value, (column, row))

        powers.compute_at(output, row).vectorize(column, rows.lanes, hl.TailStrategy.RoundUp)
        share.compute_at(output, row)
        return rows.in_vectors(output)


class Standardized(NamedTuple):
    rows: Rows
    epsilon: float
    is_centred: bool

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (matrix,), rows = inputs, self.rows
        output, mean, centred, gain = map(hl.Func, ("standardized", "mean", "centred", "gain"))
        mean[row] = rows.reduce(lambda at: matrix[at, row], operator.add, 0.0, output)[row] / rows.length
        centred[column, row] = matrix[column, row] - mean[row] if self.is_centred else matrix[column, row]
        squares = rows.reduce(lambda at: centred[at, row] * centred[at, row], operator.add, 0.0, output)
        gain[row] = 1 / hl.sqrt(squares[row] / rows.length + self.epsilon)
        output[column, row] = epilogue(centred[column, row] * gain[row], (column, row))

        mean.compute_at(output, row)
        gain.compute_at(output, row)
        return rows.in_vectors(output)


class Reduced(NamedTuple):
    """The input has a third dimension, which is reduced too. The output has one column."""

    rows: Rows
    name: str
    slabs: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (matrix,), (lanes, has_tail, length, _), reduction = inputs, self.rows, REDUCTIONS[self.name]
        partial, output, neutral = hl.Func("partial"), hl.Func("reduced"), reduction.identity(np.dtype(np.float32))
        r = hl.RDom([(0, (length + lanes - 1) // lanes), (0, self.slabs)], "r")
        value = matrix[r.x * lanes + lane, row, r.y]
        partial[lane, row] = hl.f32(neutral)
        value = hl.select(r.x * lanes + lane < length, hl.likely(value), neutral) if has_tail else hl.Expr(value)
        partial[lane, row] = reduction.update(hl.Expr(partial[lane, row]), value)
        combine = reduction.update if self.name in ("Max", "Min", "Prod") else operator.add
        halves = partial
        for width in (lanes >> shift for shift in range(1, lanes.bit_length())):
            whole, halves = halves, hl.Func("halves")
            halves[lane, row] = combine(hl.Expr(whole[lane, row]), hl.Expr(whole[lane + width, row]))
            halves.compute_at(output, row).vectorize(lane)
        total = hl.Expr(halves[0, row])
        total = reduction.finalize(total, hl.f32(length) * hl.f32(self.slabs)) if reduction.finalize else total
        output[column, row] = epilogue(total, (column, row))
        partial.compute_at(output, row).vectorize(lane).update().vectorize(lane)
        return self.rows.in_tasks(output)


SOFTMAXES = "Softmax", "LogSoftmax"
NORMALIZATIONS = "LayerNormalization", "RMSNormalization", "InstanceNormalization", "GroupNormalization"
REDUCING = {f"Reduce{name}": name for name in REDUCTIONS} | {"GlobalAveragePool": "Mean", "GlobalMaxPool": "Max"}


def _first_axis(site: Site) -> int:
    """Of those that make a row. A group's rows are a part of its first axis, and all of the rest."""
    op, attributes = site.step.node.op, site.step.node.attributes
    axis: int = {"InstanceNormalization": 2, "GroupNormalization": 1}.get(op) or attributes.get("axis", -1)
    return axis % len(site.input_shape)


def _is_long(site: Site, length: int) -> bool:
    return is_open(length) or typical(length) >= site.machine.lanes


def _matrix(site: Site) -> tuple[int, int]:
    shape, axis, groups = site.input_shape, _first_axis(site), site.step.node.attributes.get("num_groups", 1)
    return math.prod(shape[:axis]) * groups, shape[axis] // groups * math.prod(shape[axis + 1 :])


def is_along_rows(site: Site) -> bool:
    node, shape, axis = site.step.node, site.input_shape, _first_axis(site)
    if node.op in SOFTMAXES and not same(math.prod(shape[axis + 1 :]), 1):
        return False
    if node.op == "GroupNormalization" and not all(each and same(each.size, shape[1]) for each in site.step.inputs[1:]):
        return False
    dtypes = [node.attributes.get("stash_type", np.float32), *(given.dtype for given in site.step.inputs if given)]
    return _is_long(site, _matrix(site)[1]) and all(dtype == np.float32 for dtype in dtypes)


def _rows(site: Site, shape: Shape, vectors: int = 1) -> tuple[Rows, Strided, int]:
    """The input under a shape that ends with its rows and their length, and the work of a few passes over it."""
    (*_, count, length), lanes = shape, site.machine.lanes * vectors
    rows = Rows(lanes, not same(length % lanes, 0), at_run_time(length, 0), at_run_time(ceil_div(count, TASKS)))
    matrix = Strided.dense(reshaped(site.layouts.plain(site.step.node.inputs[0]), shape), 0)
    if rows.has_tail:
        matrix = matrix.overhanging(-1, ceil_div(maximum(length, 1), lanes) * lanes - length)
    return rows, matrix, math.prod(shape[:-1]) * ceil_div(length, site.machine.lanes) * OPERATIONS


def _add(site: Site, chain: Chain, algorithm: Callable[[Rows], Algorithm]) -> None:
    (rows, matrix, work), axis = _rows(site, shape := _matrix(site)), _first_axis(site)

    def add(destination: Destination) -> None:
        output = Strided.dense(destination.output.reshape(shape), 0)
        site.calls.add(algorithm(rows), [matrix], output, work, destination.chain, destination.operands)

    site.add_on_rows(
        chain, (axis, len(site.input_shape) - axis), add, has_epilogue=site.step.node.op != "GroupNormalization"
    )


def add_softmax(site: Site) -> None:
    _add(site, site.chain(), lambda rows: Softmax(rows, site.step.node.op == "LogSoftmax"))


def add_standardized(site: Site) -> None:
    step, chain, rank = site.step, site.chain(), len(site.input_shape)
    trailing = (1,) * (rank - 2) if step.node.op in ("InstanceNormalization", "GroupNormalization") else ()
    for position, formula in (2, operator.add), (1, operator.mul):
        if given := [*step.inputs, None, None][position]:
            chain = chain.preceded_by(formula, Operand.of(step.node.inputs[position], (*given.shape, *trailing), rank))
    epsilon = step.node.attributes.get("epsilon", 1e-5)
    _add(site, chain, lambda rows: Standardized(rows, epsilon, step.node.op != "RMSNormalization"))


def _slabs_rows_and_length(site: Site) -> Shape | None:
    """The input's shape as three axes, if a reduction keeps only the middle one."""
    step, shape = site.step, site.input_shape
    if step.node.op.startswith("Global"):
        reduced = list(range(2, len(shape)))
    elif 1 in step.contents and step.contents[1].size:
        reduced = axes_of(step.contents[1].ravel().tolist(), len(shape))
    else:
        reduced = [] if step.node.attributes.get("noop_with_empty_axes") else list(range(len(shape)))
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    start, end = (kept[0], kept[-1] + 1) if kept else (0, 0)
    return tuple(map(math.prod, (shape[:start], shape[start:end], shape[end:]))) if end - start == len(kept) else None


def reduces_rows(site: Site) -> bool:
    shape = _slabs_rows_and_length(site)
    return shape is not None and _is_long(site, shape[-1])


def add_reduced(site: Site) -> None:
    shape = _slabs_rows_and_length(site)
    assert shape
    rows, matrix, work = _rows(site, shape, CHAINS if typical(shape[-1]) >= 4 * CHAINS * site.machine.lanes else 1)
    algorithm = Reduced(rows, REDUCING[site.step.node.op], at_run_time(shape[0], 0))

    def add(destination: Destination) -> None:
        site.calls.add(
            algorithm,
            [matrix],
            Strided.dense(destination.output, 0),
            work // 4,
            destination.chain,
            destination.operands,
        )

    site.add_on_rows(site.chain(), (len(site.output_shape), 0), add)
