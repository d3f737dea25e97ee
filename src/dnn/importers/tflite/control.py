"""TFLite's branches and loops, whose bodies are subgraphs."""

from collections.abc import Sequence
from functools import partial, reduce

from dnn.errors import expect
from dnn.graph import Graph, GraphBuilder, Input, Layer, Node
from dnn.importers.tflite.counted import LoopBody
from dnn.importers.tflite.operators import rule
from dnn.importers.tflite.subgraphs import Subgraph
from dnn.importers.tflite.translator import SubgraphTranslator
from dnn.importers.translation import TensorRef
from dnn.importers.translation.emitter import END, FLOAT, working_type


def _called(e: SubgraphTranslator, number: int, inputs: int, outputs: int) -> Subgraph:
    subgraph = e.file.subgraphs[number]
    takes, gives = len(subgraph.inputs), len(subgraph.outputs)
    fits = takes == len(set(subgraph.inputs)) == inputs and gives == outputs
    expect(fits, f"subgraph {number} has {takes} inputs and {gives} outputs, where {inputs} and {outputs} are needed")
    return subgraph


def _whole(e: SubgraphTranslator, subgraph: Subgraph, operands: Sequence[TensorRef]) -> Graph:
    return e.body(subgraph, dict(zip(subgraph.inputs, operands)), {})


@rule("If", "IF")
def branch(
    e: SubgraphTranslator,
    condition: TensorRef,
    *inputs: TensorRef,
    then_subgraph: int,
    else_subgraph: int,
    outputs: int,
) -> list[TensorRef]:
    operands = [e.plain(value) for value in inputs]
    then, otherwise = (_called(e, number, len(inputs), outputs) for number in (then_subgraph, else_subgraph))
    bodies = {"then_branch": _whole(e, then, operands), "else_branch": _whole(e, otherwise, operands)}
    read = [e.name(value) for value in (condition, *operands)]
    names = e.builder.node_with_outputs("If", read, outputs, {**bodies, "captured": len(inputs)})
    results = []
    for name, tensor in zip(names, (then.tensors[output] for output in then.outputs)):
        dtype = FLOAT if tensor.grid else working_type(tensor.dtype)
        results.append(e.presented(TensorRef(name, len(tensor.shape) if tensor.has_rank else None, dtype)))
    return results


@rule("Loop", "WHILE")
def loop(e: SubgraphTranslator, *inputs: TensorRef, condition_subgraph: int, body_subgraph: int) -> list[TensorRef]:
    initial, count = [e.plain(value) for value in inputs], len(inputs)
    condition, body = _called(e, condition_subgraph, count, 1), _called(e, body_subgraph, count, count)
    analysis = LoopBody(body, initial)
    limits = analysis.limits(condition)
    results = _counted(e, analysis, limits) if limits else _tested(e, condition, body, initial)
    return [e.presented(value) for value in results]


def _tested(
    e: SubgraphTranslator, condition: Subgraph, body: Subgraph, initial: Sequence[TensorRef]
) -> list[TensorRef]:
    """Our Loop tests after each iteration, not before. So one is the condition, and then the body if that holds."""
    iteration = _whole(e, condition, initial)
    variables, names = [given.name for given in iteration.inputs], GraphBuilder(reserved=condition.tensors)
    idle = _whole(e, body.giving(body.inputs), initial)
    choice = {"then_branch": _whole(e, body, initial), "else_branch": idle, "captured": len(variables)}
    updated = [names.fresh_name("updated") for _ in variables]
    iteration.layers.append(
        Layer(e.layer_name, "If", [Node("If", iteration.outputs + variables, updated, choice)], [], updated)
    )
    iteration.inputs[:0] = [Input(names.fresh_name("turn")), Input(names.fresh_name("going"))]
    iteration.outputs = iteration.outputs + updated
    read = ["", *(e.name(value) for value in (TensorRef.of(True), *initial))]
    results = e.builder.node_with_outputs("Loop", read, len(initial), {"body": iteration})
    return [TensorRef(name, value.rank, value.dtype) for name, value in zip(results, initial)]


def _counted(e: SubgraphTranslator, loop: LoopBody, limits: Sequence[tuple[int, TensorRef]]) -> list[TensorRef]:
    """A Scan over the counters' values."""
    body, initial, collected = loop.body, loop.initial, loop.collected()
    counts = [e.elementwise("Sub", limit, initial[counter]) for counter, limit in limits]
    count = e.elementwise("Max", reduce(partial(e.elementwise, "Min"), counts), 0)
    ends = {counter: e.elementwise("Add", initial[counter], count) for counter in loop.counters}
    ranges = [e.node("Range", initial[counter], end, 1) for counter, end in ends.items()]

    carried = [place for place in range(len(initial)) if place not in (*loop.fixed, *ends, *collected)]
    captured = [place for place in loop.fixed if initial[place].array is None]
    known = {body.inputs[place]: initial[place] for place in loop.fixed if place not in captured}
    outputs = [*(body.outputs[place] for place in carried), *(row for _, row in collected.values())]
    operands = {body.inputs[place]: initial[place] for place in (*carried, *ends, *captured)}
    results = dict(enumerate(initial)) | ends
    if not outputs:
        return list(results.values())

    attributes = {"body": e.body(body.giving(outputs), operands, known), "num_scan_inputs": len(ranges)}
    read = [*(initial[place] for place in carried), *ranges, *(initial[place] for place in captured)]
    names = e.builder.node_with_outputs(
        "Scan", [e.name(value) for value in read], len(outputs), {**attributes, "captured": len(captured)}
    )
    for place, name in zip((*carried, *collected), names):
        results[place] = TensorRef(name, initial[place].rank, initial[place].dtype)
    for place, (counter, _) in collected.items():
        before = e.node("Slice", initial[place], [0], e.reshape(initial[counter], [1]), [0])
        after = e.node("Slice", initial[place], e.reshape(ends[counter], [1]), [END], [0])
        parts = [before, e.node("Squeeze", results[place], [1]), after]
        joined = e.node("Concat", *(part for part in parts if part.array is None or len(part.array)), axis=0)
        results[place] = joined.shaped(initial[place].rank)
    return list(results.values())
