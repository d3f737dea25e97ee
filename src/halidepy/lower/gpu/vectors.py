"""Within a kernel, keep only the vector loops that OpenCL C can express, and mark the others to be unrolled.

    vectorized for c in range(5):      ->      unrolled for c in range(5):
      f[x*5 + c] = 0                             f[x*5 + c] = 0

A vector must have 2, 3, 4, 8 or 16 lanes. Its body must have no 16-bit floats, atomics, checks or traces.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from halidepy.ir import stmt as s
from halidepy.ir.build import as_int
from halidepy.ir.expr import Effect
from halidepy.ir.schedule import LoopKind
from halidepy.ir.traverse import postorder
from halidepy.ir.types import BF16, F16
from halidepy.lower.state import Lowering

WIDTHS = (2, 3, 4, 8, 16)
"""Those of OpenCL C."""


def limit_vectors(lowering: Lowering) -> Lowering:
    def rule(stmt: s.Stmt) -> Iterator[s.Stmt]:
        is_kernel = isinstance(stmt, s.For) and stmt.kind is LoopKind.GPU_BLOCK
        yield from s.map_statements((stmt,), _in_kernel) if is_kernel else [stmt]

    return lowering.with_body(s.map_statements(lowering.body, rule)) if lowering.has_gpu_loops else lowering


def _in_kernel(stmt: s.Stmt) -> Iterator[s.Stmt]:
    if isinstance(stmt, s.For) and stmt.kind is LoopKind.VECTORIZED:
        yield _inside_threads(stmt)
    elif not isinstance(stmt, s.Prefetch):
        yield stmt


def _inside_threads(vector: s.For) -> s.For:
    """A vector belongs to one thread, so it changes places with any loops over threads that are directly inside it."""
    if (found := _only_loop_in(vector.body)) and found.kind is LoopKind.GPU_THREAD:
        inside = {vector.var, *(stmt.var for stmt in s.walk(vector.body) if isinstance(stmt, s.Let))}
        if all(inside.isdisjoint(end.variables) for end in found.expressions()):
            return replace(found, body=(_inside_threads(replace(vector, body=_without(found, vector.body))),))
    return vector if _is_a_gpu_vector(vector) else replace(vector, kind=LoopKind.UNROLLED)


def _only_loop_in(block: s.Block) -> s.For | None:
    *lets, last = block
    if not all(isinstance(stmt, s.Let) for stmt in lets):
        return None
    return (
        _only_loop_in(last.then)
        if isinstance(last, s.If) and not last.otherwise
        else last
        if isinstance(last, s.For)
        else None
    )


def _without(loop: s.For, block: s.Block) -> s.Block:
    *lets, last = block
    return (
        (*lets, *loop.body)
        if last is loop
        else (*lets, last.map(s.unchanged, lambda inner: inner and _without(loop, inner)))
    )


def _is_a_gpu_vector(loop: s.For) -> bool:
    is_scalar_only = (
        isinstance(node, Effect) or node.type in (F16, BF16) for node in postorder(s.expressions_in(loop.body))
    )
    is_shared = (
        isinstance(each, s.Atomic) or (isinstance(each, s.For) and each.kind.is_gpu) for each in s.walk(loop.body)
    )
    return as_int(loop.extent) in WIDTHS and not any(is_scalar_only) and not any(is_shared)
