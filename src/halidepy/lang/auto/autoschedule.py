"""`hl.autoschedule`, and Halide's spelling of it. The decisions are made in `auto/scheduler`, and applied here."""

from __future__ import annotations

import math
import operator
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

from halidepy.auto.scheduler import decide, trials
from halidepy.auto.scheduler.directives import NEW_RVAR, Directive, Made, StartsAtZero
from halidepy.auto.scheduler.estimates import Estimates
from halidepy.auto.scheduler.machine import Machine
from halidepy.auto.scheduler.source import format_schedule
from halidepy.errors import HalideError
from halidepy.ir.expr import Variable
from halidepy.ir.function import Argument, Function, Image, Parameter, Source
from halidepy.ir.program import Program
from halidepy.ir.types import Number
from halidepy.lang.buffer import arrays
from halidepy.lang.expr.expr import Var
from halidepy.lang.expr.rdom import RVar
from halidepy.lang.func.func import Func
from halidepy.lang.func.parameters import ImageParam
from halidepy.lang.run import binding
from halidepy.lang.run.runnable import Runnable, program_of
from halidepy.lang.run.targets import target_or_default
from halidepy.target import Target, get_jit_target_from_environment

_CPU_AUTOSCHEDULERS = ("Mullapudi2016", "Adams2019", "Li2018")
_SECONDS_FOR_EACH_TIMING = 0.1
_LEAST_GAIN = 0.97
"""A smaller difference in time is taken for noise."""


def autoschedule(
    pipeline: Runnable,
    sizes: Any = None,
    target: Target | None = None,
    *,
    threads: int | None = None,
    seconds: float = 0,
    progress: bool = True,
) -> str:
    """Schedule each Func that has no schedule yet, and return what was done as Python source.

    `sizes` are the typical sizes of the output, or typical output buffers, as for `realize`. Without them it reads
    `set_estimates`. The schedule is right at every size. Given `seconds`, it spends about that long in compiling and
    timing other candidates on the inputs that are bound, and keeps the quickest.

    `threads` is how many to plan for: by default one for each processor, and at least two. `progress` shows a bar while
    candidates are timed.
    """
    if not isinstance(seconds, int | float) or not seconds >= 0:
        raise HalideError(f"The time budget is {seconds!r}.", "Give a number of seconds, 0 or more.")
    program, target = program_of(pipeline), target_or_default(target, get_jit_target_from_environment)
    estimates, machine = Estimates(program, _output_shapes(program, sizes)), machine_for(target, threads)
    if not seconds:
        return apply_schedule(program, estimates, target, machine)
    return _Race(pipeline, estimates, target).run(machine, seconds, progress)


def machine_for(target: Target, threads: int | None = None) -> Machine:
    """By default it plans for two threads at least, since a schedule outlives the process that chose it."""
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise HalideError(f"There cannot be {threads!r} threads.", "Give a whole number, 1 or more.")
    return Machine(**vars(target.machine_model()), threads=threads or max(os.cpu_count() or 1, 2))


def _output_shapes(program: Program, sizes: Any) -> dict[Variable, Number]:
    if sizes is None:
        return {}
    shapes: dict[Variable, Number] = {}
    if not binding.is_sizes(sizes):
        for buffer, image in zip(program.output_buffers, binding.given_outputs(program, sizes)):
            binding.require_rank(buffer.name, buffer.dimensions, image.array.ndim)
            shapes |= buffer.describe(image)
        return shapes
    if not all(0 <= size < 2**31 for size in sizes):
        raise HalideError(f"An output cannot have the sizes {list(sizes)}.", "Keep each between 0 and 2**31 - 1.")
    for buffer in program.output_buffers:
        binding.require_rank(buffer.name, buffer.dimensions, len(sizes))
        shapes |= {buffer.shape(dimension).extent: int(size) for dimension, size in enumerate(sizes)}
    return shapes


def apply_schedule(
    program: Program, estimates: Estimates, target: Target, machine: Machine, shared: Iterable[Source] = ()
) -> str:
    """It goes through the directives that users call, so it meets all their checks. If it fails, nothing changes."""
    applied: list[Directive] = []
    made: dict[Made, Function] = {}

    def apply(directive: Directive) -> Function | None:
        subject = _as_written(directive.subject)
        subject = subject.update(directive.stage - 1) if directive.stage else subject
        subject = subject.specialize(_as_written(directive.case)) if directive.case else subject
        result = getattr(subject, directive.method)(*map(_as_written, directive.args))
        applied.append(directive)
        return made.setdefault(directive.result, result._function) if directive.result else None

    try:
        decide.schedule(program, estimates, target, machine, apply, shared)
    except BaseException:
        _restore(program)
        raise
    return format_schedule(program, applied, made)


def _restore(program: Program) -> None:
    for func, record in program.funcs.items():
        func.record = record
    for parameter, constraints in program.parameters.items():
        parameter.record = constraints


def _as_written(value: object) -> Any:
    match value:
        case Function():
            return Func(value)
        case Parameter():
            return image_param(value)
        case Variable():
            return Var(value.name) if value.owner is None else RVar(value.name if value.owner is NEW_RVAR else value)
        case StartsAtZero(func, dimensions):
            return reduce(operator.and_, (Func(func).output_buffers()[0].dim(d).min() == 0 for d in dimensions))
        case list() | tuple():
            return type(value)(map(_as_written, value))
    return value


