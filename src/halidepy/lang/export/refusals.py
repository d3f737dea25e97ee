"""What cannot leave Python, and what cannot be a function in C."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from halidepy.codegen.c.names import is_identifier
from halidepy.errors import HalideError
from halidepy.ir.foreign import Routine, Symbol, extern_call
from halidepy.ir.program import Program, loops_of
from halidepy.lower.instrument.profile import is_profiled
from halidepy.target import Target, TargetFeature


def needs_for_python(program: Program, target: Target) -> Iterator[HalideError]:
    def refusal(what: str, remedy: str) -> HalideError:
        return HalideError(f"{what}, which needs Python, so it cannot be compiled ahead of time.", remedy)

    for func, record in program.funcs.items():
        if record.is_extern and not isinstance(routine := extern_call(record)[0], Symbol):
            yield refusal(f"The extern stage {func.name} calls {routine.name}", "Write it in C, and give its name.")
        if record.schedule.memoized:
            yield refusal(f"{func.name} is memoized", "Leave memoize out, or make that Func an input.")
    for each in program.inputs:
        if isinstance(each, Routine) and not isinstance(each, Symbol):
            yield refusal(f"The pipeline calls the numba function {each.name}", "Write it with Exprs.")
    if target.has_gpu_feature() or any(loop.kind.is_gpu for loop in loops_of(program)):
        yield refusal(f"The schedule or the target {target} uses a GPU", "Schedule it for the CPU.")
    if is_profiled(target):
        yield refusal(f"The target {target} asks for the profiler", "Profile it with realize.")


def refuse_what_needs_python(program: Program, target: Target) -> None:
    for refusal in needs_for_python(program, target):
        raise refusal


def check_function_name(name: str, target: Target) -> None:
    from halidepy.runtime.standalone.source import runtime_names

    if not is_identifier(name):
        raise HalideError(f"{name!r} cannot be the name of a function in C.", "Use letters, digits and underscores.")
    if name in runtime_names(target) | {"memcpy", "memmove", "memset"}:
        raise HalideError(f"The runtime itself uses the name {name}.", "Call the function something else.")


def check_can_dispatch(targets: Sequence[Target]) -> None:
    from halidepy.runtime.standalone.features import can_detect_features

    def interface(target: Target) -> object:
        return target.os, target.arch, *map(target.has_feature, (TargetFeature.NoRuntime, TargetFeature.UserContext))

    if not targets:
        raise HalideError("No target is given.", "List at least one.")
    for target in targets[1:]:
        if interface(target) != interface(targets[0]):
            cause = f"One library cannot serve both {targets[0]} and {target}."
            raise HalideError(cause, "Give them the same architecture, system, no_runtime and user_context.")
        if not can_detect_features(target):
            raise HalideError(f"A library for {target} cannot tell which processor it is on.", "Give one target.")
