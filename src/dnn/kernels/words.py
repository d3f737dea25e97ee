"""Narrow factors, of which a dot-product instruction takes a whole 32-bit word at a time.

With four channels of bytes to a word, a convolution over 64 channels is the usual one over 16 words. Its loops and
its tiles are the same as for floats, and each multiply-add is a sum over the `terms` of a word:

    sums[lane] += weights[lane * 4 + term] * input[word * 4 + term]       # one instruction, for all terms and lanes

An integer layer subtracts its input's zero point from each value. That need not be done for each product, because
`sum(w * (x - zero))` is `sum(w * x) - zero * sum(w)`: the sums start from the second part.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.kernels.epilogue import Element
from dnn.kernels.machine import Machine
from dnn.optimize.layout import in_blocks


class Words(NamedTuple):
    """How factors are multiplied: `terms` of them to a 32-bit word. For float32 that is one."""

    terms: int = 1
    is_integer: bool = False
    is_dot: bool = True
    """Whether a dot product sums the terms of a word. If not, their loop is only unrolled."""

    def domain(self, extents: Sequence[int | hl.Expr]) -> tuple[hl.RDom, hl.RVar | int]:
        """An RDom that goes over the terms of a word too, and its variable for those."""
        r = hl.RDom([(0, extent) for extent in (*extents, *[self.terms] * (self.terms > 1))], "r")
        return r, r[len(extents)] if self.terms > 1 else 0

    def product(self, value: Element, weight: Element) -> hl.Expr:
        return hl.i32(value) * hl.i32(weight) if self.is_integer else hl.f32(weight) * hl.f32(value)

    def order(self, update: hl.Stage, term: hl.RVar | int, *loops: hl.Var | hl.RVar) -> hl.Stage:
        """Put the terms innermost, and then these loops."""
        if isinstance(term, int):
            return update.reorder(*loops)
        if self.is_dot:
            return update.atomic().reorder(term, *loops).vectorize(term)
        return update.reorder(loops[0], term, *loops[1:]).unroll(term)

    def in_words(self, weights: Array, lanes: int) -> Array:
        """From (output, ..., channel) to (block, ..., word, lane and term). The channels are whole words."""
        words = weights.reshape(*weights.shape[:-1], -1, self.terms)
        blocks = in_blocks(words.view(f"V{self.terms * words.itemsize}")[..., 0], lanes)
        return blocks.view(weights.dtype)

    def out_of_words(self, packed: Array, outputs: int) -> Array:
        """The inverse, for so many outputs."""
        words = np.moveaxis(packed.reshape(*packed.shape[:-1], -1, self.terms), -2, 1)
        return words.reshape(-1, *packed.shape[1:-2], packed.shape[-2] * self.terms)[:outputs]

    def tiling(self, machine: Machine) -> Machine:
        """Without a dot product that adds too, each product needs a register, and no sum waits for a multiplication."""
        needs_one = self.is_integer and not machine.has_byte_dot
        return replace(machine, registers=machine.registers - 1, latency=1) if needs_one else machine


FLOATS, BFLOATS = Words(), Words(2)


def padded_to(weights: Array, axis: int, multiple: int) -> Array:
    extra = [(0, -size % multiple * (at == axis % weights.ndim)) for at, size in enumerate(weights.shape)]
    return np.pad(weights, extra) if any(amount for _, amount in extra) else weights
