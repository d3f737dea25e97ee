"""An exported function: what it computes, what it refuses, and how it answers a bounds query."""

import ctypes
import threading

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given

import halidepy as hl
from halidepy.ir.message import ErrorCode
from tests.exported import CBuffer, Linked, linked, needs_cc, run
from tests.programs.checks import check_linked, reference
from tests.programs.program import programs, share_of_examples

pytestmark = needs_cc
x, y, c = hl.vars("x y c")
IMAGE = np.random.default_rng(0).random((42, 53), np.float32)
GAIN = np.float32(2)


def blur():
    image, gain = hl.ImageParam(hl.Float(32), 2, "image"), hl.Param(hl.Float(32), "gain")
    gain.set_range(0.0, 4.0)
    across, out = hl.funcs("across out")
    across[x, y] = image[x, y] + image[x + 2, y]
    out[x, y] = (across[x, y] + across[x, y + 2]) * gain
    across.compute_root().parallel(y).vectorize(x, 8)
    return out.parallel(y).vectorize(x, 8), [image, gain]


def blurred(image):
    across = image[:, :-2] + image[:, 2:]
    return (across[:-2] + across[2:]) * GAIN


@pytest.fixture(scope="module")
def shared():
    with linked(*blur()) as library:
        yield library


@pytest.fixture
def library(shared):
    shared.errors.clear()
    return shared


@share_of_examples(1)
@given(programs())
def test_a_linked_library_agrees_with_the_interpreter(program):
    check_linked(program, reference(program))


@pytest.mark.parametrize("threads", [1, 2, 7, 0])
def test_any_number_of_threads_gives_the_same(library, threads):
    library.library.halide_set_num_threads(threads)
    assert library.library.halide_get_num_threads() == threads or threads == 0
    for _ in range(20):
        result = np.zeros((40, 51), np.float32)
        assert library("f", IMAGE, GAIN, result) == 0
        np.testing.assert_array_equal(result, blurred(IMAGE))


