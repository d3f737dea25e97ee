"""halidepy under any schedule computes what Halide computes under none."""

import pytest
from hypothesis import assume, given, reject

from tests.programs.checks import check_compiled
from tests.programs.program import programs, realize, share_of_examples

halide = pytest.importorskip("halide")

WRONG_IN_HALIDE = {
    # It misses loads under `^` or strict_float: `f[x] = (f[x][1] ^ 1, f[x][0] ^ 1)` reads the new f[x][0].
    "tuple rotation",
    # The search starts from the extreme i32 or i64, and the simplifier rearranges the comparison so that it overflows.
    "wide argmax",
    # It leaves NaN, and casts and shifts that go out of range, undefined.
    "awkward index",
}


def compare_with_halide(program):
    assume(not program.features & WRONG_IN_HALIDE)
    try:
        expected = program.run(halide, realize, scheduled=False)
    except halide.HalideError as error:
        if "Symbol not found" not in str(error):  # its internal error on a few pipelines with inlined updates
            raise
        reject()
    check_compiled(program, expected)


@pytest.mark.slow
@share_of_examples(15)
@given(programs())
def test_integers_and_strict_floats_equal_halides(program):
    compare_with_halide(program)


@pytest.mark.slow
@share_of_examples(3)
@given(programs(default_floats=True))
def test_default_floats_are_close_to_halides(program):
    compare_with_halide(program)
