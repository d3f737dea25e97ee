import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dnn.optimize.memory import Slot, Storage, plan_memory
from dnn.sizes import Replay, Scope


def slot(nbytes):
    return Slot.new((nbytes,), np.dtype(np.uint8))


moments = st.integers(0, 9)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 999), moments, moments), max_size=12), st.integers(0, 99))
def test_tensors_alive_together_never_overlap_at_any_size(tensors, length):
    with Scope() as scope:
        symbol = scope.symbol("length", 10)
        lives = {Storage(factor * symbol + rest): sorted(ends) for factor, rest, *ends in tensors}
        arena = plan_memory([[each for each, ends in lives.items() if moment in ends] for moment in range(10)])
        wanted = [arena.nbytes, *(number for each in lives for number in (arena.starts[each], each.nbytes))]
        total, *numbers = Replay(scope, wanted)([length])
    spans = {each: (start, start + size) for each, start, size in zip(lives, numbers[::2], numbers[1::2])}
    assert all(start % 64 == 0 and end <= total for start, end in spans.values())
    for first, second in itertools.permutations(lives, 2):
        if lives[first][0] <= lives[second][0] <= lives[first][1]:
            low, high = sorted([spans[first], spans[second]])
            assert low[1] <= high[0]


def test_the_worked_example_is_planned_as_it_says():
    a, b, c = Storage(256), Storage(128), Storage(192)
    arena = plan_memory([[a], [a, b], [b, c], [b, c]])
    assert (arena.nbytes, arena.starts) == (384, {a: 0, c: 0, b: 256})


def test_a_chain_needs_room_for_two():
    assert plan_memory(list(itertools.pairwise(Storage(640) for _ in range(20)))).nbytes == 1280


def test_a_part_lies_in_its_whole():
    part, whole, other = slot(64), slot(128), slot(128)
    assert part.move_into(Slot(whole.storage, (64,), whole.dtype, 64))
    assert not part.move_into(other)
    assert part.locate() == (whole.storage, 64)
