"""Putting names and clauses into a sentence that stays short, however large the program is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias, TypeVar

from halidepy.drawing.labels import listed, printable
from halidepy.ir.expr import Variable
from halidepy.ir.function import Source
from halidepy.ir.printer import name_of
from halidepy.ir.stmt import Memory

Thing: TypeAlias = Source | Variable | Memory
Key = TypeVar("Key")

_MOST_NAMES, _MOST_CLAUSES = 4, 5


def code(text: str) -> str:
    """The page shows what is between backticks as code, so a backtick in a user's name is written as its escape."""
    return "`" + printable(text).replace("`", r"\x60") + "`"


def enumerated(parts: Iterable[str]) -> str:
    """As in "a, b and c", or "a, b, c and 5 more"."""
    every = list(dict.fromkeys(parts))
    if len(every) > _MOST_NAMES:
        return listed(every, _MOST_NAMES)
    return " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))


def named(things: Iterable[Thing]) -> str:
    return enumerated(code(name_of(each) if isinstance(each, Variable) else each.name) for each in things)


def joined(clauses: list[str]) -> str:
    if len(clauses) > _MOST_CLAUSES:
        return "; ".join(
            [*clauses[: _MOST_CLAUSES - 1], f"and so on, in {len(clauses) - _MOST_CLAUSES + 1} more cases"]
        )
    if len(clauses) < 2:
        return "".join(clauses)
    comma = "; " if len(clauses) > 2 and any("," in clause for clause in clauses) else ", "
    return comma.join([*clauses[:-1], f"and {clauses[-1]}"])


def grouped(pairs: Iterable[tuple[Thing, Key]]) -> Iterator[tuple[str, Key]]:
    """The names of the things of which the same is to be said, and what that is."""
    groups: defaultdict[Key, list[Thing]] = defaultdict(list)
    for thing, key in pairs:
        groups[key].append(thing)
    return ((named(things), key) for key, things in groups.items())
