"""A compiled trace: machine code for each of its calls, chained in one `hl.PlanTemplate`.

All that depends on the input's size is a blank in that template. So a new size costs one replay of the trace's
arithmetic and one filling of the blanks: tens of microseconds, and no compiler.

    compiled = CompiledTrace(trace, options)        # once
    sized = compiled.at(symbols)                    # for each new size
    compiled.run(sized, arenas, inputs, bodies)     # for each call
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import halidepy as hl
from dnn.backends.compiled.lowering import Program, lower
from dnn.backends.compiled.memory import DEVICE_ARENA, Arenas, Memory
from dnn.backends.options import Options
from dnn.backends.reference import interpreted
from dnn.graph import Array
from dnn.kernels.algorithm import Action, HostCall, LoopMark
from dnn.kernels.call import Built, Call, Strided
from dnn.optimize.memory import Slot, aligned_empty
from dnn.optimize.views import Stored
from dnn.recycling import Recycler, continued
from dnn.sizes import Replay, Size, Table, simplified
from dnn.trace import Bodies, Step, Trace, checked

COMPILING_THREADS = 4
"""One thread lowers a kernel while another is in LLVM. Two more let either get ahead, since kernels differ in size."""

Progress = Callable[[int, int], None]


class _Place(NamedTuple):
    """Where a Slot lies. `numbers` picks its offset, and then its shape, out of the replay's results."""

    memory: int
    dtype: np.dtype[Any]
    numbers: slice


class _Host(NamedTuple):
    step: Step
    inputs: list[_Place | Array | None]
    outputs: list[_Place | None]


@dataclass
class SizedTrace:
    """A compiled trace at one size. It is for one thread at a time."""

    plan: hl.FilledPlan
    numbers: list[Any]
    needs: list[int]
    """The bytes of each memory."""
    tables: dict[int, Array]
    host_seconds: dict[int, float] = field(default_factory=dict)

    def array(self, place: _Place | Array | None, memories: Sequence[Array]) -> Any:
        if not isinstance(place, _Place):
            return place
        offset, *shape = self.numbers[place.numbers]
        return np.ndarray(shape, place.dtype, memories[place.memory], offset)


