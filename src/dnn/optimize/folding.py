"""Folding into weights: a constant factor after a convolution or a product is applied to its weights, once.

    a = Conv(x, w, bias)
    b = BatchNormalization(a, ...)        c = Conv(x, w * scale) + shift
    c = Mul(b, gain)

Each step on the left is *affine* in the one before: for each channel it is `value * scale + shift`. So is a run of
them. With a bias of 1, a batch norm that comes to `a * 2 + 3`, and a gain of 10, the scale is 20 and the shift is 50.
A batch norm that has no weights to go into still becomes one multiply-add.

This is not constant folding, which removes nodes that have only constant inputs, and is done in `dnn.trace.folding`.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.layers.activations import swish
from dnn.layers.quantization import looked_up, rescaled
from dnn.optimize.fusion import Chain, Operand, Operation
from dnn.sizes import same_shape
from dnn.trace import Constants, Step


class Affine(NamedTuple):
    """`x * scale + shift`, in float64 so that a run of them is rounded once."""

    scale: Array
    shift: Array

    def then(self, other: Affine) -> Affine:
        return Affine(self.scale * other.scale, self.shift * other.scale + other.shift)


ONE, ZERO = np.ones(()), np.zeros(())


def affine_form(step: Step, variable: str, constants: Constants) -> Affine | None:
    """The step as a function of the tensor `variable`, if it is affine and all else that it reads is constant."""
    others = [operand for operand in Operation.of(step).inputs if operand and operand.name != variable]
    if len(others) != len(step.node.inputs) - 1 or not all(operand.name in constants for operand in others):
        return None
    values = [constants[operand.name].astype(np.float64).reshape(operand.shape) for operand in others]
    with np.errstate(all="ignore"):
        match step.node.op, step.node.inputs.index(variable), values:
            case "Add", _, [term]:
                form = Affine(ONE, term)
            case "Sub", 0, [term]:
                form = Affine(ONE, -term)
            case "Mul", _, [factor]:
                form = Affine(factor, ZERO)
            case "Div", 0, [divisor]:
                form = Affine(1 / divisor, ZERO)
            case "BatchNormalization", 0, [gain, offset, mean, variance]:
                scale = gain / np.sqrt(variance + step.node.attributes.get("epsilon", 1e-5))
                form = Affine(scale, offset - mean * scale)
            case _:
                return None
    # An infinity in the weights would turn into NaN where the original arithmetic kept it.
    return form if np.isfinite(form.scale).all() and np.isfinite(form.shift).all() else None


def chain_of(head: str | None, steps: Sequence[Step], constants: Constants) -> Chain:
    """The steps as one formula. Constants that it needs are added to `constants`."""
    operations = [_operation(step, constants) for step in steps]
    for position, (gate, product) in enumerate(itertools.pairwise(steps), 1):
        if _is_swish(gate, product):  # The sigmoid stays, and costs nothing unless a later step reads it too.
            operations[position] = Operation(
                swish, operations[position - 1].inputs, product.node.outputs[0], "swish", is_costly=True
            )
    return Chain(head, tuple(operations))


def _is_swish(gate: Step, product: Step) -> bool:
    """Whether the two steps are `x * sigmoid(x)`, which exporters write as two operators."""
    factors = {*gate.node.inputs, *gate.node.outputs}
    is_half = any(each and each.dtype == np.float16 for each in gate.inputs)
    return (gate.node.op, product.node.op) == ("Sigmoid", "Mul") and not is_half and set(product.node.inputs) == factors


def _operation(step: Step, constants: Constants) -> Operation:
    """The step's formula, or a cheaper one that gives the same result."""
    operation = Operation.of(step)
    if step.node.op == "Lookup":  # Its table is an argument, so that all share their code.
        table = np.array(step.node.attributes["table"], step.node.attributes["to"])
        return operation._replace(formula=looked_up, cache_key=("Lookup", table.dtype), table=table)
    if step.node.op == "Rescale":  # A kernel may hand it integer sums as floats, and they need not go back.
        return operation._replace(formula=rescaled)
    if step.node.op == "Pow" and (power := _SMALL_POWERS.get(_float_exponent(step, constants))):
        return Operation(power[1], operation.inputs[:1], operation.output, power[0])
    if step.node.op != "BatchNormalization" or step.geometry.result != np.float32:  # type: ignore[attr-defined]
        return operation
    form = affine_form(step, step.node.inputs[0], constants)
    if form is None:
        return operation
    inputs = (operation.inputs[0], _new_constant(form.scale, constants), _new_constant(form.shift, constants))
    return Operation(lambda value, scale, shift: value * scale + shift, inputs, operation.output, "multiply-add")


_SMALL_POWERS: dict[float | None, tuple[str, Callable[[hl.Expr], hl.Expr]]] = {
    2: ("square", lambda value: value * value),
    3: ("cube", lambda value: value * value * value),
}
"""Exporters write a variance and GPT's Gelu with these, and a general power takes fifty times as long."""


def _float_exponent(step: Step, constants: Constants) -> float | None:
    exponent = constants.get(step.node.inputs[1])
    assert step.inputs[0] and step.outputs
    is_alike = same_shape(step.outputs[0].shape, step.inputs[0].shape) and step.outputs[0].dtype == np.float32
    return exponent.item() if is_alike and exponent is not None and exponent.size == 1 else None


def fold_into_weights(group: Sequence[Step], own: Affine, axis: int, constants: Constants) -> tuple[Array, Chain]:
    """The factor for each output channel's weights, and the chain of what could not be folded into them.

    The group's first step is a weighted sum, to which it applies `own`: its bias, say. `axis` is that of the output's
    channels. The chain begins by adding the shift.
    """
    first, *rest = group
    assert first.outputs
    shape, head, total = first.outputs[0].shape, first.node.outputs[0], own
    while rest and not any(head in later.node.inputs for later in rest[1:]):
        form = affine_form(rest[0], head, constants)
        if form is None or not all(_varies_only_along(axis, part) for part in form):
            break
        head, total = rest.pop(0).node.outputs[0], total.then(form)

    scale = np.broadcast_to(total.scale.ravel(), shape[axis]).astype(np.float32)
    chain = chain_of(head, rest, constants)
    if not total.shift.any():
        return scale, chain
    bias = np.array(total.shift, ndmin=len(shape))
    return scale, chain.preceded_by(operator.add, _new_constant(bias, constants))


def _varies_only_along(axis: int, array: Array) -> bool:
    return array.size == 1 or array.shape[axis] == math.prod(array.shape)


def _new_constant(array: Array, constants: Constants) -> Operand:
    name = f"\0folded {len(constants)}"
    constants[name] = array.astype(np.float32)
    return Operand(name, array.shape)
