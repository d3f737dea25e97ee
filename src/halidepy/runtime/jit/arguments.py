"""Checking the arrays that a pipeline is given, and noting what about them needs its own machine code."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from halidepy.analysis.simplify import simplify
from halidepy.errors import HalideError
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.ir.program import Program
from halidepy.ir.traverse import calls_in
from halidepy.ir.types import BF16, I32, TYPE_OF_DTYPE
from halidepy.lower.state import Layouts
from halidepy.lower.vector.vectorize import WIDEST_SHUFFLED_STRIDE


def layouts_for(program: Program, arguments: Sequence[Argument]) -> Layouts:
    """Check the arguments, of which there is one for each of the program's parameters, and describe their layout."""
    images = {p: check_image(p, a) for p, a in zip(program.parameters, arguments) if p.dimensions is not None}
    strides = []
    for buffer, image in images.items():
        record = program.parameters[buffer]
        if record.host_alignment and image.array.ctypes.data % record.host_alignment:
            raise HalideError(
                f"The buffer for {buffer.name} does not start on a multiple of {record.host_alignment} bytes.",
                "Allocate it with hl.Buffer(type, sizes), or relax set_host_alignment.",
            )
        constrained = {var for var, _, _ in record.constraints}
        for dimension, stride in _small_strides(image):
            if buffer.shape(dimension).stride not in constrained:
                strides.append((buffer.shape(dimension).stride, stride))
    return Layouts(tuple(strides), _check_outputs(program, images))


def check_image(parameter: Parameter, image: Argument) -> Image:
    if not isinstance(image, Image):
        raise HalideError(f"{parameter.name} is a buffer, but it was given {image!r}.", "Pass an array or a Buffer.")
    array = image.array
    if array.dtype != parameter.type.dtype:
        given = TYPE_OF_DTYPE.get(array.dtype, array.dtype)
        package = "ml_dtypes" if parameter.type is BF16 else "np"
        raise HalideError(
            f"{parameter.name} holds {parameter.type}, but its buffer holds {given}.",
            f"Convert the array with .astype({package}.{parameter.type.dtype.name}), or change the pipeline's type.",
        )
    if array.ndim != parameter.dimensions:
        raise HalideError(
            f"{parameter.name} has {parameter.dimensions} dimensions, but its buffer has {array.ndim}.",
            "Pass a buffer of that rank, or change the pipeline's.",
        )
    if not all(I32.holds(low, low + extent) and extent <= I32.highest for low, extent in zip(image.mins, array.shape)):
        raise HalideError(f"{parameter.name} has coordinates beyond i32.", "Give a long array more dimensions.")
    if not array.flags.aligned:
        raise HalideError(f"The elements of {parameter.name} are not aligned in memory.", "Pass a .copy() of it.")
    return image


def _check_outputs(program: Program, images: Mapping[Parameter, Image]) -> frozenset[Parameter]:
    """Refuse outputs that cannot be written safely. Returns the inputs and outputs that are one and the same view."""
    in_place: set[Parameter] = set()
    for func in program.outputs:
        first, *others = buffers = program.funcs[func].outputs
        for buffer in buffers:
            _check_writable(buffer, images[buffer])
        if any(
            (images[b].mins, images[b].array.shape) != (images[first].mins, images[first].array.shape) for b in others
        ):
            raise HalideError(f"The buffers for {func.name}'s Tuple differ in shape.", "Give them all the same bounds.")
    outputs = program.output_buffers
    for output, other in itertools.product(outputs, images):
        if other is not output and np.shares_memory(images[output].array, images[other].array):
            if (
                other in outputs
                or not _is_same_view(images[output], images[other])
                or not _is_pointwise(program, other)
            ):
                raise HalideError(
                    f"The output {output.name} shares memory with {other.name}, and would overwrite it.",
                    "Use a separate array. Only an input read at just the point being written may be the output.",
                )
            in_place |= {output, other}
    return frozenset(in_place)


def _check_writable(buffer: Parameter, image: Image) -> None:
    array = image.array
    if not array.flags.writeable:
        raise HalideError(f"The buffer for the output {buffer.name} is read-only.", "Pass a writable array.")
    reach = array.itemsize
    for stride, extent in sorted((abs(stride), extent) for stride, extent in zip(array.strides, array.shape)):
        if extent > 1 and stride < reach and array.size:
            raise HalideError(f"The buffer for the output {buffer.name} overlaps itself.", "Pass an ordinary array.")
        reach += stride * (extent - 1)


def _is_same_view(a: Image, b: Image) -> bool:
    def identity(image: Image) -> tuple[object, ...]:
        return image.array.ctypes.data, image.array.itemsize, image.array.shape, image.strides, image.mins

    return identity(a) == identity(b)


def _is_pointwise(program: Program, source: Parameter) -> bool:
    """Whether the one output's value at each point depends on this input at that point alone."""
    readers: set[object] = {source}
    for func, record in program.funcs.items():
        for stage in record.stages:
            reads = [call for call in calls_in(stage.expressions()) if call.source in readers]
            if reads and record.is_extern:
                return False
            if reads:
                readers.add(func)
            sites = [stage.args, *(call.args for call in reads)] if reads else []
            if any(tuple(map(simplify, site)) != record.vars for site in sites):
                return False
            if func in program.outputs and stage is not record.stages[0] and any(c.source is not func for c in reads):
                return False  # an update would read what the pure stage has already overwritten
    return len(program.outputs) == 1


def _small_strides(image: Image) -> list[tuple[int, int]]:
    """The strides to compile in: those small enough for dense loads and shuffles, each with its dimension.

    A tiny image's row stride is small by accident, so only the dimensions that may be interleaved count.
    """
    strides = image.strides
    considered = 2 if len(strides) > 2 else 1
    if strides[:1] != (1,):
        considered = len(strides)
    elif strides[1:2] == (1,):
        considered = 1
    return [(d, stride) for d, stride in enumerate(strides[:considered]) if 0 < abs(stride) <= WIDEST_SHUFFLED_STRIDE]
