"""Expr, Var and Tuple: wrappers whose overloaded operators build IR nodes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import MethodType
from typing import Any, SupportsFloat, TypeAlias

import numpy as np

from halidepy.errors import HalideError, HalideValueError, counted
from halidepy.ir import expr as ir
from halidepy.ir import types as ir_types
from halidepy.ir.ops import Op
from halidepy.ir.types import I32, Number
from halidepy.lang.expr import infix
from halidepy.lang.expr.promotion import (
    convert,
    exact_constant,
    is_exact,
    literal,
    literal_for,
    require_bool,
    require_integer,
)
from halidepy.lang.expr.types import Type, represents
from halidepy.lang.mistakes import NotANumber, ReadByIndex, colour_hint
from halidepy.lang.names import name_or_unique
from halidepy.lang.pickling import Records

IntoExpr: TypeAlias = "ExprLike | ir.Expr | SupportsFloat"
"""Anything that can stand for an expression."""
IntoExprs: TypeAlias = "IntoExpr | Tuple | Sequence[IntoExpr]"
"""One expression, or the several of a Tuple."""

_Rule: TypeAlias = Callable[[ir.Expr, ir.Expr], ir.Expr]
_Method: TypeAlias = "Callable[[ExprLike, IntoExpr], Expr]"


def as_number(value: object) -> Number | None:
    """A Python or NumPy scalar as a bool, an int or a float. None for anything else."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and value.ndim == 0):
        value = value.item()
    return value if isinstance(value, int | float) else None


def as_node(value: object) -> ir.Expr:
    if isinstance(value, ExprLike):
        return value._node
    if isinstance(value, ir.Expr):
        return value
    number = as_number(value)
    if number is not None:
        return literal(number)
    if hasattr(type(value), "_halide_expr_"):  # how a class of the user's own stands for an Expr
        return as_node(value._halide_expr_())  # type: ignore[attr-defined]
    raise HalideError(
        f"A value of the Python type {type(value).__name__} cannot be used as an expression.", _how_to_express(value)
    )


def _how_to_express(value: object) -> str:
    match value:
        case ReadByIndex():
            return f"Index it to get one value, as in {value.name()}[x, y]."
        case np.ndarray():
            return "Make it a Buffer and index that, as in hl.Buffer(array)[x, y]."
        case tuple() | list() | Tuple():
            return "Index it to get one value, or choose among its values with hl.mux."
        case slice():
            return "Write a Var in place of `:`, and an RDom in place of a range to reduce over."
        case type() | MethodType():
            return f"Call it, as in {value.__name__}()."
    return "Use a number, a Var, a Param or an Expr."


def as_sequence(values: Any) -> Sequence[Any] | None:
    """The elements of anything that stands for several values, such as a user's own class of complex numbers."""
    if isinstance(values, tuple | list):
        return values
    if isinstance(values, ExprLike):
        return nodes if len(nodes := values._nodes) > 1 else None
    is_other = isinstance(values, str | bytes | Mapping | np.ndarray | np.generic | ReadByIndex)
    if is_other or hasattr(type(values), "_halide_expr_") or not hasattr(values, "__getitem__"):
        return None
    return [values[position] for position in range(len(values))] if hasattr(values, "__len__") else None


def as_nodes(values: object) -> tuple[ir.Expr, ...]:
    """The elements of a Tuple, a Python sequence or a call to a Func with several values; else the one value."""
    if isinstance(values, ExprLike | Tuple):
        return values._nodes
    return (as_node(values),) if (several := as_sequence(values)) is None else tuple(map(as_node, several))


def as_indices(index: object) -> list[ir.Expr]:
    """What stands between the square brackets."""
    return [as_index(index)] if (several := as_sequence(index)) is None else list(map(as_index, several))


def as_index(value: object) -> ir.Expr:
    """A coordinate. Only a type whose values all fit converts to i32 without a cast."""
    node = as_node(value)
    if not represents(I32, node.type):
        raise HalideError(
            f"A coordinate of type {node.type} may not fit in i32, the type of coordinates.",
            "Cast it, as in hl.i32(e).",
        )
    return convert(I32, node)


def as_condition(what: str, value: object) -> ir.Expr:
    node = as_node(value)
    require_bool(what, node)
    return node


def as_operand(value: object, other: ir_types.Type) -> ir.Expr:
    """The operand of an operator whose other operand has the given type."""
    number = as_number(value)
    if number is None:
        return as_node(value)
    if isinstance(number, int) and I32.holds(number, number):
        return exact_constant(other, number)
    constant = literal_for(other, number)
    # A constant that only u64 holds would turn negative in a signed common type.
    return exact_constant(other, number) if constant.type.kind == "uint" else constant


def _operator(rule: _Rule, *, swapped: bool = False, literals_adapt: bool = False) -> _Method:
    def method(self: ExprLike, other: IntoExpr) -> Expr:
        is_operand = isinstance(other, ExprLike | ir.Expr | int | float | np.generic | np.ndarray | MethodType)
        if not (is_operand or hasattr(type(other), "_halide_expr_")):
            return NotImplemented  # type: ignore[no-any-return]
        a = self._node
        number = as_number(other) if literals_adapt else None
        b = ir.Const(a.type, number) if isinstance(number, int) and is_exact(a.type, number) else None
        operand = b or as_operand(other, a.type)
        return Expr(rule(operand, a) if swapped else rule(a, operand))

    return method


