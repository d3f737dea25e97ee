"""Indices that are not ramps, but are regular enough to need no gather. With xi as the lane, from 0 to 7:

    f[xi/2]                      ->      shuffle(f[ramp(0, 1, 4)], [0, 0, 1, 1, 2, 2, 3, 3])
    f[(x + xi)/2]                ->      f[ramp(x/2, 1, 4)] and f[ramp((x + 1)/2, 1, 4)], interleaved
    select(xi % 2 == 0, a, b)    ->      four lanes of a and four of b, interleaved

Upsampling makes the first two, and a camera's mosaic of colours makes the third.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

from halidepy.analysis.linear import Linear, constant_difference
from halidepy.ir.build import as_int, integer, is_op, lt, select
from halidepy.ir.expr import (
    ONE,
    ZERO,
    Const,
    Effect,
    Expr,
    Load,
    Ramp,
    Shuffle,
    Variable,
)
from halidepy.ir.ops import Op
from halidepy.ir.traverse import postorder, substitute
from halidepy.lower.vector.widen import Widener

_WIDEST_SHUFFLE = 4096
"""Lanes that are further apart than this are gathered. LLVM aborts on a vector of 65,536."""


class PatternWidener(Widener):
    def __init__(self, lane: Variable, lanes: int) -> None:
        super().__init__(lane, lanes)
        self.patterns: dict[Expr, tuple[Expr, list[int]] | None] = {}

    def node(self, node: Expr, args: list[Expr]) -> Expr:
        if isinstance(node, Load) and args[0].type.lanes > 1:
            index = self.shuffled_index(node.index)
            is_settled = index and not (self.mask and isinstance(index, Shuffle))  # two lanes may differ in their masks
            upsampled = None if is_settled else self.upsampled(node)
            return upsampled or Load(node.memory, index or args[0], self.mask)
        if is_op(node, Op.SELECT) and args[0].type.lanes > 1 and not self.mask:
            return self.deinterleaved(node) or super().node(node, args)
        return super().node(node, args)

    def index(self, index: Expr) -> Expr:
        return self.shuffled_index(index) or super().index(index)

    def shuffled_index(self, index: Expr) -> Expr | None:
        """An index such as `base + xi/2`, whose lanes are fixed distances apart, as a shuffle of a dense one."""
        form = Linear.of(index)
        varying = Linear({atom: c for atom, c in form.terms.items() if self.varies(atom)})
        part = varying.expr()
        if (
            part.reads_data
            or set(varying.terms) <= {self.lane}
            or not self.vectors.keys() & part.variables <= {self.lane}
        ):
            return None
        if part not in self.patterns:
            self.patterns[part] = self.pattern(part)
        if (pattern := self.patterns[part]) is None:
            return None
        first, offsets = pattern
        base = form.plus(varying, -1).plus(Linear.of(first)).shifted(min(offsets)).expr()
        if len(steps := {b - a for a, b in pairwise(offsets)}) == 1:
            return Ramp(self.simplify(base - min(offsets)), integer(steps.pop()), self.lanes)
        if max(offsets) - min(offsets) >= _WIDEST_SHUFFLE:
            return None
        return Shuffle((Ramp(base, ONE, max(offsets) - min(offsets) + 1),), tuple(o - min(offsets) for o in offsets))

    def deinterleaved(self, choice: Expr) -> Expr | None:
        """`select(lane % 2 == 0, a, b)` computes `a` for the even lanes and `b` for the odd, and interleaves them."""
        condition = choice.args[0]
        periods = (as_int(node.args[1]) for node in postorder([condition]) if is_op(node, Op.MOD))
        period = next(periods, None) if condition.variables == {self.lane} and not condition.reads_data else None
        if not period or self.lanes % period or self.lanes < 4 * period or not choice.reads_data:
            return None
        if not self.vectors.keys() & choice.variables <= {self.lane}:
            return None
        phases = [{self.lane: self.lane * period + phase} for phase in range(period)]
        if not all(isinstance(self.simplify(substitute(condition, phase)), Const) for phase in phases):
            return None
        # A load that is dense now would become strided, which may cost more than the unused lanes do.
        nodes = [node for node in postorder([choice]) if node.reads_data and self.lane in node.variables]
        dense = sum(isinstance(node, Load) and self.lane in Linear.of(node.index).terms for node in nodes)
        if 4 * dense > len(nodes) or any(isinstance(node, Effect) for node in nodes):
            return None
        narrower = PatternWidener(self.lane, self.lanes // period)
        return _interleaved([narrower.vector(self.simplify(substitute(choice, phase))) for phase in phases])

    def upsampled(self, load: Load) -> Expr | None:
        """A load at `(x + lane)/2`, for an unknown x: the even lanes are one dense load, and the odd lanes another."""
        form = Linear.of(load.index)
        varying = [atom for atom in form.terms if self.varies(atom) and atom is not self.lane]
        divisors = [as_int(atom.args[1]) or 0 for atom in varying if is_op(atom, Op.DIV) or is_op(atom, Op.MOD)]
        is_regular = len(divisors) == len(varying) and self.vectors.keys() & load.index.variables <= {self.lane}
        if not (is_regular and divisors and min(divisors) > 0) or any(atom.reads_data for atom in varying):
            return None

        def at(lane: Expr) -> Expr:
            return self.simplify(substitute(load.index, {self.lane: lane}))

        period = math.lcm(*divisors)
        if period >= self.lanes:
            # The quotient steps up at most once, so each lane has what the first has or what the last has.
            dividend = Linear.of(varying[0].args[0])
            is_step = len(varying) == 1 and is_op(varying[0], Op.DIV) and self.lane not in form.terms
            if (
                self.mask
                or not is_step
                or dividend.terms.get(self.lane) != 1
                or self.varies(dividend.without(self.lane).expr())
            ):
                return None
            first, last = (self.broadcast(Load(load.memory, at(integer(end)))) for end in (0, self.lanes - 1))
            before_step = integer(period) - self.simplify(dividend.without(self.lane).expr() % period)
            return select(lt(self.vectors[self.lane], self.broadcast(before_step)), first, last)

        count, parts = self.lanes // period, list[Expr]()
        for phase in range(period if self.lanes % period == 0 else 0):
            part = Linear.of(at(self.lane * period + phase))
            base, stride = part.without(self.lane).expr(), part.terms.get(self.lane)
            if self.varies(base) or not stride:
                return None
            mask = self.mask and Shuffle((self.mask,), tuple(range(phase, self.lanes, period)))
            parts.append(Load(load.memory, Ramp(base, integer(stride), count), mask))
        return _interleaved(parts) if parts else None

    def pattern(self, part: Expr) -> tuple[Expr, list[int]] | None:
        """The first lane's value and each lane's distance from it, if those are constants."""
        first, offsets = self.simplify(substitute(part, {self.lane: ZERO})), [0]
        for lane in range(1, self.lanes):
            offset = constant_difference(self.simplify(substitute(part, {self.lane: integer(lane)})), first)
            if offset is None:
                return None
            offsets.append(offset)
        return first, offsets


def _interleaved(parts: Sequence[Expr]) -> Expr:
    count = parts[0].type.lanes
    return Shuffle(tuple(parts), tuple(which * count + lane for lane in range(count) for which in range(len(parts))))
