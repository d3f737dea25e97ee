"""A schedule for any layer: one axis in vectors, the outer ones in parallel, and reductions kept in registers.

Which loop is which is chosen for typical sizes, and the result is right at all of them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import halidepy as hl
from dnn.kernels import gpu
from dnn.kernels.loops import run_as_tasks
from dnn.kernels.machine import PARALLEL_WORK, TASKS, Machine
from dnn.layers import Tensor
from dnn.layers.indexing import replaced
from dnn.layers.tensor import Shape, variables
from dnn.sizes import ceil_div, is_fixed, is_open, is_within, maximum, same, typical

SHORTEST_VECTOR = 4
"""An axis shorter than this gives way to a longer one further out, at the price of strided access."""
ACCUMULATORS = 2
"""Vectors that a reduction keeps going at once, since each addition must wait for the one before."""
STREAMING_ACCUMULATORS = 4
"""The same where an update is little more than a load. Memory is quickest at several cache lines in a row."""
SCAN_VECTORS = 128
"""A scan keeps its slices in memory, so it can take whole pages of them in each iteration."""


def parallel_share(work: int, machine: Machine) -> int:
    """Zero if so many operations on single elements do not repay waking the other threads."""
    return work // (PARALLEL_WORK * machine.lanes // 4)


def schedule_stored(tensor: Tensor, machine: Machine, in_blocks: bool = False) -> None:
    """Store a layer's intermediate tensor whole. One `in_blocks` has vectors of channels, which lie innermost."""
    func, axes = tensor.func, variables(tensor.rank)
    # Reads are clamped, so even a tensor that turns out to be empty is asked for one element.
    shape = tuple(maximum(size, 1) for size in tensor.shape)
    along = 1 if in_blocks else None
    if in_blocks:
        shape = replaced(shape, 1, ceil_div(shape[1], machine.lanes) * machine.lanes)
    if tensor.domain is None:
        _compute_whole(func, shape, along)
        if machine.is_gpu:
            gpu.schedule_pure(func, shape)
            gpu.schedule_updates(func, shape)
        else:
            schedule_pure(func, shape, tensor.flops, machine.lanes, machine, along)
            for number in range(func.num_update_definitions()):
                _schedule_slices(func.update(number), func.rvars(number), shape, machine)
        return

    # The reduction moves inside the loops of a Func that stores its results, and is then one vector in size.
    results = func.in_()
    _compute_whole(results, shape, along)
    accumulators = STREAMING_ACCUMULATORS if tensor.name == "reduction" else ACCUMULATORS
    if machine.is_gpu:
        gpu.schedule_reduction(tensor, results)
    elif found := schedule_pure(results, shape, tensor.flops, accumulators * machine.lanes, machine, along):
        vector, around_vectors = found
        terms = [tensor.domain[axis] for axis in range(tensor.domain.dimensions())]
        func.compute_at(results, around_vectors).vectorize(vector)
        func.update().reorder(vector, *terms).vectorize(vector)
    elif axes:
        func.compute_at(results, axes[-1])
    else:
        func.compute_root()


def _schedule_slices(update: hl.Stage, rvars: Sequence[hl.RVar], shape: Shape, machine: Machine) -> None:
    """A scan or a scatter keeps its order, but its independent slices go side by side, in vectors and in threads."""
    update.unscheduled()  # It may have no slices, and then is meant to stay as it is.
    names, axes = update.dump_argument_list().split(), variables(len(shape))
    free = [(axis, size) for axis, size in zip(axes, shape) if axis.name() in names and not same(size, 1)][::-1]
    if free and free[0][0] is axes[-1]:
        (vector, extent), lane = free[0], hl.Var("lane")
        width = ACCUMULATORS * machine.lanes if is_open(extent) else min(ACCUMULATORS * machine.lanes, typical(extent))
        update.split(vector, vector, lane, width, hl.TailStrategy.GuardWithIf).vectorize(lane)
        free[0] = vector, ceil_div(extent, width)
        if rvars and typical(extent) > width:
            run, count = hl.Var("run"), SCAN_VECTORS // ACCUMULATORS
            update.split(vector, vector, run, count, hl.TailStrategy.GuardWithIf).reorder(lane, run, *rvars, vector)
            free[0] = vector, ceil_div(extent, width * count)
    if free and not same(parallel_share(math.prod(shape), machine), 0):
        _parallelize(update, free)


def _compute_whole(func: hl.Func, shape: Shape, innermost: int | None) -> None:
    axes = variables(len(shape))
    func.compute_root()
    for axis, size in zip(axes, shape):
        func.bound(axis, 0, size)
    if innermost is not None:
        func.reorder_storage(axes[innermost], *replaced(axes, innermost)[::-1])


def schedule_pure(
    func: hl.Func, shape: Shape, flops: int, widest: int, machine: Machine, along: int | None = None
) -> tuple[hl.Var, hl.Var] | None:
    """Schedule a Func over `variables(len(shape))` of exactly this shape.

    Returns the axis that is in vectors, and the loop just around them.
    """
    loops = [(axis, size) for axis, size in zip(variables(len(shape)), shape) if not same(size, 1)][::-1]
    if not loops:
        return None
    vector, extent = next((loop for loop in loops if typical(loop[1]) >= SHORTEST_VECTOR), loops[0])
    width, lane = min(widest, 1 << (typical(extent).bit_length() - 1)), hl.Var("lane")
    if along is not None:
        vector, extent, width = variables(len(shape))[along], shape[along], machine.lanes
    elif is_open(extent):
        width = max(width, machine.lanes)
    loops = [(axis, ceil_div(size, width) if axis is vector else size) for axis, size in loops]
    single = [axis for axis, size in zip(variables(len(shape)), shape) if same(size, 1)]
    tail = hl.TailStrategy.ShiftInwards if is_within(extent, least=width) else hl.TailStrategy.GuardWithIf
    func.split(vector, vector, lane, width, tail)
    func.reorder(lane, *single, *(axis for axis, _ in loops)).vectorize(lane)
    if not same(parallel_share(maximum(flops, math.prod(shape)), machine), 0):
        _parallelize(func, loops)
    return vector, loops[0][0]


def _parallelize(func: hl.Func | hl.Stage, loops: Sequence[tuple[hl.Var, int]]) -> None:
    """Make about `TASKS` tasks of the outermost loops, cutting the innermost of those that it takes."""
    outer: list[hl.Var] = []
    tasks = 1
    for position, (axis, size) in reversed(list(enumerate(loops))):
        if typical(tasks * size) > TASKS or position == 0:
            piece, length = hl.Var("piece"), maximum(ceil_div(size, ceil_div(TASKS, tasks)), 1)
            func.split(axis, piece, axis, length, hl.TailStrategy.GuardWithIf)
            task = run_as_tasks(func, [piece, *reversed(outer)])
            if not is_fixed(length):  # The guard becomes the inner loop's bound, which needs no second copy of it.
                func.never_partition(task)
            return
        outer.append(axis)
        tasks *= size
