"""A layer's pipelines, and a drawing of their loops."""

from __future__ import annotations

from collections.abc import Iterable

import graphviz

import halidepy as hl
from dnn.backends.compiled.lowering import lower
from dnn.backends.options import Options
from dnn.errors import error
from dnn.kernels.call import Call
from dnn.net.dump import label
from dnn.sizes import current
from dnn.trace import Trace
from halidepy import viz


def pipelines(traces: Iterable[Trace], options: Options, layer: str) -> list[hl.Pipeline]:
    """That of every kernel that has a part in the layer at this size, in the order in which they run."""
    found = []
    for trace in traces:
        calls = [
            each for each in lower(trace, options, options.chosen_machine()).of_layer[layer] if isinstance(each, Call)
        ]
        with trace.scope:
            found += [call.build().pipeline for call in calls if current(call.when)]
    if not found:
        raise error("it has no loops: it is constant, shares memory with other layers, or runs as Python", layer=layer)
    return found


def draw(pipeline: hl.Pipeline, title: str) -> graphviz.Digraph:
    dot = viz.loop_nest(pipeline)
    dot.attr(label=label(title), labelloc="t", fontsize="14")
    return dot
