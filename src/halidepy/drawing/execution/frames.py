"""Painting the frames of an animation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from PIL import Image, ImageDraw

from halidepy.drawing.execution import ink
from halidepy.drawing.execution.grids import AXIS_WIDTH, GAP, MARGIN, Grid, Subject, arrange
from halidepy.drawing.execution.history import History
from halidepy.drawing.execution.ink import Colour, Look
from halidepy.drawing.execution.legend import Legend
from halidepy.interpreters.trace import Allocation, Point, Store, Tick, stores_in
from halidepy.ir.function import Function, Source

_NARROWEST = 560


class Painter:
    """`canvas` holds what lasts from one frame to the next. Each frame is a copy, with what is happening on top."""

    def __init__(self, subjects: Sequence[Subject], steps: Sequence[Tick], footnote: str, worker: str) -> None:
        self.history, self.step_count = History(), sum(bool(stores_in([step])) for step in steps)
        grids, width, bottom = arrange(subjects)
        self.grids, self.cell = {grid.subject.source: grid for grid in grids}, grids[0].cell
        self.width, self.caption_top = max(width, _NARROWEST), bottom + 18
        self.legend, legend_top = Legend(steps, self.width, worker), self.caption_top + 36
        height = legend_top + self.legend.height + (24 if footnote else 0) + MARGIN
        self.canvas = Image.new("RGB", (self.width, height), ink.PAPER)
        for grid in grids:
            self.paint_grid(grid)
        self.legend.paint(self.canvas, legend_top)
        footnote = ink.fitted(footnote, 12, self.width - 2 * MARGIN)
        ink.write(self.canvas, (MARGIN, height - MARGIN), footnote, 12, ink.FAINT_INK)

    def paint_cell(self, image: Image.Image, source: Source, point: Point, look: Look) -> None:
        left, top = self.grids[source].corner(point)
        image.paste(ink.tile(look, self.cell), (left + 1, top + 1))

    def paint_grid(self, grid: Grid) -> None:
        (source, region, names), canvas = grid.subject, self.canvas
        titles = [f"{source.name}({', '.join(names)})"] if isinstance(source, Function) else []
        title = next((each for each in titles if ink.length(each, 17) <= _room_above(grid)), source.name)
        ink.write(canvas, (grid.left + AXIS_WIDTH, grid.top + 14), ink.fitted(title, 17, _room_above(grid)), 17)
        for point in grid.points():
            self.paint_cell(canvas, source, point, Look() if isinstance(source, Function) else Look(ink.INPUT))

        first, half = tuple(side.start for side in grid.sides), self.cell // 2 + 1
        for x in _ticks(grid.sides[0][: grid.columns], self.cell) if region else ():
            left, top = grid.corner_by_axis((x, *first[1:]))
            ink.write(canvas, (left + half, top - 4), str(x), 11, ink.FAINT_INK, anchor=0.5)
        if len(region) > 1:
            rows = [((first[0], y, *first[2:]), y) for y in _ticks(grid.sides[1], self.cell)]
        else:
            rows = [((x,), x) for side in grid.sides for x in side[:: grid.columns][1:] if self.cell >= 10]
        for point, number in rows:
            left, top = grid.corner_by_axis(point)
            ink.write(canvas, (left - 4, top + half + 4), str(number), 11, ink.FAINT_INK, anchor=1)
        for sheet in grid.sheets if len(region) > 2 else ():
            left, top = grid.corner_by_axis((*first[:2], *sheet))
            label = ", ".join(f"{name} = {x}" for name, x in zip(grid.by_axis(names)[2:], sheet))
            label = ink.fitted(label, 11, grid.pitch[0] - 2)
            ink.write(canvas, (left + 1, top + grid.rows * self.cell + 13), label, 11, ink.FAINT_INK)

    def frame(self, steps: Sequence[Tick], done: int) -> Image.Image:
        """Play some steps, after which so many will have been done."""
        for func, point in self.history.play(event for step in steps for event in step):
            self.paint_cell(self.canvas, func, point, self.legend.look_of(self.history.cells[func, point]))
        image, stores = self.canvas.copy(), stores_in(steps)
        draw = ImageDraw.Draw(image)
        for allocation in self.history.live.values():
            self.outline_allocation(draw, allocation)
        for store in stores:
            self.paint_cell(image, store.func, store.point, Look(self.legend.store_colour(store.thread)))
        self.mark_loads(image, stores)
        for step in steps:
            self.outline_vectors(draw, [store for store in stores_in([step]) if store.is_lane])
        for source, grid in self.grids.items():
            status = ink.fitted(self.status(source, bool(stores)), 12, _room_above(grid))
            ink.write(image, (grid.left + AXIS_WIDTH, grid.top + 33), status, 12, ink.FAINT_INK)
        self.caption(image, stores_in(steps[-1:]), done)
        return image

    def outline_allocation(self, draw: ImageDraw.ImageDraw, allocation: Allocation) -> None:
        """Folded storage has no fixed place on the grid. The cells that it holds show where it is."""
        if not allocation.folds and (grid := self.grids.get(allocation.func)):
            box = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(allocation.box, grid.box)]
            self.outline(draw, grid, list(grid.points(box)), ink.FAINT_INK, 1)

    def outline_vectors(self, draw: ImageDraw.ImageDraw, lanes: Sequence[Store]) -> None:
        vectors: defaultdict[tuple[Function, int | None], list[Point]] = defaultdict(list)
        for lane in lanes:
            vectors[lane.func, lane.thread].append(lane.point)
        for (func, _), points in vectors.items():
            self.outline(draw, self.grids[func], points, ink.INK, 2)

    def outline(self, draw: ImageDraw.ImageDraw, grid: Grid, points: Sequence[Point], colour: Colour, pen: int) -> None:
        """Draw the edges that these cells do not share with each other."""
        corners, side = set(map(grid.corner, points)), self.cell
        for x, y in corners:
            for dx, dy in ((-side, 0), (side, 0), (0, -side), (0, side)):
                if (x + dx, y + dy) not in corners:
                    left, top = x + max(dx, 0), y + max(dy, 0)
                    right, bottom = left + (0 if dx else side), top + (0 if dy else side)
                    draw.rectangle((left - pen + 1, top - pen + 1, right, bottom), colour)

    def mark_loads(self, image: Image.Image, stores: Sequence[Store]) -> None:
        loaders: defaultdict[tuple[Source, Point], set[Colour]] = defaultdict(set)
        for store in stores:
            for load in store.loads:
                loaders[load].add(self.legend.load_colour(store.thread))
        stored: set[tuple[Source, Point]] = {(store.func, store.point) for store in stores}
        for (source, point), colours in loaders.items():
            left, top = self.grids[source].corner(point)
            if (source, point) in stored:
                colours = {ink.PAPER}
            elif isinstance(source, Function) and (cell := self.history.cells.get((source, point))):
                self.paint_cell(image, source, point, self.legend.look_of(cell)._replace(label=""))
            for part, colour in enumerate(sorted(colours)):
                image.paste(colour, (left + 1, top + 1), ink.dot(self.cell, part, len(colours)))

    def status(self, source: Source, is_running: bool) -> str:
        if not isinstance(source, Function):
            return "input"
        history = self.history
        parts = [f"{history.computed[source]} computed"]
        if history.updated[source]:
            parts.append(f"{history.updated[source]} updates")
        elif is_running or history.held[source] == history.most_held[source]:
            parts.append(f"{history.held[source]} held")
        else:
            parts.append(f"peak {history.most_held[source]} held")
        return ", ".join(parts)

    def caption(self, image: Image.Image, stores: Sequence[Store], done: int) -> None:
        left, right, top, draw = MARGIN, self.width - MARGIN, self.caption_top, ImageDraw.Draw(image)
        draw.rectangle((left, top, right, top + 1), ink.RULE)
        draw.rectangle((left, top, left + (right - left) * done // max(self.step_count, 1), top + 1), ink.INK)
        progress = f"step {done} of {self.step_count}" if stores else f"{self.step_count} steps"
        ink.write(image, (right, top + 22), progress, 13, ink.FAINT_INK, anchor=1)
        by_thread: defaultdict[int | None, list[Store]] = defaultdict(list)
        for store in stores:
            by_thread[store.thread].append(store)
        room = (right - left - 120) // max(len(by_thread), 1)
        for index, (thread, own) in enumerate(by_thread.items()):
            colour = ink.INK if thread is None else self.legend.store_colour(thread)
            ink.write(image, (left + index * room, top + 22), ink.fitted(_spell(own), 13, room - 8), 13, colour)


def _room_above(grid: Grid) -> int:
    return grid.size[0] - AXIS_WIDTH + min(GAP, MARGIN) - 4


def _spell(stores: Sequence[Store]) -> str:
    """As in `f(0..3, 1)`."""
    first = stores[0]
    columns = zip(*(store.point for store in stores if store.func is first.func))
    spans = (f"{min(each)}..{max(each)}" if min(each) < max(each) else str(each[0]) for each in columns)
    return f"{first.func.name}({', '.join(spans)})" + (f", update {first.stage - 1}" if first.stage else "")


def _ticks(side: range, cell: int) -> list[int]:
    """The two ends, and the round numbers that are not too near them."""
    step = 4 if cell >= 10 else 8
    room = -(-8 * max(len(str(side[0])), len(str(side[-1]))) // cell)
    ends = [side[0], side[-1]] if len(side) > room else [side[0]]
    return [*ends, *(x for x in side if x % step == 0 and all(abs(x - end) >= max(room, 2) for end in ends))]
