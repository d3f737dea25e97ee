"""A random program is Python source that uses only Halide's public API, so it runs on halidepy and on Halide alike."""

import functools
import linecache
import re
import textwrap
import warnings
from dataclasses import dataclass, replace

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st

from tests.programs.algorithms import Algorithm
from tests.programs.dice import Dice
from tests.programs.gpu import GpuScheduler
from tests.programs.graph import Draft, extent
from tests.programs.rewrites import rewrite
from tests.programs.schedules import Scheduler
from tests.programs.values import Arithmetic, PositiveArithmetic, array_type

UNWRITTEN = 77
"""What the output arrays hold at first. Some have a margin, which must still hold it afterwards."""

DEFAULT_FLOAT_ERROR = 1e-4
"""The relative error allowed without strict_float: as much as 1,600 roundings of positive f32 values can add."""

_TEMPLATE = """\
import numpy as np


def run(hl, execute, scheduled=True):
    def placed(array, mins):
        buffer = hl.Buffer(array)
        buffer.set_min(mins)
        return buffer

{algorithm}

    earlier = []
    if scheduled:
{schedule}

{ending}
"""

_MAIN = """

if __name__ == "__main__":
    import halidepy as hl

    expected = run(hl, hl.interpret, scheduled=False)
    for execute in (hl.interpret_loops, lambda pipeline, buffers: pipeline.realize(buffers)):
        for actual, wanted in zip(run(hl, execute), expected):
            {comparison}
"""


@dataclass(frozen=True, repr=False)
class Program:
    number: int
    algorithm: tuple
    schedule: tuple  # one directive a line
    ending: tuple
    features: frozenset  # the directives, tail strategies and kinds of access that it uses
    tolerance: float
    earlier_calls: tuple = ()  # lines that run it on other inputs and sizes first, to fill what is memoized
    risky: tuple = ()  # bounds that may be too small, in which case the program must be refused
    may_be_refused: bool = False

    @property
    def harder(self):
        """With those in it."""
        schedule, ending = self.schedule + self.risky, (*self.earlier_calls, *self.ending)
        return replace(
            self, schedule=schedule, ending=ending, earlier_calls=(), risky=(), may_be_refused=bool(self.risky)
        )

    @functools.cached_property
    def source(self):
        """A script that defines `run` and, as the main program, compares the three ways of running it."""
        exact = "np.testing.assert_array_equal(actual, wanted)"
        close = f"np.testing.assert_allclose(actual, wanted, rtol={self.tolerance})"
        return _TEMPLATE.format(
            algorithm=_indented(self.algorithm, 4),
            schedule=_indented(self.schedule or ["pass"], 8),
            ending=_indented(self.ending, 4),
        ) + _MAIN.format(comparison=close if self.tolerance else exact)

    def __repr__(self):
        gpu = " --target host-opencl" * ("gpu_blocks" in self.features)
        return f"\n# To minimise it: python -m tests.programs.hunt --seed {self.number} --count 1{gpu}\n{self.source}"

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))

    def run(self, hl, execute, scheduled=True):
        """Build it afresh with this library, call `execute(pipeline, buffers)`, and return the output arrays."""
        name, namespace = "<random program>", {"__name__": "program"}
        linecache.cache[name] = (len(self.source), None, self.source.splitlines(keepends=True), name)
        exec(compile(self.source, name, "exec"), namespace)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* runs as plain serial loops|.* is inlined, so this directive")
            return namespace["run"](hl, execute, scheduled)

    def assert_same(self, actual, expected):
        for ours, wanted in zip(actual, expected, strict=True):
            if self.tolerance:
                np.testing.assert_allclose(ours, wanted, rtol=self.tolerance, equal_nan=False)
            else:
                np.testing.assert_array_equal(ours, wanted)


def realize(pipeline, buffers, target=None):
    pipeline.realize(buffers) if target is None else pipeline.realize(buffers, target)


def _indented(lines, spaces):
    return textwrap.indent("\n".join(lines), " " * spaces)


