"""Each fast kernel against its layer's plain definition, over shapes, attributes and machines."""

import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import halidepy as hl
from dnn.kernels.fused import expansion
from dnn.kernels.machine import Machine
from dnn.scheduler_file import Choice, SchedulerFile
from tests.dnn.sketch import Sketch, compiling, machines

activations = st.sampled_from(["Relu", "Softsign"])  # one is unrolled with the tile, and one is not
batches = st.integers(1, 2)
channels = st.sampled_from([1, 3, 4, 8, 10, 16, 24, 37])


@st.composite
def windows(draw):
    """An image's height and width, and the attributes of a window that fits in it."""
    kernel, strides, dilations = (draw(st.lists(st.integers(1, most), min_size=2, max_size=2)) for most in (4, 3, 2))
    pads = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
    sizes = [least + draw(st.integers(0, more)) for least, more in zip(reach, (9, 35))]
    return sizes, {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "pads": pads}


def in_blocks(sketch, *shape):
    """An input that has been through a layer that writes blocks."""
    return sketch("Conv", sketch.input(*shape), sketch.weights(shape[1], 1, 1, 1), group=shape[1])


def by_winograd(layer):
    return SchedulerFile(kernels={layer: Choice(winograd=True)})


@compiling(0.1)
@given(batches, channels, channels, st.sampled_from([1, 1, 2, 3]), windows(), activations, machines)
def test_direct_convolution(batch, inputs, outputs, groups, window, activation, machine):
    sketch, (sizes, attributes) = Sketch(), window
    x = sketch.input(batch, inputs * groups, *sizes)
    weights = sketch.weights(outputs * groups, inputs, *attributes["kernel_shape"])
    y = sketch("Conv", x, weights, sketch.weights(outputs * groups), group=groups, **attributes)
    sketch.check(sketch(activation, y), machine=machine, winograd=False)


@compiling(0.1)
@given(batches, channels, channels, st.integers(1, 12), st.integers(1, 12), st.integers(0, 15), machines)
def test_pointwise_convolution_with_any_broadcast_operand(batch, inputs, outputs, height, width, spanned, machine):
    sketch, shape = Sketch(), (batch, outputs, height, width)
    y = sketch.conv(sketch.input(batch, inputs, height, width), inputs, outputs)
    operand = sketch.input(*(1 if spanned >> axis & 1 else size for axis, size in enumerate(shape)))
    sketch.check(sketch("Add", y, operand), machine=machine)


