"""Random quantised graphs in ONNX's QDQ form, and the check of the stated bound on their results."""

from dataclasses import replace

import numpy as np

from dnn.backends.runner import Runner
from dnn.graph import Node
from tests.dnn.graphs.case import evaluate
from tests.dnn.graphs.draft import Draft, require

CHANNELS = [1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 40]


def on_grid(draft, x, like=None):
    """`x`, quantised and dequantised. The grid is that of the tensor `like`, or one that cuts a little off each end."""
    if maker := next((node for node in draft.nodes if like in node.outputs), None):
        grid = maker.inputs[1:]
    else:
        low, high = min(draft.values[x].min(), 0), max(draft.values[x].max(), 0)
        dtype, scale = draft.pick([np.uint8, np.int8]), np.float32((high - low) / 270 or 1)
        grid = draft.constant(scale), draft.constant(dtype(min(round(-low / scale), 255) + np.iinfo(dtype).min))
    return draft("DequantizeLinear", draft("QuantizeLinear", x, *grid), *grid)


def weights(draft, shape, axis):
    """Signed or not, with one grid or one for each output, and with any zero points. Some are dequantised already."""
    dtype, count = draft.pick([np.int8, np.int8, np.uint8]), draft.pick([(), shape[axis : axis + 1]])
    limits, terms = np.iinfo(dtype), np.prod(shape) // shape[axis]
    codes = draft.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    zero = np.full(count, limits.min + 128, dtype)
    zero = draft.rng.integers(limits.min, limits.max, count, dtype) if draft.chance(25) else zero
    real = draft("DequantizeLinear", codes, draft.rng.uniform(0.5, 1, count) / 70 / terms**0.5, zero, axis=axis)
    if draft.chance(15):
        draft.nodes.pop()
        return draft.constant(draft.values[real])
    return real


def _rectified(draft, x):
    return draft.pick([lambda: x, lambda: draft("Relu", x), lambda: draft("Clip", x, -0.2, 0.9)])()


