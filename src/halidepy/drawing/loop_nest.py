"""An outline drawn as nested boxes.

The boxes are tables within one label, not Graphviz's clusters, because tables keep the order in which things run.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from halidepy.drawing.digraph import Digraph, new_graph
from halidepy.drawing.labels import (
    GREY,
    INK,
    LINE,
    SLATE,
    TIMES,
    Markup,
    cell,
    in_units,
    join,
    listed,
    row,
    table,
    text,
)
from halidepy.drawing.outline import Case, Item, Loop, Outline, Production, Statement, Storage
from halidepy.ir.schedule import LoopKind

COLOURS = {
    LoopKind.SERIAL: ("#f1f3f5", "#52606d"),
    LoopKind.PARALLEL: ("#ffe8d1", "#b45309"),
    LoopKind.VECTORIZED: ("#dbeafe", "#1d4ed8"),
    LoopKind.UNROLLED: ("#dcf5e0", "#15803d"),
    LoopKind.GPU_BLOCK: ("#ece3fd", "#6d28d9"),
    LoopKind.GPU_THREAD: ("#fde2ef", "#be185d"),
}
"""The fill of each kind of loop, and its ink."""
_UNITS = {
    LoopKind.SERIAL: ("iteration", "iterations"),
    LoopKind.PARALLEL: ("task", "tasks"),
    LoopKind.VECTORIZED: ("lane", "lanes"),
    LoopKind.UNROLLED: ("copy", "copies"),
    LoopKind.GPU_BLOCK: ("block", "blocks"),
    LoopKind.GPU_THREAD: ("thread", "threads"),
}
_STORAGE_FILL, _STORAGE_INK = "#fff6c9", "#8a6d00"
_BAR = {"cellpadding": 4}
_CHIPS_IN_A_ROW, _MOST_COLUMNS, _TALLEST_COLUMN = 5, 5, 30
_ROOMY_LINES = 32
"""A nest with more lines than this is drawn compactly: directly nested loops share a box, and columns are used."""


def draw(nest: Outline) -> Digraph:
    is_compact = _lines(nest, is_compact=False) > _ROOMY_LINES
    whole, nest = nest, _without_single_iterations(nest) if is_compact else nest
    columns = _columns(nest) if is_compact else [nest]
    # Packing sets unconnected nodes side by side, level at the top and in the order of their `sortv`.
    graph = new_graph("loop_nest", pack="12", packmode=f"array_tu{len(columns)}")
    for number, column in enumerate(columns):
        rows = list(_Clusters(is_compact).rows(column))
        if number + 1 < len(columns):
            rows.append(row(cell(text("continues in the next column →", GREY, 10), align="right")))
        elif nest != whole:
            rows.append(row(cell(text("Some loops of one iteration are left out.", GREY, 10), align="right")))
        graph.node(f"column{number}", f"<{table(rows, cellspacing=5)}>", sortv=str(number))
    return graph


class _Clusters:
    def __init__(self, is_compact: bool) -> None:
        self.is_compact = is_compact

    def rows(self, nest: Outline) -> Iterator[Markup]:
        for item in nest:
            match item:
                case Loop():
                    box = self.loop(item)
                case Production():
                    names = listed(func.name for func in item.funcs)
                    heading = cell(text("produce ", "white"), text(names, "white", bold=True), **_BAR, bgcolor=SLATE)
                    box = self.box([heading], item.body, "white", SLATE)
                case Case():
                    box = self.box([cell(text(item.heading), **_BAR)], item.body, "white", LINE, style="dashed")
                case Storage():
                    box = _storage(item)
                case Statement():
                    box = _statement(item)
            yield row(cell(box))

    def loop(self, loop: Loop) -> Markup:
        chain = _chain(loop) if self.is_compact else [loop]
        fill, ink = COLOURS[loop.kind]
        if len(chain) > 1:
            chips = [cell(_chip(each), bgcolor=COLOURS[each.kind][0], cellpadding=3) for each in chain]
            lines = [cell(table([row(*line)], cellspacing=2)) for line in _even_runs(chips, _CHIPS_IN_A_ROW)]
            return self.box([cell(table(map(row, lines)))], chain[-1].body, "white", LINE)
        name = cell(text(f"{loop.kind.value} ", ink, bold=True), text(loop.name), **_BAR)
        extent = cell(text(_times(loop), GREY, 11), align="right", **_BAR)
        return self.box([name, extent], loop.body, fill, ink if loop.kind is not LoopKind.SERIAL else LINE)

    def box(self, heading: Sequence[Markup], body: Outline, fill: str, line: str, **style: str) -> Markup:
        rows = [row(*heading)]
        if body:
            rows.append(row(cell(table(self.rows(body), cellspacing=5), colspan=len(heading))))
        return table(rows, border=1, color=line, bgcolor=fill, **style)


def _even_runs(items: Sequence[Markup], most: int) -> list[Sequence[Markup]]:
    length = math.ceil(len(items) / math.ceil(len(items) / most))
    return [items[start : start + length] for start in range(0, len(items), length)]


def _chip(loop: Loop) -> Markup:
    kind = text(f"{loop.kind.value} ", COLOURS[loop.kind][1], 11, bold=True)
    return join([kind, text(loop.name, INK, 11), text(loop.extent.text and f" ({loop.extent.text})", GREY, 11)])


def _times(loop: Loop) -> str:
    count, (one, many) = loop.extent.text, _UNITS[loop.kind]
    return count and f"   {count} {one if count.split()[-1] == '1' and loop.extent.most else many}"


def _storage(storage: Storage) -> Markup:
    sides = [each.text.removeprefix("up to ") or "…" for each in storage.extents]
    shape = TIMES.join(f"({side})" if " " in side and len(sides) > 1 else side for side in sides)
    hedge = "up to " if any(each.text.startswith("up to ") for each in storage.extents) else ""
    facts = [hedge + shape] if any(each.text for each in storage.extents) else []
    facts += [] if storage.bytes is None else [in_units(storage.bytes)]
    name = cell(text("store ", _STORAGE_INK, bold=True), text(storage.func.name, bold=True), **_BAR)
    details = cell(text("   " + ", ".join([*facts, *storage.notes]), GREY, 11), align="right", **_BAR)
    return table([row(name, details)], border=1, color="#d9b72b", bgcolor=_STORAGE_FILL)


def _statement(statement: Statement) -> Markup:
    update = text(f"   update {statement.stage - 1}", GREY, 10) if statement.stage else ""
    lines = [join([text(statement.func.name, bold=True), text(f"[{', '.join(statement.args)}] = …"), update])]
    if consumed := [source.name for source in statement.consumes if source is not statement.func]:
        lines.append(join([text("consumes ", GREY, 10), text(listed(consumed), INK, 10)]))
    if statement.inlined:
        lines.append(join([text("inlines ", GREY, 10), text(listed(f.name for f in statement.inlined), INK, 10)]))
    inside = table(row(cell(line, cellpadding=1)) for line in lines)
    return table([row(cell(inside, cellpadding=3))], border=1, color="#cbd2d9", bgcolor="white")


def _without_single_iterations(nest: Outline) -> Outline:
    kept: list[Item] = []
    for item in nest:
        if isinstance(item, Storage | Statement):
            kept.append(item)
        elif isinstance(item, Loop) and item.kind is LoopKind.SERIAL and item.extent.text == "1" and _is_bare(item):
            kept += _without_single_iterations(item.body)
        else:
            kept.append(replace(item, body=_without_single_iterations(item.body)))
    return tuple(kept)


def _is_bare(loop: Loop) -> bool:
    """A loop that is some Func's compute or store level is worth seeing, however short."""
    return not any(isinstance(item, Storage | Production) for item in loop.body)


