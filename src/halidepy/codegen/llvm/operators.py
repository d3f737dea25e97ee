"""The instructions for each operator. Scalars and vectors take the same path, so they agree."""

from __future__ import annotations

from collections.abc import Sequence

from halidepy.codegen.llvm import bfloat
from halidepy.codegen.llvm.builder import Builder, Value, constant, llvm_type, suffix
from halidepy.ir.ops import COMPARISONS, TRANSCENDENTALS, Op
from halidepy.ir.types import F32, I32, Number, Type

_INTEGER = {Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul", Op.AND: "and", Op.OR: "or", Op.XOR: "xor"}
_FUSIBLE = {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul"}
_STRICT = {Op.STRICT_ADD: "fadd", Op.STRICT_SUB: "fsub", Op.STRICT_MUL: "fmul", Op.DIV: "fdiv"}
_FLOAT_INTRINSICS = {Op.ABS: "fabs", Op.SQRT: "sqrt", Op.FLOOR: "floor", Op.CEIL: "ceil", Op.ROUND: "rint"}
_FLOAT_INTRINSICS |= {Op.TRUNC: "trunc"}
_FLOAT_COMPARISONS = {Op.EQ: "oeq", Op.NE: "une", Op.LT: "olt", Op.LE: "ole"}


def apply(b: Builder, op: Op, operands: Sequence[Value], may_fuse: bool = False) -> Value:
    """Any operator but a cast, and integer division by a constant, which need more than their operands."""
    if op is Op.SELECT:
        return b.select(*operands)
    if op is Op.LIKELY:
        return operands[0]
    if operands[0].type.kind == "bfloat":
        return bfloat.computed(b, lambda wide: _float(b, op, wide, may_fuse=False), operands)
    return _float(b, op, operands, may_fuse) if operands[0].type.is_float else _integer(b, op, operands)


def _float(b: Builder, op: Op, operands: Sequence[Value], may_fuse: bool) -> Value:
    if op in _FUSIBLE:
        return b.binary(_FUSIBLE[op] + (" contract" if may_fuse else ""), *operands)
    if op in _STRICT:
        return b.binary(_STRICT[op], *operands)
    if op in COMPARISONS:
        return b.binary(f"fcmp {_FLOAT_COMPARISONS[op]}", *operands)
    if op in (Op.MIN, Op.MAX):
        return b.select(b.binary("fcmp olt" if op is Op.MIN else "fcmp ogt", *operands), *operands)
    if op is Op.NEG:
        return b.value(operands[0].type, f"fneg {operands[0]}")
    return _libm(b, op.value, operands) if op in TRANSCENDENTALS else b.intrinsic(_FLOAT_INTRINSICS[op], operands[0])


def _libm(b: Builder, function: str, operands: Sequence[Value]) -> Value:
    """A call to the C library for each lane, for the functions that have no polynomial of ours."""
    type_ = operands[0].type
    if type_.lanes > 1:
        result = Value(type_, "poison")
        for lane in range(type_.lanes):
            scalar = _libm(b, function, [b.lane(operand, lane) for operand in operands])
            result = b.value(type_, f"insertelement {result}, {scalar}, i32 {lane}")
        return result
    if type_.bits == 16:
        return cast(b, _libm(b, function, [cast(b, operand, F32) for operand in operands]), type_)
    return Value(type_, b.call(llvm_type(type_), function + ("f" if type_.bits == 32 else ""), *operands))


def _integer(b: Builder, op: Op, operands: Sequence[Value]) -> Value:
    first, sign = operands[0], "s" if operands[0].type.kind == "int" else "u"
    match op:
        case Op.EQ | Op.NE:
            return b.binary(f"icmp {op.name.lower()}", *operands)
        case Op.LT | Op.LE:
            return b.binary(f"icmp {sign}{op.name.lower()}", *operands)
        case Op.MIN | Op.MAX:
            return b.intrinsic(sign + op.value, *operands)
        case Op.ABSD:
            distance = b.binary("sub", _integer(b, Op.MAX, operands), _integer(b, Op.MIN, operands))
            return Value(Type("uint", first.type.bits, first.type.lanes), distance.name)
        case Op.NOT:
            return b.binary("xor", first, -1)
        case Op.DIV | Op.MOD:
            return _divide(b, op, *operands)
        case Op.SHL | Op.SHR:
            return _shift(b, op, *operands)
        case Op.POPCOUNT:
            return b.intrinsic("ctpop", first)
        case Op.CLZ | Op.CTZ:
            return b.intrinsic("ctlz" if op is Op.CLZ else "cttz", first, "i1 false")
    return b.binary(_INTEGER[op], *operands)


def _shift(b: Builder, op: Op, value: Value, amount: Value) -> Value:
    """LLVM leaves a shift past the width undefined. With a constant amount, the extra steps fold away."""
    if op is Op.SHR and value.type.kind == "int":
        return b.binary("ashr", value, b.intrinsic("umin", amount, constant(amount.type, value.type.bits - 1)))
    shifted = b.binary("shl" if op is Op.SHL else "lshr", value, amount)
    return b.select(b.binary("icmp ult", amount, value.type.bits), shifted, 0)


def divide_by_constant(b: Builder, op: Op, dividend: Value, divisor: int) -> Value:
    """For a positive divisor. LLVM turns the unsigned division into a multiplication, in vectors too."""
    is_signed = dividend.type.kind == "int"
    if divisor & (divisor - 1) == 0:
        if op is Op.MOD:
            return b.binary("and", dividend, divisor - 1)
        return b.binary("ashr" if is_signed else "lshr", dividend, divisor.bit_length() - 1)
    if is_signed:  # rounding down, a/d is ~(~a/d) for a negative a
        sign = b.binary("ashr", dividend, dividend.type.bits - 1)
        quotient = b.binary("xor", b.binary("udiv", b.binary("xor", dividend, sign), divisor), sign)
    else:
        quotient = b.binary("udiv", dividend, divisor)
    return quotient if op is Op.DIV else b.binary("sub", dividend, b.binary("mul", quotient, divisor))


def _divide(b: Builder, op: Op, dividend: Value, divisor: Value) -> Value:
    """Euclidean division on magnitudes, which cannot trap as the signed instruction does on MIN/-1."""
    is_zero = b.binary("icmp eq", divisor, 0)
    divisor = b.select(is_zero, constant(divisor.type, 1), divisor)
    if dividend.type.kind != "int":
        return b.select(
            is_zero, constant(divisor.type, 0), b.binary("udiv" if op is Op.DIV else "urem", dividend, divisor)
        )
    sign, magnitude = b.binary("ashr", dividend, dividend.type.bits - 1), b.intrinsic("abs", divisor, "i1 false")
    floor = b.binary("xor", b.binary("udiv", b.binary("xor", dividend, sign), magnitude), sign)
    if op is Op.MOD:
        return b.binary("sub", dividend, b.binary("mul", floor, magnitude))
    quotient = b.select(b.binary("icmp slt", divisor, 0), b.binary("sub", constant(floor.type, 0), floor), floor)
    return b.select(is_zero, constant(floor.type, 0), quotient)


def cast(b: Builder, value: Value, to: Type, limits: tuple[Number, Number] | None = None) -> Value:
    """`limits` are bounds on a float that is known not to be NaN."""
    source = value.type
    if source.kind == "bfloat":
        return cast(b, bfloat.widened(b, value), to, limits)
    if to.kind == "bfloat":
        return bfloat.rounded(b, cast(b, value, F32.with_lanes(to.lanes)))
    if to.kind == "bool":
        return b.binary("fcmp une" if source.is_float else "icmp ne", value, 0)
    if not source.is_float:
        if not to.is_float:
            return b.resize(value, to)
        if source.bits < 32:  # every target converts from i32, and few from anything narrower
            value = b.resize(value, I32.with_lanes(to.lanes))
        return b.convert("sitofp" if value.type.kind == "int" else "uitofp", value, to)
    if to.is_float:
        return value if to is source else b.convert("fpext" if to.bits > source.bits else "fptrunc", value, to)
    if source.bits == 16:
        value = cast(b, value, F32.with_lanes(to.lanes))
    return _saturated(b, value, to, limits is not None and to.holds(*limits))


def _saturated(b: Builder, value: Value, to: Type, is_in_range: bool) -> Value:
    """`llvm.fptosi.sat` does this too, but one lane at a time."""
    wide = to if to.bits >= 32 else I32.with_lanes(to.lanes)
    opcode = "fptosi" if wide.kind == "int" else "fptoui"
    if is_in_range:
        return b.resize(b.convert(opcode, value, wide), to)
    value = apply(b, Op.MAX, [value, constant(value.type, to.lowest)])
    if value.type.round(to.highest) == to.highest:
        return b.resize(b.convert(opcode, apply(b, Op.MIN, [value, constant(value.type, to.highest)]), wide), to)
    return b.select(b.binary("fcmp olt", value, to.highest + 1), b.convert(opcode, value, to), to.highest)


def reduce(b: Builder, op: Op, vector: Value) -> Value:
    element = vector.type.element
    if element.kind == "bfloat":
        return bfloat.computed(b, lambda wide: reduce(b, op, wide[0]), [vector])
    if element.is_float and op in (Op.MIN, Op.MAX):  # LLVM's own have another rule for NaN
        while (lanes := vector.type.lanes) > 2:
            half = (lanes + 1) // 2
            vector = apply(b, op, [b.shuffle([vector], range(start, start + half)) for start in (0, lanes - half)])
        return apply(b, op, [b.lane(vector, 0), b.lane(vector, 1)])
    if element.is_float:
        start = constant(element, -0.0 if op is Op.ADD else 1)
        function = f"llvm.vector.reduce.{_FUSIBLE[op]}.{suffix(vector.type)}"
        return Value(element, b.call(llvm_type(element), function, start, vector, flags="reassoc "))
    name = _INTEGER.get(op) or ("s" if element.kind == "int" else "u") + op.value
    return Value(element, b.call(llvm_type(element), f"llvm.vector.reduce.{name}.{suffix(vector.type)}", vector))
