import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import halidepy as hl

pytest.importorskip("dask.array")
from halidepy.dask.folds import narrowest
from halidepy.dask.pieces import is_straight, moving_parts, values_taken
from halidepy.dask.regions import ChunkEvaluator

x = hl.Var("x")
numbers = st.integers(-20, 20)
indices = st.recursive(
    st.just(hl.Expr(x)),
    lambda inner: st.one_of(
        st.builds(lambda a, k, n: a * k + n, inner, st.integers(-3, 3), numbers),
        st.builds(lambda a, n: a % n, inner, numbers.filter(bool)),
        st.builds(lambda a, b: hl.min(a, 9 - b), inner, inner),
        st.builds(lambda a, b, n: hl.max(a - b, n), inner, inner, numbers),
        st.builds(lambda a, b, n: hl.select(((a <= n) & (a != b)) | ~(b < n) | (a == n), a, b), inner, inner, numbers),
    ),
    max_leaves=6,
)


@given(indices, numbers, st.integers(0, 60))
def test_the_pieces_hold_every_value_and_end_on_values_that_are_taken(index, first, length):
    nodes = moving_parts([index._node], x._node)
    assert all(is_straight(node, x._node) for node in nodes)
    values = ChunkEvaluator({x._node: np.arange(first, first + length + 1)})
    still = {arg: int(values(arg)) for node in nodes for arg in node.args if not arg.variables}
    ranges = values_taken([index._node], x._node, first, first + length, still)
    taken = set(values(index._node).tolist())
    assert all(any(low <= value <= high for low, high in ranges) for value in taken)
    assert {end for span in ranges for end in span} <= taken


def test_a_window_wraps_only_where_that_shortens_it():
    assert narrowest([(98, 99), (0, 40)], 100, 19) == (-2, 40)
    assert narrowest([(60, 99), (0, 1)], 100, 80) == (60, 101)
    assert narrowest([(40, 45), (50, 60)], 100, 50) == (40, 60)
    assert narrowest([(99, 99), (0, 99), (0, 0)], 100, 50) == (0, 99)
