"""Typical values for all that is not known until a pipeline runs. They guide choices, and promise nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from halidepy.analysis.evaluate import evaluate
from halidepy.errors import HalideError
from halidepy.ir.expr import Const, Expr, Variable
from halidepy.ir.function import Function, Parameter
from halidepy.ir.program import Program
from halidepy.ir.types import Number

EstimatedSpan: TypeAlias = tuple[float, float]
"""The first and the last coordinate. An end that nothing limits is an infinity."""
EstimatedBox: TypeAlias = tuple[EstimatedSpan, ...]

_UNKNOWN_SCALAR = 8
_UNKNOWN_EXTENT = 1024


def extent_of(span: EstimatedSpan) -> float:
    return max(span[1] - span[0] + 1, 1)


def points_in(box: EstimatedBox) -> float:
    return math.prod(map(extent_of, box))


class Estimates:
    """The best source wins: `given`, constraints, `set_estimate`, what a parameter is bound to, and then a guess."""

    def __init__(self, program: Program, given: Mapping[Variable, Number]) -> None:
        self.values: dict[Variable, Number] = {}
        for parameter in program.inputs:
            if parameter.argument is not None:
                self.values |= parameter.describe(parameter.argument)
        stated = list(_statements(program))
        for variable, expr in stated + stated:  # one may refer to another
            self.values |= given
            if (value := self.value_of(expr)) is not None:
                self.values[variable] = value
        self.values |= given
        for func in program.outputs:
            self._complete_output(program, func)
        for parameter in program.parameters:
            self._guess(program, parameter)

    def value_of(self, expr: Expr) -> Number | None:
        if not expr.variables <= self.values.keys():
            return None
        known = {variable: Const(variable.type, self.values[variable]) for variable in expr.variables}
        result = evaluate(expr, known)
        return result.value if isinstance(result, Const) and math.isfinite(result.value) else None

    def span_of(self, first: Expr, extent: Expr) -> EstimatedSpan:
        low, count = self.value_of(first) or 0, self.value_of(extent)
        return low, low + max(_UNKNOWN_SCALAR if count is None else count, 1) - 1

    def box_of(self, buffer: Parameter) -> EstimatedBox:
        return tuple(self.span_of(*buffer.shape(dimension)[:2]) for dimension in range(buffer.dimensions or 0))

    def strides_of(self, buffer: Parameter) -> tuple[float, ...]:
        return tuple(abs(self.values[buffer.shape(dimension).stride]) for dimension in range(buffer.dimensions or 0))

    def _complete_output(self, program: Program, func: Function) -> None:
        first, *others = program.funcs[func].outputs
        for dimension, var in enumerate(program.funcs[func].vars):
            if first.shape(dimension).extent not in self.values:
                raise HalideError(
                    f"The autoscheduler does not know how large {func.name} is in {var.name}.",
                    f"Call {func.name}.set_estimates([(min, extent), ...]), or pass sizes to hl.autoschedule.",
                )
            for other in others:
                self.values.setdefault(other.shape(dimension).extent, self.values[first.shape(dimension).extent])

    def _guess(self, program: Program, parameter: Parameter) -> None:
        """An image is taken to be dense, and as large as an output of its rank."""
        if parameter.dimensions is None:
            self.values.setdefault(parameter.variable, 1 if parameter.type.kind == "bool" else _UNKNOWN_SCALAR)
            return
        alike = next((buffer for buffer in program.output_buffers if buffer.dimensions == parameter.dimensions), None)
        dense: Number = 1
        for dimension in range(parameter.dimensions):
            low, extent, stride = parameter.shape(dimension)
            self.values.setdefault(low, 0)
            self.values.setdefault(extent, self.values[alike.shape(dimension).extent] if alike else _UNKNOWN_EXTENT)
            dense = min(abs(self.values.setdefault(stride, dense)) * max(self.values[extent], 1), 1 << 30)


def _statements(program: Program) -> Iterator[tuple[Variable, Expr]]:
    """What the user has said of each variable, the firmest last."""
    for func in program.outputs:
        record = program.funcs[func]
        for bound in (*record.schedule.estimates, *record.schedule.bounds):
            ends = zip(record.outputs[0].shape(bound.dimension), (bound.min, bound.extent))
            yield from ((variable, value) for variable, value in ends if value is not None)
    for parameter in program.parameters.values():
        yield from parameter.estimates
        yield from ((variable, value) for variable, value, _ in parameter.constraints)
