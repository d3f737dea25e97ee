"""Tensors: what a layer's definition reads and returns.

A Tensor has a known shape and type, and `x[n, c, y, x]` gives an Expr for one element, with the axes in NumPy's
order. Behind it is a Func, whose arguments are in Halide's order, innermost first. `compute` and `fold` make a Tensor
from a formula, and define the Func only when an element is first read. So calling a layer's definition is cheap,
and is its shape rule as well as its algorithm.

A size may be a `Size`, which is not known until the network runs; `dnn.sizes` says what a definition may do with one.

float16 is a storage type: its elements are read as float32, and rounded when a float16 tensor is defined.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

import halidepy as hl
from dnn import limits
from dnn.errors import error
from dnn.graph import Array, Shaped
from dnn.sizes import Table, is_fixed, kernel_arguments, same, simplified

Shape = tuple[int, ...]
# An Expr, Var, RVar or Python number: whatever Halide's operators accept.
ExprLike: TypeAlias = Any
Index = tuple[ExprLike, ...]


@dataclass(frozen=True)
class TensorType(Shaped):
    shape: Shape
    dtype: np.dtype[Any]

    @staticmethod
    def of(tensor: Array | Tensor | TensorType) -> TensorType:
        return TensorType(tuple(map(simplified, tensor.shape)), tensor.dtype)

    @property
    def is_empty(self) -> bool:
        return is_empty(self.shape)


def is_empty(shape: Iterable[int]) -> bool:
    """Whether it has no elements at any size of the input."""
    return any(same(size, 0) for size in shape)


class ContentsNeeded(Exception):
    """A definition asked for the contents of a tensor, which are not known yet. The tracer catches this."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor.name)
        self.tensor = tensor


