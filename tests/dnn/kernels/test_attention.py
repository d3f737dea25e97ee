"""Attention as exporters spell it out is one kernel, which reads its heads where they are."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.dnn.sketch import Sketch, compiling, machines


def heads_of(sketch, x, count):
    shape = sketch.constant(np.array([0, 0, count, sketch.inputs[x].shape[-1] // count]))
    return sketch("Transpose", sketch("Reshape", x, shape), perm=[0, 2, 1, 3])


def attention(sketch, rows, length, width, mask=lambda scores: scores, after=lambda weights: weights, group=1):
    """With two heads of keys, each for a `group` of heads of queries. The values are prepared last."""

    def shared(x):
        if group == 1:
            return x
        wide = sketch("Unsqueeze", x, sketch.constant(np.array([2])))
        wide = sketch("Expand", wide, sketch.constant(np.array([1, 1, group, 1, 1])))
        return sketch("Reshape", wide, sketch.constant(np.array([0, 2 * group, -1, width])))

    queries = heads_of(sketch, sketch.input(2, rows, 2 * group * width), 2 * group)
    keys = sketch("Transpose", shared(heads_of(sketch, sketch.input(2, length, 2 * width), 2)), perm=[0, 1, 3, 2])
    scores = sketch("MatMul", sketch("Mul", queries, sketch.constant(np.float32(0.25))), keys)
    weights = after(sketch("Softmax", mask(scores)))
    y = sketch("MatMul", weights, shared(heads_of(sketch, sketch.input(2, length, 2 * width), 2)))
    return sketch("Reshape", sketch("Transpose", y, perm=[0, 2, 1, 3]), sketch.constant(np.array([0, 0, -1])))


@pytest.mark.slow
@compiling(0.2)
@given(*[st.sampled_from([1, 2, 3, 17, 49])] * 2, st.sampled_from([4, 24, 64]), st.integers(0, 15), machines)
def test_at_any_size_with_any_mask(rows, length, width, spanned, machine):
    sketch = Sketch()
    shape = [size if spanned >> axis & 1 else 1 for axis, size in enumerate([2, 2, rows, length])]
    y = attention(sketch, rows, length, width, lambda scores: sketch("Add", scores, sketch.input(*shape)))
    assert sketch.kernels(y, machine=machine) == ["attention"]
    sketch.check(y, machine=machine)


@pytest.mark.parametrize("group", [1, 3])
def test_nothing_is_copied_even_if_heads_share_their_keys(group):
    sketch = Sketch(declares=True)
    y = attention(sketch, 20, 33, 16, group=group)
    assert len(sketch.calls(sketch("Softmax", y))) == 2
    sketch.check(y)


@pytest.mark.slow
def test_a_row_that_is_all_masked_is_nan_until_pytorchs_guard_makes_it_zero():
    sketch, allowed = Sketch(), np.tri(5, 18, -1, bool)

    def mask(scores):
        return sketch("Where", sketch.input(value=allowed), scores, sketch.constant(np.float32(-np.inf)))

    def guard(weights):
        return sketch("Where", sketch("IsNaN", weights), sketch.constant(np.float32(0)), weights)

    results = attention(sketch, 5, 18, 8, mask), attention(sketch, 5, 18, 8, mask, guard)
    assert sketch.kernels(*results) == ["attention"] * 2
    raw, guarded = sketch.check(*results).run(results, sketch.inputs)
    assert np.isnan(raw[:, 0]).all() and np.isfinite(raw[:, 1:]).all() and not guarded[:, 0].any()


@pytest.mark.slow
def test_weights_that_are_asked_for_are_stored_after_all():
    sketch, kept = Sketch(), []
    y = attention(sketch, 5, 18, 8, after=lambda weights: kept.append(weights) or weights)
    assert sketch.kernels(y, *kept) == ["product", "softmax", "product"]
    sketch.check(y, *kept)
