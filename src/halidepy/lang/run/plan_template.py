"""PlanTemplate: a plan with blanks for its sizes, which can be filled in far sooner than a Plan can be built.

A compiled pipeline takes a row of words: each scalar, and for each buffer its address, mins, extents and strides. A
template lays the rows of all its steps end to end, and notes which words are blanks. Filling it in is then a few
operations on whole arrays, however many steps it has.
"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from halidepy.errors import HalideError, counted
from halidepy.ir import function as ir
from halidepy.ir.expr import Const, Variable
from halidepy.ir.types import I32, I64
from halidepy.lang.buffer.buffer import as_element
from halidepy.lang.expr.types import Type
from halidepy.lang.run.binding import as_image, current_argument
from halidepy.lang.run.callable import Callable
from halidepy.lower.state import Layouts
from halidepy.target import Target

if TYPE_CHECKING:
    from halidepy.runtime.host.team import Job

Words = NDArray[np.int64]
_ZERO, _ONE = 0, 1
"""The positions of two words that belong to no step."""


class Blank(NamedTuple):
    """Stands for the number at this position of those that `PlanTemplate.fill` is given."""

    position: int
    """An index into the list of numbers."""


class View(NamedTuple):
    """An array in some memory: one of those that each run is given, by position, or else an array of its own.

    The shape is in NumPy's order. The strides count elements, and the offset counts bytes.
    """

    memory: int | NDArray[Any]
    """An index into the memories that `FilledPlan.run` is given, or an array."""
    shape: Sequence[int | Blank]
    """The extent of each axis, outermost first."""
    strides: Sequence[int | Blank]
    """For each axis, how many elements apart two neighbours are."""
    offset: int | Blank = 0
    """How many bytes into the memory the first element is."""


class PlacedView(NamedTuple):
    """A View among the words. Its address holds its offset, until the memory's own address is known."""

    address: int
    parameter: ir.Parameter
    memory: int | NDArray[Any]
    is_output: bool
    when: int


class TemplateStep(NamedTuple):
    job: Job
    target: Target
    first_word: int
    when: int
    parallel: int
    arguments: list[ir.Argument | PlacedView | Blank]
    turns: int = _ONE
    steps_before: int | None = None
    """How many of its loop's steps come before it, if it is in a loop."""
    loop_steps: int = 0
    """How many there are in all, if it is the last."""


