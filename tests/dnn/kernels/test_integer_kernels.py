"""The integer kernels give the reference backend's sums exactly, and the narrow floats are really stored narrow."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnn
import halidepy as hl
from dnn.backends.runner import Options, Runner
from dnn.kernels.call import Call
from dnn.kernels.machine import Machine
from dnn.net import devices
from tests.dnn.sketch import AVX2, AVX512, Sketch, compiling, counting_compilations, machines

VNNI = replace(AVX512, has_byte_dot=True)
any_machine = st.builds(replace, machines, has_byte_dot=st.booleans())
byte_types = st.sampled_from([np.uint8, np.int8])
zero_points = st.sampled_from(["none", "centred", "one", "each"])


def extreme_bytes(g, dtype, *shape):
    """Mostly the ends of the range, where a sum of two products in 16 bits would saturate."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.where(
        g.rng.random(shape) < 0.7, g.rng.choice([low, high], shape), g.rng.integers(low, high, shape)
    ).astype(dtype)


def zeros(g, kind, dtypes, outputs):
    if kind == "none":
        return []
    centre = np.array(np.iinfo(dtypes[1]).min + 128, dtypes[1])
    own = {"centred": centre, "one": extreme_bytes(g, dtypes[1]), "each": extreme_bytes(g, dtypes[1], outputs)}
    return [g.input(value=extreme_bytes(g, dtypes[0])), g.constant(own[kind])]


def kernels_of(runner):
    return list(runner.last_traces()[0].program.kernels.values())


