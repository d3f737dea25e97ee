"""Rewriting expressions into the forms that a listing shows. They have the same values, and are never compiled.

in.min.0 + in.extent.0 - 1      in.max.0
a + b - 1, a + b + 1            (a + b) - 1, (a + b) + 1, so that a + b can be named once
"""

from __future__ import annotations

from halidepy.ir.build import as_int, is_op
from halidepy.ir.expr import Expr, Sum, Variable
from halidepy.ir.function import Parameter
from halidepy.ir.ops import Op


def shorthand(node: Expr) -> Expr:
    """Of a node whose operands have been rewritten."""
    if isinstance(node, Sum):
        return _with_constant_apart(_with_maxes(node))
    if is_op(node, Op.SUB) and as_int(node.args[1]) == 1 and is_op(node.args[0], Op.ADD):
        a, b = node.args[0].args
        return _max_of(a, b) or _max_of(b, a) or node
    return node


def _max_of(first: Expr, extent: Expr) -> Variable | None:
    """The last coordinate, if these are the min and the extent of one dimension of a buffer."""
    if isinstance(first, Variable) and isinstance(buffer := first.owner, Parameter):
        for dimension in range(buffer.dimensions or 0):
            if (first, extent) == buffer.shape(dimension)[:2]:
                return Variable(f"max.{dimension}", buffer)
    return None


def _with_maxes(node: Sum) -> Expr:
    terms, constant = dict(zip(node.args, node.coefficients)), node.constant
    variables = [arg for arg in node.args if isinstance(arg, Variable) and isinstance(arg.owner, Parameter)]
    for first in variables:
        for extent in variables:
            if terms.get(first, 0) == terms.get(extent) and (last := _max_of(first, extent)):
                del terms[extent]
                terms = {last if term is first else term: c for term, c in terms.items()}
                constant += terms[last]
    if len(terms) == len(node.args):
        return node
    is_bare = list(terms.values()) == [1] and not constant
    return next(iter(terms)) if is_bare else Sum(tuple(terms), tuple(terms.values()), constant)


def _with_constant_apart(node: Expr) -> Expr:
    if isinstance(node, Sum) and node.constant and len(node.args) > 1:
        return Sum((Sum(node.args, node.coefficients, 0),), (1,), node.constant)
    return node
