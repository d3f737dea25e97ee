"""Adding a definition to a Func, and the rules that make every definition mean one thing under any schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from halidepy.errors import HalideError, counted, user_site
from halidepy.ir.build import all_of, conjuncts
from halidepy.ir.expr import Call, Expr, Variable
from halidepy.ir.function import Definition, Domain, FuncRecord, Function, Parameter, Source
from halidepy.ir.packs import pack_sizes
from halidepy.ir.schedule import Loop, StageSchedule, StorageDimension
from halidepy.ir.traverse import calls_in, postorder, rewriter
from halidepy.ir.types import Type
from halidepy.lang.expr.random import bind_randomness
from halidepy.lang.expr.rdom import domain_of, is_rvar, mark_used


def stage_name(function: Function, index: int) -> str:
    return f"{function.name}.update({index - 1})" if index else function.name


def defined_record(function: Function) -> FuncRecord:
    if not function.record.stages:
        raise HalideError(f"{function.name} is used before it is defined.", f"Write {function.name}[x, y] = ... first.")
    return function.record


def is_pure_var(node: Expr) -> bool:
    return isinstance(node, Variable) and node.owner is None


def variables_in(nodes: Iterable[Expr]) -> list[Variable]:
    """In order of appearance, so that messages and generated Funcs do not vary from run to run."""
    return [node for node in postorder(nodes) if isinstance(node, Variable)]


def pure_vars(function: Function, args: Sequence[Expr]) -> list[Variable]:
    """The Vars that stay in their place in these args."""
    return [var for var, arg in zip(function.record.vars, args) if arg is var]


def default_schedule(rvars: Iterable[Variable], vars_: Iterable[Variable]) -> StageSchedule:
    return StageSchedule((*(Loop(rvar, is_reduction=True) for rvar in rvars), *map(Loop, vars_)))


def declare_outputs(function: Function, types: Sequence[Type], dimensions: int) -> None:
    """Fix the Func's types and rank, by making the buffers that receive it as an output."""
    names = [function.name] if len(types) == 1 else [f"{function.name}.{index}" for index in range(len(types))]
    outputs = tuple(Parameter(name, type_, dimensions) for name, type_ in zip(names, types))
    function.record = replace(function.record, outputs=outputs)


def add_wrappers(source: Source, entries: Iterable[tuple[Function | None, Function]]) -> None:
    record: Any = source.record
    source.record = replace(record, wrappers=(*record.wrappers, *entries))


def redirecter(old: Function, new: Function, extra_args: tuple[Expr, ...] = ()) -> Callable[[Expr], Expr]:
    """A function that turns calls of `old` into calls of `new`."""

    def redirect(node: Expr) -> Expr:
        if isinstance(node, Call) and node.source is old:
            return Call(node.type, new, node.args + extra_args, node.element)
        return node

    return rewriter(redirect)


def define_pure(function: Function, args: Sequence[Expr], values: Sequence[Expr]) -> None:
    name = function.name
    vars_: list[Variable] = []
    for position, arg in enumerate(args):
        if not (isinstance(arg, Variable) and is_pure_var(arg)):
            raise HalideError(
                f"Argument {position} in the first definition of {name} is {arg}, which is not a Var.",
                f"Define {name} everywhere first, over Vars alone, and then update it.",
            )
        if arg in vars_:
            raise HalideError(f"The first definition of {name} has the Var {arg.name} twice.", "Use distinct Vars.")
        vars_.append(arg)
    values = [bind_randomness(value, vars_) for value in values]
    for variable in variables_in(values):
        if domain_of(variable):
            raise HalideError(
                f"The first definition of {name} uses the RVar {variable.name}.",
                "Use it in an update, or inside an inline reduction such as hl.sum.",
            )
    if pack_sizes(values):
        raise HalideError(f"{name} can use scatter and gather only in an update.", f"Define {name} without them first.")
    _check_bound(name, values, vars_, "Add it to the left-hand side.")
    if function.record.outputs:
        _check_signature(function, name, len(vars_), values)
    else:
        declare_outputs(function, [value.type for value in values], len(vars_))
    definition = Definition(tuple(vars_), tuple(values), default_schedule((), vars_), user_site())
    storage = tuple(map(StorageDimension, range(len(vars_))))
    schedule = replace(function.record.schedule, storage=storage)
    function.record = replace(function.record, vars=tuple(vars_), stages=(definition,), schedule=schedule)
    _freeze_callees(function, definition)


