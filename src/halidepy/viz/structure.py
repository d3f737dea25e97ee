"""Pictures of what a pipeline and its schedule are, which need nothing to be run."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from halidepy.drawing.limits import within_limits
from halidepy.errors import HalideError
from halidepy.ir.expr import Variable
from halidepy.ir.program import Program
from halidepy.ir.types import Number
from halidepy.lang.run import binding
from halidepy.lang.run.runnable import Runnable
from halidepy.lang.run.targets import target_or_default
from halidepy.target import Target, get_target_from_environment

if TYPE_CHECKING:
    import graphviz


def loop_nest(f: Runnable, sizes: Sequence[int] | None = None, *, target: Target | None = None) -> graphviz.Digraph:
    """The loops of a Func or Pipeline as nested boxes, with where each Func is stored, produced and consumed.

    Given the output's sizes, it works out every extent from them and from the inputs that are bound.
    """
    from halidepy.drawing.loop_nest import draw
    from halidepy.drawing.outline import outline

    program = program_of(f)
    known = {} if sizes is None else _known(program, sizes)
    with within_limits(program):
        return draw(outline(program, target_or_default(target, get_target_from_environment), known))


def pipeline(f: Runnable) -> graphviz.Digraph:
    """The Funcs and inputs that a Func or Pipeline depends on, with the footprint of each read."""
    from halidepy.drawing.pipeline import draw

    return draw(program_of(f))


def explore(f: Runnable, path: str | os.PathLike[str] | None = None, *, target: Target | None = None) -> str:
    """One HTML page that steps from the algorithm through each pass to the assembly, with the changes marked.

    The page also shows the schedule, a key to the notation, and a sentence on what each pass did to this program.

    It returns the page's text, and writes it too if it is given a path. The page needs no other file and no network.
    """
    from halidepy.drawing.explorer.page import page

    program, target = program_of(f), target_or_default(target, get_target_from_environment)
    with within_limits(program):
        text = page(program, target)
    if path is not None:
        Path(path).write_text(text, "utf-8")
    return text


def program_of(f: Runnable) -> Program:
    if not isinstance(f, Runnable):
        remedy = "Pass a Func or a Pipeline. For a function under @hl.jit, pass function.trace(arguments)."
        raise HalideError(f"A value of the Python type {type(f).__name__} cannot be drawn.", remedy)
    return f._program()


def _known(program: Program, sizes: Sequence[int]) -> dict[Variable, Number]:
    if not binding.is_sizes(sizes) or not all(0 < size < 2**31 for size in sizes):
        raise HalideError(f"{sizes!r} is not a list of sizes.", "Pass positive integers, such as [640, 480].")
    known: dict[Variable, Number] = {}
    for parameter in program.inputs:
        if parameter.argument is not None:
            known |= parameter.describe(parameter.argument)
    for func in program.outputs:
        record = program.funcs[func]
        binding.require_rank(func.name, len(record.vars), len(sizes))
        known |= {buffer.shape(d).extent: int(size) for buffer in record.outputs for d, size in enumerate(sizes)}
    return known
