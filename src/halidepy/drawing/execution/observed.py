"""Lowering for an observer: the usual passes, but nothing prints or is recalled, and each store knows its stage."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from halidepy.interpreters.trace import StageProvide
from halidepy.ir import stmt as s
from halidepy.ir.expr import Effect, Expr
from halidepy.ir.function import Argument, Function, Parameter
from halidepy.ir.program import Program
from halidepy.ir.traverse import rewriter
from halidepy.lower.bounds.constraints import check_constant_constraints
from halidepy.lower.passes import PASSES
from halidepy.lower.state import Lowering
from halidepy.runtime.jit.arguments import layouts_for
from halidepy.target import Target


@dataclass
class Observed:
    """One call of a pipeline. There is an argument for each of the program's parameters."""

    program: Program
    arguments: Sequence[Argument]
    target: Target

    def __post_init__(self) -> None:
        layouts = layouts_for(self.program, self.arguments)
        check_constant_constraints(self.program, self.arguments)
        self._states = [Lowering(self.program, self.target, layouts)]

    @cached_property
    def bound(self) -> dict[Parameter, Argument]:
        return dict(zip(self.program.parameters, self.arguments))

    def before(self, name: str) -> Lowering:
        return self._state(_position(name))

    def after(self, name: str) -> Lowering:
        return self._state(_position(name) + 1)

    def final(self) -> Lowering:
        return self._state(len(PASSES))

    def _state(self, passes_run: int) -> Lowering:
        for each in PASSES[len(self._states) - 1 : passes_run]:
            state = self._states[-1]
            if each.name == "tracing":
                state = state.with_body(_with_stages(s.map_expressions(state.body, rewriter(_silent)), {}))
            elif each.name not in ("memoize", "profile"):
                state = each.run(state)
            self._states.append(state)
        return self._states[passes_run]


def continued(lowering: Lowering, first: str, last: str | None = None) -> Lowering:
    """Run some of the passes on a body that has been altered."""
    for each in PASSES[_position(first) : _position(last) + 1 if last else None]:
        lowering = each.run(lowering)
    return lowering


def _position(name: str) -> int:
    return [each.name for each in PASSES].index(name)


def _silent(node: Expr) -> Expr:
    return node.args[0] if isinstance(node, Effect) and not node.message.is_fatal else node


def _with_stages(block: s.Block, stages: Mapping[Function, int]) -> s.Block:
    result: list[s.Stmt] = []
    for stmt in block:
        if isinstance(stmt, s.Iteration):
            stages = {**stages, **{space.func: space.stage for space in stmt.spaces}}
        elif isinstance(stmt, s.Provide):
            stmt = StageProvide(stmt.func, stmt.args, stmt.values, stages[stmt.func])
        result.append(stmt.map(s.unchanged, lambda inner, here=stages: _with_stages(inner, here)))  # type: ignore[misc]
    return tuple(result)
