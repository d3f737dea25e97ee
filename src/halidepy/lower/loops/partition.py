"""Loop partitioning: cut a loop into its edges and a steady state, which needs no test for a boundary or a tail.

    for x in range(100):                           for x in range(1):
      f[x] = input[clamp(x - 1, 0, 97)]     ->       f[x] = input[clamp(x - 1, 0, 97)]
                                                   for x in range(min=1, extent=98):  # steady state
                                                     f[x] = input[x - 1]
                                                   for x in range(min=99, extent=1):
                                                     f[x] = input[clamp(x - 1, 0, 97)]

In the steady state, each condition marked `likely` is true and each clamp on an index does nothing. The `likely`
conditions are taken first, since one often makes a whole branch vanish, clamps and all. Each assumption is written as
a linear form that must be at most zero, and is solved for the loop's counter:

    assumption      form       limit
    0 <= x - 1      1 - x      x >= 1
    x - 1 <= 97     x - 98     x <= 98

It must hold for every value of the vector and unrolled loops inside. With x = xo*8 + xi, the worst lane for the first
is xi = 0, which gives xo >= 1. For the second it is xi = 7, which gives xo <= 11.

A loop that must stay whole, because it is parallel or the schedule says so, tests the assumptions in each iteration.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from halidepy.analysis.facts import Facts
from halidepy.analysis.linear import Linear
from halidepy.analysis.simplify import Simplifier
from halidepy.analysis.solve import narrowed, solve, sufficient
from halidepy.ir import stmt as s
from halidepy.ir.build import all_of, as_int, clamp, conjuncts, eq, integer, is_op, le, likely, select
from halidepy.ir.expr import ONE, TRUE, ZERO, Apply, Expr, Load, fresh_variable
from halidepy.ir.ops import Op
from halidepy.ir.printer import name_of
from halidepy.ir.schedule import LoopKind, Partition
from halidepy.ir.traverse import postorder
from halidepy.lower.scopes import descend, rewrite_in_scope
from halidepy.lower.simplify import Scope, simplify_block
from halidepy.lower.state import Lowering

SHORT_REDUCTION = 16
"""A loop over the taps of a filter is too short to cut. The loop over pixels around it is cut instead."""


def partition_loops(lowering: Lowering) -> Lowering:
    return lowering.with_body(rewrite_in_scope(lowering.body, Facts(), _rule))


def _rule(stmt: s.Stmt, facts: Facts) -> Iterator[s.Stmt]:
    if isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED:
        yield stmt  # a loop inside it would be cut at a different place in each lane
        return
    if isinstance(stmt, s.For) and stmt.kind is LoopKind.GPU_THREAD:
        yield _for_all_threads(stmt, facts)
        return
    loop = descend(stmt, facts, _rule)
    if isinstance(loop, s.For) and isinstance(stmt, s.For) and _may_cut(loop):
        steady = _SteadyState(loop, facts)
        if steady.forms:
            yield from _cut(loop, stmt.body, steady, Simplifier(facts))
            return
    yield loop


def _for_all_threads(nest: s.For, facts: Facts) -> s.Stmt:
    """A block's threads run in step, so they take the steady state together or not at all."""

    def inner_rule(stmt: s.Stmt, facts: Facts) -> Iterator[s.Stmt]:
        is_cut_here = isinstance(stmt, s.For) and not _has_threads((stmt,))
        yield from _rule(stmt, facts) if is_cut_here else [descend(stmt, facts, inner_rule)]

    general = descend(nest, facts, inner_rule)
    needs_barriers = any(isinstance(stmt, s.Produce) and _has_threads(stmt.body) for stmt in s.walk(nest.body))
    if nest.partition is Partition.Never or needs_barriers:
        return general
    steady = _SteadyState(s.For(fresh_variable("block"), ZERO, ONE, (general,), LoopKind.GPU_BLOCK), facts)
    holds = all_of(le(form.expr(), 0) for form in _strongest(steady.forms))
    return s.If(holds, steady.body, (general,), is_steady=True) if steady.forms else general


