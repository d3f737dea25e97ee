# %% [markdown]
# # Testing a compiler with Hypothesis
#
# A compiler's bugs live in combinations that nobody thought of: this split, under that `compute_at`, on an image one
# pixel wide. Examples written by hand find few of them. But Halide has a property that holds for *every* program:
#
# > Whatever the schedule, the result is what the interpreter gives.
#
# So we can make up programs at random and need never know the right answers. [Hypothesis](https://hypothesis.works)
# does the making up and, when one fails, shrinks it to the simplest that still does.

# %%
import tempfile
from collections import Counter
from typing import NamedTuple
from unittest import mock

import numpy as np
from hypothesis import Phase, configuration, find, given, settings
from hypothesis import strategies as st

import halidepy as hl
from halidepy import viz
from halidepy.ir import stmt as s
from halidepy.ir.build import is_op
from halidepy.ir.ops import Op
from halidepy.lower import passes

notes = tempfile.TemporaryDirectory()
configuration.set_hypothesis_home_dir(notes.name)  # or it keeps its notes in the working directory
repeatable = settings(max_examples=50, derandomize=True, deadline=None, phases=[Phase.generate, Phase.shrink])

x, xo, xi = hl.Var("x"), hl.Var("xo"), hl.Var("xi")

# %% [markdown]
# ## Drawing programs
#
# Draw a description, and build the Funcs from it. A description prints well and shrinks well. Every choice here gives a
# legal schedule, so no example is wasted, and the first option of each is the plainest, which is where shrinking heads.
#
# A Hypothesis *strategy*, such as `st.integers(2, 5)`, says how to draw a value. In our programs, `g` adds up `f` at a
# few offsets, its *taps*. The rest of a case is the schedule, and the width to compute.


# %%
class Case(NamedTuple):
    taps: list[int]
    factor: int
    tail: str
    inner: str
    producer: str
    width: int


cases = st.builds(
    Case,
    taps=st.lists(st.integers(-2, 2), min_size=1, max_size=3),
    factor=st.integers(2, 5),
    tail=st.sampled_from(["GuardWithIf", "ShiftInwards"]),
    inner=st.sampled_from(["serial", "unroll", "vectorize"]),
    producer=st.sampled_from(["inline", "root", "each tile", "sliding"]),
    width=st.integers(1, 12),
)


def build(case):
    f, g = hl.Func("f"), hl.Func("g")
    f[x] = x * x + 1
    g[x] = sum(f[x + tap] for tap in case.taps)

    g.split(x, xo, xi, case.factor, getattr(hl.TailStrategy, case.tail))
    getattr(g, case.inner)(xi)
    if case.producer == "root":
        f.compute_root()
    elif case.producer == "each tile":
        f.compute_at(g, xo)
    elif case.producer == "sliding":
        f.store_root().compute_at(g, xo)
    return g


# %% [markdown]
# ## The property
#
# The three ways to run a Func must agree: the interpreter, the loop interpreter and machine code. `@given` calls the
# test with cases that it draws, and `repeatable` makes those the same 50 every time. Count what was drawn, too: a
# property that never meets a sliding window says nothing about sliding windows.

# %%
seen = Counter()


@repeatable
@given(cases)
def the_schedule_does_not_matter(case):
    g = build(case)
    meaning = hl.interpret(g, [case.width])
    assert np.array_equal(hl.interpret_loops(g, [case.width]), meaning)
    assert np.array_equal(g.realize([case.width]), meaning)
    seen.update([case.inner, case.producer, "ragged" if case.width % case.factor else "even"])


the_schedule_does_not_matter()
print(dict(seen))
assert seen["sliding"] and seen["vectorize"] and seen["ragged"]

# %% [markdown]
# ## Testing the test
#
# It passes, but would it notice a bug? Plant one. Here is a tempting optimisation: the test that guards a split's tail
# is marked `likely`, and is nearly always true, so drop it.
#
# A pass takes a `Lowering`, whose `body` is the statements so far, and returns the next one. `map_statements` replaces
# each statement by the list that a rule gives for it. `mock.patch.object` swaps our list of passes in for a while. The
# loop interpreter raises an `AssertionError` when it catches the compiler out.


# %%
def drop_likely_tests(lowering):
    def rule(stmt):
        return stmt.then if isinstance(stmt, s.If) and is_op(stmt.condition, Op.LIKELY) else [stmt]

    return lowering.with_body(s.map_statements(lowering.body, rule))