@pytest.mark.slow
@compiling(0.3)
@given(
    machine=any_machine,
    dtypes=st.tuples(byte_types, byte_types),
    zero=zero_points,
    channels=st.sampled_from(
        [(1, 3, 8), (1, 4, 5), (1, 7, 33), (1, 32, 16), (1, 22, 40), (2, 6, 16), (3, 1, 2), (19, 1, 1)]
    ),
    plane=st.lists(st.integers(1, 13), min_size=1, max_size=3),
    window=st.tuples(st.sampled_from([1, 3]), st.integers(1, 2), st.sampled_from([1, 1, 2, 6])),
)
def test_convolutions(machine, dtypes, zero, channels, plane, window):
    g, (groups, inputs, outputs), (kernel, stride, dilation), rank = Sketch(), channels, window, len(plane)
    x = g.input(value=extreme_bytes(g, dtypes[0], 2, groups * inputs, *plane))
    weights = g.constant(extreme_bytes(g, dtypes[1], groups * outputs, inputs, *[kernel] * rank))
    attributes = {
        "strides": [stride] * rank,
        "dilations": [dilation] * rank,
        "pads": [kernel // 2 * dilation] * 2 * rank,
    }
    y = g("ConvInteger", x, weights, *zeros(g, zero, dtypes, groups * outputs), group=groups, **attributes)
    assert kernels_of(g.check(y, tolerance=0, machine=machine))[0].startswith("integer")


@pytest.mark.slow
@compiling(0.25)
@given(
    machine=any_machine,
    dtypes=st.tuples(byte_types, byte_types),
    zero=zero_points,
    sizes=st.tuples(st.sampled_from([1, 2, 7, 20]), st.sampled_from([1, 5, 32, 67]), st.sampled_from([1, 9, 64, 70])),
)
def test_products(machine, dtypes, zero, sizes):
    g, (rows, terms, columns) = Sketch(), sizes
    x, weights = g.input(value=extreme_bytes(g, dtypes[0], rows, terms)), extreme_bytes(g, dtypes[1], terms, columns)
    y = g("MatMulInteger", x, name := g.constant(weights), *zeros(g, zero, dtypes, columns))
    runner = g.check(y, tolerance=0, machine=machine)
    assert kernels_of(runner) == ["integer product"]
    np.testing.assert_array_equal(runner.last_traces()[0].trace.constants[name], weights, strict=True)


@pytest.mark.slow
@compiling(0.15)
@given(
    machine=machines,
    bits=st.sampled_from([2, 4, 8]),
    zero=st.sampled_from([None, "packed", "float"]),
    sizes=st.tuples(st.sampled_from([1, 2, 13]), st.sampled_from([16, 48, 80]), st.sampled_from([5, 32, 70])),
)
def test_weights_of_few_bits(machine, bits, zero, sizes):
    g, (rows, terms, columns) = Sketch(), sizes
    runs = -(-terms // 32)
    offsets = {"packed": extreme_bytes(g, np.uint8, columns, -(-runs * bits // 8)), "float": g.random((columns, runs))}
    inputs = [g.constant(extreme_bytes(g, np.uint8, columns, runs, 4 * bits)), g.weights(columns * runs)]
    inputs += [g.constant(offsets[zero])] if zero else []
    y = g("MatMulNBits", g.input(rows, terms), *inputs, K=terms, N=columns, block_size=32, bits=bits)
    runner = g.check(g("Relu", y), machine=machine)
    assert kernels_of(runner) == ["few bits"]
    stored = runner.last_traces()[0].program.actions[0].inputs[1].stored
    assert stored.nbytes <= (columns + 15) * runs * 4 * bits


def quantized_block(g, channels=32, side=12):
    """Two 3x3 convolutions with a sigmoid between them, in ONNX's QDQ form."""
    grid = g.constant(np.float32(0.03)), g.constant(np.uint8(100))

    def rounded(x):
        return g("DequantizeLinear", g("QuantizeLinear", x, *grid), *grid)

    def convolved(x):
        codes = g.constant(g.rng.integers(-127, 128, (channels, channels, 3, 3), np.int8))
        weights = g("DequantizeLinear", codes, g.constant(np.float32(0.005 / channels**0.5)))
        return rounded(g("Conv", x, weights, g.weights(channels), pads=[1] * 4))

    return convolved(rounded(g("Sigmoid", convolved(rounded(g.input(1, channels, side, side))))))


def calls_for(g, y, **options):
    options = Options(**options)
    runner = Runner(g.graph(y), options)
    runner.run([y], g.inputs)
    return [action for action in runner.last_traces()[0].program.actions if isinstance(action, Call)]


def assembly_of(call, target):
    pipeline, params, _ = call.build()
    return pipeline.compile_to_assembly(None, params, target=target.with_feature(hl.TargetFeature.NoAsserts))


@pytest.mark.slow
def test_tensors_stay_bytes_between_layers_and_vnni_multiplies_them():
    g, zen4 = Sketch(), hl.Target("x86-64-linux-avx512_zen4")
    assert Machine.of(zen4).has_byte_dot
    first, second = (call for call in calls_for(g, quantized_block(g), machine=VNNI) if "Direct" in repr(call.key))
    assert [each.stored.dtype for each in (*first.inputs[:2], *first.outputs)] == [np.uint8, np.int8, np.uint8]
    assert second.inputs[0].stored.storage is first.outputs[0].stored.storage
    assembly = assembly_of(first, zen4)
    loop = max(assembly.split(".LBB"), key=lambda block: block.count("vpdpbusd"))
    assert loop.count("vpdpbusd") >= 12 and not re.search(r"vpshuf|vperm|vpinsr|vpmov[sz]x|zmm\d+, .*\(%rsp", loop)
    assert re.search(r"vperm[it]2b", assembly)  # The sigmoid's table is in registers.


@pytest.mark.slow
def test_without_a_dot_product_winograd_serves_bytes_too():
    g = Sketch()
    runner = g.check(quantized_block(g, 48, 32), tolerance=0.02, machine=AVX2)
    assert kernels_of(runner) == ["integer winograd"] * 2


@pytest.mark.slow
def test_one_compilation_serves_every_size():
    g = Sketch()
    y = quantized_block(g, 8)
    runner, reference = Runner(g.graph(y), Options(check_bounds=True)), Runner(g.graph(y), Options(interpret=True))
    with counting_compilations() as traces:
        for shape in (1, 8, 12, 12), (3, 8, 1, 40), (2, 8, 23, 2):
            ours, theirs = (
                each.run([y], {"x0": np.cos(np.arange(np.prod(shape), dtype="f4")).reshape(shape)})[0]
                for each in (runner, reference)
            )
            assert np.abs(ours - theirs).max() < 0.031
    assert len(traces) == 1


def classifier(g, dtype=np.float32):
    def constant(*shape):
        return g.constant((g.random(shape) / np.prod(shape[1:]) ** 0.5).astype(dtype))

    x = g("Relu", g("Conv", g.input(value=g.random((2, 6, 9, 9)).astype(dtype)), constant(32, 6, 1, 1), constant(32)))
    x = g("Add", x, g("Conv", x, constant(32, 32, 1, 1)))
    return g("Softmax", g("Gemm", g("Flatten", g("GlobalAveragePool", x)), constant(20, 32), transB=1))


@pytest.mark.slow
def test_a_float16_file_gets_the_kernels_of_a_float32_one():
    halves, floats = Sketch(), Sketch()
    runner = halves.check(classifier(halves, np.float16), tolerance=2e-3)
    assert kernels_of(runner) == kernels_of(floats.check(classifier(floats)))


@pytest.mark.slow
@pytest.mark.parametrize("floats", ["float16", "bfloat16"])
def test_the_narrow_targets_store_blocks_and_weights_in_16_bits(floats):
    g = Sketch()
    calls = calls_for(g, y := classifier(g), machine=AVX512, floats=floats)
    second = [call for call in calls if "Direct" in repr(call.key)][1]
    assert {each.stored.dtype.name for each in (*second.inputs[:2], *second.outputs)} == {floats}
    assert ("vdpbf16ps" in assembly_of(second, hl.Target("x86-64-linux-avx512_zen4"))) == (floats == "bfloat16")
    g.check(y, tolerance=1e-2, machine=AVX512, floats=floats)


def test_without_its_instruction_bfloat16_warns_once_and_is_float32(monkeypatch):
    monkeypatch.setenv("HL_JIT_TARGET", str(hl.Target(hl.get_host_target().os, hl.get_host_target().arch, 64)))
    monkeypatch.setattr(devices, "_warned", set())
    nets = dnn.Net(), dnn.Net()
    with warnings.catch_warnings(record=True, action="always") as caught:
        for net in nets:
            net.setPreferableTarget(dnn.DNN_TARGET_CPU_BF16)
    assert [str(each.message).count("no dot product for bfloat16") for each in caught] == [1]
    assert nets[0]._options == Options()
    assert dnn.DNN_TARGET_CPU_BF16 not in dnn.getAvailableTargets(dnn.DNN_BACKEND_DEFAULT)


@pytest.mark.slow
@pytest.mark.gpu
def test_a_gpus_float16_target_stores_its_tensors_so(gpu):
    g, is_cuda = Sketch(), gpu.has_feature(hl.TargetFeature.CUDA)
    net = dnn.Net(g.graph(y := classifier(g)))
    expected = net.run(g.inputs)[y]
    net.setPreferableTarget(dnn.DNN_TARGET_CUDA_FP16 if is_cuda else dnn.DNN_TARGET_OPENCL_FP16)
    result = net.run(g.inputs)[y]
    np.testing.assert_allclose(result, expected, atol=2e-3, strict=True)
    calls = net._runner.last_traces()[0].program.actions
    assert {call.outputs[0].stored.dtype.name for call in calls[:-1]} == {"float16"}
