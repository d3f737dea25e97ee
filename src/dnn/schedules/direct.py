"""Convolution as it is defined, on blocked images: dense, grouped, strided, dilated or pointwise.

parallel task:                      # some output channels of a strip of the image
  copy the strip's input, with its padding
  for each tile of output channels, row, tile of pixels:
    for each tap, input channel:    # no test of any kind in here
      sums[pixel, block] += weights[block] * broadcast(input[pixel])     # unrolled, in registers
    store finish(sums)
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import halidepy as hl
from dnn.schedules.blocked import Axis, Finish, block, in_blocks, lane, n, padded, x, y
from dnn.schedules.loops import repeat_small_tile, run_as_tasks, unroll_tile
from dnn.schedules.machine import FEW_TASKS, FLOAT_BYTES, PARALLEL_WORK, TASKS, Machine, Tile, ceil_div, even_piece

UNROLLED_CHANNELS = 4
"""A loop over no more input channels than this, as in a network's first layer, is too short to be worth its test."""
UNROLLED_PRODUCTS = 96
"""With a run of channels unrolled, each load moves by one fixed stride, which a processor's prefetcher can follow.
A run of more products than this takes too long to compile."""
RUNS_AHEAD = 2
"""A pixel's blocks are a whole plane apart, which the processor's own prefetcher does not follow, and another core
has often just written them. Two runs of arithmetic last about as long as a line takes to come from that core."""