class PlanTemplate:
    """Calls whose numbers may be Blanks, and whose buffers may be Views. Once built, it may be shared by threads.

        template, length = hl.PlanTemplate(), hl.Blank(0)
        template.add(double, hl.View(0, [length], [1]), hl.View(1, [length], [1]))
        template.fill([len(source)]).run([source, result])

    Nothing is ever compiled for it, and it does not check that a call's outputs keep clear of its inputs.
    """

    def __init__(self) -> None:
        self._words, self._steps, self._views = [0, 1], list[TemplateStep](), list[PlacedView]()
        self._blanks: list[tuple[int, int, int, int]] = []
        """The word that each fills, its position among the numbers, and its least and greatest values."""
        self._variables: dict[ir.Parameter, list[Variable]] = {}
        """Those of each buffer's shape, which take time to make, and many calls may be of one pipeline."""

    def add(self, pipeline: Callable, *values: Any, when: int | Blank = True, parallel: int | Blank = True) -> None:
        """Append a call. It is skipped if `when` is zero, and keeps to one thread if `parallel` is."""
        from halidepy.runtime.host.team import Job
        from halidepy.runtime.jit.arguments import check_image

        if not isinstance(pipeline, Callable):
            raise HalideError(f"{pipeline!r} has not been compiled.", "Add what compile_to_callable returns.")
        compiled = pipeline._compiled
        program, layouts = compiled.program, Layouts.dense(compiled.program)
        switches = [self._append(each, 0, I64.highest) for each in (when, parallel)]
        step = TemplateStep(
            Job(compiled.executable(layouts)), compiled.target, len(self._words), switches[0], switches[1], []
        )
        values, views = tuple(pipeline._in_order(values, {})), []
        for parameter, position in pipeline._sources:
            value = current_argument(parameter) if position is None else values[position]
            if parameter.dimensions is None:
                step.arguments.append(self._append_scalar(parameter, value))
                continue
            record, is_output = program.parameters[parameter], parameter in program.output_buffers
            compiled_in = dict(layouts.strides)
            compiled_in |= {var: int(each.value) for var, each, _ in record.constraints if isinstance(each, Const)}
            if isinstance(value, View):
                views.append(
                    PlacedView(self._append(value.offset, 0, 2**62), parameter, value.memory, is_output, step.when)
                )
                step.arguments.append(views[-1])
                if parameter not in self._variables:
                    self._variables[parameter] = parameter.variables()
                numbers = dict(zip(self._variables[parameter], _describe(parameter, value)))
            else:
                image = check_image(parameter, value if position is None else as_image(value))
                if is_output or image.array.ctypes.data % (record.host_alignment or 1):
                    raise HalideError(f"{parameter.name} is an output, or is not aligned.", "Give a View for it.")
                self._words.append(image.array.ctypes.data)
                step.arguments.append(image)
                numbers = dict(parameter.describe(image))
            for var, number in numbers.items():
                if compiled_in.get(var, number) != number:
                    raise HalideError(
                        f"{parameter.name}'s {var.name} is {number}, but it was compiled to be {compiled_in[var]}.",
                        "Give that number, or change the constraint.",
                    )
                self._append(number, 0 if isinstance(value, View) else I32.lowest, I32.highest)
        self._steps.append(step)
        self._views += views
        vars(self).pop("_tables", None)

    def repeat(self, steps: int, turns: int | Blank) -> None:
        """Run the last `steps` calls in a loop, `turns` times. None may be in a loop already, or use a GPU."""
        start = len(self._steps) - steps
        body = self._steps[start:] if 0 <= start < len(self._steps) else []
        if not body or any(step.steps_before is not None or step.job.uses_gpu for step in body):
            raise HalideError(
                f"The last {steps} steps cannot be a loop.", "Take some that are in none, and on the CPU."
            )
        word = self._append(turns, 0, I64.highest)
        self._steps[start:] = (step._replace(turns=word, steps_before=before) for before, step in enumerate(body))
        self._steps[-1] = self._steps[-1]._replace(loop_steps=steps)
        vars(self).pop("_tables", None)

    def _append(self, number: Any, least: float, greatest: float) -> int:
        """Add a word, and return its position."""
        if isinstance(number, Blank):
            self._blanks.append((len(self._words), number.position, int(least), min(int(greatest), 2**63 - 1)))
        elif not (isinstance(number, int | np.integer) and least <= number <= greatest):
            raise HalideError(f"{number!r} is not an integer from {least} to {greatest}.", "Give one, or a Blank.")
        self._words.append(0 if isinstance(number, Blank) else int(number))
        return len(self._words) - 1

    def _append_scalar(self, parameter: ir.Parameter, value: Any) -> ir.Argument | Blank:
        type_ = parameter.type
        if not isinstance(value, Blank):
            number = as_element(parameter.name, Type._of(type_), value)
            real = np.float32 if type_.kind == "bfloat" else type_.dtype
            stored = np.array(number, real if type_.is_float else np.int64 if number < 0 else np.uint64)
            self._words.append(int.from_bytes(stored.tobytes().ljust(8, b"\0"), "little", signed=True))
            return number
        if type_.is_float:
            raise HalideError(f"{parameter.name} is {type_}, but a Blank is an integer.", "Cast it in the pipeline.")
        self._append(value, type_.lowest, type_.highest)
        return value

    @cached_property
    def _tables(self) -> _Tables:
        return _Tables(self)

    def fill(self, numbers: Sequence[int]) -> FilledPlan:
        """The plan in which each Blank is the number at its position."""
        return FilledPlan(self._tables, numbers)


def _describe(parameter: ir.Parameter, view: View) -> list[Any]:
    if not len(view.shape) == len(view.strides) == parameter.dimensions:
        raise HalideError(
            f"{parameter.name} has {counted(parameter.dimensions or 0, 'dimension')}, which its View does not.",
            "Give an extent and a stride for each.",
        )
    dimensions = zip(reversed(view.shape), reversed(view.strides))
    return [number for each in dimensions for number in (0, *each)]


def _columns(rows: Sequence[Sequence[int]], count: int) -> list[Words]:
    return list(np.array(rows, np.int64).reshape(len(rows), count).T.copy())


