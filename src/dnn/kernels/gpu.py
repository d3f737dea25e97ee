"""The schedule for any layer on a GPU: neighbouring threads take neighbouring elements, and sums stay in registers.

A thread of a long reduction takes a tile of results, across two of the outer axes. In a convolution those are channels
and rows, so each weight and each pixel that it loads serves several sums.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import halidepy as hl
from dnn.layers import Tensor
from dnn.layers.tensor import Shape, variables
from dnn.sizes import ceil_div, is_fixed, is_within, typical

THREADS_IN_GROUP = 128
"""How many threads run together, as one of Halide's `gpu_blocks`. Every GPU allows so many."""
TILE = 8, 2
"""The most results that a thread takes along the outer and the inner of its two axes."""
FEWEST_THREADS = 4096
"""A tile shrinks until there are so many, since a GPU hides the latency of memory behind other threads."""
FEWEST_TERMS = 16
"""A shorter reduction is bound by its stores, and gains nothing from a tile."""

_block, _thread = hl.vars("block thread")


def schedule_pure(func: hl.Func, shape: Shape) -> None:
    """Schedule a Func over `variables(len(shape))` of exactly this shape."""
    _spread(func, list(zip(variables(len(shape)), shape)))


def schedule_updates(func: hl.Func, shape: Shape) -> None:
    """A scan or a scatter keeps its order, but has a thread for each of its independent slices."""
    for update in map(func.update, range(func.num_update_definitions())):
        loops = update.dump_argument_list().split()
        _spread(update, [(axis, size) for axis, size in zip(variables(len(shape)), shape) if axis.name() in loops])


def schedule_reduction(tensor: Tensor, results: hl.Func) -> None:
    """Give each thread a tile of the reduction's results. `results` is the Func that stores them all."""
    assert tensor.domain is not None
    func, axes, sizes = tensor.func, variables(tensor.rank), list(tensor.shape)
    terms = [tensor.domain[axis] for axis in range(tensor.domain.dimensions())]
    tile, inner = _tile(tensor), []
    for axis, count in tile.items():
        inner.append(hl.Var(f"tile_{axis}"))
        tail = hl.TailStrategy.ShiftInwards if is_within(sizes[axis], least=count) else hl.TailStrategy.GuardWithIf
        results.split(axes[axis], axes[axis], inner[-1], count, tail).unroll(inner[-1])
        sizes[axis] = ceil_div(sizes[axis], count)
        func.unroll(axes[axis]).update().unroll(axes[axis])
    if tile:
        results.reorder(*inner, *axes[::-1])
        func.update().reorder(*(axes[axis] for axis in tile), *terms)
    if _spread(results, list(zip(axes, sizes))):
        func.compute_at(results, _thread)
    else:
        func.compute_root().gpu_single_thread().update().gpu_single_thread()


def _tile(tensor: Tensor) -> dict[int, int]:
    """How many results a thread takes along each axis where that is more than one."""
    shape, size = list(map(typical, tensor.shape)), typical(tensor.size)
    outer = [axis for axis, length in enumerate(shape[:-1]) if length > 1][-2:]
    if typical(tensor.flops) < 2 * FEWEST_TERMS * size:
        return {}
    tile = {axis: min(count, shape[axis]) for axis, count in zip(outer, TILE)}
    while tile and size < FEWEST_THREADS * math.prod(tile.values()) and max(tile.values()) > 1:
        tile[max(tile, key=tile.__getitem__)] //= 2
    return {axis: count for axis, count in tile.items() if count > 1}


def _spread(stage: hl.Func | hl.Stage, loops: Sequence[tuple[hl.Var, int]]) -> bool:
    """Give a thread to each combination of these loops, which come outermost first. Says whether there are any."""
    if not loops:
        stage.gpu_single_thread()
        return False
    everything = loops[-1][0]
    for count, (axis, _) in enumerate(reversed(loops[:-1]), 2):
        stage.fuse(everything, axis, fused := hl.Var(f"axes_{count}"))
        everything = fused
    total = math.prod(size for _, size in loops)
    threads = min(THREADS_IN_GROUP, total) if is_fixed(total) else THREADS_IN_GROUP
    stage.gpu_tile(everything, _block, _thread, threads, hl.TailStrategy.GuardWithIf)
    return True
