"""What the colours and marks of an animation mean, and the legend that says so."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from PIL import Image, ImageDraw

from halidepy.drawing.execution import ink
from halidepy.drawing.execution.grids import MARGIN
from halidepy.drawing.execution.history import Cell, Fate, History
from halidepy.drawing.execution.ink import Colour, Look
from halidepy.interpreters.trace import Allocation, Tick, stores_in

_CELL, _LINE, _TEXT = 17, 25, 13


class _Key(NamedTuple):
    text: str
    look: Look
    dot: Colour | None = None
    outline: Colour | None = None
    cells: int = 1
    starts_line: bool = False


class Legend:
    """It lists only what this animation will show."""

    def __init__(self, steps: Sequence[Tick], width: int, worker: str) -> None:
        """`worker` is what to call the things that run at the same time."""
        self.threads = sorted({store.thread for store in stores_in(steps) if store.thread is not None})
        self.places: list[tuple[_Key, int, int]] = []
        left, top = MARGIN, 0
        for key in self.keys(steps, worker):
            length = key.cells * _CELL + 7 + ink.length(key.text, _TEXT)
            if left + length > width - MARGIN or key.starts_line:
                left, top = MARGIN, top + _LINE
            self.places.append((key, left, top))
            left += length + 16
        self.height = top + _CELL

    def store_colour(self, thread: int | None) -> Colour:
        return self.load_colour(thread) if self.threads else ink.ORANGE

    def load_colour(self, thread: int | None) -> Colour:
        return ink.THREAD_COLOURS[thread or 0]

    def look_of(self, cell: Cell) -> Look:
        label = "" if cell.times < 2 else str(cell.times) if cell.times < 100 else "+"
        if cell.fate is Fate.HELD:
            return Look(ink.tint(self.load_colour(cell.thread), cell.is_updated), label=label)
        return Look(ink.GONE, cell.fate is Fate.FOLDED_OVER, label)

    def keys(self, steps: Sequence[Tick], worker: str) -> Iterator[_Key]:
        rehearsal, seen, stores = History(), set[Cell](), stores_in(steps)
        for step in steps:
            seen.update(rehearsal.cells[key] for key in rehearsal.play(step))
        yield _Key("store", Look(self.store_colour(None)))
        if any(store.is_lane for store in stores):
            yield _Key("vector", Look(self.store_colour(None)), outline=ink.INK, cells=2)
        if any(store.loads for store in stores):
            yield _Key("load", Look(), dot=self.load_colour(None))
        yield _Key("in memory", self.look_of(Cell(Fate.HELD, 1)))
        if any(cell.is_updated for cell in seen):
            yield _Key("updated", self.look_of(Cell(Fate.HELD, 1, is_updated=True)))
        if any(isinstance(event, Allocation) and not event.folds for step in steps for event in step):
            yield _Key("allocated", Look(), outline=ink.FAINT_INK)
        for fate, text in ((Fate.FREED, "freed"), (Fate.FOLDED_OVER, "folded over")):
            if any(cell.fate is fate for cell in seen):
                yield _Key(text, self.look_of(Cell(fate, 1)))
        if any(cell.times > 1 for cell in seen):
            yield _Key("times computed", Look(label="2"))
        for thread in self.threads:
            yield _Key(f"{worker} {thread}", Look(self.store_colour(thread)), starts_line=thread == self.threads[0])

    def paint(self, canvas: Image.Image, start: int) -> None:
        for key, left, down in self.places:
            top, right = start + down, left + key.cells * _CELL
            for each in range(left, right, _CELL):
                canvas.paste(ink.tile(key.look, _CELL), (each + 1, top + 1))
            if key.dot:
                canvas.paste(key.dot, (left + 1, top + 1), ink.dot(_CELL))
            if key.outline:
                ImageDraw.Draw(canvas).rectangle((left, top, right, top + _CELL), outline=key.outline, width=key.cells)
            ink.write(canvas, (right + 7, top + 13), key.text, _TEXT)
