"""The autoscheduler's steps, in order.

1. `ownership`: set aside what the user has scheduled.
2. `reductions`: add the Funcs that reductions need, by `rfactor` and `in_`.
3. `register_tiles`: choose each stage's vectors and unrolled loops, and so price its arithmetic.
4. `inlining`: inline what is quicker to recompute than to store.
5. `grouping`: gather the rest into groups that share tiles, priced by `groups`.
6. `loops`: turn all that into directives.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

from halidepy.auto.scheduler.directives import Directive
from halidepy.auto.scheduler.estimates import Estimates
from halidepy.auto.scheduler.graph import Graph
from halidepy.auto.scheduler.grouping import group_funcs
from halidepy.auto.scheduler.inlining import Inliner
from halidepy.auto.scheduler.loops import Writer
from halidepy.auto.scheduler.machine import Machine
from halidepy.auto.scheduler.ownership import undecided_funcs
from halidepy.auto.scheduler.reductions import Rewrites, factor, pack
from halidepy.auto.scheduler.register_tiles import RegisterTiles
from halidepy.auto.scheduler.ruin import warn_of_ruin
from halidepy.ir.function import Function, Source
from halidepy.ir.program import Program, snapshot
from halidepy.ir.schedule import ROOT
from halidepy.target import Target

Apply = Callable[[Directive], Function | None]
"""Carries out a directive, and returns the Func that it makes, if it makes one."""


def schedule(
    program: Program,
    estimates: Estimates,
    target: Target,
    machine: Machine,
    apply: Apply,
    shared: Iterable[Source] = (),
) -> None:
    """Decide, and apply each directive. `shared` are the images that must be left as they are."""
    undecided = undecided_funcs(program, target)
    for func, record in program.funcs.items():
        if func in undecided and record.schedule.compute is ROOT:  # an adjoint starts out there
            apply(Directive(func, 0, "compute_inline"))
    innermost: dict[Function, int] = {}

    def analyse() -> RegisterTiles:
        register_tiles = RegisterTiles(Graph(snapshot(program.outputs), estimates, target, undecided), machine)
        register_tiles.choose_layouts(innermost)
        return register_tiles

    def carry_out(rewrites: Rewrites) -> set[Function]:
        """Returns the new Funcs that must not be inlined."""
        made = {}
        for directive in rewrites.directives:
            if (func := apply(directive)) and directive.result:
                made[directive.result] = func
        undecided.update(made.values())
        innermost.update({made[each]: dimension for each, dimension in rewrites.innermost.items()})
        return {made[each] for each in rewrites.stored}

    register_tiles = analyse()
    partials = carry_out(factored := factor(register_tiles))
    register_tiles = analyse() if factored.directives else register_tiles
    panels = carry_out(pack(register_tiles, set(shared)))
    register_tiles = analyse() if panels else register_tiles

    inliner = Inliner(register_tiles, keep=partials | panels)
    inliner.inline_all()
    register_tiles.choose_layouts(innermost)
    groups = group_funcs(register_tiles, panels)
    # What has found no group must travel to memory and back, which may make it worth inlining after all.
    hosts = {group.head.func for group in groups if group.members}
    if inliner.inline_all(far={group.head.func for group in groups} - hosts):
        groups = group_funcs(register_tiles, panels)

    warn_of_ruin(register_tiles)
    writer = Writer(register_tiles, inliner.absorbed)
    for directive in [directive for group in groups for directive in writer.group(group)]:
        apply(directive)
    for func, record in snapshot(program.outputs).funcs.items():
        if func in undecided:  # what would draw a warning is meant
            if record.schedule.bounds and record.schedule.compute is None and func not in program.outputs:
                apply(Directive(func, 0, "compute_inline"))
            for index in record.forgotten_updates():
                apply(Directive(func, index, "unscheduled"))
