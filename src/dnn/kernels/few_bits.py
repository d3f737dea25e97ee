"""MatMulNBits: float inputs, and weights that stay at 4 or 8 bits in memory, each run of which has its own scale.

A decoder's time goes on reading its weights. For a single row they are turned into floats in registers, as they are
multiplied. For many rows, each task first turns its own columns into floats.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import halidepy as hl
from dnn.graph import Array
from dnn.kernels import product
from dnn.kernels.call import Strided
from dnn.kernels.site import Site
from dnn.kernels.words import Words
from dnn.layers.quantization import unpacked_zero_points
from dnn.optimize.layout import in_blocks, out_of_blocks


class FewBits(NamedTuple):
    """The codes are packed as `[lane, word, block]`, in 32-bit words. A run is so many of those."""

    bits: int
    words_in_run: int

    @property
    def terms(self) -> int:
        return 32 // self.bits

    def weight(self, inputs: Sequence[hl.ImageParam], lane: hl.Expr, k: hl.Expr, block: hl.Expr) -> hl.Expr:
        (words, scales, *zeros), word = inputs, k // self.terms
        code = hl.i32(words[lane, word, block] >> hl.u32(k % self.terms * self.bits)) & (1 << self.bits) - 1
        run = lane, word // self.words_in_run, block
        zero = hl.f32(zeros[0][run]) if zeros else hl.f32(1 << self.bits - 1)
        return hl.f32(code) * scales[run] - zero * scales[run]


def applies(site: Site) -> bool:
    attributes = site.step.node.attributes
    terms = 32 // attributes.get("bits", 4)
    return site.has_constant_weights and attributes["K"] % terms == attributes["block_size"] % terms == 0


def add(site: Site) -> None:
    attributes, (_, _, scales, zeros), lanes = (
        site.step.node.attributes,
        [*site.step.node.inputs, ""][:4],
        site.machine.lanes,
    )
    bits, columns = attributes.get("bits", 4), attributes["N"]

    def pack(codes: Array) -> Array:
        return in_blocks(np.ascontiguousarray(codes).reshape(columns, -1).view("<u4"), lanes)

    def unpack(packed: Array) -> Array:
        return np.ascontiguousarray(out_of_blocks(packed, columns)).view(np.uint8)

    def by_runs(name: str, values: Array) -> Strided:
        return Strided.dense(site.constants.weights[name].packed(("runs", lanes), lambda _: in_blocks(values, lanes)))

    factors = site.constants[scales].reshape(columns, -1)
    others = [by_runs(scales, factors)]
    if zeros:
        others.append(by_runs(zeros, unpacked_zero_points(site.constants[zeros], factors.shape, bits)))
    codes, form = site.packed(("few bits", lanes), np.ones(1), 0, pack, unpack), FewBits(bits, 1)
    form = form._replace(words_in_run=attributes["block_size"] // form.terms)
    product.add_words(site, Words(form.terms, is_dot=False), site.chain(), np.float32, codes, others, form)
