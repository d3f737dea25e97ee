"""Check that loops over blocks and threads nest in a way that one kernel can run.

    gpu_block for xo:            is a kernel, but      gpu_thread for xi:         is refused
      gpu_thread for xi: ...                             gpu_block for xo: ...

The loops over blocks must be next to each other, with those over threads inside them, and at most three of each.
"""

from __future__ import annotations

from halidepy.errors import HalideError
from halidepy.ir import stmt as s
from halidepy.ir.build import is_op
from halidepy.ir.ops import Op
from halidepy.ir.printer import loop_in_words
from halidepy.ir.program import Program
from halidepy.ir.schedule import LoopKind, MemoryType
from halidepy.ir.traverse import postorder
from halidepy.lower.state import Lowering


def check_gpu_loops(lowering: Lowering) -> Lowering:
    funcs = lowering.program.funcs.values()
    if lowering.has_gpu_loops or any(record.schedule.memory_type is MemoryType.GPUShared for record in funcs):
        _check(lowering.program, lowering.body, ())
    return lowering


def _check(program: Program, block: s.Block, around: tuple[s.For | s.Produce, ...]) -> None:
    """`around` is outermost first."""
    loops = [each for each in around if isinstance(each, s.For)]
    is_in_kernel = any(loop.kind is LoopKind.GPU_BLOCK for loop in loops)
    for stmt in block:
        if isinstance(stmt, s.For):
            _check_loop(stmt, around, loops, is_in_kernel)
        elif is_in_kernel and (
            isinstance(stmt, s.Extern) or any(is_op(n, Op.CALL) for n in postorder(stmt.expressions()))
        ):
            raise HalideError(
                "A GPU kernel cannot call Python or numba code.", "Compute that Func at the root.", loops[0].site
            )
        elif isinstance(stmt, s.Realize):
            record = program.funcs[stmt.func]
            name, site = stmt.func.name, record.stages[0].site
            if record.schedule.memoized and is_in_kernel:
                raise HalideError(f"{name} cannot be memoized inside a GPU kernel.", "Compute it at the root.", site)
            if record.schedule.memory_type is MemoryType.GPUShared and not is_in_kernel:
                cause = f"{name} is stored outside every loop over GPU blocks, so it cannot be in shared memory."
                raise HalideError(cause, "Compute it at its consumer's innermost loop over blocks.", site)
        for inner in stmt.blocks():
            _check(program, inner, (*around, stmt) if isinstance(stmt, s.For | s.Produce) else around)


def _check_loop(loop: s.For, around: tuple[s.For | s.Produce, ...], loops: list[s.For], is_in_kernel: bool) -> None:
    def refusal(why: str, remedy: str) -> HalideError:
        return HalideError(f"The {loop.kind.value} loop {loop_in_words(loop.var)} {why}.", remedy, loop.site)

    if loop.kind is LoopKind.PARALLEL and is_in_kernel:
        raise refusal("is inside a GPU kernel", "Use gpu_threads.")
    if not loop.kind.is_gpu:
        return
    vector = next((each for each in loops if each.kind is LoopKind.VECTORIZED), None)
    if vector and loop.kind is LoopKind.GPU_BLOCK:
        raise refusal(
            f"is inside the vectorized loop {loop_in_words(vector.var)}", "Make the vectorized loop the inner one."
        )
    if sum(each.kind is loop.kind for each in loops) == 3:
        raise refusal("is inside three others, and a GPU has only three dimensions", "Fuse two of them.")
    if loop.kind is LoopKind.GPU_THREAD and not is_in_kernel:
        raise refusal("is not inside a loop over GPU blocks", "Call gpu_blocks on a loop outside it, or use gpu_tile.")
    if loop.kind is LoopKind.GPU_BLOCK and is_in_kernel:
        outer = loops[-1]
        blocks = next(each for each in loops if each.kind is LoopKind.GPU_BLOCK)
        if any(isinstance(each, s.Produce) for each in around[around.index(blocks) :]):
            raise refusal("is inside another Func's kernel", "Give it only gpu_threads, or compute it at the root.")
        if outer.kind is not LoopKind.GPU_BLOCK:
            remedy = (
                "Reorder the loops over blocks so that they are next to each other, and outside those over threads."
            )
            raise refusal(f"is separated from the other loops over blocks by {loop_in_words(outer.var)}", remedy)
