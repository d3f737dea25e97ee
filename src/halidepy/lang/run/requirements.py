"""Conditions on the parameters, which a pipeline checks before it computes anything."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from halidepy.errors import HalideError, user_site
from halidepy.ir.build import negate
from halidepy.ir.expr import ZERO, Effect, Expr
from halidepy.ir.function import Function, Parameter
from halidepy.ir.message import ErrorCode, Message
from halidepy.ir.program import Program, snapshot
from halidepy.ir.traverse import calls_in
from halidepy.lang.expr.effects import template
from halidepy.lang.expr.expr import as_condition
from halidepy.lang.pickling import carried_requirements


def requirement(condition: Any, parts: Sequence[Any]) -> Expr:
    holds = as_condition("A requirement", condition)
    text, values = template(parts)
    fault = Message(
        "fault",
        f"A requirement is not met: {text}",
        "Change the arguments.",
        site=user_site(),
        code=ErrorCode.REQUIREMENT_FAILED,
    )
    check = Effect(fault, (ZERO, negate(holds), *values))
    if calls_in([check]) or not all(isinstance(var.owner, Parameter) for var in check.variables):
        raise HalideError("A requirement is checked before anything is computed.", "Use only Params and shapes.")
    return check


def attach(function: Function, checks: Iterable[Expr]) -> None:
    """Have every pipeline that uses this Func make these checks."""
    carried_requirements[function] = (*carried_requirements.get(function, ()), *checks)
    function.record = replace(function.record)  # so that what was compiled without them is out of date


def snapshot_with_requirements(outputs: tuple[Function, ...], own: tuple[Expr, ...]) -> Program:
    program = snapshot(outputs, own)
    carried = [check for func in program.funcs for check in carried_requirements.get(func, ())]
    return snapshot(outputs, tuple(dict.fromkeys([*own, *carried]))) if carried else program
