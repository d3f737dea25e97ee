"""Integer arithmetic that widens, saturates or rounds instead of wrapping.

Each is a composition of primitives, in a form that LLVM recognises as one vector instruction where there is one.
There is nothing wider than 64 bits to work in, so those types have formulas of their own that cannot overflow.
"""

from __future__ import annotations

from halidepy.errors import HalideError
from halidepy.ir import expr as ir
from halidepy.ir import types as ir_types
from halidepy.ir.ops import Op
from halidepy.lang.expr import infix
from halidepy.lang.expr.expr import Expr, IntoExpr, as_node, as_shift_operands
from halidepy.lang.expr.operators import abs, clamp, max, min, select
from halidepy.lang.expr.promotion import convert, convert_losslessly, promote, require_integer, signed, unsigned
from halidepy.lang.expr.types import Int, Type, UInt, as_type
from halidepy.lang.library.wide_product import shifted_product


def _to(type_: ir_types.Type, value: IntoExpr) -> Expr:
    return Expr(convert(type_, as_node(value)))


def _wider(what: str, type_: ir_types.Type) -> ir_types.Type:
    if not 8 <= type_.bits <= 32:
        raise HalideError(
            f"{what} needs a type twice as wide as {type_}, and there is none.",
            "Cast its operands to types of 8, 16 or 32 bits.",
        )
    return ir_types.Type("float" if type_.is_float else type_.kind, type_.bits * 2)


def _integers(what: str, a: IntoExpr, b: IntoExpr) -> tuple[Expr, Expr, ir_types.Type]:
    """Both operands in their common type, and that type."""
    x, y = promote(as_node(a), as_node(b))
    require_integer(what, x)
    return Expr(x), Expr(y), x.type


def saturating_cast(type: Type, value: IntoExpr) -> Expr:
    """A cast that turns a value outside the type's range into the nearest end of it."""
    target, node = as_type(type), as_node(value)
    if target is ir_types.BOOL:
        return Expr(node) >= 1
    if not target.is_float and not node.type.is_float:  # any cast from a float saturates already
        if node.type.highest > target.highest:
            node = ir.Apply(Op.MIN, (node, ir.Const(node.type, target.highest)))
        if node.type.lowest < target.lowest:
            node = ir.Apply(Op.MAX, (node, ir.Const(node.type, target.lowest)))
    return _to(target, node)


def i8_sat(value: IntoExpr) -> Expr:
    """A cast to i8 that clamps to the range -128 to 127."""
    return saturating_cast(Int(8), value)


def i16_sat(value: IntoExpr) -> Expr:
    """A cast to i16 that clamps to the range -32768 to 32767."""
    return saturating_cast(Int(16), value)


def i32_sat(value: IntoExpr) -> Expr:
    """A cast to i32 that clamps to the range -2^31 to 2^31 - 1."""
    return saturating_cast(Int(32), value)


def i64_sat(value: IntoExpr) -> Expr:
    """A cast to i64 that clamps to the range -2^63 to 2^63 - 1."""
    return saturating_cast(Int(64), value)


def u8_sat(value: IntoExpr) -> Expr:
    """A cast to u8 that clamps to the range 0 to 255."""
    return saturating_cast(UInt(8), value)


def u16_sat(value: IntoExpr) -> Expr:
    """A cast to u16 that clamps to the range 0 to 65535."""
    return saturating_cast(UInt(16), value)


def u32_sat(value: IntoExpr) -> Expr:
    """A cast to u32 that clamps to the range 0 to 2^32 - 1."""
    return saturating_cast(UInt(32), value)


def u64_sat(value: IntoExpr) -> Expr:
    """A cast to u64 that clamps to the range 0 to 2^64 - 1."""
    return saturating_cast(UInt(64), value)


def widening_add(a: IntoExpr, b: IntoExpr) -> Expr:
    """The sum, in a type twice as wide."""
    x, y = promote(as_node(a), as_node(b))
    wide = _wider("widening_add", x.type)
    return _to(wide, x) + _to(wide, y)


