"""Views against NumPy, with no kernel in between: a view is only arithmetic on strides."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dnn.layers.movement import Range
from dnn.optimize.layout import in_blocks
from dnn.optimize.views import View, in_exact_parts, loops_over

many = settings(max_examples=10 * settings.default.max_examples)


def offsets(start, dims):
    found = np.array(start)
    for extent, stride in dims:
        found = found[..., None] + stride * np.arange(extent)
    return found


def contents(view):
    covered = [math.prod(dim.extent for dim in dims) for dims in view.axes]
    places = offsets(view.start, itertools.chain(*view.axes)).reshape(covered)
    return view.stored.ravel()[places[tuple(map(slice, view.shape))]]


@st.composite
def shapes_of(draw, size):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([each for each in range(1, size + 1) if size % each == 0])))
        size //= shape[-1]
    return tuple(draw(st.permutations([*shape, size])))


@st.composite
def views(draw):
    """A view after a few rearrangements, and the same done by NumPy."""
    shape = draw(st.tuples(st.integers(1, 2), st.sampled_from([1, 3, 4, 6, 8, 12]), *[st.integers(1, 4)] * 2))
    array = np.arange(1, math.prod(shape) + 1).reshape(shape)
    view = View.of_blocks(in_blocks(array.swapaxes(0, 1), 4), shape[1]) if draw(st.booleans()) else View.of(array)
    for kind in draw(st.lists(st.sampled_from(["transpose", "reshape", "slice", "repeat", "tile"]), max_size=5)):
        axis = draw(st.integers(0, array.ndim - 1))
        if kind == "transpose":
            order = draw(st.permutations(range(array.ndim)))
            new = view.transposed(order), array.transpose(order)
        elif kind == "reshape":
            new = view.reshaped(shape := draw(shapes_of(array.size))), array.reshape(shape)
        elif kind == "slice":
            start, step = draw(st.integers(0, array.shape[axis] - 1)), draw(st.sampled_from([1, 1, 2]))
            kept = range(start, draw(st.integers(start + 1, array.shape[axis])), step)
            new = view.sliced(axis, Range(start, len(kept), step)), array.take(kept, axis)
        else:
            repeated = np.concatenate([array] * 2, axis) if kind == "tile" else array.repeat(2, axis)
            new = view.repeated(axis, 2, is_whole=kind == "tile"), repeated
        view, array = new if new[0] else (view, array)
    return view, array


@pytest.mark.slow
@many
@given(views())
def test_a_view_has_the_elements_that_numpy_gives(drawn):
    view, array = drawn
    np.testing.assert_array_equal(contents(view), array, strict=True)
    if view.as_dense() is not None:
        np.testing.assert_array_equal(view.stored.ravel()[view.start :][: array.size], array.ravel())
    if array.ndim > 2 and (vectors := view.in_blocks(4)):
        is_real = (expected := in_blocks(array.swapaxes(0, 1), 4)) > 0
        np.testing.assert_array_equal(contents(vectors)[is_real], expected[is_real])


@pytest.mark.slow
@many
@given(views(), st.booleans())
def test_its_loops_copy_it_to_either_layout(drawn, is_blocked):
    view, array = drawn
    target = View.of(np.zeros(array.shape, int))
    if is_blocked := is_blocked and array.ndim > 2:
        target = View.of_blocks(in_blocks(target.stored.swapaxes(0, 1), 4), array.shape[1])
    parts = in_exact_parts(view, target)
    nests = list(map(loops_over, parts or ()))
    if parts is None or None in nests:
        assert is_blocked
        return
    for ends, loops in zip(parts, nests):
        start, end = (
            offsets(each.start, [(loop.extent, loop.strides[at]) for loop in loops]) for at, each in enumerate(ends)
        )
        target.stored.ravel()[end] = view.stored.ravel()[start]
    np.testing.assert_array_equal(contents(target), array)
