"""Skip the stores of values that are `undef`.

f(x) = select(x < 3, undef, 7)      ->      if ~(x < 3): f(x) = 7
"""

from __future__ import annotations

from collections.abc import Iterator

from halidepy.analysis.simplify import simplify
from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, is_op, select
from halidepy.ir.expr import FALSE, TRUE, Call, Expr
from halidepy.ir.ops import Op
from halidepy.ir.traverse import fold, rebuild
from halidepy.lower.state import Lowering


def remove_undef(lowering: Lowering) -> Lowering:
    memo: dict[Expr, tuple[Expr, Expr]] = {}

    def rule(stmt: s.Stmt) -> Iterator[s.Stmt]:
        if not isinstance(stmt, s.Provide):
            yield stmt
            return
        values, conditions = zip(*(fold(value, _value_and_whether_defined, memo) for value in stmt.values))
        if all(condition is TRUE for condition in conditions):
            yield stmt
        elif len(set(conditions)) == 1:
            yield s.If(simplify(conditions[0]), (s.Provide(stmt.func, stmt.args, values),))
        else:  # an element that is undefined keeps its value
            kept = (Call(value.type, stmt.func, stmt.args, element) for element, value in enumerate(values))
            yield s.Provide(stmt.func, stmt.args, tuple(map(select, conditions, values, kept)))

    return lowering.with_body(s.map_statements(lowering.body, rule))


def _value_and_whether_defined(node: Expr, operands: list[tuple[Expr, Expr]]) -> tuple[Expr, Expr]:
    if is_op(node, Op.UNDEF):
        return node.like(0), FALSE
    if all(defined is TRUE for _, defined in operands):
        return node, TRUE
    values, defined = zip(*operands)
    if is_op(node, Op.SELECT):
        return rebuild(node, values), all_of([defined[0], select(values[0], defined[1], defined[2])])
    return rebuild(node, values), all_of(defined)
