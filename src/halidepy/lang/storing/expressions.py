"""Making one node from what a file says, with the checks that the operators in `lang` would have made.

Each function's parameters are named after the attributes that the writer takes from such a node.
"""

from __future__ import annotations

import string

from halidepy.ir.build import is_op
from halidepy.ir.expr import Apply, Call, Const, Effect, Expr, Variable
from halidepy.ir.foreign import Symbol
from halidepy.ir.function import Domain, Parameter, Source
from halidepy.ir.message import ErrorCode, Message
from halidepy.ir.ops import COMPARISONS, ROUNDINGS, STRICT_FORM, TRANSCENDENTALS, Op
from halidepy.ir.schedule import ONCE, OUTERMOST
from halidepy.ir.types import BOOL, I32, Number, Type
from halidepy.ir.verify import _is_well_typed
from halidepy.lang.expr.rdom import RVar
from halidepy.lang.storing.limits import MAX_DIMENSIONS, MAX_OPERANDS, require, require_at_most

OWNERS = {"rvar": RVar("r")._node.owner, "outermost": OUTERMOST.owner, "once": ONCE.owner}
"""Those of the variables that only name loops."""

_ON_FLOATS = {*ROUNDINGS, *TRANSCENDENTALS, *STRICT_FORM.values(), Op.NEG, Op.ABS, Op.SQRT}
_ON_INTEGERS = {Op.MOD, Op.ABSD, Op.SHL, Op.SHR, Op.POPCOUNT, Op.CLZ, Op.CTZ}
_ON_BITS = {Op.AND, Op.OR, Op.XOR, Op.NOT}
_BINARY = {Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.MIN, Op.MAX, Op.ABSD, Op.POW, Op.ATAN2, Op.SHL, Op.SHR}
_BINARY |= {Op.AND, Op.OR, Op.XOR, *COMPARISONS, *STRICT_FORM.values()}


def is_value_of(type_: Type, value: object) -> bool:
    if type_.is_float:
        return isinstance(value, float)
    return isinstance(value, int) and type_.holds(value, value)


def is_extern_part(node: Expr) -> bool:
    return is_op(node, Op.EXTERN) or is_op(node, Op.WINDOW)


def parameter(name: str, type: Type, dimensions: int | None) -> Parameter:
    require((dimensions or 0) >= 0, f"{name} has a negative number of dimensions")
    require_at_most(dimensions or 0, MAX_DIMENSIONS, "dimensions in one buffer")
    return Parameter(name, type, dimensions)


def symbol(name: str) -> Symbol:
    require(name.isascii() and name.isidentifier(), f"{name!r} is not the name of a function in C")
    return Symbol(name)


def const(type: Type, value: Number) -> Expr:
    require(is_value_of(type, value), f"{value} is not a value of {type}")
    return Const(type, value)


def variable(name: str, owner: object, type: Type) -> Expr:
    is_known = owner is None or isinstance(owner, Domain | Parameter) or any(owner is each for each in OWNERS.values())
    require(is_known, f"the variable {name} belongs to something that has no variables")
    node = Variable(name, owner, type)
    exists = node in owner.variables() if isinstance(owner, Parameter) else name and type is I32
    require(exists, f"there can be no variable {name!r} of the type {type}")
    return node


def apply(op: Op, args: tuple[Expr, ...], type: Type) -> Expr:
    _check_operands(args, may_be_windows=op is Op.EXTERN)
    require(_has_the_right_count(op, len(args)), f"{op.name} has {len(args)} operands")
    node = Apply(op, args, type)
    if op is Op.EXTERN:
        routine, *arguments = args
        require(isinstance(routine, Variable) and isinstance(routine.owner, Symbol), "an extern stage has no function")
        require(all(is_op(each, Op.WINDOW) or not each.reads_data for each in arguments), "an extern scalar reads data")
    else:
        require(_is_well_typed(node) and _suits_its_types(node), f"{op.name} has operands of the wrong types")
    return node


def _has_the_right_count(op: Op, count: int) -> bool:
    if op in (Op.PACK, Op.EXTERN, Op.WINDOW):
        return count >= 1
    return count == {Op.UNDEF: 0, Op.SELECT: 3}.get(op, 2 if op in _BINARY else 1)


def _suits_its_types(node: Apply) -> bool:
    """The verifier sees that types agree with each other. This sees that the operator is defined on them."""
    op, first = node.op, node.args[0] if node.args else node
    if op in _ON_FLOATS:
        return first.type.is_float
    if op in _ON_INTEGERS:
        return first.type.kind in ("int", "uint")
    if op in _ON_BITS:
        return not first.type.is_float
    if op in COMPARISONS or op is Op.LIKELY:
        return node.type is BOOL
    if op is Op.REINTERPRET:
        return first.type.bits == node.type.bits
    if op is Op.WINDOW:
        reads = {(each.source, each.element) if isinstance(each, Call) else None for each in node.args}
        return len(reads) == 1 and None not in reads and not any(i.reads_data for each in node.args for i in each.args)
    return True


def call(type: Type, source: Source, args: tuple[Expr, ...], element: int) -> Expr:
    """A Func may not be defined yet, so `checks` compares the call with its source."""
    _check_operands(args)
    node = Call(type, source, args, element)
    require(_is_well_typed(node), f"{source.name} is called at coordinates that are not i32")
    return node


def effect(message: Message, args: tuple[Expr, ...]) -> Expr:
    _check_operands(args)
    require(len(args) >= 2 and args[1].type is BOOL, "a print or a check has no condition")
    require(message.kind in ("fault", "print"), f"a message is of the compiler's own kind, {message.kind}")
    require(message.code is not ErrorCode.SUCCESS, "a fault has the code for success")
    for template in (message.text, message.remedy):
        require(_is_plain_template(template, len(args) - 2), f"the message {template!r} has more than {{0}}, {{1}}...")
    return Effect(message, args)


def _is_plain_template(template: str, count: int) -> bool:
    """`str.format` would also follow `{0.__class__}`, and fill memory for `{0:9999999999}`."""
    try:
        fields = [parts[1:] for parts in string.Formatter().parse(template) if parts[1] is not None]
    except ValueError:
        return False
    return set(fields) <= {(str(position), "", None) for position in range(count)}


def _check_operands(args: tuple[Expr, ...], may_be_windows: bool = False) -> None:
    require_at_most(len(args), MAX_OPERANDS, "operands in one node")
    for arg in args:
        require(not is_extern_part(arg) or (may_be_windows and is_op(arg, Op.WINDOW)), "an extern stage is an operand")