faulty = list(passes.PASSES)
position = [each.name for each in faulty].index("simplify") + 1
faulty.insert(position, passes.Pass("drop_likely_tests", drop_likely_tests))


def complaint(case, after=None):
    """What is wrong with the statements that the faulty compiler makes, or None."""
    g = build(case)
    try:
        with mock.patch.object(passes, "PASSES", faulty):
            result = hl.interpret_loops(g, [case.width], after=after)
    except AssertionError as error:
        return str(error)
    return None if np.array_equal(result, hl.interpret(g, [case.width])) else "the result is wrong"


# %% [markdown]
# The example that a person would write, with a round size, passes. `find` searches for one that does not, and shrinks
# it. Only the loop interpreter runs these programs: machine code would write past the end of the buffer, return the
# right pixels, and crash some other day.

# %% alt="The loops of g: xo has 1 iteration, and xi inside it has 2. The store to g inlines f."
assert complaint(Case([-1, 0, 1], 4, "GuardWithIf", "vectorize", "each tile", width=12)) is None

smallest = find(cases, complaint, settings=repeatable)
print(smallest)
print(complaint(smallest))
assert len(smallest.taps) == 1 and smallest.width < smallest.factor == 2

viz.loop_nest(build(smallest), [smallest.width])

# %% [markdown]
# One point, in a tile of two. All that is left in the example is what the bug needs.
#
# ## Finding the pass
#
# Run the small example after each pass in turn, from `overcompute`, the first whose statements can be run. The first to
# fail is the culprit.

# %%
names = [each.name for each in faulty]
culprit = next(name for name in names[names.index("overcompute") :] if complaint(smallest, after=name))
print(culprit)
assert culprit == "drop_likely_tests"

# %% [markdown]
# ## Read next
#
# halidepy's own tests are this lesson at full size. These paths start at the top of the repository.
#
# | File | Look for |
# | --- | --- |
# | `src/halidepy/interpreters/loops.py` | The loop interpreter |
# | `src/halidepy/interpreters/storage.py` | Its checks for bounds, unwritten memory and races |
# | `tests/programs/algorithms.py`, and `schedules.py` beside it | Our `cases` and `build`, for the whole language |
# | `tests/programs/hunt.py` | A long search, which writes each failure as a small script |
# | `tests/halidepy/lower/test_planted_bugs.py` | Bugs planted in the real passes |

# %% [markdown]
# ## Exercise
#
# Plant a pass that makes every serial loop parallel. A loop is an `s.For`, and `LoopKind` is in `halidepy.ir.schedule`,
# so the change is `dataclasses.replace(stmt, kind=LoopKind.PARALLEL)`. It is harmless for three of the four places of
# the producer. Which is the fourth? Predict the smallest failing case, and then let `find` look.

# %% [markdown]
# ### Answer
#
# If `f` is inlined, computed beforehand, or computed by each tile in storage of its own, no tile of `g` depends on
# another. Shifted tiles may store to the same point, but they store the same value.

# %%
import dataclasses

from halidepy.ir.schedule import LoopKind


def parallelise_everything(lowering):
    def rule(stmt):
        is_serial = isinstance(stmt, s.For) and stmt.kind is LoopKind.SERIAL
        return [dataclasses.replace(stmt, kind=LoopKind.PARALLEL) if is_serial else stmt]

    return lowering.with_body(s.map_statements(lowering.body, rule))


faulty[position] = passes.Pass("parallelise_everything", parallelise_everything)
for producer in "inline", "root", "each tile":
    assert complaint(Case([-1, 0, 1], 4, "ShiftInwards", "serial", producer, width=11)) is None

# %% [markdown]
# The fourth is the sliding window, whose tiles share one buffer. A race takes two tiles, so the smallest case has a
# factor of 2 and a width of 3.
#
# You may have predicted two taps, so that one tile reads what the other computed. One is enough. The compiler has
# folded the storage of `f` down to the two values that a tile needs, so the second tile overwrites what the first is
# reading. To save time, we search among sliding windows only.

# %%
sliding_cases = cases.map(lambda case: case._replace(producer="sliding"))
smallest = find(sliding_cases, complaint, settings=repeatable)
print(smallest)
print(complaint(smallest))
assert (len(smallest.taps), smallest.factor, smallest.width) == (1, 2, 3)
assert "race on f" in complaint(smallest)
assert "folded by 2" in build(smallest).compile_to_lowered_stmt(after="simplify")
