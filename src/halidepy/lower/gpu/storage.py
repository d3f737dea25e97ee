"""Where a kernel's allocations go.

An array that is allocated around a loop over threads goes in the block's shared memory. One that is allocated inside
all such loops goes in the thread's own memory, unless it is large or of unknown size: then it goes in device memory.
`store_in` can ask for shared memory, or for the heap, which means device memory.

Where several threads or blocks each need a copy, one array holds them all, and each has a *slice* of it:

    gpu_thread for x in range(16):      ->      kernel of 16 threads, sharing f[4*16]:
      allocate f[4] in gpushared                  f[i + thread.x*4] = ...
      f[i] = ...
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from halidepy.analysis.facts import Facts
from halidepy.analysis.simplify import Simplifier
from halidepy.ir import stmt as s
from halidepy.ir.build import as_int, maximum
from halidepy.ir.expr import ONE, ZERO, Expr, Load, Variable
from halidepy.ir.schedule import MemoryType
from halidepy.ir.traverse import rewriter

MOST_PRIVATE_BYTES = 16 << 10


class Placement:
    def __init__(self, counts: Mapping[Variable, Expr], sizes: Mapping[s.Memory, Expr]) -> None:
        """`counts` has the number of values of each block and thread index, and `sizes` the most elements needed."""
        self.counts, self.sizes = counts, {memory: Simplifier(Facts())(size) for memory, size in sizes.items()}
        self.shared: dict[s.Memory, Expr] = {}
        self.on_device: dict[s.Memory, s.Allocate] = {}
        """What the host allocates before it starts the kernel."""
        self.wanted_in_registers: set[s.Memory] = set()
        self.starts: dict[s.Memory, Expr] = {}

    def for_many_threads(self, stmt: s.Allocate, around: Sequence[Variable]) -> None:
        """Place an array that is allocated around a GPU loop. `around` has the indices of the GPU loops outside it."""
        owners = [index for index in around if index in s.THREAD_INDEX]
        if stmt.place is MemoryType.Heap:
            self._in_device_memory(stmt, owners)
            return
        self._in_shared_memory(stmt.memory, owners)
        if stmt.place is MemoryType.Register:
            self.wanted_in_registers.add(stmt.memory)

    def for_one_thread(self, stmt: s.Allocate) -> s.Block:
        count = as_int(self.sizes[stmt.memory])
        if stmt.place is MemoryType.GPUShared:
            self._in_shared_memory(stmt.memory, s.THREAD_INDEX)
        elif stmt.place is MemoryType.Heap or count is None or count * stmt.memory.type.bytes > MOST_PRIVATE_BYTES:
            self._in_device_memory(stmt, s.THREAD_INDEX)
        else:
            self.starts.pop(stmt.memory, None)
            return (replace(stmt, size=self.sizes[stmt.memory], place=MemoryType.Register),)
        return ()

    def _in_shared_memory(self, memory: s.Memory, owners: Sequence[Variable]) -> None:
        self.shared[memory] = maximum(self._slice(memory, owners), self.shared.get(memory, ONE))

    def _in_device_memory(self, stmt: s.Allocate, owners: Sequence[Variable]) -> None:
        size = self._slice(stmt.memory, [*owners, *s.BLOCK_INDEX])
        if earlier := self.on_device.get(stmt.memory):
            size = maximum(size, earlier.size)
        self.on_device[stmt.memory] = replace(stmt, size=size, place=MemoryType.Heap)

    def _slice(self, memory: s.Memory, owners: Sequence[Variable]) -> Expr:
        """Give each combination of these indices its own part of the memory. Returns the size of the whole."""
        start: Expr = ZERO
        size = self.sizes[memory]
        for index in owners:
            start, size = start + index * size, size * self.counts[index]
        self.starts[memory] = start
        return size

    def relocated(self, stmt: s.Stmt) -> s.Stmt:
        """The statement with its own accesses moved to their slices. Those of the statements inside it are left."""

        def moved(node: Expr) -> Expr:
            is_sliced = isinstance(node, Load) and node.memory in self.starts
            return (
                Load(node.memory, node.index + self.starts[node.memory])
                if isinstance(node, Load) and is_sliced
                else node
            )

        stmt = stmt.map(rewriter(moved), lambda inner: inner)
        if isinstance(stmt, s.Store) and stmt.memory in self.starts:
            return replace(stmt, index=stmt.index + self.starts[stmt.memory])
        return stmt
