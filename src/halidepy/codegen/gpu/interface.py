"""What a kernel is given, which is the same in both languages, and how it reports.

Its arguments are: each piece of device memory; the log, if it has anything to say; and each scalar, in a 64-bit word.

A kernel cannot call Python, so it appends its prints and faults to the log, which is read when it has ended. The log is
an array of 64-bit words. The first counts the records, and each record is a message's number and then its values.
"""

from __future__ import annotations

from typing import TypeAlias, TypedDict

from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import Effect, Variable
from halidepy.ir.message import Message
from halidepy.ir.traverse import postorder
from halidepy.ir.types import Type
from halidepy.lower.gpu.transfers import device_memory_of
from halidepy.lower.state import Lowering

MOST_RECORDS = 1 << 16
SHARED_ALIGNMENT = 16
"""The pieces of shared memory lie one after another, each starting on a multiple of this."""

Sends: TypeAlias = list[tuple[Message, tuple[Type, ...]]]


class Description(TypedDict):
    """What the runtime must know of a kernel. It is cached as JSON."""

    name: str
    shared_count: int
    writes: list[bool]
    element_bytes: list[int]
    record_words: int


class Interface:
    def __init__(self, kernel: s.Kernel, name: str, lowering: Lowering, sends: Sends) -> None:
        self.kernel, self.name, self._sends = kernel, name, sends
        self.memories = device_memory_of(kernel)
        """Whether it writes each."""
        is_ordered = any(isinstance(stmt, s.Barrier) and stmt.orders_device_memory for stmt in s.walk(kernel.body))
        self.unaliased = {
            memory
            for memory, is_written in self.memories.items()
            if memory.parameter not in lowering.layouts.in_place and not (is_written and is_ordered)
        }
        """Those that nothing else changes. To a compiler, another thread's store before a barrier is such a change."""

        nodes = postorder([*(size for _, size in kernel.shared), *s.expressions_in(kernel.body)])
        bound = {stmt.var for stmt in s.walk(kernel.body) if isinstance(stmt, s.Let | s.For)}
        bound.update(s.BLOCK_INDEX, s.THREAD_INDEX)
        self.scalars = [node for node in nodes if isinstance(node, Variable) and node not in bound]
        self.record_words = max((len(node.args) - 1 for node in nodes if isinstance(node, Effect)), default=0)
        """It has a log unless this is 0."""

        counts = [as_int(count) for count in kernel.threads]
        self.block_size = ",".join(map(str, counts)) if all(counts) else None
        """If it is constant. A driver that is told it uses no more registers than so many threads can have."""
        self._private = {stmt.memory for stmt in s.walk(kernel.body) if isinstance(stmt, s.Allocate)}

    def description(self) -> Description:
        return Description(
            name=self.name,
            shared_count=len(self.kernel.shared),
            writes=list(self.memories.values()),
            element_bytes=[memory.type.bytes for memory in self.memories],
            record_words=self.record_words,
        )

    def is_contended(self, atomic: s.Atomic) -> bool:
        """Not if its Func has ended up in each thread's own memory, where a GPU has no atomic instructions."""
        stores = (stmt for stmt in s.walk(atomic.body) if isinstance(stmt, s.Store))
        return atomic.across_threads and any(store.memory not in self._private for store in stores)

    def number_of(self, effect: Effect) -> int:
        self._sends.append((effect.message, tuple(arg.type for arg in effect.args[2:])))
        return len(self._sends) - 1
