"""Join an adjoint's scatters, so that the taps of an interpolation work out their place and weights once.

    d_f(i(r))     += (1 - w(r)) * t(r)      ->      d_f(mux(tap, [i(r), i(r) + 1])) +=
    d_f(i(r) + 1) += w(r) * t(r)                        mux(tap, [(1 - w(r)) * t(r), w(r) * t(r)])

The loop over taps is innermost, and once it is unrolled each mux is decided. Two taps may still hit one place, since
they are added one after the other.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import reduce

from halidepy.auto.gradients.records import IterationDomain, add_update, read
from halidepy.ir.build import eq, integer, is_op, select
from halidepy.ir.expr import ZERO, Expr, Variable, fresh_variable
from halidepy.ir.function import Definition, Function
from halidepy.ir.ops import Op
from halidepy.ir.stmt import Span
from halidepy.ir.traverse import calls_in, substituter

MOST_TAPS = 16


def scatters(func: Function) -> bool:
    return any(arg.reads_data for stage in func.record.stages for arg in stage.args)


def merge_scatters(func: Function) -> None:
    first, *updates = func.record.stages
    counters = [fresh_variable(f"r.{number}") for number in range(max((len(u.domain) for u in updates), default=0))]

    def alike(update: Definition) -> Definition:
        """Each has an RDom of its own."""
        return update.map(substituter(dict(zip(dict(update.domain), counters))))

    def kind(update: Definition) -> Hashable:
        if not (update.domain and _only_adds(func, update) and any(arg.reads_data for arg in update.args)):
            return object()
        is_pure = tuple(arg is var for arg, var in zip(update.args, func.record.vars))
        return tuple(range_ for _, range_ in update.domain), alike(update).predicates, is_pure

    groups = [list(group) for _, group in itertools.groupby(updates, kind)]
    func.record = replace(func.record, stages=(first,))
    for run in (group[start : start + MOST_TAPS] for group in groups for start in range(0, len(group), MOST_TAPS)):
        if len(run) == 1:
            func.record = replace(func.record, stages=(*func.record.stages, *run))
            continue
        taps, tap = list(map(alike, run)), fresh_variable("r.tap")
        args = [_mux(tap, each) for each in zip(*(update.args for update in taps))]
        value = read(func, args)[0] + _mux(tap, [update.values[0].args[1] for update in taps])
        spans = {var: Span(low, low + extent - 1) for var, (_, (low, extent)) in zip(counters, run[0].domain)}
        steps = IterationDomain({tap: Span(ZERO, integer(len(run) - 1)), **spans}, taps[0].predicates)
        add_update(func, args, [value], steps, run[0].site)


def _only_adds(func: Function, update: Definition) -> bool:
    if len(update.values) != 1 or not is_op(total := update.values[0], Op.ADD):
        return False
    others = calls_in([total.args[1], *update.args, *update.predicates])
    return total.args[0] is read(func, update.args)[0] and all(call.source is not func for call in others)


def _mux(index: Variable, cases: Sequence[Expr]) -> Expr:
    if len(set(cases)) == 1:
        return cases[0]
    earlier = reversed(list(enumerate(cases[:-1])))
    return reduce(lambda rest, case: select(eq(index, case[0]), case[1], rest), earlier, cases[-1])