def _both_ways(rule: _Rule, *, literals_adapt: bool = False) -> tuple[_Method, _Method]:
    return _operator(rule, literals_adapt=literals_adapt), _operator(rule, swapped=True, literals_adapt=literals_adapt)


def as_shift_operands(what: str, value: IntoExpr, amount: IntoExpr) -> tuple[ir.Expr, ir.Expr]:
    """The value is widened to the amount's width, unless that is a Python int, and keeps its signedness."""
    node, by = as_node(value), as_node(amount)
    require_integer(what, node, by)
    if as_number(amount) is None:
        node = convert(ir_types.Type(node.type.kind, max(node.type.bits, by.type.bits)), node)
    return node, by


def _shift(op: Op, value: IntoExpr, amount: IntoExpr) -> Expr:
    return Expr(infix.shift(op, *as_shift_operands(f"The operator {op.value}", value, amount)))


class ExprLike(NotANumber):
    """Anything that has the operators of an expression. A subclass supplies `_node`."""

    __slots__ = ()

    @property
    def _node(self) -> ir.Expr:
        raise NotImplementedError

    @property
    def _nodes(self) -> tuple[ir.Expr, ...]:
        """Every element, for those that can stand for a Tuple."""
        return (self._node,)

    __add__, __radd__ = _both_ways(partial(infix.binary, Op.ADD))
    __sub__, __rsub__ = _both_ways(partial(infix.binary, Op.SUB))
    __mul__, __rmul__ = _both_ways(partial(infix.binary, Op.MUL))
    __truediv__, __rtruediv__ = _both_ways(partial(infix.binary, Op.DIV))
    __floordiv__, __rfloordiv__ = _both_ways(infix.floor_divide)
    __mod__, __rmod__ = _both_ways(infix.modulo)
    __and__, __rand__ = _both_ways(partial(infix.bitwise, Op.AND), literals_adapt=True)
    __or__, __ror__ = _both_ways(partial(infix.bitwise, Op.OR), literals_adapt=True)
    __xor__, __rxor__ = _both_ways(partial(infix.bitwise, Op.XOR), literals_adapt=True)
    __lt__, __gt__ = _both_ways(partial(infix.binary, Op.LT))
    __le__, __ge__ = _both_ways(partial(infix.binary, Op.LE))
    __eq__: _Method = _operator(partial(infix.binary, Op.EQ))  # type: ignore[assignment]
    __ne__: _Method = _operator(partial(infix.binary, Op.NE))  # type: ignore[assignment]

    def __lshift__(self, amount: IntoExpr) -> Expr:
        return _shift(Op.SHL, self, amount)

    def __rlshift__(self, value: IntoExpr) -> Expr:
        return _shift(Op.SHL, value, self)

    def __rshift__(self, amount: IntoExpr) -> Expr:
        return _shift(Op.SHR, self, amount)

    def __rrshift__(self, value: IntoExpr) -> Expr:
        return _shift(Op.SHR, value, self)

    def __pow__(self, exponent: IntoExpr) -> Expr:
        return Expr(infix.power(self._node, as_node(exponent)))

    def __rpow__(self, base: IntoExpr) -> Expr:
        return Expr(infix.power(as_node(base), self._node))

    def __neg__(self) -> Expr:
        return Expr(infix.negate(self._node))

    def __invert__(self) -> Expr:
        return Expr(infix.invert(self._node))

    def logical_not(self) -> Expr:
        """`~self`, for a bool. It raises for any other type."""
        return ~Expr(as_condition("The operand of logical_not", self))


