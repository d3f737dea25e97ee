"""The types of values: booleans, integers and floats of some width, alone or as a vector."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

Kind: TypeAlias = Literal["bool", "int", "uint", "float", "bfloat"]
Number: TypeAlias = int | float

_types: dict[tuple[Kind, int, int], Type] = {}


class Type:
    """There is one object for each type, so `is` compares them."""

    __slots__ = ("_dtype", "bits", "element", "highest", "is_float", "is_index", "kind", "lanes", "lowest")

    kind: Kind
    bits: int
    lanes: int
    element: Type
    """The type of one lane."""
    _dtype: np.dtype[Any] | None
    lowest: Number
    highest: Number
    is_float: bool
    is_index: bool
    """Whether overflow is the program's error, so that the compiler may reason as with ordinary integers."""

    def __new__(cls, kind: Kind, bits: int, lanes: int = 1) -> Type:
        if known := _types.get((kind, bits, lanes)):
            return known
        self = super().__new__(cls)
        self.kind, self.bits, self.lanes = kind, bits, lanes
        self.element = self if lanes == 1 else Type(kind, bits)
        self._dtype = None if kind == "bfloat" else np.dtype("bool" if kind == "bool" else f"{kind}{bits}")
        self.is_float = kind in ("float", "bfloat")
        self.is_index = kind == "int" and bits >= 32
        if self.is_float:
            self.lowest, self.highest = -math.inf, math.inf
        else:
            self.lowest = -(1 << bits - 1) if kind == "int" else 0
            self.highest = self.lowest + (1 << bits) - 1
        return _types.setdefault((kind, bits, lanes), self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Type, (self.kind, self.bits, self.lanes)

    def __repr__(self) -> str:
        name = {"bool": "bool", "bfloat": "bf16"}.get(self.kind, f"{self.kind[0]}{self.bits}")
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    @property
    def dtype(self) -> np.dtype[Any]:
        if self._dtype is None:
            import ml_dtypes  # slow to import, and needed only for bfloat16

            self._dtype = np.dtype(ml_dtypes.bfloat16)
        return self._dtype

    @property
    def bytes(self) -> int:
        """The size of one lane in memory."""
        return (self.bits + 7) // 8

    def with_lanes(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    def holds(self, low: Number, high: Number) -> bool:
        return self.lowest <= low and high <= self.highest

    def wrap(self, value: int) -> int:
        """The integer of this type with the same low bits."""
        lowest = int(self.lowest)
        return (value - lowest) % (1 << self.bits) + lowest

    def round(self, value: Number) -> float:
        """The nearest float of this type."""
        with np.errstate(over="ignore"):
            return float(self.dtype.type(np.float32(value) if self.kind == "bfloat" else value))


BOOL = Type("bool", 1)
I8, I16, I32, I64 = (Type("int", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("float", bits) for bits in (16, 32, 64))
BF16 = Type("bfloat", 16)
"""The upper half of an f32: all of its range, and 8 bits of precision. Other types reach it by way of f32."""

TYPES = BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64
"""All that a value can have."""


class _TypeOfDtype(Mapping[np.dtype[Any], Type]):
    """It knows bfloat16 by name, so that only those who use that type import its package."""

    def __init__(self) -> None:
        self._known = {type_.dtype: type_ for type_ in TYPES if type_ is not BF16}

    def __getitem__(self, dtype: np.dtype[Any]) -> Type:
        if dtype not in self._known and dtype.name == "bfloat16":
            self._known[BF16.dtype] = BF16
        return self._known[dtype]

    def __iter__(self) -> Iterator[np.dtype[Any]]:
        return (type_.dtype for type_ in TYPES)

    def __len__(self) -> int:
        return len(TYPES)


TYPE_OF_DTYPE = _TypeOfDtype()
