"""hl.Parameter."""

import numpy as np
import pytest

import halidepy as hl
from tests.halidepy.storing.samples import everything, x


def test_a_scalar_is_its_param():
    param = hl.Param(hl.UInt(8), "p", 3)
    parameter = param.parameter()
    assert (parameter.name(), parameter.type(), parameter.is_buffer()) == ("p", hl.UInt(8), False)
    assert parameter.same_as(hl.Parameter(p=param.parameter())) and not parameter.same_as(hl.Parameter())
    parameter.set_scalar(9)
    parameter.set_max_value(20)
    assert hl.evaluate(param + parameter.scalar_expr() + param.max_value()) == 38
    assert not parameter.estimate().defined()


def test_a_buffer_is_its_image_param():
    image = hl.ImageParam(hl.Int(32), 1, "image")
    image.set(np.zeros(2, np.int32))
    parameter = image.parameter()
    parameter.set_buffer(np.array([4, 5], np.int32))
    assert list(image.get()) == list(parameter.buffer()) == [4, 5]
    parameter.set_min_constraint_estimate(0, 1)
    parameter.set_extent_constraint_estimate(0, 6)
    assert hl.evaluate(parameter.min_constraint_estimate(0) + parameter.extent_constraint_estimate(0)) == 7
    parameter.set_extent_constraint(0, 3)
    with pytest.raises(hl.HalideError, match="constrained to be 3"):
        hl.lambda_func(x, image[x]).realize([2])


def test_stored_parameters_keep_what_was_declared():
    parameters = hl.deserialize_parameters(hl.serialize_pipeline(everything()))
    gain, image = parameters["gain"], parameters["image"]
    declared = gain.max_value(), gain.estimate(), image.min_constraint(0), image.extent_constraint_estimate(0)
    assert (gain.scalar(), *map(hl.evaluate, declared)) == (3, 100, 3, 0, 17)
    assert image._parameter.record.has_any_stride and not image.stride_constraint(0).defined()


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: hl.Parameter().name(), "undefined"),
        (lambda: hl.Parameter(hl.Int(8), False, 2), "no dimensions"),
        (lambda: hl.Parameter(hl.Int(8), False, 0).scalar(), "no value"),
        (lambda: hl.Parameter(hl.Int(8), False, 0).set_scalar(300), "cannot hold 300"),
        (lambda: hl.Parameter(hl.Int(8), False, 0).buffer(), "a scalar, not a buffer"),
        (lambda: hl.Parameter(hl.Int(8), True, 1).set_scalar(1), "a buffer, not a scalar"),
        (lambda: hl.Parameter(hl.Int(8), True, 1).min_constraint(1), "no dimension 1"),
    ],
)
def test_mistakes(mistake, complaint):
    with pytest.raises(hl.HalideError, match=complaint):
        mistake()
