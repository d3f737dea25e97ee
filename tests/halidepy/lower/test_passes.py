"""The pass list as a whole, on random programs."""

import functools
from collections import Counter

import pytest

import halidepy as hl
from halidepy.ir import stmt as s
from halidepy.ir.printer import format_block
from halidepy.lower import passes
from tests.programs.checks import check_loops, reference
from tests.programs.program import numbered_program

NAMES = [each.name for each in passes.PASSES]


@pytest.mark.slow
@pytest.mark.parametrize("after", NAMES[NAMES.index("overcompute") :])
def test_the_program_is_right_after_every_pass(after):
    program = numbered_program(NAMES.index(after))
    program.assert_same(program.run(hl, functools.partial(hl.interpret_loops, after=after)), reference(program))


@pytest.mark.slow
@pytest.mark.parametrize("left_out", [each.name for each in passes.PASSES if each.is_optional])
def test_an_optimisation_can_be_left_out(left_out, monkeypatch):
    monkeypatch.setattr(passes, "PASSES", tuple(each for each in passes.PASSES if each.name != left_out))
    for number in (1, 5, 6, 8):
        program = numbered_program(number)
        check_loops(program, reference(program))


@pytest.mark.slow
def test_random_programs_set_off_the_optimisations():
    """Or the properties would say nothing about them."""
    fired = Counter()
    wanted = {"sliding", "folding", "overcompute", "prefetch", "trim_loops", "partition", "unroll", "vectorize"}

    def rare():
        return {name: fired[name] for name in wanted if fired[name] < 3}

    def count(pipeline, destination):
        before = ()
        for name, lowering in passes.steps(pipeline._program(), hl.get_host_target()):
            fired[name] += name in rare() and format_block(lowering.body) != format_block(before)
            fired["folding"] += name == "sliding" and any(getattr(stmt, "folds", ()) for stmt in s.walk(lowering.body))
            before = lowering.body

    for number in range(120):
        if rare():
            numbered_program(number).run(hl, count)
    assert rare() == {}
