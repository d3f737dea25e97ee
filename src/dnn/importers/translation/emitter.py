"""References to tensors, which know their layout, and the emitter that makes nodes from them.

TensorFlow and TFLite keep an image's channels last, while our convolutions, and OpenCV's users, have them second.
So a TensorRef may be *moved*: the file means NHWC, and the graph stores NCHW. Operators that do not care about the
order of axes pass the mark on, and those that name an axis renumber it. Only where the order of elements matters, as in
a Reshape, is the tensor transposed back to the file's *plain* layout.

    file:   input -> Conv2D -> Relu -> ConcatV2(axis=3) -> Conv2D -> Reshape
    graph:  input -> Conv   -> Relu -> Concat(axis=1)   -> Conv   -> Transpose -> Reshape
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dnn import limits
from dnn.errors import error, expect
from dnn.graph import Array, GraphBuilder
from dnn.importers.opencv_layers import add_layer
from dnn.importers.translation.attributes import check_attributes
from dnn.importers.translation.folding import fold
from dnn.layers import OPERATORS, Kind

FLOAT, INTEGER, BOOLEAN = np.dtype(np.float32), np.dtype(np.int64), np.dtype(bool)
END = int(np.iinfo(np.int32).max)
"""An end for Slice that lies past any axis; its negation lies before any."""

_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}


def working_type(dtype: DTypeLike) -> np.dtype[Any]:
    """The type in which we hold a file's type. One type for all indices lets them mix with what Shape gives."""
    dtype = np.dtype(dtype)
    return FLOAT if dtype.kind == "f" else INTEGER if dtype.itemsize >= 4 else dtype


@dataclass(frozen=True, eq=False)
class TensorRef:
    """A tensor of the graph, by `name`, or a constant `array`. Sizes are not known until the Net has an input.

    `length` is a vector's, which becomes a rank when the vector is used as a shape, and `channels` an image's, where
    a convolution has fixed it. `unmoved` is the plain tensor that a moved one was made from, and `unpadded` the image
    and the (before, after) zeros that a padded one was.
    """

    name: str = ""
    rank: int | None = None
    dtype: np.dtype[Any] = FLOAT
    moved: bool = False
    array: Array | None = None
    length: int | None = None
    channels: int = 0
    unmoved: TensorRef | None = None
    unpadded: tuple[TensorRef, list[int]] | None = None

    def __post_init__(self) -> None:
        limits.check_rank(self.rank or 0)

    @staticmethod
    def of(operand: Operand) -> TensorRef:
        if isinstance(operand, TensorRef):
            return operand
        array = np.asarray(operand)
        if array.dtype == np.uint64:
            expect(array.max(initial=0) < 2**63, "uint64 constants from 2**63 up are not supported")
        array = np.require(array, working_type(array.dtype), ["ALIGNED"])  # Files pack constants with no gaps.
        return TensorRef("", array.ndim, array.dtype, array=array, length=len(array) if array.ndim == 1 else None)

    def shaped(self, rank: int | None, length: int | None = None) -> TensorRef:
        """This value, with what the rule that made it knows about its shape."""
        return self if self.array is not None else replace(self, rank=rank, length=length if rank == 1 else None)

    def rank_plus(self, change: int) -> int | None:
        return None if self.rank is None else self.rank + change

    def known_rank(self) -> int:
        if self.rank is None:
            raise error("the number of dimensions of its input is unknown: give the model's input a shape")
        return self.rank

    def axis_count(self) -> int:
        """The length of a vector that has an entry for each axis of another tensor, or 0 if that is unknown."""
        limits.check_rank(self.length or 0)
        return self.length or 0

    def constant(self, what: str) -> Array:
        if self.array is None:
            raise error(f"{what} must be constant, not computed by the network")
        return self.array

    def ints(self, what: str) -> list[int]:
        return [int(element) for element in self.constant(what).ravel()]

    def axis(self, axis: int) -> int:
        """Where the file's axis is stored."""
        if self.rank is None:
            return axis
        expect(-self.rank <= axis < self.rank, f"a tensor of {self.rank} dimensions has no axis {axis}")
        return (to_channels_last(self.rank) if self.moved else range(self.rank))[axis]


