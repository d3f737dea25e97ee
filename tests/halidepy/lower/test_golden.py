"""Each pass does to a small program just what its file in golden/ shows."""

import numpy as np
import pytest

import halidepy as hl
from tests.halidepy.lower.golden.example import FOLDER, NAMES, Example

ONLY_CHECK = {"check_gpu", "check_levels"}


def test_there_is_one_file_for_each_pass():
    assert sorted(path.stem for path in FOLDER.glob("*.txt")) == sorted(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_pass_does_what_its_file_shows(name):
    example = Example(name)
    before, after = example.listings()
    assert example.text(before, after) == example.recorded, "If that is meant: python -m tests.halidepy.lower.golden"
    assert before != after
    assert "$" not in before + after, "A generated name depends on what ran earlier."
    assert after.startswith("HalideError") == (name in ONLY_CHECK)
    if name in ONLY_CHECK:
        return

    # Loops can be run only once their bounds are known.
    last = max(name, "overcompute", key=NAMES.index)
    result = hl.interpret_loops(example.out, example.sizes, example.target, after=last)
    expected = hl.interpret(example.out, example.sizes)
    np.testing.assert_allclose(result, expected, rtol=1e-6 if name == "transcendentals" else 0)
