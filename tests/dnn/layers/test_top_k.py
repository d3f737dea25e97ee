import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dnn.layers.host import top_k


@given(
    st.integers(0, 4),
    st.sampled_from([3, 300, 100_000]),
    st.sampled_from([0, 0.003, 0.5]),
    st.booleans(),
    st.integers(0, 99),
)
def test_sorting_only_the_contenders_keeps_ties_and_nans_in_order(count, distinct, share_of_nans, largest, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(distinct, size=(301, 3)).astype(np.float32)
    x[rng.random(x.shape) < share_of_nans] = np.nan
    keys = np.nan_to_num(x, nan=np.inf, posinf=np.inf)
    expected = np.argsort(-keys if largest else keys, 0, kind="stable")[:count]
    np.testing.assert_array_equal(top_k(x, np.array([count]), axis=0, largest=largest)[1], expected)
