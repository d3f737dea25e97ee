"""The loops that stages share under `compute_with`.

    g.compute_with(f, y)      for y in range(the span of both):
                                if y is one of f's rows:  for x: f(x, y) = ...
                                if y is one of g's rows:  for x: g(x, y) = ...

The stages' cursors go down together. Once one is alone, the plain builder takes it the rest of the way.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, le, likely, lt, maximum, minimum
from halidepy.ir.expr import ZERO, Expr, Variable
from halidepy.ir.function import Function
from halidepy.ir.schedule import LoopAlignStrategy
from halidepy.lower.nest.compute_with import Groups
from halidepy.lower.nest.fused_lanes import check_fused_loops
from halidepy.lower.nest.loop_nest import Cursor, Funcs, Nest, NestBuilder, in_loop, in_sequence, noted, production
from halidepy.lower.nest.specialize import specialize
from halidepy.lower.state import is_needed


class _Member(NamedTuple):
    cursor: Cursor
    untested: Sequence[Expr]
    """Its conditions for running. They wait until it is alone, since the other stages must run either way."""


class SharedLoops:
    def __init__(self, builder: NestBuilder, groups: Groups) -> None:
        self.builder, self.groups = builder, groups

    def produce(self, func: Function, ready: Funcs) -> Nest:
        """All the stages of all the Funcs that are tied to this one."""
        group = self.groups.group_of[func]

        def all_loops(cursors: list[Cursor]) -> Nest:
            members = [_Member(each, [*each.domain_is_not_empty, is_needed(each.stage.func)]) for each in cursors]
            checks = [check for each in cursors for check in check_fused_loops(each.stage)]
            return self.level(members, ready).after(*checks)

        nests = [specialize(self.builder.lowering, stages, all_loops) for stages in self.groups.stages_of(group)]
        return production(group, nests)

    def level(self, members: Sequence[_Member], ready: Funcs) -> Nest:
        """As `NestBuilder.level`, but it is a level of every member at once."""
        builder, cursors = self.builder, [cursor for cursor, _ in members]
        if len(members) == 1:
            return builder.level(cursors[0], ready).only_if(members[0].untested)
        unscheduled = frozenset().union(*map(builder.unscheduled_producers, cursors)) - ready
        sets = self.groups.sharing_next_loop([cursor.stage for cursor in cursors], cursors[0].depth)
        rest = in_sequence([self.next_loop([members[i] for i in each], ready | unscheduled) for each in sets])
        nest = builder.with_producers([cursor.level for cursor in cursors], rest, ready, unscheduled)
        return noted(nest, rest, cursors[0].depth, lambda: [cursor.space(untested) for cursor, untested in members])

    def next_loop(self, members: Sequence[_Member], ready: Funcs) -> Nest:
        """One loop that covers the next loop of each member. Each sets its own counter from the shared one."""
        first = members[0].cursor
        if len(members) == 1:
            return self.builder.rest_of_stage(first, ready).only_if(members[0].untested)
        var = first.stage.loops[first.depth][0].var
        shared = Variable(var.name, s.StageLoop(first.stage.func, first.stage.index, var))
        counters = [cursor.stage.loops[cursor.depth][1] for cursor, _ in members]
        extents = [cursor.stage.extents[counter] for (cursor, _), counter in zip(members, counters)]
        starts = _starts([cursor for cursor, _ in members], var, counters, extents)
        begin = reduce(minimum, starts)
        end = reduce(maximum, [start + extent for start, extent in zip(starts, extents)])

        lets = [s.Let(counter, shared + begin - start) for counter, start in zip(counters, starts)]
        inside = []
        for (cursor, untested), counter, extent in zip(members, counters, extents):
            inner, its_lets, conditions = cursor.enter_loop()
            is_in_range = likely(all_of([le(ZERO, counter), lt(counter, extent)]))
            inside.append(_Member(inner, [*untested, is_in_range, *conditions]))
            lets += its_lets
        return in_loop(first, shared, end - begin, self.level(inside, ready).after(*lets))


def _starts(cursors: list[Cursor], var: Variable, counters: list[Variable], extents: list[Expr]) -> list[Expr]:
    """Where each stage's loop starts within the shared one. By default, equal coordinates run together."""
    tie = next(tie for cursor in cursors if (tie := cursor.stage.definition.schedule.compute_with))
    match dict(tie.alignments).get(var, tie.default_alignment):
        case LoopAlignStrategy.AlignStart:
            return [ZERO for _ in cursors]
        case LoopAlignStrategy.AlignEnd:
            return [ZERO - extent for extent in extents]
    return [cursor.stage.min_of(counter) for cursor, counter in zip(cursors, counters)]
