"""Layers that slide a window over each channel alone, on blocked images: depthwise convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.kernels import direct
from dnn.kernels.algorithm import Algorithm, at_run_time
from dnn.kernels.blocked import HERE, Axis, axes_of, block, lane, n, padded, with_edges_repeated, x, y, zero_outside
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Element, Epilogue
from dnn.kernels.loops import compute_in_tiles, run_as_tasks, unroll_tile
from dnn.kernels.machine import FEW_TASKS, even_piece, expected
from dnn.kernels.site import Destination, Site
from dnn.layers.pooling import first_tap_inside, larger_number, taps_inside, unless_all_nan
from dnn.layers.window import Window
from dnn.optimize.layout import BYTES, in_blocks
from dnn.sizes import ceil_div, is_fixed, key_of, maximum, minimum, same_shape, typical

PIXELS = 7, 8, 6, 5, 4, 3, 2, 1
"""How many pixels to sum at once, in order of preference: 7 divides the sides of most networks' images."""
UNROLLED_TAPS = 7
"""Unrolling a row of taps lets neighbouring pixels share their loads."""
STRIP_BYTES = 20 * 1024
"""The padded rows are read once for each row of taps, so they should stay in the first-level cache."""

task, strip = hl.vars("task strip")
Combining = Literal["weighted", "largest", "mean", "mean with padding"]
Border = Literal["none", "copied", "repeated", "masked"]
"""How the padding is read: from a padded copy of a strip, as the nearest edge, or as that edge under a mask."""


class TaskShare(NamedTuple):
    """How much of the output one parallel task computes."""

    blocks: int
    strips: int


