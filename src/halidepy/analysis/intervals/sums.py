"""The intervals of sums, whose terms may move together.

With x in [0, 7], bounding each term apart gives a wide answer. Rewriting lets the `x`s cancel first:

    x - (x/4)*4       is not just in [-4, 7]:     as x % 4, it is in [0, 3]
    x - min(x, 3)     is not just in [-3, 7]:     as max(0, x - 3), it is in [0, 4]
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from halidepy.analysis.intervals.ends import Bounds, Interval, apply, end_by_end, intersection, scaled
from halidepy.analysis.linear import Linear
from halidepy.analysis.simplify import left_over, quotient_in_product, varies
from halidepy.ir.build import as_int, is_op
from halidepy.ir.expr import Apply, Const, Expr, Sum
from halidepy.ir.ops import Op

_MOST_TERMS_TO_SPLIT = 4
"""Each min or max that is taken outside the sum doubles the work."""


def interval_of_sum(node: Sum, operands: Sequence[Bounds], inner: Callable[[Expr], Interval]) -> Interval:
    total = Interval(node.like(node.constant), node.like(node.constant))
    for operand, coefficient in zip(operands, node.coefficients):
        total = end_by_end(Op.ADD, total, scaled(Op.MUL, operand.interval, Const(node.type, coefficient)))
    if len(operands) < 2:
        return total
    if found := _with_remainders(node):
        form, scale = found
        low, high = inner(form.expr(node.type))
        rounded_up = low and apply(Op.ADD, low, scale - 1)
        return intersection(total, Interval(rounded_up, high).map(lambda end: apply(Op.DIV, end, scale)))
    return intersection(total, inner(outside)) if (outside := _with_extreme_outside(node)) else total


def _with_remainders(node: Sum) -> tuple[Linear, int] | None:
    """Some multiple of the sum, and which, with each `d*(a/d)` written `a - a%d`."""
    form, quotients, scale = Linear.of(node), dict[Expr, tuple[Expr, int]](), 1
    for atom, coefficient in form.terms.items():
        if is_op(atom, Op.DIV) and (divisor := as_int(atom.args[1]) or 0) > 0 and varies(atom):
            quotients[atom] = atom, divisor
            scale = math.lcm(scale, divisor // math.gcd(divisor, coefficient))
        elif quotient := quotient_in_product(atom):
            quotients[atom] = quotient, 1
    parts = [(Linear({atom: c for atom, c in form.terms.items() if atom not in quotients}, form.constant), scale)]
    for atom, (quotient, divisor) in quotients.items():
        times = form.terms[atom] * scale // divisor
        parts += (Linear.of(quotient.args[0]), times), (Linear.of(left_over(quotient)), -times)
    may_overflow = scale > 1 and (node.reads_data or scale > 1 << 16)
    return (Linear.weighted(parts), scale) if _cancels(parts) and not may_overflow else None


def _with_extreme_outside(node: Sum) -> Expr | None:
    form = Linear.of(node)
    for atom, coefficient in form.terms.items() if len(form.terms) <= _MOST_TERMS_TO_SPLIT else ():
        if is_op(atom, Op.MIN) or is_op(atom, Op.MAX):
            sides = [[(form.without(atom), 1), (Linear.of(side), coefficient)] for side in atom.args]
            if any(_cancels(parts) or _has_extreme_that_cancels(parts) for parts in sides):
                op = Op.MIN if is_op(atom, Op.MIN) == (coefficient > 0) else Op.MAX
                return Apply(op, tuple(Linear.weighted(parts).expr(node.type) for parts in sides))
    return None


def _has_extreme_that_cancels(parts: Sequence[tuple[Linear, int]]) -> bool:
    """As in `clamp(x, 0, 5) - x`, where the `x` is two deep."""
    rest, (side, coefficient) = parts
    inner = (arg for atom in side.terms if is_op(atom, Op.MIN) or is_op(atom, Op.MAX) for arg in atom.args)
    return any(_cancels([rest, (Linear.of(arg), coefficient)]) for arg in inner)


def _cancels(parts: Sequence[tuple[Linear, int]]) -> bool:
    """Whether some varying atom comes with both signs."""
    signs = {(atom, coefficient * weight > 0) for form, weight in parts for atom, coefficient in form.terms.items()}
    return any((atom, not sign) in signs and varies(atom) for atom, sign in signs)
