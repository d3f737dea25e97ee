"""Random schedules, legal by construction.

Funcs are scheduled from the outputs back, so the loops round every use of a Func are known when its turn comes. A
*path* lists the (nest, loop) pairs round one place, outermost first. A *level* is a (Func, loop name) pair, or ROOT.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

from tests.programs.graph import extent, regions, volume
from tests.programs.loops import Nest

ROOT = None
MOST_WORK = 12_000  # for each Func, so that the loop interpreter stays quick
MOST_INLINED_COPIES = 30


@dataclass
class Placement:
    """Where a Func is computed, and roughly what that costs."""

    paths: list
    runs: int
    box: list  # of one run
    copies: int = 1  # of its code
    is_inline: bool = False
    level: tuple | None = ROOT


def _level(step):
    nest, loop = step
    return nest.node, loop.name


def _depth(path, level):
    """How many of the path's loops are round this level."""
    return 0 if level is ROOT else [*map(_level, path)].index(level) + 1


def _common_levels(paths):
    levels = [_level(step) for step in paths[0] if step[1].name]
    return [level for level in levels if all(level in map(_level, path) for path in paths)]


def _storage_levels(paths, level):
    """The levels outside this one that no parallel or vector loop separates from it, innermost first."""

    def is_outside(outer):
        between = [path[_depth(path, outer) : _depth(path, level)] for path in paths]
        return all(steps and all(loop.kind in ("serial", "unroll") for _, loop in steps) for steps in between)

    return [outer for outer in [*reversed(_common_levels(paths)), ROOT] if is_outside(outer)]


