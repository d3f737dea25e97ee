"""One call of a pipeline that has kernels: Python's side of the messages that `codegen/gpu/launches.py` sends."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from halidepy.codegen.gpu.interface import MOST_RECORDS, SHARED_ALIGNMENT, Description
from halidepy.errors import HalideError
from halidepy.ir.function import Argument, Image
from halidepy.ir.message import Message
from halidepy.ir.types import I32
from halidepy.runtime.gpu import device_buffers, devices
from halidepy.runtime.gpu.device import Allocation, Device, Launch, Place
from halidepy.runtime.gpu.device_buffers import DeviceBuffer
from halidepy.target import DeviceAPI

if TYPE_CHECKING:
    from halidepy.runtime.jit.executable import Executable


@dataclass
class DeviceCode:
    """A pipeline's kernels, in OpenCL C or PTX."""

    api: str
    source: str
    kernels: list[Description]
    keeps_outputs: bool
    """Whether an `undef` may leave some of an output as it was, so that the device needs its old contents."""
    is_timed: bool = False
    """If so, the host waits for each kernel."""

    @property
    def device(self) -> Device:
        return devices.device_for(DeviceAPI[self.api])

    @cached_property
    def loaded(self) -> Any:
        return self.device.load(self.source)


class DeviceCall:
    def __init__(self, executable: Executable, code: DeviceCode, arguments: Sequence[Argument]) -> None:
        self.executable, self.code, self.device, self.arguments = executable, code, code.device, arguments
        self.of_arguments: dict[int, DeviceBuffer] = {}
        self.of_scratch: dict[int, DeviceBuffer] = {}
        """By their addresses on the host."""

    def receive(self, message: Message, words: Sequence[int]) -> None:
        with devices.lock:
            if message.text == "launch":
                self._launch(message, iter(words))
            elif message.text in ("read", "write"):
                self._device_buffer(*words).to_host(will_write=message.text == "write")
            else:
                if earlier := self.of_scratch.pop(words[1], None):
                    earlier.release()
                if message.text == "allocate":
                    self.of_scratch[words[1]] = DeviceBuffer(words[1], words[1] + words[2])

    def end(self) -> None:
        with devices.lock:
            for buffer in self.of_scratch.values():
                buffer.release()
            for position, buffer in self.of_arguments.items():
                array = self._array(position)
                if id(array) not in device_buffers.of_buffers and not buffer.watcher:
                    buffer.copy_back_and_release()
                elif buffer.held and not buffer.watcher:
                    device_buffers.keep(buffer, array)

    def _array(self, position: int) -> NDArray[Any]:
        image = self.arguments[position]
        assert isinstance(image, Image)
        return image.array

    def _device_buffer(self, position: int, address: int) -> DeviceBuffer:
        if position < 0:
            return self.of_scratch[address]
        if position not in self.of_arguments:
            array, is_output = self._array(position), position >= len(self.executable.program.inputs)
            if (buffer := self._in_use(array) or device_buffers.find(array)) is None:
                buffer = DeviceBuffer.of(array)
                inputs = (each.array for each in self.arguments[:position] if isinstance(each, Image))
                is_overwritten = is_output and not any(np.may_share_memory(each, array) for each in inputs)
                buffer.is_host_newer = self.code.keeps_outputs or not is_overwritten
            self.of_arguments[position] = buffer
        return self.of_arguments[position]

    def _in_use(self, array: NDArray[Any]) -> DeviceBuffer | None:
        """An output may be the very array that is an input."""
        view = array.ctypes.data, array.shape, array.strides
        others = ((self._array(position), buffer) for position, buffer in self.of_arguments.items())
        return next(
            (buffer for other, buffer in others if (other.ctypes.data, other.shape, other.strides) == view), None
        )

    def _launch(self, message: Message, words: Iterator[int]) -> None:
        assert message.subject
        kernel = self.code.kernels[next(words)]
        grid, threads, shared = (list(itertools.islice(words, count)) for count in (3, 3, kernel["shared_count"]))
        shared = [size + -size % SHARED_ALIGNMENT for size in shared]
        launch = Launch(kernel["name"], message.subject.name, message.site, grid, threads, shared)
        self.device.check(launch)
        memories = [(next(words), next(words)) for _ in kernel["writes"]]
        launch = launch._replace(places=list(self._places(kernel, launch, memories)), scalars=list(words))
        if kernel["record_words"]:
            self._launch_with_log(launch, kernel["record_words"])
            return
        self.device.launch(self.code.loaded, launch)
        if self.code.is_timed:
            self.device.wait()

    def _places(self, kernel: Description, launch: Launch, memories: Sequence[tuple[int, int]]) -> Iterator[Place]:
        """Send the device what it lacks of each memory, which is given as a position and an address."""
        # All are found first, since finding one may release another.
        found = [self._device_buffer(*identity) for identity in memories]
        for buffer, (position, address), is_written, size in zip(
            found, memories, kernel["writes"], kernel["element_bytes"]
        ):
            start, end = (buffer.start, buffer.end) if position < 0 else byte_bounds(self._array(position))
            if (end - start) // size > I32.highest:
                cause = f"The kernel for {launch.func} uses an array of {(end - start) // size:,} elements."
                raise HalideError(cause, f"Keep to {I32.highest:,} on a GPU.", launch.site)
            yield Place(buffer.to_device(self.device, is_written), address - buffer.start, size)

    def _launch_with_log(self, launch: Launch, record_words: int) -> None:
        log = self.device.take(8 + 8 * record_words * MOST_RECORDS)
        try:
            count = np.zeros(1, np.int64)
            self.device.upload(log, count.ctypes.data, count.nbytes)
            self.device.launch(self.code.loaded, launch._replace(places=[*launch.places, Place(log)]))
            self._deliver(log, record_words, launch.func)
        finally:
            self.device.give_back(log)

    def _deliver(self, log: Allocation, record_words: int, name: str) -> None:
        count = np.zeros(1, np.uint32)
        self.device.download(log, count.ctypes.data, count.nbytes)
        words = np.empty(1 + record_words * min(int(count[0]), MOST_RECORDS), np.int64)
        self.device.download(log, words.ctypes.data, words.nbytes)
        for record in words[1:].reshape(-1, record_words):
            message, types = self.executable.message(record[0])
            values = [word.view(type_.dtype)[:1] for word, type_ in zip(record[1:, None], types)]
            message.deliver(np.ones(1, bool), values)
        if count[0] > MOST_RECORDS:
            cause = f"The kernel for {name} printed {count[0]:,} lines, and the limit is {MOST_RECORDS:,}."
            raise HalideError(cause, "Use print_when, or a smaller image.")
