"""Laying a filled plan out for C: which of its arrays become constants, and which become scratch memory."""

from __future__ import annotations

import bisect
import ctypes
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from halidepy.codegen.c.header import header
from halidepy.codegen.standalone.c_function import DATA_ALIGNMENT
from halidepy.codegen.standalone.module import StandaloneModule
from halidepy.codegen.standalone.plan import LaidOutPlan, Place, PlanFunction, PlanStep
from halidepy.errors import HalideError, user_site
from halidepy.ir.build import integer
from halidepy.ir.foreign import Symbol
from halidepy.ir.function import Image, Parameter
from halidepy.ir.program import Program
from halidepy.ir.signature import Signature
from halidepy.ir.types import TYPE_OF_DTYPE
from halidepy.lang.export import files
from halidepy.lang.export.files import OutputFileType, PathLike
from halidepy.lang.export.refusals import check_function_name, refuse_what_needs_python
from halidepy.lang.run.plan_template import PlacedView, TemplateStep
from halidepy.lang.run.targets import target_or_default
from halidepy.lower.passes import lower
from halidepy.lower.state import Layouts
from halidepy.runtime.standalone.objects import Objects
from halidepy.target import Target, TargetFeature, get_target_from_environment

Array = NDArray[Any]
_OWN_FEATURES = TargetFeature.NoAsserts, TargetFeature.StrictFloat
"""Those that a step keeps from the target that it was first compiled for."""


class Region(NamedTuple):
    """Some addresses in this process."""

    low: int
    high: int
    is_scratch: bool


class Call(NamedTuple):
    """A step that is not skipped."""

    key: str
    """The same for all that share their code."""
    program: Program
    target: Target
    first_word: int
    is_parallel: bool
    regions: Mapping[int, Region]
    """By the position of each word that is an address, the memory that it points into."""


def export_plan(
    prefix: PathLike,
    fn_name: str,
    target: Target | None,
    template: Sequence[TemplateStep],
    words: NDArray[np.int64],
    memories: Sequence[Array],
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
) -> None:
    """The words hold addresses in this process, as for a run."""
    target = target_or_default(target, get_target_from_environment).for_export()
    runs = list(_runs(template, words, memories))
    check_function_name(fn_name, target)
    ports = [{_port(name, array): array for name, array in each.items()} for each in (inputs, outputs)]
    signature = Signature(fn_name, tuple(ports[0]), tuple(ports[1]), {}, target.has_feature(TargetFeature.UserContext))
    regions = {position: each for _, calls in runs for call in calls for position, each in call.regions.items()}
    arrays = ports[0] | ports[1]
    layout = _Layout([*regions.values(), *(Region(*byte_bounds(a), each in ports[0]) for each, a in arrays.items())])

    words, addresses = words.copy(), dict[bool, list[int]]()
    for position, region in regions.items():
        is_constant, start, _ = layout.find(region.low)
        words[position] += start - region.low
        addresses.setdefault(is_constant, []).append(position)
    places = {}
    for port, array in arrays.items():
        low, high = byte_bounds(array)
        is_constant, start, end_of_memory = layout.find(low)
        later = (each for each, _ in map(byte_bounds, inputs.values()) if each >= high)
        places[port] = Place(is_constant, start, array.nbytes, min([end_of_memory, *later]) - high)

    bodies: dict[str, StandaloneModule] = {}

    def step(call: Call) -> PlanStep:
        if call.key not in bodies:
            bodies[call.key] = _body(call, target, f"{fn_name}.{len(bodies)}")
        return PlanStep(bodies[call.key], call.first_word, call.is_parallel)

    steps = [(turns, list(map(step, calls))) for turns, calls in runs]
    function = PlanFunction(
        signature, LaidOutPlan(steps, words, addresses, layout.constants(), layout.sizes[True], places), target
    )
    makers: dict[OutputFileType, Callable[[], str | bytes]] = {
        OutputFileType.c_header: lambda: header(signature, [target]),
        OutputFileType.static_library: Objects(target, function, function.bodies).library,
    }
    files.write(files.named(prefix, target, *makers), makers)


