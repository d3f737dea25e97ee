"""How `@hl.jit` schedules a function that gives no schedule.

It schedules copies of the Funcs, since some may have been made elsewhere and be part of other pipelines.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from halidepy.auto.scheduler.copies import copied_outputs
from halidepy.auto.scheduler.estimates import Estimates
from halidepy.auto.scheduler.machine import MOST_CHANNELS
from halidepy.auto.scheduler.ownership import is_scheduled, named_by
from halidepy.errors import user_site
from halidepy.ir.build import integer
from halidepy.ir.expr import Variable
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.ir.program import Program
from halidepy.ir.types import Number
from halidepy.lang.auto.autoschedule import apply_schedule, machine_for
from halidepy.lang.func.func import Func
from halidepy.lang.func.pipeline import Pipeline
from halidepy.lang.run.requirements import attach
from halidepy.lang.run.targets import target_or_default
from halidepy.target import Target, get_jit_target_from_environment

if TYPE_CHECKING:
    from halidepy.runtime.jit.compiled import Compiled

_LEAST_POINTS = 1 << 18
"""A first call on fewer is probably a test, and the schedule must suit the real images that follow."""


def gives_schedule(program: Program) -> bool:
    """A helper that merely has, say, `compute_root` does not count. It keeps that, and the rest is scheduled."""
    records = program.funcs
    return (
        any(is_scheduled(records[func]) for func in program.outputs)
        or any(next(named_by(record), None) for record in records.values())
        or any(record.wrappers for record in program.parameters.values())
    )


def channels_of(shape: Sequence[int], mins: Sequence[int]) -> tuple[int, int, int] | None:
    """The (dimension, min, extent) of an image's colour channels: its first or its last dimension, if that is short."""
    if len(shape) > 2:
        for dimension in (0, len(shape) - 1):
            if 0 < shape[dimension] <= MOST_CHANNELS:
                return dimension, mins[dimension], shape[dimension]
    return None


def scheduled_copy(
    result: Func | Pipeline,
    arguments: Mapping[Parameter, Argument],
    own: Collection[Parameter],
    target: Target | None,
    is_gradient: bool = False,
) -> Func | Pipeline:
    """`own` are the parameters that stand for the function's arguments, which no other pipeline has.

    Nothing defines the order in which a gradient's terms are added, so they may be shared among threads.
    """
    original = result._program()
    outputs = list(map(Func, copied_outputs(original)))
    attach(outputs[0]._function, original.requirements)
    copy = outputs[0] if isinstance(result, Func) else Pipeline(outputs)
    program, target = copy._program(), target_or_default(target, get_jit_target_from_environment)
    estimates = Estimates(program, _typical_values(program, arguments, is_gradient))
    machine = replace(machine_for(target), may_regroup=is_gradient)
    apply_schedule(program, estimates, target, machine, shared=program.parameters.keys() - set(own))
    return copy


def compile_unscheduled(
    result: Func | Pipeline,
    arguments: Mapping[Parameter, Argument],
    own: Collection[Parameter],
    target: Target | None,
    is_gradient: bool = False,
) -> Compiled:
    """The channels are compiled in, so that once their loop is unrolled each copy knows which channel it is."""
    from halidepy.runtime.jit.compiled import Compiled

    records = {parameter: parameter.record for parameter in own}
    program = scheduled_copy(result, arguments, own, target, is_gradient)._program()
    for parameter, record in records.items():  # the next schedule starts afresh, without this one's wrappers
        parameter.record = record
    parameters = dict(program.parameters)
    for parameter, record in program.parameters.items():
        image = arguments.get(parameter)
        channels = isinstance(image, Image) and channels_of(image.array.shape, image.mins)
        if channels and not record.constraints and channels[0] < (parameter.dimensions or 0):
            known = zip(parameter.shape(channels[0]), map(integer, channels[1:]), [user_site()] * 2)
            parameters[parameter] = replace(record, constraints=tuple(known))
    return Compiled(replace(program, parameters=parameters), target_or_default(target, get_jit_target_from_environment))


def _typical_values(
    program: Program, arguments: Mapping[Parameter, Argument], is_gradient: bool
) -> dict[Variable, Number]:
    """What these arguments would be if the images were of a fair size. A gradient may be small beside its adjoint."""
    images = {p: a for p, a in arguments.items() if isinstance(a, Image) and a.array.ndim == p.dimensions}
    values: dict[Variable, Number] = {p.variable: a for p, a in arguments.items() if not isinstance(a, Image)}
    first = next(iter(images.values()), None)
    output = images.get(program.output_buffers[0])
    main = images.values() if is_gradient else filter(None, [first, output])
    grown = _enlarged(max(main, key=lambda image: image.array.size, default=None))
    for parameter, image in images.items():
        channels = channels_of(image.array.shape, image.mins)
        # An image with no extent in common with the main one, such as a kernel or a table, is as large as it will be.
        extents = [
            extent if channels and d == channels[0] else grown.get(extent, extent)
            for d, extent in enumerate(image.array.shape)
        ]
        strides = [abs(stride) for stride in image.array.strides]
        dense = min((stride for stride in strides if stride), default=0) // image.array.itemsize or 1
        for dimension in sorted(range(len(extents)), key=strides.__getitem__):
            values |= zip(parameter.shape(dimension), (image.mins[dimension], extents[dimension], dense))
            dense = min(dense * max(extents[dimension], 1), 1 << 30)
    return values


def _enlarged(image: Image | None) -> dict[int, int]:
    """The extents of a tiny image, each with the extent to plan for instead."""
    if image is None or image.array.size >= _LEAST_POINTS:
        return {}
    channels = channels_of(image.array.shape, image.mins)
    extents = [extent for d, extent in enumerate(image.array.shape) if not channels or d != channels[0]]
    return {extent: max(extent, round(_LEAST_POINTS ** (1 / len(extents)))) for extent in extents}
