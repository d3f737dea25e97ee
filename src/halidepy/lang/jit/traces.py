"""The traces that one function keeps, each with its guard."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from halidepy.errors import user_site
from halidepy.ir.foreign import Routine
from halidepy.ir.function import Image, Parameter
from halidepy.ir.program import Program
from halidepy.lang.buffer.buffer import Buffer
from halidepy.lang.buffer.device import OnDevice, read_by_python
from halidepy.lang.func.func import Func
from halidepy.lang.func.pipeline import Pipeline
from halidepy.lang.jit import objects
from halidepy.lang.jit.arguments import Call, Slot, is_traced
from halidepy.lang.jit.guard import Place
from halidepy.lang.jit.reach import Reach
from halidepy.lang.jit.scope import Places
from halidepy.lang.pickling import reachable
from halidepy.locks import fork_safe_lock

if TYPE_CHECKING:
    from halidepy.runtime.jit.compiled import Compiled

MOST_KEPT = 128
_LARGE_BYTES = 1 << 20
_MANY_CHECKS = 2000
_MANY_TRACES = 2 * MOST_KEPT

tracing = fork_safe_lock()


@dataclass(eq=False)
class Trace:
    result: Func | Pipeline
    slots: dict[Parameter, Slot]
    """The argument of the Python function that each parameter stands for."""
    key: list[object] = field(init=False)
    holds: Callable[..., bool] = field(init=False)
    compiled: dict[Hashable, Compiled] = field(default_factory=dict)
    large_arrays: dict[Hashable, object] = field(default_factory=dict)
    """By where each was found, what the guard expects of it."""
    owners: list[weakref.ref[object]] = field(default_factory=list)
    """The objects that those were found in. When one dies, the trace is dropped."""

    def replaces(self, old: Trace) -> bool:
        """A global that is bound to a new array before each call must not keep all the old ones alive."""
        changed = (self.large_arrays.get(origin, array) != array for origin, array in old.large_arrays.items())
        return self.key == old.key and any(changed)


class Traces:
    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._kept: list[Trace] = []
        """The last used is first."""
        self._count = 0

    def find(self, call: Call) -> Trace | None:
        """It takes no lock. If it misses a trace that another thread is moving, `find_or_add` will not."""
        key, kept = call.key, self._kept
        for position, trace in enumerate(kept):
            if trace.key == key and trace.holds(self._function, *call.constants):
                if position and tracing.acquire(blocking=False):
                    try:
                        self._drop(trace)
                        kept.insert(0, trace)
                    finally:
                        tracing.release()
                return trace
        return None

    def find_or_add(self, call: Call, build: Callable[[Call], Trace]) -> Trace:
        with tracing:
            if trace := self.find(call):
                return trace
            trace = self._guarded(call, build)
            others = [old for old in self._kept[:] if not trace.replaces(old)]
            self._kept[:] = [trace, *others[: MOST_KEPT - 1]]
            return trace

    def _drop(self, trace: Trace | None) -> None:
        try:  # noqa: SIM105  it also runs at exit, when this module's globals are gone
            self._kept.remove(trace)  # type: ignore[arg-type]
        except ValueError:
            pass

    def _guarded(self, call: Call, build: Callable[[Call], Trace]) -> Trace:
        before, buffers_read = self._reach(call, None), list[OnDevice]()
        token = read_by_python.set(buffers_read)
        try:
            trace = build(call)
        finally:
            read_by_python.reset(token)
        program = trace.result._program()
        after = self._reach(call, program)
        _guard_elements_read(after, buffers_read)

        traces, itself = weakref.ref(self), weakref.ref(trace)

        def expire(_: object) -> None:
            if (owner := traces()) is not None:
                owner._drop(itself())

        trace.key, trace.holds = call.key, after.record.as_guard(before.record, expire)
        _note_large_arrays(trace, after, expire)
        self._warn_if_slow(call.parameters.name, after)
        return trace

    def _reach(self, call: Call, program: Program | None) -> Reach:
        inputs = program.inputs if program else []
        routines = [each.function for each in inputs if isinstance(each, Routine)]
        reach = Reach(objects.package_of(call.parameters.innermost), routines)
        function = reach.record.root(self._function)
        places: Mapping[Slot, Places] = {
            slot: [None if is_traced(slot, value) else reach.record.root(value)] for slot, value in call.values.items()
        }
        reach.call(function, *call.parameters.arranged(places))
        reach.finish()
        if routines:  # one may be a closure over this very `self`, and go on using it at each run
            reach.record.require_the_same_objects()
        if reach.runs_a_pipeline:
            _guard_bound_arguments(reach)
        _guard_shared_memory(reach, [each.argument.array for each in inputs if isinstance(each.argument, Image)])
        return reach

    def _warn_if_slow(self, name: str, reach: Reach) -> None:
        self._count += 1
        size, checks = reach.record.bytes_compared(), len(reach.record)
        if size > _LARGE_BYTES or checks > _MANY_CHECKS:
            cause = f"compares {checks:,} values and {size:,} bytes at each call, to see whether they have changed"
        elif self._count == _MANY_TRACES:
            cause = f"has been traced {self._count} times, since what it could read keeps changing"
        else:
            return
        remedy = "Pass large arrays and changing numbers as arguments, and of a large object only the parts needed."
        warnings.warn_explicit(f"The @hl.jit function {name} {cause}. {remedy}", RuntimeWarning, *user_site())


def _memory_of(reach: Reach) -> list[tuple[Place, NDArray[Any]]]:
    """The arrays and Buffers that were reached."""
    buffers = [place for place in reach.ours if isinstance(place.value, Buffer) and place.value.defined()]
    arrays = [(place, objects.as_numpy(place.value)) for place in dict.fromkeys(reach.arrays)]
    return arrays + [(place, place.value._image.array) for place in buffers]


def _guard_shared_memory(reach: Reach, read_at_run_time: Sequence[NDArray[Any]]) -> None:
    """The pipeline reads a Buffer's memory at each run, so the elements may change but the array must be the same."""
    for place in reach.arrays:
        reach.record.check(place, objects.layout)
        if any(np.may_share_memory(objects.as_numpy(place.value), each) for each in read_at_run_time):
            reach.record.check(next(each for each in place.ancestry() if not each.is_temporary), id)


