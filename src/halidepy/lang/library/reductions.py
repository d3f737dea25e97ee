"""Reductions written as expressions. Each makes a Func with one update, and returns a call to it.

    f[x] = sum(g[x + r])        sum[x] = 0;  sum[x] += g[x + r];  f[x] = sum[x]

All take `(expr)`, which runs over the one RDom that `expr` mentions, or `(rdom, expr)`. A name may follow.
"""

from __future__ import annotations

from typing import Any

from halidepy.errors import HalideError
from halidepy.ir import expr as ir
from halidepy.ir.function import Function
from halidepy.ir.ops import Op
from halidepy.ir.traverse import substitute
from halidepy.ir.types import Number
from halidepy.lang.definition import define_pure, define_update, is_pure_var, sole_domain, variables_in
from halidepy.lang.expr import infix
from halidepy.lang.expr.expr import Expr, Var, as_node
from halidepy.lang.expr.rdom import RDom, domain_of

_REMEDY = (
    "Reduce over an RDom, as in r = hl.RDom([(0, 8)]) and hl.sum(f[r.x])."
    " To combine a few values, use +, *, hl.min or hl.max."
)


class _Reduction:
    """Its Func has a dimension for each Var in the term, and for each RVar of an enclosing reduction."""

    def __init__(self, name: str, args: tuple[Any, ...], rdom: RDom | None, expr: Any) -> None:
        if args and isinstance(args[-1], str):
            args, name = args[:-1], args[-1]
        operands = [operand for operand in (rdom, *args, expr) if operand is not None]
        if len(operands) != 1 and not (len(operands) == 2 and isinstance(operands[0], RDom)):
            raise HalideError(f"{name} takes an expression, or an RDom and an expression.", _REMEDY)
        term = as_node(operands[-1])
        domain = operands[0].domain() if len(operands) == 2 else sole_domain(f"The expression in {name}", [term])
        if domain is None:
            raise HalideError(f"The expression in {name} uses no RDom.", _REMEDY)
        self.domain, self.function = domain, Function(name)
        outer = {
            variable: variable if is_pure_var(variable) else Var()._node
            for variable in variables_in([term, *domain.predicates])
            if is_pure_var(variable) or domain_of(variable) not in (None, domain)
        }
        self.call_args, self.vars, self.term = tuple(outer), tuple(outer.values()), substitute(term, outer)

    def start(self, *values: ir.Expr) -> list[ir.Expr]:
        """Define the initial state, and return the state as the update reads it."""
        define_pure(self.function, self.vars, values)
        return self._calls(self.vars)

    def step(self, *values: ir.Expr) -> tuple[Expr, ...]:
        """Define the update, and return the result."""
        define_update(self.function, self.vars, values, self.domain)
        return tuple(map(Expr, self._calls(self.call_args)))

    def _calls(self, args: tuple[ir.Expr, ...]) -> list[ir.Expr]:
        types = self.function.record.types
        return [ir.Call(type_, self.function, args, element) for element, type_ in enumerate(types)]

    def fold(self, op: Op, identity: Number) -> Expr:
        (total,) = self.start(ir.Const(self.term.type, identity))
        return self.step(infix.binary(op, total, self.term))[0]

    def extremum(self, op: Op) -> Expr:
        return self.fold(op, self._worst(op))

    def search(self, op: Op) -> tuple[Expr, ...]:
        rvars = list(self.domain.ranges)
        state = self.start(*[ir.ZERO] * len(rvars), ir.Const(self.term.type, self._worst(op)))
        is_better = ir.Apply(Op.LT, (self.term, state[-1]) if op is Op.MIN else (state[-1], self.term))
        return self.step(*(ir.Apply(Op.SELECT, (is_better, new, old)) for new, old in zip([*rvars, self.term], state)))

    def _worst(self, op: Op) -> Number:
        return self.term.type.highest if op is Op.MIN else self.term.type.lowest


def sum(*args: Any, rdom: RDom | None = None, expr: Any = None, name: str = "sum") -> Expr:
    """The total over an RDom, in the term's own type.

    `sum(expr)` runs over the one RDom that `expr` mentions, and `sum(rdom, expr)` over the one given. It makes a Func,
    which `name` names. Nothing widens by itself, so cast narrow terms first.
    """
    return _Reduction(name, args, rdom, expr).fold(Op.ADD, 0)


def product(*args: Any, rdom: RDom | None = None, expr: Any = None, name: str = "product") -> Expr:
    """The product over an RDom, in the term's own type. The arguments are as for `sum`."""
    return _Reduction(name, args, rdom, expr).fold(Op.MUL, 1)


def minimum(*args: Any, rdom: RDom | None = None, expr: Any = None, name: str = "minimum") -> Expr:
    """The least value over an RDom, with arguments as for `sum`. For the lesser of two values, use `min`."""
    return _Reduction(name, args, rdom, expr).extremum(Op.MIN)


def maximum(*args: Any, rdom: RDom | None = None, expr: Any = None, name: str = "maximum") -> Expr:
    """The greatest value over an RDom, with arguments as for `sum`. For the greater of two values, use `max`."""
    return _Reduction(name, args, rdom, expr).extremum(Op.MAX)


def argmin(*args: Any, rdom: RDom | None = None, expr: Any = None, name: str = "argmin") -> tuple[Expr, ...]:
    """The coordinates in an RDom of the first least value, then that value. The arguments are as for `sum`."""
    return _Reduction(name, args, rdom, expr).search(Op.MIN)


def argmax(*args: Any, rdom: RDom | None = None, expr: Any = None, name: str = "argmax") -> tuple[Expr, ...]:
    """The coordinates in an RDom of the first greatest value, then that value. The arguments are as for `sum`."""
    return _Reduction(name, args, rdom, expr).search(Op.MAX)
