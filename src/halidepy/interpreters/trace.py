"""The loop interpreter with a notebook: it writes down each load, store, allocation and release, in order.

The interpreter runs one iteration after another. Where the machine would not, each iteration is recorded on a timeline
of its own, and those are then laid side by side:

    vectorized for x in range(4): f(x) = ...      one step:    f(0) f(1) f(2) f(3)
    parallel for y in range(2):                   two steps:   f(0, 0) on thread 0, f(0, 1) on thread 1
      for x in range(2): f(x, y) = ...                         f(1, 0) on thread 0, f(1, 1) on thread 1
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from halidepy.errors import HalideError
from halidepy.interpreters.loops import Interpreter
from halidepy.interpreters.storage import Lanes
from halidepy.ir import stmt as s
from halidepy.ir.expr import Call, Expr, Variable
from halidepy.ir.function import Argument, Function, Parameter, Source
from halidepy.ir.program import Program
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import calls_in

THREADS = 4
"""How many a trace pretends to have, so that it is the same on every machine."""
MOST_ITERATIONS = 100_000

Point: TypeAlias = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class StageProvide(s.Provide):
    """A Provide that remembers which of its Func's definitions it came from."""

    stage: int

    def map(self, on_expr: s.OnExpr, on_block: s.OnBlock) -> s.Stmt:
        return replace(self, args=tuple(map(on_expr, self.args)), values=tuple(map(on_expr, self.values)))


class Load(NamedTuple):
    source: Source
    point: Point


class Store(NamedTuple):
    func: Function
    stage: int
    point: Point
    loads: tuple[Load, ...]
    """What its value was made from."""
    allocation: int | None
    """None in the caller's buffer."""
    slot: int
    """Where in that memory it went. In folded storage, several points share a slot."""
    thread: int | None
    """None outside parallel loops."""
    is_lane: bool


class Allocation(NamedTuple):
    number: int
    func: Function
    box: tuple[range, ...]
    folds: Mapping[int, int]


class Release(NamedTuple):
    number: int


Event: TypeAlias = Store | Allocation | Release
Tick: TypeAlias = list[Event]
"""What happens at once."""


class _Moment(NamedTuple):
    place: tuple[int, ...]
    """The statements and serial iterations that lead to it. Lanes at the same place go together."""
    events: Tick


def record(
    program: Program, body: s.Block, arguments: Mapping[Parameter, Argument], lane_by_lane: Collection[Variable] = ()
) -> list[Tick]:
    """Run statements that still use coordinates. `lane_by_lane` names the vector loops that will really be serial."""
    recorder = _Recorder(program, arguments, lane_by_lane)
    with np.errstate(all="ignore"):
        recorder.block(body)
    return _steps(recorder.timeline)


def stores_in(steps: Iterable[Tick]) -> list[Store]:
    return [event for step in steps for event in step if isinstance(event, Store)]


