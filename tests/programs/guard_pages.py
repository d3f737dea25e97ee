"""Running a pipeline with every buffer, scratch memory included, hard against a page that cannot be touched."""

import ctypes
import mmap
from unittest import mock

import numpy as np

import halidepy as hl
from halidepy.ir.function import Image
from halidepy.lang.run import binding
from halidepy.runtime.host.scratch import Scratch

_NO_ACCESS = 0


def guarded_bytes(count, at_end):
    """Bytes that end where a guard page begins, or else begin where one ends."""
    inside = -(-max(count, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + inside):
        page = ctypes.c_void_p(memory.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), _NO_ACCESS) == 0
    start = mmap.PAGESIZE + (inside - count if at_end else 0)
    return memory[start : start + count]


def guarded_copy(array, at_end):
    """With the same strides."""
    low, high = np.lib.array_utils.byte_bounds(array)
    copy = np.ndarray(
        array.shape, array.dtype, guarded_bytes(high - low, at_end), array.ctypes.data - low, array.strides
    )
    copy[...] = array
    return copy


def realize_between_guard_pages(pipeline, buffers, target=None, at_end=True):
    def grow(scratch, worker, slot, size):
        block = scratch._blocks[worker, slot] = guarded_bytes(size, at_end)
        scratch.table[worker, slot] = block.ctypes.data, size

    compiled = pipeline._compiled(target)
    outputs = binding.given_outputs(compiled.program, buffers)
    given = [*map(binding.current_argument, compiled.program.inputs), *outputs]
    moved = [Image(guarded_copy(each.array, at_end), each.mins) if isinstance(each, Image) else each for each in given]
    hl.release_scratch()
    with mock.patch.object(Scratch, "grow", grow):
        compiled.run(moved)
    hl.release_scratch()
    for output, result in zip(outputs, moved[-len(outputs) :]):
        output.array[...] = result.array
