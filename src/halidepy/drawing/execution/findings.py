"""Gathering all that is known about one run of a pipeline, Func by Func."""

from __future__ import annotations

import math
from collections import Counter

from halidepy.drawing.execution.demand import Demand, size_of
from halidepy.drawing.execution.observed import Observed
from halidepy.drawing.execution.profile import time_shares
from halidepy.drawing.execution.tally import SharedLoop, tally
from halidepy.drawing.execution.vectors import Vectors
from halidepy.drawing.execution.windows import Windows
from halidepy.ir.function import Function, Image, StageId
from halidepy.ir.schedule import LoopKind


class Findings:
    def __init__(self, observed: Observed) -> None:
        shares = time_shares(observed)  # first, as it is the one that meets the faults that `realize` would
        self.observed, self.demand, self.tally = observed, Demand(observed), tally(observed)
        self.records = self.demand.written
        self.regions = self.demand.regions | self.demand.inlined_regions()
        self.copies = self.demand.copies()
        self.vectors = Vectors(observed)
        self.windows = Windows(observed.before("sliding"))
        self.shares: dict[Function, float] = {}
        self.partners: dict[Function, list[Function]] = {}
        """The others in its loops, under `compute_with`."""
        for group, share in shares.items():
            work = Counter({func: max(self.computed(func) + self.updates(func), 1) for func in group})
            for func in group:
                self.shares[func] = self.shares.get(func, 0) + share * work[func] / work.total()
                self.partners[func] = [other for other in group if other is not func]

    def stages(self, func: Function) -> list[StageId]:
        """Those in whose loops it is evaluated."""
        own = [(func, index) for index in range(len(self.records[func].stages))]
        return [stage for stage in self.copies.get(func, own) if self.tally.stores[stage]]

    def computed(self, func: Function) -> int:
        if func not in self.copies:
            return self.tally.stores[func, 0]
        return round(sum(count * self.tally.stores[stage] for stage, count in self.copies[func].items()))

    def updates(self, func: Function) -> int:
        return sum(self.tally.stores[func, index] for index in range(1, len(self.records[func].stages)))

    def needed(self, func: Function) -> int:
        return size_of(self.regions[func])

    def bytes(self, func: Function) -> int:
        if func not in self.observed.program.outputs:
            return self.tally.bytes[func]
        images = (self.observed.bound[buffer] for buffer in self.records[func].outputs)
        return sum(image.array.nbytes for image in images if isinstance(image, Image))

    def vector_width(self, func: Function) -> int:
        return max((self.vectors.widths.get(host, 1) for host, _ in self.stages(func)), default=1)

    def tasks(self, func: Function) -> int:
        return max(map(self._tasks_of, self.stages(func)), default=1)

    def _tasks_of(self, stage: StageId) -> int:
        on_gpu = (each.extent for each in self.tally.loops[stage] if each.loop.kind is not LoopKind.PARALLEL)
        return math.prod(on_gpu) * (shared.extent if (shared := self.shared_loop(stage)) else 1)

    def parallel_loops(self, stage: StageId) -> list[SharedLoop]:
        return [each for each in self.tally.loops[stage] if each.loop.kind is LoopKind.PARALLEL]

    def shared_loop(self, stage: StageId) -> SharedLoop | None:
        """The runtime shares out the outermost parallel loop that has several iterations, and no other."""
        loops = self.parallel_loops(stage)
        return next((each for each in loops if each.extent > 1), loops[0] if loops else None)
