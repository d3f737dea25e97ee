"""Types as users name them. Any can be described, but only those that the IR has can be given to a value."""

from __future__ import annotations

import operator
from enum import IntEnum
from typing import TYPE_CHECKING

from halidepy.errors import HalideError
from halidepy.ir import types as ir
from halidepy.ir.expr import Const

if TYPE_CHECKING:
    from halidepy.lang.expr.expr import Expr


class TypeCode(IntEnum):
    """The kind of a Type, whatever its width."""

    Int = 0
    """A signed integer."""
    UInt = 1
    """An unsigned integer. With one bit, it is a bool."""
    Float = 2
    """An IEEE float."""
    Handle = 3
    """A pointer. No value can have such a type."""
    BFloat = 4
    """The upper half of a 32-bit float."""


_CODE_OF_KIND = {"int": TypeCode.Int, "uint": TypeCode.UInt, "bool": TypeCode.UInt, "float": TypeCode.Float}
_CODE_OF_KIND |= {"bfloat": TypeCode.BFloat}
_VALUE_TYPES = {(_CODE_OF_KIND[type_.kind], type_.bits, 1): type_ for type_ in ir.TYPES}


class Type:
    """The type of a value, as made by `Int`, `UInt`, `Float` or `Bool`."""

    __slots__ = ("_bits", "_code", "_lanes")

    def __init__(self, code: TypeCode = TypeCode.Handle, bits: int = 0, lanes: int = 1) -> None:
        self._code, self._bits = TypeCode(code), operator.index(bits)
        self._lanes = operator.index(lanes) if bits else 0

    @staticmethod
    def _of(type_: ir.Type) -> Type:
        return Type(_CODE_OF_KIND[type_.kind], type_.bits, type_.lanes)

    @property
    def _ir(self) -> ir.Type:
        if known := _VALUE_TYPES.get(self._key()):
            return known
        if self.is_vector():
            raise HalideError(
                f"A value cannot have the vector type {self}.",
                f"Use {self.element_of()}, and get vectors from the schedule with vectorize.",
            )
        raise HalideError(
            f"A value cannot have the type {self}.",
            "Use Bool(), Int or UInt of 8, 16, 32 or 64 bits, Float of 16, 32 or 64 bits, or BFloat(16).",
        )

    def code(self) -> TypeCode:
        """Its kind: signed, unsigned, float and so on."""
        return self._code

    def bits(self) -> int:
        """The width of one lane. A bool has 1 bit."""
        return self._bits

    def bytes(self) -> int:
        """The size of one lane, rounded up to whole bytes."""
        return (self._bits + 7) // 8

    def lanes(self) -> int:
        """How many elements a vector type has. The type of any value has 1, since vectors come from the schedule."""
        return self._lanes

    def with_code(self, code: TypeCode) -> Type:
        """The type of another kind that has the same bits and lanes."""
        return Type(code, self._bits, self._lanes)

    def with_bits(self, bits: int) -> Type:
        """The type of another width that has the same kind and lanes: `UInt(8).with_bits(16)` is `UInt(16)`."""
        return Type(self._code, bits, self._lanes)

    def with_lanes(self, lanes: int) -> Type:
        """The type that has so many lanes of the same kind and width."""
        return Type(self._code, self._bits, lanes)

    def element_of(self) -> Type:
        """The type of one lane."""
        return self.with_lanes(1)

    def is_bool(self) -> bool:
        """Whether it is a bool, which is an unsigned integer of one bit."""
        return self.is_uint() and self._bits == 1

    def is_int(self) -> bool:
        """Whether it is a signed integer."""
        return self._code is TypeCode.Int

    def is_uint(self) -> bool:
        """Whether it is an unsigned integer or a bool."""
        return self._code is TypeCode.UInt

    def is_float(self) -> bool:
        """Whether it is a float of any width, `BFloat(16)` included."""
        return self._code is TypeCode.Float or self.is_bfloat()

    def is_bfloat(self) -> bool:
        """Whether it was made by `BFloat`."""
        return self._code is TypeCode.BFloat

    def is_handle(self) -> bool:
        """Whether it is a pointer, as made by `Handle`."""
        return self._code is TypeCode.Handle

    def same_handle_type(self, other: Type) -> bool:
        """A Handle never says what it points to, so any two are alike."""
        return self.is_handle() and other.is_handle()

    def is_scalar(self) -> bool:
        """Whether it has one lane."""
        return self._lanes == 1

    def is_vector(self) -> bool:
        """Whether it has any number of lanes but one."""
        return self._lanes != 1

    def can_represent(self, other: Type) -> bool:
        """Whether every value of the other type is exactly a value of this one."""
        return self._lanes == other._lanes and represents(self.element_of()._ir, other.element_of()._ir)

    def is_max(self, value: int) -> bool:
        """Whether `value` is the greatest of this integer type. For a float type it is False."""
        return not self.is_float() and value == self._ir.highest

    def is_min(self, value: int) -> bool:
        """Whether `value` is the least of this integer type. For a float type it is False."""
        return not self.is_float() and value == self._ir.lowest

    def max(self) -> Expr:
        """Its greatest value, as a constant. For a float that is infinity."""
        return self._constant(self._ir.highest)

    def min(self) -> Expr:
        """Its least value, as a constant. For a float that is minus infinity."""
        return self._constant(self._ir.lowest)

    def _constant(self, value: float) -> Expr:
        from halidepy.lang.expr.expr import Expr  # an Expr has a Type, so that module imports this one

        return Expr(Const(self._ir, value))

    def _key(self) -> tuple[TypeCode, int, int]:
        return self._code, self._bits, self._lanes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __str__(self) -> str:
        name = "bool" if self.is_bool() else f"{self._code.name.lower()}{self._bits}"
        return name if self.is_scalar() else f"{name}x{self._lanes}"

    def __repr__(self) -> str:
        return f"<halide.Type {self}>"


