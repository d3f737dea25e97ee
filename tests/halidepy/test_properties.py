"""A schedule never changes a result: both interpreters and the JIT agree on random programs."""

import numpy as np
import pytest
from hypothesis import example, given

import halidepy as hl
from tests.programs.algorithms import BOUNDARIES
from tests.programs.checks import check_compiled, check_loops, reference
from tests.programs.loops import TAILS
from tests.programs.program import UNWRITTEN, numbered_program, programs, share_of_examples

DIRECTIVES = {
    *("split", "tile", "reorder", "fuse", "rename", "unroll", "vectorize", "parallel", "partition"),
    *("compute_root", "compute_at", "compute_inline", "compute_with", "bound", "align_bounds", "align_extent"),
    *("store_root", "store_at", "store_in", "hoist_storage", "reorder_storage", "align_storage", "fold_storage"),
    *("rfactor", "atomic", "specialize", "in_", "clone_in", "memoize", "prefetch", "async_", "ring_buffer"),
    *("hoist_storage_root", "never_partition_all", "bound_extent", *TAILS),
}
COMBINATIONS = {
    *("nested split", "Param factor", "two vector loops", "vector RVar", "nested parallel"),
    *("compute in a vector loop", "compute in an update", "specialised select"),
}
CONSTRUCTS = {
    *("stencil", "downsample", "upsample", "reverse", "transpose", "parity", "gather", "select", "Param"),
    *("reduction", "scan", "scatter", "where", "empty domain", "Param-sized domain", "inline reduction"),
    *("tuple", "several outputs", "bare input", "awkward index", *BOUNDARIES),
}
FEATURES = DIRECTIVES | COMBINATIONS | CONSTRUCTS


def examples_of_every_feature(test):
    """Add a few fixed programs, so that a short run's covering the rarer features is not left to luck."""
    candidates, missing = [numbered_program(number) for number in range(300)], set(FEATURES)
    while (best := max(candidates, key=lambda program: len(program.features & missing))).features & missing:
        missing -= best.features
        test = example(best)(test)
    return test


def check_all_three(program, target=None):
    program = program.harder
    expected = reference(program)
    check_loops(program, expected, target)
    check_compiled(program, expected, target)


@pytest.mark.slow
def test_interpreters_and_jit_agree_exactly_under_every_directive():
    drawn = set()

    @share_of_examples(5)
    @example(numbered_program(1114))  # storage hoisted to a loop that compute_with shares
    @examples_of_every_feature
    @given(programs())
    def agree(program):
        drawn.update(program.features)
        check_all_three(program)

    agree()
    assert FEATURES - drawn == set()


@pytest.mark.slow
@pytest.mark.parametrize("part", range(5))
def test_interpreters_and_jit_agree_exactly_on_many_programs(part):
    """It is in parts so that the workers can share it."""

    @share_of_examples(10)
    @given(programs(first=part * 10**9))
    def agree(program):
        check_all_three(program)

    agree()


@pytest.mark.parametrize("extensions", [[hl.TargetFeature.AVX2], []], ids=["avx2", "plain"])
@share_of_examples(10)
@given(programs())
def test_jit_is_exact_on_older_x86(extensions, program):
    target = hl.Target(hl.get_host_target().os, hl.TargetArch.X86, 64, extensions)
    if not target._runs_on_host():
        pytest.skip(f"this machine cannot run {target}")
    check_compiled(program, reference(program), target)


@pytest.mark.slow
@share_of_examples(7)
@given(programs(default_floats=True))
def test_default_floats_stay_within_their_bound(program):
    check_all_three(program)


@pytest.mark.slow
@share_of_examples(5)
@given(programs(default_floats=True).filter(lambda program: "rfactor" in program.features))
def test_float_rfactor_stays_within_its_bound(program):
    check_all_three(program)


def test_results_are_varied_and_finite():
    """A generator whose outputs collapsed to constants or NaNs would pass the properties above for nothing."""
    varied = []
    for number in range(40):
        for output in reference(numbered_program(number)):
            written = output[output != UNWRITTEN]
            assert np.isfinite(written).all()
            if written.size >= 8:
                varied.append(len(np.unique(written)) > (1 if output.dtype == bool else 2))
    assert np.mean(varied) > 0.8
