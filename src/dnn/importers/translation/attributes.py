"""Attributes against the types that our operators declare. In these formats a file may give any kind of value."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import Any, get_args, get_origin

from dnn.errors import expect
from dnn.layers import OPERATORS

_SCALARS: dict[Any, type] = {bool: Integral, int: Integral, float: Real, str: str, type(None): type(None)}


def check_attributes(op: str, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        expect(_fits(value, _declared(op).get(name)), f"its {name} cannot be {value!r:.60}")


@cache
def _declared(op: str) -> dict[str, Any]:
    functions = filter(None, (OPERATORS[op].function, OPERATORS[op].attributes_of))
    signatures = [inspect.signature(function, eval_str=True) for function in functions]
    return {name: each.annotation for signature in signatures for name, each in signature.parameters.items()}


def _fits(value: object, annotation: Any) -> bool:
    """Anything fits a type that no file supplies, such as a dtype."""
    if get_origin(annotation) is UnionType:
        return any(_fits(value, choice) for choice in get_args(annotation))
    if get_origin(annotation) in (Sequence, list):
        return isinstance(value, list | tuple) and all(_fits(item, *get_args(annotation)) for item in value)
    return isinstance(value, _SCALARS.get(annotation, object))
