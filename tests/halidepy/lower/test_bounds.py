"""Bounds inference on whole programs: wide enough to be right, and tight enough to accept what Halide does."""

import numpy as np
import pytest

import halidepy as hl

x, y = hl.vars("x y")
BYTES = np.array([0, 1, 100, 104, 127, 128, 200, 255], np.uint8)
FLOATS = np.array([np.nan, -np.inf, -1, 0, 0.5, 2, 1e30, np.inf], np.float32)


def function_of(text, library=hl):
    """With `x`, and data called `u` (bytes), `w` (other bytes) and `v` (floats)."""
    at = library.Var("x")
    data = {name: library.Buffer(array.copy())[at] for name, array in (("u", BYTES), ("w", BYTES[::-1]), ("v", FLOATS))}
    return eval(text, {"hl": library, "x": at, "p": library.Param(library.Int(32), "p", 3), **data})


def needed(text, library=hl):
    """The range of a table that eight points need, read at this index."""
    table, f = library.ImageParam(library.UInt(8), 1), library.Func()
    f[library.Var("x")] = table[function_of(text, library)]
    f.infer_input_bounds(library.Buffer(library.UInt(8), [8]))
    return table.get().dim(0).min(), table.get().dim(0).max()


TIGHT = {
    "hl.i32(hl.abs(x - 3))": (0, 4),
    "hl.i32(hl.abs(x + 2))": (2, 9),
    "hl.i32(hl.abs(hl.min(x - 5, 0)))": (0, 5),
    "hl.i32(hl.absd(x, p)) / 2": (0, 2),
    "hl.i32(hl.absd(u, w))": (0, 255),
    "hl.i32(hl.abs(hl.i16(u) - hl.i16(w)))": (0, 255),
    "hl.i32(hl.abs(hl.i32(u) - hl.i32(w)))": (0, 255),
    "hl.i32(hl.u16(u) - hl.u16(w) + 255)": (0, 510),
    "hl.i32(hl.i16(hl.u16(u) - hl.u16(w)))": (-255, 255),
    "hl.i32(hl.widening_sub(u, w)) + 255": (0, 510),
    "hl.i32(hl.exp(x * 0.5))": (1, 33),
    "hl.i32(hl.log(x + 1.0) * 10)": (0, 20),
    "hl.i32(hl.log(hl.f32(u) + 1) * 10)": (0, 55),
    "x - x / 4 * 4": (0, 3),
    "(x + 1) - (x + 1) / p * p": (0, 2),
    "hl.i32(u - u / 8 * 8)": (0, 7),
    "hl.i32(u) - hl.i32(u) / 8 * 8": (0, 7),
    "hl.select(x + 2 < 7, x + 2, 7)": (2, 7),
    "hl.select(x < 3, 3 - x, x - 3)": (0, 4),
    "hl.select(x < 8, x, x + 100)": (0, 7),
    "hl.select(p > 0, x, x + 100)": (0, 7),
    "hl.i32(hl.select(u > 9, hl.u8(9), u))": (0, 9),
    "hl.select(2 * x + 1 < 9, x, 4)": (0, 4),
    "hl.select(hl.i32(v) > 9, 9, hl.select(hl.i32(v) < 0, 0, hl.i32(v)))": (0, 9),
    "hl.i32(hl.select(v < 9, hl.select(v > 0, v, 0.0), 9.0))": (0, 9),
    "hl.i32(hl.select(v > 9, 9.0, hl.select(v < 0, 0.0, v)))": (0, 9),
    "hl.select((n := hl.i32(hl.u8(v) + hl.u8(x))) < 11, n, 11)": (0, 11),
    "x - hl.min(x, 3)": (0, 4),
    "hl.clamp(x + 1, 2, 5) - x": (-2, 2),
    "(x + 1) / 2 - x / 2": (0, 1),
    "hl.i32(hl.ceil(hl.log(x + 1.0) / hl.log(2.0)))": (0, 3),
    "(x - 3) * (x - 3)": (0, 16),
    "x ^ 1": (0, 7),
    "(x + 3) & ~3": (0, 8),
    "1 << (x % 4)": (1, 8),
    "hl.i32(hl.f32(x) % 4.0)": (0, 4),
    "hl.i32(hl.i64(x) * hl.i64(p) * hl.i64(p) * hl.i64(p) / 27)": (0, 7),
    "hl.i32(hl.u64(u) * 977 % hl.u64(p))": (0, 2),
    "hl.i32(hl.max(0.0, hl.min(1.0, v)) * 9)": (0, 9),
    "hl.i32(hl.tanh(v) * 4) + 4": (0, 8),
    "hl.i32(v % 8.0)": (0, 8),
}


