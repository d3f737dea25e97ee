"""Elementwise layers with no kernel to be the epilogue of, and copies. Any layout will do, with its axes merged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import halidepy as hl
from dnn.kernels.algorithm import Calls, at_run_time
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.loops import expect_extent, run_as_tasks
from dnn.kernels.machine import TASKS
from dnn.layers.tensor import Shape, cast, variables
from dnn.optimize.fusion import Chain
from dnn.optimize.layout import Stored, longest_runs, merge_axes
from dnn.optimize.memory import Slot
from dnn.sizes import ceil_div, is_fixed, is_within, same

WORK = 4
"""What loading and storing a vector counts as, beside arithmetic."""
_NO_CHAIN = Chain("copy")


class Elementwise(NamedTuple):
    rank: int
    dtype: str
    lanes: int
    tail: hl.TailStrategy
    vectors_in_task: int | None
    """None if a row is one vector."""
    rows_in_task: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        output, at = hl.Func("output"), variables(self.rank)[::-1]
        output[at] = cast(self.dtype, epilogue(inputs[0][at] if inputs else None, at))

        (x, y, *outer), guard = at, hl.TailStrategy.GuardWithIf
        lane, x_task, y_task = hl.vars("lane x_task y_task")
        output.split(y, y_task, y, self.rows_in_task, guard)
        if self.vectors_in_task is None:
            run_as_tasks(output.vectorize(x), [y_task, *outer])
            return output
        if self.tail is hl.TailStrategy.ShiftInwards:
            expect_extent(output, x, self.lanes)
        output.split(x, x, lane, self.lanes, self.tail).vectorize(lane)
        output.split(x, x_task, x, self.vectors_in_task, guard).reorder(x, y, x_task, y_task)
        run_as_tasks(output, [x_task, y_task, *outer])
        return output


def add_chain(
    calls: Calls, chain: Chain, head: Slot | None, operands: Sequence[Stored], output: Slot, cost: int
) -> None:
    """`cost` is the arithmetic for one element."""
    runs = longest_runs(output.shape, [each.shape for each in operands])
    runs = [*[0] * (2 - len(runs)), *runs]

    def merged(array: Stored) -> Stored:
        return array.reshape(merge_axes(array.shape, output.shape, runs) or ())

    compiled_in = _compiled_in(calls, merged(output).shape)
    inputs = [] if head is None else [Strided.dense(merged(head), compiled_in)]
    _add(calls, inputs, Strided.dense(merged(output), compiled_in), chain, list(map(merged, operands)), cost)


def add_copy(
    calls: Calls, source: Strided, target: Strided, chain: Chain = _NO_CHAIN, scalars: Sequence[Stored] = ()
) -> None:
    """Between arrays of one shape and any strides. Axes of size 1 are added, so that several ranks share a kernel."""
    compiled_in, added = _compiled_in(calls, target.shape), max(4 - len(target.shape), len(target.shape) % 2)
    source, target = (
        Strided(each.stored, (1,) * added + each.shape, (0,) * added + each.strides, compiled_in)
        for each in (source, target)
    )
    _add(calls, [source], target, chain, [each.reshape((1,) * len(target.shape)) for each in scalars], 0)


def add_part(calls: Calls, part: Stored, whole: Slot, axis: int, start: int) -> None:
    """Copy one part of a concatenation to its place, which is a run of each row of the whole."""
    rows, inner = math.prod(whole.shape[:axis]), math.prod(whole.shape[axis + 1 :])
    source = Strided.dense(part.reshape((rows, part.shape[axis] * inner)))
    place = replace(whole, offset=whole.offset + start * inner * whole.dtype.itemsize)
    add_copy(calls, source, Strided(place, source.shape, (whole.shape[axis] * inner, 1), 0))


def _compiled_in(calls: Calls, shape: Shape) -> int:
    """A short row, such as a block of channels or one head of an attention, repays no loop. It is one long vector."""
    lanes, length = calls.machine.lanes, shape[-1]
    return int(is_fixed(length) and (length <= lanes or length in (2 * lanes, 4 * lanes)))


def _add(
    calls: Calls, inputs: Sequence[Strided], output: Strided, chain: Chain, operands: Sequence[Stored], cost: int
) -> None:
    lanes, (*outer, rows, length) = calls.machine.lanes, output.shape
    vectors = ceil_div(length, lanes)
    row_tasks = ceil_div(TASKS, math.prod(outer))
    tail = hl.TailStrategy.GuardWithIf
    if output.compiled_in or (chain.operations and same(length % lanes, 0)):
        tail = hl.TailStrategy.RoundUp
    elif is_within(length, least=lanes) and not all(same(each.strides[-1], 1) for each in inputs):
        tail = hl.TailStrategy.ShiftInwards  # A gather under a mask is slow.
    algorithm = Elementwise(
        len(output.shape),
        output.stored.dtype.name,
        lanes,
        tail,
        None if output.compiled_in else at_run_time(ceil_div(vectors, ceil_div(row_tasks, rows))),
        at_run_time(ceil_div(rows, row_tasks)),
    )
    calls.add(algorithm, inputs, output, math.prod(outer) * rows * vectors * WORK * max(cost, 1), chain, operands)
