"""Putting the page together, as one file.

`page.html` is its frame, and the other files here that are not Python go into that whole. All that is particular to a
program goes in as JSON, which `page.js` shows as text.
"""

from __future__ import annotations

import html
import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from importlib import resources

from halidepy.drawing.explorer.changes import changes, unchanged
from halidepy.drawing.explorer.schedule import format_directives
from halidepy.drawing.explorer.summaries import summary
from halidepy.drawing.labels import printable
from halidepy.drawing.listing import Listing, listings
from halidepy.ir.program import Program
from halidepy.target import Target


def page(program: Program, target: Target) -> str:
    lines: dict[tuple[str, ...], int] = {}
    steps = list(_steps(listings(program, target), lines))
    data = {"schedule": format_directives(program), "steps": steps, "lines": list(lines)}
    parts = {
        "title": html.escape(printable(", ".join(func.name for func in program.outputs))),
        # With no "<" in it, the JSON cannot end its own <script>.
        "data": json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    }
    parts |= {name: _read(name) for name in ("key.html", "page.css", "page.js")}
    return re.sub(r"\{\{([\w.]+)\}\}", lambda slot: parts[slot[1]], _read("page.html"))


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _steps(listings: Iterable[Listing], lines: dict[tuple[str, ...], int]) -> Iterator[dict[str, object]]:
    """Most lines outlive many passes. So each is put in `lines` once, and the steps refer to it by number."""
    before: Listing | None = None
    for listing in listings:
        is_comparable = before is not None and before.phase == listing.phase
        rows = list(changes(before.text, listing.text) if before and is_comparable else unchanged(listing.text))
        signs = "".join(row.sign for row in rows)
        is_idle, sentence = is_comparable and not signs.strip(), listing.summary
        if before and before.lowering and listing.lowering:
            sentence = summary(listing.name, before.lowering, listing.lowering, is_idle)
        yield {
            "name": listing.name,
            "phase": listing.phase,
            "isOptional": listing.is_optional,
            "isIdle": is_idle,
            "isLowered": listing.lowering is not None,
            "summary": sentence,
            "explanation": list(_paragraphs(listing.explanation)),
            "signs": signs,
            "continuations": [at for at, row in enumerate(rows) if row.is_continuation],
            "lines": [lines.setdefault(row.pieces, len(lines)) for row in rows],
        }
        before = listing


def _paragraphs(docstring: str) -> Iterator[dict[str, object]]:
    """An example is told from prose by being indented or set out in columns."""
    for paragraph in filter(None, docstring.split("\n\n")):
        is_example = bool(re.search(r"^ |   ", paragraph, re.MULTILINE))
        yield {
            "isExample": is_example,
            "text": textwrap.dedent(paragraph) if is_example else " ".join(paragraph.split()),
        }