@pytest.mark.parametrize("text", TIGHT)
def test_only_so_much_of_a_table_is_needed(text):
    assert needed(text) == TIGHT[text]


@pytest.mark.slow
def test_no_more_is_needed_than_in_halide():
    halide = pytest.importorskip("halide")
    compared = 0
    for text, (low, high) in TIGHT.items():
        try:
            first, last = needed(text, halide)
        except (halide.HalideError, ValueError, AttributeError):  # it refuses the index, or lacks the function
            continue
        compared += 1
        assert first <= low and high <= last, text
    assert compared > 20


AWKWARD = [
    "hl.clamp((hl.i32(hl.u32(u) << 24) >> 24) + 128, 0, 255)",
    "(hl.i32(u) << 24) >> 24",
    "hl.i32(hl.u32((x * 37) % 256) << 24) >> 24",
    "hl.i32(hl.i64(x) * 1000000000) / 16777216",
    "hl.i32(hl.i8(x * 37))",
    "hl.i32(hl.clamp(hl.sqrt(hl.f32(u) - 100), 0, 255))",
    "hl.i32(hl.clamp(hl.log(x - 3.0), 0, 99))",
    "hl.i32(hl.u8(hl.sqrt(x - 3.0) + 5))",
    "hl.clamp(hl.i32(hl.min(5.0, hl.max(3.0, v))), -7, 9)",
    "hl.clamp(hl.i32(hl.f32(x) * (1.0 / (p - 3))), 0, 9)",
    "hl.i32(hl.min(hl.abs(v) * 0.0, 20.0))",
    *(text for text in TIGHT if "v" not in text),
]


@pytest.mark.parametrize("text", AWKWARD)
def test_a_stored_func_gives_the_interpreters_values(text):
    g, out = hl.funcs("g out")
    g[x] = x * 3 + 1
    out[x] = g[function_of(text)]
    expected = np.asarray(hl.interpret(out, [8]))
    g.compute_at(out.vectorize(x, 4), x)
    np.testing.assert_array_equal(hl.interpret_loops(out, [8]), expected)
    np.testing.assert_array_equal(out.realize([8]), expected)


