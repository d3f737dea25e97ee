"""Loads that look like gathers, and are whole vectors."""

import numpy as np
import pytest

import halidepy as hl

x, y = hl.vars("x y")
AVX2 = hl.Target("x86-64-linux-avx2")
rng = np.random.default_rng(0)
tails = pytest.mark.parametrize("tail", [hl.TailStrategy.GuardWithIf, hl.TailStrategy.ShiftInwards])


def assert_right_from_any_start(func, rows=()):
    for start, width in (0, 64), (-7, 37), (3, 50), (5, 3):
        ours, expected = (hl.Buffer(func.type(), [width, *rows]) for _ in "ab")
        for each in ours, expected:
            each.translate(0, start)
        func.realize(ours)
        hl.interpret(func, expected)
        np.testing.assert_array_equal(ours, expected)


@tails
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("step", "length"), [(1, 40), (1, 5), (1, 1), (2, 40), (-1, 40)])
def test_a_shift_from_data_is_clamped_at_both_edges(dtype, step, length, tail):
    shifts = hl.Buffer(np.array([-32768, -70, -9, -1, 0, 1, 9, 33, 70, 32767], np.int16))
    edged = hl.BoundaryConditions.repeat_edge(hl.Buffer(rng.integers(0, 200, length).astype(dtype)))
    shifted = hl.lambda_func(x, y, edged[step * x + shifts[y]]).vectorize(x, 8, tail)
    assert_right_from_any_start(shifted, [10])


def test_a_shift_that_all_lanes_share_is_a_dense_load():
    image, shifts = hl.ImageParam(hl.Float(32), 1), hl.ImageParam(hl.Int(32), 1)
    shifted = hl.lambda_func(x, y, image[x + hl.clamp(shifts[y], -4, 4)]).vectorize(x, 8)
    assert "load <8 x float>" in shifted.compile_to_llvm_assembly(target=AVX2)
    assert "vinsertps" not in shifted.compile_to_assembly(target=AVX2)


@tails
@pytest.mark.parametrize("is_partitioned", [True, False])
@pytest.mark.parametrize(("factor", "lanes"), [(2, 8), (2, 5), (3, 8), (4, 16), (8, 4)])
def test_upsampling_at_any_phase(factor, lanes, is_partitioned, tail):
    edged = hl.BoundaryConditions.repeat_edge(hl.Buffer(rng.integers(0, 200, 20, np.uint16)))
    coarse = hl.lambda_func(x, edged[x] + 1).compute_root()
    fine = hl.lambda_func(x, coarse[x / factor] + 3 * coarse[(x + 1) / factor] + edged[(x - 1) / factor])
    fine.vectorize(x, lanes, tail)
    assert_right_from_any_start(fine if is_partitioned else fine.never_partition_all())


def test_upsampling_from_an_unknown_start_is_no_gather():
    image = hl.ImageParam(hl.Float(32), 1)
    assembly = hl.lambda_func(x, image[x / 2]).vectorize(x, 8).never_partition_all().compile_to_assembly(target=AVX2)
    assert "vgather" not in assembly
    assert "vinsertps" not in assembly


@tails
@pytest.mark.parametrize("parity", [0, 1])
def test_a_choice_by_parity(parity, tail):
    even, odd = (hl.lambda_func(x, x * x + number).compute_root() for number in (5, 900))
    mosaic = hl.lambda_func(x, y, hl.select((x + y) % 2 == parity, even[x / 2] * 3, odd[x / 2] - even[x / 2 + 1]))
    assert_right_from_any_start(mosaic.vectorize(x, 8, tail), [2])
    mosaic = hl.lambda_func(x, hl.select(x % 2 == parity, even[x / 2] * 3, odd[x / 2] - even[x / 2 + 1]))
    assert_right_from_any_start(mosaic.vectorize(x, 8, tail))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64, np.bool_])
@pytest.mark.parametrize(("lanes", "rows"), [(4, 4), (8, 8), (16, 16), (12, 6), (32, 9)])
def test_a_transposed_tile(dtype, lanes, rows):
    values, (xi, yi) = rng.integers(0, 2 if dtype is np.bool_ else 250, (70, 37)).astype(dtype), hl.vars("xi yi")
    turned = hl.lambda_func(x, y, hl.Buffer(values)[y, x]).tile(x, y, xi, yi, lanes, rows).vectorize(xi).unroll(yi)
    np.testing.assert_array_equal(turned.realize([70, 37]), values.T)
    np.testing.assert_array_equal(hl.interpret_loops(turned, [40, 17]), values.T[:17, :40])


def test_a_tile_is_transposed_in_registers():
    image, (xi, yi) = hl.ImageParam(hl.UInt(16), 2), hl.vars("xi yi")
    turned = hl.lambda_func(x, y, image[y, x]).bound(x, 0, 64).bound(y, 0, 64)
    assembly = turned.tile(x, y, xi, yi, 8, 8).vectorize(xi).unroll(yi).compile_to_assembly(target=AVX2)
    assert "vpinsrw" not in assembly
    assert assembly.count("unpck") == 24


@pytest.mark.parametrize(("width", "is_prefetched"), [(16, False), (128, True), (4096, False)])
def test_a_tile_prefetches_the_rows_below_it(width, is_prefetched):
    image = hl.Buffer(rng.random((11, 70), np.float32))
    image.translate(0, -10)
    xi, yi = hl.vars("xi yi")
    summed = hl.lambda_func(x, y, image[x, y] + image[x + 1, y + 1]).tile(x, y, xi, yi, width, 4).vectorize(xi, 8)
    assert ("llvm.prefetch" in summed.compile_to_llvm_assembly()) == is_prefetched
    np.testing.assert_array_equal(summed.realize([50, 10]), hl.interpret(summed, [50, 10]))


def test_an_innermost_loop_starts_on_a_cache_line():
    image = hl.ImageParam(hl.UInt(16), 2)
    summed = hl.lambda_func(x, y, image[x, y] + image[x + 1, y]).vectorize(x, 16)
    assert ".p2align\t6" in summed.compile_to_assembly(target=AVX2)
