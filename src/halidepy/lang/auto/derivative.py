"""Gradients: `propagate_adjoints` makes the Funcs that compute them, and a Derivative looks them up."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from halidepy.errors import HalideError, counted
from halidepy.ir import expr as ir
from halidepy.ir.build import cast
from halidepy.ir.function import Function, Source
from halidepy.ir.program import producers_first
from halidepy.ir.stmt import Box, Span
from halidepy.ir.types import Type
from halidepy.lang.buffer.buffer import Buffer, as_buffer
from halidepy.lang.definition import defined_record
from halidepy.lang.expr.expr import IntoExpr, Range
from halidepy.lang.expr.rdom import as_fixed_range
from halidepy.lang.func.func import Func
from halidepy.lang.func.parameters import ImageParam, Param


class Derivative:
    """`d[x]` is a Func with the shape and type of `x`: the rate at which the output changes with each of its values.

    `x` is a Buffer, an ImageParam, a Param, a Func, or `(func, n)` for a Func as it is after update n. As in Halide,
    a Func alone means its pure definition, and the result is an undefined Func if the output does not use `x`.
    """

    __iter__ = None  # or Python would iterate by indexing

    def __init__(self, adjoints: Mapping[Source, Sequence[Function]], given: Sequence[Function]) -> None:
        self._adjoints, self._given = adjoints, given

    def funcs(self) -> list[Func]:
        """Every Func that differentiating made, producers first, for scheduling them all."""
        adjoints = (func for stages in self._adjoints.values() for func in stages)
        return list(map(Func, producers_first(adjoints, known=producers_first(self._given))))

    def __getitem__(self, key: Func | Buffer | ImageParam | Param | tuple[Func, int]) -> Func:
        is_stage = (
            isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], Func) and hasattr(key[1], "__index__")
        )
        of, update = (key[0], operator.index(key[1])) if isinstance(key, tuple) and is_stage else (key, -1)
        if not isinstance(of, Func | Buffer | ImageParam | Param):
            raise HalideError(
                f"A value of the Python type {type(key).__name__} has no gradient.",
                "Index a Derivative by a Buffer, an ImageParam, a Param, a Func, or a Func and an update's number.",
            )
        source = _source_of(of)
        _require_floats(source)
        stages = self._adjoints.get(source, ())
        return Func(stages[update + 1] if 0 <= update + 1 < len(stages) else f"d_{source.name}")

    def __repr__(self) -> str:
        return f"<halide.Derivative of {', '.join(source.name for source in self._adjoints)}>"


def propagate_adjoints(
    output: Func, adjoint: Any = None, output_bounds: Sequence[Range | tuple[IntoExpr, IntoExpr]] | None = None
) -> Derivative:
    """Differentiate `output` with respect to every Func, image and Param that it uses, in reverse mode.

    Alone, the output is one number. Given an `adjoint` (a Func, an image or an array), what is differentiated is the
    sum of `output * adjoint` over `output_bounds`, a (min, extent) for each dimension. An image's own are the default.
    """
    from halidepy.auto.gradients.propagate import propagate

    if not isinstance(output, Func):
        raise HalideError(
            f"A value of the Python type {type(output).__name__} cannot be differentiated.",
            "Make it a Func, as in loss[()] = value.",
        )
    record = defined_record(output._function)
    _require_floats(output._function)
    if adjoint is not None and not isinstance(adjoint, Func | ImageParam):
        adjoint = as_buffer(adjoint)
    seed = _seed(output, adjoint)
    if output_bounds is None:
        output_bounds = [(0, 1)] * len(record.vars) if adjoint is None else _bounds_of(adjoint)
    adjoints = propagate(output._function, seed, _as_box(output, output_bounds))
    given = [func._function for func in (output, adjoint) if isinstance(func, Func)]
    for function in given:
        function.frozen = True
    return Derivative(adjoints, given)


def _source_of(value: Func | Buffer | ImageParam | Param) -> Source:
    return value._function if isinstance(value, Func) else value._parameter


def _types_of(source: Source) -> Sequence[Type]:
    return defined_record(source).types if isinstance(source, Function) else [source.type]


def _require_floats(source: Source) -> None:
    types = _types_of(source)
    if not any(type_.is_float for type_ in types):
        raise HalideError(
            f"{source.name} holds {', '.join(map(str, types))}, and only floats have gradients.",
            "Make it a float, or cast it to one in a Func of its own and use that Func.",
        )


def _seed(output: Func, adjoint: Func | Buffer | ImageParam | None) -> Callable[[tuple[ir.Expr, ...]], list[ir.Expr]]:
    types = output._function.record.types
    if adjoint is None:
        return lambda point: [ir.Const(type_, 1) for type_ in types]
    source = _source_of(adjoint)
    given = _types_of(source)
    if (adjoint.dimensions(), len(given)) != (output.dimensions(), len(types)):
        raise HalideError(
            f"{output.name()} has {output.dimensions()} dimensions and {len(types)} values, but its adjoint"
            f" {source.name} has {adjoint.dimensions()} and {len(given)}.",
            "Give the adjoint the output's shape.",
        )
    return lambda point: [cast(type_, ir.Call(given[e], source, point, e)) for e, type_ in enumerate(types)]


def _bounds_of(adjoint: Func | Buffer | ImageParam) -> list[tuple[IntoExpr, IntoExpr]]:
    if not isinstance(adjoint, Func):
        dimensions = [adjoint.dim(d) for d in range(adjoint.dimensions())]
        return [(dimension.min(), dimension.extent()) for dimension in dimensions]
    if adjoint.dimensions():
        raise HalideError(
            f"The adjoint {adjoint.name()} is a Func, which has no edges.", "Pass a list of (min, extent) after it."
        )
    return []


def _as_box(output: Func, bounds: Sequence[Range | tuple[IntoExpr, IntoExpr]]) -> Box:
    if not isinstance(bounds, Sequence) or len(bounds) != output.dimensions():
        raise HalideError(
            f"{output.name()} has {counted(output.dimensions(), 'dimension')}, but was given the bounds {bounds!r}.",
            "Give a list with one (min, extent) for each dimension.",
        )
    ranges = (as_fixed_range(each, f"dimension {d} of {output.name()}") for d, each in enumerate(bounds))
    return tuple(Span(low, low + extent - 1) for low, extent in ranges)
