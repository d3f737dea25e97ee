"""Winograd's F(4x4, 3x3): a 3x3 convolution of stride 1 in a quarter of the multiplications.

The idea shows in the smallest case. Two outputs of the filter g = [1, 2, 3] over the inputs d = [1, 2, 3, 4] are 14 and
20, and take six multiplications. These four are enough, since the sums of g are worked out once, beforehand:

    m0 = (d0 - d2) * g0                 = -2
    m1 = (d1 + d2) * (g0 + g1 + g2)/2   = 15         y0 = m0 + m1 + m2 = 14
    m2 = (d2 - d1) * (g0 - g1 + g2)/2   =  1         y1 = m1 - m2 - m3 = 20
    m3 = (d1 - d3) * g2                 = -6

In matrices that is `A @ ((G @ g) * (B @ d))`: evaluate two polynomials at some points, multiply, and interpolate. Here
the points are 0, 1, -1, 2, -2 and infinity, which give four outputs from six inputs. In two dimensions each 6x6 patch
gives a 4x4 tile for 36 multiplications, not 144, and the sum over input channels becomes 36 matrix products:

    weights  = G g G'                   once, in `pack`
    for each strip of tiles:
      patches  = B d B'                 for each tile and input channel
      products = weights @ patches      at each of the 36 points, summed over the input channels
      tiles    = A products A'          for each tile and output channel
      store epilogue(tiles)

A transform serves every channel on the other side of the product, so with many channels it costs little.
(Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2015.)
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.kernels import direct, packing
from dnn.kernels.algorithm import Algorithm, at_run_time
from dnn.kernels.blocked import HERE, Axis, block, clamped, lane, x, y, zero_outside
from dnn.kernels.call import Strided
from dnn.kernels.channels import Channels
from dnn.kernels.convolution import Convolution
from dnn.kernels.epilogue import Element, Epilogue
from dnn.kernels.loops import compute_in_tiles, unroll_tile
from dnn.kernels.machine import FEW_TASKS, FLOAT_BYTES, Machine, Tile, even_piece
from dnn.kernels.site import Site
from dnn.optimize.fusion import Chain
from dnn.optimize.layout import in_blocks
from dnn.optimize.memory import aligned_empty
from dnn.sizes import ceil_div, same, typical

TILE, PATCH = 4, 6
POINTS = PATCH * PATCH

TRANSFORM_CYCLES = 250
"""What transforming one block of one tile takes, in either direction, with its trips through the cache."""
ENOUGH_TILES = 12
"""A strip with this many tiles fills the registers."""
CACHED_WEIGHTS = 1.25
"""Transformed weights of more than this many times the cache come from further off, so a strip is twice as long."""
BIG_STRIP = 4
"""With too few strips to share out, the cores work on one together, which may take this many times the cache."""

G = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24


def evaluate(d: Sequence[Element]) -> list[hl.Expr]:
    """B @ d. The rows for opposite points share their even and odd halves."""
    even_1, odd_1 = d[4] - 4 * d[2], d[3] - 4 * d[1]
    even_2, odd_2 = d[4] - d[2], d[3] - d[1]
    at_zero, at_infinity = even_2 + 4 * (d[0] - d[2]), d[5] - d[3] - 4 * odd_2
    return [at_zero, even_1 + odd_1, even_1 - odd_1, even_2 + 2 * odd_2, even_2 - 2 * odd_2, at_infinity]


def interpolate(m: Sequence[Element]) -> list[hl.Expr]:
    """A @ m."""
    even_1, odd_1, even_2, odd_2 = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [m[0] + even_1 + even_2, odd_1 + 2 * odd_2, even_1 + 4 * even_2, odd_1 + 8 * odd_2 + m[5]]


def pack(weights: Array, lanes: int) -> Array:
    """G @ g @ G.T for OIHW weights, as (block, point row, point column, plane of taps, input channel, lane)."""
    weights = packing.with_whole_runs(weights, lanes)
    outputs, inputs = weights.shape[:2]
    taps = in_blocks(weights.reshape(outputs, inputs, -1, 9).transpose(0, 3, 2, 1), lanes)
    points = aligned_empty((len(taps), PATCH, PATCH, *taps.shape[2:]), np.float32)
    matrices = points.reshape(len(taps), POINTS, -1)
    np.matmul(np.kron(G, G).astype(np.float32), taps.reshape(len(taps), 9, -1), out=matrices)
    return points


class Strips(NamedTuple):
    """All the images' tiles are numbered in reading order, and transformed a strip at a time, within the cache."""

    across: int
    down: int
    """Tiles in an image."""
    total: int
    length: int
    """Tiles in all, and in one strip."""
    in_task: int
    """Strips in a task: either one, or all of them, and then the cores share the work on each strip."""
    tile: Tile
    """The register tile of the products, whose pixels are tiles of the image."""

    @classmethod
    def of(cls, conv: Convolution, machine: Machine, choose: Callable[[int, int], Tile]) -> Strips:
        """`choose` gives the register tile for so many blocks and tiles of the image."""
        across, down = ceil_div(conv.columns.outputs, TILE), ceil_div(conv.rows.outputs, TILE)
        total, weight_bytes = conv.batch * down * across, POINTS * conv.depth * conv.outputs * FLOAT_BYTES
        tile = choose(ceil_div(conv.outputs, machine.lanes), total)
        least = ENOUGH_TILES * (1 if weight_bytes <= CACHED_WEIGHTS * machine.cache_bytes else 2)
        if typical(total) >= least * FEW_TASKS // 2:
            return cls(across, down, total, ceil_div(least, tile.pixels) * tile.pixels, 1, tile)
        tile_bytes = POINTS * (conv.depth + tile.vectors * machine.lanes) * FLOAT_BYTES
        most = BIG_STRIP * machine.cache_bytes // (tile_bytes * tile.pixels)
        return cls(across, down, total, even_piece(ceil_div(total, tile.pixels), most) * tile.pixels, total, tile)

    def corner(self, t: hl.Expr | hl.Var | hl.RVar) -> tuple[hl.Expr, hl.Expr, hl.Expr]:
        """The column and the row of a tile's first output, and its image."""
        row = t // self.across
        return t % self.across * TILE, row % self.down * TILE, row // self.down


