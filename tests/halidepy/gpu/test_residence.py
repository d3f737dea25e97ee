"""Arrays are copied to a device and back exactly when they must be."""

import gc
import itertools
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import halidepy as hl
from halidepy.runtime.gpu import device_buffers, devices

pytestmark = pytest.mark.gpu

x, y, xi, yi = hl.vars("x y xi yi")


@pytest.fixture
def copies(gpu, monkeypatch):
    """Gives the copies that have been made since it was last called."""
    made, device = [], devices.device_for(gpu._gpu_api())

    def noted(copy):
        return lambda *arguments: (made.append(copy.__name__), copy(*arguments))

    for direction in "upload", "download":
        monkeypatch.setattr(device, direction, noted(getattr(device, direction)))
    gc.collect()

    def since():
        latest, made[:] = made[:], []
        return latest

    since()
    return since


def add_one(target):
    source, f = hl.ImageParam(hl.Int(32), 2), hl.Func()
    f[x, y] = source[x, y] + 1
    if target.has_gpu_feature():
        f.gpu_tile(x, y, xi, yi, 4, 4)
    return f.compile_to_callable([source], target)


def counting():
    return np.arange(42, dtype=np.int32).reshape(6, 7)


def test_buffers_stay_on_the_device(gpu, copies):
    run, array = add_one(gpu), counting()
    first, second, third = hl.Buffer(array), *(hl.Buffer(hl.Int(32), [7, 6]) for _ in range(2))
    for _ in range(2):
        run(first, second)
        run(second, third)
    assert copies() == ["upload"]
    assert third.has_device_allocation() and third.device_dirty() and not first.host_dirty()
    assert (third[1, 1], third[2, 1], copies()) == (10, 11, ["download"])

    first[1, 1] = 100
    run(first, second)
    assert (np.asarray(second)[1, 1], copies()) == (101, ["upload", "download"])
    array[1, 1] = 200
    first.set_host_dirty()
    run(first, second)
    assert pickle.loads(pickle.dumps(second))[1, 1] == 201


def test_plain_arrays_are_copied_at_each_call(gpu, copies):
    source, f, array = hl.ImageParam(hl.Int(32), 2), hl.Func(), counting()
    f[x, y] = source[x, y] + 1
    f.gpu_tile(x, y, xi, yi, 4, 4)
    source.set(array)
    result = np.zeros_like(array)
    for _ in range(2):
        array += 5
        f.realize(result, gpu)
        assert copies() == ["upload", "download"]
        np.testing.assert_array_equal(result, array + 1)


def test_jit_takes_a_target(gpu):
    @hl.jit(target=gpu)
    def negate(image):
        return hl.lambda_func(x, y, -image[x, y]).gpu_tile(x, y, xi, yi, 4, 4)

    np.testing.assert_array_equal(negate(counting().T), -counting().T)


def test_intermediates_cross_only_where_the_schedule_does(gpu, copies):
    stages = [hl.Func() for _ in range(5)]
    stages[0][x] = x
    for before, stage in itertools.pairwise(stages):
        stage[x] = before[x - 1] + before[x + 1]
    for stage, is_on_gpu in zip(stages, [True, True, False, True, True]):
        stage.compute_root().gpu_tile(x, xi, 4) if is_on_gpu else stage.compute_root()
    assert np.asarray(stages[-1].realize([9], gpu)).tolist() == [16 * each for each in range(9)]
    assert copies() == ["download", "upload", "download"]


def test_the_cpu_and_the_interpreter_see_what_a_kernel_wrote(gpu):
    on_gpu, on_cpu = add_one(gpu), add_one(hl.get_host_target())
    buffer = hl.Buffer(counting())
    for run in on_gpu, on_cpu, on_gpu, on_gpu:
        run(buffer, buffer)
    np.testing.assert_array_equal(hl.interpret(hl.Func(buffer), [7, 6]), counting() + 4)


