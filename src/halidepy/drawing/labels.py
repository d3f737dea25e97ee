"""What the pictures share: their look, their wording, and labels in Graphviz's HTML in which names stay text."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable

INK, GREY, LINE, SLATE = "#1f2933", "#616e7c", "#9aa5b1", "#3e4c59"
FONT = "Arial,Helvetica,sans-serif"
TIMES = " \N{MULTIPLICATION SIGN} "
_LONGEST_TEXT = 80


class Markup(str):
    """Part of a label that is ready for Graphviz. Any other string is someone's text, and is escaped."""


def printable(text: str) -> str:
    """With escapes in place of the characters that XML forbids, or that would break a line or steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def escaped(text: str) -> Markup:
    if isinstance(text, Markup):
        return text
    text = printable(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…")
    # Even in HTML, Graphviz reads \N as the node's name, and its parser mistakes some brackets for the end of CDATA.
    return Markup(html.escape(text).replace("\\", "\\\\").replace("]", "&#93;"))


def join(parts: Iterable[str]) -> Markup:
    return Markup("".join(map(escaped, parts)))


def tag(name: str, /, *parts: str, **attributes: object) -> Markup:
    written = "".join(f' {key.replace("_", "-")}="{value}"' for key, value in attributes.items())
    return Markup(f"<{name}{written}>{join(parts)}</{name}>")


def text(words: str, colour: str = INK, size: int = 12, *, bold: bool = False) -> Markup:
    """Graphviz refuses an empty font, so no words make no markup."""
    return tag("font", tag("b", words) if bold else words, color=colour, point_size=size) if words else Markup()


def cell(*parts: str, **attributes: object) -> Markup:
    return tag("td", *parts, **{"align": "left", **attributes})


def row(*cells: Markup) -> Markup:
    return tag("tr", *cells)


def table(rows: Iterable[Markup], **attributes: object) -> Markup:
    return tag("table", *rows, **{"border": 0, "cellborder": 0, "cellspacing": 0, "cellpadding": 0, **attributes})


def in_units(size: int) -> str:
    """A number of bytes."""
    power = min(int(math.log(max(size, 1), 1024)), 3)
    return f"{size / 1024**power:.{3 if size < 1000 * 1024**power else 4}g} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def listed(names: Iterable[str], most: int = 4) -> str:
    """The first few, and a count of the rest."""
    every = list(names)
    if len(every) <= most:
        return ", ".join(every)
    return f"{', '.join(every[: most - 1])} and {len(every) - most + 1} more"
