"""Build each stage's loops, and put each producer's inside its consumer's, at the level that the schedule names.

    g(x, y) = f(x, y) + f(x, y + 1)      produce g:
    f.compute_at(g, y)                     for g.s0.y in range(g.y.max - g.y.min + 1):
                                             realize f
                                             produce f:
                                               for f.s0.y in range(f.y.max - f.y.min + 1):
                                                 for f.s0.x in ...
                                                   f(f.x.min + f.s0.x, f.y.min + f.s0.y) = ...
                                             for g.s0.x in ...
                                               g(...) = f(...) + f(...)

A *level* is the inside of one loop. The builder goes down to the store, and finishes each level on the way back up,
when it knows what the level reads. For the example:

    level g.x    holds the store, which reads f. Nothing is computed here.
    level g.y    holds the loop over x, so it too reads f. This is f's level, so f's own nest is built, and goes first.
    the root     holds nothing but "reads g", which is how the outputs come to be produced.

Nothing defines `f.y.min` and its like yet. A level gets an `Iteration` note, from which bounds inference will.

This file is the plain case. `build.py` adds `specialize`, `compute_with`, `atomic` and extern stages to it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from halidepy.ir import stmt as s
from halidepy.ir.build import any_of, lt
from halidepy.ir.expr import TRUE, ZERO, Expr, Variable
from halidepy.ir.function import Definition, Function, Source
from halidepy.ir.schedule import OUTERMOST, ROOT, Level
from halidepy.ir.traverse import calls_in
from halidepy.lower.nest.splits import ScheduledStage
from halidepy.lower.state import Lowering, is_needed

Funcs = frozenset[Function]


class Nest(NamedTuple):
    """Some statements, with what they need from outside and what they compute."""

    block: s.Block
    reads: frozenset[Source] = frozenset()
    produces: Funcs = frozenset()

    def after(self, *statements: s.Stmt) -> Nest:
        return self._replace(block=(*statements, *self.block))

    def only_if(self, conditions: Sequence[Expr]) -> Nest:
        block = self.block
        for condition in reversed(conditions):
            block = (s.If(condition, block),)
        return self._replace(block=block)


def in_sequence(nests: Sequence[Nest]) -> Nest:
    block = tuple(stmt for nest in nests for stmt in nest.block)
    return Nest(block, frozenset().union(*(n.reads for n in nests)), frozenset().union(*(n.produces for n in nests)))


def production(funcs: tuple[Function, ...], stages: Sequence[Nest]) -> Nest:
    block, reads, produces = in_sequence(stages)
    statement = s.Produce(funcs, (s.If(any_of(map(is_needed, funcs)), block),))
    return Nest((statement,), reads - set(funcs), produces | set(funcs))


@dataclass(frozen=True)
class Cursor:
    """A place in a stage's loops, with the lets and the conditions that have yet to be written."""

    stage: ScheduledStage
    lets: Sequence[s.Let]
    conditions: Sequence[Expr]
    store: s.Provide
    unbound: frozenset[Variable]
    depth: int = 0
    """How many loops are around it."""

    @staticmethod
    def start(stage: ScheduledStage, definition: Definition) -> Cursor:
        lets, conditions, store = stage.body(definition)
        unbound = frozenset([*(counter for _, counter in stage.loops), *(let.var for let in lets)])
        return Cursor(stage, lets, conditions, store, unbound)

    def enter_loop(self) -> tuple[Cursor, list[s.Let], list[Expr]]:
        """The cursor inside the next loop, and the lets and conditions that were waiting only for its counter.

        So each goes as far out as it can, and a row that is past the end is skipped whole, producers and all.
        """
        unbound, ready = self.unbound - {self.stage.loops[self.depth][1]}, []
        for let in self.lets:
            if unbound.isdisjoint(let.value.variables):
                ready.append(let)
                unbound -= {let.var}
        known = [each for each in self.conditions if not each.reads_data and unbound.isdisjoint(each.variables)]
        lets = [let for let in self.lets if let not in ready]
        conditions = [each for each in self.conditions if each not in known]
        return Cursor(self.stage, lets, conditions, self.store, unbound, self.depth + 1), ready, known

    @property
    def is_innermost(self) -> bool:
        return self.depth == len(self.stage.loops)

    @property
    def reads(self) -> frozenset[Source]:
        stage = self.stage.definition
        return frozenset(call.source for call in calls_in([*stage.args, *stage.values, *stage.predicates]))

    @property
    def level(self) -> Level:
        var = self.stage.loops[self.depth - 1][0].var if self.depth else OUTERMOST
        return Level(self.stage.func, var, self.stage.index)

    @property
    def domain_is_not_empty(self) -> list[Expr]:
        return [lt(ZERO, range_.extent) for _, range_ in self.stage.definition.domain]

    def space(self, conditions: Sequence[Expr] = ()) -> s.IterationSpace:
        """What is left to run through, with the loops around it standing still."""
        return self.stage.space([counter for _, counter in self.stage.loops[: self.depth]], conditions)


