"""The cost of computing a group of Funcs together, tile by tile.

    parallel for each tile of the head:
      compute the members that every row needs alike, such as a panel of a matrix
      for each few rows of the tile:
        compute what the other members still lack, sliding down the tile
        compute those rows of the head

Small tiles keep the members in the cache and give the threads even shares. Large ones recompute less at their edges,
and stream through memory in longer runs. The cost adds up arithmetic, traffic and loop overheads, to find the balance.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from halidepy.auto.scheduler.estimates import EstimatedBox, EstimatedSpan, extent_of, points_in
from halidepy.auto.scheduler.graph import ModelledStage, Read, box_read, hull
from halidepy.auto.scheduler.register_tiles import RegisterTiles, padded
from halidepy.ir.expr import Variable
from halidepy.ir.function import Function, Source
from halidepy.target.model import SECOND_LEVEL


class Tiling(NamedTuple):
    sizes: tuple[int, ...]
    """Of a tile, along each free loop of the head."""
    row: Variable | None = None
    step: int = 1
    """The loop that the members slide along, and how far it goes at a time."""


class Place(Enum):
    TILE = auto()
    ROWS = auto()
    SLIDING = auto()
    """Computed for each few rows, but stored for the tile."""


class Group(NamedTuple):
    head: ModelledStage
    tiling: Tiling
    members: Mapping[Function, Place]
    """Consumers first."""
    cycles: float
    is_parallel: bool


class _Need(NamedTuple):
    """What is needed of a source."""

    tile: EstimatedBox
    rows: EstimatedBox
    """For one step."""
    moving: frozenset[int]
    """The dimensions in which it changes from step to step."""
    is_steady: bool
    """Whether it only ever moves one way."""
    is_early: bool
    """Whether it is read before the loop over rows."""
    loaded: float
    """The most that the tile can read of it, in bytes."""

    def plus(self, other: _Need) -> _Need:
        return _Need(
            hull(self.tile, other.tile),
            hull(self.rows, other.rows),
            self.moving | other.moving,
            self.is_steady and other.is_steady,
            self.is_early or other.is_early,
            self.loaded + other.loaded,
        )


class _TileLoops(NamedTuple):
    """How a stage's loops run within one tile."""

    tile: Mapping[Variable, EstimatedSpan]
    rows: Mapping[Variable, EstimatedSpan]
    """For one step."""
    moving: set[Variable]
    """The loops that advance from step to step."""
    is_steady: bool = True
    is_early: bool = False


