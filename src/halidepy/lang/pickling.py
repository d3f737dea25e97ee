"""Pickling a graph of Funcs without recursing along it.

Pickle follows references by recursion, so a long chain of Funcs or a deep expression would overflow the stack. A
Function therefore pickles as an empty shell, and whatever holds one sends `Records` with it to fill the shells in.
"""

from __future__ import annotations

import copyreg
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from halidepy.ir.expr import Call, Effect, Expr, Variable
from halidepy.ir.function import Domain, FuncRecord, Function, Parameter
from halidepy.ir.traverse import postorder

copyreg.pickle(Function, lambda function: (Function, (function.name,)))

carried_requirements: weakref.WeakKeyDictionary[Function, tuple[Expr, ...]] = weakref.WeakKeyDictionary()
"""Those that a Generator's outputs take into any pipeline that uses them. They are pickled with their Funcs."""


class Records:
    """Pickles all that can be reached from some Functions, Parameters and nodes. Put it before them."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.roots = tuple(roots)

    def __reduce__(self) -> tuple[Any, ...]:
        reached = reachable(self.roots)
        nodes = postorder(item for item in reached if isinstance(item, Expr))
        functions = [item for item in reached if isinstance(item, Function)]
        contents = [(each, each.record, each.frozen, carried_requirements.get(each, ())) for each in functions]
        return _fill, (nodes, contents)


def _fill(nodes: list[Expr], contents: list[tuple[Function, FuncRecord, bool, tuple[Expr, ...]]]) -> None:
    """The nodes were listed only so that each would find its operands already pickled."""
    for function, record, frozen, requirements in contents:
        function.record, function.frozen = record, frozen
        if requirements:
            carried_requirements[function] = requirements


def reachable(roots: tuple[object, ...]) -> list[object]:
    reached: dict[int, object] = {}
    pending = list(roots)
    while pending:
        item = pending.pop()
        if id(item) not in reached:
            reached[id(item)] = item
            pending += _parts(item)
    return list(reached.values())


def _parts(item: object) -> Iterator[object]:
    match item:
        case Function():
            yield from (item.record, *carried_requirements.get(item, ()))
        case Parameter():
            yield item.record
        case Call():
            yield from (item.source, *item.args)
        case Effect():
            yield from (item.message.subject, *item.args)
        case Variable():
            yield item.owner
        case Expr():
            yield from item.args
        case Domain():
            yield from (*item.ranges.values(), *item.predicates)
        case tuple():
            yield from item
        case _ if is_dataclass(item):
            yield from (getattr(item, field.name) for field in fields(item))
