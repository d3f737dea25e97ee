"""Where a program's tensors are: in one arena, or for a GPU in two, of which one never leaves the device."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

import halidepy as hl
from dnn.backends.halide_actions import HostCall
from dnn.backends.halide_lowering import Program
from dnn.backends.tracing import checked
from dnn.graph import Array
from dnn.optimize.layout import Stored
from dnn.optimize.memory import Slot, Storage, plan_memory


class Memory:
    def __init__(self, program: Program, target: hl.Target) -> None:
        first, last = _slots(program.inputs.values()), _slots(program.outputs.values())
        moments = [first, *(_slots([*action.inputs, *action.outputs]) for action in program.actions), last]
        self._has_gpu, self._on_device = target.has_gpu_feature(), set[Storage]()
        if self._has_gpu:
            calls = [slots for slots, action in zip(moments[1:], program.actions) if isinstance(action, HostCall)]
            self._on_device = _storages(moments) - _storages([first, *calls, last])
        self._host_arena, self._device_arena = (
            plan_memory([[slot for slot in moment if self._is_on_device(slot) is side] for moment in moments])
            for side in (False, True)
        )
        with checked():
            self._host, self._device = hl.Plan(self._host_arena.nbytes), hl.Plan(self._device_arena.nbytes)
            if self._device_arena.nbytes:
                self._resident = hl.Buffer(self._device.view(0, np.uint8, [self._device_arena.nbytes]))
                self._resident.device_malloc(target)
                self._resident.set_host_dirty(False)

    def _is_on_device(self, slot: Slot) -> bool:
        return slot.locate()[0] in self._on_device

    def array(self, stored: Stored) -> Array:
        if not isinstance(stored, Slot):
            return stored
        memory, arena = (
            (self._device, self._device_arena) if self._is_on_device(stored) else (self._host, self._host_arena)
        )
        return memory.view(arena.offset(stored), stored.dtype, stored.shape)

    def argument(self, stored: Stored) -> Array | hl.Buffer:
        """An array is copied to a GPU at each call, and a Buffer only once. So weights are Buffers."""
        return hl.Buffer(stored) if self._has_gpu and not isinstance(stored, Slot) else self.array(stored)


def _slots(arrays: Iterable[Stored | None]) -> list[Slot]:
    return [each for each in arrays if isinstance(each, Slot)]


def _storages(moments: Sequence[Sequence[Slot]]) -> set[Storage]:
    return {slot.locate()[0] for moment in moments for slot in moment}
