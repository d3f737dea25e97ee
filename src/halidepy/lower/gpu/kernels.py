"""Turn each nest of GPU loops into a kernel: one body, which every thread runs with its own indices.

    gpu_block for xo in range(n):            kernel of n blocks of 18 threads, sharing f[18]:
      allocate f[18]                           f[thread.x] = ...
      gpu_thread for x in range(18):           barrier
        f[x] = ...                     ->      if thread.x < 16:
      gpu_thread for xi in range(16):            g[block.x*16 + thread.x] = f[thread.x] + f[thread.x + 2]
        g[xo*16 + xi] = f[xi] + f[xi + 2]

A block has as many threads as its longest loops need. A loop that is shorter leaves some idle, and a statement that is
in no loop over threads is run by the first thread alone.

A *part* is a run of statements with no more GPU loops in it. Barriers go between parts, and every thread must reach
every barrier. So a condition around several parts is moved inwards, and tested again in each. That is done even if all
the threads agree on it, since PoCL, an OpenCL driver, miscompiles a barrier in a branch.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from halidepy.analysis.facts import Facts
from halidepy.analysis.intervals import Interval, Intervals
from halidepy.errors import HalideError
from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, eq, integer, lt, maximum, negate, select
from halidepy.ir.expr import ONE, ZERO, Effect, Expr, Variable, fresh_variable
from halidepy.ir.printer import loop_in_words
from halidepy.ir.schedule import LoopKind
from halidepy.lower.gpu.atomics import check_atomics
from halidepy.lower.gpu.barriers import with_barriers
from halidepy.lower.gpu.registers import in_registers
from halidepy.lower.gpu.storage import Placement
from halidepy.lower.scopes import descend, rewrite_in_scope
from halidepy.lower.simplify import simplify_block
from halidepy.lower.state import Lowering

_MAY_WAIT = s.Barrier(orders_device_memory=True)
_INDICES = {LoopKind.GPU_BLOCK: s.BLOCK_INDEX, LoopKind.GPU_THREAD: s.THREAD_INDEX}


def make_kernels(lowering: Lowering) -> Lowering:
    def rule(stmt: s.Stmt, facts: Facts) -> s.Block:
        if isinstance(stmt, s.For) and stmt.kind is LoopKind.GPU_BLOCK:
            return _launch(stmt, facts)
        return (descend(stmt, facts, rule),)

    return lowering.with_body(rewrite_in_scope(lowering.body, Facts(), rule)) if lowering.has_gpu_loops else lowering


def _launch(loop: s.For, facts: Facts) -> s.Block:
    assert isinstance(loop.var.owner, s.StageLoop)
    check_atomics(loop)
    sizes = _Sizes(loop, facts)
    placement = Placement(sizes.counts, sizes.allocations)
    body = _ThreadMapper(placement, sizes.extents).block((loop,), _Context())
    grid, threads = (tuple(sizes.counts[index] for index in indices) for indices in _INDICES.values())
    kernel = s.Kernel(loop.var.owner.func, grid, threads, tuple(placement.shared.items()), body, loop.site)
    launch = simplify_block((*placement.on_device.values(), kernel, *map(s.Free, placement.on_device)), facts.nested())
    return tuple(
        with_barriers(in_registers(stmt, placement.wanted_in_registers)) if isinstance(stmt, s.Kernel) else stmt
        for stmt in launch
    )


def _depth(block: s.Block, kind: LoopKind) -> int:
    """How many loops of this kind nest in the block. The innermost gets the x dimension."""
    depths = (_depth(inner, kind) + (getattr(stmt, "kind", None) is kind) for stmt in block for inner in stmt.blocks())
    return max(depths, default=0)


def _has_gpu_loop(stmt: s.Stmt) -> bool:
    return any(isinstance(each, s.For) and each.kind.is_gpu for each in s.walk((stmt,)))


def _index_of(loop: s.For) -> Variable:
    return _INDICES[loop.kind][_depth(loop.body, loop.kind)]


class _Sizes:
    """How many blocks and threads the kernel needs, and how large its arrays can be, in terms that the host knows."""

    def __init__(self, kernel: s.For, facts: Facts) -> None:
        self.counts: dict[Variable, Expr] = dict.fromkeys([*s.BLOCK_INDEX, *s.THREAD_INDEX], ONE)
        self.extents: dict[Variable, Expr] = {}
        """The largest extent of each GPU loop, and of each loop that has one inside it."""
        self.allocations: dict[s.Memory, Expr] = {}
        self.intervals = Intervals({}, {})
        self.site = kernel.site
        rewrite_in_scope((kernel,), facts.nested(), self.visit)

    def visit(self, stmt: s.Stmt, facts: Facts) -> Iterator[s.Stmt]:
        if isinstance(stmt, s.Let):
            self.intervals.bind(stmt.var, self.intervals(stmt.value))
        elif isinstance(stmt, s.For):
            if _has_gpu_loop(stmt):
                is_exact = stmt.kind is LoopKind.GPU_BLOCK and self.intervals(stmt.extent).is_point
                what = f"The extent of {loop_in_words(stmt.var)}"
                most = self.intervals(stmt.extent).max if is_exact else self.most(stmt.extent, facts, what)
                assert most is not None
                self.extents[stmt.var] = maximum(self.extents.get(stmt.var, ZERO), most)
                if stmt.kind.is_gpu:
                    self.counts[_index_of(stmt)] = maximum(self.counts[_index_of(stmt)], most)
            scope = {var: self.intervals(var) for var in self.intervals.memo if isinstance(var, Variable)}
            scope[stmt.var] = Interval(self.intervals(stmt.min).min, self.intervals(stmt.max).max)
            self.intervals = Intervals(scope, {})  # a loop that was cut in pieces has one counter for all
        elif isinstance(stmt, s.Allocate):
            most = self.most(stmt.size, facts, f"The size of {stmt.memory.name}")
            self.allocations[stmt.memory] = maximum(self.allocations.get(stmt.memory, ONE), most)
        yield descend(stmt, facts, self.visit)

    def most(self, size: Expr, facts: Facts, what: str) -> Expr:
        ceiling, varying = facts.constant_ceiling(size), self.intervals(size)
        if ceiling is not None:
            return integer(ceiling)
        if varying.max is None:
            cause = f"{what} has no bound that is known before the GPU kernel starts."
            raise HalideError(cause, "Limit it with bound_extent or bound_storage.", self.site)
        return varying.max


@dataclass(frozen=True)
class _Context:
    """What the GPU loops and the conditions around a statement say about the threads that run it."""

    indices: tuple[Variable, ...] = ()
    conditions: tuple[Expr, ...] = ()
    varying: frozenset[Variable] = frozenset(s.THREAD_INDEX)
    """The variables that differ among a block's threads."""

    def varies(self, *expressions: Expr) -> bool:
        return any(not self.varying.isdisjoint(expr.variables) for expr in expressions)

    def only_if(self, condition: Expr) -> _Context:
        return replace(self, conditions=(*self.conditions, condition))


