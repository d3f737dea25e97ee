"""The graph of a pipeline: a box for each Func and input, and an arrow for each read, with its footprint."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from halidepy.drawing.digraph import Digraph, new_graph
from halidepy.drawing.footprints import Footprint, footprints
from halidepy.drawing.labels import GREY, INK, LINE, SLATE, TIMES, Markup, cell, join, row, table, text
from halidepy.ir.build import as_int
from halidepy.ir.function import FuncRecord, Function, Parameter, ParameterRecord, Source
from halidepy.ir.program import Program
from halidepy.ir.schedule import Level
from halidepy.lower.definitions.wrappers import call_wrappers
from halidepy.lower.state import Layouts, Lowering
from halidepy.target import Target

_LONGEST_ROW = 4
"""A pipeline of more steps than this runs down the page instead of across it."""
_TALLEST_COLUMN = 12
_LONGEST_ARROW = 16
"""In steps. Longer ones make a tangle, which Graphviz takes minutes to lay out, so they start from a tag instead."""
_WIDEST_GRID = 11
_TAP, _GAP = "#3b82f6", "#e4e7eb"


class _Arrow(NamedTuple):
    source: Source
    reader: Function


def draw(program: Program) -> Digraph:
    """It needs no legal schedule, so that it can be drawn while one is being written."""
    funcs = call_wrappers(Lowering(program, Target(), Layouts())).program.funcs
    reads = {func: footprints(func, record) for func, record in funcs.items()}
    depths: dict[Source, int] = {}
    for func, sources in reads.items():
        depths |= {source: 0 for source in sources if isinstance(source, Parameter)}
        depths[func] = max((depths[source] + 1 for source in sources if source is not func), default=0)
    is_across = max(depths.values()) < _LONGEST_ROW
    graph = new_graph("pipeline", rankdir="LR" if is_across else "TB", ranksep="0.25", nodesep="0.3")
    ids = {source: f"source{number}" for number, source in enumerate(depths)}
    for source, name in ids.items():
        if isinstance(source, Function):
            graph.node(name, **_func(source, funcs[source], source in program.outputs))
        else:
            graph.node(name, **_input(source, program.parameters[source]))
    arrows = {_Arrow(source, func): each for func, sources in reads.items() for source, each in sources.items()}
    long = _long_arrows(arrows, depths)
    breaks = _column_breaks([arrow for arrow in arrows if arrow not in long], depths)
    for arrow, footprint in arrows.items():
        source, start, end = arrow.source, ids[arrow.source], ids[arrow.reader]
        if arrow in long:
            start = f"{start}_for_{end}"
            graph.node(start, f"<{table([row(cell(text(source.name, GREY, 11), cellpadding=2))])}>")
        label = _footprint(footprint, _downwards(funcs[source] if isinstance(source, Function) else None), is_across)
        graph.edge(start, end, label and f"<{label}>", constraint="false" if arrow in breaks else None)
    return graph


def _long_arrows(arrows: Collection[_Arrow], depths: Mapping[Source, int]) -> set[_Arrow]:
    """They are measured from the source's first reader, beside which Graphviz puts it."""
    first: dict[Source, int] = {}
    for source, reader in arrows:
        if source is not reader:
            first[source] = min(first.get(source, depths[reader]), depths[reader])
    return {each for each in arrows if depths[each.reader] - first.get(each.source, math.inf) >= _LONGEST_ARROW}


def _column_breaks(arrows: Iterable[_Arrow], depths: Mapping[Source, int]) -> set[_Arrow]:
    """The arrows at which a long chain goes on at the top of a new column: each is the only one to cross its depth."""
    crossing: defaultdict[int, list[_Arrow]] = defaultdict(list)
    for arrow in arrows:
        for depth in range(depths[arrow.source], depths[arrow.reader]):
            crossing[depth + 1].append(arrow)
    steps = max(depths.values()) + 1
    height = math.ceil(steps / math.ceil(steps / _TALLEST_COLUMN))
    breaks, top = set(), 0
    for depth in range(steps):
        if depth - top >= height and len(crossing[depth]) == 1:
            breaks.add(crossing[depth][0])
            top = depth
    return breaks