class NestBuilder:
    """In each method, `ready` holds the unscheduled Funcs that a level further out has already computed."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.funcs, self.outputs = lowering, lowering.program.funcs, lowering.program.outputs
        self.position = {func: position for position, func in enumerate(self.funcs)}
        self.computed_at: defaultdict[Level | None, set[Function]] = defaultdict(set)
        self.stored_at: defaultdict[Level | None, set[Function]] = defaultdict(set)
        for func, record in self.funcs.items():
            self.computed_at[ROOT if func in self.outputs else record.schedule.compute].add(func)
            self.stored_at[record.schedule.store].add(func)

    def pipeline(self) -> s.Block:
        return self.with_producers([ROOT], Nest((), reads=frozenset(self.outputs)), frozenset(), frozenset()).block

    def produce(self, func: Function, ready: Funcs) -> Nest:
        """The pure definition, and then each update."""
        return production((func,), [self.stage(func, index, ready) for index in range(len(self.funcs[func].stages))])

    def stage(self, func: Function, index: int, ready: Funcs) -> Nest:
        stage = ScheduledStage(self.lowering, func, index, self.funcs[func].stages[index].schedule)
        return self.all_loops(Cursor.start(stage, self.lowering.clamped_stages[func, index]), ready)

    def all_loops(self, cursor: Cursor, ready: Funcs) -> Nest:
        return self.level(cursor, ready).only_if(cursor.domain_is_not_empty)

    def level(self, cursor: Cursor, ready: Funcs) -> Nest:
        """All that lies inside the cursor's loops: the producers that belong here, and then the rest of the stage."""
        unscheduled = self.unscheduled_producers(cursor) - ready
        rest = self.rest_of_stage(cursor, ready | unscheduled)
        nest = self.with_producers([cursor.level], rest, ready, unscheduled)
        return noted(nest, rest, cursor.depth, lambda: [cursor.space()])

    def unscheduled_producers(self, cursor: Cursor) -> Funcs:
        """A Func with updates cannot be inlined. Unscheduled, it is computed just before each point that reads it."""
        if not cursor.is_innermost:
            return frozenset()
        return frozenset(self.computed_at[None] & cursor.reads) - {cursor.stage.func}

    def rest_of_stage(self, cursor: Cursor, ready: Funcs) -> Nest:
        """The next loop, or the store itself if there are no more."""
        if cursor.is_innermost:
            return self.store(cursor)
        inside, lets, conditions = cursor.enter_loop()
        _, counter = cursor.stage.loops[cursor.depth]
        body = self.level(inside, ready).only_if(conditions).after(*lets)
        return in_loop(cursor, counter, cursor.stage.extents[counter], body)

    def store(self, cursor: Cursor) -> Nest:
        return Nest((cursor.store,), cursor.reads).only_if(cursor.conditions)

    def with_producers(self, levels: Sequence[Level], consumer: Nest, ready: Funcs, unscheduled: Funcs) -> Nest:
        """Put before the consumer those of this level's Funcs that it needs, and before those their storage."""
        # compute_at(g, y) means the loop over y in any stage of g.
        levels = [*levels, *(replace(level, stage=None) for level in levels)]
        computed_here = unscheduled.union(*(self.computed_at[level] for level in levels))
        stored_here = (computed_here & self.stored_at[None]).union(*(self.stored_at[level] for level in levels))
        stored_here -= set(self.outputs)

        # Consumers come first, since each producer that is added may need others.
        parts, reads = [consumer], consumer.reads
        for func in reversed(self.in_order(computed_here)):
            if func in reads:
                parts.append(producer := self.produce(func, ready | unscheduled))
                reads = (reads - (producer.produces & computed_here)) | producer.reads
        block: list[s.Stmt] = []
        for part in reversed(parts):
            block += (s.Realize(func, ()) for func in self.in_order(part.produces & stored_here))
            block += part.block
            stored_here -= part.produces
        return Nest(tuple(block), reads - computed_here, frozenset().union(*(part.produces for part in parts)))

    def in_order(self, funcs: Iterable[Function]) -> list[Function]:
        """Producers before their consumers."""
        return sorted(funcs, key=self.position.__getitem__)


def in_loop(cursor: Cursor, counter: Variable, extent: Expr, body: Nest) -> Nest:
    loop, _ = cursor.stage.loops[cursor.depth]
    statement = s.For(counter, ZERO, extent, body.block, loop.kind, loop.is_reduction, loop.partition, loop.site)
    return body._replace(block=(statement,))


def noted(level: Nest, rest: Nest, depth: int, spaces: Callable[[], list[s.IterationSpace]]) -> Nest:
    """With the note for bounds inference. It needs one for each whole stage, and wherever something is computed."""
    has_producers = len(level.block) > len(rest.block)
    if depth and not has_producers:
        return level
    level = level.after(s.Iteration(tuple(spaces()), is_whole_stage=not depth))
    # A level is a block. With no loop of its own around it, this one would run on into the next stage's.
    return level.only_if([TRUE]) if has_producers and not depth else level