@pytest.mark.parametrize("wrap", [hl.Buffer, np.asarray])
def test_the_gaps_in_a_strided_output_are_left_alone(gpu, wrap):
    whole, expected = np.full((8, 16), -1, np.int32), np.full((8, 16), -1, np.int32)
    view = wrap(whole[6:0:-1, 1:15:2])
    add_one(gpu)(counting(), view)
    whole[3, 2], expected[3, 2], expected[6:0:-1, 1:15:2] = 7, 7, counting() + 1
    np.asarray(view)
    np.testing.assert_array_equal(whole, expected)


def test_a_crop_shares_its_parents_copy(gpu, copies):
    parent = hl.Buffer(counting())
    parent.copy_to_device(gpu)
    crop = parent.cropped([(2, 4), (1, 4)])
    add_one(gpu)(crop, crop)
    expected = counting()
    expected[1:5, 2:6] += 1
    np.testing.assert_array_equal(parent, expected)
    assert copies() == ["upload", "download"]


def test_a_view_of_another_type_need_not_be_aligned_within_a_buffer(gpu):
    memory, result = np.zeros(43, np.int32), np.zeros((6, 7), np.int32)
    memory[1:] = counting().ravel()
    odd = hl.Buffer(memory.view(np.uint8)[1:])
    odd.copy_to_device(gpu)
    add_one(gpu)(memory[1:].reshape(6, 7), result)
    np.testing.assert_array_equal(result, counting() + 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_sees_what_a_kernel_wrote(gpu):
    buffer = hl.Buffer(counting())
    add_one(gpu)(buffer, buffer)
    if (child := os.fork()) == 0:
        try:
            os._exit(buffer[1, 1] + hl.host_supports_target_device(gpu))
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9


def test_undef_keeps_what_an_output_held(gpu):
    f, array = hl.Func(), np.arange(6, dtype=np.int32)
    f[x] = hl.select(x % 2 == 0, hl.undef(hl.Int(32)), -1)
    f.gpu_tile(x, xi, 2).realize(array, gpu)
    assert array.tolist() == [0, -1, 2, -1, 4, -1]


def test_a_buffer_that_dies_gives_its_result_and_its_memory_back(gpu):
    gc.collect()
    result, before = np.zeros((6, 7), np.int32), len(device_buffers.kept)
    add_one(gpu)(counting(), hl.Buffer(result))
    gc.collect()
    np.testing.assert_array_equal(result, counting() + 1)
    assert len(device_buffers.kept) == before


def test_a_plan_mixes_the_host_and_the_device(gpu):
    plan, result = hl.Plan(), np.zeros((6, 7), np.int32)
    between = hl.Buffer(hl.Int(32), [7, 6])
    plan.add(add_one(gpu), counting(), between)
    plan.add(add_one(hl.get_host_target()), between, between)
    plan.add(add_one(gpu), between, result)
    plan.run()
    np.testing.assert_array_equal(result, counting() + 3)
    assert all(seconds > 0 for seconds in plan.step_seconds())


def test_threads_share_a_pipeline(gpu):
    run = add_one(gpu)

    def result(offset):
        run(counting() + offset, out := np.zeros((6, 7), np.int32))
        return out - offset

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(result, range(16))), [counting() + 1] * 16)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("api", "set_up", "cause"),
    [
        ("opencl", "sys.modules['pyopencl'] = None", "Install halidepy with its extra [opencl]."),
        ("cuda", "sys.modules['cuda'] = None", "Install halidepy with its extra [cuda]."),
        ("opencl", "import pyopencl as cl; cl.get_platforms = list", "No OpenCL device was found."),
        ("cuda", "import cuda.bindings.driver", "No CUDA device was found."),
    ],
)
def test_a_missing_package_or_device_is_named(api, set_up, cause):
    if "None" not in set_up:
        pytest.importorskip({"opencl": "pyopencl", "cuda": "cuda.bindings"}[api])
    script = f"""import sys; {set_up}
import halidepy as hl
x, target = hl.Var(), hl.Target("host-{api}")
assert not hl.host_supports_target_device(target)
hl.lambda_func(x, x).gpu_blocks(x).realize([4], target)"""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert (
        cause in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment).stderr
    )
