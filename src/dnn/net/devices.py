"""OpenCV's backends and targets, and which of them we have."""

import warnings

import numpy as np
from numpy.typing import NDArray

import halidepy as hl
from dnn.backends.options import Options
from dnn.errors import expect

DNN_BACKEND_DEFAULT = 0
"""The network is compiled by halidepy."""
DNN_BACKEND_HALIDE = 1
"""The same as `DNN_BACKEND_DEFAULT`."""
DNN_BACKEND_INFERENCE_ENGINE = 2
"""OpenVINO is not used: this warns, and means the default."""
DNN_BACKEND_OPENCV = 3
"""The same as `DNN_BACKEND_DEFAULT`."""
DNN_BACKEND_VKCOM = 4
"""Vulkan is not supported: this warns, and means the default."""
DNN_BACKEND_CUDA = 5
"""The default, but it warns if there is no CUDA device. It is `DNN_TARGET_CUDA` that chooses the GPU."""
DNN_BACKEND_WEBNN = 6
"""WebNN is not supported: this warns, and means the default."""
DNN_BACKEND_TIMVX = 7
"""TIM-VX is not supported: this warns, and means the default."""
DNN_BACKEND_CANN = 8
"""CANN is not supported: this warns, and means the default."""
DNN_BACKEND_REFERENCE = 100  # Our own: the interpreter. The number leaves room for OpenCV's next ones.
"""Interpret each layer's plain definition. It is slow, and defines the right answer. OpenCV has no such backend."""

DNN_TARGET_CPU = 0
"""The processor, in float32. This is the default."""
DNN_TARGET_OPENCL = 1
"""An OpenCL device, in float32."""
DNN_TARGET_OPENCL_FP16 = 2
"""An OpenCL device, with floats stored as float16."""
DNN_TARGET_MYRIAD = 3
"""Not supported: this warns, and means the CPU."""
DNN_TARGET_VULKAN = 4
"""Not supported: this warns, and means the CPU."""
DNN_TARGET_FPGA = 5
"""Not supported: this warns, and means the CPU."""
DNN_TARGET_CUDA = 6
"""An NVIDIA GPU, in float32."""
DNN_TARGET_CUDA_FP16 = 7
"""An NVIDIA GPU, with floats stored as float16."""
DNN_TARGET_HDDL = 8
"""Not supported: this warns, and means the CPU."""
DNN_TARGET_NPU = 9
"""Not supported: this warns, and means the CPU."""
DNN_TARGET_CPU_FP16 = 10
"""The processor, with floats stored as float16."""
DNN_TARGET_CPU_BF16 = 100  # Our own.
"""The processor, with floats stored as bfloat16. It needs a dot product for that type. OpenCV has no such target."""

_BACKENDS = {value: name for name, value in dict(globals()).items() if name.startswith("DNN_BACKEND_")}
_TARGETS = {value: name for name, value in dict(globals()).items() if name.startswith("DNN_TARGET_")}
_OUR_BACKENDS = (DNN_BACKEND_DEFAULT, DNN_BACKEND_HALIDE, DNN_BACKEND_OPENCV, DNN_BACKEND_REFERENCE)
_GPUS = {DNN_TARGET_OPENCL: hl.TargetFeature.OpenCL, DNN_TARGET_CUDA: hl.TargetFeature.CUDA}
_GPUS |= {DNN_TARGET_OPENCL_FP16: hl.TargetFeature.OpenCL, DNN_TARGET_CUDA_FP16: hl.TargetFeature.CUDA}
_CPUS = DNN_TARGET_CPU, DNN_TARGET_CPU_FP16, DNN_TARGET_CPU_BF16
_FLOATS = dict.fromkeys((DNN_TARGET_OPENCL_FP16, DNN_TARGET_CUDA_FP16, DNN_TARGET_CPU_FP16), "float16")
_FLOATS |= {DNN_TARGET_CPU_BF16: "bfloat16"}

_warned: set[str] = set()


def getAvailableTargets(be: int) -> NDArray[np.int32] | tuple[()]:
    """The `DNN_TARGET_` constants that this machine has for the backend `be`; `()` if there are none."""
    if be == DNN_BACKEND_CUDA:
        candidates = [DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16]
    elif be == DNN_BACKEND_REFERENCE:
        candidates = [DNN_TARGET_CPU]
    else:
        candidates = sorted([*_CPUS, *_GPUS]) if be in _OUR_BACKENDS else []
    found = [target for target in candidates if _why_absent(target) is None]
    return np.array(found, np.int32) if found else ()


def check_backend(backend: int) -> None:
    expect(backend in _BACKENDS, f"{backend!r} is not one of the DNN_BACKEND_ constants")
    if backend not in _OUR_BACKENDS:
        _warn_once(_BACKENDS[backend], _why_absent(DNN_TARGET_CUDA) if backend == DNN_BACKEND_CUDA else "")


def options_for(target: int) -> dict[str, object]:
    expect(target in _TARGETS, f"{target!r} is not one of the DNN_TARGET_ constants")
    _warn_once(_TARGETS[target], why := _why_absent(target))
    return _options_of(target if why is None else DNN_TARGET_CPU)


def target_of(options: Options) -> int:
    """The inverse of `options_for`."""
    chosen = {"gpu": options.gpu, "floats": options.floats}
    return next(target for target in (*_CPUS, *_GPUS) if _options_of(target) == chosen)


def _options_of(target: int) -> dict[str, object]:
    return {"gpu": _GPUS.get(target), "floats": _FLOATS.get(target, "float32")}


def _why_absent(target: int) -> str | None:
    """None if this machine has it."""
    if target == DNN_TARGET_CPU_BF16 and not hl.get_jit_target_from_environment().machine_model().has_bfloat_dot:
        return ", in float32. This processor has no dot product for bfloat16."
    if target not in _GPUS:
        return None if target in _CPUS else ""
    try:
        hl.Buffer(hl.UInt(8), [1]).device_malloc(hl.get_host_target().with_feature(_GPUS[target]))
    except hl.HalideError as problem:
        return f". {problem.cause} {problem.remedy}"
    return None


def _warn_once(name: str, why: str | None) -> None:
    if why is not None and name not in _warned:
        _warned.add(name)
        message = f"{name} is not available; the network runs compiled, on the CPU{why}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
