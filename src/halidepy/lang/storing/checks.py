"""The rules that definitions and directives keep as they are made, and that the compiler therefore takes for granted.

A file goes round the front end, so they are checked again here. What the compiler checks for itself, such as a Func
that is computed at the wrong loop, is left to it: such a pipeline can be stored, read and then mended.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from halidepy.errors import HalideError
from halidepy.ir.build import is_op
from halidepy.ir.expr import Call, Const, Effect, Expr, Variable
from halidepy.ir.function import Definition, FuncRecord, Function, Parameter, ParameterRecord, Source
from halidepy.ir.ops import Op
from halidepy.ir.packs import pack_sizes
from halidepy.ir.program import Program, schedules_of, snapshot
from halidepy.ir.schedule import (
    ONCE,
    OUTERMOST,
    FuncSchedule,
    Level,
    MemoryType,
    Split,
    StageSchedule,
    TailStrategy,
)
from halidepy.ir.traverse import calls_in
from halidepy.ir.types import BOOL, I32, Type
from halidepy.lang.definition import is_pure_var, pure_vars, stage_name
from halidepy.lang.expr.rdom import domain_of
from halidepy.lang.schedule.loops import LoopEditor, consumed_and_made
from halidepy.lang.storing.expressions import is_extern_part
from halidepy.lang.storing.kinds import Contents
from halidepy.lang.storing.limits import (
    MAX_DIMENSIONS,
    MAX_RESHAPES,
    MAX_WRAPPER_DEPTH,
    Refusal,
    require,
    require_at_most,
)
from halidepy.lower.passes import lower
from halidepy.target import DeviceAPI, get_host_target


def check(contents: Contents) -> Program:
    """The records must already be in their Funcs and parameters."""
    funcs, outputs = dict(contents.funcs), contents.outputs
    parameters = {parameter: record for parameter, record, _ in contents.parameters}
    require(len(funcs) + len(parameters) == len(contents.funcs) + len(contents.parameters), "it defines a name twice")
    require(outputs and len(set(outputs)) == len(outputs), "its outputs are missing or repeated")
    require(funcs.keys() >= set(outputs), "an output has no definition")
    buffers = [buffer for record in funcs.values() for buffer in record.outputs]
    require(len(set(buffers)) == len(buffers), "two Funcs share an output buffer")

    for func, record in funcs.items():
        _check_signature(func, record)
    for func, record in funcs.items():
        for index, stage in enumerate(record.stages):
            _check_stage(func, index, stage)
        _check_placement(func, record.schedule)
    for parameter, declared in parameters.items():
        _check_parameter(parameter, declared)
    for each in contents.requirements:
        require(isinstance(each, Effect) and not calls_in([each]), "a requirement is not a check on the parameters")
        _check_fixed("a requirement", [each], None)
    _check_calls(funcs)
    sources: list[Source] = [*funcs, *parameters]
    _check_wrappers(sources)

    try:
        program = snapshot(outputs, contents.requirements)
    except RecursionError:
        raise Refusal("its parameters are constrained by each other in too long a chain") from None
    read = {call.source for call in calls_in(e for r in funcs.values() for s in r.stages for e in s.expressions())}
    require(read.isdisjoint(buffers), "an output buffer is read as an input")
    if any(source.record.wrappers for source in sources):  # they could close a circle of calls
        _check_calls(lower(program, get_host_target(), until="wrappers").program.funcs)
    for func in funcs:
        _check_races(func)
    return program


def _signature(source: Source) -> tuple[tuple[Type, ...], int | None]:
    """The types and the number of dimensions. A scalar and an undefined Func have None, which nothing matches."""
    if isinstance(source, Parameter):
        return (source.type,), source.dimensions
    return (source.record.types, len(source.record.vars)) if source.record.stages else ((), None)


def _check_signature(func: Function, record: FuncRecord) -> None:
    require(record.stages and record.stages[0].values, f"{func} has no definition")
    vars_, pure = record.vars, record.stages[0]
    require(all(map(is_pure_var, vars_)) and len(set(vars_)) == len(vars_), f"{func} is not over distinct Vars")
    require(pure.args == vars_ and not pure.domain and not pure.predicates, f"{func}'s first definition is not pure")
    declared = [(buffer.type, buffer.dimensions) for buffer in record.outputs]
    require(declared == [(type_, len(vars_)) for type_ in record.types], f"{func}'s output buffers do not match it")


def _check_stage(func: Function, index: int, stage: Definition) -> None:
    name, record = stage_name(func, index), func.record
    require(tuple(value.type for value in stage.values) == record.types, f"{name} has values of the wrong types")
    require([arg.type for arg in stage.args] == [I32] * len(record.vars), f"{name} has the wrong coordinates")
    require(all(each.type is BOOL for each in stage.predicates), f"{name} has a predicate that is not a bool")

    rvars, vars_ = dict(stage.domain), pure_vars(func, stage.args)
    require_at_most(len(rvars), MAX_DIMENSIONS, "dimensions in one RDom")
    require(len(rvars) == len(stage.domain) and all(map(domain_of, rvars)), f"{name} is not over distinct RVars")
    _check_fixed(f"the RDom of {name}", (end for range_ in rvars.values() for end in range_))
    bound = {*vars_, *rvars}
    for variable in frozenset[Variable]().union(*(each.variables for each in stage.expressions())):
        require(variable in bound or isinstance(variable.owner, Parameter), f"nothing sets {variable.name} in {name}")

    if index == 0 and record.is_extern:
        is_one_call = all(is_op(value, Op.EXTERN) and value.args == stage.values[0].args for value in stage.values)
        require(is_one_call, f"{name} is only partly extern")
    else:
        require(not any(map(is_extern_part, stage.expressions())), f"{name} has part of an extern stage")
    packs = pack_sizes(stage.expressions())
    require(len(packs) <= min(index, 1) and not pack_sizes(stage.predicates), f"{name} has a stray scatter or gather")
    _check_schedule(func, index, stage.schedule, dict.fromkeys(vars_, False) | dict.fromkeys(rvars, True))


def _check_schedule(func: Function, index: int, schedule: StageSchedule, own: Mapping[Variable, bool]) -> None:
    """`own` has the definition's variables, each with whether it is an RVar."""
    name = stage_name(func, index)
    require_at_most(len(schedule.reshapes), MAX_RESHAPES, "splits, fusions and renamings in one stage")
    # Replaying the reshapes must give exactly the loops.
    loops = dict(own) | {ONCE: False}
    for reshape in schedule.reshapes:
        consumed, made = consumed_and_made(reshape)
        require(len(loops.keys() & consumed) == len(consumed), f"{name} reshapes a loop that it lacks")
        is_reduction = True in [loops.pop(var) for var in consumed]
        require(len({*made} - loops.keys() - {OUTERMOST}) == len(made), f"{name} has two loops of one name")
        require(not any(isinstance(var.owner, Parameter) for var in made), f"{name} has a loop over a parameter")
        loops |= dict.fromkeys(made, is_reduction)
        if isinstance(reshape, Split):
            _check_fixed(f"a split factor of {name}", [reshape.factor], least=1)
            guards = reshape.tail in (TailStrategy.Auto, TailStrategy.GuardWithIf, TailStrategy.Predicate)
            repeats = index and reshape.tail is TailStrategy.ShiftInwards
            require(guards or not (is_reduction or repeats), f"{name} cannot be split with {reshape.tail}")
    listed = {loop.var: loop.is_reduction for loop in schedule.loops}
    is_same = len(listed) == len(schedule.loops) and loops in (listed, listed | {ONCE: False})
    require(is_same, f"the loops of {name} do not follow from its splits")
    devices = DeviceAPI.Default_GPU, DeviceAPI.OpenCL, DeviceAPI.CUDA
    require(all(loop.device in devices for loop in schedule.loops), f"{name} has loops on an unknown device")

    if schedule.compute_with:
        require(schedule.compute_with.level.func, f"{name} is computed with the root")
        _check_level(func, schedule.compute_with.level)
    for prefetch in schedule.prefetches:
        _check_fixed(f"a prefetch of {name}", [prefetch.offset])
    for case in schedule.specializations:
        _check_fixed(f"a specialization of {name}", [case.condition], BOOL)
        _check_schedule(func, index, case.schedule, own)