def _runs(
    template: Sequence[TemplateStep], words: NDArray[np.int64], memories: Sequence[Array]
) -> Iterator[tuple[int, list[Call]]]:
    """Each loop, and each step that is in none."""
    starts = [position for position, step in enumerate(template) if not step.steps_before]
    for start, stop in zip(starts, [*starts[1:], len(template)]):
        if turns := int(words[template[start].turns]):
            yield turns, [_call(step, words, memories) for step in template[start:stop] if words[step.when]]


def _call(step: TemplateStep, words: NDArray[np.int64], memories: Sequence[Array]) -> Call:
    executable, position, regions = step.job.executables[0], step.first_word, {}
    for parameter, argument in zip(executable.program.parameters, step.arguments):
        if isinstance(argument, PlacedView):
            memory = memories[argument.memory] if isinstance(argument.memory, int) else argument.memory
            regions[position] = Region(*byte_bounds(memory), argument.is_output)
        elif isinstance(argument, Image):
            regions[position] = Region(*byte_bounds(argument.array), False)
        position += 1 if parameter.dimensions is None else 1 + 3 * parameter.dimensions
    return Call(
        executable.code.key, executable.program, step.target, step.first_word, bool(words[step.parallel]), regions
    )


def _body(call: Call, target: Target, entry: str) -> StandaloneModule:
    refuse_what_needs_python(call.program, call.target)
    refuse_what_needs_python(call.program, target)
    if symbols := [each.name for each in call.program.inputs if isinstance(each, Symbol)]:
        raise HalideError(f"A step of the plan calls the extern stage {symbols[0]}.", "Export that pipeline by itself.")
    for feature in filter(call.target.has_feature, _OWN_FEATURES):
        target = target.with_feature(feature)
    return StandaloneModule(lower(call.program, target, Layouts.dense(call.program)), entry)


def _port(name: str, array: Array) -> Parameter:
    """An argument that must have just this shape, with no gaps."""
    if not (isinstance(array, np.ndarray) and array.flags.c_contiguous and array.dtype in TYPE_OF_DTYPE):
        raise HalideError(f"{name} is not a contiguous NumPy array of numbers.", "Give a view of a plan's memory.")
    port = Parameter(name, TYPE_OF_DTYPE[array.dtype], array.ndim)
    shape = port.describe(Image(array.T, (0,) * array.ndim))
    constraints = tuple((var, integer(int(number)), user_site()) for var, number in shape.items())
    port.record = replace(port.record, constraints=constraints)
    return port


class _Layout:
    """Regions that overlap are merged. Each goes among the constants or into scratch memory, aligned as it is now."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self._regions, self._starts = list(_merged(regions)), list[int]()
        self.sizes = {True: 0, False: 0}
        """Of the scratch memory, and of the constants."""
        for low, high, is_scratch in self._regions:
            self._starts.append(self.sizes[is_scratch] + (low - self.sizes[is_scratch]) % DATA_ALIGNMENT)
            self.sizes[is_scratch] = self._starts[-1] + high - low

    def find(self, address: int) -> tuple[bool, int, int]:
        """Whether it is constant, its offset there, and the address at which its region ends."""
        position = bisect.bisect_right(self._regions, address, key=lambda region: region.low) - 1
        low, high, is_scratch = self._regions[position]
        return not is_scratch, self._starts[position] + address - low, high

    def constants(self) -> NDArray[np.uint8]:
        contents = np.zeros(self.sizes[False], np.uint8)
        for (low, high, is_scratch), start in zip(self._regions, self._starts):
            if not is_scratch:
                ctypes.memmove(contents.ctypes.data + start, low, high - low)
        return contents


def _merged(regions: Sequence[Region]) -> Iterator[Region]:
    current, *others = sorted(regions) or [Region(0, 0, False)]
    for region in others:
        if region.low < current.high or region.low == current.low:
            current = Region(current.low, max(current.high, region.high), current.is_scratch or region.is_scratch)
        else:
            yield current
            current = region
    yield current
