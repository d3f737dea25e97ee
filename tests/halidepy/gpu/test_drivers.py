"""What real drivers and compilers demand, and PoCL or a CPU would let pass."""

import os
import shutil
import subprocess
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import halidepy as hl
from halidepy.runtime.gpu import devices
from tests import gpus
from tests.halidepy.lang.operator_cases import DTYPES, all_operators
from tests.programs.checks import assemble

pytestmark = pytest.mark.gpu
on_the_imitation = pytest.mark.parametrize("gpu", ["imitation"], indirect=True)
on_opencl = pytest.mark.parametrize("gpu", ["opencl"], indirect=True)
CLANG = next(filter(shutil.which, ["clang", *(f"clang-{version}" for version in range(30, 14, -1))]), None)

x, xi = hl.vars("x xi")


def ramp(threads=4):
    return hl.lambda_func(x, x).gpu_tile(x, xi, threads)


def with_params(count):
    params = [hl.Param(hl.UInt(32), f"p{number}", number) for number in range(count)]
    return hl.lambda_func(x, reduce(lambda total, param: total * 3 ^ param, params, hl.u32(x))).gpu_tile(x, xi, 4)


def imitation():
    return sys.modules["halidepy.runtime.gpu.cuda"].driver


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="it builds a stand-in for libcuda.so")
def test_nvidias_bindings_accept_every_call(tmp_path):
    pytest.importorskip("cuda.bindings")
    source = "void *(*find)(const char *);\n"
    source += "int cuGetProcAddress_v2(const char *name, void **found) { *found = find(name); return 0; }\n"
    library = tmp_path / "libcuda.so.1"
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, "-xc", "-"]
    subprocess.run(build, input=source, text=True, check=True)
    environment = os.environ | {"HALIDEPY_CACHE_DIR": str(tmp_path)}  # its kernels are not real PTX
    command = [sys.executable, "-m", "tests.halidepy.gpu.behind_bindings", library]
    result = subprocess.run(
        command, cwd=Path(gpus.__file__).parents[1], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0 and "Exception ignored" not in result.stderr, result.stderr


@on_the_imitation
def test_another_librarys_context_stays_current(gpu):
    imitation().contexts.append(theirs := 0xD0)
    assert np.asarray(ramp().realize([3], gpu)).tolist() == [0, 1, 2]
    assert imitation().contexts == [theirs]


@on_the_imitation
def test_a_gpu_that_is_too_old_is_not_offered(gpu, monkeypatch):
    monkeypatch.setitem(gpus.ATTRIBUTES, "COMPUTE_CAPABILITY_MAJOR", 6)
    assert not hl.host_supports_target_device(gpu)
    with pytest.raises(hl.HalideError, match="has compute capability 6, and kernels need 7 or later"):
        ramp().realize([3], gpu)


@on_the_imitation
def test_idle_memory_is_freed_to_make_room(gpu):
    device = devices.device_for(hl.DeviceAPI.CUDA)
    imitation().free_bytes = 5000
    device.give_back(device.take(2000))
    assert device.take(5000).size == 5000
    with pytest.raises(hl.HalideError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        device.take(1)


@on_the_imitation
def test_cuda_names_a_kernels_own_limit_on_threads(gpu):
    assert np.asarray(ramp(512).realize([512], gpu))[-1] == 511
    f = hl.lambda_func(x, x).gpu_single_thread().gpu_threads(x)
    with pytest.raises(hl.HalideError, match=r"needs 512 threads in a block of this code, but the limit .* is 256\."):
        f.realize([512], gpu)


def test_a_constant_block_size_is_declared():
    assert "reqd_work_group_size(4,1,1)" in ramp().compile_to_device_source(target=hl.Target("host-opencl"))
    assert ".maxntid 4, 1, 1" in ramp().compile_to_device_source(target=hl.Target("host-cuda"))


def test_cuda_names_its_limit_on_arguments():
    with pytest.raises(hl.HalideError, match=r"needs 5\d\d arguments.* but CUDA's limit is 512"):
        with_params(512).compile_to_device_source(target=hl.Target("host-cuda"))


@on_opencl
def test_opencl_names_the_limit_that_a_refused_kernel_is_past(gpu, monkeypatch):
    import pyopencl as cl

    def refuse(*_):
        raise cl.RuntimeError("OUT_OF_RESOURCES")

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", refuse)
    with pytest.raises(hl.HalideError, match=r"could not start the kernel .*OUT_OF_RESOURCES") as caught:
        ramp().realize([3], gpu)
    assert caught.value.site.file == __file__
    most = devices.device_for(hl.DeviceAPI.OpenCL).device.max_parameter_size
    with pytest.raises(hl.HalideError, match=f"bytes of arguments, but the limit .* is {most:,}|could not compile"):
        with_params(most // 8).realize([3], gpu)


def test_ptx_rounds_as_the_cpu_does():
    """NVIDIA's assembler may fuse a multiply and an add unless they name their rounding."""
    image = hl.ImageParam(hl.Float(32), 1)
    f = hl.lambda_func(x, hl.sqrt(hl.strict_float(image[x] * image[x + 1] + image[x + 2])) / image[x + 3])
    ptx = f.gpu_tile(x, xi, 4).compile_to_device_source(target=hl.Target("host-cuda"))
    assert all(f"{name}.rn.f32" in ptx for name in ("mul", "add", "sqrt", "div")) and "fma" not in ptx


def every_operator(dtype, lanes, with_c_library):
    names, whole, _ = all_operators(hl, dtype)
    (x,), f = whole.args(), hl.Func()
    f[x] = tuple(value for name, value in zip(names, whole.values()) if with_c_library or not name.startswith("~"))
    (f.vectorize(x, lanes, hl.TailStrategy.RoundUp) if lanes > 1 else f).gpu_tile(x, xi, 8, hl.TailStrategy.RoundUp)
    return f


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ptxas"), reason="NVIDIA's assembler is not installed")
@pytest.mark.parametrize("lanes", [1, 2])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_operator_assembles(dtype, lanes):
    assert "Compiling entry function" in assemble(every_operator(dtype, lanes, with_c_library=False))


@pytest.mark.slow
@pytest.mark.skipif(not CLANG, reason="clang is not installed")
@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_operator_is_standard_opencl_c(dtype, lanes):
    source = every_operator(dtype, lanes, with_c_library=True).compile_to_device_source(target=hl.Target("host-opencl"))
    options = "-xcl -cl-std=CL1.2 --target=spir64 -Xclang -cl-ext=-all,+cl_khr_fp64 -pedantic-errors -fsyntax-only -"
    result = subprocess.run([CLANG, *options.split()], input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
