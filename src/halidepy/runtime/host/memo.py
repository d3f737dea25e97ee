"""The cache behind `memoize`. Its key is the code, the Func, its region and scalars, and the contents of its inputs."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from halidepy.ir.function import Argument, Function, Image
from halidepy.ir.program import parameters_of
from halidepy.locks import fork_safe_lock
from halidepy.lru import LruCache
from halidepy.runtime.gpu import device_buffers
from halidepy.runtime.jit.executable import Executable

MOST_ENTRIES, MOST_BYTES = 4096, 64 << 20

Allocations: TypeAlias = list[tuple[int, int]]
"""The address and the size of each element's storage."""
Digests: TypeAlias = dict[tuple[int, Function], bytes]
"""What the inputs of each Func hold, for each list of arguments in one native call. It spares hashing them again."""


def key_and_allocations(
    executable: Executable, arguments: Sequence[Argument], digests: Digests, func: Function, values: list[NDArray[Any]]
) -> tuple[object, Allocations]:
    """The values are each element's address and size, and then the region and the scalars."""
    count = 2 * len(executable.program.funcs[func].types)
    allocations = [(int(address[0]), int(size[0])) for address, size in zip(values[:count:2], values[1:count:2])]
    if (contents := digests.get((id(arguments), func))) is None:
        # Of two threads' digests the first stands, as by the second an output may have overwritten its input.
        contents = digests.setdefault((id(arguments), func), _digest_of_inputs(executable, arguments, func))
    scalars = b"".join(value.tobytes() for value in values[count:])
    return (executable.code.key, executable.fingerprint.sources[func], contents, scalars), allocations


def _digest_of_inputs(executable: Executable, arguments: Sequence[Argument], func: Function) -> bytes:
    digest, used = hashlib.sha256(), parameters_of(executable.program, func)
    for parameter, argument in zip(executable.program.parameters, arguments):
        if parameter in used and isinstance(argument, Image):
            device_buffers.copy_to_host(argument.array)
            digest.update(np.ascontiguousarray(argument.array.T).data)
    return digest.digest()


class Cache:
    def __init__(self) -> None:
        self.recent: LruCache[object, list[bytes]] = LruCache(MOST_ENTRIES)
        self.bytes = 0
        self.lock = fork_safe_lock()

    def recall(self, key: object, allocations: Allocations) -> bool:
        if (found := self.recent.get(key)) is None:
            return False
        for (address, size), contents in zip(allocations, found):
            ctypes.memmove(address, contents, size)
        return True

    def remember(self, key: object, allocations: Allocations) -> None:
        if (total := sum(size for _, size in allocations)) > MOST_BYTES:
            return
        contents = [ctypes.string_at(address, size) for address, size in allocations]
        with self.lock:
            entries = self.recent.entries
            if key in entries:
                return
            # Ctrl-C may have left `bytes` too high, and then emptying the cache would not end the loop.
            while entries and (len(entries) == MOST_ENTRIES or self.bytes + total > MOST_BYTES):
                self.bytes -= sum(map(len, self.recent.evict() or ()))
            self.recent.put(key, contents)
            self.bytes += total


cache = Cache()
