"""Ask the processor early for what a later iteration will read. With `g.prefetch(f, y, y, 2)`, for an f of f32:

    for y in range(n):                   for y in range(n):
      for x in range(32):        ->        for line in range(2): prefetch f(line*16, y + 2)
        g(x, y) = f(x, y)                  for x in range(32): g(x, y) = f(x, y)

The box that iteration y + 2 reads is found as bounds inference would find it. Each cache line of it gets one prefetch.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from halidepy.analysis.intervals import Interval, Intervals
from halidepy.ir import stmt as s
from halidepy.ir.expr import ZERO, Call, Variable, fresh_variable
from halidepy.ir.program import schedules_of
from halidepy.ir.schedule import Partition, Prefetch
from halidepy.ir.traverse import calls_in
from halidepy.lower.bounds.regions import Footprints
from halidepy.lower.state import Lowering
from halidepy.target.model import CACHE_LINE


def prefetch(lowering: Lowering) -> Lowering:
    wanted = {
        (func, index): dict.fromkeys(each for schedule in schedules_of(stage.schedule) for each in schedule.prefetches)
        for func, record in lowering.program.funcs.items()
        for index, stage in enumerate(record.stages)
    }

    def rewrite(block: s.Block, around: tuple[s.For, ...]) -> s.Block:
        return tuple(visit(stmt, around) if stmt.blocks() else stmt for stmt in block)

    def visit(stmt: s.Stmt, around: tuple[s.For, ...]) -> s.Stmt:
        if not isinstance(stmt, s.For) or not isinstance(owner := stmt.var.owner, s.StageLoop):
            return stmt.map(s.unchanged, lambda inner: rewrite(inner, around))
        loops, fetches = (*around, stmt), list[s.Stmt]()
        for request in wanted[owner.func, owner.stage]:
            ahead = [loop for loop in loops if loop.var.owner == replace(owner, var=request.ahead)]
            if request.at is owner.var and ahead:
                fetches += _fetch(lowering, request, ahead[-1], stmt)
        return replace(stmt, body=(*fetches, *rewrite(stmt.body, loops)))

    return lowering.with_body(rewrite(lowering.body, ())) if any(wanted.values()) else lowering


def _fetch(lowering: Lowering, request: Prefetch, ahead: s.For, at: s.For) -> Iterator[s.Stmt]:
    if any(isinstance(stmt, s.Realize) and stmt.func is request.source for stmt in s.walk(at.body)):
        return  # what a later iteration reads does not exist yet
    # Find each variable's interval in the later iteration. The `ahead` loop's counter is moved on by the offset, the
    # lets follow from it, and each loop inside `at` covers its whole range.
    interval_of, calls = Intervals({}, lowering.value_bounds), list[Call]()
    later = ahead.var + request.offset
    interval_of.bind(ahead.var, Interval(later, later))
    inside = set(s.walk(at.body))
    for stmt in s.walk(ahead.body):
        if isinstance(stmt, s.Let):
            interval_of.bind(stmt.var, interval_of(stmt.value))
        elif isinstance(stmt, s.For) and stmt in inside:
            interval_of.bind(stmt.var, Interval(ZERO, interval_of(stmt.max).max))
        if stmt in inside:
            calls += (call for call in calls_in(stmt.expressions()) if call.source is request.source)

    footprints = Footprints(lowering)
    boxes = [
        [s.Span(low, high).map(footprints.simplify) for low, high in map(interval_of, call.args) if low and high]
        for call in calls
    ]
    if not calls or any(len(box) < len(calls[0].args) for box in boxes):
        return
    box = [footprints.cover(spans) for spans in zip(*boxes)]
    steps = [CACHE_LINE // calls[0].type.bytes if dimension == 0 else 1 for dimension in range(len(box))]
    counters: list[Variable] = [fresh_variable(f"prefetch.{dimension}") for dimension in range(len(box))]
    site = tuple(span.min + counter * step for span, counter, step in zip(box, counters, steps))
    body: s.Block = tuple(s.Prefetch(each.with_args(site)) for each in {call.element: call for call in calls}.values())
    for span, counter, step in zip(box, counters, steps):
        body = (s.For(counter, ZERO, (span.max - span.min) // step + 1, body, partition=Partition.Never),)
    yield from body
