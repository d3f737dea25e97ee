"""The properties bite: with a bug planted in a pass, some random program soon fails."""

import inspect
import sys
from itertools import islice

import pytest

from halidepy.errors import HalideError
from halidepy.runtime.jit import cache
from tests.programs.checks import check_compiled, check_loops, reference
from tests.programs.program import numbered_program

BUGS = {
    "a tail's guard is off by one": ("nest.splits", "else reshape.old,", "else reshape.old - 1,"),
    "a tile's span is one short": ("nest.splits", "minimum(inner.max, last) if", "minimum(inner.max, last) - 1 if"),
    "a stencil's footprint misses a tap": ("bounds.regions", "pick = min if op is Op.MIN else max", "pick = min"),
    "a sliding window skips a row": ("storage.sliding", "before.max + 1", "before.max + 2"),
    "a fold is too small": ("storage.sliding", "1 << (least - 1).bit_length()", "max(least - 1, 1)"),
    "a steady state runs too far": ("loops.partition", "clamp(span.max + 1,", "clamp(span.max + 2,"),
    "a vector store loses its mask": (
        "vector.widen",
        "self.vector(stmt.value), self.mask)",
        "self.vector(stmt.value))",
    ),
    "a tuple is stored one element at a time": ("storage.flatten", "if len(provide.values) > 1:", "if False:"),
}

_INTERVALS = "halidepy.analysis.intervals"
RARER_BUGS = {  # each is looked for only in the programs that have some feature
    "a cast never wraps": ("awkward index", f"{_INTERVALS}.wrapping", "if first == last:", "if True:"),
    "min never meets NaN": ("awkward index", f"{_INTERVALS}.floats", "select(a.nan, b.high,", "select(FALSE, b.high,"),
    "bound_extent forgets the updates": (
        "risky bound",
        "bounds.directives",
        "(is_last or (has_loop",
        "(is_last or (False",
    ),
    "a window slides past a recall": (
        "stored outside a memoized Func",
        "storage.sliding",
        "any(each.is_memoized",
        "any(False",
    ),
}


def plant(monkeypatch, module_name, right, wrong):
    """Swap in the code of each function that the edit changes."""
    module = sys.modules[module_name if module_name.startswith("halidepy") else f"halidepy.lower.{module_name}"]
    source = inspect.getsource(module)
    assert source.count(right) == 1, "the pass has changed, so this bug needs planting anew"
    faulty = {"__name__": module.__name__}
    exec(compile(source.replace(right, wrong), module.__file__, "exec"), faulty)
    for name, owner in vars(module).items():
        if inspect.isclass(owner) and owner.__module__ == module.__name__:
            pairs = [
                (function, vars(faulty[name])[member])
                for member, function in vars(owner).items()
                if inspect.isfunction(function)
            ]
        else:
            pairs = [(owner, faulty[name])] if inspect.isfunction(owner) else []
        for function, replacement in pairs:
            if function.__code__.co_filename == module.__file__:
                monkeypatch.setattr(function, "__code__", replacement.__code__)


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    with monkeypatch.context() as patch:
        plant(patch, *BUGS[bug])
        with pytest.raises((AssertionError, HalideError)):
            for program in map(numbered_program, range(400)):
                if "tuple" in bug and "tuple" not in program.features:
                    continue
                check_loops(program, reference(program))
    check_loops(program, reference(program))  # the bug, and not the program, was at fault


@pytest.mark.slow
@pytest.mark.parametrize("bug", RARER_BUGS)
def test_a_rarer_bug_is_caught(bug, monkeypatch):
    """By the JIT, since only that recalls memoized values."""
    (feature, *edit), key_of = RARER_BUGS[bug], cache.key_of
    candidates = (each.harder for each in map(numbered_program, range(3000)) if feature in each.features)
    with monkeypatch.context() as patch:
        plant(patch, *edit)
        patch.setattr(cache, "key_of", lambda *parts: key_of(bug, *parts))  # the faulty code is kept apart
        with pytest.raises((AssertionError, HalideError)):
            for program in islice(candidates, 100):
                check_compiled(program, reference(program))
    check_compiled(program, reference(program))
