"""The reference interpreter: what an algorithm means, whatever its schedule.

A Func is a table of values over a box. Its pure definition fills the table, all points at once, and each update then
runs over it, one point of its reduction domain after another. The boxes come from the coordinates that consumers
really ask for, so nothing here relies on the compiler's bounds inference, and a bug cannot hide in both.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np

from halidepy.interpreters.arithmetic import Array
from halidepy.interpreters.values import Evaluator, Result, worst
from halidepy.ir.build import is_op
from halidepy.ir.expr import Call, Expr, Variable
from halidepy.ir.foreign import call_extern, extern_call
from halidepy.ir.function import Argument, Definition, Function, Image, Parameter, Source
from halidepy.ir.ops import Op
from halidepy.ir.packs import unpacked
from halidepy.ir.program import Program
from halidepy.ir.traverse import calls_in

Box: TypeAlias = tuple[range, ...]


@dataclass
class Table:
    box: Box
    elements: list[Array]
    faults: Array | None = None

    def offsets(self, coordinates: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(c.astype(np.int64) - side.start for c, side in zip(coordinates, self.box))

    def spoil(self, where: tuple[Array, ...], faults: Array) -> None:
        if self.faults is None:
            self.faults = np.zeros(self.elements[0].shape, np.int32)
        self.faults[where] = faults


class _OutgrownError(Exception):
    """An update reached outside its own Func's table, at a place that depends on data."""

    def __init__(self, box: Box) -> None:
        self.box = box


def interpret(program: Program, arguments: Mapping[Parameter, Argument]) -> None:
    """Fill the output buffers among the arguments."""
    with np.errstate(all="ignore"):
        _Interpreter(program, arguments).run()


