"""The innermost loops of a stage, and the cost of its arithmetic.

A *register tile* is the points that one pass through the loop body computes: the lanes of some vectors, for each of a
few unrolled rows or channels. An expression is evaluated once for each of those points on which it depends. So in

    product[x, y] += left[k, y] * right[x, k]

a tile of 4 vectors by 6 rows makes 24 products from 6 + 4 loads. The tiles of matrix products and the unrolling of
colour channels both follow from that one rule.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from halidepy.auto.scheduler.graph import Graph, ModelledStage
from halidepy.auto.scheduler.machine import CHAINS, MOST_CASES, MOST_CHANNELS, Machine
from halidepy.ir.build import as_int, is_op
from halidepy.ir.expr import Apply, Call, Const, Expr, Sum, Variable
from halidepy.ir.function import Function, Source
from halidepy.ir.ops import COMPARISONS, TRANSCENDENTALS, Op
from halidepy.ir.traverse import postorder
from halidepy.target.model import CACHE_LINE

Work: TypeAlias = Mapping[frozenset[Variable], float]
"""The cycles that one point takes, by the free loops on which the expressions depend."""

_SLOW = {Op.SHL, Op.SHR, Op.CAST, Op.MIN, Op.MAX, Op.ABSD, *COMPARISONS}


@dataclass(frozen=True)
class RegisterTile:
    lane: Variable | None
    """The innermost free loop."""
    lanes: int = 1
    vectors: int = 1
    unrolled: Mapping[Variable, int] = field(default_factory=dict)
    rows: Mapping[Variable, int] = field(default_factory=dict)
    """Like `unrolled`, but left as a loop: a transposition uses up each cache line before it moves on."""
    cycles: float = 0
    """For each point."""
    nodes: int = 0

    def size(self, var: Variable) -> int:
        across = self.lanes * self.vectors if var is self.lane else 1
        return across * self.unrolled.get(var, 1) * self.rows.get(var, 1)


class RegisterTiles:
    """Chooses each stage's register tile."""

    def __init__(self, graph: Graph, machine: Machine) -> None:
        self.graph, self.machine = graph, machine
        self._chosen: dict[ModelledStage, RegisterTile] = {}

    def __call__(self, stage: ModelledStage) -> RegisterTile:
        if stage not in self._chosen:
            self._chosen[stage] = min(self._candidates(stage), key=lambda register_tile: register_tile.cycles)
        return self._chosen[stage]

    def cycles(self, func: Function) -> float:
        return sum(self(stage).cycles * stage.points for stage in self.graph.stages[func])

    def choose_layouts(self, fixed: Mapping[Function, int]) -> None:
        """Make innermost in memory the dimension along which each Func is quickest to compute."""
        graph = self.graph
        self._chosen.clear()
        readers = graph.readers()
        for func, stages in graph.stages.items():
            if func not in graph.undecided or func in graph.outputs or not graph.regions[func]:
                continue
            together = [*self._scattered_together(func), *self._gathered_together(func, readers[func])]
            if together and func not in fixed:
                graph.innermost[func] = together[0]
                continue
            extents = [stages[0].extent(var) for var in graph.records[func].vars]
            long = [d for d, extent in enumerate(extents) if extent > MOST_CHANNELS] or [extents.index(max(extents))]
            costs = {}
            for dimension in [fixed[func]] if func in fixed else long:
                graph.innermost[func] = dimension
                # Its consumers probably run along its first dimension, and would have to gather.
                costs[dimension] = self.cycles(func) + (dimension != long[0]) * self.machine.gather * stages[0].points
                for stage in stages:
                    del self._chosen[stage]
                if costs[dimension] < self.machine.gather * stages[0].points:
                    break
            graph.innermost[func] = min(costs, key=costs.__getitem__)

    def _scattered_together(self, func: Function) -> Iterator[int]:
        """The short dimensions all along which a scatter writes. Stored innermost, they are in one cache line."""
        for stage in self.graph.stages[func]:
            if places := frozenset[Variable]().union(*(arg.variables for arg in stage.args if arg.reads_data)):
                short = (var for var in stage.free if var not in places and 1 < stage.extent(var) <= MOST_CASES)
                yield from (stage.args.index(var) for var in short if var in stage.args)

    def _gathered_together(self, func: Function, readers: Sequence[ModelledStage]) -> Iterator[int]:
        """Those all along which each look-up in a table reads. Stored innermost, one load gets several values."""
        first = self.graph.stages[func][0]
        calls = [(stage, call, steps) for stage in readers for call, steps in stage.calls if call.source is func]

        def long_loops(stage: ModelledStage, index: Expr) -> set[Variable]:
            return {var for var in stage.spans if var in index.variables and stage.extent(var) > MOST_CASES}

        is_table = sum(stage.points * steps for stage, _, steps in calls) >= MOST_CHANNELS * first.points and all(
            any(arg.reads_data and long_loops(stage, arg).intersection(stage.free[:1]) for arg in call.args)
            for stage, call, _ in calls
        )
        for dimension, var in enumerate(self.graph.records[func].vars if is_table else ()):
            indices = [(stage, call.args[dimension]) for stage, call, _ in calls]
            is_fixed = not any(index.reads_data or long_loops(stage, index) for stage, index in indices)
            if is_fixed and 1 < first.extent(var) <= MOST_CASES:
                yield dimension

    def stride(self, stage: ModelledStage, source: Source, args: Sequence[Expr], var: Variable) -> float:
        """How many elements apart two neighbouring iterations access the source. Infinite if that is not fixed."""
        total = 0.0
        for arg, stride in zip(args, self.graph.strides(source)):
            if var in arg.variables:
                index = stage.index(arg)
                total += math.inf if var in index.irregular else (index.slopes.get(var) or 0.5) * stride
        return abs(total)

    def _candidates(self, stage: ModelledStage) -> Iterator[RegisterTile]:
        if not stage.free:
            work, nodes = self._work(stage, stage.ordered[0] if stage.ordered else None, 1)
            yield RegisterTile(None, cycles=sum(work.values()) + self._waiting(stage, 1), nodes=nodes)
            return
        long = [var for var in stage.free if stage.extent(var) > MOST_CHANNELS] or [max(stage.free, key=stage.extent)]
        long = [var for var in long if var not in _cases(stage)] or long
        long.sort(key=lambda var: self.stride(stage, stage.func, stage.args, var))
        is_scatter = any(arg.reads_data and long[0] in arg.variables for arg in stage.args)
        # A reduction stores seldom, so it may be best to run its lanes along a dimension that is awkward to store.
        for lane in [] if is_scatter else long if stage.ordered or stage.sums else long[:1]:
            if (lanes := self._lanes(stage, lane)) > 1:
                yield from self._tiles(stage, RegisterTile(lane, lanes), long)
        if is_scatter or stage.ordered or stage.sums or stage.extent(long[0]) == 1:
            yield from self._tiles(stage, RegisterTile(long[0]), long)

    def _lanes(self, stage: ModelledStage, lane: Variable) -> int:
        """Enough to fill a register with the narrowest type, but at most two with the widest."""
        stored = [type_.bytes for type_ in self.graph.records[stage.func].types]
        loaded = [call.type.bytes for call, _ in stage.calls if lane in call.variables]
        nodes = (node for part in stage.parts for node in self._evaluated(stage, part.values, lane))
        indices = {
            arg for call, _ in stage.calls for arg in call.args if is_op(arg, Op.CAST)
        }  # these are never widened
        sizes = (
            node.type.bytes for node in nodes if lane in node.variables and node.reads_data and node not in indices
        )
        widest = max([*stored, *sizes])
        lanes = self.machine.vector_bytes // max(min(stored + loaded), widest // 2)
        return min(lanes, 1 << stage.extent(lane).bit_length() - 1)

    def _tiles(self, stage: ModelledStage, plain: RegisterTile, long: list[Variable]) -> Iterator[RegisterTile]:
        """The register tiles to try with these lanes."""
        lane, machine = plain.lane, self.machine
        assert lane is not None
        work, nodes = self._work(stage, lane, plain.lanes)
        plain = replace(plain, nodes=nodes, unrolled=self._channels(stage, lane, work, nodes))
        others = [var for var in long if var is not lane]
        extent, lanes = stage.extent(lane), math.gcd(stage.extent(lane), plain.lanes)
        if MOST_CASES >= extent > lanes >= MOST_CHANNELS and not stage.sums:  # a short loop, written out with no tail
            whole = replace(plain, lanes=lanes, vectors=extent // lanes)
            yield self._priced(stage, self._work(stage, lane, lanes)[0], whole)
            if stage.number and extent % plain.lanes:  # an update's tail cannot shift, so it would be masked
                return
        if not any(part.rvars for part in stage.parts):
            rows = self._transposed(stage, lane, others)
            yield self._priced(stage, work, replace(plain, rows=rows))
            return
        accumulator = max(self.graph.point_bytes(f) for f in [call.source for call in stage.sums] or [stage.func])
        each = math.ceil(accumulator * plain.lanes / machine.vector_bytes) * math.prod(plain.unrolled.values())
        is_dense_scan = stage.is_scan and self.stride(stage, stage.func, stage.args, lane) <= MOST_CHANNELS
        is_plain = is_dense_scan or any(arg.reads_data for arg in stage.args)
        for vectors in [1] if is_plain else range(1, CHAINS + 1):
            shapes: list[dict[Variable, int]] = [{}]
            if stage.sums and plain.lanes > 1:  # only then is it certain that the rows do not overlap in memory
                reused = [var for var in others if any(lane in loops and var not in loops for loops in work)]
                shapes += ({var: count} for var in reused for count in range(2, 2 * CHAINS + 1))
            for shape in shapes:
                copies = vectors * math.prod(shape.values())
                if copies == 1 or (
                    each * copies + vectors + 2 <= machine.registers and nodes * copies <= machine.largest_expression
                ):
                    yield self._priced(
                        stage, work, replace(plain, vectors=vectors, unrolled={**plain.unrolled, **shape})
                    )

    def _priced(self, stage: ModelledStage, work: Work, register_tile: RegisterTile) -> RegisterTile:
        busy = 0.0
        for loops, cycles in work.items():
            shared = math.prod(count for var, count in register_tile.unrolled.items() if var not in loops)
            busy += (
                cycles / shared / (1 if register_tile.lane in loops else register_tile.lanes * register_tile.vectors)
            )
        points = math.prod(map(register_tile.size, stage.free))
        if stage.is_scan and register_tile.lanes > 1:
            points = stage.points  # a whole row goes by between one step and the next
        waste = math.prod(padded(stage.extent(var), register_tile.size(var)) / stage.extent(var) for var in stage.free)
        waste *= 1 + self.machine.price_of_a_copy * (
            register_tile.vectors * math.prod(register_tile.unrolled.values()) - 1
        )
        return replace(register_tile, cycles=max(busy, self._waiting(stage, points)) * waste)

    def _waiting(self, stage: ModelledStage, together: int) -> float:
        """Each step of a reduction waits for the one before, and a scan's comes back by way of memory."""
        steps = sum(stage.steps(part.rvars) for part in stage.parts if part.rvars)
        return self.machine.latency * (1 + stage.is_scan) * steps / together

    def _channels(self, stage: ModelledStage, lane: Variable, work: Work, nodes: int) -> dict[Variable, int]:
        """One short dimension to unroll: to share work, to decide selects, or to access whole interleaved pixels."""
        accesses = [(stage.func, stage.args), *((call.source, call.args) for call, _ in stage.calls)]
        for var in _cases(stage):
            if var is not lane:
                return {var: stage.extent(var)}
        for var in stage.free:
            if var is lane or not 1 < stage.extent(var) <= MOST_CHANNELS or nodes > self.machine.largest_expression:
                continue
            shared = sum(cycles for loops, cycles in work.items() if lane in loops and var not in loops)
            if (
                shared > self.machine.least_shared * sum(cycles for loops, cycles in work.items() if lane in loops)
                or any(var in test.variables for test in _tests(stage))
                or any(0 < self.stride(stage, *at, var) < self.stride(stage, *at, lane) < math.inf for at in accesses)
            ):
                return {var: stage.extent(var)}
        return {}

    def _transposed(self, stage: ModelledStage, lane: Variable, others: list[Variable]) -> dict[Variable, int]:
        for call, _ in stage.calls:
            if MOST_CHANNELS < self.stride(stage, call.source, call.args, lane) < math.inf:
                for var in others:
                    if self.stride(stage, call.source, call.args, var) == 1:
                        return {var: min(CACHE_LINE // call.type.bytes, stage.extent(var))}
        return {}

    def _work(self, stage: ModelledStage, lane: Variable | None, lanes: int) -> tuple[Work, int]:
        """Also returns the number of nodes."""
        work: defaultdict[frozenset[Variable], float] = defaultdict(float)
        free, kept, count = frozenset(stage.free), {call.source for call in stage.sums}, 0
        for number, part in enumerate(stage.parts):
            steps, moving = stage.steps(part.rvars), {lane, *part.rvars}
            if part.rvars and is_muxed(stage, part.rvars[0]):  # each case is computed once
                steps //= stage.extent(part.rvars[0])
            addresses = () if number else tuple(arg for arg in stage.args if arg.reads_data)
            for node in self._evaluated(stage, (*part.values, *addresses), lane):
                count += 1
                is_accumulator = isinstance(node, Call) and (
                    node.source in kept or (node.source is stage.func and not stage.is_scan and bool(stage.ordered))
                )
                if is_accumulator:
                    continue
                cycles = self._cycles(stage, node, lane, lanes if lane in node.variables else 1)
                if moving.isdisjoint(node.variables):  # it leaves the innermost loop
                    work[free] += cycles / min(stage.extent(lane) if lane else 1, self.machine.typical_row)
                else:
                    work[free & node.variables] += steps * cycles
        for type_ in self.graph.records[stage.func].types:
            stride = self.stride(stage, stage.func, stage.args, lane) if lane and lanes > 1 else 1
            cycles = self._access(self.machine.store, stride, type_.bytes, lanes)
            work[free] += cycles * (stage.steps(stage.ordered) if stage.is_scan else 1)
        return work, count

    def _evaluated(self, stage: ModelledStage, values: Sequence[Expr], lane: Variable | None) -> Iterator[Expr]:
        """The nodes that take instructions. Regular indices take none, and boundaries are partitioned away."""
        pending, seen = list(values), set()
        while pending:
            node = pending.pop()
            if node in seen or not node.args:
                continue
            seen.add(node)
            if is_op(node, Op.SELECT) and is_op(node.args[0], Op.LIKELY):
                pending.append(node.args[1])
                continue
            yield node
            if isinstance(node, Call):
                pending += (arg for arg in node.args if arg.reads_data or lane in stage.index(arg).irregular)
            else:
                pending += node.args

    def _cycles(self, stage: ModelledStage, node: Expr, lane: Variable | None, lanes: int) -> float:
        """For one point."""
        machine = self.machine
        if isinstance(node, Call):
            stride = self.stride(stage, node.source, node.args, lane) if lane and lanes > 1 else 1
            if stride > MOST_CHANNELS and (size := self.graph.bytes(node.source)) <= machine.small_table_bytes:
                return min(machine.gather, machine.shuffle * (2 + size / machine.vector_bytes) / lanes)
            indices = (stage.index(arg) for arg in node.args if not self.graph.long_rvars.isdisjoint(arg.variables))
            penalty = (
                machine.clamped if lanes > 1 and any(index.slopes and index.is_clamped for index in indices) else 1
            )
            return self._access(machine.load, stride, node.type.bytes, lanes) * penalty
        cycles = machine.operation * (len(node.args) if isinstance(node, Sum) else 1)
        if isinstance(node, Apply):
            if node.op is Op.CALL:
                return machine.transcendental  # one lane at a time
            if node.op in TRANSCENDENTALS:
                cycles = machine.transcendental
            elif node.op in _SLOW or (node.op is Op.MUL and not node.type.is_float):
                cycles = machine.slow_operation
            elif node.op in (Op.DIV, Op.MOD) and isinstance(node.args[1], Const) and not node.type.is_float:
                cycles *= 1 if int(node.args[1].value).bit_count() == 1 else 3
            elif node.op in (Op.DIV, Op.MOD) and not node.type.is_float:
                return machine.division  # no vector instruction divides integers
            elif node.op in (Op.DIV, Op.SQRT) and not _is_power_of_two(node.args[-1]):
                cycles = machine.division
        return cycles * self._registers(max(node.type.bytes, node.args[0].type.bytes), lanes)

    def _registers(self, size: int, lanes: int) -> float:
        """The share of a register that each lane takes."""
        return max(size / self.machine.vector_bytes, 1 / lanes)

    def _access(self, dense: float, stride: float, size: int, lanes: int) -> float:
        if stride > MOST_CHANNELS:
            return self.machine.gather * dense / self.machine.load
        cycles = dense if stride == 1 else (dense + self.machine.shuffle) * max(stride / 2, 1)
        return cycles * self._registers(size, lanes)


def _is_power_of_two(node: Expr) -> bool:
    return isinstance(node, Const) and math.frexp(node.value)[0] == 0.5


def padded(extent: float, multiple: int) -> int:
    return math.ceil(extent / multiple) * multiple


def _tests(stage: ModelledStage) -> list[Expr]:
    """The comparisons of coordinates, which unrolling may decide."""
    nodes = postorder(value for part in stage.parts for value in part.values)
    tests = (node for node in nodes if isinstance(node, Apply) and node.op in COMPARISONS and not node.reads_data)
    return [test for test in tests if all(var in stage.spans for var in test.variables)]


def _cases(stage: ModelledStage) -> list[Variable]:
    """The short loops that a `mux` is over. Left as a loop, each iteration would compute every case."""
    return [var for var in stage.free if stage.extent(var) > MOST_CHANNELS and is_muxed(stage, var)]


def is_muxed(stage: ModelledStage, var: Variable) -> bool:
    if not 1 < stage.extent(var) <= MOST_CASES:
        return False
    cases = sum(is_op(test, Op.EQ) and test.args[0] is var for test in _tests(stage))
    return stage.extent(var) <= cases + 1


def periods(stage: ModelledStage) -> dict[Variable, int]:
    """The loops whose remainder decides a select, as in `select(x % 2 == 0, ...)`, each with its divisor."""
    found: dict[Variable, int] = {}
    for node in postorder(_tests(stage)):
        if is_op(node, Op.MOD) or is_op(node, Op.AND):
            period = (as_int(node.args[1]) or 0) + is_op(node, Op.AND)
            if 1 < period <= MOST_CHANNELS:
                found |= {var: period for var in stage.free if var in node.variables and var in stage.args}
    return found