class Scheduler:
    nest_type = Nest

    def __init__(self, draft, is_core):
        self.draft, self.dice, self.is_core = draft, draft.dice, is_core
        self.placements, self.nests = {}, {}  # by Func; and by stage, with one more for each specialisation
        self.fixed = {}  # the extent that `bound` gave a (Func, Var)
        self.overcomputing, self.memoized = set(), set()
        self.barred = defaultdict(set)  # the levels where a Func may not be computed, for an async consumer's sake

    def write(self):
        pending = [node for node in self.draft.nodes if node.stages]
        may_share = not self.is_core
        while pending:
            node = pending.pop()
            if may_share and pending and self._are_siblings(node, pending[-1]) and self.dice.chance(60):
                self._schedule_together(node, pending.pop())
                may_share = False
            else:
                self._schedule(node)
        if not self.is_core and self.dice.chance(15):
            self._prefetch()

    def consumers(self, node):
        return [other for other in self.draft.nodes if node in other.sources()]

    def may_overcompute(self, node):
        """Whether all that it reads is defined everywhere. Bare inputs and outputs end where their buffers do."""
        return not node.has_unknown_box and all(it.stages and it not in self.draft.outputs for it in node.upstream())

    def may_memoize(self, node):
        """Anywhere, on a CPU."""
        return True

    def _uses(self, node):
        """The path to each place that reads a Func."""
        paths = []
        for consumer in self.consumers(node):
            placement = self.placements[consumer]
            if placement.is_inline:
                paths += placement.paths
                continue
            stages = [stage for stage in consumer.stages if any(read.source is node for read in stage.reads)]
            for nest in (nest for stage in stages for nest in self.nests[stage]):
                paths += [path + [(nest, loop) for loop in reversed(nest.loops)] for path in placement.paths]
        return paths

    def _inlined(self, node):
        runs = copies = 0
        for consumer in self.consumers(node):
            placement = self.placements[consumer]
            for stage in consumer.stages:
                taps = sum(read.source is node for read in stage.reads)
                nests = self.nests.get(stage, [])
                unrolled = sum(math.prod(it.extent for it in nest.loops if it.kind == "unroll") for nest in nests)
                runs += taps * placement.runs * volume(placement.box) * volume(stage.ranges.values())
                copies += taps * placement.copies * max(unrolled, 1)
        point = regions([node], {node: [(high, high) for _, high in self.draft.boxes[node]]})[node]
        return Placement(self._uses(node), runs, point, copies, is_inline=True)

    def _placed(self, node, uses, level):
        if level is ROOT:
            return Placement([[]], 1, self.draft.boxes[node])
        paths = [path[: _depth(path, level)] for path in uses]
        nest, loop = paths[0][-1]
        host = self.placements[nest.node]
        inside, runs, tile = nest.loops[: nest.loops.index(loop)], host.runs, {}
        for var, span in (dict(zip(nest.node.vars, host.box)) | nest.stage.ranges).items():
            size = extent(span)
            if any(var in other.roots for other in nest.loops[len(inside) :]):
                size = min(size, math.prod(other.extent or size for other in inside if var in other.roots))
            runs *= -(-extent(span) // size)
            tile[var] = (span[1] - size + 1, span[1])
        box = regions(self.draft.nodes, {nest.node: [tile[var] for var in nest.node.vars]})[node]
        copies = host.copies * math.prod(it.extent for it in nest.loops[len(inside) :] if it.kind == "unroll")
        return Placement(paths, runs, box, copies, level=level)

    def _place(self, node, uses):
        """Somewhere round all the uses that does not repeat too much work."""
        levels = [level for level in _common_levels(uses) if level not in self.barred[node]] if uses else []
        if any(level[0] in self.memoized for level in levels):
            levels = [level for level in levels if level[0] in self.memoized]
        elif self.draft.favours_windows:
            levels = [level for level in levels if _storage_levels(uses, level)]
        if not levels or self.dice.chance(5 if self.draft.favours_windows else 20):
            return self._placed(node, uses, ROOT)
        beside = [self.placements[consumer].level for consumer in self.consumers(node)]
        beside = [level for level in beside if level in levels]
        deepest = beside[0] if beside and self.dice.chance(45) else self.dice.pick(levels)
        placements = (self._placed(node, uses, level) for level in reversed(levels[: levels.index(deepest) + 1]))
        return next((it for it in placements if _is_cheap(node, it)), self._placed(node, uses, ROOT))

    def _schedule(self, node):
        dice, is_output = self.dice, node in self.draft.outputs
        if not is_output:
            inlined = self._inlined(node)
            percent = 75 if node.behind else 15
            if node.is_hidden or (_is_cheap(node, inlined) and dice.chance(percent)):
                self.placements[node] = inlined
                if not node.is_hidden and dice.chance(30):
                    self.draft.direct(node.name, "compute_inline")
                return
        placement = self._place(node, [] if is_output else self._uses(node))
        self._settle(node, placement)
        self._constrain(node, placement)
        for stage in node.stages:
            self._draw_loops(node, stage)
        if not is_output and not self.is_core:
            self._store(node, placement)

    def _settle(self, node, placement):
        self.placements[node] = placement
        if node not in self.draft.outputs:
            self._direct_to(node, "compute", placement.level)
        for nest, loop in (step for path in placement.paths for step in path):
            self.draft.features.update(["compute in a vector loop"] * (loop.kind == "vectorize"))
            self.draft.features.update(["compute in an update"] * nest.is_update)

    def _direct_to(self, node, verb, level):
        if level is ROOT:
            self.draft.direct(node.name, f"{verb}_root")
        else:
            self.draft.direct(node.name, verb if verb == "hoist_storage" else f"{verb}_at", level[0].name, level[1])

    def _nest(self, node, stage):
        paths = self.placements[node].paths
        around = {id(loop): loop for path in paths for _, loop in path}
        self.nests[stage] = [self.nest_type(self, node, stage, list(around.values()))]
        return self.nests[stage][0]

    def _draw_loops(self, node, stage):
        draft, dice = self.draft, self.dice
        nest = self._nest(node, stage)
        if dice.chance(60 if draft.favours_windows else 85):
            nest.draw()
        if not self.is_core and dice.chance(8):
            conditions = [f"{draft.param(dice.integer(0, 3))} {dice.pick(['> 1', '== 2', '% 2 == 0'])}"]
            if node in draft.outputs and len(node.types) == 1:
                conditions.append(f"{node.name}.output_buffer().dim(0).extent() >= 8")
            special = nest.copy(draft.name("special"))
            draft.direct(nest.receiver, "specialize", dice.pick(conditions), result=special.receiver)
            special.draw(most_reshapes=1)
            self.nests[stage].append(special)
        elif not self.is_core and draft.switches and draft.corners.chance(40):
            draft.features.add("specialised select")
            draft.direct(nest.receiver, "specialize", draft.corners.pick(draft.switches))

    def _constrain(self, node, placement):
        """Perhaps fix or align the computed region, where there is room to."""
        draft, dice = self.draft, self.dice
        is_output = node in draft.outputs
        is_known = not node.has_unknown_box and not any(node in other.upstream() for other in self.overcomputing)
        for var, span in zip(node.vars, draft.boxes[node]):
            if not self.is_core and not is_output and self.may_overcompute(node):
                if is_known and placement.level is ROOT and draft.corners.chance(10):
                    self.overcomputing.add(node)
                    draft.direct(node.name, "bound_extent", var, extent(span) + draft.corners.integer(0, 2))
                    continue
                if draft.corners.chance(3 if node.is_pure_in(var) else 30):
                    needed = extent(placement.box[node.vars.index(var)])
                    draft.features.update(["risky bound"] * (not node.is_pure_in(var)))
                    draft.risky.append(
                        f"{node.name}.bound_extent({var}, {max(1, needed - draft.corners.integer(0, 2))})"
                    )
            if not node.is_pure_in(var):
                continue
            if placement.level is ROOT and is_known and dice.chance(12):
                draft.direct(node.name, "bound", var, span[0], extent(span))
                self.fixed[node, var] = extent(span)
            elif not self.is_core and dice.chance(10):
                modulus = dice.pick([2, 4, 3, 8])
                if (extent(span) % modulus == 0 and is_known) if is_output else self.may_overcompute(node):
                    self.overcomputing.add(node)
                    if dice.chance(50):
                        draft.direct(node.name, "align_extent", var, modulus)
                    else:
                        remainder = span[0] % modulus if is_output else dice.integer(0, modulus - 1)
                        draft.direct(node.name, "align_bounds", var, modulus, remainder)

    def _store(self, node, placement):
        draft, dice = self.draft, self.dice
        paths, level = placement.paths, placement.level
        outer = _storage_levels(paths, level)
        if (
            level is not ROOT
            and self.may_memoize(node)
            and any(it.stages for it in node.sources())
            and draft.corners.chance(12)
        ):
            draft.direct(node.name, "memoize")  # where its own producers may go inside it, and slide
            self.memoized.add(node)
            return
        if outer and dice.chance(95 if draft.favours_windows else 55):
            level = dice.pick([outer[0], *outer])
            if self.memoized.intersection(self.consumers(node)):
                level = outer[-1]
                draft.features.add("stored outside a memoized Func")
            self._direct_to(node, "store", level)
            if level == outer[0] and dice.chance(80):
                self._fold(node, placement, level)
        in_vector = any(loop.kind == "vectorize" for path in paths for _, loop in path)
        outer = [it for it in _storage_levels(paths, level) if self._is_always_round(paths, it)]
        is_hoisted = bool(outer) and dice.chance(35)
        hoist = dice.pick(outer) if is_hoisted else level
        if is_hoisted:
            self._direct_to(node, "hoist_storage", hoist)
        if not in_vector and len(paths) == 1 and dice.chance(45 if is_hoisted else 6):
            draft.direct(node.name, "async_")
            for source in node.upstream():
                self.barred[source].update(_level(step) for path in paths for step in path[_depth(path, hoist) :])
            if is_hoisted and level == placement.level:
                draft.direct(node.name, "ring_buffer", dice.integer(2, 3))
        elif level == placement.level and self.may_memoize(node) and dice.chance(25):
            draft.direct(node.name, "memoize")
        elif dice.chance(12):
            draft.direct(node.name, "store_in", f"hl.MemoryType.{dice.pick(['Stack', 'Heap'])}")
        if len(node.vars) > 1 and dice.chance(15):
            draft.direct(node.name, "reorder_storage", *dice.shuffled(node.vars))
        if dice.chance(10):
            draft.direct(node.name, "align_storage", dice.pick(node.vars), dice.pick([4, 8, 3, 16]))

    def _is_always_round(self, paths, level):
        """Whether each stage's loop of this name has a use inside it. Halide cannot hoist storage to any other."""
        if level is ROOT:
            return True
        nests = [nest for stage in level[0].stages for nest in self.nests[stage]]
        using = {path[_depth(path, level) - 1][0] for path in paths}
        return all(nest in using for nest in nests if any(loop.name == level[1] for loop in nest.loops))

    def _fold(self, node, placement, store):
        """Fold a dimension by at least its footprint, where the one loop between storage and use steps along it."""
        path = placement.paths[0]
        nest, loop = path[-1]
        is_simple = len(nest.node.stages) == len(placement.paths) == 1 and len(path) == _depth(path, store) + 1
        if not is_simple or self.consumers(node) != [nest.node] or len(node.stages) > 1 or node in self.overcomputing:
            return
        inside = nest.loops[: nest.loops.index(loop)]
        if loop.is_fused or any(other.roots & loop.roots for other in inside):
            return
        for at, var in enumerate(node.vars):
            lines = [read.indices[at].line for read in nest.stage.reads if read.source is node]
            if None in lines or len({line[:2] for line in lines}) > 1 or lines[0][0] not in loop.roots:
                continue
            if all(it.is_whole for own in self.nests[node.stages[0]] for it in own.loops if var in it.roots):
                offsets = [line[2] for line in lines]
                fold = max(offsets) - min(offsets) + 1 + self.dice.integer(0, 2)
                self.draft.direct(node.name, "fold_storage", var, fold, lines[0][1] > 0)
                return

    def _are_siblings(self, first, second):
        outputs = self.draft.outputs
        if first.is_hidden or second.is_hidden or (first in outputs) != (second in outputs):
            return False
        return first.vars == second.vars and second not in first.upstream()

    def _are_used_together(self, first, second):
        """Whether every stage that needs one needs the other, so that shared loops may go inside it."""
        nests = [{frozenset(nest for nest, _ in path) for path in self._uses(node)} for node in (first, second)]
        return first not in self.draft.outputs and nests[0] == nests[1]

    def _schedule_together(self, first, second):
        """Give two independent Funcs the same level and the same first loops, and share some of those."""
        draft = self.draft
        uses = self._uses(first) + self._uses(second)
        self.barred[first] |= self.barred[second]
        placement = self._place(first, uses if self._are_used_together(first, second) else [])
        self._settle(first, placement)
        self._settle(second, self._placed(second, uses, placement.level))
        leader, follower = (self._nest(node, node.stages[0]) for node in (first, second))
        leader.is_shared = follower.is_shared = True
        start = len(draft.schedule)
        leader.draw()
        draft.schedule += [second.name + line.removeprefix(first.name) for line in draft.schedule[start:]]
        follower.loops = list(leader.loops)
        outer = itertools.takewhile(lambda loop: loop.name and loop.kind != "vectorize", reversed(leader.loops))
        if shareable := [loop.name for loop in outer]:
            alignment = self.dice.pick(["Auto", "AlignStart", "AlignEnd", "NoAlign"])
            level = self.dice.pick(shareable)
            draft.direct(second.name, "compute_with", first.name, level, f"hl.LoopAlignStrategy.{alignment}")
        for node in (first, second):
            for stage in node.stages[1:]:
                self._nest(node, stage).draw()

    def _prefetch(self):
        def is_at_root(source):
            placement = self.placements.get(source)
            return source.is_image_param or (placement and not placement.is_inline and placement.level is ROOT)

        options = [
            (nest, read.source, loop)
            for nest, *_ in self.nests.values()
            if not nest.is_shared and all(loop.kind != "vectorize" for loop in nest.around)
            for read in nest.stage.reads
            if is_at_root(read.source) and read.source not in self.draft.outputs
            for at, loop in enumerate(nest.loops)
            if loop.name and all(outer.kind != "vectorize" for outer in nest.loops[at:])
        ]
        if options:
            nest, source, loop = self.dice.pick(options)
            nest.direct("prefetch", source.name, loop.name, loop.name, self.dice.integer(1, 4))


def _is_cheap(node, placement):
    return node.work(placement.runs * volume(placement.box)) <= MOST_WORK and placement.copies <= MOST_INLINED_COPIES
