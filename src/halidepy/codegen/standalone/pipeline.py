"""One pipeline as a function for C. It lays the arguments out as the words that the JIT's entry takes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from halidepy.codegen.llvm import operators
from halidepy.codegen.llvm.builder import Value, constant
from halidepy.codegen.llvm.module import word_type
from halidepy.codegen.llvm.statements import Frame
from halidepy.codegen.standalone.c_function import CFunction
from halidepy.codegen.standalone.dispatch import where_each_runs
from halidepy.codegen.standalone.module import StandaloneModule
from halidepy.ir.foreign import Symbol
from halidepy.ir.function import Image, Parameter
from halidepy.ir.program import Program
from halidepy.ir.signature import Signature, field_of
from halidepy.ir.types import U64
from halidepy.lower.input_bounds import touched_boxes


class Version(NamedTuple):
    """The pipeline for one target."""

    signature: Signature
    program: Program
    body: StandaloneModule


class PipelineFunction(CFunction):
    def __init__(self, versions: Sequence[Version]) -> None:
        """The last version needs the least of a processor."""
        self.versions, bodies = versions, [version.body for version in versions]
        slots, is_parallel = max(body.slots for body in bodies), any(body.is_parallel for body in bodies)
        super().__init__(versions[-1].signature, bodies[-1].target, slots, is_parallel)

    def emit_calls(self, frame: Frame) -> None:
        targets = [version.body.target for version in self.versions]
        for version, _ in zip(self.versions, where_each_runs(frame, targets), strict=True):
            signature, program, body = version
            self.read_arguments(frame, signature)
            self._bind_built_in(frame, version)
            self.answer_query(frame, signature, lambda: touched_boxes(program, body.target))  # noqa: B023
            self.check_buffers(frame, signature, [program.funcs[func].outputs for func in program.outputs])
            values = list(_words(frame, program))
            words = frame.b.alloca(f"[{len(values)} x i64]")
            for position, value in enumerate(values):
                frame.b.do(f"store {value}, ptr {frame.b.offset(words, 'i64', position)}")
            frame.b.leave(frame.b.call("i32", body.entry, f"ptr {words}", "ptr %worker"))

    def _bind_built_in(self, frame: Frame, version: Version) -> None:
        """Give their values to the inputs that the caller does not pass."""
        for parameter in version.program.inputs:
            if parameter in version.signature.inputs:
                continue
            if isinstance(parameter, Symbol):
                self.declarations.add(f"declare i32 @{parameter.name}(...)")
                frame.bind(parameter.variable, frame.b.value(U64, f"ptrtoint ptr @{parameter.name} to i64"))
            elif isinstance(image := parameter.argument, Image):
                dense = as_dense(parameter, image, version.program)
                address = frame.b.value(U64, f"ptrtoint ptr {self.data(_bytes_of(dense))} to i64")
                frame.bind(field_of(parameter, "host"), address)
                for var, number in parameter.describe(dense).items():
                    frame.bind(var, constant(var.type, number))


def _words(frame: Frame, program: Program) -> Iterator[Value]:
    for parameter in program.parameters:
        if parameter.dimensions is not None:
            yield frame(field_of(parameter, "host"))
        for var in parameter.variables():
            yield operators.cast(frame.b, frame(var), word_type(var.type))


def as_dense(parameter: Parameter, image: Image, program: Program) -> Image:
    """A Buffer that goes into the code, without gaps. If its strides are constrained, its axes keep their order."""
    constrained = {var for var, _, _ in program.parameters[parameter].constraints}
    keeps_order = any(parameter.shape(each).stride in constrained for each in range(image.array.ndim))
    return Image(np.array(image.array, order="K" if keeps_order else "F"), image.mins)


def _bytes_of(image: Image) -> NDArray[np.uint8]:
    return image.array.ravel("K").view(np.uint8)
