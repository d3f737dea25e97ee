import numpy as np
import pytest

import halidepy as hl

x = hl.Var("x")
rng = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16, np.float32, np.int64, np.bool_])
@pytest.mark.parametrize(("entries", "lanes"), [(2, 4), (7, 5), (129, 16), (256, 80), (1000, 64)])
def test_a_table_of_any_size_gives_its_entries(dtype, entries, lanes):
    values, picks = rng.integers(0, 3 if dtype is np.bool_ else 120, entries).astype(dtype), rng.permutation(1003)
    table, f = hl.Func(), hl.Func()
    table[x] = hl.Buffer(values)[x + 3]
    f[x] = table[hl.i32(hl.Buffer(picks % entries)[x]) % entries - 3]
    table.compute_root()
    f.vectorize(x, lanes, hl.TailStrategy.GuardWithIf)
    np.testing.assert_array_equal(f.realize([len(picks)]), values[picks % entries])


def test_a_small_table_is_looked_up_in_registers():
    image, table, f = hl.ImageParam(hl.UInt(8), 1), hl.Func(), hl.Func()
    table[x] = hl.u8(x * x)
    f[x] = table[image[x]]
    table.compute_root()
    assembly = f.vectorize(x, 64).compile_to_assembly(target=hl.Target("x86-64-linux-avx512_zen4"))
    assert "vpinsrb" not in assembly
    assert "vpermi2b" in assembly or "vpermt2b" in assembly


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("taps", [(0, 1), (-1, 0, 1), (0, 1, 2, 3, 5, 6), range(19)])
def test_neighbouring_gathers_give_their_own_elements(dtype, taps):
    values, places = rng.integers(0, 5, 300).astype(dtype), rng.integers(1, 280, 101).astype(np.int32)
    f, source, place = hl.Func(), hl.Buffer(values), hl.clamp(hl.Buffer(places)[x], 1, 279)
    f[x] = tuple(source[place + tap] for tap in taps)
    weighted = hl.Func()
    weighted[x] = sum(hl.i64(f[x][number]) * 5**number for number in range(len(taps)))
    expected = sum(values[places + tap].astype(np.int64) * 5**number for number, tap in enumerate(taps))
    np.testing.assert_array_equal(weighted.vectorize(x, 8).realize([101]), expected)


def test_interpolation_loads_pairs():
    source, places, f = hl.ImageParam(hl.Float(32), 1), hl.ImageParam(hl.Float(32), 1), hl.Func()
    below = hl.i32(hl.clamp(places[x], 0.0, 1.0) * 999)
    f[x] = source[below] + source[below + 1]
    assert "load <2 x float>" in f.vectorize(x, 8).compile_to_llvm_assembly()


@pytest.mark.parametrize("lanes", [1, 8])
def test_an_index_made_from_a_clamped_float_needs_no_other_clamp(lanes):
    floats = np.array([np.nan, -np.inf, np.inf, -1e30, 0.0, 0.49, 0.999, 1.0], np.float32)
    f = hl.Func()
    f[x] = hl.Buffer(np.arange(9) * 10)[hl.i32(hl.clamp(hl.Buffer(floats)[x], 0.0, 1.0) * 8 + 0.5)]
    loops = f.compile_to_lowered_stmt(after="simplify").split("produce")[-1]
    assert loops.count("clamp(") == 1 and "min(" not in loops and "max(" not in loops
    np.testing.assert_array_equal(f.vectorize(x, lanes).realize([8]), [80, 0, 80, 0, 0, 40, 80, 80])


@pytest.mark.parametrize("plane", [100, 70_000])
def test_lanes_that_alternate_between_distant_planes(plane):
    values, f = rng.random(2 * plane, np.float32), hl.Func()
    f[x] = hl.Buffer(values)[x % 2 * plane + x // 2]
    f.output_buffer().dim(0).set_bounds(0, 64)
    np.testing.assert_array_equal(f.vectorize(x, 16).realize([64]), values.reshape(2, -1)[:, :32].T.ravel())


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("first", "entries"), [(0, 256), (-3, 16), (5, 20), (0, 1)])
def test_a_table_that_is_an_input_gives_its_entries(dtype, first, entries):
    values, picks = rng.integers(0, 250, entries).astype(dtype), rng.integers(0, 256, 333, np.uint8)
    table, f = hl.ImageParam(hl.Buffer(values).type(), 1), hl.Func()
    table.set(hl.Buffer(values).translated(0, first))
    f[x] = table[hl.i32(hl.Buffer(picks)[x]) % entries + first]
    np.testing.assert_array_equal(f.vectorize(x, 32).realize([333]), values[picks.astype(int) % entries])


@pytest.mark.parametrize("first", [0, 5])
def test_a_table_with_constrained_bounds_is_still_held_in_registers(first):
    picks, values = np.arange(64, dtype=np.uint8), np.arange(100, 116, dtype=np.uint8)
    table, f = hl.ImageParam(hl.UInt(8), 1, "table"), hl.Func()
    table.dim(0).set_bounds(first, 16)
    table.set(hl.Buffer(values).translated(0, first))
    f[x] = table[hl.i32(hl.Buffer(picks)[x]) % 16 + first]
    np.testing.assert_array_equal(f.vectorize(x, 32).realize([64]), values[picks % 16])
    assert "table.copy[" in f.compile_to_lowered_stmt(target=hl.Target("x86-64-linux-sse41-avx-avx2"))


def test_a_table_that_is_too_short_is_still_refused():
    f = hl.lambda_func(x, hl.Buffer(np.zeros(200, np.uint8))[hl.Buffer(np.zeros(64, np.uint8))[x]])
    with pytest.raises(hl.HalideError, match="255"):
        f.vectorize(x, 32).realize([64])


@pytest.mark.parametrize(("type_", "last", "instruction"), [(hl.UInt(8), 255, "vpshufb"), (hl.Float(32), 15, "vperm")])
def test_avx2_looks_up_a_small_input_in_registers(type_, last, instruction):
    image, table = hl.ImageParam(hl.UInt(8), 1), hl.ImageParam(type_, 1)
    f = hl.lambda_func(x, table[hl.min(image[x], last)]).vectorize(x, 32)
    assembly = f.compile_to_assembly(target=hl.Target("x86-64-linux-avx2"))
    assert instruction in assembly
    assert "vpinsrb" not in assembly
