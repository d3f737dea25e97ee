"""Copying an image from the plain layout to blocks, or back. Its rows are joined, which makes for longer loops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import halidepy as hl
from dnn.kernels import elementwise
from dnn.kernels.algorithm import Calls, at_run_time
from dnn.kernels.blocked import block, lane, n, x
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.loops import run_as_tasks
from dnn.kernels.machine import TASKS
from dnn.optimize.memory import Slot
from dnn.sizes import ceil_div, minimum, same

_x_task, _channel = hl.vars("x_task channel")


class Block(NamedTuple):
    lanes: int
    channels: int
    pixels_in_task: int

    def define(self, inputs: Sequence[hl.ImageParam], _: Epilogue) -> hl.Func:
        output = hl.Func("block")
        output[lane, x, n, block] = inputs[0][x, hl.min(block * self.lanes + lane, self.channels - 1), n]
        output.split(x, _x_task, x, self.pixels_in_task, hl.TailStrategy.GuardWithIf).vectorize(lane)
        run_as_tasks(output, [_x_task, n, block])
        return output


class Unblock(NamedTuple):
    lanes: int
    vectors_in_task: int

    def define(self, inputs: Sequence[hl.ImageParam], _: Epilogue) -> hl.Func:
        output, guard = hl.Func("unblock"), hl.TailStrategy.GuardWithIf
        output[x, _channel, n] = inputs[0][_channel % self.lanes, x, n, _channel // self.lanes]
        # All the channels of a block take their turns at a piece of it while it is in cache.
        output.split(x, x, lane, self.lanes, guard).split(x, _x_task, x, self.vectors_in_task, guard).vectorize(lane)
        output.split(_channel, block, _channel, self.lanes, guard).reorder(x, _channel, _x_task, n, block)
        run_as_tasks(output, [_x_task, n, block])
        return output


LONGEST_PIECE = 512
"""Pixels. A block of so many stays in the first-level cache."""


def add(calls: Calls, source: Slot, target: Slot) -> None:
    is_blocking, lanes = len(target.shape) > len(source.shape), calls.machine.lanes
    plain, blocked = (source, target) if is_blocking else (target, source)
    (batch, channels, *plane), blocks = plain.shape, blocked.shape[0]
    pixels = math.prod(plane)
    in_blocks = Strided.dense(blocked.reshape((blocks, batch, pixels, lanes)))
    if same(pixels, 1) and same(channels % lanes, 0):  # Its vectors are whole in either layout.
        vectors = Strided.dense(plain.reshape((batch, blocks, lanes)))
        by_image = Strided.dense(blocked.reshape((blocks, batch, lanes))).transposed(1, 0, 2)
        start, end = (vectors, by_image) if is_blocking else (by_image, vectors)
        return elementwise.add_copy(calls, start, end)

    in_rows = Strided.dense(plain.reshape((batch, channels, pixels)), 0)
    piece = minimum(ceil_div(pixels, ceil_div(TASKS, blocks * batch)), LONGEST_PIECE)
    work = blocks * batch * pixels * lanes
    if is_blocking:
        return calls.add(Block(lanes, at_run_time(channels), at_run_time(piece)), [in_rows], in_blocks, work)
    return calls.add(Unblock(lanes, at_run_time(ceil_div(piece, lanes))), [in_blocks], in_rows, work)
