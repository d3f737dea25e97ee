"""Instance normalisation on blocked images, whose planes are often far larger than the cache.

The variance is the mean of the squared distances from the mean, which would take two passes over memory. So each piece
of a plane finds its own mean and squared distances while it is in cache, and the pieces are then combined:

    squares of the plane = sum over pieces of (its squares + its pixels * (its mean - the plane's mean) ** 2)
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import halidepy as hl
from dnn.kernels.algorithm import at_run_time
from dnn.kernels.blocked import HERE, block, lane, n, x, y
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Element, Epilogue
from dnn.kernels.loops import run_as_tasks, unroll_tile
from dnn.kernels.site import Destination, Site
from dnn.optimize.fusion import Operand

PIECE = 256
"""The pixels in a piece."""
SHARES = 4
"""Each addition must wait for the one before, so a piece is summed in several shares at once."""
PIECES_IN_TASK = 4
WORK = 12


class InstanceNorm(NamedTuple):
    epsilon: float
    pixels: int

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        """The image has one long row."""
        (image,), (piece, share, x_task), guard = inputs, hl.vars("piece share x_task"), hl.TailStrategy.GuardWithIf
        pieces, mean, gain, output = map(hl.Func, ("pieces", "mean", "gain", "instance_norm"))
        here, channel, count = (lane, piece, n, block), (lane, n, block), hl.min(self.pixels - piece * PIECE, PIECE)

        def over_piece(term: Callable[[Element], Element]) -> hl.Func:
            partial, total, r = hl.Func("partial"), hl.Func("total"), hl.RDom([(0, PIECE // SHARES)], "r")
            r.where(r.x * SHARES < count)
            pixel = piece * PIECE + r.x * SHARES + share
            value = term(hl.f32(image[lane, hl.min(pixel, self.pixels - 1), 0, n, block]))
            partial[lane, share, piece, n, block] = hl.f32(0)
            partial[lane, share, piece, n, block] += hl.select(pixel < self.pixels, hl.likely(value), 0.0)
            total[here] = sum(partial[lane, each, piece, n, block] for each in range(SHARES))
            unroll_tile(partial.compute_at(pieces, piece), lane, share)
            unroll_tile(partial.update().reorder(lane, share, r.x), lane, share)
            return total.compute_at(pieces, piece).vectorize(lane)

        sums = over_piece(lambda value: value)
        centre = sums[here] * (1 / hl.f32(count))
        pieces[here] = sums[here], over_piece(lambda value: (value - centre) * (value - centre))[here]

        r = hl.RDom([(0, (self.pixels + PIECE - 1) // PIECE)], "r")
        (total, squares), own = pieces[lane, r.x, n, block], hl.f32(hl.min(self.pixels - r.x * PIECE, PIECE))
        mean[channel] = hl.f32(0)
        mean[channel] += total * (1 / hl.f32(self.pixels))
        gain[channel] = hl.f32(0)
        gain[channel] += squares + own * (total / own - mean[channel]) * (total / own - mean[channel])
        gain[channel] = 1 / hl.sqrt(gain[channel] / hl.f32(self.pixels) + self.epsilon)
        output[HERE] = epilogue((hl.f32(image[HERE]) - mean[channel]) * gain[channel], HERE)

        pieces.compute_root().split(piece, x_task, piece, PIECES_IN_TASK, guard).vectorize(lane)
        run_as_tasks(pieces, [x_task, n, block])
        for func in mean, gain:
            func.compute_root().vectorize(lane)
            for update in range(func.num_update_definitions()):
                func.update(update).vectorize(lane)
        run_as_tasks(output.split(x, x_task, x, PIECE * PIECES_IN_TASK, guard).vectorize(lane), [x_task, y, n, block])
        return output


def applies(site: Site) -> bool:
    return site.reads_blocks


def add(site: Site) -> None:
    step, chain, (batch, channels, *plane) = site.step, site.chain(), site.input_shape
    for position, formula in (2, operator.add), (1, operator.mul):
        chain = chain.preceded_by(formula, Operand(step.node.inputs[position], (1, channels, *[1] * len(plane))))
    image, pixels = site.layouts.blocked(step.node.inputs[0]), math.prod(plane)
    source = Strided.dense(image.reshape((image.shape[0], batch, 1, pixels, image.shape[-1])))
    algorithm = InstanceNorm(step.node.attributes.get("epsilon", 1e-5), at_run_time(pixels))

    def add_call(destination: Destination) -> None:
        work = math.prod(source.shape[:-1]) * WORK
        site.calls.add(
            algorithm, [source], Strided.dense(destination.output), work, destination.chain, destination.operands, 2
        )

    site.add_merged(site.destination(chain, blocked=True), (1, 1, 0, len(plane), 1), add_call)
