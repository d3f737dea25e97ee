"""Transposed convolution, as an ordinary one.

With a stride of 2, the even outputs of a row meet only the even taps and the odd outputs only the odd ones. So each
phase is a convolution of stride 1 with a smaller kernel. The phases become extra output channels, and are interleaved
afterwards. No product is spent on the zeros that the plain definition puts between the inputs. With four taps:

    y[2*i]     = x[i] * w[0] + x[i - 1] * w[2]          phase 0
    y[2*i + 1] = x[i] * w[1] + x[i - 1] * w[3]          phase 1
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.kernels import direct, packing
from dnn.kernels.algorithm import at_run_time
from dnn.kernels.blocked import HERE, Axis, axes_of, block, lane, n, x, y
from dnn.kernels.call import Strided
from dnn.kernels.convolution import Convolution
from dnn.kernels.elementwise import WORK
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.loops import run_as_tasks
from dnn.kernels.site import Destination, Site
from dnn.layers.window import Window
from dnn.optimize.fusion import Chain
from dnn.optimize.layout import blocked_shape, in_blocks
from dnn.optimize.memory import Slot
from dnn.sizes import ceil_div, is_within


def phase_of(axis: Axis) -> Axis:
    """The window of one phase, along an axis on which tap k of input i lands on `i*stride + k*dilation - before`."""
    if axis.stride == 1:
        return axis._replace(before=axis.footprint(1) - 1 - axis.before)
    taps = ceil_div(axis.footprint(1), axis.stride)
    first, last = ((end + axis.before) // axis.stride for end in (0, axis.outputs - 1))
    return Axis(axis.size, last - first + 1, taps, before=taps - 1 - first)


class Phases(NamedTuple):
    """How the outputs along one axis are dealt out into phases."""

    stride: int
    first: int

    def place(self, position: hl.Expr | hl.Var) -> tuple[hl.Expr, hl.Expr]:
        """An output's phase, and its position in that."""
        return (position + self.first) % self.stride, (position + self.first) // self.stride


class Volumes(NamedTuple):
    phases: Phases
    planes: int
    planes_in_phase: int


class Interleaving(NamedTuple):
    down: Phases
    across: Phases
    through: Volumes | None

    def source(self, channel: hl.Var) -> tuple[hl.Expr, ...]:
        """The column, the row, the image and the channel that has an output, given its channel or its block."""
        image, phase = hl.Expr(n), hl.Expr(channel)
        if self.through:
            through, planes, planes_in_phase = self.through
            own, plane = through.place(n % planes)
            image, phase = n // planes * planes_in_phase + plane, phase * through.stride + own
        (row_phase, row), (column_phase, column) = self.down.place(y), self.across.place(x)
        return column, row, image, (phase * self.down.stride + row_phase) * self.across.stride + column_phase

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        output, (column, row, image, phase) = hl.Func("transposed"), self.source(block)
        image = hl.min(image, inputs[0].dim(3).extent() - 1) if self.through else image  # Only for bounds inference.
        output[HERE] = epilogue(inputs[0][lane, column, row, image, phase], HERE)
        run_as_tasks(output.vectorize(lane), [y, n, block])
        return output


