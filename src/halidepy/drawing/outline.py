"""A schedule as a tree of the things worth drawing: loops, storage, productions and the statements inside them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from halidepy.analysis.facts import Facts
from halidepy.drawing.extents import Extent, facts_about, measure, measure_sliding, stand_ins
from halidepy.ir import stmt as s
from halidepy.ir.expr import Call, Expr, Variable
from halidepy.ir.function import Function, Source
from halidepy.ir.printer import format_expr
from halidepy.ir.program import Program, sources_of
from halidepy.ir.schedule import LoopKind, MemoryType
from halidepy.ir.traverse import calls_in, substituter
from halidepy.ir.types import Number
from halidepy.lower.passes import steps
from halidepy.lower.simplify import Scope
from halidepy.target import Target

Item: TypeAlias = "Loop | Production | Case | Storage | Statement"
Outline: TypeAlias = "tuple[Item, ...]"


@dataclass(frozen=True)
class Loop:
    name: str
    kind: LoopKind
    extent: Extent
    body: Outline


@dataclass(frozen=True)
class Production:
    funcs: tuple[Function, ...]
    body: Outline


@dataclass(frozen=True)
class Case:
    """What runs on some condition, as one branch of a specialization does."""

    heading: str
    body: Outline


@dataclass(frozen=True)
class Storage:
    """It lasts to the end of the box that it is in."""

    func: Function
    extents: tuple[Extent, ...]
    bytes: int | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Statement:
    func: Function
    stage: int
    args: tuple[str, ...]
    consumes: tuple[Source, ...]
    inlined: tuple[Function, ...]


def outline(program: Program, target: Target, known: Mapping[Variable, Number]) -> Outline:
    """It is read off the last state before the simplifier, which drops loops of one iteration and renames the rest."""
    states = {}
    for name, state in steps(program, target):
        if name == "simplify":
            break
        states[name] = lowering = state
    sizes = stand_ins(program, known)
    sized = s.map_expressions(lowering.body, substituter(sizes))
    reader = _Reader(states["wrappers"].program, states["inline"].program)
    return tuple(reader.block(lowering.body, sized, _Place(Scope(facts_about(sizes.values())), {}, ())))


class _Place(NamedTuple):
    scope: Scope
    stages: Mapping[Function, int]
    """The stage that each Func is in the middle of."""
    loops: tuple[s.For, ...]
    """Those around it, outermost first."""

    def within(self, stmt: s.Stmt, facts: Facts) -> _Place:
        return self._replace(scope=self.scope.inner(facts, stmt))


class _Reader:
    def __init__(self, written: Program, inlined: Program) -> None:
        self.written, self.inlined = written.funcs, inlined.funcs
        self.lets: dict[Variable, Expr] = {}
        self.depths: dict[Function, int] = {}
        """How many loops are around each Func's storage."""

    def block(self, block: s.Block, sized: s.Block, place: _Place) -> Iterator[Item]:
        """`sized` is the same block with the sizes filled in. Conditions are shown from the other, as written."""
        scope = place.scope
        for written, stmt in zip(block, sized):
            match stmt:
                case s.Let():
                    for let in scope.statement(stmt):
                        assert isinstance(let, s.Let)
                        self.lets[let.var] = let.value
                case s.Iteration():
                    place = place._replace(stages={**place.stages, **{each.func: each.stage for each in stmt.spaces}})
                case s.Realize():
                    self.depths[stmt.func] = len(place.loops)
                    yield self.storage(stmt, place)
                case s.Provide():
                    yield self.statement(stmt.func, place.stages[stmt.func])
                case s.For():
                    yield self.loop(written, stmt, place)
                case s.If():
                    yield from self.branches(written, stmt, place)
                case _:
                    pairs = zip(written.blocks(), stmt.blocks())
                    body = [e for pair in pairs for e in self.block(*pair, place.within(stmt, scope.facts.nested()))]
                    if isinstance(stmt, s.Produce):
                        yield Production(stmt.funcs, tuple(body))
                    elif isinstance(stmt, s.Cached):
                        yield Case(f"unless {stmt.func.name} is cached", tuple(body))
                    elif isinstance(stmt, s.Atomic):
                        yield Case("atomically", tuple(body))
                    else:
                        yield from body

    def loop(self, written: s.Stmt, loop: s.For, place: _Place) -> Loop:
        scope = place.scope
        first, extent = scope(loop.min), scope(loop.extent)
        measured = measure(extent, scope.facts, self.lets)
        if isinstance(owner := loop.var.owner, s.StageLoop) and measured.most and not measured.text.isdigit():
            since_stored = place.loops[self.depths.get(owner.func, len(place.loops)) :]
            slid = (measure_sliding(extent, scope.facts, self.lets, each.var) for each in reversed(since_stored))
            measured = next(filter(None, slid), measured)
        scope.values.pop(loop.var, None)
        inside = place.within(loop, scope.facts.inside_loop(loop.var, first, extent))
        inside = inside._replace(loops=(*place.loops, loop))
        if isinstance(owner, s.StageLoop):
            inside = inside._replace(stages={**place.stages, owner.func: owner.stage})
        body = tuple(self.block(written.blocks()[0], loop.body, inside))
        return Loop(loop.var.name, loop.kind, measured, body)

    def branches(self, written: s.Stmt, branch: s.If, place: _Place) -> Iterator[Item]:
        condition, facts = place.scope(branch.condition), place.scope.facts
        then = tuple(self.block(written.blocks()[0], branch.then, place.within(branch, facts.assuming(condition))))
        if not branch.otherwise:  # a guard, which belongs to the arithmetic that is left out
            yield from then
            return
        yield Case(f"if {format_expr(written.expressions()[0])}", then)
        opposite = place.within(branch, facts.assuming(place.scope.negate(condition)))
        otherwise = tuple(self.block(written.blocks()[1], branch.otherwise, opposite))
        if otherwise and isinstance(first := otherwise[0], Case) and first.heading.startswith("if "):
            yield from (replace(first, heading=f"else {first.heading}"), *otherwise[1:])
        else:
            yield Case("else" if otherwise else "else fail", otherwise)

    def storage(self, realize: s.Realize, place: _Place) -> Storage:
        record, folds = self.inlined[realize.func], dict(realize.folds)
        sides = (folds.get(dimension, span.extent) for dimension, span in enumerate(realize.box))
        extents = tuple(measure(place.scope(side), place.scope.facts, self.lets) for side in sides)
        ceilings = [extent.most for extent in extents if extent.most is not None]
        size = math.prod(ceilings) * sum(type_.bytes for type_ in record.types)
        notes = [f"folded in {record.vars[dimension].name}" for dimension in folds]
        notes += _residence(record.schedule.memory_type, {loop.kind for loop in place.loops})
        return Storage(realize.func, extents, size if len(ceilings) == len(extents) else None, tuple(notes))

    def statement(self, func: Function, stage: int) -> Statement:
        written, inlined = self.written[func].stages[stage], self.inlined[func].stages[stage]
        consumed = dict.fromkeys(call.source for call in calls_in(inlined.expressions()))
        absorbed: list[Function] = []
        pending = [call.source for call in calls_in(written.expressions())]
        for source in pending:
            if isinstance(source, Function) and source not in self.inlined and source not in absorbed:
                absorbed.append(source)
                pending += sources_of(self.written[source])
        return Statement(func, stage, tuple(map(_coordinate, written.args)), tuple(consumed), tuple(absorbed))


def _residence(memory: MemoryType, loops: set[LoopKind]) -> list[str]:
    asked = {MemoryType.Register: ["in registers"], MemoryType.Stack: ["on the stack"]}.get(memory)
    if LoopKind.GPU_THREAD in loops:
        return ["per thread", *(asked or ())]
    if LoopKind.GPU_BLOCK in loops:
        return asked or ["shared memory"]
    return asked or (["on the heap"] if memory is MemoryType.Heap else [])


def _coordinate(arg: Expr) -> str:
    text = format_expr(arg)
    return text if len(text) <= 20 else f"{arg.source.name}(…)" if isinstance(arg, Call) else "…"
