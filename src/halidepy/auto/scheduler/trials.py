"""Other schedules to measure: those that the model chooses when it believes other things of the processor."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from halidepy.auto.scheduler.machine import Machine


def _memory(size: float = 1, time: float = 1) -> Callable[[Machine], Machine]:
    return lambda m: replace(m, cache_factor=m.cache_factor * size, memory_factor=m.memory_factor * time)


_PERTURBATIONS: tuple[Callable[[Machine], Machine], ...] = (
    _memory(size=1 / 4),
    _memory(size=4),
    _memory(time=3),
    _memory(time=1 / 3),
    lambda m: replace(m, threads=4 * m.threads),
    lambda m: replace(m, run_bytes=0, row=m.row / 4, production=m.production / 4),
    lambda m: replace(m, run_bytes=8 * m.run_bytes, row=4 * m.row, production=4 * m.production),
    lambda m: replace(m, store=4 * m.store),
    lambda m: replace(m, store=m.store / 3),
    lambda m: replace(m, gather=m.gather / 3),
    lambda m: replace(m, gather=3 * m.gather),
    lambda m: replace(m, vector_bytes=max(m.vector_bytes // 2, 16)),
    lambda m: replace(m, registers=m.registers // 2),
    lambda m: replace(m, largest_group=3),
    lambda m: replace(m, parallel_loop=30 * m.parallel_loop),
)
ROUNDS = 2
MOST_TRIALS = 1 + ROUNDS * len(_PERTURBATIONS)


def machines_to_try(best: Callable[[], Machine]) -> Iterator[Machine]:
    """First the usual one. Each of the others differs in one respect from whichever has done best so far."""
    yield best()
    for _, perturb in itertools.product(range(ROUNDS), _PERTURBATIONS):
        yield perturb(best())
