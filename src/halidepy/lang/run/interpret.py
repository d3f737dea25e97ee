"""The front doors of the two interpreters. They take and return what `realize` does."""

from __future__ import annotations

from typing import Any

from halidepy.errors import HalideError, OutputMismatchError
from halidepy.interpreters import loops, reference
from halidepy.ir.cropping import cropped
from halidepy.ir.function import Argument, Image
from halidepy.ir.program import Program
from halidepy.ir.verify import verify
from halidepy.lang.run import binding
from halidepy.lang.run.runnable import Runnable, program_of
from halidepy.lang.run.targets import target_or_default
from halidepy.lower.bounds.constraints import check_constant_constraints
from halidepy.lower.passes import PASSES, lower
from halidepy.runtime.gpu import device_buffers
from halidepy.runtime.jit.arguments import layouts_for
from halidepy.target import Target, get_jit_target_from_environment


def interpret(pipeline: Runnable, sizes: Any = ()) -> binding.Realization:
    """Evaluate a Func or a Pipeline by walking its definitions, with no regard to its schedule.

    This is the definition of the language: whatever the schedule, `realize` gives the same result.
    """
    program = program_of(pipeline)
    arguments, outputs = _arguments(program, sizes)
    layouts_for(program, arguments)  # for its checks
    reference.interpret(program, dict(zip(program.parameters, arguments)))
    return binding.as_realization(program, outputs) if binding.is_sizes(sizes) else None


def interpret_loops(
    pipeline: Runnable, sizes: Any = (), target: Target | None = None, after: str | None = None
) -> binding.Realization:
    """Lower a Func or a Pipeline, up to the pass named `after` or all the way, and run the statements step by step.

    An access out of bounds, a race, or a result made from unwritten memory raises an AssertionError that says where.
    """
    names = [each.name for each in PASSES]
    if after in names[: names.index("overcompute")]:
        raise HalideError(f"After {after!r}, bounds are not yet known.", "Name the pass 'overcompute' or a later one.")

    def run(program: Program) -> None:
        layouts = layouts_for(program, arguments)
        check_constant_constraints(program, arguments)
        lowering = lower(program, target_or_default(target, get_jit_target_from_environment), layouts, until=after)
        verify(lowering.body, (var for parameter in program.parameters for var in parameter.variables()))
        loops.interpret(lowering.program, lowering.body, dict(zip(program.parameters, arguments)))

    program = program_of(pipeline)
    arguments, outputs = _arguments(program, sizes)
    try:
        run(program)
    except OutputMismatchError:
        if not binding.is_sizes(sizes):
            raise
        run(cropped(program))
    return binding.as_realization(program, outputs) if binding.is_sizes(sizes) else None


def _arguments(program: Program, sizes: Any) -> tuple[list[Argument], list[Image]]:
    outputs = binding.outputs_for(program, sizes)
    arguments = [*map(binding.current_argument, program.inputs), *outputs]
    device_buffers.copy_arguments_to_host(arguments, len(program.inputs))
    return arguments, outputs
