"""Copies, and elementwise layers that could not join another kernel's epilogue, over arrays with any strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import halidepy as hl
from dnn.kernels.algorithm import Calls, at_run_time
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.loops import expect_extent, run_as_tasks
from dnn.kernels.machine import TASKS
from dnn.layers.tensor import Shape, variables
from dnn.optimize.fusion import Chain
from dnn.optimize.views import Loop, Stored, View, loops_over
from dnn.sizes import assumed, ceil_div, is_fixed, is_within, same, typical

WORK = 4
"""What loading and storing a vector counts as, beside arithmetic."""
FEWEST_IN_A_TASK = 2048
"""The fewest elements that repay starting a task. The loops outside the innermost two are shared out as tasks."""
SHUFFLED = 4
"""Elements that are up to so far apart are read or written as dense vectors, and shuffled."""


class Elementwise(NamedTuple):
    rank: int
    lanes: int
    tail: hl.TailStrategy
    vectors_in_task: int | None
    """None if a row is one vector."""
    rows_in_task: int
    interleaves: bool
    """Whether rows are so short that the vectors run across them."""

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        output, at = hl.Func("output"), variables(self.rank)[::-1]
        output[at] = epilogue(inputs[0][at] if inputs else None, at)

        (x, y, *outer), guard = at[self.interleaves :], hl.TailStrategy.GuardWithIf
        lane, x_task, y_task = hl.vars("lane x_task y_task")
        output.split(y, y_task, y, self.rows_in_task, guard)
        if self.vectors_in_task is None:
            run_as_tasks(output.vectorize(x), [y_task, *outer])
            return output
        if self.tail is hl.TailStrategy.ShiftInwards:
            expect_extent(output, x, self.lanes)
        output.split(x, x, lane, self.lanes, self.tail).vectorize(lane)
        if self.interleaves:
            output.reorder(lane, at[0]).unroll(at[0])
        output.split(x, x_task, x, self.vectors_in_task, guard).reorder(x, y, x_task, y_task)
        run_as_tasks(output, [x_task, y_task, *outer])
        return output


def add_on_arrays(calls: Calls, chain: Chain, arrays: Sequence[Stored], cost: int) -> None:
    """As `add`, for dense arrays that broadcast against the output."""
    loops = loops_over([View.of(each).broadcast(arrays[-1].shape) for each in arrays])
    assert loops is not None
    add(calls, chain, arrays, loops, cost)


def add(calls: Calls, chain: Chain, arrays: Sequence[Stored], loops: Sequence[Loop], cost: int) -> None:
    """The arrays are the chain's head if it has one, its operands and the output. `cost` is for one element."""
    lanes, has_head = calls.machine.lanes, chain.head is not None
    interleaves = has_head and _are_rows_interleaved(loops)
    count = len(loops) - interleaves
    outer = with_even_count(_with_large_tasks(loops[:count]), len(arrays), 2 if chain.operations else 4)
    *sources, output = (
        Strided(stored, *extents_and_strides([*outer, *loops[count:]], position), 0)
        for position, stored in enumerate(arrays)
    )
    *planes, rows, length = (loop.extent for loop in outer)
    # A short row, such as a block of channels or one head of an attention, repays no loop. It is one long vector.
    is_one_vector = not interleaves and is_fixed(length) and (length <= lanes or length in (2 * lanes, 4 * lanes))
    output = output._replace(compiled_in=int(is_one_vector or interleaves))
    heads = [each._replace(compiled_in=output.compiled_in) for each in sources[:has_head]]
    if heads and is_fixed(stride := outer[-1].strides[0]) and stride <= SHUFFLED:
        heads = [heads[0]._replace(known_stride=int(interleaves))]

    tail, vectors, row_tasks = hl.TailStrategy.GuardWithIf, ceil_div(length, lanes), ceil_div(TASKS, math.prod(planes))
    if is_one_vector or (chain.operations and same(length % lanes, 0)):
        tail = hl.TailStrategy.RoundUp
    elif is_within(length, least=lanes) and heads and not same(heads[0].strides[-1], 1):
        tail = hl.TailStrategy.ShiftInwards  # A gather under a mask is slow.
    algorithm = Elementwise(
        len(output.shape),
        lanes,
        tail,
        None if is_one_vector else at_run_time(ceil_div(vectors, ceil_div(row_tasks, rows))),
        at_run_time(ceil_div(rows, row_tasks)),
        interleaves,
    )
    work = math.prod((*planes, rows, vectors, *output.shape[len(outer) :])) * WORK * max(cost, 1)
    calls.add(algorithm, heads, output, work, chain, [each.unstretched() for each in sources[has_head:]])


def extents_and_strides(loops: Sequence[Loop], position: int) -> tuple[Shape, Shape]:
    """For one of the arrays that the loops run over."""
    return tuple(loop.extent for loop in loops), tuple(loop.strides[position] for loop in loops)


def with_even_count(loops: Sequence[Loop], arrays: int, least: int = 2) -> list[Loop]:
    """Add outer loops of extent 1 until their count is even, so that tensors of several ranks share a kernel."""
    once = Loop(1, (0 if loops else 1,) * arrays)
    return [*[once] * max(least - len(loops), len(loops) % 2), *loops]


def with_short_rows_known(loops: Sequence[Loop]) -> Sequence[Loop]:
    """A large array whose rows are tiny, as a picture's three colours are, needs code that is made for their length."""
    if typical(math.prod(loop.extent for loop in loops)) < TASKS * FEWEST_IN_A_TASK:
        return loops
    known = [Loop(loop.extent, tuple(assumed(stride, SHUFFLED) for stride in loop.strides)) for loop in loops[-2:]]
    loops = [*loops[:-2], *known[:-1], known[-1]._replace(extent=assumed(known[-1].extent, SHUFFLED))]
    return with_short_rows_known(loops[:-1]) if same(loops[-1].extent, 1) else loops


def _are_rows_interleaved(loops: Sequence[Loop]) -> bool:
    """As when the planes of a picture are made into pixels, or each element is repeated."""
    if len(loops) < 2 or not (is_fixed(length := loops[-1].extent) and length <= SHUFFLED):
        return False
    return not same(loops[-1].strides[0], 1) and same(loops[-1].strides[-1], 1) and same(loops[-2].strides[-1], length)


def _with_large_tasks(loops: Sequence[Loop]) -> Sequence[Loop]:
    """If the innermost two loops are too small a task, the longest of the rest moves in."""
    if len(loops) < 3 or typical(loops[-1].extent * loops[-2].extent) >= FEWEST_IN_A_TASK:
        return loops
    longest = max(range(len(loops) - 1), key=lambda position: typical(loops[position].extent))
    return [*loops[:longest], *loops[longest + 1 : -1], loops[longest], loops[-1]]
