"""A pointwise convolution and the depthwise one after it, as in MobileNet. The wide tensor between is never stored.

parallel task:                      # a few blocks of channels, over a strip of the image
  expand the strip's input          # into the core's own cache
  for each block: slide the depthwise window over it
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import halidepy as hl
from dnn.kernels import direct, packing, windows
from dnn.kernels.blocked import Axis, lane, x
from dnn.kernels.call import Strided
from dnn.kernels.convolution import Convolution
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.machine import FEW_TASKS, FLOAT_BYTES, Machine, even_piece
from dnn.kernels.site import Site
from dnn.sizes import ceil_div, maximum, minimum, typical

CACHE_SHARE = 2
"""The strip leaves room in the cache for the task's input and output."""
LARGE = 4
"""A tensor up to so many times a core's cache is shared among the cores' caches, and fusing it gains nothing."""


class Expanding(NamedTuple):
    """A pointwise convolution, for a depthwise one to compute where it needs it."""

    sums: direct.Sums
    between: Epilogue

    @classmethod
    def at(cls, site: Site) -> tuple[Expanding, list[Strided]]:
        """With the arrays that it reads."""
        assert site.following
        conv, (scale, chain), lanes = Convolution.at(site), site.folded(in_usual_form=False), site.machine.lanes
        window, rows = windows.window_at(site.following), conv.batch * conv.rows.size
        family = Expanding, window.kernel, window.strides, chain.cache_key
        tile = site.tile(family, ceil_div(conv.outputs, lanes), conv.columns.outputs, conv.terms, rows, whole=True)
        between, operands = site.inner_epilogue(chain, 0)
        arrays = [site.image().overhanging(-2, tile.pixels), packing.packed_weights(site, scale), *operands]
        return cls(direct.Sums.of(conv, tile, lanes, lanes), between), arrays

    def define(self, inputs: Sequence[hl.ImageParam], columns: Axis) -> hl.Func:
        image, weights, *operands = inputs
        expanded = self.sums.in_tiles(image, weights, self.between.reading(operands), hl.TailStrategy.RoundUp)
        return expanded.bound(lane, 0, self.sums.channels.lanes).bound(x, 0, columns.size).never_partition_all()


class Expansion(NamedTuple):
    expanding: Expanding
    depthwise: windows.PerChannel

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        expanded = self.expanding.define(inputs[1:], self.depthwise.columns)
        output = self.depthwise.define([expanded, inputs[0]], epilogue)
        expanded.compute_at(output, windows.task)
        return output


def saves_time(conv: Convolution, machine: Machine) -> bool:
    """When the tensor fits in cache anyway, the expansion is better off free to treat the image as one long row."""
    size = typical(conv.batch * conv.rows.size * conv.columns.size) * conv.outputs * FLOAT_BYTES
    return conv.outputs > conv.inputs and size > LARGE * machine.cache_bytes


def is_pointwise(site: Site) -> bool:
    """Whether it is a 1x1 convolution over all channels of an image, for which no scheduler file names a tile."""
    if site.machine.floats != "float32":  # The tensors are then small, and are not read as they are stored.
        return False
    if not (site.step.node.op == "Conv" and direct.applies(site) and len(site.input_shape) == 4):
        return False
    conv = Convolution.at(site)
    return conv.groups == 1 and conv.is_pointwise and site.choice.tile is None


def fits(site: Site) -> bool:
    second = site.following
    if not (second and second.step.node.op == "Conv" and second.choice.tile is None):
        return False
    return is_pointwise(site) and windows.is_depthwise(second)


def applies(site: Site) -> bool:
    return fits(site) and saves_time(Convolution.at(site), site.machine)


def add(site: Site) -> None:
    second, (expanding, arrays) = site.following, Expanding.at(site)
    assert second
    conv, window, machine, tile = Convolution.at(site), windows.window_at(second), site.machine, expanding.sums.tile
    (scale, chain), blocks, rows = second.folded(False), ceil_div(conv.outputs, machine.lanes), window.output[0]
    row_bytes = tile.vectors * conv.columns.outputs * machine.vector_bytes * window.strides[0]
    strips = ceil_div(FEW_TASKS, conv.batch * (blocks // tile.vectors))
    most_rows = minimum(machine.cache_bytes // CACHE_SHARE // row_bytes, ceil_div(rows, strips))
    cut = tile.vectors, even_piece(rows, maximum(most_rows, 2 * window.kernel[0]))

    family = Expansion, window.kernel, window.strides, expanding.between, chain.cache_key, tile
    algorithm = Expansion(expanding, windows.PerChannel.of("weighted", window, conv.batch * blocks, site, family, cut))
    inputs, work = [windows.packed_weights(second, scale), *arrays], math.prod(site.output_shape) // machine.lanes
    second.add_on_blocks(algorithm, inputs, second.destination(chain, blocked=True), work * conv.terms)
