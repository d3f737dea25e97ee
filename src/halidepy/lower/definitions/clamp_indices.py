"""Keep each index within the interval that bounds inference will find for it, whatever the data.

    f(x) = i32(input(x))/2, for an input of u8
    g(x) = lut(f(x) + 1)                            ->      g(x) = lut(clamp(f(x) + 1, 1, 128))

Only lut(1) to lut(128) will be computed, since the reference interpreter can give no other index. Compiled code can:
through an overflow, through a fused multiply-add, or where a rounded-up tail reads a point of `f` that was never
computed. The clamp keeps such a read inside lut's memory, and the simplifier removes it where none of that can happen.

The clamps go in a copy of each stage, from which the loops are built. Bounds inference is tighter without them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from halidepy.analysis.facts import Facts
from halidepy.analysis.intervals import Bounds, Interval, Intervals
from halidepy.analysis.linear import Linear
from halidepy.analysis.simplify import IndexSimplifier
from halidepy.ir.build import clamp, eq, is_op, negate
from halidepy.ir.expr import Call, Effect, Expr
from halidepy.ir.function import Definition, Function
from halidepy.ir.message import Message
from halidepy.ir.ops import Op
from halidepy.ir.program import Program, schedules_of
from halidepy.ir.schedule import Split, TailStrategy
from halidepy.ir.traverse import calls_in, fold, postorder, rebuild
from halidepy.lower.definitions.nan_indices import WithoutNan
from halidepy.lower.state import Lowering

_Element = tuple[object, int]


def clamp_indices(lowering: Lowering) -> Lowering:
    program, clamper = lowering.program, _Clamper(lowering.program)
    records, clamped_stages = {}, {}
    is_used = set[object](() if _computes_garbage(program) else program.outputs)
    for func, record in reversed(list(program.funcs.items())):
        for number, stage in enumerate(record.stages):
            is_always_used = func in is_used and not stage.predicates
            used_calls = _surely_used((*stage.args, *stage.values) if is_always_used else ())
            is_used.update(call.source for call in used_calls)
            clamped_stages[func, number] = clamper.stage(func, stage, used_calls, is_always_used)
        records[func] = replace(record, stages=tuple(_map_indices(stage, clamper.if_no_nan) for stage in record.stages))
    return replace(lowering.with_funcs(records), value_bounds=clamper.value_bounds, clamped_stages=clamped_stages)


def _map_indices(stage: Definition, rule: Callable[[Expr, Call | None], Expr]) -> Definition:
    """Apply the rule to each index. It is also given the call that has the index, or None for the stage's store."""

    def on_node(node: Expr, args: list[Expr]) -> Expr:
        return rebuild(node, (rule(arg, node) for arg in args) if isinstance(node, Call) else args)

    memo: dict[Expr, Expr] = {}
    stage = stage.map(lambda expr: fold(expr, on_node, memo) if expr.reads_data else expr)
    return replace(stage, args=tuple(rule(arg, None) for arg in stage.args))


