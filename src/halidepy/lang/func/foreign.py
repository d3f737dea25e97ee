"""Other people's code in a pipeline: a numba function of numbers in an expression, or any function as a stage."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Any

from halidepy.errors import HalideError, counted, user_site
from halidepy.ir import expr as ir
from halidepy.ir.foreign import Routine, Symbol
from halidepy.ir.function import Function, Source
from halidepy.ir.message import Message
from halidepy.ir.ops import Op
from halidepy.ir.types import BF16, BOOL, F16, TYPE_OF_DTYPE, Type
from halidepy.lang.definition import define_pure, defined_record
from halidepy.lang.expr.expr import Expr, IntoExpr, as_node, as_nodes
from halidepy.lang.mistakes import ReadByIndex
from halidepy.lower.bounds.buffers import box_of

_stage_numbers = itertools.count(1)


class NameMangling(Enum):
    """How an extern stage's name is spelt for the linker. halidepy knows only C's way."""

    Default = auto()
    """The same as `C`."""
    C = auto()
    """The name as it is written."""
    CPlusPlus = auto()
    """C++'s spelling, for which `define_extern` raises."""


class _ScalarFunction(Routine):
    def __init__(self, function: Any, types: tuple[Type, ...]) -> None:
        from halidepy.runtime.numba.scalar_functions import compile_wrapper  # numba takes half a second to import

        self.types = types
        self.wrapper, dtype = compile_wrapper(function, [type_.dtype for type_ in types])
        self.result = TYPE_OF_DTYPE[dtype]
        super().__init__(function, self.wrapper.address)

    def __reduce__(self) -> tuple[Any, ...]:
        return _scalar_function, (self.function, self.types)


@functools.lru_cache(maxsize=256)
def _scalar_function(function: Any, types: tuple[Type, ...]) -> _ScalarFunction:
    return _ScalarFunction(function, types)


class _Stage(Routine):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function, next(_stage_numbers))  # a number of its own, for `memoize` to tell it by

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stage, (self.function,)


def call(function: Callable[..., Any], *args: IntoExpr) -> Expr:
    """The value of a `@numba.njit` function of numbers, of the type that numba infers for it.

    It must depend on its arguments alone, since a schedule may call it in any order, and again.
    """
    operands = tuple(map(as_node, args))
    if not operands or any(operand.type in (F16, BF16) for operand in operands):
        raise HalideError("A numba function needs at least one argument, and no 16-bit float.", "Pass other types.")
    routine = _scalar_function(function, tuple(operand.type for operand in operands))
    result = ir.Apply(Op.CALL, (routine.variable, *operands), routine.result)
    shown = ", ".join(f"{{{position}}}" for position in range(len(operands)))
    remedy = "Call it from Python to see why, or clamp its arguments."
    fault = Message("fault", f"{{name}}({shown}) raised an exception.", remedy, routine, user_site())
    return Expr(ir.Effect(fault, (result, ir.Apply(Op.RAISES, result.args, BOOL), *operands)))


def define_extern(
    func: Function,
    function: Any,
    params: Sequence[Any],
    types: Sequence[Type],
    vars_: Sequence[ir.Expr],
    reads: Sequence[Any],
) -> None:
    is_symbol = isinstance(function, str) and function.isascii() and function.isidentifier()
    if not is_symbol and (not callable(function) or isinstance(function, ReadByIndex)):
        cause = f"The extern stage {func.name} is given {function!r}, which is not a function."
        raise HalideError(cause, "Pass a Python or numba function, or the name of one in C.")
    if func.record.stages:
        raise HalideError(f"{func.name} already has a definition.", "Make a new Func for the extern stage.")
    points = [node for each in reads for node in as_nodes(each)]
    sources = [_source_of(param) for param in params]
    for point in points:
        if not isinstance(point, ir.Call) or point.source not in sources or any(a.reads_data for a in point.args):
            cause = f"{point} is not a point of one of {func.name}'s inputs, at coordinates that read no data."
            raise HalideError(cause, "List points such as g[x - 1, y] and g[x + 1, y] in reads.")
    arguments: list[ir.Expr] = [(Symbol if is_symbol else _Stage)(function).variable]
    for param, source in zip(params, sources):
        arguments += _windows(func, source, vars_, points) if source else [_scalar(func, param)]
    define_pure(func, vars_, [ir.Apply(Op.EXTERN, tuple(arguments), type_) for type_ in types])


def _source_of(param: Any) -> Source | None:
    if isinstance(function := getattr(param, "_function", None), Function) and hasattr(param, "realize"):
        return function
    return param._parameter if hasattr(param, "dim") else None


def _scalar(func: Function, param: Any) -> ir.Expr:
    if (node := as_node(param)).reads_data:
        raise HalideError(f"The argument {node} of the extern stage {func.name} reads an image.", "Pass the image.")
    return node


def _windows(func: Function, source: Source, vars_: Sequence[ir.Expr], points: Sequence[ir.Expr]) -> Iterator[ir.Expr]:
    """One for each element of the source's value."""
    sites = [point.args for point in points if isinstance(point, ir.Call) and point.source is source]
    if isinstance(source, Function):
        types, rank = defined_record(source).types, len(source.record.vars)
        if not sites and rank != len(vars_):
            cause = f"{source.name} has {counted(rank, 'dimension')} and {func.name} has {len(vars_)}."
            raise HalideError(cause, f"Say which points of {source.name} are needed, in reads.")
        sites = sites or [tuple(vars_)]
    else:
        types = (source.type,)
        sites = sites or [tuple(span[end] for span in box_of(source)) for end in (0, 1)]
    for element, type_ in enumerate(types):
        yield ir.Apply(Op.WINDOW, tuple(ir.Call(type_, source, site, element) for site in sites))