def _guard_elements_read(reach: Reach, buffers: Sequence[OnDevice]) -> None:
    """`buffer[0]` is a Python number, and is compiled in. Buffers that the trace filled itself do not matter."""
    read = [buffer._image.array for buffer in dict.fromkeys(buffers)]
    for place, array in _memory_of(reach):
        if any(np.may_share_memory(array, each) for each in read):
            reach.record.check(place, objects.elements)


def _guard_bound_arguments(reach: Reach) -> None:
    """A trace that runs a pipeline, perhaps to make a table, compiles in what Params and Buffers held at the time."""
    for place, _ in _memory_of(reach):
        reach.record.check(place, objects.elements)
    for parameter in reachable(tuple(place.value for place in reach.ours)):
        if isinstance(parameter, Parameter):
            reach.record.check(reach.record.constant(parameter), _bound_argument)


def _bound_argument(parameter: Parameter) -> object:
    argument = parameter.argument
    if isinstance(argument, Image):
        return argument.mins, *objects.elements(Buffer._of(argument))
    return objects.signature(argument)


def _note_large_arrays(trace: Trace, reach: Reach, expire: Callable[[Any], None]) -> None:
    """Each is known by the nearest object that it is in, and by the keys that lead from there."""
    for place, array in _memory_of(reach):
        if array.nbytes >= _LARGE_BYTES:
            origin = [place.key]
            for holder in list(place.ancestry())[1:]:
                if hasattr(holder.value, "__dict__"):
                    origin.append(id(holder.value))
                    if hasattr(holder.value, "__weakref__"):  # not a lambda, whose like the next call may bring
                        trace.owners.append(weakref.ref(holder.value, expire))
                    break
                origin.append(holder.key)
            trace.large_arrays[tuple(origin)] = array.ctypes.data, reach.record.expected_of(place)
