"""Fourier transforms along an axis, and what goes with them. A last axis of size 2 holds real and imaginary."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import halidepy as hl
from dnn import limits
from dnn.errors import expect
from dnn.graph import Array
from dnn.layers.fourier import fourier_transform
from dnn.layers.indexing import (
    axis_of,
    clamped,
    converted,
    expect_floats,
    expect_image,
    expect_rank,
    expect_scalar,
    expect_shape,
    flat_index,
    inserted,
    replaced,
    reshaped,
    split_index,
)
from dnn.layers.registry import operator
from dnn.layers.tensor import ExprLike, Index, Tensor, compute, literal, tabulated
from dnn.sizes import minimum


def _count(x: Tensor) -> int:
    expect_scalar(x)
    (count,) = limits.check_shape(x.ints(), f"'{x.name}'")
    return count


def _transform(x: Tensor, axis: int, length: int, inverse: int, onesided: int) -> Tensor:
    expect_floats(x)
    expect(x.shape[-1] in (1, 2), f"the last axis of {x.shape} must have size 1 or 2")
    expect(length > 0, "the transform's length must be positive")
    to_real, others = inverse and onesided, replaced(x.shape[:-1], axis)
    given = minimum(x.shape[axis], length // 2 + 1 if to_real else length)

    def sample(i: Index) -> ExprLike:
        """The inverse is the conjugate of the conjugate's transform, over the length."""
        part, time, column = i
        value = x[(*inserted(split_index(column, others), axis, clamped(time, given)), part)]
        # The half of the spectrum that is left out mirrors the half that is given.
        value = hl.select((time == 0) | (2 * time == length), value, 2 * value) if to_real else value
        return hl.select(time < given, value * (1 - 2 * part) if inverse else value, 0)

    spectra = fourier_transform(compute((x.shape[-1], length, math.prod(others)), x.working, sample, "signals"))

    def element(i: Index) -> ExprLike:
        value = spectra[i[-1], i[axis], flat_index(replaced(i[:-1], axis), others)]
        return value * (1 - 2 * i[-1]) / literal(length, x.working) if inverse else value

    count = length // 2 + 1 if onesided and not inverse else length
    return compute((*replaced(x.shape[:-1], axis, count), 1 if to_real else 2), x.working, element, "transform")


@operator("DFT")
def dft(
    x: Tensor, length: Tensor | None = None, axis: Tensor | None = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    expect_image(x, 2)
    expect_scalar(axis)
    along = axis_of(-2 if axis is None else axis.ints()[0], x.rank)
    expect(along < x.rank - 1, "the last axis holds the real and imaginary parts, and cannot be transformed")
    natural = 2 * (x.shape[along] - 1) if inverse and onesided else x.shape[along]
    return converted(_transform(x, along, natural if length is None else _count(length), inverse, onesided), x.dtype)


@operator("STFT")
def short_time_dft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    expect_rank(x, 2, 3)
    x = x if x.rank == 3 else reshaped(x, (*x.shape, 1))  # PyTorch's exporter gives a real signal no last axis.
    batch, samples, parts = x.shape
    step = _count(frame_step)
    length = _count(frame_length) if frame_length is not None else samples if window is None else window.size
    expect(step > 0 and length <= samples, f"frames of {length}, {step} apart, do not fit in {samples} samples")
    expect_shape(window, length)

    def element(i: Index) -> ExprLike:
        n, frame, sample, part = i
        return x[n, frame * step + sample, part] * (1 if window is None else window[sample])

    frames = compute((batch, (samples - length) // step + 1, length, parts), x.working, element, "frames")
    return converted(_transform(frames, 2, length, 0, onesided), x.dtype)


def _mel_weights(bands: int, length: int, rate: int, lowest: float, highest: float) -> Array:
    """A triangle for each band. Their corners are evenly spaced in mels, and rounded down to whole bins."""
    low, high = 2595 * np.log10(1 + np.array([lowest, highest]) / 700)
    hertz = 700 * (10 ** ((low + np.arange(bands + 2) * (high - low) / (bands + 2)) / 2595) - 1)
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, top, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(
        bins < top, (bins - left) / np.maximum(top - left, 1), (right - bins) / np.maximum(right - top, 1)
    )
    return np.where(bins == top, 1, slopes.clip(0))


@operator("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor,
    length: Tensor,
    rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: np.dtype[Any] | None = None,
) -> Tensor:
    expect_scalar(lowest, highest)
    counts, edges = [*map(_count, (bands, length, rate))], [*lowest.numbers(), *highest.numbers()]
    expect(counts[2] > 0 and 0 <= edges[0] <= edges[1], f"no bands lie between {edges} Hz at a rate of {counts[2]}")
    shape = limits.check_shape((counts[1] // 2 + 1, counts[0]))
    return tabulated(_mel_weights, (*counts, *edges), shape, output_datatype or np.float32)