@compiling(0.1)
@given(batches, channels, channels, st.integers(3, 40), st.integers(3, 30), st.integers(0, 80), machines)
def test_winograd(batch, inputs, outputs, height, width, padding, machine):
    sketch, pads = Sketch(), [padding // 3**side % 3 for side in range(4)]
    x = sketch.input(batch, inputs, height, width)
    y = sketch("Conv", x, sketch.weights(outputs, inputs, 3, 3), sketch.weights(outputs), pads=pads)
    sketch.check(sketch("Relu", y), machine=machine, tolerance=5e-5, scheduler=by_winograd(y))


def test_winograd_takes_small_images_together_in_strips_that_begin_anywhere():
    sketch, machine = Sketch(), Machine(lanes=8, registers=16, cache_bytes=32768)
    y = sketch("Conv", sketch.input(5, 32, 5, 5), sketch.weights(32, 32, 3, 3), pads=[1] * 4)
    sketch.check(y, machine=machine, tolerance=5e-5, scheduler=by_winograd(y))


@compiling(0.1)
@given(batches, channels, windows(), activations, machines)
def test_depthwise_convolution(batch, count, window, activation, machine):
    sketch, (sizes, attributes) = Sketch(), window
    weights = sketch.weights(count, 1, *attributes["kernel_shape"])
    y = sketch("Conv", sketch.input(batch, count, *sizes), weights, sketch.weights(count), group=count, **attributes)
    sketch.check(sketch(activation, y), machine=machine)


@compiling(0.1)
@given(batches, channels, channels, windows(), activations, machines)
def test_expansion_and_depthwise_convolution_as_one(batch, inputs, count, window, activation, machine):
    sketch, (sizes, attributes) = Sketch(), window
    wide = sketch(activation, sketch.conv(sketch.input(batch, inputs, *sizes), inputs, count))
    weights = sketch.weights(count, 1, *attributes["kernel_shape"])
    y = sketch("Relu", sketch("Conv", wide, weights, sketch.weights(count), group=count, **attributes))
    with mock.patch.object(expansion, "saves_time", return_value=True):
        sketch.check(y, machine=machine)
        sketch.check(y, wide, machine=machine)  # a tensor that is asked for must be stored after all


@compiling(0.1)
@given(batches, channels, channels, windows(), st.integers(0, 2), activations, machines)
def test_transposed_convolution(batch, inputs, outputs, window, extra, activation, machine):
    sketch, (sizes, attributes) = Sketch(), window
    weights = sketch.weights(inputs, outputs, *attributes["kernel_shape"])
    operands = sketch.input(batch, inputs, *sizes), weights, sketch.weights(outputs)
    y = sketch(
        "ConvTranspose", *operands, output_padding=[extra % each for each in attributes["strides"]], **attributes
    )
    assert sketch.kernels(y) == ["transposed"]
    sketch.check(sketch(activation, y), machine=machine)


def test_a_layer_norm_that_is_spelt_out():
    sketch = Sketch()
    x, axes = sketch.input(2, 9, 70), sketch.constant(np.array([-1]))
    centred = sketch("Sub", x, sketch("ReduceMean", x, axes))
    variance = sketch("ReduceMean", sketch("Pow", centred, sketch.constant(np.float32(2))), axes)
    y = sketch("Div", centred, sketch("Sqrt", variance))
    assert sketch.kernels(y) == ["average"] * 2
    sketch.check(y)


@compiling(0.1)
@given(batches, channels, windows(), st.sampled_from([None, 0, 1]), st.integers(0, 1), machines)
def test_pooling(batch, count, window, count_include_pad, ceil_mode, machine):
    sketch, (sizes, attributes) = Sketch(), window
    x = in_blocks(sketch, batch, count, *sizes)
    if count_include_pad is None:
        y = sketch("MaxPool", x, ceil_mode=ceil_mode, **attributes)
    else:
        y = sketch("AveragePool", x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **attributes)
    sketch.check(y, sketch("GlobalAveragePool", x), machine=machine)


sizes = st.sampled_from([1, 2, 7, 16, 33, 100])


@compiling(0.1)
@given(sizes, sizes, sizes, st.integers(0, 1), st.integers(0, 3), activations, machines)
def test_gemm_with_packed_weights(rows, columns, terms, transposed, spanned, activation, machine):
    sketch = Sketch()
    weights = sketch.weights(columns, terms) if transposed else sketch.weights(terms, columns)
    addend = sketch.weights(rows if spanned & 1 else 1, 1 if spanned & 2 else columns)
    y = sketch("Gemm", sketch.input(rows, terms), weights, addend, alpha=0.5, beta=2.0, transB=transposed)
    sketch.check(sketch(activation, sketch("Mul", y, sketch.weights(columns))), machine=machine)


@compiling(0.1)
@given(st.lists(st.integers(1, 3), max_size=2), sizes, sizes, sizes, st.booleans(), machines)
def test_matrix_product_with_a_mask(batch, rows, columns, terms, constant, machine):
    sketch = Sketch()
    right = sketch.weights(terms, columns) if constant else sketch.input(*batch, terms, columns)
    y = sketch("MatMul", sketch.input(*batch, rows, terms), right)
    mask = sketch.input(*batch[:1], *[1] * len(batch[1:]), 1, columns)
    sketch.check(sketch("Add", y, mask), machine=machine)


@compiling(0.1)
@given(st.sampled_from([(), (3,), (2, 70)]), st.integers(16, 300), st.booleans(), machines)
def test_softmax_and_layer_normalisation(outer, length, has_bias, machine):
    sketch = Sketch()
    x = sketch.input(*outer, length)
    bias = [sketch.weights(length)] if has_bias else []
    normalized = sketch("LayerNormalization", x, sketch.weights(length), *bias, epsilon=0.01)
    sketch.check(sketch("Softmax", x), sketch("Relu", normalized), machine=machine)


def test_winograd_is_chosen_only_where_it_saves_work_and_can_be_turned_off():
    def form(count, size, **options):
        sketch = Sketch(declares=True)
        return sketch.kernels(sketch.conv(sketch.input(1, count, size, size), count, count, 3), **options)[0]

    assert form(64, 56) == "winograd"
    assert form(64, 56, winograd=False) == "convolution"
    assert form(3, 56) == "convolution"
    assert form(512, 7) == "convolution"


@pytest.mark.parametrize("target", ["x86-64-linux-avx512-avx512_skylake", "x86-64-linux-avx-avx2-fma"])
@pytest.mark.parametrize("kernel", [1, 3])
def test_accumulators_stay_in_registers(target, kernel, tmp_path):
    sketch, target = Sketch(), hl.Target(target)
    y = sketch("Relu", sketch.conv(sketch.input(1, 64, 28, 28), 64, 128, kernel))
    pipeline, params, _ = sketch.calls(y, machine=Machine.of(target), winograd=False)[1].build()
    pipeline.compile_to_assembly(str(tmp_path / "kernel.s"), params, "kernel", target)

    blocks = re.split(r"^\.LBB\w+:|^\s+j\w+\s.*", (tmp_path / "kernel.s").read_text(), flags=re.MULTILINE)
    inner_loop = max(blocks, key=lambda block: block.count("vfmadd"))
    assert inner_loop.count("vfmadd") >= target.vector_registers() * 2 // 3
    assert not re.search(r"vmov[au]ps\s+%[yz]mm\d+, [^%]", inner_loop), "a vector is stored inside the reduction"
