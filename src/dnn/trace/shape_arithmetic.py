"""The small tensors in which a model does arithmetic on its own shapes, computed while tracing, as arrays of Sizes.

    s = Shape(x)                          [batch, length, 384]
    n = Gather(s, 1)                      length
    t = Concat([-1], Unsqueeze(n), [32])  [-1, length, 32]
    y = Reshape(x, t)                     the only step

These are shortcuts. A node that has no rule here is a step like any other, and if a shape then depends on its result,
the trace ends there and the rest is traced once it has run.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dnn.graph import Array
from dnn.layers import Kind
from dnn.layers.movement import Range
from dnn.sizes import Size, derived, is_fixed, is_within, maximum, minimum, select, simplified
from dnn.trace.step import Step

MOST_ELEMENTS = 64
_TYPES = tuple(map(np.dtype, (bool, np.int32, np.int64, np.float32, np.float64)))


class _NoRule(Exception):
    pass


def is_small(step: Step) -> bool:
    """Whether all of the step's tensors are short enough to be arithmetic on a shape."""
    tensors = [each for each in (*step.inputs, *(step.outputs or ())) if each]
    return all(each.dtype in _TYPES and is_fixed(*each.shape) and each.size <= MOST_ELEMENTS for each in tensors)


def evaluate(step: Step, arrays: Sequence[Array | None]) -> list[Array] | None:
    """The outputs of a step that `is_small`, or None if there is no rule for it."""
    assert step.outputs
    rule: Callable[..., Any] = _reshaped if step.kind is Kind.RESHAPE else _RULES.get(step.node.op, _elementwise)
    try:
        results = rule(step, *(None if array is None else array.astype(object) for array in arrays))
        results = results if isinstance(results, list) else [results]
        return [narrowed(np.reshape(_objects(each), out.shape), out.dtype) for each, out in zip(results, step.outputs)]
    except (_NoRule, ArithmeticError, IndexError, ValueError):
        return None  # Overflow, NaN and bad indices are the layer's business.


def narrowed(contents: Array, dtype: np.dtype[Any]) -> Array:
    """The array in its own type if no element is a Size. Otherwise it stays an array of objects."""
    if contents.dtype != object or not is_fixed(*contents.flat):
        return contents
    return np.array([simplified(each) for each in contents.flat], dtype).reshape(contents.shape)


def _objects(value: Any) -> Array:
    return np.asarray(value, object)


def _numbers(contents: Array) -> list[int]:
    if not is_fixed(*contents.flat):
        raise _NoRule
    return [int(each) for each in contents.flat]


# Movement


def _reshaped(step: Step, x: Array, *_: Array | None) -> Array:
    return x


def _gather(step: Step, x: Array, indices: Array) -> Array:
    return x.take(np.array(_numbers(indices), int), step.node.attributes.get("axis", 0))


def _slice(
    step: Step, x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Array:
    chosen = itertools.count() if axes is None else _numbers(axes)
    strides = itertools.repeat(1) if steps is None else _numbers(steps)
    for axis, start, end, stride in zip(chosen, _numbers(starts), _numbers(ends), strides):
        kept = Range.of_slice(x.shape[axis], start, end, stride)
        x = x.take(kept.start + np.arange(kept.length) * kept.step, axis)
    return x


def _split(step: Step, x: Array, *_: Array | None) -> list[Array]:
    axis = step.node.attributes.get("axis", 0)
    return np.split(x, np.cumsum([each.shape[axis] for each in step.outputs or ()])[:-1], axis)


def _filled(step: Step, x: Array) -> Array:
    assert step.outputs
    return np.broadcast_to(x, step.outputs[0].shape)


def _product(step: Step, x: Array, *_: Array | None) -> Array:
    assert step.outputs
    if step.outputs[0].size != 1 or step.outputs[0].dtype.kind != "i":
        raise _NoRule
    return _objects(math.prod(x.flat))


_RULES: dict[str, Callable[..., Array | list[Array]]] = {
    "Gather": _gather,
    "Slice": _slice,
    "Split": _split,
    "Concat": lambda step, *parts: np.concatenate(parts, step.node.attributes["axis"]),
    "Transpose": lambda step, x: x.transpose(step.node.attributes.get("perm")),
    "Expand": lambda step, x, _: _filled(step, x),
    "ConstantOfShape": lambda step, _: _filled(step, _objects(np.asarray(step.node.attributes.get("value", 0)).item())),
    "ReduceProd": _product,
}


# Arithmetic


def _divide(a: int, b: int) -> int:
    """ONNX rounds towards zero."""
    if is_within(a, least=0) and is_within(b, least=0):
        return a // b
    return -_divide(-a, b) if a < 0 else -_divide(a, -b) if b < 0 else a // b


def _compare(comparison: Callable[[Any, Any], bool], a: Any, b: Any) -> Any:
    """The answer is a Size too, of 0 or 1, unless it is always the same."""
    if is_fixed(a, b):
        return int(comparison(simplified(a), simplified(b)))
    if not any(isinstance(each, float) or (isinstance(each, Size) and each.is_real) for each in (a, b)):
        is_never = {-1: is_within(a - b, least=0), 1: is_within(a - b, most=0)}
        is_never[0] = is_within(a - b, least=1) or is_within(a - b, most=-1)
        if len(answers := {comparison(sign, 0) for sign in is_never if not is_never[sign]}) == 1:
            return int(answers.pop())
    return derived(_compare, comparison, a, b, bounds=(0, 1))


def _in_floats(function: np.ufunc, type_: type, *operands: float) -> float:
    with np.errstate(all="ignore"):
        return float(function(*map(type_, operands)))


COMPARISONS = {
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Neg": operator.neg,
    "Abs": abs,
    "Min": minimum,
    "Max": maximum,
    "And": minimum,
    "Or": maximum,
    "Not": lambda a: 1 - a,
    "Mod": lambda a, b: a % b if b else 0,
}
_ON_FLOATS: dict[str, np.ufunc] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Neg": np.negative,
    "Abs": np.abs,
    "Min": np.minimum,
    "Max": np.maximum,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Cast": np.positive,
    "Pow": np.power,
}


def _elementwise(step: Step, *operands: Array | None) -> Array:
    assert step.outputs
    op, result = step.node.op, step.outputs[0].dtype
    formula: Callable[..., Any]
    if op in COMPARISONS:
        formula = functools.partial(_compare, COMPARISONS[op])
    elif op == "Where":
        formula = select
    elif result.kind == "f" and op in _ON_FLOATS and len(operands) == _ON_FLOATS[op].nin:
        formula = functools.partial(derived, _in_floats, _ON_FLOATS[op], result.type)
    elif op == "Cast" and step.inputs[0]:
        to_integer = functools.partial(derived, int) if step.inputs[0].dtype.kind == "f" else simplified
        formula = (lambda a: _compare(operator.ne, a, 0)) if result.kind == "b" else to_integer
    elif result.kind != "f" and op in _ON_INTEGERS and not step.node.attributes.get("fmod"):
        formula = _ON_INTEGERS[op]
        if op in ("Min", "Max") and len(operands) != 2:
            raise _NoRule
    else:
        raise _NoRule
    return _objects(np.frompyfunc(formula, len(operands), 1)(*operands))