class Tensor(Shaped):
    """A shape, an element type and a Func.

    `known` has its contents if tracing knows them, in an array of objects if some are Sizes.
    `stored` marks a Func that must not be inlined into its readers: a reduction, or something costly that is read
    many times. `flops` counts the arithmetic of this Func alone. `geometry` is what the layer parsed from its
    attributes (a `Window`, say), for a backend that swaps in a faster algorithm. `domain` is a fold's RDom.
    """

    def __init__(
        self,
        shape: Iterable[int],
        dtype: DTypeLike,
        define: Callable[[Tensor], hl.Func] | None = None,
        *,
        name: str = "tensor",
        known: Array | None = None,
        stored: bool = False,
        flops: int = 0,
    ) -> None:
        self.shape = limits.check_shape(shape)
        self.dtype = np.dtype(dtype)
        self.name = name
        self.known = known
        self.stored = stored
        self.flops = flops
        self.geometry: Any = None
        self.domain: hl.RDom | None = None
        self._define = define
        if (created := _created.get()) is not None:
            created.append(self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def working(self) -> np.dtype[Any]:
        """The type of the Exprs that indexing gives."""
        return np.dtype(np.float32) if self.dtype == np.float16 else self.dtype

    @property
    def value(self) -> Array:
        """The contents, at trace time. Ask only where they decide the form of the algorithm: they become guards."""
        if self.known is None:
            raise ContentsNeeded(self)
        return np.asarray(self.known, self.dtype)

    def numbers(self) -> list[Any]:
        """The contents as a flat list, for a layer whose shape they decide. Any of them may be a Size."""
        if self.known is None:
            raise ContentsNeeded(self)
        return list(map(simplified, self.known.ravel().tolist()))

    def ints(self) -> list[int]:
        """`numbers`, which must be integers."""
        if self.dtype.kind not in "biu":
            raise error(f"'{self.name}' must hold integers, not {self.dtype}")
        return [int(each) if is_fixed(each) else each for each in self.numbers()]

    @cached_property
    def func(self) -> hl.Func:
        assert self._define, f"{self.name} stands only for a shape and a type"
        return self._define(self)

    def interpret(self) -> Array:
        """The contents, by halidepy's interpreter. The reference backend and all constant folding come down to this."""
        result = np.empty(self.shape, self.dtype)
        if result.size:
            hl.interpret(self.func, hl.Buffer(result))
        return result

    def __getitem__(self, index: ExprLike | Sequence[ExprLike]) -> ExprLike:
        index = tuple(index) if isinstance(index, tuple | list) else (index,)
        assert len(index) == self.rank, f"{self.name} has {self.rank} axes, not {len(index)}"
        if is_empty(self.shape):  # Only code that never runs can read an empty tensor, and it needs no buffer.
            return literal(0, self.working)
        return cast(self.working, self.func[index[::-1]])

    def broadcast(self, index: Sequence[ExprLike]) -> ExprLike:
        """The element that NumPy's broadcasting pairs with `index` in a tensor of larger shape."""
        own = index[len(index) - self.rank :]
        return self[[0 if same(size, 1) else position for size, position in zip(self.shape, own)]]


_created: ContextVar[list[Tensor] | None] = ContextVar("created", default=None)


@contextmanager
def recording() -> Iterator[list[Tensor]]:
    """List the Tensors made inside, producers first."""
    created: list[Tensor] = []
    token = _created.set(created)
    try:
        yield created
    finally:
        _created.reset(token)


def variables(rank: int) -> tuple[hl.Var, ...]:
    """The pure Vars of a Func of this rank, in NumPy's order. An image's are OpenCV's: n, c, y, x."""
    names = {2: "nc", 4: "ncyx"}.get(rank) or [f"axis{axis}" for axis in range(rank)]
    return tuple(hl.Var(name) for name in names)


def wrap(source: hl.Func | hl.ImageParam | hl.Buffer, shape: Iterable[int], dtype: DTypeLike) -> Tensor:
    """A Tensor that reads an existing Func or buffer, whose arguments are the tensor's axes reversed."""
    return compute(shape, dtype, lambda i: source[i[::-1]], f"read_{source.name()}")


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """A Tensor known at trace time: a layer's whole result (Shape's), or a small table that its algorithm reads."""
    array = np.asarray(value, order="C")
    if array.dtype == object and not is_fixed(*array.flat):
        tensor = _looked_up(table_of(array, np.dtype(dtype)))
    else:
        array = np.asarray(value, dtype, order="C")
        tensor = compute(array.shape, array.dtype, lambda i: hl.Buffer(array.reshape(array.shape or 1))[i[::-1] or 0])
    tensor.known = array
    return tensor


def tabulated(function: Callable[..., Array], args: Sequence[Any], shape: Shape, dtype: DTypeLike) -> Tensor:
    """The table `function(*args)`, of this shape. If an argument is a Size, it is made again for each new one."""
    if is_fixed(*args):
        return constant(function(*map(simplified, args)), dtype)
    return _looked_up(Table(function, tuple(args), shape, np.dtype(dtype)))


def table_of(contents: Array, dtype: np.dtype[Any]) -> Table:
    """For a kernel that reads a tensor of Sizes as data."""
    shape = contents.shape
    return Table(lambda *numbers: np.reshape(numbers, shape), tuple(contents.flat), shape, dtype)


def _looked_up(table: Table) -> Tensor:
    return compute(table.shape, table.dtype, lambda i: kernel_arguments.get().table(table)[i[::-1]], "table")


def compute(
    shape: Iterable[int],
    dtype: DTypeLike,
    element: Callable[[Index], ExprLike],
    name: str = "tensor",
    *,
    stored: bool = False,
    cost: int = 0,
) -> Tensor:
    """The tensor whose element at `index` is `element(index)`, which takes `cost` arithmetic operations."""

    def define(tensor: Tensor) -> hl.Func:
        func, index = hl.Func(tensor.name), variables(tensor.rank)
        func[index[::-1]] = cast(tensor.dtype, element(index))
        return func

    shape = tuple(shape)
    return Tensor(shape, dtype, define, name=name, stored=stored, flops=cost * math.prod(shape))


def fold(
    shape: Iterable[int],
    dtype: DTypeLike,
    extents: Sequence[int],
    initial: Callable[[Index], ExprLike] | float,
    update: Callable[[ExprLike, Index, Index], ExprLike],
    name: str = "fold",
    *,
    cost: int = 1,
) -> Tensor:
    """A reduction: `total = update(total, index, r)` for each `r` within these extents, the last axis innermost."""

    def define(tensor: Tensor) -> hl.Func:
        func, index = hl.Func(tensor.name), variables(tensor.rank)
        func[index[::-1]] = cast(tensor.dtype, initial(index) if callable(initial) else initial)
        if not is_empty(extents):
            tensor.domain, r = reduction_domain(extents)
            func[index[::-1]] = cast(tensor.dtype, update(cast(tensor.dtype, func[index[::-1]]), index, r))
        return func

    shape = tuple(shape)
    return Tensor(shape, dtype, define, name=name, stored=True, flops=cost * math.prod(shape) * math.prod(extents))


def total(
    shape: Iterable[int],
    dtype: DTypeLike,
    extents: Sequence[int],
    term: Callable[[Index, Index], ExprLike],
    name: str = "sum",
    *,
    cost: int = 1,
) -> Tensor:
    """The sum of `term(index, r)` for each `r` within these extents."""
    return fold(shape, dtype, extents, 0, lambda so_far, i, r: so_far + term(i, r), name, cost=cost)


def reduction_domain(extents: Sequence[int]) -> tuple[hl.RDom | None, Index]:
    """An RDom of these extents, and its variables in NumPy's order."""
    if not extents:
        return None, ()
    domain = hl.RDom([(0, extent) for extent in reversed(extents)], "r")
    return domain, tuple(domain[axis] for axis in reversed(range(len(extents))))


def halide_type(dtype: DTypeLike) -> hl.Type:
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return hl.Bool()
    if dtype.kind not in "iu" and dtype.char not in "efd":
        if dtype.name == "bfloat16":  # No tensor has it, but a kernel may store one so.
            return hl.BFloat(16)
        raise error(f"tensors of type {dtype} are not supported")
    return {"i": hl.Int, "u": hl.UInt, "f": hl.Float}[dtype.kind](8 * dtype.itemsize)


def literal(number: float, dtype: DTypeLike) -> hl.Expr:
    """A constant of exactly this type. (A bare Python float would pass through float32.)"""
    if not is_fixed(number):
        return hl.cast(halide_type(dtype), number)
    kind = np.dtype(dtype).kind
    wide = hl.f64(float(number)) if kind == "f" else hl.u64(int(number)) if kind == "u" else hl.i64(int(number))
    return wide != 0 if kind == "b" else hl.cast(halide_type(dtype), wide)


def cast(dtype: DTypeLike, value: ExprLike) -> hl.Expr:
    return literal(value, dtype) if isinstance(value, int | float) else hl.cast(halide_type(dtype), value)


def lowest(dtype: DTypeLike) -> float:
    """The identity of max."""
    dtype = np.dtype(dtype)
    return -math.inf if dtype.kind == "f" else 0 if dtype.kind == "b" else np.iinfo(dtype.str).min


def highest(dtype: DTypeLike) -> float:
    """The identity of min."""
    dtype = np.dtype(dtype)
    return math.inf if dtype.kind == "f" else 1 if dtype.kind == "b" else np.iinfo(dtype.str).max