class PerChannel(NamedTuple):
    """Combines the values under each window, in each channel alone. The padding leaves the result as it is."""

    kind: Combining
    rows: Axis
    columns: Axis
    after_rows: int
    after_columns: int
    border: Border
    pixels: int
    strip_rows: int
    cut: TaskShare
    lowest: int | None = None
    """The least value of the type, if this is max pooling of bytes."""

    def define(self, inputs: Sequence[hl.ImageParam | hl.Func], epilogue: Epilogue) -> hl.Func:
        output, (y_task, block_task), guard = (
            self.in_strips(inputs, epilogue),
            hl.vars("y_task block_task"),
            hl.TailStrategy.GuardWithIf,
        )
        output.split(block, block_task, block, self.cut.blocks, guard)
        output.split(strip, y_task, strip, self.cut.strips, guard).reorder(strip, block, block_task, y_task, n)
        # Convolutions deal out rows to the threads. Doing the same here, each thread reads mostly what it wrote itself.
        run_as_tasks(output, [block_task, y_task, n])
        return output.never_partition_all()

    def in_strips(self, inputs: Sequence[hl.ImageParam | hl.Func], epilogue: Epilogue) -> hl.Func:
        """The algorithm, with the loops inside a strip scheduled. The caller orders the rest."""
        (image, *weights), rows, columns = inputs, self.rows, self.columns
        r, is_on_bytes = hl.RDom([(0, columns.kernel), (0, rows.kernel)], "r"), self.lowest is not None
        neutral = hl.i32(self.lowest) if self.lowest is not None else -math.inf if self.kind == "largest" else 0.0
        column, row = columns.position(x, r.x), rows.position(y, r.y)
        source = image
        if self.border == "copied":
            source = padded(image, rows, columns, neutral)
        elif self.border != "none":
            source = with_edges_repeated(image, rows, columns)
        value = (
            hl.Expr(source[lane, column, row, n, block]) if is_on_bytes else hl.f32(source[lane, column, row, n, block])
        )
        if self.border == "masked":
            r.where((row >= 0) & (row < rows.size))
            value = zero_outside(value, column, columns.size)
        partial, output = hl.Func("partial"), hl.Func("windows")
        partial[HERE] = hl.cast(value.type(), neutral)
        if self.kind == "largest":
            partial[HERE] = (hl.max if is_on_bytes else larger_number)(partial[HERE], value)
        else:
            partial[HERE] += value * weights[0][lane, r.x, r.y, block] if weights else value
        output[HERE] = epilogue(self._finalized(partial[HERE], source), HERE)

        xi, guard = hl.Var("xi"), hl.TailStrategy.GuardWithIf
        output.split(x, x, xi, self.pixels, guard).split(y, strip, y, self.strip_rows, guard).vectorize(lane)
        compute_in_tiles(partial, output, x, xi, [(x, self.pixels)], epilogue.is_costly)
        unroll_tile(partial.update().reorder(lane, r.x, x, r.y), lane, x)
        partial.update().never_partition_all()
        if isinstance(columns.kernel, int):
            partial.update().unroll(r.x)
        else:
            partial.update().reorder(x, r.x)
        # So few taps repay no loop.
        if isinstance(columns.kernel, int) and rows.kernel * columns.kernel <= UNROLLED_TAPS:
            partial.update().unroll(r.y)
        if self.border == "copied":
            assert isinstance(source, hl.Func)
            source.compute_at(output, strip).vectorize(lane)
        return output

    def _finalized(self, result: Element, source: hl.ImageParam | hl.Func) -> Element:
        if self.kind == "weighted" or self.lowest is not None:
            return result
        size, outputs, kernel, strides, dilations, before = zip(self.rows, self.columns)
        window = Window(kernel, strides, dilations, before, (self.after_rows, self.after_columns), size, outputs)
        if self.kind == "largest":
            row, column = window.positions((y, x), first_tap_inside(window, (y, x)))
            return hl.Expr(unless_all_nan(result, hl.f32(source[lane, column, row, n, block])))
        if self.border == "none":
            return result / hl.f32(math.prod(kernel))
        return result / hl.f32(taps_inside(window, (y, x), self.kind == "mean with padding"))

    @classmethod
    def of(
        cls,
        kind: Combining,
        window: Window,
        planes: int,
        site: Site,
        family: Hashable,
        cut: tuple[int, int] | None = None,
    ) -> PerChannel:
        """`planes` counts the blocks of all the images. A `cut` gives a task's blocks and its rows."""
        (_, rows, columns), machine = axes_of(window), site.machine
        rows_that_fit = STRIP_BYTES // (columns.footprint(columns.outputs) * machine.vector_bytes * rows.stride)
        # A strip copies its neighbours' edge rows again, which a strip much lower than the window does not repay.
        most = minimum(maximum(rows_that_fit, 2 * rows.kernel), ceil_div(rows.outputs, ceil_div(FEW_TASKS, planes)))
        strip_rows = even_piece(cut[1] if cut else rows.outputs, most)

        width, allowance = expected(columns.outputs)
        taps = typical(planes * rows.outputs * window.taps)
        cycles = {pixels: taps * ceil_div(width, pixels) * (max(pixels, 4) + 1) for pixels in PIXELS}
        best = next(pixels for pixels in PIXELS if cycles[pixels] <= allowance * min(cycles.values()))
        pixels = site.calls.sharing.choose(family, best, cycles.__getitem__)

        border: Border = "copied" if cut is not None or window.is_padded(0) or window.is_padded(1) else "none"
        if border == "copied" and kind == "largest" and rows.dilation == columns.dilation == 1:
            border = "repeated"  # A maximum may meet an element twice.
        elif border == "copied" and kind != "largest" and (rows.dilation > 2 or cut):
            border = "masked"  # A copy would be mostly its neighbours' rows, or of what is in cache already.
        is_short = is_fixed(columns.kernel) and columns.kernel <= UNROLLED_TAPS
        fixed = ["stride", "dilation", *["kernel"] * is_short, *["before"] * (is_fixed(*window.before))]
        after = [at_run_time(each, 0) for each in window.after]
        share = TaskShare(cut[0], at_run_time(ceil_div(cut[1], strip_rows))) if cut else TaskShare(1, 1)
        axes = rows.compiling_in(*fixed), columns.compiling_in(*fixed)
        return cls(kind, *axes, after[0], after[1], border, pixels, at_run_time(strip_rows), share)


def window_at(site: Site) -> Window:
    """The site's window, with two axes. A signal's is given an axis of one row."""
    window = site.step.geometry
    assert isinstance(window, Window)
    if len(window.kernel) > 1:
        return window
    row = {"kernel": 1, "strides": 1, "dilations": 1, "before": 0, "after": 0, "input": 1, "output": 1}
    fields: dict[str, Any] = {name: (value, *getattr(window, name)) for name, value in row.items()}
    return replace(window, **fields)


