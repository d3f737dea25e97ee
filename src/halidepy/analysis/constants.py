"""Constant folding: what an operator gives when all its operands are constants, or one that settles the matter is."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from halidepy.analysis.ranges import within_type
from halidepy.ir.expr import FALSE, TRUE, Const, Expr
from halidepy.ir.ops import Op
from halidepy.ir.types import Number, Type

_ON_ANY: dict[Op, Callable[..., Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.STRICT_ADD: operator.add,
    Op.STRICT_SUB: operator.sub,
    Op.STRICT_MUL: operator.mul,
    Op.MIN: lambda a, b: a if a < b else b,
    Op.MAX: lambda a, b: a if a > b else b,
    Op.ABSD: lambda a, b: abs(a - b),
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.LIKELY: lambda condition: condition,
}
_ON_INTEGERS: dict[Op, Callable[..., Any]] = {
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.DIV: lambda a, b: b and (a - a % abs(b)) // b,
    Op.MOD: lambda a, b: b and a % abs(b),
    Op.SHR: lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
_ON_BITS: dict[Op, Callable[..., Any]] = {  # each takes the width, and then its operands read as unsigned
    Op.NOT: lambda width, a: ~a,
    Op.SHL: lambda width, a, b: a << min(b, width),
    Op.POPCOUNT: lambda width, a: a.bit_count(),
    Op.CLZ: lambda width, a: width - a.bit_length(),
    Op.CTZ: lambda width, a: (a & -a).bit_length() - 1 if a else width,
}
_ON_FLOATS: dict[Op, Callable[..., Any]] = {
    Op.DIV: np.divide,
    Op.NEG: np.negative,
    Op.ABS: np.abs,
    Op.SQRT: np.sqrt,
    Op.FLOOR: np.floor,
    Op.CEIL: np.ceil,
    Op.ROUND: np.rint,
    Op.TRUNC: np.trunc,
}
_OPPOSITES: dict[Expr, Expr] = {TRUE: FALSE, FALSE: TRUE}


def fold_constants(op: Op, args: tuple[Expr, ...], type_: Type) -> Expr | None:
    if op is Op.SELECT:
        condition, if_true, if_false = args
        return if_true if condition is TRUE or if_true is if_false else if_false if condition is FALSE else None
    if type_.kind == "bool" and op in (Op.AND, Op.OR, Op.NOT):
        return _OPPOSITES.get(args[0]) if op is Op.NOT else _logic(op, *args)
    if not args or args[0].height or len(values := [arg.value for arg in args if type(arg) is Const]) < len(args):
        return None
    if rule := _ON_ANY.get(op) or (not type_.is_float and _ON_INTEGERS.get(op)):
        result = rule(*values)
        return Const(type_, result if type_.is_float or type_.is_index else type_.wrap(int(result)))
    if op in _ON_BITS:
        return Const(type_, type_.wrap(_ON_BITS[op](type_.bits, *(int(each) % (1 << type_.bits) for each in values))))
    if op is Op.REINTERPRET:  # a Const does not keep the bits of a NaN
        result = np.array(values[0]).astype(args[0].type.dtype).view(type_.dtype).item()
        return None if math.isnan(values[0]) or math.isnan(result) else Const(type_, result)
    if op in _ON_FLOATS and type_.is_float:
        with np.errstate(all="ignore"):
            return Const(type_, _ON_FLOATS[op](*values))
    return _cast(values[0], type_) if op is Op.CAST else None


def _logic(op: Op, a: Expr, b: Expr) -> Expr | None:
    decisive = FALSE if op is Op.AND else TRUE
    if decisive in (a, b):
        return decisive
    if isinstance(a, Const) or a is b:
        return b
    return a if isinstance(b, Const) else None


def _cast(value: Number, type_: Type) -> Const:
    if type_.kind == "bool":
        return Const(type_, value != 0)
    if isinstance(value, float):
        if type_.is_float:
            return Const(type_, value)
        return Const(type_, type_.lowest if math.isnan(value) else within_type((value, value), type_)[0])
    if type_.is_float:  # by way of a Python float, a long integer would be rounded twice
        with np.errstate(over="ignore"):
            return Const(type_, np.array(value).astype(type_.dtype).item())
    return Const(type_, type_.wrap(value))