def define_update(
    function: Function, args: Sequence[Expr], values: Sequence[Expr], domain: Domain | None = None
) -> None:
    """The update runs over `domain`, or else over the RDom whose RVars it mentions."""
    record = function.record
    name = stage_name(function, len(record.stages))
    if function.frozen:
        raise HalideError(
            f"{function.name} cannot be updated, because another Func or a compiled pipeline already uses it.",
            f"Finish defining {function.name} before using it. To define it afresh, make a new hl.Func.",
        )
    _check_signature(function, name, len(args), values)
    domain = sole_domain(name, (*args, *values), domain)
    ranges = domain.ranges if domain else {}
    vars_ = pure_vars(function, args)

    def bound(nodes: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(bind_randomness(node, [*vars_, *ranges]) for node in nodes)

    # Apart, each clause can tighten the bounds of its own loop.
    predicates = tuple(conjuncts(all_of(bound(domain.predicates if domain else ()))))
    schedule = default_schedule(ranges, vars_)
    definition = Definition(bound(args), bound(values), schedule, user_site(), tuple(ranges.items()), predicates)
    _check_bound(
        name,
        definition.expressions(),
        [*vars_, *ranges],
        "An update may use only the Vars that stand alone on its left-hand side, each where the first definition"
        " has it. Use an RDom for any other iteration.",
    )
    _check_self_references(function, name, definition)
    if len(pack_sizes(definition.expressions())) > 1 or pack_sizes(predicates):
        raise HalideError(
            f"{name} has scatters and gathers of different lengths, or one in a where clause.",
            "Give each the same number of entries, on the two sides of the update.",
        )
    function.record = replace(record, stages=(*record.stages, definition))
    _freeze_callees(function, definition)
    if domain:
        mark_used(domain)


def sole_domain(name: str, nodes: Sequence[Expr], given: Domain | None = None) -> Domain | None:
    def domains_in(nodes: Iterable[Expr]) -> list[Domain]:
        return [domain for domain in map(domain_of, variables_in(nodes)) if domain]

    domains = [given, *domains_in(nodes)] if given else domains_in(nodes)
    if not domains:
        return None
    for other in domains + domains_in(domains[0].predicates):
        if other is not domains[0]:
            raise HalideError(
                f"{name} uses two RDoms, {domains[0].name} and {other.name}.",
                "Make one RDom with the dimensions of both.",
            )
    return domains[0]


def _check_bound(name: str, nodes: Iterable[Expr], bound: Sequence[Variable], remedy: str) -> None:
    for variable in variables_in(nodes):
        if variable in bound:
            continue
        if is_rvar(variable):
            raise HalideError(
                f"The definition of {name} uses the RVar {variable.name}, which belongs to no RDom.",
                "An RVar made from a name only names a loop in a schedule. Use an RDom's RVar.",
            )
        if is_pure_var(variable):
            raise HalideError(f"The definition of {name} uses the Var {variable.name}, which nothing sets.", remedy)


def _check_signature(function: Function, name: str, dimensions: int, values: Sequence[Expr]) -> None:
    outputs = function.record.outputs
    if dimensions != outputs[0].dimensions:
        raise HalideError(
            f"The definition of {name} has {counted(dimensions, 'argument')}, but {function.name} has"
            f" {counted(outputs[0].dimensions or 0, 'dimension')}.",
            "Give one argument for each dimension.",
        )
    given, held = (", ".join(str(part.type) for part in parts) for parts in (values, outputs))
    if given != held:
        raise HalideError(
            f"The definition of {name} gives {given}, but {function.name} holds {held}.",
            "Cast the value, or start the Func with the type that you need, as in hl.f32(0)."
            if len(values) == len(outputs)
            else "Give one value for each element.",
        )


def _check_self_references(function: Function, name: str, update: Definition) -> None:
    """Slices along a pure Var must not see each other, or the schedule could not choose their order and extent."""
    for call in calls_in(update.expressions()):
        if call.source is not function:
            continue
        for position, (var, arg, read) in enumerate(zip(function.record.vars, update.args, call.args)):
            if arg is var and read is not var:
                raise HalideError(
                    f"{name} writes at {var.name} but reads {function.name} at {read}, as argument {position}."
                    " The values of a Var may be visited in any order, so none can depend on another.",
                    f"Read {function.name} at {var.name} too, or use an RDom in place of {var.name}: it runs in order.",
                )


def _freeze_callees(function: Function, definition: Definition) -> None:
    """A Func that is in use can gain no update, so no two Funcs can call each other."""
    for call in calls_in(definition.expressions()):
        if isinstance(call.source, Function) and call.source is not function:
            call.source.frozen = True
