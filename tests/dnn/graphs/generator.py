"""Random graphs: a few kernels, each followed by a chain of elementwise layers, with branches and plumbing between."""

from hypothesis import strategies as st

from tests.dnn.graphs import kernels, plumbing
from tests.dnn.graphs.draft import Draft
from tests.dnn.graphs.followers import follower


def numbered_graph(number):
    """The same Case for the same number."""
    draft = Draft(number)
    x = _first_input(draft)
    for _ in range(draft.weighted({1: 5, 2: 4, 3: 1})):
        if draft.nodes and draft.chance(25):
            x = draft.pick([draft.nodes[0].inputs[0], *draft.computed()])
        x = _chain(draft, _kernel(draft, x))
        if draft.chance(40) and (moved := draft.attempt(draft.weighted(plumbing.WEIGHTS), x)):
            x = _chain(draft, moved) if draft.chance(40) else moved
    return draft.finish()


graphs = st.integers(0, 10**9).map(numbered_graph)
"""Hypothesis draws only the number, as for the random programs, and `hunt` does the shrinking."""


def _first_input(draft):
    batch = draft.weighted({1: 6, 2: 3, 3: 1})
    if draft.chance(6):  # Large enough for several strips and for threads, on any machine.
        return draft.input(batch, draft.pick(kernels.CHANNELS[2:]), draft.integer(14, 45), draft.integer(14, 60))
    if draft.chance(62):
        height, width = draft.pick([1, 2, 3, 4, 5, 7, 9, 13]), draft.pick([1, 2, 3, 5, 7, 8, 11, 15, 20, 29])
        return draft.input(batch, draft.pick(kernels.CHANNELS), height, width)
    leading = [batch, draft.integer(1, 3)][: draft.integer(0, 2)]
    return draft.input(*leading, draft.pick([1, 1, 2, 5, 13, 30]), draft.pick(kernels.LENGTHS[2:]))


def _kernel(draft, x):
    """A kernel that suits `x`. Where several in a row do not, start again from a new input."""
    while True:
        for _ in range(4):
            is_image = len(draft.shape(x)) == 4 and draft.shape(x)[1] <= 64
            choices = kernels.ON_IMAGES if is_image and draft.chance(85) else kernels.ON_ROWS
            if y := draft.attempt(draft.weighted(choices), x):
                return y
        x = _first_input(draft)


def _chain(draft, x):
    """The rare long one is more than a group can hold."""
    for _ in range(draft.weighted({0: 6, 1: 14, 2: 14, 3: 9, 4: 5, 6: 1, 18: 1})):
        x = follower(draft, x)
    return x
