"""A network at one size as a static library: its kernels, its weights and its plan."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

import halidepy as hl
from dnn.backends.compiled.executable import CompiledTrace, Progress, refuse_absent_weights
from dnn.backends.compiled.lowering import lower
from dnn.backends.options import Options
from dnn.errors import error, expect
from dnn.graph import Array, Graph
from dnn.kernels.algorithm import HostCall
from dnn.kernels.machine import Machine
from dnn.trace import Tracer, checked


def export(
    graph: Graph,
    options: Options,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, str],
    folder: Path,
    function: str,
    target: hl.Target,
    progress: Progress | None = None,
) -> None:
    """Only the shapes and types of the `inputs` matter. `outputs` gives the tensor for each of the arguments' names."""
    expect(not options.gpu and not target.has_gpu_feature(), "a library runs on the CPU, so it cannot be for a GPU")
    expect(
        target.supported(),
        f"a library cannot be made for {target}: use x86-64 or arm-64, on linux, osx, windows or android",
    )
    expect(function.isidentifier(), f"'{function}' cannot be the name of a function in C")
    options = replace(options, interpret=False, machine=Machine.of(target.for_export()))
    wanted = list(dict.fromkeys(outputs.values()))
    tracer = Tracer(options.prepared(graph, wanted, target), wanted, any_size=True, enters_scans=True)
    trace = tracer.trace(inputs)
    refuse_absent_weights(trace)
    for name, is_contents in trace.symbols.sources:
        expect(not is_contents, f"the values of the input '{name}' decide a shape, and a library's shapes are fixed")

    program = lower(trace, options, options.chosen_machine())
    in_python = [action.step.layer.name for action in program.actions if isinstance(action, HostCall)]
    if trace.resume is not None and not in_python:  # the next layer's shape depends on what has been computed
        in_python.append(tracer.nodes[trace.resume][0].name)
    if in_python:
        names = ", ".join(f"'{name}'" for name in dict.fromkeys(in_python))
        last = last_tensors_before(graph, in_python, wanted)
        remedy = f"The last tensors that can be exported are: {','.join(last)}" if last else "Nothing comes before them"
        raise error(f"these layers need Python, and cannot be exported: {names}. {remedy}")

    compiled = CompiledTrace(trace, options, progress, program)
    sized = compiled.at(trace.symbols.read(inputs) or ())
    assert sized, "an input fails the guards of its own trace"
    memories, given = compiled.fresh_memories(sized, inputs)
    tensors = given | compiled.outputs_in(sized, memories)
    tensors |= {name: np.array(trace.constants[name], order="C") for name in wanted if name not in tensors}
    with checked():
        results = {name: tensors[tensor] for name, tensor in outputs.items()}
        sized.plan.compile_to_static_library(folder / function, memories, given, results, function, target)


def last_tensors_before(graph: Graph, layers: Collection[str], wanted: Collection[str]) -> list[str]:
    """The tensors that can be computed without these layers, and that are either wanted or read by the rest."""
    computed, lost, last = set[str](), set[str](), dict[str, None]()
    varying = {given.name for given in graph.inputs}
    for layer in graph.layers:
        for node in layer.nodes:
            if layer.name in layers or not lost.isdisjoint(node.inputs):
                lost.update(filter(None, node.outputs))
                last |= dict.fromkeys(name for name in node.inputs if name in computed)
            elif not varying.isdisjoint(node.inputs) and node.op not in ("Shape", "Size"):
                varying.update(filter(None, node.outputs))
                computed.update(filter(None, node.outputs))
    return [*last, *(name for name in wanted if name in computed and name not in last)]
