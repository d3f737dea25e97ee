"""Each optimisation does what its docstring shows, on a program small enough to read."""

import re

import numpy as np
import pytest

import halidepy as hl

x, y, c, xi, yi = (hl.Var(name) for name in ("x", "y", "c", "xi", "yi"))
AVX512 = hl.Target("x86-64-linux-avx512_skylake")


def image(type_, *shape):
    param = hl.ImageParam(type_, len(shape), "src")
    dtype = np.asarray(hl.Buffer(type_, [1])).dtype
    param.set(hl.Buffer(np.random.default_rng(0).integers(0, 100, shape).astype(dtype)))
    return param


def lowered(func, sizes, **options):
    """Its statements, once all three ways of running it agree."""
    expected = np.asarray(hl.interpret(func, sizes))
    np.testing.assert_array_equal(hl.interpret_loops(func, sizes), expected)
    np.testing.assert_array_equal(func.realize(sizes), expected)
    return func.compile_to_lowered_stmt(target=AVX512, **options)


def stores(capsys, func, sizes):
    capsys.readouterr()
    func.realize(sizes)
    return [line for line in capsys.readouterr().out.splitlines() if line.startswith("Store")]


def test_the_whole_of_a_small_program():
    src, f = image(hl.Float(32), 16), hl.Func("f")
    f[x] = src[x] * 2
    f.output_buffer().dim(0).set_bounds(0, 16)
    src.dim(0).set_bounds(0, 16)
    f.vectorize(x, 8)
    assert lowered(f, [16]).splitlines() == [
        "produce f:",
        "  for f.s0.x in range(2):",
        "    f[ramp(f.s0.x*8, 1, 8)] = src[ramp(f.s0.x*8, 1, 8)] * x8(2.0)",
    ]


@pytest.mark.parametrize("step", [1, -1], ids=["forwards", "backwards"])
def test_a_sliding_window_computes_each_point_once_in_folded_storage(step, capsys):
    f, g = hl.Func("f"), hl.Func("g")
    f[x, y] = x + 10 * y
    g[x, y] = f[x, step * y - 1] + f[x, step * y] + f[x, step * y + 1]
    f.store_root().compute_at(g, y)
    assert "dimension 1 folded by 4" in lowered(g, [3, 20], after="simplify")
    f.trace_stores()
    written = stores(capsys, g, [3, 20])
    assert len(written) == len(set(written)) == 3 * 22


@pytest.mark.parametrize(
    "boundary", ["repeat_edge", "mirror_image", "mirror_interior", "repeat_image", "constant_exterior"]
)
def test_a_boundary_condition_costs_nothing_in_the_interior(boundary):
    src, f = image(hl.Float(32), 50), hl.Func("f")
    padded = getattr(hl.BoundaryConditions, boundary)(src, *([0.0] if boundary == "constant_exterior" else []))
    f[x] = padded[x - 2] + padded[x + 2]
    f.vectorize(x, 8)
    steady = lowered(f, [50]).split("# steady state")[-1]
    assert steady.count("src[ramp(") == 2
    assert not any(word in steady for word in ("min(", "max(", "clamp(", "select", "%", " if "))


def test_channels_are_interleaved_into_one_dense_store():
    src, f = image(hl.UInt(8), 3, 40), hl.Func("f")
    f[c, x] = src[x, 2 - c]
    f.bound(c, 0, 3).unroll(c).vectorize(x, 8).output_buffer().dim(1).set_stride(3)
    assert ", 1, 24)] = shuffle(" in lowered(f, [3, 40])


@pytest.mark.parametrize("index", [x / 2, 2 * x + 1, 90 - x, x / 2 + 2 * (x % 2)], ids=str)
def test_regular_access_needs_no_gather(index):
    src, f = image(hl.Float(32), 100), hl.Func("f")
    f[x] = src[index]
    f.vectorize(x, 16, hl.TailStrategy.RoundUp)
    for start in (0, 1):
        compiled, expected = hl.Buffer(hl.Float(32), [32]), hl.Buffer(hl.Float(32), [32])
        compiled.set_min([start]), expected.set_min([start])
        f.realize(compiled), hl.interpret(f, expected)
        np.testing.assert_array_equal(compiled, expected)
    assert "gather" not in f.compile_to_assembly(target=AVX512)


def test_unrolling_resolves_a_select_on_parity():
    src, f = image(hl.Int(32), 20), hl.Func("f")
    f[x] = hl.select(x % 2 == 0, src[x], -src[x])
    f.align_bounds(x, 2).unroll(x, 2)
    assert "select" not in lowered(f, [20])


