"""Calls for the layers that have no fast kernel: their own definitions, under the generic schedule.

The numbers in their shapes are compiled in, and each Size that a definition uses becomes a Param.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace

import halidepy as hl
from dnn.kernels import generic, gpu
from dnn.kernels.algorithm import Calls
from dnn.kernels.call import Call, Strided
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.machine import Machine
from dnn.layers import TensorType
from dnn.layers.indexing import Reshaping, replaced
from dnn.layers.tensor import ExprLike, cast, variables
from dnn.optimize.fusion import Chain, cache_key_of
from dnn.optimize.layout import reshaped
from dnn.optimize.memory import Slot
from dnn.optimize.merging import with_trailing_axes_merged
from dnn.optimize.views import Stored
from dnn.sizes import is_fixed, key_of, maximum
from dnn.trace import Step

MOST_PARTS = 32
"""A kernel that concatenates chooses among all its parts for each element, so more than this are joined in rounds."""
MOST_OUTPUTS = 8
"""Compiling a pipeline takes more than linear time in its outputs, so a wider Split is several kernels."""
HELPERS = {"Conv": "constant_exterior", "LRN": "padded_sq"}
"""The tensor in an operator's definition that a schedule may store."""

Define = Callable[[Sequence[hl.ImageParam], Epilogue], Sequence[hl.Func]]


def add_call(
    calls: Calls,
    inputs: Sequence[Stored],
    chain: Chain,
    operands: Sequence[Stored],
    outputs: Sequence[Slot],
    define: Define,
    key: Hashable,
    flops: int | None = None,
) -> None:
    """`define` gets the inputs, and the chain as an epilogue. Without `flops`, it alone says what is parallel."""
    results = [Strided.dense(each, len(each.shape)) for each in outputs]
    rank = len(operands[0].shape) if operands else 0
    epilogue, arrays = Epilogue.of(chain, operands, results[0]._replace(compiled_in=rank), rank)
    sources, count = [Strided.dense(each, len(each.shape)).never_empty() for each in inputs], len(inputs)

    def define_all(images: Sequence[hl.ImageParam]) -> tuple[Sequence[hl.Func], Sequence[hl.Param]]:
        funcs = define(images[:count], epilogue.reading(images[count:]))
        for func, result in zip(funcs, results):  # The compiler can then tell that these are the loops' extents too.
            for dimension, size in enumerate(reversed(result.shape)):
                if not is_fixed(size):
                    func.output_buffer().dim(dimension).set_extent(size)
        return funcs, ()

    elements = sum(each.size for each in outputs)
    parallel = 1 if flops is None else generic.parallel_share(maximum(flops, elements), calls.machine)
    key = key, epilogue, tuple(key_of(each.shape) for each in (*inputs, *outputs))
    calls.added.append(
        Call(calls.layer, calls.scope, [*sources, *arrays], results, define_all, key, (), elements, parallel)
    )


def add_definition(
    calls: Calls,
    step: Step,
    inputs: Mapping[int, Stored],
    outputs: Mapping[int, Slot],
    chain: Chain,
    operands: Sequence[Stored],
) -> None:
    """Inputs and outputs are keyed by their positions."""
    if (
        not (operands or calls.machine.is_gpu)
        and 0 in inputs
        and (merged := with_trailing_axes_merged(step)) is not step
    ):
        assert merged.inputs[0] and merged.outputs
        inputs = {**inputs, 0: reshaped(inputs[0], merged.inputs[0].shape)}
        step, outputs = merged, {0: outputs[0].reshape(merged.outputs[0].shape)}
    if is_reshaped := isinstance(step.geometry, Reshaping) and not operands:
        outputs = {0: outputs[0].reshape(step.geometry.source.shape)}
    listed = list(outputs.items())
    for start in range(0, len(listed), MOST_OUTPUTS):
        some = dict(listed[start : start + MOST_OUTPUTS])
        define = functools.partial(_define_step, step, list(inputs), some, is_reshaped, calls.machine)
        key = "definition", cache_key_of(step), len(step.node.outputs), tuple(inputs), tuple(some)
        add_call(calls, list(inputs.values()), chain, operands, list(some.values()), define, key, step.flops)


def add_chain(calls: Calls, chain: Chain, operands: Sequence[Stored], output: Slot) -> None:
    """Elementwise steps, for a GPU."""
    machine = calls.machine

    def define(_: Sequence[hl.ImageParam], epilogue: Epilogue) -> list[hl.Func]:
        return [stored(output, lambda at: epilogue(None, at), 0, machine)]

    add_call(calls, [], chain, operands, [output], define, ("elementwise",))


def add_concatenation(calls: Calls, step: Step, parts: Sequence[Stored], axis: int, output: Slot) -> None:
    """For a GPU, which copies a kernel's output whole, and so cannot be given a part of one."""
    while len(parts) > MOST_PARTS:
        batches = [parts[start : start + MOST_PARTS] for start in range(0, len(parts), MOST_PARTS)]
        sizes = [sum(part.shape[axis] for part in batch) for batch in batches]
        parts = joined = [Slot.new(replaced(output.shape, axis, size), output.dtype) for size in sizes]
        for batch, whole in zip(batches, joined):
            add_concatenation(calls, step, batch, axis, whole)
    node = replace(step.node, inputs=step.node.inputs[: len(parts)], attributes={"axis": axis})
    joining = replace(step, node=node, inputs=[TensorType(part.shape, part.dtype) for part in parts])
    add_definition(calls, joining, dict(enumerate(parts)), {0: output}, Chain(node.outputs[0]), [])


def _define_step(
    step: Step,
    positions: Sequence[int],
    outputs: Mapping[int, Slot],
    is_reshaped: bool,
    machine: Machine,
    params: Sequence[hl.ImageParam],
    epilogue: Epilogue,
) -> list[hl.Func]:
    sources = dict(zip(positions, params))
    definition = step.define([sources.get(position) for position in range(len(step.inputs))])

    def output(position: int) -> hl.Func:
        tensor = definition.outputs[position].geometry.source if is_reshaped else definition.outputs[position]
        return stored(outputs[position], lambda at: epilogue(tensor[at[::-1]], at), tensor.flops, machine)

    funcs = [output(position) for position in outputs]
    # On a GPU a padded copy is cheap, and spares each term of a convolution the test for the border.
    padded = HELPERS["Conv"] if machine.is_gpu and step.node.op == "Conv" else None
    for tensor in [*(each for each in definition.tensors if each.name == padded), *definition.stored]:
        generic.schedule_stored(tensor, machine)
    return funcs


def stored(output: Slot, value: Callable[[Sequence[hl.Var]], ExprLike], flops: int, machine: Machine) -> hl.Func:
    """The Func that stores `value(coordinates)`, which come innermost first, under the generic schedule."""
    func, coordinates = hl.Func("output"), variables(len(output.shape))[::-1]
    func[coordinates] = cast(output.dtype, value(coordinates))
    if machine.is_gpu:
        gpu.schedule_pure(func, output.shape)
    else:
        generic.schedule_pure(func, output.shape, flops, machine.lanes, machine)
    return func
