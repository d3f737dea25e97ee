"""Text that knows its structure, so that a line that is too long can be broken where a reader expects.

    g[i] = select(is_inside, f[i], 0) + 1      ->      g[i] = (
                                                           select(
                                                               is_inside, f[i], 0
                                                           )
                                                           + 1
                                                       )

That is for a very narrow page. The outermost structure is broken first, and whatever then fits is left whole.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

WIDTH = 120
_CONTINUED = "    "
"""Twice a block's indent, so that the rest of a statement does not look like a body."""
_SERIAL = re.compile("[$][0-9]+")
_LONGEST_SERIAL = "$00000"


class Item(NamedTuple):
    """An operand or an argument, with the operator before it or the comma after it."""

    before: str
    text: Text
    after: str = ""

    @property
    def flat(self) -> str:
        return self.before + self.text.flat + self.after


class Text(NamedTuple):
    """A word, a chain of operands, or a list in brackets. `flat` is all of it on one line."""

    flat: str
    items: tuple[Item, ...] = ()
    opening: str = ""
    closing: str = ""


def chain(items: Iterable[Item], opening: str = "", closing: str = "") -> Text:
    items = tuple(items)
    return Text(opening + " ".join(item.flat for item in items) + closing, items, opening, closing)


def listed(opening: str, parts: Sequence[Text | str], closing: str) -> Text:
    """With commas between the parts."""
    texts = [Text(part) if isinstance(part, str) else part for part in parts]
    return chain((Item("", text, "," * (at < len(texts))) for at, text in enumerate(texts, 1)), opening, closing)


def bracketed(opening: str, text: Text, closing: str) -> Text:
    return chain([Item("", text)] if text.opening or not text.items else text.items, opening, closing)


def width(text: str) -> int:
    """A generated name ends in a number that grows through the process. The layout must not depend on that."""
    return len(_SERIAL.sub(_LONGEST_SERIAL, text) if "$" in text else text)


def lay_out(indent: str, pieces: Sequence[Text | str]) -> list[str]:
    """The lines of one statement."""
    lines = [indent]
    for at, piece in enumerate(pieces):
        if isinstance(piece, str):
            lines[-1] += piece
            continue
        # What must follow on the same line, up to the next place where it can be broken.
        following = ""
        for later in pieces[at + 1 :]:
            following += later if isinstance(later, str) else "(" if later.items else later.flat
            if not isinstance(later, str) and later.items:
                break
        if width(lines[-1] + piece.flat + following) <= WIDTH or not piece.items:
            lines[-1] += piece.flat
            continue
        is_opened_here = piece.opening and width(lines[-1] + piece.opening) <= WIDTH
        text = piece if is_opened_here else bracketed("(", piece, ")")
        lines[-1] += text.opening
        lines += [*_filled(indent + _CONTINUED, text.items), indent + text.closing]
    return lines


def _filled(indent: str, items: Sequence[Item]) -> list[str]:
    """As many items to a line as fit. One that is too long for any line is broken, and shares no line."""
    lines: list[str] = []
    has_room = False
    for item in items:
        if has_room and width(f"{lines[-1]} {item.flat}") <= WIDTH:
            lines[-1] += " " + item.flat
            continue
        before, text, after = item
        has_room = width(indent + item.flat) <= WIDTH or not text.items
        if has_room:
            lines.append(indent + item.flat)
        elif text.opening:
            lines += [indent + before + text.opening, *_filled(indent + _CONTINUED, text.items)]
            lines.append(indent + text.closing + after)
        else:
            inner = [text.items[0]._replace(before=before + text.items[0].before), *text.items[1:]]
            inner[-1] = inner[-1]._replace(after=inner[-1].after + after)
            first, *rest = _filled(indent + _CONTINUED, inner)
            lines += [indent + first.removeprefix(indent + _CONTINUED), *rest]
    return lines
