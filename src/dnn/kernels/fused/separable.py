"""A depthwise convolution and the pointwise one after it, or a whole inverted residual, a strip at a time.

parallel task:                      # a few rows, with all their channels
  for each tile of the wide tensor's channels:
    expand the strip's input        # if there is an expansion
    slide the depthwise windows over it
  project the strip                 # from the core's own cache

Only the narrow tensors at either end are stored whole.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import halidepy as hl
from dnn.kernels import direct, packing, windows
from dnn.kernels.algorithm import at_run_time
from dnn.kernels.blocked import block, lane, n, x, y
from dnn.kernels.convolution import Convolution
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.fused import expansion
from dnn.kernels.fused.expansion import Expanding, is_pointwise
from dnn.kernels.loops import expect_extent, run_as_tasks
from dnn.kernels.machine import FEW_TASKS, FLOAT_BYTES, Machine, even_piece
from dnn.kernels.site import Site
from dnn.sizes import ceil_div, maximum, minimum, typical

LARGE, HUGE = 2, 32
"""In times a core's cache: the size of wide tensor that repays fusing two layers, and three. The third costs an
expansion of each strip's edge rows twice, and gains only where the tensor would not fit in any cache."""


class Separable(NamedTuple):
    expanding: Expanding | None
    depthwise: windows.PerChannel
    between: Epilogue
    projection: direct.Sums
    rows_in_task: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (taps, weights, *rest), count, guard = inputs, len(self.between.broadcasts), hl.TailStrategy.GuardWithIf
        image = self.expanding.define(rest[count:], self.depthwise.columns) if self.expanding else rest[count]
        filtered = self.depthwise.in_strips([image, taps], self.between.reading(rest[:count]))
        output = self.projection.in_tiles(filtered, weights, epilogue, hl.TailStrategy.ShiftInwards)
        expect_extent(output, block, self.projection.tile.vectors)

        y_task, group = hl.vars("y_task group")
        output.split(y, y_task, y, self.rows_in_task, guard).reorder(x, y, block, y_task, n).never_partition_all()
        filtered.compute_at(output, run_as_tasks(output, [y_task, n])).bound(lane, 0, self.projection.channels.lanes)
        if self.expanding:
            assert isinstance(image, hl.Func)
            filtered.split(block, group, block, self.expanding.sums.tile.vectors, guard).reorder(block, n, group)
            image.compute_at(filtered, group)
        filtered.never_partition_all()
        return output


def saves_time(wide: Site, projection: Convolution, machine: Machine) -> bool:
    """Only a large tensor is worth keeping out of memory, and each task reads all of the projection's weights."""
    size, weights = typical(math.prod(wide.output_shape)), projection.inputs * projection.outputs
    least = LARGE if windows.is_depthwise(wide) else HUGE
    return size * FLOAT_BYTES > least * machine.cache_bytes and weights * FLOAT_BYTES <= machine.cache_bytes // 2


def _sites(site: Site) -> list[Site] | None:
    """The expansion if there is one, the depthwise convolution and the projection."""
    sites: list[Site | None] = (
        [site] if windows.is_depthwise(site) else [site, site.following] if expansion.fits(site) else []
    )
    last = sites[-1].following if sites and sites[-1] else None
    if not (last and len(site.input_shape) == 4 and is_pointwise(last) and site.choice.tile is None):
        return None
    return [*filter(None, sites), last]


def applies(site: Site) -> bool:
    sites = _sites(site)
    return sites is not None and saves_time(site, Convolution.at(sites[-1]), site.machine)


def groups_after(site: Site) -> int:
    return len(_sites(site) or ()) - 1


def add(site: Site) -> None:
    *expanding, depthwise, projection = _sites(site) or []
    conv, window, machine = Convolution.at(projection), windows.window_at(depthwise), site.machine
    (taps_scale, middle), (scale, late) = depthwise.folded(in_usual_form=False), projection.folded()
    blocks, rows, columns = ceil_div(conv.inputs, machine.lanes), conv.rows.outputs, conv.columns.outputs
    first, sources = Expanding.at(site) if expanding else (None, [site.image().never_empty()])

    family = Separable, first and first.between, window.kernel, window.strides, middle.cache_key, late.cache_key
    tile = projection.tile(family, ceil_div(conv.outputs, machine.lanes), columns, conv.terms, conv.batch * rows)
    # A strip expands its neighbours' edge rows again, so it should be much higher than the window.
    that_fit = machine.cache_bytes // expansion.CACHE_SHARE // (blocks * columns * machine.vector_bytes)
    most = maximum(that_fit, 2 * window.kernel[0] if expanding else 1)
    rows_in_task = even_piece(rows, minimum(most, ceil_div(rows, ceil_div(FEW_TASKS, conv.batch))))

    between, operands = depthwise.inner_epilogue(middle, tile.pixels)
    algorithm = Separable(
        first,
        windows.PerChannel.of("weighted", window, conv.batch * blocks, site, (family, tile), (1, rows_in_task)),
        between,
        direct.Sums.of(conv, tile, machine.lanes, machine.lanes),
        at_run_time(rows_in_task),
    )
    weights = windows.packed_weights(depthwise, taps_scale), packing.packed_weights(projection, scale)
    destination = projection.destination(late, blocked=True)
    projection.add_on_blocks(
        algorithm, [*weights, *operands, *sources], destination, math.prod(destination.output.shape[:-1]) * conv.terms
    )
