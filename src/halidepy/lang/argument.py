"""Argument: a description of one of a pipeline's inputs."""

from __future__ import annotations

from enum import Enum, auto
from typing import Any

from halidepy.errors import HalideError
from halidepy.ir.function import Parameter
from halidepy.lang.keywords import also_takes
from halidepy.lang.left_out import ExplainsWhatIsLeftOut
from halidepy.lang.types import Type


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