Operand: TypeAlias = TensorRef | ArrayLike


def to_channels_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def to_channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def integers(values: Sequence[int]) -> TensorRef:
    """A constant vector, of integers even if it is empty."""
    return TensorRef.of(np.array(values, INTEGER))


class Emitter:
    """Adds nodes to the builder's open layer. `channels_last` says whether the file's images are NHWC."""

    def __init__(self, builder: GraphBuilder, channels_last: bool) -> None:
        self.builder = builder
        self.channels_last = channels_last
        self.layer_name = ""

    def node(self, op: str, /, *operands: Operand | None, **attributes: Any) -> TensorRef:
        """Apply one of our operators to tensors as they are stored. The result is taken to be like the first."""
        return self.nodes(op, 1, *operands, **attributes)[0]

    def nodes(self, op: str, count: int, /, *operands: Operand | None, **attributes: Any) -> list[TensorRef]:
        check_attributes(op, attributes)
        inputs = [None if operand is None else TensorRef.of(operand) for operand in operands]
        while inputs[-1] is None:
            inputs.pop()
        if all(value is None or value.array is not None for value in inputs):
            return [
                TensorRef.of(array) for array in fold(op, count, [v.array if v else None for v in inputs], attributes)
            ]
        names = self.builder.node_with_outputs(op, [self.name(v) if v else "" for v in inputs], count, attributes)
        like = inputs[0] or TensorRef()
        dtype = BOOLEAN if op in _PREDICATES else INTEGER if op in ("Shape", "ArgMax", "ArgMin") else like.dtype
        channels = like.channels if op.endswith("Pool") or OPERATORS[op].kind is Kind.ELEMENTWISE else 0
        result = TensorRef(
            "", like.rank, attributes.get("to", dtype), like.moved, length=like.length, channels=channels
        )
        return [replace(result, name=name) for name in names]

    def opencv_layer(self, type: str, params: Mapping[str, Any], *values: TensorRef) -> TensorRef:
        """Add the nodes of one of OpenCV's layers that has no weights."""
        scratch, inputs = GraphBuilder(), [self.name(value) for value in values]
        (result,) = add_layer(scratch, self.builder.fresh_name(self.layer_name), type, params, [], inputs)
        self.builder.graph.constants.update(scratch.graph.constants)
        for _, node in scratch.graph.nodes():
            self.builder.node_with_outputs(node.op, node.inputs, node.outputs, node.attributes)
        return TensorRef(result)

    def name(self, value: TensorRef) -> str:
        """The value's tensor. A constant enters the graph here, when something first needs it."""
        return value.name or self.builder.constant(np.asarray(value.array, order="C"))

    def blob(self, operand: Operand) -> TensorRef:
        """Offer a constant to getParam and setParam, as the open layer's next blob."""
        value = TensorRef.of(operand)
        if value.array is None:
            return value
        return replace(value, name=self.builder.blob(np.asarray(value.array, order="C")))

    def plain(self, value: TensorRef) -> TensorRef:
        """The value as the file lays it out."""
        if not value.moved:
            return value
        return value.unmoved or replace(
            self.node("Transpose", value, perm=to_channels_last(value.known_rank())), moved=False
        )

    def moved(self, value: TensorRef, rank: int = 4) -> TensorRef:
        """The value with its last axis second. One of lower rank first gains leading axes, as in broadcasting."""
        if value.moved:
            expect(value.rank == rank, f"it needs a tensor of {rank} dimensions, not {value.rank}")
            return value
        own_rank = rank if value.rank is None else value.rank
        expect(own_rank <= rank, f"it needs a tensor of {rank} dimensions, not {own_rank}")
        padded = self.node("Unsqueeze", value, list(range(rank - own_rank))) if own_rank < rank else value
        result = self.node("Transpose", padded, perm=to_channels_first(rank))
        return replace(result, rank=rank, moved=True, length=None, unmoved=value if value.rank == rank else None)

    def presented(self, value: TensorRef) -> TensorRef:
        """A freshly shaped value as users expect it: NCHW if it may be an image. Plain readers skip the transpose."""
        return self.moved(value) if self.channels_last and value.rank == 4 and value.array is None else value

    def aligned(self, *operands: Operand) -> list[TensorRef]:
        """Operands that broadcast together, in one layout: moved if any of the highest rank already is."""
        values = [TensorRef.of(operand) for operand in operands]
        ranks = {value.rank for value in values if value.moved}
        rank = ranks.pop() if len(ranks) == 1 else None
        if rank and all(value.rank is not None and value.rank <= rank for value in values):
            return [value if value.rank == 0 else self.moved(value, rank) for value in values]
        return [self.plain(value) for value in values]

    def elementwise(self, op: str, /, *operands: Operand, **attributes: Any) -> TensorRef:
        """Apply an operator that broadcasts. Python numbers take the type of the tensors beside them."""
        dtype = [operand.dtype for operand in operands if isinstance(operand, TensorRef)][-1]
        values = self.aligned(*(np.array(x, dtype) if isinstance(x, int | float) else x for x in operands))
        result = self.node(op, *values, **attributes)
        if result.array is not None:
            return result
        ranks = [value.rank for value in values if value.rank is not None]
        lengths = {value.length for value in values if value.rank == 1}
        length = max(filter(None, lengths - {1}), default=None if None in lengths else 1)
        result = result.shaped(max(ranks) if len(ranks) == len(values) else None, length)
        return replace(result, moved=any(v.moved for v in values), dtype=dtype if op == "Where" else result.dtype)

    def cast(self, value: TensorRef, dtype: DTypeLike) -> TensorRef:
        return value if value.dtype == working_type(dtype) else self.node("Cast", value, to=working_type(dtype))

    def narrowed(self, value: TensorRef, dtype: DTypeLike) -> TensorRef:
        """The value as one of the file's types holds it, wrapped or rounded, but in that type's working type."""
        dtype = np.dtype(dtype)
        if dtype.itemsize >= working_type(dtype).itemsize:
            return self.cast(value, dtype)
        return self.cast(self.node("Cast", value, to=dtype), dtype)

    def converted(self, value: TensorRef, dtype: DTypeLike) -> TensorRef:
        """A cast in the file. As on x86, a float that is out of an integer type's range wraps round."""
        dtype = np.dtype(dtype)
        if value.dtype == FLOAT and dtype.kind in "iu" and dtype.itemsize <= 4:
            value = self.node("Cast", value, to=INTEGER if dtype == np.uint32 else np.dtype(np.int32))
        return self.narrowed(value, dtype)

    def on_bytes(self, value: TensorRef, scale: float, zero: np.integer[Any]) -> TensorRef:
        """The nearest reals that bytes with this scale and zero point stand for, as the integer kernels know them."""
        real = self.node("DequantizeLinear", self.node("QuantizeLinear", value, scale, zero), scale, zero)
        return replace(real, channels=value.channels)

    def shape(self, value: TensorRef) -> TensorRef:
        """The sizes, in the file's order. Only a list of indices keeps its declared length whatever the input."""
        if value.rank == 0 or (value.rank == 1 and value.length is not None and value.dtype == INTEGER):
            return integers([value.length or 0] * value.rank)
        sizes = replace(self.node("Shape", value), moved=False).shaped(1, value.rank)
        return self.pick(sizes, to_channels_last(value.known_rank())) if value.moved else sizes

    def pick(self, vector: TensorRef, places: Sequence[int]) -> TensorRef:
        return self.node("Gather", vector, integers(places), axis=0).shaped(1, len(places))

    def join(self, *vectors: Operand) -> TensorRef:
        values = [TensorRef.of(vector) for vector in vectors]
        lengths = [value.length for value in values if value.length is not None]
        return self.node("Concat", *values, axis=0).shaped(1, sum(lengths) if len(lengths) == len(values) else None)

    def reshape(self, value: TensorRef, shape: Operand) -> TensorRef:
        """Reshape in the file's order of elements, giving a plain value."""
        return self.node("Reshape", self.plain(value), shape).shaped(TensorRef.of(shape).length)
