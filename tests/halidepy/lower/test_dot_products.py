"""A sum over a short vectorized RVar becomes the target's dot product, and changes no integer result."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import halidepy as hl
from halidepy.codegen.llvm import bfloat
from halidepy.codegen.llvm.builder import Value, constant
from halidepy.codegen.llvm.dot_products import DotProducts
from halidepy.ir.types import BF16

x, xi, y = hl.vars("x xi y")
HOST = hl.get_host_target()
PLAIN = hl.Target(HOST.os, HOST.arch, 64)
NARROW = ["uint8", "int8", "int16", "uint16"]
TERMS = {
    "product": lambda wide, a, b: wide(a) * wide(b),
    "product in 16 bits, which may wrap": lambda wide, a, b: wide(hl.i16(a) * hl.i16(b)),
    "centred product": lambda wide, a, b: wide(hl.i32(a) - 3) * wide(b),
    "distance": lambda wide, a, b: wide(hl.absd(a, hl.cast(a.type(), b))),
    "value": lambda wide, a, b: wide(a),
    "multiple": lambda wide, a, b: wide(a) * 100,
    "difference": lambda wide, a, b: wide(a) - wide(b),
}


def extreme_values(dtype, count, seed):
    """Mostly the ends of the range, at which an instruction that saturates would."""
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    ends = rng.choice(np.array([limits.min, limits.max], dtype), count)
    return np.where(rng.random(count) < 0.6, ends, rng.integers(limits.min, limits.max, count, dtype))


def sums(term, wide, arrays, terms=4, lanes=16, shared=False, stride=None, terms_outside=False, rows=3):
    a, b = map(hl.Buffer, arrays)
    r, f = hl.RDom([(0, terms), (0, rows)], "r"), hl.Func("f")
    at = (stride or terms) * (x + 5 * r.y) + r.x
    f[x] = wide(0)
    f[x] += term(wide, hl.Expr(a[terms * r.y + r.x if shared else at]), hl.Expr(b[at]))
    update = f.update().split(x, x, xi, lanes, hl.TailStrategy.GuardWithIf).atomic()
    update.reorder(*([xi, r.x] if terms_outside else [r.x, xi]), r.y).vectorize(r.x).vectorize(xi)
    return f


@pytest.mark.slow
@settings(max_examples=settings.default.max_examples * 2)
@given(
    term=st.sampled_from(sorted(TERMS)),
    wide=st.sampled_from([hl.i32, hl.i32, hl.u32, hl.i64, hl.u16]),
    dtypes=st.tuples(st.sampled_from(NARROW), st.sampled_from(NARROW)),
    terms=st.sampled_from([2, 3, 4, 4, 8, 16]),
    lanes=st.sampled_from([4, 5, 8, 16, 24]),
    options=st.fixed_dictionaries(
        {"shared": st.booleans(), "stride": st.sampled_from([None, None, 1]), "terms_outside": st.booleans()}
    ),
    width=st.integers(1, 50),
    target=st.sampled_from([HOST, HOST, PLAIN]),
)
def test_integers_equal_the_interpreters(term, wide, dtypes, terms, lanes, options, width, target):
    if wide is hl.i32 and "16" in dtypes[0] and "16" in dtypes[1]:
        wide = hl.u32  # An i32 may not overflow.
    arrays = [extreme_values(dtype, 1000, width + side) for side, dtype in enumerate(dtypes)]
    f = sums(TERMS[term], wide, arrays, terms, lanes, **options)
    expected = hl.interpret(f, [width])
    np.testing.assert_array_equal(f.realize([width], target), expected)
    np.testing.assert_array_equal(hl.interpret_loops(f, [width]), expected)


@pytest.mark.parametrize(
    ("target", "term", "dtypes", "terms", "instruction"),
    [
        ("x86-64-linux-avx512_zen4", "product", ("uint8", "int8"), 4, r"vpdpbusd\s.*zmm"),
        ("x86-64-linux-avx512_zen4", "product", ("int8", "int8"), 4, r"vpdpbusd\s.*zmm"),
        ("x86-64-linux-avx512_zen4", "product", ("int16", "int8"), 2, r"vpdpwssd\s.*zmm"),
        ("x86-64-linux-avx512_skylake", "product", ("uint8", "int8"), 4, r"vpmaddwd\s.*zmm"),
        ("x86-64-linux-avxvnni", "product", ("uint8", "uint8"), 4, r"\{vex\}\s+vpdpbusd\s.*ymm"),
        ("x86-64-linux-avx2", "product", ("uint8", "int8"), 4, r"vpmaddwd\s.*ymm"),
        ("x86-64-linux-avx2", "distance", ("uint8", "uint8"), 8, r"vpsadbw\s.*ymm"),
        ("x86-64-linux", "product", ("int16", "int16"), 2, r"\spmaddwd"),
        ("arm-64-linux-arm_dot_prod", "product", ("int8", "int8"), 4, "sdot"),
        ("arm-64-linux-arm_dot_prod", "product", ("uint8", "int8"), 4, "sdot"),
        ("arm-64-linux-arm_dot_prod", "product", ("uint8", "uint8"), 4, "udot"),
        ("arm-64-linux-arm_dot_prod", "distance", ("uint8", "uint8"), 4, "udot"),
        ("arm-64-linux-armv86a", "product", ("uint8", "int8"), 4, "usdot"),
    ],
)
def test_each_target_gets_its_instruction(target, term, dtypes, terms, instruction):
    f = sums(TERMS[term], hl.i32, [np.zeros(1000, dtype) for dtype in dtypes], terms)
    assembly = f.compile_to_assembly(target=hl.Target(target))
    assert re.search(instruction, assembly) and "pmaddubsw" not in assembly


def test_a_whole_vector_of_terms_is_summed_across_its_lanes():
    a, b, r = hl.ImageParam(hl.UInt(8), 1), hl.ImageParam(hl.UInt(8), 1), hl.RDom([(0, 256)])
    f = hl.lambda_func(x, hl.i32(0))
    f[x] += hl.i32(hl.absd(a[x + r.x], b[r.x]))
    f.update().atomic().vectorize(r.x, 32)
    assert "psadbw" in f.compile_to_assembly(target=hl.Target("x86-64-linux-avx2"))


def test_bfloats_are_multiplied_exactly_and_summed_in_f32():
    arrays = np.random.default_rng(0).standard_normal((2, 1000)).astype(ml_dtypes.bfloat16)
    f, zen4 = sums(TERMS["product"], hl.f32, arrays, terms=2), hl.Target("x86-64-linux-avx512_zen4")
    for result in f.realize([37]), hl.interpret_loops(f, [37]):
        np.testing.assert_allclose(result, hl.interpret(f, [37]), rtol=0, atol=2e-6)
    assert re.search(r"vdpbf16ps\s.*zmm", f.compile_to_assembly(target=zen4))
    assert "vdpbf16ps" not in f.compile_to_assembly(target=zen4.with_feature(hl.TargetFeature.StrictFloat))


def test_the_pass_as_a_reader_sees_it():
    f = sums(TERMS["product"], hl.i32, [np.zeros(1000, dtype) for dtype in ("uint8", "int8")], terms=2)
    before, after = (f.compile_to_lowered_stmt(after=name) for name in ("align_lanes", "dot_products"))
    assert "dot(" not in before
    assert re.search(r"f\[.*\] = dot\( ?f\[.*\], \[.*, .*\], \[.*, .*\] ?\)", " ".join(after.split()))


def imitation(dots, name, returns, *operands):
    """What an instruction does, by its maker's manual, in plain LLVM."""
    b, count = dots.b, returns.lanes
    if "dpbf16ps" in name:
        halves = (
            Value(BF16.with_lanes(2 * count), b.raw(f"bitcast {each} to <{2 * count} x i16>")) for each in operands[1:]
        )
        total, terms = operands[0], b.binary("fmul", *(bfloat.widened(b, each) for each in halves))
    else:
        kinds = {"vpdpbusd": "us", "usdot": "us", "sdot": "ss", "udot": "uu", "pmadd": "ss", "psad": "uu"}
        signs, wide = next(kinds[key] for key in kinds if key in name), returns.with_lanes(operands[-1].type.lanes)
        left, right = (b.convert({"u": "zext", "s": "sext"}[sign], x, wide) for sign, x in zip(signs, operands[-2:]))
        total = operands[0] if len(operands) == 3 else constant(returns, 0)
        terms = (
            b.intrinsic("abs", b.binary("sub", left, right), "i1 false")
            if "psad" in name
            else b.binary("mul", left, right)
        )
    each = terms.type.lanes // count
    for term in range(each):
        total = b.binary(
            "fadd" if returns.is_float else "add", total, b.shuffle([terms], range(term, each * count, each))
        )
    return total


