"""What the runtime needs of a GPU, whichever interface drives it."""

from __future__ import annotations

import itertools
import math
import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from halidepy.errors import HalideError, Site
from halidepy.target import DeviceAPI

MOST_IDLE_BYTES = 1 << 30
_SMALLER_TILES = "Use smaller tiles."


class Allocation(NamedTuple):
    handle: Any
    size: int


class Place(NamedTuple):
    """Where an array starts in an allocation."""

    allocation: Allocation
    offset: int = 0
    """In bytes."""
    element_bytes: int = 1


class Launch(NamedTuple):
    name: str
    func: str
    site: Site | None
    """The Func and the directive to name in an error."""
    grid: Sequence[int]
    threads: Sequence[int]
    shared_bytes: Sequence[int]
    places: Sequence[Place] = ()
    scalars: Sequence[int] = ()


class Limits(NamedTuple):
    threads: int
    threads_along: Sequence[int]
    blocks_along: Sequence[int]
    shared_bytes: int


class Device(ABC):
    """Work is done in the order in which it is given. Copies are over when they return; kernels need not be."""

    name: str
    limits: Limits

    def __init__(self) -> None:
        self._idle: defaultdict[int, list[Allocation]] = defaultdict(list)
        self._idle_bytes = 0

    @abstractmethod
    def load(self, source: str) -> Any:
        """Have the driver compile some kernels."""

    @abstractmethod
    def launch(self, kernels: Any, launch: Launch) -> None: ...

    @abstractmethod
    def upload(self, allocation: Allocation, address: int, size: int) -> None: ...

    @abstractmethod
    def download(self, allocation: Allocation, address: int, size: int) -> None: ...

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def _allocate(self, size: int) -> Any: ...

    @abstractmethod
    def _free(self, handle: Any) -> None: ...

    def take(self, size: int) -> Allocation:
        """Memory is reused, as a driver takes longer to allocate it than to run many a kernel."""
        step = max(256, 1 << size.bit_length() >> 4)
        rounded = max(step, -(-size // step) * step)
        if idle := self._idle[rounded]:
            self._idle_bytes -= rounded
            return idle.pop()
        try:
            return Allocation(self._allocate(rounded), rounded)
        except HalideError:  # it may fit without the idle memory and the rounding
            self.free_idle()
        return Allocation(self._allocate(max(size, 1)), max(size, 1))

    def give_back(self, allocation: Allocation) -> None:
        self._idle[allocation.size].append(allocation)
        self._idle_bytes += allocation.size
        if self._idle_bytes > MOST_IDLE_BYTES:
            self.free_idle()

    def free_idle(self) -> None:
        idle, self._idle, self._idle_bytes = self._idle, defaultdict(list), 0
        if any(idle.values()):
            self.wait()  # a kernel may still be using it
        for allocation in itertools.chain(*idle.values()):
            self._free(allocation.handle)

    def check(self, launch: Launch) -> None:
        limits = self.limits
        self._check(launch, math.prod(launch.threads), limits.threads, "threads in a block", _SMALLER_TILES)
        self._check(launch, sum(launch.shared_bytes), limits.shared_bytes, "bytes of shared memory", _SMALLER_TILES)
        for count, most, axis in zip(launch.threads, limits.threads_along, "xyz"):
            self._check(launch, count, most, f"threads along {axis}", _SMALLER_TILES)
        for count, most, axis in zip(launch.grid, limits.blocks_along, "xyz"):
            remedy = "Use larger tiles, or fuse loops into the innermost."
            self._check(launch, count, most, f"blocks along {axis}", remedy)

    def _check_threads_of_kernel(self, launch: Launch, most: int) -> None:
        """A kernel that needs many registers can have fewer threads than the device's limit."""
        self._check(launch, math.prod(launch.threads), most, "threads in a block of this code", _SMALLER_TILES)

    def _check(self, launch: Launch, count: int, most: int, what: str, remedy: str) -> None:
        if count > most:
            cause = f"The kernel for {launch.func} needs {count:,} {what}, but the limit on {self.name} is {most:,}."
            raise HalideError(cause, remedy, launch.site)


def chosen_index(count: int, api: DeviceAPI) -> int:
    """Which of so many devices to use: the first, or the one that HL_GPU_DEVICE names."""
    if count == 0:
        raise HalideError(f"No {api.value} device was found.", f"Install a driver for {api.value}, or use the CPU.")
    choice = os.environ.get("HL_GPU_DEVICE", "0")
    if choice not in map(str, range(count)):
        cause = f"HL_GPU_DEVICE is {choice!r}, but {api.value} has {count} devices."
        raise HalideError(cause, "Unset it, or give a device's number, counting from 0.")
    return int(choice)
