"""Convolution on plain images, with its vectors along the rows.

A vector of output channels is mostly wasted on a layer that has only a few, as the last of a network that makes a
picture or a sound does. Here the roles are swapped: pixels fill the lanes, and it is the weights that are broadcast.
They are read as they are, so they need not be constant.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import halidepy as hl
from dnn.kernels.algorithm import at_run_time
from dnn.kernels.blocked import Axis, clamped, lane, n, x, y
from dnn.kernels.call import Strided
from dnn.kernels.convolution import Convolution
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.loops import compute_in_tiles, expect_extent, run_as_tasks, unroll_tile
from dnn.kernels.machine import FLOAT_BYTES, TASKS, Machine, Tile, expected
from dnn.kernels.site import Destination, Site
from dnn.optimize.fusion import Operand
from dnn.optimize.layout import reshaped
from dnn.sizes import ceil_div, is_fixed, maximum, minimum, typical

WIDEST_TILE = 4
MOST_OUTPUTS = 6
"""The most output channels in a tile."""
UNALIGNED = 1.4
"""How much slower it runs because nearly every vector that it loads lies across two cache lines."""
COPY_CYCLES = 8
"""What copying one vector costs. The input is padded, and must often come out of blocks first."""

channel, vector = hl.vars("channel vector")


class Planar(NamedTuple):
    rows: Axis
    columns: Axis
    tile: Tile
    """Vectors of pixels, for each of several output channels."""
    lanes: int
    inputs_in_group: int
    outputs_in_group: int
    strip_rows: int
    tiles_in_task: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (image, weights), rows, columns, tile, lanes = inputs, self.rows, self.columns, self.tile, self.lanes
        staged, sums, output = hl.Func("padded"), hl.Func("sums"), hl.Func("planar")
        phase, group, guard = hl.Var("phase"), hl.Var("group"), hl.TailStrategy.GuardWithIf
        # Under a stride, each row is dealt out into phases, so that a tap reads neighbours.
        column = x * columns.stride + phase - columns.before
        inside = (column >= 0) & (column < columns.size) & (y >= 0) & (y < rows.size)
        element = image[clamped(hl.likely(column), columns.size), clamped(y, rows.size), channel, n]
        staged[x, phase, y, channel, n] = hl.select(inside, hl.likely(element), 0.0)

        r = hl.RDom([(0, columns.kernel), (0, rows.kernel), (0, self.inputs_in_group)], "r")
        offset, source = r.x * columns.dilation, group * self.inputs_in_group + r.z
        here = lane, vector, channel, y, n, group
        sums[here] = hl.f32(0)
        sums[here] += (
            staged[
                vector * lanes + lane + offset // columns.stride,
                offset % columns.stride,
                rows.position(y, r.y),
                source,
                n,
            ]
            * weights[r.x, r.y, r.z, group * self.outputs_in_group + channel]
        )
        at = x, y, channel, group, n
        output[at] = epilogue(sums[x % lanes, x // lanes, channel, y, n, group], at)

        ci, x_task, strip = hl.vars("ci x_task strip")
        expect_extent(output, channel, tile.pixels)
        output.split(x, x, vector, tile.vectors * lanes, guard).split(vector, vector, lane, lanes)
        output.split(channel, channel, ci, tile.pixels, hl.TailStrategy.ShiftInwards)
        output.split(x, x_task, x, self.tiles_in_task, guard).split(y, strip, y, self.strip_rows, guard)
        output.reorder(lane, vector, ci, channel, x, y, x_task, strip, group, n).vectorize(lane).never_partition_all()
        task = run_as_tasks(output, [x_task, strip, group, n])
        compute_in_tiles(sums, output, channel, ci, [(vector, tile.vectors), (channel, tile.pixels)], is_rolled=True)
        for func in sums, sums.in_():
            func.bound(lane, 0, lanes)
        unroll_tile(sums.update().reorder(lane, vector, channel, r.x, r.y, r.z), lane, vector, channel)
        staged.compute_at(output, task).vectorize(x, lanes, hl.TailStrategy.RoundUp)
        return output


def applies(site: Site) -> bool:
    """A scheduler file's tile is of channels and pixels, and so asks for the kernels that have such tiles."""
    weights = site.step.inputs[1]
    if site.choice.tile and site.has_constant_weights:
        return False
    return site.is_on_images and not site.is_on_volumes and weights is not None and is_fixed(*weights.shape)


