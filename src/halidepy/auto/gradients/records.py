"""Writing new Funcs straight into records, as `lang` would have."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from halidepy.analysis.simplify import simplify
from halidepy.errors import Site
from halidepy.ir.build import all_of, clamp, conjuncts, le, maximum, select
from halidepy.ir.expr import ONE, TRUE, ZERO, Call, Expr, Variable, fresh_variable
from halidepy.ir.function import Definition, Domain, FuncRecord, Function, Parameter, Range
from halidepy.ir.schedule import ROOT, FuncSchedule, Loop, StageSchedule, StorageDimension
from halidepy.ir.stmt import Span
from halidepy.ir.sums import without_sum
from halidepy.ir.traverse import fold, rebuild, rewriter, substituter


@dataclass(frozen=True)
class IterationDomain:
    """The values that some variables run through: each point of a box that passes the predicates."""

    spans: Mapping[Variable, Span]
    """Innermost first."""
    predicates: tuple[Expr, ...] = ()
    condition: Expr = TRUE
    """It mentions none of the variables. Where it is false there are no steps, and the spans mean nothing."""

    def only(self, variables: Iterable[Variable]) -> IterationDomain:
        return replace(self, spans={var: self.spans[var] for var in variables})

    def number(self) -> Expr:
        """Counts the steps from 0."""
        return flattened(list(self.spans), list(self.spans.values()))[0]


def flattened(point: Sequence[Expr], box: Sequence[Span]) -> tuple[Expr, Expr]:
    """A point's position among those of a box, and how many those are."""
    position: Expr = ZERO
    stride: Expr = ONE
    for coordinate, span in zip(point, box):
        position, stride = position + (coordinate - span.min) * stride, stride * span.extent
    return position, simplify(stride)


def clamped(point: Sequence[Expr], box: Sequence[Span]) -> tuple[Expr, ...]:
    return tuple(clamp(coordinate, *span) for coordinate, span in zip(point, box))


def within(point: Sequence[Expr], box: Sequence[Span]) -> Expr:
    return all_of(test for at, span in zip(point, box) for test in (le(span.min, at), le(at, span.max)))


def read(func: Function, args: Sequence[Expr]) -> list[Expr]:
    """Each element of `func(args)`."""
    return [Call(type_, func, tuple(args), element) for element, type_ in enumerate(func.record.types)]


def replaced(roots: Iterable[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """Like `substitute`, for nodes of any kind."""
    memo = dict(replacements)
    return [fold(root, rebuild, memo) for root in roots]


def new_func(name: str, vars_: Sequence[Variable], values: Sequence[Expr], site: Site) -> Function:
    """It is computed at the root, so that no chain of such Funcs computes anything twice."""
    func = Function(name)
    names = [name] if len(values) == 1 else [f"{name}.{element}" for element in range(len(values))]
    outputs = tuple(Parameter(each, value.type, len(vars_)) for each, value in zip(names, values))
    stage = Definition(tuple(vars_), tuple(values), StageSchedule(tuple(map(Loop, vars_))), site)
    schedule = FuncSchedule(tuple(map(StorageDimension, range(len(vars_)))), compute=ROOT)
    func.record = FuncRecord(tuple(vars_), (stage.map(rewriter(without_sum)),), schedule, outputs=outputs)
    func.frozen = True
    return func


def inlined(func: Function) -> Function:
    func.record = replace(func.record, schedule=replace(func.record.schedule, compute=None))
    return func


def add_update(
    func: Function, args: Sequence[Expr], values: Sequence[Expr], steps: IterationDomain, site: Site
) -> None:
    """`func(args) = values` over a new RDom, whose RVars take the place of the variables of `steps`."""
    record, domain = func.record, Domain("r")
    plain = rewriter(without_sum)
    if steps.condition is not TRUE and any(each.reads_data for each in steps.predicates):
        # A loop of at most one step, as a guard for what the predicates read.
        once = Span(ZERO, simplify(select(steps.condition, ZERO, -1)))
        steps = replace(steps, spans={**steps.spans, fresh_variable("once"): once})
    for var, span in steps.spans.items():
        name = var.name if "." in var.name else f"r.{var.name}"
        while Variable(name, domain) in domain.ranges:
            name += "'"
        domain.ranges[Variable(name, domain)] = Range(plain(span.min), plain(simplify(maximum(span.extent, 0))))
    rename = substituter(dict(zip(steps.spans, domain.ranges)))
    predicates = tuple(conjuncts(all_of([steps.condition, *steps.predicates])))
    stage = Definition(tuple(args), tuple(values), StageSchedule(()), site, tuple(domain.ranges.items()), predicates)
    stage = stage.map(lambda node: plain(rename(node)))
    domain.predicates = stage.predicates
    loops = [Loop(rvar, is_reduction=True) for rvar in domain.ranges]
    loops += (Loop(var) for var, arg in zip(record.vars, stage.args) if arg is var)
    func.record = replace(record, stages=(*record.stages, replace(stage, schedule=StageSchedule(tuple(loops)))))
