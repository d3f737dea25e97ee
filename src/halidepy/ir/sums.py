"""Writing the simplifier's `Sum` back in the operators that users have, since a definition may hold no others.

Sum((x, y), (-1, 2), -3)      ->      y*2 - x - 3
"""

from __future__ import annotations

from halidepy.ir.expr import Expr, Sum


def without_sum(node: Expr) -> Expr:
    """A rule for `rewriter`. What is added comes before what is taken away."""
    if not isinstance(node, Sum):
        return node
    terms = [(atom if abs(k) == 1 else atom * abs(k), k > 0) for atom, k in zip(node.args, node.coefficients)]
    terms.sort(key=lambda term: not term[1])
    if not terms[0][1]:
        terms.insert(0, (node.like(node.constant), True))
    elif node.constant:
        terms.append((node.like(abs(node.constant)), node.constant > 0))
    total = terms[0][0]
    for term, is_added in terms[1:]:
        total = total + term if is_added else total - term
    return total