class _Clamper:
    def __init__(self, program: Program) -> None:
        self.facts = Facts()
        self.simplify = IndexSimplifier(self.facts)
        self.value_bounds: dict[_Element, Bounds] = {}
        self.bounds_if_no_nan: dict[_Element, Interval] = {}
        for func in _funcs_in_indices(program):
            record = program.funcs[func]
            everywhere = Intervals(dict.fromkeys(record.vars, Interval()), self.value_bounds)
            for element, value in enumerate(map(self.simplify, record.stages[0].values)):
                self.value_bounds[func, element] = everywhere.bounds(value)._replace(unwrapped=None)
                if (
                    value.type.is_index
                    and (if_no_nan := WithoutNan(everywhere, self.bounds_if_no_nan)(value)) is not value
                ):
                    self.bounds_if_no_nan[func, element] = everywhere(if_no_nan)
        self.intervals = Intervals({}, self.value_bounds)
        self.without_nan = WithoutNan(self.intervals, self.bounds_if_no_nan)

    def stage(self, func: Function, stage: Definition, used_calls: set[Call], is_always_used: bool) -> Definition:
        """The stage with its indices clamped, and checked for NaN where its values are sure to be used.

        A NaN in an index is a fault only if the value that is read is sure to be used. An index into an input that is
        made from data gets no check: with a NaN, it reads some place within the input. The interpreter reports that
        as out of bounds, so as with an overflow, there is no right value to differ from.
        """
        cause = "{name} uses an index that is made from NaN."
        remedy = "Limit it with hl.clamp, which turns NaN into its upper limit."
        fault = Message("fault", cause, remedy, func, stage.site)

        def rule(index: Expr, call: Call | None) -> Expr:
            result = if_no_nan = self.if_no_nan(index)
            if index.reads_data and any(map(self.may_leave_its_interval, postorder([index]))):
                low, high = self.intervals(if_no_nan)
                result = self.clamped(if_no_nan, low, high) if low and high else if_no_nan
            is_input = call is not None and not isinstance(call.source, Function)
            is_checked = (call in used_calls if call else is_always_used) and not (is_input and index.reads_data)
            if is_checked and if_no_nan is not index and if_no_nan is not (plain := self.simplify(index)):
                return Effect(fault, (result, negate(eq(if_no_nan, plain))))
            return result

        return _map_indices(stage, rule)

    def clamped(self, index: Expr, low: Expr, high: Expr) -> Expr:
        """`clamp(x + shift, x, x + 9)` is written `x + clamp(shift, 0, 9)`, so that its lanes are still neighbours."""
        form = Linear.of(index)
        plain = Linear({atom: c for atom, c in form.terms.items() if not atom.reads_data}).expr()
        rest, least, most = (self.simplify(each - plain) for each in (index, low, high))
        if plain.variables.isdisjoint(least.variables | most.variables):
            return self.simplify(clamp(rest, least, most) + plain)
        return self.simplify(clamp(index, low, high))

    def if_no_nan(self, index: Expr, call: Call | None = None) -> Expr:
        """The index with each NaN in it turned into a number. With ordinary data, its value is the same."""
        may_be_nan = index.reads_data or any(node.type.is_float for node in postorder([index]))
        return self.without_nan(self.simplify(index)) if may_be_nan else index

    def may_leave_its_interval(self, node: Expr) -> bool:
        """Whether compiled code could give this node a value that is outside its interval."""
        if isinstance(node, Call):
            return (node.source, node.element) in self.value_bounds
        return node.reads_data and (node.type.is_float or (node.type.is_index and self.facts.may_wrap(node)))


def _funcs_in_indices(program: Program) -> list[Function]:
    """The `f` of each `lut(f(x))`, producers first. A Func with updates, or an extern one, may hold anything."""
    wanted: set[object] = set()
    for func, record in reversed(list(program.funcs.items())):
        for stage in record.stages:
            indices = [*stage.args, *(arg for call in calls_in(stage.expressions()) for arg in call.args)]
            wanted.update(call.source for call in calls_in([*indices, *(stage.values if func in wanted else ())]))
    return [
        f for f, record in program.funcs.items() if f in wanted and len(record.stages) == 1 and not record.is_extern
    ]


def _surely_used(roots: Iterable[Expr]) -> set[Call]:
    """The calls that no select can discard."""
    pending, seen = list(roots), set[Expr]()
    while pending:
        if (node := pending.pop()).reads_data and node not in seen:
            seen.add(node)
            pending += node.args[:1] if is_op(node, Op.SELECT) else node.args
    return {node for node in seen if isinstance(node, Call)}


def _computes_garbage(program: Program) -> bool:
    """Whether the schedule may ask for points that nothing needs, where a NaN would not be the program's fault."""
    stages = (stage for record in program.funcs.values() for stage in record.stages)
    reshapes = (each for stage in stages for schedule in schedules_of(stage.schedule) for each in schedule.reshapes)
    return any(isinstance(each, Split) and each.tail is TailStrategy.RoundUp for each in reshapes) or any(
        bound.min is None for record in program.funcs.values() for bound in record.schedule.bounds
    )
