"""Copies of views, in each of their kernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.dnn.sketch import Sketch, compiling, machines


@pytest.mark.slow
@compiling(0.3)
@given(
    st.lists(st.sampled_from([1, 2, 3, 5, 16, 19, 40]), min_size=4, max_size=4),
    st.permutations(range(4)),
    st.sampled_from([np.float32, np.int32, np.int64, np.uint8, bool]),
    st.booleans(),
    machines,
)
def test_any_transposition_of_any_type(shape, order, dtype, declares, machine):
    sketch = Sketch(declares)
    x = sketch.input(value=sketch.rng.integers(0, 200, [min(shape[0], 5), *shape[1:]]).astype(dtype))
    sketch.check(sketch("Transpose", x, perm=list(order)), machine=machine, tolerance=0)


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 3, 1, 2), (3, 2, 1, 0)])
def test_a_picture_that_is_declared_to_have_three_colours_may_still_have_four(order):
    sketch = Sketch(declares=True)
    x = sketch.input(1, *np.roll([3, 110, 111], -1 if order[1] == 3 else 0))
    y = sketch("Transpose", x, perm=list(order))
    runner = sketch.check(y, tolerance=0)
    other = sketch.random([2, *(4 if size == 3 else size for size in sketch.inputs[x].shape[1:])])
    np.testing.assert_array_equal(runner.run([y], {x: other})[0], other.transpose(order))


def test_a_chain_of_rearrangements_is_one_copy():
    sketch = Sketch()
    y = sketch("Transpose", sketch("DepthToSpace", sketch.input(2, 8, 5, 6), blocksize=2), perm=[0, 2, 3, 1])
    y = sketch("Gather", y, sketch.constant(np.array(-1)), axis=0)
    y = sketch("Tile", y, sketch.constant(np.array([2, 1, 1])))
    assert len(sketch.calls(y)) == 1
    sketch.check(y, tolerance=0)


@pytest.mark.slow
def test_upsampling_and_splitting_channels_keep_their_blocks():
    sketch, scales = Sketch(), np.array([1, 1, 2, 2], np.float32)
    y = sketch("Resize", sketch.conv(sketch.input(1, 3, 4, 4), 3, 40), "", sketch.constant(scales))
    y = sketch("Slice", y, *(sketch.constant(np.array([each])) for each in (16, 40, 1)))
    y = sketch("GlobalAveragePool", sketch.conv(y, 24, 16))
    assert [call.key[0][0].__name__ for call in sketch.calls(y)][:4] == [
        "Direct",
        "Elementwise",
        "Direct",
        "PlaneMeans",
    ]
    sketch.check(y)
