"""Fourier transforms, as sums against a table of roots of unity. A last axis of size 2 holds real and imaginary."""

from __future__ import annotations

import numpy as np

import halidepy as hl
from dnn import limits
from dnn.errors import expect
from dnn.graph import Array
from dnn.layers.indexing import (
    axis_of,
    clamped,
    converted,
    expect_floats,
    expect_image,
    expect_rank,
    expect_scalar,
    expect_shape,
    replaced,
)
from dnn.layers.registry import operator
from dnn.layers.tensor import Index, Tensor, Value, compute, tabulated, total
from dnn.sizes import minimum


def _count(x: Tensor) -> int:
    expect_scalar(x)
    (count,) = limits.check_shape(x.ints(), f"'{x.name}'")
    return count


def _rotations(length: int, inverse: int) -> Array:
    """`[turn, to, from]` multiplies a complex number by a root of unity."""
    angles = (2 if inverse else -2) * np.pi * np.arange(length) / length
    cosine, sine = np.cos(angles), np.sin(angles)
    rotations: Array = np.array([[cosine, -sine], [sine, cosine]]).transpose(2, 0, 1)
    return rotations / (length if inverse else 1)


def _transform(x: Tensor, axis: int, length: int, inverse: int, onesided: int) -> Tensor:
    expect_floats(x)
    expect(x.shape[-1] in (1, 2), f"the last axis of {x.shape} must have size 1 or 2")
    expect(length > 0, "the transform's length must be positive")
    rotation = tabulated(_rotations, (length, inverse), (length, 2, 2), x.working)
    to_real = inverse and onesided
    count = length // 2 + 1 if onesided and not inverse else length

    def term(i: Index, r: Index) -> Value:
        sample, part = r
        turn = clamped(hl.i64(i[axis]) * sample % length, length)
        value = x[(*replaced(i[:-1], axis, sample), part)] * rotation[turn, i[-1], part]
        # The half of the spectrum that is left out mirrors the half that is given.
        return hl.select((sample == 0) | (2 * sample == length), value, 2 * value) if to_real else value

    shape = (*replaced(x.shape[:-1], axis, count), 1 if to_real else 2)
    extents = minimum(x.shape[axis], length // 2 + 1 if to_real else length), x.shape[-1]
    return total(shape, x.working, extents, term, "transform", cost=2)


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
    expect_rank(x, 3)
    batch, samples, parts = x.shape
    step = _count(frame_step)
    length = _count(frame_length) if frame_length is not None else samples if window is None else window.size
    expect(step > 0 and length <= samples, f"frames of {length}, {step} apart, do not fit in {samples} samples")
    expect_shape(window, length)

    def element(i: Index) -> Value:
        n, frame, sample, part = i
        return x[n, frame * step + sample, part] * (1 if window is None else window[sample])

    frames = compute((batch, (samples - length) // step + 1, length, parts), x.working, element, "frames")
    return converted(_transform(frames, 2, length, 0, onesided), x.dtype)
