"""Layers that treat each channel alone, kept in blocks: their own definitions, with the vectors along the channels.

The lanes past the last channel are computed like the rest.
"""

from __future__ import annotations

from collections.abc import Sequence

import halidepy as hl
from dnn.kernels import generic, plain
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.site import Site
from dnn.layers.movement import Slicing
from dnn.layers.tensor import variables
from dnn.optimize.fusion import cache_key_of
from dnn.sizes import same, same_shape

OPERATORS = (
    *("Pad", "Resize", "Slice", "MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalLpPool"),
    *("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"),
)


def applies(site: Site) -> bool:
    """Whether the input is in blocks already, and the layer leaves the batch and the channels as they are."""
    step, shape, result = site.step, site.input_shape, site.output_shape
    if not (site.reads_blocks and len(result) == len(shape) and same_shape(result[:2], shape[:2])):
        return False
    if step.node.op == "Pad":
        return 3 not in step.contents and all(same(each, 0) for each in step.contents[1].tolist()[1 :: len(shape)])
    if isinstance(step.geometry, Slicing):
        return 1 not in step.geometry.ranges
    if step.node.op == "Resize":
        return "tf_crop_and_resize" not in step.node.attributes.values() and site.is_convolved_later
    return not same(shape[1], 1) or not step.node.op.startswith("Reduce")


def add(site: Site) -> None:
    step, machine, lanes, rank = site.step, site.calls.machine, site.machine.lanes, len(site.input_shape)
    read = [
        at for at, given in enumerate(step.inputs) if at and given and not given.is_empty and at not in step.contents
    ]
    inputs = [site.layouts.blocked(step.node.inputs[0]), *(site.layouts.plain(step.node.inputs[at]) for at in read)]
    output, chain, operands = site.destination(site.chain(), blocked=True)

    def define(params: Sequence[hl.ImageParam], epilogue: Epilogue) -> list[hl.Func]:
        image, (batch, channel, *plane) = hl.Func("image"), variables(rank)
        image[*plane[::-1], channel, batch] = params[0][channel % lanes, *plane[::-1], batch, channel // lanes]
        sources: dict[int, hl.Func | hl.ImageParam] = {0: image, **dict(zip(read, params[1:]))}
        definition = step.define([sources.get(position) for position in range(len(step.inputs))])
        result = definition.outputs[0]

        def value(at: Sequence[hl.Var]) -> hl.Expr:
            lane, *plane, batch, block = at
            return epilogue(result[batch, block * lanes + lane, *plane[::-1]], at)

        func = plain.stored(output, value, result.flops, machine)
        for tensor in definition.stored:
            generic.schedule_stored(tensor, machine, in_blocks=True)
        return [func]

    key = ("channelwise", cache_key_of(step), tuple(read))
    plain.add_call(site.calls, inputs, chain, operands, [output], define, key, step.flops)
