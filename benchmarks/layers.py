"""The single layers that `sweep_layers.py` races. Each is a name, and a function that makes its ONNX model."""

import functools
import itertools
import math
import random

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class Weights(tuple):
    """The shape of a random constant. A plain tuple is the shape of an input."""


def model(op, *operands, outputs=1, **attributes):
    """An operand is an input's shape, `Weights`, a constant, or None."""
    rng, names, inputs, constants = np.random.default_rng(0), [], [], []
    for position, operand in enumerate(operands):
        names.append("" if operand is None else f"x{position}")
        if type(operand) is tuple:
            inputs.append(helper.make_tensor_value_info(names[-1], TensorProto.FLOAT, operand))
        elif operand is not None:
            array = rng.standard_normal(operand, np.float32) / 8 if isinstance(operand, Weights) else np.array(operand)
            constants.append(
                numpy_helper.from_array(array.astype("f4") if array.dtype.kind == "f" else array, names[-1])
            )
    results = [f"y{position}" for position in range(outputs)]
    node = helper.make_node(op, names, results, **attributes)
    graph = helper.make_graph([node], op, inputs, list(map(helper.make_empty_tensor_value_info, results)), constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)


def _case(op, *operands, note="", **attributes):
    shapes = ["x".join(map(str, each)) for each in operands if type(each) is tuple]
    told = [f"{name}={value}".replace(" ", "") for name, value in attributes.items()]
    name = " ".join(filter(None, [op, *shapes, note or " ".join(told)]))
    return name, functools.partial(model, op, *operands, **attributes)


