"""Watching a pipeline run: `animate` shows the order of its work, and `explain` what each Func costs."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from halidepy.drawing.execution import animation
from halidepy.drawing.execution.animation import Animation
from halidepy.drawing.execution.explanation import Explanation
from halidepy.drawing.execution.observed import Observed
from halidepy.drawing.limits import within_limits
from halidepy.errors import HalideError, OutputMismatchError
from halidepy.ir.cropping import cropped
from halidepy.lang.run import binding
from halidepy.lang.run.runnable import Runnable
from halidepy.lang.run.targets import target_or_default
from halidepy.target import Target, get_jit_target_from_environment
from halidepy.viz.structure import program_of

Result = TypeVar("Result")


def animate(
    f: Runnable, sizes: Any, path: str | os.PathLike[str] | None = None, *, target: Target | None = None
) -> Animation:
    """A GIF of the order in which `f.realize(sizes)` stores and loads each point. It is written to `path`, if given.

    `f` is a Func or a Pipeline whose inputs are bound. As for `realize`, output Buffers may stand in for the sizes,
    but they are left unchanged. Each input, and each Func that is not inlined, gets a grid:

    - A solid cell is being stored, and the dots are the loads that it is made from.
    - The lanes of a vector are stored together, inside a black outline.
    - A parallel loop is dealt out to four threads, which advance side by side in a colour each.
    - A tinted cell is in memory, with a deeper tint once it has been updated. A thin outline is an allocation.
    - A grey cell has been freed, and a struck one has been overwritten in folded storage.
    - A number says how often a point has been computed, if that is more than once.

    Sizes of about 8 to 16 a side show a schedule best. More than 8,192 points in all the grids, or 10,000 stores, are
    refused. Beyond 400 steps, each frame shows several. The same program always gives the same file.

    The result plays in Jupyter. Its `.gif` is the file's bytes, and `.frame(-1)` is the last frame as a PIL image.
    """
    if binding.is_sizes(sizes):
        animation.check_points(math.prod(map(int, sizes)))  # before the outputs are allocated
    result = _observe(animation.animate, f, sizes, target)
    if path is not None:
        Path(path).write_bytes(result.gif)
    return result


def explain(f: Runnable, sizes: Any, *, target: Target | None = None) -> Explanation:
    """A table of what each Func costs in `f.realize(sizes)`, with notes on the optimisations that did not happen.

    `f` is a Func or a Pipeline whose inputs are bound. Use real sizes: the counts come from machine code. As for
    `realize`, output Buffers may stand in for the sizes, but they are left unchanged.

        report = viz.explain(blur_y, [1920, 1080])
        print(report)
        report["blur_x"].computed / report["blur_x"].needed

    A `Row` has the Func's inferred `region`, as a (first, last) pair for each dimension; the `bytes` of its largest
    allocation; the points `computed` by its pure definition, against those `needed`; the number of `updates`; its
    `vector_width`; its parallel `tasks`; its `share` of the time, from 0 to 1; and its `notes`, a tuple of sentences.

    The notes say whether a window slid and storage was folded, and if not, why. They also point out vector loops that
    gather, stages that are not vectorized, inlined Funcs that are computed many times over, large Funcs on one
    thread, and parallel loops with too few tasks.

    The shares are measured, by running the compiled pipeline for a fraction of a second, or once if it takes longer,
    and sampling which Func each thread is in. They vary by a few points from call to call, and are rough for a Func
    that is computed a few points at a time. The other figures are counted. Prints and traces stay silent.
    """
    from halidepy.drawing.execution import advice  # LLVM is loaded only once something is compiled

    return _observe(advice.explain, f, sizes, target)


def _observe(observer: Callable[[Observed], Result], f: Runnable, sizes: Any, target: Target | None) -> Result:
    program, target = program_of(f), target_or_default(target, get_jit_target_from_environment)
    outputs = binding.outputs_for(program, sizes)
    if not binding.is_sizes(sizes):
        outputs = [image._replace(array=image.array.copy("K")) for image in outputs]
    if not any(image.array.size for image in outputs):
        raise HalideError("The output is empty, so there is nothing to see.", "Use sizes of at least 1.")
    arguments = [*map(binding.current_argument, program.inputs), *outputs]
    with within_limits(program):
        try:
            return observer(Observed(program, arguments, target))
        except OutputMismatchError:  # as `realize` does, compute what the schedule insists on and copy a part of it out
            if not binding.is_sizes(sizes):
                raise
            return observer(Observed(cropped(program), arguments, target))