def _chain(loop: Loop) -> list[Loop]:
    """The loop, and those that are all that it holds."""
    chain = [loop]
    while len(chain[-1].body) == 1 and isinstance(inner := chain[-1].body[0], Loop):
        chain.append(inner)
    return chain


def _lines(nest: Outline, is_compact: bool) -> int:
    """Roughly how tall it is."""
    count = 0
    for item in nest:
        last = _chain(item)[-1] if is_compact and isinstance(item, Loop) else item
        count += 1 + (_lines(last.body, is_compact) if isinstance(last, Loop | Production | Case) else 0)
    return count


def _columns(nest: Outline) -> list[Outline]:
    """The outermost items, in order, shared among enough columns to make a page rather than a ribbon."""
    ends = [position + 1 for position, item in enumerate(nest) if not isinstance(item, Storage)]
    pieces = [nest[start:end] for start, end in itertools.pairwise([0, *ends])]
    total = _lines(nest, is_compact=True)
    share = total / min(_MOST_COLUMNS, math.ceil(total / _TALLEST_COLUMN))
    columns: dict[int, Outline] = {}
    above = 0
    for piece in pieces:
        height = _lines(piece, is_compact=True)
        number = int((above + height / 2) / share)
        columns[number] = columns.get(number, ()) + piece
        above += height
    return list(columns.values())
