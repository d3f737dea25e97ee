"""The widest tensor of an inverted-residual block, never stored whole: a pointwise convolution, then a depthwise one.

parallel task:                      # a few blocks of channels, over a strip of the image
  expand the strip's input          # into the core's own cache
  for each block: slide the depthwise window over it
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import halidepy as hl
from dnn.kernels import direct, windows
from dnn.kernels.blocked import lane, x
from dnn.kernels.call import Strided
from dnn.kernels.direct import Convolution
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.machine import FEW_TASKS, FLOAT_BYTES, Machine, even_piece
from dnn.kernels.site import Site
from dnn.optimize.layout import blocked_shape
from dnn.sizes import ceil_div, maximum, minimum, typical

CACHE_SHARE = 2
"""The strip leaves room in the cache for the task's input and output."""
LARGE = 4
"""A tensor up to so many times a core's cache is shared among the cores' caches, and fusing it gains nothing."""


class Expansion(NamedTuple):
    pointwise: direct.Sums
    between: Epilogue
    depthwise: windows.Windows

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        image, weights, taps, *operands = inputs
        expanded = self.pointwise.in_tiles(image, weights, self.between.reading(operands), hl.TailStrategy.RoundUp)
        output = self.depthwise.define([expanded, taps], epilogue)
        expanded.compute_at(output, windows.task).bound(lane, 0, self.pointwise.channels.lanes).never_partition_all()
        expanded.bound(x, 0, self.depthwise.columns.size)
        return output


def saves_time(conv: Convolution, machine: Machine) -> bool:
    """When the tensor fits in cache anyway, the expansion is better off free to treat the image as one long row."""
    size = typical(conv.batch * conv.rows.size * conv.columns.size) * conv.outputs * FLOAT_BYTES
    return conv.outputs > conv.inputs and size > LARGE * machine.cache_bytes


def applies(site: Site) -> bool:
    second = site.following
    if not (second and second.step.node.op == "Conv" and direct.applies(site) and windows.is_depthwise(second)):
        return False
    if len(site.input_shape) != 4:
        return False
    conv, is_free = Convolution.at(site), all(each.choice.tile is None for each in (site, second))
    return is_free and conv.groups == 1 and conv.is_pointwise and saves_time(conv, site.machine)


def add(site: Site) -> None:
    second = site.following
    assert second
    conv, window, machine = Convolution.at(site), windows.window_at(second), site.machine
    (scale, early), (taps_scale, late) = site.folded(in_usual_form=False), second.folded(in_usual_form=False)
    blocks, rows = ceil_div(conv.outputs, machine.lanes), window.output[0]
    family = Expansion, window.kernel, window.strides, early.meaning, late.meaning
    tile = site.tile(family, blocks, conv.columns.outputs, conv.terms, conv.batch * conv.rows.size, whole=True)
    row_bytes = tile.vectors * conv.columns.outputs * machine.vector_bytes * window.strides[0]
    strips = ceil_div(FEW_TASKS, conv.batch * (blocks // tile.vectors))
    most_rows = minimum(machine.cache_bytes // CACHE_SHARE // row_bytes, ceil_div(rows, strips))
    cut = tile.vectors, even_piece(rows, maximum(most_rows, 2 * window.kernel[0]))

    image, wide = site.image(), blocked_shape(site.output_shape, machine.lanes)
    operands = [site.layouts.operand(operand, site.output_shape, True) for operand in early.operands]
    between, arrays = Epilogue.of(early, operands, Strided(image.stored, wide, wide, 1), tile_axes=2)
    algorithm = Expansion(
        direct.Sums.of(conv, tile, machine.lanes, machine.lanes),
        between,
        windows.Windows.of("weighted", window, conv.batch * blocks, site, (family, tile), cut),
    )
    weights = [direct.packed_weights(site, scale), windows.packed_weights(second, taps_scale)]
    inputs = [image.overhanging(-2, tile.pixels), *weights, *arrays]
    second.add_on_blocks(algorithm, inputs, second.target(late, blocked=True), math.prod(wide[:-1]) * conv.terms)
