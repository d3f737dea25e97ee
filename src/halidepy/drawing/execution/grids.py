"""Where each point of each Func goes in the picture.

A Func's first two dimensions make a sheet, with y downwards. Further dimensions make more sheets, as do
interleaved channels, and a long one-dimensional Func is wrapped like text.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from halidepy.auto.scheduler.machine import MOST_CHANNELS
from halidepy.drawing.execution.demand import Region
from halidepy.errors import HalideError
from halidepy.interpreters.trace import Point
from halidepy.ir.function import Source

MARGIN, GAP, HEADING = 20, 26, 42
AXIS_WIDTH, AXIS_HEIGHT = 24, 17
"""The room for coordinates to the left of a sheet, and above it."""
NARROWEST_GRID = 176
_LONGEST_LINE = 32
_CELL_SIZES = (24, 22, 20, 18, 16, 14, 12, 10, 8, 6)
_PAGES = ((860, 620, 14, True), (860, 620, 10, False), (1200, 900, 10, False), (1600, 1400, 6, False))
"""In order of preference: the width, the height, the smallest cell, and whether the grids must be in one row."""

Item = TypeVar("Item")


class Subject(NamedTuple):
    source: Source
    region: Region
    dimensions: Sequence[str]


def is_interleaved(sizes: Sequence[int]) -> bool:
    """Whether the first dimension looks like colour channels, as in `f[c, x, y]`."""
    return len(sizes) > 2 and sizes[0] <= MOST_CHANNELS < min(sizes[1:3])


@dataclass
class Grid:
    subject: Subject
    cell: int
    left: int = 0
    top: int = 0

    @cached_property
    def box(self) -> list[range]:
        return [range(low, high + 1) for low, high in self.subject.region]

    @cached_property
    def axes(self) -> list[int]:
        """The dimension that runs across a sheet, the one that runs down it, and those that choose among sheets."""
        axes = list(range(len(self.box)))
        return [1, 2, 0, *axes[3:]] if is_interleaved(list(map(len, self.box))) else axes

    def by_axis(self, items: Sequence[Item]) -> tuple[Item, ...]:
        return tuple(items[dimension] for dimension in self.axes)

    @cached_property
    def sides(self) -> tuple[range, ...]:
        return self.by_axis(self.box)

    @cached_property
    def columns(self) -> int:
        return min(len(self.sides[0]), _LONGEST_LINE) if len(self.sides) == 1 else math.prod(map(len, self.sides[:1]))

    @cached_property
    def rows(self) -> int:
        return -(-math.prod(map(len, self.sides[:2])) // self.columns)

    @cached_property
    def sheets(self) -> dict[Point, tuple[int, int]]:
        """Each sheet's further coordinates, and its place among the others."""
        points = [point[::-1] for point in itertools.product(*self.sides[:1:-1])]
        across = len(self.sides[2]) if len(self.sides) > 3 else -(-len(points) // 4)
        return {point: (index % across, index // across) for index, point in enumerate(points)}

    @cached_property
    def pitch(self) -> tuple[int, int]:
        label = AXIS_HEIGHT + 4 if len(self.sides) > 2 else 0
        width = max(self.columns * self.cell + 10, 48 * (len(self.sides) - 2))
        return width, self.rows * self.cell + label

    @property
    def size(self) -> tuple[int, int]:
        across, down = (max(places) + 1 for places in zip(*self.sheets.values()))
        return max(AXIS_WIDTH + across * self.pitch[0], NARROWEST_GRID), HEADING + AXIS_HEIGHT + down * self.pitch[1]

    def points(self, box: Sequence[range] | None = None) -> Iterator[Point]:
        return itertools.product(*box or self.box)

    def corner(self, point: Point) -> tuple[int, int]:
        """The top left pixel of a point's cell."""
        return self.corner_by_axis(self.by_axis(point))

    def corner_by_axis(self, point: Point) -> tuple[int, int]:
        steps = [x - side.start for x, side in zip(point, self.sides)]
        row, column = (steps[1], steps[0]) if len(steps) > 1 else divmod(sum(steps), self.columns)
        across, down = self.sheets[point[2:]]
        return (
            self.left + AXIS_WIDTH + across * self.pitch[0] + column * self.cell,
            self.top + HEADING + AXIS_HEIGHT + down * self.pitch[1] + row * self.cell,
        )


def arrange(subjects: Sequence[Subject]) -> tuple[list[Grid], int, int]:
    """Grids in reading order, with the largest cells that fit a page. Also returns the width and height."""
    for widest, tallest, smallest, in_one_row in _PAGES:
        for cell in _CELL_SIZES[: _CELL_SIZES.index(smallest) + 1]:
            grids = [Grid(subject, cell) for subject in subjects]
            width, height = _flow(grids, widest)
            if width <= widest and height <= tallest and not (in_one_row and any(g.top > MARGIN for g in grids)):
                return grids, width, height
    raise HalideError(
        f"The grids of these {len(subjects)} Funcs and inputs do not fit in {widest} by {tallest} pixels.",
        "Use smaller sizes, or animate a Func from earlier in the pipeline.",
    )


def _flow(grids: Sequence[Grid], widest: int) -> tuple[int, int]:
    left = top = MARGIN
    right = bottom = 0
    for grid in grids:
        width, height = grid.size
        if left > MARGIN and left + width + MARGIN > widest:
            left, top = MARGIN, bottom + GAP
        grid.left, grid.top = left, top
        right, bottom = max(right, left + width), max(bottom, top + height)
        left += width + GAP
    return right + MARGIN, bottom
