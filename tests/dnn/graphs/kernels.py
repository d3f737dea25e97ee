"""Layers that have fast kernels. Each function adds one to a draft, reading `x`, and gives its output."""

import math
from dataclasses import replace

from dnn.kernels.machine import Tile
from dnn.scheduler_file import Choice
from tests.dnn.graphs.draft import require
from tests.dnn.graphs.followers import broadcast_shape, follower

CHANNELS = [1, 2, 3, 4, 5, 8, 10, 16, 17, 24, 32, 37]
LENGTHS = [1, 2, 7, 16, 17, 33, 48, 70]
MOST_TERMS = 350
"""The reference backend takes a step of Python for each term of a sum."""


def window(draft, x, dilates=True):
    """The attributes of a window that fits the image, and that the padding never leaves without an element."""
    kernel, dilations, before, after = [], [], [], []
    for size in draft.shape(x)[2:]:
        taps = draft.weighted({1: 2, 2: 3, 3: 8, 4: 1, 5: 2, 8: 1})
        dilation = 2 if dilates and size > 1 and draft.chance(20) else 1
        pads = [draft.integer(0, taps - 1) for _ in range(2)] if draft.chance(70) else [0, 0]
        if (taps - 1) * dilation >= size + sum(pads):
            taps, pads = 1, [0, 0]
        for values, value in zip((kernel, dilations, before, after), (taps, dilation, *pads)):
            values.append(value)
    strides = [draft.weighted({1: 5, 2: 3, 3: 1}) for _ in kernel]
    return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": before + after}


def _bias(draft, shape):
    """A bias of zeros is dropped when it is folded, and so is a third case."""
    return draft.constant(draft.normal(*shape) * draft.chance(90)) if draft.chance(50) else ""


def _tuned(draft, y, winograd=None):
    """Sometimes choose the layer's tile, as a scheduler file can."""
    tile = Tile(draft.integer(1, 4), draft.integer(1, 8)) if draft.chance(30) else None
    draft.choices[y] = Choice(tile, winograd)
    return y


def _convolve(draft, x, outputs, group=1, kernel_shape=None, **attributes):
    shape = outputs, draft.shape(x)[1] // group, *(kernel_shape or [1] * len(draft.shape(x)[2:]))
    require(math.prod(shape[1:]) <= MOST_TERMS)
    weights = draft.weights(shape, math.prod(shape[1:]))
    return draft("Conv", x, weights, _bias(draft, [outputs]), group=group, **attributes)


def dense(draft, x):
    return _tuned(draft, _convolve(draft, x, draft.pick(CHANNELS), **window(draft, x)))


def pointwise(draft, x):
    return _tuned(draft, _convolve(draft, x, draft.pick([*CHANNELS, *draft.shape(x)[1:2] * 4])))


def grouped(draft, x):
    channels = draft.shape(x)[1]
    require(channels > 1 and draft.is_finite(x))  # A NaN may reach the neighbouring groups.
    group = draft.pick(count for count in range(2, channels + 1) if channels % count == 0)
    return _tuned(draft, _convolve(draft, x, group * draft.pick([1, 2, 3, 4, 8, 16]), group, **window(draft, x)))