@dataclass(frozen=True)
class Convolution:
    batch: int
    inputs: int
    outputs: int
    """Channels, over all groups."""
    groups: int
    rows: Axis
    columns: Axis

    @property
    def terms(self) -> int:
        """How many products make one output."""
        return self.inputs // self.groups * self.rows.kernel * self.columns.kernel

    def as_one_row(self) -> Convolution:
        """A pointwise convolution does not care where rows end, and tiles fit one long row better."""
        pixels = self.rows.size * self.columns.size
        return replace(self, rows=Axis(1, 1), columns=Axis(pixels, pixels))

    def with_whole_blocks(self, lanes: int) -> Convolution:
        """Merge neighbouring groups until no block of outputs belongs to two."""
        fits = (count for count in range(self.groups, 1, -1) if self.groups % count == 0)
        return replace(self, groups=next((count for count in fits if self.outputs // count % lanes == 0), 1))


def pack(weights: NDArray[np.float32], conv: Convolution, lanes: int) -> NDArray[np.float32]:
    """OIHW weights in the order in which they are read: (block, tap row, tap column, input channel, lane)."""
    outputs, inputs, *kernel = weights.shape
    merged = conv.inputs // conv.groups // inputs
    if merged > 1:
        # Each of the groups that were merged keeps to its own inputs, by having zeros for the others'.
        parts = weights.reshape(conv.groups, merged, -1, inputs, *kernel)
        wide = np.zeros((*parts.shape[:3], merged, inputs, *kernel), np.float32)
        for part in range(merged):
            wide[:, part, :, part] = parts[:, part]
        weights = wide.reshape(outputs, merged * inputs, *kernel)
    return in_blocks(weights.transpose(0, 2, 3, 1), lanes, 0)


class Channels(NamedTuple):
    """A loop over channels in runs that stay within a block, so that the inner loop steps through memory."""

    run: int
    runs: int
    lanes: int

    @classmethod
    def of(cls, count: int, lanes: int) -> Channels:
        run = math.gcd(count, lanes)
        return cls(run, count // run, lanes)

    def place(self, run: hl.Expr, step: hl.RVar) -> tuple[hl.Expr, hl.Expr]:
        """The lane and the block of a channel."""
        runs_in_block = self.lanes // self.run
        return run % runs_in_block * self.run + step, run // runs_in_block


class Task(NamedTuple):
    """How much of the output one parallel task computes."""

    channel_tiles: int
    rows: int
    pixel_tiles: int


def choose_task(conv: Convolution, tile: Tile, machine: Machine) -> Task:
    """Every task reads all of one operand and its own part of the other, so share the smaller if it fits in cache."""
    channel_tiles = ceil_div(ceil_div(conv.outputs, machine.lanes), tile.vectors)
    rows, pixel_tiles = conv.rows.outputs, ceil_div(conv.columns.outputs, tile.pixels)
    weight_bytes = conv.outputs * conv.terms * FLOAT_BYTES
    image_bytes = conv.inputs // conv.groups * conv.rows.size * conv.columns.size * FLOAT_BYTES

    shares_weights = conv.groups == 1 and weight_bytes <= min(machine.cache_bytes, conv.batch * image_bytes)
    if shares_weights:
        tiles_in_task = channel_tiles
        strips = max(ceil_div(TASKS, conv.batch), ceil_div(4 * image_bytes, machine.cache_bytes))
    else:
        tiles_in_task = 1
        strips = max(ceil_div(FEW_TASKS, conv.batch * channel_tiles), ceil_div(image_bytes, machine.cache_bytes))
    if rows == 1:
        return Task(tiles_in_task, 1, ceil_div(pixel_tiles, strips))
    return Task(tiles_in_task, even_piece(rows, ceil_div(rows, strips)), pixel_tiles)


def choose_tile(conv: Convolution, machine: Machine) -> Tile:
    blocks_in_group = ceil_div(conv.outputs // conv.groups, machine.lanes)
    return machine.tile(blocks_in_group, conv.columns.outputs, conv.terms, whole=conv.groups > 1)


def convolve(
    conv: Convolution, image: hl.ImageParam, image_lanes: int, weights: hl.ImageParam, finish: Finish, machine: Machine
) -> hl.Func:
    """The image is only ever read one value at a time, so it may have any number of lanes, or be plain."""
    rows, columns, lanes = conv.rows, conv.columns, machine.lanes
    staged = padded(image, rows, columns, 0.0) if rows.is_padded or columns.is_padded else None
    tile = choose_tile(conv, machine)
    output = in_register_tiles(conv, image if staged is None else staged, image_lanes, weights, finish, tile, lanes)

    size, guard = choose_task(conv, tile, machine), hl.TailStrategy.GuardWithIf
    x_task, y_task, block_task = (hl.Var(name) for name in ("x_task", "y_task", "block_task"))
    output.split(x, x_task, x, size.pixel_tiles, guard).split(y, y_task, y, size.rows, guard)
    output.split(block, block_task, block, size.channel_tiles, guard)
    output.reorder(x, y, block, x_task, y_task, n, block_task)
    work = conv.batch * rows.outputs * columns.outputs * ceil_div(conv.outputs, lanes) * conv.terms
    task = run_as_tasks(output, [x_task, y_task, n, block_task], work >= PARALLEL_WORK)
    if staged is not None:
        staged.compute_at(output, task)
        if image_lanes > 1:
            staged.bound(lane, 0, image_lanes).vectorize(lane)
        else:
            staged.vectorize(x, lanes, guard)
    return output


def in_register_tiles(
    conv: Convolution,
    source: hl.ImageParam | hl.Func,
    source_lanes: int,
    weights: hl.ImageParam,
    finish: Finish,
    tile: Tile,
    lanes: int,
) -> hl.Func:
    """The convolution of a padded source, with `x` and `block` counting tiles. The caller orders those loops."""
    rows, columns = conv.rows, conv.columns
    channels = Channels.of(conv.inputs // conv.groups, source_lanes)
    r = hl.RDom([(0, channels.run), (0, channels.runs), (0, columns.kernel), (0, rows.kernel)], "r")
    step, run, tap_x, tap_y = r.x, r.y, r.z, r.w
    group = block // (conv.outputs // conv.groups // lanes) if conv.groups > 1 else hl.i32(0)
    input_lane, input_block = channels.place(group * channels.runs + run, step)
    sums, output = hl.Func("sums"), hl.Func("convolution")
    sums[lane, x, y, block, n] = hl.f32(0)
    sums[lane, x, y, block, n] += (
        weights[lane, run * channels.run + step, tap_x, tap_y, block]
        * source[input_lane, columns.position(x, tap_x), rows.position(y, tap_y), input_block, n]
    )
    output[lane, x, y, block, n] = finish(sums[lane, x, y, block, n], (lane, x, y, block, n))

    xi, bi, shift = hl.Var("xi"), hl.Var("bi"), hl.TailStrategy.ShiftInwards
    output.split(x, x, xi, tile.pixels, shift).split(block, block, bi, tile.vectors, shift)
    output.reorder(lane, xi, bi, x, y, block).vectorize(lane).unroll(bi)
    if finish.is_costly:
        unroll_tile(sums.in_().compute_at(output, x), lane, x, block)
    else:
        output.unroll(xi)
    unroll_tile(sums.compute_at(output, x), lane, x, block)
    # With blocks inside pixels, a tile's weights stay in registers while each pixel is broadcast in turn.
    unroll_tile(sums.update().reorder(lane, block, x, step, run, tap_x, tap_y, y, n), lane, block, x)
    if conv.inputs // conv.groups <= UNROLLED_CHANNELS:
        sums.update().unroll(step).unroll(run)
    elif tile.vectors * tile.pixels * channels.run <= UNROLLED_PRODUCTS:
        sums.update().unroll(step)
    else:
        repeat_small_tile(sums.update(), step, channels.run, tile)
    if isinstance(source, hl.ImageParam) and source_lanes > 1 and channels.runs > RUNS_AHEAD:
        sums.update().prefetch(source, run, run, RUNS_AHEAD)
    return output
