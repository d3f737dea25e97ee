"""A Hypothesis strategy for chains of layers with random shapes and attributes, valid by construction."""

import math

import numpy as np
from hypothesis import strategies as st
from onnx import helper

from dnn.importers.onnx import read_onnx
from dnn.trace import Tracer
from tests.dnn.onnx_models import make_model, normal

LARGEST = 20_000


class Chain:
    """Each layer reads the last one's output. A layer's strategy draws from it and calls `add`."""

    def __init__(self, draw, shape):
        self.draw = draw
        self.inputs = {"x": normal(*shape)}
        self.nodes, self.constants, self.shapes = [], {}, {"x": tuple(shape)}

    def __repr__(self):
        return "\n".join([f"x{self.shapes['x']}", *map(helper.printable_node, self.nodes)])

    @property
    def last(self):
        return list(self.shapes)[-1]

    @property
    def shape(self):
        return self.shapes[self.last]

    @property
    def model(self):
        return make_model(self.nodes, self.inputs, [self.nodes[-1].output[0]], self.constants)

    def add(self, op, *operands, **attributes):
        """An operand is a tensor's name ("" for none), or the contents of a constant."""
        name = f"t{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        self.nodes.append(helper.make_node(op, [self.last, *inputs], [name], **attributes))
        trace = Tracer(read_onnx(self.model.SerializeToString()), [name]).trace(self.inputs)
        self.shapes[name] = trace.types[name].shape

    def _constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def weights(self, *shape):
        return normal(*shape, seed=len(self.constants))

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def choice(self, *options):
        return self.draw(st.sampled_from(options))

    def axis(self):
        return self.integer(-len(self.shape), len(self.shape) - 1)

    def window(self, dilate=True):
        """Attributes of a window that fits the input, and that no padding leaves without an element."""
        kernel, dilations, before, after = [], [], [], []
        for size in self.shape[2:]:
            dilation = self.integer(1, 2) if dilate and size > 1 else 1
            taps = self.integer(1, 5)
            pads = [self.integer(0, taps - 1) for _ in range(2)]
            taps = min(taps, (size + sum(pads) - 1) // dilation + 1)
            if max(pads) >= taps:
                taps, pads = 1, [0, 0]
            for values, value in zip((kernel, dilations, before, after), (taps, dilation, *pads)):
                values.append(value)
        strides = [self.integer(1, 3) for _ in kernel]
        return {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": before + after}

    def groups(self):
        return self.choice(*(n for n in range(1, self.shape[1] + 1) if self.shape[1] % n == 0))


def convolution(chain):
    window, groups = chain.window(), chain.groups()
    filters, depth = groups * chain.choice(1, 2, 5, 17), chain.shape[1] // groups
    weights = chain.weights(filters, depth, *window["kernel_shape"]) / np.float32(math.sqrt(depth))
    chain.add("Conv", weights, chain.choice("", chain.weights(filters)), group=groups, **window)


def transposed_convolution(chain):
    window, groups, width = chain.window(), chain.groups(), chain.integer(1, 3)
    window["pads"] = [min(pad, (taps - 1) // 2) for pad, taps in zip(window["pads"], window["kernel_shape"] * 2)]
    extra = [chain.integer(0, stride - 1) for stride in window["strides"]]
    weights = chain.weights(chain.shape[1], width, *window["kernel_shape"])
    chain.add("ConvTranspose", weights, chain.weights(width * groups), group=groups, output_padding=extra, **window)


def pooling(chain):
    op = chain.choice("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
    attributes = {} if "Global" in op else {**chain.window(op == "MaxPool"), "ceil_mode": chain.integer(0, 1)}
    if op == "AveragePool":
        attributes["count_include_pad"] = chain.integer(0, 1)
    chain.add(op, **attributes)


def channel_normalization(chain):
    gain, bias, mean, variance = (chain.weights(chain.shape[1]) + n for n in range(4))
    if chain.choice(True, False):
        chain.add("BatchNormalization", gain, bias, mean, abs(variance) + 0.5)
    else:
        chain.add("InstanceNormalization", gain, bias, epsilon=0.1)


def resize(chain):
    sizes = [*chain.shape[:2], *(chain.choice(size * 2, 7, 3) for size in chain.shape[2:])]
    coordinates = chain.choice("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    chain.add("Resize", "", "", sizes, mode="linear", coordinate_transformation_mode=coordinates)


def activation(chain):
    op = chain.choice("Relu", "Clip", "Sigmoid", "Tanh", "LeakyRelu", "Elu", "HardSwish", "Gelu", "Mish", "Softplus")
    chain.add(op, *([np.float32(-0.5), np.float32(1)] if op == "Clip" else []))


def arithmetic(chain):
    shape = [chain.choice(size, 1) for size in chain.shape][chain.integer(0, len(chain.shape)) :]
    earlier = [name for name, other in chain.shapes.items() if other == chain.shape]
    chain.add(chain.choice("Add", "Mul", "Sub", "Max", "PRelu"), chain.choice(*earlier, chain.weights(*shape)))


def matrix_product(chain):
    weights = chain.weights(chain.shape[-1], chain.choice(1, 7, 33))
    if len(chain.shape) == 2:
        chain.add("Gemm", weights.T.copy(), chain.weights(weights.shape[1]), transB=1, alpha=chain.choice(1.0, 0.5))
    else:
        chain.add("MatMul", weights)


def normalization(chain):
    op, axis = chain.choice("Softmax", "LogSoftmax", "LayerNormalization"), chain.axis()
    if op == "LayerNormalization":
        chain.add(op, chain.weights(*chain.shape[axis:]), chain.weights(*chain.shape[axis:]), axis=axis, epsilon=0.1)
    else:
        chain.add(op, axis=axis)


def reduction(chain):
    op = chain.choice("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "CumSum")
    if op == "CumSum":
        chain.add(op, chain.axis(), reverse=chain.integer(0, 1), exclusive=chain.integer(0, 1))
    else:
        chain.add(op, [chain.axis()], keepdims=chain.integer(len(chain.shape) == 1, 1))


def rearrangement(chain):
    order = chain.draw(st.permutations(range(len(chain.shape))))
    op = chain.choice("Transpose", "Reshape", "Flatten")
    if op == "Reshape":
        chain.add(op, [chain.shape[axis] for axis in order])
    else:
        chain.add(op, **({"perm": order} if op == "Transpose" else {"axis": chain.axis()}))


def selection(chain):
    axis = chain.axis()
    size = chain.shape[axis]
    if chain.choice(True, False):
        chain.add("Gather", [chain.integer(-size, size - 1) for _ in range(chain.integer(1, 4))], axis=axis)
    else:
        step = chain.choice(1, 2, -1, -3)
        chain.add("Slice", [chain.integer(-size, size - 1)], [step * 2**40], [axis], [step])


def growth(chain):
    if chain.choice(True, False):
        chain.add("Concat", chain.last, chain.weights(*chain.shape), axis=chain.axis())
    else:
        pads = [chain.integer(0, min(size - 1, 2)) for size in chain.shape * 2]
        chain.add("Pad", pads, np.float32(3), mode=chain.choice("constant", "reflect", "edge"))


ON_IMAGES = [convolution, convolution, transposed_convolution, pooling, channel_normalization]
ON_ANYTHING = [activation, arithmetic, matrix_product, normalization, reduction, rearrangement, selection, growth]


@st.composite
def chains(draw):
    sizes = [
        st.integers(1, 2),
        st.sampled_from([3, 1, 6, 16, 20]),
        *[st.integers(1, 11)] * draw(st.sampled_from([2, 1, 3])),
    ]
    chain = Chain(draw, draw(st.tuples(*sizes)))
    for _ in range(draw(st.integers(1, 4))):
        layers = [*ON_IMAGES * (len(chain.shape) > 2), *[resize] * (len(chain.shape) == 4), *ON_ANYTHING]
        draw(st.sampled_from(layers))(chain)
        if math.prod(chain.shape) > LARGEST or chain.shape[1:2] > (64,):
            break
    return chain
