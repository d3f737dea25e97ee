"""`@hl.jit`: a Python function that builds a Func becomes a function on NumPy arrays."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from halidepy.errors import HalideError, HalideTypeError, counted
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.ir.program import Program
from halidepy.ir.types import BOOL, F32, I32, TYPE_OF_DTYPE
from halidepy.lang import arrays, binding
from halidepy.lang.buffer import Buffer, as_element
from halidepy.lang.func import Func
from halidepy.lang.jit_schedule import channels_of, compile_unscheduled, gives_schedule, scheduled_copy
from halidepy.lang.mistakes import NotAnArray
from halidepy.lang.parameters import ImageParam, Param
from halidepy.lang.pipeline import Pipeline
from halidepy.lang.runnable import Runnable
from halidepy.lang.types import Type
from halidepy.locks import fork_safe_lock
from halidepy.target import Target

_PYTHON_SCALARS = {bool: BOOL, int: I32, float: F32}
_tracing = fork_safe_lock()

Out = TypeVar("Out")


class _Trace(NamedTuple):
    result: Func | Pipeline
    names: dict[Parameter, str]
    """The argument of the Python function that each parameter stands for."""


class Jitted:
    """It is traced once for each signature: the type and rank of each array, and the type of each number.

    Arrays reach the function as ImageParams, with their axes reversed, and numbers as Params: an int as i32 and a
    float as f32. Anything else is passed as it is and becomes part of the signature. Machine code is made for each
    layout of the arrays in memory, and works at any size. If the function gives no schedule, one is chosen for the
    sizes in the first call, and again for colour channels of another number or place.
    """

    def __init__(self, function: Callable[..., Func | Pipeline], target: Target | None = None) -> None:
        self._function, self._signature, self._target = function, inspect.signature(function), target
        self._traces: dict[Hashable, _Trace] = {}
        self._compiled: dict[Hashable, tuple[Any, dict[Parameter, str]]] = {}
        functools.update_wrapper(self, function)

    # A checker cannot count a Func's values, so it is told of an array, which can also be unpacked.
    @overload
    def __call__(self, *args: Any, out: None = None, **kwargs: Any) -> NDArray[Any] | Any: ...
    @overload
    def __call__(self, *args: Any, out: Out, **kwargs: Any) -> Out: ...

    def __call__(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """Returns an array of the first image's shape, or a tuple of them; or fills `out`, and returns that."""
        values = self._named(args, kwargs)
        key = tuple([_kind_of(name, value) for name, value in values.items()])
        shapes = tuple([channels_of(v.array.shape, v.mins) for v in values.values() if type(v) is Image])
        full_key = key, shapes, out is not None and tuple(map(_channels_of_output, _each_of(out)))
        compiled, names = self._compiled.get(full_key) or self._compile(key, full_key, values, out)
        program = compiled.program
        inputs = [_argument(p, values[names[p]]) if p in names else binding.current_argument(p) for p in program.inputs]
        if out is not None:
            compiled.run([*inputs, *binding.given_outputs(program, out)])
            return out
        first = self._first_image(program, values)
        outputs = [Image(arrays.allocate(b.type, first.array.shape), first.mins) for b in program.output_buffers]
        compiled.run_or_crop([*inputs, *outputs])
        results = tuple(image.array.T for image in outputs)
        return results[0] if len(results) == 1 else results

    def trace(self, *args: Any, out: Any = None, **kwargs: Any) -> Func | Pipeline:
        """The Func or Pipeline that a call would run, bound to these arguments, to print, draw or realize.

        It is traced afresh, so changing it does not affect calls.
        """
        values = self._named(args, kwargs)
        with _tracing:
            trace = self._build(values)
        for parameter, name in trace.names.items():
            parameter.argument = _argument(parameter, values[name])
        program = trace.result._program()
        if gives_schedule(program):
            return trace.result
        return scheduled_copy(trace.result, self._typical(trace, program, values, out), trace.names, self._target)

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            name, remedy = self._function.__name__, f"Its parameters are ({', '.join(self._signature.parameters)})."
            raise HalideTypeError(f"The call to {name} does not fit: {error}.", remedy) from None
        bound.apply_defaults()
        return {name: _as_image(value) if _is_image(value) else value for name, value in bound.arguments.items()}

    def _compile(
        self, key: Hashable, full_key: Hashable, values: dict[str, Any], out: Any
    ) -> tuple[Any, dict[Parameter, str]]:
        if out is None:
            self._require_an_image(values)  # before tracing, which would trip over whatever was given instead
        with _tracing:
            if key not in self._traces:
                self._traces[key] = self._build(values)
            if full_key not in self._compiled:
                trace = self._traces[key]
                program = trace.result._program()
                if gives_schedule(program):
                    compiled = trace.result._compiled(self._target)
                else:
                    compiled = compile_unscheduled(
                        trace.result, self._typical(trace, program, values, out), trace.names, self._target
                    )
                self._compiled[full_key] = compiled, trace.names
        return self._compiled[full_key]

    def _typical(self, trace: _Trace, program: Program, values: dict[str, Any], out: Any) -> dict[Parameter, Argument]:
        """The arguments of this call, outputs included. Those that it has yet to allocate take no memory."""
        arguments = {parameter: _argument(parameter, values[name]) for parameter, name in trace.names.items()}
        if out is not None:
            return arguments | dict(zip(program.output_buffers, binding.given_outputs(program, out)))
        first = self._first_image(program, values)
        blank = Image(np.broadcast_to(np.uint8(0), first.array.shape), first.mins)
        return arguments | dict.fromkeys(program.output_buffers, blank)

    def _require_an_image(self, values: dict[str, Any]) -> None:
        name, remedy = self._function.__name__, "Pass an array (halidepy.imageio.imread reads a file), or out=."
        if not any(type(value) is Image for value in values.values()):
            if any(isinstance(value, NotAnArray) for value in values.values()):
                remedy = f"Pass it an array. To use it as part of another pipeline, call {name}.__wrapped__ instead."
            raise HalideError(f"{name} was given no array, so its result has no shape to take.", remedy)

    def _first_image(self, program: Program, values: dict[str, Any]) -> Image:
        self._require_an_image(values)
        first = next(value for value in values.values() if type(value) is Image)
        for buffer in program.output_buffers:
            if buffer.dimensions != first.array.ndim:
                raise HalideError(
                    f"The result of {self._function.__name__} has {counted(buffer.dimensions or 0, 'dimension')}, so it"
                    f" cannot take the shape of the first array, which has {first.array.ndim}.",
                    "Pass out= an array of the shape that you want.",
                )
        return first

    def _build(self, values: dict[str, Any]) -> _Trace:
        stand_ins = {name: _stand_in(name, value) for name, value in values.items()}
        bound = inspect.BoundArguments(self._signature, stand_ins)
        result = self._function(*bound.args, **bound.kwargs)
        if not isinstance(result, Runnable):
            raise HalideError(
                f"{self._function.__name__} returned {result!r}, but a function under @hl.jit must return a Func.",
                "Make one with f = hl.Func(), define f[x, y] = ..., and return f. For several, return a Pipeline.",
            )
        names = {each._parameter: name for name, each in stand_ins.items() if each is not values[name]}
        return _Trace(result, names)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, like the function that it replaces. If it has not replaced it, by way of that function."""
        found: object = sys.modules[self._function.__module__]
        for part in self._function.__qualname__.split("."):
            found = getattr(found, part, None)
        return self._function.__qualname__ if found is self else (Jitted, (self._function, self._target))


@overload
def jit(function: Callable[..., Func | Pipeline], *, target: Target | None = None) -> Jitted: ...
@overload
def jit(*, target: Target | None = None) -> Callable[[Callable[..., Func | Pipeline]], Jitted]: ...


def jit(function: Callable[..., Func | Pipeline] | None = None, *, target: Target | None = None) -> Any:
    """Decorate a function that takes images and scalars and returns a Func, to call it with NumPy arrays."""
    if function is not None and (not callable(function) or isinstance(function, Func)):
        raise HalideError(f"{function!r} is not a Python function.", "Put @hl.jit above a def that returns a Func.")
    return functools.partial(Jitted, target=target) if function is None else Jitted(function, target)


def _is_image(value: object) -> bool:
    return isinstance(value, Buffer) or arrays.is_array_like(value)


def _as_image(value: Any) -> Image:
    if isinstance(value, Buffer):
        return value._image
    array = arrays.as_numpy(value)
    return binding.as_image(arrays.view(np.require(array, array.dtype.newbyteorder("="), "A")))


def _each_of(out: Any) -> Sequence[Any]:
    return out if isinstance(out, list | tuple) else [out]


def _channels_of_output(value: Any) -> Hashable:
    image = binding.as_image(value)
    return channels_of(image.array.shape, image.mins)


def _scalar_type(value: object) -> Any:
    return TYPE_OF_DTYPE.get(value.dtype) if isinstance(value, np.generic) else _PYTHON_SCALARS.get(type(value))


def _kind_of(name: str, value: object) -> Hashable:
    if type(value) is Image:
        return value.array.dtype, value.array.ndim
    if type_ := _scalar_type(value):
        return type_  # type: ignore[no-any-return]
    try:
        hash(value)
    except TypeError:
        cause = f"The argument {name} is a {type(value).__name__}, which is neither an array nor a constant."
        raise HalideError(cause, "Pass np.array(...) for data, or a tuple for values to compile in.") from None
    return value, repr(value)  # (1,) and (1.0,) are equal, but do not trace alike


def _stand_in(name: str, value: object) -> Any:
    if type(value) is Image:
        return ImageParam(Type._of(TYPE_OF_DTYPE[value.array.dtype]), value.array.ndim, name)
    return Param(Type._of(type_), name) if (type_ := _scalar_type(value)) else value


def _argument(parameter: Parameter, value: Any) -> Argument:
    return value if type(value) is Image else as_element(parameter.name, Type._of(parameter.type), value)
