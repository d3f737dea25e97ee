"""The `gpu` fixture: a target for each device that is present, and one for an imitation of CUDA's driver.

The imitation runs a kernel's LLVM IR on the CPU, with a Python thread for each of a block's. That checks the emitter
and the calls to the driver. It cannot check LLVM's NVPTX back end, or what the real driver makes of those calls.
"""

import ctypes
import itertools
import re
import threading
from collections import OrderedDict

import numpy as np
import pytest

import halidepy as hl
from halidepy.runtime import executable, llvm, native
from halidepy.runtime.gpu import devices, mirrors

SHARED_BYTES = 100 << 10
ATTRIBUTES = {"THREADS_PER_BLOCK": 1024, "BLOCK_DIM_X": 1024, "BLOCK_DIM_Y": 1024, "BLOCK_DIM_Z": 64}
ATTRIBUTES |= {"GRID_DIM_X": 2**31 - 1, "GRID_DIM_Y": 65535, "GRID_DIM_Z": 65535}
ATTRIBUTES |= {"SHARED_MEMORY_PER_BLOCK_OPTIN": SHARED_BYTES}
REGISTERS = [f"{register}.{axis}" for register in ("ctaid", "tid") for axis in "xyz"]


class ImitationDriver:
    def __init__(self, real):
        self.real, self.memory, self.allowed_shared = real, {}, {}
        self.current = threading.local()
        self.callbacks = {
            "position": ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32)(lambda which: self.current.position[which]),
            "barrier": ctypes.CFUNCTYPE(None, ctypes.c_int32)(lambda _: self.current.barrier.wait(60) and None),
        }

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(self.real, name)
        method = getattr(self, name.removeprefix("cu"))
        return lambda *arguments: (self.real.CUresult.CUDA_SUCCESS, method(*arguments))

    def _do_nothing(self, *_):
        return 0

    Init = DeviceGet = DevicePrimaryCtxRetain = CtxSetCurrent = CtxSynchronize = ModuleUnload = _do_nothing

    def DeviceGetCount(self):
        return 1

    def DeviceGetName(self, length, device):
        return b"an imitation\0".ljust(length)

    def DeviceGetAttribute(self, which, device):
        return ATTRIBUTES[which.name.removeprefix("CU_DEVICE_ATTRIBUTE_MAX_")]

    def MemAlloc(self, size):
        block = np.full(size, 0xA5, np.uint8)
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def MemFree(self, address):
        del self.memory[address]

    def MemcpyHtoD(self, to, source, size):
        assert size <= len(self.memory[to])
        ctypes.memmove(to, source, size)

    def MemcpyDtoH(self, to, source, size):
        assert size <= len(self.memory[source])
        ctypes.memmove(to, source, size)

    def ModuleLoadData(self, address):
        host, text = hl.get_host_target(), ctypes.string_at(address).decode()
        kernels = {
            name: signature.count("%") for name, signature in re.findall(r"ptx_kernel void @(\w+)\((.*)\)", text)
        }
        text = re.sub(r'declare .*@llvm\.nvvm.*|ptx_kernel | "nvvm.maxntid"=".*"', "", text)
        text = re.sub(r"target triple = .*", f'target triple = "{host._llvm_triple()}"', text)
        text = text.replace("external addrspace(3) global [0 x i8]", f"internal global [{SHARED_BYTES} x i8] undef")
        text = text.replace("addrspacecast ptr addrspace(3)", "bitcast ptr")
        text = text.replace("llvm.nvvm.barrier.cta.sync.aligned.all", "barrier")
        for number, register in enumerate(REGISTERS):
            text = text.replace(f"llvm.nvvm.read.ptx.sreg.{register}()", f"position(i32 {number})")
        code = llvm.Optimised(text + "declare i32 @position(i32)\ndeclare void @barrier(i32)\n", host).object_code()
        imports = {name: ctypes.cast(each, ctypes.c_void_p).value for name, each in self.callbacks.items()}
        return llvm.Library(code, kernels, imports | native.library().addresses), kernels, "call void @barrier" in text

    def ModuleGetFunction(self, module, name):
        library, kernels, waits = module
        return library.addresses[name.decode()], kernels[name.decode()], waits

    def FuncSetAttribute(self, function, which, size):
        self.allowed_shared[function] = size

    def LaunchKernel(self, function, *numbers):
        (address, count, waits), (*sizes, shared, _, parameters, _) = function, numbers
        assert shared <= self.allowed_shared.get(function, 48 << 10)
        words = [ctypes.c_int64.from_address(each).value for each in (ctypes.c_int64 * count).from_address(parameters)]
        kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * count)(address)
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
        patch.setattr(executable, "_recent", OrderedDict())
        # The extra feature keeps its code apart from real PTX in the cache.
        patch.setenv("HL_JIT_TARGET", "host-cuda_capability_30")
        yield hl.Target("host-cuda-cuda_capability_30")
        for mirror in mirrors.kept[:]:
            mirror.retire()