def _ending(draft, boxes, dice):
    lines, arrays, buffers = [], [], []
    for output in draft.outputs:
        box, margin = boxes[output], dice.chance(60)
        shape = tuple(extent(span) + 2 * margin for span in reversed(box))
        inside = f"[{', '.join(['1:-1'] * len(box))}]" if margin else ""
        for type_ in output.types:
            arrays.append(draft.name("out"))
            lines.append(f"{arrays[-1]} = np.full({shape}, {UNWRITTEN}, {array_type(type_)})")
            buffers.append(f"placed({arrays[-1]}{inside}, {[low for low, _ in box]})")
    names = ", ".join(output.name for output in draft.outputs)
    pipeline = names if len(draft.outputs) == 1 else f"hl.Pipeline([{names}])"
    argument = buffers[0] if len(buffers) == 1 else f"[{', '.join(buffers)}]"
    return [*lines, f"execute({pipeline}, {argument})", f"return [{', '.join(arrays)}, *earlier]"]


def _earlier_calls(draft, scheduler):
    """A call on part of the output, and then one on other inputs, so that the last finds only some values cached."""
    inputs = re.findall(r"^(\w+) = placed\((\w+)", "\n".join(draft.declarations), re.MULTILINE)
    reverse = [
        f"{array}[...] = np.flip({array}).copy(); {buffer}.set_host_dirty()"
        for buffer, array in inputs
        if draft.corners.chance(70)
    ]
    gains = {name: value for name, value in draft.gains.items() if draft.corners.chance(50)}
    part = {}
    for output in draft.outputs:
        is_free = (
            output not in scheduler.overcomputing and not output.has_unknown_box and not scheduler.consumers(output)
        )
        part[output] = [
            (
                low,
                (low + high) // 2
                if is_free and output.is_pure_in(var) and (output, var) not in scheduler.fixed
                else high,
            )
            for var, (low, high) in zip(output.vars, draft.boxes[output])
        ]

    def call(boxes):
        *lines, returned = _ending(draft, boxes, draft.corners)
        return [*lines, returned.replace("return", "earlier =")]

    change, restore = ([f"{name}.set({value + step})" for name, value in gains.items()] for step in (1, 0))
    return (*call(part), *reverse, *change, *call(draft.boxes), *reverse, *restore)


def numbered_program(number, only_core=False, on_gpu=False):
    """Every eighth has default floats. `only_core` keeps to the loop directives, `bound` and compute levels."""
    draft, default_floats = Draft(Dice(number), Dice(f"corners of {number}")), number % 8 == 7
    draft.declarations.append(f"rng = np.random.default_rng({number})")
    Algorithm(draft, (PositiveArithmetic if default_floats else Arithmetic)(draft)).write()
    ending = _ending(draft, draft.boxes, draft.dice)
    if not only_core:
        rewrite(draft, rfactor_percent=70 if default_floats else 30)
    scheduler = (GpuScheduler if on_gpu else Scheduler)(draft, only_core)
    scheduler.write()
    return Program(
        number,
        (*draft.declarations, *draft.definitions),
        tuple(draft.schedule),
        tuple(ending),
        frozenset(draft.features),
        DEFAULT_FLOAT_ERROR if default_floats else 0,
        _earlier_calls(draft, scheduler) if "memoize" in draft.features else (),
        tuple(draft.risky),
    )


def programs(default_floats=False, on_gpu=False, first=0):
    """The strategy.

    Hypothesis draws only a program's number. When it drew each choice itself, six examples in seven were copies of the
    last with one choice changed, and each costs a compilation. So failures are shrunk by `hunt`, not by Hypothesis.
    """
    numbers = st.integers(first, first + 10**9).map(lambda at: 8 * at + 7 if default_floats else at + at // 7)
    return numbers.map(functools.partial(numbered_program, on_gpu=on_gpu))


def share_of_examples(percent):
    """Settings for a property that draws this much of the profile's number of programs."""
    count = max(1, settings().max_examples * percent // 100)
    return settings(
        max_examples=count, phases=[Phase.explicit, Phase.reuse, Phase.generate], report_multiple_bugs=False
    )
