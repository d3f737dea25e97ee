"""Which Funcs to compute together, and in what tiles.

Going from the outputs to the inputs, each Func either joins the group that holds all its consumers or heads a new one,
whichever the model finds quicker. Tiles are found by walking downhill from a few plausible shapes.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from functools import cache

from halidepy.auto.scheduler.graph import ModelledStage
from halidepy.auto.scheduler.groups import Group, Tiling, price
from halidepy.auto.scheduler.register_tiles import RegisterTiles, padded, periods
from halidepy.ir.expr import Variable
from halidepy.ir.function import Function

_FIRST_STRIP = 32


def group_funcs(register_tiles: RegisterTiles, panels: Container[Function]) -> list[Group]:
    """A group for each stage of each Func that is computed at the root. `panels` exist only to join their consumers."""
    graph, machine, readers = register_tiles.graph, register_tiles.machine, register_tiles.graph.readers()
    position = {source: number for number, source in enumerate(graph.stages)}
    groups: dict[ModelledStage, Group] = {}
    head_of: dict[ModelledStage, ModelledStage] = {}
    tries: Counter[ModelledStage] = Counter()
    least_gain = machine.least_gain * sum(map(register_tiles.cycles, graph.stages)) / machine.threads

    @cache
    def alone(func: Function) -> list[Group]:
        return [_Search(register_tiles, stage, ()).best() for stage in graph.stages[func]]

    def cycles_alone(*funcs: Function) -> float:
        return sum(group.cycles for func in funcs for group in alone(func))

    def joined(before: Group, func: Function) -> Group | None:
        """The group with this Func in it, if that is better than leaving it out."""
        is_full = len(before.members) >= machine.largest_group or tries[before.head] >= machine.most_candidates
        if func not in panels and (is_full or cycles_alone(func) < least_gain):
            return None
        tries[before.head] += 1
        after = _Search(register_tiles, before.head, (*before.members, func)).best(before.tiling)
        apart, together = before.cycles + cycles_alone(func), after.cycles
        # Look ahead to the scans that only this Func reads, which may fit its own tiles but not the head's.
        first, *updates = graph.stages[func]
        ours = sorted(graph.undecided.intersection(first.sources), key=position.__getitem__)
        scans = [f for f in ours if not graph.is_pointwise(f) and readers[f] == [first] and f not in graph.outputs]
        if scans and not updates:
            apart = min(
                apart + cycles_alone(*scans), before.cycles + _Search(register_tiles, first, scans).best().cycles
            )
            with_scans = _Search(register_tiles, before.head, (*after.members, *scans)).best(after.tiling)
            together = min(together + cycles_alone(*scans), with_scans.cycles)
        return after if func in panels or together + least_gain < apart else None

    for func, stages in reversed(graph.stages.items()):
        if func not in graph.undecided:
            continue
        heads = {head_of.get(reader) for reader in readers[func]}
        head = heads.pop() if len(heads) == 1 and func not in graph.outputs else None
        if head is not None and head.free and (group := joined(groups[head], func)):
            groups[head] = group
            head_of |= dict.fromkeys(stages, head)
        else:
            groups |= zip(stages, alone(func))
            head_of |= zip(stages, stages)
    return list(groups.values())


class _Search:
    def __init__(self, register_tiles: RegisterTiles, head: ModelledStage, members: Sequence[Function]) -> None:
        self.head, self.register_tile = head, register_tiles(head)
        self.price = cache(lambda tiling: price(register_tiles, head, members, tiling))
        self.units = {var: self.register_tile.size(var) * periods(head).get(var, 1) for var in head.free}
        self.choices = [self._sizes(var) for var in head.free]
        # The rows of a scan must run in order, outside the other loops, so there is nothing to slide along.
        others = [var for var in head.free if var is not self.register_tile.lane and head.extent(var) > self.units[var]]
        self.rows = [] if head.is_scan else others

    def _sizes(self, var: Variable) -> list[int]:
        """The whole, half of it, a quarter and so on, in whole register tiles."""
        extent = self.head.extent(var)
        parts = (padded(extent / (1 << halvings), self.units[var]) for halvings in range(extent.bit_length() + 1))
        return sorted({min(size, extent) for size in parts})

    def best(self, known: Tiling | None = None) -> Group:
        starts = [*self._starts(), *([known] if known else [])]
        best = min(map(self.price, starts), key=lambda group: group.cycles)
        while True:
            better = min(map(self.price, self._neighbours(best.tiling)), key=lambda group: group.cycles, default=best)
            if better.cycles >= best.cycles * 0.999:
                return best
            best = better

    def _starts(self) -> Iterator[Tiling]:
        """One tile; strips of rows, with the dimensions beyond them inside or outside; and columns."""
        free, whole = self.head.free, tuple(sizes[-1] for sizes in self.choices)
        rows: Sequence[Variable | None] = self.rows
        for row in rows or [None]:
            step = self.units[row] if row is not None else 1
            yield Tiling(whole, row, step)
            position = free.index(row) if row is not None else -1
            for other in range(len(free)) if row is None else [position, free.index(self.register_tile.lane or row)]:
                strip = min(self.choices[other], key=lambda size: abs(math.log(size / _FIRST_STRIP)))
                sizes = (*whole[:other], strip, *whole[other + 1 :])
                yield Tiling(sizes, row, step)
                if other == position:
                    beyond = (sizes[0] if var in self.rows else sizes[-1] for var, sizes in zip(free, self.choices))
                    yield Tiling((*sizes[: other + 1], *list(beyond)[other + 1 :]), row, step)

    def _neighbours(self, tiling: Tiling) -> Iterator[Tiling]:
        sizes, row, step = tiling
        for position, choices in enumerate(self.choices):
            now = choices.index(sizes[position])
            for size in choices[max(now - 2, 0) : now + 3]:
                if self.head.free[position] is not row or size >= step:
                    yield Tiling((*sizes[:position], size, *sizes[position + 1 :]), row, step)
        if row is not None:
            height = sizes[self.head.free.index(row)]
            for other in (step // 2, step * 2):
                if other and other % self.units[row] == 0 and other <= height:
                    yield Tiling(sizes, row, other)
