"""A script that puts the imitation driver behind NVIDIA's real bindings, so that they convert every argument.

Its argument is a library that answers the bindings' search for the driver's functions. See `test_drivers.py`.
"""

import ctypes
import gc
import os
import sys
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

import numpy as np

import halidepy as hl
from halidepy.runtime.jit import executable
from tests.gpus import ImitationDriver

# From cuda.h: what each writes through its first parameter, if anything, and its other parameters.
SIGNATURES = {
    "cuInit": (None, c_uint),
    "cuDeviceGetCount": (c_int,),
    "cuDeviceGet": (c_int, c_int),
    "cuDeviceGetName": (ctypes.c_char * 16, c_int, c_int),
    "cuDeviceGetAttribute": (c_int, c_int, c_int),
    "cuDevicePrimaryCtxRetain": (c_void_p, c_int),
    "cuCtxPushCurrent": (None, c_void_p),
    "cuCtxPopCurrent": (c_void_p,),
    "cuCtxSynchronize": (None,),
    "cuMemAlloc": (c_uint64, c_size_t),
    "cuMemFree": (None, c_uint64),
    "cuMemcpyHtoD": (None, c_uint64, c_void_p, c_size_t),
    "cuMemcpyDtoH": (None, c_void_p, c_uint64, c_size_t),
    "cuModuleLoadData": (c_void_p, c_void_p),
    "cuModuleUnload": (None, c_void_p),
    "cuModuleGetFunction": (c_void_p, c_void_p, c_char_p),
    "cuFuncGetAttribute": (c_int, c_int, c_void_p),
    "cuFuncSetAttribute": (None, c_void_p, c_int, c_int),
    "cuLaunchKernel": (None, c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
}
called = []


def in_c(imitation, name, result, *parameters):
    def function(*arguments):
        called.append(name)
        status, value = getattr(imitation, name)(*arguments[bool(result) :])
        if result and not status:
            result.from_address(arguments[0]).value = value[:16] if isinstance(value, bytes) else value
        return int(status)

    return ctypes.CFUNCTYPE(c_int, *[c_void_p] * bool(result), *parameters)(function)


def run_a_kernel_with_much_shared_memory():
    (x, xi), (ramp, out), image = hl.vars("x xi"), hl.funcs("ramp out"), hl.Buffer(np.arange(20_004, dtype=np.int32))
    ramp[x] = image[x] * 2
    out[x] = ramp[x] + ramp[x + 20_000]
    ramp.compute_at(out.gpu_tile(x, xi, 4), x)
    assert np.asarray(out.realize([4], hl.Target("host-cuda"))).tolist() == [40_000, 40_004, 40_008, 40_012]


def free_everything():
    executable._recent.entries.clear()
    executable._in_use.clear()
    gc.collect()
    hl.release_scratch()


def main(path):
    library = ctypes.CDLL(path)
    from cuda.bindings import driver

    imitation = ImitationDriver(driver)
    functions = {name: in_c(imitation, name, *signature) for name, signature in SIGNATURES.items()}
    find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(lambda name: ctypes.cast(functions.get(name.decode()), c_void_p).value)
    c_void_p.in_dll(library, "find").value = ctypes.cast(find, c_void_p).value
    executable.device_source = lambda module: module.gpu.code.text()

    run_a_kernel_with_much_shared_memory()
    if os.fork() == 0:
        called.clear()
        free_everything()
        os._exit(len(called))
    assert os.wait()[1] == 0, "a forked child called the driver"
    free_everything()
    assert set(called) == set(SIGNATURES), set(SIGNATURES) - set(called)
    assert not imitation.memory and not any(imitation.modules) and not imitation.contexts


if __name__ == "__main__":
    main(sys.argv[1])
