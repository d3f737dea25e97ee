"""TensorFlow's quantised weights, and the nodes that imitate quantisation in a float network."""

import math

import numpy as np

from dnn.errors import expect
from dnn.importers.tensorflow.arithmetic import clip
from dnn.importers.tensorflow.rules import rule
from dnn.importers.translation import Emitter, TensorRef
from dnn.importers.translation.emitter import FLOAT


def _round_half_away(number: np.float32) -> float:
    return math.copysign(math.floor(abs(float(number)) + 0.5), number)


def round_to_grid(e: Emitter, x: TensorRef, step: float, lowest: int, highest: int) -> TensorRef:
    """The nearest of `step` times the integers in a range: what quantising and dequantising gives."""
    levels = e.node("Round", clip(lowest, highest)(e, e.elementwise("Div", x, step)))
    return e.elementwise("Mul", levels, step)


@rule("Dequantize", "Dequantize")
def dequantize(
    e: Emitter,
    x: TensorRef,
    low: TensorRef,
    high: TensorRef,
    *,
    mode: str = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
) -> TensorRef:
    expect(axis == -1, "a range for each channel is not supported")
    codes, bottom, top = np.iinfo(x.dtype), low.constant("the range").item(), high.constant("the range").item()
    step = (top - bottom) / (codes.max - codes.min)
    if mode == "SCALED":
        step = max(top / codes.max, bottom / (codes.min + narrow_range) if codes.min else -math.inf)
        return e.elementwise("Mul", e.cast(x, FLOAT), step)
    expect(mode in ("MIN_FIRST", "MIN_COMBINED"), f"the mode {mode} is not supported")
    if mode == "MIN_FIRST" and step:
        bottom = _round_half_away(np.float32(bottom) / np.float32(step)) * step
    return e.elementwise("Add", e.elementwise("Mul", e.cast(x, FLOAT), step), bottom - codes.min * step)


def _fake_quantize(
    e: Emitter, x: TensorRef, low: float, high: float, bits: int, narrow: bool, divides: bool
) -> TensorRef:
    """Round to the nearest level, and a tie upwards.

    Values that were quantised before often lie on a tie, where float32's rounding decides. So the arithmetic is
    TensorFlow's, step by step, in which one operator `divides` by the step and the other multiplies by its inverse.
    """
    expect(2 <= bits <= 16 and low < high, "it needs 2 to 16 bits and a range that is not empty")
    first, last, span = np.float32(narrow), np.float32(2**bits - 1), np.float32(high) - np.float32(low)
    step, inverse = span / (last - first), (last - first) / span
    zero = np.float32(_round_half_away(np.clip(first - np.float32(low) / step, first, last)))
    bottom, top = float((first - zero) * step), float((last - zero) * step)  # The range is nudged to hold 0 exactly.
    shifted = e.elementwise("Sub", clip(bottom, top)(e, x), bottom)
    scaled = e.elementwise("Div", shifted, float(step)) if divides else e.elementwise("Mul", shifted, float(inverse))
    scaled = e.elementwise("Max", scaled, 0)  # It changes no value, but keeps the product out of a fused multiply-add.
    level = e.node("Floor", e.elementwise("Add", e.elementwise("Sub", scaled, float(zero - first)), 0.5))
    return e.elementwise("Mul", level, float(step))


@rule("Quantize", "FakeQuantWithMinMaxArgs")
def fake_quantize(
    e: Emitter, x: TensorRef, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> TensorRef:
    return _fake_quantize(e, x, min, max, num_bits, narrow_range, divides=False)


@rule("Quantize", "FakeQuantWithMinMaxVars")
def fake_quantize_between(
    e: Emitter, x: TensorRef, low: TensorRef, high: TensorRef, *, num_bits: int = 8, narrow_range: bool = False
) -> TensorRef:
    bottom, top = low.constant("the range").item(), high.constant("the range").item()
    if bottom == top == 0:
        return clip(0, 0)(e, x)
    return _fake_quantize(e, x, bottom, top, num_bits, narrow_range, divides=True)
