"""Which steps have a fast form in `dnn.schedules`, and how each is handed its input and its packed weights."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

import halidepy as hl
from dnn.backends.halide_kernel import Epilogue
from dnn.backends.tracing import Step
from dnn.graph import Array
from dnn.layers.pooling import first_tap_inside, taps_inside
from dnn.layers.tensor import Shape
from dnn.layers.window import Window
from dnn.optimize.folding import ONE, ZERO, Affine, Constants, chain_of, fold_into_weights
from dnn.optimize.fusion import Chain, Operand, meaning_of
from dnn.optimize.layout import Layouts, Stored, can_be_blocked, merge_axes
from dnn.schedules import direct, expansion, product, rows, transposed, windows, winograd
from dnn.schedules.blocked import Axis, Finish, x, y
from dnn.schedules.machine import Machine
from dnn.schedules.scheduler_file import Choice, SchedulerFile


@dataclass(frozen=True)
class Options:
    interpret: bool = False
    fusion: bool = True
    winograd: bool = True
    machine: Machine | None = None
    """What to choose tiles for, if not the target itself. Any gives the same results."""
    scheduler: SchedulerFile = field(default_factory=SchedulerFile)
    gpu: hl.TargetFeature | None = None

    def target(self) -> hl.Target:
        """Only `gpu` moves a network to a GPU, whatever HL_JIT_TARGET says."""
        host = hl.get_jit_target_from_environment()
        host.set_features([hl.TargetFeature.OpenCL, hl.TargetFeature.CUDA], False)
        return host.with_feature(self.gpu) if self.gpu else host

    def chosen_machine(self) -> Machine:
        return self.machine or Machine.of(self.target())


class Packings:
    """Packed weights, shared by all the plans of a net that pack them alike, for as long as one of them lives."""

    def __init__(self) -> None:
        self._packed: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

    def get(self, weights: Array, scale: Array, axis: int, form: Hashable, pack: Callable[[Array], Array]) -> Array:
        """`pack` of the weights, scaled along an axis. A plan holds the weights too, so their id cannot be reused."""
        key = id(weights), scale.tobytes(), form
        packed = self._packed.get(key)
        if packed is None:
            factors = scale.reshape(-1, *[1] * (weights.ndim - 1 - axis))
            packed = self._packed[key] = pack(weights if (scale == 1).all() else weights * factors)
        return packed


@dataclass
class Form:
    """A fast kernel for a group's first step, and the chain that it must finish with.

    `define` must not refer to the `Forms` that made it: that cycle would keep a dropped Net's weights alive.
    """

    inputs: list[Stored]
    define: Callable[[Sequence[hl.ImageParam], Finish], hl.Func]
    chain: Chain
    blocked: bool = True
    runs: Sequence[int] = field(default=(1, 1, 1, 1, 1))
    """How the output's axes merge into the kernel's; see `merge_axes`."""
    meaning: Hashable = None
    """What decides the kernel, besides the group's first step and the chain."""


