"""Reshaping one stage's loops, and refusing each change that could alter the stage's result.

Loops over Vars can run in any order. So can loops over race-free RVars. The rest are *ordered*: they must stay
serial and keep their order among themselves, unless the update is a commutative fold.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from halidepy.analysis.associativity import is_commutative
from halidepy.analysis.races import race_free_rvars
from halidepy.errors import HalideError, user_site
from halidepy.ir.expr import Const, Variable
from halidepy.ir.function import Definition, Function
from halidepy.ir.schedule import OUTERMOST, Fuse, Loop, LoopKind, Rename, Reshape, Split, StageSchedule, TailStrategy
from halidepy.lang.definition import defined_record, stage_name
from halidepy.lang.expr.rdom import as_int32, is_rvar

_GUARDING_TAILS = (TailStrategy.Auto, TailStrategy.GuardWithIf, TailStrategy.Predicate)
_BLENDING_TAILS = (TailStrategy.ShiftInwardsAndBlend, TailStrategy.RoundUpAndBlend)
_UNGUARDED_TAILS = (TailStrategy.RoundUp, TailStrategy.PredicateLoads)


def consumed_and_made(reshape: Reshape) -> tuple[tuple[Variable, ...], tuple[Variable, ...]]:
    match reshape:
        case Split():
            return (reshape.old,), (reshape.inner, reshape.outer)
        case Fuse():
            return (reshape.inner, reshape.outer), (reshape.fused,)
        case Rename():
            return (reshape.old,), (reshape.new,)


def origins(var: Variable, reshapes: Sequence[Reshape]) -> set[Variable]:
    """The definition's own variables from which these reshapes made the loop `var`."""
    found = {var}
    for consumed, made in map(consumed_and_made, reversed(reshapes)):
        if not found.isdisjoint(made):
            found = found.difference(made).union(consumed)
    return found


def _with_specialization(schedule: StageSchedule, path: Sequence[int], new: StageSchedule) -> StageSchedule:
    if not path:
        return new
    cases = list(schedule.specializations)
    cases[path[0]] = replace(cases[path[0]], schedule=_with_specialization(cases[path[0]].schedule, path[1:], new))
    return replace(schedule, specializations=tuple(cases))