@pytest.mark.parametrize(
    ("rows", "name"), [*enumerate(["x86-64-linux-avx512_zen4", "arm-64-linux-arm_dot_prod", "arm-64-linux-armv86a"], 4)]
)
def test_other_processors_instructions_are_given_the_right_operands(rows, name, monkeypatch):
    """Each has its own number of rows, so that no program's code comes from the cache."""
    start = DotProducts.__init__
    monkeypatch.setattr(DotProducts, "__init__", lambda dots, b, value_of, _: start(dots, b, value_of, hl.Target(name)))
    monkeypatch.setattr(DotProducts, "call", imitation)
    cases = [("product", dtypes, 4) for dtypes in itertools.product(["uint8", "int8"], repeat=2)]
    for term, dtypes, terms in [*cases, ("product", ("int16", "int8"), 3), ("distance", ("uint8", "uint8"), 8)]:
        arrays = [extreme_values(dtype, 1000, side) for side, dtype in enumerate(dtypes)]
        f = sums(TERMS[term], hl.i32, arrays, terms, lanes=24, shared=dtypes[0] == dtypes[1], rows=rows)
        np.testing.assert_array_equal(f.realize([29]), hl.interpret(f, [29]))
    arrays = np.random.default_rng(0).standard_normal((2, 1000)).astype(ml_dtypes.bfloat16)
    f = sums(TERMS["product"], hl.f32, arrays, terms=2, shared=True, rows=rows)
    np.testing.assert_allclose(f.realize([37]), hl.interpret(f, [37]), rtol=0, atol=4e-6)
