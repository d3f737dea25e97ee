"""Choosing what is compiled in, such as a tile, so that a network needs few kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Option = TypeVar("Option")

NEGLIGIBLE = 0.002
"""The share of a network's time that one layer may lose, to save a quarter of a second of compiling."""
WITHIN_ERROR = 1.02
"""The cost model cannot tell two options apart more finely than this."""


class Sharing:
    """Remembers what a trace's earlier layers chose.

    A `family` is the rest of a kernel's cache key: layers of one family share machine code if they choose alike.
    """

    def __init__(self, network_cycles: float) -> None:
        self.network_cycles = network_cycles
        self._chosen: defaultdict[Hashable, list[Any]] = defaultdict(list)

    def choose(self, family: Hashable, best: Option, cycles: Callable[[Option], float]) -> Option:
        """An earlier layer's choice if it is nearly as good as `best`. One that does not fit has infinite `cycles`."""
        most = cycles(best) * WITHIN_ERROR + NEGLIGIBLE * self.network_cycles
        if near := [option for option in self._chosen[family] if cycles(option) <= most]:
            nearest: Option = min(near, key=cycles)
            return nearest
        self._chosen[family].append(best)
        return best