class _ThreadMapper:
    """Gives each thread one iteration: `gpu_thread for x in range(n)` becomes `x = thread.x; if thread.x < n`."""

    def __init__(self, placement: Placement, extents: Mapping[Variable, Expr]) -> None:
        self.placement, self.extents = placement, extents

    def block(self, block: s.Block, place: _Context) -> s.Block:
        """Statements that all the threads go through together. The lets here are bounds, and so read no data."""
        if not any(map(_has_gpu_loop, block)):
            return self.part(block, place)
        result: list[s.Stmt] = []
        for position, stmt in enumerate(block):
            if isinstance(stmt, s.Let):
                if place.varies(stmt.value):
                    place = replace(place, varying=place.varying | {stmt.var})
                result.append(stmt)
            elif isinstance(stmt, s.Allocate):
                self.placement.for_many_threads(stmt, place.indices)
            elif _has_gpu_loop(stmt):
                result += self.around_loops(stmt, place)
            elif not isinstance(stmt, s.Free):
                result += self.part((stmt,), place)
                if failure := _failure_of(stmt):
                    return *result, *self.around_loops(s.If(negate(failure), block[position + 1 :]), place)
        return tuple(result)

    def around_loops(self, stmt: s.Stmt, place: _Context) -> s.Block:
        if isinstance(stmt, s.For) and stmt.kind.is_gpu:
            index = _index_of(stmt)
            body = s.Let(stmt.var, stmt.min + index), *stmt.body
            return self.around_loops(
                s.If(lt(index, stmt.extent), body), replace(place, indices=(*place.indices, index))
            )
        if not _has_gpu_loop(stmt):
            return self.part((stmt,), place)
        if isinstance(stmt, s.If) and _is_one_part((stmt,)):
            return _MAY_WAIT, stmt.map(s.unchanged, lambda side: _without_barriers(self.block(side, place)))
        if isinstance(stmt, s.If):
            sides = (stmt.then, stmt.condition), (stmt.otherwise, negate(stmt.condition))
            return tuple(new for block, holds in sides for new in self.block(block, place.only_if(holds)))
        if isinstance(stmt, s.For) and place.varies(stmt.min, stmt.extent):
            step = fresh_variable(stmt.var.name)
            body = s.Let(stmt.var, stmt.min + step), s.If(lt(step, stmt.extent), stmt.body)
            stmt = replace(stmt, var=step, min=ZERO, extent=self.extents[stmt.var], body=body)
        if isinstance(stmt, s.For):
            is_reached = all_of(condition for condition in place.conditions if not place.varies(condition))
            stmt = replace(stmt, extent=select(is_reached, stmt.extent, 0))
        return (stmt.map(s.unchanged, lambda inner: self.block(inner, place)),)

    def part(self, block: s.Block, place: _Context) -> s.Block:
        # Where no loop uses an index, only its first value runs the part. But every block must run a part that fills
        # the kernel's own arrays, since each block has its own copy.
        targets = {stmt.memory for stmt in s.walk(block) if isinstance(stmt, s.Store)}
        spare = (*s.THREAD_INDEX, *(() if targets <= self.placement.sizes.keys() else s.BLOCK_INDEX))
        first_only = all_of(eq(index, ZERO) for index in spare if index not in place.indices)
        block = self.for_one_thread(block)
        for condition in reversed([first_only, *place.conditions]):
            block = (s.If(condition, block),)
        return _MAY_WAIT, *block

    def for_one_thread(self, block: s.Block) -> s.Block:
        result: list[s.Stmt] = []
        for position, stmt in enumerate(block):
            if isinstance(stmt, s.Allocate):
                result += self.placement.for_one_thread(stmt)
            elif not isinstance(stmt, s.Free):
                result.append(self.placement.relocated(stmt).map(s.unchanged, self.for_one_thread))
            if failure := _failure_of(stmt):
                return *result, s.If(negate(failure), self.for_one_thread(block[position + 1 :]))
        return tuple(result)


def _is_one_part(block: s.Block) -> bool:
    """Whether each thread does one run of work in the block, with no need to wait for another's."""
    work = [stmt for stmt in block if not isinstance(stmt, s.Let)]
    if not any(map(_has_gpu_loop, work)):
        return True
    is_repeated = isinstance(work[0], s.For) and not work[0].kind.is_gpu
    return len(work) == 1 and not is_repeated and all(map(_is_one_part, work[0].blocks()))


def _without_barriers(block: s.Block) -> s.Block:
    return s.map_statements(block, lambda stmt: [] if isinstance(stmt, s.Barrier) else [stmt])


def _failure_of(stmt: s.Stmt) -> Expr | None:
    """A kernel cannot stop at a failed check. It notes the fault, and skips what the check was to protect."""
    effect = stmt.effect if isinstance(stmt, s.Evaluate) else None
    return effect.args[1] if isinstance(effect, Effect) and effect.message.is_fatal else None
