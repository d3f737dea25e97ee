import pickle

import numpy as np
import pytest

import halidepy as hl

x = hl.Var("x")


def run(expr, count=1):
    return np.asarray(hl.interpret(hl.lambda_func(x, expr), [count])).tolist()


def test_two_params_of_one_name_are_two_values():
    a, b = hl.Param(hl.Int(32), "p", 1), hl.Param(hl.Int(32), "p", 2)
    assert run(a * 10 + b) == [12]


def test_a_float_param_holds_a_value_of_its_type():
    assert run(hl.f64(hl.Param(hl.Float(32), 0.1))) == [float(np.float32(0.1))]
    assert run(hl.Param(hl.Float(64), np.float64(0.1))) == [0.1]


def test_a_range_is_kept_in_the_params_type():
    p = hl.Param(hl.Float(64))
    p.set_range(0.1, 2)
    assert run(p.min_value()) + run(p.max_value()) == [0.1, 2.0]
    p.set_max_value(hl.Expr())
    assert not p.max_value().defined()


def test_an_image_describes_what_is_bound_to_it():
    image, buffer = hl.ImageParam(hl.UInt(8), 2), hl.Buffer(hl.UInt(8), [5, 3])
    buffer.set_min([2, -1])
    image.set(buffer)
    facts = [image.width(), image.height(), image.left(), image.right(), image.bottom(), image.dim(1).stride()]
    assert run(hl.mux(x, facts), 6) == [5, 3, 2, 6, 1, 5]
    assert image.get().same_as(buffer)


def test_a_constraint_can_be_replaced_and_removed():
    image = hl.ImageParam(hl.UInt(8), 2)
    image.dim(0).set_stride(3).set_bounds(0, 8).set_stride(hl.Expr()).set_extent(4).dim(1).set_min(1)
    constraints = [(variable.name, value.value) for variable, value, _ in image._parameter.record.constraints]
    assert constraints == [("min.0", 0), ("extent.0", 4), ("min.1", 1)]


def test_estimates_are_recorded():
    image, p = hl.ImageParam(hl.UInt(8), 1), hl.Param(hl.Float(32))
    image.set_estimates([(0, 10)]).dim(0).set_estimate(2, 20)
    p.set_estimate(0.5)
    estimates = image._parameter.record.estimates + p._parameter.record.estimates
    assert [value.value for _, value in estimates] == [2, 20, 0.5]


def test_an_image_pickles_with_its_constraints_and_wrappers():
    image = hl.ImageParam(hl.Int(32), 1)
    image.dim(0).set_extent(2)
    image.in_()
    image = pickle.loads(pickle.dumps(image))
    image.set(np.int32([4, 5]))
    assert run(image.in_()[x], 2) == [4, 5]


def _after_reset():
    image = hl.ImageParam(hl.Int(32), 1, "photo")
    image.set(np.int32([1]))
    image.reset()
    run(image[x])


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda: run(hl.Param(hl.Int(32), "gain")), "gain is not bound"),
        (_after_reset, "photo is not bound"),
        (lambda: hl.Param(hl.UInt(8), 300), "cannot hold 300"),
        (lambda: hl.Param(hl.Int(32), 2.5), "cannot hold 2.5"),
        (lambda: hl.Param(hl.Int(32), float("nan")), "cannot hold nan"),
        (lambda: hl.Param(hl.Int(32)).set_range(0, x), "known before the pipeline starts"),
        (lambda: hl.ImageParam(hl.UInt(8), 1).set(np.zeros(3)), "given 1 of float64"),
        (lambda: hl.ImageParam(hl.UInt(8), 1).dim(1), "no dimension 1"),
        (lambda: hl.ImageParam(hl.UInt(8), 1).dim(0).set_min(x), "known before the pipeline starts"),
        (lambda: hl.ImageParam(hl.UInt(8), 1).set_host_alignment(24), "power of two"),
        (lambda: hl.ImageParam(hl.UInt(8), 2).set_estimates([(0, 1)]), "estimates for 1"),
        (lambda: hl.ImageParam().width(), "undefined"),
    ],
)
def test_refusals(action, cause):
    with pytest.raises(hl.HalideError, match=cause):
        action()