class LoopEditor:
    """A working copy of one StageSchedule. A `with` block stores it on success, so a failed directive does nothing."""

    def __init__(self, function: Function, index: int, path: Sequence[int] = ()) -> None:
        """`path` picks a specialization of the stage, then one of that, and so on."""
        self.function, self.index, self.path = function, index, path
        self.name = stage_name(function, index)
        self.definition = defined_record(function).stages[index]
        self.schedule = self.definition.schedule
        for case in path:
            self.schedule = self.schedule.specializations[case].schedule

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *details: object) -> None:
        if error_type is None:
            self._check_races()
            self.update(site=self.schedule.site or user_site())
            schedule = _with_specialization(self.definition.schedule, self.path, self.schedule)
            self.store(replace(self.definition, schedule=schedule))

    def store(self, definition: Definition) -> None:
        stages = list(self.function.record.stages)
        stages[self.index] = definition
        self.function.record = replace(self.function.record, stages=tuple(stages))

    def update(self, **changes: Any) -> None:
        self.schedule = replace(self.schedule, **changes)

    def position(self, var: Variable) -> int:
        names = [loop.var for loop in self.schedule.loops]
        if var not in names:
            listing = ", ".join(name.name for name in names) or "none"
            raise HalideError(
                f"{self.name} has no loop over {var.name}{self._whereabouts(var)}.",
                f"Name one of its loops, which are, innermost first: {listing}.",
            )
        return names.index(var)

    def _whereabouts(self, var: Variable) -> str:
        """What a missing loop has become, or the stage that has it."""
        for consumed, made in map(consumed_and_made, reversed(self.schedule.reshapes)):
            if var in consumed:
                return f", since that has become {' and '.join(new.name for new in made)}"
        for index, stage in enumerate(self.function.record.stages):
            if index != self.index and any(loop.var is var for loop in stage.schedule.loops):
                return f", though {stage_name(self.function, index)} has"
        return ""

    def mark(self, var: Variable, **changes: Any) -> None:
        loops, position = list(self.schedule.loops), self.position(var)
        loops[position] = replace(loops[position], **changes)
        self.update(loops=tuple(loops))

    def unused_name(self, var: Variable) -> Variable:
        """A name for the inner half of `var`, for the splits in which the user gives none."""
        taken = {name for reshape in self.schedule.reshapes for name in consumed_and_made(reshape)[1]}
        taken.update(loop.var for loop in self.schedule.loops)
        candidates = (Variable(f"{var.name}.i{serial or ''}", var.owner) for serial in itertools.count())
        return next(candidate for candidate in candidates if candidate not in taken)

    def split(self, old: Variable, outer: Variable, inner: Variable, factor: Any, tail: TailStrategy) -> None:
        loops, position = list(self.schedule.loops), self.position(old)
        size = as_int32(factor, f"The factor that splits {old.name} in {self.name}")
        if isinstance(size, Const) and size.value <= 0:
            raise HalideError(f"{self.name} splits {old.name} by {size.value}.", "Give a positive factor.")
        self._check_tail(loops[position], tail)
        loops[position : position + 1] = (replace(loops[position], var=var) for var in (inner, outer))
        self._reshape(Split(old, outer, inner, size, tail, user_site()), loops)

    def fuse(self, inner: Variable, outer: Variable, fused: Variable) -> None:
        """The fused loop takes the place of the inner one."""
        inner_loop, outer_loop = (self.schedule.loops[self.position(var)] for var in (inner, outer))
        if inner is outer:
            raise HalideError(f"{self.name} fuses {inner.name} with itself.", "Give two different loops.")
        loops = [loop for loop in self.schedule.loops if loop is not outer_loop]
        position = loops.index(inner_loop)
        self.check_order([*loops[: position + 1], outer_loop, *loops[position + 1 :]], "fuse")
        is_reduction = inner_loop.is_reduction or outer_loop.is_reduction
        loops[position] = replace(inner_loop, var=fused, is_reduction=is_reduction)
        self._reshape(Fuse(inner, outer, fused), loops)

    def rename(self, old: Variable, new: Variable) -> None:
        loops, position = list(self.schedule.loops), self.position(old)
        loops[position] = replace(loops[position], var=new)
        self._reshape(Rename(old, new), loops)

    def reorder(self, vars_: Sequence[Variable]) -> None:
        """The named loops trade places among themselves, and the others stay."""
        if vars_ and vars_[-1] is OUTERMOST:
            vars_ = vars_[:-1]
        positions = [self.position(var) for var in vars_]
        if repeated := [var for var in vars_ if vars_.count(var) > 1]:
            raise HalideError(f"The reorder of {self.name} names {repeated[0].name} twice.", "Name each loop once.")
        loops = list(self.schedule.loops)
        for source, destination in zip(positions, sorted(positions)):
            loops[destination] = self.schedule.loops[source]
        self.check_order(loops, "reorder")
        self.update(loops=tuple(loops))

    def check_order(self, loops: Sequence[Loop], directive: str) -> None:
        """Refuse to run the same loops in this other order, if that could change the result."""
        for before, after in zip(*(filter(self._is_ordered, order) for order in (self.schedule.loops, loops))):
            if before.var is not after.var and not self._is_commutative:
                raise HalideError(
                    f"This {directive} of {self.name} would move {before.var.name} outside {after.var.name}, which"
                    " could change the result: the update is not known to be associative and commutative.",
                    f"Keep {before.var.name} inside {after.var.name}.",
                )

    def _check_races(self) -> None:
        if self.schedule.allow_races:
            return
        for loop in self.schedule.loops:
            if (loop.kind.is_threaded or loop.kind is LoopKind.VECTORIZED) and self._is_ordered(loop):
                self._check_atomic(loop)
            if loop.kind.is_threaded:
                self._check_blends(loop)

    @cached_property
    def _ordered_rvars(self) -> set[Variable]:
        return dict(self.definition.domain).keys() - race_free_rvars(self.function, self.definition)

    @cached_property
    def _is_commutative(self) -> bool:
        return is_commutative(self.function, self.definition)

    def _is_ordered(self, loop: Loop) -> bool:
        return loop.is_reduction and not self._ordered_rvars.isdisjoint(origins(loop.var, self.schedule.reshapes))

    def _reshape(self, reshape: Reshape, loops: list[Loop]) -> None:
        consumed, made = consumed_and_made(reshape)
        needs_rvar = any(map(is_rvar, consumed))
        for new in made:
            if new is OUTERMOST or sum(loop.var is new for loop in loops) > 1:
                raise HalideError(
                    f"{self.name} would have two loops named {new.name}.", "Give the new loop a new name."
                )
            if is_rvar(new) != needs_rvar and (needs_rvar or not isinstance(reshape, Fuse)):
                kind = "an RVar" if needs_rvar else "a Var"
                sources = " and ".join(old.name for old in consumed)
                raise HalideError(
                    f"In {self.name}, {new.name} is made from {sources}, so it must be {kind}.",
                    f"Declare {new.name} as {kind}.",
                )
        self.update(loops=tuple(loops), reshapes=(*self.schedule.reshapes, reshape))

    def _check_tail(self, loop: Loop, tail: TailStrategy) -> None:
        check_choice(tail, TailStrategy)
        if loop.is_reduction and tail not in _GUARDING_TAILS:
            fault = "it would visit points outside the RDom"
        elif self.index and tail is TailStrategy.ShiftInwards:
            fault = "it would update some points twice"
        elif self.index and tail in _UNGUARDED_TAILS and self._is_within_tile(loop.var):
            fault = "it would run into the next tile of an earlier split, and update some points twice"
        elif tail is TailStrategy.PredicateLoads and self._is_within_tile(loop.var):
            fault = "it would store unloaded values in the next tile of an earlier split"
        else:
            return
        raise HalideError(
            f"{self.name} cannot split {loop.var.name} with TailStrategy.{tail.name}: {fault}.",
            "Use TailStrategy.GuardWithIf.",
        )

    def _is_within_tile(self, var: Variable) -> bool:
        """Whether the loop comes from the inner half of some split."""
        within: set[Variable] = set()
        for reshape in self.schedule.reshapes:
            consumed, made = consumed_and_made(reshape)
            within = within.difference(made) if within.isdisjoint(consumed) else within.union(made)
            if isinstance(reshape, Split):
                within.add(reshape.inner)
        return var in within

    def _check_atomic(self, loop: Loop) -> None:
        fault = f"The loop over {loop.var.name} in {self.name} cannot be {loop.kind.value}"
        if not self.schedule.atomic:
            raise HalideError(
                f"{fault}: two of its iterations may touch the same point of {self.function.name}.",
                "Use rfactor(), or first call atomic() or, if you know better, allow_race_conditions().",
            )
        if not self._is_commutative:
            raise HalideError(
                f"{fault}, even with atomic(): the update is not known to be associative and commutative.",
                "If the order of its steps does not matter to you, call atomic(True).",
            )

    def _check_blends(self, loop: Loop) -> None:
        """A blend writes back the old values of points that belong to other iterations."""
        reshapes = self.schedule.reshapes
        parallel = origins(loop.var, reshapes)
        for count, split in enumerate(reshapes):
            if not isinstance(split, Split) or split.tail not in _BLENDING_TAILS:
                continue
            if parallel & origins(split.old, reshapes[:count]):
                raise HalideError(
                    f"The loop over {loop.var.name} in {self.name} cannot be parallel: the split of {split.old.name}"
                    f" with TailStrategy.{split.tail.name} rewrites points that belong to other iterations.",
                    "Use TailStrategy.GuardWithIf.",
                )


def check_choice(value: object, choices: type) -> None:
    if not isinstance(value, choices):
        raise HalideError(f"{value!r} is not a {choices.__name__}.", f"Give a member of hl.{choices.__name__}.")
