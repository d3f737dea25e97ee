"""Gradients of random pipelines agree with finite differences, interpreted and compiled."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import halidepy as hl
from tests.halidepy.auto.finite_differences import ALL_WAYS, check, image
from tests.halidepy.auto.random_pipelines import Script


def scripts(most_funcs, is_bare=(False, True)):
    return st.builds(Script, st.integers(0, 2**32), st.just(most_funcs), st.sampled_from(is_bare))


def one_in(count):
    return settings(max_examples=max(1, settings.default.max_examples // count))


def used(output, inputs):
    return [each for each in inputs if each._parameter in output._program().inputs]


@pytest.mark.slow
@one_in(5)
@given(scripts(most_funcs=3))
def test_interpreted(script):
    output, sizes, inputs = script.run()
    check(output, sizes, used(output, inputs), [hl.interpret], directions=2)


@pytest.mark.slow
@one_in(12)
@given(scripts(most_funcs=2))
def test_compiled(script):
    output, sizes, inputs = script.run()
    check(output, sizes, used(output, inputs), ALL_WAYS, directions=2)


@pytest.mark.slow
@one_in(6)
@given(scripts(most_funcs=1, is_bare=[False]))
def test_second_derivatives(script):
    output, sizes, inputs = script.run()
    first = used(output, inputs)[0]
    gradient = hl.propagate_adjoints(output, image(*sizes))[first]
    shape = [first.dim(d).extent() for d in range(first.dimensions())]
    check(gradient, shape, used(gradient, inputs), [hl.interpret], directions=2)
