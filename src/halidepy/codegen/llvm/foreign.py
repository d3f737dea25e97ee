"""Calls to scalar functions that numba has compiled, one lane at a time. `ir/foreign.py` has their convention."""

from __future__ import annotations

from collections.abc import Sequence

from halidepy.codegen.llvm.builder import Builder, Value, llvm_type
from halidepy.codegen.llvm.dense import stored_type
from halidepy.ir.types import BOOL, U8, Type


def call(b: Builder, address: Value, operands: Sequence[Value], type_: Type) -> tuple[Value, Value]:
    """The result, and whether the function raised."""
    if type_.lanes > 1:
        results = [Value(type_, "poison"), Value(BOOL.with_lanes(type_.lanes), "poison")]
        for lane in range(type_.lanes):
            scalars = call(b, b.lane(address, lane), [b.lane(each, lane) for each in operands], type_.element)
            results = [b.value(v.type, f"insertelement {v}, {each}, i32 {lane}") for v, each in zip(results, scalars)]
        return results[0], results[1]
    stored = [b.resize(each, stored_type(each.type)) for each in operands]
    layout, held = f"{{{', '.join(llvm_type(each.type) for each in stored)}}}", stored_type(type_)
    record, result = b.temporary(layout), b.temporary(llvm_type(held))
    for position, each in enumerate(stored):
        b.do(f"store {each}, ptr {b.raw(f'getelementptr {layout}, ptr {record}, i32 0, i32 {position}')}")
    raised = b.value(U8, f"call i8 {b.raw(f'inttoptr {address} to ptr')}(ptr {record}, ptr {result})")
    return b.resize(b.value(held, f"load {llvm_type(held)}, ptr {result}"), type_), b.resize(raised, BOOL)
