"""The machine model: what the autoscheduler and dnn's kernels believe about a core. Times are in cycles.

It describes a typical processor with the target's instruction sets, and not the one in hand, so that a program is
scheduled alike wherever it is compiled. Its rates only rank one choice against another.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise

KIB, MIB = 1 << 10, 1 << 20
CACHE_LINE = 64

SECOND_LEVEL = 512 * KIB
_CYCLES_PER_BYTE = (32 * KIB, 0.0), (SECOND_LEVEL, 0.04), (2 * MIB, 0.11), (64 * MIB, 0.25)


@dataclass(frozen=True)
class MachineModel:
    """The sizes and rates of one core, as `Target.machine_model` gives them."""

    vector_bytes: int
    """The size of the widest vector register."""
    registers: int
    """How many vector registers there are."""
    cache_bytes: int = 512 * KIB
    """What one operand may fill of the core's own cache and still be there when it is next needed."""
    multiply_adds: int = 2
    """Vector multiply-adds in each cycle."""
    loads: int = 2
    """Vector loads in each cycle."""
    instructions: int = 4
    """Vector instructions of all kinds in each cycle."""
    latency: int = 4
    """The cycles from one step of a sum to the next."""
    has_byte_dot: bool = False
    """Whether one instruction adds four products of bytes to each 32-bit lane, as with VNNI or Arm's `sdot`."""
    has_bfloat_dot: bool = False
    """The same for two products of bfloat16 values."""

    def cycles_per_byte(self, size: float) -> float:
        """The time to read or write one byte, among `size` bytes that are in use together."""
        if size <= _CYCLES_PER_BYTE[0][0]:
            return 0
        for (small, quick), (large, slow) in pairwise(_CYCLES_PER_BYTE):
            if size <= large:
                return quick + (slow - quick) * math.log(size / small) / math.log(large / small)
        return _CYCLES_PER_BYTE[-1][1]