class _Tables:
    """A template as arrays. The memories that Views own come after those that a run is given."""

    def __init__(self, template: PlanTemplate) -> None:
        from halidepy.runtime.host.team import Job, table_of

        self.steps, views = list(template._steps), template._views
        self.words = np.array(template._words, np.int64)
        self.blanks, self.sources, self.least, self.greatest = _columns(template._blanks, 4)
        self.when, self.parallel, self.turns = _columns(
            [(step.when, step.parallel, step.turns) for step in self.steps], 3
        )
        self.table = table_of([(step.job.entry, step.first_word * self.words.itemsize) for step in self.steps])
        self.table[:, 4] = [step.loop_steps for step in self.steps]

        self.given = max((view.memory + 1 for view in views if isinstance(view.memory, int)), default=0)
        self.own = [view.memory for view in views if not isinstance(view.memory, int)]
        others = iter(range(self.given, self.given + len(self.own)))
        rows = [
            (at, memory if isinstance(memory, int) else next(others), parameter.type.bytes, when)
            for at, parameter, memory, _, when in views
        ]
        self.addresses, self.memories, self.itemsizes, self.view_when = _columns(rows, 4)
        self.demands = [(1, False)] * (self.given + len(self.own))
        """Each memory's alignment, and whether it is written."""
        self.alignments = np.array([max(v.parameter.record.host_alignment, 1) for v in views], np.int64)
        self.alignments = np.maximum(self.alignments, self.itemsizes)
        for view, memory, alignment in zip(views, self.memories.tolist(), self.alignments.tolist()):
            self.demands[memory] = max(self.demands[memory][0], alignment), self.demands[memory][1] or view.is_output
        self.own_addresses = _addresses(self.own, self.demands[self.given :], [0] * len(self.own))
        self.own_bytes = np.array([each.nbytes for each in self.own], np.int64)

        rank = max((view.parameter.dimensions or 0 for view in views), default=0)
        self.extents, self.strides = (np.full((rank + 1, len(views)), filler) for filler in (_ONE, _ZERO))
        for column, view in enumerate(views):
            for dimension in range(view.parameter.dimensions or 0):
                self.extents[dimension, column] = view.address + 2 + 3 * dimension
                self.strides[dimension, column] = view.address + 3 + 3 * dimension
        self.job = Job(*(step.job.executables[0] for step in self.steps))
        self.jobs = {(0, len(self.steps)): self.job}
        """For each range of steps that has been run."""


def _addresses(
    memories: Sequence[NDArray[Any]], demands: Sequence[tuple[int, bool]], needs: Sequence[int]
) -> list[int]:
    from halidepy.runtime.jit.compiled import address_of

    addresses: list[int] = []
    for memory, (alignment, is_written), needed in zip(memories, demands, needs):
        if not isinstance(memory, np.ndarray):
            raise HalideError(f"A View's memory is an array, not {memory!r}.", "Pass a NumPy array.")
        flags, address = memory.flags, address_of(memory)
        if memory.nbytes < needed or address % alignment or not flags.c_contiguous or is_written > flags.writeable:
            raise HalideError(
                f"Memory {len(addresses)} must be {'writable, ' * is_written}contiguous, aligned to"
                f" {counted(alignment, 'byte')} and at least {needed} long.",
                "Allocate as much as the plan's bytes_needed says.",
            )
        addresses.append(address)
    return addresses


