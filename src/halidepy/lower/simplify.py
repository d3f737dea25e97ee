"""Simplify every expression with what is known where it stands, and drop what that makes needless.

    f.x.min = min(xo*8, n - 8) + 1                 f.x.min.part = min(xo*8, n - 8)
    f.x.max = min(xo*8, n - 8) + 8                 for x in range(8):
    for x in range(f.x.max - f.x.min + 1):    ->     f(f.x.min.part + x + 1) = 0
      if x < 8:
        f(f.x.min + x) = 0

A let keeps only the part that is not linear. The rest is substituted, since that is how extents come out constant.
Each let that stays gets a new variable, so a pass may copy a block without renaming, as long as this one runs next.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

from halidepy.analysis.facts import Facts
from halidepy.analysis.linear import Linear
from halidepy.analysis.simplify import Simplifier
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import FALSE, TRUE, Const, Effect, Expr, Variable, fresh_variable
from halidepy.ir.printer import name_of
from halidepy.ir.traverse import postorder
from halidepy.lower.state import Lowering


def simplify(lowering: Lowering) -> Lowering:
    return lowering.with_body(simplify_block(lowering.body, Facts()))


def simplify_block(block: s.Block, facts: Facts, simplifier: Callable[[Facts], Scope] | None = None) -> s.Block:
    return _without_unused_lets((simplifier or Scope)(facts).block(block), set())


class Scope(Simplifier):
    """The simplifier for one block, which knows its lets."""

    def __init__(self, facts: Facts) -> None:
        super().__init__(facts)
        self.values: dict[Variable, Expr] = {}
        """The variables that are being substituted. It is shared by all scopes, as the bindings of `Facts` are."""
        self.names: dict[Expr, Variable] = {}
        """The expressions that a let in scope already computes."""
        self.visible: frozenset[Variable] = frozenset()
        """The variables that this block and those around it bind."""

    def inner(self, facts: Facts, owner: s.Stmt) -> Scope:
        scope = type(self)(facts)
        scope.values, scope.names, scope.visible = self.values, dict(self.names), self.visible
        return scope

    def inside(self, facts: Facts, owner: s.Stmt, block: s.Block) -> s.Block:
        """Simplify an inner block.

        If nothing more is assumed there, what does not use the block's own variables comes out as it would here. So
        the two share that work, and the copies of an unrolled loop do it once between them.
        """
        scope = self.inner(facts, owner)
        own = {stmt.var for stmt in (owner, *block) if isinstance(stmt, s.Let | s.For)}
        scope.visible |= own - {stmt.var for stmt in block if isinstance(stmt, s.For)}
        if not (self.simplifies_like(scope) and own.isdisjoint(self.visible)):
            return scope.block(block)
        facts.simplified.update(memo := self.facts.simplified)
        result = scope.block(block)
        if len(scope.names) == len(self.names):
            learnt = itertools.islice(facts.simplified.items(), len(memo), None)
            memo.update([pair for pair in learnt if own.isdisjoint(pair[0].variables)])
        return result

    def simplifies_like(self, inner: Scope) -> bool:
        return self.facts.assumes_the_same_as(inner.facts)

    def node(self, node: Expr, args: list[Expr]) -> Expr:
        if isinstance(node, Variable) and (value := self.values.get(node)):
            return self.resimplified(value)
        result = super().node(node, args)
        return self.names.get(result, result)

    def resimplified(self, value: Expr) -> Expr:
        """More may be known here than at the let. The value's own variables are already the final ones."""
        if isinstance(value, Variable):
            return Simplifier.node(self, value, [])
        return Simplifier.node(self, value, [self.resimplified(arg) for arg in value.args])

    def block(self, block: s.Block) -> s.Block:
        return tuple(new for stmt in block for new in self.statement(stmt))

    def statement(self, stmt: s.Stmt) -> s.Block:
        match stmt:
            case s.Let():
                return self.let(stmt.var, self(stmt.value))
            case s.For():
                return self.loop(stmt, self(stmt.min), self(stmt.extent))
            case s.If():
                return self.branch(stmt, self(stmt.condition))
            case s.Iteration():
                return ()
            case s.Kernel():
                kernel = stmt.map(self, lambda body: body)
                assert isinstance(kernel, s.Kernel)
                return (replace(kernel, body=self.inner(self.facts.inside_kernel(kernel), stmt).block(stmt.body)),)
        stmt = stmt.map(self, lambda body: self.inside(self.facts.nested(), stmt, body))
        if isinstance(stmt, s.Evaluate) and not any(isinstance(node, Effect) for node in postorder([stmt.effect])):
            return ()
        return (stmt,) if all(stmt.blocks()) else ()

    def let(self, var: Variable, value: Expr) -> s.Block:
        if isinstance(value, Const | Variable):
            self.values[var] = value
            return ()
        if value.reads_data or not value.type.is_index:
            self.values[var] = name = fresh_variable(name_of(var), var.type)
            self.facts.define(name, value)
            return (s.Let(name, value),)
        form, lets = Linear.of(value), []
        for atom in form.terms:
            if not isinstance(atom, Variable) and atom not in self.names:
                self.names[atom] = fresh_variable(name_of(var) + ".part" * (atom is not value), var.type)
                self.facts.define(self.names[atom], atom)
                lets.append(s.Let(self.names[atom], atom))
        parts = [(Linear.of(self.names.get(atom, atom)), coefficient) for atom, coefficient in form.terms.items()]
        self.values[var] = Linear.weighted(parts, form.constant).expr(var.type)
        if lets:
            self.facts.simplified.clear()  # from here on, those atoms go by their names
        return tuple(lets)

    def loop(self, loop: s.For, first: Expr, extent: Expr) -> s.Block:
        if self.facts.at_most(extent, extent.like(0)):
            return ()
        if as_int(extent) == 1 and not loop.kind.is_gpu:  # those also say where the body runs
            return self.spliced((s.Let(loop.var, loop.min), *loop.body), loop)
        self.values.pop(loop.var, None)
        body = self.inside(self.facts.inside_loop(loop.var, first, extent), loop, loop.body)
        return (replace(loop, min=first, extent=extent, body=body),) if _has_work(body) else ()

    def branch(self, branch: s.If, condition: Expr) -> s.Block:
        if condition in (TRUE, FALSE):
            return self.spliced(branch.then if condition is TRUE else branch.otherwise, branch)
        then, otherwise = (
            self.inside(self.facts.assuming(holds), branch, block) if block else ()
            for holds, block in ((condition, branch.then), (self.negate(condition), branch.otherwise))
        )
        return (s.If(condition, then, otherwise, branch.is_steady),) if _has_work(then + otherwise) else ()

    def spliced(self, block: s.Block, owner: s.Stmt) -> s.Block:
        """A body that takes the place of its loop or branch."""
        return self.inside(self.facts.nested(), owner, block)


def _has_work(block: s.Block) -> bool:
    return not all(isinstance(stmt, s.Let | s.Realize | s.Allocate | s.Free | s.Barrier) for stmt in block)


def _without_unused_lets(block: s.Block, used: set[Variable]) -> s.Block:
    kept: list[s.Stmt] = []
    for stmt in reversed(block):
        if isinstance(stmt, s.Let):
            if stmt.var not in used:
                continue
        elif stmt.blocks():
            stmt = stmt.map(s.unchanged, lambda inner: _without_unused_lets(inner, used))
        for expr in stmt.expressions():
            used.update(expr.variables)
        kept.append(stmt)
    return tuple(reversed(kept))