def widening_sub(a: IntoExpr, b: IntoExpr) -> Expr:
    """`a - b`, in a type twice as wide. The result is signed even if the operands are not."""
    x, y = promote(as_node(a), as_node(b))
    wide = _wider("widening_sub", x.type)
    wide = wide if wide.is_float else signed(wide)
    return _to(wide, x) - _to(wide, y)


def widening_mul(a: IntoExpr, b: IntoExpr) -> Expr:
    """The product, in a type twice as wide. Operands of mixed signedness each keep their own value."""
    wide = _wider("widening_mul", promote(as_node(a), as_node(b))[0].type)
    return _to(wide, a) * _to(wide, b)


def _widening_shift(op: Op, value: IntoExpr, amount: IntoExpr) -> Expr:
    what = f"A widening {op.value}"
    x, by = as_shift_operands(what, value, amount)
    return Expr(infix.shift(op, convert(_wider(what, x.type), x), by))


def widening_shift_left(value: IntoExpr, amount: IntoExpr) -> Expr:
    """`value << amount`, in a type twice as wide."""
    return _widening_shift(Op.SHL, value, amount)


def widening_shift_right(value: IntoExpr, amount: IntoExpr) -> Expr:
    """`value >> amount`, in a type twice as wide."""
    return _widening_shift(Op.SHR, value, amount)


def _widen_right(op: Op, a: IntoExpr, b: IntoExpr) -> Expr:
    x, y = as_node(a), as_node(b)
    what = f"widen_right_{op.name.lower()}"
    require_integer(what, x, y)
    if x.type is not _wider(what, y.type):
        raise HalideError(
            f"{what} needs a left operand twice as wide as its right, but was given {x.type} and {y.type}.",
            "Cast one of them, keeping both signed or both unsigned.",
        )
    return Expr(infix.binary(op, x, y))


def widen_right_add(a: IntoExpr, b: IntoExpr) -> Expr:
    """`a + b`, where `a` is twice as wide as `b`."""
    return _widen_right(Op.ADD, a, b)


def widen_right_sub(a: IntoExpr, b: IntoExpr) -> Expr:
    """`a - b`, where `a` is twice as wide as `b`."""
    return _widen_right(Op.SUB, a, b)


def widen_right_mul(a: IntoExpr, b: IntoExpr) -> Expr:
    """`a * b`, where `a` is twice as wide as `b`."""
    return _widen_right(Op.MUL, a, b)


def saturating_add(a: IntoExpr, b: IntoExpr) -> Expr:
    """The sum, clamped to the range of the operands' type."""
    x, y, type_ = _integers("saturating_add", a, b)
    if type_.kind == "uint":
        return min(x, ~y) + y
    if type_.bits < 64:
        return saturating_cast(x.type(), widening_add(x, y))
    return x + clamp(y, x.type().min() - min(x, 0), x.type().max() - max(x, 0))


def saturating_sub(a: IntoExpr, b: IntoExpr) -> Expr:
    """The difference, clamped to the range of the operands' type."""
    x, y, type_ = _integers("saturating_sub", a, b)
    if type_.kind == "uint":
        return max(x, y) - y
    if type_.bits < 64:
        return saturating_cast(x.type(), widening_sub(x, y))
    return x - clamp(y, max(x, -1) - x.type().max(), min(x, -1) - x.type().min())


def halving_add(a: IntoExpr, b: IntoExpr) -> Expr:
    """The mean, rounded down."""
    x, y, type_ = _integers("halving_add", a, b)
    return _to(type_, widening_add(x, y) >> 1) if type_.bits < 64 else (x & y) + ((x ^ y) >> 1)


