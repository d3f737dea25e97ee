"""Refusing the pipelines whose loops would take minutes to work out, or that nest too deeply to draw."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from halidepy.errors import HalideError
from halidepy.ir.expr import Call, Expr
from halidepy.ir.function import FuncRecord, Function, Source
from halidepy.ir.program import Program
from halidepy.lower.definitions.externs import store_what_externs_touch
from halidepy.lower.definitions.inline import Expander
from halidepy.lower.definitions.wrappers import call_wrappers
from halidepy.lower.state import Layouts, Lowering
from halidepy.target import Target

MOST_INLINED_CALLS = 10_000
MOST_NESTED_FUNCS = 40


@contextmanager
def within_limits(program: Program) -> Iterator[None]:
    """Around the making of any picture that needs the program to be lowered."""
    funcs = store_what_externs_touch(call_wrappers(Lowering(program, Target(), Layouts()))).program.funcs
    _check_nesting(funcs)
    inlined: dict[Source, FuncRecord] = {
        func: record
        for func, record in funcs.items()
        if record.schedule.compute is None and len(record.stages) == 1 and func not in program.outputs
    }
    for func, record in funcs.items():
        if func not in inlined:
            record.map(_LimitedExpander(inlined, func))
    try:
        yield
    except RecursionError:
        cause = "This schedule nests more loops and branches than Python's recursion limit lets a picture follow."
        raise HalideError(cause, "Use fewer splits and specializations, or raise sys.setrecursionlimit.") from None


def _check_nesting(funcs: Mapping[Function, FuncRecord]) -> None:
    depths: dict[Function | None, int] = {}
    for func, record in reversed(list(funcs.items())):
        depths[func] = 1 + depths.get(record.schedule.compute.func if record.schedule.compute else None, 0)
        if depths[func] > MOST_NESTED_FUNCS:
            raise HalideError(
                f"{func.name} ends a chain of over {MOST_NESTED_FUNCS} Funcs, each computed inside the next, "
                "which is the most that a picture can show.",
                "Break the chain with a compute_root.",
            )


class _LimitedExpander(Expander):
    """A chain of n inlined stencils makes about n^3 calls."""

    def __init__(self, inlined: dict[Source, FuncRecord], host: Function) -> None:
        super().__init__(inlined)
        self.host = host

    def body_of(self, call: Call) -> Expr:
        if len(self.bodies) >= MOST_INLINED_CALLS and call not in self.bodies:
            raise HalideError(
                f"Over {MOST_INLINED_CALLS:,} calls are inlined into {self.host.name}, "
                "which is the most that a picture can follow.",
                "Give some of its producers compute_root, or use hl.autoschedule.",
            )
        return super().body_of(call)
