"""Expressions.

    Expr = Const(value)                     3, 0.5f
         | Variable(name, owner)            x, r.x, a Param, a buffer's extent, a loop counter
         | Apply(op, args)                  a + b, select(c, a, b), u8(a)
         | Call(source, args, element)      f(x, y): a Func or an input image at some coordinates
         | Effect(message, args)            a print or a check that yields its first argument
      -- the simplifier adds
         | Sum(args, coefficients, constant)    2*x + y - 1
      -- flattening replaces Call with
         | Load(memory, index, mask)        f[i]
      -- finding dot products adds
         | Dot(total, left, right)          total + left[0]*right[0] + left[1]*right[1] + ..., with narrow factors
      -- vectorising adds
         | Ramp(base, stride)               base, base + stride, base + 2*stride, ...
         | Broadcast(value)                 value in every lane
         | Shuffle(args, picks)             chosen lanes of some vectors laid end to end
         | Reduce(op, vector)               all lanes combined into one value

Nodes are immutable and interned: building the same expression twice gives the same object. So `is` compares whole
trees, a dictionary memoises any traversal, and common subexpressions are shared without a pass to find them. That is
also why there is no `let` expression: an expression is a graph, and a shared node is computed once.
"""

from __future__ import annotations

import re
import weakref
from enum import Enum
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeGuard

from halidepy.ir.numbered import Numbered, next_serial
from halidepy.ir.ops import COMPARISONS, Op
from halidepy.ir.types import BOOL, I32, Number, Type
from halidepy.locks import fork_safe_lock

if TYPE_CHECKING:
    from halidepy.ir.function import Source
    from halidepy.ir.message import Message
    from halidepy.ir.stmt import Memory

# Keys hold the ids of a node's parts, not the parts: a Func refers to its own Calls, so a key that held it would
# keep it alive for ever. The node holds its parts, so their ids cannot be reused while the entry is live.
_nodes: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
_lock = fork_safe_lock()
_NO_VARIABLES: frozenset[Variable] = frozenset()
_DIGITS = re.compile("([0-9]+)")

Rank: TypeAlias = tuple[int, tuple[object, ...]]
_FIRST_RANK: Rank = 0, ()


