"""How numbers become constants, and how operands of different types come to share one."""

from __future__ import annotations

import math
import warnings

from halidepy.errors import HalideError, user_site
from halidepy.ir.expr import Apply, Const, Expr
from halidepy.ir.ops import Op
from halidepy.ir.types import BOOL, F32, F64, I32, I64, U64, Number, Type
from halidepy.lang.expr.types import represents


def signed(type_: Type) -> Type:
    return Type("int", type_.bits)


def unsigned(type_: Type) -> Type:
    return Type("uint", type_.bits)


def literal(number: Number) -> Const:
    """A number that stands alone: a float is f32, and an int is the first of i32, i64 and u64 to hold it."""
    if isinstance(number, bool):
        return Const(BOOL, number)
    if isinstance(number, float):
        return Const(F32, number)
    for type_ in (I32, I64, U64):
        if type_.holds(number, number):
            return Const(type_, number)
    raise HalideError(f"The integer {number} does not fit in 64 bits.", "Write it as a float, or use a smaller one.")


def literal_for(type_: Type, number: Number) -> Const:
    """The same, for a number that is about to meet that type. Rounding on the way to f64 is rarely meant."""
    if type_ is F64 and isinstance(number, float) and not is_exact(F32, number):
        message = f"The constant {number} is rounded to f32 before it becomes f64. Write f64({number}) to keep it."
        warnings.warn_explicit(message, RuntimeWarning, *user_site())
    return literal(number)


def is_exact(type_: Type, number: Number) -> bool:
    """Whether the number is one of the type's values."""
    if type_.is_float:
        return math.isnan(number) or type_.round(number) == number
    return type_.holds(number, number) and number == int(number)


def exact_constant(type_: Type, number: Number) -> Const:
    if not is_exact(type_, number):
        raise HalideError(
            f"The constant {number} has to become {type_}, which cannot hold it.",
            "Cast the other operand to a wider type, as in hl.i32(e), or cast the constant if you mean it to wrap.",
        )
    return Const(type_, number)


def convert_number(type_: Type, number: Number) -> Const:
    """What CAST makes of a number."""
    if type_ is BOOL:
        return Const(BOOL, number != 0)
    if type_.is_float:
        return Const(type_, number)
    if isinstance(number, float):
        return Const(type_, type_.lowest if math.isnan(number) else max(min(number, type_.highest), type_.lowest))
    return Const(type_, type_.wrap(number))


def convert(type_: Type, node: Expr) -> Expr:
    if node.type is type_:
        return node
    return convert_number(type_, node.value) if isinstance(node, Const) else Apply(Op.CAST, (node,), type_)


def convert_losslessly(type_: Type, node: Expr) -> Expr | None:
    """The same value in another type, or None unless it is sure to fit."""
    if isinstance(node, Const):
        return Const(type_, node.value) if is_exact(type_, node.value) else None
    if represents(type_, node.type):
        return convert(type_, node)
    if isinstance(node, Apply) and node.op is Op.CAST and represents(node.type, node.args[0].type):
        return convert_losslessly(type_, node.args[0])
    return None


def common_type(a: Type, b: Type) -> Type:
    """A float beats any integer, and signed beats unsigned. Otherwise the wider type wins."""
    if a is b:
        return a
    if a.is_float != b.is_float:
        return a if a.is_float else b
    bits = max(a.bits, b.bits)
    if a.is_float:
        return Type("float", max(bits, 32))  # Neither of the two 16-bit floats holds the other.
    return Type("int" if "int" in (a.kind, b.kind) else "uint", bits)


def promote(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    type_ = common_type(a.type, b.type)
    return convert(type_, a), convert(type_, b)


def to_float(node: Expr) -> Expr:
    return node if node.type.is_float else convert(F32, node)


def is_int_literal(node: Expr) -> bool:
    """Whether `select`, `lerp` and their like may give this the type of the values beside it."""
    return isinstance(node, Const) and node.type is I32


def require_integer(what: str, *nodes: Expr) -> None:
    for node in nodes:
        if node.type.kind not in ("int", "uint"):
            raise HalideError(f"{what} needs integers, but was given {node.type}.", "Cast the value to an integer.")


def require_float(what: str, node: Expr) -> None:
    if not node.type.is_float:
        raise HalideError(f"{what} needs a float, but was given {node.type}.", "Cast the value with f32 or f64.")


def require_bool(what: str, node: Expr) -> None:
    if node.type is not BOOL:
        raise HalideError(f"{what} must be a bool, but is {node.type}.", "Compare it with something, as in `e != 0`.")
