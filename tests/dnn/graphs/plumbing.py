"""Layers between the fast kernels, which change layouts, share memory, and lead chains under the generic schedule."""

import math

import numpy as np

from tests.dnn.graphs.draft import require
from tests.dnn.graphs.kernels import CHANNELS, MOST_TERMS, in_blocks, pointwise


def _axis(draft, x):
    """Most often the channels'."""
    return 1 if draft.chance(60) else draft.integer(0, len(draft.shape(x)) - 1)


def concatenation(draft, x):
    """Of new inputs, constants and earlier tensors, which may repeat or be parts of another concatenation."""
    axis, shape = _axis(draft, x), draft.shape(x)

    def with_size(shape, size):
        return (*shape[:axis], size, *shape[axis + 1 :])

    def part():
        fitting = [name for name in draft.computed() if with_size(draft.shape(name), 0) == with_size(shape, 0)]
        fitting = [name for name in fitting if len(draft.shape(name)) == len(shape)]
        if fitting and draft.chance(65):
            return draft.pick(fitting)
        new = with_size(shape, draft.pick(CHANNELS[: 8 if axis == 1 else 3]))
        return draft.input(*new) if draft.chance(70) else draft.normal(*new)

    return draft("Concat", *draft.shuffled([x, *(part() for _ in range(draft.integer(1, 2)))]), axis=axis)


def part(draft, x):
    axis = _axis(draft, x)
    size = draft.shape(x)[axis]
    require(size > 1)
    cut = draft.pick([draft.integer(1, size - 1), *(whole for whole in (4, 8, 16) if whole < size)])
    if draft.chance(10):
        return draft("Slice", x, [-1], [-size - 1], [axis], [-1])
    if draft.chance(50):
        return draft("Slice", x, [cut], [draft.pick([size, size + 9])], [axis], [draft.integer(1, 2)])
    return draft.pick(draft.several(2, "Split", x, [cut, size - cut], axis=axis))


def view(draft, x):
    shape = draft.shape(x)
    others = [shape, draft.shuffled(shape), (shape[0], -1), (*shape[:2], -1), (*shape[:2], -1, 1)]
    return draft("Identity", x) if draft.chance(20) else draft("Reshape", x, draft.pick(others))


def transposition(draft, x):
    return draft("Transpose", x, perm=draft.shuffled(range(len(draft.shape(x)))))


def repetition(draft, x):
    shape = draft.shape(x)
    if draft.chance(50):
        return draft("Tile", x, [draft.weighted({1: 3, 2: 1, 3: 1}) for _ in shape])
    return draft("Expand", x, [draft.integer(1, 3) if size == 1 else 1 for size in shape])


def row(draft, x):
    require(len(draft.shape(x)) > 2)
    axis = _axis(draft, x)
    return draft("Gather", x, draft.integer(-draft.shape(x)[axis], draft.shape(x)[axis] - 1), axis=axis)


def pixel_shuffle(draft, x):
    shape = draft.shape(x)
    require(len(shape) == 4 and (shape[1] % 4 == 0 or shape[2] % 2 == shape[3] % 2 == 0))
    if shape[1] % 4:
        return draft("SpaceToDepth", x, blocksize=2)
    return draft("DepthToSpace", x, blocksize=2, mode=draft.pick(["DCR", "CRD"]))


def rearrangements(draft, x):
    """Each is a view of the one before."""
    for _ in range(draft.integer(2, 4)):
        layers = draft.pick([transposition, transposition, view, view, part, repetition, row, pixel_shuffle])
        x = draft.attempt(layers, x) or x
    return x


def between_convolutions(draft, x):
    """Where a layer is most likely to stay in blocks."""
    require(len(draft.shape(x)) == 4 and draft.shape(x)[1] <= 64)
    y = draft.pick([padding, resize, resize, part, reduction])(draft, in_blocks(draft, x))
    return pointwise(draft, y)


def padding(draft, x):
    pads = [draft.integer(0, min(size - 1, 2)) for size in draft.shape(x) * 2]
    if len(pads) == 8 and draft.chance(70):
        pads[0:2] = pads[4:6] = 0, 0
    return draft("Pad", x, pads, 0.5, mode=draft.pick(["constant", "edge", "reflect"]))


def resize(draft, x):
    shape = draft.shape(x)
    require(len(shape) == 4)
    mode = "linear" if draft.is_finite(x) and draft.chance(25) else "nearest"
    mapping = draft.pick(["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"])
    rounding = draft.pick(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
    if draft.chance(40):
        mapping, rounding = "asymmetric", "floor"  # as PyTorch exports it
    if draft.chance(30):
        operands = [np.array([1.0, 1, draft.integer(1, 3), draft.integer(1, 3)])]
    elif draft.chance(65):
        operands = [np.array([1, 1, *(max(draft.integer(2, 22) / 10, 1.01 / size) for size in shape[2:])])]
    else:
        operands = ["", [*shape[:2], *(draft.integer(1, 2 * size) for size in shape[2:])]]
    return draft("Resize", x, "", *operands, mode=mode, coordinate_transformation_mode=mapping, nearest_mode=rounding)


def normalization(draft, x):
    shape = draft.shape(x)
    if len(shape) > 2 and math.prod(shape[2:]) <= MOST_TERMS and draft.chance(30):
        return draft("InstanceNormalization", x, *draft.normal(2, shape[1]), epsilon=0.1)
    require(shape[-1] <= MOST_TERMS and draft.is_finite(x))
    return draft("RMSNormalization", x, draft.normal(shape[-1])) if draft.chance(60) else draft("LogSoftmax", x)


def reduction(draft, x):
    op, axis = draft.pick(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"]), _axis(draft, x)
    axes = sorted({axis, len(draft.shape(x)) - 1}) if draft.chance(40) else [axis]
    require(math.prod(draft.shape(x)[axis] for axis in axes) <= MOST_TERMS)
    draft.is_portable &= op in ("ReduceSum", "ReduceMean") or draft.is_finite(x)  # ONNX Runtime's lose some NaNs.
    return draft(op, x, axes)


WEIGHTS = {
    concatenation: 5,
    view: 3,
    resize: 4,
    part: 2,
    transposition: 1,
    padding: 1,
    normalization: 1,
    reduction: 1,
    rearrangements: 5,
    between_convolutions: 4,
}
