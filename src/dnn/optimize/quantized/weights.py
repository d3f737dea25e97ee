"""The integers behind a layer's weights, whether the file dequantises them in a node or its reader already has."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dnn.graph import Array
from dnn.optimize.quantized.rewriter import Rewriter

_USUAL_PEAKS = 127, 128, 63, 64
"""The codes that quantisers give to a channel's largest weight."""
_ROUNDING = 1e-4
"""How far a weight may lie from its grid, as a share of the scale. float32's own error is up to a third of this."""


class Quantized(NamedTuple):
    """A constant. The scale and the zero point broadcast against the codes."""

    codes: str
    scale: Array
    zero: Array
    shape: tuple[int, ...]


def quantized_constant(rewriter: Rewriter, name: str) -> Quantized | None:
    if transpose := rewriter.made_by(name, "Transpose"):
        found = quantized_constant(rewriter, transpose.inputs[0])
        return found and transposed(rewriter, found, transpose.attributes.get("perm"))
    node = rewriter.made_by(name, "DequantizeLinear")
    if not (node and all(map(rewriter.is_constant, filter(None, node.inputs)))) or node.attributes.get("block_size"):
        return None
    codes = node.inputs[0] if node.inputs[0] in rewriter.constants else None
    codes = codes or rewriter.constant(values := rewriter.contents(node.inputs[0]), values.dtype)
    stored, scale = rewriter.constants[codes], rewriter.contents(node.inputs[1])
    zero = rewriter.contents(node.inputs[2]) if any(node.inputs[2:]) else np.zeros((), stored.dtype)
    axis, shape, along = node.attributes.get("axis", 1), stored.shape, [1] * len(stored.shape)
    if (scale.size, zero.size) != (1, 1):
        if not -len(shape) <= axis < len(shape) or {scale.shape, zero.shape} - {(), (1,), (shape[axis],)}:
            return None
        along[axis] = -1
    is_usual = scale.dtype == np.float32 and zero.dtype == stored.dtype and not node.attributes.get("output_dtype")
    return Quantized(codes, scale.reshape(along), zero.reshape(along), shape) if is_usual and stored.size else None


def transposed(rewriter: Rewriter, weights: Quantized, order: list[int] | None = None) -> Quantized:
    codes = np.asarray(rewriter.constants[weights.codes]).transpose(order)
    parts = weights.scale.transpose(order), weights.zero.transpose(order)
    return Quantized(rewriter.constant(codes, codes.dtype), *parts, codes.shape)


def real_constant(rewriter: Rewriter, name: str) -> Array | None:
    """An input that is left out counts as zero."""
    if not name or rewriter.is_constant(name):
        return rewriter.contents(name).astype(np.float64) if name else np.zeros(())
    found = quantized_constant(rewriter, name)
    return found and (rewriter.contents(found.codes).astype(np.float64) - found.zero) * found.scale


def recovered(rewriter: Rewriter, name: str, axis: int) -> Quantized | None:
    """The codes of float weights that all lie on a grid, as those of a quantised TFLite or Intel IR file do.

    A channel's largest weight is then a whole multiple of the scale, and there are only 255 multiples to try.
    """
    weights = rewriter.contents(name) if rewriter.is_constant(name) else np.empty(0)
    if weights.dtype != np.float32 or weights.ndim < 2 or not weights.size or not np.isfinite(weights).all():
        return None
    moved = np.moveaxis(weights, axis, 0)
    rows = moved.reshape(len(moved), -1).astype(np.float64)
    peaks = np.abs(rows).max(1, keepdims=True)
    fractions, counts = rows / np.where(peaks, peaks, 1), np.zeros((len(rows), 1))
    spans = fractions.max(1, initial=0) - fractions.min(1, initial=0)
    for count in (*_USUAL_PEAKS, *range(1, 256)):
        likely = np.flatnonzero((counts[:, 0] == 0) & (spans * count < 255.5) & _are_whole(fractions[:, :8] * count))
        counts[likely[_are_whole(fractions[likely] * count)]] = count
        if counts.all():
            break
    codes = np.rint(fractions * counts)
    low, high = codes.min(1, keepdims=True, initial=0), codes.max(1, keepdims=True, initial=0)
    if not counts.all():
        return None
    zero, along = np.where((low < -128) | (high > 127), -128 - low, 0), (-1, *[1] * (weights.ndim - 1))
    parts = (codes + zero).reshape(moved.shape), (peaks / counts).reshape(along), zero.astype(np.int8).reshape(along)
    codes, scale, zero = (np.moveaxis(part, 0, axis) for part in parts)
    return Quantized(rewriter.constant(codes, np.int8), scale, zero, weights.shape)


def _are_whole(rows: Array) -> Array:
    return np.asarray((np.abs(rows - np.rint(rows)) <= _ROUNDING).all(1))