def _has_threads(block: s.Block) -> bool:
    return any(isinstance(stmt, s.For) and stmt.kind is LoopKind.GPU_THREAD for stmt in s.walk(block))


def _may_cut(loop: s.For) -> bool:
    if loop.kind not in (LoopKind.SERIAL, LoopKind.PARALLEL) or _has_threads(loop.body):
        return False
    if loop.partition is Partition.Never:  # it stays whole, but a loop over a row's vectors still gets the test
        inner = {stmt.kind for stmt in s.walk(loop.body) if isinstance(stmt, s.For)}
        return LoopKind.VECTORIZED in inner and inner <= {LoopKind.VECTORIZED, LoopKind.UNROLLED}
    is_short = (as_int(loop.extent) or SHORT_REDUCTION + 1) <= SHORT_REDUCTION
    return loop.partition is Partition.Always or not (loop.is_reduction and is_short)


def _is_left_to_outer_loops(loop: s.For) -> bool:
    """Whether an outer loop's steady state may simplify this loop's body.

    Not if this loop had its own chance to be cut. The clamps that are still in it belong to its edges, which need them.
    """
    return loop.kind in (LoopKind.UNROLLED, LoopKind.VECTORIZED, LoopKind.GPU_THREAD) or (
        loop.is_reduction and loop.partition is not Partition.Never
    )


def _within_reach(block: s.Block) -> Iterator[s.Stmt]:
    """The statements in a loop's body that its steady state may simplify."""
    for stmt in block:
        yield stmt
        if isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED:
            yield from s.walk(stmt.body)
        elif not isinstance(stmt, s.For) or _is_left_to_outer_loops(stmt):
            for inner in stmt.blocks():
                yield from _within_reach(inner)


@dataclass
class _SteadyState:
    """The loop's simplest body, and the forms that must be at most zero for it to be right."""

    loop: s.For
    outside: Facts
    forms: list[Linear] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.body = self.loop.body
        for find in (self.likely_conditions, self.clamps):
            self.reachable = set(_within_reach(self.body))
            self.candidates = find()
            if self.candidates:
                self.body = simplify_block(self.body, self.facts(), lambda facts: _Assuming(facts, self))
        if self.forms:
            self.body = simplify_block(self.body, self.facts())

    def facts(self) -> Facts:
        facts = self.outside.inside_loop(self.loop.var, self.loop.min, self.loop.extent)
        for form in self.forms:
            facts.assume_at_most_zero(form)
        return facts

    def likely_conditions(self) -> set[Expr]:
        nodes = postorder(expr for stmt in self.reachable for expr in stmt.expressions())
        return {node for node in nodes if is_op(node, Op.LIKELY)}

    def clamps(self) -> set[Expr]:
        nodes = postorder(expr for stmt in self.reachable for expr in stmt.expressions())
        indices = [node.index for node in nodes if isinstance(node, Load)]
        indices += [stmt.index for stmt in self.reachable if isinstance(stmt, s.Store)]
        # A let such as min(xo*8, n - 8) shifts the last vector inwards, and is worth removing. Around a whole tile it
        # stays: it runs only once for each tile, and it lets the last tile use the fast code too.
        has_tile = any(isinstance(stmt, s.For) and stmt.kind is LoopKind.SERIAL for stmt in self.reachable)
        if not has_tile and self.loop.partition is not Partition.Never:
            indices += [stmt.value for stmt in self.reachable if isinstance(stmt, s.Let)]
        extremes = (node for node in postorder(indices) if is_op(node, Op.MIN) or is_op(node, Op.MAX))
        return {node for node in extremes if node.type.is_index and not node.reads_data}

    def assume(self, condition: Expr, facts: Facts, must_involve_counter: bool) -> bool:
        """Add forms that make the condition true in the steady state. Returns False if there are none to be had."""
        forms = sufficient(condition, self.loop.var, facts)
        if forms is None:
            return False
        must_involve_counter &= self.loop.kind is not LoopKind.GPU_BLOCK
        if forms and must_involve_counter and not any(self.loop.var in form.terms for form in forms):
            return False
        self.forms += forms
        return True


