"""`Scope`: all the Sizes of one trace, their values for the input in hand, and what the trace has assumed of them."""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from contextvars import Token
from typing import Any, NamedTuple

from dnn.sizes import polynomials
from dnn.sizes.polynomials import Integer, added, common_factor, terms_of
from dnn.sizes.size import Size, Terms, active_scope

Bounds = tuple[int, int]
ANY: Bounds = -(2**63), 2**63 - 1
EXTENTS: Bounds = 0, 2**31 - 1


class Guess(NamedTuple):
    """What a Size is expected to be in later calls. Tiles are chosen for it, and no result depends on it."""

    typical: Any
    is_open: bool
    """False if it follows from sizes that the model declares, and so will probably never change."""


class Scope:
    """Sizes can be used only inside `with scope:`. One thread at a time may be inside."""

    def __init__(self) -> None:
        self.sizes: list[Size] = []
        self.values: list[Any] = []
        self.guesses: list[Guess] = []
        self.guards: dict[int, Bounds] = {}
        """Every guard says that some Size, given by its number, lies in a range."""
        self.replacements: dict[int, Any] = {}
        """Where a guard says that two formulas are equal, the simpler stands for the other from then on."""
        self._bounds: list[Bounds] = []
        self._linear: dict[int, tuple[int, Size, int]] = {}
        """Polynomials as `factor * core + constant`, so that a guard on `a - 3` also tells of `2*a`."""
        self._made: dict[Hashable, Size] = {}
        self._applied: dict[Hashable, Any] = {}
        self._symbol_count = 0
        self._tokens: list[Token[Scope]] = []

    def __enter__(self) -> Scope:
        self._tokens.append(active_scope.set(self))
        return self

    def __exit__(self, *problem: object) -> None:
        active_scope.reset(self._tokens.pop())

    def continued(self, symbols: Sequence[Any]) -> Scope:
        """A scope for the rest of the network, in a call whose symbols have these values and pass the guards."""
        later = Scope()
        vars(later).update({name: copy.copy(part) for name, part in vars(self).items()})
        later.values, later.guards, later._tokens = [], {}, []
        for size in self.sizes:
            value = self._evaluate(size, later.values.__getitem__) if size.symbol is None else symbols[size.symbol]
            later.values.append(value)
        return later

    # Making Sizes

    def symbol(self, name: Hashable, value: float, guess: Guess | None = None, bounds: Bounds = EXTENTS) -> Any:
        if (size := self._made.get(key := ("symbol", name))) is None:
            size = self._made[key] = Size(len(self.sizes))
            size.symbol, size.is_real = self._symbol_count, isinstance(value, float)
            self._symbol_count += 1
            self._append(size, value, guess or Guess(value, True), bounds)
        return self.simplified(size)

    def call(self, function: Callable[..., Any], args: Sequence[Any], bounds: Bounds | None = None) -> Any:
        """The function must have no effects, and be the same object each time that a layer is traced."""
        args = tuple(map(self.simplified, args))
        if not any(isinstance(arg, Size) for arg in args):
            return function(*args)
        if bounds and bounds[0] == bounds[1]:
            return bounds[0]
        if (size := self._made.get(key := (function, *map(_key, args)))) is None:
            size = Size(len(self.sizes))
            size.function, size.args = function, args
            self._made[key] = self._add(size, [arg.number for arg in args if isinstance(arg, Size)], bounds or ANY)
        return self.simplified(size)

    def polynomial(self, terms: Terms) -> Any:
        moving = {product: coefficient for product, coefficient in terms.items() if product and coefficient}
        constant = terms.get((), 0)
        if not moving:
            return constant
        factor = common_factor(moving)
        core = self._with_terms({product: coefficient // factor for product, coefficient in moving.items()})
        if (simpler := self.simplified(core)) is not core:
            return self.polynomial(added({(): constant}, terms_of(simpler), factor))
        size = self._with_terms(moving | {(): constant} if constant else moving)
        if size is not core:
            self._linear[size.number] = factor, core, constant
        return self.simplified(size)

    def _with_terms(self, terms: Terms) -> Size:
        if len(terms) == 1 and len(product := max(terms)) == 1 and terms[product] == 1:
            return self.sizes[product[0]]
        if (size := self._made.get(key := frozenset(terms.items()))) is None:
            size, low, high = Size(len(self.sizes)), 0, 0
            size.terms = terms
            for product, coefficient in terms.items():
                ends = [coefficient]
                for number in product:
                    ends = [a * b for a in (min(ends), max(ends)) for b in self.bounds_of(self.sizes[number])]
                low, high = low + min(ends), high + max(ends)
            self._made[key] = self._add(size, [number for product in terms for number in product], (low, high))
        return size

    def _add(self, size: Size, inputs: Sequence[int], bounds: Bounds) -> Size:
        value = self._evaluate(size, self.values.__getitem__)
        try:
            typical = self._evaluate(size, lambda number: self.guesses[number].typical)
        except (ArithmeticError, ValueError):  # The guesses need not make an input that the model takes.
            typical = value
        size.is_real = isinstance(value, float)
        self._append(size, value, Guess(typical, any(self.guesses[number].is_open for number in inputs)), bounds)
        return size

    def _append(self, size: Size, value: Any, guess: Guess, bounds: Bounds) -> None:
        self.sizes.append(size)
        self.values.append(value)
        self.guesses.append(guess)
        self._bounds.append(bounds)

    @staticmethod
    def _evaluate(size: Size, value_of: Callable[[int], Any]) -> Any:
        if size.function:
            return size.function(*(value_of(arg.number) if isinstance(arg, Size) else arg for arg in size.args))
        return sum(coefficient * math.prod(map(value_of, product)) for product, coefficient in size.terms.items())

    # Arithmetic

    def simplified(self, value: Any) -> Any:
        """The simplest formula that is known to equal this."""
        while isinstance(value, Size) and value.number in self.replacements:
            value = self.replacements[value.number]
        return value

    def bounds_of(self, value: Integer) -> Bounds:
        """What the value lies between, as long as the guards hold."""
        if not isinstance(value, Size):
            return value, value
        if value.number not in self._linear:
            return self._bounds[value.number]
        factor, core, constant = self._linear[value.number]
        low, high = sorted(factor * end + constant for end in self._bounds[core.number])
        return low, high

    def apply(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        """An arithmetic operator, `min` or `max`."""
        a, b = self.simplified(a), self.simplified(b)
        if (key := (function, _key(a), _key(b))) not in self._applied:
            self._applied[key] = self._apply(function, a, b)
        return self.simplified(self._applied[key])

    def _apply(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
        if function is operator.truediv or _is_real(a) or _is_real(b):
            return self.call(function, (a, b))
        if function is operator.mul:
            return polynomials.multiply(self, a, b)
        if function is operator.floordiv:
            return polynomials.floor_divide(self, a, b)
        if function is operator.mod:
            return a - a // b * b
        if function is min or function is max:
            (a_low, a_high), (b_low, b_high) = self.bounds_of(a), self.bounds_of(b)
            low, high = self.bounds_of(a - b)
            if high <= 0 or low >= 0:
                return a if (high <= 0) is (function is min) else b
            return self.call(function, (a, b), (function(a_low, b_low), function(a_high, b_high)))
        return self.polynomial(added(terms_of(a), terms_of(b), 1 if function is operator.add else -1))

    # Guards

    def compare(self, function: Callable[[Any, Any], bool], a: Any, b: Any) -> bool:
        """The answer for the input in hand. Unless it is so for every input, it becomes a guard."""
        a, b = self.simplified(a), self.simplified(b)
        if _is_real(a) or _is_real(b):
            return bool(self.pin(self.call(_holds, (function, a, b), (0, 1))))
        difference = self.apply(operator.sub, a, b)
        value = self.values[difference.number] if isinstance(difference, Size) else difference
        answer, (low, high) = function(value, 0), self.bounds_of(difference)
        below, at_zero, above = (function(sign, 0) == answer for sign in (-1, 0, 1))
        if below and above and low < 0 < high:  # Only `!=` is not a range.
            self.pin(self.call(_holds, (operator.ne, difference, 0), (0, 1)))
        elif below and above:
            self._assume(difference, *((1, high) if value > 0 else (low, -1)))
        else:
            self._assume(difference, low if below else 1 - at_zero, high if above else at_zero - 1)
            if not (below or above):
                self._learn_equal(a, b, difference)
        return answer

    def pin(self, value: Any) -> Any:
        """The value for the input in hand, with a guard that it is always so."""
        if isinstance(size := self.simplified(value), Size):
            value = self.values[size.number]
            self.compare(_are_identical if size.is_real else operator.eq, size, value)
            return value
        return size

    def _assume(self, value: Integer, low: int, high: int) -> None:
        if isinstance(value, Size):
            factor, core, constant = self._linear.get(value.number, (1, value, 0))
            low, high = (low - constant, high - constant) if factor > 0 else (constant - high, constant - low)
            known = self._bounds[core.number]
            narrowed = max(known[0], -(-low // abs(factor))), min(known[1], high // abs(factor))
            if narrowed != known:
                self._bounds[core.number] = self.guards[core.number] = narrowed

    def _learn_equal(self, a: Integer, b: Integer, difference: Integer) -> None:
        """Of two equal formulas the earlier is kept, so none ever comes to stand for a part of itself."""
        if not isinstance(difference, Size):
            return
        _, core, _ = self._linear.get(difference.number, (1, difference, 0))
        latest = max(number for product in difference.terms for number in product)
        uses = {product: coefficient for product, coefficient in difference.terms.items() if latest in product}
        if len(core.terms) == 1:
            self.replacements[core.number] = self.values[core.number]
        elif uses in ({(latest,): 1}, {(latest,): -1}):
            self.replacements[latest] = self.polynomial(added({(latest,): 1}, difference.terms, -uses[latest,]))
        elif isinstance(a, Size) and isinstance(b, Size):
            earlier, later = sorted([a, b], key=lambda size: self._linear.get(size.number, (1, size))[1].number)
            self.replacements[later.number] = earlier
        else:
            self.replacements[core.number] = self.values[core.number]


def _key(value: Any) -> tuple[type, Any]:
    """Comparing Sizes themselves would add guards. The type tells 2 from 2.0."""
    return (Size, value.number) if isinstance(value, Size) else (type(value), value)


def _is_real(value: Any) -> bool:
    return value.is_real if isinstance(value, Size) else isinstance(value, float)


def _holds(comparison: Callable[[Any, Any], bool], a: Any, b: Any) -> int:
    return int(comparison(a, b))


def _are_identical(a: float, b: float) -> bool:
    return a == b or (math.isnan(a) and math.isnan(b))
