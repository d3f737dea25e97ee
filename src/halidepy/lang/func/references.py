"""What indexing a Func gives, and what assigning to that means."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from halidepy.errors import HalideError, HalideTypeError
from halidepy.ir import expr as ir
from halidepy.ir.function import Function
from halidepy.ir.ops import Op
from halidepy.lang.definition import define_pure, define_update, defined_record, is_pure_var, variables_in
from halidepy.lang.expr import infix
from halidepy.lang.expr.expr import (
    Expr,
    ExprLike,
    IntoExpr,
    Var,
    _,
    as_coordinates,
    as_indices,
    as_node,
    as_nodes,
    as_operand,
    implicit_index,
)


class FuncRef(ExprLike):
    """`f[x, y]`. For a Func with several values, it is a sequence of them."""

    def __init__(self, function: Function, index: Any) -> None:
        self._function, self._index = function, index
        self._args = self._coordinates() if function.record.stages else None

    def _coordinates(self) -> tuple[ir.Expr, ...]:
        return as_coordinates(self._function.name, len(defined_record(self._function).vars), self._index)

    @property
    def _nodes(self) -> tuple[ir.Expr, ...]:
        args, function = self._args or self._coordinates(), self._function
        return tuple(ir.Call(type_, function, args, element) for element, type_ in enumerate(function.record.types))

    @property
    def _node(self) -> ir.Expr:
        first, *others = self._nodes
        if others:
            raise HalideError(
                f"{self._function.name} has {len(self)} values, so a call to it is not one expression.",
                f"Pick one, as in {self._function.name}[x][0].",
            )
        return first

    def size(self) -> int:
        """How many values the Func has at each point: 1, or the size of its Tuple."""
        return len(self._nodes)

    def __len__(self) -> int:
        return self.size()

    def __bool__(self) -> bool:
        return bool(Expr(self._node))

    def __iter__(self) -> Iterator[FuncTupleElementRef]:
        return map(FuncTupleElementRef, self._nodes)

    def __getitem__(self, element: int) -> FuncTupleElementRef:
        return FuncTupleElementRef(self._nodes[self._checked(element)])

    def __setitem__(self, element: int, value: IntoExpr) -> None:
        """An update that leaves the other elements as they are."""
        values = list(self._nodes)
        values[self._checked(element)] = as_node(value)
        define_update(self._function, self._coordinates(), values)

    def _checked(self, element: int) -> int:
        name, size = self._function.name, len(self)
        if size == 1:
            raise HalideError(f"{name} has a single value, not a Tuple.", "Remove the second index.")
        if not isinstance(element, int | np.integer) or not -size <= element < size:
            raise HalideError(f"{name} has {size} values, so none is number {element!r}.", "Count them from 0.")
        return element

    # Python turns `f[x] += e` into `f[x] = f[x] + e`, which must work before f is defined.
    def __add__(self, other: IntoExpr) -> Expr:
        return self._accumulate(Op.ADD, ExprLike.__add__, other)

    def __sub__(self, other: IntoExpr) -> Expr:
        return self._accumulate(Op.SUB, ExprLike.__sub__, other)

    def __mul__(self, other: IntoExpr) -> Expr:
        return self._accumulate(Op.MUL, ExprLike.__mul__, other)

    def __truediv__(self, other: IntoExpr) -> Expr:
        return self._accumulate(Op.DIV, ExprLike.__truediv__, other)

    def _accumulate(self, op: Op, operator: Callable[[ExprLike, IntoExpr], Expr], other: IntoExpr) -> Expr:
        return operator(self, other) if self._function.record.stages else cast(Expr, _FirstUpdate(self, op, other))

    def __repr__(self) -> str:
        return f"<halide.FuncRef to '{self._function.name}'>"


class FuncTupleElementRef(Expr):
    """One element of a Func's Tuple, such as `f[x, y][1]`. It is an Expr."""

    def index(self) -> int:
        """Which element of the Tuple it is, counting from 0."""
        assert isinstance(self._node, ir.Call)
        return self._node.element


class _FirstUpdate(ExprLike):
    """`f[x] + operand` while f has no definition. Until it has one, this can only be assigned to f."""

    def __init__(self, reference: FuncRef, op: Op, operand: IntoExpr) -> None:
        self.reference, self.op, self.operand = reference, op, operand

    @property
    def _node(self) -> ir.Expr:
        if not self.reference._function.record.stages:
            name = self.reference._function.name
            raise HalideTypeError(f"{name} is used before it is defined.", f"Write {name}[x, y] = ... first.")
        return infix.binary(self.op, self.reference._node, as_operand(self.operand, self.reference._node.type))

    def define(self, index: Any) -> None:
        """Start the Func at the operator's identity, then update it."""
        function = self.reference._function
        record = function.record
        operand = as_operand(self.operand, record.outputs[0].type) if record.outputs else as_node(self.operand)
        args = _left_hand_side(function, index, [operand])
        if args != _left_hand_side(function, self.reference._index, [operand]):
            raise HalideError(
                f"The first definition of {function.name} uses {function.name} itself.",
                f"Define it everywhere first, as in {function.name}[x] = 0, and then update it over an RDom.",
            )
        vars_: list[ir.Expr] = []
        for arg in args:
            vars_.append(arg if is_pure_var(arg) and arg not in vars_ else Var()._node)
        identity = ir.Const((record.outputs[0] if record.outputs else operand).type, self.op in (Op.MUL, Op.DIV))
        define_pure(function, vars_, [identity])
        try:
            define_update(function, args, [infix.binary(self.op, self.reference._node, operand)])
        except HalideError:
            function.record = record
            raise


def _left_hand_side(function: Function, index: Any, values: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
    """In a first definition, `_` stands for as many implicit Vars as the values use."""
    indices = as_indices(index)
    if function.record.outputs:
        dimensions = function.record.outputs[0].dimensions or 0
    elif _._node in indices:
        dimensions = len(indices) + max(map(implicit_index, variables_in(values)), default=-1)
    else:
        dimensions = len(indices)
    return as_coordinates(function.name, dimensions, indices)


def assign(function: Function, index: Any, value: Any) -> None:
    """`function[index] = value`: the pure definition the first time, and an update after that."""
    is_defined = bool(function.record.stages)
    if isinstance(value, _FirstUpdate) and value.reference._function is function and not is_defined:
        value.define(index)
        return
    values = as_nodes(value)
    if not values:
        raise HalideError(f"The definition of {function.name} has no value.", "Give it one or more.")
    (define_update if is_defined else define_pure)(function, _left_hand_side(function, index, values), values)
