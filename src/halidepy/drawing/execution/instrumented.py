"""Compiling and calling a lowered pipeline that has been altered to report on itself."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from halidepy.codegen.llvm.module import ENTRY, Module
from halidepy.errors import HalideError
from halidepy.ir.function import Argument, Image, Parameter
from halidepy.ir.message import Message
from halidepy.ir.stmt import Memory
from halidepy.ir.types import I64, Type
from halidepy.lower.state import Layouts, Lowering
from halidepy.runtime.host import native, team
from halidepy.runtime.jit import llvm
from halidepy.runtime.jit.compiled import Compiled
from halidepy.runtime.jit.executable import Executable, MachineCode, device_code


def notebook() -> Memory:
    """The extra buffer, for statements to store to."""
    parameter = Parameter("notes", I64, 1)
    return Memory(parameter.name, I64, parameter, parameter)


@dataclass(frozen=True)
class _Uncached(Executable):
    module: Module

    def message(self, number: int) -> tuple[Message, list[Type]]:
        message, types = self.module.sends[number]
        return message, list(types)


class Instrumented(Compiled):
    """The notebook, if there is one, is the first parameter."""

    def __init__(self, lowering: Lowering, notes: Memory | None = None) -> None:
        if not lowering.target._runs_on_host():
            raise HalideError(f"This machine cannot run code for {lowering.target}.", "Leave the target out.")
        parameters = {notes.parameter: notes.parameter.record} if notes and notes.parameter else {}
        parameters |= lowering.program.parameters
        super().__init__(replace(lowering.program, parameters=parameters), lowering.target)
        self.module = Module(replace(lowering, program=self.program))

    def executable(self, layouts: Layouts) -> Executable:
        """The statements were lowered for the very arguments that they will be given, so any layout is theirs."""
        module, object_code = self.module, llvm.Optimised(self.module.text(), self.target).object_code()
        library = llvm.Library(object_code, [ENTRY], native.library().addresses)
        kernels = (found := device_code(module)) and replace(found, is_timed=True)
        entry, sends = library.addresses[ENTRY], [[message.kind] for message, _ in module.sends]
        code = MachineCode(
            "", library, entry, module.slots, module.is_parallel, sends, kernels, module.has_parallel_externs
        )
        return _Uncached(code, self.program, self.fingerprint, module)


class Call:
    """An instrumented pipeline with its arguments."""

    def __init__(self, pipeline: Instrumented, notes: NDArray[np.int64] | None, arguments: Sequence[Argument]) -> None:
        self.arguments = [*([] if notes is None else [Image(notes, (0,))]), *arguments]
        self.job, self.words = pipeline.bind(self.arguments)

    def run(self) -> None:
        self.job.run_one(self.words, self.arguments)

    def repeat(self, times: int) -> None:
        """With no Python in between, as a Plan does. Kernels are started from Python in any case."""
        if self.job.uses_gpu:
            for _ in range(times):
                self.run()
            return
        table = team.table_of([[self.job.entry, np.frombuffer(self.words, np.uint8).ctypes.data]] * times)
        batch = team.Job(*self.job.executables * times)
        batch.sampler = self.job.sampler
        batch.run_table(table.ctypes.data, [self.arguments] * times)