class _Interpreter:
    def __init__(self, program: Program, arguments: Mapping[Parameter, Argument]) -> None:
        self.program = program
        self.images = {parameter: image for parameter, image in arguments.items() if isinstance(image, Image)}
        self.evaluator = Evaluator(arguments, self.read)
        self.tables: dict[Source, Table] = {p: Table(_box_of(image), [image.array]) for p, image in self.images.items()}
        self.updating: set[Function] = set()

    def run(self) -> None:
        for value in self.evaluator.evaluate(self.program.requirements, {}):
            self.evaluator.raise_any(value.faults)
        results = []
        for func in self.program.outputs:
            images = [self.images[buffer] for buffer in self.program.funcs[func].outputs]
            if images[0].array.size:
                box = _box_of(images[0])
                self.tabulate(func, box)
                table = self.tables[func]
                slices = _slices(box, table.box)
                self.evaluator.raise_any(None if table.faults is None else np.asarray(table.faults[slices]))
                results += [(image.array, element[slices]) for image, element in zip(images, table.elements)]
        for array, result in results:  # last, since an output may also be an input
            array[...] = result

    def tabulate(self, func: Function, box: Box) -> None:
        """Make the Func's table cover the box: find what each producer must supply, then compute them in order."""
        wanted = {func: box}
        for consumer in reversed(list(self.program.funcs)):
            if consumer in wanted:
                self.plan(consumer, wanted)
        for producer in self.program.funcs:
            if producer in wanted:
                self.compute(producer, wanted[producer])

    def plan(self, func: Function, wanted: dict[Function, Box]) -> None:
        """Add what `func` reads at coordinates that do not depend on data. `read` sees to the rest when it happens."""
        if func in self.tables:
            if _contains(self.tables[func].box, wanted[func]):
                del wanted[func]
                return
            wanted[func] = _hull(wanted[func], self.tables[func].box)
        for stage in reversed(self.program.funcs[func].stages):
            sides = self.pure_sides(func, stage, wanted[func]) | self.domain(stage)
            if not all(sides.values()):
                continue
            accesses = [(call.source, call.args) for call in calls_in(stage.expressions())]
            for source, args in ((s, each) for s, site in [(func, stage.args), *accesses] for each in unpacked(site)):
                if isinstance(source, Function) and not any(arg.reads_data for arg in args):
                    coordinates = [value.numbers for value in self.evaluator.evaluate(args, _grid(sides))]
                    box = _box_around(coordinates)
                    box = _hull(box, wanted.get(source, box))
                    if self.worth_a_table(source, box, coordinates):
                        wanted[source] = box

    def worth_a_table(self, func: Function, box: Box, coordinates: Sequence[Array]) -> bool:
        """A pure Func can be evaluated at any points, which is better when they are few and far apart."""
        points = math.prod(np.broadcast_shapes(*(c.shape for c in coordinates)))
        record = self.program.funcs[func]
        return len(record.stages) > 1 or record.is_extern or math.prod(map(len, box)) <= 64 * points + (1 << 20)

    def compute(self, func: Function, box: Box) -> None:
        outer_site = self.evaluator.site
        self.updating.add(func)
        while True:
            table = self.tables[func] = self.blank_table(func, box)
            try:
                for stage in self.program.funcs[func].stages:
                    (self.run_extern if self.program.funcs[func].is_extern else self.run_stage)(func, stage, table)
                break
            except _OutgrownError as outgrown:
                box = _grown(box, outgrown.box)
        self.updating.remove(func)
        self.evaluator.site = outer_site

    def blank_table(self, func: Function, box: Box) -> Table:
        record = self.program.funcs[func]
        table = Table(box, [np.zeros([len(side) for side in box], type_.dtype) for type_ in record.types])
        if func in self.program.outputs:  # where its definition is `undef`, an output keeps what the caller put there
            for element, buffer in zip(table.elements, record.outputs):
                given = self.tables[buffer]
                if _contains(box, given.box):
                    element[_slices(given.box, box)] = given.elements[0]
        return table

    def run_stage(self, func: Function, stage: Definition, table: Table) -> None:
        self.evaluator.site = stage.site
        pure = _grid(self.pure_sides(func, stage, table.box))
        stores = unpacked(stage.args + stage.values)
        domain = dict(reversed(self.domain(stage).items()))
        for indices in itertools.product(*domain.values()):
            point = pure | {var: np.array(index, np.int32) for var, index in zip(domain, indices)}
            conditions = self.evaluator.evaluate(stage.predicates, point)
            active = reached = np.array(True)
            for predicate, condition in zip(stage.predicates, conditions):
                active = active & condition.numbers
                reached = reached if predicate.reads_data else reached & condition.numbers
            # A clause that reads data is evaluated only where those that do not all hold.
            faults = worst(
                condition.faults * reached if predicate.reads_data else condition.faults
                for predicate, condition in zip(stage.predicates, conditions)
                if condition.faults is not None
            )
            if active.any():
                for results in [self.evaluator.evaluate(store, point) for store in stores]:
                    site, values = results[: len(stage.args)], results[len(stage.args) :]
                    self.store(table, [coordinate.numbers for coordinate in site], values, active)
                    faults = worst([faults, *(c.faults * active for c in site if c.faults is not None)])
            if faults is not None:
                # There is no telling where the update should have gone, so its whole slice is spoilt.
                slices = np.expand_dims(
                    faults, [d for d, arg in enumerate(stage.args) if arg not in pure and faults.ndim]
                )
                table.spoil((), slices if table.faults is None else np.maximum(table.faults, slices))

    def run_extern(self, func: Function, stage: Definition, table: Table) -> None:
        self.evaluator.site, sides = stage.site, self.pure_sides(func, stage, table.box)
        routine, given = extern_call(self.program.funcs[func])
        arguments = []
        for argument in given:
            if is_op(argument, Op.WINDOW) and isinstance(call := argument.args[0], Call):
                sites = [each.args for each in calls_in(given) if each.source is call.source]
                boxes = (
                    _box_around([c.numbers for c in self.evaluator.evaluate(site, _grid(sides))]) for site in sites
                )
                value = self.read(call, list(np.ix_(*map(np.array, reduce(_hull, boxes)))))
            else:
                (value,) = self.evaluator.evaluate(
                    (argument,), {v: np.array(s.start, np.int32) for v, s in sides.items()}
                )
            self.evaluator.raise_any(value.faults)
            arguments.append(value.numbers)
        call_extern(routine, arguments, table.elements)

    def store(self, table: Table, coordinates: list[Array], values: list[Result], active: Array) -> None:
        if not _contains(table.box, reached := _box_around(coordinates)):
            raise _OutgrownError(reached)
        site = table.offsets(coordinates)
        for element, value in zip(table.elements, values):
            stored = active if value.undefined is None else active & ~value.undefined
            element[site] = value.numbers if stored.all() else np.where(stored, value.numbers, element[site])
        faults = worst(value.faults for value in values)
        if faults is not None or table.faults is not None:
            before = 0 if table.faults is None else table.faults[site]
            table.spoil(site, np.where(active, 0 if faults is None else faults, before))

    def read(self, call: Call, coordinates: list[Array]) -> Result:
        source, box = call.source, _box_around(coordinates)
        if source not in self.tables or not _contains(self.tables[source].box, box):
            if isinstance(source, Parameter):
                return self.read_past_the_edge(source, coordinates, box)
            if source in self.updating:
                raise _OutgrownError(box)
            box = _hull(box, self.tables[source].box) if source in self.tables else box
            if not self.worth_a_table(source, box, coordinates):
                record = self.program.funcs[source]
                value = record.stages[0].values[call.element]
                return self.evaluator.evaluate((value,), dict(zip(record.vars, coordinates)))[0]
            self.tabulate(source, box)
        table = self.tables[source]
        site = table.offsets(coordinates)
        faults = None if table.faults is None else np.array(table.faults[site])
        return Result(np.array(table.elements[call.element][site], copy=None if site else True), faults)

    def read_past_the_edge(self, image: Parameter, coordinates: list[Array], box: Box) -> Result:
        table = self.tables[image]
        offsets = table.offsets(coordinates)
        outside = worst(np.asarray((offset < 0) | (offset >= len(side))) for offset, side in zip(offsets, table.box))
        assert outside is not None
        dimension, (read, held) = next((d, s) for d, s in enumerate(zip(box, table.box)) if not _contains(s[1:], s[:1]))
        faults = self.evaluator.fault(
            outside,
            f"{image.name} is read from {read.start} to {read.stop - 1} in dimension {dimension}, "
            f"but it only runs from {held.start} to {held.stop - 1}.",
            "Pass a larger input, ask for a smaller output, or add a boundary condition.",
        )
        if not table.elements[0].size:
            return Result(np.zeros(outside.shape, image.type.dtype), faults)
        return Result(np.asarray(table.elements[0][tuple(np.where(outside, 0, offset) for offset in offsets)]), faults)

    def pure_sides(self, func: Function, stage: Definition, box: Box) -> dict[Variable, range]:
        return {var: side for var, arg, side in zip(self.program.funcs[func].vars, stage.args, box) if arg is var}

    def domain(self, stage: Definition) -> dict[Variable, range]:
        return {var: self.range_of(*range_) for var, range_ in stage.domain}

    def range_of(self, first: Expr, extent: Expr) -> range:
        start, length = (int(value.numbers) for value in self.evaluator.evaluate((first, extent), {}))
        return range(start, start + length)


