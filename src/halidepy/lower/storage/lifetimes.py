"""Free each allocation after its last use, so that a later one can have its memory.

    allocate f; produce f                    allocate f; produce f
    allocate g; produce g from f      ->     allocate g; produce g from f; free f
    allocate h; produce h from g             allocate h; produce h from g; free g
    produce out from h                       produce out from h; free h

Here `h` can take the place of `f`, so only two of the three arrays exist at once.
"""

from __future__ import annotations

from halidepy.ir import stmt as s
from halidepy.ir.expr import Load
from halidepy.ir.traverse import postorder
from halidepy.lower.state import Lowering


def free_early(lowering: Lowering) -> Lowering:
    return lowering.with_body(s.map_blocks(lowering.body, with_frees))


def memories_in(block: s.Block) -> set[s.Memory]:
    memories = {node.memory for node in postorder(s.expressions_in(block)) if isinstance(node, Load)}
    for stmt in s.walk(block):
        if isinstance(stmt, s.Store | s.Allocate | s.Fetch):
            memories.add(stmt.memory)
        elif isinstance(stmt, s.Cached):
            memories.update(stmt.memories)
    return memories


def with_frees(block: s.Block) -> s.Block:
    """End each of the block's own allocations after its last use.

    An unrolled loop allocates the same array once for each iteration, and each of those has a life of its own.
    """
    own = list(dict.fromkeys(stmt.memory for stmt in block if isinstance(stmt, s.Allocate)))
    if not own:
        return block
    backwards: list[s.Stmt] = []
    used_later: set[s.Memory] = set()
    for stmt in reversed(block):
        used = memories_in((stmt,))
        backwards += *(s.Free(memory) for memory in own if memory in used and memory not in used_later), stmt
        used_later = used_later - {stmt.memory} if isinstance(stmt, s.Allocate) else used_later | used
    return tuple(reversed(backwards))
