"""Make a block's threads wait for each other wherever one may touch what another has touched.

    for r in range(n):                       for r in range(n):
      tile[thread.x] = ...                     barrier                   the last iteration is still reading the tile
      sum[0] += tile[15 - thread.x]    ->      tile[thread.x] = ...
                                               barrier
                                               sum[0] += tile[15 - thread.x]

`kernels.py` puts a barrier before every part of the kernel, and this keeps only those that are needed. It walks through
the parts, noting which arrays have been touched since the last barrier that it kept. A barrier stays if the part after
it uses an array that was written, or writes one that was used.

Above, the first walk keeps only the second barrier, and ends with `tile` having been read. The next iteration starts
from there, so the body is walked again, and this time the write to `tile` needs the first barrier too.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from halidepy.ir import stmt as s
from halidepy.lower.storage.lifetimes import memories_in


class _Touched(NamedTuple):
    """The arrays that have been used since the last barrier. `read` includes those that were written."""

    read: frozenset[s.Memory] = frozenset()
    written: frozenset[s.Memory] = frozenset()

    def plus(self, other: _Touched) -> _Touched:
        return _Touched(self.read | other.read, self.written | other.written)

    def clashes(self, other: _Touched) -> frozenset[s.Memory]:
        return (self.written & (other.read | other.written)) | (self.read & other.written)


def with_barriers(kernel: s.Kernel) -> s.Kernel:
    return replace(kernel, body=_Pruner(kernel).block(kernel.body, _Touched())[0])


class _Pruner:
    def __init__(self, kernel: s.Kernel) -> None:
        statements = list(s.walk(kernel.body))
        private = {stmt.memory for stmt in statements if isinstance(stmt, s.Allocate)}
        self.watched = frozenset(stmt.memory for stmt in statements if isinstance(stmt, s.Store)) - private
        self.shared = frozenset(memory for memory, _ in kernel.shared)

    def touched_by(self, block: s.Block) -> _Touched:
        written = frozenset(stmt.memory for stmt in s.walk(block) if isinstance(stmt, s.Store))
        return _Touched(self.watched & memories_in(block), self.watched & written)

    def block(self, block: s.Block, before: _Touched) -> tuple[s.Block, _Touched]:
        result: list[s.Stmt] = []
        for part in _parts(block):
            if s.has_barrier(part[0]):
                nest, before = self.nest(part[0], before)
                result.append(nest)
                continue
            if before.clashes(touched := self.touched_by(part)):
                # All earlier accesses are forgotten here, so the barrier must order them all, clashing or not.
                result.append(s.Barrier(orders_device_memory=bool((before.read | before.written) - self.shared)))
                before = _Touched()
            before = before.plus(touched)
            result += part
        return tuple(result), before

    def nest(self, stmt: s.Stmt, before: _Touched) -> tuple[s.Stmt, _Touched]:
        """A loop or other statement with barriers inside it, pruned, and what has been touched when it ends."""
        (whole,) = stmt.blocks()
        body, after = self.block(whole, before)
        while isinstance(stmt, s.For) and before.plus(after) != before:  # the next iteration follows this one
            before = before.plus(after)
            body, after = self.block(whole, before)
        # A loop may have no iterations at all.
        return stmt.map(s.unchanged, lambda _: body), after.plus(before) if isinstance(stmt, s.For) else after


def _parts(block: s.Block) -> list[s.Block]:
    """The runs of statements between barriers. A statement that holds barriers is a run by itself."""
    parts: list[list[s.Stmt]] = [[]]
    for stmt in block:
        if not s.has_barrier(stmt):
            parts[-1].append(stmt)
        else:
            parts += [[]] if isinstance(stmt, s.Barrier) else [[stmt], []]
    return [tuple(part) for part in parts if part]
