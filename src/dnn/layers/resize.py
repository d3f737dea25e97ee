"""Resize, one axis at a time.

Along an axis, each output element is a weighted sum of a few input elements. Which ones, and their weights, depend
only on the shapes and the attributes, so they are tabulated at trace time.

Weights are computed in float64. Where a position decides between two results (which pixel is nearest, or whether a
crop covers it) it is computed in float32, step by step as in ONNX Runtime. A scale is stored in float32, and only in
float32 does 1 / 0.2 come to 5 and not just under it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

import halidepy as hl
from dnn import limits
from dnn.errors import expect
from dnn.graph import Array
from dnn.layers.indexing import all_of, axes_of, choose, clamped, one_of, overwritten, replaced
from dnn.layers.registry import operator
from dnn.layers.tensor import Index, Tensor, Value, cast, compute, constant, highest, literal, lowest, total


@dataclass(frozen=True)
class Axis:
    """One axis of a resize. `start` and `end` are the region of interest, as fractions of the input."""

    input: int
    output: int
    scale: float
    start: float = 0.0
    end: float = 1.0


def _half_pixel(x: Array, axis: Axis) -> Array:
    return (x + 0.5) / axis.scale - 0.5


def _half_pixel_symmetric(x: Array, axis: Axis) -> Array:
    real = x.dtype.type
    offset = real(axis.input / 2) * (1 - axis.output / (real(axis.scale) * axis.input))
    return np.asarray(offset + (x.astype(float) + 0.5) / real(axis.scale) - 0.5, real)


def _align_corners(x: Array, axis: Axis) -> Array:
    return x * (axis.input - 1) / (axis.output - 1) if axis.output > 1 else x * 0


def _crop(x: Array, axis: Axis) -> Array:
    (start, end), last = np.array([axis.start, axis.end], x.dtype), axis.input - 1
    if axis.output == 1:
        return np.full_like(x, (start + end) * 0.5 * last)
    return np.asarray(start * last + x * (end - start) * last / (axis.output - 1))


# From an output position to the input position that it samples.
_COORDINATES: dict[str, Callable[[Array, Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _half_pixel_symmetric,
    "pytorch_half_pixel": lambda x, axis: _half_pixel(x, axis) if axis.output > 1 else x * 0,
    "align_corners": _align_corners,
    "asymmetric": lambda x, axis: x / axis.scale,
    # To find the nearest pixel, TensorFlow multiplies in float32, and a product may fall just short of a whole number.
    "tensorflow_asymmetric": lambda x, axis: (x.astype("f4") * (axis.input / axis.output)).astype(float),
    "tensorflow_half_pixel": lambda x, axis: ((x.astype("f4") + 0.5) * (axis.input / axis.output)).astype(float),
    "tensorflow_align_corners": lambda x, axis: (
        (x.astype("f4") * ((axis.input - 1) / max(axis.output - 1, 1))).astype(float) + 0.5
    ),
    "tf_half_pixel_for_nn": lambda x, axis: (x + 0.5) / axis.scale,
    "tf_crop_and_resize": _crop,
}
_TIE = 1e-6
"""A position this near to the middle between two pixels counts as the middle, which rounding may have missed."""
_ROUNDINGS: dict[str, Callable[[Array, Axis], Array]] = {
    "round_prefer_floor": lambda x, _: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x, _: np.floor(x + 0.5 + _TIE),
    "floor": lambda x, _: np.floor(x),
    "ceil": lambda x, _: np.ceil(x),
    "simple": lambda x, axis: np.ceil(x) if axis.scale < 1 else np.floor(x),  # Upsample's, and opset 10's.
}


def _deciding_positions(transform: Callable[[Array, Axis], Array], axis: Axis) -> Array:
    """The input positions as float32 gives them, unless the axis is so long that float32 has no halves."""
    real = np.float32 if max(axis.input, axis.output) <= 2**23 else np.float64
    return transform(np.arange(axis.output, dtype=real), axis).astype(float)


def cubic_near(distance: Value, a: float) -> Value:
    """Keys' cubic convolution kernel, for a distance up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Value, a: float) -> Value:
    """The same, for a distance from 1 to 2."""
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a


def _cubic(distance: Array, a: float) -> Array:
    return np.where(distance <= 1, cubic_near(distance, a), np.where(distance < 2, cubic_far(distance, a), 0))


