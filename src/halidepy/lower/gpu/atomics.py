"""Check that a kernel can make each atomic update, with one instruction or with a compare-and-swap on one word.

So `counts[image[r]] += 1` is allowed if `counts` has 32 or 64 bits. It is refused if `counts` has 8, or is a tuple.
"""

from __future__ import annotations

from halidepy.errors import HalideError
from halidepy.ir import stmt as s
from halidepy.ir.expr import Load
from halidepy.ir.traverse import postorder


def check_atomics(kernel: s.For) -> None:
    for atomic in s.walk(kernel.body):
        if not isinstance(atomic, s.Atomic) or not atomic.across_threads:
            continue
        stores = [stmt for stmt in s.walk(atomic.body) if isinstance(stmt, s.Store)]
        memory = stores[0].memory
        others = [stmt for stmt in s.walk(atomic.body) if stmt not in stores]
        elsewhere = [*(expr for stmt in others for expr in stmt.expressions()), *(store.index for store in stores)]
        if any(store.memory is not memory for store in stores):
            cause, remedy = "it has several values", "Use rfactor."
        elif memory.type.bytes < 4:
            cause, remedy = f"its type, {memory.type}, has fewer than 32 bits", "Accumulate in a wider type."
        elif any(isinstance(node, Load) and node.memory is memory for node in postorder(elsewhere)):
            cause, remedy = "its own values decide where or whether it is stored", "Use rfactor."
        else:
            continue
        raise HalideError(f"A GPU cannot update {memory.source.name} atomically, as {cause}.", remedy, kernel.site)