class Expr:
    __slots__ = ("__weakref__", "args", "height", "latest", "reads_data", "type", "variables")

    type: Type
    args: tuple[Expr, ...]
    variables: frozenset[Variable]
    reads_data: bool
    """Whether the value depends on memory or has an effect, so that it matters when it is evaluated."""
    height: int
    """The length of the longest path down to a leaf."""
    latest: Rank
    """The rank of the last of its variables, in the order of `ir/order.py`."""

    @classmethod
    def _intern(cls, key: object, type_: Type, args: tuple[Expr, ...], **fields: object) -> Self:
        self = object.__new__(cls)
        variables, reads_data, height, latest = _NO_VARIABLES, False, 0, _FIRST_RANK
        for arg in args:
            if not arg.variables <= variables:
                variables = variables | arg.variables if variables else arg.variables
                latest = max(latest, arg.latest)
            reads_data = reads_data or arg.reads_data
            if arg.height >= height:
                height = arg.height + 1
        self.type, self.args, self.variables, self.reads_data = type_, args, variables, reads_data
        self.height, self.latest = height, latest
        for name, value in fields.items():
            setattr(self, name, value)
        if isinstance(self, Variable):
            self.variables, self.latest = frozenset([self]), self.rank
        with _lock:
            interned: Self = _nodes.setdefault(key, self)
        return interned

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        """The same kind of node over other operands. Its lanes follow theirs."""
        return self

    def __repr__(self) -> str:
        from halidepy.ir.printer import format_expr

        return format_expr(self)

    # Shorthand for the passes. Unlike the operators that users see, these never convert a type. They fold the constants
    # of an index as they go, so that `(extent + factor - 1) // factor` is listed as `(extent + 7) / 8`.

    def __add__(self, other: Expr | int) -> Expr:
        other = self.like(other)
        if _is_integer(other):
            return _offset(self, other.value)
        return other if self is ZERO else Apply(Op.ADD, (self, other))

    def __sub__(self, other: Expr | int) -> Expr:
        other = self.like(other)
        return _offset(self, -other.value) if _is_integer(other) else Apply(Op.SUB, (self, other))

    def __mul__(self, other: Expr | int) -> Expr:
        other = self.like(other)
        if _is_integer(self) and _is_integer(other):
            return Const(I32, self.value * other.value)
        return self if other is ONE else other if self is ONE else Apply(Op.MUL, (self, other))

    def __floordiv__(self, other: Expr | int) -> Expr:
        other = self.like(other)
        if _is_integer(self) and _is_integer(other) and other.value > 0:
            return Const(I32, self.value // other.value)
        return self if other is ONE else Apply(Op.DIV, (self, other))

    def __mod__(self, other: Expr | int) -> Expr:
        return Apply(Op.MOD, (self, self.like(other)))

    def like(self, value: Expr | Number) -> Expr:
        """A number as a constant of this expression's type."""
        return value if isinstance(value, Expr) else Const(self.type, value)


def _is_integer(expr: Expr) -> TypeGuard[Const]:
    """An i32 constant, so small that no sum or product of two can overflow."""
    return type(expr) is Const and expr.type is I32 and abs(expr.value) < 1 << 15


def _offset(expr: Expr, amount: Number) -> Expr:
    if _is_integer(expr):
        return Const(I32, expr.value + amount)
    if type(expr) is Sum:
        is_bare = expr.coefficients == (1,) and expr.constant + amount == 0
        return expr.args[0] if is_bare else Sum(expr.args, expr.coefficients, expr.constant + int(amount))
    if type(expr) is Apply and expr.op in (Op.ADD, Op.SUB) and _is_integer(earlier := expr.args[1]):
        amount += earlier.value if expr.op is Op.ADD else -earlier.value
        expr = expr.args[0]
    return Apply(Op.ADD if amount > 0 else Op.SUB, (expr, Const(I32, abs(amount)))) if amount else expr


class Const(Expr):
    """A scalar. A bool is 0 or 1."""

    __slots__ = ("value",)
    value: Number

    def __new__(cls, type_: Type, value: Number) -> Const:
        if type_.is_float:
            value = type_.round(value)
            key: object = (type_, value.hex())  # tells -0.0 from 0.0, and lets NaN equal itself
        else:
            value = int(value)
            key = (type_, value)
        return _nodes.get(key) or cls._intern(key, type_, (), value=value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Const, (self.type, self.value)


class Variable(Expr):
    """A name for a value. Its owner says what it means; the name is only for people to read.

    A pure Var has no owner, so two of one name are the same Var, as in Halide. An RVar's owner is its Domain, a
    Param's or an image's Parameter owns its value and shape, and a lowered loop's counter belongs to its stage.
    """

    __slots__ = ("name", "owner", "rank")
    name: str
    owner: object
    rank: Rank
    """Its place in the canonical order. See `ir/order.py`."""

    def __new__(cls, name: str, owner: object = None, type_: Type = I32) -> Variable:
        key = (name, id(owner), type_)
        return _nodes.get(key) or cls._intern(key, type_, (), name=name, owner=owner, rank=_rank_of(name, owner))

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (self.name, self.owner, self.type)


def _rank_of(name: str, owner: object) -> Rank:
    if isinstance(owner, Variable):
        return _rank_of(f"{owner.name}.{name}", owner.owner)
    if owner is not None and not isinstance(owner, str | Enum | Numbered):
        return next_serial(), ()  # such an owner is made for just this variable
    return owner.serial if isinstance(owner, Numbered) else 0, _in_counting_order(name)


@lru_cache(maxsize=256)
def _in_counting_order(name: str) -> tuple[object, ...]:
    """Generated names count up through the process, so v9 must come before v10 as v0 comes before v1."""
    return tuple((len(part), part) if at % 2 else part for at, part in enumerate(_DIGITS.split(name)))


class Apply(Expr):
    """A primitive operator. Only CAST, REINTERPRET, ABSD and UNDEF need to be told their type."""

    __slots__ = ("op",)
    __match_args__ = ("op", "args")
    op: Op

    def __new__(cls, op: Op, args: tuple[Expr, ...], type_: Type | None = None) -> Apply:
        if type_ is None:
            type_ = BOOL.with_lanes(args[0].type.lanes) if op in COMPARISONS else args[-1].type
        key = (op, type_, *map(id, args))
        return _nodes.get(key) or cls._intern(key, type_, args, op=op)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        lanes = args[0].type.lanes if args else self.type.lanes
        return Apply(self.op, args, self.type if lanes == self.type.lanes else self.type.with_lanes(lanes))

    def __reduce__(self) -> tuple[Any, ...]:
        return Apply, (self.op, self.args, self.type)


class Call(Expr):
    """One element of a Func's value, or a pixel of an input image, at i32 coordinates."""

    __slots__ = ("element", "source")
    source: Source
    element: int

    def __new__(cls, type_: Type, source: Source, args: tuple[Expr, ...], element: int = 0) -> Call:
        key = (cls, id(source), type_, element, *map(id, args))
        return _nodes.get(key) or cls._intern(key, type_, args, source=source, element=element, reads_data=True)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Call(self.type, self.source, args, self.element)

    def __reduce__(self) -> tuple[Any, ...]:
        return Call, (self.type, self.source, self.args, self.element)


class Effect(Expr):
    """`args` is (result, condition, *values): where the condition holds, send the message with those values."""

    __slots__ = ("message",)
    message: Message

    def __new__(cls, message: Message, args: tuple[Expr, ...]) -> Effect:
        key = (cls, id(message), *map(id, args))
        return _nodes.get(key) or cls._intern(key, args[0].type, args, message=message, reads_data=True)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Effect(self.message, args)

    def __reduce__(self) -> tuple[Any, ...]:
        return Effect, (self.message, self.args)


class Sum(Expr):
    """`constant` plus each argument times its coefficient: the normal form of index arithmetic."""

    __slots__ = ("coefficients", "constant")
    coefficients: tuple[int, ...]
    constant: int

    def __new__(cls, args: tuple[Expr, ...], coefficients: tuple[int, ...], constant: int) -> Sum:
        key = (coefficients, constant, *map(id, args))
        return _nodes.get(key) or cls._intern(key, args[0].type, args, coefficients=coefficients, constant=constant)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Sum(args, self.coefficients, self.constant)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sum, (self.args, self.coefficients, self.constant)


class Load(Expr):
    """Elements of flat memory. Lanes that the mask turns off are not read, and their value is unspecified."""

    __slots__ = ("memory",)
    memory: Memory

    def __new__(cls, memory: Memory, index: Expr, mask: Expr | None = None) -> Load:
        key = (cls, id(memory), id(index), id(mask))
        if known := _nodes.get(key):
            return known  # type: ignore[no-any-return]
        args = (index,) if mask is None else (index, mask)
        return cls._intern(key, memory.type.with_lanes(index.type.lanes), args, memory=memory, reads_data=True)

    @property
    def index(self) -> Expr:
        return self.args[0]

    @property
    def mask(self) -> Expr | None:
        return self.args[1] if len(self.args) > 1 else None

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Load(self.memory, *args)


class Dot(Expr):
    """The total plus the products of so many pairs of factors, each of which is first cast to the total's type."""

    __slots__ = ()

    def __new__(cls, total: Expr, left: tuple[Expr, ...], right: tuple[Expr, ...]) -> Dot:
        args = total, *left, *right
        key = (cls, *map(id, args))
        return _nodes.get(key) or cls._intern(key, total.type, args)

    @property
    def left(self) -> tuple[Expr, ...]:
        return self.args[1 : 1 + len(self.args) // 2]

    @property
    def right(self) -> tuple[Expr, ...]:
        return self.args[1 + len(self.args) // 2 :]

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Dot(args[0], args[1 : 1 + len(args) // 2], args[1 + len(args) // 2 :])


class Ramp(Expr):
    __slots__ = ()

    def __new__(cls, base: Expr, stride: Expr, lanes: int) -> Ramp:
        key = (cls, id(base), id(stride), lanes)
        return _nodes.get(key) or cls._intern(key, base.type.with_lanes(lanes), (base, stride))

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Ramp(args[0], args[1], self.type.lanes)


class Broadcast(Expr):
    __slots__ = ()

    def __new__(cls, value: Expr, lanes: int) -> Broadcast:
        key = (cls, id(value), lanes)
        return _nodes.get(key) or cls._intern(key, value.type.with_lanes(lanes), (value,))

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Broadcast(args[0], self.type.lanes)


class Shuffle(Expr):
    __slots__ = ("picks",)
    picks: tuple[int, ...]

    def __new__(cls, args: tuple[Expr, ...], picks: tuple[int, ...]) -> Shuffle:
        key = (cls, picks, *map(id, args))
        return _nodes.get(key) or cls._intern(key, args[0].type.with_lanes(len(picks)), args, picks=picks)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Shuffle(args, self.picks)


class Reduce(Expr):
    __slots__ = ("op",)
    op: Op

    def __new__(cls, op: Op, vector: Expr) -> Reduce:
        key = (cls, op, id(vector))
        return _nodes.get(key) or cls._intern(key, vector.type.element, (vector,), op=op)

    def with_args(self, args: tuple[Expr, ...]) -> Expr:
        return Reduce(self.op, args[0])


TRUE, FALSE = Const(BOOL, 1), Const(BOOL, 0)
ZERO, ONE = Const(I32, 0), Const(I32, 1)


class _Unique:
    """An owner that no other variable has."""


def fresh_variable(name: str, type_: Type = I32) -> Variable:
    return Variable(name, _Unique(), type_)