@dataclass
class Forms:
    layouts: Layouts
    constants: Constants
    packings: Packings
    machine: Machine
    options: Options

    def find(self, group: Sequence[Step]) -> Form | None:
        """Fast forms are for a CPU, float32, images of two spatial axes, and convolutions with constant weights."""
        step = group[0]
        if self.machine.is_gpu:
            return None
        tensors = [*(step.outputs or ()), *filter(None, step.inputs[:1])]
        if len(tensors) != 2 or not all(tensor.dtype == np.float32 and tensor.size for tensor in tensors):
            return None
        if step.node.op in ("Gemm", "MatMul"):
            return self._product(group)
        if step.node.op in ("Softmax", "LayerNormalization"):
            return self._along_rows(group)
        if step.node.op == "ReduceMean" and tensors[0].shape == (*tensors[1].shape[:-1], 1):
            return self._row_means(group)
        if not all(map(can_be_blocked, tensors)):
            return None
        if step.node.op in ("Conv", "ConvTranspose") and self._has_constant_weights(step):
            return self._convolution(group) if step.node.op == "Conv" else self._transposed(group)
        return self._pooling(group) if self.layouts.is_blocked(step.node.inputs[0]) else None

    def choice(self, step: Step) -> Choice:
        return self.options.scheduler.kernels.get(step.layer.name, Choice())

    def _machine_for(self, step: Step) -> Machine:
        return replace(self.machine, preferred=self.choice(step).tile)

    def _uses_winograd(self, step: Step, conv: direct.Convolution) -> bool:
        if (chosen := self.choice(step).winograd) is None:
            chosen = winograd.saves_time(conv, self.machine)
        return self.options.winograd and chosen and winograd.applies(conv)

    def _has_constant_weights(self, step: Step) -> bool:
        return all(name in self.constants for name in step.node.inputs[1:] if name)

    def _folded(self, group: Sequence[Step]) -> tuple[Array, Array, Chain]:
        """A convolution's weights, the factor for each output channel's, and the chain from its bias onwards."""
        weights, bias = (self.constants.get(name) for name in [*group[0].node.inputs, ""][1:3])
        assert weights is not None
        own = Affine(ONE, ZERO if bias is None else bias.astype(np.float64).reshape(1, -1, 1, 1))
        return weights, *fold_into_weights(group, own, 1, self.constants)

    def _depthwise(self, group: Sequence[Step]) -> tuple[windows.Window, Array, Chain]:
        conv, (weights, scale, chain) = _convolution_of(group[0]), self._folded(group)
        packed = self.packings.get(weights, scale, 0, "depthwise", lambda w: windows.pack(w, self.machine.lanes))
        return windows.Window(conv.batch, conv.inputs, conv.rows, conv.columns), packed, chain

    def _packed_directly(self, weights: Array, scale: Array, conv: direct.Convolution) -> Array:
        form = "direct", conv.groups, conv.inputs  # Groups that were merged are told apart only by their inputs.
        return self.packings.get(weights, scale, 0, form, lambda w: direct.pack(w, conv, self.machine.lanes))

    def is_expansion(self, first: Step, second: Step) -> bool:
        """Whether these are a pointwise and a depthwise convolution that are better off as one kernel."""
        if self.machine.is_gpu:
            return False
        for step in (first, second):
            is_plain = step.node.op == "Conv" and self._has_constant_weights(step) and self.choice(step) == Choice()
            if not (is_plain and step.outputs and can_be_blocked(step.outputs[0])):
                return False
        return _is_depthwise(_convolution_of(second)) and expansion.saves_time(_convolution_of(first), self.machine)

    def expansion(self, first: Sequence[Step], second: Sequence[Step]) -> Form:
        conv, (weights, scale, early) = _convolution_of(first[0]), self._folded(first)
        window, taps, chain = self._depthwise(second)
        shape, machine = _input_shape(second[0]), self.machine
        operands = [self.layouts.operand(operand, shape, True) for operand in early.operands]

        def define(params: Sequence[hl.ImageParam], finish: Finish) -> hl.Func:
            finishes = Epilogue(early, params[3:], [operand.shape for operand in operands]), finish
            return expansion.expand_and_slide(conv, window, params[0], (params[1], params[2]), finishes, machine)

        image = self.layouts.blocked(first[0].node.inputs[0])
        arrays = [image, self._packed_directly(weights, scale, conv), taps, *operands]
        return Form(arrays, define, chain, meaning=(meaning_of(first[0]), early.meaning))

    def _transposed(self, group: Sequence[Step]) -> Form | None:
        step, machine, ordinary = group[0], self._machine_for(group[0]), _convolution_of(group[0])
        if ordinary.groups > 1:
            return None
        phases = map(transposed.Phases, (ordinary.rows, ordinary.columns))
        conv = transposed.Transposed(ordinary.batch, ordinary.inputs, ordinary.outputs, *phases)
        weights, scale, chain = self._folded(group)
        form = "transposed", *((axis.stride, axis.dilation) for axis in (ordinary.rows, ordinary.columns))
        packed = self.packings.get(weights, scale, 1, form, lambda w: transposed.pack(w, conv, machine.lanes))
        arrays = [self.layouts.blocked(step.node.inputs[0]), packed]
        return Form(arrays, lambda p, finish: transposed.convolve(conv, p[0], p[1], finish, machine), chain)

    def _convolution(self, group: Sequence[Step]) -> Form:
        step, machine, lanes = group[0], self._machine_for(group[0]), self.machine.lanes
        source, conv = step.node.inputs[0], _convolution_of(step)
        if _is_depthwise(conv):
            window, packed, chain = self._depthwise(group)
            arrays = [self.layouts.blocked(source), packed]
            return Form(arrays, lambda p, finish: windows.depthwise(window, p[0], p[1], finish, machine), chain)

        weights, scale, chain = self._folded(group)
        if self._uses_winograd(step, conv):
            packed = self.packings.get(weights, scale, 0, "winograd", lambda w: winograd.pack(w, lanes))
            arrays = [self.layouts.blocked(source), packed]
            return Form(arrays, lambda p, finish: winograd.convolve(conv, p[0], p[1], finish, machine), chain)

        conv, runs = conv.with_whole_blocks(lanes), (1, 1, 1, 1, 1)
        # A few plain channels, such as a picture's three, are read where they are.
        stays_plain = conv.inputs < lanes and not self.layouts.is_blocked(source)
        image = (
            self.layouts.plain(source).reshape((*_input_shape(step), 1))
            if stays_plain
            else self.layouts.blocked(source)
        )
        plane = (conv.rows.size, conv.columns.size)
        whole_planes = all(merge_axes(operand.shape[2:], plane, [2]) for operand in chain.operands)
        if conv.rows.is_pointwise and conv.columns.is_pointwise and whole_planes:
            conv, runs = conv.as_one_row(), (1, 1, 0, 2, 1)
            image = image.reshape((*image.shape[:2], 1, math.prod(plane), image.shape[4]))
        packed = self._packed_directly(weights, scale, conv)

        def define(params: Sequence[hl.ImageParam], finish: Finish) -> hl.Func:
            return direct.convolve(conv, params[0], image.shape[4], params[1], finish, machine)

        return Form([image, packed], define, chain, runs=runs)

    def _pooling(self, group: Sequence[Step]) -> Form | None:
        step, (batch, channels, height, width) = group[0], _input_shape(group[0])
        assert step.outputs
        if step.node.op in ("MaxPool", "AveragePool") and isinstance(step.geometry, Window):
            geometry = step.geometry
        elif step.node.op in ("GlobalAveragePool", "ReduceMean") and step.outputs[0].shape == (batch, channels, 1, 1):
            geometry = Window((height, width), (1, 1), (1, 1), (0, 0), (0, 0), (height, width), (1, 1))
        else:
            return None
        window, machine = windows.Window(batch, channels, *_axes(geometry)), self.machine
        counts_padding = bool(step.node.attributes.get("count_include_pad"))

        def define(params: Sequence[hl.ImageParam], finish: Finish) -> hl.Func:
            if step.node.op == "MaxPool":
                return windows.maxima(window, params[0], first_tap_inside(geometry, (y, x)), finish, machine)
            count = hl.f32(taps_inside(geometry, (y, x), counts_padding))
            return windows.means(window, params[0], count, finish, machine)

        chain = chain_of(step.node.outputs[0], group[1:], self.constants)
        return Form([self.layouts.blocked(step.node.inputs[0])], define, chain)

    def _product(self, group: Sequence[Step]) -> Form | None:
        step, machine, attributes = group[0], self._machine_for(group[0]), group[0].node.attributes
        left, right, addend = [*step.node.inputs, ""][:3]
        assert step.inputs[1] and step.outputs
        left_shape, right_shape, shape = _input_shape(step), step.inputs[1].shape, step.outputs[0].shape
        if min(len(left_shape), len(right_shape)) < 2 or attributes.get("transA"):
            return None
        terms, columns = left_shape[-1], shape[-1]

        is_packed = right in self.constants and len(right_shape) == 2 and (not addend or addend in self.constants)
        if is_packed:
            sizes, runs = product.Product(1, math.prod(shape[:-1]), columns, terms), (0, len(shape) - 1, 1)
            beta = attributes.get("beta", 1.0)
            shift = beta * self.constants[addend].astype(np.float64) if addend and beta else ZERO
            own = Affine(ONE * attributes.get("alpha", 1.0), shift)
            scale, chain = fold_into_weights(group, own, len(shape) - 1, self.constants)
            axis = 0 if attributes.get("transB") else 1
            matrix: Stored = self.packings.get(
                self.constants[right],
                scale,
                axis,
                ("product", axis, sizes.panel_width(machine)),
                lambda weights: product.pack(weights if axis else weights.T, sizes, machine),
            )
        elif step.node.op == "MatMul" and left_shape[:-2] == right_shape[:-2]:
            sizes, runs = product.Product(math.prod(shape[:-2]), shape[-2], columns, terms), (len(shape) - 2, 1, 1)
            chain = chain_of(step.node.outputs[0], group[1:], self.constants)
            matrix = self.layouts.plain(right).reshape((sizes.batches, terms, columns))
        else:
            return None
        arrays = [self.layouts.plain(left).reshape((sizes.batches, sizes.rows, terms)), matrix]
        return Form(
            arrays,
            lambda p, finish: product.multiply(sizes, p[0], p[1], is_packed, finish, machine),
            chain,
            False,
            runs,
        )

    def _row_means(self, group: Sequence[Step]) -> Form | None:
        step, shape, machine = group[0], _input_shape(group[0]), self.machine
        sizes = rows.Rows(math.prod(shape[:-1]), math.prod(shape[-1:]))
        if sizes.length < machine.lanes:
            return None
        arrays = [self.layouts.plain(step.node.inputs[0]).reshape((sizes.count, sizes.length))]
        chain, runs = chain_of(step.node.outputs[0], group[1:], self.constants), (len(shape) - 1, 1)
        return Form(arrays, lambda p, finish: rows.average(sizes, p[0], finish, machine), chain, False, runs)

    def _along_rows(self, group: Sequence[Step]) -> Form | None:
        step, shape, machine = group[0], _input_shape(group[0]), self.machine
        axis, head = step.node.attributes.get("axis", -1) % len(shape), step.node.outputs[0]
        sizes, runs = rows.Rows(math.prod(shape[:axis]), math.prod(shape[axis:])), (axis, len(shape) - axis)
        if sizes.length < machine.lanes or (step.node.op == "Softmax" and sizes.length != shape[axis]):
            return None
        dtypes = [step.node.attributes.get("stash_type", np.float32), *(given.dtype for given in step.inputs if given)]
        if any(dtype != np.float32 for dtype in dtypes):
            return None
        arrays = [self.layouts.plain(step.node.inputs[0]).reshape((sizes.count, sizes.length))]
        chain = chain_of(head, group[1:], self.constants)
        if step.node.op == "Softmax":
            return Form(arrays, lambda p, finish: rows.softmax(sizes, p[0], finish, machine), chain, False, runs)

        for position, formula in (2, operator.add), (1, operator.mul):
            if given := [*step.inputs, None, None][position]:
                chain = chain.after(formula, Operand.of(step.node.inputs[position], given.shape, len(shape)))
        epsilon = step.node.attributes.get("epsilon", 1e-5)
        return Form(
            arrays, lambda p, finish: rows.standardize(sizes, p[0], epsilon, finish, machine), chain, False, runs
        )


def _input_shape(step: Step) -> Shape:
    assert step.inputs[0]
    return step.inputs[0].shape


def _convolution_of(step: Step) -> direct.Convolution:
    assert isinstance(step.geometry, Window) and step.outputs
    (batch, inputs, *_), outputs = _input_shape(step), step.outputs[0].shape[1]
    return direct.Convolution(batch, inputs, outputs, step.geometry.groups, *_axes(step.geometry))


def _is_depthwise(conv: direct.Convolution) -> bool:
    return conv.groups == conv.inputs == conv.outputs


def _axes(window: Window) -> tuple[Axis, Axis]:
    down, across = map(
        Axis, window.input, window.output, window.kernel, window.strides, window.dilations, window.before
    )
    return down, across
