"""Give a stage one loop nest for each of its specializations.

    f.specialize(width >= 8).vectorize(x, 8)      ->      if width >= 8:
                                                            for xo: vectorized for xi: f(...) = ...
                                                          else:
                                                            for x: f(x) = ...

A specialization may have its own, and stages that share loops need a nest for each combination of theirs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from halidepy.ir import stmt as s
from halidepy.ir.build import negate
from halidepy.ir.expr import FALSE, Expr
from halidepy.ir.function import Function, StageId
from halidepy.ir.message import ErrorCode, Message, literal
from halidepy.ir.schedule import StageSchedule
from halidepy.lower.definitions.specializations import specialized
from halidepy.lower.nest.loop_nest import Cursor, Nest, in_sequence
from halidepy.lower.nest.splits import ScheduledStage
from halidepy.lower.state import Lowering


class _Case(NamedTuple):
    """A stage under one of its schedules, with the conditions of the specializations that lead to that."""

    func: Function
    stage: int
    schedule: StageSchedule
    assumed: tuple[Expr, ...] = ()

    def under(self, schedule: StageSchedule, condition: Expr) -> _Case:
        return self._replace(schedule=schedule, assumed=(*self.assumed, condition))

    def start(self, lowering: Lowering) -> Cursor:
        definition = specialized(lowering.clamped_stages[self.func, self.stage], self.assumed)
        return Cursor.start(ScheduledStage(lowering, self.func, self.stage, self.schedule), definition)


def specialize(lowering: Lowering, stages: Sequence[StageId], build: Callable[[list[Cursor]], Nest]) -> Nest:
    """`build` makes the loops of one case, given a cursor at the top of each stage."""
    funcs = lowering.program.funcs

    def branches(cases: list[_Case]) -> Nest:
        for position, case in enumerate(cases):
            if case.schedule.specializations:
                first, *others = case.schedule.specializations
                taken = case.under(first.schedule, first.condition)
                passed_over = case.under(replace(case.schedule, specializations=tuple(others)), negate(first.condition))
                then, otherwise = (
                    branches([*cases[:position], each, *cases[position + 1 :]]) for each in (taken, passed_over)
                )
                choice = s.If(first.condition, then.block, otherwise.block)
                return in_sequence([then, otherwise])._replace(block=(choice,))
            if case.schedule.failure is not None:
                cause = f"No specialization of {{name}} applies: {literal(case.schedule.failure)}"
                site = funcs[case.func].stages[case.stage].site
                fault = Message("fault", cause, "Add one for this case.", case.func, site, ErrorCode.SPECIALIZE_FAIL)
                return Nest((s.require(FALSE, fault),))
        return build([case.start(lowering) for case in cases])

    return branches([_Case(func, index, funcs[func].stages[index].schedule) for func, index in stages])
