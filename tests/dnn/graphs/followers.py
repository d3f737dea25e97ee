"""Elementwise layers, which fuse into the kernel before them. Each function adds some, and keeps the shape of `x`."""

import numpy as np

from dnn.layers.activations import ON_FLOATS, ON_NUMBERS
from tests.dnn.graphs.draft import require

UNARY = [*ON_FLOATS, *ON_NUMBERS, "Erfc", "Gelu", "Cast", "BitCast"]
ATTRIBUTES = {
    **{op: {"alpha": [0.3, 1.5]} for op in ("Celu", "Elu", "LeakyRelu", "Swish", "ThresholdedRelu")},
    "HardSigmoid": {"alpha": [0.2, 0.7], "beta": [0.5, 0.1]},
    "Selu": {"alpha": [1.6, 0.5], "gamma": [1.05, 2.0]},
    "Shrink": {"bias": [0.0, 0.25], "lambd": [0.5, 1.0]},
    "Gelu": {"approximate": ["none", "tanh"]},
    "Cast": {"to": [np.dtype(np.float32)]},
    "BitCast": {"to": [np.dtype(np.float32)]},
}
INTO_DOMAIN = {
    **dict.fromkeys(["Acos", "Asin", "Atanh", "Tan"], "Softsign"),
    **dict.fromkeys(["Log", "Log1p", "Reciprocal", "Sqrt"], "Softplus"),
    "Acosh": "Cosh",
}
"""For a function that has poles or is not defined everywhere, one whose values it can take."""


def broadcast_shape(draft, shape):
    """A shape that broadcasts to this one: the same, a scalar's, one for each channel or column, or any other."""
    ones = (1,) * len(shape)
    any_other = tuple(draft.pick([size, 1]) for size in shape)[draft.integer(0, len(shape) - 1) :]
    return draft.pick([shape, (), shape[1:2] + ones[2:], shape[-1:], any_other])


def _operand(draft, x):
    """A constant, a new input, or an earlier tensor, which makes a residual connection. It may be `x` itself."""
    shape = draft.shape(x)
    tensors = [*draft.computed(), *(name for name in draft.values if name.startswith("x"))]
    fitting = [name for name in tensors if _broadcasts_to(draft.shape(name), shape)]
    if fitting and draft.chance(45):
        return draft.pick(fitting)
    shape = broadcast_shape(draft, shape)
    return draft.input(*shape) if draft.chance(45) else draft.constant(draft.normal(*shape))


def _broadcasts_to(own, shape):
    return len(own) <= len(shape) and all(size in (1, other) for size, other in zip(own[::-1], shape[::-1]))


def _away_from_zero(draft, shape):
    values = draft.normal(*shape)
    return values + np.sign(values) / 2


def unary(draft, x):
    op = draft.pick(UNARY)
    if op == "Sign" and draft.aside().chance(50):
        draft.is_portable = False  # It is in another of ONNX's domains.
        return draft("ai.onnx.ml.Binarizer", x, threshold=0.25)
    if op in INTO_DOMAIN:
        x = draft(INTO_DOMAIN[op], x)
    return draft(op, x, **{name: draft.pick(options) for name, options in ATTRIBUTES.get(op, {}).items()})


def rectifier(draft, x):
    return draft(draft.pick(["Relu", "Relu", "HardSigmoid", "HardSwish"]), x)


def clip(draft, x):
    low, high = draft.pick([(0.0, 6.0), (-0.5, 0.25), (-1.0, ""), ("", 0.5)])
    # For a limit that is left out, ONNX Runtime takes the largest finite value.
    draft.is_portable &= "" not in (low, high) or not np.isinf(draft.values[x]).any()
    return draft("Clip", x, low, high)


def spelt_out_swish(draft, x):
    """A value times its own sigmoid is rewritten. Its near misses must not be."""
    gate = draft("Sigmoid", x)
    y = draft("Mul", *draft.shuffled([gate, x if draft.chance(85) else _operand(draft, x)]))
    return draft("Add", y, gate) if draft.chance(15) else y


def arithmetic(draft, x):
    op = draft.pick(["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum", "Mean"])
    count = draft.integer(0, 2) if op in ("Max", "Min", "Sum") else 1
    if op == "Mean":  # ONNX Runtime's does not broadcast.
        return draft(op, x, draft.input(*draft.shape(x)))
    return draft(op, *draft.shuffled([x, *(_operand(draft, x) for _ in range(count))]))


def affine(draft, x):
    """What folds into a layer's weights, if it varies only along their channels."""
    op, constant = (
        draft.pick(["Add", "Sub", "Mul", "Div"]),
        _away_from_zero(draft, broadcast_shape(draft, draft.shape(x))),
    )
    return draft(op, constant, x) if op != "Div" and draft.chance(30) else draft(op, x, constant)


def batch_norm(draft, x):
    channels = draft.shape(x)[1]
    gain = draft.input(channels) if draft.chance(10) else draft.normal(channels)
    # ONNX Runtime multiplies the formula out, so for an infinite gain it subtracts one infinity from another.
    draft.is_portable &= not isinstance(gain, str) or draft.is_finite(gain)
    offset, mean, variance = draft.normal(3, channels)
    return draft("BatchNormalization", x, gain, offset, mean, abs(variance) + 0.3, epsilon=draft.pick([1e-5, 0.1]))


def power(draft, x):
    """A square is rewritten as a product."""
    if draft.chance(75):
        return draft("Pow", x, draft.pick([2.0, 2.0, [2.0], 2, 3.0]))
    return draft("Pow", draft("Softplus", x), _operand(draft, x))


def remainder(draft, x):
    return draft("Mod", x, _away_from_zero(draft, broadcast_shape(draft, draft.shape(x))), fmod=1)


def prelu(draft, x):
    slope = _operand(draft, x)
    require(draft.is_finite(slope))
    return draft("PRelu", x, slope)


def through_another_type(draft, x):
    """These do not fuse, and so end a chain and begin another."""
    if draft.chance(50):
        return draft("Where", draft("Greater", x, _operand(draft, x)), x, _operand(draft, x))
    require(draft.is_finite(x))
    narrow = draft("Cast", x, to=np.dtype(draft.pick([np.float16, np.float64, np.int32])))
    return draft("Cast", narrow, to=np.dtype(np.float32))


WEIGHTS = {
    unary: 16,
    arithmetic: 7,
    affine: 4,
    spelt_out_swish: 6,
    rectifier: 4,
    batch_norm: 3,
    clip: 2,
    power: 2,
    prelu: 1,
    remainder: 1,
    through_another_type: 1,
}


def follower(draft, x):
    """Any of the above, or nothing if the one that is drawn does not suit."""
    return draft.attempt(draft.weighted(WEIGHTS), x) or x
