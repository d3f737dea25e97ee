"""Convolution in groups that are narrower than a vector, on blocked images.

The direct kernel would broadcast each input channel to all lanes, most of which belong to other groups. Here each lane
keeps its own input channel, and has a sum for every output of its group. With groups of 2:

    lanes         a b c d       input channels
    sums[0]       A B C D       what each adds to the output in its own lane
    sums[1]       B A D C       and to the next of its group, going round

So no product is wasted, and the lanes change places only once, at the end.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.kernels import direct
from dnn.kernels.algorithm import at_run_time
from dnn.kernels.blocked import HERE, Axis, block, lane, n, padded, plane_and_row_of_taps, x, y
from dnn.kernels.convolution import Convolution
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.loops import compute_in_tiles, run_as_tasks, unroll_tile
from dnn.kernels.machine import FEW_TASKS, Machine, Tile, even_piece, expected
from dnn.kernels.site import Site
from dnn.optimize.layout import in_blocks
from dnn.sizes import ceil_div, maximum, minimum

MOST_PIXELS = 8
STRIP_BYTES = 64 * 1024


class Narrow(NamedTuple):
    rows: Axis
    columns: Axis
    planes: Axis | None
    tile: Tile
    """Its vectors are as many as a group has channels."""
    lanes: int
    strip_rows: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (image, weights), rows, columns, (width, pixels) = inputs, self.rows, self.columns, self.tile
        staged, turn = padded(image, rows, columns, 0.0, self.planes), hl.Var("turn")
        r = hl.RDom([(0, axis.kernel) for axis in (columns, rows, self.planes) if axis], "r")
        taps = [r[axis] for axis in range(r.dimensions())]
        plane, row_of_taps = plane_and_row_of_taps(self.planes, rows, *taps[1:])
        sums, output = hl.Func("sums"), hl.Func("narrow")
        sums[lane, turn, x, y, n, block] = hl.f32(0)
        sums[lane, turn, x, y, n, block] += (
            weights[lane, turn, r.x, row_of_taps, block]
            * staged[lane, columns.position(x, r.x), rows.position(y, r.y), plane, block]
        )
        parts = [sums[lane // width * width + (lane - each) % width, each, x, y, n, block] for each in range(width)]
        output[HERE] = epilogue(functools.reduce(operator.add, parts), HERE)

        xi, strip, guard = hl.Var("xi"), hl.Var("strip"), hl.TailStrategy.GuardWithIf
        output.split(x, x, xi, pixels, guard).split(y, strip, y, self.strip_rows, guard).vectorize(lane)
        task = run_as_tasks(output.reorder(block, strip), [block, strip, n])
        output.never_partition_all()
        compute_in_tiles(sums, output, x, xi, [(turn, width), (x, pixels)], epilogue.is_costly)
        unroll_tile(sums.update().reorder(lane, turn, x, *taps), lane, turn, x)
        staged.compute_at(output, task).bound(lane, 0, self.lanes).vectorize(lane)
        return output


def pack(weights: Array, lanes: int) -> Array:
    """From OIHW to (block, tap row, tap column, turn, lane)."""
    channels, width = weights.shape[:2]
    inputs, turns = np.arange(channels)[:, None], np.arange(width)
    outputs = inputs // width * width + (inputs + turns) % width
    return in_blocks(weights[outputs, inputs % width].transpose(0, 2, 3, 1), lanes)


def applies(site: Site) -> bool:
    if not direct.applies(site):
        return False
    conv, lanes = Convolution.at(site), site.machine.lanes
    width = conv.inputs // conv.groups
    return conv.groups > 1 and conv.inputs == conv.outputs and width < lanes and lanes % width == 0


def _tile(conv: Convolution, machine: Machine) -> Tile:
    """One weight at a time is enough to keep, beside each pixel and its sums."""
    width, pixels = conv.inputs // conv.groups, expected(conv.columns.outputs)[0]
    tiles = [Tile(width, count) for count in range(min((machine.registers - 1) // (width + 1), MOST_PIXELS), 0, -1)]
    return min(tiles, key=lambda tile: machine.cycles(tile, width, pixels))


def add(site: Site) -> None:
    conv, machine, (scale, chain) = Convolution.at(site), site.machine, site.folded()
    blocks, rows, columns = ceil_div(conv.outputs, machine.lanes), conv.rows, conv.columns
    row_bytes = columns.footprint(columns.outputs) * machine.vector_bytes * rows.stride
    most = maximum(STRIP_BYTES // row_bytes, 2 * rows.footprint(1))
    strip_rows = even_piece(
        rows.outputs, minimum(most, ceil_div(rows.outputs, ceil_div(FEW_TASKS, blocks * conv.batch)))
    )
    axes = rows.compiling_in(), columns.compiling_in("stride"), conv.planes and conv.planes.compiling_in()
    algorithm = Narrow(*axes, _tile(conv, machine), machine.lanes, at_run_time(strip_rows))
    weights = site.packed(("narrow", machine.lanes), scale, 0, lambda weights: pack(weights, machine.lanes))
    destination = site.destination(chain, blocked=True)
    inputs = [site.image().never_empty(), weights._replace(compiled_in=2)]
    site.add_on_blocks(algorithm, inputs, destination, math.prod(destination.output.shape[:-1]) * conv.terms)