def test_a_register_tile_never_touches_memory():
    a, b, f, out = image(hl.Float(32), 8, 30), image(hl.Float(32), 30, 32), hl.Func("f"), hl.Func("out")
    r = hl.RDom([(0, 30)])
    f[x, y] += a[r, y] * b[x, r]
    out[x, y] = f[x, y]
    out.bound(x, 0, 32).bound(y, 0, 8).tile(x, y, xi, yi, 16, 4).vectorize(xi).unroll(yi)
    f.compute_at(out, x).vectorize(x).unroll(y).update().reorder(x, y, r.x).vectorize(x).unroll(y)
    lowered(out, [32, 8])
    assert "float], align" not in out.compile_to_llvm_assembly(target=AVX512)


def test_a_where_clause_shortens_the_loop_and_the_input():
    src, f = image(hl.Int(32), 10), hl.Func("f")
    r = hl.RDom([(0, 1000)])
    r.where(r.x < 10)
    f[()] = hl.sum(src[r.x])
    assert "range(10)" in lowered(f, [])


def test_a_specialization_knows_its_condition():
    stride, src, f = hl.Param(hl.Int(32), "stride", 1), image(hl.Int(32), 20), hl.Func("f")
    f[x] = src[x * stride]
    f.specialize(stride == 1).vectorize(x, 4)
    dense = re.search(r"src\[ramp\(.*?\]", lowered(f, [20]))[0]
    assert dense.endswith(", 1, 4)]") and "stride" not in dense


def test_memoized_values_are_recalled_until_something_that_they_depend_on_changes(capsys):
    gain, data, f, g = hl.Param(hl.Int(32), "gain", 2), np.arange(4, dtype=np.int32), hl.Func("f"), hl.Func("g")
    f[x] = hl.Buffer(data)[x] * gain
    g[x] = f[x] + 1
    f.compute_root().memoize().trace_stores()
    assert [len(stores(capsys, g, [4])) for _ in range(2)] == [4, 0]
    assert list(np.asarray(g.realize([4]))) == [1, 3, 5, 7]
    gain.set(3)
    assert list(np.asarray(g.realize([4]))) == [1, 4, 7, 10]
    data[0] = 9
    assert list(np.asarray(g.realize([4]))) == [28, 4, 7, 10]


def test_compute_with_shares_a_loop(capsys):
    f, g, h = hl.Func("f"), hl.Func("g"), hl.Func("h")
    f[x], g[x] = x, 2 * x
    h[x] = f[x] + g[x + 1]
    f.compute_root().trace_stores()
    g.compute_root().trace_stores().compute_with(f, x)
    assert [line[6:12] for line in stores(capsys, h, [2])] == ["f.0(0)", "f.0(1)", "g.0(1)", "g.0(2)"]


def test_prefetch_reaches_the_machine_code():
    src, f = image(hl.Float(32), 9, 40), hl.Func("f")
    f[x, y] = src[x, y]
    f.prefetch(src, y, y, 2)
    assert "prefetch src[" in lowered(f, [40, 9])
    assert "prefetch" in f.compile_to_assembly(target=AVX512)


def test_a_few_prefetches_need_no_loop():
    src, f = image(hl.Float(32), 9, 64), hl.Func("f")
    f[x, y] = src[x, y]
    f.bound(x, 0, 64).prefetch(src, y, y, 2)
    assert lowered(f, [64, 9]).count("prefetch src[") == 4


def test_undef_leaves_the_output_alone():
    f = hl.Func("f")
    f[x] = hl.select(x % 3 == 0, hl.undef(hl.Int(32)), x)
    f.vectorize(x, 4)
    for run in (f.realize, lambda out: hl.interpret(f, out), lambda out: hl.interpret_loops(f, out)):
        out = np.full(7, -1, np.int32)
        run(out)
        assert list(out) == [-1, 1, 2, -1, 4, 5, -1]


@pytest.mark.parametrize(
    "step", [lambda f: f[x] * 3 + 1, lambda f: f[x + 1] ^ (f[x + 1] >> 1)], ids=["pointwise", "shared"]
)
def test_a_chain_of_400_inlined_funcs(step):
    f = hl.Func()
    f[x] = hl.u32(x)
    for _ in range(400):
        f, previous = hl.Func(), f
        f[x] = step(previous)
    lowered(f.vectorize(x, 8), [19])


def test_a_chain_of_stencils_is_not_inlined_exponentially():
    f = hl.Func()
    f[x] = hl.u32(x) * hl.u32(x)
    for _ in range(40):
        f, previous = hl.Func(), f
        f[x] = previous[x - 1] + previous[x + 1]
    assert len(lowered(f, [5])) < 100_000


