"""The machine model, with the prices and the thresholds that only the autoscheduler needs. Times are in cycles."""

from __future__ import annotations

import math
from dataclasses import dataclass

from halidepy.target.model import KIB, MachineModel

MOST_CHANNELS = 4
"""A dimension no longer than this is unrolled. Lanes no further apart than this are shuffled, not gathered."""
MOST_CASES = 32
"""So is a dimension of up to this many, if its coordinate chooses among expressions, as in `mux`."""
CHAINS = 4
"""How many independent sums or scans to interleave, so that each step need not wait for the one before."""


@dataclass(frozen=True)
class Machine(MachineModel):
    threads: int = 2
    may_regroup: bool = False
    """Whether a float sum may be cut into parts, which rounds it differently."""

    # For one register, whether it holds a vector or a scalar.
    slow_operation: float = 1
    """One that fewer of the processor's ports can do: an integer product, a shift, a cast, a comparison, min, max."""
    division: float = 8
    transcendental: float = 16
    store: float = 1.5
    shuffle: float = 1
    gather: float = 1.25
    """For each lane."""
    clamped: float = 4
    """How many times slower a load is at a boundary that cannot be partitioned away."""

    cache_factor: float = 1
    memory_factor: float = 1
    """The search by measuring tries caches that are so many times as large, and memory so many times as slow."""
    near: float = 0.01
    """A guess at the time to move one byte, for a Func that will be stored a few rows at a time."""
    run_bytes: int = 256
    """What each separate run of addresses wastes, in part-used cache lines and in starting the prefetcher."""
    small_table_bytes: int = 1024
    """A table up to this size is looked up in registers."""

    typical_row: int = 256
    """How many points share the work that is hoisted out of the innermost loop."""
    row: float = 12
    """Entering and leaving a loop over one row."""
    production: float = 40
    """Working out which part of a Func to compute."""
    task: float = 1500
    parallel_loop: float = 10_000

    least_gain: float = 0.002
    """A Func joins a group only to save this share of the whole pipeline's time."""
    largest_group: int = 12
    """In Funcs. This and the next keep compilation quick."""
    largest_expression: int = 600
    """In nodes."""
    most_candidates: int = 32
    """How many Funcs are tried in one group. Each try prices all that the group reads, which may be hundreds more."""
    price_of_a_copy: float = 0.005
    """Of two register tiles that are about as quick, the smaller compiles sooner and wastes less at an edge."""
    least_shared: float = 0.1
    """Channels are unrolled if they have this much of their work in common."""
    least_reuse: int = 32
    """How many rows must share an operand, and how many steps a sum must have, to repay a register tile or a copy."""
    far_apart: int = KIB
    """An operand whose rows are this many bytes apart is copied into panels."""
    least_factored: int = 1 << 15
    """A reduction of fewer steps is not worth cutting up."""
    bands: int = 16
    """How many parts a reduction is cut into, for threads."""

    @property
    def operation(self) -> float:
        return 1 / self.multiply_adds

    @property
    def load(self) -> float:
        """Half of a stencil's vectors straddle two cache lines, and are loaded twice."""
        return 1.5 / self.loads

    def cycles_per_byte(self, size: float) -> float:
        return super().cycles_per_byte(size / self.cache_factor) * self.memory_factor

    def in_parallel(self, task: float, tasks: int) -> float:
        """The time for so many equal tasks. On average, the threads finish half a task apart."""
        shared = (task + self.task) * (tasks / self.threads + 0.5)
        return self.parallel_loop + max(shared, task * math.ceil(tasks / self.threads))
