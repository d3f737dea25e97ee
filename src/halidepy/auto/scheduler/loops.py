"""From groups, tiles and register tiles to the directives that build those loops. Each split's tail suits any size."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from halidepy.analysis.simplify import simplify
from halidepy.auto.scheduler.directives import Directive, Names, StartsAtZero
from halidepy.auto.scheduler.graph import ModelledStage
from halidepy.auto.scheduler.groups import Group, Place
from halidepy.auto.scheduler.machine import MOST_CHANNELS
from halidepy.auto.scheduler.register_tiles import RegisterTile, RegisterTiles, is_muxed, periods
from halidepy.ir.build import as_int
from halidepy.ir.expr import Call, Variable
from halidepy.ir.function import Function
from halidepy.ir.schedule import Rename, TailStrategy
from halidepy.ir.traverse import substitute

_GUARD = (TailStrategy.GuardWithIf,)


class _Loops(NamedTuple):
    directives: list[Directive]
    tile: Variable | None
    row: Variable | None
    """A head's loops over its tiles and over their rows. None is the root."""


class _Nest:
    """Writes the directives for one stage. It keeps its loops in lists, innermost first."""

    def __init__(self, stage: ModelledStage, names: Names) -> None:
        self.stage, self.names = stage, names
        self.definition = stage.func.record.stages[stage.number]
        # After `rfactor`, a loop need not have the name of its RVar.
        self.renamed = {each.old: each.new for each in self.definition.schedule.reshapes if isinstance(each, Rename)}
        self.loops = [loop.var for loop in self.definition.schedule.loops]
        self.directives: list[Directive] = []

    def name(self, var: Variable) -> Variable:
        return self.renamed.get(var, var)

    def add(self, method: str, *args: object) -> None:
        self.directives.append(Directive(self.stage.func, self.stage.number, method, args))

    def split(self, old: Variable, outer: Variable, inner: Variable, factor: int, *tail: TailStrategy) -> None:
        position = self.loops.index(old)
        self.loops[position : position + 1] = inner, outer
        self.add("split", old, outer, inner, factor, *tail)

    def inner_part(self, var: Variable, factor: int, *tail: TailStrategy, suffix: str = "i") -> Variable:
        inner = self.names.part_of(var, suffix)
        self.split(var, var, inner, factor, *tail)
        return inner

    def outer_part(self, var: Variable, factor: int, *tail: TailStrategy, suffix: str = "o") -> Variable:
        outer = self.names.part_of(var, suffix)
        self.split(var, outer, var, factor, *tail)
        return outer

    def reorder(self, order: Sequence[Variable]) -> None:
        settled = next((n for n in range(len(order), 0, -1) if order[n - 1] is not self.loops[n - 1]), 0)
        if settled:
            self.add("reorder", *order[:settled])
        self.loops = list(order)


