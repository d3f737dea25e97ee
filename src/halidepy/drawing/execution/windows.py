"""Asking the sliding pass what it did, and what it would do if a Func were stored further out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from halidepy.ir import stmt as s
from halidepy.ir.build import le
from halidepy.ir.expr import FALSE, TRUE, Expr, Variable
from halidepy.ir.function import Function
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import substitute
from halidepy.lower.state import Lowering, stage_box
from halidepy.lower.storage.sliding import Enclosing, Slider


class Prospect(NamedTuple):
    """A loop around a Func's storage, whose iterations may need some of the same points."""

    loop: s.For
    verdict: int | str
    """The dimension along which the window would slide if the storage were outside, or why it still would not."""
    is_invariant: bool
    """Whether every iteration computes the same region."""

    @property
    def is_concurrent(self) -> bool:
        return self.loop.kind not in (LoopKind.SERIAL, LoopKind.UNROLLED)


class Windows(Slider):
    def __init__(self, lowering: Lowering) -> None:
        super().__init__(lowering)
        self.prospects: dict[Function, list[Prospect]] = {func: [] for func in self.funcs}
        """Innermost first."""
        self.block(lowering.body, (), {}, {})

    def slide(
        self, func: Function, path: Sequence[Enclosing], stored_at: int, before_sliding: dict[Variable, Expr]
    ) -> dict[Expr, Expr]:
        window = [span.map(lambda end: self.expand(end, before_sliding)) for span in stage_box(func, self.funcs[func])]
        for position in reversed(range(stored_at)):
            loop = path[position].loop
            if loop and self.simplify(le(self.expand(loop.extent, before_sliding), 1)) is not TRUE:
                found = self.sliding_dimension(func, window, loop, path[position + 1 :])
                is_invariant = not any(loop.var in end.variables for span in window for end in span)
                if isinstance(found, str) or self.may_overlap(window[found[0]], loop.var):
                    self.prospects[func].append(
                        Prospect(loop, found if isinstance(found, str) else found[0], is_invariant)
                    )
        return super().slide(func, path, stored_at, before_sliding)

    def may_overlap(self, span: s.Span, counter: Variable) -> bool:
        before = span.map(lambda end: substitute(end, {counter: counter - 1}))
        return FALSE not in (self.simplify(le(span.min, before.max)), self.simplify(le(before.min, span.max)))
