"""What a Generator declares. Each declaration is replaced by a plain value, ImageParam, Param or Func when it runs."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from typing import Any

from halidepy.errors import HalideError
from halidepy.ir.types import TYPES
from halidepy.lang.buffer.buffer import as_buffer
from halidepy.lang.expr.expr import Expr, ExprLike
from halidepy.lang.expr.types import Bool, Float, Int, Type
from halidepy.lang.func.func import Func
from halidepy.lang.func.parameters import ImageParam, Param

_TYPES: dict[object, Type] = {bool: Bool(), int: Int(32), float: Float(32)}
_TYPES.update({str(Type._of(type_)): Type._of(type_) for type_ in TYPES})
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def _parse_types(types: Any) -> list[Type]:
    """From a Type, a Python type, a name such as "uint8", or several of those."""
    if isinstance(types, str):
        types = types.split(",")
    parsed = []
    for type_ in types if isinstance(types, list | tuple) else [] if types is None else [types]:
        if not isinstance(type_, Type) and type_ not in _TYPES:
            raise HalideError(f"{type_!r} is not a type.", 'Give a Type, or a name such as "uint8" or "float32".')
        parsed.append(type_ if isinstance(type_, Type) else _TYPES[type_])
    return parsed


class GeneratorParam:
    """A constant that is chosen when the Generator is made. It has its default's type, and may be given as text."""

    def __init__(self, value: Any) -> None:
        self._default = value

    def _parse(self, name: str, value: Any) -> Any:
        kind = type(self._default)
        if isinstance(value, kind):
            return value
        try:
            if kind is bool:
                return _TRUTHS[str(value).lower()]
            if kind is Type:
                (type_,) = _parse_types(value)
                return type_
            if kind in (int, float, str):
                return kind(str(value))
        except (KeyError, ValueError):
            pass  # it gets the same message as a value of a type that cannot be converted at all
        raise HalideError(f"The GeneratorParam {name} cannot be {value!r}.", f"Give a value of type {kind.__name__}.")


class Port:
    """An input or an output. What it leaves as None comes from the parameters "name.type" and "name.dim"."""

    def __init__(self, type: Any = None, dimensions: int | None = None, *, types: Any = None) -> None:
        self._types = _parse_types(types if type is None else type)
        self._dimensions = None if dimensions == -1 else dimensions

    def _completed(self, name: str, settings: dict[str, Any]) -> Port:
        """A copy with the gaps filled in. It removes from `settings` those that it uses."""
        port = copy.copy(self)
        if not self._types:
            port._types = _parse_types(settings.pop(f"{name}.type", None))
        if self._dimensions is None and f"{name}.dim" in settings:
            port._dimensions = GeneratorParam(0)._parse(f"{name}.dim", settings.pop(f"{name}.dim"))
        return port

    def _check(self, name: str, types: list[Type], dimensions: int) -> None:
        if self._types not in ([], types) or self._dimensions not in (None, dimensions):
            declared, found = (", ".join(map(str, each)) or "any type" for each in (self._types, types))
            raise HalideError(
                f"{name} is declared with {'any' if self._dimensions is None else self._dimensions} dimensions of"
                f" {declared}, but has {dimensions} of {found}.",
                "Make the two agree.",
            )


class Input(Port, ABC):
    def _unbound(self, name: str) -> ImageParam | Param:
        """The argument of the compiled pipeline."""
        if len(self._types) != 1 or self._dimensions is None:
            raise HalideError(
                f"The input {name} needs one type and a number of dimensions.",
                f'Declare them, or set the generator parameters "{name}.type" and "{name}.dim".',
            )
        is_scalar = isinstance(self, InputScalar)
        return Param(self._types[0], name) if is_scalar else ImageParam(self._types[0], self._dimensions, name)

    @abstractmethod
    def _bound(self, name: str, value: Any) -> Any:
        """What `generate` sees when a caller gives this value."""


class InputBuffer(Input):
    """Declares an input image of a Generator, with its element type and its number of dimensions.

    Either may be None, and then comes from the generator parameter "name.type" or "name.dim".
    """

    def _bound(self, name: str, value: Any) -> ImageParam | Func:
        image: ImageParam | Func = value
        if not isinstance(value, ImageParam | Func):
            buffer = as_buffer(value)
            image = ImageParam(buffer.type(), buffer.dimensions(), name)
            image.set(buffer)
        self._check(f"The input {name}", [image.type()], image.dimensions())
        return image


class InputScalar(Input):
    """Declares an input number."""

    def __init__(self, type: Any = None) -> None:
        super().__init__(type, 0)

    def _bound(self, name: str, value: Any) -> ExprLike:
        if not isinstance(value, ExprLike):
            return Param(self._types[0] if self._types else Expr(value).type(), name, value)
        self._check(f"The input {name}", [Expr(value).type()], 0)
        return value


class OutputBuffer(Port):
    """Declares an output Func of a Generator, with its type (or a list, for a Tuple) and its number of dimensions.

    Either may be None, and then comes from the generator parameter "name.type" or "name.dim", or from the definition.
    """

    def _func(self, name: str) -> Func:
        return Func(self._types, self._dimensions, name) if self._types and self._dimensions is not None else Func(name)


class OutputScalar(OutputBuffer):
    """Declares an output Func of no dimensions."""

    def __init__(self, types: Any = None) -> None:
        super().__init__(types, 0)
