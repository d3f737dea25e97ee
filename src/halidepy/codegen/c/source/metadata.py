"""`NAME_metadata` in C. It gives what `codegen/standalone/metadata.py` does."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from halidepy.codegen.c.names import c_string
from halidepy.codegen.c.operators import SHORT_FLOATS, unsigned
from halidepy.codegen.c.source.helpers import Helpers
from halidepy.ir.expr import Const, Expr
from halidepy.ir.function import Parameter
from halidepy.ir.signature import Signature
from halidepy.ir.types import I64, Type
from halidepy.target import Target


def type_code(type_: Type) -> str:
    return f"halide_type_{'uint' if type_.kind == 'bool' else type_.kind}"


def initializers(c: Helpers, values: NDArray[np.generic], type_: Type) -> list[str]:
    """A constant for each element of a flat array, as it is in memory."""
    if type_ in SHORT_FLOATS or type_.kind == "bool":
        values, type_ = values.view(unsigned(type_).dtype), unsigned(type_)
    return [c.literal(type_, value) for value in values.tolist()]


def metadata_function(c: Helpers, signature: Signature, target: Target) -> str:
    table = _Table(c, signature)
    rows = list(map(table.row, signature.arguments))
    if signature.has_user_context:
        rows.insert(0, _row("__user_context", "input_scalar", 0, "halide_type_handle, 64", ["NULL"] * 5))
    fields = f"1, {len(rows)}, arguments, {c_string(str(target))}, {c_string(signature.name)}"
    lines = [
        *table.constants,
        "static const halide_filter_argument_t arguments[] = {",
        *(f"    {row}," for row in rows),
        "};",
        f"static const halide_filter_metadata_t metadata = {{{fields}}};",
        "return &metadata;",
    ]
    body = "".join(f"    {line}\n" for line in lines)
    return f"const struct halide_filter_metadata_t *{signature.name}_metadata(void) {{\n{body}}}\n"


def _row(name: str, kind: str, dimensions: int, type_: str, pointers: list[str]) -> str:
    return f"{{{c_string(name)}, halide_argument_kind_{kind}, {dimensions}, {{{type_}, 1}}, {', '.join(pointers)}}}"


class _Table:
    def __init__(self, c: Helpers, signature: Signature) -> None:
        self.c, self.signature = c, signature
        self.constants: list[str] = []

    def constant(self, type_text: str, value: str, brackets: str = "") -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(f"static const {type_text} {name}{brackets} = {value};")
        return name

    def scalar(self, value: Expr | None, type_: Type) -> str:
        """C++17 can initialize only a union's first member, so each gets a union of its own."""
        if not isinstance(value, Const):
            return "NULL"
        number = type_.round(value.value) if type_.is_float else type_.wrap(int(value.value))
        (text,) = initializers(self.c, np.array([number], type_.dtype), type_)
        union = f"union {{ {self.c.element_type(type_)} value; uint64_t whole; }}"
        return f"(const halide_scalar_value_t *)&{self.constant(union, f'{{{text}}}')}"

    def end(self, value: Expr | None) -> str:
        return f"&{self.constant('int64_t', self.c.literal(I64, value.value))}" if isinstance(value, Const) else "NULL"

    def row(self, argument: Parameter) -> str:
        type_, rank, pointers = argument.type, argument.dimensions, ["NULL"] * 5
        if rank is None:
            pointers[:4] = (self.scalar(each, type_) for each in self.signature.scalar_values(argument))
        elif ends := list(map(self.end, self.signature.buffer_estimates(argument))):
            pointers[4] = self.constant("int64_t *const", f"{{{', '.join(ends)}}}", "[]")
        kind = "output_buffer" if argument in self.signature.outputs else "input_buffer"
        described = f"{type_code(type_)}, {type_.bits}"
        return _row(argument.name, "input_scalar" if rank is None else kind, rank or 0, described, pointers)
