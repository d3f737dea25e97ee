"""The pipeline as it is differentiated: its definitions, and the steps that each of them takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from halidepy.analysis.facts import Facts
from halidepy.analysis.simplify import Simplifier, simplify
from halidepy.auto.gradients.records import IterationDomain, add_update, clamped, inlined, new_func, read
from halidepy.errors import HalideError
from halidepy.ir.build import all_of, is_op
from halidepy.ir.expr import Call, Const, Effect, Expr, Variable
from halidepy.ir.function import Definition, FuncRecord, Function, Source
from halidepy.ir.ops import Op
from halidepy.ir.program import Program, producers_first
from halidepy.ir.stmt import Box
from halidepy.ir.traverse import calls_in, fold, postorder, rebuild, rewriter, substitute
from halidepy.lower.bounds.regions import Footprints, Region
from halidepy.lower.definitions.clamp_indices import clamp_indices
from halidepy.lower.state import Layouts, Lowering
from halidepy.target import get_host_target


@dataclass
class ForwardStage:
    """One definition of a Func, over the region that the output needs."""

    func: Function
    record: FuncRecord
    index: int
    box: Box
    """Where this stage's result is needed. Its adjoint is zero everywhere else."""
    steps: IterationDomain
    touched: Box
    """What it reads and writes of its own Func."""
    previous: ForwardStage | None = None

    @property
    def definition(self) -> Definition:
        return self.record.stages[self.index]

    @property
    def name(self) -> str:
        return f"{self.func.name}_update{self.index - 1}" if self.index else self.func.name

    @property
    def rdom(self) -> IterationDomain:
        """The steps at one value of the pure Vars."""
        return self.steps.only(dict(self.definition.domain))

    def own_reads(self, expressions: Iterable[Expr]) -> list[Call]:
        return [call for call in calls_in(expressions) if call.source is self.func]

    def reading(self, other: Function, expressions: Iterable[Expr]) -> list[Expr]:
        """The expressions with another Func in the place of this one."""

        def redirect(node: Expr) -> Expr:
            if isinstance(node, Call) and node.source is self.func:
                return Call(node.type, other, node.args, node.element)
            return node

        return list(map(rewriter(redirect), expressions))

    def before(self, point: Iterable[Expr]) -> list[Expr]:
        """The Func's values before this update. They mean nothing at a point that the pipeline never computes."""
        assert self.previous
        return read(self.previous.result, clamped(list(point), self.previous.box))

    @cached_property
    def result(self) -> Function:
        """A copy of the Func that stops after this stage, as the later ones may overwrite what a slope depends on."""
        name, vars_, definition = f"{self.func.name}_before_update{self.index}", self.record.vars, self.definition
        if self.previous is None:
            return inlined(new_func(name, vars_, definition.values, definition.site))
        copy = new_func(name, vars_, self.before(vars_), definition.site)
        args, values, predicates = (
            self.reading(copy, part) for part in (definition.args, definition.values, definition.predicates)
        )
        add_update(copy, args, values, replace(self.rdom, predicates=tuple(predicates)), definition.site)
        return copy


class Forward:
    def __init__(self, output: Function, box: Box) -> None:
        self.funcs = _plain_records(output)
        lowering = Lowering(Program((output,), self.funcs, {}), get_host_target(), Layouts())
        self.footprints = Footprints(clamp_indices(lowering))
        self.demands: dict[Source, list[Region]] = {output: [Region(tuple(span.map(simplify) for span in box))]}

    def stages(self, func: Function) -> list[ForwardStage]:
        """Bounds inference for one Func, last stage first. Its consumers must all have had their turn."""
        if func not in self.demands:
            return []
        record, footprints, stages = self.funcs[func], self.footprints, []
        region = footprints.hull(self.demands[func])
        for index, definition in reversed(list(enumerate(record.stages))):
            space = footprints.whole_stage(func, index, region)
            spans, nonempty = footprints.within_predicates(definition, space.spans)
            rvars_first = {var: spans[var] for var, _ in definition.domain} | spans
            steps = IterationDomain(rvars_first, definition.predicates, simplify(all_of([space.condition, *nonempty])))
            reads, writes = footprints.of(space)
            own = reads.pop(func, None)
            stages.append(
                ForwardStage(func, record, index, region.box, steps, footprints.hull([writes, own or writes]).box)
            )
            for source, needed in reads.items():
                self.demands.setdefault(source, []).append(needed)
            if own:
                wider = footprints.hull([region, own]).box
                box = (region.box[d] if record.is_pure_in(d) else span for d, span in enumerate(wider))
                region = region._replace(box=tuple(box))
        for stage, previous in pairwise(stages):
            stage.previous = previous
        return stages


