"""`infer_input_bounds`: making inputs that fit the outputs, and the constraints on both."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from halidepy.analysis.evaluate import evaluate
from halidepy.errors import HalideError
from halidepy.ir.build import as_int
from halidepy.ir.expr import Const, Expr, Variable
from halidepy.ir.function import Argument, Definition, Image, Parameter
from halidepy.ir.program import Program
from halidepy.ir.schedule import Split, TailStrategy
from halidepy.lang.buffer import arrays
from halidepy.lang.buffer.buffer import Buffer
from halidepy.lang.run import binding
from halidepy.lower.input_bounds import input_bounds
from halidepy.target import Target

_MOST_ROUNDS = 64

_Ranges: TypeAlias = list[tuple[int, int]]
"""The min and the extent of each dimension."""


def bind_inputs_of_the_needed_size(program: Program, destination: object, target: Target) -> None:
    """An output that has no memory, from `Buffer.make_bounds_query`, is reshaped to meet its own constraints.

    One constraint may name another buffer's size, so they are all applied in turn until nothing changes.
    """
    unbound = [each for each in program.inputs if each.argument is None and each.dimensions is not None]
    given = {each: binding.current_argument(each) for each in program.inputs if each not in unbound}
    given |= zip(program.output_buffers, binding.outputs_for(program, destination))
    outputs = zip(program.output_buffers, destination if isinstance(destination, list | tuple) else [destination])
    queries = {each: buffer for each, buffer in outputs if isinstance(buffer, Buffer) and not buffer._has_memory}
    # An image that is clamped to its own edges fits at any size, so it is tried at a single pixel.
    ranges = {each: [(0, 1)] * (each.dimensions or 0) for each in unbound}
    ranges |= {each: list(zip(query._image.mins, query._image.array.shape)) for each, query in queries.items()}

    program = _with_updates_rounded_up(program) if queries else program
    for _ in range(_MOST_ROUNDS):
        before = dict(ranges)
        ranges |= _needed(program, list(ranges), _values(given, ranges), target)
        known = _values(given, ranges)
        ranges = {each: _constrained(program, each, own, known) for each, own in ranges.items()}
        if ranges == before or not (queries or any(program.parameters[each].constraints for each in unbound)):
            break
    else:
        raise HalideError("The constraints on the buffers' sizes never settle.", "Bind the inputs yourself.")
    for each in unbound:
        each.argument = _blank(program, each, ranges[each], known)
    for each, query in queries.items():
        query._place(*_without_memory(each, ranges[each]))


def _with_updates_rounded_up(program: Program) -> Program:
    """That is Halide's default, so a query gets the same answer as there. It also spares each row a masked tail."""

    def rounded(stage: Definition) -> Definition:
        reshapes = (
            replace(each, tail=TailStrategy.RoundUp)
            if isinstance(each, Split) and each.tail is TailStrategy.Auto
            else each
            for each in stage.schedule.reshapes
        )
        return replace(stage, schedule=replace(stage.schedule, reshapes=tuple(reshapes)))

    funcs = {f: replace(r, stages=(r.stages[0], *map(rounded, r.stages[1:]))) for f, r in program.funcs.items()}
    return replace(program, funcs=funcs)


def _values(given: Mapping[Parameter, Argument], ranges: Mapping[Parameter, _Ranges]) -> dict[Variable, Expr]:
    arguments = {**given, **{each: _without_memory(each, own) for each, own in ranges.items()}}
    return {var: Const(var.type, n) for each, value in arguments.items() for var, n in each.describe(value).items()}


def _needed(
    program: Program, wanted: Sequence[Parameter], known: Mapping[Variable, Expr], target: Target
) -> dict[Parameter, _Ranges]:
    needed = {}
    for buffer, box in input_bounds(program, target, known).items():
        ends = [(as_int(low), as_int(high)) for low, high in box]
        spans = [(low, max(high - low + 1, 0)) for low, high in ends if low is not None and high is not None]
        if buffer not in wanted:
            continue
        if len(spans) < len(ends):
            raise HalideError(f"The bounds of {buffer.name} cannot be worked out before running.", "Bind it yourself.")
        needed[buffer] = spans
    return needed


def _asked(program: Program, buffer: Parameter, known: Mapping[Variable, Expr]) -> dict[Variable, int]:
    values = ((var, as_int(evaluate(value, known))) for var, value, _ in program.parameters[buffer].constraints)
    return {var: value for var, value in values if value is not None}


def _constrained(program: Program, buffer: Parameter, ranges: _Ranges, known: Mapping[Variable, Expr]) -> _Ranges:
    """A range whose min is moved still reaches as far."""
    asked, result = _asked(program, buffer, known), []
    for dimension, (low, extent) in enumerate(ranges):
        first = asked.get(buffer.shape(dimension).min, low)
        result.append((first, max(asked.get(buffer.shape(dimension).extent, low + extent - first), 0)))
    return result


def _without_memory(buffer: Parameter, ranges: _Ranges) -> Image:
    return Image(arrays.shape_alone(buffer.type, [extent for _, extent in ranges]), tuple(low for low, _ in ranges))


def _blank(program: Program, buffer: Parameter, ranges: _Ranges, known: Mapping[Variable, Expr]) -> Image:
    """Dimensions with small strides asked of them go innermost, as the channels of an interleaved image do."""
    asked = _asked(program, buffer, known)
    strides = [asked.get(buffer.shape(dimension).stride, 0) for dimension in range(len(ranges))]
    order = sorted(range(len(ranges)), key=lambda dimension: strides[dimension] != 1)
    array = arrays.allocate(buffer.type, [extent for _, extent in ranges], order)
    return Image(array, tuple(low for low, _ in ranges))
