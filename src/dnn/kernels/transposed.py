"""Transposed convolution, as an ordinary one.

With a stride of 2, the even outputs of a row meet only the even taps and the odd outputs only the odd ones. So each
phase is a convolution of stride 1 with a smaller kernel. The phases become extra output channels, and are interleaved
afterwards. No product is spent on the zeros that the plain definition puts between the inputs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.kernels import direct
from dnn.kernels.algorithm import at_run_time
from dnn.kernels.blocked import HERE, Axis, axes_of, block, lane, n, x, y
from dnn.kernels.call import Strided
from dnn.kernels.elementwise import WORK
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.loops import run_as_tasks
from dnn.kernels.site import Site, Target
from dnn.kernels.windows import window_at
from dnn.optimize.fusion import Chain
from dnn.optimize.layout import blocked_shape, in_blocks
from dnn.optimize.memory import Slot
from dnn.sizes import ceil_div, is_within


def phase_of(axis: Axis) -> Axis:
    """The window of one phase, along an axis on which tap k of input i lands on `i*stride + k*dilation - before`."""
    taps = ceil_div(axis.span(1), axis.stride)
    first, last = ((end + axis.before) // axis.stride for end in (0, axis.outputs - 1))
    return Axis(axis.size, last - first + 1, taps, before=taps - 1 - first)


class Interleaving(NamedTuple):
    row_stride: int
    column_stride: int
    first_row_phase: int
    first_column_phase: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        row, column, output = y + self.first_row_phase, x + self.first_column_phase, hl.Func("transposed")
        phase = (block * self.row_stride + row % self.row_stride) * self.column_stride + column % self.column_stride
        output[HERE] = epilogue(inputs[0][lane, column // self.column_stride, row // self.row_stride, n, phase], HERE)
        run_as_tasks(output.vectorize(lane), [y, n, block])
        return output


class PlainInterleaving(NamedTuple):
    """For fewer output channels than a block has, whose phases lie side by side in the lanes."""

    phases: Interleaving
    lanes: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (down, across, first_row, first_column), output, channel = self.phases, hl.Func("transposed"), hl.Var("channel")
        row, column, at = y + first_row, x + first_column, (x, y, channel, n)
        phase = (channel * down + row % down) * across + column % across
        output[at] = epilogue(inputs[0][phase % self.lanes, column // across, row // down, n, phase // self.lanes], at)
        output.vectorize(x, self.lanes, hl.TailStrategy.GuardWithIf).reorder(x, channel, y, n)
        run_as_tasks(output, [y, n])
        return output


def pack(weights: Array, down: Axis, across: Axis, lanes: int) -> Array:
    """From (input, output, H, W) to OIHW. The new output channels are (block, row phase, column phase, lane)."""
    taps_down, taps_across = (ceil_div(axis.span(1), axis.stride) for axis in (down, across))
    spread = np.zeros((*weights.shape[:2], taps_down * down.stride, taps_across * across.stride), np.float32)
    spread[..., : down.span(1) : down.dilation, : across.span(1) : across.dilation] = weights
    phased = in_blocks(spread.swapaxes(0, 1), lanes).reshape(
        -1, len(weights), taps_down, down.stride, taps_across, across.stride, lanes
    )
    flipped = phased[:, :, ::-1, :, ::-1].transpose(0, 3, 5, 6, 1, 2, 4)
    return flipped.reshape(-1, *flipped.shape[4:])


def applies(site: Site) -> bool:
    return direct.applies(site) and not site.is_on_volumes and window_at(site).groups == 1


def add(site: Site) -> None:
    (_, down, across), lanes, (scale, chain) = axes_of(window_at(site)), site.machine.lanes, site.folded(False)
    (batch, inputs, *_), rows, columns = site.input_shape, phase_of(down), phase_of(across)
    outputs = site.output_shape[1]
    block_size = 1 if outputs <= lanes // 4 else lanes
    channels = ceil_div(outputs, block_size) * block_size * down.stride * across.stride
    overhangs = [
        amount
        for axis in (rows, columns)
        for amount in (axis.before, axis.span(axis.outputs) - axis.before - axis.size)
    ]
    is_padded = not all(is_within(amount, most=0) for amount in overhangs)
    conv = direct.Convolution(batch, inputs, channels, 1, rows, columns, is_padded)

    form = "transposed", lanes, *((axis.stride, axis.dilation) for axis in (down, across))
    weights = site.packed(form, scale, 1, lambda w: direct.pack(pack(w, down, across, block_size), conv, lanes))
    phases = Slot.new(blocked_shape((batch, channels, rows.outputs, columns.outputs), lanes), np.dtype(np.float32))
    direct.add_call(site, conv, site.image(), weights, Target(phases, Chain("phases"), []))

    firsts = [at_run_time(axis.before % axis.stride, 0) for axis in (down, across)]
    algorithm, sources = Interleaving(down.stride, across.stride, *firsts), [Strided.dense(phases)]
    if block_size > 1:
        target = site.target(chain, blocked=True)
        return site.add_on_blocks(algorithm, sources, target, math.prod(target.output.shape[:-1]) * WORK)

    def add_plain(target: Target) -> None:
        output, plain = Strided.dense(target.output, 0), PlainInterleaving(algorithm, lanes)
        site.calls.add(plain, sources, output, target.output.size, target.chain, target.operands)

    return site.add_on_rows(chain, (1, 1, len(site.output_shape) - 3, 1), add_plain)
