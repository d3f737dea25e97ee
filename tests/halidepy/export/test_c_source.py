"""A pipeline as C source: it computes what the interpreter does, with no warning and no undefined behaviour."""

import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given

import halidepy as hl
from halidepy.ir.message import ErrorCode
from tests.exported import C99, CXX17, NO_WARNINGS, compiled_c, needs_cc, realize_by_c, run
from tests.halidepy.export.test_calls import blur
from tests.halidepy.lang.operator_cases import DTYPES, all_operators, differences
from tests.programs.checks import check_c, check_sanitized, reference
from tests.programs.program import programs, share_of_examples
from tests.programs.sanitized import realize_sanitized

pytestmark = needs_cc
x, y = hl.vars("x y")


def source_of(folder, pipeline, arguments=()):
    pipeline.compile_to_c(folder / "f.c", arguments, "f")
    return (folder / "f.c").read_text()


@pytest.mark.slow
@share_of_examples(10)
@given(programs())
def test_the_c_agrees_with_the_interpreter(program):
    check_c(program, reference(program))


@pytest.mark.slow
@share_of_examples(15)
@given(programs())
def test_the_c_passes_the_sanitizers_with_openmp(program):
    check_sanitized(program, reference(program))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_operator_is_defined_for_every_operand(dtype):
    names, f, sizes = all_operators(hl, dtype)
    expected = hl.interpret(f, sizes)
    actual = [hl.Buffer(np.zeros_like(np.asarray(each))) for each in expected]
    realize_sanitized(f, actual)
    assert differences(names, actual, expected) == {}


@pytest.mark.parametrize("execute", [realize_by_c, pytest.param(realize_sanitized, marks=pytest.mark.slow)])
def test_casts_round_and_saturate(execute):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = (halves[:-1].astype(np.float64) + halves[1:]) / 2
        values = np.concatenate([ties, ties * (1 + 1e-12), ties * (1 - 1e-12), ties * 1e15, [65520, 1e300, -1e-300]])
    wide = hl.Buffer(values)[x]
    parts = [hl.f16(wide), hl.f16(hl.f32(wide)), hl.bf16(wide), hl.f32(hl.Buffer(halves)[x % 2**16])]
    parts += [cast(each) for cast in (hl.u8, hl.i32, hl.i64, hl.u64) for each in (wide, hl.f32(wide))]
    table = hl.Func()
    table[x] = tuple(parts)
    expected = [np.asarray(each) for each in hl.interpret(table, [len(values)])]
    actual = list(map(np.zeros_like, expected))
    execute(table, list(map(hl.Buffer, actual)))
    for ours, wanted in zip(actual, expected, strict=True):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(*(e.astype("f4") if e.itemsize == 2 else e for e in (ours, wanted)))


@pytest.mark.skipif(not hl.get_host_target().has_feature(hl.TargetFeature.FMA), reason="needs fused multiply-adds")
def test_the_polynomials_give_the_jits_strict_results_on_a_processor_that_can_fuse():
    image, values = hl.ImageParam(hl.Float(32), 1), np.linspace(0.01, 9, 999, dtype=np.float32)
    image.set(hl.Buffer(values))
    out = hl.lambda_func(x, hl.exp(image[x]) * hl.sin(image[x]) + hl.log(image[x]) * hl.tanh(image[x]))
    result = np.zeros_like(values)
    assert compiled_c(out, [image], flags=("-O3", "-mfma", *CXX17))("f", values, result) == 0
    np.testing.assert_array_equal(result, out.realize([999], hl.Target("host-strict_float")))


@pytest.mark.parametrize("language", [(*C99, "-pedantic"), (*CXX17, "-pedantic", "-fopenmp")])
def test_the_loops_keep_their_names_and_only_used_helpers_are_there(language, tmp_path):
    text = source_of(tmp_path, *blur())
    marks = re.findall(r"/\* (produce \w+|parallel|vectorized) \*/", text)
    assert list(dict.fromkeys(marks)) == ["produce across", "parallel", "vectorized", "produce out"]
    assert "for (int64_t across_s0_y = 0;" in text and "across_s0_x_i < 8;" in text and "image[" in text
    helpers = re.findall(r"^static [\w *]+?(hl_\w+)\(", text, re.MULTILINE)
    assert "hl_min_i64" in helpers and all(len(re.findall(rf"\b{name}\b", text)) > 1 for name in helpers)
    run("cc", "-c", "-O3", *NO_WARNINGS, *language, tmp_path / "f.c", "-o", tmp_path / "f.o")


