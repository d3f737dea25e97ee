"""Calling a compiled pipeline from `@njit` code, without the GIL.

Python checks a call's arguments and lends it a team. Here the same checks are compiled, as a table of which words must
equal what, and the teams are made beforehand. A call that fails a check is handed to Python, which either finds code
that suits it, as for a transposed array or an output that is also the input, or raises the usual error.
"""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numba
import numpy as np
from numba import literal_unroll, types
from numba.np.numpy_support import as_dtype

from halidepy.errors import HalideError
from halidepy.ir.expr import Const, Variable
from halidepy.ir.function import Image, Parameter
from halidepy.ir.types import BF16, F16, I32
from halidepy.lower.state import Layouts
from halidepy.runtime.host import native, threads
from halidepy.runtime.host.team import HAS_FAILED, Job, Team
from halidepy.runtime.jit.arguments import check_image
from halidepy.runtime.jit.compiled import Compiled
from halidepy.runtime.numba.decorators import intrinsic, njit, overload

TEAMS = 64
"""For each pipeline. Any more calls at once go through Python."""
_BUSY, _SERIAL, _WITH_POOL = range(3)
_NOWHERE = -1
_LARGEST_EXTENT = int(I32.highest)
_RUN = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 4)

_callers: list[_Caller] = []
"""numba keeps its code for ever, so what that code refers to is kept too."""


def dispatcher_for(
    compiled: Compiled, positions: Mapping[Parameter, int], count: int, in_python: Callable[..., None]
) -> Any:
    """An `@njit` function of `count` values. `positions` says which each parameter is, unless it is already bound."""

    def run(values: Any) -> None:
        raise NotImplementedError

    @overload(run)
    def compile_run(values: Any) -> Any:
        if len(values) != count:
            raise HalideError(f"It takes {count} arguments, but was given {len(values)}.", "Pass the outputs last.")
        _callers.append(_Caller(compiled, positions, values.types, in_python))
        return _implementation(_callers[-1], len(_callers) - 1)

    return numba.njit(nogil=True)(lambda *values: run(values))


class _Caller:
    def __init__(
        self,
        compiled: Compiled,
        positions: Mapping[Parameter, int],
        given: Sequence[Any],
        in_python: Callable[..., None],
    ) -> None:
        program, self.in_python = compiled.program, in_python
        self.job = Job(compiled.executable(layouts := Layouts.dense(program)))
        if self.job.uses_gpu or any(record.schedule.memoized for record in program.funcs.values()):
            raise HalideError("A pipeline that memoizes or uses a GPU needs Python to run.", "Call it outside @njit.")
        self.words: list[int] = []
        self.bound = [parameter.argument for parameter in program.parameters]
        self.slots = [(_NOWHERE, 0, 0, 0)] * len(given)
        """For each value: its first word; and for a scalar its bits if a float, or else its lowest and highest."""
        self.buffers: list[tuple[int, int, int, int, int]] = []
        """Each one's first word, rank, bytes in an element, alignment, and whether it is an output."""
        word_of: dict[Variable, int] = {}
        for parameter, record in program.parameters.items():
            type_, first, is_output = parameter.type, len(self.words), parameter in program.output_buffers
            if parameter.dimensions is not None:
                alignment = max(record.host_alignment, type_.bytes)
                self.buffers.append((first, parameter.dimensions, type_.bytes, alignment, is_output))
            word_of |= dict(zip(parameter.variables(), itertools.count(first + (parameter.dimensions is not None))))
            if (position := positions.get(parameter)) is None:
                self.words += _words_of_bound(parameter)
                continue
            _check_type(parameter, given[position], is_output)
            self.words += [0] * (len(parameter.variables()) + (parameter.dimensions is not None))
            limits = (0, 0) if type_.is_float else (int(type_.lowest), min(int(type_.highest), 2**63 - 1))
            self.slots[position] = first, type_.bits * type_.is_float, *limits

        constraints = [each[:2] for record in program.parameters.values() for each in record.constraints]
        self.equalities = [(word_of[var], _NOWHERE, stride) for var, stride in layouts.strides]
        """(word, other word, constant): the first must equal the second, or without one the constant."""
        self.equalities += [(word_of[var], _NOWHERE, int(c.value)) for var, c in constraints if isinstance(c, Const)]
        for first_output, *others in (program.funcs[func].outputs for func in program.outputs):
            for other, dimension in itertools.product(others, range(first_output.dimensions or 0)):
                self.equalities.append(
                    (word_of[other.shape(dimension).extent], word_of[first_output.shape(dimension).extent], 0)
                )
        self._make_teams()

    def _make_teams(self) -> None:
        pool = threads.for_native_callers() if self.job.wants_pool else None
        self.teams = [Team() for _ in range(TEAMS)]
        for team in self.teams:
            team.dedicate(self.job, pool)
        self.states = np.full(TEAMS, _WITH_POOL if pool else _SERIAL, np.int64)


def _check_type(parameter: Parameter, given: Any, is_output: bool) -> None:
    type_ = parameter.type
    if parameter.dimensions is None:
        kinds = types.Integer | types.Boolean | (types.Float if type_.is_float else types.Integer)
        if not isinstance(given, kinds) or type_ in (F16, BF16):
            raise HalideError(f"{parameter.name} has the type {type_}, but is given {given}.", "Pass such a number.")
    elif not isinstance(given, types.Array) or (is_output and not given.mutable):
        raise HalideError(f"{parameter.name} is given {given}.", f"Pass {'a writable' if is_output else 'an'} array.")
    else:
        check_image(parameter, Image(np.empty([1] * given.ndim, as_dtype(given.dtype)), (0,) * given.ndim))


