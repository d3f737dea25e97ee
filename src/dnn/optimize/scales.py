"""A number that scales an operand of a matrix product is made to scale the result, where it joins the epilogue.

    q = Transpose(x)                  q = Transpose(x)
    scaled = Mul(q, 0.125)     ->     unscaled = MatMul(q, k)
    y = MatMul(scaled, k)             y = Mul(unscaled, 0.125)

Exporters write attention so. On the left the Mul is a pass over memory, and on the right `q` is never even copied.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from dnn.layers import Kind
from dnn.layers.pointwise import Pointwise
from dnn.sizes import same, same_shape
from dnn.trace import Step, Trace


def with_scales_moved(trace: Trace) -> list[Step]:
    """The trace's steps, rewritten. The types of the new tensors are added to `trace.types`."""
    readings = Counter([*trace.outputs, *(name for step in trace.steps for name in step.node.inputs)])
    makers = {name: step for step in trace.steps for name in step.node.outputs}
    steps, moved = list[Step](), set[int]()
    for step in trace.steps:
        scales = []
        for position, name in enumerate(step.node.inputs if step.node.op == "MatMul" else ()):
            if readings[name] == 1 and name in makers and _scales_a_view(scale := makers[name], makers, trace):
                inputs = [scale.node.inputs[0] if at == position else each for at, each in enumerate(step.node.inputs)]
                step = replace(step, node=replace(step.node, inputs=inputs))
                scales.append(scale)
        for scale in scales:
            assert isinstance(scale.geometry, Pointwise) and step.outputs
            (result,), (type_,) = step.node.outputs, step.outputs
            trace.types[unscaled := f"{scale.node.outputs[0]}\0moved"] = type_
            steps.append(replace(step, node=replace(step.node, outputs=[unscaled])))
            node = replace(scale.node, inputs=[unscaled, scale.node.inputs[1]], outputs=[result])
            geometry = replace(scale.geometry, shapes=(type_.shape, ()))
            step = replace(scale, node=node, inputs=[type_, scale.inputs[1]], outputs=[type_], geometry=geometry)
            moved.add(id(scale))
        steps.append(step)
    return [step for step in steps if id(step) not in moved]


def _scales_a_view(step: Step, makers: dict[str, Step], trace: Trace) -> bool:
    """Whether the step multiplies or divides a view by one known number.

    After any other layer it joins that layer's epilogue, and is free already. A factor that comes from data might be
    infinite, and moving it would then change the result.
    """
    if step.node.op not in ("Mul", "Div") or not (
        step.outputs and (x := step.inputs[0]) and (factor := step.inputs[1])
    ):
        return False
    source, contents = makers.get(step.node.inputs[0]), trace.contents(step.node.inputs[1])
    is_number = same(factor.size, 1) and contents is not None and x.dtype == np.float32
    is_view = source is not None and source.kind in (Kind.MOVEMENT, Kind.RESHAPE)
    is_moderate = (
        is_number and contents is not None and (contents.dtype == object or 2**-16 < abs(contents.item()) < 2**16)
    )
    return is_moderate and is_view and same_shape(x.shape, step.outputs[0].shape)
