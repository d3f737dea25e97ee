"""The adjoint of any update at all: record its steps, then undo them from last to first.

    f(r) = sin(f(r - 1)) * w      for each r:              tape(r) = f(r - 1);  f(r) = sin(f(r - 1)) * w
                                  for each r, backwards:   seed(r) = d_f(r);  d_f(r) = 0
                                                           d_f(r - 1) += seed(r) * w * cos(tape(r))
                                  in any order:            d_w += seed(r) * sin(tape(r))

Two Funcs cannot update each other, so each of those loops works on one Func with a row of *cells*: first the points
that the update touches, and then a few for each step. The update's pure Vars remain, so each row is independent. An
update that is linear in its own Func never reads the tape, which then is not part of the pipeline.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

from halidepy.analysis.simplify import simplify
from halidepy.auto.gradients.chain_rule import backpropagate
from halidepy.auto.gradients.forward import ForwardStage
from halidepy.auto.gradients.records import (
    IterationDomain,
    add_update,
    clamped,
    flattened,
    new_func,
    read,
    replaced,
    within,
)
from halidepy.ir.build import all_of, any_of, clamp, eq, maximum, select
from halidepy.ir.expr import FALSE, TRUE, Apply, Const, Expr, Variable
from halidepy.ir.function import Function
from halidepy.ir.ops import Op
from halidepy.ir.packs import unpacked
from halidepy.ir.stmt import Span
from halidepy.ir.traverse import substituter

_Point: TypeAlias = tuple[Expr, ...]
Item = TypeVar("Item")


class Tape:
    def __init__(self, stage: ForwardStage, steps: IterationDomain, after: Function) -> None:
        """`steps` lacks the predicates that read the Func. A step that fails one of those stores the old value."""
        definition, vars_ = stage.definition, stage.record.vars
        self.stage, self.after, self.rdom = stage, after, steps.only(dict(definition.domain))
        runs = all_of(each for each in definition.predicates if each not in steps.predicates)
        self.stores: list[_Point] = []
        self.values: list[Expr] = []
        """Every element of every store."""
        for store in unpacked(definition.args + definition.values):
            args, values = store[: len(vars_)], store[len(vars_) :]
            self.stores.append(args)
            self.values += (
                v if runs is TRUE else select(runs, v, old) for v, old in zip(values, read(stage.func, args))
            )
        self.reads = stage.own_reads([*self.values, *(arg for args in self.stores for arg in args)])
        self.loads = list(dict.fromkeys(call.args for call in self.reads))

        self.mixed = [d for d, (var, arg) in enumerate(zip(vars_, definition.args)) if arg is not var]
        self.box = [Span(low, simplify(maximum(high, low))) for low, high in self._mixed(stage.touched)]
        self.size = flattened([span.min for span in self.box], self.box)[1]
        self.cell = Variable("cell")
        while self.cell in vars_:
            self.cell = Variable(f"{self.cell.name}'")
        self.vars = [var for var in self._row(vars_, self.cell) if isinstance(var, Variable)]
        self.history = self._recorded()
        self.sweep = self._undone()

    def _mixed(self, point: Sequence[Item]) -> list[Item]:
        return [point[dimension] for dimension in self.mixed]

    def _row(self, point: Sequence[Expr], cell: Expr) -> _Point:
        """The pure coordinates of a point, with the cell where the first of the others was."""
        row = [coordinate for dimension, coordinate in enumerate(point) if dimension not in self.mixed]
        row.insert(self.mixed[0] if self.mixed else len(row), cell)
        return tuple(row)

    def _cell_of(self, point: Sequence[Expr]) -> Expr:
        return flattened(clamped(self._mixed(point), self.box), self.box)[0]

    def _step_cells(self, count: int) -> list[Expr]:
        return [simplify(self.size + self.rdom.number() * count + index) for index in range(count)]

    def _point_of_cell(self) -> list[Expr]:
        point: list[Expr] = list(self.stage.record.vars)
        rest = clamp(self.cell, 0, self.size - 1)
        for dimension, span in zip(self.mixed, self.box):
            is_last = dimension == self.mixed[-1]
            point[dimension] = simplify(clamp(span.min + (rest if is_last else rest % span.extent), *span))
            rest = rest // span.extent
        return point

    def _read(self, func: Function, cell: Expr) -> list[Expr]:
        return read(func, self._row(self.stage.record.vars, cell))

    def _store(self, func: Function, stores: Sequence[tuple[Expr, Sequence[Expr]]], backwards: bool) -> None:
        """One update that loads all it needs and then stores to all these cells, in order."""
        cells, rows = zip(*stores)
        flip = substituter({var: high + low - var for var, (low, high) in self.rdom.spans.items() if backwards})
        args = self._row(self.stage.record.vars, flip(_pack(cells)))
        steps = replace(self.rdom, predicates=tuple(map(flip, self.rdom.predicates)))
        add_update(func, args, [flip(_pack(column)) for column in zip(*rows)], steps, self.stage.definition.site)

    def _by_store(self, values: Sequence[Expr]) -> list[Sequence[Expr]]:
        width = len(self.stage.record.types)
        return [values[start : start + width] for start in range(0, len(values), width)]

    def _recorded(self) -> Function:
        start = self.stage.before(self._point_of_cell())
        history = new_func(f"{self.stage.name}_tape", self.vars, start, self.stage.definition.site)
        live: dict[Expr, Expr] = {}
        for call in self.reads:  # a read comes after any that its coordinates depend on
            live[call] = self._read(history, self._cell_of(replaced(call.args, live)))[call.element]
        cells = [self._cell_of(replaced(point, live)) for point in self.stores]
        loaded = [self._read(history, self._cell_of(replaced(point, live))) for point in self.loads]
        stores = [*zip(cells, self._by_store(replaced(self.values, live))), *zip(self._step_cells(len(loaded)), loaded)]
        self._store(history, stores, backwards=False)
        return history

    def restore(self, expressions: Iterable[Expr]) -> list[Expr]:
        """With each read of the Func replaced by what the tape says it gave."""
        cells = dict(zip(self.loads, self._step_cells(len(self.loads))))
        return replaced(expressions, {c: self._read(self.history, cells[c.args])[c.element] for c in self.reads})

    def _undone(self) -> Function:
        site = self.stage.definition.site
        sweep = new_func(f"d_{self.stage.name}_steps", self.vars, read(self.after, self._point_of_cell()), site)

        def held(point: _Point, unless_among: Sequence[_Point]) -> list[Expr]:
            """The adjoint of what is there, which is zero if a store is about to overwrite it."""
            is_lost = any_of(self._same(point, other) for other in unless_among)
            return [_choose(is_lost, each.like(0), each) for each in self._read(sweep, self._cell_of(point))]

        seeds = [held(point, self.stores[index + 1 :]) for index, point in enumerate(self.stores)]
        shares = backpropagate(self.values, [seed for row in seeds for seed in row], site)
        stores = list(zip(self._step_cells(len(seeds)), seeds))
        # Two of these points may turn out to be one. Then both store the same sum.
        for point in dict.fromkeys([*self.stores, *(call.args for call in self.reads if call in shares)]):
            row = held(point, self.stores)
            for call in self.reads:
                if call in shares and (is_here := self._same(point, call.args)) is not FALSE:
                    row[call.element] += _choose(is_here, shares[call], Const(call.type, 0))
            stores.append((self._cell_of(point), row))
        self._store(sweep, [(self.restore([cell])[0], self.restore(row)) for cell, row in stores], backwards=True)
        return sweep

    def _same(self, a: _Point, b: _Point) -> Expr:
        tests = [eq(first, second) for first, second in zip(a, b) if first is not second]
        return all_of(tests) if any(test.reads_data for test in tests) else simplify(all_of(tests))

    def seeds(self) -> list[Expr]:
        """The adjoint of each of `values`."""
        return [seed for cell in self._step_cells(len(self.stores)) for seed in self._read(self.sweep, cell)]

    def adjoint_before(self) -> list[Expr]:
        vars_, box = self.stage.record.vars, list(self.stage.box)
        for dimension, span in zip(self.mixed, self.box):
            box[dimension] = span
        swept = read(self.sweep, self._row(clamped(vars_, box), self._cell_of(vars_)))
        return [select(within(vars_, box), new, old) for new, old in zip(swept, read(self.after, vars_))]


def _pack(entries: Sequence[Expr]) -> Expr:
    return entries[0] if len(entries) == 1 else Apply(Op.PACK, tuple(entries))


def _choose(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    return if_true if condition is TRUE else if_false if condition is FALSE else select(condition, if_true, if_false)