def test_the_values_of_a_stored_func_bound_narrow_arithmetic_on_them():
    half, out = hl.funcs("half out")
    half[x] = hl.Buffer(BYTES)[x] / 2
    out[x] = hl.Buffer(np.arange(129, dtype=np.int32))[half[x] + 1]
    half.compute_root()
    np.testing.assert_array_equal(out.realize([8]), BYTES // 2 + 1)


@pytest.mark.parametrize("root", ["hl.sqrt(x - 3.0)", "hl.sqrt(hl.f32(u) - 100)", "hl.max(0.0, hl.min(4.0, v))"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_func_is_not_silently_read_at_nan(root, is_stored):
    g, index, out, guarded = hl.funcs("g index out guarded")
    value = function_of(root)
    g[x] = hl.f32(x)
    index[x] = hl.i32(value)
    out[x] = g[index[x]]
    guarded[x] = hl.select(hl.is_nan(value), -1.0, g[index[x]])
    g.compute_root()
    if is_stored:
        index.compute_root()
    with pytest.raises(hl.HalideError, match=r"made from NaN|unbounded"):
        out.realize([8])
    if not (is_stored and "x" in root.replace("max", "")):  # a Func's values are bounded for every x at once
        np.testing.assert_array_equal(guarded.realize([8]), hl.interpret(guarded, [8]))


def test_gradients_and_the_autoscheduler_bound_an_index_that_lets_nan_through():
    table, costly, out = hl.Buffer(np.arange(10, dtype=np.float32)), hl.Func("costly"), hl.Func("out")
    costly[x] = hl.sum(hl.sqrt(hl.f32(x + hl.RDom([(0, 256)]).x))) * 0 + table[x]
    weights = hl.Buffer(np.linspace(0, 1, 1 << 16, dtype=np.float32))
    out[x] = costly[hl.i32(hl.max(0.0, hl.min(1.0, weights[x])) * 9)]
    counts = hl.propagate_adjoints(out, hl.Buffer(np.ones(1 << 16, np.float32)))[table].realize([10])
    assert "costly.compute_root()" in hl.autoschedule(out, [1 << 16])
    np.testing.assert_array_equal(counts, np.bincount(np.asarray(out.realize([1 << 16])).astype(int)))


def test_a_region_that_spans_all_of_i32_is_refused_before_it_is_computed():
    g, out, scale = hl.Func("g"), hl.Func("out"), hl.Param(hl.Float(32), "scale", 2.0)
    g[x] = x
    out[x] = g[hl.i32(x * scale)]
    g.compute_root()
    assert np.asarray(out.realize([3])).tolist() == [0, 2, 4]
    scale.set(np.inf)
    with pytest.raises(hl.HalideError, match="g is needed from -2147483648 to 2147483647"):
        out.realize([3])


@pytest.mark.parametrize(("bound", "fits"), [(8, False), (11, False), (12, True), (16, True)])
def test_bound_extent_covers_what_an_update_reads(bound, fits):
    f, out, r = hl.Func("f"), hl.Func("out"), hl.RDom([(0, 8)])
    f[x] = x * 10
    f[r.x] += f[r.x + 4]
    out[x] = f[x]
    f.compute_root().bound_extent(x, bound)
    if fits:
        np.testing.assert_array_equal(out.realize([8]), np.arange(8) * 20 + 40)
    else:
        with pytest.raises(hl.HalideError, match=f"bounded to {bound}, but 12 is needed"):
            out.realize([8])


def test_bound_extent_covers_what_a_later_alignment_adds():
    f, out = hl.funcs("f out")
    f[x] = x
    out[x] = f[x + 3]
    f.compute_root().bound_extent(x, 4).align_bounds(x, 4)
    with pytest.raises(hl.HalideError, match="bounded to 4, but 8 is needed"):
        out.realize([4])


def test_a_fused_loop_is_refused_only_if_its_lanes_would_wrap():
    size, f, fused = hl.Param(hl.Int(32), "size", 50), hl.Func("f"), hl.RVar("fused")
    r = hl.RDom([(0, size), (0, size)])
    f[()] = 0
    f[()] += hl.i32(r.y == size - 1)
    f.update().fuse(r.x, r.y, fused).atomic().vectorize(fused, 16)
    assert f.realize()[()] == 50
    size.set(50_000)
    with pytest.raises(hl.HalideError, match="fused loop of f has 2500000000 iterations"):
        f.realize()


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("type_", [hl.Bool(), hl.UInt(8), hl.Int(32)], ids=str)
def test_a_branch_that_specialize_removes_needs_no_input(type_, is_stored):
    mode, far, out = hl.Param(type_, "mode"), hl.Func("far"), hl.Func("out")
    image = hl.Buffer(np.arange(8, dtype=np.int32), "image")
    far[x] = image[x + 4]
    out[x] = hl.select(mode, image[x], far[x]) if type_.is_bool() else hl.mux(mode, [far[x], image[x], far[x] + 1])
    out.specialize(mode if type_.is_bool() else mode == 1).vectorize(x, 4)
    if is_stored:
        far.compute_at(out, x)
    mode.set(True if type_.is_bool() else 1)
    for run in (hl.interpret_loops, hl.Func.realize):
        np.testing.assert_array_equal(run(out, [8]), np.arange(8))
    mode.set(False if type_.is_bool() else 0)
    np.testing.assert_array_equal(out.realize([4]), np.arange(4, 8))
    with pytest.raises(hl.HalideError, match=r"image is read from . to 11"):
        out.realize([8])
