"""A replayed formula gives what plain ints would, for every input that passes the guards."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from dnn.sizes import Replay, Scope, ceil_div, is_fixed, is_within, maximum, minimum, same

OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, minimum, maximum),
    lambda a, b: a // maximum(b, 1),
    lambda a, b: a % maximum(b, 1),
    lambda a, b: ceil_div(a, maximum(b, 1)),
    *(lambda a, b, test=test: a + 1 if test(a, b) else 2 * b for test in (operator.lt, operator.eq, operator.ge)),
]
places = st.integers(0, 40)
programs = st.lists(st.tuples(st.sampled_from(OPERATIONS), places, places), min_size=1, max_size=9)
inputs = st.lists(st.integers(0, 9), min_size=3, max_size=3)


def run(program, symbols):
    values = [*symbols, 1, 2, 3, 4, -2]
    for operation, first, second in program:
        values.append(operation(values[-1 - first % len(values)], values[second % len(values)]))
    return values


@settings(max_examples=settings.default.max_examples * 10)
@given(programs, inputs, st.lists(inputs, min_size=5, max_size=5))
def test_a_replay_agrees_with_ints_or_fails_a_guard(program, first, others):
    with Scope() as scope:
        replay = Replay(scope, run(program, [scope.symbol(name, value) for name, value in zip("abc", first)]))
    assert replay(first) == run(program, first)
    for other in others:
        assert replay(other) in (None, run(program, other))


def test_arithmetic_alone_needs_no_guard_and_equal_formulas_are_one():
    with Scope() as scope:
        width, height = scope.symbol("width", 10), scope.symbol("height", 7)
        assert same((width // 2 + 1) // 2, (width + 2) // 4) and same(6 * width * height // height, 6 * width)
        assert not same(width, 10) and is_within(width // 2, least=0) and not is_within(width, least=1)
    assert not scope.guards


def test_an_equality_is_a_guard_and_is_then_known():
    with Scope() as scope:
        channels, first, second = (scope.symbol(name, value) for name, value in enumerate([3, 5, 5]))
        assert channels == 3 and first == second
        assert is_fixed(channels) and same(first + 1, second + 1)
        replay = Replay(scope, [channels * second])
    assert (replay([3, 8, 8]), replay([4, 8, 8]), replay([3, 8, 7])) == ([24], None, None)
