"""The directives that add Funcs, so that a reduction can be scheduled like anything else.

total[()] += f[r.x, r.y]              rfactor: partial sums, for each lane and for each band of rows
counts[f[r.x, r.y]] += 1              rfactor: a histogram for each band
c[x, y] += a[k, y] * b[x, k]          in_ or rfactor: a consumer, in whose registers a tile of c can be summed
                                      in_: a copy of each panel of b, whose rows are then close together
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from halidepy.analysis.associativity import Fold, folds_of
from halidepy.auto.scheduler.directives import Directive, Made, Names
from halidepy.auto.scheduler.graph import ModelledStage
from halidepy.auto.scheduler.machine import CHAINS, MOST_CHANNELS
from halidepy.auto.scheduler.register_tiles import RegisterTiles
from halidepy.ir.expr import Apply, Call, Variable
from halidepy.ir.function import Source
from halidepy.ir.ops import STRICT_FORM, Op
from halidepy.ir.traverse import calls_in, postorder


@dataclass
class Rewrites:
    directives: list[Directive] = field(default_factory=list)
    stored: list[Made] = field(default_factory=list)
    """The new Funcs that would be of no use if they were inlined."""
    innermost: dict[Made, int] = field(default_factory=dict)
    """The dimension of each that is made for vectors to run along."""


def factor(register_tiles: RegisterTiles) -> Rewrites:
    graph, rewrites = register_tiles.graph, Rewrites()
    readers = graph.readers()
    for stage in graph.all_stages():
        if stage.func not in graph.undecided or not stage.ordered:
            continue
        if not _operands_to_reuse(register_tiles, stage):
            _cut_up(register_tiles, stage, rewrites)
        elif stage.func in graph.outputs:
            if _can_move_whole(stage):
                made = Made(f"{stage.func.name}_sums")
                rewrites.directives.append(Directive(stage.func, stage.number, "rfactor", ([],), made))
        elif stage.number == 1 and not stage.func.record.wrappers:
            sites = [
                (call, steps) for each in readers[stage.func] for call, steps in each.calls if call.source is stage.func
            ]
            if sum(steps for _, steps in sites) > 1:
                rewrites.directives.append(Directive(stage.func, 0, "in_", (), Made(f"{stage.func.name}_tiles")))
    return rewrites


def pack(register_tiles: RegisterTiles, shared: set[Source]) -> Rewrites:
    """`shared` are the images that other pipelines may read too, and that must not gain a wrapper."""
    graph, rewrites = register_tiles.graph, Rewrites()
    for stage in graph.all_stages():
        if stage.func not in graph.undecided or not stage.ordered:
            continue
        for call, lane in _operands_to_reuse(register_tiles, stage):
            source = call.source
            dimensions = [d for d, arg in enumerate(call.args) if lane in arg.variables]
            is_gathered = register_tiles.stride(stage, source, call.args, lane) > MOST_CHANNELS
            step = register_tiles.stride(stage, source, call.args, stage.ordered[0]) * call.type.bytes
            is_alone = sum(each.source is source for other in graph.stages[stage.func] for each, _ in other.calls) == 1
            is_ours = source not in shared and not source.record.wrappers
            if (
                is_ours
                and is_alone
                and len(dimensions) == 1
                and (is_gathered or step >= register_tiles.machine.far_apart)
            ):
                made = Made(f"{source.name}_panel")
                rewrites.directives.append(Directive(source, 0, "in_", (stage.func,), made))
                rewrites.stored.append(made)
                rewrites.innermost[made] = dimensions[0]
    return rewrites


def _operands_to_reuse(register_tiles: RegisterTiles, stage: ModelledStage) -> list[tuple[Call, Variable]]:
    """As in a matrix product: the vectors that many rows load alike. Each comes with the loop along its lanes."""
    long = [var for var in stage.free if stage.extent(var) > MOST_CHANNELS]
    if (
        not long
        or not register_tiles.graph.is_pointwise(stage.func)
        or stage.steps(stage.ordered) < register_tiles.machine.least_reuse
    ):
        return []
    lane = min(long, key=lambda var: register_tiles.stride(stage, stage.func, stage.args, var))
    return [
        (call, lane)
        for call, _ in stage.calls
        if lane in call.variables
        and not call.variables.isdisjoint(stage.ordered)
        and not any(arg.reads_data for arg in call.args)
        and stage.steps(var for var in long if var not in call.variables) >= register_tiles.machine.least_reuse
    ]


def _folds(stage: ModelledStage) -> Sequence[Fold] | None:
    return folds_of(stage.func, stage.func.record.stages[stage.number])


def _float_steps(stage: ModelledStage) -> set[Op]:
    """The operators that it applies to its running value, if that is a float."""
    nodes = postorder(stage.func.record.stages[stage.number].values)
    floats = (node for node in nodes if isinstance(node, Apply) and node.type.is_float)
    return {node.op for node in floats if any(call.source is stage.func for call in calls_in(node.args))}


def could_be_cut_by_hand(stage: ModelledStage) -> bool:
    """A float sum with no other loop to give to vectors or threads."""
    return not stage.free and not stage.is_scan and _can_move_whole(stage) and not _is_exact(stage)


def _is_exact(stage: ModelledStage) -> bool:
    """Whether its steps can be regrouped, as those of a float sum or product cannot be without rounding otherwise."""
    return _folds(stage) is not None and _float_steps(stage) <= {Op.MIN, Op.MAX, Op.SELECT}


def _can_move_whole(stage: ModelledStage) -> bool:
    """Its steps keep their order in the new Func. Only the value that it starts from comes last instead of first."""
    return _folds(stage) is not None and _float_steps(stage).isdisjoint(STRICT_FORM.values())


def _cut_up(register_tiles: RegisterTiles, stage: ModelledStage, rewrites: Rewrites) -> None:
    machine, func = register_tiles.machine, stage.func
    steps = stage.steps(stage.ordered)
    if steps * stage.points < machine.least_factored or _folds(stage) is None:
        return
    if not (_is_exact(stage) or (machine.may_regroup and _can_move_whole(stage))):
        return
    if len(stage.ordered) != len(func.record.stages[stage.number].domain):
        return
    names, splits, kept = Names(func), list[tuple[object, ...]](), list[tuple[Variable, Variable]]()
    inner, outer = stage.ordered[0], stage.ordered[-1]
    lanes = _lanes_along(register_tiles, stage, inner)
    # Each band needs a whole copy of the Func, and a small part of the work.
    copies = machine.bands * math.prod(register_tiles.graph.stages[func][0].extent(var) for var in func.record.vars)
    tasks = stage.points // register_tiles(stage).size(stage.free[0]) if stage.free and lanes == 1 else stage.points
    if tasks < machine.bands and copies * machine.least_reuse <= steps * stage.points:
        outer = next(var for var in reversed(stage.ordered) if stage.extent(var) >= machine.bands or var is inner)
        if outer is stage.ordered[-1] or _is_commutative(stage):
            band, within = names.part_of(outer, "o"), names.part_of(outer, "i")
            size = math.ceil(stage.extent(outer) / machine.bands / (lanes if outer is inner else 1))
            splits.append((outer, band, within, size * (lanes if outer is inner else 1)))
            kept.append((band, names.new("band")))
            inner = within if outer is inner else inner
    if lanes > 1:
        lane = names.part_of(inner, "l")
        splits.append((inner, names.part_of(inner, "v"), lane, lanes))
        kept.insert(0, (lane, names.new("lane")))
    if kept:
        made = Made(f"{func.name}_partial")
        rewrites.directives += (Directive(func, stage.number, "split", split) for split in splits)
        rewrites.directives.append(Directive(func, stage.number, "rfactor", (kept,), made))
        rewrites.stored.append(made)
        if lanes > 1:
            rewrites.innermost[made] = len(func.record.vars)


def _is_commutative(stage: ModelledStage) -> bool:
    return all(fold.is_commutative for fold in _folds(stage) or ())


def _lanes_along(register_tiles: RegisterTiles, stage: ModelledStage, rvar: Variable) -> int:
    """How many partial results to keep side by side, if the reduction reads along this RVar and along no free loop."""

    def strides(var: Variable) -> Iterator[float]:
        calls = (call for call, _ in stage.calls if call.source is not stage.func and rvar in call.variables)
        return (register_tiles.stride(stage, call.source, call.args, var) for call in calls)

    def is_dense(var: Variable) -> bool:
        return stage.extent(var) > MOST_CHANNELS and 0 < max(strides(var), default=0) <= MOST_CHANNELS

    lanes = register_tiles.machine.vector_bytes // max(type_.bytes for type_ in stage.func.record.types)
    is_long = stage.extent(rvar) >= CHAINS * lanes
    # The lanes are merged one at a time, so there should be far fewer of them than steps.
    lanes *= CHAINS if stage.steps(stage.ordered) >= (CHAINS * lanes) ** 2 else 1
    if stage.is_scan or not is_long or not is_dense(rvar) or any(map(is_dense, stage.free)):
        return 1
    return lanes if _is_commutative(stage) else 1