def _check_races(func: Function) -> None:
    """This asks the simplifier, so it comes after all that the simplifier relies on."""
    for index, stage in enumerate(func.record.stages):
        editor = LoopEditor(func, index)
        for schedule in schedules_of(stage.schedule):
            editor.schedule = schedule
            try:
                editor._check_races()
            except HalideError as error:
                raise Refusal(error.cause[0].lower() + error.cause[1:].removesuffix(".")) from None


def _check_level(func: Function, level: Level | None) -> None:
    if level is not None:
        is_whole = (level.func is None) == (level.var is None) and (level.stage or 0) >= 0
        require(is_whole and level.func is not func, f"{func} is placed at a loop that cannot be")


def _check_placement(func: Function, schedule: FuncSchedule) -> None:
    dimensions = range(len(func.record.vars))
    for level in (schedule.compute, schedule.store, schedule.hoist):
        _check_level(func, level)
    stored = sorted(each.dimension for each in schedule.storage)
    require(stored == list(dimensions), f"the storage of {func} does not have its dimensions")
    sizes = (size for each in schedule.storage for size in (each.alignment, each.extent, each.fold))
    _check_fixed(f"the storage of {func}", [*sizes, schedule.ring_buffer], least=1)
    unknown = MemoryType.GPUTexture, MemoryType.LockedCache, MemoryType.VTCM
    require(schedule.memory_type not in unknown, f"{func} is stored in {schedule.memory_type}")
    for bound in (*schedule.bounds, *schedule.estimates):
        require(bound.dimension in dimensions, f"{func} has no dimension {bound.dimension}")
        _check_fixed(f"a bound of {func}", [bound.min, bound.extent, bound.modulus, bound.remainder])
    for bound in schedule.bounds:
        is_range = bound.extent and not (bound.modulus or bound.remainder)
        require(is_range or (bound.modulus and not (bound.min or bound.extent)), f"a bound of {func} is not whole")
        _check_fixed(f"a bounded extent of {func}", [bound.extent], least=0)
        _check_fixed(f"an alignment of {func}", [bound.modulus], least=1)
    require(all(each.min and each.extent for each in schedule.estimates), f"an estimate of {func} is not whole")