class CompiledTrace:
    """A trace as machine code, for any size that passes its guards. It never changes, so threads may share it."""

    def __init__(
        self, trace: Trace, options: Options, progress: Progress | None = None, program: Program | None = None
    ) -> None:
        refuse_absent_weights(trace)
        self.trace, target = trace, options.target()
        self.program = program = program or lower(trace, options, options.chosen_machine())
        self._calls = [action for action in program.actions if isinstance(action, Call)]
        compiled = _compile_each(self._calls, options, progress)

        self._blanks: dict[Size, hl.Blank] = {}
        self._template, self._has_gpu = hl.PlanTemplate(), target.has_gpu_feature()
        with trace.scope:
            self._memory = memory = Memory(program, self._has_gpu)
            self._add_steps(program.actions, iter(compiled))
            self._wanted: list[Any] = list(self._blanks)
            self._parts = list(self._in_parts(program.actions))
            self._outputs = {name: self._place(stored) for name, stored in program.outputs.items()}
            self._nbytes = self._want([*memory.arena_bytes, *(storage.nbytes for storage in memory.others)])
            sources = list(enumerate((storage.source for storage in memory.others), DEVICE_ARENA + 1))
            self._sources = [(at, each) for at, each in sources if not isinstance(each, Table)]
            self._tables = [(at, each, self._want(each.args)) for at, each in sources if isinstance(each, Table)]
            self.replay = Replay(trace.scope, self._wanted)

    def _add_steps(self, actions: Sequence[Action], compiled: Iterator[tuple[Built, hl.Callable]]) -> None:
        loop_start = 0
        for position, action in enumerate(actions):
            if isinstance(action, Call):
                (built, run), when, parallel = next(compiled), self._blank(action.when), self._blank(action.parallel)
                arguments = map(self._argument, [*action.inputs, *action.numbers, *built.extras, *action.outputs])
                with checked(action.layer):
                    self._template.add(run, *arguments, when=when, parallel=parallel)
            elif isinstance(action, LoopMark) and action.iterations is None:
                loop_start = position + 1
            elif isinstance(action, LoopMark) and action.iterations is not None:
                self._template.repeat(position - loop_start, self._blank(action.iterations))

    def _blank(self, number: int) -> int | hl.Blank:
        number = simplified(number)
        return self._blanks.setdefault(number, hl.Blank(len(self._blanks))) if isinstance(number, Size) else number

    def _argument(self, value: int | Strided) -> Any:
        if not isinstance(value, Strided):
            return self._blank(value)
        stored, shape, strides = value.stored, [*map(self._blank, value.shape)], [*map(self._blank, value.strides)]
        if isinstance(stored, Slot):
            memory, offset = self._memory.place(stored)
            return hl.View(memory, shape, strides, self._blank(offset))
        # An array is copied to a GPU at each call, and a Buffer only once. So weights are Buffers.
        return hl.Buffer(stored) if self._has_gpu else hl.View(stored, shape, strides)

    def _want(self, numbers: Sequence[Any]) -> slice:
        """Have the replay compute these Sizes too, and say where they will be among its results."""
        self._wanted += numbers
        return slice(len(self._wanted) - len(numbers), len(self._wanted))

    def _place(self, stored: Stored | None) -> Any:
        if not isinstance(stored, Slot):
            return stored
        memory, offset = self._memory.place(stored)
        return _Place(memory, stored.dtype, self._want([offset, *stored.shape]))

    def _in_parts(self, actions: Sequence[Action]) -> Iterator[range | _Host]:
        """Split the program at its host code. Each range of kernels in between is one native call."""
        start = 0
        for on_host, run in itertools.groupby(actions, lambda action: isinstance(action, HostCall)):
            calls = [action for action in run if not isinstance(action, LoopMark)]
            if not on_host:
                yield range(start, start := start + len(calls))
            for call in calls:
                if isinstance(call, HostCall):
                    yield _Host(call.step, [*map(self._place, call.inputs)], [*map(self._place, call.outputs)])

    def at(self, symbols: Sequence[Any]) -> SizedTrace | None:
        """The trace at these values of its symbols, or None if they fail a guard."""
        if (numbers := self.replay(symbols)) is None:
            return None
        with checked():
            plan = self._template.fill(numbers[: len(self._blanks)])
        needs = [max(pair) for pair in itertools.zip_longest(numbers[self._nbytes], plan.bytes_needed, fillvalue=0)]
        tables = {}
        for memory, table, args in self._tables:
            with np.errstate(all="ignore"):
                contents = np.asarray(table.function(*numbers[args])).astype(table.dtype, order="C")
            tables[memory] = _at_least(contents, needs[memory], Recycler(), memory)
        return SizedTrace(plan, numbers, needs, tables)

    def run(self, sized: SizedTrace, arenas: Arenas, values: Mapping[str, Array], bodies: Bodies) -> dict[str, Array]:
        """The trace's outputs, which are the caller's own."""
        memories = self._memories(sized, arenas.fit(sized.needs[: DEVICE_ARENA + 1]), arenas.results, values)
        results = {}
        for number, part in enumerate(self._parts):
            if isinstance(part, _Host):
                start = time.perf_counter()
                results.update(_run_host(part, sized, memories, bodies))
                sized.host_seconds[number] = time.perf_counter() - start
                continue
            try:
                sized.plan.run(memories, part)
            except hl.PlanError as problem:
                with checked(self._calls[part[problem.step]].layer):
                    raise
        for name, array in self.outputs_in(sized, memories).items():
            results[name] = array if name in self._memory.handed_over else array.copy()
        return results

    def _memories(
        self, sized: SizedTrace, arenas: Sequence[Array], others: Recycler, values: Mapping[str, Array]
    ) -> list[Array]:
        needs = sized.needs
        memories: list[Any] = [*arenas, *[None] * len(self._memory.others)]
        for memory, source in self._sources:
            if source is None:
                memories[memory] = others.take(memory, needs[memory])
            else:
                array = values[source] if isinstance(source, str) else source
                memories[memory] = _at_least(array, needs[memory], others, memory)
        for memory, table in sized.tables.items():
            memories[memory] = table
        return memories

    def fresh_memories(self, sized: SizedTrace, inputs: Mapping[str, Array]) -> tuple[list[Array], dict[str, Array]]:
        """Memories that are no longer than they must be, and where in them each input goes."""
        arenas = [aligned_empty([needed], np.uint8) for needed in sized.needs[: DEVICE_ARENA + 1]]
        memories, places = self._memories(sized, arenas, Recycler(), inputs), dict(inputs)
        for name, array in inputs.items():
            if holders := [memory for memory, source in self._sources if isinstance(source, str) and source == name]:
                own = aligned_empty([max(array.nbytes, *(sized.needs[memory] for memory in holders))], np.uint8)
                places[name] = np.ndarray(array.shape, array.dtype, own)
                for memory in holders:
                    memories[memory] = own
        return memories, places

    def outputs_in(self, sized: SizedTrace, memories: Sequence[Array]) -> dict[str, Array]:
        return {name: sized.array(place, memories) for name, place in self._outputs.items()}

    def seconds(self, sized: SizedTrace) -> Iterator[tuple[str, float]]:
        """For the last run at this size, each action's layer and time."""
        yield from zip((call.layer for call in self._calls), sized.plan.step_seconds())
        for number, part in enumerate(self._parts):
            if isinstance(part, _Host):
                yield part.step.layer.name, sized.host_seconds.get(number, 0.0)