def _words_of_bound(parameter: Parameter) -> list[int]:
    """A Buffer or a routine that the pipeline refers to itself."""
    assert parameter.argument is not None
    address = [parameter.argument.array.ctypes.data] if isinstance(parameter.argument, Image) else []
    return [*address, *map(int, parameter.describe(parameter.argument).values())]


def _implementation(caller: _Caller, number: int) -> Callable[[Any], None]:
    template, states, entry = np.array(caller.words, np.int64), caller.states.ctypes.data, caller.job.entry
    slots, buffers = np.array(caller.slots, np.int64), np.array(caller.buffers, np.int64)
    equalities = np.array(caller.equalities, np.int64).reshape(-1, 3)
    teams = np.array([team.address for team in caller.teams], np.int64)
    run_one, job = _RUN(native.library().addresses["halidepy_run_one"]), caller.job.address

    def run(values: Any) -> None:
        words = template.copy()
        if _fill(words, slots, values) and _is_plain(words, equalities, buffers):
            for team in range(TEAMS):
                state = _exchange(states + 8 * team, _BUSY)
                if state != _BUSY:
                    account = job if state == _WITH_POOL else 0
                    if run_one(teams[team], entry, np.int64(words.ctypes.data), account) & HAS_FAILED:
                        _raise_failure(number, team, state)
                    _exchange(states + 8 * team, state)
                    return
        _call_in_python(number, values)

    return run


@njit
def _call_in_python(number: int, values: Any) -> None:
    with numba.objmode():
        _callers[number].in_python(*values)


def _take_failure(number: int, team: int, state: int) -> BaseException:
    failure = _callers[number].teams[team].failure()
    _callers[number].states[team] = state
    return failure


def _raise(error: BaseException) -> None:
    raise error


@njit
def _raise_failure(number: int, team: int, state: int) -> None:
    with numba.objmode():
        _raise(_take_failure(number, team, state))


@intrinsic
def _exchange(typing_context: Any, address: Any, value: Any) -> Any:
    """Atomically."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = builder.inttoptr(arguments[0], arguments[1].type.as_pointer())
        return builder.atomic_rmw("xchg", word, arguments[1], "acq_rel")

    return types.int64(types.int64, types.int64), emit


@njit
def _fill(words: Any, slots: Any, values: Any) -> bool:
    """Says whether each fits."""
    position, fits = 0, True
    for value in literal_unroll(values):
        if slots[position, 0] != _NOWHERE:
            fits &= _put(words, slots[position], value)
        position += 1  # noqa: SIM113  numba cannot enumerate a tuple of several types
    return fits


def _put(words: Any, slot: Any, value: Any) -> bool:
    raise NotImplementedError


@overload(_put)
def _compile_put(words: Any, slot: Any, value: Any) -> Any:
    def put_array(words: Any, slot: Any, value: Any) -> bool:
        words[slot[0]], fits = value.ctypes.data, True
        for dimension in range(value.ndim):
            extent, stride = value.shape[value.ndim - 1 - dimension], value.strides[value.ndim - 1 - dimension]
            words[slot[0] + 2 + 3 * dimension], words[slot[0] + 3 + 3 * dimension] = extent, stride // value.itemsize
            fits &= extent <= _LARGEST_EXTENT and stride % value.itemsize == 0 and (stride != 0 or extent <= 1)
        return fits

    def put_address(words: Any, slot: Any, value: Any) -> bool:
        words[slot[0]] = value.ctypes.data
        return True

    def put_number(words: Any, slot: Any, value: Any) -> bool:
        if slot[1] == 0:
            words[slot[0]] = np.int64(value)
            return bool(slot[2] <= value <= slot[3])
        words[slot[0]] = np.float64(value).view(np.int64) if slot[1] == 64 else np.float32(value).view(np.int32)
        return True

    if isinstance(value, types.Array):
        return put_array if value.ndim else put_address
    return put_number if isinstance(value, types.Number | types.Boolean) else lambda words, slot, value: False


@njit
def _is_plain(words: Any, equalities: Any, buffers: Any) -> bool:
    for row in range(len(equalities)):
        word, other, constant = equalities[row]
        if words[word] != (constant if other == _NOWHERE else words[other]):
            return False
    for row in range(len(buffers)):
        low, high = _span(words, buffers[row])
        if words[buffers[row, 0]] % buffers[row, 3]:
            return False
        for earlier in range(row if buffers[row, 4] else 0):
            begin, end = _span(words, buffers[earlier])
            if begin < high and low < end:
                return False
    return True


@njit
def _span(words: Any, buffer: Any) -> tuple[int, int]:
    first, rank, element_bytes = buffer[0], buffer[1], buffer[2]
    low, high = words[first], words[first] + element_bytes
    for dimension in range(rank):
        reach = (words[first + 2 + 3 * dimension] - 1) * words[first + 3 + 3 * dimension] * element_bytes
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high


def _after_fork() -> None:
    """Calls that were under way do not exist in the child, and nor may the pool."""
    for caller in _callers:
        caller.states[:] = _WITH_POOL if caller.teams[0].worker_count > 1 and threads.for_native_callers() else _SERIAL


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
