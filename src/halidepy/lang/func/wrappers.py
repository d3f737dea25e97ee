"""`in_` and `clone_in`: giving some consumers their own stand-in for a Func or an input, to schedule apart.

The consumers' definitions are not touched. The stand-in is noted on what it stands for, and lowering redirects calls.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from halidepy.errors import HalideError
from halidepy.ir.expr import Call, Expr
from halidepy.ir.function import Function, Source
from halidepy.ir.program import sources_of
from halidepy.lang.definition import add_wrappers, declare_outputs, define_pure, defined_record, redirecter
from halidepy.lang.expr.expr import _, as_coordinates
from halidepy.lang.func.func import Func
from halidepy.lang.schedule.levels import function_of


def wrap(source: Source, consumers: Func | Sequence[Func] | None = None) -> Func:
    """A Func that copies `source`, and that these consumers read instead. With None, all other consumers do."""
    return _stand_in(source, consumers, "in", lambda wrapper: _define_wrapper(wrapper, source))


def clone(source: Function, consumers: Func | Sequence[Func]) -> Func:
    """A Func with the definitions and schedule of `source`, that these consumers read instead."""
    return _stand_in(source, consumers, "clone_in", lambda copy: _define_clone(copy, source))


def _stand_in(
    source: Source, consumers: Func | Sequence[Func] | None, kind: str, define: Callable[[Function], None]
) -> Func:
    callers: list[Function | None] = [None]
    name = f"{source.name}_global_wrapper"
    if consumers is not None:
        functions = list(map(function_of, consumers if isinstance(consumers, Sequence) else [consumers]))
        if not functions or source in functions:
            raise HalideError(
                f"The consumers of {source.name} must be one or more other Funcs.", "Name the Funcs that call it."
            )
        callers = list(dict.fromkeys(caller for function in functions for caller in _callers(source, function)))
        name = f"{source.name}_{kind}_{functions[0].name}"
    known = dict(source.record.wrappers)
    if existing := next((known[caller] for caller in callers if caller in known), None):
        sharers = [caller for caller, wrapper in known.items() if wrapper is existing]
        if set(sharers) != set(callers):
            raise HalideError(
                f"{source.name} already has the stand-in {existing.name}, for a different set of consumers:"
                f" {', '.join(map(str, sharers))}.",
                "Name exactly the same consumers to get it again, or none of them to get another.",
            )
        return Func(existing)
    function = Function(name)
    define(function)
    function.frozen = True
    add_wrappers(source, [(caller, function) for caller in callers])
    return Func(function)


def _define_wrapper(wrapper: Function, source: Source) -> None:
    vars_: tuple[Expr, ...]
    if isinstance(source, Function):
        vars_, types = defined_record(source).vars, source.record.types
    else:
        vars_, types = as_coordinates(source.name, source.dimensions or 0, _), (source.type,)
    define_pure(wrapper, vars_, [Call(type_, source, vars_, element) for element, type_ in enumerate(types)])


def _define_clone(copy: Function, source: Function) -> None:
    copy.record = replace(defined_record(source).map(redirecter(source, copy)), wrappers=())
    declare_outputs(copy, source.record.types, len(source.record.vars))
    source.frozen = True


def _callers(source: Source, consumer: Function) -> list[Function]:
    """The first Funcs to call `source` on each path down from `consumer`. If there are none yet, `consumer`."""
    callers, seen, pending = [], {consumer}, [consumer]
    while pending:
        function = pending.pop()
        chains = [_redirections(function, callee) for callee in sources_of(function.record)]
        if any(source in chain for chain in chains):
            callers.append(function)
            continue
        for callee in (chain[-1] for chain in chains):
            if isinstance(callee, Function) and callee not in seen:
                seen.add(callee)
                pending.append(callee)
    return callers or [consumer]


def _redirections(caller: Function, callee: Source) -> list[Source]:
    """The callee, its stand-in for this caller, that one's stand-in, and so on."""
    chain = [callee]
    while callee is not caller:
        wrappers = dict(callee.record.wrappers)
        stand_in = wrappers.get(caller) or (None if caller in wrappers.values() else wrappers.get(None))
        if stand_in is None:
            break
        chain.append(callee := stand_in)
    return chain