def add(
    site: Site,
    kind: Combining,
    inputs: Sequence[Strided],
    destination: Destination,
    within: Callable[[PerChannel], Algorithm] = lambda windows: windows,
) -> None:
    (image, *weights), window, given = inputs, window_at(site), site.step.inputs[0]
    family = kind, key_of(window.kernel), window.strides, destination.chain.cache_key
    algorithm = PerChannel.of(kind, window, image.shape[0] * image.shape[1], site, family)
    if kind == "largest" and given and given.dtype in BYTES:
        algorithm = algorithm._replace(lowest=int(np.iinfo(given.dtype).min))
    is_whole = algorithm.border != "none" or algorithm.pixels == 1
    image = image.never_empty() if is_whole else image.overhanging(-2, algorithm.pixels * window.strides[1])
    site.add_on_blocks(
        within(algorithm), [image, *weights], destination, math.prod(destination.output.shape[:-1]) * window.taps
    )


def is_depthwise(site: Site) -> bool:
    return (
        direct.applies(site)
        and not site.is_on_volumes
        and window_at(site).groups == site.input_shape[1] == site.output_shape[1]
    )


def packed_weights(site: Site, scale: Array) -> Strided:
    """From (channel, 1, H, W) to (block, tap row, tap column, lane)."""
    lanes = site.machine.lanes
    return site.packed(("depthwise", lanes), scale, 0, lambda weights: in_blocks(weights[:, 0], lanes))


def add_depthwise(site: Site) -> None:
    scale, chain = site.folded(in_usual_form=False)
    inputs = [site.image(), packed_weights(site, scale)]
    add(site, "weighted", inputs, site.destination(chain, blocked=True))


def is_pooling(site: Site) -> bool:
    """A plain image is worth putting in blocks, unless it would leave most of their lanes empty."""
    fills_blocks = site.is_on_images and typical(site.input_shape[1]) >= site.machine.lanes // 2
    return (site.reads_blocks or fills_blocks) and not site.is_on_volumes


def add_pooling(site: Site) -> None:
    destination, node = site.destination(site.chain(), blocked=True), site.step.node
    if node.op == "MaxPool":
        return add(site, "largest", [site.image()], destination)
    counts_padding = node.attributes.get("count_include_pad")
    return add(site, "mean with padding" if counts_padding else "mean", [site.image()], destination)


def is_global(site: Site) -> bool:
    batch_and_channels, plane = site.input_shape[:2], site.input_shape[2:]
    return site.reads_blocks and same_shape(site.output_shape, (*batch_and_channels, *[1] * len(plane)))


class PlaneMeans(NamedTuple):
    pixels: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        """Each addition must wait for the one before, so a plane is summed in several shares at once."""
        shares, partial, output, share = 4, hl.Func("partial"), hl.Func("plane_means"), hl.Var("share")
        r, rest = hl.RDom([(0, self.pixels // shares)], "r"), hl.RDom([(0, self.pixels % shares)], "rest")
        partial[lane, share, n, block] = hl.f32(0)
        partial[lane, share, n, block] += hl.f32(inputs[0][lane, r.x * shares + share, n, block])
        partial[lane, 0, n, block] += hl.f32(inputs[0][lane, self.pixels - 1 - rest.x, n, block])
        total = sum((partial[lane, each, n, block] for each in range(1, shares)), hl.Expr(partial[lane, 0, n, block]))
        output[HERE] = epilogue(total / hl.f32(self.pixels), HERE)

        run_as_tasks(output.vectorize(lane), [n, block])
        unroll_tile(partial.compute_at(output, x), lane, share)
        unroll_tile(partial.update(0).reorder(lane, share, r.x), lane, share)
        partial.update(1).vectorize(lane)
        return output


def add_global(site: Site) -> None:
    stored, destination = site.layouts.blocked(site.step.node.inputs[0]), site.destination(site.chain(), blocked=True)
    blocks, batch, *plane, lanes = stored.shape
    pixels = math.prod(plane)
    planes = Strided.dense(stored.reshape((blocks, batch, pixels, lanes))).never_empty()
    site.add_on_blocks(PlaneMeans(at_run_time(pixels, 0)), [planes], destination, blocks * batch * pixels)