class PlainInterleaving(NamedTuple):
    """For fewer output channels than a block has, whose phases lie side by side in the lanes."""

    phases: Interleaving
    lanes: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        output, channel = hl.Func("transposed"), hl.Var("channel")
        (column, row, image, phase), at = self.phases.source(channel), (x, y, channel, n)
        output[at] = epilogue(inputs[0][phase % self.lanes, column, row, image, phase // self.lanes], at)
        output.vectorize(x, self.lanes, hl.TailStrategy.GuardWithIf).reorder(x, channel, y, n)
        run_as_tasks(output, [y, n])
        return output


def pack(weights: Array, axes: Sequence[Axis], groups: int, merged: int, lanes: int) -> Array:
    """From (input, output, *taps) to OIHW, with the planes of taps end to end, and with so many groups merged.

    The new output channels are (block, plane phase, row phase, column phase, lane).
    """
    inputs, outputs = len(weights) // groups, weights.shape[1]
    parts = weights.reshape(groups // merged, merged, inputs, outputs, *(axis.kernel for axis in axes))
    sizes = [(phase_of(axis).kernel, axis.stride) for axis in axes]
    spread = np.zeros((len(parts), merged, outputs, merged, inputs, *map(math.prod, sizes)), np.float32)
    taps = [slice(None) if axis.stride == 1 else slice(0, axis.footprint(1), axis.dilation) for axis in axes]
    for part in range(merged):
        spread[:, part, :, part, :, *taps] = parts[:, part].swapaxes(1, 2)
    blocks = in_blocks(spread.reshape(groups * outputs, merged * inputs, *itertools.chain(*sizes)), lanes)
    flipped = np.flip(blocks, (2, 4, 6)).transpose(0, 3, 5, 7, 8, 1, 2, 4, 6)
    return flipped.reshape(-1, merged * inputs, sizes[0][0] * sizes[1][0], sizes[2][0])


def add(site: Site) -> None:
    window, lanes, (scale, chain) = site.step.geometry, site.machine.lanes, site.folded(False)
    assert isinstance(window, Window)
    axes, (batch, inputs, *_), outputs = axes_of(window), site.input_shape, site.output_shape[1]
    (planes, rows, columns), count = map(phase_of, axes), math.prod(window.strides)
    block_size = 1 if outputs <= lanes // 4 and not site.is_on_volumes and count > 1 else lanes
    ends = [(axis.before, axis.footprint(axis.outputs) - axis.before - axis.size) for axis in (rows, columns)]
    is_padded = site.is_on_volumes or not all(is_within(amount, most=0) for amount in itertools.chain(*ends))
    groups = Convolution(batch, inputs, outputs, window.groups, rows, columns).with_whole_blocks(lanes).groups
    channels = ceil_div(outputs, block_size) * block_size * count
    volumes = planes if site.is_on_volumes else None
    conv = Convolution(batch * planes.outputs, inputs, channels, groups, rows, columns, is_padded, volumes)

    def packed(weights: Array) -> Array:
        factors = scale.reshape(window.groups, 1, -1, 1, 1).repeat(inputs // window.groups, 1).reshape(inputs, -1, 1, 1)
        phased = pack(weights * factors, axes, window.groups, window.groups // groups, block_size)
        return packing.pack(phased, conv, lanes)

    form = "transposed", lanes, block_size, window.strides, window.dilations, window.groups, scale.tobytes()
    weights = site.packed(form, np.ones(1), 1, packed)
    if count == 1:
        return direct.add_call(site, conv, site.image(), weights, site.destination(chain, blocked=True))
    phases = Slot.new(blocked_shape((conv.batch, channels, rows.outputs, columns.outputs), lanes), np.dtype(np.float32))
    direct.add_call(site, conv, site.image(), weights, Destination(phases, Chain("phases"), []))

    through, down, across = (Phases(axis.stride, at_run_time(axis.before % axis.stride, 0)) for axis in axes)
    in_volumes = Volumes(through, at_run_time(axes[0].outputs), at_run_time(planes.outputs)) if volumes else None
    algorithm, sources = Interleaving(down, across, in_volumes), [Strided.dense(phases)]
    if block_size > 1:
        destination = site.destination(chain, blocked=True)
        return site.add_on_blocks(algorithm, sources, destination, math.prod(destination.output.shape[:-1]) * WORK)

    def add_plain(destination: Destination) -> None:
        output, plain = Strided.dense(destination.output, 0), PlainInterleaving(algorithm, lanes)
        site.calls.add(plain, sources, output, destination.output.size, destination.chain, destination.operands)

    return site.add_on_rows(chain, (1, 1, len(site.output_shape) - 3, 1), add_plain)
