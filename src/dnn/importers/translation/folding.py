"""Constant folding while a file is read: weights must be arrays by then, to be reordered and to become blobs.

Any operator can be folded by interpreting its definition, just as `dnn.trace.folding` does. What files commonly do to
weights and to shape arguments is done in NumPy, where a transpose or a reshape costs nothing.

The tracer does not use these shortcuts. It serves the reference backend, whose results must be the definitions' own,
even for a NaN or a cast that overflows. And it can leave a huge result to be computed later, where an importer must
refuse it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import halidepy as hl
from dnn import limits
from dnn.errors import error
from dnn.graph import Array, Node
from dnn.layers import Kind, Tensor, constant, operator_of


def _broadcasting(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*arrays: Array, **attributes: Any) -> Any:
        limits.check_growth(np.broadcast_shapes(*(array.shape for array in arrays)), max(a.size for a in arrays))
        return function(*arrays, **attributes)

    return apply


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _cast(x: Array, to: DTypeLike) -> Array:
    return x.astype(to)


def _reshape(x: Array, shape: Array) -> Array:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _slice(x: Array, starts: Array, ends: Array, axes: Array, steps: Array | None = None) -> Array:
    index = [slice(None)] * x.ndim
    for place, axis in enumerate(axes):
        index[axis] = slice(starts[place], ends[place], None if steps is None else steps[place])
    return x[tuple(index)]


def _gather(x: Array, indices: Array, axis: int = 0) -> Any:
    limits.check_growth((*np.delete(x.shape, axis), *indices.shape), x.size)
    return x.take(indices, axis)


def _concat(*parts: Array, axis: int) -> Array:
    distinct = {id(part): part.size for part in parts}
    limits.check_growth([sum(part.size for part in parts)], sum(distinct.values()))
    return np.concatenate(parts, axis)


def _expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, limits.check_growth(np.broadcast_shapes(x.shape, shape.tolist()), x.size))


_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "Add": _broadcasting(np.add),
    "Sub": _broadcasting(np.subtract),
    "Mul": _broadcasting(np.multiply),
    "Div": _broadcasting(_divide),
    "Max": _broadcasting(np.maximum),
    "Min": _broadcasting(np.minimum),
    "Equal": _broadcasting(np.equal),
    "Less": _broadcasting(np.less),
    "LessOrEqual": _broadcasting(np.less_equal),
    "Greater": _broadcasting(np.greater),
    "Where": _broadcasting(np.where),
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Round": np.rint,
    "Floor": np.floor,
    "Clip": _broadcasting(np.clip),
    "Cast": _cast,
    "Shape": lambda x: np.array(x.shape, np.int64),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Reshape": _reshape,
    "Unsqueeze": lambda x, axes: np.expand_dims(x, axes.tolist()),
    "Squeeze": lambda x, axes=None: x.squeeze(None if axes is None else tuple(axes)),
    "Slice": _slice,
    "Gather": _gather,
    "Concat": _concat,
    "Expand": _expand,
}


def fold(op: str, count: int, arrays: Sequence[Array | None], attributes: dict[str, Any]) -> list[Any]:
    """The first `count` results of one of our operators."""
    if op in _IN_NUMPY:
        return [_IN_NUMPY[op](*arrays, **attributes)]
    node = Node(op, ["" if array is None else "constant" for array in arrays], ["result"] * count, attributes)
    operator = operator_of(node)
    if operator.kind is Kind.HOST:
        return operator.call(operator.function, node, arrays)
    tensors = [None if array is None else constant(array) for array in arrays]
    stored = sum(tensor.size for tensor in tensors if tensor)
    return [_interpreted(tensor, stored) for tensor in operator.call(operator.function, node, tensors)]


def _interpreted(tensor: Tensor, stored: int) -> Array:
    limits.check_growth(tensor.shape, stored)
    try:
        return tensor.interpret()
    except hl.HalideError as problem:
        raise error(problem.cause) from problem
