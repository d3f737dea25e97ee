"""Which pixel Resize takes, where the last bit of a position decides it."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.dnn.onnx_models import BACKENDS, assert_same, one_node, run, run_onnxruntime
from tests.programs.dice import Dice

AS_PYTORCH = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
MAPPINGS = [
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric", "tf_crop_and_resize"),
]


def numbered(height, width):
    return np.arange(height * width, dtype=np.float32).reshape(1, 1, height, width)


def scales(*factors):
    return np.float32([1, 1, *factors])


@BACKENDS
@pytest.mark.parametrize("scale", ["1/10", "1/5", "1/3", "2/5", "4/5", "8/5"])
def test_a_scale_that_float32_rounds_up_still_lands_on_whole_pixels(scale, backend):
    x, scale = numbered(1, 30), Fraction(scale)
    (y,) = run(one_node("Resize", x, None, scales(1, scale), **AS_PYTORCH), {"x": x}, backend)
    assert y.ravel().tolist() == [position // scale for position in range(int(30 * scale))]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_scales_that_leave_the_shape_as_it_is_move_nothing(mode):
    x = numbered(3, 7)
    assert_same(run(one_node("Resize", x, None, scales(1.3, 1.1), mode=mode, **AS_PYTORCH), {"x": x}), [x], 0)


def random_resize(dice, x):
    """By tenths or small fractions, which put many positions on a whole pixel or halfway between two."""
    factors = [dice.pick([dice.integer(1, 30) / 10, dice.integer(1, 9) / dice.integer(1, 9)]) for _ in range(2)]
    factors = scales(*(max(factor, 1.01 / size) for factor, size in zip(factors, x.shape[2:])))
    mode = dice.weighted({"nearest": 6, "linear": 1, "cubic": 1})
    if mode != "cubic" and dice.chance(10):
        return one_node("Resize", x, factors, opset=10, mode=mode)

    mapping, rounding = dice.pick(MAPPINGS), dice.pick(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
    attributes = {"mode": mode, "coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    roi = None
    if mapping == "tf_crop_and_resize":
        edges = [dice.integer(-2, 4) / 10 for _ in range(2)] + [dice.integer(6, 12) / 10 for _ in range(2)]
        roi, attributes["extrapolation_value"] = np.float32([0, 0, *edges[:2], 1, 1, *edges[2:]]), -7.0
    if dice.chance(65):
        return one_node("Resize", x, roi, factors, **attributes)
    sizes = [dice.integer(1, 9), dice.integer(1, 99)]
    policy = dice.pick(["stretch", "stretch", "not_smaller"])
    roi = None if roi is None else roi[[2, 3, 6, 7]]
    return one_node("Resize", x, roi, None, sizes, axes=[2, 3], keep_aspect_ratio_policy=policy, **attributes)


@pytest.mark.slow
@settings(max_examples=4 * settings.default.max_examples)
@given(st.integers(0, 10**9))
def test_resize_agrees_with_onnx_runtime(number):
    dice = Dice(number)
    x = numbered(dice.integer(1, 6), dice.integer(1, 70))
    model = random_resize(dice, x)
    expected = run_onnxruntime(model, {"x": x})
    # Along an axis that keeps its length, ONNX Runtime ignores a crop, against the specification.
    is_crop = any(attribute.s == b"tf_crop_and_resize" for attribute in model.graph.node[0].attribute)
    assume(not is_crop or all(np.not_equal(x.shape, expected[0].shape)[2:]))
    assert_same(run(model, {"x": x}), expected)
