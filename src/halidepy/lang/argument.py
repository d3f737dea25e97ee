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
    InputScalar = auto()
    InputBuffer = auto()
    OutputBuffer = auto()


class Argument(ExplainsWhatIsLeftOut):
    """Made from a Param, an ImageParam or a Buffer."""

    @also_takes(im="source", param="source", buffer="source")
    def __init__(self, source: Any) -> None:
        parameter = getattr(source, "_parameter", source)
        if not isinstance(parameter, Parameter):
            raise HalideError(f"{source!r} cannot be a pipeline's argument.", "List its Params and ImageParams.")
        self._parameter = parameter
        self.name, self.type, self.dimensions = parameter.name, Type._of(parameter.type), parameter.dimensions or 0
        self.kind = ArgumentKind.InputScalar if parameter.dimensions is None else ArgumentKind.InputBuffer

    def __repr__(self) -> str:
        return f"<halide.Argument {self.name!r}>"