def test_infer_input_bounds():
    src, f = hl.ImageParam(hl.UInt(8), 2, "src"), hl.Func("f")
    f[x, y] = src[2 * x - 1, y] + src[2 * x + 1, y + 3]
    f.infer_input_bounds([10, 5])
    assert [(src.get().dim(d).min(), src.get().dim(d).max()) for d in (0, 1)] == [(-1, 19), (0, 7)]
    assert not np.asarray(f.realize([10, 5])).any()


def test_inferred_inputs_allow_for_a_producer_that_overcomputes_in_a_loop():
    src, (g, f) = hl.ImageParam(hl.UInt(8), 2, "src"), hl.funcs("g f")
    g[x, y] = src[x, y]
    f[x, y] = g[x, y]
    g.compute_at(f, y).align_extent(x, 4)
    f.infer_input_bounds([5, 2])
    assert src.get().width() >= 8
    assert not np.asarray(f.realize([5, 2])).any()


def test_producers_outside_all_the_loops_of_several_stages():
    r, (g, f) = hl.RDom([(0, 4)]), hl.funcs("g f")
    g[x] = x * 10
    f[x] = g[x]
    f[1] = hl.sum(r) + g[7]
    f[2] = hl.sum(r * 2) + g[-3]
    g.compute_at(f, hl.Var.outermost())
    for run in hl.interpret, hl.interpret_loops, hl.Func.realize:
        assert np.asarray(run(f, [4])).tolist() == [0, 76, -18, 30]


def test_a_clause_that_reads_data_is_not_evaluated_where_another_rules_the_point_out():
    r, f = hl.RDom([(0, 20)]), hl.Func()
    r.where(hl.Buffer(np.arange(6, dtype=np.int32))[r] > 2)
    r.where(r < 6)
    f[()] += r
    assert hl.interpret(f)[()] == f.realize()[()] == 12


@pytest.mark.parametrize("is_parallel", [False, True])
def test_lanes_may_collide_at_an_index_that_each_reads_from_its_own_producer(is_parallel):
    r, (place, f) = hl.RDom([(0, 4), (0, 3)]), hl.funcs("place f")
    place[x] = x * x
    f[x] = 0
    f[hl.clamp(place[r.y], 0, 4)] += r.x + 1
    update = f.update().atomic().vectorize(r.x)
    place.compute_at(f, r.x)
    if is_parallel:
        update.parallel(r.y)
    for run in hl.interpret, hl.interpret_loops, hl.Func.realize:
        assert np.asarray(run(f, [5])).tolist() == [10, 10, 0, 0, 10]


def test_a_renamed_loop_goes_by_its_new_name():
    f = hl.lambda_func(x, x).rename(x, y).split(y, y, xi, 2).rename(xi, x)
    assert [line.split()[1] for line in f.loop_nest().splitlines()[1:3]] == ["y:", "x"]


def test_the_loop_nest_and_the_page(capsys):
    f, g = hl.Func("f"), hl.Func("<g>")
    f[x, y] = x + y
    g[x, y] = f[x, y] + f[x, y + 1]
    g.split(x, x, xi, 4).vectorize(xi).parallel(y)
    f.store_at(g, y).compute_at(g, x)
    g.print_loop_nest()
    assert capsys.readouterr().out.splitlines() == [
        "produce <g>:",
        "  parallel y:",
        "    store f:",
        "      for x:",
        "        produce f:",
        "          for y:",
        "            for x:",
        "              f(...) = ...",
        "        consume f:",
        "          vectorized xi in [0, 3]:",
        "            <g>(...) = ...",
    ]
    page = g.compile_to_lowered_stmt(fmt=hl.StmtOutputFormat.HTML)
    assert "produce &lt;g&gt;:" in page and "<g>" not in page


def test_a_short_inline_sum_in_a_vector_is_unrolled():
    src, r = image(hl.Int(32), 40), hl.RDom([(0, 3)], "r")
    f = hl.lambda_func(x, hl.sum(src[x + r] * (r + 1))).bound(x, 0, 32).vectorize(x, 8)
    assert lowered(f, [32]).count("for ") == 1


def test_rows_are_not_stored_a_multiple_of_the_caches_period_apart():
    f, g = hl.Func("f"), hl.Func("g")
    f[x, y] = x + y
    g[x, y] = f[x, y] + f[x, y + 1]
    f.compute_root()
    assert "allocate f[i32 * 5200]" in lowered(g.bound(x, 0, 1024).bound(y, 0, 4), [1024, 4])
