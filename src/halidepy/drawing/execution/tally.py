"""Counting what a pipeline does, by running its loops as machine code with counters in place of the arithmetic.

    allocate f[n]                        notes[0] = max(notes[0], n)
    parallel for y in range(h):    ->    notes[1] = max(notes[1], h)
      for x in range(w):                 for y in range(h):
        f(x, y) = ...                      for x in range(w):
                                             notes[2] = notes[2] + 1

LLVM turns most such loops into a product. The arithmetic stays only if some loop or branch depends on data.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import mul

import numpy as np

from halidepy.drawing.execution.instrumented import Call, Instrumented, notebook
from halidepy.drawing.execution.observed import Observed, continued
from halidepy.interpreters.trace import StageProvide
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int, cast, integer, maximum
from halidepy.ir.expr import Const, Expr, Load, Variable
from halidepy.ir.function import Function, Source, StageId
from halidepy.ir.schedule import LoopKind
from halidepy.ir.types import I64
from halidepy.lower.simplify import simplify
from halidepy.lower.vector.lane_reductions import needs_one_lane_at_a_time
from halidepy.target import get_host_target


@dataclass(frozen=True)
class SharedLoop:
    """A loop whose iterations may run at the same time."""

    loop: s.For
    extent: int
    """The longest that it ever is."""
    starts: int


@dataclass
class Tally:
    stores: Counter[StageId] = field(default_factory=Counter)
    bytes: Counter[Function] = field(default_factory=Counter)
    """Of its largest allocation."""
    loops: dict[StageId, list[SharedLoop]] = field(default_factory=dict)
    """Those around each stage, outermost first."""


def tally(observed: Observed) -> Tally:
    counters = _Counters()
    lowering = observed.after("check_constraints")
    lowering = continued(lowering.with_body(counters.with_counters(lowering.body, ())), "simplify", "flatten")
    counters.needs_data = _is_steered_by_data(lowering.body)
    # From here on, the target cannot change the counts.
    lowering = replace(lowering, body=s.map_statements(lowering.body, counters.skeleton), target=get_host_target())
    lowering = continued(simplify(lowering), "trim_loops")

    notes = np.zeros(len(counters.slots) + 1, np.int64)
    Call(Instrumented(lowering, counters.notes), notes, observed.arguments).run()
    noted = defaultdict(int, zip(counters.slots, notes.tolist()))
    result, sizes = Tally(), dict[tuple[object, str], int]()
    for stage, loops in counters.places:
        if count := noted[stage, loops]:
            result.stores[stage] += count
            shared = [SharedLoop(loop, noted["extent", loop], noted["starts", loop]) for loop in loops]
            result.loops[stage] = max(result.loops.get(stage, []), shared, key=len)
    for memory in (key for key in counters.slots if isinstance(key, s.Memory)):
        element = memory.source, memory.name  # a Func may be stored at several places, one after another
        sizes[element] = max(sizes.get(element, 0), noted[memory] * memory.type.bytes)
    lanes = _lanes_around_allocations(observed.after("flatten").body)
    for (func, _), size in sizes.items():
        assert isinstance(func, Function)
        result.bytes[func] += size * lanes.get(func, 1)
    return result


def _lanes_around_allocations(block: s.Block) -> dict[Source, int]:
    """Within a vector loop, each lane has its own copy."""
    loops = (stmt for stmt in s.walk(block) if isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED)
    return {
        stmt.memory.source: as_int(loop.extent) or 1
        for loop in loops
        if not needs_one_lane_at_a_time(loop)
        for stmt in s.walk(loop.body)
        if isinstance(stmt, s.Allocate)
    }


def _is_steered_by_data(block: s.Block) -> bool:
    loaded: set[Variable] = set()
    for stmt in s.walk(block):
        if any(expr.reads_data or not loaded.isdisjoint(expr.variables) for expr in stmt.expressions()):
            if isinstance(stmt, s.Let):
                loaded.add(stmt.var)
            elif isinstance(stmt, s.For | s.If | s.Allocate):
                return True
    return False


class _Counters:
    def __init__(self) -> None:
        self.notes = notebook()
        self.slots: dict[Hashable, int] = {}
        self.places: dict[tuple[StageId, tuple[s.For, ...]], None] = {}
        self.needs_data = True

    def cell(self, key: Hashable) -> Load:
        return Load(self.notes, integer(self.slots.setdefault(key, len(self.slots))))

    def count(self, key: Hashable, extents: Sequence[Expr] = ()) -> s.Stmt:
        points = reduce(mul, (cast(I64, extent) for extent in extents), Const(I64, 1))
        return s.Store(self.notes, self.cell(key).index, self.cell(key) + points)

    def keep_largest(self, key: Hashable, value: Expr) -> s.Stmt:
        return s.Store(self.notes, self.cell(key).index, maximum(self.cell(key), cast(I64, value)))

    def with_counters(self, block: s.Block, loops: tuple[s.For, ...]) -> s.Block:
        """Every loop is made serial, so that nothing races to count."""
        result: list[s.Stmt] = []
        for stmt in block:
            inside = loops
            if isinstance(stmt, StageProvide | s.Extern):
                place = (stmt.func, stmt.stage if isinstance(stmt, StageProvide) else 0), loops
                self.places[place] = None
                result.append(self.count(place, stmt.outputs[0].extents if isinstance(stmt, s.Extern) else ()))
            elif isinstance(stmt, s.For):
                if stmt.kind.is_threaded:
                    result += self.keep_largest(("extent", stmt), stmt.extent), self.count(("starts", stmt))
                    inside = (*loops, stmt)
                stmt = replace(stmt, kind=LoopKind.SERIAL)
            elif isinstance(stmt, s.Atomic):
                stmt = replace(stmt, across_threads=False)
            result.append(stmt.map(s.unchanged, lambda body, at=inside: self.with_counters(body, at)))  # type: ignore[misc]
        return tuple(result)

    def skeleton(self, stmt: s.Stmt) -> Iterator[s.Stmt]:
        if isinstance(stmt, s.Allocate):
            yield self.keep_largest(stmt.memory, stmt.size)
        is_work = isinstance(stmt, s.Allocate | s.Prefetch | s.Evaluate | s.Extern) or (
            isinstance(stmt, s.Store) and stmt.memory is not self.notes
        )
        if self.needs_data or not is_work:
            yield stmt
