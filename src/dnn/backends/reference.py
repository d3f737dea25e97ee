"""The reference backend: each layer's plain definition, one after another, through Halide's interpreter."""

import time
from collections import ChainMap
from collections.abc import Mapping, Sequence

import numpy as np

from dnn.errors import error, located
from dnn.graph import Array, Graph
from dnn.layers import Kind
from dnn.layers.registry import Body
from dnn.trace import Tracer


def run_graph(graph: Graph, arrays: Sequence[Array]) -> list[Array]:
    """The graph's outputs, given its inputs in order."""
    return run(Tracer(graph, graph.outputs), {given.name: array for given, array in zip(graph.inputs, arrays)})


def interpreted(body: Graph) -> Body:
    return Body(body, lambda arrays: run_graph(body, arrays))


def run(tracer: Tracer, inputs: Mapping[str, Array], seconds: dict[str, float] | None = None) -> list[Array]:
    """The wanted tensors, computed step by step by the interpreter. Adds each layer's time to `seconds`."""
    values, trace = dict(inputs), None
    while trace is None or not trace.complete:
        trace = tracer.trace(values, after=trace)
        last_reader = {name: step for step in trace.steps for name in step.node.inputs}
        live = ChainMap({}, trace.constants, values)
        for step in trace.steps:
            start = time.perf_counter()
            with located(tracer.graph.source, step.layer.name):
                arrays = [live[name] if name else None for name in step.node.inputs]
                results = step.run_host(arrays, interpreted) if step.kind is Kind.HOST else step.interpret(arrays)
            live.update(zip(step.node.outputs, results))
            for name in step.node.inputs:
                if last_reader[name] is step and name not in trace.outputs:
                    live.pop(name, None)
            if seconds is not None:
                seconds[step.layer.name] = seconds.get(step.layer.name, 0.0) + time.perf_counter() - start
        values.update((name, live[name]) for name in trace.outputs)
    known = ChainMap(trace.constants, values)
    for name in tracer.wanted:
        if name not in known:
            raise error(f"the input '{name}' has not been set", tracer.graph.source)
    return [np.array(known[name], order="C") for name in tracer.wanted]
