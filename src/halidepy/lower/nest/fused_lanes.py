"""Refuse to run a fused loop that is too long for a vector's lanes, which count in 32 bits.

f.fuse(x, y, xy).vectorize(xy, 8)      ->      fail if width*height > 2^31 - 2^20
"""

from __future__ import annotations

from collections.abc import Iterator

from halidepy.ir import stmt as s
from halidepy.ir.build import le
from halidepy.ir.expr import Variable
from halidepy.ir.message import Message
from halidepy.ir.schedule import Fuse, LoopKind
from halidepy.lower.nest.splits import ScheduledStage

_LONGEST_FUSED_LOOP = 2**31 - 2**20
"""It leaves room for the tail of a split to run past the end."""


def check_fused_loops(stage: ScheduledStage) -> Iterator[s.Stmt]:
    """A scalar counter has 64 bits, so only one that reaches a vector's lanes is limited."""
    for counter in _fused_in_lanes(stage):
        extent = stage.extents[counter]
        cause = f"A fused loop of {{name}} has {{0}} iterations, but lanes can count only {_LONGEST_FUSED_LOOP:,}."
        remedy = "Split off the loop to vectorize first, and fuse only the loops outside it."
        fault = Message("fault", cause, remedy, stage.func, stage.definition.site)
        yield s.require(le(extent, _LONGEST_FUSED_LOOP), fault, extent)


def _fused_in_lanes(stage: ScheduledStage) -> Iterator[Variable]:
    """The counters, made by fusing, that differ between the lanes of a vector or the threads of a GPU."""
    varying = {counter for loop, counter in stage.loops if loop.kind is LoopKind.VECTORIZED or loop.kind.is_gpu}
    for reshape in reversed(stage.reshapes):
        if not isinstance(reshape, Fuse):
            if varying & {reshape.inner, reshape.outer}:
                varying.add(reshape.old)
        elif reshape.fused in varying:
            yield reshape.fused
            varying |= {reshape.inner, reshape.outer}