def test_many_threads_call_at_once(library):
    library.library.halide_set_num_threads(3)
    right = []

    def call(seed):
        image = np.random.default_rng(seed).random((200 + seed, 300), np.float32)
        result, expected = np.zeros((198 + seed, 298), np.float32), blurred(image)
        for turn in range(60):
            result[:] = 0
            right.append(library("f", image, GAIN, result) == 0 and np.array_equal(result, expected))
            if turn % 20 == seed:
                library.close()

    threads = [threading.Thread(target=call, args=(seed,)) for seed in range(6)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert right == [True] * 360


def changed(**fields):
    buffer = CBuffer.of(IMAGE)
    for name, value in fields.items():
        setattr(buffer, name, value)
    return buffer


def reshaped(*first_dimension):
    buffer = CBuffer.of(IMAGE)
    buffer.shape[0, :3] = first_dimension
    return buffer


@pytest.mark.parametrize(
    ("image", "code", "words"),
    [
        (None, ErrorCode.BUFFER_ARGUMENT_IS_NULL, "image is null"),
        (changed(dim=None), ErrorCode.BUFFER_ARGUMENT_IS_NULL, "image's dim is null"),
        (IMAGE.astype(np.float64), ErrorCode.BAD_TYPE, "image must hold f32"),
        (IMAGE.view(np.int32), ErrorCode.BAD_TYPE, "type code 0 with 32 bits"),
        (IMAGE[0], ErrorCode.BAD_DIMENSIONS, "image must have 2 dimensions, but it has 1"),
        (IMAGE[:, ::-1], ErrorCode.CONSTRAINT_VIOLATED, "image's stride.0 is -1"),
        (IMAGE[:, :-1], ErrorCode.ACCESS_OUT_OF_BOUNDS, "image is read from 0 to 52 in dimension 0"),
        (reshaped(0, -1, 1), ErrorCode.BUFFER_EXTENTS_NEGATIVE, "image's extent.0 is -1"),
        (reshaped(2**31 - 5, 53, 1), ErrorCode.BUFFER_EXTENTS_TOO_LARGE, "image has coordinates beyond"),
        (changed(host=IMAGE.ctypes.data + 1), ErrorCode.UNALIGNED_HOST_PTR, "image's host pointer"),
        (changed(host=None, device=1), ErrorCode.HOST_IS_NULL, "image's host pointer is null"),
        (changed(flags=2), ErrorCode.DEVICE_DIRTY_WITH_NO_DEVICE_SUPPORT, "image has changes on a device"),
    ],
)
def test_a_wrong_buffer_gives_a_code_and_one_message(library, image, code, words):
    result = np.zeros((40, 51), np.float32)
    assert library("f", image, GAIN, result) == code
    assert len(library.errors) == 1 and words in library.errors[0]
    assert not result.any()


@pytest.mark.parametrize(("gain", "code"), [(-1, ErrorCode.PARAM_TOO_SMALL), (5, ErrorCode.PARAM_TOO_LARGE)])
def test_a_scalar_is_kept_in_its_range(library, gain, code):
    assert library("f", IMAGE, np.float32(gain), np.zeros((40, 51), np.float32)) == code
    assert f"gain is {gain:f}" in library.errors[0]


def test_a_bounds_query_gives_the_shape_of_the_input(library):
    image, result = CBuffer.query(np.uint8, 0, 0), hl.Buffer(hl.Float(32), [10, 20])
    result.set_min([-3, 5])
    assert library("f", image, GAIN, result) == 0
    assert image.shape[:, :3].tolist() == [[-3, 12, 1], [5, 22, 12]]
    assert image.type == CBuffer.of(IMAGE).type


def test_a_bounds_query_meets_the_constraints():
    image = hl.ImageParam(hl.UInt(8), 3, "image")
    image.dim(0).set_stride(3).dim(2).set_stride(1).set_bounds(0, 3)
    table = hl.Buffer(np.arange(5, dtype=np.uint8))
    out = hl.lambda_func(x, y, image[x, y, 1] + table[0]).bound(y, 0, 4).vectorize(x, 8, hl.TailStrategy.RoundUp)
    with linked(out, [image]) as library:
        source, result = CBuffer.query(np.uint8, 0, 0, 0), CBuffer.query(np.uint8, 10, 2)
        assert library("f", source, result) == 0
    assert result.shape[:, :3].tolist() == [[0, 16, 1], [0, 4, 16]]
    assert source.shape[:, :3].tolist() == [[0, 16, 3], [0, 4, 48], [0, 3, 1]]


def test_the_features_that_leave_checks_out():
    target = hl.Target("host-no_bounds_query")
    with linked(*blur(), target=target) as library:
        assert library("f", changed(host=None), GAIN, np.zeros((40, 51), np.float32)) == ErrorCode.HOST_IS_NULL
    with linked(*blur(), target=hl.Target("host-no_asserts")) as library:
        result = np.zeros((40, 51), np.float32)
        assert library("f", IMAGE.view(np.int32), GAIN, result) == 0
        np.testing.assert_array_equal(result, blurred(IMAGE))


def test_a_stride_may_be_left_free():
    out, (image, gain) = blur()
    image.dim(0).set_stride(hl.Expr())
    result = np.zeros((40, 51), np.float32)
    with linked(out, [image, gain]) as library:
        assert library("f", IMAGE[:, ::-1], GAIN, result) == 0
    np.testing.assert_array_equal(result, blurred(IMAGE[:, ::-1]))


def test_scalars_of_every_type_are_passed_by_value():
    values = [
        ctypes.c_bool(True),
        ctypes.c_int8(-3),
        ctypes.c_uint8(200),
        ctypes.c_int16(-300),
        ctypes.c_uint32(2**32 - 1),
    ]
    values += [ctypes.c_int64(-(2**40)), ctypes.c_float(0.5), ctypes.c_double(0.1), ctypes.c_int32(-7)]
    types = (
        hl.Bool(),
        hl.Int(8),
        hl.UInt(8),
        hl.Int(16),
        hl.UInt(32),
        hl.Int(64),
        hl.Float(32),
        hl.Float(64),
        hl.Int(32),
    )
    params, result = list(map(hl.Param, types)), np.zeros(len(values))
    out = hl.lambda_func(x, hl.mux(x, list(map(hl.f64, params))))
    with linked(out, params) as library:
        assert library.library.f(*values, ctypes.byref(CBuffer.of(result))) == 0
    assert result.tolist() == [each.value for each in values]


@pytest.mark.parametrize("target", ["host", "x86-64-linux"])
def test_mathematics_and_narrow_floats(target):
    image, half, brain = hl.ImageParam(hl.Float(32), 2), hl.Param(hl.Float(16)), hl.Param(hl.BFloat(16))
    value = image[x, y] * 9 - 4
    wide = hl.f64(value)
    parts = [each(v) for each in (hl.floor, hl.ceil, hl.round, hl.trunc, hl.sin, hl.exp) for v in (value, wide)]
    parts += [
        value % 1.5,
        wide % 1.5,
        hl.sqrt(hl.abs(value)),
        hl.f16(value) * half,
        hl.bf16(value) * brain,
        hl.f16(wide),
    ]
    out = hl.lambda_func(x, y, sum(hl.f64(hl.strict_float(part)) for part in parts)).vectorize(x, 4)
    image.set(hl.Buffer(IMAGE)), half.set(1.5), brain.set(3.0)
    result = np.zeros(IMAGE.shape)
    with linked(out, [image, half, brain], target=hl.Target(target)) as library:
        assert library("f", IMAGE, np.float16(1.5), ml_dtypes.bfloat16(3), result) == 0
    np.testing.assert_allclose(result, hl.interpret(out, list(IMAGE.shape[::-1])), atol=1e-4)


@pytest.mark.parametrize("rows", [2, 300])
@pytest.mark.parametrize("kind", ["static_library", "object", "assembly"])
def test_a_buffer_that_is_no_argument_goes_into_the_code(rows, kind, tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (rows, 100), np.uint8)
    table = hl.Buffer(values[::-1, ::2])
    table.set_min([-5, 0])
    path = tmp_path / f"f{hl.OutputFileType[kind].value}"
    hl.lambda_func(x, y, table[x - 5, y]).compile_to({hl.OutputFileType[kind]: path}, [], "f")
    result = np.zeros((rows, 50), np.uint8)
    assert Linked(path)("f", result) == 0
    np.testing.assert_array_equal(result, values[::-1, ::2])


def test_prints_and_requirements_keep_the_users_words(capfd):
    limit = hl.Param(hl.Int(32), 'li"mit%s')
    shown = hl.print_when(x == 2, x, "100% {sure} é\\", x > 1, x * 0.5)
    out = hl.lambda_func(x, hl.require(x < limit, shown, "%n at", x)).vectorize(x, 4).parallel(x)
    with linked(out, [limit], target=hl.Target("host-user_context")) as library:
        context, result = np.uint64(1234), np.zeros(64, np.int32)
        assert library("f", context, np.int32(64), result) == 0
        assert capfd.readouterr().out == "2 100% {sure} é\\ true 1.000000\n"
        assert library("f", context, np.int32(63), result) == ErrorCode.REQUIREMENT_FAILED
    assert len(library.errors) == 1 and "%n at 63" in library.errors[0] and library.context == 1234


def test_an_allocator_of_the_programs_own_gets_everything_back(library):
    blocks, sizes = {}, []

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    def allocate(_, size):
        if len(sizes) == 1:
            return None
        sizes.append(size)
        block = np.empty(size, np.uint8)
        return blocks.setdefault(block.ctypes.data, block).ctypes.data

    free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(lambda _, address: blocks.pop(address))
    setters = library.library.halide_set_custom_malloc, library.library.halide_set_custom_free
    for setter in setters:
        setter.restype, setter.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    old = [setter(ctypes.cast(new, ctypes.c_void_p)) for setter, new in zip(setters, (allocate, free))]
    try:
        codes = [library("f", IMAGE, GAIN, np.zeros((40, 51), np.float32)) for _ in range(2)]
    finally:
        [setter(each) for setter, each in zip(setters, old)]
    assert codes == [0, ErrorCode.OUT_OF_MEMORY] and not blocks and "across" in library.errors[0]


SHIFT = """
#include "f.h"
int NAME(halide_buffer_t *in, int16_t distance, halide_buffer_t *out) {
    if (!in->host) {
        for (int d = 0; d < 2; d++) in->dim[d] = out->dim[d];
        in->dim[0].min += distance;
        return 0;
    }
    if (distance == 0) return 7;
    for (int y = out->dim[1].min; y < out->dim[1].min + out->dim[1].extent; y++)
        for (int x = out->dim[0].min; x < out->dim[0].min + out->dim[0].extent; x++)
            ((int32_t *)out->host)[x - out->dim[0].min + (y - out->dim[1].min) * out->dim[1].stride] =
                ((int32_t *)in->host)[x + distance - in->dim[0].min + (y - in->dim[1].min) * in->dim[1].stride];
    return 0;
}
"""


def with_extern_stage(folder, symbol):
    distance, (ramp, shifted, out) = hl.Param(hl.Int(16), "distance"), hl.funcs("ramp shifted out")
    ramp[x, y] = x + 100 * y
    shifted.define_extern(symbol, [ramp, distance], hl.Int(32), [x, y], reads=[ramp[x - 1, y], ramp[x + 1, y]])
    out[x, y] = shifted[x + 3, y - 1]
    ramp.compute_at(out, y)
    shifted.compute_at(out.parallel(y), y)
    out.compile_to_static_library(folder / "f", [distance], "f")
    (folder / "shift.c").write_text(SHIFT.replace("NAME", symbol))
    return out, distance


def test_an_extern_stage_in_c(tmp_path):
    with_extern_stage(tmp_path, "shift")
    library, result = Linked(tmp_path / "f.a", tmp_path / "shift.c"), np.zeros((6, 9), np.int32)
    assert library("f", np.int16(-1), result) == 0
    np.testing.assert_array_equal(result, np.add.outer(100 * np.arange(-1, 5), np.arange(2, 11)))
    assert library("f", np.int16(2), result) == ErrorCode.ACCESS_OUT_OF_BOUNDS
    assert library("f", np.int16(0), result) == ErrorCode.GENERIC_ERROR
    assert "shifted asks for 5 to 13" in library.errors[0] and "shifted returned 7" in library.errors[1]


def test_the_jit_finds_an_extern_stage_in_a_loaded_library(tmp_path):
    out, distance = with_extern_stage(tmp_path, "shift_for_the_jit")
    distance.set(1)
    with pytest.raises(hl.HalideError, match="No library in this process has the extern stage shift_for_the_jit"):
        out.realize([9, 6])
    run("cc", "-shared", "-fPIC", "-o", tmp_path / "shift.so", tmp_path / "shift.c")
    ctypes.CDLL(tmp_path / "shift.so", ctypes.RTLD_GLOBAL)
    np.testing.assert_array_equal(out.realize([9, 6]), np.add.outer(100 * np.arange(-1, 5), np.arange(4, 13)))
    with pytest.raises(hl.HalideError, match="cannot be interpreted"):
        hl.interpret(out, [9, 6])


def test_a_query_is_refused_if_the_bounds_depend_on_data():
    lengths, image = hl.ImageParam(hl.UInt(8), 1), hl.ImageParam(hl.Int(32), 1)
    out = hl.lambda_func(hl.sum(image[hl.RDom([(0, hl.i32(lengths[0]))]).x]))
    with linked(out, [lengths, image]) as library:
        total = np.zeros((), np.int32)
        assert library("f", np.uint8([3]), np.int32([1, 2, 3, 4]), total) == 0 and total == 6
        assert library("f", np.uint8([3]), CBuffer.query(np.int32, 0), total) == ErrorCode.UNIMPLEMENTED
