"""Storage flattening: turn coordinates into offsets in flat memory.

    realize f([x0, x0 + 9], [y0, y0 + 2])      ->      allocate f[f32 * 30]
    f(x, y) = input(x, y)                              f[(x - x0) + (y - y0)*10] = input[...]

A folded dimension has `y % fold` in place of `y - y0`. Long rows are padded, to suit the cache.

An offset has type i32 but is exact, as all index arithmetic is: code generation works it out in 64 bits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import add, mul
from typing import NamedTuple

from halidepy.analysis.facts import Facts
from halidepy.analysis.simplify import Simplifier
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int, cast, eq, integer, le, lt, select
from halidepy.ir.expr import ONE, ZERO, Call, Expr, Load, fresh_variable
from halidepy.ir.function import Function, Parameter, Source
from halidepy.ir.message import ErrorCode, Message
from halidepy.ir.schedule import StorageDimension
from halidepy.ir.traverse import rewriter
from halidepy.ir.types import F64
from halidepy.lower.bounds.constraints import known_shapes
from halidepy.lower.scopes import descend, rewrite_in_scope
from halidepy.lower.state import Lowering
from halidepy.target.model import CACHE_LINE

_LARGEST_ROUNDED_UP = 1 << 20
"""In elements. Up to this size, storage is made as large as it could ever need to be, so that strides are constant."""
_LINES_IN_A_PERIOD = 32
_MOST_ELEMENTS = 2.0**44
"""More than any machine holds, and few enough that sizes and offsets stay exact."""


class _Layout(NamedTuple):
    memory: s.Memory
    mins: Sequence[Expr]
    strides: Sequence[Expr]
    folds: dict[int, Expr]

    def offset(self, site: Sequence[Expr]) -> Expr:
        steps = (x % self.folds[d] if d in self.folds else x - low for d, (x, low) in enumerate(zip(site, self.mins)))
        return reduce(add, map(mul, steps, self.strides), ZERO)


def flatten(lowering: Lowering) -> Lowering:
    return lowering.with_body(rewrite_in_scope(lowering.body, Facts(), _Flattener(lowering).statement))


class _Flattener:
    def __init__(self, lowering: Lowering) -> None:
        self.funcs, self.known = lowering.program.funcs, known_shapes(lowering)
        self.on_gpu = lowering.has_gpu_loops
        self.layouts: dict[tuple[Source, int], _Layout] = {}
        for buffer in lowering.program.inputs:
            self.layouts[buffer, 0] = self.layout_of_buffer(buffer, buffer, buffer)
        for func in lowering.program.outputs:
            for element, buffer in enumerate(self.funcs[func].outputs):
                self.layouts[func, element] = self.layout_of_buffer(func, buffer, self.funcs[func].outputs[0])

    def layout_of_buffer(self, source: Source, buffer: Parameter, placed_like: Parameter) -> _Layout:
        dimensions = range(buffer.dimensions or 0)
        mins = [self.known(placed_like.shape(dimension).min) for dimension in dimensions]
        strides = [self.known(buffer.shape(dimension).stride) for dimension in dimensions]
        return _Layout(s.Memory(buffer.name, buffer.type, source, buffer), mins, strides, {})

    def statement(self, stmt: s.Stmt, facts: Facts) -> Iterator[s.Stmt]:
        if isinstance(stmt, s.Realize):
            yield from self.allocate(stmt, facts)
            return
        stmt = descend(stmt, facts, self.statement).map(rewriter(self.load), lambda inner: inner)
        if isinstance(stmt, s.Cached):
            stmt = self.cached(stmt)
        yield from self.store(stmt) if isinstance(stmt, s.Provide) else [stmt]

    def cached(self, stmt: s.Cached) -> s.Cached:
        """Two places that compute one region may lay it out differently, so the strides join the key."""
        layouts = [self.layouts[stmt.func, element] for element in range(len(self.funcs[stmt.func].types))]
        key = (*stmt.key, *layouts[0].strides, *layouts[0].folds.values())
        return replace(stmt, key=key, memories=tuple(layout.memory for layout in layouts))

    def load(self, node: Expr) -> Expr:
        if not isinstance(node, Call):
            return node
        layout = self.layouts[node.source, node.element]
        return Load(layout.memory, layout.offset(node.args))

    def store(self, provide: s.Provide) -> Iterator[s.Stmt]:
        parts = list(provide.expressions())
        if len(provide.values) > 1:  # storing one element must not change what the others are, or where they go
            for position, part in enumerate(parts):
                if part.reads_data:
                    parts[position] = name = fresh_variable(f"{provide.func.name}.value", part.type)
                    yield s.Let(name, part)
        site, values = parts[: len(provide.args)], parts[len(provide.args) :]
        for element, value in enumerate(values):
            layout = self.layouts[provide.func, element]
            yield s.Store(layout.memory, layout.offset(site), value)

    def allocate(self, realize: s.Realize, facts: Facts) -> Iterator[s.Stmt]:
        func, record, folds = realize.func, self.funcs[realize.func], dict(realize.folds)
        order, site = record.schedule.storage, record.stages[0].site
        extents = [Simplifier(facts)(folds.get(each.dimension) or realize.box[each.dimension].extent) for each in order]
        yield from _check_bound_storage(func, order, extents)
        extents = _as_constants([each.extent or extent for each, extent in zip(order, extents)], facts)

        remedy = "Compute it at an inner loop, or clamp the indices with which it is called."
        if not all(map(as_int, extents)) or math.prod(as_int(extent) or 0 for extent in extents) > _MOST_ELEMENTS:
            count = reduce(mul, (cast(F64, extent) for extent in extents))
            too_large = Message(
                "fault",
                "{name} would need {0} elements.",
                remedy,
                func,
                site,
                code=ErrorCode.BUFFER_ALLOCATION_TOO_LARGE,
            )
            yield s.require(le(count, _MOST_ELEMENTS), too_large, count)

        strides: dict[int, Expr] = {}
        size: Expr = ONE
        line = CACHE_LINE // min(type_.bytes for type_ in record.types)
        for position, (each, extent) in enumerate(zip(order, extents)):
            strides[each.dimension] = size
            if each.alignment:
                extent = _rounded_up(extent, each.alignment)
            elif position == 0 and len(order) > 1:  # rows that start on cache lines make vector stores aligned
                extent = select(lt(extent, 2 * line), extent, _rounded_up(extent, integer(line)))
            is_last, step = position == len(order) - 1, strides[each.dimension] * extent
            size = fresh_variable(f"{func.name}.{'size' if is_last else 'stride'}")
            yield s.Let(
                size, step if is_last or each.alignment or self.on_gpu else _avoiding_cache_conflicts(step, line)
            )

        failure = Message(
            "fault",
            "There is no memory for the {0} bytes that {name} needs.",
            remedy,
            func,
            site,
            code=ErrorCode.OUT_OF_MEMORY,
        )
        for element, type_ in enumerate(record.types):
            memory = s.Memory(func.name if len(record.types) == 1 else f"{func.name}.{element}", type_, func)
            mins = [span.min for span in realize.box]
            self.layouts[func, element] = _Layout(memory, mins, [strides[d] for d in range(len(order))], folds)
            yield s.Allocate(memory, size, record.schedule.memory_type, failure)


def _check_bound_storage(
    func: Function, order: Sequence[StorageDimension], extents: Sequence[Expr]
) -> Iterator[s.Stmt]:
    for each, extent in zip(order, extents):
        if each.extent:
            cause = f"{{name}}'s storage is bounded to {{0}} in dimension {each.dimension}, but {{1}} is needed."
            fault = Message(
                "fault", cause, "Raise the bound, or store it further in.", func, code=ErrorCode.STORAGE_BOUND_TOO_SMALL
            )
            yield s.require(le(extent, each.extent), fault, each.extent, extent)


def _as_constants(extents: list[Expr], facts: Facts) -> list[Expr]:
    ceilings = [facts.constant_ceiling(Simplifier(facts)(extent)) for extent in extents]
    if math.prod(ceiling or 1 for ceiling in ceilings) > _LARGEST_ROUNDED_UP:
        return extents
    return [extent if ceiling is None else integer(max(ceiling, 1)) for ceiling, extent in zip(ceilings, extents)]


def _avoiding_cache_conflicts(stride: Expr, line: int) -> Expr:
    """Rows a multiple of 2 KiB apart share a few sets of the cache, and evict each other. So add a cache line."""
    return stride + select(eq(stride % (_LINES_IN_A_PERIOD * line), 0), integer(line), 0)


def _rounded_up(extent: Expr, multiple: Expr) -> Expr:
    return (extent + multiple - 1) // multiple * multiple
