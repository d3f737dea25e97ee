"""A program as text at every step from its algorithm to its assembly, each with the compiler's own account of it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from typing import NamedTuple

from halidepy.ir import stmt as s
from halidepy.ir.printer import format_block
from halidepy.ir.program import Program
from halidepy.lower import passes
from halidepy.target import Target


class Listing(NamedTuple):
    name: str
    phase: str
    """What the text is written in. Only listings of one phase can be compared."""
    explanation: str
    text: str
    is_optional: bool = False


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

    yield Listing("algorithm", "Definitions", _ALGORITHM, definitions(program))
    for each, (_, lowering) in zip(passes.PASSES, passes.steps(program, target)):
        if lowering.body:
            phase, text = "Statements", format_block(lowering.body)
        else:
            phase, text = "Definitions", definitions(lowering.program)
        yield Listing(each.name, phase, _explanation(each), text, each.is_optional)
    host = module.Module(lowering)
    if api := host.gpu.api:
        yield Listing("kernels", f"For {api.value}", "What the GPU's driver is given to compile.", device_source(host))
    emitted = host.text()
    optimised = Optimised(emitted, target)
    yield Listing("LLVM IR", "LLVM", inspect.getdoc(module) or "", emitted)
    yield Listing("optimised IR", "LLVM, optimised", _OPTIMISED, optimised.ir())
    yield Listing("assembly", "Machine code", f"The instructions that LLVM chose for `{target}`.", optimised.assembly())


def _explanation(each: passes.Pass) -> str:
    """The docstring of the pass's file. One that is only a line in the list of passes has a file of its name."""
    home = each.run.__module__
    file = sys.modules.get(f"{passes.__package__}.{each.name}" if home == passes.__name__ else home)
    return "\n\n".join(filter(None, [inspect.getdoc(file) if file else None, inspect.getdoc(each.run)]))


_ALGORITHM = """What is computed, as running your Python recorded it: each Func after those that it calls.

Nothing here says in what order the points are computed or where they are kept. The schedule says that, and the passes
that follow turn the two into loops."""

_OPTIMISED = """LLVM has moved small allocations into registers, hoisted what loops do not change and tidied arithmetic.

Its own vectorizers and unroller are off, so every vector here is one that the schedule asked for."""
