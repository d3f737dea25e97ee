"""Copies of a pipeline's Funcs, to schedule without touching the originals. Its parameters are shared."""

from __future__ import annotations

from dataclasses import fields, is_dataclass, replace
from typing import Any

from halidepy.auto.scheduler.ownership import plain_loops
from halidepy.ir.expr import Call, Expr
from halidepy.ir.function import FuncRecord, Function
from halidepy.ir.program import Program
from halidepy.ir.schedule import ROOT, FuncSchedule, StorageDimension
from halidepy.ir.traverse import rewriter


def without_schedules(program: Program) -> Program:
    """Just the algorithm. What `rfactor` made is part of that."""

    def plain(record: FuncRecord) -> FuncRecord:
        stages = tuple(replace(stage, schedule=plain_loops(record, stage)) for stage in record.stages)
        storage = tuple(map(StorageDimension, range(len(record.vars))))
        return replace(record, stages=stages, schedule=FuncSchedule(storage), wrappers=())

    return replace(program, funcs={func: plain(record) for func, record in program.funcs.items()})


def copied_outputs(program: Program) -> list[Function]:
    copies: dict[object, Function] = {func: Function(func.name) for func in program.funcs}

    def redirect(node: Expr) -> Expr:
        if isinstance(node, Call) and node.source in copies:
            return Call(node.type, copies[node.source], node.args, node.element)
        return node

    rewrite = rewriter(redirect)

    def copied(item: Any) -> Any:
        """Records are tuples and dataclasses all the way down to Funcs and expressions."""
        if isinstance(item, Function):
            return copies.get(item, item)
        if item is ROOT:  # as a default, it is told from a user's `compute_root` by its identity
            return item
        if isinstance(item, Expr):
            return rewrite(item) if item.reads_data else item
        if isinstance(item, tuple):
            return getattr(item, "_make", tuple)(map(copied, item))
        if is_dataclass(item) and not isinstance(item, type):
            return replace(item, **{field.name: copied(getattr(item, field.name)) for field in fields(item)})
        return item

    for func, record in program.funcs.items():
        copies[func].record, copies[func].frozen = copied(record), True
    return [copies[func] for func in program.outputs]
