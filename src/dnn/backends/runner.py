"""Running one graph again and again, at any size and from any number of threads.

Most networks are one trace. A call checks that trace's guards, fills its sizes into the compiled plan, and runs it. If
a guard fails, the graph is traced and compiled again, and both traces are kept.

A trace ends early where a shape depends on data, and another follows it. So in general what has been compiled is a
tree. A call goes down from a root, and takes at each level the trace whose guards it passes.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dnn import collector
from dnn.backends import reference
from dnn.backends.compiled.executable import CompiledTrace, Progress, SizedTrace, refuse_absent_weights
from dnn.backends.compiled.memory import Arenas
from dnn.backends.options import Options
from dnn.errors import error, located
from dnn.graph import Array, Graph
from dnn.layers.registry import Body
from dnn.optimize.branches import switches, with_branch
from dnn.trace import Trace, Tracer

__all__ = ["MAX_PLANS", "Options", "Runner"]

MAX_PLANS = 8
"""The most roots that are kept, and the most traces at one place in the tree. The oldest go first."""
MAX_SIZES = 16
"""How many filled plans are kept for each thread, so that a size that returns need not be replayed."""

_Start = tuple[tuple[str, ...], tuple[str | None, ...]]
"""What a root is for: the wanted tensors, and the branch that each switch takes."""


@dataclass(eq=False)
class _TreeNode:
    """A place in the tree: the traces that may come after the trace `after`, each with the place that it leads to.

    The list is replaced and never changed, so it can be read without the lock.
    """

    tracer: Tracer
    after: Trace | None = None
    plans: list[tuple[CompiledTrace, _TreeNode]] = field(default_factory=list)


class _Workspace:
    """All that a call writes to. Each borrows one, so calls from several threads share only weights and code."""

    def __init__(self, options: Options) -> None:
        self.arenas = Arenas(options.target())
        self.sized = functools.lru_cache(MAX_SIZES)(lambda compiled, symbols: compiled.at(symbols))
        """`CompiledTrace.at`, which remembers the latest sizes."""


class Runner:
    """Runs one graph, and keeps what it has compiled. Make a new one when the graph or the options change."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self._lock = threading.RLock()
        """Held while tracing and compiling."""
        self._switches = [] if options.interpret else list(switches(graph))
        self._roots: dict[_Start, _TreeNode] = {}
        """Not an `lru_cache`, with which two threads could each make a root, and then compile everything twice."""
        self._idle: list[_Workspace] = []
        self._bodies: dict[int, Runner] = {}
        self._has_run = False
        self._last_path: list[tuple[CompiledTrace, SizedTrace]] = []
        self._interpreted_seconds: dict[str, float] = {}

    def run(
        self,
        wanted: Sequence[str],
        inputs: Mapping[str, Array],
        progress: Progress | None = None,
        is_dry_run: bool = False,
    ) -> list[Array]:
        """The wanted tensors, as arrays that are the caller's own. The inputs are only read."""
        start = tuple(wanted), tuple([switch.branch(inputs) for switch in self._switches])
        place = self._roots.get(start) or self._new_root(start)
        if self.options.interpret:
            self._interpreted_seconds = {}
            return reference.run(place.tracer, inputs, self._interpreted_seconds)

        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace(self.options)
        values, own, path = dict(inputs), set[str](), list[tuple[CompiledTrace, SizedTrace]]()
        symbols, bodies = tuple[Any, ...](), functools.partial(self._body, is_dry_run)
        try:
            with located(self.graph.source):
                while not (place.after and place.after.complete):
                    found = self._find(place, workspace, values, symbols)
                    compiled, sized, place, symbols = found or self._compile(
                        place, workspace, values, symbols, progress
                    )
                    results = compiled.run(sized, workspace.arenas, values, bodies)
                    values.update(results)
                    own.update(results)
                    path.append((compiled, sized))
        finally:
            self._idle.append(workspace)
        self._last_path = path
        return [self._result(name, values, own, place.after) for name in wanted]

    def _result(self, name: str, values: Mapping[str, Array], own: set[str], trace: Trace) -> Array:
        if name in own:
            own.remove(name)  # If it is asked for again, that is a copy.
            return values[name]
        if name not in trace.constants and name not in values:
            raise error(f"the input '{name}' has not been set", self.graph.source)
        return np.array(values[name] if name in values else trace.constants[name], order="C")

    def seconds(self) -> dict[str, float]:
        """The time that each layer took in the last run."""
        seconds = dict(self._interpreted_seconds)
        for compiled, sized in self._last_path:
            for layer, taken in compiled.seconds(sized):
                seconds[layer] = seconds.get(layer, 0.0) + taken
        return seconds

    def last_traces(self) -> list[CompiledTrace]:
        return [compiled for compiled, _ in self._last_path]

    # The tree

    def _new_root(self, start: _Start) -> _TreeNode:
        with self._lock:
            if start not in self._roots:
                (wanted, taken), graph, is_compiled = start, self.graph, not self.options.interpret
                for switch, branch in zip(self._switches, taken):
                    graph = with_branch(graph, switch.node, branch) if branch else graph
                enters_scans = is_compiled and not self.options.gpu
                root = _TreeNode(Tracer(self.options.prepared(graph, wanted), wanted, is_compiled, enters_scans))
                self._roots = dict([*self._roots.items(), (start, root)][-MAX_PLANS:])
            return self._roots[start]

    @staticmethod
    def _find(
        place: _TreeNode, workspace: _Workspace, values: Mapping[str, Array], earlier: tuple[Any, ...]
    ) -> tuple[CompiledTrace, SizedTrace, _TreeNode, tuple[Any, ...]] | None:
        """The compiled trace at this place whose guards pass, if any. `earlier` are the symbols' values so far."""
        for compiled, following in place.plans:
            own = compiled.trace.symbols.read(values)
            if own is not None and (sized := workspace.sized(compiled, earlier + own)):
                return compiled, sized, following, earlier + own
        return None

    def _compile(
        self,
        place: _TreeNode,
        workspace: _Workspace,
        values: Mapping[str, Array],
        earlier: tuple[Any, ...],
        progress: Progress | None,
    ) -> tuple[CompiledTrace, SizedTrace, _TreeNode, tuple[Any, ...]]:
        with self._lock, collector.paused():
            if found := self._find(place, workspace, values, earlier):  # Another thread got here first.
                return found
            trace = place.tracer.trace(values, place.after, earlier)
            plan = CompiledTrace(trace, self.options, progress), _TreeNode(place.tracer, trace)
            place.plans = [plan, *place.plans][:MAX_PLANS]
            found = self._find(place, workspace, values, earlier)
            assert found, "an input fails the guards of its own trace"
            return found

    # If, Loop and Scan

    def _body(self, is_dry_run: bool, graph: Graph) -> Body:
        """A body is compiled like any other graph."""
        runner = self._bodies.get(id(graph)) or self._bodies.setdefault(id(graph), Runner(graph, self.options))
        return Body(graph, functools.partial(runner._run_as_body, is_dry_run), runner._compile_ahead, is_dry_run)

    def _run_as_body(self, is_dry_run: bool, arrays: Sequence[Array]) -> list[Array]:
        self._has_run = True
        inputs = {given.name: array for given, array in zip(self.graph.inputs, arrays)}
        return self.run(self.graph.outputs, inputs, is_dry_run=is_dry_run)

    def _compile_ahead(self, arrays: Sequence[Array]) -> None:
        """Compile a body that is not needed yet, by a dry run whose results are thrown away.

        A decoder's first call has an empty cache, on which its other branch may fail, so empty inputs are first given
        one row. A body that still fails is compiled when it is first needed.
        """
        if self._has_run or any(each is None for each in arrays):
            return
        filled = [each if each.size else np.zeros([max(size, 1) for size in each.shape], each.dtype) for each in arrays]
        for attempt in filled, arrays:
            with contextlib.suppress(error):
                self._run_as_body(True, attempt)
                return


def traces(graph: Graph, wanted: Sequence[str], inputs: Mapping[str, Array], on_gpu: bool = False) -> Iterator[Trace]:
    """The traces that a forward goes through. Only those whose results decide later shapes are run."""
    graph = graph if on_gpu else Options().prepared(graph, wanted)
    tracer, values, trace, symbols = Tracer(graph, wanted, True, not on_gpu), dict(inputs), None, tuple[Any, ...]()
    while trace is None or not trace.complete:
        if trace is not None:
            compiled = CompiledTrace(trace, Options())
            symbols += trace.symbols.read(values) or ()
            sized = compiled.at(symbols)
            assert sized
            values.update(compiled.run(sized, Arenas(Options().target()), values, reference.interpreted))
        trace = tracer.trace(values, trace, symbols)
        refuse_absent_weights(trace)
        yield trace
