"""What each operator computes, on NumPy arrays. This table is the definition that the compiler must match."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from halidepy.ir.foreign import record_type
from halidepy.ir.ops import Op
from halidepy.ir.types import BF16, TYPE_OF_DTYPE, Type

Array: TypeAlias = NDArray[Any]


def apply(op: Op, type_: Type, operands: Sequence[Array]) -> Array:
    """Call it inside `np.errstate(all="ignore")`: wrapping, infinities and NaN are ordinary results here."""
    if op is Op.CAST:
        return _cast(type_, operands[0])
    if op is Op.REINTERPRET:
        return operands[0].view(type_.dtype)
    if op is Op.UNDEF:
        return np.zeros((), type_.dtype)
    if op in (Op.CALL, Op.RAISES):
        return _call(op, type_, *operands)
    if op in _IN_DOUBLE_PRECISION:
        exact = _IN_DOUBLE_PRECISION[op](*(operand.astype(np.float64) for operand in operands))
        return _cast(type_, np.asarray(exact, np.float64))
    return np.asarray(_RULES[op](*operands))


def overflows(op: Op, operands: Sequence[Array], result: Array) -> Array:
    """Where a signed ADD, SUB, MUL or SHL wrapped around."""
    a, b = operands
    if op is Op.ADD:
        return np.asarray((a ^ result) & (b ^ result) < 0)
    if op is Op.SUB:
        return np.asarray((a ^ b) & (a ^ result) < 0)
    if op is Op.SHL:
        return np.asarray(_shift_right(result, b) != a)
    # A product that wrapped is out by 2^32 or 2^64, far more than any rounding of the estimate.
    estimate = a.astype(np.float64) * b
    return np.asarray(np.abs(estimate - result) > 2.0 ** (8 * result.itemsize - 2))


def _call(op: Op, type_: Type, address: Array, *operands: Array) -> Array:
    """The routine's own machine code, a point at a time."""
    function = ctypes.CFUNCTYPE(ctypes.c_uint8, ctypes.c_void_p, ctypes.c_void_p)(int(address.flat[0]))
    columns = np.broadcast_arrays(*operands)
    records = np.rec.fromarrays([each.ravel() for each in columns], record_type([each.dtype for each in columns]))
    results, first, place = np.zeros(len(records), np.uint64), records.ctypes.data, np.zeros(1, np.uint64)
    for point in range(len(records)):
        raised = function(first + point * records.itemsize, place.ctypes.data)
        results[point] = raised if op is Op.RAISES else place[0]
    return results.astype(f"u{type_.bytes}").view(type_.dtype).reshape(columns[0].shape)


def _modulo(a: Array, b: Array) -> Array:
    remainder = np.remainder(a, b)  # NumPy gives it the divisor's sign, and 0 for a divisor of 0
    return np.where(remainder < 0, remainder - b, remainder)


def _divide(a: Array, b: Array) -> Array:
    if TYPE_OF_DTYPE[a.dtype].is_float:
        return np.asarray(a / b)
    return np.asarray(np.floor_divide(a, b) + (np.remainder(a, b) < 0))


def _unsigned(a: Array) -> Array:
    return a.view(f"u{a.itemsize}")


def _shift_left(a: Array, amount: Array) -> Array:
    return np.where(_unsigned(amount) < 8 * a.itemsize, a << amount, np.zeros_like(a))


def _shift_right(a: Array, amount: Array) -> Array:
    return np.where(_unsigned(amount) < 8 * a.itemsize, a >> amount, -(a < 0).astype(a.dtype))


def _popcount(a: Array) -> Array:
    return np.asarray(np.bitwise_count(_unsigned(a))).astype(a.dtype)


def _leading_zeros(a: Array) -> Array:
    smeared = _unsigned(a)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> shift
    return _popcount(np.asarray(~smeared)).astype(a.dtype)


def _cast(type_: Type, a: Array) -> Array:
    if BF16 in (TYPE_OF_DTYPE[a.dtype], type_):
        a = a.astype(np.float32)
    if a.dtype.kind != "f" or type_.is_float or type_.kind == "bool":
        return a.astype(type_.dtype)
    wide = a.astype(np.float64)
    too_high = wide >= float(type_.highest + 1)
    inside = np.where((wide > type_.lowest) & ~too_high, wide, type_.lowest).astype(type_.dtype)
    return np.where(too_high, np.array(type_.highest, type_.dtype), inside)


_RULES: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.DIV: _divide,
    Op.MOD: _modulo,
    Op.MIN: lambda a, b: np.where(a < b, a, b),
    Op.MAX: lambda a, b: np.where(a > b, a, b),
    Op.ABSD: lambda a, b: _unsigned(np.asarray(np.maximum(a, b) - np.minimum(a, b))),
    Op.STRICT_ADD: np.add,
    Op.STRICT_SUB: np.subtract,
    Op.STRICT_MUL: np.multiply,
    Op.EQ: np.equal,
    Op.NE: np.not_equal,
    Op.LT: np.less,
    Op.LE: np.less_equal,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.NOT: np.invert,
    Op.SHL: _shift_left,
    Op.SHR: _shift_right,
    Op.POPCOUNT: _popcount,
    Op.CLZ: _leading_zeros,
    Op.CTZ: lambda a: _popcount(np.asarray(~a & (a - 1))),
    Op.SELECT: np.where,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.SQRT: np.sqrt,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.ROUND: np.rint,
    Op.TRUNC: np.trunc,
    Op.LIKELY: lambda condition: condition,
}

_IN_DOUBLE_PRECISION: dict[Op, Callable[..., Any]] = {
    Op.EXP: np.exp,
    Op.LOG: np.log,
    Op.POW: np.power,
    Op.SIN: np.sin,
    Op.COS: np.cos,
    Op.TAN: np.tan,
    Op.ASIN: np.arcsin,
    Op.ACOS: np.arccos,
    Op.ATAN: np.arctan,
    Op.ATAN2: np.arctan2,
    Op.SINH: np.sinh,
    Op.COSH: np.cosh,
    Op.TANH: np.tanh,
    Op.ASINH: np.arcsinh,
    Op.ACOSH: np.arccosh,
    Op.ATANH: np.arctanh,
    Op.ERF: np.frompyfunc(math.erf, 1, 1),
}