def _check_parameter(parameter: Parameter, record: ParameterRecord) -> None:
    is_scalar, own = parameter.dimensions is None, set(parameter.variables())
    constrained = {variable: value for variable, value, _ in record.constraints}
    is_own = len(constrained) == len(record.constraints) and own >= {*constrained, *dict(record.estimates)}
    require(is_own, f"{parameter} has a constraint or an estimate for something else")
    limits = [each for each in (record.lowest, record.highest) if each]
    require(not (constrained if is_scalar else limits), f"{parameter} is taken for both a scalar and a buffer")
    values, type_ = [*constrained.values(), *limits], parameter.type if is_scalar else I32
    require(not any(value.reads_data for value in values), f"a constraint on {parameter} reads data")
    _check_fixed(f"a constraint on {parameter}", values, type_)
    _check_fixed(f"an estimate of {parameter}", (value for _, value in record.estimates), type_)
    alignment = record.host_alignment
    require(0 <= alignment <= 2**30 and alignment.bit_count() <= 1, f"{parameter} is aligned to {alignment} bytes")


def _check_fixed(role: str, nodes: Iterable[Expr | None], type_: Type | None = I32, least: int | None = None) -> None:
    """These are worked out before any loop runs, from constants, Params and the inputs."""
    given = [node for node in nodes if node]
    for node in given:
        require(type_ in (None, node.type) and not is_extern_part(node), f"{role} has the wrong type")
        require(all(isinstance(each.owner, Parameter) for each in node.variables), f"{role} depends on a loop")
        if isinstance(node, Const) and least is not None:
            require(node.value >= least, f"{role} is {node.value}")
    require(not pack_sizes(given), f"{role} has a scatter or a gather")
    for call in calls_in(given):
        require(isinstance(call.source, Parameter), f"{role} depends on the Func {call.source}")
        _check_call(call)


def _check_call(call: Call) -> None:
    types, dimensions = _signature(call.source)
    fits = len(call.args) == dimensions and 0 <= call.element < len(types) and call.type is types[call.element]
    require(fits, f"a call of {call.source} does not match its definition")


def _check_calls(funcs: Mapping[Function, FuncRecord]) -> None:
    earlier: set[Function] = set()
    for func, record in funcs.items():
        for index, stage in enumerate(record.stages):
            for call in calls_in(stage.expressions()):
                _check_call(call)
                if call.source is func and index:
                    places = zip(record.vars, stage.args, call.args)
                    require(all(read is var for var, arg, read in places if arg is var), f"{func} reads across a Var")
                elif isinstance(call.source, Function):
                    require(call.source in earlier, f"{func} calls {call.source} before that is defined")
        earlier.add(func)


def _check_wrappers(sources: Iterable[Source]) -> None:
    wrapped: dict[Source, Source] = {}
    for source in sources:
        for _, wrapper in source.record.wrappers:
            is_alike = wrapper.record.stages and _signature(wrapper) == _signature(source)
            require(is_alike and wrapped.setdefault(wrapper, source) is source, f"{wrapper} cannot wrap {source}")
    for source in wrapped:
        depth = 0
        while source in wrapped:
            source, depth = wrapped[source], depth + 1
            require_at_most(depth, MAX_WRAPPER_DEPTH, "wrappers around one another")