def image_param(parameter: Parameter) -> ImageParam:
    image = ImageParam()
    image._defined_as = parameter
    return image


class _Candidate(NamedTuple):
    seconds: float
    machine: Machine
    program: Program
    source: str


class _Race:
    """Times one schedule after another, each from the unscheduled program."""

    def __init__(self, pipeline: Runnable, estimates: Estimates, target: Target) -> None:
        self.pipeline, self.estimates, self.target = pipeline, estimates, target
        self.unscheduled = pipeline._program()
        self.arguments: dict[Parameter, Argument] = {p: binding.current_argument(p) for p in self.unscheduled.inputs}
        for buffer in self.unscheduled.output_buffers:
            box, strides = estimates.box_of(buffer), estimates.strides_of(buffer)
            order = sorted(range(len(box)), key=strides.__getitem__)
            array = arrays.allocate(buffer.type, [int(high - low + 1) for low, high in box], order)
            self.arguments[buffer] = Image(array, tuple(int(low) for low, _ in box))

    def run(self, machine: Machine, budget: float, progress: bool) -> str:
        from rich.console import Console
        from rich.progress import Progress

        start, tried = time.perf_counter(), set[str]()
        self.best = _Candidate(math.inf, machine, self.unscheduled, "")
        try:
            with Progress(console=Console(stderr=True), disable=not progress) as bar:
                task = bar.add_task("Measuring schedules", total=1)
                for number, other in enumerate(trials.machines_to_try(lambda: self.best.machine), 1):
                    source = apply_schedule(self.unscheduled, self.estimates, self.target, other)
                    program = self.pipeline._program()
                    _restore(self.unscheduled)
                    if source not in tried and (seconds := self._time(program)) < _LEAST_GAIN * self.best.seconds:
                        self.best = _Candidate(seconds, other, program, source)
                    tried.add(source)
                    done = max((time.perf_counter() - start) / budget, number / trials.MOST_TRIALS)
                    bar.update(
                        task, completed=done, description=f"Best of {len(tried)}: {1e3 * self.best.seconds:.3g} ms"
                    )
                    if done >= 1:
                        break
        finally:  # after an interruption too, the best so far stands
            _restore(self.best.program)
        return self.best.source

    def _time(self, program: Program) -> float:
        from halidepy.runtime.jit.compiled import Compiled

        compiled, arguments = Compiled(program, self.target), [self.arguments[p] for p in program.parameters]
        times: list[float] = []
        while len(times) < 3 or sum(times[1:]) < _SECONDS_FOR_EACH_TIMING:  # the first run compiles
            start = time.perf_counter()
            compiled.run_or_crop(arguments)
            times.append(time.perf_counter() - start)
        return min(times)


@dataclass
class AutoschedulerParams:
    """The name of one of Halide's CPU autoschedulers, all of which stand for the one here, and its options."""

    name: str = ""
    """"Mullapudi2016", "Adams2019" or "Li2018". For a Generator, "" means no autoscheduler."""
    extra: dict[str, Any] = field(default_factory=dict)
    """Only `parallelism`, the number of threads, has an effect."""


@dataclass
class AutoSchedulerResults:
    """What `Pipeline.apply_autoscheduler` returns. By then the schedule has been applied."""

    target: Target = field(default_factory=Target)
    """The target that the schedule was chosen for."""
    autoscheduler_params: AutoschedulerParams = field(default_factory=AutoschedulerParams)
    """The name and the options that were asked for."""
    schedule_source: str = ""
    """The directives that were applied, as Python source."""
    featurization: list[int] = field(default_factory=list)
    """Always empty. In Halide it feeds the training of a learned model."""


def apply_autoscheduler(pipeline: Runnable, target: Target, params: AutoschedulerParams) -> AutoSchedulerResults:
    if not isinstance(params, AutoschedulerParams) or params.name not in _CPU_AUTOSCHEDULERS:
        raise HalideError(
            f"There is no autoscheduler for {params!r}.",
            f"Pass hl.AutoschedulerParams(name), with one of {', '.join(_CPU_AUTOSCHEDULERS)}.",
        )
    target = target_or_default(target, get_jit_target_from_environment)
    return AutoSchedulerResults(
        target, params, autoschedule(pipeline, None, target, threads=_parallelism(params.extra))
    )


def _parallelism(options: Mapping[str, Any]) -> Any:
    """Halide passes every option as text."""
    value = options.get("parallelism")
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def load_plugin(lib_name: str | os.PathLike[str]) -> None:
    """The autoscheduler is built in, so this only checks that it is one of Halide's that is asked for."""
    if not any(name.lower() in Path(lib_name).name.lower() for name in _CPU_AUTOSCHEDULERS):
        raise HalideError(
            f"The plugin {os.fspath(lib_name)!r} cannot be loaded: it is not a CPU autoscheduler.",
            f"Name one of {', '.join(f'autoschedule_{name.lower()}' for name in _CPU_AUTOSCHEDULERS)}.",
        )
