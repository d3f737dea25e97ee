"""A snapshot of a whole pipeline: the compiler's input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from halidepy.errors import HalideError
from halidepy.ir.build import is_op
from halidepy.ir.expr import Call, Expr, Variable
from halidepy.ir.function import FuncRecord, Function, Parameter, ParameterRecord, Source
from halidepy.ir.ops import Op
from halidepy.ir.schedule import Loop, StageSchedule
from halidepy.ir.traverse import calls_in, postorder


@dataclass(frozen=True)
class Program:
    outputs: tuple[Function, ...]
    funcs: Mapping[Function, FuncRecord]
    """Each comes after those that it calls."""
    parameters: Mapping[Parameter, ParameterRecord]
    """The inputs and then the output buffers, in the order in which compiled code takes them."""
    requirements: tuple[Expr, ...] = ()
    """Effects to evaluate before anything else."""

    @cached_property
    def output_buffers(self) -> list[Parameter]:
        return [buffer for func in self.outputs for buffer in self.funcs[func].outputs]

    @cached_property
    def inputs(self) -> list[Parameter]:
        return list(self.parameters)[: -len(self.output_buffers)]

    @cached_property
    def fills_its_outputs(self) -> bool:
        """Unless it skips stores or leaves them to other code, a new output need not be zeroed first."""
        values = (value for record in self.funcs.values() for value in record.stages[0].values)
        return not any(is_op(node, Op.UNDEF) or is_op(node, Op.EXTERN) for node in postorder(values))

    def is_current(self) -> bool:
        """Whether none of its Funcs and parameters has been given another definition or directive since."""
        return all(owner.record is record for part in (self.funcs, self.parameters) for owner, record in part.items())


def snapshot(outputs: tuple[Function, ...], requirements: tuple[Expr, ...] = ()) -> Program:
    """Everything that these outputs depend on, through their algorithms or their schedules."""
    funcs: dict[Function, FuncRecord] = {}
    inputs: dict[Parameter, ParameterRecord] = {}
    seen: set[Expr] = set()

    def note_inputs(expressions: Iterable[Expr]) -> None:
        for node in postorder(expressions, seen):
            seen.add(node)
            if parameter := _parameter_of(node):
                note_input(parameter)

    def note_input(parameter: Parameter) -> None:
        if parameter not in inputs:
            record = inputs[parameter] = parameter.record
            pending.extend(wrapper for _, wrapper in record.wrappers)
            note_inputs(value for _, value, _ in record.constraints)
            note_inputs(limit for limit in (record.lowest, record.highest) if limit is not None)

    pending = list(outputs)
    while pending:
        for func, record in producers_first([pending.pop(0)], known=funcs).items():
            funcs[func] = record
            pending.extend(wrapper for _, wrapper in record.wrappers)
            note_inputs(_all_expressions(record))
    note_inputs(requirements)
    buffers = [buffer for func in outputs for buffer in funcs[func].outputs]
    for buffer in buffers:
        note_input(buffer)
    parameters = {parameter: record for parameter, record in inputs.items() if parameter not in buffers}
    return Program(outputs, funcs, parameters | {buffer: inputs[buffer] for buffer in buffers}, requirements)


def _parameter_of(node: Expr) -> Parameter | None:
    source = node.source if isinstance(node, Call) else node.owner if isinstance(node, Variable) else None
    return source if isinstance(source, Parameter) else None


def parameters_of(program: Program, func: Function) -> list[Parameter]:
    """The parameters on which a Func's values depend."""
    stages = (stage for record in producers_first([func], program.funcs).values() for stage in record.stages)
    used = {_parameter_of(node) for node in postorder(expr for stage in stages for expr in stage.expressions())}
    return [parameter for parameter in program.parameters if parameter in used]


def sources_of(record: FuncRecord) -> list[Source]:
    """What a Func's definitions call, itself included."""
    calls = calls_in(expr for stage in record.stages for expr in stage.expressions())
    return list(dict.fromkeys(call.source for call in calls))


def producers_first(
    roots: Iterable[Function],
    records: Mapping[Function, FuncRecord] | None = None,
    known: Mapping[Function, FuncRecord] | None = None,
) -> dict[Function, FuncRecord]:
    """The Funcs reachable from the roots but not `known`, each after its producers.

    Their records come from `records`, or else are the ones that they have now.
    """
    order: dict[Function, FuncRecord] = {}
    entered: dict[Function, FuncRecord] = {}
    stack: list[tuple[Function | None, Iterator[Source]]] = [(None, iter(roots))]
    while stack:
        consumer, producers = stack[-1]
        for func in producers:
            if isinstance(func, Function) and func not in entered and not (known and func in known):
                record = entered[func] = func.record if records is None else records[func]
                if not record.stages:
                    raise HalideError(f"The Func {func.name} has no definition.", f"Write {func.name}[x] = ... first.")
                stack.append((func, iter(sources_of(record))))
                break
        else:
            stack.pop()
            if consumer is not None:
                order[consumer] = entered[consumer]
    return order


def schedules_of(schedule: StageSchedule) -> Iterator[StageSchedule]:
    """A stage's schedule and all its specializations."""
    yield schedule
    for specialization in schedule.specializations:
        yield from schedules_of(specialization.schedule)


def loops_of(program: Program) -> Iterator[Loop]:
    stages = (stage for record in program.funcs.values() for stage in record.stages)
    return (loop for stage in stages for schedule in schedules_of(stage.schedule) for loop in schedule.loops)


def _all_expressions(record: FuncRecord) -> Iterator[Expr]:
    optional: list[Expr | None] = [record.schedule.ring_buffer]
    for stage in record.stages:
        yield from stage.expressions()
        for schedule in schedules_of(stage.schedule):
            optional += (getattr(reshape, "factor", None) for reshape in schedule.reshapes)
            optional += (prefetch.offset for prefetch in schedule.prefetches)
            optional += (specialization.condition for specialization in schedule.specializations)
    for bound in record.schedule.bounds:
        optional += bound.min, bound.extent, bound.modulus, bound.remainder
    for dimension in record.schedule.storage:
        optional += dimension.alignment, dimension.extent, dimension.fold
    yield from (expr for expr in optional if expr is not None)
