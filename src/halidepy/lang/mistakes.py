"""What Python and NumPy do to numbers and arrays, but cannot do to Exprs and Funcs. Each attempt is told what to write.

Type checkers are not shown these methods, so that they go on reporting such uses too.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from halidepy.errors import HalideAttributeError, HalideTypeError
from halidepy.lang.left_out import refuse_if_left_out

_NO_VALUE = "because it has no value until the pipeline runs"

# In `numpy_scalar * expr`, NumPy calls one of these ufuncs instead of leaving it to the Expr's reflected operator.
_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}
_OUR_NAMES = {"absolute": "abs", "clip": "clamp", "maximum": "max", "minimum": "min", "power": "pow", "where": "select"}


def _refuse_numpy(name: str) -> NoReturn:
    raise HalideTypeError(
        f"NumPy's {name} cannot take an Expr, {_NO_VALUE}.",
        f"Use hl.{_OUR_NAMES[name]}." if name in _OUR_NAMES else "Use operators, and functions of hl such as hl.sqrt.",
    )


class NotANumber:
    """An Expr, or anything that stands for one."""

    __slots__ = ()

    if not TYPE_CHECKING:

        def __float__(self):
            raise HalideTypeError(
                f"An Expr cannot be converted to a Python float, {_NO_VALUE}.",
                "Cast with hl.f32, and use hl.sin, hl.sqrt, hl.floor and so on in place of the math module.",
            )

        def __int__(self):
            raise HalideTypeError(
                f"An Expr cannot be converted to a Python int, {_NO_VALUE}.",
                "Cast with hl.i32 or hl.u8. To compute a value now, call hl.evaluate.",
            )

        def __index__(self):
            raise HalideTypeError(
                f"An Expr cannot be a Python index or count, {_NO_VALUE}.",
                "Use hl.mux or a Buffer in place of a list, and an RDom in place of range.",
            )

        def __abs__(self):
            raise HalideTypeError("Python's abs cannot take an Expr.", "Use hl.abs.")

        def __round__(self, digits=None):
            raise HalideTypeError("Python's round cannot take an Expr.", "Use hl.round.")

        def __getitem__(self, index):
            """Python iterates by this too. Unlike `__iter__`, it does not make an Expr count as an Iterable."""
            raise HalideTypeError(
                f"This {type(self).__name__} is one value, so it cannot be indexed, unpacked or looped over.",
                'To make several Vars, write x, y = hl.vars("x y"). To reduce over an RDom, use hl.sum or hl.maximum.',
            )

        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            if ufunc not in _REFLECTED or method != "__call__" or options or inputs[0] is self:
                _refuse_numpy(ufunc.__name__)
            return getattr(self, _REFLECTED[ufunc])(inputs[0])

        def __array_function__(self, function, types, args, kwargs):
            _refuse_numpy(function.__name__)

        def __getattr__(self, name):
            if name == "astype":
                raise HalideAttributeError("An Expr has no astype.", "Cast it with hl.f32(e), hl.u8(e) or the like.")
            if name == "realize":
                raise HalideAttributeError(
                    "An Expr cannot be realized.", "Define a Func, as in f[x, y] = e, and call f.realize."
                )
            refuse_if_left_out(name)
            return object.__getattribute__(self, name)


class ReadByIndex:
    """A Func, an ImageParam or a Buffer: it gives an Expr only once it is indexed."""

    __iter__: Any = None  # or Python would iterate by indexing from 0, and might never stop

    def name(self) -> str:
        raise NotImplementedError

    def _refuse_operator(self, other: object) -> Any:
        if type(other) not in (int, float) and not isinstance(other, NotANumber | ReadByIndex):
            return NotImplemented  # an array can take a Buffer as its other operand
        raise HalideTypeError(
            f"An operator takes single values, but {self.name()} is a whole {type(self).__name__}.",
            f"Index it in the definition of a Func, as in result[x, y] = {self.name()}[x, y] + 1.",
        )

    if not TYPE_CHECKING:
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse_operator
        __floordiv__ = __pow__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_operator

        def __call__(self, *coordinates):
            name = self.name()
            raise HalideTypeError(
                f"{name} is indexed with square brackets, not called.", f"Write {name}[x, y] for {name}(x, y)."
            )


class NotAnArray(ReadByIndex):
    """A Func or an ImageParam. Left alone, NumPy would take one for an array with a single object in it."""

    if not TYPE_CHECKING:

        def __array__(self, dtype=None, copy=None):
            raise HalideTypeError(
                f"The {type(self).__name__} {self.name()} is part of a pipeline, and is not an array.",
                "Index it to use it in a definition. For a Func's values, call realize([width, height]) on it.",
            )


def colour_hint(image_dimensions: int, expected: int) -> str:
    """A sentence to add to a remedy, if it may be that a colour image has been taken for a grey one."""
    if (image_dimensions, expected) != (3, 2):
        return ""
    return " The channels of a colour image are a dimension too: an array of shape (height, width, 3) is [c, x, y]."
