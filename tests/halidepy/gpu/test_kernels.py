"""What GPU schedules are lowered to, and what they give."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import halidepy as hl
from halidepy import viz
from halidepy.lower.gpu import kernels
from tests.programs.checks import assemble

pytestmark = pytest.mark.gpu

x, y, xi, yi, xii, yii = hl.vars("x y xi yi xii yii")
PICTURE = np.random.default_rng(0).integers(0, 256, (21, 27), np.int32)


def blur():
    edge, (across, out) = hl.BoundaryConditions.repeat_edge(hl.Buffer(PICTURE)), hl.funcs("across out")
    across[x, y] = edge[x - 1, y] + edge[x + 1, y]
    out[x, y] = across[x, y - 1] + across[x, y + 1]
    return across, out


def shared_blur():
    across, out = blur()
    out.gpu_tile(x, y, xi, yi, 8, 4)
    across.compute_at(out, x).gpu_threads(x, y)
    return out


def matrix_product(size=16):
    """Each thread keeps 2 x 2 sums, while its block loads tiles of both operands together."""
    a, b = (hl.Buffer(np.random.default_rng(seed).integers(0, 9, (size, size)).astype(np.float32)) for seed in (1, 2))
    left, right, sums, out = hl.funcs("left right sums out")
    r, (ro, ri) = hl.RDom([(0, size)]), map(hl.RVar, ("ro", "ri"))
    left[x, y], right[x, y] = a[x, y], b[x, y]
    sums[x, y] += left[r, y] * right[x, r]
    out[x, y] = sums[x, y]
    out.bound(x, 0, size).bound(y, 0, size).tile(x, y, xi, yi, 8, 8).gpu_blocks(x, y)
    out.tile(xi, yi, xii, yii, 2, 2).gpu_threads(xi, yi).unroll(xii).unroll(yii)
    sums.compute_at(out, x).store_in(hl.MemoryType.Register)
    for stage in sums, sums.update():
        stage.tile(x, y, xii, yii, 2, 2).gpu_threads(x, y).unroll(xii).unroll(yii)
    sums.update().split(r, ro, ri, 4).reorder(xii, yii, ri, x, y, ro)
    for operand in left, right:
        operand.compute_at(sums, ro).gpu_threads(x, y)
    return out


def assert_right(f, sizes, target):
    expected = hl.interpret(f, sizes)
    np.testing.assert_array_equal(hl.interpret_loops(f, sizes), expected)
    np.testing.assert_array_equal(f.realize(sizes, target), expected)


@pytest.mark.parametrize("sizes", [[27, 21], [3, 2]])
def test_a_producer_in_shared_memory(gpu, sizes):
    out = shared_blur()
    text = out.compile_to_lowered_stmt()
    assert "blocks of (8, 6, 1) threads, sharing across[i32 * 48]" in text
    assert text.count("barrier") == 1
    assert_right(out, sizes, gpu)


def test_a_producer_in_a_threads_registers_needs_no_barrier(gpu):
    across, out = blur()
    out.gpu_tile(x, y, xi, yi, 8, 4)
    across.compute_at(out, xi).unroll(y)
    text = out.compile_to_lowered_stmt()
    assert "allocate across[i32 * 3] in register" in text and "barrier" not in text and "sharing" not in text
    assert_right(out, [27, 21], gpu)


def test_sums_stay_in_registers_across_barriers(gpu):
    text = matrix_product().compile_to_lowered_stmt()
    assert "allocate sums[f32 * 4] in register" in text
    assert sorted(re.findall(r"sharing (\w+)", text)) == ["left", "right"]
    assert text.count("barrier") == 2
    assert_right(matrix_product(), [16, 16], gpu)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="NVIDIA's assembler is not installed")
def test_nvidias_assembler_keeps_those_sums_in_registers():
    assert "0 bytes stack frame, 0 bytes spill stores" in assemble(matrix_product())
    ptx = matrix_product().compile_to_device_source(target=hl.Target("host-cuda"))
    assert all(instruction in ptx for instruction in ("fma.rn.f32", "ld.shared", "ld.global.nc", "bar.sync"))


def with_private_tables(points, is_chained):
    """Each thread fills three tables in turn, for each of two unrolled rows. Chained, each is made from the last."""
    r, total, table = hl.RDom([(0, points)]), 0, None
    out, stages = hl.Func("out"), []
    for number in range(3):
        table, previous, summed = hl.Func(), table, hl.Func()
        table[xii, x, y] = (previous[points - 1 - xii, x, y] if is_chained and number else xii) * (x + y + number)
        summed[x, y] += table[r.x * 7 % points, x, y]
        stages += table, summed
        total = summed[x, y] if is_chained else total + summed[x, y]
    out[x, y] = total
    out.bound(y, 0, 2).reorder(y, x).unroll(y).gpu_tile(x, xi, 4)
    for stage in stages:
        stage.compute_at(out, y)
    return out


@pytest.mark.parametrize(("is_chained", "kib"), [(False, 16), (True, 32)])
def test_a_threads_arrays_share_local_memory_when_their_lives_do_not_overlap(is_chained, kib):
    ptx = with_private_tables(4096, is_chained).compile_to_device_source(target=hl.Target("host-cuda"))
    assert re.findall(r"__local_depot\d+\[(\d+)\]", ptx) == [str(kib << 10)]


@pytest.mark.parametrize("is_chained", [False, True])
def test_arrays_that_share_local_memory_keep_their_values(gpu, is_chained):
    assert_right(with_private_tables(64, is_chained), [8, 2], gpu)


@pytest.mark.parametrize("kept", [0, 1])
def test_the_loop_interpreter_reports_either_barrier_missing(monkeypatch, kept):
    def with_one_barrier(kernel, complete=kernels.with_barriers):
        kernel, numbers = complete(kernel), iter(range(2))
        is_lost = lambda stmt: isinstance(stmt, kernels.s.Barrier) and next(numbers) != kept  # noqa: E731
        return replace(kernel, body=kernels.s.map_statements(kernel.body, lambda stmt: [] if is_lost(stmt) else [stmt]))

    monkeypatch.setattr(kernels, "with_barriers", with_one_barrier)
    with pytest.raises(AssertionError, match=r"a barrier is missing: threads \d+ and \d+ of the kernel for out"):
        hl.interpret_loops(matrix_product(), [16, 16])


@pytest.mark.parametrize("type_", [hl.Int(32), hl.UInt(64), hl.Float(32), hl.Float(64)], ids=str)
@pytest.mark.parametrize("step", [lambda a, b: a + b, hl.max, lambda a, b: a * (b % 2 * 2 - 1)], ids=["+", "max", "*"])
def test_atomic_updates(gpu, type_, step):
    image, r, f = hl.Buffer(PICTURE), hl.RDom([(0, 27), (0, 21)]), hl.Func()
    f[x] = hl.cast(type_, 1)
    f[image[r.x, r.y] % 7] = step(f[image[r.x, r.y] % 7], hl.cast(type_, image[r.x, r.y]))
    f.gpu_tile(x, xi, 4).update().atomic().gpu(r.y, r.x)
    np.testing.assert_array_equal(f.realize([7], gpu), hl.interpret(f, [7]))


def test_an_atomic_update_of_a_threads_own_memory(gpu):
    r, (f, out) = hl.RDom([(0, 4)]), hl.funcs("f out")
    f[x, y] = 0
    f[r, y] += y * r
    out[x, y] = f[x, y]
    f.compute_at(out.bound(x, 0, 4).gpu(y, x), y).gpu_threads(x).update().atomic().gpu_threads(r)
    assert "in register" in out.compile_to_lowered_stmt()
    assert "atomic" not in out.compile_to_device_source(target=gpu)
    assert_right(out, [4, 3], gpu)


def test_a_histogram_for_each_block_in_shared_memory(gpu):
    image, r, rows = hl.Buffer(PICTURE), hl.RDom([(0, 27)]), hl.RDom([(0, 21)])
    counts, total = hl.funcs("counts total")
    counts[x, y] = 0
    counts[image[r, y] % 8, y] += 1
    total[x] += counts[x, rows]
    total.gpu_single_thread().update().atomic().reorder(x, rows).gpu(rows, x)
    counts.compute_at(total, rows).gpu_threads(x).update().atomic().gpu_threads(r)
    assert "sharing counts" in total.compile_to_lowered_stmt()
    assert_right(total, [8], gpu)


def test_a_vector_loop_around_threads_moves_inside_them(gpu):
    _, out = blur()
    out.gpu_tile(x, y, xi, yi, 4, 8).split(yi, yi, yii, 4).reorder(xi, yii).serial(yii).vectorize(yii)
    assert "x4(" in out.compile_to_lowered_stmt()
    assert_right(out, [27, 21], gpu)


def test_storage_of_unknown_size_is_in_device_memory(gpu):
    across, out = blur()
    out.gpu_tile(y, yi, 4)
    across.compute_at(out, yi)
    assert re.search(r"allocate across\[.*\] in heap\n *kernel", out.compile_to_lowered_stmt())
    assert_right(out, [27, 21], gpu)


def test_print_and_require_reach_the_host(gpu, capsys):
    f, limit = hl.Func(), hl.Param(hl.Int(32), "limit", 9)
    f[x] = hl.require(x < limit, hl.print_when(x == 3, x / 2.0, "at", hl.i8(-x)), "too far:", x)
    f.gpu_tile(x, xi, 4)
    assert np.asarray(f.realize([9], gpu)).tolist() == [each / 2 for each in range(9)]
    assert capsys.readouterr().out == "1.500000 at -3\n"
    with pytest.raises(hl.HalideError, match="too far: 9"):
        f.realize([10], gpu)


@pytest.mark.parametrize("gpu", ["opencl"], indirect=True)
def test_a_kernel_that_prints_can_take_a_logarithm(gpu, capsys):
    hl.lambda_func(x, hl.print(hl.log(hl.f64(x + 1)))).gpu_blocks(x).realize([1], gpu)
    assert float(capsys.readouterr().out) == 0


def test_a_failed_check_in_a_kernel_stops_before_the_access(gpu):
    across, out = blur()
    out.gpu_tile(x, y, xi, yi, 8, 4)
    across.compute_at(out, x).gpu_threads(x, y).bound_storage(y, 5)
    with pytest.raises(hl.HalideError, match="across's storage is bounded to 5 in dimension 1, but 6 is needed"):
        out.realize([27, 21], gpu)


def test_too_many_threads_and_too_much_shared_memory_name_the_limit(gpu):
    _, out = blur()
    out.gpu_tile(x, y, xi, yi, 128, 128)
    with pytest.raises(hl.HalideError, match=r"needs 16,384 threads in a block, but the limit on .* is [\d,]+\."):
        out.realize([200, 200], gpu)
    across, out = blur()
    out.gpu_blocks(y)
    across.compute_at(out, y).store_in(hl.MemoryType.GPUShared)
    with pytest.raises(hl.HalideError, match=r"needs 48,000,000 bytes of shared memory, but the limit on .* is \d"):
        out.realize([4_000_000, 1], gpu)


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        (lambda across, out: out.gpu_threads(x), "is not inside a loop over GPU blocks"),
        (lambda across, out: out.gpu_blocks(y).parallel(x), "parallel loop x of out is inside a GPU kernel"),
        (lambda across, out: out.split(x, x, xi, 4).gpu_blocks(xi, y), "separated from the other loops over blocks"),
        (lambda across, out: out.gpu_blocks(x).vectorize(y, 4), "is inside the vectorized loop"),
        (lambda across, out: out.tile(x, y, xi, yi, 2, 2).gpu_blocks(x, y).gpu_blocks(xi, yi), "only three"),
        (lambda across, out: across.compute_at(out.gpu_blocks(y), y).gpu_blocks(x), "inside another Func's kernel"),
        (lambda across, out: across.compute_at(out.gpu_blocks(y), y).memoize(), "memoized inside a GPU kernel"),
        (lambda across, out: across.compute_at(out.gpu_blocks(y), y).store_root(), "would race to write it"),
        (lambda across, out: across.compute_root().store_in(hl.MemoryType.GPUShared), "cannot be in shared memory"),
        (lambda across, out: across.gpu_threads(x), "across is inlined"),
        (lambda across, out: out.gpu_tile(x, y, xi, yi, 4), "arguments of gpu_tile"),
        (lambda across, out: out.gpu(x), "arguments of gpu"),
        (lambda across, out: out.gpu_blocks(x, hl.DeviceAPI.Metal), "cannot have GPU loops on Metal"),
        (lambda across, out: out.gpu_blocks(x, hl.DeviceAPI.CUDA), "uses OpenCL"),
        (
            lambda across, out: (
                across.compute_at(out.gpu_tile(x, y, xi, yi, 4, 4), x)
                .gpu_threads(x, y)
                .store_in(hl.MemoryType.Register)
            ),
            "across cannot be in registers",
        ),
    ],
)
def test_illegal_schedules_are_refused_at_their_line(schedule, cause):
    across, out = blur()
    with pytest.raises(hl.HalideError, match=cause) as caught:
        schedule(across, out)
        out.compile_to_device_source(target=hl.Target("host-opencl"))
    assert caught.value.site.file == __file__


def test_a_reduction_cannot_be_on_threads_without_atomic_or_in_few_bits():
    r, f = hl.RDom([(0, 8)]), hl.Func("f")
    f[()] += hl.u8(r)
    with pytest.raises(hl.HalideError, match="cannot be gpu_block: two of its iterations"):
        f.update().gpu_blocks(r)
    f.update().atomic().gpu_blocks(r)
    with pytest.raises(hl.HalideError, match="cannot update f atomically, as its type, u8, has fewer than 32 bits"):
        f.compile_to_lowered_stmt()


def test_cuda_refuses_what_only_the_c_library_has():
    f = hl.Func()
    f[x] = hl.atan(x / 3.0)
    with pytest.raises(hl.HalideError, match="A CUDA kernel has no atan of f32"):
        f.gpu_blocks(x).compile_to_device_source(target=hl.Target("host-cuda"))


def test_the_pictures_show_kernels(gpu):
    assert all(word in viz.loop_nest(shared_blur()).source for word in ("gpu_block", "gpu_thread", "shared memory"))
    assert viz.animate(shared_blur(), [16, 8]).steps == 2  # four blocks at once, each of which stores twice
    assert '"kernels"' in viz.explore(shared_blur(), target=gpu)
    report = viz.explain(shared_blur(), [16, 8], target=gpu)
    assert (report["across"].computed, report["across"].needed) == (4 * 8 * 6, 16 * 10)
    assert report["across"].share + report["out"].share == pytest.approx(1)


def test_a_gpu_schedule_needs_a_gpu_target():
    with pytest.raises(hl.HalideError, match=r'has none. Pass the target hl.Target\("host-opencl"\)'):
        shared_blur().realize([8, 8], hl.get_host_target())
