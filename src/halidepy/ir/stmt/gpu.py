"""What loops over a GPU's blocks and threads become.

Stmt += Kernel(grid, threads, body)         every thread of every block runs the body
      | Barrier()                           a block's threads wait for each other
      | Fetch(memory)                       the host is about to use what a kernel may have written
"""

from __future__ import annotations

from dataclasses import dataclass

from halidepy.errors import Site
from halidepy.ir.expr import Expr, Variable
from halidepy.ir.function import Function
from halidepy.ir.stmt.plain import Block, HasBody, Memory, OnBlock, OnExpr, Stmt, map_statements, walk

BLOCK_INDEX, THREAD_INDEX = (
    tuple(Variable(f"{unit}.{axis}", "a GPU") for axis in "xyz") for unit in ("block", "thread")
)
"""Within a Kernel, which block and which of its threads this is."""


@dataclass(frozen=True, eq=False)
class Kernel(HasBody):
    """The host works out the counts, three of each, and the sizes of the memory that a block's threads share."""

    func: Function
    grid: tuple[Expr, ...]
    threads: tuple[Expr, ...]
    shared: tuple[tuple[Memory, Expr], ...]
    body: Block
    site: Site | None

    def map(self, on_expr: OnExpr, on_block: OnBlock) -> Stmt:
        blocks, threads = (tuple(map(on_expr, counts)) for counts in (self.grid, self.threads))
        shared = tuple((memory, on_expr(size)) for memory, size in self.shared)
        return Kernel(self.func, blocks, threads, shared, on_block(self.body), self.site)

    def expressions(self) -> tuple[Expr, ...]:
        return *self.grid, *self.threads, *(size for _, size in self.shared)


@dataclass(frozen=True, eq=False)
class Barrier(Stmt):
    """After it, each thread sees what the others of its block wrote before it."""

    orders_device_memory: bool
    """False if only shared memory needs that."""


@dataclass(frozen=True, eq=False)
class Fetch(Stmt):
    memory: Memory
    will_write: bool


def has_barrier(stmt: Stmt) -> bool:
    return any(isinstance(each, Barrier) for each in walk((stmt,)))


@dataclass(frozen=True, eq=False)
class _Sealed(Stmt):
    kernel: Kernel


def outside_kernels(block: Block, rewrite: OnBlock) -> Block:
    """Rewrite a block, but leave its kernels as they are."""
    if not any(isinstance(stmt, Kernel) for stmt in walk(block)):
        return rewrite(block)
    sealed = map_statements(block, lambda stmt: [_Sealed(stmt) if isinstance(stmt, Kernel) else stmt])
    return map_statements(rewrite(sealed), lambda stmt: [stmt.kernel if isinstance(stmt, _Sealed) else stmt])
