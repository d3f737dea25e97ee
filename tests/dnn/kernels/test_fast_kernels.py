"""Each fast kernel against its layer's plain definition, over shapes, attributes and machines."""

import re
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import halidepy as hl
from dnn.kernels.fused import expansion, separable
from dnn.kernels.machine import Machine
from dnn.kernels.rows import REDUCING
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


@pytest.mark.slow
@compiling(0.1)
@given(batches, channels, channels, st.integers(1, 12), st.integers(1, 12), st.integers(0, 15), machines)
def test_pointwise_convolution_with_any_broadcast_operand(batch, inputs, outputs, height, width, spanned, machine):
    sketch, shape = Sketch(), (batch, outputs, height, width)
    y = sketch.conv(sketch.input(batch, inputs, height, width), inputs, outputs)
    operand = sketch.input(*(1 if spanned >> axis & 1 else size for axis, size in enumerate(shape)))
    sketch.check(sketch("Add", y, operand), machine=machine)


@pytest.mark.slow
@compiling(0.1)
@given(batches, channels, channels, st.integers(3, 40), st.integers(3, 30), st.integers(0, 80), machines)
def test_winograd(batch, inputs, outputs, height, width, padding, machine):
    sketch, pads = Sketch(), [padding // 3**side % 3 for side in range(4)]
    x = sketch.input(batch, inputs, height, width)
    y = sketch("Conv", x, sketch.weights(outputs, inputs, 3, 3), sketch.weights(outputs), pads=pads)
    sketch.check(sketch("Relu", y), machine=machine, tolerance=5e-5, scheduler=by_winograd(y))


@pytest.mark.slow
def test_winograd_takes_small_images_together_in_strips_that_begin_anywhere():
    sketch, machine = Sketch(), Machine(vector_bytes=32, registers=16, cache_bytes=32768)
    y = sketch("Conv", sketch.input(5, 32, 5, 5), sketch.weights(32, 32, 3, 3), pads=[1] * 4)
    sketch.check(y, machine=machine, tolerance=5e-5, scheduler=by_winograd(y))


@pytest.mark.slow
@compiling(0.1)
@given(batches, channels, windows(), activations, machines)
def test_depthwise_convolution(batch, count, window, activation, machine):
    sketch, (sizes, attributes) = Sketch(), window
    weights = sketch.weights(count, 1, *attributes["kernel_shape"])
    y = sketch("Conv", sketch.input(batch, count, *sizes), weights, sketch.weights(count), group=count, **attributes)
    sketch.check(sketch(activation, y), machine=machine)


@pytest.mark.slow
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


@pytest.mark.slow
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
    assert sketch.kernels(y) == ["reduced"] * 2
    sketch.check(y)


@pytest.mark.slow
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


@pytest.mark.slow
@compiling(0.1)
@given(sizes, sizes, sizes, st.integers(0, 1), st.integers(0, 3), activations, machines)
def test_gemm_with_packed_weights(rows, columns, terms, transposed, spanned, activation, machine):
    sketch = Sketch()
    weights = sketch.weights(columns, terms) if transposed else sketch.weights(terms, columns)
    addend = sketch.weights(rows if spanned & 1 else 1, 1 if spanned & 2 else columns)
    y = sketch("Gemm", sketch.input(rows, terms), weights, addend, alpha=0.5, beta=2.0, transB=transposed)
    sketch.check(sketch(activation, sketch("Mul", y, sketch.weights(columns))), machine=machine)


@pytest.mark.slow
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
    assert form(3, 56) == "planar"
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


@pytest.mark.slow
@compiling(0.1)
@given(batches, st.sampled_from([2, 4, 8]), st.integers(2, 7), windows(), activations, machines)
def test_narrow_groups(batch, width, groups, window, activation, machine):
    sketch, (sizes, attributes), count = Sketch(), window, width * groups
    weights = sketch.weights(count, width, *attributes["kernel_shape"])
    y = sketch("Conv", sketch.input(batch, count, *sizes), weights, sketch.weights(count), group=groups, **attributes)
    assert (sketch.kernels(y, machine=machine) == ["narrow groups"]) == (width < machine.lanes)
    sketch.check(sketch(activation, y), machine=machine)


@pytest.mark.slow
@compiling(0.1)
@given(batches, st.integers(1, 5), st.integers(1, 8), st.integers(1, 3), windows(), st.booleans(), machines)
def test_planar_convolution(batch, inputs, outputs, groups, window, is_constant, machine):
    sketch, (sizes, attributes) = Sketch(), window
    given, outputs = (sketch.weights, min(outputs, 1)) if is_constant else (sketch.input, outputs)
    x = sketch.input(batch, inputs * groups, sizes[0], sizes[1] + 100 * is_constant)
    weights = given(outputs * groups, inputs, *attributes["kernel_shape"])
    y = sketch("Conv", x, weights, given(outputs * groups), group=groups, **attributes)
    assert is_constant or sketch.kernels(y, machine=machine) == ["planar"]
    sketch.check(sketch("Relu", y), machine=machine)


@pytest.mark.slow
@compiling(0.1)
@given(channels, st.integers(3, 14), st.integers(1, 20), st.integers(1, 35), st.integers(1, 2), st.booleans(), machines)
def test_a_dilation_that_puts_most_taps_in_the_padding(count, dilation, height, width, stride, is_depthwise, machine):
    sketch, window = Sketch(), {"dilations": [dilation] * 2, "pads": [dilation] * 4, "strides": [stride] * 2}
    weights = sketch.weights(count, 1, 3, 3) if is_depthwise else sketch.weights(24, count, 3, 3)
    y = sketch("Conv", sketch.input(2, count, height, width), weights, group=count if is_depthwise else 1, **window)
    sketch.check(y, machine=machine)


@pytest.mark.slow
@compiling(0.1)
@given(batches, channels, channels, windows(), st.booleans(), activations, machines)
def test_a_separable_convolution_or_an_inverted_residual_as_one(
    batch, count, outputs, window, expands, activation, machine
):
    sketch, (sizes, attributes) = Sketch(), window
    x = (
        sketch("Relu", sketch.conv(sketch.input(batch, 5, *sizes), 5, count))
        if expands
        else sketch.input(batch, count, *sizes)
    )
    y = sketch("Conv", x, sketch.weights(count, 1, *attributes["kernel_shape"]), group=count, **attributes)
    y = sketch.conv(sketch(activation, y), count, outputs)
    with mock.patch.object(separable, "saves_time", return_value=True):
        assert sketch.kernels(y, machine=machine) == ["separable"]
        sketch.check(y, machine=machine)


@pytest.mark.slow
@compiling(0.1)
@given(channels, st.integers(1, 3), st.integers(1, 4), st.integers(0, 2), st.integers(1, 2), machines)
def test_winograd_on_volumes(count, taps, planes, padding, stride, machine):
    sketch = Sketch()
    x = sketch.input(2, count, planes + taps - 1, 6, 9)
    y = sketch("Conv", x, sketch.weights(20, count, taps, 3, 3), pads=[padding, 1, 1] * 2, strides=[stride, 1, 1])
    sketch.check(y, machine=machine, tolerance=5e-5, scheduler=by_winograd(y))


@pytest.mark.slow
@compiling(0.1)
@given(batches, channels, st.sampled_from([1, 3, 255, 256, 257, 700]), machines)
def test_instance_norm_far_from_zero(batch, count, length, machine):
    sketch = Sketch()
    x = sketch(
        "Conv",
        sketch.input(batch, count, length),
        sketch.constant(np.ones((count, 1, 1), np.float32)),
        sketch.constant(np.full(count, 30, np.float32)),
        group=count,
    )
    y = sketch("InstanceNormalization", x, sketch.weights(count), sketch.weights(count), epsilon=0.1)
    assert sketch.kernels(y)[-1] == "instance norm"
    sketch.check(sketch("Relu", y), machine=machine, tolerance=1e-4)


@compiling(0.2)
@given(
    st.sampled_from(sorted(REDUCING)),
    st.sampled_from([[3], [2, 3], [0, 3], [0, 1, 2, 3]]),
    sizes,
    st.booleans(),
    machines,
)
def test_reductions_along_rows(op, axes, length, keeps, machine):
    sketch = Sketch()
    x = sketch.input(value=1 + sketch.random((2, 3, 2, length)) / 16)
    y = (
        sketch(op, x)
        if op.startswith("Global")
        else sketch(op, x, sketch.constant(np.array(axes)), keepdims=int(keeps))
    )
    assert sketch.kernels(y) == ["reduced"]
    sketch.check(y, machine=machine)


@pytest.mark.slow
@compiling(0.1)
@given(st.sampled_from([1, 2, 6]), st.sampled_from([16, 33, 100]), machines)
def test_normalisations_of_plain_rows(groups, length, machine):
    sketch = Sketch()
    x, gain, offset = sketch.input(2, 6, length), sketch.weights(6), sketch.weights(6)
    results = [
        sketch("GroupNormalization", x, gain, offset, num_groups=groups, epsilon=0.1),
        sketch("InstanceNormalization", x, gain, offset, epsilon=0.1),
        sketch("RMSNormalization", x, sketch.weights(length)),
    ]
    assert sketch.kernels(*results) == ["standardized"] * 3
    sketch.check(*results, machine=machine)


@pytest.mark.slow
@compiling(0.3)
@given(st.data(), machines)
def test_any_contraction_of_two_operands(data, machine):
    sketch, places = Sketch(), st.sampled_from(["lrk", "lk", "rk", "lr"])
    labels = dict(zip("abcde", data.draw(st.lists(places, min_size=2, max_size=5))))
    lengths = {label: data.draw(st.sampled_from([1, 2, 3, 19])) for label in labels}
    left, right, kept = (
        "".join(data.draw(st.permutations([each for each in labels if side in labels[each]]))) for side in "lrk"
    )
    operands = [sketch.input(*map(lengths.get, side)) for side in (left, right)]
    y = sketch("Einsum", *operands, equation=f"{left},{right}->{kept}")
    assume(np.prod(list(lengths.values())) < 20_000)
    assert sketch.kernels(y) == ["product"]
    sketch.check(sketch("Relu", y), machine=machine)


@pytest.mark.slow
@compiling(0.1)
@given(sizes, sizes, sizes, st.integers(0, 1), st.integers(0, 1), st.sampled_from([0.0, 1.0, 2.0]), machines)
def test_gemm_of_inputs(rows, columns, terms, first, second, beta, machine):
    sketch = Sketch()
    a, b = sketch.input(*(rows, terms)[:: 1 - 2 * first]), sketch.input(*(terms, columns)[:: 1 - 2 * second])
    y = sketch("Gemm", a, b, sketch.input(columns), transA=first, transB=second, alpha=0.5, beta=beta)
    assert sketch.kernels(y) == ["product"]
    sketch.check(y, machine=machine)


@pytest.mark.parametrize(
    ("left", "right"), [((20,), (20, 7)), ((3, 20), (20,)), ((20,), (2, 20, 7)), ((2, 1, 3, 20), (4, 20, 5))]
)
def test_products_with_a_vector_or_a_broadcast_batch(left, right):
    sketch = Sketch()
    y = sketch("MatMul", sketch.input(*left), sketch.input(*right))
    assert sketch.kernels(y) == ["product"]
    sketch.check(y)
