"""Race dnn's generic schedule against `hl.autoschedule`, on the sweep's layers that have no fast kernel.

Both schedule the layer's own definition at one size. A speed above 1 means that the generic schedule is faster.
"""

import functools
import statistics

import layers
import numpy as np
from measure import agree, describe_machine, markdown_table, median_seconds, seconds

import halidepy as hl
from dnn.backends.compiled.lowering import lower
from dnn.backends.options import Options
from dnn.importers.onnx import read_onnx
from dnn.kernels import generic, plain
from dnn.layers.tensor import cast, variables
from dnn.optimize.memory import Slot
from dnn.optimize.merging import with_trailing_axes_merged
from dnn.trace import Tracer

MACHINE = Options().chosen_machine()


def generically(definition):
    tensor = definition.outputs[0]
    func = plain.stored(Slot.new(tensor.shape, tensor.dtype), lambda at: tensor[at[::-1]], tensor.flops, MACHINE)
    for tensor in definition.stored:
        generic.schedule_stored(tensor, MACHINE)
    return func


def automatically(definition):
    tensor, func = definition.outputs[0], hl.Func("output")
    func[variables(tensor.rank)[::-1]] = cast(tensor.dtype, tensor[variables(tensor.rank)])
    hl.autoschedule(func, tensor.shape[::-1])
    return func


def measure(schedule, step, arrays):
    """Seconds to a first result, seconds for a call, and the result."""
    result = np.empty(step.outputs[0].shape, step.outputs[0].dtype)
    definition = step.define([None if each is None else hl.Buffer(each) for each in arrays])
    scheduled = functools.cache(lambda: schedule(definition))
    first = seconds(lambda: scheduled().realize(hl.Buffer(result)))
    return first, median_seconds(functools.partial(scheduled().realize, hl.Buffer(result)), 5, 0.03), result


def generic_steps():
    for name, make in layers.cases().items():
        graph = read_onnx(make().SerializeToString())
        feed = {each.name: np.random.default_rng(0).standard_normal(each.shape, np.float32) for each in graph.inputs}
        trace = Tracer(graph, graph.outputs).trace(feed)
        actions = lower(trace, Options(), MACHINE).actions
        if len(trace.steps) == len(actions) == 1 and getattr(actions[0], "is_trusted", True) is False:
            step = with_trailing_axes_merged(trace.steps[0])
            given = [feed.get(name, trace.constants.get(name)) for name in step.node.inputs]
            yield (
                name,
                step,
                [array if array is None else array.reshape(x.shape) for array, x in zip(given, step.inputs)],
            )


def main():
    rows, speeds, starts = [], [], []
    for name, step, arrays in generic_steps():
        (first, ours, result), (other_first, theirs, other) = (
            measure(each, step, arrays) for each in (generically, automatically)
        )
        assert agree(result, other, 1e-3), name
        speeds.append(theirs / ours)
        starts.append(other_first / first)
        rows.append([name, f"{ours * 1e6:.0f}", f"{theirs * 1e6:.0f}", f"{speeds[-1]:.2f}"])
    print(describe_machine(["halidepy"]))
    print(markdown_table(["Layer", "Generic, µs", "Automatic, µs", "Speed"], rows))
    mean, start = map(statistics.geometric_mean, (speeds, starts))
    print(f"{len(rows)} layers: mean speed {mean:.2f}, from {min(speeds):.2f} to {max(speeds):.2f}.")
    print(f"The autoscheduler takes {start:.2f} times as long to a first result.")


if __name__ == "__main__":
    main()