class FilledPlan:
    """What `PlanTemplate.fill` gives. It holds the addresses of its latest run, so it is for one thread at a time."""

    def __init__(self, tables: _Tables, numbers: Sequence[int]) -> None:
        self._tables, self._numbers = tables, numbers
        self._words = words = tables.words.copy()
        try:
            words[tables.blanks] = filled = np.array(numbers, np.int64)[tables.sources]
        except (IndexError, OverflowError, TypeError, ValueError):
            raise HalideError("These numbers do not fill the template.", "Give an integer for each Blank.") from None
        self._offsets, extents = words[tables.addresses], words[tables.extents]
        if (
            (filled < tables.least).any()
            or (filled > tables.greatest).any()
            or (self._offsets % tables.alignments).any()
        ):
            raise HalideError(
                "A number is out of range for the Blank that it fills.",
                "Extents and strides run from 0 to 2**31 - 1, and offsets are multiples of an element's size.",
            )
        # In floats, since a product of two huge numbers must not wrap round to a small one.
        elements = ((extents - 1.0) * words[tables.strides]).sum(0) + 1
        is_read = (words[tables.view_when] != 0) & extents.all(0)
        needed = np.zeros(len(tables.demands))
        np.maximum.at(needed, tables.memories, (self._offsets + elements * tables.itemsizes) * is_read)
        if (needed[tables.given :] > tables.own_bytes).any():
            raise HalideError("A View reaches past the end of its own array.", "Make the array longer.")
        self.bytes_needed = [int(each) for each in needed[: tables.given].tolist()]
        """How long each of the memories that `run` is given must be."""

        self._table = tables.table.copy()
        self._table[:, 5] = turns = words[tables.turns]
        self._table[:, 0] *= np.logical_and(words[tables.when], turns)
        self._table[:, 1] += words.ctypes.data
        self._table[:, 3] = words[tables.parallel] == 0
        self._table_address = self._table.ctypes.data
        self._addresses: list[int] = []
        self._seconds: dict[tuple[int, int], float] = {}

    def run(self, memories: Sequence[NDArray[Any]], steps: range | None = None) -> None:
        """Run all the steps, or a range of them. A PlanError counts its step from the start of that range."""
        from halidepy.runtime.host.team import Job

        tables = self._tables
        self._point_at(memories)
        start, stop, _ = slice(*(steps.start, steps.stop) if steps is not None else [None]).indices(len(tables.steps))
        if start >= stop:
            return
        if (job := tables.jobs.get((start, stop))) is None:
            if any(step.steps_before for step in (tables.steps[start], *tables.steps[stop : stop + 1])):
                raise HalideError(f"Steps {start} to {stop} hold only a part of a loop.", "Run all of it, or none.")
            job = tables.jobs[start, stop] = Job(*tables.job.executables[start:stop])
        began, arguments = time.perf_counter(), _Arguments(self, memories, range(start, stop))
        if job.uses_gpu:
            job.run_one_by_one(self._table[start:stop], [step.job for step in tables.steps[start:stop]], arguments)
        else:
            job.run_table(self._table_address + start * self._table.strides[0], arguments)
        self._seconds[start, stop] = time.perf_counter() - began

    def _point_at(self, memories: Sequence[NDArray[Any]]) -> None:
        """Put their addresses into the words."""
        tables = self._tables
        if len(memories) < tables.given:
            raise HalideError(f"The plan needs {tables.given} memories.", "Pass an array for each that a View names.")
        addresses = _addresses(memories, tables.demands, self.bytes_needed)
        if addresses != self._addresses or not addresses:
            self._addresses = []  # Ctrl-C must not leave the words and this note of them at odds.
            starts = np.array(addresses + tables.own_addresses, np.int64)
            self._words[tables.addresses] = starts[tables.memories] + self._offsets
            self._addresses = addresses

    def compile_to_static_library(
        self,
        filename_prefix: str | os.PathLike[str],
        memories: Sequence[NDArray[Any]],
        inputs: Mapping[str, NDArray[Any]],
        outputs: Mapping[str, NDArray[Any]],
        fn_name: str,
        target: Target | None = None,
    ) -> None:
        """Write a header and a library with one function for C, which does what `run(memories)` does.

        Its arguments are named by `inputs` and `outputs`, whose values are views of the memories. It copies into the
        former, runs the steps, and copies out of the latter. A memory that no step writes, and that holds no input,
        goes into the library as it is now. The others begin each call with no values in them.
        """
        from halidepy.lang.export.plan import export_plan

        self._point_at(memories)
        export_plan(filename_prefix, fn_name, target, self._tables.steps, self._words, memories, inputs, outputs)

    def step_seconds(self) -> list[float]:
        """How long each step took when it last ran."""
        seconds = np.zeros(len(self._table))
        for (start, stop), taken in self._seconds.items():
            ticks = self._table[start:stop, 2]
            seconds[start:stop] = ticks / max(int(ticks.sum()), 1) * taken
        return [float(each) for each in seconds]


class _Arguments(Sequence[Sequence[ir.Argument]]):
    """Each step's arguments as arrays, made only if a message or a GPU calls for them."""

    def __init__(self, plan: FilledPlan, memories: Sequence[NDArray[Any]], steps: range) -> None:
        self._plan, self._memories, self._steps = plan, memories, steps

    def __len__(self) -> int:
        return len(self._steps)

    @overload
    def __getitem__(self, step: int) -> Sequence[ir.Argument]: ...
    @overload
    def __getitem__(self, step: slice) -> Sequence[Sequence[ir.Argument]]: ...

    def __getitem__(self, step: Any) -> Any:
        plan = self._plan
        own = plan._tables.steps[self._steps[step]]
        return [self._argument(each) for each in own.arguments] if plan._words[own.when] else []

    def _argument(self, argument: ir.Argument | PlacedView | Blank) -> ir.Argument:
        if isinstance(argument, Blank):
            return self._plan._numbers[argument.position]
        if not isinstance(argument, PlacedView):
            return argument
        memory = self._memories[argument.memory] if isinstance(argument.memory, int) else argument.memory
        type_, rank = argument.parameter.type, argument.parameter.dimensions or 0
        address, *shape = self._plan._words[argument.address : argument.address + 1 + 3 * rank].tolist()
        strides = [stride * type_.bytes for stride in shape[2::3]]
        offset = address - memory.ctypes.data if all(shape[1::3]) else 0
        return ir.Image(np.ndarray(shape[1::3], type_.dtype, memory, offset, strides), (0,) * rank)
