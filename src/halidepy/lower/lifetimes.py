"""Free each allocation after its last use, so that a later one can have its memory.

allocate f; produce f; allocate g; produce g; allocate h; produce h
->   allocate f; produce f; allocate g; produce g; free f; allocate h; produce h; free g; ...
"""

from __future__ import annotations

from halidepy.ir import stmt as s
from halidepy.ir.expr import Load
from halidepy.ir.traverse import postorder
from halidepy.lower.state import Lowering


def free_early(lowering: Lowering) -> Lowering:
    return lowering.with_body(s.map_blocks(lowering.body, _with_frees))


def memories_in(block: s.Block) -> set[s.Memory]:
    memories = {node.memory for node in postorder(s.expressions_in(block)) if isinstance(node, Load)}
    for stmt in s.walk(block):
        if isinstance(stmt, s.Store | s.Allocate | s.Fetch):
            memories.add(stmt.memory)
        elif isinstance(stmt, s.Cached):
            memories.update(stmt.memories)
    return memories


def _with_frees(block: s.Block) -> s.Block:
    live = [stmt.memory for stmt in block if isinstance(stmt, s.Allocate)]
    if not live:
        return block
    result: list[s.Stmt] = []
    for stmt in reversed(block):
        used = memories_in((stmt,))
        last_used_here = [memory for memory in live if memory in used]
        result += (*map(s.Free, last_used_here), stmt)
        live = [memory for memory in live if memory not in last_used_here]
    return tuple(reversed(result))