class Writer:
    def __init__(self, register_tiles: RegisterTiles, absorbed: Mapping[Function, list[ModelledStage]]) -> None:
        self.register_tiles, self.graph, self.absorbed = register_tiles, register_tiles.graph, absorbed

    def group(self, group: Group) -> Iterator[Directive]:
        func = group.head.func
        if not group.head.number and func not in self.graph.outputs:
            yield Directive(func, 0, "compute_root")
            yield from self._storage(func)
        directives, tile, row = self._stage(group.head, group)
        yield from directives
        for member, place in group.members.items():
            level = tile if place is Place.TILE else row
            if place is Place.SLIDING:
                yield Directive(member, 0, *(("store_at", (func, tile)) if tile else ("store_root", ())))
            yield Directive(member, 0, *(("compute_at", (func, level)) if level else ("compute_root", ())))
            yield from self._storage(member)
            for stage in self.graph.stages[member]:
                yield from self._stage(stage).directives

    def _storage(self, func: Function) -> Iterator[Directive]:
        if innermost := self.graph.innermost.get(func):
            vars_ = func.record.vars
            yield Directive(func, 0, "reorder_storage", (vars_[innermost], *vars_[:innermost]))

    def _stage(self, stage: ModelledStage, group: Group | None = None) -> _Loops:
        phases = self._periods(stage)
        if stage.func not in self.graph.outputs:
            loops = self._loops(stage, group, phases)
            loops.directives[:0] = (Directive(stage.func, 0, "align_bounds", each) for each in phases.items())
            return loops
        # An output's region is the caller's to choose, so its alignment is tested for. Both cases have the same tiles.
        loops = self._loops(stage, group, {})
        if phases:
            case = StartsAtZero(stage.func, tuple(sorted(map(stage.args.index, phases))))
            loops.directives[:0] = (each._replace(case=case) for each in self._loops(stage, group, phases).directives)
        return loops

    def _loops(self, stage: ModelledStage, group: Group | None, phases: Mapping[Variable, int]) -> _Loops:
        nest, register_tile = _Nest(stage, Names(stage.func)), self.register_tiles(stage)
        tiles, rows = self._tiles(nest, register_tile, group, phases) if group else ([], [])
        inner, marks = self._register_tile(nest, register_tile, phases)
        ordered = [nest.name(var) for var in stage.ordered]
        row = group.tiling.row if group and group.members else None
        in_order = sorted(stage.free, key=lambda var: (var is not register_tile.lane, var is row))
        outer = [loop for loop in map(nest.name, in_order) if loop not in tiles and loop not in rows]
        # A scan finishes each row before the next. Any other reduction finishes each register tile.
        across = int(stage.is_scan and register_tile.lanes > 1 and register_tile.vectors == 1 and not stage.sums)
        nest.reorder([*inner, *outer[:across], *ordered, *outer[across:], *rows, *tiles])
        for mark in marks:
            nest.add(*mark)
        self._unroll_taps(nest, register_tile)
        tile = self._share_out(nest, tiles) if group and group.is_parallel else next(iter(tiles), None)
        around = next(iter([*outer, *rows, *([tile] if tile else [])]), None)
        if around and not stage.ordered:
            for call in stage.sums:
                nest.directives += self._sum(stage, register_tile, call, around)
        return _Loops(nest.directives, tile, next(iter(rows), tile))

    def _tiles(
        self, nest: _Nest, register_tile: RegisterTile, group: Group, phases: Mapping[Variable, int]
    ) -> tuple[list[Variable], list[Variable]]:
        """The loops over tiles, and the loop over the rows of one if any member is computed there."""
        stage, (sizes, row, step) = nest.stage, group.tiling
        tiles, rows = [], []
        has_rows = any(place is not Place.TILE for place in group.members.values())
        for var, size in zip(stage.free, sizes):
            loop = nest.name(var)
            # To shift the last tile inwards repeats work and loses track of parity. But it keeps register tiles
            # whole, and the compiler can then tell how few rows of a sliding member to keep.
            must_shift = register_tile.size(var) > 1 or (
                var is row and step > 1 and Place.SLIDING in group.members.values()
            )
            tail = _GUARD if not stage.number and (var in phases or not must_shift) else ()
            if size == 1 < stage.extent(var):
                tiles.append(loop)
            elif size < stage.extent(var):
                tiles.append(nest.outer_part(loop, size, *tail))
            if var is row and has_rows:
                tail = _GUARD if register_tile.size(var) == 1 and not stage.number else tail
                rows.append(loop if step == 1 else nest.outer_part(loop, step, *tail, suffix="s"))
        return tiles, rows

    def _register_tile(
        self, nest: _Nest, register_tile: RegisterTile, phases: Mapping[Variable, int]
    ) -> tuple[list[Variable], list[tuple[str, Variable] | tuple[str, Variable, int]]]:
        """Its loops, and the directives that vectorize and unroll them once they are in order."""
        inner: list[Variable] = []
        marks: list[tuple[str, Variable] | tuple[str, Variable, int]] = []
        if register_tile.lane is not None:
            lane, period = nest.name(register_tile.lane), phases.get(register_tile.lane, 1)
            is_simple = register_tile.vectors == 1 and not (register_tile.unrolled or register_tile.rows or phases)
            is_simple = is_simple and (nest.stage.is_scan or not nest.stage.ordered)
            if is_simple:
                return [], [("vectorize", lane, register_tile.lanes)] if register_tile.lanes > 1 else []
            if (size := register_tile.size(register_tile.lane) * period) > 1:
                inner.append(nest.inner_part(lane, size, *(_GUARD if period > 1 else ())))
            if period > 1:
                inner.append(nest.inner_part(inner[0], period, *_GUARD, suffix="p"))
                marks += ("vectorize", inner[0]), ("unroll", inner[1])
            elif register_tile.lanes > 1 and register_tile.vectors > 1:
                marks += ("vectorize", inner[0], register_tile.lanes), ("unroll", inner[0])
            elif inner:
                marks.append(("vectorize" if register_tile.lanes > 1 else "unroll", inner[0]))
        for var, count in {**register_tile.unrolled, **phases}.items():
            if var is not register_tile.lane:
                inner.append(nest.inner_part(nest.name(var), count, *(_GUARD if var in phases else ())))
                marks.append(("unroll", inner[-1]))
        inner += (nest.inner_part(nest.name(var), count) for var, count in register_tile.rows.items())
        return inner, marks

    def _periods(self, stage: ModelledStage) -> dict[Variable, int]:
        """Unrolling by its period decides a select on parity, as long as the compiler knows where the loop starts."""
        register_tile = self.register_tiles(stage)
        if stage.number or stage.sums or register_tile.rows or register_tile.lanes == 1:
            return {}
        found = {var: period for var, period in periods(stage).items() if var not in register_tile.unrolled}
        if stage.func in self.graph.outputs:
            return found
        return {var: period for var, period in found.items() if self._can_align(stage, var, period)}

    def _can_align(self, stage: ModelledStage, var: Variable, period: int) -> bool:
        """Whether computing whole periods needs no more of any source: each index is the same throughout one."""
        indices = {arg for call, _ in stage.calls for arg in call.args if var in arg.variables}
        indices = {index for index in indices if not index.reads_data}  # the calls within those are listed too
        phases = [{var: var * period + phase} for phase in range(period)]
        is_alike = all(len({simplify(substitute(index, phase)) for phase in phases}) == 1 for index in indices)
        return is_alike and len(stage.func.record.stages) == 1 and not stage.func.record.schedule.bounds

    def _unroll_taps(self, nest: _Nest, register_tile: RegisterTile) -> None:
        """The innermost loop of a small filter, or one over the cases of a mux."""
        if nest.stage.ordered and self._has_cases(nest):
            nest.add("unroll", nest.name(nest.stage.ordered[0]))
        elif nest.stage.ordered and not nest.stage.is_scan and not register_tile.unrolled:
            first = nest.stage.ordered[0]
            extent = as_int(dict(nest.definition.domain)[first].extent) or 0
            copies = extent * register_tile.vectors
            if (
                1 < extent < 2 * MOST_CHANNELS
                and register_tile.nodes * copies <= self.register_tiles.machine.largest_expression
            ):
                nest.add("unroll", nest.name(first))

    @staticmethod
    def _has_cases(nest: _Nest) -> bool:
        first = nest.stage.ordered[0]
        return is_muxed(nest.stage, first) and as_int(dict(nest.definition.domain)[first].extent) is not None

    def _share_out(self, nest: _Nest, tiles: Sequence[Variable]) -> Variable:
        fused = tiles[0]
        for outer in tiles[1:]:
            both = nest.names.new("tile", fused.owner is not None or outer.owner is not None)
            nest.add("fuse", fused, outer, both)
            fused = both
        nest.add("parallel", fused)
        return fused

    def _sum(
        self, reader: ModelledStage, register_tile: RegisterTile, call: Call, around: Variable
    ) -> Iterator[Directive]:
        """Compute a reduction for a whole register tile at once. Unscheduled, it is computed a vector at a time."""
        func = call.source
        assert isinstance(func, Function)
        along = _shifted_dimensions(reader, call)
        is_nested = any(each.source is func for stages in self.absorbed.values() for s in stages for each in s.sums)
        if register_tile.lane is None or register_tile.lane not in along or is_nested or func.record.schedule.bounds:
            return
        vars_ = func.record.vars
        lane = vars_[along[register_tile.lane]]
        unrolled = [vars_[along[var]] for var in register_tile.unrolled if var in along]
        yield Directive(func, 0, "compute_at", (reader.func, around))
        if along[register_tile.lane]:
            yield Directive(func, 0, "reorder_storage", (lane, *vars_[: along[register_tile.lane]]))
        for stage in self.absorbed[func]:
            nest = _Nest(stage, Names(func))
            inner = [lane, *unrolled]
            nest.reorder([*inner, *(var for var in nest.loops if var not in inner)])
            if register_tile.lanes > 1:
                nest.add("vectorize", lane, register_tile.lanes)
            for var in inner:
                nest.add("unroll", var)
            self._unroll_taps(nest, register_tile)
            yield from nest.directives


def _shifted_dimensions(reader: ModelledStage, call: Call) -> dict[Variable, int]:
    """The dimension that each loop moves, if the call only shifts them. Then a register tile reads its own size."""
    along: dict[Variable, int] = {}
    for dimension, arg in enumerate(call.args):
        loops = [var for var in reader.spans if var in arg.variables]
        if not loops and not arg.reads_data:
            continue
        if len(loops) != 1 or loops[0] in along or arg.reads_data or loops[0] in simplify(arg - loops[0]).variables:
            return {}
        along[loops[0]] = dimension
    return along
