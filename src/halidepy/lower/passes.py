"""The passes, in order. Each takes a `Lowering` and returns the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from halidepy.errors import HalideError
from halidepy.ir.program import Program
from halidepy.lower.bounds.constraints import check_constraints, use_constraints
from halidepy.lower.bounds.inference import infer_bounds
from halidepy.lower.bounds.overcompute import allow_for_overcompute
from halidepy.lower.definitions.clamp_indices import clamp_indices
from halidepy.lower.definitions.externs import store_what_externs_touch
from halidepy.lower.definitions.inline import inline
from halidepy.lower.definitions.wrappers import call_wrappers
from halidepy.lower.gpu.check import check_gpu_loops
from halidepy.lower.gpu.kernels import make_kernels
from halidepy.lower.gpu.transfers import add_fetches
from halidepy.lower.gpu.vectors import limit_vectors
from halidepy.lower.instrument.profile import profile
from halidepy.lower.instrument.tracing import trace
from halidepy.lower.loops.constant_extents import make_extents_constant
from halidepy.lower.loops.paired_scatters import pair_scatters
from halidepy.lower.loops.partition import partition_loops
from halidepy.lower.loops.short_sums import unroll_short_sums
from halidepy.lower.loops.trim_loops import trim_loops
from halidepy.lower.loops.unroll import unroll
from halidepy.lower.nest.build import build_loops
from halidepy.lower.nest.check_levels import check_levels
from halidepy.lower.nest.scatter import split_scatters
from halidepy.lower.nest.undef import remove_undef
from halidepy.lower.simplify import simplify
from halidepy.lower.state import Layouts, Lowering
from halidepy.lower.storage.flatten import flatten
from halidepy.lower.storage.lifetimes import free_early
from halidepy.lower.storage.memoize import memoize
from halidepy.lower.storage.prefetch import prefetch
from halidepy.lower.storage.sliding import slide_windows
from halidepy.lower.storage.small_tables import copy_small_tables
from halidepy.lower.storage.tile_prefetch import prefetch_tiles
from halidepy.lower.vector.align_lanes import align_lanes
from halidepy.lower.vector.clamped_loads import densify_clamped_loads
from halidepy.lower.vector.dot_products import find_dot_products
from halidepy.lower.vector.interleave import interleave_stores
from halidepy.lower.vector.narrow import narrow_arithmetic
from halidepy.lower.vector.transcendentals import expand_transcendentals
from halidepy.lower.vector.transposes import transpose_in_registers
from halidepy.lower.vector.vectorize import vectorize
from halidepy.target import Target


class Pass(NamedTuple):
    name: str
    run: Callable[[Lowering], Lowering]
    is_optional: bool = False
    """An optimisation: without it, the results are the same."""


PASSES = (
    # 1. On the definitions.
    #
    # The first two change who calls whom and what is stored, and so what is left to inline.
    Pass("wrappers", call_wrappers),
    Pass("externs", store_what_externs_touch),
    Pass("inline", inline),
    # Once inlined, each index is one expression, whose interval can be found.
    Pass("clamp_indices", clamp_indices),
    #
    # 2. From definitions to loops. After "overcompute", the loop interpreter can run the body.
    #
    # The loops' ranges are only names so far, such as f.x.min.
    Pass("loops", build_loops),
    # A schedule that cannot work is refused here, before it can confuse a later pass.
    Pass("check_gpu", check_gpu_loops),
    Pass("check_levels", check_levels),
    # These two settle which stores there are. Bounds inference then needs to know of neither.
    Pass("scatter", split_scatters),
    Pass("undef", remove_undef),
    # This gives the names their values, from the outputs back to the inputs.
    Pass("bounds", infer_bounds),
    Pass("overcompute", allow_for_overcompute),
    # Sliding changes those values, so it must find them while they are still lets with those names.
    Pass("sliding", slide_windows, is_optional=True),
    # A cache key, a prefetch and a trace each speak of a Func's region or coordinates, which are now final.
    Pass("memoize", memoize, is_optional=True),
    Pass("prefetch", prefetch, is_optional=True),
    Pass("tracing", trace),
    # The checks come second. If they came first, each promise would be put into its own check, and always pass.
    Pass("use_constraints", use_constraints, is_optional=True),
    Pass("check_constraints", check_constraints),
    # Only now may the names be substituted away. Later passes need constants to look like constants.
    Pass("simplify", simplify),
    #
    # 3. From coordinates to memory.
    #
    # Lanes and copies are counted at compile time. Finding a constant extent takes the simplifier.
    Pass("constant_extents", make_extents_constant),
    # This needs to know what a row is, which flattening hides.
    Pass("tile_prefetch", prefetch_tiles, is_optional=True),
    Pass("flatten", flatten),
    # A guard that only shortens a loop goes before partitioning, which would copy the whole loop for it.
    Pass("trim_loops", trim_loops, is_optional=True),
    Pass("lifetimes", free_early),
    Pass("simplify_offsets", simplify),
    #
    # 4. From loops to vectors.
    #
    # While a vector is still a loop, one scalar solver finds the steady state of both.
    Pass("partition", partition_loops, is_optional=True),
    # These three leave loops for "unroll" to write out. They follow "partition", so as to see the steady state.
    Pass("short_sums", unroll_short_sums, is_optional=True),
    Pass("paired_scatters", pair_scatters, is_optional=True),
    Pass("gpu_vectors", limit_vectors),
    Pass("unroll", unroll),
    # Each copy's counter is a constant, which decides its selects and its indices.
    Pass("simplify_copies", simplify),
    # Barriers are placed among statements that no later pass will move.
    Pass("gpu_kernels", make_kernels),
    Pass("gpu_transfers", add_fetches),
    # The next four use the prover, which knows only scalars. So this is their last chance.
    Pass("small_tables", copy_small_tables, is_optional=True),
    Pass("align_lanes", align_lanes, is_optional=True),
    Pass("dot_products", find_dot_products, is_optional=True),
    # After "dot_products", which looks for the widening that this removes.
    Pass("narrow", narrow_arithmetic, is_optional=True),
    # Polynomials are large, so they are expanded late; but before "vectorize", so that they become vectors too.
    Pass("transcendentals", expand_transcendentals),
    Pass("vectorize", vectorize),
    # The next three look for patterns among ramps, which exist only now.
    Pass("clamped_loads", densify_clamped_loads, is_optional=True),
    Pass("transposes", transpose_in_registers, is_optional=True),
    Pass("interleave", interleave_stores, is_optional=True),
    # Its marks would come between the statements that other passes merge.
    Pass("profile", profile, is_optional=True),
)


def steps(program: Program, target: Target, layouts: Layouts | None = None) -> Iterator[tuple[str, Lowering]]:
    """Each pass's name, and the state after it."""
    lowering = Lowering(program, target, layouts or Layouts.dense(program))
    for each in PASSES:
        try:
            lowering = each.run(lowering)
        except RecursionError:
            raise HalideError(
                "This schedule nests more loops and branches than Python's recursion limit lets the compiler follow.",
                "Break a long chain of compute_at with a compute_root, or raise sys.setrecursionlimit.",
            ) from None
        yield each.name, lowering


def lower(program: Program, target: Target, layouts: Layouts | None = None, until: str | None = None) -> Lowering:
    """Run the passes, or those up to and including the one named."""
    names = [each.name for each in PASSES]
    if until not in (None, *names):
        raise HalideError(f"There is no pass called {until!r}.", f"Use one of {', '.join(names)}.")
    return next(state for name, state in steps(program, target, layouts) if name == (until or names[-1]))
