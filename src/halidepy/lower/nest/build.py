"""Build the loop nests, and put each producer's nest inside its consumer's at the level that the schedule names.

    g(x, y) = f(x, y) + f(x, y + 1)      produce g:
    f.compute_at(g, y)                     for g.y in range(g.y.max - g.y.min + 1):
                                             realize f
                                             produce f:
                                               for f.y in range(f.y.max - f.y.min + 1):
                                                 for f.x in ...
                                                   f(f.x.min + f.x, f.y.min + f.y) = ...
                                             for g.x in ...
                                               g(...) = f(...) + f(...)

Nothing defines `f.y.min` and its like yet. Each level gets an `Iteration` note, from which bounds inference will.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from halidepy.ir import stmt as s
from halidepy.ir.build import any_of, likely, lt, negate
from halidepy.ir.expr import FALSE, TRUE, ZERO, Expr, Variable
from halidepy.ir.function import Definition, Function
from halidepy.ir.message import ErrorCode, Message, literal
from halidepy.ir.schedule import OUTERMOST, ROOT, Level, StageSchedule
from halidepy.ir.traverse import calls_in
from halidepy.lower.bounds.check_overflow import check_fused_loops
from halidepy.lower.definitions.externs import extern_statement
from halidepy.lower.definitions.specializations import specialized
from halidepy.lower.nest.compute_with import Groups, shared_loop
from halidepy.lower.nest.splits import Traversal
from halidepy.lower.state import Lowering, is_needed


class _Nest(NamedTuple):
    block: s.Block
    reads: frozenset[object] = frozenset()
    produces: frozenset[Function] = frozenset()


class _Case(NamedTuple):
    """A stage under one of its schedules, with the conditions of the specializations that lead to that."""

    func: Function
    stage: int
    schedule: StageSchedule
    assumed: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class _Cursor:
    """A stage whose outer loops have been opened. Each let and condition goes as far out as its variables allow."""

    traversal: Traversal
    lets: Sequence[s.Let]
    conditions: Sequence[Expr]
    store: s.Provide
    unbound: frozenset[Variable]
    depth: int = 0
    owed: Sequence[Expr] = field(default_factory=tuple)
    """Conditions that are known but not yet tested, because the loops so far are shared with another stage."""

    @staticmethod
    def start(traversal: Traversal, definition: Definition, owed: Sequence[Expr]) -> _Cursor:
        lets, conditions, store = traversal.body(definition)
        unbound = frozenset([*(counter for _, counter in traversal.loops), *(let.var for let in lets)])
        return _Cursor(traversal, lets, conditions, store, unbound, owed=owed)

    def advanced(self) -> tuple[_Cursor, list[s.Let]]:
        """The cursor inside the next loop, and the lets that its counter makes possible."""
        unbound, ready = self.unbound - {self.traversal.loops[self.depth][1]}, []
        for let in self.lets:
            if unbound.isdisjoint(let.value.variables):
                ready.append(let)
                unbound -= {let.var}
        known = [each for each in self.conditions if not each.reads_data and unbound.isdisjoint(each.variables)]
        lets = [let for let in self.lets if let not in ready]
        conditions = [each for each in self.conditions if each not in known]
        return _Cursor(
            self.traversal, lets, conditions, self.store, unbound, self.depth + 1, [*self.owed, *known]
        ), ready

    @property
    def is_innermost(self) -> bool:
        return self.depth == len(self.traversal.loops)

    @property
    def sources(self) -> frozenset[object]:
        """What the stage reads under any specialization. Bounds inference may find some not needed in this one."""
        definition = self.traversal.definition
        return frozenset(
            call.source for call in calls_in([*definition.args, *definition.values, *definition.predicates])
        )

    @property
    def level(self) -> Level:
        var = self.traversal.loops[self.depth - 1][0].var if self.depth else OUTERMOST
        return Level(self.traversal.func, var, self.traversal.stage)

    def sweep(self) -> s.Sweep:
        return self.traversal.sweep([counter for _, counter in self.traversal.loops[: self.depth]], self.owed)


def build_loops(lowering: Lowering) -> Lowering:
    builder = _Builder(lowering)
    everything = _Nest((), reads=frozenset(lowering.program.outputs))
    lowering = builder.groups.in_order(lowering)
    return lowering.with_body(builder.place_producers([ROOT], everything, frozenset()).block)


class _Builder:
    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.funcs = lowering, lowering.program.funcs
        self.groups = Groups(lowering.program)
        self.computed_at: dict[Level | None, set[Function]] = {}
        self.stored_at: dict[Level | None, set[Function]] = {}
        for func, record in self.funcs.items():
            is_output = func in lowering.program.outputs
            self.computed_at.setdefault(ROOT if is_output else record.schedule.compute, set()).add(func)
            if record.schedule.store and not is_output:
                self.stored_at.setdefault(record.schedule.store, set()).add(func)

    def place_producers(
        self,
        levels: Sequence[Level],
        consumer: _Nest,
        available: frozenset[Function],
        local: frozenset[Function] = frozenset(),
    ) -> _Nest:
        """Put the Funcs that belong at these levels, and that the consumer uses, before it."""
        names = [*levels, *(replace(level, stage=None) for level in levels)]
        here = local.union(*(self.computed_at.get(name, ()) for name in names))
        stored_here = set().union(*(self.stored_at.get(name, ()) for name in names))
        stored_here |= {func for func in here if self.funcs[func].schedule.store is None}
        stored_here -= set(self.lowering.program.outputs)

        parts, reads = [consumer], set(consumer.reads)
        for group in self.groups.consumers_first(here):
            if not reads.isdisjoint(group):
                parts.append(self.produce(group, available | local))
                reads |= parts[-1].reads
        block: list[s.Stmt] = []
        for part in reversed(parts):
            block += (s.Realize(func, ()) for func in self.groups.sorted(part.produces & stored_here))
            block += part.block
            stored_here -= part.produces
        return _Nest(tuple(block), frozenset(reads - here), frozenset().union(*(part.produces for part in parts)))

    def produce(self, group: Sequence[Function], available: frozenset[Function]) -> _Nest:
        """All the stages of one Func, or of several that `compute_with` ties together."""
        nests = [
            self.specialize(
                [_Case(func, index, self.funcs[func].stages[index].schedule) for func, index in stages],
                group,
                available,
            )
            for stages in self.groups.stages_of(group)
        ]
        block, reads, produces = _one_after_another(nests)
        production = s.Produce(tuple(group), (s.If(any_of(map(is_needed, group)), block),))
        return _Nest((production,), reads - set(group), produces | set(group))

    def specialize(
        self,
        stages: list[_Case],
        group: Sequence[Function],
        available: frozenset[Function],
    ) -> _Nest:
        for position, (func, index, schedule, assumed) in enumerate(stages):
            if schedule.specializations:
                first = schedule.specializations[0]
                rest = replace(schedule, specializations=schedule.specializations[1:])
                cases = (first.schedule, first.condition), (rest, negate(first.condition))
                then, otherwise = (
                    self.specialize(
                        [*stages[:position], _Case(func, index, each, (*assumed, holds)), *stages[position + 1 :]],
                        group,
                        available,
                    )
                    for each, holds in cases
                )
                branches = s.If(first.condition, then.block, otherwise.block)
                return _one_after_another([then, otherwise])._replace(block=(branches,))
            if schedule.failure is not None:
                cause = f"No specialization of {{name}} applies: {literal(schedule.failure)}"
                site = self.funcs[func].stages[index].site
                fault = Message("fault", cause, "Add one for this case.", func, site, ErrorCode.SPECIALIZE_FAIL)
                return _Nest((s.require(FALSE, fault),))
        cursors = []
        for func, index, schedule, assumed in stages:
            owed = [lt(ZERO, range_.extent) for _, range_ in self.funcs[func].stages[index].domain]
            owed += [is_needed(func)] if len(group) > 1 else []
            definition = specialized(self.lowering.clamped_stages[func, index], assumed)
            cursors.append(_Cursor.start(Traversal(self.lowering, func, index, schedule), definition, owed))
        if self.funcs[func := stages[0][0]].is_extern:
            call = extern_statement(self.lowering, func)
            note = s.Iteration((cursors[0].sweep(),), is_whole_stage=True)
            return _Nest((note, call), frozenset(each.source for each in calls_in(call.expressions())))
        nest = self.level(cursors, available)
        checks = (check for cursor in cursors for check in check_fused_loops(cursor.traversal))
        return nest._replace(block=(*checks, *nest.block))

    def level(self, cursors: Sequence[_Cursor], available: frozenset[Function]) -> _Nest:
        """All that lies inside the loops opened so far."""
        if len(cursors) == 1 and cursors[0].owed:
            return _only_if(cursors[0].owed, self.level([replace(cursors[0], owed=())], available))

        # A Func with updates cannot be inlined. Unscheduled, it is computed just before each point that reads it.
        reads = {source for cursor in cursors if cursor.is_innermost for source in cursor.sources}
        local = frozenset(self.computed_at.get(None, set()) & reads) - available
        local -= {cursor.traversal.func for cursor in cursors}

        classes = self.groups.sharing_next_loop([(cursor.traversal, cursor.depth) for cursor in cursors])
        inner = _one_after_another([self.inside([cursors[i] for i in each], available | local) for each in classes])
        nest = self.place_producers([cursor.level for cursor in cursors], inner, available, local)
        has_producers = len(nest.block) > len(inner.block)
        if cursors[0].depth == 0 or has_producers:
            note = s.Iteration(tuple(cursor.sweep() for cursor in cursors), is_whole_stage=cursors[0].depth == 0)
            nest = nest._replace(block=(note, *nest.block))
        # A level is a block. With no loop of its own around it, this one would run on into the next stage's.
        return _only_if([TRUE], nest) if cursors[0].depth == 0 and has_producers else nest

    def inside(self, cursors: Sequence[_Cursor], available: frozenset[Function]) -> _Nest:
        """The next loop, or the store itself if there are no more."""
        cursor = cursors[0]
        if len(cursors) == 1 and cursor.owed:
            return _only_if(cursor.owed, self.inside([replace(cursor, owed=())], available))
        if cursor.is_innermost:
            return self.store(cursor)
        loop, counter = cursor.traversal.loops[cursor.depth]
        extent, lets, advanced = cursor.traversal.extents[counter], list[s.Let](), list[_Cursor]()
        if len(cursors) > 1:
            counter, extent, shares = shared_loop(self.lowering.program, [(c.traversal, c.depth) for c in cursors])
            lets += (let for let, _ in shares)
            cursors = [replace(c, owed=[*c.owed, likely(runs)]) for c, (_, runs) in zip(cursors, shares)]
        for each in cursors:
            inner, ready = each.advanced()
            advanced.append(inner)
            lets += ready
        nest = self.level(advanced, available)
        body = (*lets, *nest.block)
        return nest._replace(
            block=(s.For(counter, ZERO, extent, body, loop.kind, loop.is_reduction, loop.partition, loop.site),)
        )

    def store(self, cursor: _Cursor) -> _Nest:
        nest = _only_if(cursor.conditions, _Nest((cursor.store,), cursor.sources))
        if not cursor.traversal.schedule.atomic:
            return nest
        is_threaded = any(loop.is_reduction and loop.kind.is_threaded for loop, _ in cursor.traversal.loops)
        return nest._replace(block=(s.Atomic(nest.block, is_threaded),))


def _only_if(conditions: Sequence[Expr], nest: _Nest) -> _Nest:
    block = nest.block
    for condition in reversed(conditions):
        block = (s.If(condition, block),)
    return nest._replace(block=block)


def _one_after_another(nests: Sequence[_Nest]) -> _Nest:
    block = tuple(stmt for nest in nests for stmt in nest.block)
    return _Nest(block, frozenset().union(*(n.reads for n in nests)), frozenset().union(*(n.produces for n in nests)))
