"""What a guard needs to know about kinds of Python object: what is inside each, and which belong to libraries."""

from __future__ import annotations

import functools
import inspect
import io
import marshal
import os
import sys
import weakref
from collections import deque
from collections.abc import Callable, ItemsView, KeysView, ValuesView
from contextvars import ContextVar
from enum import Enum
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from halidepy.errors import HalideError
from halidepy.ir.expr import Expr
from halidepy.ir.function import Function, Parameter
from halidepy.lang.buffer import arrays
from halidepy.lang.buffer.buffer import Buffer


class _Missing(Enum):
    MISSING = "missing"


MISSING = _Missing.MISSING
"""What is read where there is no such name, key or attribute."""

_ATOMS = {type(None), bool, int, float, complex, str, bytes}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OUTSIDE_WORLD = {"asyncio", "concurrent", "dask", "distributed", "llvmlite", "logging", "numba", "queue", "unittest"}
"""The objects of these packages change by themselves, and lead to much of the process, so guards do not look inside."""


def package_of(value: object) -> str:
    return str(getattr(value, "__module__", None)).partition(".")[0]


def is_library(module_name: str | None, own_package: str) -> bool:
    """A library's functions are taken to depend only on their arguments, so guards do not follow their code.

    An installed module is still the user's if it is in the traced function's package, or if it uses halidepy.
    """
    package, module = str(module_name).partition(".")[0], sys.modules.get(module_name or "")
    if package in ("halidepy", *sys.builtin_module_names):
        return True
    if module is None or package in ("__main__", own_package):
        return False
    file = vars(module).get("__file__") or ""
    if "site-packages" in file or "dist-packages" in file:
        halidepy = sys.modules["halidepy"]
        return not any(each is halidepy or each is halidepy.Func for each in list(vars(module).values()))
    return file.startswith(_STANDARD_LIBRARY) or (package in sys.stdlib_module_names and not file.endswith(".py"))


def is_in_its_module(kind: type) -> bool:
    """A class that was made by `exec` or by a factory names a module that it has nothing to do with."""
    is_made_at_run_time = kind.__flags__ & _HEAP_TYPE and not kind.__flags__ & _IMMUTABLE_TYPE
    return not is_made_at_run_time or getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind


def is_outside_world(value: object) -> bool:
    return isinstance(value, io.IOBase) or package_of(type(value)) in _OUTSIDE_WORLD


# Values, which cannot change, and are compared by what they are rather than by which object they are.


def is_plain(value: Any, containers: tuple[type, ...] = (tuple, list, dict, set, frozenset), depth: int = 8) -> bool:
    """Whether it is made of numbers, strings and these containers alone."""
    if type(value) not in containers or not depth:
        return type(value) in _ATOMS
    members = [*value, *value.values()] if type(value) is dict else value
    return _ATOMS.issuperset(map(type, members)) or all(is_plain(each, containers, depth - 1) for each in members)


def is_value(value: object) -> bool:
    kind = type(value)
    return (
        is_plain(value, (tuple, frozenset))
        or kind in (range, slice, _Missing)
        or issubclass(kind, np.number | np.bool_ | np.dtype)
        or package_of(kind) in ("datetime", "decimal", "fractions", "pathlib")
    )


def plain_signature(value: Any) -> bytes:
    """Unlike `==`, it tells 1 from 1.0 and True, and 0.0 from -0.0, and a NaN matches itself.

    Later versions of the format also record which parts are the same object.
    """
    return marshal.dumps(value, 2)


def signature(value: object) -> object:
    if type(value) in _ATOMS or type(value) in (tuple, frozenset):
        return plain_signature(value)
    return type(value), value.tobytes() if isinstance(value, np.generic) else repr(value)


# Arrays.


def has_elements(value: Any, is_from_a_library: bool) -> bool:
    """Whether it is an array that NumPy can read. The user's own `__array__` reads attributes, which are guarded."""
    if not is_from_a_library and inspect.isfunction(getattr(type(value), "__array__", None)):
        return False
    try:
        return not as_numpy(value).dtype.hasobject
    except (HalideError, TypeError, ValueError):
        return False


def as_numpy(value: Any) -> np.ndarray[Any, Any]:
    is_tensor = hasattr(type(value), "detach") and hasattr(type(value), "__dlpack__")
    if not any(hasattr(type(value), name) for name in ("__dlpack__", "__array__", "__array_interface__")):
        return np.asarray(memoryview(value))
    return arrays.as_numpy(value.detach() if is_tensor else value)  # PyTorch lends none that records a gradient


def elements(value: Any) -> tuple[object, ...]:
    array = value if type(value) is np.ndarray else as_numpy(value)
    return array.dtype, array.shape, array.tobytes()


def layout(value: Any) -> tuple[object, ...]:
    array = value if type(value) is np.ndarray else as_numpy(value)
    return array.dtype, array.shape, array.strides


# Everything else.


def cell_contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


_MEMBERS: dict[Any, Callable[[Any], Any]] = {
    dict | MappingProxyType: lambda mapping: [*mapping, *mapping.values()],
    list | tuple | set | frozenset | deque | KeysView | ValuesView | ItemsView: list,
    np.ndarray: lambda array: [array.shape, *array.flat] if array.dtype.hasobject else [],
    functools.partial: lambda partial: [partial.func, partial.args, partial.keywords],
    MethodType: lambda method: [method.__func__, method.__self__],
    BuiltinMethodType: lambda method: [method.__name__, method.__self__],
    staticmethod | classmethod: lambda method: [method.__func__],
    property: lambda accessors: [accessors.fget, accessors.fset],
    weakref.ref: lambda reference: [reference()],
    ContextVar: lambda variable: [variable.get(MISSING)],
}


def members_of(kind: type) -> Callable[[Any], Any] | None:
    """What lists the objects that one of this class holds other than as attributes."""
    return next((members for kinds, members in _MEMBERS.items() if issubclass(kind, kinds)), None)


def runs_code_when_read(found: object) -> bool:
    """Whether an attribute that was found in a class is computed from the rest of the object."""
    if type(found) is GetSetDescriptorType:
        return True
    if isinstance(found, staticmethod | classmethod):
        return runs_code_when_read(found.__func__)
    return type(found) is property or isinstance(getattr(type(found), "__get__", None), FunctionType)


def slots_of(kind: type) -> list[str]:
    classes = (each for each in kind.__mro__ if "__slots__" in vars(each))
    return [name for each in classes for name, slot in vars(each).items() if type(slot) is MemberDescriptorType]


def halidepy_attributes(value: object) -> list[str]:
    """Those that say what one of our own objects means. The rest are caches, or are read when the pipeline runs."""
    if isinstance(value, Function | Parameter):
        return ["record"]
    if isinstance(value, Buffer):
        return ["_held"]
    meaningful = "_wrapped _nodes _variable _domain _function _parameter _defined_as _funcs _required _level"
    meaningful += " _code _bits _lanes os arch bits _features min extent"
    held = [] if isinstance(value, Expr) else [*slots_of(type(value)), *getattr(value, "__dict__", ())]
    return [name for name in meaningful.split() if name in held]


def is_its_attributes(value: object) -> bool:
    """Whether another with the same attributes can take its place, as with a dataclass.

    Otherwise Python tells the two apart, as when they are a dictionary's keys, or C code keeps more than we can see.
    """
    return type(value) is SimpleNamespace or inspect.isfunction(type(value).__eq__)
