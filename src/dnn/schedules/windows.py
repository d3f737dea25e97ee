"""Layers that slide a window over each channel alone, on blocked images: depthwise convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import halidepy as hl
from dnn.layers.pooling import larger_number, unless_all_nan
from dnn.schedules.blocked import Axis, Finish, Value, block, in_blocks, lane, n, padded, x, y
from dnn.schedules.loops import run_as_tasks, unroll_tile
from dnn.schedules.machine import FEW_TASKS, PARALLEL_WORK, Machine, ceil_div, even_piece

PIXELS = 8
"""Accumulators enough to hide the latency of each."""
UNROLLED_TAPS = 7
"""Unrolling a row of taps lets neighbouring pixels share their loads."""
STRIP_BYTES = 20 * 1024
"""The padded rows are read once for each row of taps, so they should stay in the first-level cache."""


@dataclass(frozen=True)
class Window:
    batch: int
    channels: int
    rows: Axis
    columns: Axis


class Cut(NamedTuple):
    """How much of the output one parallel task computes."""

    blocks: int
    rows: int


task = hl.Var("task")


def pack(weights: NDArray[np.float32], lanes: int) -> NDArray[np.float32]:
    """Depthwise weights, (channel, 1, H, W), as (block, tap row, tap column, lane)."""
    return in_blocks(weights[:, 0], lanes, 0)


def depthwise(
    window: Window,
    image: hl.ImageParam | hl.Func,
    weights: hl.ImageParam,
    finish: Finish,
    machine: Machine,
    cut: Cut | None = None,
) -> hl.Func:
    def add_tap(total: Value, value: Value, r: hl.RDom) -> hl.Expr:
        return total + value * weights[lane, r.x, r.y, block]

    return _slide(window, image, 0.0, add_tap, finish, machine, cut=cut)


def maxima(
    window: Window, image: hl.ImageParam, first_tap: Sequence[hl.Expr | int], finish: Finish, machine: Machine
) -> hl.Func:
    """`first_tap` is the row and the column, within the window at `x`, `y`, of its first element of the image."""

    def conclude(most: Value, source: hl.ImageParam | hl.Func) -> Value:
        row, column = window.rows.position(y, first_tap[0]), window.columns.position(x, first_tap[1])
        return hl.Expr(unless_all_nan(most, source[lane, column, row, block, n]))

    return _slide(
        window, image, -math.inf, lambda most, value, _: larger_number(most, value), finish, machine, conclude
    )


def means(window: Window, image: hl.ImageParam, count: hl.Expr, finish: Finish, machine: Machine) -> hl.Func:
    """`count` is what the window at `x`, `y` divides by."""
    return _slide(
        window, image, 0.0, lambda total, value, _: total + value, finish, machine, lambda total, _: total / count
    )


def _slide(
    window: Window,
    image: hl.ImageParam | hl.Func,
    neutral: float,
    combine: Callable[[Value, Value, hl.RDom], hl.Expr],
    finish: Finish,
    machine: Machine,
    conclude: Callable[[Value, hl.ImageParam | hl.Func], Value] = lambda result, _: result,
    cut: Cut | None = None,
) -> hl.Func:
    """Combine the values under each window, starting from `neutral`, which is also the padding.

    `conclude` gives the layer's value from that result and the padded image.
    """
    rows, columns = window.rows, window.columns
    staged = padded(image, rows, columns, neutral) if rows.is_padded or columns.is_padded else None
    source = image if staged is None else staged
    r = hl.RDom([(0, columns.kernel), (0, rows.kernel)], "r")
    here = (lane, x, y, block, n)
    partial, output = hl.Func("partial"), hl.Func("windows")
    partial[here] = hl.f32(neutral)
    partial[here] = combine(partial[here], source[lane, columns.position(x, r.x), rows.position(y, r.y), block, n], r)
    output[here] = finish(conclude(partial[here], source), here)

    planes = window.batch * ceil_div(window.channels, machine.lanes)
    rows_that_fit = STRIP_BYTES // (columns.span(columns.outputs) * machine.vector_bytes * rows.stride)
    # A strip copies its neighbours' edge rows again, which a strip much lower than the window does not repay.
    strip_rows = min(max(rows_that_fit, 2 * rows.kernel), ceil_div(rows.outputs, ceil_div(FEW_TASKS, planes)))
    strip_rows = even_piece(cut.rows if cut else rows.outputs, strip_rows)
    cut, guard = cut or Cut(1, strip_rows), hl.TailStrategy.GuardWithIf
    xi, strip, y_task, block_task = (hl.Var(name) for name in ("xi", "strip", "y_task", "block_task"))
    output.split(x, x, xi, even_piece(columns.outputs, PIXELS), hl.TailStrategy.ShiftInwards)
    output.split(y, y_task, y, cut.rows, guard).split(y, strip, y, strip_rows, guard)
    output.split(block, block_task, block, cut.blocks, guard).reorder(strip, block, block_task, y_task).vectorize(lane)
    work = planes * rows.outputs * columns.outputs * rows.kernel * columns.kernel
    # Convolutions deal out rows to the threads. Doing the same here, each thread reads mostly what it wrote itself.
    run_as_tasks(output, [block_task, y_task, n], work >= PARALLEL_WORK)

    if finish.is_costly:
        unroll_tile(partial.in_().compute_at(output, x), lane, x)
    else:
        output.unroll(xi)
    unroll_tile(partial.compute_at(output, x), lane, x)
    unroll_tile(partial.update().reorder(lane, r.x, x, r.y), lane, x)
    if columns.kernel <= UNROLLED_TAPS:
        partial.update().unroll(r.x)
    else:
        partial.update().reorder(x, r.x)
    if rows.kernel * columns.kernel <= UNROLLED_TAPS:  # So few taps do not repay a loop.
        partial.update().unroll(r.y)
    if staged is not None:
        staged.compute_at(output, strip).vectorize(lane)
    return output