def Int(bits: int, lanes: int = 1) -> Type:
    """The signed integers of 8, 16, 32 or 64 bits."""
    return Type(TypeCode.Int, bits, lanes)


def UInt(bits: int, lanes: int = 1) -> Type:
    """The unsigned integers of 8, 16, 32 or 64 bits."""
    return Type(TypeCode.UInt, bits, lanes)


def Float(bits: int, lanes: int = 1) -> Type:
    """The IEEE floats of 16, 32 or 64 bits."""
    return Type(TypeCode.Float, bits, lanes)


def BFloat(bits: int, lanes: int = 1) -> Type:
    """`BFloat(16)`, the upper half of a 32-bit float. Its arrays have the dtype `ml_dtypes.bfloat16`."""
    return Type(TypeCode.BFloat, bits, lanes)


def Bool(lanes: int = 1) -> Type:
    """The type of a comparison."""
    return UInt(1, lanes)


def Handle(lanes: int = 1) -> Type:
    """It can be described, but no value can have it."""
    return Type(TypeCode.Handle, 64, lanes)


def as_type(value: object) -> ir.Type:
    if isinstance(value, Type):
        return value._ir
    name = getattr(value, "__name__", None) or str(value)
    known = {str(Type._of(type_)): type_ for type_ in ir.TYPES}
    meant = (known | {str(type_): type_ for type_ in known.values()}).get(name)
    if meant is None:
        raise HalideError(f"{name!r} is not a Halide type.", "Pass one such as hl.UInt(8) or hl.Float(32).")
    spelling = "Bool()" if meant is ir.BOOL else f"{_CODE_OF_KIND[meant.kind].name}({meant.bits})"
    raise HalideError(f"{name!r} is not a Halide type.", f"Write hl.{spelling}.")


def represents(wide: ir.Type, narrow: ir.Type) -> bool:
    """Whether a cast from `narrow` to `wide` keeps every value."""
    if wide.is_float:
        return narrow is wide or narrow.bits < wide.bits
    return wide.holds(narrow.lowest, narrow.highest)