class _Tally:
    """Adds up one tile, from the head back through the members."""

    def __init__(self, register_tiles: RegisterTiles, head: ModelledStage, tiling: Tiling) -> None:
        self.register_tiles, self.graph, self.machine = register_tiles, register_tiles.graph, register_tiles.machine
        self.written = head.func
        self.needs: dict[Source, _Need] = {}
        self.cycles = self.moved = self.held = 0.0
        """Besides the cycles, the bytes of the members that pass through the cache, and that are in it at once."""
        tile = {var: _typical(head.spans[var], size) for var, size in zip(head.free, tiling.sizes)}
        rows = dict(tile)
        self.steps = 1
        if tiling.row is not None:
            rows[tiling.row] = _typical(tile[tiling.row], tiling.step)
            self.steps = math.ceil(extent_of(tile[tiling.row]) / tiling.step)
        moving = {tiling.row} if tiling.row is not None and self.steps > 1 else set()
        loops = _TileLoops({**head.spans, **tile}, {**head.spans, **rows}, moving)
        self._add_reads(head, head.reads, loops)
        self._add_arithmetic(head, tile, 1)
        stored = self.graph.point_bytes(head.func) * head.steps(head.ordered)
        self._add_reads(head, [Read(head.func, tuple(map(head.index, head.args)), stored)], loops)

    def add_member(self, func: Function) -> Place:
        need, graph = self.needs.pop(func), self.graph
        # An update that is not pure in a dimension runs through all of it, however little is needed.
        whole = {d: span for d, span in enumerate(graph.regions[func]) if not graph.records[func].is_pure_in(d)}
        tile, rows = (tuple(whole.get(d, span) for d, span in enumerate(box)) for box in (need.tile, need.rows))
        moving = need.moving - whole.keys()
        if need.is_early or not moving:
            place, rows, computed, times = Place.TILE, tile, tile, 1
        elif len(need.moving) == 1 and need.is_steady and points_in(rows) * self.steps > 1.01 * points_in(tile):
            # Each step adds only its share, but it is a separate loop, with its own part-filled vectors.
            (d,) = moving
            share = (0, extent_of(tile[d]) / self.steps - 1)
            place, computed, times = Place.SLIDING, (*tile[:d], share, *tile[d + 1 :]), self.steps
        else:
            place, computed, times = Place.ROWS, rows, self.steps
        vars_ = graph.records[func].vars
        is_early = place is Place.TILE
        moved = set() if is_early else {vars_[d] for d in moving}
        for stage in graph.stages[func]:
            pure = [d for d, var in enumerate(vars_) if stage.args[d] is var]
            spans = [{**stage.spans, **{vars_[d]: box[d] for d in pure}} for box in (tile, rows, computed)]
            self._add_reads(stage, stage.reads, _TileLoops(spans[0], spans[1], moved, need.is_steady, is_early))
            self._add_arithmetic(stage, spans[2], times)
        self.needs.pop(func, None)
        self.cycles += times * self.machine.production
        self.moved += (1 + len(graph.stages[func])) * times * points_in(computed) * graph.point_bytes(func)
        self.held += points_in(rows) * graph.point_bytes(func)
        if place is Place.TILE and not need.is_early:
            self.moved += min(points_in(need.rows) * graph.point_bytes(func) * self.steps, need.loaded)
        return place

    def total(self) -> float:
        """All that is still needed comes from outside the group."""
        machine, graph = self.machine, self.graph
        held = self.held + sum(
            min(points_in(need.rows) * graph.point_bytes(source), need.loaded / self.steps)
            for source, need in self.needs.items()
            if not need.is_early
        )
        near = machine.cycles_per_byte(held)
        cycles = self.cycles + self.moved * near
        for source, need in self.needs.items():
            size, far = (
                graph.point_bytes(source),
                machine.cycles_per_byte(max(graph.bytes(source), SECOND_LEVEL * machine.cache_factor)),
            )
            far *= 2 if source is self.written else 1  # each line is fetched, and later written back
            whole = points_in(need.tile) * size
            once = min(whole, 2 * need.loaded)
            cycles += (once + machine.run_bytes * self._runs(source, need.tile) * once / whole) * far
            if not need.is_early:  # what one step reads again of the step before
                cycles += max(min(points_in(need.rows) * size * self.steps, need.loaded) - once, 0) * min(near, far)
        return cycles

    def _runs(self, source: Source, box: EstimatedBox) -> float:
        """How many separate runs of addresses the box has."""
        dimensions = sorted(
            zip(self.graph.strides(source), map(extent_of, box), map(extent_of, self.graph.region(source)))
        )
        for position, (_, extent, whole) in enumerate(dimensions):
            if extent < 0.9 * whole:
                return math.prod(extent for _, extent, _ in dimensions[position + 1 :])
        return 1

    def _add_arithmetic(self, stage: ModelledStage, spans: Mapping[Variable, EstimatedSpan], times: int) -> None:
        register_tile, points, rows = self.register_tiles(stage), 1.0, 1.0
        for var in stage.free:
            extent, size = extent_of(spans[var]), register_tile.size(var)
            # The register tile's own price already allows for the part-filled ones at the end of the whole region.
            count = extent if size == 1 else padded(extent, size) * stage.extent(var) / padded(stage.extent(var), size)
            points *= count
            rows *= 1 if var is register_tile.lane else count / size
        rows *= stage.steps(stage.ordered) if stage.is_scan and register_tile.lanes > 1 else 1
        self.cycles += times * (points * register_tile.cycles + rows * self.machine.row)

    def _add_reads(self, stage: ModelledStage, reads: Iterable[Read], loops: _TileLoops) -> None:
        points = math.prod([extent_of(loops.tile[var]) for var in stage.free])
        # Over two rows or more, the bounds of `y/2 + y%2` no longer step back and forth.
        single = [var for var in loops.moving if var in loops.rows and extent_of(loops.rows[var]) < 2]
        for read in reads:
            tile, rows = (self._within(read.source, box_read(read, spans)) for spans in (loops.tile, loops.rows))
            moving = frozenset(
                d
                for d, index in enumerate(read.indices)
                if not (loops.moving.isdisjoint(index.slopes) or index.wraps_around)
            )
            is_steady = loops.is_steady and all(index.not_monotonic.isdisjoint(single) for index in read.indices)
            need = _Need(tile, rows, moving, is_steady, loops.is_early, read.bytes * points)
            self.needs[read.source] = self.needs[read.source].plus(need) if read.source in self.needs else need

    def _within(self, source: Source, box: EstimatedBox) -> EstimatedBox:
        if all(math.isfinite(high - low) for low, high in box):
            return box
        return tuple(a if math.isfinite(a[1] - a[0]) else b for a, b in zip(box, self.graph.region(source)))


def _typical(span: EstimatedSpan, size: int) -> EstimatedSpan:
    """A typical tile is away from the edges, where clamps shrink its needs, and from the centre, where a flip does."""
    first = span[0] + (extent_of(span) - size) // 4 if size < extent_of(span) else span[0]
    return first, first + min(size, extent_of(span)) - 1


def price(register_tiles: RegisterTiles, head: ModelledStage, members: Sequence[Function], tiling: Tiling) -> Group:
    tally = _Tally(register_tiles, head, tiling)
    places = {func: tally.add_member(func) for func in members}
    tile = tally.total()
    tiles = math.prod(math.ceil(head.extent(var) / size) for var, size in zip(head.free, tiling.sizes))
    serial = tile * tiles
    parallel = register_tiles.machine.in_parallel(tile, tiles) if tiles > 1 else math.inf
    return Group(head, tiling, places, min(serial, parallel), parallel < serial)
