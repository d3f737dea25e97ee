"""What each pass takes and gives back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from halidepy.analysis.intervals import ValueBounds
from halidepy.ir.expr import Variable
from halidepy.ir.function import Definition, FuncRecord, Function, Parameter
from halidepy.ir.program import Program, loops_of, producers_first
from halidepy.ir.stmt import Block, Box, Produce, Span
from halidepy.ir.types import BOOL
from halidepy.target import Target, TargetFeature


@dataclass(frozen=True)
class Layouts:
    """What the caller's arrays are like, as far as that changes the code."""

    strides: tuple[tuple[Variable, int], ...] = ()
    in_place: frozenset[Parameter] = frozenset()
    """An output and the inputs that are the same view of the same memory."""

    @staticmethod
    def dense(program: Program) -> Layouts:
        """The usual case: neighbours in the first dimension are neighbours in memory, unless the user said not."""
        return Layouts(
            tuple(
                (buffer.shape(0).stride, 1)
                for buffer, record in program.parameters.items()
                if buffer.dimensions and all(var is not buffer.shape(0).stride for var, _, _ in record.constraints)
            )
        )


@dataclass(frozen=True)
class Lowering:
    """The first passes rewrite the program's definitions. `build_loops` makes the body, and the rest rewrite that."""

    program: Program
    target: Target
    layouts: Layouts
    body: Block = ()
    value_bounds: ValueBounds = field(default_factory=dict)
    clamped_stages: Mapping[tuple[Function, int], Definition] = field(default_factory=dict)
    """Each stage as its loops are to compute it, from `clamp_indices`."""

    @property
    def has_gpu_loops(self) -> bool:
        return any(loop.kind.is_gpu for loop in loops_of(self.program))

    @property
    def has_checks(self) -> bool:
        """Under `no_asserts` the caller answers for the inputs' sizes and the Params' ranges. Outputs are still
        checked, since that is how `realize` learns that it must allocate a larger one."""
        return not self.target.has_feature(TargetFeature.NoAsserts)

    def with_funcs(self, records: Mapping[Function, FuncRecord]) -> Lowering:
        return replace(self, program=replace(self.program, funcs=producers_first(self.program.outputs, records)))

    def with_body(self, body: Block) -> Lowering:
        return replace(self, body=body)


def stage_box(func: Function, record: FuncRecord, stage: int = -1) -> Box:
    """The variables that say which points a stage computes. Loops are built on them; bounds inference sets them.

    An update that reads its own Func off to one side needs more of the stages before it. In every other dimension,
    all the stages share the last one's variables.
    """
    last = len(record.stages) - 1
    names = (
        var.name if stage in (-1, last) or record.is_pure_in(dimension) else f"s{stage}.{var.name}"
        for dimension, var in enumerate(record.vars)
    )
    return tuple(Span(Variable(f"{name}.min", func), Variable(f"{name}.max", func)) for name in names)


def is_needed(func: Function) -> Variable:
    """False when nothing reads the Func, as when its only consumer is a sum over an empty domain."""
    return Variable("needed", func, BOOL)


def computed_in(block: Block) -> set[Function]:
    """The Funcs whose compute level is this very block."""
    return {func for stmt in block if isinstance(stmt, Produce) for func in stmt.funcs}
