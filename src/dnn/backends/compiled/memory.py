"""Where a program's tensors are. A run is given a list of memories, and each tensor lies at some offset in one of them.

The first is the arena, and the second a GPU's arena, which never leaves the device. The others are the inputs, read
where they are; the outputs, written straight into the arrays that the caller gets; and the tables.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Sequence

import numpy as np

import halidepy as hl
from dnn.backends.compiled.lowering import Program
from dnn.graph import Array
from dnn.kernels.algorithm import Action, HostCall, LoopMark
from dnn.kernels.call import Call
from dnn.optimize.memory import Slot, Storage, aligned_empty, plan_memory
from dnn.optimize.views import Stored
from dnn.recycling import Recycler
from dnn.trace import checked

ARENA, DEVICE_ARENA = 0, 1
GROWTH, MOST_SPARE_BYTES = 8, 1 << 29
MOST_TOUCHED_BYTES = 1 << 24
"""A small arena's spare pages are touched at once. Later, that could take longer than its network does."""


class Memory:
    """Gives each Slot of a program a memory, and an offset in it. Make it inside the trace's scope."""

    def __init__(self, program: Program, has_gpu: bool) -> None:
        self.others: list[Storage] = []
        """The memories after the arenas."""
        self._places: dict[Storage, tuple[int, int]] = {}
        self.handed_over: dict[str, int] = {}
        """The outputs that fill a memory of their own, and its position. The caller gets them with no copy."""
        for name, stored in program.outputs.items():
            if isinstance(stored, Slot) and stored.is_movable and stored.storage not in self._places:
                self.handed_over[name] = self._add_other(stored.storage)

        moments: list[Sequence[Stored | None]] = [*map(_stored_by, program.actions), list(program.outputs.values())]
        in_use = [
            [each for each in _storages(moment) if each.source is None and each not in self._places]
            for moment in moments
        ]
        on_host = {
            each
            for storages, action in zip(in_use, [*program.actions, None])
            for each in storages
            if not (has_gpu and isinstance(action, Call))
        }
        self.arena_bytes = []
        for memory in ARENA, DEVICE_ARENA:
            arena = plan_memory(
                [[each for each in storages if (each in on_host) == (memory == ARENA)] for storages in in_use]
            )
            self._places |= {storage: (memory, start) for storage, start in arena.starts.items()}
            self.arena_bytes.append(arena.nbytes)

    def _add_other(self, storage: Storage) -> int:
        self.others.append(storage)
        self._places[storage] = DEVICE_ARENA + len(self.others), 0
        return self._places[storage][0]

    def place(self, slot: Slot) -> tuple[int, int]:
        """Its memory's position, and its offset there."""
        storage, offset = slot.locate()
        if storage not in self._places:
            self._add_other(storage)
        memory, start = self._places[storage]
        return memory, start + offset


def _stored_by(action: Action) -> list[Stored | None]:
    if isinstance(action, LoopMark):
        return list(action.kept)
    if isinstance(action, HostCall):
        return [*action.inputs, *action.outputs]
    return [each.stored for each in (*action.inputs, *action.outputs)]


def _storages(arrays: Iterable[Stored | None]) -> Sequence[Storage]:
    return [each.locate()[0] for each in arrays if isinstance(each, Slot)]


class Arenas:
    """The arenas that one call at a time works in. They serve every size and trace of a network, and only ever grow."""

    def __init__(self, target: hl.Target) -> None:
        self._target = target
        self.memories: list[Array] = [aligned_empty([0], np.uint8) for _ in (ARENA, DEVICE_ARENA)]
        self._on_device: hl.Buffer | None = None
        self.results = Recycler()

    def fit(self, needs: Sequence[int]) -> list[Array]:
        for memory, needed in enumerate(needs):
            if needed > len(self.memories[memory]):
                self.memories[memory] = aligned_empty([0], np.uint8)  # The old one goes before the new one comes.
                self._grow(memory, needed)
        return self.memories

    def _grow(self, memory: int, needed: int) -> None:
        """Pages that are never touched cost nothing, and touching new ones is slow. So the host's has room to spare."""
        if memory == ARENA:
            self.memories[memory] = aligned_empty([min(GROWTH * needed, needed + MOST_SPARE_BYTES)], np.uint8)
            self.memories[memory][: MOST_TOUCHED_BYTES : mmap.PAGESIZE] = 0
            return
        array, self._on_device = aligned_empty([needed], np.uint8), None
        with checked():
            self._on_device = hl.Buffer(array)
            self._on_device.device_malloc(self._target)
            self._on_device.set_host_dirty(False)
        self.memories[memory] = array