def convolution(draft, x, outputs=None):
    channels, rank = draft.shape(x)[1], len(draft.shape(x)) - 2
    require(rank > 0)
    groups = 1 if outputs else draft.pick([1, 1, channels, *(n for n in (2, 3, 4) if channels % n == 0)])
    is_same_size, kernel = bool(outputs), draft.pick([1, 1, 3, 3, 3, 2, 5]) | bool(outputs)
    outputs = outputs or (groups * draft.pick([1, 1, 1, 2, 8]) if groups > 1 else draft.pick(CHANNELS))
    dilation, stride = draft.pick([1, 1, 1, 2, 5]), 1 if is_same_size else draft.pick([1, 1, 2])
    reach = (kernel - 1) * dilation
    pad = (reach + 1) // 2 if is_same_size or min(draft.shape(x)[2:]) <= reach or draft.chance(70) else 0
    filters = weights(draft, (outputs, channels // groups, *[kernel] * rank), 0)
    bias = draft.pick(["", draft.normal(outputs) / 4])
    window = {"pads": [pad] * 2 * rank, "strides": [stride] * rank, "dilations": [dilation] * rank}
    return on_grid(draft, _rectified(draft, draft("Conv", x, filters, bias, group=groups, **window)))


def residual(draft, x):
    branch = convolution(draft, x, draft.shape(x)[1])
    other = convolution(draft, x, draft.shape(x)[1]) if draft.chance(30) else x
    return on_grid(draft, _rectified(draft, draft("Add", *draft.shuffled([branch, other]))))


def concatenation(draft, x):
    parts = [convolution(draft, x, draft.pick([8, 16, 5])), draft.pick([x, activation(draft, x)])]
    return on_grid(draft, draft("Concat", *parts, axis=1), like=draft.pick([None, parts[0]]))


def pooling(draft, x):
    rank = len(draft.shape(x)) - 2
    require(rank > 0)
    pooled = draft(draft.pick(["MaxPool", "MaxPool", "AveragePool"]), x, kernel_shape=[3] * rank, pads=[1] * 2 * rank)
    return on_grid(draft, pooled, like=draft.pick([x, x, None]))


def excitation(draft, x):
    require(len(draft.shape(x)) > 2)
    gate = convolution(draft, on_grid(draft, draft("GlobalAveragePool", x)), draft.shape(x)[1])
    return on_grid(draft, draft("Mul", x, on_grid(draft, draft("HardSigmoid", gate))))


def activation(draft, x):
    y = draft(draft.pick(["Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Relu"]), x)
    return on_grid(draft, draft("Mul", x, on_grid(draft, y)) if draft.chance(50) else y)


def resize(draft, x):
    require(len(draft.shape(x)) == 4)
    larger = draft("Resize", x, "", [1.0, 1, 2, draft.pick([2, 1.5])], mode=draft.pick(["nearest", "linear"]))
    return on_grid(draft, larger, like=draft.pick([x, None]))


def rearrangement(draft, x):
    order = draft.shuffled(range(len(draft.shape(x))))
    return on_grid(draft, draft("Transpose", x, perm=order), like=x) if draft.chance(50) else draft("Flatten", x)


def product(draft, x):
    terms, columns = draft.shape(x)[-1], draft.pick([1, 7, 16, 33, 70])
    if len(draft.shape(x)) == 2 and draft.chance(60):
        y = draft("Gemm", x, weights(draft, (columns, terms), 0), draft.normal(columns), transB=1, alpha=0.75)
    else:
        y = draft("MatMul", x, weights(draft, (terms, columns), 1))
    return on_grid(draft, _rectified(draft, y))


LAYERS = {convolution: 10, residual: 3, concatenation: 2, pooling: 3, excitation: 1, activation: 3, resize: 1}
LAYERS |= {rearrangement: 2, product: 3}


def numbered_quantized_graph(number):
    draft = Draft(number)
    draft.is_spoilt, draft.machine = False, replace(draft.machine, has_byte_dot=draft.chance(50))
    plane = [draft.pick([1, 3, 7, 12, 19]) for _ in range(draft.weighted({2: 8, 1: 1, 3: 1}))]
    x = on_grid(draft, draft.input(draft.pick([1, 1, 2]), draft.pick(CHANNELS), *plane[:2], *[2] * len(plane[2:])))
    for _ in range(draft.integer(2, 4)):
        x = draft.attempt(draft.weighted(LAYERS), x) or x
    return replace(draft.finish(), also_wanted=frozenset())


def with_outputs_quantized(case):
    """A float graph, each of whose kernels must now store bytes."""
    values, nodes = dict(case.values, step=np.array(0.02, np.float32), zero=np.array(3, np.int8)), list(case.nodes)
    for name in (each for each in case.outputs if values[each].dtype == np.float32):
        nodes.append(Node("QuantizeLinear", [name, "step", "zero"], [f"{name} codes"]))
        values |= evaluate(nodes[-1], values)
    constants = case.constant_names | {"step", "zero"}
    return replace(case, nodes=tuple(nodes), values=values, constant_names=constants, also_wanted=frozenset())


def check_quantized(case):
    """Given the codes that the compiled backend had before it, each QuantizeLinear is within a step of the reference.

    Asking for every tensor of codes prevents some fusion, which must change nothing. Returns the program that ran.
    """
    codes = [node.outputs[0] for node in case.nodes if node.op == "QuantizeLinear"]
    wanted, runner = [*codes, *case.outputs], Runner(case.graph(), case.options)
    ours, values = dict(zip(wanted, runner.run(wanted, case.inputs))), dict(case.values)
    for node in case.nodes:
        values |= evaluate(node, values)
        if (name := node.outputs[0]) in codes:
            assert (ours[name].shape, ours[name].dtype) == (values[name].shape, values[name].dtype)
            steps = np.abs(ours[name].astype(int) - values[name])
            assert steps.max() <= 1, f"{name} is {steps.max()} steps out"
            values[name] = ours[name]
    for name, fused in zip(case.outputs, runner.run(case.outputs, case.inputs)):
        np.testing.assert_array_equal(fused, ours[name], name, strict=True)
        np.testing.assert_allclose(fused, values[name], rtol=0, atol=1e-5 * np.abs(values[name]).max())
    return runner.last_traces()[0].program
