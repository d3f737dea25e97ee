"""Copy a small input table that vectors look up, so that it can be held in registers.

                                            allocate copy[256]
    vectorized for x in range(32):    ->    for i in range(256): copy[i] = table[clamp(i, the table's bounds)]
      f[x] = table[i32(bytes[x])]           vectorized for x in range(32):
                                              f[x] = copy[i32(bytes[x])]

To look up in registers, the code loads an entry for every value that the index's arithmetic allows: 256 for a byte.
The caller's table is of unknown length, so that could read past its end. The copy is always long enough.
"""

from __future__ import annotations

from collections.abc import Iterator

from halidepy.analysis.facts import Facts
from halidepy.analysis.linear import Linear
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int, clamp, integer, lt
from halidepy.ir.expr import ZERO, Expr, Load, fresh_variable
from halidepy.ir.function import Parameter
from halidepy.ir.message import Message
from halidepy.ir.schedule import LoopKind, MemoryType
from halidepy.ir.traverse import rewriter
from halidepy.lower.bounds.constraints import known_shapes
from halidepy.lower.state import Lowering


def copy_small_tables(lowering: Lowering) -> Lowering:
    if lowering.has_gpu_loops:
        return lowering
    strides, facts, known = dict(lowering.layouts.strides), Facts(), known_shapes(lowering)
    tables = {
        each
        for each in lowering.program.inputs
        if each.dimensions == 1 and strides.get(each.shape(0).stride) == 1 and each not in lowering.layouts.in_place
    }
    copies: dict[tuple[s.Memory, int, int], s.Memory] = {}

    def redirected(load: Expr, loop: s.For) -> Expr:
        if not (isinstance(load, Load) and (table := load.memory.parameter) in tables and table):
            return load
        coordinate = Linear.of(load.index).plus(Linear.of(known(table.shape(0).min))).expr()
        low, high = facts.limits(coordinate) if coordinate.reads_data and loop.var in coordinate.variables else (0, 0)
        if not lowering.target._looks_up_in_registers(load.type.bits, as_int(loop.extent) or 1, high - low + 1):
            return load
        key = load.memory, int(low), int(high - low + 1)
        copy = copies.setdefault(key, s.Memory(f"{table.name}.copy", load.type, table))
        return Load(copy, Linear.of(coordinate).shifted(-int(low)).expr())

    def rule(stmt: s.Stmt) -> Iterator[s.Stmt]:
        if isinstance(loop := stmt, s.For) and loop.kind is LoopKind.VECTORIZED:
            yield from s.map_expressions((loop,), rewriter(lambda node: redirected(node, loop)))
        else:
            yield stmt

    body = s.map_statements(lowering.body, rule) if tables else lowering.body
    filling = (stmt for (table, low, count), copy in copies.items() for stmt in _filled(copy, table, low, count))
    return lowering.with_body((*filling, *body)) if copies else lowering


def _filled(copy: s.Memory, table: s.Memory, low: int, count: int) -> s.Block:
    assert isinstance(table.source, Parameter)
    (first, extent, _), entry = table.source.shape(0), fresh_variable("entry")
    store = s.Store(copy, entry, Load(table, clamp(entry + low - first, 0, extent - 1)))
    failure = Message("fault", "There is no memory for a copy of {name}.", "Free some.", table.source)
    allocate = s.Allocate(copy, integer(count), MemoryType.Auto, failure)
    return allocate, s.If(lt(ZERO, extent), (s.For(entry, ZERO, integer(count), (store,)),))
