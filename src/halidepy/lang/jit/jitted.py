"""The decorator. A call finds a trace whose guard holds, or makes one, and runs its machine code."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from halidepy.errors import HalideError, counted
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.ir.program import Program
from halidepy.lang.auto.jit_schedule import channels_of, compile_unscheduled, gives_schedule, scheduled_copy
from halidepy.lang.buffer import arrays
from halidepy.lang.func.func import Func
from halidepy.lang.func.pipeline import Pipeline
from halidepy.lang.jit.arguments import Call, Parameters, as_argument, is_traced, stand_in
from halidepy.lang.jit.traces import Trace, Traces, tracing
from halidepy.lang.mistakes import NotAnArray
from halidepy.lang.run import binding
from halidepy.lang.run.runnable import Runnable
from halidepy.target import Target

if TYPE_CHECKING:
    from halidepy.runtime.jit.compiled import Compiled

Out = TypeVar("Out")


class Jitted:
    """It is traced once for each signature: the type and rank of each array, and the type of each number.

    Arrays reach the function as ImageParams, with their axes reversed, and numbers as Params: an int as i32 and a
    float as f32. Anything else is passed as it is. If what the function reads of that, or of its globals and closure,
    has changed, it is traced again. Machine code is made for each layout of the arrays in memory, and works at any
    size. If the function gives no schedule, one is chosen for the sizes in the first call, and again for colour
    channels of another number or place.
    """

    def __init__(self, function: Callable[..., Func | Pipeline], target: Target | None = None) -> None:
        self._is_static, self._is_class = isinstance(function, staticmethod), isinstance(function, classmethod)
        self._function: Any = function.__func__ if isinstance(function, staticmethod | classmethod) else function
        self._target, self._traces, self._parameters = target, Traces(self._function), Parameters(self._function)
        self._receiver: tuple[object, ...] = ()
        """The instance that it was looked up on, if any."""
        own = dict(vars(self))
        functools.update_wrapper(self, self._function)
        vars(self).update(own, __name__=self._parameters.name)

    def __get__(self, instance: object, owner: type | None = None) -> Jitted:
        """As a method, it is a copy that knows its instance. All the instances share the traces."""
        receiver = (owner or type(instance)) if self._is_class else instance
        if receiver is None or self._is_static:
            return self
        bound = object.__new__(Jitted)
        bound.__dict__ = self.__dict__ | {"_receiver": (receiver,)}
        if self._parameters.starts_with_receiver:
            bound.__dict__["__wrapped__"] = MethodType(self._function, receiver)
        return bound

    # A checker cannot count a Func's values, so it is told of an array, which can also be unpacked.
    @overload
    def __call__(self, /, *args: Any, out: None = None, **kwargs: Any) -> NDArray[Any] | Any: ...
    @overload
    def __call__(self, /, *args: Any, out: Out, **kwargs: Any) -> Out: ...

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """Returns an array of the first image's shape, or a tuple of them; or fills `out`, and returns that."""
        call = self._named(args, kwargs)
        values, trace = call.values, self._traces.find(call)
        if trace is None:
            if out is None:
                self._require_an_image(call)  # before tracing, which would trip over whatever was given instead
            trace = self._traces.find_or_add(call, self._build)
        shapes = tuple([channels_of(v.array.shape, v.mins) for v in values.values() if type(v) is Image])
        channels = shapes, out is not None and tuple(map(_channels_of_output, _each_of(out)))
        compiled = trace.compiled.get(channels) or self._compile(trace, channels, call, out)
        program, slots = compiled.program, trace.slots
        inputs = [
            as_argument(p, values[slots[p]]) if p in slots else binding.current_argument(p) for p in program.inputs
        ]
        if out is not None:
            compiled.run([*inputs, *binding.given_outputs(program, out)])
            return out
        first = self._first_image(program, call)
        shape, is_zeroed = first.array.shape, not program.fills_its_outputs
        outputs = [Image(arrays.allocate(b.type, shape, None, is_zeroed), first.mins) for b in program.output_buffers]
        compiled.run_or_crop([*inputs, *outputs])
        results = tuple(image.array.T for image in outputs)
        return results[0] if len(results) == 1 else results

    def trace(self, *args: Any, out: Any = None, **kwargs: Any) -> Func | Pipeline:
        """The Func or Pipeline that a call would run, bound to these arguments, to print, draw or realize.

        It is traced afresh, so changing it does not affect calls.
        """
        call = self._named(args, kwargs)
        with tracing:
            trace = self._build(call)
        for parameter, slot in trace.slots.items():
            parameter.argument = as_argument(parameter, call.values[slot])
        program = trace.result._program()
        if gives_schedule(program):
            return trace.result
        return scheduled_copy(trace.result, self._typical(trace, program, call, out), trace.slots, self._target)

    def _traced(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Trace]:
        call = self._named(args, kwargs)
        return call, self._traces.find(call) or self._traces.find_or_add(call, self._build)

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        parameters = self._parameters
        parameters.refresh()
        # A function that is merely kept in a class, and has no parameter for the instance, is not given one.
        if self._receiver and (parameters.starts_with_receiver or not parameters.fit(args, kwargs)):
            return parameters.bind(self._receiver + args, kwargs, has_receiver=True)
        return parameters.bind(args, kwargs)

    def _compile(self, trace: Trace, channels: Hashable, call: Call, out: Any) -> Compiled:
        with tracing:
            if channels not in trace.compiled:
                program = trace.result._program()
                if gives_schedule(program):
                    trace.compiled[channels] = trace.result._compiled(self._target)
                else:
                    typical = self._typical(trace, program, call, out)
                    trace.compiled[channels] = compile_unscheduled(trace.result, typical, trace.slots, self._target)
        return trace.compiled[channels]

    def _typical(self, trace: Trace, program: Program, call: Call, out: Any) -> dict[Parameter, Argument]:
        """The arguments of this call, outputs included. Those that it has yet to allocate take no memory."""
        arguments = {parameter: as_argument(parameter, call.values[slot]) for parameter, slot in trace.slots.items()}
        if out is not None:
            return arguments | dict(zip(program.output_buffers, binding.given_outputs(program, out)))
        first = self._first_image(program, call)
        blank = Image(np.broadcast_to(np.uint8(0), first.array.shape), first.mins)
        return arguments | dict.fromkeys(program.output_buffers, blank)

    def _require_an_image(self, call: Call) -> Image:
        for value in call.values.values():
            if type(value) is Image:
                return value
        _refuse_lists(call)
        name, remedy = call.parameters.name, "Pass an array (halidepy.imageio.imread reads a file), or out=."
        if any(isinstance(value, NotAnArray) for value in call.constants):
            remedy = f"Pass it an array. To use it as part of another pipeline, call {name}.__wrapped__ instead."
        raise HalideError(f"{name} was given no array, so its result has no shape to take.", remedy)

    def _first_image(self, program: Program, call: Call) -> Image:
        first = self._require_an_image(call)
        for buffer in program.output_buffers:
            if buffer.dimensions != first.array.ndim:
                raise HalideError(
                    f"The result of {call.parameters.name} has {counted(buffer.dimensions or 0, 'dimension')}, so it"
                    f" cannot take the shape of the first array, which has {first.array.ndim}.",
                    "Pass out= an array of the shape that you want.",
                )
        return first

    def _build(self, call: Call) -> Trace:
        parameters = call.parameters
        stand_ins = {
            slot: stand_in(parameters.name_of(slot), slot, value)
            for slot, value in call.values.items()
            if is_traced(slot, value)
        }
        args, kwargs = parameters.arranged(call.values | stand_ins)
        try:
            result = self._function(*args, **kwargs)
        except (HalideError, TypeError, AttributeError) as error:
            if " list " in f" {error} ".replace("'", " "):
                _refuse_lists(call)
            raise
        if not isinstance(result, Runnable):
            raise HalideError(
                f"{parameters.name} returned {result!r}, but a function under @hl.jit must return a Func.",
                "Make one with f = hl.Func(), define f[x, y] = ..., and return f. For several, return a Pipeline.",
            )
        return Trace(result, {each._parameter: slot for slot, each in stand_ins.items()})  # type: ignore[arg-type]

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, like the function that it replaces. If it has not replaced it, by way of that function."""
        name = getattr(self._function, "__qualname__", "")
        found: object = sys.modules.get(self._function.__module__) if name else None
        for part in name.split("."):
            found = getattr(found, part, None)
        is_named = isinstance(found, Jitted) and found._traces is self._traces
        if self._receiver:
            if is_named:
                return getattr, (*self._receiver, name.rpartition(".")[2])
            return Jitted.__get__, (Jitted(self._function, self._target), *self._receiver)
        return name if found is self else (Jitted, (self._function, self._target))


def _refuse_lists(call: Call) -> None:
    """For when a call has failed in a way that suggests that a list was meant as an array."""
    for slot, value in call.values.items():
        if isinstance(value, list):
            raise HalideError(
                f"The argument {call.parameters.name_of(slot)} is a list, which is neither an array nor a number.",
                "Pass np.array(...) for data. A list reaches the function as it is, for values to compile in.",
            )


@overload
def jit(function: Callable[..., Func | Pipeline], *, target: Target | None = None) -> Jitted: ...
@overload
def jit(*, target: Target | None = None) -> Callable[[Callable[..., Func | Pipeline]], Jitted]: ...


def jit(function: Callable[..., Func | Pipeline] | None = None, *, target: Target | None = None) -> Any:
    """Decorate a function that takes images and scalars and returns a Func, to call it with NumPy arrays."""
    is_function = isinstance(function, classmethod) or (callable(function) and not isinstance(function, Func))
    if function is not None and not is_function:
        raise HalideError(f"{function!r} is not a Python function.", "Put @hl.jit above a def that returns a Func.")
    return functools.partial(Jitted, target=target) if function is None else Jitted(function, target)


def _each_of(out: Any) -> Sequence[Any]:
    return out if isinstance(out, list | tuple) else [out]


def _channels_of_output(value: Any) -> Hashable:
    image = binding.as_image(value)
    return channels_of(image.array.shape, image.mins)
