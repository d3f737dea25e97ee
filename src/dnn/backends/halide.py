"""The compiled backend: a trace becomes kernels in one arena, and each run of kernels one native call.

Read on in halide_lowering.py, which decides the kernels: fast ones from halide_forms.py, and the rest from
halide_actions.py.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

import halidepy as hl
from dnn.backends.halide_actions import HostCall
from dnn.backends.halide_forms import Options, Packings
from dnn.backends.halide_kernel import Kernel
from dnn.backends.halide_lowering import lower
from dnn.backends.halide_memory import Memory
from dnn.backends.reference import run_graph
from dnn.backends.tracing import BodyRunner, Trace, Tracer, checked
from dnn.graph import Array, Graph
from dnn.optimize.layout import Stored


class CompiledTrace:
    """Not for two threads at once, since it has one arena."""

    def __init__(
        self, trace: Trace, options: Options, packings: Packings, progress: Callable[[int, int], None] | None = None
    ) -> None:
        self.trace = trace
        _refuse_absent_weights(trace)
        target = options.target()
        self.program = program = lower(trace, options, packings, options.chosen_machine())
        self._memory = memory = Memory(program, target)
        self._inputs = {name: memory.array(slot) for name, slot in program.inputs.items()}
        self._outputs = {name: memory.array(stored) for name, stored in program.outputs.items()}

        kernels = [action for action in program.actions if isinstance(action, Kernel)]
        compiled = _compile_each(kernels, target, progress)
        self._parts: list[_Native | _Host] = []
        for on_host, actions in itertools.groupby(program.actions, lambda action: isinstance(action, HostCall)):
            if on_host:
                self._parts += [_Host(call, memory.array) for call in actions if isinstance(call, HostCall)]
            else:
                run = [kernel for kernel in actions if isinstance(kernel, Kernel)]
                self._parts.append(_Native(zip(run, compiled), memory))

    def run(self, values: Mapping[str, Array], run_body: BodyRunner) -> dict[str, Array]:
        """The trace's outputs, which the next run overwrites."""
        for name, array in self._inputs.items():
            array[...] = values[name]
        results = dict(self._outputs)
        for part in self._parts:
            results.update(part.run(run_body))
        return results

    def seconds(self) -> Iterator[tuple[str, float]]:
        """For the last run, each action's layer and time."""
        return itertools.chain.from_iterable(part.seconds() for part in self._parts)


def traces(graph: Graph, wanted: Sequence[str], inputs: Mapping[str, Array]) -> Iterator[Trace]:
    """Those that a forward goes through. Only the ones whose results decide later shapes are run."""
    tracer, values, trace = Tracer(graph, wanted), dict(inputs), None
    while trace is None or not trace.complete:
        if trace is not None:
            values.update(CompiledTrace(trace, Options(), Packings()).run(values, run_graph))
        trace = tracer.trace(values, trace)
        _refuse_absent_weights(trace)
        yield trace


def _refuse_absent_weights(trace: Trace) -> None:
    """A bare definition fails when it reaches a layer with no weights, which should not wait for a compilation."""
    for step in trace.steps:
        if step.node.op == "AbsentWeights":
            step.run_host([np.empty(0)], run_graph)


def _compile_each(
    kernels: Sequence[Kernel], target: hl.Target, progress: Callable[[int, int], None] | None
) -> Iterator[hl.Callable]:
    """On two threads, so that LLVM, which needs no GIL, works on one kernel while Python lowers the next."""
    by_meaning: dict[Hashable, Future[hl.Callable]] = {}
    started, compiled, pool = [], [], ThreadPoolExecutor(2)
    try:
        for kernel in kernels:
            if (key := kernel.meaning or id(kernel)) not in by_meaning:
                with checked(kernel.layer):
                    pipeline, params = kernel.pipeline()
                by_meaning[key] = pool.submit(pipeline.compile_to_callable, params, target)
            started.append(by_meaning[key])
        for kernel, future in zip(kernels, started):
            with checked(kernel.layer):
                compiled.append(future.result())
            if progress:
                progress(len(compiled), len(kernels))
    finally:
        pool.shutdown(cancel_futures=True)
    return iter(compiled)


class _Native:
    """Kernels with no Python between them."""

    def __init__(self, kernels: Iterable[tuple[Kernel, hl.Callable]], memory: Memory) -> None:
        self._plan = hl.Plan(0)
        self._layers: list[str] = []
        for kernel, run in kernels:
            self._layers.append(kernel.layer)
            with checked(kernel.layer):
                self._plan.add(run, *map(memory.argument, [*kernel.inputs, *kernel.outputs]))

    def run(self, _: BodyRunner) -> dict[str, Array]:
        try:
            self._plan.run()
        except hl.PlanError as problem:
            with checked(self._layers[problem.step]):
                raise
        return {}

    def seconds(self) -> Iterator[tuple[str, float]]:
        return zip(self._layers, self._plan.step_seconds())


class _Host:
    def __init__(self, call: HostCall, array: Callable[[Stored], Array]) -> None:
        self._step, self._seconds = call.step, 0.0
        self._inputs = [None if stored is None else array(stored) for stored in call.inputs]
        self._outputs = [None if slot is None else array(slot) for slot in call.outputs]

    def run(self, run_body: BodyRunner) -> dict[str, Array]:
        """Returns the results that have no place in the arena."""
        start, unplaced = time.perf_counter(), {}
        results = self._step.run_host(self._inputs, run_body)
        for name, place, result in zip(self._step.node.outputs, self._outputs, results):
            if place is not None:
                place[...] = result
            elif name:
                unplaced[name] = result
        self._seconds = time.perf_counter() - start
        return unplaced

    def seconds(self) -> Iterator[tuple[str, float]]:
        yield self._step.layer.name, self._seconds
