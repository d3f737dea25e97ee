"""What differs between two listings, statement by statement and then word by word.

    for x in range(n):             for x in range(n):               for x in range(n):
      a = x + 1            and       f[x + 1] = 0       give      -   a = x + 1
      f[a] = 0                                                    -   f[(a)] = 0             with the words in
                                                                  +   f[(x + 1)] = 0         parentheses marked

A statement is compared by its words alone. So one that has only moved to another depth, or is wrapped at other places,
has not changed.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple, TypeAlias

Sign: TypeAlias = Literal[" ", "-", "+"]

_WORD = re.compile(r"[\w.$']+|[<>=!]=|<<|>>|(?!,\s*[)\]])\S")
"""A name, a number or an operator. A comma just before a closing bracket comes only from wrapping."""
_NUMBERING = re.compile(r"(?<=\bt)\d+\b|'\d+")
"""The printer numbers temporaries and namesakes afresh in each listing, which is no change to the program."""
_HEADING = re.compile(r":(  # [^\n]*)?$")
"""The end of a statement that has a body."""
_LEAST_LIKENESS = 0.4
_FURTHEST_SEARCH = 40
"""A statement's new version is sought only so far either side of its own place, or long listings would be slow."""


class Row(NamedTuple):
    """One line of the page."""

    sign: Sign
    """A minus if the line was removed, and a plus if it was added."""
    pieces: tuple[str, ...]
    """Its text, cut so that every second piece is to be marked."""
    is_continuation: bool
    """Whether it carries on the statement of the line above."""


class _Statement:
    def __init__(self, text: str) -> None:
        self.text, self.has_body = text, bool(_HEADING.search(text))
        self.unwrapped = _without_wrapping_parentheses(text)
        self.words = tuple(_WORD.findall(_NUMBERING.sub("", self.unwrapped)))

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(word for word in self.words if word[0].isalnum() or word[0] == "_")

    def rows(self, sign: Sign, marked: Sequence[range] = ()) -> Iterator[Row]:
        """`marked` has runs of words, by their positions."""
        spans = [match.span() for match in _WORD.finditer(self.unwrapped)] if marked else []
        runs = [(spans[run[0]][0], spans[run[-1]][1]) for run in marked if run]
        start = 0
        for line in self.text.split("\n"):
            first, end = start + _indent(line), start + len(line)
            within = [(max(low, first), min(high, end)) for low, high in runs if low < end and high > first]
            cuts = [start, *(cut for run in within for cut in run), end]
            yield Row(sign, tuple(self.text[low:high] for low, high in pairwise(cuts)), is_continuation=start > 0)
            start = end + 1


def changes(before: str, after: str) -> Iterator[Row]:
    """The lines of both listings. A statement that was rewritten has its old lines just above its new ones."""
    old, new = _statements(before), _statements(after)
    old_words, new_words = ([statement.words for statement in each] for each in (old, new))
    if old_words == new_words:
        yield from (row for statement in new for row in statement.rows(" "))
        return
    for kind, old_start, old_end, start, end in difflib.SequenceMatcher(None, old_words, new_words).get_opcodes():
        if kind == "equal":
            yield from (row for statement in new[start:end] for row in statement.rows(" "))
        else:
            yield from _replaced(old[old_start:old_end], new[start:end])


def unchanged(listing: str) -> Iterator[Row]:
    """For a listing that has none before it to be compared with."""
    return (Row(" ", (line,), is_continuation=False) for line in listing.splitlines())


def _statements(listing: str) -> list[_Statement]:
    """A line carries on the statement above if it closes a bracket, or is indented without a colon to ask for that."""
    groups: list[list[str]] = []
    for line in listing.splitlines():
        is_open = bool(groups) and not _HEADING.search(groups[-1][-1])
        if is_open and (_indent(line) > _indent(groups[-1][0]) or line.lstrip().startswith((")", "]"))):
            groups[-1].append(line)
        else:
            groups.append([line])
    return [_Statement("\n".join(lines)) for lines in groups]


def _without_wrapping_parentheses(statement: str) -> str:
    """With spaces in place of a pair that only holds the lines of a wrapped value, and so closes at the left edge."""
    lines = statement.split("\n")
    at_the_edge = [number for number, line in enumerate(lines) if _indent(line) == _indent(statement)]
    for opening, closing in pairwise(at_the_edge):
        if lines[opening].endswith(" ("):
            lines[opening], lines[closing] = lines[opening][:-1] + " ", lines[closing].replace(")", " ", 1)
    return "\n".join(lines)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _replaced(old: Sequence[_Statement], new: Sequence[_Statement]) -> Iterator[Row]:
    old_done = new_done = 0
    for old_at, new_at in [*_versions(old, new), (len(old), len(new))]:
        yield from (row for statement in old[old_done:old_at] for row in statement.rows("-"))
        yield from (row for statement in new[new_done:new_at] for row in statement.rows("+"))
        if old_at < len(old):
            yield from _rewritten(old[old_at], new[new_at])
        old_done, new_done = old_at + 1, new_at + 1


def _versions(old: Sequence[_Statement], new: Sequence[_Statement]) -> list[tuple[int, int]]:
    """The positions of the statements that are versions of each other: the pairs, in order, that are most alike.

    It is the dynamic programme for a longest common subsequence, with a pair's likeness in place of a score of 1.
    """
    best: list[tuple[float, tuple[tuple[int, int], ...]]] = [(0, ())] * (len(new) + 1)
    """For each n, the score and the pairs of the best match of `new[:n]` with the old statements met so far."""
    for old_at, statement in enumerate(old):
        first = max(old_at * len(new) // len(old) - _FURTHEST_SEARCH, 0)
        end = min((old_at + 1) * len(new) // len(old) + _FURTHEST_SEARCH, len(new))
        without = best[first]
        for new_at in range(first, end):
            likeness, (score, pairs) = _likeness(statement, new[new_at]), without
            without = best[new_at + 1]
            best[new_at + 1] = max(best[new_at], without, key=lambda each: each[0])
            if likeness >= _LEAST_LIKENESS and score + likeness > best[new_at + 1][0]:
                best[new_at + 1] = score + likeness, (*pairs, (old_at, new_at))
    return list(best[-1][1])


def _likeness(old: _Statement, new: _Statement) -> float:
    """The share of their names that they have in common, and more if they start alike, as two lets of one name do."""
    if old.has_body != new.has_body:
        return 0
    shared = len(old.names & new.names) / max(len(old.names | new.names), 1)
    return shared + _LEAST_LIKENESS * (old.words[:2] == new.words[:2])


def _rewritten(old: _Statement, new: _Statement) -> Iterator[Row]:
    if old.words == new.words:
        yield from new.rows(" ")
        return
    removed: list[range] = []
    added: list[range] = []
    for kind, old_start, old_end, start, end in difflib.SequenceMatcher(None, old.words, new.words).get_opcodes():
        if kind == "equal":
            continue
        # A lone bracket or comma in common is chance, and would only cut one mark into two.
        if added and start - added[-1].stop == 1 and new.words[start - 1] not in new.names:
            old_start, start = removed.pop().start, added.pop().start
        removed.append(range(old_start, old_end))
        added.append(range(start, end))
    yield from old.rows("-", removed)
    yield from new.rows("+", added)
