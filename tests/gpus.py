"""The `gpu` fixture: a target for each device that is present, and one for an imitation of CUDA's driver.

The imitation runs a kernel's LLVM IR on the CPU, with a Python thread for each of a block's, and refuses the calls
that NVIDIA documents as errors. That checks the emitter and the calls to the driver.
It cannot check LLVM's NVPTX back end, or what the real driver makes of those calls.
"""

import ctypes
import itertools
import math
import os
import re
import threading
from dataclasses import dataclass

import numpy as np
import pytest

import halidepy as hl
from halidepy.lru import LruCache
from halidepy.runtime.gpu import device_buffers, devices
from halidepy.runtime.host import native
from halidepy.runtime.jit import executable, llvm

SHARED_BYTES = 100 << 10
ATTRIBUTES = {"MAX_THREADS_PER_BLOCK": 1024, "MAX_BLOCK_DIM_X": 1024, "MAX_BLOCK_DIM_Y": 1024, "MAX_BLOCK_DIM_Z": 64}
ATTRIBUTES |= {"MAX_GRID_DIM_X": 2**31 - 1, "MAX_GRID_DIM_Y": 65535, "MAX_GRID_DIM_Z": 65535}
ATTRIBUTES |= {"MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": SHARED_BYTES, "COMPUTE_CAPABILITY_MAJOR": 8}
THREADS_WITH_MOST_REGISTERS = 256
"""The limit for a kernel that does not declare its block's size, if the driver gives each thread 255 registers."""
REGISTERS = [f"{register}.{axis}" for register in ("ctaid", "tid") for axis in "xyz"]
PRIMARY_CONTEXT = 0xC0
_NEED_NO_CONTEXT = "cuInit", "cuDevice", "cuCtxPush", "cuCtxPop"


class _RefusalError(Exception):
    pass


def _require(condition, error="INVALID_VALUE"):
    if not condition:
        raise _RefusalError(error)


@dataclass
class _Function:
    address: int
    arguments: int
    waits: bool
    most_threads: int
    most_shared: int = 48 << 10


