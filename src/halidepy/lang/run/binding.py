"""From what a user passes to `realize` or a callable, to the arguments that a program takes."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from numbers import Real
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from halidepy.errors import HalideError, counted
from halidepy.ir.foreign import Symbol
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.ir.program import Program
from halidepy.lang.buffer import arrays
from halidepy.lang.buffer.buffer import Buffer, as_buffer
from halidepy.lang.expr.expr import ExprLike

if TYPE_CHECKING:

    class Realized(Buffer):
        """A type checker cannot count a Func's values, so it is told of a Buffer that can also be unpacked."""

        def __iter__(self) -> Iterator[Buffer]: ...

    Realization: TypeAlias = Realized | Any
else:
    Realization = Any
"""A Buffer, or a tuple of them when there are several outputs, or None when the caller supplied them."""


def as_image(value: object) -> Image:
    if type(value) is np.ndarray:
        return tuple.__new__(Image, (value.T, (0,) * value.ndim))  # half the time of Image(...)
    return as_buffer(value)._image


def current_argument(parameter: Parameter) -> Argument:
    if isinstance(parameter, Symbol):
        return parameter.address()
    if parameter.argument is None:
        kind, value = ("Param", "value") if parameter.dimensions is None else ("ImageParam", "buffer")
        raise HalideError(
            f"The {kind} {parameter.name} is not bound.",
            f"Call .set({value}) on it before running. Under @hl.jit, return the Func and do not realize it.",
        )
    return parameter.argument


def is_sizes(destination: object) -> bool:
    return isinstance(destination, list | tuple) and all(isinstance(size, int | np.integer) for size in destination)


def require_rank(name: str, dimensions: int | None, sizes: int) -> None:
    if sizes != dimensions:
        raise HalideError(
            f"{name} has {counted(dimensions or 0, 'dimension')}, but {sizes} sizes were given.",
            "Give one size for each dimension, as in [width, height], or pass a Buffer for each output.",
        )


def allocate_outputs(program: Program, sizes: Sequence[int]) -> list[Image]:
    extents, is_zeroed = [operator.index(size) for size in sizes], not program.fills_its_outputs
    images: list[Image] = []
    for func in program.outputs:
        record = program.funcs[func]
        require_rank(func.name, len(record.vars), len(extents))
        images += (Image(arrays.allocate(each, extents, None, is_zeroed), (0,) * len(extents)) for each in record.types)
    return images


def given_outputs(program: Program, destination: object) -> list[Image]:
    if isinstance(destination, Real):
        raise HalideError(f"The sizes must be a list, not {destination}.", f"Write [{destination}].")
    given = destination if isinstance(destination, list | tuple) else [destination]
    for each in given:
        if isinstance(each, Real | ExprLike | MethodType) and not is_sizes([each]):
            raise HalideError(
                f"A size must be a Python int, not a value of the type {type(each).__name__}.",
                "Use // to divide, and call width() and height() on a Buffer, not on an ImageParam.",
            )
    images = list(map(as_image, given))
    if len(images) != len(program.output_buffers):
        raise HalideError(
            f"The pipeline has {counted(len(program.output_buffers), 'output buffer')}, but was given {len(images)}.",
            "Pass one for each element of each output.",
        )
    return images


def outputs_for(program: Program, destination: Any) -> list[Image]:
    return allocate_outputs(program, destination) if is_sizes(destination) else given_outputs(program, destination)


def as_realization(program: Program, images: Sequence[Image]) -> Realization:
    # Editors that cannot read Realization take the type from here.
    buffers: tuple[Buffer, ...] = tuple(map(Buffer._of, images, (buffer.name for buffer in program.output_buffers)))
    return buffers[0] if len(buffers) == 1 else buffers
