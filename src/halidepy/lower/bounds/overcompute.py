"""Make room for stages that run past what is needed, under `RoundUp`, `bound_extent` or `align_extent`.

    g.split(x, xo, xi, 8, RoundUp)      realize f([f.x.min, f.x.max])   ->   realize f([f.x.min, f.x.max + 7])

Producers do not compute the extra points: what is read there is garbage, and so is what is made of it, which nothing
needs. But the memory must exist. The caller's buffers cannot grow, so they are checked where such a stage starts.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from halidepy.ir import stmt as s
from halidepy.ir.expr import TRUE, Expr, fresh_variable
from halidepy.ir.function import Function, Parameter
from halidepy.lower.bounds.buffers import check_input, check_output
from halidepy.lower.bounds.directives import apply_bound
from halidepy.lower.bounds.inference import Inference, funcs_to_bound
from halidepy.lower.bounds.regions import Footprints, Region
from halidepy.lower.nest.splits import scheduled_stages_of
from halidepy.lower.state import Lowering, is_needed, stage_box


def allow_for_overcompute(lowering: Lowering) -> Lowering:
    notes = (stmt for stmt in s.walk(lowering.body) if isinstance(stmt, s.Iteration))
    if not any(space.overcomputes for note in notes for space in note.spaces):
        return lowering
    return lowering.with_body(_rewrite(lowering, lowering.body, is_past_the_end=False))


def _rewrite(lowering: Lowering, block: s.Block, is_past_the_end: bool) -> s.Block:
    result: list[s.Stmt] = []
    reach = None
    for stmt in block:
        if isinstance(stmt, s.Realize):
            if reach is None:
                reach = Reach(lowering, block)
                result += reach.lets
            stmt = reach.widened(stmt)
        result.append(stmt.map(s.unchanged, lambda inner, past=is_past_the_end: _rewrite(lowering, inner, past)))  # type: ignore[misc]
        if isinstance(stmt, s.Iteration) and stmt.is_whole_stage:
            is_past_the_end |= any(space.overcomputes for space in stmt.spaces)
            if is_past_the_end:
                result += _check_buffers(lowering, stmt)
    return tuple(result)


def _check_buffers(lowering: Lowering, note: s.Iteration) -> Iterator[s.Stmt]:
    footprints = Footprints(lowering)
    for space in note.spaces:
        if not lowering.has_checks and space.func not in lowering.program.outputs:
            continue
        reads, writes = footprints.of(space, lowering.has_checks)
        for source, region in [*reads.items(), (space.func, writes)]:
            if isinstance(source, Parameter):
                yield from check_input(source, region)
            elif source in lowering.program.outputs:
                yield from check_output(lowering.program, source, region)


class Reach(Inference):
    """Bounds inference again, on what is touched rather than on what is needed."""

    def __init__(self, lowering: Lowering, block: s.Block, root: Inference | None = None) -> None:
        """Given what is needed at the root, it follows the whole pipeline back to its inputs."""
        super().__init__(lowering, block, with_inputs=root is not None)
        self.lowering = lowering
        self.demands |= root.demands if root else {}
        for space in (space for stmt in block if isinstance(stmt, s.Iteration) for space in stmt.spaces):
            self.add_space(space)
        for func in reversed(list(self.funcs)) if root else funcs_to_bound(lowering.program, block):
            self.storage[func] = self.footprints.hull([*self.demands[func], *self.touched_by_itself(func)])

    def touched_by_itself(self, func: Function) -> Iterator[Region]:
        record = self.funcs[func]
        if func not in self.computed_here:
            # Its loops may start anywhere within what is wanted of it, so each may overshoot by the most that it can.
            computed = self.footprints.hull(self.demands[func])
            for bound in record.schedule.bounds:
                computed, _ = apply_bound(func, bound, computed, self.simplify)
            computed = computed._replace(box=tuple(span.map(self.name) for span in computed.box))
        for scheduled in reversed(list(scheduled_stages_of(self.lowering, func, record))):
            if func in self.computed_here:
                region = Region(stage_box(func, record, scheduled.index), is_needed(func))
                whole = self.footprints.whole_stage(func, scheduled.index, region)
                space = replace(whole, spans=scheduled.space(()).spans)
            else:
                whole, excess = self.footprints.whole_stage(func, scheduled.index, computed), scheduled.overshoots()
                space = replace(
                    whole, spans={v: s.Span(low, high + excess.get(v, 0)) for v, (low, high) in whole.spans.items()}
                )
                if own := self.footprints.of(whole, with_inputs=False)[0].get(func):
                    computed = self.footprints.hull([computed, own])
            yield from filter(None, self.add_space(space))

    def name(self, end: Expr) -> Expr:
        var = fresh_variable("reach")
        self.lets.append(s.Let(var, end))
        return var

    def widened(self, realize: s.Realize) -> s.Realize:
        held = Region(tuple(span.map(self.simplify) for span in realize.box), TRUE)
        return replace(realize, box=self.footprints.hull([held, self.storage[realize.func]]).box)
