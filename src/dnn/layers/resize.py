"""Resize, one axis at a time.

Along an axis, each output element is a weighted sum of a few input elements. Which ones, and their weights, depend
only on the shapes and the attributes, so they are tabulated once for each size.

Weights are computed in float64. Where a position decides between two results (which pixel is nearest, or whether a
crop covers it) it is computed in float32, step by step as in ONNX Runtime. A scale is stored in float32, and only in
float32 does 1 / 0.2 come to 5 and not just under it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from operator import add
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

import halidepy as hl
from dnn import limits
from dnn.errors import expect
from dnn.graph import Array
from dnn.layers.indexing import all_of, axes_of, choose, clamped, one_of, overwritten, replaced
from dnn.layers.registry import operator
from dnn.layers.tensor import ExprLike, Index, Tensor, cast, compute, highest, literal, lowest, tabulated, total
from dnn.sizes import current, derived, is_fixed, maximum, minimum, same, same_shape


class Axis(NamedTuple):
    """One axis of a resize. `start` and `end` are the region of interest, as fractions of the input."""

    input: int
    output: int
    scale: float
    start: float = 0.0
    end: float = 1.0
    growth: int = 1
    """Zero if no axis changes its size. Scales too near to 1 to add an element anywhere move nothing either, in ONNX
    Runtime and in OpenVINO."""

    @property
    def stays(self) -> bool:
        """Whether it is known to be left as it is."""
        return same(self.growth, 0) or all(map(same, (self.scale, self.start, self.end), (1, 0, 1)))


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
_BY_SCALE_ALONE = ("half_pixel", "pytorch_half_pixel", "asymmetric", "tf_half_pixel_for_nn")
_BY_RATIO_ALONE = ("tensorflow_asymmetric", "tensorflow_half_pixel")
"""These multiply by a rounded ratio, which is exact only for a power of two."""
_FEW_TAPS = 4
"""A sum of up to so many terms is written out."""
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


def cubic_near(distance: ExprLike, a: float) -> ExprLike:
    """Keys' cubic convolution kernel, for a distance up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: ExprLike, a: float) -> ExprLike:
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
        factors = given[0].numbers()
        expect(all(0 < scale <= limits.MAX_ELEMENTS for scale in factors), f"the scales {factors} are out of range")
        # Batch and channels are all but never resized, and supposing that they might be would cost a pass for each.
        factors = [1.0 if x.rank > 2 > axis and current(f) == 1 and f == 1 else f for axis, f in zip(chosen, factors)]
        return [Axis(size, _scaled(size, scale), scale * 1.0) for size, scale in zip(inputs, factors)]
    outputs = given[0].ints()
    factors = [_ratio(output, size, x.rank > 2 > axis) for axis, output, size in zip(chosen, outputs, inputs)]
    if policy == "stretch":
        return list(map(Axis, inputs, outputs, factors))
    scale = functools.reduce(minimum if policy == "not_larger" else maximum, factors)
    return [Axis(size, derived(int, size * scale + 0.5), scale) for size in inputs]


def _scaled(size: int, scale: float) -> int:
    """In float32, as the exporter meant it: 10 * 0.7f must come to 7."""
    if is_fixed(scale) and scale == int(scale):
        return size * int(scale)
    if is_fixed(size, scale):
        return int(np.float32(size) * np.float32(scale))
    scaled: int = derived(_scaled, size, scale)
    return scaled


def _ratio(output: int, size: int, probably_stays: bool) -> float:
    factor = current(output) // current(size)
    is_whole = same(output, size * factor) or (probably_stays and current(output) == current(size) and output == size)
    return float(factor) if is_whole else output / size