class ImitationDriver:
    """It stands in for the module `cuda.bindings.driver`. Its handles are plain numbers."""

    def __init__(self, real):
        self.real, self.memory, self.modules, self.functions = real, {}, [None], [None]
        self.free_bytes, self.process, self.is_busy = 1 << 32, None, False
        self.current = threading.local()
        self.callbacks = {
            "position": ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32)(lambda which: self.current.position[which]),
            "barrier": ctypes.CFUNCTYPE(None, ctypes.c_int32)(lambda _: self.current.barrier.wait(60) and None),
        }

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(self.real, name)

        def call(*arguments):
            try:
                _require(name == "cuInit" or self.process == os.getpid(), "NOT_INITIALIZED")
                _require(
                    name.startswith(_NEED_NO_CONTEXT) or self.contexts[-1:] == [PRIMARY_CONTEXT], "INVALID_CONTEXT"
                )
                return self.real.CUresult.CUDA_SUCCESS, getattr(self, name.removeprefix("cu"))(*arguments)
            except _RefusalError as error:
                return getattr(self.real.CUresult, f"CUDA_ERROR_{error}"), None

        return call

    @property
    def contexts(self):
        """This thread's stack."""
        return vars(self.current).setdefault("contexts", [])

    def Init(self, flags):
        _require(flags == 0)
        self.process = self.process or os.getpid()

    def DeviceGetCount(self):
        return 1

    def DeviceGet(self, number):
        _require(number == 0, "INVALID_DEVICE")
        return 0

    def DeviceGetName(self, length, device):
        return b"an imitation\0".ljust(length)

    def DeviceGetAttribute(self, which, device):
        return ATTRIBUTES[self.real.CUdevice_attribute(which).name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def DevicePrimaryCtxRetain(self, device):
        return PRIMARY_CONTEXT

    def CtxPushCurrent(self, context):
        self.contexts.append(context)

    def CtxPopCurrent(self):
        return self.contexts.pop()

    def CtxSynchronize(self):
        self.is_busy = False

    def MemAlloc(self, size):
        _require(size > 0)
        _require(size <= self.free_bytes, "OUT_OF_MEMORY")
        block = np.full(size, 0xA5, np.uint8)
        self.memory[block.ctypes.data], self.free_bytes = block, self.free_bytes - size
        return block.ctypes.data

    def MemFree(self, address):
        _require(not self.is_busy, "ILLEGAL_ADDRESS")  # the real one may wait for kernels, but does not promise to
        self.free_bytes += len(self.memory.pop(address))

    def MemcpyHtoD(self, to, source, size):
        _require(size <= len(self.memory[to]))
        ctypes.memmove(to, source, size)

    def MemcpyDtoH(self, to, source, size):
        _require(size <= len(self.memory[source]))
        ctypes.memmove(to, source, size)

    def ModuleLoadData(self, address):
        host, text = hl.get_host_target(), ctypes.string_at(address).decode()
        kernels = re.findall(r'ptx_kernel void @(\w+)\((.*)\)(?:.*"nvvm.maxntid"="(.*)")?', text)
        text = re.sub(r'declare .*@llvm\.nvvm.*|ptx_kernel | "nvvm.maxntid"=".*"', "", text)
        text = re.sub(r"target triple = .*", f'target triple = "{host._llvm_triple()}"', text)
        text = text.replace("external addrspace(3) global [0 x i8]", f"internal global [{SHARED_BYTES} x i8] undef")
        text = text.replace("addrspacecast ptr addrspace(3)", "bitcast ptr")
        text = text.replace("llvm.nvvm.barrier.cta.sync.aligned.all", "barrier")
        for number, register in enumerate(REGISTERS):
            text = text.replace(f"llvm.nvvm.read.ptx.sreg.{register}()", f"position(i32 {number})")
        code = llvm.Optimised(text + "declare i32 @position(i32)\ndeclare void @barrier(i32)\n", host).object_code()
        imports = {name: ctypes.cast(each, ctypes.c_void_p).value for name, each in self.callbacks.items()}
        library = llvm.Library(code, [name for name, *_ in kernels], imports | native.library().addresses)
        handles = {}
        for name, signature, block in kernels:
            _require(8 * signature.count("%") <= 4096, "INVALID_PTX")
            most = math.prod(map(int, block.split(","))) if block else THREADS_WITH_MOST_REGISTERS
            handles[name.encode()] = len(self.functions)
            waits = "call void @barrier" in text
            self.functions.append(_Function(library.addresses[name], signature.count("%"), waits, most))
        self.modules.append((library, handles))
        return len(self.modules) - 1

    def ModuleUnload(self, module):
        _require(not self.is_busy, "ILLEGAL_ADDRESS")
        self.modules[module] = None

    def ModuleGetFunction(self, module, name):
        return self.modules[module][1][name]

    def FuncGetAttribute(self, which, handle):
        _require(which == self.real.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        return self.functions[handle].most_threads

    def FuncSetAttribute(self, handle, which, size):
        _require(which == self.real.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        _require(size <= SHARED_BYTES)
        self.functions[handle].most_shared = size

    def LaunchKernel(self, handle, *numbers):
        function, (*sizes, shared, stream, parameters, extra) = self.functions[handle], numbers
        limits = [ATTRIBUTES[f"MAX_{part}_DIM_{axis}"] for part in ("GRID", "BLOCK") for axis in "XYZ"]
        _require(all(0 < size <= most for size, most in zip(sizes, limits, strict=True)))
        _require(shared <= function.most_shared and stream == self.real.CU_STREAM_LEGACY and not extra)
        _require(math.prod(sizes[3:]) <= function.most_threads, "LAUNCH_OUT_OF_RESOURCES")
        self.is_busy, count, waits = True, function.arguments, function.waits
        words = [ctypes.c_int64.from_address(each).value for each in (ctypes.c_int64 * count).from_address(parameters)]
        kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(function.address)
        blocks, threads = (list(itertools.product(*map(range, part))) for part in (sizes[:3], sizes[3:]))
        barrier = threading.Barrier(len(threads) if waits else 1)

        def run(thread):
            for block in blocks:
                self.current.position, self.current.barrier = block + thread, barrier
                kernel(*words)
                barrier.wait(60)

        workers = [threading.Thread(target=run, args=[thread]) for thread in reversed(threads)]
        for worker in workers:
            worker.start() if waits else worker.run()
        for worker in workers if waits else ():
            worker.join()


@pytest.fixture(params=["opencl", "cuda", "imitation"])
def gpu(request):
    if request.param != "imitation":
        target = hl.Target(f"host-{request.param}")
        if not hl.host_supports_target_device(target):
            pytest.skip(f"there is no {request.param} device")
        yield target
        return
    real = pytest.importorskip("cuda.bindings.driver")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("halidepy.runtime.gpu.cuda.driver", ImitationDriver(real))
        patch.setattr("halidepy.runtime.gpu.cuda.Driver._unload", lambda *_: None)
        patch.setattr(executable, "device_source", lambda module: module.gpu.code.text())
        patch.setattr(devices, "opened", {api: each for api, each in devices.opened.items() if api.name != "CUDA"})
        patch.setattr(executable, "_recent", LruCache(128))
        patch.setattr(executable, "_in_use", {})
        # The extra feature keeps its code apart from real PTX in the cache.
        patch.setenv("HL_JIT_TARGET", "host-cuda_capability_30")
        yield hl.Target("host-cuda-cuda_capability_30")
        for buffer in device_buffers.kept[:]:
            buffer.copy_back_and_release()