class _Recorder(Interpreter):
    def __init__(
        self, program: Program, arguments: Mapping[Parameter, Argument], lane_by_lane: Collection[Variable]
    ) -> None:
        super().__init__(program, arguments)
        self.lane_by_lane = lane_by_lane
        self.timeline: list[_Moment] = []
        self.place: list[int] = []
        self.loads: list[Load] = []
        self.allocations: dict[Function, int] = {}
        self.last_uses: dict[s.Block, dict[Function, int]] = {}
        self.threads: Sequence[int] = range(THREADS)
        """Those that a parallel loop here would be shared among."""
        self.is_in_task = self.is_in_vector = False
        self.numbers, self.iterations = itertools.count(), itertools.count(1)

    def note(self, event: Event) -> None:
        self.timeline.append(_Moment(tuple(self.place), [event]))

    def block(self, block: s.Block) -> None:
        if block not in self.last_uses:
            self.last_uses[block] = _last_uses(block)
        for position, stmt in enumerate(block):
            self.place.append(position)
            super().block((stmt,))
            self.place[-1:] = position, MOST_ITERATIONS  # after all that is inside the statement
            for func, last in self.last_uses[block].items():
                if last == position:
                    self.note(Release(self.allocations[func]))
            del self.place[-2:]

    def operands_of(self, stmt: s.Stmt) -> list[Lanes]:
        self.loads = []
        return super().operands_of(stmt)

    def node(self, node: Expr, operands: list[Lanes]) -> Lanes:
        if isinstance(node, Call):
            self.loads.append(Load(node.source, _point(operands)))
        return super().node(node, operands)

    def statement(self, stmt: s.Stmt, operands: list[Lanes]) -> None:
        super().statement(stmt, operands)
        if isinstance(stmt, s.Realize):
            storage, number = self.storage[stmt.func, 0], next(self.numbers)
            self.allocations[stmt.func] = number
            self.note(Allocation(number, stmt.func, tuple(storage.box), storage.folds))
        elif isinstance(stmt, s.Provide):
            func, point = stmt.func, _point(operands[: len(stmt.args)])
            stage = stmt.stage if isinstance(stmt, StageProvide) else 0
            where = self.allocations.get(func), int(self.storage[func, 0].offset_of(point)[0])
            thread = self.threads[0] if self.is_in_task else None
            self.note(Store(func, stage, point, tuple(self.loads), *where, thread, self.is_in_vector))

    def extern(self, stmt: s.Extern) -> None:
        """Its order is its own affair, so all its stores are one step."""
        super().extern(stmt)
        (extents, (corner, *_), _), func = stmt.outputs[0], stmt.func
        first, sizes = (
            _point([self.operands_of(s.Evaluate(each))[0] for each in part]) for part in (corner.args, extents)
        )
        thread, stores = self.threads[0] if self.is_in_task else None, list[Event]()
        for point in itertools.product(*(range(start, start + size) for start, size in zip(first, sizes))):
            slot = int(self.storage[func, 0].offset_of(point)[0])
            stores.append(Store(func, 0, point, (), self.allocations.get(func), slot, thread, False))
        self.timeline.append(_Moment(tuple(self.place), stores))

    def loop(self, loop: s.For, first: int, extent: int) -> None:
        counters = range(first, first + extent)
        if loop.kind in (LoopKind.PARALLEL, LoopKind.GPU_BLOCK) and extent > 1 and len(self.threads) > 1:
            self.in_parallel(loop, counters)
        elif loop.kind is LoopKind.GPU_THREAD or (
            loop.kind is LoopKind.VECTORIZED and loop.var not in self.lane_by_lane
        ):
            self.in_lockstep(loop, counters)
        else:
            for counter in counters:
                self.place.append(counter - first)
                self.iterate(loop, counter)
                self.place.pop()

    def iterate(self, loop: s.For, counter: int) -> None:
        if next(self.iterations) > MOST_ITERATIONS:
            raise HalideError(f"A trace is limited to {MOST_ITERATIONS:,} loop iterations.", "Use smaller sizes.")
        super().loop(loop, counter, 1)

    def in_lockstep(self, loop: s.For, counters: range) -> None:
        start, was_in_vector = len(self.timeline), self.is_in_vector
        self.is_in_vector = was_in_vector or loop.kind is LoopKind.VECTORIZED
        for counter in counters:
            self.iterate(loop, counter)
        self.is_in_vector = was_in_vector
        together: dict[tuple[int, ...], Tick] = {}
        for place, events in self.timeline[start:]:
            together.setdefault(place, []).extend(events)
        self.timeline[start:] = [_Moment(place, together[place]) for place in sorted(together)]

    def in_parallel(self, loop: s.For, counters: range) -> None:
        """As in the runtime, each thread is dealt a run of iterations, and a parallel loop inside a task is serial."""
        timeline, threads, was_in_task = self.timeline, self.threads, self.is_in_task
        count, shares = min(len(threads), len(counters)), []
        spare = len(threads) // count if loop.kind is LoopKind.GPU_BLOCK else 1  # all the blocks of a grid are equals
        for index in range(count):
            self.timeline, self.threads, self.is_in_task = [], threads[index * spare : (index + 1) * spare], True
            for counter in counters[index * len(counters) // count : (index + 1) * len(counters) // count]:
                self.iterate(loop, counter)
            shares.append(_steps(self.timeline))
        self.timeline, self.threads, self.is_in_task = timeline, threads, was_in_task
        for index, steps in enumerate(itertools.zip_longest(*shares, fillvalue=())):
            self.timeline.append(_Moment((*self.place, index), [event for step in steps for event in step]))


def _point(operands: Sequence[Lanes]) -> Point:
    return tuple(int(operand.numbers[0]) for operand in operands)


def _last_uses(block: s.Block) -> dict[Function, int]:
    """Where each Func that is stored in this block is released: as in the `lifetimes` pass, after its last use."""
    last = {stmt.func: position for position, stmt in enumerate(block) if isinstance(stmt, s.Realize)}
    for position, stmt in enumerate(block if last else ()):
        used = {call.source for call in calls_in(s.expressions_in((stmt,)))}
        used |= {each.func for each in s.walk((stmt,)) if isinstance(each, s.Provide)}
        last |= {func: position for func in last if func in used}
    return last


def _steps(timeline: Sequence[_Moment]) -> list[Tick]:
    """Only stores take time. Allocations and releases join the step that follows them."""
    steps: list[Tick] = [[]]
    for _, events in timeline:
        steps[-1] += events
        if stores_in([events]):
            steps.append([])
    return steps if steps[-1] else steps[:-1]
