"""Which Funcs to inline: those for which it is quicker to recompute values than to store and load them.

Each trial really substitutes the definition, so that the calls of overlapping stencils are counted once, as they will
be computed once. A reduction that is read at one place only is "inlined" too: it is kept in its consumer's registers.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import replace

from halidepy.analysis.facts import Facts
from halidepy.analysis.simplify import Simplifier
from halidepy.auto.scheduler.graph import ModelledStage, Part
from halidepy.auto.scheduler.register_tiles import RegisterTiles
from halidepy.ir.expr import Call, Expr
from halidepy.ir.function import Function
from halidepy.ir.traverse import rebuild, rewriter, substituter

_MARGIN = 1.05
"""Regions are only estimated, so a few more evaluations than points still count as no more."""


class Inliner:
    def __init__(self, register_tiles: RegisterTiles, keep: Container[Function]) -> None:
        self.register_tiles, self.graph, self.keep = register_tiles, register_tiles.graph, keep
        simplify = Simplifier(Facts())
        self._tidy = rewriter(lambda node: rebuild(node, map(simplify, node.args)) if isinstance(node, Call) else node)
        self._refused: set[object] = set()
        self.absorbed: dict[Function, list[ModelledStage]] = {}
        """The stages of the reductions that are kept in registers."""

    def inline_all(self, far: Container[Function] = ()) -> bool:
        """Storing the `far` Funcs would mean storing all of them, and the rest can stay in the cache.

        Those that add no work go first. Otherwise a Func that `g` and `h` both read would seem to be needed twice, even
        if they are both inlined into one consumer later. Returns whether anything was inlined.
        """
        before = len(self.graph.stages)
        for is_free in (True, False):
            while self._round(far, is_free):
                pass
        return len(self.graph.stages) < before

    def _round(self, far: Container[Function], only_free: bool) -> bool:
        graph, before = self.graph, len(self.graph.stages)
        readers = graph.readers()  # producers come first, so inlining one gives the rest no new readers
        for func in list(graph.stages):
            if func not in graph.undecided or func in graph.outputs or func in self.keep:
                continue
            rewritten = (graph.stages[reader.func][reader.number] for reader in readers[func])
            current = [stage for stage in rewritten if func in stage.sources]
            trial = (*graph.stages[func], *current, func in far, only_free)
            if not current or trial in self._refused:
                continue
            if (merged := self._if_worthwhile(func, current, func in far, only_free)) is None:
                self._refused.add(trial)
                continue
            stages = graph.stages.pop(func)
            if len(stages) > 1:
                self.absorbed[func] = stages
            for stage in merged:
                graph.stages[stage.func][stage.number] = stage
        return len(graph.stages) < before

    def _if_worthwhile(
        self, func: Function, readers: list[ModelledStage], is_far: bool, only_free: bool
    ) -> list[ModelledStage] | None:
        """The readers with the Func inlined into them."""
        graph, register_tiles, machine = self.graph, self.register_tiles, self.register_tiles.machine
        if any(graph.records[reader.func].is_extern for reader in readers):
            return None
        first, *updates = graph.stages[func]
        is_reduction = bool(updates or first.sums)
        if not is_reduction and any(map(self._is_too_large, readers)):
            return None
        sites = [(stage, call, steps) for stage in readers for call, steps in stage.calls if call.source is func]
        places = {(stage, call.args): stage.points * steps for stage, call, steps in sites}
        adds_work = sum(places.values()) > _MARGIN * first.points
        if is_reduction:
            is_single = not adds_work and len(places) == 1 and graph.is_pointwise(func)
            reader, call, _ = sites[0]
            return [self._with_sum(reader, call)] if is_single and self._is_own(reader, call) else None
        if self._would_part_a_scan(first, readers):
            return None
        is_copy = all(isinstance(value, Call) for value in first.parts[0].values) and len(first.calls) == 1
        if only_free and adds_work and not is_copy:
            return None
        merged = [self._with_body(stage, first) for stage in readers]
        if any(map(self._is_too_large, merged)):
            return None
        saved = register_tiles.cycles(func) + sum(register_tiles(stage).cycles * stage.points for stage in readers)
        traffic = machine.cycles_per_byte(graph.bytes(func)) if is_far else machine.near
        saved += graph.bytes(func) * (1 + len(readers)) * traffic + machine.production
        return merged if sum(register_tiles(stage).cycles * stage.points for stage in merged) <= saved else None

    def _is_too_large(self, stage: ModelledStage) -> bool:
        return self.register_tiles(stage).nodes > self.register_tiles.machine.largest_expression

    def _is_own(self, reader: ModelledStage, call: Call) -> bool:
        """Whether the reader is ours, and makes the call once for each point rather than in an inner loop."""
        is_direct = any(each is call for each, _ in replace(reader, parts=reader.parts[:1]).calls)
        return reader.func in self.graph.undecided and is_direct and call.variables.isdisjoint(reader.ordered)

    def _would_part_a_scan(self, stage: ModelledStage, readers: list[ModelledStage]) -> bool:
        """A scan's passes stay in the cache if they run tile by tile, which takes a plain consumer to own the tiles."""
        graph = self.graph
        reads_scan = any(isinstance(source, Function) and not graph.is_pointwise(source) for source in stage.sources)
        return reads_scan and any(not graph.is_pointwise(reader.func) for reader in readers)

    def _at(self, func: Function, call: Call) -> Callable[[Expr], Expr]:
        substitute = substituter(dict(zip(self.graph.records[func].vars, call.args)))
        return lambda expr: self._tidy(substitute(expr))

    def _with_body(self, reader: ModelledStage, inlined: ModelledStage) -> ModelledStage:
        def expand(node: Expr) -> Expr:
            if isinstance(node, Call) and node.source is inlined.func:
                return self._at(inlined.func, node)(inlined.parts[0].values[node.element])
            return node

        rewrite = rewriter(expand)
        parts = tuple(Part(tuple(map(rewrite, part.values)), part.rvars) for part in reader.parts)
        sums = tuple(call for call in map(rewrite, reader.sums) if isinstance(call, Call))
        return replace(reader, args=tuple(map(rewrite, reader.args)), parts=parts, sums=sums)

    def _with_sum(self, reader: ModelledStage, call: Call) -> ModelledStage:
        """For a reduction, or a pure Func that holds some."""
        assert isinstance(call.source, Function)
        stages, at = self.graph.stages[call.source], self._at(call.source, call)
        parts = [Part(tuple(map(at, part.values)), part.rvars) for stage in stages for part in stage.parts]
        sums = [each for stage in stages for each in map(at, stage.sums) if isinstance(each, Call)]
        if len(stages) == 1:
            reader, parts = self._with_body(reader, stages[0]), parts[1:]
        else:
            sums.append(call)
        domain = {var: stage.spans[var] for stage in stages for part in stage.parts for var in part.rvars}
        index = self.graph.indices({**domain, **reader.spans})
        return replace(reader, index=index, parts=(*reader.parts, *parts), sums=(*reader.sums, *sums))
