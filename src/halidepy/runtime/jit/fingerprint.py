"""A program's structure, with its names and source lines left out: what its machine code depends on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields
from enum import Enum
from functools import cache
from operator import attrgetter
from typing import Any

from halidepy.errors import Site
from halidepy.ir.expr import Apply, Call, Const, Effect, Expr, Sum, Variable
from halidepy.ir.foreign import Symbol
from halidepy.ir.function import Function, Parameter, Source
from halidepy.ir.program import Program
from halidepy.ir.schedule import OUTERMOST
from halidepy.ir.traverse import postorder

_PLAIN = frozenset({type(None), bool, int, str})


@cache
def _fields_of(record: type) -> Callable[[object], tuple[object, ...]]:
    return attrgetter(*(field.name for field in fields(record)))


class Fingerprint:
    """Things that have only an identity are numbered in the order in which they are met.

    Two programs with the same `tokens` have their `sources` and `sites` in the same order, so a cached message can
    name either by its position.
    """

    def __init__(self, program: Program) -> None:
        self.tokens: list[object] = []
        self.sources: dict[Source, int] = {}
        self.sites: list[Site] = []
        self._nodes: dict[Expr, int] = {OUTERMOST: 0}
        self._add(program)

    def _add(self, item: Any) -> None:
        kind: Any = type(item)
        if kind in _PLAIN or isinstance(item, Enum):
            self.tokens.append(item if kind in _PLAIN else item.name)
        elif isinstance(item, Expr):
            if item not in self._nodes:
                for node in postorder([item], self._nodes):
                    self._add_node(node)
            self.tokens.append((self._nodes[item],))
        elif kind is Site:
            self.sites.append(item)
            self.tokens.append(())
        elif kind is Function or isinstance(item, Parameter):
            details = (item.type, item.dimensions, kind is Symbol) if kind is not Function else ()
            self.tokens.append(("source", self.sources.setdefault(item, len(self.sources)), *details))
        else:
            parts = item if isinstance(item, tuple) else item.items() if kind is dict else _fields_of(kind)(item)
            self.tokens.append((kind.__name__, len(parts)))
            for part in parts:
                self._add(part)

    def _add_node(self, node: Expr) -> None:
        detail: object = None
        match node:
            case Const():
                detail = repr(node.value)
            case Apply():
                detail = node.op.name
            case Sum():
                detail = node.coefficients, node.constant
            case Call():
                detail = node.source, node.element
            case Effect():
                detail = node.message
            case Variable() if isinstance(node.owner, Parameter):
                detail = node.owner, node.name
        self.tokens.append((type(node).__name__, node.type, *(self._nodes[arg] for arg in node.args)))
        self._add(detail)
        self._nodes[node] = len(self._nodes)
