"""Check what the user promised about the arguments, and rely on it.

input.dim(1).set_stride(3*input.width())      fail if input.stride.1 != 3*input.extent.0
                                              ... with that product in place of the stride
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from halidepy.errors import Site
from halidepy.ir import stmt as s
from halidepy.ir.build import eq, integer, le, lt
from halidepy.ir.expr import ZERO, Const, Expr, Variable
from halidepy.ir.function import Argument, Parameter
from halidepy.ir.message import ErrorCode, Message, MessageKind
from halidepy.ir.program import Program, schedules_of
from halidepy.ir.schedule import Split
from halidepy.ir.traverse import substituter
from halidepy.lower.state import Lowering


def known_shapes(lowering: Lowering) -> s.OnExpr:
    """A function that replaces each constrained part of a buffer's shape by its value."""
    known: dict[Variable, Expr] = {}
    for record in lowering.program.parameters.values():
        known |= {var: value for var, value, _ in record.constraints}
    known |= {var: integer(stride) for var, stride in lowering.layouts.strides}
    once = substituter(known)
    return substituter({var: once(value) for var, value in known.items()})  # one constraint may name another


def use_constraints(lowering: Lowering) -> Lowering:
    return lowering.with_body(s.map_expressions(lowering.body, known_shapes(lowering)))


def check_constraints(lowering: Lowering) -> Lowering:
    program = lowering.program
    checks = (*_check_parameters(program), *_check_factors(program)) if lowering.has_checks else ()
    return lowering.with_body((*map(s.Evaluate, program.requirements), *checks, *lowering.body))


def check_constant_constraints(program: Program, arguments: Sequence[Argument]) -> None:
    """These need no code, since whoever calls the pipeline can check them once for each set of shapes."""
    for (parameter, record), argument in zip(program.parameters.items(), arguments):
        if record.constraints:
            actual = parameter.describe(argument)
            for var, value, site in record.constraints:
                if isinstance(value, Const) and actual[var] != value.value:
                    fault = violation(parameter, var, site, parameter in program.output_buffers)
                    raise fault.error([actual[var], value.value])


def violation(parameter: Parameter, var: Variable, site: Site | None, is_output: bool) -> Message:
    kind: MessageKind = "mismatch" if is_output else "fault"
    cause = f"{{name}}'s {var.name} is {{0}}, but it is constrained to be {{1}}."
    remedy = "Pass a buffer of that shape, or change the constraint."
    return Message(kind, cause, remedy, parameter, site, ErrorCode.CONSTRAINT_VIOLATED)


def _check_parameters(program: Program) -> Iterator[s.Stmt]:
    for parameter, record in program.parameters.items():
        for var, value, site in record.constraints:
            if not isinstance(value, Const):
                fault = violation(parameter, var, site, parameter in program.output_buffers)
                yield s.require(eq(var, value), fault, var, value)
        for limit, side, code in (
            (record.lowest, "below its lowest", ErrorCode.PARAM_TOO_SMALL),
            (record.highest, "above its highest", ErrorCode.PARAM_TOO_LARGE),
        ):
            if limit:
                value = parameter.variable
                cause = f"{{name}} is {{0}}, which is {side} allowed value, {{1}}."
                fault = Message("fault", cause, "Set it within its range, or widen the range.", parameter, code=code)
                yield s.require(le(limit, value) if limit is record.lowest else le(value, limit), fault, value, limit)


def _check_factors(program: Program) -> Iterator[s.Stmt]:
    for func, record in program.funcs.items():
        factors = [(bound.modulus, bound.site) for bound in record.schedule.bounds]
        factors += [(each, record.stages[0].site) for d in record.schedule.storage for each in (d.fold, d.alignment)]
        for schedule in (each for stage in record.stages for each in schedules_of(stage.schedule)):
            factors += [(split.factor, split.site) for split in schedule.reshapes if isinstance(split, Split)]
        for factor, site in factors:
            if factor and not isinstance(factor, Const):
                cause, code = "A factor in {name}'s schedule is {0}.", ErrorCode.SPLIT_FACTOR_NOT_POSITIVE
                fault = Message("fault", cause, "It must be positive.", func, site, code)
                yield s.require(lt(ZERO, factor), fault, factor)
