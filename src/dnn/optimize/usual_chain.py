"""One epilogue for most layers, so that they share their machine code.

A convolution or a product is usually followed by some of three things, in this order: a bias, a residual connection
and a rectifier. Each combination would be compiled separately. So all are written as the longest one:

    relu(sum + bias)     ->     clip(sum + bias + -0.0, 0, inf)
    sum + residual       ->     clip(sum + -0.0 + residual, -inf, inf)

What is added changes no value, not even a NaN or the sign of a zero, and takes no time beside a sum of many terms.
"""

from __future__ import annotations

import math
import operator

import numpy as np

import halidepy as hl
from dnn.layers.activations import clipped
from dnn.layers.tensor import Shape
from dnn.optimize.fusion import Chain, Operand, Operation
from dnn.trace import Constants


def as_usual(chain: Chain, channels: Shape, constants: Constants) -> Chain:
    """The chain in the usual form. One that has other operations is only given a bias, if it lacks one.

    `channels` is the shape of a bias.
    """
    one = (1,) * len(channels)

    def constant(role: str, value: float, shape: Shape = one) -> Operand:
        if (name := f"\0{role} {shape}") not in constants:
            constants[name] = np.full(shape, value, np.float32)
        return Operand(name, shape)

    if not (chain.operations and chain.operations[0].cache_key is operator.add):
        chain = chain.preceded_by(operator.add, constant("no bias", -0.0, channels))
    (biased, *rest), own = chain.operations, {chain.head, *(each.output for each in chain.operations)}
    last, residual = biased.output, constant("no residual", -0.0, channels)
    low, high = constant("lowest", -math.inf), constant("highest", math.inf)

    def others(operation: Operation, *names: str) -> list[Operand | None] | None:
        """Its inputs besides the value so far. None unless it is one of these operators and they are all operands."""
        rest = [each for each in operation.inputs if not (each and each.name == last)]
        is_named = isinstance(operation.cache_key, tuple) and operation.cache_key[0] in names
        fits = is_named and len(rest) == len(operation.inputs) - 1
        return rest if fits and not any(each and each.name in own for each in rest) else None

    if rest and (added := others(rest[0], "Add", "Sum")) and len(added) == 1 and added[0]:
        residual, last = added[0], rest.pop(0).output
    if rest and (limits := others(rest[0], "Relu", "Clip")) is not None and rest[0].inputs[0] not in limits:
        given = [*limits, None, None] if rest[0].cache_key[0] == "Clip" else [constant("zero", 0.0), None]  # type: ignore[index]
        low, high, last = given[0] or low, given[1] or high, rest.pop(0).output
    if rest:
        return chain
    inputs = Operand(biased.output, ()), residual, low, high
    return Chain(chain.head, (biased, Operation(_added_and_clipped, inputs, f"{last}\0usual", "usual")), residual)


def _added_and_clipped(value: hl.Expr, residual: hl.Expr, low: hl.Expr, high: hl.Expr) -> hl.Expr:
    return hl.Expr(clipped(value + residual, low, high))