def _table(function: Callable[[Axis], Array], axis: Axis, shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
    return tabulated(lambda *numbers: function(Axis(*numbers)), axis, shape, dtype)


class Repeating(NamedTuple):
    """The geometry of a Resize that only repeats each element, so many times along each of some axes."""

    counts: dict[int, int]


def _nearest(axis: Axis, mode: str, rounding: Callable[[Array, Axis], Array]) -> int | Tensor:
    """The whole factor that divides an output position to give an input position, or else a table of those."""

    def positions(axis: Axis) -> Array:
        if axis.stays:
            return np.arange(axis.output)
        return rounding(_deciding_positions(_COORDINATES[mode], axis), axis).clip(0, axis.input - 1)

    sample, factor = Axis(*map(current, axis)), current(axis.output) // current(axis.input)
    if not is_fixed(*axis):
        # Where a position follows from the scale alone, what holds for one long axis holds for all.
        repeats = mode in _BY_SCALE_ALONE or (mode in _BY_RATIO_ALONE and factor.bit_count() == 1)
        factor = factor if repeats and same(axis.scale, factor) else 0
        sample = Axis(64, 64 * factor, factor)
    if factor and (positions(sample) == np.arange(sample.output) // factor).all():
        return int(factor)
    return _table(positions, axis, (axis.output,), np.int32)


class _Filter(NamedTuple):
    mode: str
    transform: Callable[[Array, Axis], Array]
    antialias: int
    cubic_coeff_a: float
    exclude_outside: int

    def radius(self, axis: Axis) -> int:
        squeeze = minimum(axis.scale, 1.0) if self.antialias else 1
        radius: int = derived(math.ceil, (1 if self.mode == "linear" else 2) / squeeze)
        return radius

    def positions(self, axis: Axis) -> Array:
        """The input position of each tap of each output, as (tap, output)."""
        offsets = np.arange(1 - self.radius(axis), self.radius(axis) + 1)[:, None]
        if axis.stays:
            return np.arange(axis.output) + 0 * offsets
        return np.asarray(np.floor(self._centres(axis)) + offsets)

    def weights(self, axis: Axis) -> Array:
        positions = self.positions(axis)
        distances = abs(positions - self._centres(axis)) * (min(axis.scale, 1) if self.antialias else 1)
        weights = np.maximum(1 - distances, 0) if self.mode == "linear" else _cubic(distances, self.cubic_coeff_a)
        if self.exclude_outside:
            weights *= (positions >= 0) & (positions < axis.input)
        sums = weights.sum(axis=0)
        return np.asarray(weights / np.where(sums == 0, 1, sums))

    def _centres(self, axis: Axis) -> Array:
        outputs = np.arange(axis.output, dtype=float)
        return outputs if axis.stays else self.transform(outputs, axis)


def _interpolated(x: Tensor, number: int, axis: Axis, filter_: _Filter) -> Tensor:
    """The sum along this axis of `weights[k, o] * x[positions[k, o]]` over the taps k."""
    real, taps = x.working if x.dtype.kind == "f" else np.dtype(np.float32), 2 * filter_.radius(axis)
    sources = _table(lambda axis: filter_.positions(axis).clip(0, axis.input - 1), axis, (taps, axis.output), np.int32)
    gains = _table(filter_.weights, axis, (taps, axis.output), real)

    def term(i: Index, k: Index) -> ExprLike:
        source = replaced(i, number, clamped(sources[k[0], i[number]], axis.input))
        return cast(real, x[source]) * gains[k[0], i[number]]

    shape = replaced(x.shape, number, axis.output)
    if not (is_fixed(taps) and taps <= _FEW_TAPS):
        return total(shape, real, [taps], term, "interpolated", cost=2)

    def element(i: Index) -> ExprLike:
        return functools.reduce(add, (term(i, (tap,)) for tap in range(taps)))

    return compute(shape, real, element, "interpolated", cost=2 * taps)


def _is_covered(axis: Axis) -> Array:
    deciding = _deciding_positions(_crop, axis)
    return (deciding >= 0) & (deciding <= axis.input - 1) | axis.stays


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
        geometry = [axis._replace(start=start, end=end) for axis, start, end in zip(geometry, *edges.tolist())]
    shape = limits.check_shape(overwritten(x.shape, chosen, [axis.output for axis in geometry]))
    if transform is not _crop:
        growth = minimum(sum(abs(axis.output - axis.input) for axis in geometry), 1)
        geometry = [axis._replace(growth=growth) for axis in geometry]

    source, picks, inside = x, {}, {}
    for number, axis in sorted(zip(chosen, geometry), key=lambda pair: -pair[0]):
        if same(axis.output, 0) or axis.stays:
            continue
        if transform is _crop:
            inside[number] = _table(_is_covered, axis, (axis.output,), bool)
        if mode == "nearest":
            picks[number] = _nearest(axis, coordinate_transformation_mode, rounding)
        else:
            filter_ = _Filter(mode, transform, antialias, cubic_coeff_a, exclude_outside)
            source.stored |= source is not x  # Each of its elements is read by several of the next.
            source = _interpolated(source, number, axis, filter_)

    def element(i: Index) -> ExprLike:
        nearest = [
            i[number] // pick if isinstance(pick, int) else clamped(pick[i[number]], x.shape[number])
            for number, pick in picks.items()
        ]
        value = source[overwritten(i, picks, nearest)]
        if source.dtype.kind != x.dtype.kind:
            value = hl.clamp(hl.round(value), float(lowest(x.dtype)), float(highest(x.dtype)))
        if inside:
            covered = all_of(table[i[number]] for number, table in inside.items())
            value = hl.select(covered, value, literal(extrapolation_value, source.working))
        return value

    result, counts = compute(shape, x.dtype, element, "resize"), {n: f for n, f in picks.items() if isinstance(f, int)}
    repeated = [size * counts.get(number, 1) for number, size in enumerate(x.shape)]
    if source is x and not inside and len(counts) == len(picks) and same_shape(repeated, shape):
        result.geometry = Repeating(counts)
    return result