def _plain_records(output: Function) -> dict[Function, FuncRecord]:
    """The definitions without prints and checks, and with the Funcs that compute coordinates written out in place."""
    records = producers_first([output])
    _refuse_bit_tricks(records)
    coordinates: dict[Source, FuncRecord] = {}

    def expanded(node: Expr) -> Expr:
        if isinstance(node, Call) and (record := coordinates.get(node.source)):
            return substitute(in_index(record.stages[0].values[node.element]), dict(zip(record.vars, node.args)))
        return node

    def as_index(node: Expr) -> Expr:
        """Simplified as the compiler will, or `2*x - x` would seem to reach further than the pipeline does."""
        return simplifier(in_index(node))

    def plain(node: Expr) -> Expr:
        if isinstance(node, Effect):
            return node.args[0]
        return rebuild(node, map(as_index, node.args)) if isinstance(node, Call) else node

    def moves(node: Expr, operands: list[bool]) -> bool:
        """Whether a value depends on where it is, other than by reading data there."""
        if isinstance(node, Call):
            return node.source in coordinates
        return any(operands) or (isinstance(node, Variable) and node.owner is None)

    in_index, rewrite, simplifier = rewriter(expanded), rewriter(plain), Simplifier(Facts())
    for func, record in records.items():
        stages = (stage.map(rewrite) for stage in _without_undef(func, record, func is output))
        records[func] = replace(record, stages=tuple(replace(s, args=tuple(map(as_index, s.args))) for s in stages))
        if len(record.stages) == 1 and any(fold(value, moves, {}) for value in record.stages[0].values):
            coordinates[func] = records[func]
    return records


def _without_undef(func: Function, record: FuncRecord, is_output: bool) -> Iterator[Definition]:
    """`f[x] = undef` only saves clearing f before its updates, but in an output it keeps the caller's data."""
    for index, stage in enumerate(record.stages):
        if index == 0 and len(record.stages) > 1 and not is_output:
            stage = replace(stage, values=tuple(Const(v.type, 0) if is_op(v, Op.UNDEF) else v for v in stage.values))
        if any(is_op(node, Op.UNDEF) for node in postorder(stage.expressions())):
            raise HalideError(
                f"{func.name} cannot be differentiated, because it uses undef.",
                "Give it a value everywhere. To leave a point as it is, update it with its own value.",
                stage.site,
            )
        yield stage


def _refuse_bit_tricks(records: dict[Function, FuncRecord]) -> None:
    """Integers have no slope, so a float that is rebuilt from the bits of another would seem not to depend on it."""
    holders: set[tuple[Source, int]] = set()

    def holds_bits(node: Expr, operands: list[bool]) -> bool:
        if isinstance(node, Call):
            return (node.source, node.element) in holders
        if is_op(node, Op.REINTERPRET) and node.type.is_float and operands[0]:
            raise HalideError(
                f"{func.name} cannot be differentiated, because it makes a float from the bits of another.",
                "Write that step with arithmetic instead of reinterpret.",
                stage.site,
            )
        takes_bits = is_op(node, Op.REINTERPRET) and node.args[0].type.is_float and not isinstance(node.args[0], Const)
        return takes_bits or (node.type.kind in ("int", "uint") and any(operands))

    for func, record in records.items():
        for stage in record.stages:
            memo: dict[Expr, bool] = {}
            holders.update((func, e) for e, value in enumerate(stage.values) if fold(value, holds_bits, memo))