class Expr(ExprLike):
    """A value computed when the pipeline runs. `Expr()` is undefined, and stands for "none" in some calls."""

    __slots__ = ("_wrapped",)

    def __init__(self, value: IntoExpr | None = None) -> None:
        is_undefined = value is None or (type(value) is Expr and not value.defined())
        self._wrapped = None if is_undefined else as_node(value)

    @property
    def _node(self) -> ir.Expr:
        if self._wrapped is None:
            raise HalideError("An undefined Expr was used as a value.", "Give Expr() a value, as in Expr(0).")
        return self._wrapped

    def defined(self) -> bool:
        """Whether it stands for a value. `Expr()` does not."""
        return self._wrapped is not None

    def type(self) -> Type:
        """The type of its value, which is known as soon as the Expr is built."""
        return Type._of(self._node.type)

    def __bool__(self) -> bool:
        raise HalideValueError(
            "An Expr cannot be converted to a bool, because it has no value until the pipeline runs.",
            "Use hl.select(c, a, b) for `if`, and hl.min and hl.max for Python's own. Use &, | and ~ for `and`, `or`"
            " and `not`, with each comparison in brackets: (0 < x) & (x < 9).",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (Records([self._wrapped]), Expr, self._wrapped)

    def __repr__(self) -> str:
        return f"<halide.Expr of type {self.type()}: {self._node}>" if self.defined() else "<undefined halide.Expr>"


def _unpickle(_records: None, wrapper: Callable[[Any], object], nodes: object) -> object:
    return wrapper(nodes)


def is_given(value: object) -> bool:
    """False for None and `Expr()`, the two ways of leaving out an optional expression."""
    return value.defined() if isinstance(value, Expr) else value is not None


class Var(ExprLike):
    """A dimension of a Func. Vars of one name are the same Var."""

    __slots__ = ("_wrapped",)

    def __init__(self, name: str | None = None) -> None:
        self._wrapped = ir.Variable(name_or_unique(name, "v"))

    @property
    def _node(self) -> ir.Variable:
        return self._wrapped

    @staticmethod
    def implicit(index: int) -> Var:
        """One of the Vars that the placeholder `_` stands for."""
        return Var(f"_{index}")

    @staticmethod
    def outermost() -> Var:
        """The loop of one iteration that surrounds all of a stage's other loops."""
        return Var("__outermost")

    def name(self) -> str:
        """The name that it was given, or else one that was made up for it."""
        return self._wrapped.name

    def same_as(self, other: Var) -> bool:
        """Whether the two have the same name. `==` cannot tell, since it builds an Expr."""
        return self._wrapped is other._node

    def is_placeholder(self) -> bool:
        """Whether it is `hl._`."""
        return self._wrapped is _._node

    def is_implicit(self) -> bool:
        """Whether it is one of `hl._0`, `hl._1` and so on, which the placeholder `hl._` stands for."""
        return implicit_index(self._wrapped) >= 0

    def implicit_index(self) -> int:
        """2 for `hl._2`, and so on. It is -1 for a Var that is not implicit."""
        return implicit_index(self._wrapped)

    def __str__(self) -> str:
        return self.name()

    def __repr__(self) -> str:
        return f"<halide.Var '{self.name()}'>"


_ = Var("_")
"""The placeholder. In an index, it stands for as many of the implicit Vars `_0`, `_1` and so on as are missing.

So `g[_] = f[_] + 1` works whatever the number of dimensions of `f`.
"""
_0, _1, _2, _3, _4, _5, _6, _7, _8, _9 = map(Var.implicit, range(10))


def implicit_index(variable: ir.Variable) -> int:
    """2 for the Var `_2`, and -1 for any that is not implicit."""
    return int(variable.name[1:]) if variable.owner is None and re.fullmatch("_[0-9]+", variable.name) else -1


def as_coordinates(name: str, dimensions: int, index: object) -> tuple[ir.Expr, ...]:
    """The coordinates in `name[index]`, with `_` replaced by as many implicit Vars as make up the number."""
    nodes = as_indices(index)
    if nodes.count(_._node) > 1:
        raise HalideError(f"A call to {name} has more than one placeholder `_`.", "Use at most one in each call.")
    if _._node in nodes:
        at = nodes.index(_._node)
        nodes[at : at + 1] = [Var.implicit(i)._node for i in range(dimensions - len(nodes) + 1)]
    if len(nodes) != dimensions:
        raise HalideError(
            f"{name} has {counted(dimensions, 'dimension')}, but is indexed with {counted(len(nodes), 'coordinate')}.",
            f"Give one for each dimension, in a single pair of brackets.{colour_hint(dimensions, len(nodes))}",
        )
    return tuple(nodes)


class Tuple:
    """Several values, which may differ in type, for one point of a Func."""

    __slots__ = ("_nodes",)

    def __init__(self, values: IntoExprs) -> None:
        self._nodes: tuple[ir.Expr, ...] = as_nodes(values)
        if not self._nodes:
            raise HalideError("A Tuple cannot be empty.", "Give it at least one value.")

    def __len__(self) -> int:
        return len(self._nodes)

    def __getitem__(self, index: int) -> Expr:
        return Expr(self._nodes[index])

    def __iter__(self) -> Iterator[Expr]:
        return map(Expr, self._nodes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (Records(self._nodes), Tuple, self._nodes)

    def __repr__(self) -> str:
        return f"<halide.Tuple of size {len(self)}>"


class Range:
    """The `extent` coordinates that start at `min`. Either may be undefined."""

    def __init__(self, min: IntoExpr | None = None, extent: IntoExpr | None = None) -> None:
        self.min, self.extent = Expr(min), Expr(extent)

    def __iter__(self) -> Iterator[Expr]:
        return iter((self.min, self.extent))


def as_range(value: Any) -> Range:
    """A Range, or a (min, extent) pair as one."""
    if not isinstance(value, Range) and not (isinstance(value, tuple | list) and len(value) == 2):
        raise HalideError(
            f"{value!r} is not a range.",
            "Give a (min, extent) pair for each dimension, as in [(0, 8)] or [(0, 8), (0, 6)].",
        )
    return Range(*value)


def as_ranges(values: Any) -> list[Range]:
    return [as_range(value) for value in (values if isinstance(values, tuple | list) else [values])]
