"""What a caller in C sees of a pipeline: a function's name, and its arguments in order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from halidepy.ir.expr import Const, Expr, Variable
from halidepy.ir.function import Parameter, ParameterRecord
from halidepy.ir.types import I32, U32, U64, Type

DEVICE_IS_DIRTY = 2
"""One of a buffer's flags."""
BUFFER_FIELDS = {"device": (0, U64), "host": (16, U64), "flags": (24, U64), "type": (32, U32), "dimensions": (36, I32)}
BUFFER_FIELDS["dim"] = 40, U64
"""Where each lies in a `halide_buffer_t`, and its type. `dim` points to four i32 for each dimension: min, extent,
stride and flags."""
BUFFER_BYTES, DIMENSION_BYTES = 56, 16
_TYPE_CODES = {"int": 0, "uint": 1, "bool": 1, "float": 2, "bfloat": 4}


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    records: Mapping[Parameter, ParameterRecord] = field(default_factory=dict)
    has_user_context: bool = False
    """If so, a pointer comes before the inputs, and is handed on to the error handler."""

    @property
    def arguments(self) -> tuple[Parameter, ...]:
        return self.inputs + self.outputs

    @property
    def buffers(self) -> list[Parameter]:
        return [each for each in self.arguments if each.dimensions is not None]

    def record(self, argument: Parameter) -> ParameterRecord:
        """The caller may be asked for an argument that the pipeline never uses."""
        return self.records.get(argument, argument.record)

    def scalar_values(self, scalar: Parameter) -> tuple[Expr | None, ...]:
        """Its default, lowest, highest and estimated values, in the order of `halide_filter_argument_t`."""
        record = self.record(scalar)
        default = Const(scalar.type, scalar.argument) if isinstance(scalar.argument, int | float) else None
        return default, record.lowest, record.highest, dict(record.estimates).get(scalar.variable)

    def buffer_estimates(self, buffer: Parameter) -> list[Expr | None]:
        """A min and an extent for each dimension, or nothing if there are no estimates."""
        estimates = dict(self.record(buffer).estimates)
        shapes = map(buffer.shape, range(buffer.dimensions or 0)) if estimates else ()
        return [estimates.get(var) for shape in shapes for var in (shape.min, shape.extent)]


def field_of(buffer: Parameter, name: str) -> Variable:
    """One of `BUFFER_FIELDS`, or else "address", that of the `halide_buffer_t` itself."""
    return Variable(name, buffer, U64 if name == "address" else BUFFER_FIELDS[name][1])


def type_word(type_: Type) -> int:
    """A `halide_type_t` read as one number: a byte for the kind, a byte for the bits, and two for the lanes."""
    return _TYPE_CODES[type_.kind] | type_.bits << 8 | 1 << 16
