"""A call's arguments. Images and numbers are *traced*: they are given to the machine code, and may change freely.

Everything else is a *constant*, which the Python function gets as it is.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from halidepy.errors import HalideTypeError
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.ir.types import BOOL, F32, I32, TYPE_OF_DTYPE
from halidepy.lang.buffer import arrays
from halidepy.lang.buffer.buffer import Buffer, as_element
from halidepy.lang.expr.types import Type
from halidepy.lang.func.parameters import ImageParam, Param
from halidepy.lang.run import binding
from halidepy.lru import LruCache

Slot: TypeAlias = str | int
"""An argument's name, or its position within `*args`."""
Each = TypeVar("Each")

_PYTHON_SCALARS = {bool: BOOL, int: I32, float: F32}


class Call(NamedTuple):
    parameters: Parameters
    values: dict[Slot, Any]
    key: list[object]
    """The slots, with the type and rank of each traced argument."""
    constants: list[Any]


class _Given(NamedTuple):
    """Where an argument is in a call: a position or a keyword."""

    where: int | str


class Parameters:
    """Those of a Python function. Matching a call with them is slow, so it is done once for each form of call."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._layers = [function]
        while inner := _wrapped_by(self._layers[-1]):
            self._layers.append(inner)
        self.innermost = self._layers[-1]
        self.name: str = getattr(self.innermost, "__name__", type(self.innermost).__name__)
        self._read_signature()

    def _read_signature(self) -> None:
        self.signature = inspect.signature(self._layers[0])
        self.starts_with_receiver = next(iter(self.signature.parameters), None) in ("self", "cls")
        self._forms: LruCache[Hashable, list[tuple[Slot, Any]]] = LruCache(64)
        self._declared = self._declaration()

    def _declaration(self) -> list[object]:
        parts: list[object] = []
        for layer in self._layers:
            if type(layer) is functools.partial:
                parts += layer.keywords.values()
            elif inspect.isfunction(layer):
                parts += layer.__code__, layer.__defaults__, *(layer.__kwdefaults__ or {}).values()
        return parts

    def refresh(self) -> None:
        """A function's defaults can be assigned to, and a notebook that reloads a module replaces even its code."""
        now = self._declaration()
        if len(now) != len(self._declared) or not all(map(operator.is_, now, self._declared)):
            self._read_signature()

    def fit(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
        try:
            self._form(len(args), tuple(kwargs))
        except HalideTypeError:
            return False
        return True

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], has_receiver: bool = False) -> Call:
        """A receiver is a method's `self`. It is a constant even if it could pass for an array."""
        values: dict[Slot, Any] = {}
        key: list[object] = []
        constants = []
        for slot, value in self._form(len(args), tuple(kwargs)):
            if type(value) is _Given:
                where = value.where
                value = args[where] if type(where) is int else kwargs[where]  # type: ignore[index]
            if (values or not has_receiver) and _is_image(value):
                value = _as_image(value)
                key += slot, TYPE_OF_DTYPE[value.array.dtype], value.array.ndim
            elif type_ := _scalar_type(slot, value):
                key += slot, type_, None
            else:
                key += slot, None, None
                constants.append(value)
            values[slot] = value
        return Call(self, values, key, constants)

    def _form(self, count: int, keywords: tuple[str, ...]) -> list[tuple[Slot, Any]]:
        """Each slot, with where its argument is given or else its default."""
        if (form := self._forms.get((count, keywords))) is not None:
            return form
        try:
            bound = self.signature.bind(*map(_Given, range(count)), **{name: _Given(name) for name in keywords})
        except TypeError as error:
            remedy = f"Its parameters are ({', '.join(self.signature.parameters)})."
            raise HalideTypeError(f"The call to {self.name} does not fit: {error}.", remedy) from None
        bound.apply_defaults()
        form = []
        for name, value in bound.arguments.items():
            match self.signature.parameters[name].kind:
                case inspect.Parameter.VAR_POSITIONAL:
                    form += enumerate(value)
                case inspect.Parameter.VAR_KEYWORD:
                    form += ((f"**{keyword}", each) for keyword, each in value.items())
                case _:
                    form.append((name, value))
        self._forms.put((count, keywords), form)
        return form

    def arranged(self, values: Mapping[Slot, Each]) -> tuple[list[Each], dict[str, Each]]:
        """As the positional and keyword arguments of a call."""
        positional, named = [], {}
        for slot, value in values.items():
            if isinstance(slot, str) and (slot[0] == "*" or self._is_keyword_only(slot)):
                named[slot.lstrip("*")] = value
            else:
                positional.append(value)
        return positional, named

    def as_given(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[Slot, Any]:
        """The very objects that a call passes, by slot."""
        given = ((slot, each.where) for slot, each in self._form(len(args), tuple(kwargs)) if isinstance(each, _Given))
        return {slot: args[where] if isinstance(where, int) else kwargs[where] for slot, where in given}

    def _is_keyword_only(self, name: str) -> bool:
        return self.signature.parameters[name].kind is inspect.Parameter.KEYWORD_ONLY

    def name_of(self, slot: Slot) -> str:
        if isinstance(slot, str):
            return slot.lstrip("*")
        return next(
            f"{each.name}{slot}" for each in self.signature.parameters.values() if each.kind is each.VAR_POSITIONAL
        )


def _wrapped_by(function: Any) -> Any:
    if isinstance(function, functools.partial):
        return function.func
    return function.__func__ if inspect.ismethod(function) else getattr(function, "__wrapped__", None)


def _is_image(value: object) -> bool:
    kind = type(value)
    return kind is np.ndarray or (
        kind not in _PYTHON_SCALARS and (isinstance(value, Buffer) or arrays.is_array_like(value))
    )


def _as_image(value: Any) -> Image:
    if isinstance(value, Buffer):
        return value._image
    if type(value) is np.ndarray and value.dtype in TYPE_OF_DTYPE and value.flags.aligned:
        return binding.as_image(value)
    array = arrays.as_numpy(value)
    return binding.as_image(arrays.view(np.require(array, array.dtype.newbyteorder("="), "A")))


def _scalar_type(slot: Slot, value: object) -> Any:
    """A number in `*args` is a constant, as it is in any other tuple."""
    if type(slot) is int:
        return None
    return TYPE_OF_DTYPE.get(value.dtype) if isinstance(value, np.generic) else _PYTHON_SCALARS.get(type(value))


def is_traced(slot: Slot, value: object) -> bool:
    return type(value) is Image or _scalar_type(slot, value) is not None


def stand_in(name: str, slot: Slot, value: Any) -> ImageParam | Param:
    """What the Python function gets in the place of a traced argument."""
    if type(value) is Image:
        return ImageParam(Type._of(TYPE_OF_DTYPE[value.array.dtype]), value.array.ndim, name)
    return Param(Type._of(_scalar_type(slot, value)), name)


def as_argument(parameter: Parameter, value: Any) -> Argument:
    return value if type(value) is Image else as_element(parameter.name, Type._of(parameter.type), value)
