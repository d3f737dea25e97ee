"""A whole plan, such as a network, as one function for C.

Its steps take rows of words, as under the JIT. The rows are constants, except for their addresses. So each call copies
them into its scratch memory, and adds to each address the start of the memory that it points into:

    scratch:   | the words | the inputs, the arena and the outputs |         constants:   | the weights |
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from halidepy.codegen.llvm.builder import Value, constant
from halidepy.codegen.llvm.statements import Frame
from halidepy.codegen.standalone.c_function import DATA_ALIGNMENT, CFunction, pointer_in
from halidepy.codegen.standalone.module import StandaloneModule
from halidepy.ir.function import Parameter
from halidepy.ir.message import ErrorCode, Message
from halidepy.ir.signature import Signature
from halidepy.ir.types import BOOL, I64
from halidepy.target import Target

_IS_IN_TASK_WORD = 11
"""Of `%Worker`, in runtime.ll. While it is set, each parallel loop runs on the spot."""


class Place(NamedTuple):
    is_constant: bool
    offset: int
    size: int
    padding: int = 0
    """How many bytes after an input are read, and must be zero."""


class PlanStep(NamedTuple):
    body: StandaloneModule
    first_word: int
    is_parallel: bool


@dataclass(frozen=True)
class LaidOutPlan:
    runs: Sequence[tuple[int, Sequence[PlanStep]]]
    """Each is some steps in order, and how many turns they take."""
    words: NDArray[np.int64]
    addresses: Mapping[bool, Sequence[int]]
    """The positions of the words that are offsets: into the constants under True, and else into the scratch memory."""
    constants: NDArray[np.uint8]
    scratch_bytes: int
    places: Mapping[Parameter, Place]


class PlanFunction(CFunction):
    def __init__(self, signature: Signature, plan: LaidOutPlan, target: Target) -> None:
        self.plan = plan
        self.bodies = list(dict.fromkeys(step.body for _, steps in plan.runs for step in steps))
        self._slot = max((body.slots for body in self.bodies), default=0)
        super().__init__(signature, target, self._slot + 1, any(body.is_parallel for body in self.bodies))

    def emit_calls(self, frame: Frame) -> None:
        b, plan = frame.b, self.plan
        self.read_arguments(frame, self.signature)
        self.answer_query(frame, self.signature, lambda: ([], {}))
        self.check_buffers(frame, self.signature)
        word_bytes = -(-plan.words.nbytes // DATA_ALIGNMENT) * DATA_ALIGNMENT
        size = constant(I64, word_bytes + plan.scratch_bytes)
        words = b.call("ptr", "halidepy_scratch", "ptr %worker", f"i64 {self._slot}", size)
        with b.only_if(b.value(BOOL, f"icmp eq ptr {words}, null"), is_rare=True):
            fault = Message("fault", "There is no memory for {0} bytes of tensors.", code=ErrorCode.OUT_OF_MEMORY)
            frame.tell_host(fault, [constant(BOOL, 1), size])
        starts = {False: b.offset(words, "i8", word_bytes), True: self.data(plan.constants)}
        self._copy(frame, words, self.data(plan.words.view(np.uint8)), plan.words.nbytes)
        for is_constant, positions in plan.addresses.items():
            self._relocate(frame, words, positions, b.value(I64, f"ptrtoint ptr {starts[is_constant]} to i64"))

        def address(place: Place, skipped: int = 0) -> str:
            return b.offset(starts[place.is_constant], "i8", place.offset + skipped)

        for buffer in self.signature.inputs:
            place = plan.places[buffer]
            self._copy(frame, address(place), pointer_in(frame, buffer, "host"), place.size)
            b.call(
                "void",
                "llvm.memset.p0.i64",
                f"ptr {address(place, place.size)}",
                "i8 0",
                f"i64 {place.padding}",
                "i1 false",
            )
        for turns, steps in plan.runs:
            with ExitStack() as loop:
                if turns > 1:
                    loop.enter_context(b.loop(constant(I64, 0), constant(I64, turns)))
                for step in steps:
                    self._call(frame, step, words)
        for buffer in self.signature.outputs:
            self._copy(frame, pointer_in(frame, buffer, "host"), address(plan.places[buffer]), plan.places[buffer].size)

    @staticmethod
    def _copy(frame: Frame, to: str, source: str, size: int) -> None:
        frame.b.call("void", "llvm.memcpy.p0.p0.i64", f"ptr {to}", f"ptr {source}", f"i64 {size}", "i1 false")

    def _relocate(self, frame: Frame, words: str, positions: Sequence[int], start: Value) -> None:
        b, table = frame.b, self.data(np.array(positions, np.int64).view(np.uint8))
        with b.loop(constant(I64, 0), constant(I64, len(positions))) as row:
            word = b.offset(words, "i64", b.value(I64, f"load i64, ptr {b.offset(table, 'i64', row)}"))
            b.do(f"store {b.binary('add', b.value(I64, f'load i64, ptr {word}'), start)}, ptr {word}")

    @staticmethod
    def _call(frame: Frame, step: PlanStep, words: str) -> None:
        b = frame.b
        is_in_task = b.offset("%worker", "i64", _IS_IN_TASK_WORD)
        b.do(f"store i64 {int(not step.is_parallel)}, ptr {is_in_task}")
        status = b.call("i32", step.body.entry, f"ptr {b.offset(words, 'i64', step.first_word)}", "ptr %worker")
        frame.stop_if_failed(status)
