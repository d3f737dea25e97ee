"""Running one graph again and again: what is traced and compiled is kept, up to a limit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from dnn.backends import reference
from dnn.backends.halide import CompiledTrace
from dnn.backends.halide_forms import Options, Packings
from dnn.backends.tracing import Tracer
from dnn.errors import error, located
from dnn.graph import Array, Graph

__all__ = ["MAX_PLANS", "Options", "Runner"]

MAX_PLANS = 8
"""How many combinations of input shapes and requested outputs stay compiled. The least recently used goes first."""


@dataclass(eq=False)
class _Plan:
    """A compiled trace, and where it belongs: a run that host code interrupts is a chain of these."""

    wanted: tuple[str, ...]
    after: _Plan | None
    compiled: CompiledTrace = field(repr=False)


class Runner:
    """Make a new one when the graph or the options change."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self.graph, self.options = graph, options
        self.plans: list[_Plan] = []
        """Most recently used first."""
        self._tracers: dict[tuple[str, ...], Tracer] = {}
        self._packings = Packings()
        self._bodies: dict[int, Runner] = {}
        self._last_chain: list[_Plan] = []
        self._interpreted_seconds: dict[str, float] = {}

    def run(
        self, wanted: Sequence[str], inputs: Mapping[str, Array], progress: Callable[[int, int], None] | None = None
    ) -> list[Array]:
        """The wanted tensors, as arrays that are the caller's own."""
        if self.options.interpret:
            self._interpreted_seconds = {}
            return reference.run(self._tracer(tuple(wanted)), inputs, self._interpreted_seconds)

        values, chain, asked = dict(inputs), list[_Plan](), tuple(wanted)
        following: dict[_Plan | None, list[_Plan]] = {}
        for plan in self.plans:
            if plan.wanted == asked:
                following.setdefault(plan.after, []).append(plan)
        with located(self.graph.source):
            while not chain or not chain[-1].compiled.trace.complete:
                after = chain[-1] if chain else None
                kept = (plan for plan in following.get(after, ()) if plan.compiled.trace.matches(values))
                chain.append(next(kept, None) or self._compile(asked, after, values, progress))
                values.update(chain[-1].compiled.run(values, self._run_body))
            self._last_chain = chain
            self.plans = list(dict.fromkeys([*chain, *self.plans]))[: MAX_PLANS * len(chain)]
            constants = chain[-1].compiled.trace.constants
            for name in wanted:
                if name not in constants and name not in values:
                    raise error(f"the input '{name}' has not been set")
        return [np.array(constants[name] if name in constants else values[name]) for name in wanted]

    def seconds(self) -> dict[str, float]:
        """The time that each layer took in the last run."""
        seconds = dict(self._interpreted_seconds)
        for plan in self._last_chain:
            for layer, taken in plan.compiled.seconds():
                seconds[layer] = seconds.get(layer, 0.0) + taken
        return seconds

    def _compile(
        self,
        wanted: tuple[str, ...],
        after: _Plan | None,
        values: Mapping[str, Array],
        progress: Callable[[int, int], None] | None,
    ) -> _Plan:
        trace = self._tracer(wanted).trace(values, after.compiled.trace if after else None)
        return _Plan(wanted, after, CompiledTrace(trace, self.options, self._packings, progress))

    def _tracer(self, wanted: tuple[str, ...]) -> Tracer:
        tracer = self._tracers.pop(wanted, None) or Tracer(self.graph, wanted)
        self._tracers = dict([*self._tracers.items(), (wanted, tracer)][-MAX_PLANS:])
        return tracer

    def _run_body(self, body: Graph, arrays: Sequence[Array]) -> list[Array]:
        """The body of an If, Loop or Scan is compiled like any other graph."""
        if id(body) not in self._bodies:
            self._bodies[id(body)] = Runner(body, self.options)
        inputs = {given.name: array for given, array in zip(body.inputs, arrays)}
        return self._bodies[id(body)].run(body.outputs, inputs)
