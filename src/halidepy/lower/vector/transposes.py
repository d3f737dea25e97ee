"""Where vectors run down neighbouring columns, load rows instead, and transpose them in registers.

    f[ramp(0, w, 4)], f[ramp(1, w, 4)],      ->      shuffles of f[ramp(0, 1, 4)],   f[ramp(w, 1, 4)],
    f[ramp(2, w, 4)], f[ramp(3, w, 4)]                           f[ramp(2*w, 1, 4)], f[ramp(3*w, 1, 4)]

So four gathers become four dense loads. To *zip* two rows is to take an element from each in turn, which makes two new
rows. Each round zips the upper half of the square with the lower half, and log2(side) rounds transpose it:

    a0 a1 a2 a3              a0 c0 a1 c1              a0 b0 c0 d0
    b0 b1 b2 b3      ->      a2 c2 a3 c3      ->      a1 b1 c1 d1
    c0 c1 c2 c3              b0 d0 b1 d1              a2 b2 c2 d2
    d0 d1 d2 d3              b2 d2 b3 d3              a3 b3 c3 d3

A processor zips only within 16 bytes, so the squares are at most that wide. A longer column runs through several
squares, one below the other, and they are all transposed at once.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from halidepy.analysis.linear import Linear
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import ONE, Expr, Load, Ramp, Shuffle, fresh_variable
from halidepy.ir.traverse import postorder, rewriter
from halidepy.lower.state import Lowering

_ZIPPED_BYTES, _SMALLEST_SIDE = 16, 4
_MOST_CHANNELS = 4
"""A stride up to this is that of interleaved channels, which one shuffle takes apart."""


def transpose_in_registers(lowering: Lowering) -> Lowering:
    def rule(block: s.Block) -> s.Block:
        runs = itertools.groupby(block, lambda stmt: isinstance(stmt, s.Store))
        return tuple(stmt for are_stores, run in runs for stmt in (_with_rows(tuple(run)) if are_stores else run))

    return lowering.with_body(s.outside_kernels(lowering.body, lambda host: s.map_blocks(host, rule)))


def _with_rows(stores: s.Block) -> s.Block:
    written = {stmt.memory for stmt in stores if isinstance(stmt, s.Store)}
    alike: dict[object, dict[int, Load]] = {}
    for load in postorder(expr for expr in s.expressions_in(stores) if expr.type.lanes > 1):
        if isinstance(load, Load) and _is_a_column(load) and load.memory not in written:
            start = Linear.of(load.index.args[0])
            key = load.memory, load.type, load.index.args[1], frozenset(start.terms.items())
            alike.setdefault(key, {})[start.constant] = load
    lets: dict[Expr, s.Let] = {
        load: s.Let(fresh_variable("column", load.type), column)
        for columns in alike.values()
        for square in _squares(columns)
        for load, column in zip(square, _transposed(square))
    }
    named = rewriter(lambda node: lets[node].var if node in lets else node)
    return (*lets.values(), *s.map_expressions(stores, named)) if lets else stores


def _side(load: Load) -> int:
    lanes = load.type.lanes
    return min(lanes & -lanes, _ZIPPED_BYTES // load.type.bytes)


def _is_a_column(load: Load) -> bool:
    if not isinstance(load.index, Ramp) or load.index.reads_data or load.mask or _side(load) < _SMALLEST_SIDE:
        return False
    stride = as_int(load.index.args[1])
    return stride is None or abs(stride) >= max(_side(load), _MOST_CHANNELS + 1)


def _squares(columns: dict[int, Load]) -> Iterator[list[Load]]:
    """Each group of neighbouring columns that is as wide as a square. `columns` has the loads by their offsets."""
    free = min(columns)
    for first, load in sorted(columns.items()):
        wanted = range(first, first + _side(load))
        if first >= free and all(offset in columns for offset in wanted):
            free = wanted.stop
            yield [columns[offset] for offset in wanted]


def _transposed(columns: Sequence[Load]) -> list[Expr]:
    (start, stride), side, lanes = columns[0].index.args, len(columns), columns[0].type.lanes
    pieces = [Load(columns[0].memory, Ramp(Linear.of(start + stride * row).expr(), ONE, side)) for row in range(lanes)]
    rows = [Shuffle(tuple(pieces[row::side]), tuple(range(lanes))) for row in range(side)]
    low, high = (
        tuple(
            square + half + step + other
            for square in range(0, lanes, side)
            for step in range(side // 2)
            for other in (0, lanes)
        )
        for half in (0, side // 2)
    )
    for _ in range(side.bit_length() - 1):
        rows = [Shuffle(pair, picks) for pair in zip(rows, rows[side // 2 :]) for picks in (low, high)]
    return list(rows)
