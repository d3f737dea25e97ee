"""Where a Buffer's elements are: on the host and, once a kernel has used them, on a GPU too.

The Buffer's own methods copy them back when needed. Only a write through a NumPy array goes unseen, and must be
followed by `set_host_dirty`.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from numpy.typing import NDArray

from halidepy.errors import HalideError
from halidepy.lang.buffer.memory import PlacedArray
from halidepy.runtime.gpu import device_buffers, devices
from halidepy.runtime.gpu.device import Device
from halidepy.runtime.gpu.device_buffers import DeviceBuffer
from halidepy.target import DeviceAPI, Target, get_jit_target_from_environment

read_by_python: ContextVar[list[OnDevice] | None] = ContextVar("read_by_python", default=None)
"""While `@hl.jit` traces, the Buffers whose elements Python has looked at, and so may have compiled in."""


class OnDevice(PlacedArray):
    """The methods that return an int return Halide's code for success."""

    _host_dirty = True
    """What it was told while it had no copy on a device."""

    def _current(self, will_write: bool = False) -> NDArray[Any]:
        """The array, once the host has its latest elements."""
        if not will_write and (buffers := read_by_python.get()) is not None:
            buffers.append(self)
        device_buffers.copy_to_host(self._image.array, will_write)
        return self._image.array

    def _device_buffers(self) -> list[DeviceBuffer]:
        return device_buffers.overlapping(self._image.array)

    def has_device_allocation(self) -> bool:
        """Whether any of its elements have memory on a GPU."""
        return bool(self._device_buffers())

    def host_dirty(self) -> bool:
        """Whether the host has changes that a GPU has not been given."""
        found = self._device_buffers()
        return any(buffer.is_host_newer for buffer in found) if found else self._host_dirty

    def device_dirty(self) -> bool:
        """Whether a GPU has changes that have not been copied back to the host."""
        return any(buffer.is_device_newer for buffer in self._device_buffers())

    def set_host_dirty(self, dirty: bool = True) -> None:
        """Say that the host's elements are the current ones, so that the next kernel gets them.

        Call it after writing to the Buffer's memory through a NumPy array.
        """
        self._host_dirty = dirty
        for buffer in self._device_buffers():
            buffer.is_host_newer, buffer.is_device_newer = dirty, buffer.is_device_newer and not dirty

    def set_device_dirty(self, dirty: bool = True) -> None:
        """Say that the GPU's elements are the current ones, so that the next read on the host copies them back."""
        for buffer in self._device_buffers():
            buffer.is_device_newer, buffer.is_host_newer = dirty, buffer.is_host_newer and not dirty

    def device_malloc(
        self, device_api: DeviceAPI | Target = DeviceAPI.Default_GPU, target: Target | None = None
    ) -> int:
        """Give it memory on the target's GPU. Any array that lies within this Buffer then uses that too."""
        with devices.lock:
            self._device_buffer_on(_device(device_api, target))
        return 0

    def copy_to_device(
        self, device_api: DeviceAPI | Target = DeviceAPI.Default_GPU, target: Target | None = None
    ) -> int:
        """Copy the elements to a GPU now, unless it has them already, and return 0.

        The GPU is named by a DeviceAPI or by a Target. By default it is that of the JIT's target.
        """
        with devices.lock:
            device = _device(device_api, target)
            self._device_buffer_on(device).to_device(device)
        return 0

    def _device_buffer_on(self, device: Device) -> DeviceBuffer:
        array = self._image.array
        buffer = device_buffers.find(array) or DeviceBuffer.of(array)
        buffer.allocate(device)
        if not buffer.watcher and array.size:
            device_buffers.keep(buffer, array)
        return buffer

    def copy_to_host(self) -> int:
        """Copy the elements back if a GPU has changed them, and return 0.

        Call it before reading the Buffer's memory through a NumPy array. The Buffer's own methods do so themselves.
        """
        device_buffers.copy_to_host(self._image.array)
        return 0

    def device_sync(self) -> int:
        """Wait for the kernels that have been started."""
        with devices.lock:
            for buffer in self._device_buffers():
                if buffer.held:
                    buffer.held[0].wait()
        return 0

    def device_free(self) -> int:
        """Copy the elements back if need be, and give up the device's memory."""
        for buffer in self._device_buffers():
            buffer.copy_back_and_release()
        return 0

    def device_deallocate(self) -> None:
        """The same as `device_free`, but it returns nothing."""
        self.device_free()


def _device(api: DeviceAPI | Target, target: Target | None) -> Device:
    if isinstance(api, Target):
        return _device(DeviceAPI.Default_GPU, api)
    if api is DeviceAPI.Default_GPU:
        target = get_jit_target_from_environment() if target is None or target == Target() else target
        api = target._gpu_api() or api
    if api not in (DeviceAPI.OpenCL, DeviceAPI.CUDA):
        raise HalideError("No OpenCL or CUDA device is named.", 'Pass a target such as hl.Target("host-opencl").')
    return devices.device_for(api)
