"""The function that C calls, with Halide's interface.

    int NAME(halide_buffer_t *input, float gain, halide_buffer_t *output)      lists its arguments' addresses for
    int NAME_argv(void **arguments)                                            which has the runtime call
    i32 entry(ptr arguments, ptr worker)                                       which checks them, and does the work

A subclass says what the work is: one pipeline, or a whole plan.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from halidepy.codegen.llvm.builder import Builder, Value, llvm_type
from halidepy.codegen.llvm.c_externs import c_parameter, field_address, shape_address
from halidepy.codegen.llvm.dense import stored_type
from halidepy.codegen.llvm.statements import Frame
from halidepy.codegen.standalone.metadata import metadata
from halidepy.codegen.standalone.module import StandaloneModule, bytes_constant
from halidepy.ir.build import any_of
from halidepy.ir.function import Parameter
from halidepy.ir.program import Program
from halidepy.ir.signature import BUFFER_FIELDS, Signature, field_of, type_word
from halidepy.ir.types import I32, U64
from halidepy.lower.bounds import c_arguments
from halidepy.lower.input_bounds import TouchedBoxes
from halidepy.lower.state import Layouts, Lowering
from halidepy.target import Target, TargetFeature

_LARGEST_WRITTEN_AS_TEXT = 4096
DATA_ALIGNMENT = 64


class CFunction(StandaloneModule):
    def __init__(self, signature: Signature, target: Target, slots: int, is_parallel: bool) -> None:
        self.signature, self.large_data = signature, dict[bytes, NDArray[np.uint8]]()
        """LLVM would take minutes to parse a network's weights as text. So a large array is a marker and then zeroes,
        and whoever makes the object file finds the marker, and writes the array over it."""
        super().__init__(Lowering(Program((), {}, {}), target, Layouts()), "halidepy.entry")
        self._emit_argv(slots, is_parallel)
        self._emit_by_value()
        self.functions.append(
            f"define ptr @{signature.name}_metadata() nounwind {{\n  ret ptr {metadata(self, signature)}\n}}"
        )

    @property
    def exports(self) -> list[str]:
        return [self.signature.name + suffix for suffix in ("", "_argv", "_metadata")]

    def emit_calls(self, frame: Frame) -> None:
        """The entry's body. It begins with `read_arguments`, `answer_query` and `check_buffers`."""
        raise NotImplementedError

    def data(self, contents: NDArray[np.uint8]) -> str:
        """The address of a copy of these bytes, which is followed by enough zeroes for a vector to reach into."""
        digest = hashlib.sha256(contents.data).hexdigest()[:32]
        name = f"@data.{digest}"
        start = contents.tobytes() if len(contents) <= _LARGEST_WRITTEN_AS_TEXT else b"<halidepy %b>" % name.encode()
        if len(contents) > _LARGEST_WRITTEN_AS_TEXT:
            self.large_data[start] = contents
        zeroes = f"[{len(contents) - len(start) + DATA_ALIGNMENT} x i8]"
        value = f"<{{[{len(start)} x i8], {zeroes}}}> <{{{bytes_constant(start)}, {zeroes} zeroinitializer}}>"
        self.declarations.add(f"{name} = internal constant {value}, align {DATA_ALIGNMENT}")
        return name

    def _emit_entry(self, lowering: Lowering) -> None:
        frame, self._has_checks = self.frame_type(self, {}), lowering.has_checks
        self.emit_calls(frame)
        self.define(frame.b, "ptr %arguments, ptr %worker", self.entry)

    def read_arguments(self, frame: Frame, signature: Signature) -> None:
        """After this, the frame knows each of their variables."""
        for position, argument in enumerate(signature.arguments, signature.has_user_context):
            address = frame.b.raw(f"load ptr, ptr {frame.b.offset('%arguments', 'ptr', position)}")
            if argument.dimensions is None:
                held = stored_type(argument.type)
                value = frame.b.value(held, f"load {llvm_type(held)}, ptr {address}")
                frame.bind(argument.variable, frame.b.resize(value, argument.type))
            else:
                _read_buffer(frame, argument, address, self._has_checks)

    def check_buffers(self, frame: Frame, signature: Signature, tuples: Sequence[Sequence[Parameter]] = ()) -> None:
        if self._has_checks:
            frame.block(tuple(c_arguments.buffer_checks(signature, tuples)))

    def answer_query(self, frame: Frame, signature: Signature, touched: Callable[[], TouchedBoxes]) -> None:
        if self.target.has_feature(TargetFeature.NoBoundsQuery):
            return
        b, buffers, (lets, shapes) = frame.b, signature.buffers, c_arguments.bounds_query(signature, *touched())
        is_query = any_of(map(c_arguments.is_query, buffers))
        if refusal := c_arguments.refusal_of_query(signature, c_arguments.Query(lets, shapes)):
            frame.block(refusal)
            return
        with b.only_if(frame(is_query), is_rare=True), frame.scope():
            for let in lets:
                frame.statement(let)
            for buffer in buffers:
                address, dim = (pointer_in(frame, buffer, name) for name in ("address", "dim"))
                with b.only_if(frame(c_arguments.is_query(buffer))), frame.scope():
                    b.do(f"store i32 {type_word(buffer.type)}, ptr {field_address(b, address, 'type')}")
                    for position, var in enumerate(buffer.variables()):
                        b.do(f"store {frame(shapes[var])}, ptr {shape_address(b, dim, *divmod(position, 3))}")
            b.leave("0")

    def _emit_argv(self, slots: int, is_parallel: bool) -> None:
        b = Builder(self.declarations)
        context = "null"
        if self.signature.has_user_context:
            context = b.raw(f"load ptr, ptr {b.raw('load ptr, ptr %arguments')}")
        # runtime.ll's %Job, in which the runtime notes whether other threads have been worth waking.
        self.declarations.add("@halidepy.job = internal global [4 x i64] [i64 1, i64 0, i64 0, i64 0], align 64")
        job = "@halidepy.job" if is_parallel else "null"
        arguments = f"ptr @{self.entry}", "ptr %arguments", f"i64 {slots}", f"ptr {job}", f"ptr {context}"
        b.leave(b.call("i32", "halidepy_call", *arguments))
        self.define(b, "ptr %arguments", f"{self.signature.name}_argv")

    def _emit_by_value(self) -> None:
        b, signature = Builder(self.declarations), self.signature
        arguments = (None,) * signature.has_user_context + signature.arguments
        addresses, parameters = b.alloca(f"[{len(arguments)} x ptr]"), []
        for position, argument in enumerate(arguments):
            address = name = f"%argument{position}"
            if argument and argument.dimensions is None:
                parameters.append(c_parameter(value := Value(argument.type, name)))
                b.do(f"store {b.resize(value, stored_type(value.type))}, ptr {(address := b.alloca('i64'))}")
            else:
                parameters.append(f"ptr {name}")
                if argument is None:
                    b.do(f"store ptr {name}, ptr {(address := b.alloca('ptr'))}")
            b.do(f"store ptr {address}, ptr {b.offset(addresses, 'ptr', position)}")
        b.leave(b.raw(f"call i32 @{signature.name}_argv(ptr {addresses})"))
        self.define(b, ", ".join(parameters), signature.name)


def pointer_in(frame: Frame, buffer: Parameter, field: str) -> str:
    return frame.b.raw(f"inttoptr {frame(field_of(buffer, field))} to ptr")


def _read_buffer(frame: Frame, buffer: Parameter, address: str, checks: bool) -> None:
    b, (before_fields, before_shape) = frame.b, c_arguments.descriptor_checks(buffer) if checks else ((), ())
    frame.bind(field_of(buffer, "address"), b.value(U64, f"ptrtoint ptr {address} to i64"))
    frame.block(before_fields)
    for name, (_, type_) in BUFFER_FIELDS.items():
        frame.bind(
            field_of(buffer, name), b.value(type_, f"load {llvm_type(type_)}, ptr {field_address(b, address, name)}")
        )
    frame.block(before_shape)
    dim = pointer_in(frame, buffer, "dim")
    for position, var in enumerate(buffer.variables()):
        frame.bind(var, b.value(I32, f"load i32, ptr {shape_address(b, dim, *divmod(position, 3))}"))
