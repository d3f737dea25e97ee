"""Warnings about what the algorithm forces on the autoscheduler, where that costs many times the time."""

from __future__ import annotations

import warnings
from collections.abc import Iterator

from halidepy.auto.scheduler.reductions import could_be_cut_by_hand
from halidepy.auto.scheduler.register_tiles import RegisterTiles
from halidepy.errors import ScheduleWarning
from halidepy.ir.function import Function

_RUINOUS_REPEATS, _COSTLY_OPERATIONS = 10, 50
_LONG_SUM = 1 << 22


def warn_of_ruin(register_tiles: RegisterTiles) -> None:
    for func, stage, text in _ruinous(register_tiles):
        warnings.warn_explicit(text, ScheduleWarning, *func.record.stages[stage].site)


def _ruinous(register_tiles: RegisterTiles) -> Iterator[tuple[Function, int, str]]:
    graph = register_tiles.graph
    for func, (repeats, operations) in graph.unstorable.items():
        if repeats >= _RUINOUS_REPEATS and operations >= _COSTLY_OPERATIONS:
            cause = f"{func.name} is read at an unbounded index, so it cannot be stored, and is computed at every use."
            yield func, 0, f"{cause} Limit that index with hl.clamp(index, low, high)."
    for stage in graph.all_stages():
        if stage.func in graph.undecided and stage.steps(stage.ordered) >= _LONG_SUM and could_be_cut_by_hand(stage):
            cause = f"{stage.func.name} adds up floats in order, so it gets neither vectors nor threads."
            yield stage.func, stage.number, f"{cause} If any order will do, cut it up with rfactor."
