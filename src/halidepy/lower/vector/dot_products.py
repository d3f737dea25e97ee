"""Make a short vectorized reduction into a dot product, which processors have instructions for.

    vectorized for x in range(8):                  vectorized for x in range(8):
      atomic: f[x] += i32(a[0]) * i32(b[2*x])  ->    f[x] = dot(f[x], [a[0], a[1]], [b[2*x], b[2*x + 1]])
      atomic: f[x] += i32(a[1]) * i32(b[2*x + 1])

The schedule vectorized both x and an RVar. The RVar's loop has since been unrolled, which gave one addition for each
term. The loop over x becomes the lanes as usual, and `codegen/llvm/dot_products.py` lays each lane's factors side by
side.

A term need not be a product. A widened value, such as an absolute difference, is its product with 1.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from halidepy.analysis.facts import Facts
from halidepy.analysis.linear import Linear
from halidepy.analysis.simplify import Simplifier
from halidepy.ir import stmt as s
from halidepy.ir.build import is_op
from halidepy.ir.expr import Const, Dot, Expr, Load, Variable
from halidepy.ir.ops import Op
from halidepy.ir.schedule import LoopKind
from halidepy.ir.types import BF16, F32, I8, I16, I32, U8, Type
from halidepy.lower.state import Lowering
from halidepy.lower.vector.lane_reductions import as_accumulation
from halidepy.target import TargetFeature


def find_dot_products(lowering: Lowering) -> Lowering:
    takes_floats = not lowering.target.has_feature(TargetFeature.StrictFloat)

    def rule(stmt: s.Stmt) -> Iterator[s.Stmt]:
        if isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED and not stmt.is_reduction:
            finder = _Finder(stmt.var, takes_floats)
            stmt = replace(stmt, body=s.map_blocks(stmt.body, finder.rewritten))
        yield stmt

    return lowering.with_body(s.outside_kernels(lowering.body, lambda host: s.map_statements(host, rule)))


class _Finder:
    def __init__(self, lane: Variable, takes_floats: bool) -> None:
        self.lane, self.takes_floats, self.simplify = lane, takes_floats, Simplifier(Facts())

    def rewritten(self, block: s.Block) -> s.Block:
        result: list[s.Stmt] = []
        for total, statements in itertools.groupby(block, self.added_to):
            run = list(statements)
            if total and len(run) > 1 and (dot := self.as_dot(total, run)):
                run = [s.Store(total.memory, total.index, dot)]
            result += run
        return tuple(result)

    def added_to(self, stmt: s.Stmt) -> Load | None:
        """The element that the statement adds to, if each lane has its own, and `atomic` lets the order change."""
        if isinstance(stmt, s.Atomic) and not stmt.across_threads and (found := as_accumulation(stmt.body)):
            is_own = self.lane in Linear.of(found.old.index).terms and not found.old.index.reads_data
            return found.old if found.op is Op.ADD and is_own else None
        return None

    def as_dot(self, total: Load, run: Sequence[s.Stmt]) -> Dot | None:
        terms = [found.operand for stmt in run for body in stmt.blocks() if (found := as_accumulation(body))]
        if total.type.is_float:
            return _of_bfloats(total, terms) if self.takes_floats else None
        lefts, rights = zip(*map(self.factors, terms))
        left, right = self.narrowed(lefts, (U8, I8, I16)), self.narrowed(rights, (I8, U8, I16))
        if not (left and right) or max(left[0].type.bits, right[0].type.bits) >= total.type.bits:
            return None
        return Dot(total, left, right)

    def factors(self, term: Expr) -> tuple[Expr, Expr]:
        """Two values whose exact product is the term, or wraps round to it just as the sum does."""
        form, bits = Linear.of(term), term.type.bits
        if len(form.terms) != 1 or form.constant:
            return term, Const(I32, 1)
        ((term, coefficient),) = form.terms.items()
        if coefficient != 1:
            return term, term.like(coefficient)
        inner = term
        while is_op(inner, Op.CAST) and not inner.args[0].type.is_float and not self.simplify.facts.may_wrap(inner):
            inner = inner.args[0]
        if is_op(inner, Op.MUL) and (inner.type.bits >= bits or not self.simplify.facts.may_wrap(inner)):
            return inner.args[0], inner.args[1]
        return term, Const(I32, 1)

    def narrowed(self, factors: Sequence[Expr], types: Sequence[Type]) -> tuple[Expr, ...] | None:
        """The factors, cast to the first of these types that holds every value that they can have."""
        for type_ in types:
            if all(type_.holds(*self.simplify.facts.limits(factor)) for factor in factors):
                return tuple(self.simplify.apply(Op.CAST, (factor,), type_) for factor in factors)
        return None


def _of_bfloats(total: Load, terms: Sequence[Expr]) -> Dot | None:
    def is_widened(factor: Expr) -> bool:
        return is_op(factor, Op.CAST) and factor.args[0].type is BF16

    if total.type is not F32 or not all(is_op(term, Op.MUL) and all(map(is_widened, term.args)) for term in terms):
        return None
    left, right = (tuple(term.args[side].args[0] for term in terms) for side in (0, 1))
    return Dot(total, left, right)