def _tile(conv: Convolution, machine: Machine) -> tuple[Tile, float]:
    """The best tile, and the cycles that one term takes over one row of one group."""
    vectors, outputs = ceil_div(expected(conv.columns.outputs)[0], machine.lanes), conv.outputs // conv.groups
    tiles = [
        Tile(width, count)
        for count in range(1, min(outputs, MOST_OUTPUTS) + 1)
        for width in range(1, (WIDEST_TILE if count > 2 else 2 * WIDEST_TILE) + 1)
        if width * (count + 1) < machine.registers
    ]
    cycles = {tile: machine.cycles(tile, vectors, outputs, is_cached=True) for tile in tiles}
    best = min(tiles, key=cycles.__getitem__)
    return best, cycles[best]


def cycles(site: Site) -> float:
    conv, machine = Convolution.at(site), site.machine
    if typical(conv.columns.outputs) < 2 * machine.lanes:  # It could save too little to repay compiling it.
        return math.inf
    copying = typical(math.prod(site.input_shape) + math.prod(site.output_shape)) / machine.lanes * COPY_CYCLES
    rows = typical(conv.batch * conv.rows.outputs) * conv.groups
    return rows * conv.terms * _tile(conv, machine)[1] * UNALIGNED + copying


def add(site: Site) -> None:
    conv, machine, (image, weights, bias) = Convolution.at(site), site.machine, [*site.step.node.inputs, ""][:3]
    rows, columns, inputs, outputs = conv.rows, conv.columns, conv.inputs // conv.groups, conv.outputs // conv.groups
    if site.has_constant_weights:
        scale, chain = site.folded(in_usual_form=False)
        taps = site.packed("planar", scale, 0, lambda weights: weights.copy())._replace(compiled_in=0)
    else:
        chain, stored = site.chain(), site.layouts.plain(weights)
        taps = Strided.dense(reshaped(stored, (conv.outputs, inputs, rows.kernel, columns.kernel)), 0)
        if bias:
            chain = chain.preceded_by(operator.add, Operand(bias, (1, conv.outputs, *[1] * len(site.input_shape[2:]))))

    tile, _ = _tile(conv, machine)
    width, tasks = tile.vectors * machine.lanes, ceil_div(TASKS, conv.batch * conv.groups)
    # A task's padded copy stays in cache.
    most_pixels = machine.cache_bytes // (2 * inputs * FLOAT_BYTES * columns.stride)
    tiles, most_tiles = ceil_div(columns.outputs, width), max(most_pixels // (2 * rows.footprint(1) * width), 1)
    tiles_in_task = minimum(ceil_div(tiles, ceil_div(tasks, rows.outputs)), most_tiles)
    most_rows = maximum(most_pixels // (tiles_in_task * width * rows.stride), rows.footprint(1))
    counts = inputs, outputs, minimum(ceil_div(rows.outputs, tasks), most_rows), tiles_in_task
    algorithm = Planar(
        rows.compiling_in(), columns.compiling_in("stride"), tile, machine.lanes, *map(at_run_time, counts)
    )
    source = reshaped(site.layouts.plain(image), (conv.batch, conv.inputs, rows.size, columns.size))

    def add_call(destination: Destination) -> None:
        output, *operands = (
            each.reshape((each.shape[0], *((1, 1) if each.shape[1] == 1 else (conv.groups, outputs)), *each.shape[2:]))
            for each in (destination.output, *destination.operands)
        )
        sources, work = [Strided.dense(source, 0).never_empty(), taps], output.size * conv.terms // machine.lanes
        site.calls.add(algorithm, sources, Strided.dense(output, 0), work, destination.chain, operands)

    site.add_on_rows(chain, (1, 1, len(site.output_shape) - 3, 1), add_call)
