"""A program ready to be called: it checks arguments, and finds the machine code that suits their layout.

A pipeline that streams an image evicts the interpreter from the cache, so each line of Python on the path of a call
costs several times what it seems to. Hence two memos: of all that follows from the shapes, and of the latest call.
"""

from __future__ import annotations

import ctypes
import struct
import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from halidepy.errors import OutputMismatchError
from halidepy.ir.cropping import cropped
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.ir.program import Program
from halidepy.ir.types import BF16, F16, F32, F64
from halidepy.lower.bounds.constraints import check_constant_constraints
from halidepy.lower.state import Layouts
from halidepy.lru import LruCache
from halidepy.runtime.host import team
from halidepy.runtime.jit.arguments import check_image, layouts_for
from halidepy.runtime.jit.executable import Executable, executable_for
from halidepy.runtime.jit.fingerprint import Fingerprint
from halidepy.target import Target

_FLOAT_FORMATS = {F16: "e6x", BF16: "f4x", F32: "f4x", F64: "d"}

# In NumPy's C interface, an array's first field is its address. `array.ctypes.data` takes five times as long.
_word_at, _ADDRESS_FIELD = ctypes.c_size_t.from_address, object.__basicsize__


def address_of(array: object) -> int:
    return _word_at(id(array) + _ADDRESS_FIELD).value


class _Slot(NamedTuple):
    """Where an argument goes among the values to pack, and for a buffer, what to check of it."""

    position: int
    alignment: int = 0
    low: int = 0
    high: int = 0
    """The bytes that it spans, relative to its address."""
    is_output: bool = False


class _Shapes(NamedTuple):
    job: team.Job
    values: list[object]
    slots: list[_Slot]


class Compiled:
    def __init__(self, program: Program, target: Target) -> None:
        self.program, self.target = program, target
        self.fingerprint = Fingerprint(program)
        self._executables: dict[Layouts, Executable] = {}
        self._shapes: LruCache[object, _Shapes] = LruCache(64)
        self._latest: list[tuple[list[object], team.Job, bytes, object]] = []
        self._pack = struct.Struct("=" + "".join(map(_format_of, program.parameters))).pack
        for func in program.funcs:
            func.frozen = True

    def executable(self, layouts: Layouts) -> Executable:
        if layouts not in self._executables:
            self._executables[layouts] = executable_for(self.program, self.fingerprint, self.target, layouts)
        return self._executables[layouts]

    def run(self, arguments: Sequence[Argument]) -> None:
        """There is one argument for each of the program's parameters."""
        job, words = self.bind(arguments)
        job.run_one(words, arguments)

    def run_again(self, arguments: Sequence[Argument]) -> None:
        """The same, for Buffers, whose arrays never change shape and are likely to be those of the latest call."""
        key: list[object] = [(id(a[0]), a[1]) if type(a) is Image else id(a) for a in arguments]
        for latest, job, words, _ in self._latest[:]:
            if latest == key:
                return job.run_one(words, arguments)
        job, words = self.bind(arguments)
        # An id is only good while its object lives. Numbers are kept alive; an array's death clears the memo.
        forget = self._latest.clear
        watchers = [weakref.ref(a[0], lambda _: forget()) if type(a) is Image else a for a in arguments]
        self._latest[:] = [(key, job, words, watchers)]
        return job.run_one(words, arguments)

    def run_or_crop(self, arguments: Sequence[Argument]) -> None:
        """For outputs that the caller did not lay out: if the pipeline needs others, it gets them and is cropped."""
        try:
            self.run(arguments)
        except OutputMismatchError:
            self._cropped.run(arguments)

    @cached_property
    def _cropped(self) -> Compiled:
        return Compiled(cropped(self.program), self.target)

    def bind(self, arguments: Sequence[Argument]) -> tuple[team.Job, bytes]:
        """The code to run, and the words to pass it."""
        key = tuple([(a[0].shape, a[0].strides, a[0].dtype, a[1]) if type(a) is Image else None for a in arguments])
        job, values, slots = self._shapes.get(key) or self._learn(key, arguments)
        values, is_plain = values.copy(), True
        spans: list[tuple[int, int]] = []
        for argument, (position, alignment, low, high, is_output) in zip(arguments, slots):
            if type(argument) is not Image:
                values[position] = argument
                continue
            address = values[position] = _word_at(id(argument[0]) + _ADDRESS_FIELD).value
            if address % alignment or (is_output and not argument[0].flags.writeable):
                is_plain = False
            if is_output:
                for begin, end in spans:
                    is_plain = is_plain and (end <= address + low or address + high <= begin)
            spans.append((address + low, address + high))
        if not is_plain:  # the quick tests cannot tell, so it gets the full ones
            job = team.Job(self.executable(layouts_for(self.program, arguments)))
        return job, self._pack(*values)

    def _learn(self, key: object, arguments: Sequence[Argument]) -> _Shapes:
        layouts = layouts_for(self.program, arguments)
        check_constant_constraints(self.program, arguments)
        shapes = _Shapes(team.Job(self.executable(layouts)), [], [])
        for (parameter, record), argument in zip(self.program.parameters.items(), arguments):
            if parameter.dimensions is None:
                shapes.slots.append(_Slot(len(shapes.values)))
                shapes.values.append(0)
                continue
            array = check_image(parameter, argument).array
            reaches = [stride * (extent - 1) for stride, extent in zip(array.strides, array.shape)]
            low, high = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches) + array.itemsize
            alignment, is_output = max(record.host_alignment, array.itemsize), parameter in self.program.output_buffers
            shapes.slots.append(_Slot(len(shapes.values), alignment, low, high, is_output))
            words = parameter.describe(argument).values()
            shapes.values.extend([0, struct.pack(f"={len(words)}q", *words)])
        if not layouts.in_place:
            self._shapes.put(key, shapes)
        return shapes


def _format_of(parameter: Parameter) -> str:
    if parameter.dimensions is not None:
        return f"Q{24 * parameter.dimensions}s"
    type_ = parameter.type
    return _FLOAT_FORMATS[type_] if type_.is_float else "q" if type_.kind == "int" else "Q"
