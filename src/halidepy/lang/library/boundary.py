"""BoundaryConditions: Funcs that extend an image past its edges.

Each takes an ImageParam, a Buffer or a Func, and a (min, extent) for each of its first few dimensions. An image's own
bounds are the default. A dimension that is left out, or given as `(Expr(), Expr())`, has no edges.

For the row `a b c`:

    constant_exterior   0 0 0 | a b c | 0 0 0
    repeat_edge         a a a | a b c | c c c
    repeat_image        a b c | a b c | a b c
    mirror_image        c b a | a b c | c b a
    mirror_interior     b c b | a b c | b a b

Every coordinate ends in a clamp, so bounds inference asks for no more than the image. Being inside is marked as
likely, so loops get a middle part that does none of this work.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from halidepy.errors import HalideError, counted
from halidepy.lang.buffer.buffer import Buffer
from halidepy.lang.expr.expr import Expr, IntoExpr, IntoExprs, Range, Tuple, Var, as_index, as_nodes, as_ranges
from halidepy.lang.expr.operators import clamp, likely, min, of_one_type, select
from halidepy.lang.func.func import Func
from halidepy.lang.func.parameters import Dimension, ImageParam
from halidepy.lang.names import unique_name

__all__ = ["constant_exterior", "mirror_image", "mirror_interior", "repeat_edge", "repeat_image"]

Source: TypeAlias = Func | ImageParam | Buffer
"""What can be given a boundary condition: a Func, an ImageParam or a Buffer."""
Bounds: TypeAlias = "Sequence[Range | tuple[IntoExpr | None, IntoExpr | None]] | None"
"""A (min, extent) pair for each of the first few dimensions. None means an image's own, and a Func has none."""


class _Edges(NamedTuple):
    min: Expr
    extent: Expr

    def contain(self, at: Var) -> Expr:
        return (at >= self.min) & (at < self.min + self.extent)

    def clamp(self, at: IntoExpr) -> Expr:
        return clamp(at, self.min, self.min + self.extent - 1)


_Axes: TypeAlias = list[tuple[Var, _Edges | None]]


def _axes(source: Source, bounds: Bounds) -> _Axes:
    if not isinstance(source, Source):
        raise HalideError(
            f"A value of the Python type {type(source).__name__} cannot have a boundary condition.",
            "Pass an ImageParam, a Buffer or a Func, without indexing it. For an array, pass hl.Buffer(array).",
        )
    dimensions = range(source.dimensions())
    variables = source.args() if isinstance(source, Func) else [Var.implicit(i) for i in dimensions]
    if bounds is None:
        if isinstance(source, Func):
            raise HalideError(
                f"{source.name()} is a Func, which has no edges.",
                "Pass them after it, as in [(0, width), (0, height)].",
            )
        bounds = [(span.min(), span.extent()) for span in (Dimension(source._parameter, i) for i in dimensions)]
    edges = list(map(_edges, as_ranges(bounds)))
    if len(edges) > len(variables):
        raise HalideError(
            f"{source.name()} has {counted(len(variables), 'dimension')}, but was given bounds for {len(edges)}.",
            "Give at most one (min, extent) for each dimension.",
        )
    return list(zip(variables, edges + [None] * (len(variables) - len(edges))))


def _edges(range_: Range) -> _Edges | None:
    if range_.min.defined() != range_.extent.defined():
        raise HalideError("A boundary has only one of its min and its extent.", "Give both or neither.")
    return _Edges(Expr(as_index(range_.min)), Expr(as_index(range_.extent))) if range_.min.defined() else None


def _read(source: Source, axes: _Axes, coordinate: Callable[[Var, _Edges], IntoExpr]) -> Tuple:
    return Tuple(source[tuple(at if edges is None else coordinate(at, edges) for at, edges in axes)])


def _clamped(at: Var, edges: _Edges) -> Expr:
    return edges.clamp(at)


def _define(name: str, axes: _Axes, values: Tuple) -> Func:
    result = Func(unique_name(name))
    result[tuple(at for at, _ in axes)] = values
    return result


def _folded(name: str, source: Source, bounds: Bounds, fold: Callable[[Expr, Expr], Expr]) -> Func:
    """`fold(offset, extent)` brings any offset from the min to one inside the image."""

    def coordinate(at: Var, edges: _Edges) -> Expr:
        outside = edges.clamp(edges.min + fold(at - edges.min, edges.extent))
        return Expr(select(likely(edges.contain(at)), edges.clamp(at), outside))

    axes = _axes(source, bounds)
    return _define(name, axes, _read(source, axes, coordinate))


def constant_exterior(f: Source, exterior: IntoExprs, bounds: Bounds = None) -> Func:
    """Outside the edges, the value is `exterior`."""
    axes = _axes(f, bounds)
    values = _read(f, axes, _clamped)
    if tests := [edges.contain(at) for at, edges in axes if edges is not None]:
        for pair in zip(values, as_nodes(exterior)):
            of_one_type(f"{f.name()} and its exterior", pair)
        values = Tuple(select(likely(reduce(operator.and_, tests)), values, as_nodes(exterior)))
    return _define("constant_exterior", axes, values)


def repeat_edge(f: Source, bounds: Bounds = None) -> Func:
    """Outside the edges, the value is that of the nearest point inside."""
    axes = _axes(f, bounds)
    return _define("repeat_edge", axes, _read(f, axes, _clamped))


def repeat_image(f: Source, bounds: Bounds = None) -> Func:
    """The image tiles the plane."""
    return _folded("repeat_image", f, bounds, operator.mod)


def mirror_image(f: Source, bounds: Bounds = None) -> Func:
    """The image is reflected, with each edge point repeated."""

    def fold(offset: Expr, extent: Expr) -> Expr:
        phase = offset % (2 * extent)
        return min(phase, 2 * extent - 1 - phase)

    return _folded("mirror_image", f, bounds, fold)


def mirror_interior(f: Source, bounds: Bounds = None) -> Func:
    """The image is reflected about its edge points, which are not repeated."""

    def fold(offset: Expr, extent: Expr) -> Expr:
        period = 2 * (extent - 1)
        return min(offset % period, period - offset % period)

    return _folded("mirror_interior", f, bounds, fold)
