"""A function's `halide_filter_metadata_t`: its name, target and arguments, for programs that can call any pipeline."""

from __future__ import annotations

from halidepy.codegen.llvm.builder import constant
from halidepy.codegen.llvm.dense import stored_type
from halidepy.codegen.standalone.module import StandaloneModule
from halidepy.ir.expr import Const, Expr
from halidepy.ir.function import Parameter
from halidepy.ir.signature import Signature, type_word
from halidepy.ir.types import I64, Type

_VERSION = 1
_INPUT_SCALAR, _INPUT_BUFFER, _OUTPUT_BUFFER = range(3)
_HANDLE = 3 | 64 << 8 | 1 << 16
_ARGUMENT = "{ptr, i32, i32, i32, ptr, ptr, ptr, ptr, ptr}"


def metadata(module: StandaloneModule, signature: Signature) -> str:
    rows = [_argument(module, signature, each) for each in signature.arguments]
    if signature.has_user_context:
        rows.insert(0, _row(module.string("__user_context"), _INPUT_SCALAR, 0, _HANDLE, ["null"] * 5))
    table = module.constant(f"[{len(rows)} x {_ARGUMENT}] [{', '.join(rows)}]")
    target, name = module.string(str(module.target)), module.string(signature.name)
    return module.constant(
        f"{{i32, i32, ptr, ptr, ptr}} {{i32 {_VERSION}, i32 {len(rows)}, ptr {table}, ptr {target}, ptr {name}}}"
    )


def _row(name: str, kind: int, dimensions: int, word: int, pointers: list[str]) -> str:
    return f"{_ARGUMENT} {{ptr {name}, i32 {kind}, i32 {dimensions}, i32 {word}, ptr {', ptr '.join(pointers)}}}"


def _argument(module: StandaloneModule, signature: Signature, argument: Parameter) -> str:
    def number(value: Expr | None, type_: Type) -> str:
        """The address of a union of every type, which is eight bytes long."""
        if not isinstance(value, Const):
            return "null"
        held = constant(stored_type(type_), value.value)
        return module.constant(f"{{{str(held).split()[0]}, i64}} {{{held}, i64 0}}")

    type_, rank, pointers = argument.type, argument.dimensions, ["null"] * 5
    if rank is None:
        pointers[:4] = (number(each, type_) for each in signature.scalar_values(argument))
    elif ends := [f"ptr {number(each, I64)}" for each in signature.buffer_estimates(argument)]:
        pointers[4] = module.constant(f"[{len(ends)} x ptr] [{', '.join(ends)}]")
    kind = _INPUT_SCALAR if rank is None else _OUTPUT_BUFFER if argument in signature.outputs else _INPUT_BUFFER
    return _row(module.string(argument.name), kind, rank or 0, type_word(type_), pointers)
