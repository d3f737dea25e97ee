"""Argument: a description of one of a pipeline's inputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Any

from halidepy.errors import HalideError
from halidepy.ir.foreign import Routine
from halidepy.ir.function import Image, Parameter
from halidepy.ir.program import Program
from halidepy.lang.expr.types import Type
from halidepy.lang.keywords import also_takes
from halidepy.lang.left_out import ExplainsWhatIsLeftOut


class ArgumentKind(Enum):
    """What an Argument stands for."""

    InputScalar = auto()
    """A Param."""
    InputBuffer = auto()
    """An ImageParam or a Buffer."""
    OutputBuffer = auto()
    """An output. No Argument has this kind here."""


class Argument(ExplainsWhatIsLeftOut):
    """A description of one of a pipeline's inputs, made from a Param, an ImageParam or a Buffer.

    It has that input's `name`, `type` and number of `dimensions`, which is 0 for a Param.
    """

    @also_takes(im="source", param="source", buffer="source")
    def __init__(self, source: Any) -> None:
        parameter = getattr(source, "_parameter", source)
        if not isinstance(parameter, Parameter):
            raise HalideError(f"{source!r} cannot be a pipeline's argument.", "List its Params and ImageParams.")
        self._parameter = parameter
        self.name, self.type, self.dimensions = parameter.name, Type._of(parameter.type), parameter.dimensions or 0
        self.kind = ArgumentKind.InputScalar if parameter.dimensions is None else ArgumentKind.InputBuffer
        """Whether it is a scalar or a buffer, as an ArgumentKind."""

    def __repr__(self) -> str:
        return f"<halide.Argument {self.name!r}>"


def is_built_in(parameter: Parameter) -> bool:
    """Whether it may be left out of the arguments: a Buffer, or a routine, is bound already."""
    return isinstance(parameter, Routine) or isinstance(parameter.argument, Image)


def listed_inputs(program: Program, arguments: Sequence[Any], remedy: str) -> list[Parameter]:
    """The parameters of a user's list. The remedy is for one that the list lacks."""
    if not isinstance(arguments, Iterable):
        raise HalideError(f"The arguments must be a list, not {arguments!r}.", "Put square brackets around it.")
    listed = [Argument(each)._parameter for each in arguments]
    for parameter in program.inputs:
        if parameter not in listed and not is_built_in(parameter):
            raise HalideError(f"The pipeline uses {parameter.name}, which is not among the arguments.", remedy)
    return listed
