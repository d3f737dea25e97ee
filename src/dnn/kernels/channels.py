"""The loop over a convolution's input channels, which lie in blocks."""

from __future__ import annotations

import math
from typing import NamedTuple

import halidepy as hl
from dnn.kernels.algorithm import at_run_time
from dnn.kernels.machine import Tile
from dnn.sizes import ceil_div

UNROLLED_CHANNELS = 4
"""A loop over no more input channels than this, as in a network's first layer, is too short to be worth its test."""
UNROLLED_PRODUCTS = 32
"""More than this in one iteration of a loop take longer to compile, and run no faster."""


def stops_short(count: int, lanes: int) -> bool:
    """Whether to take the channels a whole block at a time. Runs that divide this count would be too short."""
    return count > UNROLLED_CHANNELS and math.gcd(count, lanes) < lanes // 2


class Channels(NamedTuple):
    """A loop over the input channels, in *runs* that never cross from one block into the next.

    The inner loop, over one run, then reads consecutive addresses. With 8 lanes, 24 channels are three runs of 8, and
    12 channels are three runs of 4. For 13 the runs would be too short, so there are two of 8, and the last stops
    short.
    """

    unrolled: int
    iterations: int
    """A run is so many iterations of its loop, each of which takes `unrolled` channels."""
    runs: int
    lanes: int
    total_iterations: int | None = None
    """Given if the runs are whole blocks, of which the last stops short."""

    @classmethod
    def of(cls, count: int, lanes: int, tile: Tile, is_grouped: bool = False, may_unroll: bool = True) -> Channels:
        """A small tile leaves no slack for the loop's own instructions, so each iteration takes several channels.

        Unless it `may_unroll`, a loop stays even over a few. With no loop at all, LLVM moves each pixel's sums under
        the test for storing it, and spills the broadcasts.
        """
        run, most = math.gcd(count, lanes), max(UNROLLED_PRODUCTS // (tile.vectors * tile.pixels), 1)
        if count <= UNROLLED_CHANNELS and may_unroll:
            return cls(run, 1, count // run, lanes)
        unrolled = math.gcd(run, 1 << (min(most, UNROLLED_CHANNELS).bit_length() - 1))
        iterations = run // unrolled
        if stops_short(count, lanes) and not is_grouped:
            return cls(
                unrolled, lanes // unrolled, at_run_time(ceil_div(count, lanes)), lanes, at_run_time(count // unrolled)
            )
        return cls(unrolled, iterations if run == lanes else at_run_time(iterations), at_run_time(count // run), lanes)

    @property
    def run(self) -> int | hl.Expr:
        iterations = (
            self.iterations
            if isinstance(self.iterations, int)
            else hl.min(self.iterations, self.lanes // self.unrolled)
        )
        return iterations * self.unrolled

    def place(self, run: hl.Expr, in_run: hl.RVar) -> tuple[hl.Expr, hl.Expr]:
        """The lane and the block of a channel. The clamps here and in `run` only inform bounds inference."""
        first = run * self.run
        return hl.min(first % self.lanes, self.lanes - self.run) + in_run, first // self.lanes

    def stop_at_last(self, domain: hl.RDom) -> None:
        """The domain's first two variables are the channel's place in a run, and the run."""
        if self.total_iterations is not None:
            domain.where(domain.x // self.unrolled + domain.y * self.iterations < self.total_iterations)

    def unroll(self, update: hl.Stage, in_run: hl.RVar, run: hl.RVar) -> None:
        if isinstance(self.runs, int):
            update.unroll(in_run).unroll(run)
        elif self.unrolled > 1:
            update.unroll(in_run, self.unrolled)
