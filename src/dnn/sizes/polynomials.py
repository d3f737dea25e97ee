"""Sums, products and quotients of Sizes, in a form in which equal formulas usually come out the same.

That matters because a Reshape's `-1` is `batch * length * 384 // (batch * length)`, which must be seen to be 384.
A sum that is multiplied by another Size is kept as one factor, not multiplied out, so that division can cancel it.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from typing import TYPE_CHECKING, Any

from dnn.sizes.size import Size, Terms

if TYPE_CHECKING:
    from dnn.sizes.scope import Scope

Integer = Size | int


def terms_of(value: Integer) -> Terms:
    return value.terms if isinstance(value, Size) else {(): value}


def added(a: Terms, b: Terms, factor: int = 1) -> Terms:
    """a + b * factor."""
    total = dict(a)
    for product, coefficient in b.items():
        total[product] = total.get(product, 0) + coefficient * factor
    return total


def common_factor(terms: Terms) -> int:
    """Of the coefficients, with the sign of the last product's."""
    return math.gcd(*terms.values()) * (1 if terms[max(terms)] > 0 else -1)


def multiply(scope: Scope, a: Integer, b: Integer) -> Any:
    if isinstance(a, int):
        return scope.polynomial(added({}, terms_of(b), a))
    if isinstance(b, int):
        return multiply(scope, b, a)
    (first, first_product), (second, second_product) = _factors(scope, a), _factors(scope, b)
    return _expanded(scope, {tuple(sorted(first_product + second_product)): first * second})


def floor_divide(scope: Scope, a: Integer, b: Integer) -> Any:
    if isinstance(b, int):
        return _divide_by_number(scope, a, b) if b else 0
    divisor, product = _factors(scope, b)
    coefficient, own = _factors(scope, a)
    for terms in {own: coefficient}, terms_of(a):
        if all(Counter(product) <= Counter(each) for each in terms):
            rest = {tuple((Counter(each) - Counter(product)).elements()): factor for each, factor in terms.items()}
            return _divide_by_number(scope, _expanded(scope, rest), divisor)
    low, high = scope.bounds_of(a)
    is_positive = low >= 0 and scope.bounds_of(b)[0] >= 0
    return scope.call(quotient, (a, b), (0, high) if is_positive else None)


def quotient(a: int, b: int) -> int:
    """As in Halide, dividing by zero gives zero."""
    return a // b if b else 0


def _divide_by_number(scope: Scope, a: Integer, divisor: int) -> Any:
    """What divides exactly is taken out: (4*a + b + 5) // 2 is 2*a + 2 + (b + 1) // 2."""
    if divisor < 0:
        return _divide_by_number(scope, multiply(scope, a, -1), -divisor)
    whole, rest = {}, {}
    for product, coefficient in terms_of(a).items():
        is_exact = not product or coefficient % divisor == 0
        whole[product], rest[product] = divmod(coefficient, divisor) if is_exact else (0, coefficient)
    constant = rest.pop((), 0)
    common = math.gcd(divisor, *rest.values())
    dividend = scope.polynomial({product: each // common for product, each in rest.items()})
    divisor, constant = divisor // common, constant // common
    # A convolution's output is divided again by the next: (a // 2 + 1) // 2 is (a + 2) // 4.
    if isinstance(dividend, Size) and dividend.function is operator.floordiv and not dividend.is_real:
        dividend, earlier = dividend.args
        divisor, constant = divisor * earlier, constant * earlier
    dividend = scope.polynomial(added(terms_of(dividend), {(): constant}))
    low, high = scope.bounds_of(dividend)
    part = scope.call(operator.floordiv, (dividend, divisor), (low // divisor, high // divisor))
    return scope.polynomial(added(whole, terms_of(part)))


def _factors(scope: Scope, value: Integer) -> tuple[int, tuple[int, ...]]:
    """The value as a number times a product."""
    terms = terms_of(value)
    if len(terms) == 1:
        ((product, coefficient),) = terms.items()
        return coefficient, product
    common = common_factor(terms)
    rest = scope.polynomial({product: coefficient // common for product, coefficient in terms.items()})
    if isinstance(rest, Size) and len(rest.terms) > 1:
        return common, (rest.number,)
    coefficient, product = _factors(scope, rest)
    return common * coefficient, product


def _expanded(scope: Scope, terms: Terms) -> Any:
    """A sum that is left as a product's only factor is multiplied out again."""
    total: Terms = {}
    for product, coefficient in terms.items():
        total = added(total, scope.sizes[product[0]].terms if len(product) == 1 else {product: 1}, coefficient)
    return scope.polynomial(total)