def _axes(x: Tensor, chosen: list[int], scales: Tensor | None, sizes: Tensor | None, policy: str) -> list[Axis]:
    given = [tensor for tensor in (scales, sizes) if tensor is not None and tensor.size]
    expect(len(given) == 1, "exactly one of scales and sizes must be given")
    expect(given[0].size == len(chosen), f"{len(chosen)} axes need as many scales or sizes, not {given[0].size}")
    inputs = [x.shape[axis] for axis in chosen]
    expect(all(inputs), f"cannot resize an empty axis of {x.shape}")
    if given[0] is scales:
        factors = [float(scale) for scale in given[0].value.ravel()]
        expect(all(0 < scale <= limits.MAX_ELEMENTS for scale in factors), f"the scales {factors} are out of range")
        # In float32, as the exporter meant it: 10 * 0.7f must come to 7.
        return [Axis(size, int(np.float32(size) * np.float32(scale)), scale) for size, scale in zip(inputs, factors)]
    outputs = given[0].ints()
    factors = [output / size for output, size in zip(outputs, inputs)]
    if policy == "stretch":
        return list(map(Axis, inputs, outputs, factors))
    scale = min(factors) if policy == "not_larger" else max(factors)
    return [Axis(size, int(size * scale + 0.5), scale) for size in inputs]


def _nearest(positions: Array, size: int) -> Callable[[Value], Value]:
    """From an output position to an input position: by division for a whole factor, otherwise by a table."""
    positions = positions.clip(0, size - 1).astype(np.int32)
    factor = len(positions) // size
    if factor and np.array_equal(positions, np.arange(len(positions)) // factor):
        return lambda position: position // factor
    table = constant(positions)
    return lambda position: clamped(table[position], size)


def _interpolated(x: Tensor, axis: int, positions: Array, weights: Array) -> Tensor:
    """The sum along the axis of `weights[o, k] * x[positions[o, k]]` over k."""
    size, (count, taps) = x.shape[axis], weights.shape
    real = x.working if x.dtype.kind == "f" else np.dtype(np.float32)
    sources, gains = constant(positions.clip(0, size - 1).T, np.int32), constant(weights.T, real)

    def term(i: Index, k: Index) -> Value:
        source = replaced(i, axis, clamped(sources[k[0], i[axis]], size))
        return cast(real, x[source]) * gains[k[0], i[axis]]

    return total(replaced(x.shape, axis, count), real, [taps], term, "interpolated", cost=2)


@operator("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    one_of(("nearest", "linear", "cubic"), "mode", mode)
    one_of(("stretch", "not_larger", "not_smaller"), "keep_aspect_ratio_policy", keep_aspect_ratio_policy)
    transform = choose(_COORDINATES, "coordinate_transformation_mode", coordinate_transformation_mode)
    rounding = choose(_ROUNDINGS, "nearest_mode", nearest_mode)
    chosen = axes_of(axes or range(x.rank), x.rank)
    geometry = _axes(x, chosen, scales, sizes, keep_aspect_ratio_policy)
    if transform is _crop and roi is not None and roi.size:
        expect(roi.size == 2 * len(chosen) and np.isfinite(roi.value).all(), "the roi needs two numbers for each axis")
        edges = roi.value.astype(float).reshape(2, -1)
        geometry = [replace(axis, start=start, end=end) for axis, start, end in zip(geometry, *edges)]
    shape = limits.check_shape(overwritten(x.shape, chosen, [axis.output for axis in geometry]))
    if shape == x.shape and transform is not _crop:
        # Scales too near to 1 to add an element anywhere move nothing either, in ONNX Runtime and in OpenVINO.
        return compute(shape, x.dtype, lambda i: x[i], "resize")

    source, picks, inside = x, {}, {}
    for number, axis in sorted(zip(chosen, geometry), reverse=True):
        if not axis.output or (axis.scale, axis.start, axis.end) == (1, 0, 1):
            continue
        deciding = _deciding_positions(transform, axis)
        if transform is _crop:
            inside[number] = constant((deciding >= 0) & (deciding <= axis.input - 1))
        if mode == "nearest":
            picks[number] = _nearest(rounding(deciding, axis), axis.input)
            continue
        centres = transform(np.arange(axis.output, dtype=float), axis)
        squeeze = min(axis.scale, 1) if antialias else 1
        radius = math.ceil((1 if mode == "linear" else 2) / squeeze)
        positions = np.floor(centres)[:, None] + np.arange(1 - radius, radius + 1)
        distances = abs(positions - centres[:, None]) * squeeze
        weights = np.maximum(1 - distances, 0) if mode == "linear" else _cubic(distances, cubic_coeff_a)
        if exclude_outside:
            weights *= (positions >= 0) & (positions < axis.input)
        sums = weights.sum(axis=1, keepdims=True)
        source = _interpolated(source, number, positions, weights / np.where(sums == 0, 1, sums))

    def element(i: Index) -> Value:
        value = source[overwritten(i, picks, [pick(i[number]) for number, pick in picks.items()])]
        if source.dtype.kind != x.dtype.kind:
            value = hl.clamp(hl.round(value), float(lowest(x.dtype)), float(highest(x.dtype)))
        if inside:
            covered = all_of(table[i[number]] for number, table in inside.items())
            value = hl.select(covered, value, literal(extrapolation_value, source.working))
        return value

    return compute(shape, x.dtype, element, "resize")
