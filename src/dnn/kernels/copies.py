"""Copying a view to where a kernel needs it. That does the work of every Transpose, Slice and change of layout.

The loops follow the target through memory. What the source does along the innermost one picks the kernel:

    it is dense too, or repeats             whole vectors are copied
    it is dense along some other loop       squares are transposed in registers
    otherwise                               a load for each element
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import halidepy as hl
from dnn.kernels import elementwise
from dnn.kernels.algorithm import Calls, at_run_time
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.loops import run_as_tasks
from dnn.kernels.machine import TASKS
from dnn.kernels.transposition import lane, transposed, vector
from dnn.layers.tensor import variables
from dnn.optimize.fusion import Chain
from dnn.optimize.views import Loop, Stored
from dnn.sizes import ceil_div, is_open, minimum, same, typical

MOST_SQUARES = 16
"""Along the target's rows in one run, whose share of the source then stays in the first-level cache."""


class Transposition(NamedTuple):
    """The input is dense along its first dimension and the output along its own, which is the input's second."""

    rank: int
    lanes: int
    is_ragged: bool
    across: int
    down: int
    """Squares in a run."""
    runs_in_task: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (source,), lanes, output, guard = inputs, self.lanes, hl.Func("transposition"), hl.TailStrategy.GuardWithIf
        (x, y, *outer), (run, x_task, y_task) = variables(self.rank)[::-1], hl.vars("run x_task y_task")
        row = hl.min(x * lanes + vector, source.dim(1).extent() - 1) if self.is_ragged else x * lanes + vector
        squares = transposed(source[y * lanes + lane, row, *outer], [x, y, *outer], lanes, hl.LoopLevel(output, x))
        output[x, y, *outer] = epilogue(squares[x % lanes, y % lanes, x // lanes, y // lanes, *outer], ())

        output.split(x, x, lane, lanes, guard if self.is_ragged else hl.TailStrategy.RoundUp)
        output.split(y, y, vector, lanes, guard).vectorize(lane).unroll(vector)
        output.split(x, run, x, self.across, guard).split(run, x_task, run, self.runs_in_task, guard)
        output.split(y, y_task, y, self.down, guard)
        run_as_tasks(output.reorder(lane, vector, x, y, run, x_task, y_task), [x_task, y_task, *outer])
        return output.never_partition_all()


def add(calls: Calls, source: Stored, target: Stored, loops: Sequence[Loop]) -> None:
    """Each loop has the source's stride, and then the target's."""
    loops = elementwise.with_short_rows_known(loops)
    lanes, dense = calls.machine.lanes, [loop for loop in loops[:-1] if same(loop.strides[0], 1)]
    if dense and same(loops[-1].strides[1], 1) and not any(same(loops[-1].strides[0], stride) for stride in (0, 1)):
        sides, shortest = (dense[0].extent, loops[-1].extent), min(elementwise.SHUFFLED, lanes - 1)
        if max(source.dtype.itemsize, target.dtype.itemsize) <= 4 and all(
            is_open(side) or typical(side) > shortest for side in sides
        ):
            outer = [loop for loop in loops[:-1] if loop is not dense[0]]
            return _add_transposition(calls, source, target, outer, dense[0], loops[-1])
    return elementwise.add(calls, Chain("copy"), [source, target], loops, cost=0)


def _add_transposition(calls: Calls, source: Stored, target: Stored, outer: list[Loop], y: Loop, x: Loop) -> None:
    lanes, outer = calls.machine.lanes, elementwise.with_even_count(outer, 2)
    start = Strided(source, *elementwise.extents_and_strides([*outer, x, y], 0), 0)
    end = Strided(target, *elementwise.extents_and_strides([*outer, y, x], 1), 0)
    columns, rows, planes = ceil_div(x.extent, lanes), ceil_div(y.extent, lanes), math.prod(end.shape[:-2])
    across = minimum(columns, MOST_SQUARES)
    runs = ceil_div(columns, across)
    pieces = across, ceil_div(rows, ceil_div(TASKS, planes * runs)), ceil_div(runs, ceil_div(TASKS, planes))
    algorithm = Transposition(len(end.shape), lanes, not same(x.extent % lanes, 0), *map(at_run_time, pieces))
    work = planes * rows * columns * lanes * elementwise.WORK
    calls.add(algorithm, [start.overhanging(-1, rows * lanes - y.extent)], end, work)