def _at_least(array: Array, nbytes: int, recycler: Recycler, memory: int) -> Array:
    """The array itself, or a longer copy for a kernel that reads past its end."""
    if array.nbytes >= nbytes and array.flags.c_contiguous and array.flags.aligned:
        return array
    if (longer := continued(array, nbytes)) is None:
        longer = recycler.take(memory, max(nbytes, array.nbytes))
        np.ndarray(array.shape, array.dtype, longer)[...] = array
        longer[array.nbytes :] = 0
    return longer


def _run_host(part: _Host, sized: SizedTrace, memories: Sequence[Array], bodies: Bodies) -> dict[str, Array]:
    """Run host code, and return those of its results that have no place in a memory."""
    arrays, unplaced = [sized.array(place, memories) for place in part.inputs], {}
    for name, place, result in zip(part.step.node.outputs, part.outputs, part.step.run_host(arrays, bodies)):
        if place is not None:
            sized.array(place, memories)[...] = result
        elif name:
            is_borrowed = any(each is not None and np.may_share_memory(result, each) for each in arrays)
            unplaced[name] = result.copy() if is_borrowed else result
    return unplaced


def refuse_absent_weights(trace: Trace) -> None:
    """A model that was read without its weights file must fail now, and not after a long compilation."""
    for step in trace.steps:
        if step.node.op == "AbsentWeights":
            step.run_host([np.empty(0)], interpreted)


def _compile_each(
    calls: Sequence[Call], options: Options, progress: Progress | None
) -> list[tuple[Built, hl.Callable]]:
    """On several threads, so that LLVM, which needs no GIL, works on one kernel while Python lowers the next."""
    started: dict[Hashable, tuple[Built, Future[hl.Callable]]] = {}
    compiled, pool, target = [], ThreadPoolExecutor(COMPILING_THREADS), options.target()
    unchecked = target if options.check_bounds else target.with_feature(hl.TargetFeature.NoAsserts)
    try:
        for call in calls:
            if call.key not in started:
                with checked(call.layer):
                    built = call.build()
                own = unchecked if call.is_trusted else target
                started[call.key] = built, pool.submit(built.pipeline.compile_to_callable, built.params, own)
        for call in calls:
            built, future = started[call.key]
            with checked(call.layer):
                compiled.append((built, future.result()))
            if progress:
                progress(len(compiled), len(calls))
    finally:
        pool.shutdown(cancel_futures=True)
    return compiled