class Winograd(NamedTuple):
    rows: Axis
    columns: Axis
    planes: Axis | None
    """A volume's planes of taps are summed over like its input channels."""
    channels: Channels
    strips: Strips

    def define(self, inputs: Sequence[hl.ImageParam | hl.Func], epilogue: Epilogue) -> hl.Func:
        (image, weights), rows, columns, channels, strips = inputs, self.rows, self.columns, self.channels, self.strips
        assert isinstance(weights, hl.ImageParam)
        i, j, t, tap = hl.vars("i j t tap")
        half_in, patches, sums, products, half_out, tiles, output = map(
            hl.Func, ("half_in", "patches", "sums", "products", "half_out", "tiles", "winograd")
        )

        # Tile t is transformed along x, giving point i, and then along y, giving point j.
        left, top, n = strips.corner(hl.min(t, strips.total - 1))
        row = top - rows.before + y
        if planes := self.planes:  # A plane of padding is read as rows of padding.
            assert isinstance(image, hl.ImageParam)
            plane = planes.position(n % planes.outputs, tap)
            row = hl.select((plane >= 0) & (plane < planes.size), row, -1)
            n = clamped(n // planes.outputs * planes.size + plane, image.dim(3).extent())

        def pixel(column: hl.Expr) -> hl.Expr:
            value = image[lane, clamped(column, columns.size), clamped(row, rows.size), n, block]
            return zero_outside(value, column, columns.size)

        points = evaluate([pixel(left - columns.before + k) for k in range(PATCH)])
        half_in[lane, i, y, t, block, tap] = zero_outside(hl.mux(i, points), row, rows.size)
        points = evaluate([half_in[lane, i, k, t, block, tap] for k in range(PATCH)])
        patches[lane, t, block, tap, i, j] = hl.mux(j, points)

        r = hl.RDom([(0, channels.run), (0, channels.runs), (0, planes.kernel if planes else 1)], "r")
        channels.stop_at_last(r)
        input_lane, input_block = channels.place(hl.i32(r.y), r.x)
        own = hl.min(block, weights.dim(5).extent() - 1)
        sums[lane, t, block, i, j] = hl.f32(0)
        sums[lane, t, block, i, j] += (
            weights[lane, r.y * channels.run + r.x, r.z, i, j, own] * patches[input_lane, t, input_block, r.z, i, j]
        )
        products[lane, t, block, i, j] = sums[lane, t, block, i, j]

        half_out[lane, x, j, t, block] = hl.mux(x, interpolate([products[lane, t, block, k, j] for k in range(PATCH)]))
        tiles[lane, x, y, t, block] = hl.mux(y, interpolate([half_out[lane, x, k, t, block] for k in range(PATCH)]))

        # A strip is no rectangle of the output, so each tile is scattered to its place. One that sticks out of the
        # image stores its last column or row again. The outer clamps are only for bounds inference.
        place = hl.RDom([(0, TILE), (0, TILE), (0, strips.total)], "place")
        left, top, n = strips.corner(place.z)
        right, down = clamped(place.x, columns.outputs - left), clamped(place.y, rows.outputs - top)
        at = lane, clamped(left + right, columns.outputs), clamped(top + down, rows.outputs), n, block
        output[HERE] = hl.undef(epilogue.stored or hl.Float(32))
        output[at] = epilogue(tiles[lane, right, down, place.z, block], at)

        # With one task in all, the threads share the work on each strip. With many, those loops run on the spot.
        strip, task, scatter = hl.RVar("strip"), hl.RVar("task"), output.update().allow_race_conditions()
        tile, (ti, bi), guard = strips.tile, hl.vars("ti bi"), hl.TailStrategy.GuardWithIf
        scatter.split(place.z, strip, place.z, strips.length, guard).split(strip, task, strip, strips.in_task, guard)
        scatter.split(block, block, bi, tile.vectors, guard)
        scatter.reorder(lane, place.x, place.y, bi, place.z, block, strip, task).parallel(task).parallel(block)
        scatter.vectorize(lane).never_partition_all()
        if not epilogue.is_costly:
            scatter.unroll(place.x)

        patches.compute_at(output, strip).bound(lane, 0, channels.lanes).reorder(lane, j, i, block, tap, t).parallel(t)
        patches.vectorize(lane).unroll(j).never_partition_all()
        half_in.compute_at(patches, block).vectorize(lane).unroll(i).never_partition_all()

        # The products of a few output channels at a time are transformed back, before they can leave the cache.
        products.compute_at(output, block).split(t, t, ti, tile.pixels, hl.TailStrategy.RoundUp)
        products.bound_extent(block, tile.vectors).reorder(lane, block, ti, t, i, j).vectorize(lane).unroll(block)
        products.reorder_storage(lane, i, j, block, t).never_partition_all()
        compute_in_tiles(sums, products, t, ti, [(t, tile.pixels), (block, tile.vectors)], is_rolled=False)
        unroll_tile(sums.update().reorder(lane, block, t, r.x, r.y, r.z), lane, block, t)
        channels.unroll(sums.update(), r.x, r.y)

        tiles.compute_at(output, bi).bound(x, 0, TILE).bound(y, 0, TILE).reorder(lane, y, x).vectorize(lane).unroll(y)
        half_out.compute_at(output, bi).bound(x, 0, TILE).vectorize(lane).unroll(x)
        return output


def applies(site: Site) -> bool:
    if site.choice.winograd is False or not direct.applies(site):
        return False
    conv = Convolution.at(site)
    axes = conv.rows, conv.columns
    return conv.groups == 1 and all((axis.kernel, axis.stride, axis.dilation) == (3, 1, 1) for axis in axes)


def cycles(site: Site) -> float:
    """Few channels do not repay the transforms, nor few pixels the reading of four times the weights."""
    if site.choice.winograd:
        return 0
    conv, machine = Convolution.at(site), site.machine
    input_blocks, blocks = ceil_div(conv.depth, machine.lanes), ceil_div(conv.outputs, machine.lanes)
    strips = Strips.of(conv, machine, machine.tile)
    total = typical(strips.total)
    products = POINTS * conv.depth * machine.cycles(strips.tile, blocks, total)
    readings = 1 if same(strips.in_task, 1) else ceil_div(total, typical(strips.length))
    weight_bytes = POINTS * conv.depth * blocks * machine.vector_bytes
    return products + total * (input_blocks + blocks) * TRANSFORM_CYCLES + readings * machine.from_memory(weight_bytes)


def add(site: Site) -> None:
    lanes, (scale, chain) = site.machine.lanes, site.folded()
    add_call(site, chain, [site.packed(("winograd", lanes), scale, 0, lambda weights: pack(weights, lanes))])


def add_call(
    site: Site,
    chain: Chain,
    others: Sequence[Strided],
    within: Callable[[Winograd], Algorithm] = lambda winograd: winograd,
) -> None:
    conv, lanes = Convolution.at(site), site.machine.lanes
    choose = functools.partial(site.tile, (Winograd, chain.cache_key), terms=1, rows=POINTS * conv.depth)
    *counts, tile = Strips.of(conv, site.machine, choose)
    rows, columns = (axis.compiling_in("kernel", "stride", "dilation") for axis in (conv.rows, conv.columns))
    across, down, total, length, in_task = map(at_run_time, counts)
    algorithm = Winograd(
        rows,
        columns,
        conv.planes and conv.planes.compiling_in(),
        Channels.of(conv.inputs, lanes, tile),
        Strips(across, down, total, length, in_task, tile),
    )
    inputs, destination = [site.image().never_empty(), *others], site.destination(chain, blocked=True)
    site.add_on_blocks(within(algorithm), inputs, destination, math.prod(destination.output.shape[:-1]) * conv.terms)
