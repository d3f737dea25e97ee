"""Replaying a trace's arithmetic for another input. It is written out as a Python function, with a line for each Size:

def replay(symbols):
    size_0 = symbols[0]
    if not 3 <= size_0 <= 2147483647: return None
    size_2 = size_0 + 1
    size_3 = size_2 // 2
    return [size_3 - 1]
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from dnn.sizes.polynomials import quotient
from dnn.sizes.scope import Scope
from dnn.sizes.size import Size

_FORMS: dict[Any, str] = {
    operator.add: "{0} + {1}",
    operator.floordiv: "{0} // {1}",
    quotient: "{1} and {0} // {1}",
    min: "{1} if {1} < {0} else {0}",
    max: "{1} if {1} > {0} else {0}",
}
"""A call takes several times as long as an operator."""


class Replay:
    """Only integers are written into the source. Anything else is handed to it as an object."""

    def __init__(self, scope: Scope, wanted: Sequence[Any]) -> None:
        self._objects: dict[str, Any] = {}
        wanted = [scope.simplified(each) for each in wanted]
        lines = []
        for size in _needed(scope, [*(scope.sizes[number] for number in scope.guards), *wanted]):
            lines.append(f"{self._text(size)} = {self._formula(size, scope)}")
            if size.number in scope.guards:
                low, high = scope.guards[size.number]
                lines.append(f"if not {low} <= {self._text(size)} <= {high}: return None")
        lines.append(f"return [{', '.join(map(self._text, wanted))}]")
        self.source = "\n    ".join(["def replay(symbols):", *lines])
        namespace: dict[str, Any] = {}
        exec(self.source, self._objects, namespace)
        self._replay = namespace["replay"]

    def __call__(self, symbols: Sequence[Any]) -> list[Any] | None:
        """The value of each that was wanted, or None if a guard fails."""
        try:
            values: list[Any] | None = self._replay(symbols)
        except (ArithmeticError, ValueError):  # A formula met a value that a guard further down refuses.
            return None
        return values

    def _formula(self, size: Size, scope: Scope) -> str:
        if size.symbol is not None:
            return f"symbols[{size.symbol}]"
        if size.function:
            args = list(map(self._text, size.args))
            form = _FORMS.get(size.function)
            return form.format(*args) if form else f"{self._text(size.function)}({', '.join(args)})"
        terms = (
            " * ".join([*[str(factor)] * (factor != 1 or not product), *(self._text(scope.sizes[n]) for n in product)])
            for product, factor in size.terms.items()
        )
        return " + ".join(terms).replace("+ -1 * ", "- ").replace("+ -", "- ")

    def _text(self, value: Any) -> str:
        if isinstance(value, Size):
            return f"size_{value.number}"
        if type(value) is int:
            return str(value)
        name = f"{'function' if callable(value) else 'constant'}_{len(self._objects)}"
        self._objects[name] = value
        return name


def _needed(scope: Scope, roots: Iterable[Any]) -> list[Size]:
    """These Sizes and all that they depend on, each after those that it does."""
    numbers = {each.number for each in roots if isinstance(each, Size)}
    for size in reversed(scope.sizes):
        if size.number in numbers:
            numbers.update(number for product in size.terms for number in product)
            numbers.update(arg.number for arg in size.args if isinstance(arg, Size))
    return [scope.sizes[number] for number in sorted(numbers)]
