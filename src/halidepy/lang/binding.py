"""From what a user passes to `realize` or a callable, to the arguments that a program takes."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from halidepy.errors import HalideError
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.ir.program import Program
from halidepy.lang import arrays
from halidepy.lang.buffer import Buffer, as_buffer

if TYPE_CHECKING:

    class Realized(Buffer):
        """A type checker cannot count a Func's values, so it is told of a Buffer that can also be unpacked."""

        def __iter__(self) -> Iterator[Buffer]: ...  # type: ignore[override]

    Realization: TypeAlias = Realized | Any
else:
    Realization = Any
"""A Buffer, or a tuple of them when there are several outputs, or None when the caller supplied them."""


def as_image(value: object) -> Image:
    if type(value) is np.ndarray:
        return tuple.__new__(Image, (value.T, (0,) * value.ndim))  # half the time of Image(...)
    return as_buffer(value)._image


def current_argument(parameter: Parameter) -> Argument:
    if parameter.argument is None:
        kind, value = ("Param", "value") if parameter.dimensions is None else ("ImageParam", "buffer")
        raise HalideError(f"The {kind} {parameter.name} is not bound.", f"Call .set({value}) on it before running.")
    return parameter.argument


def is_sizes(destination: object) -> bool:
    return isinstance(destination, list | tuple) and all(isinstance(size, int | np.integer) for size in destination)


def allocate_outputs(program: Program, sizes: Sequence[int]) -> list[Image]:
    extents = [operator.index(size) for size in sizes]
    images: list[Image] = []
    for func in program.outputs:
        record = program.funcs[func]
        if len(extents) != len(record.vars):
            raise HalideError(
                f"{func.name} has {len(record.vars)} dimensions, but {len(extents)} sizes were given.",
                "Give one size for each dimension, or pass a Buffer for each output.",
            )
        images += (Image(arrays.allocate(type_, extents), (0,) * len(extents)) for type_ in record.types)
    return images


def given_outputs(program: Program, destination: object) -> list[Image]:
    if isinstance(destination, int):
        raise HalideError(f"realize takes a list of sizes, not {destination}.", f"Write [{destination}].")
    images = [as_image(each) for each in (destination if isinstance(destination, list | tuple) else [destination])]
    if len(images) != len(program.output_buffers):
        raise HalideError(
            f"The pipeline has {len(program.output_buffers)} output buffers, but {len(images)} were given.",
            "Pass one for each element of each output.",
        )
    return images


def outputs_for(program: Program, destination: Any) -> list[Image]:
    return allocate_outputs(program, destination) if is_sizes(destination) else given_outputs(program, destination)


def as_realization(program: Program, images: Sequence[Image]) -> Realization:
    buffers = tuple(Buffer._of(image, buffer.name) for image, buffer in zip(images, program.output_buffers))
    return buffers[0] if len(buffers) == 1 else buffers
