"""ConvInteger and MatMulInteger, on the kernels that floats have. `words.py` says how.

Bytes go four to a word where the processor has a dot product for them. Elsewhere, and for weights that do not fit a
signed byte once their zero point is subtracted, both factors are 16-bit and go two to a word. No sum saturates.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.kernels import direct, packing, product, windows, winograd
from dnn.kernels.blocked import HERE
from dnn.kernels.call import Strided
from dnn.kernels.epilogue import Epilogue
from dnn.kernels.site import Site
from dnn.kernels.words import Words
from dnn.layers.window import Window
from dnn.optimize.layout import BYTES, in_blocks
from dnn.sizes import is_fixed, same
from dnn.trace import Constants, Step

EXACT_TAPS = 2**24 // (255 * 255)
"""A float32 holds a sum of so many products of bytes exactly."""
SPEED_IN_16_BITS = 1.7
"""How much faster than floats 16-bit factors are. A word has two products, but adding them takes an instruction."""


def weights_zero(step: Step, constants: Constants) -> Array:
    name = [*step.node.inputs, "", ""][3]
    return constants[name].astype(np.int16).ravel() if name else np.zeros(1, np.int16)


def has_wide_weights(step: Step, constants: Constants) -> bool:
    """Whether, less their zero points, they may not fit a signed byte."""
    weights, zero = step.inputs[1], [*step.node.inputs, "", ""][3]
    if not (weights and weights.dtype in BYTES and (not zero or zero in constants)):
        return False
    if isinstance(step.geometry, Window) and _has_one_filter_for_each_channel(step, step.geometry):
        return False  # It multiplies floats.
    return bool((weights_zero(step, constants) != np.iinfo(weights.dtype).min + 128).any())


def _is_usual(site: Site) -> bool:
    """Whether the layer is on bytes, with constant weights, and one zero point for all of its input."""
    (x, weights, zero, *_), names = [*site.step.inputs, None], site.step.node.inputs
    if not (x and weights and x.dtype in BYTES and weights.dtype in BYTES and (not zero or same(zero.size, 1))):
        return False
    return all(name in site.constants for name in (names[1], *names[3:]) if name)


def _zero(site: Site) -> Strided:
    name = [*site.step.node.inputs, ""][2]
    return Strided.dense(site.layouts.plain(name).reshape((1,)) if name else np.zeros(1, np.uint8))


def _corrections(site: Site, axis: int) -> Strided:
    """What one unit of the input's zero point adds to each output. `axis` is that of the weights' outputs."""
    lanes, zero = site.machine.lanes, weights_zero(site.step, site.constants)

    def pack(weights: Array) -> Array:
        others = tuple(at for at in range(weights.ndim) if at != axis)
        sums = zero.astype(np.int64) * (weights.size // weights.shape[axis]) - weights.sum(others, np.int64)
        return in_blocks(sums.astype(np.int32), lanes)

    return site.packed(("corrections", lanes, axis, zero.tobytes()), np.ones(1), 0, pack)


# Convolution


def is_convolution(site: Site) -> bool:
    return _is_usual(site) and site.is_on_images


def add_convolution(site: Site) -> None:
    assert site.step.inputs[0]
    is_wide = site.layouts.stored_as(site.step.inputs[0].dtype).itemsize > 1
    words, dtype = Words(2 if is_wide else 4, is_integer=True), np.int16 if is_wide else np.int8
    zero = weights_zero(site.step, site.constants).reshape(-1, 1, 1, 1)
    weights = packing.packed_words(site, words, zero.tobytes(), lambda codes: (codes - zero).astype(dtype))
    direct.add_words(site, words, site.chain(), weights, [_zero(site), _corrections(site, 0)])


def is_depthwise(site: Site) -> bool:
    return is_convolution(site) and _has_one_filter_for_each_channel(site.step, windows.window_at(site))


def _has_one_filter_for_each_channel(step: Step, window: Window) -> bool:
    assert step.inputs[1]
    filters, depth = step.inputs[1].shape[:2]
    return (filters, depth) == (window.groups, 1) and len(window.kernel) < 3 and window.taps <= EXACT_TAPS


class OnFloats(NamedTuple):
    """Runs a float algorithm on bytes, less their zero point. A depthwise layer has no channels to fill a word with."""

    algorithm: windows.PerChannel | winograd.Winograd

    def define(self, inputs: Sequence[hl.ImageParam], epilogue: Epilogue) -> hl.Func:
        (image, weights, zero), centred = inputs, hl.Func("centred")
        centred[HERE] = hl.f32(image[HERE]) - hl.f32(zero[0])
        return self.algorithm.define([centred, weights], epilogue)


def add_depthwise(site: Site) -> None:
    lanes, zero = site.machine.lanes, weights_zero(site.step, site.constants).reshape(-1, 1, 1)

    def pack(codes: Array) -> Array:
        return in_blocks((codes[:, 0] - zero).astype(np.float32), lanes)

    inputs = [site.image(), site.packed(("depthwise", lanes, zero.tobytes()), np.ones(1), 0, pack), _zero(site)]
    windows.add(site, "weighted", inputs, site.destination(site.chain(), blocked=True), OnFloats)


def suits_winograd(site: Site) -> bool:
    """Without a dot product for bytes, fewer products in floats may beat all of them in 16 bits.

    Its sums are rounded, so it serves only where they are about to be scaled as floats.
    """
    is_scaled = [step.node.op for step in site.group[1:2]] == ["Rescale"]
    is_plain = not site.machine.has_byte_dot and not site.is_on_volumes and is_scaled
    return is_plain and is_convolution(site) and winograd.applies(site)


def direct_cycles(site: Site) -> float:
    return direct.cycles(site) / (4 if site.machine.has_byte_dot else SPEED_IN_16_BITS)


def add_winograd(site: Site) -> None:
    lanes, zero = site.machine.lanes, weights_zero(site.step, site.constants).reshape(-1, 1, 1, 1)

    def pack(codes: Array) -> Array:
        return winograd.pack((codes - zero).astype(np.float32), lanes)

    weights = site.packed(("winograd", lanes, zero.tobytes()), np.ones(1), 0, pack)
    winograd.add_call(site, site.chain(), [weights, _zero(site)], OnFloats)


# Matrix products


def is_product(site: Site) -> bool:
    weights = site.step.inputs[1]
    return _is_usual(site) and weights is not None and len(weights.shape) == 2 and is_fixed(*weights.shape)


def add_product(site: Site) -> None:
    """The weights stay bytes even if they are multiplied in 16 bits: a decoder's time goes on reading them."""
    lanes, zero, (left, right, *_) = site.machine.lanes, weights_zero(site.step, site.constants), site.step.inputs
    assert left and right
    is_wide, (terms, columns) = has_wide_weights(site.step, site.constants), right.shape
    words = Words(2 if is_wide or not site.machine.has_byte_dot else 4, is_integer=True)
    middle = np.int16(np.iinfo(right.dtype).min + 128)
    zeros = np.broadcast_to(zero - middle, columns)

    def pack(codes: Array) -> Array:
        signed = np.empty((columns, terms + -terms % words.terms), np.int8)
        signed[:, :terms], signed[:, terms:] = (codes ^ right.dtype.type(middle)).view(np.int8).T, zeros[:, None]
        return words.in_words(signed, lanes)

    def unpack(packed: Array) -> Array:
        signed = words.out_of_words(packed, columns)[:, :terms].T
        return np.ascontiguousarray(signed.view(right.dtype) ^ right.dtype.type(middle))

    weights = site.packed(("product", lanes, words, zero.tobytes()), np.ones(1), 0, pack, unpack)
    others = [_zero(site), _corrections(site, 1)]
    if is_wide:
        others.append(Strided.dense(in_blocks(zeros.astype(np.int8), lanes)))
    product.add_words(site, words, site.chain(), np.int16 if words.terms == 2 else left.dtype, weights, others)
