"""Fetch memory from the device before the host uses it.

    kernel: f[...] = ...                 kernel: f[...] = ...
    for x in range(n):           ->      fetch f to read on the host
      out[x] = f[x]                      fetch out to write on the host
                                         for x in range(n): out[x] = f[x]

The caller's buffers, such as `out`, are fetched too, since an earlier call may have left them on the device.

The other direction needs no statement, since starting a kernel sends it what it lacks. Whether a copy is really made is
decided as the pipeline runs, by which side wrote last.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from halidepy.ir import stmt as s
from halidepy.ir.expr import Load
from halidepy.ir.traverse import postorder
from halidepy.lower.state import Lowering


def add_fetches(lowering: Lowering) -> Lowering:
    kernels = [stmt for stmt in s.walk(lowering.body) if isinstance(stmt, s.Kernel)]
    if not kernels:
        return lowering
    on_device = {memory: None for kernel in kernels for memory in device_memory_of(kernel)}
    return lowering.with_body(tuple(_with_fetches(lowering.body, on_device, set())))


def device_memory_of(kernel: s.Kernel) -> dict[s.Memory, bool]:
    """The memory that a kernel is given, and whether it writes each."""
    own = {*dict(kernel.shared), *(stmt.memory for stmt in s.walk(kernel.body) if isinstance(stmt, s.Allocate))}
    return {
        memory: is_written for memory, is_written in _accesses(list(s.walk(kernel.body))).items() if memory not in own
    }


def _accesses(statements: list[s.Stmt]) -> dict[s.Memory, bool]:
    nodes = postorder(expr for stmt in statements for expr in stmt.expressions())
    read = {node.memory: False for node in nodes if isinstance(node, Load)}
    outputs = [window.corners[0] for stmt in statements if isinstance(stmt, s.Extern) for window in stmt.outputs]
    written = [each for each in (*statements, *outputs) if isinstance(each, s.Store | Load)]
    return read | {each.memory: True for each in written}


def _with_fetches(block: s.Block, on_device: dict[s.Memory, None], allocated: set[s.Memory]) -> Iterator[s.Stmt]:
    for stmt in block:
        inside = list(s.walk((stmt,)))
        has_kernel = any(isinstance(each, s.Kernel) for each in inside)
        accesses = _accesses([stmt] if has_kernel else inside)
        if isinstance(stmt, s.Allocate):
            allocated = allocated | {stmt.memory}
        if isinstance(stmt, s.Cached):  # the host fills the storage from its cache, or else the cache from the storage
            cached = [memory for memory in stmt.memories if memory in on_device]
            accesses |= dict.fromkeys(cached, True)
            stmt = replace(stmt, body=(*stmt.body, *(s.Fetch(memory, False) for memory in cached)))
        for memory, is_written in accesses.items():
            # An earlier call may have left a parameter on the device.
            if memory.parameter or (memory in on_device and memory in allocated):
                yield s.Fetch(memory, is_written)
        if has_kernel and not isinstance(stmt, s.Kernel):
            stmt = stmt.map(s.unchanged, lambda inner, known=allocated: tuple(_with_fetches(inner, on_device, known)))  # type: ignore[misc]
        yield stmt