def test_any_names_will_do():
    words = [
        "int",
        "EOF",
        "hl_this",
        "hl_fault",
        "sqrtf",
        "t",
        '*/ "??/',
        "é",
        "user_context",
        "a b",
        "a_b",
        "NAN",
        "f",
    ]
    params = [hl.Param(hl.Int(32), word) for word in words]
    last = hl.lambda_func(x, x)
    for word, param in zip(words, params):
        stage = hl.Func(word)
        stage[x] = hl.i32(hl.sqrt(hl.f32(last[x] * last[x]))) + param
        last = stage.compute_root()
    result = np.zeros(3, np.int32)
    assert compiled_c(last, params)("f", *np.ones(len(words), np.int32), result) == 0
    assert result.tolist() == [13, 14, 15]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.uint64, np.float16, ml_dtypes.bfloat16, np.float32])
def test_a_buffer_that_is_no_argument_goes_into_the_source(dtype):
    values = np.random.default_rng(0).integers(0, 256, (9, 64), np.uint8)
    values = (values > 127 if dtype is bool else values.view(dtype))[::-1, ::2]
    table = hl.Buffer(values)
    table.set_min([-5, 0])
    result = np.zeros(values.shape, dtype)
    assert compiled_c(hl.lambda_func(x, y, table[x - 5, y]), [], flags=CXX17)("f", result) == 0
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(*(each.astype("f4") if each.itemsize == 2 else each for each in (result, values)))


def test_offsets_go_past_32_bits():
    image, row = hl.ImageParam(hl.UInt(8), 2), hl.ImageParam(hl.Int(32), 1)
    out = hl.lambda_func(x, image[x, hl.clamp(row[0], 0, 4)] + image[x, 3])
    pixels, result = np.zeros((5, 2**30), np.uint8)[:, :2], np.zeros(2, np.uint8)  # its pages are never touched
    pixels[3:] = [[1, 2], [10, 20]]
    assert compiled_c(out, [image, row])("f", pixels, np.int32([4]), result) == 0
    assert result.tolist() == [11, 22]


@pytest.mark.parametrize("kind", ["count", "masked count", "maximum", "pair"])
def test_atomic_updates_lose_nothing_under_openmp(kind):
    image, pixels = hl.ImageParam(hl.UInt(8), 1), np.random.default_rng(0).integers(0, 4, 200_003, np.uint8)
    image.set(hl.Buffer(pixels))
    r, total = hl.RDom([(0, len(pixels))]), hl.Func()
    at = hl.clamp(hl.i32(image[r]), 0, 3)
    if kind == "masked count":
        r.where(image[r] != 2)
    total[x] = (0, 0) if kind == "pair" else 0
    if kind == "pair":
        total[at] = total[at][0] + 1, total[at][1] - 2
    else:
        total[at] = hl.max(total[at], r.x) if kind == "maximum" else total[at] + 1
    outer, inner = hl.RVar("outer"), hl.RVar("inner")
    total.update().atomic().split(r.x, outer, inner, 64).parallel(outer)
    results = [np.zeros(4, np.int32) for _ in range(1 + (kind == "pair"))]
    assert compiled_c(total, [image], flags=("-O2", "-fopenmp", *C99))("f", pixels, *results) == 0
    expected = total.realize([4])
    np.testing.assert_array_equal(results, list(map(np.asarray, expected if kind == "pair" else [expected])))


def test_a_fault_leaves_a_critical_section():
    image, r, product = hl.ImageParam(hl.Int(32), 1), hl.RDom([(0, 20)]), hl.Func()
    product[x] = 1
    product[0] = product[0] * hl.require(image[r] > 0, image[r], "not positive")
    product.update().atomic().parallel(r.x)
    library, result = compiled_c(product, [image], flags=("-fopenmp", *C99)), np.zeros(1, np.int32)
    assert library("f", np.zeros(20, np.int32), result) == ErrorCode.REQUIREMENT_FAILED and len(library.errors) == 1
    assert library("f", np.full(20, 2, np.int32), result) == 0 and result[0] == 2**20