def narrow_groups(draft, x):
    channels = draft.shape(x)[1]
    require(channels % 2 == 0)
    width = draft.pick(width for width in (2, 4, 8) if channels % width == 0)
    return _convolve(draft, x, channels, channels // width, **window(draft, x))


def atrous(draft, x):
    """So dilated that most taps fall in the padding."""
    rank, dilation, stride = len(draft.shape(x)) - 2, draft.pick([3, 6, 12]), draft.weighted({1: 4, 2: 1})
    attributes = {"dilations": [dilation] * rank, "pads": [dilation] * 2 * rank, "strides": [stride] * rank}
    channels = draft.shape(x)[1]
    outputs, groups = (channels, channels) if draft.chance(25) else (draft.pick(CHANNELS[5:]), 1)
    return _tuned(draft, _convolve(draft, x, outputs, groups, [3] * rank, **attributes))


def depthwise(draft, x):
    channels = draft.shape(x)[1]
    return _convolve(draft, x, channels, channels, **window(draft, x))


def winograd(draft, x):
    rank = len(draft.shape(x)) - 2
    kernel, pads = [draft.pick([1, 2, 3, 3]), 3, 3][-rank:], [draft.pick([0, 1, 1, 2]) for _ in range(2 * rank)]
    require(all(size + sum(pads[axis::rank]) >= kernel[axis] for axis, size in enumerate(draft.shape(x)[2:])))
    strides = [draft.integer(1, 2), 1, 1][-rank:]
    y = _convolve(draft, x, draft.pick(CHANNELS), kernel_shape=kernel, pads=pads, strides=strides)
    return _tuned(draft, y, winograd=True)


def inverted_residual(draft, x):
    """The two convolutions become one kernel when the tensor between them does not fit in the cache."""
    wide = _convolve(draft, x, draft.shape(x)[1] + draft.pick(CHANNELS))
    for _ in range(draft.integer(0, 2)):
        wide = follower(draft, wide)
    y = depthwise(draft, wide)
    draft.machine = replace(draft.machine, cache_bytes=max(draft.values[wide].nbytes // draft.pick([6, 16]), 64))
    return y


def separable(draft, x):
    """Likewise, for few channels of a large image, with or without an expansion."""
    require(not draft.is_spoilt)
    x = draft.input(draft.shape(x)[0], draft.pick([2, 4, 5]), draft.integer(14, 40), draft.integer(20, 45))
    wide = _convolve(draft, x, draft.pick([8, 10, 17])) if draft.chance(50) else x
    y = depthwise(draft, follower(draft, wide) if wide != x and draft.chance(50) else wide)
    y = _convolve(draft, follower(draft, y) if draft.chance(50) else y, draft.pick(CHANNELS[:6]))
    draft.machine = replace(draft.machine, cache_bytes=max(draft.values[wide].nbytes // (3 if wide == x else 33), 64))
    return y


def transposed(draft, x):
    require(draft.is_finite(x))  # A NaN may reach the outputs beside its own.
    attributes, inputs, outputs = window(draft, x), draft.shape(x)[1], draft.pick(CHANNELS)
    kernel = attributes["kernel_shape"]
    attributes["pads"] = [min(pad, (taps - 1) // 2) for pad, taps in zip(attributes["pads"], kernel * 2)]
    extra = [draft.integer(0, stride - 1) for stride in attributes["strides"]]
    require(inputs * math.prod(kernel) <= MOST_TERMS)
    group = draft.pick(count for count in range(1, inputs + 1) if inputs % count == 0) if draft.chance(30) else 1
    outputs = draft.pick([1, 2, 3, 4, 8]) if group > 1 else outputs
    weights = draft.weights((inputs, outputs, *kernel), inputs * math.prod(kernel))
    y = draft(
        "ConvTranspose", x, weights, _bias(draft, [outputs * group]), output_padding=extra, group=group, **attributes
    )
    return _tuned(draft, y)


def twin(draft, x):
    """Another convolution with the weights of an earlier one, which it may have to pack in another way."""
    first = draft.pick([dense, pointwise, depthwise, winograd])(draft, x)
    weights = draft.nodes[-1].inputs[1]
    outputs, inputs, *kernel = draft.shape(weights)
    group = draft.pick(count for count in (1, 2, 3, 4, outputs) if outputs % count == 0)
    require(not draft.is_spoilt and inputs * group <= 100)
    other = draft.input(draft.shape(x)[0], inputs * group, *(taps + draft.integer(0, 6) for taps in kernel))
    if draft.chance(20):
        draft("ConvTranspose", first, weights, strides=[draft.integer(1, 2) for _ in kernel])
    return _tuned(draft, draft("Conv", other, weights, group=group), winograd=draft.chance(50))


def on_signals_or_volumes(draft, x):
    """A few layers over one or three spatial axes, with a follower or a concatenation between them."""
    batch, channels, height, width = draft.shape(x)
    require(not draft.is_spoilt)
    if draft.chance(50):
        x = draft("Reshape", x, [0, 0, -1])
    else:
        x = draft.input(batch, channels, draft.integer(1, 5), min(height, 5), min(width, 11))
    x = draft.pick([dense, dense, grouped, narrow_groups, atrous, pointwise, depthwise, transposed, winograd])(draft, x)
    for _ in range(draft.integer(0, 2)):
        x = draft("Concat", x, x, axis=draft.integer(0, 2)) if draft.chance(15) else follower(draft, x)
        x = draft.attempt(draft.pick([dense, pointwise, depthwise, max_pool, average_pool]), x) or x
    return x


def with_weights_that_are_an_input(draft, x):
    channels, attributes, outputs = draft.shape(x)[1], window(draft, x), draft.pick(CHANNELS[:6])
    kernel = attributes["kernel_shape"]
    require(draft.is_finite(x) and not draft.is_spoilt and channels * math.prod(kernel) <= MOST_TERMS)
    if draft.chance(20):
        return draft("ConvTranspose", x, draft.input(channels, outputs, *kernel))
    group = draft.pick([1, 1, channels])
    weights = draft.input(outputs * group, channels // group, *kernel)
    return draft(
        "Conv", x, weights, draft.input(outputs * group) if draft.chance(50) else "", group=group, **attributes
    )


def in_blocks(draft, x):
    """Pooling has its fast kernel only for an image that is in blocks, as a convolution leaves it."""
    channels = draft.shape(x)[1]
    follows_convolution = any(node.op == "Conv" for node in draft.nodes)
    return x if follows_convolution or draft.chance(10) else _convolve(draft, x, channels, channels)


def max_pool(draft, x):
    draft.is_portable &= draft.is_finite(x)  # What ONNX Runtime makes of a NaN depends on where it is.
    return draft("MaxPool", in_blocks(draft, x), ceil_mode=draft.integer(0, 1), **window(draft, x))


def average_pool(draft, x):
    x = in_blocks(draft, x)
    if draft.chance(30):
        return (
            draft("GlobalAveragePool", x)
            if draft.chance(50)
            else draft("ReduceMean", x, list(range(2, len(draft.shape(x)))))
        )
    counts_padding = draft.integer(0, 1)
    attributes = window(draft, x, dilates=not counts_padding)
    return draft("AveragePool", x, ceil_mode=draft.integer(0, 1), count_include_pad=counts_padding, **attributes)


def instance_norm(draft, x):
    require(math.prod(draft.shape(x)[2:]) <= 2 * MOST_TERMS)
    return draft("InstanceNormalization", in_blocks(draft, x), *draft.normal(2, draft.shape(x)[1]), epsilon=0.1)


def gemm(draft, x):
    if len(draft.shape(x)) != 2:
        x = draft("Flatten", x, axis=draft.integer(1, len(draft.shape(x)) - 1))
    (rows, terms), columns, is_transposed = draft.shape(x), draft.pick(LENGTHS), draft.integer(0, 1)
    require(terms <= MOST_TERMS)
    weights = draft.weights((columns, terms) if is_transposed else (terms, columns), terms)
    addend = _bias(draft, [columns] if draft.chance(60) else broadcast_shape(draft, (rows, columns)))
    factors = {"alpha": draft.pick([1.0, 1.0, -0.5]), "beta": draft.pick([1.0, 1.0, 2.0, 0.0])}
    return _tuned(draft, draft("Gemm", x, weights, addend, transB=is_transposed, **factors))


def linear(draft, x):
    terms = draft.shape(x)[-1]
    require(terms <= MOST_TERMS)
    return _tuned(draft, draft("MatMul", x, draft.weights((terms, draft.pick([*LENGTHS, terms, terms])), terms)))


def product_of_tensors(draft, x):
    """As in attention, where neither operand is constant."""
    *batch, _, terms = draft.shape(x)
    require(terms <= MOST_TERMS)
    if draft.chance(15):  # The constant is on the left, or the batches broadcast.
        rows = draft.shape(x)[-2]
        return draft("MatMul", draft.weights((*batch[draft.integer(0, 1) :], draft.pick(LENGTHS), rows), rows), x)
    if draft.chance(25):
        right = draft("Transpose", x, perm=[*range(len(batch)), len(batch) + 1, len(batch)])
    else:
        right = draft.input(*batch, terms, draft.pick(LENGTHS))
    return _tuned(draft, draft("MatMul", x, right))


def attention(draft, x):
    """In the forms that exporters write: with or without heads, a scale on either side, and any kind of mask."""
    *batch, rows, width = draft.shape(x)
    require(width <= MOST_TERMS and len(batch) < 3)
    heads = draft.pick(count for count in (1, 2, 3, 4) if width % count == 0) if len(batch) == 1 else 0
    keys = x if draft.chance(50) else draft.input(*batch, draft.pick(LENGTHS), width)
    values = keys if draft.chance(50) else draft.input(*draft.shape(keys)[:-1], max(heads, 1) * draft.pick(LENGTHS[:6]))

    def parted(x):
        return draft("Transpose", draft("Reshape", x, [0, 0, heads, -1]), perm=[0, 2, 1, 3]) if heads else x

    queries, rank = parted(x), len(batch) + bool(heads) + 2
    keys = draft("Transpose", parted(keys), perm=[*range(rank - 2), rank - 1, rank - 2])
    if draft.chance(40):
        queries, keys = draft("Mul", queries, 0.5), draft("Div", keys, 3.0)
    scores = draft("MatMul", queries, keys)
    shape = draft.shape(scores)
    if draft.chance(40):
        scores = draft("Add", scores, draft.input(*broadcast_shape(draft, shape)))
    if draft.chance(25):
        scores = draft("Where", draft.normal(*shape[-draft.integer(1, 2) :]) > -0.5, scores, draft.pick([-9.0, -1e3]))
    if draft.chance(20):  # As Swin's shifted windows are masked.
        wide = draft("Reshape", scores, [1, -1, *shape[-2:]])
        scores = draft("Reshape", draft("Add", wide, draft.normal(*shape[-2:])), list(shape))
    weights = draft("Softmax", scores, axis=-1)
    y = draft("MatMul", follower(draft, weights) if draft.chance(20) else weights, parted(values))
    return draft("Reshape", draft("Transpose", y, perm=[0, 2, 1, 3]), [0, rows, -1]) if heads else y


def softmax(draft, x):
    op = "LogSoftmax" if draft.is_finite(x) and draft.chance(20) else "Softmax"
    return draft(op, x, axis=-1 if draft.chance(85) else 1)


def layer_norm(draft, x):
    axis = -1 if draft.chance(75) else -2
    shape = draft.shape(x)[axis:]
    require(math.prod(shape) <= MOST_TERMS)
    epsilon = draft.pick([1e-5, 0.1])
    gain = draft.input(*shape) if draft.chance(15) else draft.normal(*shape[draft.integer(0, len(shape) - 1) :])
    return draft("LayerNormalization", x, gain, _bias(draft, shape), axis=axis, epsilon=epsilon)


def row_mean(draft, x):
    return draft("ReduceMean", x, [-1])


ON_IMAGES = {
    dense: 3,
    pointwise: 3,
    grouped: 3,
    depthwise: 2,
    winograd: 3,
    inverted_residual: 3,
    separable: 2,
    transposed: 4,
    max_pool: 3,
    average_pool: 3,
    twin: 2,
    on_signals_or_volumes: 5,
    with_weights_that_are_an_input: 2,
    narrow_groups: 3,
    atrous: 2,
    instance_norm: 2,
}
ON_ROWS = {gemm: 2, linear: 2, product_of_tensors: 2, attention: 4, softmax: 2, layer_norm: 2, row_mean: 1}
"""How often each is drawn."""