def rounding_halving_add(a: IntoExpr, b: IntoExpr) -> Expr:
    """The mean, rounded up."""
    x, y, type_ = _integers("rounding_halving_add", a, b)
    return _to(type_, (widening_add(x, y) + 1) >> 1) if type_.bits < 64 else (x | y) - ((x ^ y) >> 1)


def halving_sub(a: IntoExpr, b: IntoExpr) -> Expr:
    """Half of the difference, rounded down. An unsigned result wraps if that is negative."""
    x, y, type_ = _integers("halving_sub", a, b)
    return _to(type_, widening_sub(x, y) >> 1) if type_.bits < 64 else (x >> 1) - (y >> 1) - (~x & y & 1)


def _shift_rounding(op: Op, value: ir.Expr, distance: ir.Expr) -> ir.Expr:
    """A shift by a distance of 0 or more. Going right, it adds the last bit shifted out, which cannot overflow."""
    shifted = infix.shift_one_way(op, value, distance)
    if op is Op.SHL or distance is ir.Const(distance.type, 0):
        return shifted
    if isinstance(distance, ir.Const):
        return (Expr(shifted) + ((Expr(value) >> int(distance.value) - 1) & 1))._node
    last_bit = Expr(infix.shift_one_way(op, value, (Expr(distance) - 1)._node)) & 1
    return as_node(Expr(shifted) + select(Expr(distance) == 0, 0, last_bit))


def rounding_shift_right(value: IntoExpr, amount: IntoExpr) -> Expr:
    """`value >> amount`, rounded to the nearest instead of down. Halves round up."""
    return Expr(infix.shift(Op.SHR, *as_shift_operands("rounding_shift_right", value, amount), _shift_rounding))


def rounding_shift_left(value: IntoExpr, amount: IntoExpr) -> Expr:
    """`value << amount`. It rounds to the nearest when a negative amount makes it go right."""
    return Expr(infix.shift(Op.SHL, *as_shift_operands("rounding_shift_left", value, amount), _shift_rounding))


def _shifted_product(what: str, a: IntoExpr, b: IntoExpr, amount: IntoExpr, rounding: bool) -> Expr:
    x, y, type_ = _integers(what, a, b)
    require_integer(what, as_node(amount))
    distance = convert_losslessly(ir_types.U64, as_node(amount))
    if distance is None:
        raise HalideError(f"The shift of {what} may be negative.", "Pass an int of 0 or more, or an unsigned value.")
    if type_.bits == 64:
        return shifted_product(x, y, Expr(distance), rounding)
    product = widening_mul(x, y)
    return saturating_cast(x.type(), rounding_shift_right(product, amount) if rounding else product >> amount)


def mul_shift_right(a: IntoExpr, b: IntoExpr, amount: IntoExpr) -> Expr:
    """The full product of `a` and `b`, shifted right by `amount` and then saturated to the operands' type."""
    return _shifted_product("mul_shift_right", a, b, amount, rounding=False)


def rounding_mul_shift_right(a: IntoExpr, b: IntoExpr, amount: IntoExpr) -> Expr:
    """As `mul_shift_right`, but the shift rounds, with halves going up."""
    return _shifted_product("rounding_mul_shift_right", a, b, amount, rounding=True)


def div_round_to_zero(a: IntoExpr, b: IntoExpr) -> Expr:
    """C's division. It differs from `/` only where a negative numerator leaves a remainder."""
    x, y, type_ = _integers("div_round_to_zero", a, b)
    if type_.kind == "uint":
        return x / y
    return x / y + _to(type_, select((x < 0) & (x % y != 0), select(y > 0, 1, -1), 0))


def mod_round_to_zero(a: IntoExpr, b: IntoExpr) -> Expr:
    """C's remainder, which has the numerator's sign."""
    x, y, type_ = _integers("mod_round_to_zero", a, b)
    if type_.kind == "uint":
        return x % y
    return _to(type_, _to(unsigned(type_), x % y) - select((x < 0) & (x % y != 0), abs(y), 0))
