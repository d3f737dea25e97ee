"""Winograd's F(4x4, 3x3): a 3x3 convolution of stride 1 in a quarter of the multiplications.

Along one axis, four outputs of a three-tap filter g over six inputs d are `A @ ((G @ g) * (B @ d))`: evaluate both as
polynomials at 0, 1, -1, 2, -2 and infinity, multiply, and interpolate. In two dimensions each 6x6 patch gives a 4x4
tile for 36 multiplications, not 144, and the sum over input channels becomes 36 independent matrix products.
(Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2015.)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

import halidepy as hl
from dnn.schedules import direct
from dnn.schedules.blocked import Finish, Value, aligned_empty, block, in_blocks, lane, n, padded, x, y
from dnn.schedules.direct import Channels, Convolution
from dnn.schedules.loops import repeat_small_tile, run_as_tasks, unroll_tile
from dnn.schedules.machine import FEW_TASKS, FLOAT_BYTES, MEMORY_BYTES, Machine, ceil_div, even_piece

TILE, PATCH = 4, 6
POINTS = PATCH * PATCH

TRANSFORM_CYCLES = 250
"""What transforming one block of one tile takes, in either direction, with its trips through the cache."""
ENOUGH_TILES = 12
"""A strip with this many tiles fills the registers."""
SHARED_WEIGHTS = 1.25
"""Transformed weights up to this many times the cache are reread by each core for strips of its own."""
BIG_STRIP = 4
"""Otherwise the cores work on one strip together, whose transforms may take this many times the cache. They may also
take half as much as the weights, since rereading those for another strip costs more than leaving the cache."""

G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


def evaluate(d: Sequence[Value]) -> list[hl.Expr]:
    """B @ d. The rows for opposite points share their even and odd halves."""
    even_1, odd_1 = d[4] - 4 * d[2], d[3] - 4 * d[1]
    even_2, odd_2 = d[4] - d[2], d[3] - d[1]
    at_zero, at_infinity = even_2 + 4 * (d[0] - d[2]), d[5] - d[3] - 4 * odd_2
    return [at_zero, even_1 + odd_1, even_1 - odd_1, even_2 + 2 * odd_2, even_2 - 2 * odd_2, at_infinity]


def interpolate(m: Sequence[Value]) -> list[hl.Expr]:
    """A @ m."""
    even_1, odd_1, even_2, odd_2 = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [m[0] + even_1 + even_2, odd_1 + 2 * odd_2, even_1 + 4 * even_2, odd_1 + 8 * odd_2 + m[5]]


def pack(weights: NDArray[np.float32], lanes: int) -> NDArray[np.float32]:
    """G @ g @ G.T for OIHW weights, as (point row, point column, block, input channel, lane)."""
    taps = in_blocks(weights.transpose(2, 3, 0, 1), lanes, 2)
    points = aligned_empty((PATCH, PATCH, *taps.shape[2:]), np.float32)
    np.matmul(np.kron(G, G).astype(np.float32), taps.reshape(9, -1), out=points.reshape(POINTS, -1))
    return points


class Strips(NamedTuple):
    """The image is transformed a few rows of tiles at a time, so that the transforms stay in cache."""

    across: int
    down: int
    """Tiles in one strip."""
    in_image: int
    images: int
    """How many small images make one strip together, so as to share one reading of the weights."""
    are_tasks: bool
    """Whether each core takes whole strips, or all cores share each stage of one strip."""

    @property
    def tiles(self) -> int:
        return self.across * self.down


def choose_strips(conv: Convolution, machine: Machine) -> Strips:
    across, down = ceil_div(conv.columns.outputs, TILE), ceil_div(conv.rows.outputs, TILE)
    rows = even_piece(down, ceil_div(ENOUGH_TILES, across))
    weight_bytes = POINTS * conv.inputs * conv.outputs * FLOAT_BYTES
    if weight_bytes <= SHARED_WEIGHTS * machine.cache_bytes and conv.batch * ceil_div(down, rows) >= FEW_TASKS // 2:
        return Strips(across, rows, ceil_div(down, rows), images=1, are_tasks=True)
    row_bytes = POINTS * across * (conv.inputs + conv.outputs) * FLOAT_BYTES
    most_rows = max(BIG_STRIP * machine.cache_bytes, weight_bytes // 2) // row_bytes
    rows = even_piece(down, most_rows)
    return Strips(across, rows, ceil_div(down, rows), even_piece(conv.batch, most_rows // down), are_tasks=False)


def applies(conv: Convolution) -> bool:
    axes = conv.rows, conv.columns
    return conv.groups == 1 and all((axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) for axis in axes)


def saves_time(conv: Convolution, machine: Machine) -> bool:
    """Few channels do not repay the transforms, nor few pixels the reading of four times the weights."""
    if not applies(conv):
        return False
    input_blocks, blocks = ceil_div(conv.inputs, machine.lanes), ceil_div(conv.outputs, machine.lanes)
    tap_reading = conv.inputs * blocks * machine.vector_bytes / MEMORY_BYTES

    row = machine.cycles(direct.choose_tile(conv, machine), blocks, conv.columns.outputs)
    directly = conv.batch * conv.rows.outputs * conv.terms * row + 9 * tap_reading

    strips = choose_strips(conv, machine)
    products = POINTS * conv.inputs * machine.cycles(machine.tile(blocks, strips.tiles), blocks, strips.tiles)
    transforms = strips.tiles * (input_blocks + blocks) * TRANSFORM_CYCLES
    readings = 1 if strips.are_tasks else ceil_div(conv.batch, strips.images) * strips.in_image
    return conv.batch * strips.in_image * (products + transforms) + readings * POINTS * tap_reading < directly


def convolve(
    conv: Convolution, image: hl.ImageParam, weights: hl.ImageParam, finish: Finish, machine: Machine
) -> hl.Func:
    strips, lanes = choose_strips(conv, machine), machine.lanes
    i, j, t, strip, ni = (hl.Var(name) for name in ("i", "j", "t", "strip", "ni"))
    half_in, patches, products, half_out, tiles, output = (
        hl.Func(name) for name in ("half_in", "patches", "products", "half_out", "tiles", "winograd")
    )

    # Tile t of a strip is transformed along x, giving point i, and then along y, giving point j.
    staged = padded(image, conv.rows, conv.columns, 0.0)
    left = t % strips.across * TILE - conv.columns.before
    top = (strip * strips.down + t // strips.across) * TILE - conv.rows.before
    half_in[lane, i, y, t, block, strip, n] = hl.mux(
        i, evaluate([staged[lane, left + k, top + y, block, n] for k in range(PATCH)])
    )
    patches[lane, t, block, i, j, strip, n] = hl.mux(
        j, evaluate([half_in[lane, i, k, t, block, strip, n] for k in range(PATCH)])
    )

    channels = Channels.of(conv.inputs, lanes)
    r = hl.RDom([(0, channels.run), (0, channels.runs)], "r")
    input_lane, input_block = channels.place(hl.i32(r.y), r.x)
    sums = hl.Func("sums")
    sums[lane, t, block, i, j, strip, n] = hl.f32(0)
    sums[lane, t, block, i, j, strip, n] += (
        weights[lane, r.y * channels.run + r.x, block, i, j] * patches[input_lane, t, input_block, i, j, strip, n]
    )
    products[lane, t, block, i, j, strip, n] = sums[lane, t, block, i, j, strip, n]

    half_out[lane, x, j, t, block, strip, n] = hl.mux(
        x, interpolate([products[lane, t, block, k, j, strip, n] for k in range(PATCH)])
    )
    tiles[lane, x, y, t, block, strip, n] = hl.mux(
        y, interpolate([half_out[lane, x, k, t, block, strip, n] for k in range(PATCH)])
    )
    own_tile = y // TILE % strips.down * strips.across + x // TILE
    value = tiles[lane, x % TILE, y % TILE, own_tile, block, y // (TILE * strips.down), n]
    output[lane, x, y, block, n] = finish(value, (lane, x, y, block, n))

    output.split(y, strip, y, TILE * strips.down, hl.TailStrategy.GuardWithIf)
    output.split(n, n, ni, strips.images, hl.TailStrategy.GuardWithIf)
    output.reorder(lane, x, y, ni, block, strip, n).vectorize(lane)
    each_strip = run_as_tasks(output, [strip, n], strips.are_tasks)
    for func in (patches, products, tiles):
        func.bound(lane, 0, lanes).bound(t, 0, strips.tiles)

    patches.compute_at(output, each_strip).reorder(lane, j, i, t, n, block).vectorize(lane).unroll(j).unroll(i)
    half_in.compute_at(patches, t).vectorize(lane).unroll(i).unroll(y)
    staged.compute_at(patches, n).vectorize(lane)

    tile = machine.tile(ceil_div(conv.outputs, lanes), strips.tiles)
    ti, bi, shift = hl.Var("ti"), hl.Var("bi"), hl.TailStrategy.ShiftInwards
    products.compute_at(output, each_strip).split(t, t, ti, tile.pixels, shift).split(
        block, block, bi, tile.vectors, shift
    )
    products.reorder(lane, ti, bi, t, n, block, i, j).vectorize(lane).unroll(ti).unroll(bi)
    run_as_tasks(products, [i, j], not strips.are_tasks)
    unroll_tile(sums.compute_at(products, t), lane, t, block)
    unroll_tile(sums.update().reorder(lane, block, t, r.x, r.y), lane, block, t)
    repeat_small_tile(sums.update(), r.x, channels.run, tile)

    tiles.compute_at(output, ni).bound(x, 0, TILE).bound(y, 0, TILE)
    tiles.reorder(lane, y, x, t).vectorize(lane).unroll(y).unroll(x)
    half_out.compute_at(tiles, t).vectorize(lane).unroll(x).unroll(j)
    if not strips.are_tasks:
        patches.parallel(block)
        output.parallel(block)
    return output