class _Assuming(Scope):
    """A simplifier that takes each `likely` to be true and each clamp to do nothing, and records the assumptions."""

    def __init__(self, facts: Facts, steady: _SteadyState | None = None) -> None:
        super().__init__(facts)
        self.steady = steady

    def inner(self, facts: Facts, owner: s.Stmt) -> Scope:
        scope = super().inner(facts, owner)
        assert isinstance(scope, _Assuming)
        if self.steady and owner.blocks()[0] and owner.blocks()[0][0] in self.steady.reachable:
            scope.steady = self.steady
        return scope

    def simplifies_like(self, inner: Scope) -> bool:
        return not self.steady and super().simplifies_like(inner)

    def node(self, node: Expr, args: list[Expr]) -> Expr:
        if self.steady and node in self.steady.candidates and isinstance(node, Apply):
            loop = self.steady.loop
            if node.op is Op.LIKELY:
                # A reduction leaves the guards of a register tile to the loop outside the tile's storage.
                rest = [c for c in conjuncts(args[0]) if not self.steady.assume(c, self.facts, loop.is_reduction)]
                return likely(all_of(rest)) if rest else TRUE
            moving = [arg for arg in args if self.facts.depth(arg) >= self.facts.depth(loop.var)]
            if len(moving) == 1:
                limit = args[args[0] is moving[0]]
                is_idle = le(moving[0], limit) if node.op is Op.MIN else le(limit, moving[0])
                if self.steady.assume(is_idle, self.facts, must_involve_counter=True):
                    return moving[0]
        return super().node(node, args)


def _cut(loop: s.For, uncut_body: s.Block, steady: _SteadyState, simplify: Simplifier) -> Iterator[s.Stmt]:
    """Solve the assumptions for the counter, and give the loops or the test that choose between the two bodies."""
    tests = {le(form.expr(), 0): form for form in _strongest(steady.forms)}
    limits = [solve(form, loop.var) for test, form in tests.items() if loop.var in test.variables]
    always = all_of(test for test in tests if loop.var not in test.variables)
    # With no limit on the counter, the general loop is only for images smaller than a tile: not worth more code.
    general = replace(loop, body=loop.body if limits else uncut_body, partition=Partition.Never)
    fast = replace(general, body=steady.body, is_steady=True)
    if loop.kind is LoopKind.PARALLEL or None in limits or (limits and loop.partition is Partition.Never):
        yield replace(general, body=(s.If(all_of(tests), fast.body, general.body, is_steady=True),))
        return
    if not limits:
        yield s.If(always, (fast,), (general,))
        return

    end, span = loop.min + loop.extent, narrowed(s.Span(loop.min, loop.max), filter(None, limits))
    first = simplify(loop.min if span.min is loop.min else clamp(span.min, loop.min, end))
    last = simplify(select(always, clamp(span.max + 1, first, end), first))
    start, stop = (fresh_variable(f"{name_of(loop.var)}.steady_{name}") for name in ("start", "stop"))
    yield from (s.Let(start, first), s.Let(stop, last))
    fast = replace(fast, min=start, extent=stop - start)
    if first is loop.min or as_int(last) is not None:
        yield from (replace(general, extent=start - loop.min), fast, replace(general, min=stop, extent=end - stop))
    else:  # both edges run through one copy of the general body
        edge = fresh_variable("edge")
        is_first = eq(edge, 0)
        edges = replace(
            general, min=select(is_first, loop.min, stop), extent=select(is_first, start - loop.min, end - stop)
        )
        yield s.For(edge, ZERO, integer(2), (edges, s.If(is_first, (fast,))), partition=Partition.Never)


def _strongest(forms: list[Linear]) -> list[Linear]:
    """Of the forms that differ only in their constants, the one that implies the others."""
    by_terms = {frozenset(form.terms.items()): form for form in sorted(forms, key=lambda form: form.constant)}
    return list(by_terms.values())
