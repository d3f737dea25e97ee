"""Transpose, Slice and Split. Each output is the input read with other strides, so a few kernels copy them all.

x[2, 3, 8][:, 1:, ::2]      offset 8, shape (2, 2, 4), strides (24, 8, 2)
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dnn.kernels import elementwise
from dnn.kernels.call import Strided, dense_strides
from dnn.kernels.site import Site
from dnn.layers.movement import Slicing
from dnn.layers.tensor import Shape
from dnn.optimize.memory import Slot
from dnn.sizes import same, same_shape, typical

FEWEST_IN_A_TASK = 2048
"""Elements. The loops outside the innermost two are shared out as tasks, each of which has its cost."""


class Reading(NamedTuple):
    """Where an output's elements lie in the input, all counted in elements."""

    start: int
    shape: Shape
    strides: Shape

    def merged(self) -> Reading:
        """With neighbouring axes joined where one runs on into the next, which makes for longer loops."""
        shape, strides = list[int](), list[int]()
        for size, stride in zip(self.shape, self.strides):
            if shape and same(strides[-1], size * stride):
                shape[-1], strides[-1] = shape[-1] * size, stride
            elif not same(size, 1):
                shape, strides = [*shape, size], [*strides, stride]
        return Reading(self.start, tuple(shape) or (1,), tuple(strides) or (1,))


def _readings(site: Site) -> Iterator[Reading]:
    step, shape, start = site.step, site.input_shape, 0
    strides = dense_strides(shape)
    for output in step.outputs or ():
        if step.node.op == "Transpose":
            order = step.node.attributes.get("perm") or range(len(shape))[::-1]
            yield Reading(0, output.shape, tuple(strides[axis] for axis in order))
        elif step.node.op == "Split":
            yield Reading(start, output.shape, strides)
            start += output.shape[axis := step.node.attributes.get("axis", 0)] * strides[axis]
        else:
            assert isinstance(step.geometry, Slicing)
            ranges = step.geometry.ranges
            steps = [stride * (ranges[axis].step if axis in ranges else 1) for axis, stride in enumerate(strides)]
            yield Reading(sum(kept.start * strides[axis] for axis, kept in ranges.items()), output.shape, tuple(steps))


def moves_nothing(site: Site) -> bool:
    """Exporters leave many a Pad by no elements, and a Slice of them all."""
    step = site.step
    if step.node.op == "Pad":
        return all(same(amount, 0) for amount in step.values[1].ravel().tolist())
    if step.node.op not in ("Slice", "Transpose"):
        return False
    start, shape, strides = next(_readings(site)).merged()
    return same(start, 0) and same_shape((*shape, *strides), (math.prod(site.input_shape), 1))


def applies(site: Site) -> bool:
    """A stride cannot be negative, and what follows must not care how the axes are joined."""
    geometry, name = site.step.geometry, site.step.node.inputs[0]
    goes_back = isinstance(geometry, Slicing) and any(kept.step < 0 for kept in geometry.ranges.values())
    are_scalars = all(same(math.prod(each.shape), 1) for each in site.chain().operands)
    return are_scalars and not goes_back and name not in site.constants


def add(site: Site) -> None:
    whole, chain = site.layouts.plain(site.step.node.inputs[0]), site.chain()
    assert isinstance(whole, Slot)
    for name, reading in zip(site.group[-1].node.outputs, _readings(site)):
        if not name:
            continue
        start, shape, strides = reading.merged()
        source = Strided(replace(whole, offset=whole.offset + start * whole.dtype.itemsize), shape, strides, 0)
        target = Strided.dense(site.layouts.create(name).reshape(shape))
        order = _loop_order(shape)
        scalars = [site.layouts.plain(each.name) for each in chain.operands]
        elementwise.add_copy(site.calls, source.transposed(*order), target.transposed(*order), chain, scalars)


def _loop_order(shape: Shape) -> list[int]:
    """The output's own, unless its innermost two axes are too small a task. The longest of the rest then moves in."""
    *outer, inner = range(len(shape))
    if outer and typical(shape[-1] * shape[-2]) < FEWEST_IN_A_TASK:
        outer.append(outer.pop(max(outer, key=lambda axis: typical(shape[axis]))))
    return [*outer, inner]
