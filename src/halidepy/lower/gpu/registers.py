"""Move shared memory into registers, where no thread touches another's part of it.

    kernel of 16 threads, sharing sum[32]:           kernel of 16 threads:
      for r in range(n):                               allocate sum[2]
        sum[thread.x*2] += ...                ->       for r in range(n):
        sum[thread.x*2 + 1] += ...                       sum[0] += ...; sum[1] += ...

Each index is split in two: the thread's start, `thread.x*2`, and an offset, 0 or 1. If all the accesses have the same
start, and no two threads reach the same element, then the start is dropped. Here thread 0 has elements 0 and 1, and
thread 1 has 2 and 3. Were there also a read of `sum[thread.x*2 + 2]`, both would reach 2, and `sum` would stay shared.

That is how a matrix product keeps its sums in registers while a block's threads load its operands together.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from halidepy.analysis.facts import Facts
from halidepy.analysis.linear import Linear
from halidepy.errors import HalideError
from halidepy.ir import stmt as s
from halidepy.ir.build import integer
from halidepy.ir.expr import Expr, Load, Variable
from halidepy.ir.message import Message
from halidepy.ir.schedule import MemoryType
from halidepy.ir.traverse import postorder, rewriter
from halidepy.lower.scopes import descend, rewrite_in_scope

MOST_REGISTERS = 256
_MOST_THREADS = 4096


class _Access(NamedTuple):
    by_thread: tuple[int, ...]
    """The coefficient of each thread index."""
    threads: tuple[float, ...]
    """How many values of each thread index reach this access."""
    offsets: range
    """What the rest of the index can be."""


def in_registers(kernel: s.Kernel, required: Collection[s.Memory]) -> s.Kernel:
    accesses = _accesses(kernel)
    for memory, _ in kernel.shared:
        if offsets := _private_offsets(accesses[memory]):
            kernel = _promoted(kernel, memory, offsets)
        elif memory in required:
            raise HalideError(
                f"{memory.name} cannot be in registers, since it is not clear that each thread keeps to its own part.",
                f"Compute and use it with the same threads, at most {MOST_REGISTERS} values to each, in unrolled or"
                " vectorized loops. Or leave out store_in.",
                kernel.site,
            )
    return kernel


def _accesses(kernel: s.Kernel) -> dict[s.Memory, list[_Access | None]]:
    found: dict[s.Memory, list[_Access | None]] = {memory: [] for memory, _ in kernel.shared}

    def visit(stmt: s.Stmt, facts: Facts) -> Iterator[s.Stmt]:
        for each in (stmt, *postorder(stmt.expressions())):
            if isinstance(each, Load | s.Store) and each.memory in found:
                found[each.memory].append(_describe(each.index, facts))
        yield descend(stmt, facts, visit)

    rewrite_in_scope((kernel,), Facts(), visit)
    return found


def _describe(index: Expr, facts: Facts) -> _Access | None:
    form, rest = Linear.of(index), _own_part(index)
    low, high = facts.limits(rest.expr())
    if index.reads_data or not all(map(_is_counter, rest.terms)) or high - low >= MOST_REGISTERS:
        return None
    threads = tuple(facts.limits(each)[1] + 1 for each in s.THREAD_INDEX)
    return _Access(tuple(form.terms.get(each, 0) for each in s.THREAD_INDEX), threads, range(int(low), int(high) + 1))


def _is_counter(atom: Expr) -> bool:
    return isinstance(atom, Variable) and isinstance(atom.owner, s.StageLoop)


def _own_part(index: Expr) -> Linear:
    form = Linear.of(index)
    return Linear({atom: c for atom, c in form.terms.items() if atom not in s.THREAD_INDEX}, form.constant)


def _private_offsets(accesses: list[_Access | None]) -> list[int] | None:
    """Where each thread's elements are, relative to its first, if no two threads have one in common."""
    known = [access for access in accesses if access]
    if len(known) < len(accesses) or len({access.by_thread for access in known}) != 1:
        return None
    offsets = sorted({offset for access in known for offset in access.offsets})
    threads = [max(counts) for counts in zip(*(access.threads for access in known))]
    if len(offsets) > MOST_REGISTERS or math.prod(threads) > _MOST_THREADS:
        return None
    steps = [np.arange(int(count)) * step for count, step in zip(threads, known[0].by_thread)]
    elements = np.sum(np.meshgrid(np.array(offsets), *steps), axis=0)
    return offsets if len(np.unique(elements)) == elements.size else None


def _promoted(kernel: s.Kernel, memory: s.Memory, offsets: list[int]) -> s.Kernel:
    def visit(stmt: s.Stmt, facts: Facts) -> Iterator[s.Stmt]:
        def packed(index: Expr) -> Expr:
            """The offsets that one access can have are consecutive, and stay so when the gaps are closed."""
            first = int(facts.limits(_own_part(index).expr())[0])
            return _own_part(index).shifted(offsets.index(first) - first).expr()

        def load(node: Expr) -> Expr:
            return Load(memory, packed(node.index)) if isinstance(node, Load) and node.memory is memory else node

        stmt = descend(stmt, facts, visit).map(rewriter(load), lambda inner: inner)
        yield replace(stmt, index=packed(stmt.index)) if isinstance(stmt, s.Store) and stmt.memory is memory else stmt

    body = rewrite_in_scope((kernel,), Facts(), visit)[0].blocks()[0]
    allocation = s.Allocate(memory, integer(len(offsets)), MemoryType.Register, Message("fault", ""))
    return replace(
        kernel, shared=tuple(each for each in kernel.shared if each[0] is not memory), body=(allocation, *body)
    )
