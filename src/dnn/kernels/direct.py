"""Convolution as it is defined, on blocked images: dense, grouped, strided, dilated or pointwise.

parallel task:                      # some output channels of a strip of the image
  copy the strip's input, with its padding
  for each tile of output channels, row, tile of pixels:
    for each tap, input channel:    # no test of any kind in here
      sums[pixel, block] += weights[block] * broadcast(input[pixel])     # unrolled, in registers
    store epilogue(sums), for the pixels that the image has

A signal is an image of one row, and a volume has one more loop over taps.

The tile, the stride along a row and the epilogue are compiled in. The sizes of the image and of the window, and the
numbers of channels, are not.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.kernels.algorithm import at_run_time
from dnn.kernels.blocked import HERE, Axis, block, clamped, lane, n, padded, plane_and_row_of_taps, x, y
from dnn.kernels.call import Strided
from dnn.kernels.channels import UNROLLED_CHANNELS, Channels
from dnn.kernels.convolution import Convolution
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.loops import compute_in_tiles, expect_extent, run_as_tasks, unroll_tile
from dnn.kernels.machine import FEW_TASKS, FLOAT_BYTES, TASKS, Machine, Tile, even_piece
from dnn.kernels.packing import packed_weights, packed_words
from dnn.kernels.site import Destination, Site, merged
from dnn.kernels.words import BFLOATS, FLOATS, Words
from dnn.optimize.fusion import Chain
from dnn.optimize.memory import Slot
from dnn.optimize.views import View
from dnn.sizes import ceil_div, maximum, same, typical

RUNS_AHEAD = 2
"""A pixel's blocks are a whole plane apart, which the processor's own prefetcher does not follow, and another core
has often just written them. Two runs of arithmetic last about as long as a line takes to come from that core."""

x_tile = hl.Var("x_tile")


class Sums(NamedTuple):
    """The inner loops of a convolution, which sum one register tile. Fused kernels put their own loops around them."""

    rows: Axis
    columns: Axis
    planes: Axis | None
    channels: Channels
    blocks_in_group: int | None
    tile: Tile
    skips_padding: bool
    words: Words

    @classmethod
    def of(cls, conv: Convolution, tile: Tile, source_lanes: int, lanes: int, words: Words = FLOATS) -> Sums:
        """The convolution's inputs and the source's lanes are counted in words."""
        has_one_tap = conv.rows.kernel == conv.columns.kernel == 1 and not conv.is_padded
        fixed = ("kernel", "dilation", "before") if has_one_tap else ()
        return cls(
            conv.rows.compiling_in(*fixed),
            conv.columns.compiling_in("stride", *fixed),
            conv.planes and conv.planes.compiling_in(),
            Channels.of(
                conv.inputs // conv.groups, source_lanes, tile, conv.groups > 1, words == FLOATS or not has_one_tap
            ),
            at_run_time(conv.outputs // conv.groups // lanes) if conv.groups > 1 else None,
            tile,
            conv.skips_padding,
            words,
        )

    def in_tiles(
        self,
        source: hl.ImageParam | hl.Func,
        weights: hl.ImageParam,
        epilogue: Epilogue,
        tail: hl.TailStrategy,
        start: hl.Expr | None = None,
    ) -> hl.Func:
        """The convolution of a padded source, with `x` and `block` counting tiles. The caller orders those loops.

        `tail` is for the last tile of blocks. The sums begin at `start`, or at zero.
        """
        rows, columns, channels, tile = self.rows, self.columns, self.channels, self.tile
        extents = [channels.run, channels.runs, *(axis.kernel for axis in (columns, rows, self.planes) if axis)]
        (r, term), terms = self.words.domain(extents), self.words.terms
        in_run, run, tap_x, tap_y, *tap_z = (r[axis] for axis in range(len(extents)))
        channels.stop_at_last(r)
        plane, row_of_taps = plane_and_row_of_taps(self.planes, rows, tap_y, *tap_z)
        group = hl.i32(0) if self.blocks_in_group is None else block // self.blocks_in_group
        input_lane, input_block = channels.place(group * channels.runs + run, in_run)
        sums, output = hl.Func("sums"), hl.Func("convolution")
        here: Sequence[hl.Var] = HERE
        at: Sequence[hl.Var | hl.Expr] = HERE
        column, row = columns.position(x, tap_x), rows.position(y, tap_y)
        if self.skips_padding:  # A tile takes or leaves a tap as a whole, so its own position is a coordinate.
            here, at = (*HERE, x_tile), (lane, x % tile.pixels, y, n, block, x // tile.pixels)
            first, reach = columns.position(x_tile * tile.pixels, tap_x), tile.pixels * columns.stride
            r.where((row >= 0) & (row < rows.size) & (first > -reach) & (first < columns.size))
            column, row = hl.clamp(first, -reach, columns.size) + x * columns.stride, clamped(row, rows.size)
        sums[*here] = hl.f32(0) if start is None else start
        sums[*here] += self.words.product(
            source[input_lane * terms + term, column, row, plane, input_block],
            weights[lane * terms + term, run * channels.run + in_run, tap_x, row_of_taps, block],
        )
        output[HERE] = epilogue(sums[*at], HERE)

        xi, bi = hl.vars("xi bi")
        output.split(x, x, xi, tile.pixels, hl.TailStrategy.GuardWithIf)
        output.split(block, block, bi, tile.vectors, tail)
        output.reorder(lane, bi, xi, x, y, n, block).vectorize(lane).unroll(bi)
        extents_in_tile = [(x, tile.pixels), (block, tile.vectors), *[(x_tile, 1)] * self.skips_padding]
        compute_in_tiles(sums, output, x, xi, extents_in_tile, epilogue.is_costly)
        # With blocks inside pixels, a tile's weights stay in registers while each pixel is broadcast in turn.
        unroll_tile(
            self.words.order(sums.update(), term, lane, block, x, in_run, run, tap_x, tap_y, *tap_z, y, n),
            lane,
            block,
            x,
        )
        channels.unroll(sums.update(), in_run, run)
        if isinstance(source, hl.ImageParam) and channels.lanes > 1 and not isinstance(channels.runs, int):
            sums.update().prefetch(source, run, run, hl.select(channels.runs > RUNS_AHEAD, RUNS_AHEAD, 0))
        return output


class Task(NamedTuple):
    """How much of the output one parallel task computes."""

    channel_tiles: int
    rows: int
    pixel_tiles: int

    @classmethod
    def of(cls, conv: Convolution, tile: Tile, machine: Machine) -> Task:
        """A task reads all of one operand and its own part of the other, so share the smaller if it fits in cache."""
        channel_tiles = ceil_div(ceil_div(conv.outputs, machine.lanes), tile.vectors)
        rows, pixel_tiles = conv.rows.outputs, ceil_div(conv.columns.outputs, tile.pixels)
        weight_bytes = conv.outputs * conv.terms * FLOAT_BYTES
        image_bytes = conv.depth * conv.rows.size * conv.columns.size * FLOAT_BYTES

        if conv.groups == 1 and weight_bytes <= min(machine.cache_bytes, typical(conv.batch * image_bytes)):
            tiles_in_task = channel_tiles
            strips = maximum(ceil_div(TASKS, conv.batch), ceil_div(4 * image_bytes, machine.cache_bytes))
        else:
            tiles_in_task = 1
            strips = maximum(
                ceil_div(FEW_TASKS, conv.batch * channel_tiles), ceil_div(image_bytes, machine.cache_bytes)
            )
        if same(rows, 1):
            return cls(*map(at_run_time, (tiles_in_task, 1, ceil_div(pixel_tiles, strips))))
        pieces = even_piece(rows, ceil_div(rows, strips)), ceil_div(pixel_tiles, ceil_div(strips, rows))
        return cls(*map(at_run_time, (tiles_in_task, *pieces)))


class Direct(NamedTuple):
    sums: Sums
    task: Task
    is_padded: bool
    """Whether each task copies its input first: to pad it, to widen it or to interleave it."""
    lanes: int
    plain_channels: int | None = None
    """Given for a few planes of bytes, which are interleaved into words as they are padded."""

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        """The image is only ever read one word at a time, so it may have any number of lanes, or be plain."""
        (image, weights, *integers), sums, guard = inputs, self.sums, hl.TailStrategy.GuardWithIf
        fill, start = 0.0 if sums.words == FLOATS else hl.i32(0), None
        if integers:
            zero, corrections = integers
            fill, start = hl.i32(zero[0]), hl.i32(zero[0]) * corrections[lane, block]
        source: hl.ImageParam | hl.Func = image
        if self.plain_channels:
            source, type_ = hl.Func("pixels"), image.type() if sums.words.terms == 4 else hl.Int(16)
            source[HERE] = hl.cast(type_, image[0, x, y, n, hl.min(lane, self.plain_channels - 1)])
        staged = padded(source, sums.rows, sums.columns, fill, sums.planes) if self.is_padded else None
        output = sums.in_tiles(
            image if staged is None else staged, weights, epilogue, hl.TailStrategy.ShiftInwards, start
        )
        expect_extent(output, block, sums.tile.vectors)

        x_task, y_task, block_task = hl.vars("x_task y_task block_task")
        output.split(x, x_task, x, self.task.pixel_tiles, guard).split(y, y_task, y, self.task.rows, guard)
        output.split(block, block_task, block, self.task.channel_tiles, guard)
        output.reorder(x, y, block, x_task, y_task, n, block_task)
        task = run_as_tasks(output, [x_task, y_task, n, block_task])
        output.never_partition_all()
        if staged is not None:
            if sums.skips_padding:  # A strip's windows then span most of the image.
                run_as_tasks(staged.compute_root(), [n, block])
            else:
                staged.compute_at(output, task)
            if self.plain_channels:
                staged.bound(lane, 0, UNROLLED_CHANNELS).unroll(lane).vectorize(x, self.lanes, guard)
            elif sums.channels.lanes * sums.words.terms > 1:
                staged.bound(lane, 0, sums.channels.lanes * sums.words.terms).vectorize(lane)
            else:
                staged.vectorize(x, self.lanes, guard)
        return output


def multiplies_bfloats(site: Site) -> bool:
    """Whether to multiply pairs of bfloat16. An odd last channel would be paired with a lane that may hold a NaN."""
    return site.machine.floats == "bfloat16" and site.input_shape[1] % 2 == 0


def applies(site: Site) -> bool:
    return site.is_on_images and site.has_constant_weights


def cycles(site: Site) -> float:
    """The cost model's estimate of the layer's time, by which the registry chooses among kernels."""
    conv, machine = Convolution.at(site).with_whole_blocks(site.machine.lanes), site.machine
    row = machine.cycles(conv.tile(machine), ceil_div(conv.outputs, machine.lanes), typical(conv.columns.outputs))
    weight_bytes = conv.terms * ceil_div(conv.outputs, machine.lanes) * machine.vector_bytes
    row /= 2 if multiplies_bfloats(site) else 1
    row *= conv.rows.share_inside * conv.columns.share_inside if conv.skips_padding else 1
    return typical(conv.batch * conv.rows.outputs) * conv.terms * row + machine.from_memory(weight_bytes)


def add(site: Site) -> None:
    scale, chain = site.folded()
    if multiplies_bfloats(site):
        weights = packed_words(site, BFLOATS, "bfloats", lambda w: w.astype(site.machine.stored_floats), scale)
        return add_words(site, BFLOATS, chain, weights)
    return add_words(site, FLOATS, chain, packed_weights(site, scale))


def add_words(site: Site, words: Words, chain: Chain, weights: Strided, others: Sequence[Strided] = ()) -> None:
    """Arrange the input and the output as `add_call` takes them. `words` says how channels are multiplied."""
    conv = Convolution.at(site).with_whole_blocks(site.machine.lanes, words.terms)
    name, (batch, channels, *plane) = site.step.node.inputs[0], site.input_shape
    # A few plain channels, such as a picture's three, are read where they are.
    few = (
        site.machine.lanes - 1 if words == FLOATS else UNROLLED_CHANNELS * (words.is_integer and not site.is_on_volumes)
    )
    stays_plain = channels <= few and not site.layouts.is_blocked(name)
    image = site.layouts.plain(name) if stays_plain else site.image().stored
    destination = site.destination(chain, blocked=True)
    # A pointwise convolution does not care where rows end, nor images, and tiles fit one long row better.
    joins = (1, 0, 0, 1 + len(plane), 1), (1, 1, 0, len(plane), 1)
    joined = None
    for runs in joins[stays_plain:] if conv.is_pointwise else ():
        if joined := merged(destination, runs):
            _, batch, _, pixels, _ = joined.output.shape
            conv, destination = conv._replace(batch=batch, rows=Axis(1, 1), columns=Axis(pixels, pixels)), joined
            image = image if stays_plain else image.reshape((image.shape[0], *joined.output.shape[1:]))
            break
    source = Strided.dense(image)
    if stays_plain and site.is_on_volumes and not joined:  # The planes of all the volumes must lie end to end.
        by_channel = Slot.new((channels, batch, *plane), image.dtype)
        site.layouts.copy(View.of(image).transposed((1, 0, 2, 3, 4)), View.of(by_channel))
        source = Strided.dense(by_channel.reshape((channels, batch * plane[0], *plane[1:], 1)))
    elif stays_plain:
        planar = image.reshape((batch, channels, conv.rows.size, conv.columns.size, 1))
        source = Strided.dense(planar).transposed(1, 0, 2, 3, 4)
    add_call(site, conv, source, weights, destination, words, others)


def add_call(
    site: Site,
    conv: Convolution,
    image: Strided,
    weights: Strided,
    destination: Destination,
    words: Words = FLOATS,
    others: Sequence[Strided] = (),
) -> None:
    """Choose the tile and the tasks, and add the call. `others` are an integer layer's zero point and corrections."""
    machine, is_grouped = site.machine, conv.groups > 1
    plain_channels = conv.inputs if words.is_integer and image.shape[-1] == 1 else None
    # A float of 16 bits cannot be broadcast as it is loaded.
    is_copied = bool(conv.is_padded or plain_channels or (words == FLOATS and image.stored.dtype != np.float32))
    source_lanes = (UNROLLED_CHANNELS if plain_channels else image.shape[-1]) // words.terms
    conv = conv._replace(inputs=ceil_div(conv.inputs, words.terms), has_zero_point=words.is_integer)
    family = (
        Direct,
        conv.is_pointwise,
        is_copied,
        conv.skips_padding,
        conv.columns.stride,
        is_grouped,
        bool(conv.planes),
    )
    rows, blocks = conv.batch * conv.rows.outputs * conv.groups, conv.blocks_in_group(machine.lanes)
    alike = family, destination.chain.cache_key, source_lanes, words
    tile = site.tile(alike, blocks, conv.columns.outputs, conv.terms, rows, is_grouped, words)
    sums = Sums.of(conv, tile, source_lanes, machine.lanes, words)
    spare = -conv.columns.outputs % tile.pixels * conv.columns.stride
    image = image.never_empty() if is_copied else image.overhanging(-2, spare)
    algorithm = Direct(sums, Task.of(conv, tile, machine), is_copied, machine.lanes, plain_channels)
    site.add_on_blocks(
        algorithm, [image, weights, *others], destination, math.prod(destination.output.shape[:-1]) * conv.terms
    )
