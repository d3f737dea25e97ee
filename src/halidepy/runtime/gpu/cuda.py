"""An NVIDIA GPU, through the driver's interface in cuda-bindings. It needs no CUDA toolkit."""

from __future__ import annotations

import os
import weakref
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from halidepy.codegen.gpu.ptx import CAPABILITY
from halidepy.errors import HalideError
from halidepy.runtime.gpu.device import Allocation, Device, Launch, Limits, chosen_index
from halidepy.target import DeviceAPI

_SHARED_BYTES_WITHOUT_ASKING = 48 << 10


def _call(function: str, *arguments: object) -> Any:
    status, *results = getattr(driver, function)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise HalideError(f"CUDA's {function} failed with {status.name}.", "Check the device's limits and its driver.")
    return results[0] if results else None


def _device_count() -> int:
    try:
        _call("cuInit", 0)
    except RuntimeError as error:  # the bindings raise one of their own if there is no driver
        reason = error.cause if isinstance(error, HalideError) else error
        raise HalideError(f"No CUDA device was found. {reason}", "Check NVIDIA's driver, or use the CPU.") from None
    return int(_call("cuDeviceGetCount"))


class _Function(NamedTuple):
    handle: Any
    most_threads: int


class _Kernels:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.functions: dict[str, _Function] = {}


class Driver(Device):
    """It uses the device's primary context and default stream, as PyTorch and CuPy do."""

    def __init__(self) -> None:
        super().__init__()
        device = _call("cuDeviceGet", chosen_index(_device_count(), DeviceAPI.CUDA))

        def attribute(name: str) -> int:
            which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(_call("cuDeviceGetAttribute", which, device))

        self.name = _call("cuDeviceGetName", 128, device).partition(b"\0")[0].decode()
        if (capability := attribute("COMPUTE_CAPABILITY_MAJOR")) < CAPABILITY:
            cause = f"{self.name} has compute capability {capability}, and kernels need {CAPABILITY} or later."
            raise HalideError(cause, "Use OpenCL on it.")
        self.limits = Limits(
            attribute("MAX_THREADS_PER_BLOCK"),
            [attribute(f"MAX_BLOCK_DIM_{axis}") for axis in "XYZ"],
            [attribute(f"MAX_GRID_DIM_{axis}") for axis in "XYZ"],
            attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        )
        self.context, self._process = _call("cuDevicePrimaryCtxRetain", device), os.getpid()

    def _call(self, function: str, *arguments: object) -> Any:
        """The thread gets its current context back, since that is how other libraries know which device is theirs."""
        _call("cuCtxPushCurrent", self.context)
        try:
            return _call(function, *arguments)
        finally:
            driver.cuCtxPopCurrent()

    def load(self, source: str) -> _Kernels:
        text = np.frombuffer(source.encode() + b"\0", np.uint8)
        kernels = _Kernels(self._call("cuModuleLoadData", text.ctypes.data))
        weakref.finalize(kernels, self._unload, kernels.module).atexit = False
        return kernels

    def _unload(self, module: Any) -> None:
        if os.getpid() == self._process:  # a forked child inherits this finalizer, but cannot call the driver
            self.wait()
            self._call("cuModuleUnload", module)

    def _function(self, kernels: _Kernels, name: str) -> _Function:
        if name not in kernels.functions:
            handle = self._call("cuModuleGetFunction", kernels.module, name.encode())
            which = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK
            kernels.functions[name] = _Function(handle, self._call("cuFuncGetAttribute", which, handle))
        return kernels.functions[name]

    def launch(self, kernels: _Kernels, launch: Launch) -> None:
        function, most_threads = self._function(kernels, launch.name)
        self._check_threads_of_kernel(launch, most_threads)
        if (shared_bytes := sum(launch.shared_bytes)) > _SHARED_BYTES_WITHOUT_ASKING:
            which = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call("cuFuncSetAttribute", function, which, shared_bytes)
        words = np.array(
            [*(place.allocation.handle + place.offset for place in launch.places), *launch.scalars], np.int64
        )
        addresses = words.ctypes.data + words.itemsize * np.arange(len(words), dtype=np.int64)
        stream = driver.CU_STREAM_LEGACY  # the bindings can be set to make stream 0 a different one in each thread
        sizes = *launch.grid, *launch.threads, shared_bytes
        self._call("cuLaunchKernel", function, *sizes, stream, addresses.ctypes.data, 0)

    def upload(self, allocation: Allocation, address: int, size: int) -> None:
        self._call("cuMemcpyHtoD", allocation.handle, address, size)

    def download(self, allocation: Allocation, address: int, size: int) -> None:
        self._call("cuMemcpyDtoH", address, allocation.handle, size)

    def wait(self) -> None:
        self._call("cuCtxSynchronize")

    def _allocate(self, size: int) -> int:
        return int(self._call("cuMemAlloc", size))

    def _free(self, handle: int) -> None:
        self._call("cuMemFree", handle)
