"""A program as text at every step from its algorithm to its assembly, each with the compiler's own account of it."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from halidepy.errors import counted
from halidepy.ir import stmt as s
from halidepy.ir.printer import format_block
from halidepy.ir.program import Program
from halidepy.lower import passes
from halidepy.lower.state import Layouts, Lowering
from halidepy.target import Target


class Listing(NamedTuple):
    name: str
    phase: str
    """What the text is written in. Only listings of one phase can be compared."""
    explanation: str
    text: str
    is_optional: bool = False
    lowering: Lowering | None = None
    """The state that the text was printed from, unless it comes from code generation."""
    summary: str = ""
    """For a step that is not a pass: what it did to this program."""


def definitions(program: Program) -> str:
    """The algorithm alone. An update is shown inside the loops of its reduction domain."""
    stages: list[s.Stmt] = []
    for func, record in program.funcs.items():
        for stage in record.stages:
            stmt: s.Stmt = s.Provide(func, stage.args, stage.values)
            for predicate in reversed(stage.predicates):
                stmt = s.If(predicate, (stmt,))
            for var, (first, extent) in stage.domain:
                stmt = s.For(var, first, extent, (stmt,))
            stages.append(stmt)
    return format_block(tuple(stages))


def listings(program: Program, target: Target) -> Iterator[Listing]:
    from halidepy.codegen.llvm import module
    from halidepy.runtime.jit.executable import device_source
    from halidepy.runtime.jit.llvm import Optimised

    updates = sum(len(record.stages) - 1 for record in program.funcs.values())
    recorded = f"The algorithm has {counted(len(program.funcs), 'Func')}"
    recorded += f", with {counted(updates, 'update')}." if updates else "."
    lowering = Lowering(program, target, Layouts.dense(program))
    yield Listing("algorithm", "Definitions", _ALGORITHM, definitions(program), lowering=lowering, summary=recorded)
    for each, (_, lowering) in zip(passes.PASSES, passes.steps(program, target)):
        if lowering.body:
            phase, text = "Statements", format_block(lowering.body)
        else:
            phase, text = "Definitions", definitions(_with_clamps(lowering))
        yield Listing(each.name, phase, _explanation(each), text, each.is_optional, lowering)

    host = module.Module(lowering)
    if api := host.gpu.api:
        source = device_source(host)
        summary = f"It wrote the kernels as {counted(len(source.splitlines()), 'line')} of source for {api.value}."
        yield Listing("kernels", f"For {api.value}", _KERNELS, source, summary=summary)
    emitted = host.text()
    optimised = Optimised(emitted, target)
    improved, assembly = optimised.ir(), optimised.assembly()
    functions = counted(len(re.findall("^define ", emitted, re.MULTILINE)), "function")
    summary = f"It wrote the statements as {_instructions(emitted):,} of LLVM's instructions, in {functions}."
    yield Listing("LLVM IR", "LLVM", inspect.getdoc(module) or "", emitted, summary=summary)
    summary = f"LLVM took the number of instructions from {_instructions(emitted):,} to {_instructions(improved):,}."
    yield Listing("optimised IR", "LLVM, optimised", _OPTIMISED, improved, summary=summary)
    summary = f"LLVM chose {_instructions(assembly):,} machine instructions."
    yield Listing("assembly", "Machine code", _ASSEMBLY.format(target=target), assembly, summary=summary)


def _with_clamps(lowering: Lowering) -> Program:
    """The definitions that the loops will be built from. The clamps on their indices are kept beside the program."""
    funcs = {
        func: replace(
            record, stages=tuple(lowering.clamped_stages.get((func, n), each) for n, each in enumerate(record.stages))
        )
        for func, record in lowering.program.funcs.items()
    }
    return replace(lowering.program, funcs=funcs)


def _instructions(text: str) -> int:
    """In LLVM's IR and in assembly, they are the indented lines that are neither directives nor comments."""
    return len(re.findall(r"^[ \t]+[%a-z]", text, re.MULTILINE))


def _explanation(each: passes.Pass) -> str:
    """The docstrings of the pass's file and of its function."""
    file = sys.modules.get(each.run.__module__)
    return "\n\n".join(filter(None, [inspect.getdoc(file) if file else None, inspect.getdoc(each.run)]))


_ALGORITHM = """What is computed, as running your Python recorded it: each Func after those that it calls.

Nothing here says in what order the points are computed or where they are kept. The schedule says that, and the passes
that follow turn the two into loops."""

_OPTIMISED = """LLVM has moved small allocations into registers, hoisted what loops do not change and tidied arithmetic.

Its own vectorizers and unroller are off, so every vector here is one that the schedule asked for."""

_KERNELS = "This is what the GPU's driver is given to compile."

_ASSEMBLY = "LLVM picks an instruction for each operation, and a register for each value. The target is `{target}`."
