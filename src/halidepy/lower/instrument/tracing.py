"""Report loads, stores and realizations as they happen, for the Funcs that ask, or for all if the target does.

    f(x) = g(x) + 1       ->      f(x) = trace(g(x) + 1, True, x, g(x) + 1)
    f.trace_stores()

The value of `trace` is its first operand. If the second is true, it also reports the rest, as in "Store f.0(3) = 7".
"""

from __future__ import annotations

from collections.abc import Iterator

from halidepy.ir import stmt as s
from halidepy.ir.expr import TRUE, ZERO, Call, Effect, Expr
from halidepy.ir.function import Function, Source
from halidepy.ir.message import Message, literal
from halidepy.ir.traverse import rewriter
from halidepy.lower.state import Lowering, stage_box
from halidepy.target import TargetFeature

_FEATURES = (
    TargetFeature.TraceLoads,
    TargetFeature.TraceStores,
    TargetFeature.TraceRealizations,
    TargetFeature.TracePipeline,
)


def trace(lowering: Lowering) -> Lowering:
    program = lowering.program
    schedules = {func: record.schedule for func, record in program.funcs.items()}
    all_loads, all_stores, all_realizations, pipeline = map(lowering.target.has_feature, _FEATURES)
    loads: set[Source] = {func for func, schedule in schedules.items() if all_loads or schedule.trace_loads}
    loads |= {parameter for parameter, record in program.parameters.items() if all_loads or record.trace_loads}
    stores = {func for func, schedule in schedules.items() if all_stores or schedule.trace_stores}
    realizations = {func for func, schedule in schedules.items() if all_realizations or schedule.trace_realizations}
    if not (loads or stores or realizations or pipeline):
        return lowering

    def trace_load(node: Expr) -> Expr:
        if isinstance(node, Call) and node.source in loads:
            return _access("Load", node.source, node.element, node.args, node)
        return node

    def trace_block(block: s.Block) -> Iterator[s.Stmt]:
        endings: list[s.Stmt] = []
        for stmt in block:
            if isinstance(stmt, s.Provide) and stmt.func in stores:
                values = (_access("Store", stmt.func, i, stmt.args, value) for i, value in enumerate(stmt.values))
                yield s.Provide(stmt.func, stmt.args, tuple(values))
            elif isinstance(stmt, s.Realize) and stmt.func in realizations:
                yield from (stmt, _event("Begin realization", stmt.func, stmt.box))
                endings.append(_event("End realization", stmt.func, stmt.box))
            elif isinstance(stmt, s.Produce):
                boxes = [(func, stage_box(func, program.funcs[func])) for func in stmt.funcs if func in realizations]
                yield from (_event("Produce", func, box) for func, box in boxes)
                yield stmt
                yield from (_event(what, func, box) for what in ("End produce", "Consume") for func, box in boxes)
                endings += (_event("End consume", func, box) for func, box in boxes)
            else:
                yield stmt
        yield from reversed(endings)

    body = s.map_blocks(s.map_expressions(lowering.body, rewriter(trace_load)), lambda block: tuple(trace_block(block)))
    tags = [
        _say(f'Tag {{name}}.0() tag = "{literal(tag)}"', func)
        for func, schedule in schedules.items()
        for tag in schedule.trace_tags
    ]
    output = program.outputs[0]
    return lowering.with_body((_event("Begin pipeline", output), *tags, *body, _event("End pipeline", output)))


def _access(what: str, source: Source, element: int, site: tuple[Expr, ...], value: Expr) -> Expr:
    coordinates = ", ".join(f"{{{dimension}}}" for dimension in range(len(site)))
    text = f"{what} {{name}}.{element}({coordinates}) = {{{len(site)}}}"
    return Effect(Message("trace", text, subject=source), (value, TRUE, *site, value))


def _event(what: str, func: Function, box: s.Box = ()) -> s.Stmt:
    ranges = ", ".join(f"[{{{2 * dimension}}}, {{{2 * dimension + 1}}}]" for dimension in range(len(box)))
    return _say(f"{what} {{name}}.0({ranges})", func, *(part for span in box for part in (span.min, span.extent)))


def _say(text: str, func: Function, *values: Expr) -> s.Stmt:
    return s.Evaluate(Effect(Message("trace", text, subject=func), (ZERO, TRUE, *values)))
