"""Lowering a Scan: its body's calls, between the marks of a loop. `kernels/scan_loop.py` has the outline."""

from __future__ import annotations

from collections.abc import Callable

from dnn.kernels.algorithm import Calls, LoopMark
from dnn.kernels.call import Call
from dnn.kernels.scan_loop import ScanLoop
from dnn.optimize.layout import Layouts
from dnn.optimize.memory import Slot
from dnn.optimize.views import View
from dnn.trace import Step, Trace
from dnn.trace.scans import Scan


def add(step: Step, calls: Calls, layouts: Layouts, inner: Layouts, lower_body: Callable[[], object]) -> None:
    """`inner` is where the tensors of the body are, and `lower_body` adds its calls."""
    scan, loop, graph = Scan.of(step.node), ScanLoop(calls), step.node.attributes["body"]
    assert scan and step.outputs and isinstance(step.geometry, Trace)
    sources = [layouts.plain(name) for name in step.node.inputs]
    outputs = [
        layouts.create(name) if name else Slot.new(type_.shape, type_.dtype)
        for name, type_ in zip(step.node.outputs, step.outputs)
    ]
    states = list(map(loop.copy, sources, outputs[: scan.carried]))
    loop.count(is_start=True)
    start, inputs = len(calls.added), [*states, *sources[scan.carried :]]
    for each in scan.inputs:
        whole = layouts.types[step.node.inputs[each.position]]
        inputs[each.position] = row = Slot.new(each.row_of(whole).shape, whole.dtype)
        loop.move_row(sources[each.position], row, each.axis_in(whole), each.is_backwards, is_taken=True)
        length = whole.shape[each.axis_in(whole)]
    for given, stored in zip(graph.inputs, inputs):
        if isinstance(stored, Slot) and not step.geometry.knows(given.name):
            inner.bind(given.name, View.of(stored))

    lower_body()
    results = list(map(inner.plain, graph.outputs))
    for each in scan.outputs:
        axis = each.axis_in(step.outputs[each.position])
        loop.move_row(outputs[each.position], results[each.position], axis, each.is_backwards, is_taken=False)
    # A new state may be an old one, or a view of it. That must be read before any is overwritten.
    old = {state.locate()[0] for state in states}
    news = [
        loop.copy(new, Slot.new(new.shape, new.dtype)) if isinstance(new, Slot) and new.locate()[0] in old else new
        for new in results[: scan.carried]
    ]
    for new, state in zip(news, states):
        loop.copy(new, state)
    loop.count(is_start=False)

    for call in calls.added[start:]:
        assert isinstance(call, Call)
        call.layer = step.layer.name
    kept = [each for each in (loop.counter, *sources, *outputs) if isinstance(each, Slot)]
    calls.added[start:] = LoopMark(kept), *calls.added[start:], LoopMark(kept, length)