def convolution(plane, inputs, outputs, kernel, groups=1, stride=1, dilation=1, padded=True, batch=1, op="Conv"):
    rank = len(plane)
    kernel = kernel if isinstance(kernel, tuple) else (kernel,) * rank
    spread = 1 if op == "Conv" else stride
    pads = [max(dilation * (taps - 1) + 1 - spread, 0) // 2 * padded for taps in kernel] * 2
    channels = (outputs, inputs // groups) if op == "Conv" else (inputs, outputs // groups)
    note = f"to {outputs} k{'x'.join(map(str, kernel))} g{groups} s{stride} d{dilation} p{max(pads)}"
    window = {"group": groups, "strides": [stride] * rank, "dilations": [dilation] * rank, "pads": pads}
    return _case(op, (batch, inputs, *plane), Weights((*channels, *kernel)), Weights((outputs,)), note=note, **window)


transposed = functools.partial(convolution, op="ConvTranspose")


def convolutions():
    for plane, channels in ((112, 112), 32), ((56, 56), 64), ((14, 14), 256), ((7, 7), 512), ((33, 47), 40):
        yield from (convolution(plane, channels, channels, kernel) for kernel in (1, 3, 5, (1, 7), (7, 1)))
        yield convolution(plane, channels, 2 * channels, 3, stride=2)
        yield from (convolution(plane, channels, channels, kernel, channels) for kernel in (3, 7))
        yield convolution(plane, channels, channels, 3, channels, stride=2)
    for dilation in 2, 12, 36:
        yield convolution((33, 33), 512, 256, 3, dilation=dilation)
        yield convolution((33, 33), 512, 512, 3, 512, dilation=dilation)
    for width, plane in itertools.product((2, 4, 8, 16, 24), ((56, 56), (14, 14))):
        yield convolution(plane, 192, 192, 3, 192 // width)
    for inputs, outputs, kernel in (1, 1, 5), (3, 3, 3), (3, 64, 3), (64, 3, 9), (32, 1, 1), (16, 2, 3), (5, 7, 3):
        yield convolution((192, 192), inputs, outputs, kernel)
    yield convolution((224, 224), 3, 64, 7, stride=2)
    yield convolution((224, 224), 3, 192, 16, stride=16, padded=False)
    yield convolution((56, 56), 32, 64, 3, 32)
    yield convolution((28, 28), 240, 60, 1, 3)
    yield convolution((28, 28), 128, 128, 31, 128)
    yield convolution((4, 4), 256, 256, 3, batch=16)
    yield convolution((256, 256), 3, 3, 5, 3)
    for length, channels in (200, 512), (16000, 32):
        yield from (convolution((length,), channels, channels, kernel) for kernel in (1, 3, 11))
        yield convolution((length,), channels, channels, 3, dilation=27)
        yield from (convolution((length,), channels, channels, kernel, channels) for kernel in (3, 31))
        yield transposed((length,), channels, channels // 2, 8, stride=4)
    yield convolution((48000,), 1, 64, 10, stride=5, padded=False)
    yield convolution((48000,), 1, 258, 256, stride=128, padded=False)
    yield convolution((48000,), 32, 1, 7)
    yield convolution((200,), 768, 768, 128, 16)
    for kernel in 1, 3, (3, 1, 1), (1, 3, 3):
        yield convolution((8, 28, 28), 64, 64, kernel)
    yield convolution((8, 28, 28), 54, 54, 3, 54)
    yield convolution((32, 32, 32), 1, 16, 3)
    yield convolution((32, 32, 32), 16, 2, 3)
    yield transposed((8, 16, 16), 64, 32, 2, stride=2)
    yield transposed((8, 16, 16), 32, 16, 4, stride=2)
    for outputs, kernel, groups, stride in (64, 2, 1, 2), (64, 4, 1, 2), (3, 4, 1, 2), (64, 3, 1, 1), (64, 4, 64, 2):
        yield transposed((64, 64), 64, outputs, kernel, groups, stride)
    yield transposed((32, 32), 64, 64, 3, 4, 2)
    yield transposed((32, 32), 21, 21, 16, 21, 8)
    yield _case("Conv", (1, 64, 56, 56), (64, 64, 3, 3), pads=[1] * 4)
    yield _case("Conv", (1, 256, 31, 31), (256, 1, 7, 7), group=256)


def random_convolutions(count, seed):
    """Layers that nobody has tuned for, each of a few million to a few hundred million products."""
    rng = random.Random(seed)
    while count:
        rank = rng.choice([1, 2, 2, 2, 3])
        plane = tuple(round(2 ** rng.uniform(*[(6, 15), (3, 8), (2, 5.5)][rank - 1])) for _ in range(rank))
        groups = rng.choice([1, 1, 1, 2, 3, 8, 32, 96])
        inputs, outputs = (groups * round(2 ** rng.uniform(0, math.log2(512 / groups))) for _ in range(2))
        kernel, stride, dilation = rng.choice([1, 2, 3, 3, 5, 7]), rng.choice([1, 1, 2]), rng.choice([1, 1, 1, 2, 6])
        op = rng.choice(["Conv"] * 4 + ["ConvTranspose"])
        products = math.prod(plane) * inputs * outputs // groups * (kernel / (stride if op == "Conv" else 1)) ** rank
        if 5e6 < products < 5e8 and math.prod(plane) * max(inputs, outputs * stride**rank) < 8e6:
            count -= 1
            yield convolution(plane, inputs, outputs, kernel, groups, stride, dilation, op=op)


def pooling():
    for op, shape in itertools.product(("MaxPool", "AveragePool"), ((1, 64, 112, 112), (1, 3, 512, 512))):
        yield _case(op, shape, kernel_shape=[2, 2], strides=[2, 2])
        yield _case(op, shape, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for op in "MaxPool", "AveragePool":
        yield _case(op, (1, 512, 20, 20), kernel_shape=[13, 13], pads=[6] * 4)
        yield _case(op, (1, 64, 16000), kernel_shape=[4], strides=[4])
        yield _case(op, (1, 32, 16, 56, 56), kernel_shape=[2, 2, 2], strides=[2, 2, 2])
        yield from (_case(f"Global{op}", shape) for shape in ((1, 64, 112, 112), (8, 2048, 7, 7)))


def products():
    for rows, terms, columns in (1, 2048, 2048), (4, 1024, 1024), (128, 768, 768), (4096, 64, 3), (4096, 3, 64):
        yield _case("MatMul", (rows, terms), Weights((terms, columns)), note=f"to {columns}")
        yield _case("MatMul", (rows, terms), (terms, columns))
    yield _case("MatMul", (12, 197, 64), (12, 64, 197))
    yield _case("MatMul", (4096, 4, 4), (4096, 4, 4))
    yield _case("MatMul", (8, 256, 256), (256, 256))
    yield _case("MatMul", Weights((256, 256)), (8, 256, 256), note="weights first")
    yield _case("MatMul", (2048, 1024), (1024,))
    yield _case("MatMul", (1024,), (1024, 2048))
    yield _case("Gemm", (256, 512), (256, 512), transB=1)
    yield _case("Gemm", (512, 256), (512, 256), (256,), transA=1, alpha=0.5)
    yield _case("Einsum", (8, 128, 64), (8, 128, 64), equation="bid,bjd->bij")
    yield _case("Einsum", (1, 100, 256), (1, 256, 32, 32), equation="bqc,bchw->bqhw")
    yield _case("Attention", (1, 8, 256, 64), (1, 8, 256, 64), (1, 8, 256, 64))
    yield _case("LSTM", (100, 1, 128), Weights((1, 1024, 128)), Weights((1, 1024, 256)), hidden_size=256)
    yield _case("GRU", (100, 8, 64), Weights((1, 384, 64)), Weights((1, 384, 128)), hidden_size=128)


def along_axes():
    for shape in (1, 64, 128, 128), (8, 2000, 21, 4):
        for axis in 1, 2, 3:
            yield from (_case(op, shape, axis=axis) for op in ("Softmax", "LogSoftmax", "ArgMax", "LpNormalization"))
            yield from (_case(op, shape, [axis], note=f"axis={axis}") for op in ("ReduceSum", "ReduceMax", "ReduceL2"))
            yield _case("CumSum", shape, axis, note=f"axis={axis}")
            yield _case("Concat", shape, shape, axis=axis)
            yield _case("Split", shape, axis=axis, num_outputs=2, outputs=2)
            yield _case("Gather", shape, np.arange(shape[axis])[::-1], axis=axis)
            yield from (
                _case("Slice", shape, [start], [end], [axis], [step], note=f"axis={axis} step={step}")
                for start, end, step in ((1, 9999, 1), (0, 9999, 2), (-1, -9999, -1))
            )
        yield from (_case("ReduceMean", shape, axes, note=f"axes={axes}") for axes in ([2, 3], [0, 2, 3], [0, 1, 2, 3]))
        for order in (0, 2, 3, 1), (0, 3, 1, 2), (0, 2, 1, 3), (0, 1, 3, 2), (3, 2, 1, 0):
            yield _case("Transpose", shape, perm=list(order))
        yield from (_case(op, shape, Weights(shape[-1:])) for op in ("LayerNormalization", "RMSNormalization"))
        channels = [Weights(shape[1:2])] * 2
        yield _case("InstanceNormalization", shape, *channels)
        yield _case("GroupNormalization", shape, *channels, num_groups=8)
    yield _case("TopK", (64, 8400), [10], outputs=2)
    yield _case("Transpose", (1, 640, 640, 3), perm=[0, 3, 1, 2])
    yield _case("Transpose", (1, 3, 640, 640), perm=[0, 2, 3, 1])


def on_images():
    shape = 1, 32, 96, 96
    for mode, scale in itertools.product(("nearest", "linear", "cubic"), (0.5, 2, 2.7)):
        yield _case("Resize", shape, None, [1.0, 1, scale, scale], note=f"{mode} by {scale}", mode=mode)
    yield _case("Resize", (1, 96, 96, 32), None, [1.0, 2, 2, 1], note="linear, channels last", mode="linear")
    yield _case("Resize", (1, 8, 24, 24, 24), None, [1.0, 1, 2, 2, 2], mode="linear")
    shape = 1, 64, 128, 128
    yield from (_case("Pad", shape, [0, 0, 2, 2] * 2, mode=mode) for mode in ("constant", "reflect", "edge"))
    yield from (_case("DepthToSpace", shape, blocksize=side, mode=mode) for side in (2, 4) for mode in ("DCR", "CRD"))
    yield _case("SpaceToDepth", shape, blocksize=2)
    yield _case("LRN", (1, 96, 55, 55), size=5)
    yield _case("GridSample", (1, 32, 96, 96), (1, 96, 96, 2))
    yield _case("Tile", (1, 64, 32, 32), [1, 2, 2, 2])
    yield _case("Expand", (1, 64, 1, 128), list(shape))
    yield _case("BatchNormalization", shape, *[np.linspace(1, 2, 64)] * 4)
    yield _case("PRelu", shape, Weights((64, 1, 1)))
    yield from (_case(op, shape) for op in ("Relu", "Sigmoid", "Tanh", "Erf", "Gelu", "Mish", "Softplus", "Exp", "Sin"))
    yield from (_case("Mul", shape, other) for other in (shape, (1, 64, 1, 1), (1, 1, 128, 128), (128, 1)))
    yield _case("Add", (100000, 3), (3,))
    yield _case("Pow", shape, 3.0)
    yield _case("Cast", shape, to=TensorProto.FLOAT16)


def cases(random_count=0, seed=0):
    families = convolutions(), pooling(), products(), along_axes(), on_images(), random_convolutions(random_count, seed)
    return dict(itertools.chain(*families))
