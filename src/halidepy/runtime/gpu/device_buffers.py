"""Device buffers: copies of host memory on a device, each of which knows which side was written last.

A plain array's device buffer lasts for one call. A Buffer's is *kept* for as long as the Buffer's array lives, and
serves every array that lies within that one. No two that are kept overlap.
"""

from __future__ import annotations

import bisect
import os
import weakref
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from halidepy.ir.function import Argument, Image
from halidepy.runtime.gpu import devices
from halidepy.runtime.gpu.device import Allocation, Device


class DeviceBuffer:
    def __init__(self, start: int, end: int, array: NDArray[Any] | None = None) -> None:
        """Without an array, it is for a pipeline's scratch memory."""
        self.start, self.end, self.array = start, end, array
        self.is_dense = array is None or array.nbytes == end - start
        self.is_host_newer, self.is_device_newer = array is not None, False
        self.held: tuple[Device, Allocation] | None = None
        self.watcher: weakref.finalize[Any, Any] | None = None
        """While it is kept, this lets go of it when its Buffer's array dies."""

    @staticmethod
    def of(array: NDArray[Any]) -> DeviceBuffer:
        return DeviceBuffer(*byte_bounds(array), array.view())

    def serves(self, array: NDArray[Any]) -> bool:
        """Elements in the gaps of a strided array are not copied back, so its device buffer serves no other.

        An allocation's start is aligned, so a view of another type must be a whole number of its elements from there.
        """
        start, end = byte_bounds(array)
        if self.is_dense or self.array is None:
            return self.start <= start and end <= self.end and (start - self.start) % array.itemsize == 0
        mine = self.array
        return (start, array.shape, array.strides, array.dtype) == (self.start, mine.shape, mine.strides, mine.dtype)

    def allocate(self, device: Device) -> Allocation:
        if self.held and self.held[0] is not device:
            self.to_host()
            self.release()
        self.held = self.held or (device, device.take(self.end - self.start))
        return self.held[1]

    def to_device(self, device: Device, will_write: bool = False) -> Allocation:
        allocation = self.allocate(device)
        if self.is_host_newer and self.end > self.start:
            device.upload(allocation, self.start, self.end - self.start)
        self.is_host_newer, self.is_device_newer = False, self.is_device_newer or will_write
        return allocation

    def to_host(self, will_write: bool = False) -> None:
        if self.held and self.is_device_newer and self.end > self.start:
            (device, allocation), size = self.held, self.end - self.start
            if self.is_dense or (array := self.array) is None:
                device.download(allocation, self.start, size)
            else:
                span = np.empty(size, np.uint8)
                device.download(allocation, span.ctypes.data, size)
                array[...] = np.ndarray(array.shape, array.dtype, span, array.ctypes.data - self.start, array.strides)
        self.is_host_newer, self.is_device_newer = self.is_host_newer or will_write, False

    def release(self) -> None:
        """Give up the device's copy, even if it is the newer."""
        if self.watcher:
            self.watcher.detach()
            kept.remove(self)
        if self.held:
            self.held[0].give_back(self.held[1])
        self.held, self.watcher, self.is_host_newer, self.is_device_newer = None, None, True, False

    def copy_back_and_release(self) -> None:
        with devices.lock:
            self.to_host()
            self.release()


kept: list[DeviceBuffer] = []
"""In order of address."""
of_buffers: weakref.WeakValueDictionary[int, NDArray[Any]] = weakref.WeakValueDictionary()
"""The arrays whose device buffers may be kept, by their ids."""


def overlapping(array: NDArray[Any]) -> list[DeviceBuffer]:
    if not kept or not array.size:
        return []
    start, end = byte_bounds(array)
    return kept[
        bisect.bisect_right(kept, start, key=attrgetter("end")) : bisect.bisect_left(kept, end, key=attrgetter("start"))
    ]


def find(array: NDArray[Any]) -> DeviceBuffer | None:
    """The kept device buffer that serves this array. Any that only overlap it are copied back and released."""
    for buffer in overlapping(array):
        if buffer.serves(array):
            return buffer
        buffer.copy_back_and_release()
    return None


def keep(buffer: DeviceBuffer, array: NDArray[Any]) -> None:
    for other in overlapping(array):
        other.copy_back_and_release()
    bisect.insort(kept, buffer, key=attrgetter("start"))
    buffer.watcher = weakref.finalize(array, buffer.copy_back_and_release)
    buffer.watcher.atexit = False


def copy_to_host(array: NDArray[Any], will_write: bool = False) -> None:
    """Make ready for the host to use the array."""
    if kept:
        with devices.lock:
            for buffer in overlapping(array):
                buffer.to_host(will_write)


def copy_arguments_to_host(arguments: Sequence[Argument], input_count: int) -> None:
    """For a call that runs wholly on the host. The outputs come last."""
    for position, argument in enumerate(arguments):
        if isinstance(argument, Image):
            copy_to_host(argument.array, will_write=position >= input_count)


def _before_fork() -> None:
    """The child will see only the host's memory."""
    if kept:
        with devices.lock:
            for buffer in kept[:]:
                buffer.to_host()


_held_before_fork: list[object] = []
"""It is the parent's, and letting go of it would call the driver."""


def _after_fork() -> None:
    for buffer in kept[:]:
        _held_before_fork.append(buffer.held)
        buffer.held = None
        buffer.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
