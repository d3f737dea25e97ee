"""Pieces of schedules that several kernels share."""

from __future__ import annotations

from collections.abc import Sequence

import halidepy as hl

_lane = hl.Var("lane")


def run_as_tasks(stage: hl.Func | hl.Stage, loops: Sequence[hl.Var], parallel: bool = True) -> hl.Var:
    """Fuse neighbouring loops, given innermost first, into one loop over tasks, and return it."""
    task = loops[0]
    for count, outer in enumerate(loops[1:], 2):
        fused = hl.Var("task" if count == len(loops) else f"task_{count}")
        stage.fuse(task, outer, fused)
        task = fused
    if parallel:
        stage.parallel(task)
    return task


def expect_extent(output: hl.Func, axis: hl.Var, least: int) -> None:
    """Knowing that a tile fits along this axis, the compiler needs no test before it stores each part of one."""
    dimension = output.output_buffer().dim([each.name() for each in output.args()].index(axis.name()))
    dimension.set_extent(hl.max(dimension.extent(), least))


def unroll_tile(func: hl.Func | hl.Stage, lane: hl.Var, *axes: hl.Var) -> None:
    """Make each vector of a small Func a variable of its own, which LLVM then keeps in a register."""
    func.vectorize(lane)
    for axis in axes:
        func.unroll(axis)


def compute_in_tiles(
    sums: hl.Func, output: hl.Func, level: hl.Var, pixel: hl.Var, tile: Sequence[tuple[hl.Var, int]], is_rolled: bool
) -> None:
    """Compute a whole register tile of `sums` at this loop of the output, even where only a part of it is stored.

    The output's loop over the tile's pixels is unrolled, unless that would be too much code. A loop cannot index
    registers, so the tile then goes by way of the stack.
    """
    for func in (sums, sums.in_()) if is_rolled else (sums,):
        func.compute_at(output, level)
        for axis, extent in tile:
            func.bound_extent(axis, extent)
        unroll_tile(func, _lane, *(axis for axis, _ in tile))
    if not is_rolled:
        output.unroll(pixel)
