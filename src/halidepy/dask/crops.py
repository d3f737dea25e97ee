"""Let a program take crops of its images, while its definitions go on seeing the whole of each.

    f(x) = input(clamp(x, input.min.0, input.min.0 + input.extent.0 - 1))
    ->
    f(x) = input(clamp(x, 0, whole_extent - 1))

Without this a boundary condition would put an edge round every chunk. The whole extents are new scalar parameters,
so that one piece of machine code serves images of any size.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

from halidepy.ir.build import as_int, integer
from halidepy.ir.expr import Expr, Variable
from halidepy.ir.function import Parameter, ParameterRecord
from halidepy.ir.program import Program
from halidepy.ir.traverse import substituter
from halidepy.ir.types import I32


class ImageBox(NamedTuple):
    """A box of an image, in Halide's order."""

    mins: tuple[int, ...]
    sizes: tuple[int, ...]


class CroppedProgram:
    """`images` has the bounds of the whole of each input and output."""

    def __init__(self, program: Program, images: Mapping[Parameter, ImageBox]) -> None:
        self.scalars: dict[Parameter, int] = {}
        """The new parameters, with their values."""
        self.wholes: dict[Variable, Expr] = {}
        """What stands for each min and extent of those buffers."""
        for buffer, (mins, shape) in images.items():
            fixed = fixed_dimensions(program, buffer, shape)
            for dimension, extent in enumerate(shape):
                names = buffer.shape(dimension)
                self.wholes[names.min] = integer(mins[dimension])
                if dimension in fixed:  # a schedule may unroll a loop of this length
                    self.wholes[names.extent] = integer(extent)
                else:
                    scalar = Parameter(f"{buffer.name}.whole.{dimension}", I32, None)
                    self.wholes[names.extent], self.scalars[scalar] = scalar.variable, extent
        rename = substituter(self.wholes)
        parameters = {
            each: _kept_promises(program, each, images[each]) if each in images else _map_expressions(record, rename)
            for each, record in program.parameters.items()
        }
        self.program = with_scalars(
            replace(
                program,
                funcs={func: _map_expressions(record, rename) for func, record in program.funcs.items()},
                parameters=parameters,
                requirements=tuple(map(rename, program.requirements)),
            ),
            self.scalars,
        )


def with_scalars(program: Program, scalars: Iterable[Parameter]) -> Program:
    return replace(program, parameters={scalar: scalar.record for scalar in scalars} | dict(program.parameters))


def fixed_dimensions(program: Program, buffer: Parameter, shape: tuple[int, ...]) -> set[int]:
    """Those whose extent is constrained to the constant that it has, as the channels' often is."""
    promised = {var: as_int(value) for var, value, _ in program.parameters[buffer].constraints}
    return {d for d, extent in enumerate(shape) if promised.get(buffer.shape(d).extent) == extent}


def _kept_promises(program: Program, buffer: Parameter, whole: ImageBox) -> ParameterRecord:
    """They were made about a whole image and its layout. Only an output's fixed dimensions are sure to keep them."""
    record = program.parameters[buffer]
    fixed = fixed_dimensions(program, buffer, whole.sizes) if buffer in program.output_buffers else ()
    bounds = {var for dimension in fixed for var in buffer.shape(dimension)[:2]}
    kept = tuple((var, value, site) for var, value, site in record.constraints if var in bounds and not value.variables)
    return replace(record, constraints=kept, host_alignment=0)


def _map_expressions(item: Any, on_expr: Callable[[Expr], Expr]) -> Any:
    """A record with all its expressions changed, those in its schedule too."""
    if isinstance(item, Expr):
        return on_expr(item)
    if isinstance(item, tuple):
        parts = [_map_expressions(part, on_expr) for part in item]
        return tuple(parts) if type(item) is tuple else type(item)(*parts)
    if is_dataclass(item) and not isinstance(item, type):
        changes = {each.name: _map_expressions(getattr(item, each.name), on_expr) for each in fields(item)}
        return replace(item, **changes)
    return item
