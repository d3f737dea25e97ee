"""The table that `viz.explain` returns, as text and as HTML."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from halidepy.drawing.labels import in_units, printable
from halidepy.errors import HalideError

_HEADINGS = ("Func", "region", "memory", "computed", "needed", "ratio", "vector", "tasks", "time")
_LEFT_ALIGNED = 2
_TEXT_WIDTH = 100


@dataclass(frozen=True)
class Row:
    """What one Func costs under its schedule."""

    name: str
    """The Func's name."""
    region: tuple[tuple[int, int], ...] | None
    """The first and last coordinate that bounds inference asks for in each dimension, over the whole run. None if
    nothing is asked for, or if an inlined Func is called at unbounded coordinates."""
    bytes: int
    """Its largest allocation, with any padding. Each running task has its own if it is stored in a parallel loop.
    For an output it is the size of the buffer, and for an inlined Func it is 0."""
    computed: int
    """How many times its pure definition is evaluated. What the copies of an unrolled loop share counts once."""
    needed: int
    """The number of points in `region`."""
    updates: int
    """How many times its update definitions are evaluated, all together."""
    vector_width: int
    """The lanes of its widest vector loop, or 1."""
    tasks: int
    """The iterations of the parallel loop in which it is computed, or 1."""
    share: float
    """The measured fraction of the run time. An inlined Func has 0, since its time is its consumers'."""
    is_inlined: bool
    """Whether it is evaluated inside its consumers' expressions, with no loops or memory of its own."""
    notes: tuple[str, ...]
    """Sentences on what the compiler did with it, and on what it could not do and why."""

    def _cells(self) -> tuple[str, ...]:
        region = "-" if self.region is None else " x ".join(f"[{low}, {high}]" for low, high in self.region)
        return (
            printable(self.name),
            region or "one point",
            "inlined" if self.is_inlined else in_units(self.bytes),
            f"{self.computed:,}",
            "-" if self.region is None else f"{self.needed:,}",
            f"{self.computed / self.needed:,.2f}" if self.needed else "-",
            str(self.vector_width),
            f"{self.tasks:,}",
            "-" if self.is_inlined else f"{self.share:.0%}",
        )


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `viz.explain` returns. `print` shows the table, as does Jupyter, and `[name]` gives a Func's `Row`."""

    rows: tuple[Row, ...]
    """Producers come before their consumers."""

    def __getitem__(self, name: str) -> Row:
        found = [row for row in self.rows if row.name == name]
        if len(found) > 1:
            raise HalideError(f"{len(found)} Funcs are called {name!r}.", "Name them differently, or look in .rows.")
        if not found:
            names = ", ".join(repr(row.name) for row in self.rows)
            raise HalideError(f"No Func in this pipeline is called {name!r}.", f"Use one of {names}.")
        return found[0]

    def __contains__(self, name: object) -> bool:
        return any(row.name == name for row in self.rows)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        table = [_HEADINGS, *(row._cells() for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*table)]
        table.insert(1, tuple("-" * width for width in widths))
        aligners = [str.ljust if column < _LEFT_ALIGNED else str.rjust for column in range(len(widths))]
        lines = ["  ".join(align(*cell) for align, cell in zip(aligners, zip(cells, widths))) for cells in table]
        for row in self.rows:
            lines += ["", printable(row.name)] if row.notes else []
            for note in map(printable, row.notes):
                lines += textwrap.wrap(
                    note, _TEXT_WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
                )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: tuple[str, ...], share: float = 0) -> str:
            sides = ("left" if column < _LEFT_ALIGNED else "right" for column in range(len(cells)))
            styles = [f"padding:.2em .6em;white-space:nowrap;text-align:{side}" for side in sides]
            if share:
                styles[-1] += f";min-width:5em;background:linear-gradient(90deg,#e8700066 {share:.0%},#0000 0)"
            parts = (f'<{tag} style="{style}">{html.escape(cell)}</{tag}>' for style, cell in zip(styles, cells))
            return f"<tr>{''.join(parts)}</tr>"

        rows = "\n".join(line("td", row._cells(), row.share) for row in self.rows)
        notes = "".join(
            f"<li><b>{html.escape(row.name)}</b>: {html.escape(note)}</li>\n" for row in self.rows for note in row.notes
        )
        table = f"<table>\n<thead>{line('th', _HEADINGS)}</thead>\n<tbody>\n{rows}\n</tbody>\n</table>\n"
        return f'<div class="halidepy-explanation">\n{table}' + (f"<ul>\n{notes}</ul>\n" if notes else "") + "</div>"
