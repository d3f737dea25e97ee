"""A program's actions in order, and the kernels that have no fast form. Where tensors lie is the caller's business.

No kernel refers back to the list that holds it, so a Net that is dropped frees its weights at once.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import halidepy as hl
from dnn.backends.halide_kernel import Epilogue, Kernel
from dnn.backends.halide_scheduled import HELPERS
from dnn.backends.tracing import Step
from dnn.layers import TensorType
from dnn.layers.indexing import replaced
from dnn.layers.tensor import Shape, Value, cast, variables
from dnn.optimize.fusion import Chain, meaning_of
from dnn.optimize.layout import Stored
from dnn.optimize.memory import Slot
from dnn.schedules import generic, gpu
from dnn.schedules.machine import Machine

MOST_PARTS = 32
"""A kernel that concatenates chooses among all its parts for each element, so more than this are joined in rounds."""
MOST_OUTPUTS = 8
"""Compiling a pipeline takes more than linear time in its outputs, so a wider Split is several kernels."""


@dataclass
class HostCall:
    """Python between two kernels. A result has no slot if it is unused or its size depends on data."""

    step: Step
    inputs: Sequence[Stored | None]
    outputs: Sequence[Slot | None]


class Actions:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.added: list[Kernel | HostCall] = []
        self.layer = ""
        """The layer whose time the next kernels count as."""

    def add_kernel(
        self,
        inputs: Sequence[Stored],
        chain: Chain,
        operands: Sequence[Stored],
        outputs: Sequence[Slot],
        define: Callable[[Sequence[hl.ImageParam], Epilogue], Sequence[hl.Func]],
        meaning: Hashable = None,
    ) -> None:
        """`define` gets the inputs, and the chain as a function that reads the operands. `meaning` is `define`'s."""
        count, shapes = len(inputs), [operand.shape for operand in operands]

        def define_all(params: Sequence[hl.ImageParam]) -> Sequence[hl.Func]:
            return define(params[:count], Epilogue(chain, params[count:], shapes))

        if meaning is not None:
            meaning = meaning, chain.meaning, tuple((each.shape, each.dtype) for each in (*inputs, *operands, *outputs))
        self.added.append(Kernel(self.layer, [*inputs, *operands], outputs, define_all, meaning))

    def add_elementwise(self, chain: Chain, operands: Sequence[Stored], output: Slot, flops: int) -> None:
        machine = self.machine

        def define(_: Sequence[hl.ImageParam], finish: Epilogue) -> list[hl.Func]:
            return [_stored(output, lambda at: finish(None, at), flops, machine)]

        self.add_kernel([], chain, operands, [output], define, ("elementwise", flops))

    def add_definition(
        self, step: Step, inputs: dict[int, Stored], outputs: dict[int, Slot], chain: Chain, operands: Sequence[Stored]
    ) -> None:
        """The layer's own Funcs, under the generic schedule. Inputs and outputs are keyed by their positions."""
        listed = list(outputs.items())
        for start in range(0, len(listed), MOST_OUTPUTS):
            some = dict(listed[start : start + MOST_OUTPUTS])
            define = functools.partial(_define_step, step, list(inputs), some, self.machine)
            meaning = "definition", meaning_of(step), len(step.node.outputs), tuple(inputs), tuple(some)
            self.add_kernel(list(inputs.values()), chain, operands, list(some.values()), define, meaning)

    def add_concatenation(self, step: Step, parts: Sequence[Stored], axis: int, output: Slot) -> None:
        """The Concat step's kernels, for its parts in whatever layout they share with the output."""
        while len(parts) > MOST_PARTS:
            batches = [parts[start : start + MOST_PARTS] for start in range(0, len(parts), MOST_PARTS)]
            sizes = [sum(part.shape[axis] for part in batch) for batch in batches]
            parts = joined = [Slot.new(replaced(output.shape, axis, size), output.dtype) for size in sizes]
            for batch, whole in zip(batches, joined):
                self.add_concatenation(step, batch, axis, whole)
        node = replace(step.node, inputs=step.node.inputs[: len(parts)], attributes={"axis": axis})
        stored = replace(step, node=node, inputs=[TensorType(part.shape, part.dtype) for part in parts])
        self.add_definition(stored, dict(enumerate(parts)), {0: output}, Chain(node.outputs[0]), [])

    def add_copy(self, source: Stored, target: Slot) -> None:
        self._add_rearranged(source, target, "copy", lambda at: at)

    def add_conversion(self, source: Slot, target: Slot) -> None:
        """Copy an image from one layout to the other. Rows are joined, which makes for longer loops."""
        source, target = (slot.reshape(_one_row(slot.shape)) for slot in (source, target))
        lanes, last = self.machine.lanes, source.shape[1] - 1
        if len(target.shape) > len(source.shape):
            self._add_rearranged(
                source, target, "block", lambda at: (at[1], hl.min(at[2] * lanes + at[0], last), at[3])
            )
        else:
            self._add_rearranged(source, target, "unblock", lambda at: (at[1] % lanes, at[0], at[1] // lanes, at[2]))

    def _add_rearranged(
        self, source: Stored, target: Slot, meaning: str, origin: Callable[[Sequence[hl.Var]], Sequence[Value]]
    ) -> None:
        """Each element of the target is the source's at `origin(coordinates)`."""
        machine = self.machine

        def define(params: Sequence[hl.ImageParam], _: Epilogue) -> list[hl.Func]:
            return [_stored(target, lambda at: params[0][tuple(origin(at))], 0, machine)]

        self.add_kernel([source], Chain(None), [], [target], define, meaning)


def _define_step(
    step: Step,
    positions: Sequence[int],
    outputs: dict[int, Slot],
    machine: Machine,
    params: Sequence[hl.ImageParam],
    finish: Epilogue,
) -> list[hl.Func]:
    sources = dict(zip(positions, params))
    definition = step.define([sources.get(position) for position in range(len(step.inputs))])

    def output(position: int) -> hl.Func:
        tensor = definition.outputs[position]
        return _stored(outputs[position], lambda at: finish(tensor[at[::-1]], at), tensor.flops, machine)

    funcs = [output(position) for position in outputs]
    # On a GPU a padded copy is cheap, and spares each term of a convolution the test for the border.
    padded = HELPERS["Conv"] if machine.is_gpu and step.node.op == "Conv" else None
    for stage in [*(each for each in definition.tensors if each.name == padded), *definition.stages]:
        generic.schedule_stage(stage, machine)
    return funcs


def _stored(output: Slot, value: Callable[[Sequence[hl.Var]], Value], flops: int, machine: Machine) -> hl.Func:
    """The Func that stores `value(coordinates)`, which come innermost first, under the generic schedule."""
    func, coordinates = hl.Func("output"), variables(len(output.shape))[::-1]
    func[coordinates] = cast(output.dtype, value(coordinates))
    if machine.is_gpu:
        gpu.schedule_pure(func, output.shape)
    else:
        generic.schedule_pure(func, output.shape, flops, machine.lanes, machine)
    return func


def _one_row(shape: Shape) -> Shape:
    return (*shape[:2], shape[2] * shape[3], *shape[4:])
