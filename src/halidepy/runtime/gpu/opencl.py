"""An OpenCL device, through pyopencl."""

from __future__ import annotations

import ctypes
import struct
from contextlib import suppress
from typing import Any

import pyopencl as cl

from halidepy.errors import HalideError
from halidepy.ir.types import I32
from halidepy.runtime.gpu.device import Allocation, Device, Launch, Limits, chosen_index
from halidepy.target import DeviceAPI

_pack_word = struct.Struct("=q").pack


def _devices() -> list[Any]:
    """GPUs come first. OpenCL reports that there are no platforms, or no devices on one, as an error."""
    found = []
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += platform.get_devices()
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


class _Calling:
    """Makes a HalideError of OpenCL's. With `contextmanager`, that would name a line of Python's own as the user's."""

    def __init__(self, device: Device, what: str) -> None:
        self.device, self.what = device, what

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, cl.Error):
            cause = f"OpenCL could not {self.what} on {self.device.name}: {error}."
            raise HalideError(cause, "Check the device's limits.") from None


class Driver(Device):
    def __init__(self) -> None:
        super().__init__()
        devices = _devices()
        self.device = device = devices[chosen_index(len(devices), DeviceAPI.OpenCL)]
        self.name = device.name.strip()
        self.limits = Limits(
            device.max_work_group_size, device.max_work_item_sizes, [int(I32.highest)] * 3, device.local_mem_size
        )
        with _Calling(self, "start"):
            self.context = cl.Context([device])
            self.queue = cl.CommandQueue(self.context)

    def load(self, source: str) -> dict[str, Any]:
        for extension, what in ("cl_khr_fp64", "f64"), ("cl_khr_int64_base_atomics", "atomic updates of 64 bits"):
            if extension in source and extension not in self.device.extensions:
                raise HalideError(f"{self.name} has no {what} ({extension}).", "Use 32-bit types in GPU loops.")
        options = ["-w"]
        if self.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        with _Calling(self, "compile a kernel"):
            return {
                kernel.function_name: kernel for kernel in cl.Program(self.context, source).build(options).all_kernels()
            }

    def launch(self, kernels: dict[str, Any], launch: Launch) -> None:
        kernel, arguments = kernels[launch.name], list[object]()
        for allocation, offset, element_bytes in launch.places:
            arguments += allocation.handle, _pack_word(offset // element_bytes)
        arguments += *map(_pack_word, launch.scalars), *map(cl.LocalMemory, launch.shared_bytes)
        everywhere = [blocks * threads for blocks, threads in zip(launch.grid, launch.threads)]
        with _Calling(self, f"start the kernel for {launch.func}"):
            try:
                for position, argument in enumerate(arguments):
                    kernel.set_arg(position, argument)
                cl.enqueue_nd_range_kernel(self.queue, kernel, everywhere, launch.threads)
            except cl.Error:
                self._name_the_limit(kernel, launch, 8 * len(arguments))
                raise

    def _name_the_limit(self, kernel: Any, launch: Launch, argument_bytes: int) -> None:
        """Drivers often take more than they promise of these two, so they count only once a kernel has been refused."""
        remedy = "Compute some of what it reads at the root, or put its Params in one Buffer."
        self._check(launch, argument_bytes, self.device.max_parameter_size, "bytes of arguments", remedy)
        most_threads = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.device)
        self._check_threads_of_kernel(launch, most_threads)

    def upload(self, allocation: Allocation, address: int, size: int) -> None:
        with _Calling(self, "copy an array"):
            cl.enqueue_copy(self.queue, allocation.handle, (ctypes.c_char * size).from_address(address))

    def download(self, allocation: Allocation, address: int, size: int) -> None:
        with _Calling(self, "copy a result"):
            cl.enqueue_copy(self.queue, (ctypes.c_char * size).from_address(address), allocation.handle)

    def wait(self) -> None:
        with _Calling(self, "finish a kernel"):
            self.queue.finish()

    def _allocate(self, size: int) -> Any:
        with _Calling(self, f"allocate {size:,} bytes, with a limit of {self.device.max_mem_alloc_size:,},"):
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)

    def _free(self, handle: Any) -> None:
        handle.release()