def _func(func: Function, record: FuncRecord, is_output: bool) -> dict[str, str]:
    schedule, updates = record.schedule, len(record.stages) - 1
    facts = [", ".join(map(str, record.types))]
    facts += [f"{updates} update{'s' * (updates > 1)}"] if updates else []
    if is_output:
        places, fill, style = ["output"], SLATE, "filled"
    elif schedule.compute is None:
        places, fill, style = ["at each use" if updates else "inlined"], "white", "filled,dashed"
    else:
        places, style = [_level("computed", schedule.compute)], "filled"
        places += [_level("stored", schedule.store)] if schedule.store not in (None, schedule.compute) else []
        fill = "#fff6c9" if schedule.compute.func is None else "#dbeafe"
    ink, grey = ("white", "#e4e7eb") if is_output else (INK, GREY)
    arguments = f"[{', '.join(var.name for var in record.vars)}]"
    heading = join([text(func.name, ink, bold=True), text(arguments, ink)])
    lines = [", ".join([*facts, places[0]]), *places[1:]]
    return _box(heading, [text(line, grey, 10) for line in lines], fill, f"rounded,{style}")


def _level(verb: str, level: Level | None) -> str:
    assert level is not None
    return f"{verb} at {level.func.name}.{level.var.name}" if level.func and level.var else f"{verb} at root"


def _input(image: Parameter, record: ParameterRecord) -> dict[str, str]:
    fixed = {var: as_int(value) for var, value, _ in record.constraints}
    extents = [fixed.get(image.shape(dimension).extent) for dimension in range(image.dimensions or 0)]
    shape = TIMES.join(map(str, extents)) if extents and all(extents) else f"{image.dimensions}-D"
    facts = text(f"{image.type}, {shape} input", GREY, 10)
    return _box(text(image.name, bold=True), [facts], "#dcf5e0", "filled")


def _box(heading: Markup, lines: list[Markup], fill: str, style: str) -> dict[str, str]:
    label = table(row(cell(line, align="center", cellpadding=1)) for line in (heading, *lines))
    return {
        "label": f"<{label}>",
        "shape": "box",
        "style": style,
        "fillcolor": fill,
        "color": LINE,
        "margin": "0.1,0.04",
    }


def _downwards(record: FuncRecord | None) -> int:
    """The dimension that runs down the page. It is not the second in a layout such as (lane, x, y)."""
    names = [var.name for var in record.vars] if record else []
    return names.index("y") if "y" in names else 1


def _footprint(footprint: Footprint, downwards: int, is_across: bool) -> Markup | None:
    if footprint.is_pointwise:
        return None
    endings = {index.rpartition(" ")[2] for index in footprint.indices}
    words = endings.pop() if endings in ({"clamped"}, {"wrapped"}) else f"[{', '.join(footprint.indices)}]"
    caption = cell(text(words, INK, 10), align="center")
    if not (grid := _grid(footprint.taps, downwards)):
        return table([row(caption)], cellpadding=4)
    cells = [cell(grid, align="center"), caption]
    return table(map(row, cells) if is_across else [row(*cells)], cellpadding=3)


def _grid(taps: frozenset[tuple[int, ...]], downwards: int) -> Markup | None:
    """A square for each offset, filled if it is read, with y running down. The point at no offset is darker."""
    varying = [dimension for dimension, offsets in enumerate(zip(*taps)) if len(set(offsets)) > 1]
    if not 1 <= len(varying) <= 2:
        return None
    across, down = varying if len(varying) == 2 else (None, downwards) if varying == [downwards] else (varying[0], None)
    points = {tuple(0 if axis is None else tap[axis] for axis in (across, down)) for tap in taps}
    columns, rows = (range(min(offsets), max(offsets) + 1) for offsets in zip(*points))
    if max(len(columns), len(rows)) > _WIDEST_GRID:
        return None

    def square(point: tuple[int, int]) -> Markup:
        fill = _GAP if point not in points else "#1e3a8a" if point == (0, 0) else _TAP
        return cell(bgcolor=fill, width=8, height=8, fixedsize="true")

    size = {"width": 9 * len(columns) + 1, "height": 9 * len(rows) + 1, "fixedsize": "true"}
    return table((row(*(square((x, y)) for x in columns)) for y in rows), cellspacing=1, **size)