def _grid(sides: Mapping[Variable, range]) -> dict[Variable, Array]:
    """Each variable's values along an axis of its own, so that arithmetic broadcasts over every combination."""
    return dict(zip(sides, np.ix_(*(np.arange(side.start, side.stop, dtype=np.int32) for side in sides.values()))))


def _box_of(image: Image) -> Box:
    return tuple(range(start, start + extent) for start, extent in zip(image.mins, image.array.shape))


def _box_around(coordinates: Sequence[Array]) -> Box:
    return tuple(range(int(c.min()), int(c.max()) + 1) for c in coordinates)


def _contains(outer: Box, inner: Box) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(outer, inner))


def _hull(first: Box, second: Box) -> Box:
    return tuple(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(first, second))


def _grown(box: Box, reached: Box) -> Box:
    """A box that covers both, and at least doubles wherever it grows, so that it grows only a few times."""
    return tuple(
        range(
            min(b.start, a.start - len(a)) if b.start < a.start else a.start,
            max(b.stop, a.stop + len(a)) if b.stop > a.stop else a.stop,
        )
        for a, b in zip(box, reached)
    )


def _slices(inner: Box, outer: Box) -> tuple[slice, ...]:
    return tuple(slice(b.start - a.start, b.stop - a.start) for a, b in zip(outer, inner))
