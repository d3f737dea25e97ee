"""A module whose messages need no Python: each is a format string and a call to the runtime's `halidepy_tell`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from halidepy.codegen.llvm import operators
from halidepy.codegen.llvm.builder import Value, constant
from halidepy.codegen.llvm.module import Module
from halidepy.codegen.llvm.statements import Frame
from halidepy.codegen.printf import printf_format
from halidepy.errors import CompilerBug
from halidepy.ir.message import ErrorCode, Message
from halidepy.ir.types import F64, I32, I64
from halidepy.lower.state import Lowering


def bytes_constant(data: bytes) -> str:
    plain = range(ord(" "), ord("~") + 1)
    text = "".join(chr(byte) if byte in plain and byte not in b'"\\' else f"\\{byte:02X}" for byte in data)
    return f'[{len(data)} x i8] c"{text}"'


class _StandaloneFrame(Frame):
    module: StandaloneModule

    def tell_host(self, message: Message, values: Sequence[Value]) -> Value:
        if not message.is_fatal and message.kind not in ("print", "trace"):
            raise CompilerBug(f"only Python can answer the message {message.kind}")
        b, (condition, *shown) = self.b, values
        lanes = condition.type.lanes
        text, positions = printf_format(message, [value.type for value in shown])
        code = message.code if message.is_fatal else ErrorCode.SUCCESS
        with b.loop(constant(I64, 0), constant(I64, lanes)) if lanes > 1 else nullcontext() as lane:

            def scalar(value: Value) -> Value:
                return b.value(value.type.element, f"extractelement {value}, {lane}") if value.type.lanes > 1 else value

            with b.only_if(scalar(condition)):
                arguments = ["ptr %worker", f"i32 {code.value}", f"ptr {self.module.string(text)}"]
                arguments += (self._promoted(scalar(shown[position])) for position in positions)
                b.declarations.add("declare void @halidepy_tell(ptr, i32, ptr, ...)")
                b.do(f"call void (ptr, i32, ptr, ...) @halidepy_tell({', '.join(arguments)})")
        if message.is_fatal:
            self.fail()
        return constant(I32, 1)

    def _promoted(self, value: Value) -> str:
        if value.type.kind == "bool":
            true, false = map(self.module.string, ("true", "false"))
            return f"ptr {self.b.raw(f'select {value}, ptr {true}, ptr {false}')}"
        return str(operators.cast(self.b, value, F64) if value.type.is_float else self.b.resize(value, I64))


class StandaloneModule(Module):
    frame_type = _StandaloneFrame

    def __init__(self, lowering: Lowering, entry: str) -> None:
        self._constants: dict[str, str] = {}
        super().__init__(lowering, entry)

    def constant(self, typed_value: str) -> str:
        """The address of read-only data."""
        if typed_value not in self._constants:
            name = self._constants[typed_value] = f"@constant.{len(self._constants)}"
            self.declarations.add(f"{name} = private unnamed_addr constant {typed_value}, align 8")
        return self._constants[typed_value]

    def string(self, text: str) -> str:
        return self.constant(bytes_constant(text.encode("utf-8", "replace") + b"\0"))
