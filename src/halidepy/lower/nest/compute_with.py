"""Which stages share loops under `compute_with`, and in what order that leaves the Funcs.

    g.compute_with(f, y)                f and g are one *group*, which is produced as a whole
    h.update(0).compute_with(g, x)      h joins it. Its nests are (h), and then (f, g, h.update(0)).

Without that directive every group is one Func. `shared_loops.py` builds the loops.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from halidepy.errors import HalideError
from halidepy.ir.function import Function, StageId
from halidepy.ir.program import Program, sources_of
from halidepy.ir.schedule import OUTERMOST, ROOT, ComputeWith, Level
from halidepy.lower.nest.splits import ScheduledStage
from halidepy.lower.state import Lowering

Item = TypeVar("Item")


class Groups:
    def __init__(self, program: Program) -> None:
        self.funcs = program.funcs
        self.ties: dict[StageId, tuple[StageId, ComputeWith]] = {}
        for func, record in program.funcs.items():
            for index, stage in enumerate(record.stages):
                if tie := stage.schedule.compute_with:
                    self.ties[func, index] = _parent(program, func, tie), tie
        groups = _connected(program.funcs, [(child[0], parent[0]) for child, (parent, _) in self.ties.items()])
        self.group_of = {func: group for group in groups for func in group}
        if self.ties:
            needs = {group: [self.group_of[p] for func in group for p in self._producers(func)] for group in groups}
            groups = self._sorted(needs, "one of them depends on another")
        self.position = {func: index for index, func in enumerate(func for group in groups for func in group)}

    def _producers(self, func: Function) -> list[Function]:
        return [each for each in sources_of(self.funcs[func]) if isinstance(each, Function) and each is not func]

    def _sorted(self, needs: dict[Item, list[Item]], why_not: str) -> list[Item]:
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError:
            names = " and ".join(
                dict.fromkeys(s[0].name for child, (parent, _) in self.ties.items() for s in (child, parent))
            )
            site = next(iter(self.ties.values()))[1].level.site
            raise HalideError(f"{names} cannot share loops: {why_not}.", "Remove a compute_with.", site) from None

    def in_order(self, lowering: Lowering) -> Lowering:
        funcs = {func: self.funcs[func] for func in self.position}
        return replace(lowering, program=replace(lowering.program, funcs=funcs))

    def shares_loops(self, func: Function) -> bool:
        return len(self.group_of[func]) > 1 or any(child is func for child, _ in self.ties)

    def stages_of(self, group: Sequence[Function]) -> list[tuple[StageId, ...]]:
        """The group's loop nests in order, each as the stages that share it."""
        stages = [(func, index) for func in group for index in range(len(self.funcs[func].stages))]
        parents_first = self._sorted(
            {s: [self.ties[s][0]] if s in self.ties else [] for s in stages}, "they form a ring"
        )
        nests = _connected(parents_first, [(stage, self.ties[stage][0]) for stage in stages if stage in self.ties])
        nest_of = {stage: nest for nest in nests for stage in nest}
        needs = {nest: [nest_of[func, index - 1] for func, index in nest if index] for nest in nests}
        return self._sorted(needs, "that would run the stages of one of them out of order")

    def sharing_next_loop(self, stages: Sequence[ScheduledStage], depth: int) -> list[tuple[int, ...]]:
        """The positions of stages that have shared `depth` loops so far, in the sets that share one more."""
        position_of = {(stage.func, stage.index): position for position, stage in enumerate(stages)}
        pairs = []
        for child, position in position_of.items():
            if child in self.ties and self.ties[child][0] in position_of:
                other = position_of[self.ties[child][0]]
                if depth < _shared_depth(stages[position], stages[other], self.ties[child][1]):
                    pairs.append((position, other))
        return _connected(range(len(stages)), pairs)


def _parent(program: Program, func: Function, tie: ComputeWith) -> StageId:
    parent, site = tie.level.func, tie.level.site

    def level_of(each: Function) -> Level | None:
        return ROOT if each in program.outputs else program.funcs[each].schedule.compute

    if parent is None or parent not in program.funcs or level_of(func) is None or level_of(func) != level_of(parent):
        raise HalideError(
            f"{func.name} cannot share loops with {parent}, which is not computed at the same level.",
            "Give both the same compute_root or compute_at, and use both in the pipeline.",
            site,
        )
    if program.funcs[parent].is_extern:
        cause = f"{func.name} cannot share loops with {parent.name}, which is extern and has none."
        raise HalideError(cause, "Remove the compute_with.", site)
    return parent, tie.level.stage or 0


def _shared_depth(child: ScheduledStage, parent: ScheduledStage, tie: ComputeWith) -> int:
    if tie.level.var is OUTERMOST:
        return 0
    shapes = [[(loop.var.name, loop.kind) for loop, _ in each.loops] for each in (child, parent)]
    depth = next((i + 1 for i, (loop, _) in enumerate(parent.loops) if loop.var is tie.level.var), 0)
    if not depth or shapes[0][:depth] != shapes[1][:depth]:
        raise HalideError(
            f"{child.func.name} and {parent.func.name} do not have the same loops down to {tie.level.var}.",
            "Give the loops that they share the same names, order and kinds.",
            tie.level.site,
        )
    return depth


def _connected(items: Iterable[Item], pairs: Iterable[tuple[Item, Item]]) -> list[tuple[Item, ...]]:
    """The items in sets that the pairs join, all in their given order."""
    label = {item: index for index, item in enumerate(items)}
    for a, b in pairs:
        kept, dropped = sorted((label[a], label[b]))
        label = {item: kept if index == dropped else index for item, index in label.items()}
    sets: dict[int, list[Item]] = {}
    for item, index in label.items():
        sets.setdefault(index, []).append(item)
    return [tuple(members) for members in sets.values()]
