"""Shorthand for the nodes that passes build most. Arithmetic is written with Python's operators."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from halidepy.ir.expr import FALSE, TRUE, Apply, Const, Expr
from halidepy.ir.ops import Op
from halidepy.ir.types import I32, Number, Type


def integer(value: int) -> Const:
    return Const(I32, value)


def as_int(expr: Expr | None) -> int | None:
    """The value of an integer constant, or None for anything else."""
    return expr.value if isinstance(expr, Const) and isinstance(expr.value, int) else None


def is_op(expr: Expr, op: Op) -> bool:
    return isinstance(expr, Apply) and expr.op is op


def minimum(a: Expr, b: Expr | Number) -> Expr:
    return Apply(Op.MIN, (a, a.like(b)))


def maximum(a: Expr, b: Expr | Number) -> Expr:
    return Apply(Op.MAX, (a, a.like(b)))


def clamp(value: Expr, low: Expr | Number, high: Expr | Number) -> Expr:
    return maximum(minimum(value, high), low)


def lt(a: Expr, b: Expr | Number) -> Expr:
    return Apply(Op.LT, (a, a.like(b)))


def le(a: Expr, b: Expr | Number) -> Expr:
    return Apply(Op.LE, (a, a.like(b)))


def ge(a: Expr, b: Expr | Number) -> Expr:
    return le(a.like(b), a)


def eq(a: Expr, b: Expr | Number) -> Expr:
    return Apply(Op.EQ, (a, a.like(b)))


def negate(condition: Expr) -> Expr:
    return FALSE if condition is TRUE else TRUE if condition is FALSE else Apply(Op.NOT, (condition,))


def all_of(conditions: Iterable[Expr]) -> Expr:
    return _combine(Op.AND, conditions, TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return _combine(Op.OR, conditions, FALSE)


def _combine(op: Op, conditions: Iterable[Expr], identity: Expr) -> Expr:
    operands = [condition for condition in dict.fromkeys(conditions) if condition is not identity]
    return reduce(lambda a, b: Apply(op, (a, b)), operands) if operands else identity


def conjuncts(condition: Expr) -> list[Expr]:
    """The clauses that a condition ANDs together."""
    clauses, pending = [], [condition]
    while pending:
        clause = pending.pop()
        if is_op(clause, Op.AND):
            pending += reversed(clause.args)
        elif clause is not TRUE:
            clauses.append(clause)
    return clauses


def select(condition: Expr, if_true: Expr, if_false: Expr | Number) -> Expr:
    return Apply(Op.SELECT, (condition, if_true, if_true.like(if_false)))


def likely(condition: Expr) -> Expr:
    return Apply(Op.LIKELY, (condition,))


def cast(type_: Type, value: Expr) -> Expr:
    return value if value.type is type_ else Apply(Op.CAST, (value,), type_)
