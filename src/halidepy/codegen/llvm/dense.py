"""Loading and storing one element, or a vector of neighbours. `memory.py` makes every other access out of these.

f[ramp(x + 3, 1, 8)]      %row = getelementptr float, ptr %f, i64 %x
                          %at = getelementptr float, ptr %row, i64 3
                          %lanes = load <8 x float>, ptr %at
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from halidepy.analysis.linear import Linear
from halidepy.codegen.llvm import operators
from halidepy.codegen.llvm.builder import Value, constant, llvm_type, suffix
from halidepy.codegen.llvm.expressions import Expressions
from halidepy.ir.expr import Expr
from halidepy.ir.ops import Op
from halidepy.ir.stmt import Memory
from halidepy.ir.types import U8, Type
from halidepy.target import Target


class Pointer(NamedTuple):
    name: str
    alias_tag: str
    """Metadata that tells LLVM that no other buffer overlaps this one."""
    length: int | None = None
    """How many elements there are, if that is a constant."""


def stored_type(type_: Type) -> Type:
    return U8.with_lanes(type_.lanes) if type_.kind == "bool" else type_


class DenseAccesses:
    def __init__(self, values: Expressions, pointers: dict[Memory, Pointer], target: Target) -> None:
        self.values, self.b, self.pointers = values, values.b, pointers
        self.target, self.has_masks = target, target._vector_bytes() == 64

    def address(self, memory: Memory, base: Expr, offset: int = 0) -> str:
        """The constant is added last and on its own, so that it ends up in the instruction's addressing mode."""
        element, form = llvm_type(stored_type(memory.type)), Linear.of(base)
        pointer = self.pointers[memory].name
        if form.terms:
            variable = Linear(form.terms).expr()
            known = {} if variable.reads_data else self.values.addresses
            if (pointer, variable) not in known:
                known[pointer, variable] = self.b.offset(pointer, element, self.values.offset(variable))
            pointer = known[pointer, variable]
        return self.b.offset(pointer, element, form.constant + offset) if form.constant + offset else pointer

    def dense_load(self, memory: Memory, address: str, lanes: int, mask: Value | None) -> Value:
        type_ = stored_type(memory.type).with_lanes(lanes)
        if mask is None:
            tag = self.pointers[memory].alias_tag
            return self.b.value(type_, f"load {llvm_type(type_)}, ptr {address}, align {type_.bytes}, {tag}")
        arguments = f"ptr align {type_.bytes} {address}", mask, constant(type_, 0)
        return Value(type_, self.b.call(llvm_type(type_), f"llvm.masked.load.{suffix(type_)}.p0", *arguments))

    def dense_store(self, memory: Memory, address: str, value: Value, mask: Value | None) -> None:
        if mask is None:
            self.b.do(f"store {value}, ptr {address}, align {value.type.bytes}, {self.pointers[memory].alias_tag}")
            return
        with self.unless_whole(memory, address, value, mask):
            pointer = f"ptr align {value.type.bytes} {address}"
            self.b.call("void", f"llvm.masked.store.{suffix(value.type)}.p0", value, pointer, mask)

    def unless_whole(self, memory: Memory, address: str, value: Value, mask: Value) -> AbstractContextManager[None]:
        """AVX2's masked store takes AMD's processors some twenty cycles, and a tail's mask is nearly always all on."""
        if self.has_masks:
            return nullcontext()
        is_whole = operators.reduce(self.b, Op.AND, mask)
        with self.b.only_if(is_whole):
            self.dense_store(memory, address, value, None)
        return self.b.only_if(self.b.binary("xor", is_whole, 1))
